"""Read, clean, bin and split recordings. Run it to inspect one:

python data_utils.py data
"""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from understudy import car, cli, files, frames, geometry
from understudy.cli import UserError
from understudy.driving_log import CAMERAS, LOG_NAME, PRACTICE_MARK, RANGES, read_log
from understudy.recipes import DEFAULT, RECIPES, Recipe

DATA_FOLDER = Path("data")
IMAGE_FOLDERS = "image_folders.txt"  # beside the logs that --csv writes: where their images are
LAKE_LAP_KM, PRACTICE_LAP_KM = 1.15, 0.6
STANDING_MPH = 1.0
BLOCK_ROWS = 80  # about 100 m: long enough to drive in closed loop
GUARD_ROWS = 5  # between splits, where the distance is unknown

logger = logging.getLogger(__name__)


@dataclass
class Recording:
    """The usable rows of one or more logs, in the order driven.

    Beside `read_log`'s columns (the images now as paths), `rows` has `log`, `time_s` (NaN where the
    name has no time), `moving`, `stretch` (one number per continuous run) and `along_m`.
    """

    logs: list[Path]
    rows: pd.DataFrame
    dropped: Counter[str]  # rows, by reason

    @property
    def practice(self) -> bool:
        return all(map(is_practice, self.logs))


def is_practice(log: Path) -> bool:
    return log.with_name(PRACTICE_MARK).exists()


def find_logs(path: Path) -> list[Path]:
    """The logs that a RECORDING argument stands for: a CSV, a recording's folder or a folder of those."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a folder with {LOG_NAME} and IMG, or the CSV itself.")
    if not path.is_dir():
        return [path]
    inner = [folder for folder in sorted(path.iterdir()) if folder.is_dir() and not folder.name.startswith(".")]
    logs = [folder / LOG_NAME for folder in [path, *inner] if (folder / LOG_NAME).is_file()]
    if not logs and (path.resolve().parent / LOG_NAME).is_file():
        raise UserError(f"{path} holds no {LOG_NAME}. Give the folder above it.")
    if not logs:
        raise UserError(f"{path} holds no {LOG_NAME}. Record laps into it in the simulator's training mode.")
    real = [found for found in logs if not is_practice(found)]
    if real and real != logs:
        logger.warning("Left out the practice laps in %s. To mix them with real laps, name their folder too.", path)
    return real or logs


def load(paths: Sequence[Path]) -> Recording:
    """Read and clean recordings. The files are only ever read."""
    logs = list({log.resolve(): log for path in paths for log in find_logs(path)}.values())
    dropped: Counter[str] = Counter()
    rows = pd.concat([_clean(log, dropped) for log in logs], ignore_index=True)
    # Copies of a frame (joined logs, flipped files) would land on both sides of a split.
    copies = rows["center"].duplicated() | (rows.duplicated(["time_s", "speed"]) & rows["time_s"].notna())
    dropped["copy of another row"] += int(copies.sum())
    return Recording(logs, _mark_stretches(rows[~copies].reset_index(drop=True)), +dropped)


def _clean(log: Path, dropped: Counter[str]) -> pd.DataFrame:
    """A log's rows that have a whole centre image, in order of time, with paths for names."""
    rows = read_log(log)
    dropped["unreadable line or impossible value"] += rows.attrs.pop("skipped")
    stamps = rows["center"].str.extract(r"(\d{4}(?:_\d\d){5}_\d{3})")[0]
    times = pd.to_datetime(stamps, format="%Y_%m_%d_%H_%M_%S_%f", errors="coerce")
    rows = rows.assign(log=str(log), time_s=(times - pd.Timestamp(0)).dt.total_seconds())
    rows = rows.iloc[np.lexsort((rows["center"].str.len(), rows["time_s"]))] if times.notna().all() else rows

    folders = [log.parent, *(folder for folder in log.parent.iterdir() if folder.name.upper() == "IMG")]
    if (pointer := log.with_name(IMAGE_FOLDERS)).is_file():
        folders += filter(Path.is_dir, map(Path, pointer.read_text(encoding="utf-8").splitlines()))
    found = {entry.name: entry.path for folder in folders for entry in os.scandir(folder)}
    for camera in CAMERAS:
        paths = [found.get(name) for name in rows[camera]]
        faults = [frames.file_fault(path) if path else "missing" for path in paths]
        rows[camera] = pd.Series(
            [None if f else path for path, f in zip(paths, faults, strict=True)], rows.index, object
        )
        if camera == "center":
            dropped.update(f"centre image {fault}" for fault in faults if fault)
            if all(faults):
                raise UserError(
                    f"{log} has no usable image: the first is {faults[0]}. "
                    f"Put the simulator's own frames in {log.parent / 'IMG'}."
                )
    return rows[rows["center"].notna()]


