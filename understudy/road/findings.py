"""What a reading says about a recording's driver, in words."""

import numpy as np
import pandas as pd

from understudy.recordings import advice, ranges
from understudy.recordings.laps import Laps
from understudy.road import reader
from understudy.road.reader import Reading

LISTED = 5
UNSURE_SHARE, MISHAP_SHARE = 0.1, 0.25  # worth saying; too much


def lane_name(lane: float) -> str:
    return "the middle of the road" if not lane else f"the {'right' if lane > 0 else 'left'} lane"


def _mishap_places(rows: pd.DataFrame, read: pd.DataFrame, whole: pd.DataFrame) -> list[str]:
    crash_m, places = whole["into_m"][reader.crashes(whole)], []
    for _, run in rows[read["mishap"]].groupby((rows["into_m"][read["mishap"]].diff() > 20).cumsum()):
        first, last = run.iloc[0], run.iloc[-1]
        kind = "a crash" if crash_m.between(first["into_m"] - 2, last["into_m"] + 2).any() else "off the road"
        places.append(f"{kind} at {first['into_m']:,.0f} m ({ranges.clock(first['into_s'])})")
    return places


def describe(laps: Laps, reading: Reading) -> list[str]:
    lines = []
    for log, rows in laps.rows.groupby("log", sort=False):
        read, name = reading.rows.loc[rows.index], f"In {log}, the" if len(laps.logs) > 1 else "The"
        if not read["sure"].any():
            lines.append(f"{name} road cannot be found, so the driver's own line stands in for it.")
            continue
        clean, lane = read[read["sure"] & ~read["mishap"]], read["lane"].iloc[0]
        lane_m = lane * clean["half_width_m"]
        wander_m = np.sqrt(((clean["offset_m"] - lane_m) ** 2).mean())
        beside = f" ({abs(lane_m.median()):.1f} m from the centre)" if lane else ""
        lines.append(
            f"{name} driver keeps to {lane_name(lane)}{beside}, and wanders by {wander_m:.1f} m. "
            f"The road is {2 * clean['half_width_m'].median():.1f} m wide."
        )
        if (unsure := (~read["sure"] & ~read["mishap"]).mean()) > UNSURE_SHARE:
            lines.append(f"The road cannot be found in {unsure:.0%} of rows. There the driver's own line stands in.")
        if places := _mishap_places(rows, read, laps.whole[laps.whole["log"] == log]):
            more = f", and {len(places) - LISTED} more" if len(places) > LISTED else ""
            lines.append(f"The default recipe leaves out these mishaps: {', '.join(places[:LISTED])}{more}.")
    return lines


def judgement(laps: Laps, reading: Reading) -> str:
    """Whether `laps` are good enough, from a reading of all or some of them."""
    mishaps = reading.rows["mishap"].mean()
    if mishaps > MISHAP_SHARE:
        return f"Not good enough: {mishaps:.0%} of it is off the road or near a crash. Record it again, more slowly."
    if (1 - mishaps) * laps.covered_km < advice.enough_km(laps):
        return "Not good enough yet: it holds less than a lap of usable road. Record more into the same folder."
    return "This recording is good enough to train on."
