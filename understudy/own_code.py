"""The user's own functions, named on the command line as FILE.py:FUNCTION. A name in a model file is never run."""

import functools
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from understudy.cli import UserError

BOLD = re.compile(r"\x1b\[\dm")  # a terminal's codes, which Keras puts in its errors


def is_named(text: str) -> bool:
    return ".py" in text


@contextmanager
def blamed(what: str, path: str | Path | None) -> Iterator[None]:
    """Show an error in the user's code as it is, with its line and without a traceback."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f" at line {lines[-1]} of {path}" if lines else ""
        message = BOLD.sub("", str(error)).partition("Arguments received by")[0].strip()  # Keras adds whole tensors
        raise UserError(f"{what} failed{place}. {type(error).__name__}: {message}") from error


@functools.cache
def _names_in(path: Path, changed_ns: int) -> dict[str, Any]:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    with blamed(f"Loading {path.name}", path):
        return runpy.run_path(str(path), run_name=path.stem)


def function(text: str) -> Callable[..., Any]:
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        raise UserError(f"{text} names no function. Write it as FILE.py:FUNCTION, such as mine.py:network.")
    if not (path := Path(file).resolve()).is_file():
        raise UserError(f"{file} does not exist. Check the path in {text}.")
    names = _names_in(path, path.stat().st_mtime_ns)
    if not callable(names.get(name)):
        own = [key for key, value in names.items() if callable(value) and getattr(value, "__module__", "") == path.stem]
        raise UserError(f"{file} has no function called {name}. It has: {', '.join(own) or 'none'}.")
    return names[name]


def file_of(function: Callable[..., Any]) -> str | None:
    return getattr(getattr(function, "__code__", None), "co_filename", None)
