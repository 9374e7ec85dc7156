"""Ranges of a recording that the user wants left out."""

import re
from pathlib import Path

import pandas as pd

from understudy.cli import UserError

FORMS = "1:20-1:45 in minutes and seconds, 350-420m, or 900-1200 in lines of the log"
HELP = f"ranges to ignore, such as {FORMS}; with several recordings, begin with FOLDER="
_TIMES, _METRES, _LINES = r"(\d+):(\d\d)-(\d+):(\d\d)", r"(\d+)m?-(\d+)m", r"(\d+)-(\d+)"


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))


def _span(text: str) -> tuple[str, int, int]:
    if match := re.fullmatch(_TIMES, text):
        minutes, seconds, last_minutes, last_seconds = map(int, match.groups())
        return "into_s", 60 * minutes + seconds, 60 * last_minutes + last_seconds
    for column, form in [("into_m", _METRES), ("line", _LINES)]:
        if match := re.fullmatch(form, text):
            return column, int(match[1]), int(match[2])
    raise UserError(f"--leave-out {text} is no range. Give one such as {FORMS}.")


def within(rows: pd.DataFrame, text: str) -> pd.Series:
    """The rows that a range names."""
    folder, _, span = text.rpartition("=")
    logs = [log for log in rows["log"].unique() if not folder or _lies_in(Path(log), folder)]
    if len(logs) != 1:
        raise UserError(f"--leave-out {text} must name one recording, as in {Path(rows['log'].iloc[0]).parent}={span}.")
    column, first, last = _span(span.replace(" ", ""))
    named = (rows["log"] == logs[0]) & rows[column].between(first, last)
    if not named.any():
        raise UserError(f"--leave-out {text} holds no row of {logs[0]}. Check the range.")
    return named


def _lies_in(log: Path, folder: str) -> bool:
    return log.resolve().parent.name == folder or log.resolve().is_relative_to(Path(folder).resolve())
