"""Turn a Keras 1, 2 or 3 model into one that takes raw frames, or export one to another runtime.

python convert.py old.h5 --out model.h5 --data laps    (finds how it wants its frames)
python convert.py old.h5 --out model.h5 --like course
python convert.py old.h5 --out model.h5 --lambda "x/255-0.5"
python convert.py model.h5 --out model.tflite
"""

import argparse
import ast
import dataclasses
import math
import operator
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.polynomial import Polynomial

from understudy import cli, files
from understudy.cli import UserError
from understudy.geometry import WIDTH
from understudy.model_files import advice, stored
from understudy.model_files.about import About
from understudy.recipes import COLORS, UNIT, Input

if TYPE_CHECKING:
    import keras

LIKE = {"course": Input((60, 135), blur=3, size=(66, 200), color="yuv", scale=UNIT)}
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
MAX_FORMULA_LENGTH = 200
SHOWN_ATTEMPTS = 6
LAMBDA_STEPS = 'Give all that one Lambda does in one option, as in --lambda "resize 200x66, x/255".'


class WrongMeaning(UserError):
    """A Lambda layer does not do what it was said to."""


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
    except SyntaxError, ValueError, TypeError, AttributeError, ArithmeticError:
        pass
    raise argparse.ArgumentTypeError(
        f'{text[:60]!r} cannot be expressed. Give x scaled and shifted, such as "x/255-0.5"'
    )


def lambda_meaning(text: str) -> list[Input]:
    """What a Lambda layer did, step by step, from such as "resize 200x66, yuv, x/255"."""

    def step(word: str) -> Input:
        if word.startswith("resize "):
            return Input(size=cli.image_size(word.removeprefix("resize ")))
        return Input(color=word) if word in COLORS else Input(scale=scaling(word))

    return [step(word.strip()) for word in text.split(",")]


def crop_range(text: str) -> dict[str, tuple[int, int]]:
    """TOP:BOTTOM, or TOP:BOTTOM,LEFT:RIGHT."""
    rows, _, columns = text.partition(",")
    left, right = map(int, columns.split(":")) if columns else Input().columns
    if not 0 <= left < right <= WIDTH:
        raise argparse.ArgumentTypeError(f"must keep columns from 0 to {WIDTH}, such as 60:135,20:300, not {text}")
    return {"crop": cli.row_range(rows), "columns": (left, right)}


def read_old(path: Path, lambdas: list[list[Input]], output: str | None) -> tuple["keras.Model", About | None]:
    """The model, with built-in layers in the place of each Lambda."""
    from understudy.model_files import model_file, preprocessing

    unused = list(lambdas)

    def meaning(name: str) -> list:
        if not unused:
            raise model_file.UnexplainedLambda(name)
        return [layer for s in unused.pop(0) for layer in preprocessing.framing_steps(s) + preprocessing.value_steps(s)]

    try:
        model = model_file.read(path, meaning, output)
    except UserError as error:
        if len(unused) == len(lambdas) or not isinstance(error.__cause__, ValueError):
            raise
        raise WrongMeaning(
            f"{path}: with this --lambda, its weights do not fit their layers. {LAMBDA_STEPS}"
        ) from error
    if unused:
        raise UserError(f"{path} has fewer Lambda layers than there are --lambda options. {LAMBDA_STEPS}")
    return model


def fitted(args: argparse.Namespace, spec: Input, known: dict[str, Any]) -> tuple["keras.Model", Input]:
    """Try the usual colours, scales and crops on a recording, show the best, and take the one that fits."""
    import data_utils
    from understudy.model_files import fitting, model_file

    laps = data_utils.load(args.data)
    networks: dict[str | None, keras.Model]
    try:
        networks = {None: read_old(args.old, args.lambdas, args.output)[0]}
    except model_file.UnexplainedLambda:
        meanings = {text: [*args.lambdas, lambda_meaning(text)] for text in fitting.SCALES}
        try:
            networks = {text: read_old(args.old, lambdas, args.output)[0] for text, lambdas in meanings.items()}
        except WrongMeaning as error:
            raise UserError(
                f"{args.old}: its Lambda does more than scale, so --data cannot find it. {LAMBDA_STEPS}"
            ) from error
    shape = next(iter(networks.values())).input_shape[1:]
    if (size := advice.picture_size(args.old, shape)) != spec.shape:
        spec = dataclasses.replace(spec, size=size)
    if shape[2] == 1:
        spec, known = dataclasses.replace(spec, color="grey"), known | {"color": "grey"}

    attempts = fitting.attempts(networks, spec, known, laps)
    print("How closely each way of feeding it follows the driver, from 0 to 1:")
    print(*(f"  {attempt.fit:5.2f}  {fitting.options_for(attempt)}" for attempt in attempts[:SHOWN_ATTEMPTS]), sep="\n")
    if attempts[0].fit < fitting.GOOD_FIT:
        raise UserError(
            f"None of these fits {args.old}, so nothing was written. Use a recording of the track that it was trained "
            "on, or leave out --data and copy the options from its old drive.py."
        )
    print("Using the first. This is a measurement and no proof: its old drive.py has the last word.")
    close = {attempt.spec.color for attempt in attempts if attempt.fit > attempts[0].fit - fitting.CLOSE_CALL}
    if len(close) > 1:
        print(
            f"The colour is a close call between {', '.join(sorted(close))}. Convert with each --color, and score them."
        )
    return networks[attempts[0].lambda_scale], attempts[0].spec


