"""What a model file records about its making. `docs/models.md` describes the format."""

import base64
import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from understudy.cli import UserError

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Source:
    """A log that a model was trained on."""

    name: str
    rows: int
    times_s: list[float] | None = None  # format 1 knew its rows only by a sample of their times


@dataclass(frozen=True)
class About:
    format: int = FORMAT_VERSION
    name: str | None = None  # of the run
    command: str | None = None
    recipe: dict[str, Any] | None = None
    seed: int | None = None
    data: list[Source] = field(default_factory=list)
    leave_out: list[str] = field(default_factory=list)
    epoch: int | None = None
    start: str | None = None  # where the first weights came from
    lane: float | None = None  # from -1 at the road's left edge to 1 at its right
    typical_speed_mph: float | None = None
    practice_only: bool = False
    converted_from: str | None = None
    input: dict[str, Any] | None = None  # what `convert.py` put in front
    pictures: str = ""  # the checksums of the centre images that it trained on

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        stored = json.loads(text)
        if stored.get("format", 1) > FORMAT_VERSION:
            raise UserError("a newer Understudy wrote it, so upgrade")
        stored["data"] = [Source(**source) for source in stored.get("data", [])]
        return cls(**{known.name: stored[known.name] for known in dataclasses.fields(cls) if known.name in stored})

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"format": FORMAT_VERSION})

    def _checksums(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.pictures), "<u4")

    def with_pictures(self, rows: pd.DataFrame) -> Self:
        """Having trained on these rows too."""
        checksums = np.union1d(self._checksums(), rows["picture"]).astype("<u4")
        return dataclasses.replace(self, pictures=base64.b64encode(checksums.tobytes()).decode())

    def trained_on(self, rows: pd.DataFrame) -> pd.Series:
        """Which of a recording's rows the model has, or may have, trained on."""
        sampled = rows["time_s"].isin([time_s for source in self.data for time_s in source.times_s or []])
        seen = rows["picture"].isin(self._checksums()) | sampled.groupby(rows["log"]).transform("any")
        # Format 1 kept nothing by which to know a frame without a time.
        return seen | (rows["time_s"].isna() & any(source.times_s == [] for source in self.data))
