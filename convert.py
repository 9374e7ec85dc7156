"""Turn a Keras 1, 2 or 3 model into one that takes raw frames, or export one to another runtime.

python convert.py old.h5 --out model.h5 --like course
python convert.py old.h5 --out model.h5 --lambda "x/255-0.5"
python convert.py model.h5 --out model.tflite
"""

import argparse
import ast
import dataclasses
import functools
import math
import operator
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.polynomial import Polynomial

from understudy import cli, files
from understudy.cli import UserError
from understudy.recipes import COLORS, UNIT, Input

if TYPE_CHECKING:
    import keras

LIKE = {"course": Input((60, 135), blur=3, size=(66, 200), color="yuv", scale=UNIT)}
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
MAX_FORMULA_LENGTH = 200


def scaling(text: str) -> tuple[float, float]:
    """The gain and offset of a formula such as "x/255-0.5". It is parsed, and never evaluated."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name("x"):
                return Polynomial([0, 1])
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(left), value(right))
        raise ValueError

    try:
        formula = re.sub(r"^\s*lambda x\s*:", "", text).strip() if len(text) <= MAX_FORMULA_LENGTH else ""
        offset, gain = map(float, value(ast.parse(formula, mode="eval").body).coef)
        if gain and math.isfinite(gain + offset):
            return gain, offset
    except (SyntaxError, ValueError, TypeError, AttributeError, ArithmeticError):
        pass
    raise argparse.ArgumentTypeError(
        f'{text[:60]!r} cannot be expressed. Give x scaled and shifted, such as "x/255-0.5"'
    )


def lambda_meaning(text: str) -> tuple[str, tuple[float, float]]:
    """The built-in layer that does what a Lambda layer did, and its arguments."""
    return ("Resizing", cli.image_size(text[7:])) if text.startswith("resize ") else ("Rescaling", scaling(text))


def with_preprocessing(old: "keras.Model", spec: Input, path: Path) -> "keras.Model":
    from understudy.model_files import architecture, preprocessing

    if old.input_shape[1:] != (*spec.shape, 3):
        shape = old.input_shape[1:]
        if len(shape) != 3 or shape[2] != 3 or None in shape:
            raise UserError(
                f"{path} takes input of shape {shape}. Only a colour picture of a fixed size can be expressed."
            )
        raise UserError(
            f"{path} takes {shape[1]}x{shape[0]} pictures, and these options give {spec.shape[1]}x{spec.shape[0]}. "
            f"Add --resize {shape[1]}x{shape[0]}, and the --crop, --color, --blur and --scale of its old drive.py."
        )
    steps = preprocessing.framing_steps(spec) + preprocessing.value_steps(spec)
    return preprocessing.chain([*steps, functools.partial(architecture.inlined, old)])


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("old", type=Path, metavar="OLD", help="a full .h5, a .keras, or a .json with its weights beside it")
    formats = ".h5", ".keras", ".json", ".tflite", ".onnx"
    add("--out", type=cli.ending(*formats), required=True, metavar="NEW", help=f"ends in one of {' '.join(formats)}")
    meaning = 'what a Lambda layer computes, such as "x/255-0.5" or "resize 200x66"; once for each, in order'
    add("--lambda", dest="lambdas", type=lambda_meaning, action="append", metavar="FORMULA", help=meaning)
    add = parser.add_argument_group("what the old drive.py did to each frame").add_argument
    add("--like", choices=LIKE, help="course: --crop 60:135 --color yuv --blur 3 --resize 200x66 --scale x/255")
    add("--crop", type=cli.row_range, metavar="TOP:BOTTOM", help="the rows kept")
    add("--color", choices=COLORS, help="yuv-swapped is OpenCV 3.1's YUV, with red and blue swapped")
    add("--blur", type=int, choices=[0, 3, 5, 7], help="side of a Gaussian kernel")
    add("--resize", dest="size", type=cli.image_size, metavar="WIDTHxHEIGHT", help="bilinear")
    add("--scale", type=scaling, metavar="FORMULA", help='of pixel values from 0 to 255, such as "x/255"')
    args = parser.parse_args(argv)
    spec = dataclasses.replace(LIKE.get(args.like, Input()), **cli.given(args, Input))
    if spec.crop[1] - spec.crop[0] <= spec.blur:
        parser.error("--crop keeps too few rows for --blur")
    files.check_writable(args.out.parent)

    from understudy.backend import keras
    from understudy.model_files import export, model_file

    stand_ins = [getattr(keras.layers, kind)(*values) for kind, values in args.lambdas or []]
    old, about = model_file.read(args.old, stand_ins)
    if about and spec != Input():
        raise UserError(f"{args.old} has its preprocessing inside it already. Give --out alone.")
    model = with_preprocessing(old, spec, args.old)
    if not about and model_file.steers_wildly(model_file.probe(model)):
        raise UserError(
            f"{args.old} steers far past full lock with these options, so its drive.py must have scaled the pixels. "
            'Add how to this command, such as --scale "x/255" or --scale "x/255-0.5".'
        )
    about = about or {"converted_from": args.old.name, "input": dataclasses.asdict(spec)}
    for note in export.write(model, args.out, about):
        print(note)
    if args.out.suffix in (".h5", ".keras", ".json"):
        print(f"Check how it drives: {cli.command_for('score')} {cli.quoted(args.out)} --data RECORDING")


if __name__ == "__main__":
    main()
