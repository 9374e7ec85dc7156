"""Writing files so that nothing of the user's is lost."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path` only once it is whole and on the disk."""
    check_writable(path.parent)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        os.replace(draft, path)


def _claim(path: Path, create: Callable[[Path], object]) -> Path:
    """Create `name.ext` or, if that is taken, `name_2.ext`, `name_3.ext` and so on. No two processes get the same."""
    candidate, numbers = path, itertools.count(2)
    while True:
        try:
            create(candidate)
            return candidate
        except FileExistsError:
            candidate = path.with_stem(f"{path.stem}_{next(numbers)}")


def new_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return _claim(path, Path.mkdir)


def write_new(path: Path, data: bytes) -> Path:
    """Write `data` to `path`, or to a numbered name beside it: never over another file, and never in part."""
    claimed = _claim(path, lambda name: name.touch(exist_ok=False))
    try:
        claimed.write_bytes(data)
    except OSError:
        claimed.unlink()
        raise
    return claimed


def check_writable(folder: Path) -> None:
    """Fail now, and not after the work is done."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        write_new(folder / ".draft", b"").unlink()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder.resolve())) from error