def check_takes(old: "keras.Model", spec: Input, path: Path) -> None:
    height, width = advice.picture_size(path, old.input_shape[1:])
    if (height, width) != spec.shape:
        raise UserError(
            f"{path} takes {width}x{height} pictures, and these options give {spec.shape[1]}x{spec.shape[0]}. Add "
            f"--resize {width}x{height} with the --crop, --color, --blur and --scale of its old drive.py, or --data."
        )
    if old.input_shape[3] != spec.channels:
        raise UserError(
            f"{path} takes {'grey' if spec.channels == 3 else 'colour'} pictures. Give a --color that fits."
        )


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("old", type=Path, metavar="OLD", help="a full .h5, a .keras, or a .json with its weights beside it")
    formats = stored.WRITTEN_ENDINGS
    add("--out", type=cli.ending(*formats), required=True, metavar="NEW", help=f"ends in one of {' '.join(formats)}")
    add("--data", type=Path, metavar="RECORDING", help="try the usual ways to feed the model on it, and take the best")
    meaning = 'what a Lambda layer computes, such as "x/255-0.5" or "resize 200x66, x/255"; once for each, in order'
    add("--lambda", dest="lambdas", type=lambda_meaning, action="append", metavar="STEPS", help=meaning)
    add("--output", metavar="WHICH", help="of several outputs, the steering: its layer's name, or its place from 1")
    add = parser.add_argument_group("what the old drive.py did to each frame").add_argument
    add("--like", choices=LIKE, help="course: --crop 60:135 --color yuv --blur 3 --resize 200x66 --scale x/255")
    add("--crop", dest="kept", type=crop_range, metavar="TOP:BOTTOM[,LEFT:RIGHT]", help="the rows and columns kept")
    add("--color", choices=COLORS, help="yuv-swapped is OpenCV 3.1's YUV, and yuv-centred is TensorFlow's")
    add("--blur", type=int, choices=[0, 3, 5, 7], help="side of a Gaussian kernel")
    add("--resize", dest="size", type=cli.image_size, metavar="WIDTHxHEIGHT", help="bilinear")
    add("--scale", type=scaling, metavar="FORMULA", help='of pixel values from 0 to 255, such as "x/255"')
    args = parser.parse_args(argv)
    args.lambdas = args.lambdas or []
    known = (dataclasses.asdict(LIKE[args.like]) if args.like else {}) | cli.given(args, Input) | (args.kept or {})
    spec = Input(**known)
    if min(spec.crop[1] - spec.crop[0], spec.columns[1] - spec.columns[0]) <= spec.blur:
        parser.error("--crop keeps too little for --blur")
    with stored.explained(args.old):
        _, weights, about = stored.inspect(args.old)
    if about and (spec != Input() or args.data):
        raise UserError(f"{args.old} has its preprocessing inside it already. Give --out alone.")
    files.Output(args.out, [args.old, weights])  # fail before the wait for Keras

    from understudy.model_files import export, model_file, preprocessing, probes

    try:
        old, spec = fitted(args, spec, known) if args.data else (read_old(args.old, args.lambdas, args.output)[0], spec)
    except model_file.UnexplainedLambda as error:
        raise UserError(f"{args.old}: {error}. Say what it computes with --lambda, or add --data.") from error
    except stored.NeedsOptions as error:
        raise UserError(f"{args.old}: {error}.") from error
    check_takes(old, spec, args.old)
    model = preprocessing.on_frames(old, spec)
    if not about and (fault := probes.fault_in(model_file.probe(model))):
        raise UserError(
            f"With these options {args.old} {fault}, so it expects other values. "
            "Give the --scale or --lambda of its old scripts, or add --data RECORDING to find them."
        )
    about = about or About(converted_from=args.old.name, input=dataclasses.asdict(spec))
    print("Wrote", *export.write(model, args.out, about, [args.old, weights]))
    if args.out.suffix in (".h5", ".keras", ".json"):
        data = cli.quoted(args.data or "YOUR_RECORDING")
        print(f"Check how it drives: {cli.command_for('score')} {cli.quoted(args.out)} --data {data}")


if __name__ == "__main__":
    main()
