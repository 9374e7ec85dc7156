"""What to tell the owner of a model that was trained elsewhere. A file does not show how its frames were prepared."""

from pathlib import Path

from understudy.cli import UserError, command_for, quoted
from understudy.driving_log import LOG_NAME
from understudy.model_files import stored


def picture_size(path: Path, shape: tuple[int, ...]) -> tuple[int, int]:
    """The height and width of a model's input."""
    if len(shape) != 3 or shape[2] not in (1, 3) or None in shape:
        raise UserError(
            f"{path} takes input of shape {shape}. Only one colour or grey picture of a fixed size can be given to it."
        )
    return shape[0], shape[1]


def _command(path: Path, data: Path | None) -> str:
    data = data or (Path("data") if Path("data", LOG_NAME).is_file() else None)
    return f"{command_for('convert')} {quoted(path)} --out converted.h5 --data {quoted(data or 'YOUR_RECORDING')}"


def to_convert(path: Path, cause: str, data: Path | None, several_outputs: bool = False) -> str:
    picture_size(path, stored.input_shape(stored.inspect(path).description))
    return (
        f"{path}: {cause}. This tries the usual ways to feed it, on a recording, and keeps the one that fits:\n"
        f"  {_command(path, data)}{' --output WHICH' * several_outputs}\n"
        "If you have its old scripts, copy what they did into --crop, --color, --blur, --scale and --lambda instead."
    )


def being_fed(path: Path, data: Path | None) -> str:
    return (
        f"{path} was not made by Understudy. It is being given whole RGB frames, with values from 0 to 255. "
        f"If it was trained on others, such as OpenCV's BGR, this finds which:\n  {_command(path, data)}"
    )
