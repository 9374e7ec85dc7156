"""Parse `driving_log.csv`, however it was written or saved again.

A row means: one to three image names, then steering, throttle, brake and speed. The simulator
never quotes and writes numbers in the user's locale, so a comma may separate two fields, sit in
a folder's name or be a decimal mark. We find the image names first and read what follows them.
"""

import csv
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from understudy.cli import UserError

LOG_NAME = "driving_log.csv"
PRACTICE_MARK = "practice.jsonl"  # lies beside a log that the practice simulator wrote
CAMERAS = ["center", "left", "right"]
RANGES = {"steering": (-1, 1), "throttle": (-1, 1), "brake": (0, 1), "speed": (0, 200)}
MAX_LOG_BYTES, MAX_LOG_LINES = 200_000_000, 1_000_000  # about 15 hours of driving
MAX_SPEED_DROP_MPH = 3  # between rows, in ordinary driving

IMAGE = re.compile(r"""(?<![^\\/,;\t"|])[^\\/,;\t"|]*?\.(?:jpe?g|png)(?= *(?:[,;\t"'|]|$))""", re.IGNORECASE)
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# As the simulator writes a number: no leading zero, no trailing zero in a fraction, one digit before an exponent's.
COMMA_NUMBER = re.compile(r"-?((0|[1-9]\d*)(,\d*[1-9])?|[1-9](,\d*[1-9])?E[-+]\d+)", re.IGNORECASE)
TITLES = [
    "cent|^(image|img)(?!.*(left|right))",
    "^(?!steer).*left",
    "^(?!steer).*right",
    "steer|angle",
    "throttle",
    "brake|break|reverse",
    "speed",
]
ABSENT = {"", "nan", "none", "null", "na", "n/a"}

log = logging.getLogger(__name__)


class Line(NamedTuple):
    number: int
    images: list[str]
    cells: list[str]  # what follows the images
    packed: bool  # bare commas and no decimal point: some of the commas may be decimal marks


def read_log(csv_path: str | Path) -> pd.DataFrame:
    """One row per usable line: three image names (null where absent), the four values, and `line`.

    Lines that cannot be read for certain are left out, logged, and counted in `attrs["skipped"]`.
    """
    path = Path(csv_path)
    if path.stat().st_size > MAX_LOG_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_LOG_BYTES // 10**6} MB. Split it into several recordings.")
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")  # UTF-8 or UTF-16; a code page spoils only folder names
    if max(text.count("\n"), text.count("\r")) > MAX_LOG_LINES:
        raise UserError(f"{path} is over the limit of {MAX_LOG_LINES:,} lines. Split it into several recordings.")
    lines = list(_lines(text.replace("\0", "").replace("\u2212", "-").replace("\xa0", " "), path))
    # Rows with decimal points show how many columns the file has, for the rows with whole numbers only.
    plain_widths = {4} | {len(line.cells) for line in lines if not line.packed}

    rows: list[list] = []
    problems = []
    for line in lines:
        try:
            values = _values(line, plain_widths)
            ends_mid_line = line is lines[-1] and text[-1].isdigit()
            if ends_mid_line and rows and values[3] < rows[-1][6] - MAX_SPEED_DROP_MPH and values[3].is_integer():
                raise ValueError("cut off inside the speed")
            rows.append([*_cameras(line.images), *values, line.number])
        except ValueError as error:
            problems.append(f"line {line.number}: {error}")
    if not rows:
        cause = problems[0] if problems else "no line names a camera image"
        raise UserError(f"{path} has no usable rows ({cause}). Give the driving_log.csv that the simulator wrote.")
    if problems:
        more = "; ..." if len(problems) > 3 else ""
        log.warning(
            "%s: left out %d of %d lines (%s%s)", path, len(problems), len(lines), "; ".join(problems[:3]), more
        )
    table = pd.DataFrame(rows, columns=[*CAMERAS, *RANGES, "line"])
    table.attrs["skipped"] = len(problems)
    return table


