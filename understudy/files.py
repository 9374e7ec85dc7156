"""Writing files so that nothing of the user's is lost."""

import hashlib
import itertools
import logging
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from understudy.cli import UserError

log = logging.getLogger(__name__)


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


class Output:
    """A file that the user named. There is one rule for all of them.

    An input is never written. What was there is kept as `replaced-NAME`, unless it carries our `mark`,
    which shows that we made it from the same inputs and so can make it again.
    """

    def __init__(self, path: Path, inputs: Iterable[str | Path] = (), model: Path | None = None) -> None:
        """A `model` is an input that is known by its contents, since each training replaces it."""
        names = sorted(map(os.path.abspath, [*inputs, *filter(None, [model])]))
        self.path, made_from = path, os.fsencode("\n".join(names)) + (model.read_bytes() if model else b"")
        self.mark = "Understudy " + hashlib.sha256(made_from).hexdigest()[:16]
        if path.exists() and any(os.path.exists(name) and path.samefile(name) for name in names):
            raise UserError(f"{path} is one of this command's inputs, which are never written. Name another file.")
        check_writable(path.parent)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        with atomic(self.path) as draft:
            yield draft
            if self.path.exists() and not self._is_marked():
                kept = _claim(self.path.with_name(f"replaced-{self.path.name}"), _create)
                os.replace(self.path, kept)
                log.warning("The earlier %s is now %s", self.path, kept)

    def _is_marked(self) -> bool:
        if not self.path.stat().st_size:
            return False
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(self.mark.encode()) >= 0


def _create(path: Path) -> None:
    path.touch(exist_ok=False)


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
    claimed = _claim(path, _create)
    try:
        claimed.write_bytes(data)
    except OSError:
        claimed.unlink()
        raise
    return claimed


def check_writable(folder: Path, room_bytes: int = 0) -> None:
    """Fail now, and not after the work is done."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        write_new(folder / ".draft", bytes(room_bytes)).unlink()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder.resolve())) from error
