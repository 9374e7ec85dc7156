"""The record that holds clean rows."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from understudy import car, frames, threads
from understudy.driving_log import CAMERAS
from understudy.recordings import finding

PIECE_M = 150
UNKNOWN_PICTURE = 0


class DamagedFrames(Exception):
    """Among rows that were loaded without a check."""


def shown_in(rows: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """The same picture under another name or time is no more held out than a copy would be."""
    return rows["picture"].isin(others["picture"]) & (rows["picture"] != UNKNOWN_PICTURE)


@dataclass(frozen=True, eq=False, repr=False)
class Laps:
    """The usable rows of one or more logs in the order driven, or a part of them.

    Beside `read_log`'s columns, with the images as paths, `rows` has:
      log, take   the log's path, and which of the drives in it
      checked     the centre image has been decoded, and is whole
      picture     that image's checksum, once it is checked
      time_s      NaN where the image's name holds no time
      moving      forwards, at 1 mph or more
      patchy      many rows are missing nearby, or two drives are mixed up
      stretch     one number for each continuous run
      step_m      from the row before, within a stretch
      covered_m   the same, with a usual step wherever the true one is unknown
      into_m      how far into its log the row is
      into_s      the same in time, without pauses
    """

    logs: list[Path]
    rows: pd.DataFrame
    dropped: Counter[str]  # rows, by reason
    whole: pd.DataFrame  # the rows that these are a part of, by whose positions they are indexed
    whole_paths: tuple[np.ndarray, np.ndarray]  # `car.paths_ahead` for those
    halves: frames.Cache  # frames at half size, which the road reader, the training and the score all need

    @classmethod
    def of(cls, logs: list[Path], rows: pd.DataFrame, dropped: Counter[str]) -> Self:
        return cls(logs, rows, dropped, rows, car.paths_ahead(rows), frames.Cache(shrink=2))

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows, {self.km:.2f} km, of {', '.join(map(str, self.logs))}>"

    def part(self, chosen: np.ndarray | pd.Series) -> Self:
        """The chosen rows, with a new stretch wherever rows were taken out."""
        rows = self.rows[np.asarray(chosen, bool)]
        breaks = (rows["stretch"].diff() != 0) | (rows.index.to_series().diff() != 1)
        return dataclasses.replace(self, rows=rows.assign(stretch=breaks.cumsum()))

    def checked(self) -> Self:
        """With the centre images that a quick load passed over."""
        rows, unchecked = self.rows.assign(checked=True), ~self.rows["checked"]
        paths = rows["center"][unchecked]
        results = threads.each(lambda path: frames.checksum(path, self.halves.get(path) is not None), paths)
        if any(isinstance(result, str) for result in results):
            raise DamagedFrames
        rows.loc[unchecked, "picture"] = np.array(results, np.uint32)
        return dataclasses.replace(self, rows=rows)

    def uncached(self) -> Self:
        """For a job that needs each frame only once."""
        return dataclasses.replace(self, halves=frames.Cache(shrink=2, most_bytes=0))

    def paths_ahead(self) -> tuple[np.ndarray, np.ndarray]:
        """`car.paths_ahead` for these rows. A path may run on into rows that are not in this part."""
        paths, known = self.whole_paths
        return paths[self.rows.index], known[self.rows.index]

    @property
    def km(self) -> float:
        """Driven in continuous stretches."""
        return float(self.rows["step_m"][self.rows["stretch"].duplicated()].sum() / 1000)

    @property
    def covered_km(self) -> float:
        """Driven at all, as far as the log can say."""
        return float(self.rows["covered_m"].sum() / 1000)

    def moving(self) -> Self:
        return self.part(self.rows["moving"])

    def first(self, km: float) -> Self:
        """Of each log."""
        return self.part(self.rows.groupby("log")["covered_m"].cumsum() <= 1000 * km)

    def spread(self, km: float) -> Self:
        """At most about `km` of these rows, in evenly spread pieces."""
        piece = self.rows["covered_m"].cumsum() // PIECE_M
        share = km / max(self.covered_km, km)
        return self.part(np.floor(piece * share) != np.floor((piece - 1) * share))

    def joined(self, *others: Laps) -> Self:
        """With other parts of the same whole."""
        chosen = self.whole.index.isin(np.concatenate([part.rows.index for part in others] + [self.rows.index]))
        return dataclasses.replace(self, rows=self.whole).part(chosen)

    def files(self) -> list[str]:
        return [*map(str, self.logs), *self.whole[CAMERAS].stack().dropna()]

    @property
    def practice(self) -> bool:
        return all(map(finding.is_practice, self.logs))

    @property
    def typical_speed_mph(self) -> float | None:
        speed_mph = float(self.rows["speed"][self.rows["moving"]].median())
        return speed_mph if speed_mph > 0 else None
