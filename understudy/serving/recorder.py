"""Save a run's frames and controls on a thread of their own, so that no reply waits for the disk."""

import logging
import queue
import threading
from datetime import UTC, datetime
from pathlib import Path

from understudy import files

LOG_NAME = "run_log.csv"
MAX_PENDING = 10_000  # about 130 MB of frames

log = logging.getLogger(__name__)


def stamp(time: datetime) -> str:
    """The simulator's form of a time, as in 2016_12_01_13_32_43_256."""
    return time.strftime("%Y_%m_%d_%H_%M_%S_%f")[:-3]


class Recorder:
    """Only ever adds to the folder. If the disk fails, recording stops and driving goes on."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.saved, self.stopped = folder, 0, False
        self._log = (folder / LOG_NAME).open("ab", buffering=0)
        self._pending: queue.SimpleQueue[tuple[datetime, bytes, str] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all)
        self._thread.start()

    def add(self, jpeg: bytes, steering: float, throttle: float, speed_mph: float) -> None:
        if self._pending.qsize() >= MAX_PENDING:
            self._stop("the disk cannot keep up")
        if not self.stopped:
            self._pending.put((datetime.now(UTC), jpeg, f"{steering:.6f},{throttle:.6f},{speed_mph:.4f}"))

    def close(self) -> None:
        """Write what is pending."""
        self._pending.put(None)
        self._thread.join()
        self._log.close()

    def _stop(self, cause: str | None) -> None:
        if not self.stopped:
            self.stopped = True
            log.warning("Stopped saving frames to %s: %s. The car drives on.", self.folder, cause)

    def _write_all(self) -> None:
        try:
            if not self._log.tell():
                self._log.write(b"image,steering,throttle,speed\n")
            for time, jpeg, values in iter(self._pending.get, None):
                image = files.write_new(self.folder / f"{stamp(time)}.jpg", jpeg)
                self._log.write(f"{image.name},{values}\n".encode())
                self.saved += 1
        except OSError as error:
            self._stop(error.strerror)