def _lines(text: str, path: Path) -> Iterator[Line]:
    """Split each line into image names and cells. Headers, titles and empty rows yield nothing."""
    order = None
    for number, line in enumerate(re.split(r"\r*\n|\r", text), start=1):
        line = line[:8192]  # three paths at most; this bounds the work on a file that is no log
        if not IMAGE.search(line):
            if re.search(r"IMG[\\/]|\d{4}_\d\d_\d\d", line):
                yield Line(number, [], [], False)
            elif re.search("steer|speed", line, re.IGNORECASE):
                order = _column_order(line, path, order)
            continue
        if order:
            cells = _split(line, order[0])
            line = ";".join(cells[index] if 0 <= index < len(cells) else "" for index in order[1])
        if not (found := list(IMAGE.finditer(line))):
            yield Line(number, [], [], False)
            continue
        tail = line[found[-1].end() :].lstrip("\"'")
        if tail.count(", ") >= 4 and "." not in tail:  # only a comma before a digit is a decimal mark
            tail = re.sub(r",(?!\d)", ";", tail)
        tail = re.sub(r"- (?=\d)", "-", re.sub(r"(?<![\d.])([\d.]+)-(?!\d)", r"-\1", tail))  # some locales' minus
        separator = tail.lstrip(" ")[:1]
        cells = _split(tail, separator)[1:] if separator and separator in ",;\t|" else []
        for _ in range(len(CAMERAS) - len(found)):
            if cells and cells[0].lower() in ABSENT:
                del cells[0]
        while cells and not cells[-1]:
            del cells[-1]
        packed = separator == "," and not any("." in cell or "," in cell for cell in cells)
        yield Line(number, [match[0].strip(" '") for match in found], cells, packed)


def _split(text: str, separator: str) -> list[str]:
    return [cell.strip(" \t'") for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def _column_order(header: str, path: Path, earlier: tuple[str, list[int]] | None) -> tuple[str, list[int]] | None:
    """The separator and where each column stands, or None if they stand as the simulator writes them."""
    separator = max(",;\t|", key=header.count)
    names = _split(header, separator)
    places = [_place_of(title, names) for title in TITLES]
    if len(set(places) - {-1}) < 4:
        return earlier  # a title that happens to use the words
    if missing := [name for name, place in zip(RANGES, places[3:], strict=True) if place < 0]:
        raise UserError(f"{path} has no {missing[0]} column. Keep all seven columns that the simulator wrote.")
    present = [place for place in places if place >= 0]
    return None if present == list(range(present[0], present[-1] + 1)) else (separator, places)


def _place_of(title: str, names: list[str]) -> int:
    """The column with the shortest name that fits, so that `steering` wins over `steering_left`. -1 if none does."""
    fitting = [i for i, name in enumerate(names) if re.search(title, name, re.IGNORECASE)]
    return min(fitting, key=lambda i: len(names[i]), default=-1)


def _cameras(images: list[str]) -> list[str | None]:
    if len(images) < len(CAMERAS) and images[0].lower().startswith(("left", "right")):
        raise ValueError("no centre image")
    if len(images) == 2:  # only its name tells which side is left
        return [images[0], None, images[1]] if "right" in images[1].lower() else [*images, None]
    return [*images, None, None][:3]


def _values(line: Line, plain_widths: set[int]) -> list[float]:
    if len(line.images) > len(CAMERAS):
        raise ValueError("two rows run together")
    if len(line.cells) < len(RANGES):
        raise ValueError("cut off, or a value is missing")
    if line.packed and len(line.cells) not in plain_widths:
        readings = list(_comma_readings(line.cells, list(RANGES.values())))
        if len(readings) != 1:
            raise ValueError(f"{'several readings' if readings else 'no reading'} of the decimal commas can be right")
        return readings[0]
    values = []
    for cell, (name, (low, high)) in zip(line.cells, RANGES.items(), strict=False):
        if not NUMBER.fullmatch(cell):
            raise ValueError(f"{name} {cell[:20]!r} is not a number")
        values.append(float(cell.replace(",", ".")))
        if not low <= values[-1] <= high:
            raise ValueError(f"{name} {cell[:20]} is impossible")
    return values


def _comma_readings(cells: list[str], ranges: list[tuple[int, int]]) -> Iterator[list[float]]:
    """Every way to join neighbouring cells at a decimal comma so that each number is in its range."""
    if not cells or not ranges:
        if not cells and not ranges:
            yield []
        return
    low, high = ranges[0]
    for width in (1, 2)[: len(cells)]:
        text = ",".join(cells[:width])
        if COMMA_NUMBER.fullmatch(text) and low <= (value := float(text.replace(",", "."))) <= high:
            yield from ([value, *rest] for rest in _comma_readings(cells[width:], ranges[1:]))
