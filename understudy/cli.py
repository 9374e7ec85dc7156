"""What every command shares: option types, help text and short errors."""

import argparse
import dataclasses
import functools
import io
import logging
import math
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Arguments = Sequence[str] | None


class UserError(Exception):
    """Bad input. The message names the file or value, the cause and the next step."""


class _Help(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        has_default = action.default is not None and action.default is not False
        return super()._get_help_string(action) if has_default else action.help


def parser(description: str | None, epilog: str | None = None, prog: str | None = None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog, description=description, epilog=epilog, formatter_class=_Help)


def command(main: Callable[[Arguments], None]) -> Callable[..., None]:
    """Give a script's `main` messages on standard error, and errors without a traceback."""

    @functools.wraps(main)
    def run(argv: Arguments = None) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A Windows pipe cannot print every folder name.
            sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
        logging.basicConfig(format="%(message)s")
        try:
            main(argv)
        except UserError as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            sys.exit(f"Error: {place}{error.strerror or error}. Check the path, its permissions and the free space.")
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            sys.exit(130)

    return run


def command_for(script: str) -> str:
    """How this user would start another script: as `python drive.py` or as `understudy drive`."""
    if sys.argv[0].endswith(".py"):
        return f"python {quoted(os.path.join(os.path.dirname(sys.argv[0]), f'{script}.py'))}"
    return f"understudy {'train' if script == 'model' else script}"


def quoted(word: object) -> str:
    """One word of a command that the user may paste into their shell."""
    return subprocess.list2cmdline([str(word)]) if sys.platform == "win32" else shlex.quote(str(word))


def option(default: Any, help: str, show: Callable[[Any], str] = str, **how: Any) -> Any:
    """A dataclass field that is an option too. `show` writes a value as it is typed, and `how` goes to argparse."""
    return dataclasses.field(default=default, metadata={"show": show, "argparse": {"help": help, **how}})


def options_of(kind: Any) -> dict[str, dataclasses.Field]:
    return {"--" + field.name.replace("_", "-"): field for field in dataclasses.fields(kind) if field.metadata}


def add_options(add: Callable[..., object], kind: type, defaults: bool = True) -> None:
    """Add the options of the dataclass `kind`. Without `defaults`, one that is not given is None."""
    for name, field in options_of(kind).items():
        add(name, default=field.default if defaults else None, **field.metadata["argparse"])


def given(args: argparse.Namespace, kind: type) -> dict[str, Any]:
    """The options that the user gave for fields of the dataclass `kind`."""
    names = (field.name for field in dataclasses.fields(kind))
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def bounded(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    """An option type for a finite number from `low` to `high`."""

    def number(text: str) -> float:
        value = kind(text)
        if not (low <= value <= high and math.isfinite(value)):
            span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise argparse.ArgumentTypeError(f"must be {span}, not {text}")
        return value

    return number


def row_range(text: str) -> tuple[int, int]:
    """An option type for TOP:BOTTOM, the rows of a frame that are kept."""
    top, bottom = map(int, text.split(":"))
    if not 0 <= top < bottom <= 160:
        raise argparse.ArgumentTypeError(f"must be the rows to keep, from 0 to 160, such as 60:135, not {text}")
    return top, bottom


def ending(*suffixes: str) -> Callable[[str], Path]:
    """An option type for a file to write."""

    def path(text: str) -> Path:
        if Path(text).suffix not in suffixes or Path(text).is_dir():
            raise argparse.ArgumentTypeError(f"must name a file that ends in {' or '.join(suffixes)}, not {text}")
        return Path(text)

    return path


def image_size(text: str) -> tuple[int, int]:
    """An option type for WIDTHxHEIGHT. Returns (height, width)."""
    width, height = map(int, text.lower().split("x"))
    if not (1 <= width <= 640 and 1 <= height <= 320):
        raise argparse.ArgumentTypeError(f"must be a width and height up to 640x320, such as 200x66, not {text}")
    return height, width


COUNT = bounded(int, 1, 10**9)
SHARE = bounded(float, 0, 1)
SEED = bounded(int, 0, 2**31)
PORT = bounded(int, 1, 65535)
