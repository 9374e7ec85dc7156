"""Put a log's rows in the order driven, and find the stretches in which nothing is missing.

A log can hold several takes: recordings in different folders, or ones whose clocks overlap.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from understudy import car
from understudy.driving_log import TIME_IN_NAME

STANDING_MPH = 1.0
SHUFFLED_SHARE = 0.05  # a log whose time runs backwards more often than this says nothing by its order
QUICKEST_INTERVAL_S = 0.063  # the simulator waits 1/15 s between rows
GAP_INTERVALS, GAP_S = 2.5, (0.25, 0.6)  # a longer wait than this ends a stretch
PAUSE_S = 3.0  # after a longer one, the car may be doing anything
USUAL_STEP_M = 1.25  # from one row to the next, where the log does not say
NEARBY_ROWS = 101
THINNED_SHARE = 0.025  # of nearby rows that follow a gap
SAME_SPEED_MPH, SAME_STEERING = 0.51, 0.051  # as far as rounding moves a value


def times_s(paths: pd.Series) -> pd.Series:
    """From the images' names. NaN where a name holds no time."""
    stamps = paths.str.extract(TIME_IN_NAME.pattern + r"[^/\\]*$")[0]
    times = pd.to_datetime(stamps, format="%Y_%m_%d_%H_%M_%S_%f", errors="coerce")
    return (times - pd.Timestamp(0)).dt.total_seconds()


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """One log's rows, take by take, with each take's number in `take`."""
    # A series of images shares a folder and a form of name. Flipped copies are a series of their own.
    series = rows["center"].str.replace(r"\d+(?=[^/\\]*$)", "", regex=True).str.lower()
    takes = []
    for _, members in sorted(rows.groupby(series), key=lambda group: _originals_first(Path(str(group[0])))):
        takes += [_by_number(members)] if members["time_s"].isna().any() else _timed_takes(members)
    return pd.concat(take.assign(take=number) for number, take in enumerate(takes))


def _originals_first(series: Path) -> tuple[bool, int, int]:
    """The simulator's own frames lie in IMG, and a copy's name or folder has something added."""
    return series.parent.name != "img", len(series.name), len(str(series))


def _by_number(rows: pd.DataFrame) -> pd.DataFrame:
    """Neighbouring frames must stand together for the split, even where a log was shuffled."""
    return rows.sort_values("center", key=lambda paths: paths.map(natural_order), kind="stable")


def natural_order(name: str) -> str:
    """A key by which frame 10 follows frame 9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _timed_takes(rows: pd.DataFrame) -> list[pd.DataFrame]:
    merged, intervals_s = rows.sort_values("time_s", kind="stable"), rows["time_s"].diff()
    set_back = intervals_s < 0
    if set_back.sum() > max(1, SHUFFLED_SHARE * len(rows)):
        return [merged]
    too_quick_s = 0.75 * intervals_s[intervals_s > 0].quantile(0.05)
    overlap = (merged["time_s"].diff() < too_quick_s).sum() > intervals_s.between(0, too_quick_s).sum()
    return [take for _, take in rows.groupby(set_back.cumsum())] if overlap else [merged]


def copies(rows: pd.DataFrame) -> pd.Series:
    """Rows that repeat an earlier one's moment, perhaps rounded or flipped."""
    first = rows.groupby("time_s", dropna=False)[["speed", "steering"]].transform("first")
    other_speed = (rows["speed"] - first["speed"]).abs() > SAME_SPEED_MPH
    same_steering = (rows["steering"].abs() - first["steering"].abs()).abs() <= SAME_STEERING
    exact = rows.duplicated(["time_s", "speed"]) & (rows["speed"] > 0)
    same_moment = rows["time_s"].notna() & (exact | (rows.duplicated("time_s") & same_steering & ~other_speed))
    return same_moment | rows["center"].map(str.lower).duplicated()


def _nearby(values: pd.Series) -> pd.api.typing.Rolling:
    return values.rolling(NEARBY_ROWS, center=True, min_periods=1)


def _interleaved(take: pd.DataFrame, interval_s: pd.Series) -> pd.Series:
    """Two drives sorted into one: rows come too quickly, and each is more like the last but one than the last."""
    values = take[["steering", "speed"]].fillna(0)
    last, last_but_one = (values.diff(lag).abs().apply(lambda change: _nearby(change).mean()) for lag in (1, 2))
    return (_nearby(interval_s.clip(upper=0.12)).mean() < QUICKEST_INTERVAL_S) & (last_but_one < last).any(axis=1)


def _moving(take: pd.DataFrame, interval_s: pd.Series) -> pd.Series:
    """Speed has no sign. The brake key reverses from a standstill, until the throttle takes over again."""
    if not (take["speed"] > 0).any():  # the log does not say
        return pd.Series(True, take.index)
    unbroken = interval_s <= PAUSE_S
    gaining, pedal = unbroken & (take["speed"].diff() > 0), take["throttle"] - take["brake"]
    sets_off_backwards = gaining & (pedal < 0) & (take["speed"].shift() < car.BRAKE_LATCH_MPH)
    reversing = pd.Series(np.nan, take.index).mask(~unbroken | (gaining & (pedal > 0)), 0).mask(sets_off_backwards, 1)
    return (take["speed"] >= STANDING_MPH) & (reversing.ffill() == 0)


def _mark_take(take: pd.DataFrame) -> pd.DataFrame:
    interval_s = take["time_s"].diff()
    # Not the plain median, which missing rows would raise.
    usual_s = interval_s[interval_s <= 1.5 * interval_s.quantile(0.1)].median()
    gap = interval_s > np.clip(GAP_INTERVALS * usual_s, *GAP_S)
    # A path reckoned across missing rows would be wrong, and each gap would put a scored car back for free.
    rows_missing = (interval_s > GAP_INTERVALS * usual_s) & (interval_s <= PAUSE_S)
    thinned = _nearby(rows_missing).sum() > THINNED_SHARE * NEARBY_ROWS
    patchy = (_nearby(thinned).max() > 0) | _interleaved(take, interval_s)

    moving = _moving(take, interval_s)
    follows = (interval_s > 0) & ~gap & ~patchy & moving & moving.shift(fill_value=False) & (take["speed"] > 0)
    step_m = (interval_s * take["speed"].rolling(2).mean() * car.MPS_PER_MPH).where(follows, 0)
    covered_m = step_m.where(follows, USUAL_STEP_M * moving)
    into_s = interval_s.where(interval_s <= PAUSE_S, 0)
    return take.assign(
        moving=moving,
        patchy=patchy,
        stretch=~follows,
        step_m=step_m,
        covered_m=covered_m,
        into_m=covered_m,
        into_s=into_s,
    )


def mark_stretches(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `moving`, `patchy`, `stretch`, `step_m`, `covered_m`, `into_m` and `into_s`, as `Laps` describes them."""
    rows = pd.concat(_mark_take(take) for _, take in rows.groupby(["log", "take"], sort=False))
    rows = rows.reset_index(drop=True)
    return rows.assign(stretch=rows["stretch"].cumsum(), **rows.groupby("log")[["into_m", "into_s"]].cumsum())