def _mark_stretches(rows: pd.DataFrame) -> pd.DataFrame:
    interval_s = rows["time_s"].diff()
    usual_s = interval_s.groupby(rows["log"]).transform("median")
    follows = (rows["log"] == rows["log"].shift()) & (interval_s > 0) & (interval_s <= (2.5 * usual_s).clip(0.25, 0.6))

    # Speed has no sign. The brake key reverses from a standstill, until the throttle takes over again.
    gaining = follows & (rows["speed"].diff() > 0)
    pedal = rows["throttle"] - rows["brake"]
    reversing = pd.Series(np.nan, rows.index).mask(~follows | (gaining & (pedal > 0)), 0)
    reversing = reversing.mask(gaining & (pedal < 0) & (rows["speed"].shift() < car.BRAKE_LATCH_MPH), 1).ffill()
    moving = (rows["speed"] >= STANDING_MPH) & (reversing == 0)

    follows &= moving & moving.shift(fill_value=False)
    step_m = (interval_s * rows["speed"].rolling(2).mean() * car.MPS_PER_MPH).where(follows, 0)
    return rows.assign(moving=moving, stretch=(~follows).cumsum(), along_m=step_m.cumsum())


def split(rows: pd.DataFrame, validation: float, test: float = 0.0) -> pd.Series:
    """Name each row "train", "validation", "test" or "guard", by contiguous blocks.

    Neighbouring frames are near copies and a label looks some metres ahead, so the rows just before
    each boundary are a guard that no set uses. The split is the same for every seed.
    """
    from sklearn.model_selection import GroupShuffleSplit

    count = max(len(rows) // BLOCK_ROWS, min(5, len(rows)))
    # Blocks hold equally many moving rows, so that a long wait at the start is not the whole of a set.
    progress = (rows["moving"] + 1e-3).cumsum().to_numpy()
    blocks = np.minimum(progress / progress[-1] * count, count - 1).astype(int)
    names = np.full(len(rows), "train", object)
    for name, share in [("validation", validation), ("test", test)]:
        free = np.flatnonzero(names == "train")
        held = min(max(1, round(share * count)), len(set(blocks[free])) - 1)
        if share and held > 0:
            _, chosen = next(GroupShuffleSplit(1, test_size=held, random_state=0).split(free, groups=blocks[free]))
            names[free[chosen]] = name

    along_m, stretch = rows["along_m"].to_numpy(), rows["stretch"].to_numpy()
    for boundary in np.flatnonzero(names[1:] != names[:-1]) + 1:
        stretch_start = np.searchsorted(stretch, stretch[boundary])
        in_reach = max(np.searchsorted(along_m, along_m[boundary - 1] - car.AHEAD_M[-1]), stretch_start)
        names[max(0, min(in_reach, boundary - GUARD_ROWS)) : boundary] = "guard"
    return pd.Series(names, rows.index)


def steering_bins(steering: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """Each angle's bin, numbered from full left. The edges are mirrored about 0."""
    return len(edges) + (np.sign(steering) * np.digitize(np.abs(steering), sorted(edges), right=True)).astype(int)


def balance(steering: np.ndarray, recipe: Recipe) -> np.ndarray:
    """How often each row is drawn in one pass over the data."""
    weights = np.where(np.abs(steering) <= recipe.straight_below, recipe.straight_kept, 1.0)
    if recipe.bins and weights.any():
        bins = steering_bins(steering, recipe.bins)
        totals = np.bincount(bins, weights)
        weights *= weights.sum() / np.count_nonzero(totals) / np.maximum(totals[bins], 1e-9)
    return weights


def labels(rows: pd.DataFrame, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """What a recipe teaches for each row's centre frame, and how often it draws that row."""
    steering, used = rows["steering"].to_numpy(), np.full(len(rows), rows.get("split", "train") == "train")
    if recipe.views:
        steering = geometry.pursuit_steering(car.paths_ahead(rows)[0], geometry.View(), recipe.views.lookahead_m)
        used &= rows["moving"].to_numpy()
    weights = np.zeros(len(rows))
    weights[used] = balance(steering[used], recipe)
    return steering, weights


def typical_speed_mph(rows: pd.DataFrame) -> float:
    return float(rows["speed"][rows["moving"]].median())


def subset(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows of one split, with a new stretch wherever rows were taken out."""
    chosen = rows["split"] == name
    breaks = (rows["stretch"].diff() != 0) | ~chosen.shift(fill_value=False)
    return rows.assign(stretch=breaks.cumsum())[chosen]


def describe_dropped(recording: Recording) -> str:
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in recording.dropped.most_common())
    return f"Kept {len(recording.rows):,} rows and dropped {recording.dropped.total():,}" + (
        f": {reasons}." if reasons else "."
    )


def describe(recording: Recording) -> list[str]:
    rows = recording.rows
    moving, steering = rows[rows["moving"]], rows["steering"]
    lines = [describe_dropped(recording)]
    if len(moving) < len(rows):
        lines.append(
            f"The car stands or reverses in {len(rows) - len(moving):,} of them, which the default recipe leaves out."
        )
    if km := rows["along_m"].iloc[-1] / 1000:
        stretches = (moving.groupby("stretch").size() > 1).sum()
        lines.append(
            f"Continuous stretches: {stretches:,}, with {km:.2f} km at a typical {typical_speed_mph(rows):.0f} mph."
        )
    left, right = (steering < 0).mean(), (steering > 0).mean()
    return [*lines, f"Steering: {left:.0%} left, {right:.0%} right, {(steering == 0).mean():.0%} exactly zero."]


def advise(recording: Recording) -> list[str]:
    """Only what the numbers call for."""
    rows = recording.rows
    km, has_path = rows["along_m"].iloc[-1] / 1000, car.paths_ahead(rows)[1][rows["moving"]]
    lap_km = PRACTICE_LAP_KM if recording.practice else LAKE_LAP_KM
    sideless = rows[["left", "right"]].isna().any(axis=1).mean()
    findings = [
        (
            0 < km < 0.9 * lap_km,
            f"{km:.2f} km is less than a lap. Record a whole one, so that the model sees every bend.",
        ),
        (
            sideless > 0.1,
            f"{sideless:.0%} of rows lack a side image. Copy the whole IMG folder: side views teach recovery.",
        ),
        (rows["moving"].mean() < 0.7, "The car stands or reverses in much of the recording. Record while driving."),
        (not rows["steering"].any(), "The steering is always zero. Record laps in which you steer."),
        (
            len(has_path) and has_path.mean() < 0.7,
            "Many rows have no path ahead, so their labels are noisy. Record longer, and keep the image names.",
        ),
        (
            recording.dropped.total() > 0.1 * len(rows),
            "Many rows were dropped. Unless you deleted their frames on purpose, copy the recording again.",
        ),
    ]
    return [advice for applies, advice in findings if applies]


def write_logs(rows: pd.DataFrame, folder: Path) -> list[Path]:
    """The cleaned log and each of its splits, with whole paths to the images."""
    table = rows[[*CAMERAS, *RANGES]].copy()
    table[CAMERAS] = table[CAMERAS].map(os.path.abspath, na_action="ignore")
    parts = {"cleaned": table} | {name: table[rows["split"] == name] for name in ("train", "validation", "test")}
    if any(folder.glob("*.csv")):
        raise UserError(f"{folder} holds CSV files already. Give --csv a new folder, so that two splits never mix.")
    folder.mkdir(parents=True, exist_ok=True)
    image_folders = sorted({os.path.dirname(path) for path in table["center"]})
    files.write_new(folder / IMAGE_FOLDERS, "\n".join(image_folders).encode())
    return [
        files.write_new(folder / f"{name}.csv", part.to_csv(index=False).encode())
        for name, part in parts.items()
        if len(part)
    ]


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("recordings", nargs="*", type=Path, metavar="RECORDING", default=None, help=f"(default: {DATA_FOLDER})")
    add("--recipe", choices=RECIPES, default=DEFAULT.name, help="whose balancing and split to show")
    add("--out", type=cli.ending(".png"), default=Path("recording.png"), help="the plot to write")
    add("--csv", type=Path, metavar="FOLDER", help="also write the cleaned log and its splits there")
    add("--test", type=cli.bounded(float, 0, 0.4), metavar="SHARE", help="for a test split (default: the recipe's)")
    args = parser.parse_args(argv)

    recording, recipe = load(args.recordings or [DATA_FOLDER]), RECIPES[args.recipe]
    print(*describe(recording), *(f"Advice: {advice}" for advice in advise(recording)), sep="\n")
    rows = recording.rows
    rows["split"] = split(rows, recipe.validation, recipe.test if args.test is None else args.test)
    if args.csv:
        print("Wrote", *write_logs(rows, args.csv))

    from understudy.reporting import plots

    plots.save(plots.recording(rows, *labels(rows, recipe)), args.out)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
