"""Load, clean, bin and split recordings. Run it to inspect one:

python data_utils.py data
"""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from understudy import car, cli, driving_log, files, frames, recipes, threads
from understudy.cli import UserError
from understudy.driving_log import CAMERAS, ONLY_OUR_CAR, RANGES, read_log
from understudy.geometry import View
from understudy.recipes import DEFAULT, RECIPES, Recipe
from understudy.recordings import advice, finding, ranges, timeline
from understudy.recordings.laps import UNKNOWN_PICTURE, Laps, shown_in
from understudy.road import findings, reader
from understudy.training import lines
from understudy.training.lines import Lines

if TYPE_CHECKING:
    from understudy.reporting.plots import Figure

__all__ = ["Recording", "Split", "load", "plot", "read_log"]

DATA_FOLDER = Path("data")
BLOCK_M, FEWEST_BLOCKS = 100, 5  # a block is long enough to drive in closed loop
GUARD_BEFORE_M, GUARD_AFTER_M = car.AHEAD_M[-1], 12  # a label looks that far ahead, and a frame shows that far well
GOLDEN_RATIO = (5**0.5 - 1) / 2
LONG_LOG_ROWS = 5_000  # the default recipe uses only a part of so many
MAX_READ_KM = 12  # of a longer recording, a sample says as much about its driver

Paths = str | Path | Sequence[str | Path]
logger = logging.getLogger(__name__)


class Recording(Laps):
    """The clean rows of one or more logs. `Laps` lists their columns."""

    def split(self, validation: float = 0.2, test: float = 0.0) -> "Split":
        """Hold out about these shares, in blocks of road, since neighbouring frames are near copies."""
        if not (validation >= 0 and test >= 0 and validation + test < 1):
            raise UserError(f"Cannot hold out {validation} and {test}. Give shares that add up to less than 1.")
        by_log = self.rows.groupby("log", sort=False)["into_m"]
        names = pd.concat(_split_log(into_m, validation, test) for _, into_m in by_log)[self.rows.index]
        held_out = ~shown_in(self.rows, self.rows[names == "train"])
        return Split(
            self.part(names == "train"),
            self.part((names == "validation") & held_out),
            self.part((names == "test") & held_out) if test else None,
        )


@dataclass(frozen=True)
class Split:
    """Unpacks as `train, validation`, and then `test` if one was asked for."""

    train: Recording
    validation: Recording
    test: Recording | None = None

    def __iter__(self) -> Iterator[Recording]:
        return (part for part in (self.train, self.validation, self.test) if part is not None)


def load(
    paths: Paths = DATA_FOLDER, leave_out: Sequence[str] = (), check_sides: bool = False, quickly: bool = False
) -> Recording:
    """Read and clean recordings. The files are only ever read.

    Side images are checked when they are first used, or now with `check_sides`. Done `quickly`, a long log's
    centre images need only be there: whoever uses some of its rows must call `checked` on them.
    """
    dropped: Counter[str] = Counter()
    cleaned: dict[Path, pd.DataFrame] = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        logs, faults = finding.find_logs(Path(path).expanduser()), []
        for log in logs:
            try:
                if not any(map(log.samefile, cleaned)):
                    cleaned[log] = clean(log, dropped, check_sides, quickly)
            except UserError as error:
                faults.append(error)
        if len(faults) == len(logs):
            raise faults[0]
        for fault in faults:  # a left-over or empty log must not hide the good ones beside it
            logger.warning("Left out a log. %s", fault)

    rows = pd.concat(cleaned.values(), ignore_index=True)
    copies = timeline.copies(rows)  # they would land on both sides of a split
    dropped["copy of another row"] += int(copies.sum())
    rows = timeline.mark_stretches(rows[~copies])
    recording = Recording.of([log for log in cleaned if (rows["log"] == str(log)).any()], rows, +dropped)
    return _without(recording, [leave_out] if isinstance(leave_out, str) else leave_out)


def _without(recording: Recording, spans: Sequence[str]) -> Recording:
    unwanted = np.any([ranges.within(recording.rows, span) for span in spans], axis=0)
    if not unwanted.any():
        return recording
    if unwanted.all():
        raise UserError("--leave-out leaves no row. Give a shorter range.")
    rows = recording.part(~unwanted).rows.reset_index(drop=True)
    return Recording.of(recording.logs, rows, recording.dropped + Counter({advice.LEFT_OUT: int(unwanted.sum())}))


def clean(log: Path, dropped: Counter[str], check_sides: bool, quickly: bool) -> pd.DataFrame:
    """A log's rows that have a whole centre image and one meaning, in the order driven, with paths for names."""
    rows, unreadable = driving_log.parse(log)
    rows[CAMERAS] = finding.locate_images(rows, log.parent)
    checked = not (quickly and len(rows) > LONG_LOG_ROWS)
    if checked:
        results = pd.Series(threads.each(frames.checksum, rows["center"]), dtype=object)
    else:
        results = rows["center"].isna().map({True: "missing", False: UNKNOWN_PICTURE})
    faults = results.map(lambda result: f"centre image {result}" if isinstance(result, str) else None)
    angles = rows.groupby("center")["steering"]
    contradicted = angles.transform("max") - angles.transform("min") > timeline.SAME_STEERING
    faults[contradicted & faults.isna()] = "image named with two different angles"
    if faults.notna().all():
        step = ONLY_OUR_CAR if frames.WRONG_SIZE in faults[0] else f"Put its own frames in {log.parent / 'IMG'}."
        raise UserError(f"{log} has no usable image (line {rows['line'][0]}: {faults[0]}). {step}")
    dropped.update(faults.dropna())
    dropped["unreadable line or impossible value"] += unreadable

    rows = rows.assign(log=str(log), picture=results, checked=checked)[faults.isna()]
    rows = rows.astype({"picture": "uint32", "center": str})
    for side in CAMERAS[1:] if check_sides else []:
        whole = [isinstance(result, int) for result in threads.each(frames.checksum, rows[side])]
        rows[side] = rows[side].where(whole, None)
    return timeline.in_order(rows.assign(time_s=timeline.times_s(rows["center"])))


def _split_log(into_m: pd.Series, validation: float, test: float) -> pd.Series:
    """Name each of one log's rows "train", "validation", "test" or "guard".

    A block's lot follows from its place in its own log. So no seed, no other recording and no lap
    that is added later moves it.
    """
    start_m, end_m = into_m.min(), into_m.max()
    block_m = min(BLOCK_M, (end_m - start_m) / FEWEST_BLOCKS + 1e-6)
    blocks = (into_m - (start_m if block_m < BLOCK_M else 0)) // block_m
    # Steps of the golden ratio spread any share evenly. The third block, at 0.05, is the first to be held out.
    lots = ((blocks - 2) * GOLDEN_RATIO + 0.05) % 1
    names = pd.Series("train", into_m.index)
    if test:
        names[lots >= min(1 - test, lots.max())] = "test"
    if validation:
        names[lots <= max(validation, lots.min())] = "validation"
    if not (names == "train").any():
        return pd.Series("train", into_m.index)

    guard_before_m, guard_after_m = (guard_m * block_m / BLOCK_M for guard_m in (GUARD_BEFORE_M, GUARD_AFTER_M))
    guard = np.zeros(len(names), bool)
    for (name, _), block in into_m[names != "train"].groupby([names, blocks]):
        near = slice(
            into_m.searchsorted(block.min() - guard_before_m), into_m.searchsorted(block.max() + guard_after_m, "right")
        )
        guard[near] |= ~names.iloc[near].isin([name, "test"])
    return names.mask(guard, "guard")


def steering_bins(steering: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """Each angle's bin, numbered from full left. The edges are mirrored about 0."""
    return len(edges) + (np.sign(steering) * np.digitize(np.abs(steering), sorted(edges), right=True)).astype(int)


def balance(recorded: np.ndarray, labels: np.ndarray, recipe: Recipe) -> np.ndarray:
    """How often each row is drawn in one pass over the data."""
    weights = np.where(np.abs(recorded) <= recipe.straight_below, recipe.straight_kept, 1.0)
    if recipe.bins and weights.any():
        bins = steering_bins(labels, recipe.bins)
        totals = np.bincount(bins, weights)
        weights *= weights.sum() / np.count_nonzero(totals) / np.maximum(totals[bins], 1e-9)
    return weights


@dataclass(frozen=True, eq=False)
class Labels:
    """What a recipe teaches for each row."""

    steering: np.ndarray  # for its centre frame
    weights: np.ndarray  # how often it is drawn
    lines: Lines | None = None  # for a recipe with views


def labels(laps: Laps, recipe: Recipe, reading: reader.Reading | None = None) -> Labels:
    recorded = laps.rows["steering"].to_numpy()
    if not recipe.views or not len(laps):
        return Labels(recorded, balance(recorded, recorded, recipe))
    if recipe.reads_road:
        along = lines.of_road(laps, reading or reader.read(laps if recipe.input.halve else laps.uncached()))
    else:
        along = lines.of_driver(laps)
    steering, weights = along.steering(View()), np.zeros(len(laps))
    weights[along.usable] = balance(recorded[along.usable], steering[along.usable], recipe)
    return Labels(steering, weights, along)


def plot(recording: Recording, recipe: str | Recipe = DEFAULT, reading: reader.Reading | None = None) -> "Figure":
    """The steering and speed, before and after a recipe's labelling and balancing."""
    from understudy.reporting import plots

    recipe = recipes.named(recipe)
    train, *held_out = recording.split(recipe.validation, recipe.test)
    if reading:
        train = train.part(train.rows.index.isin(reading.rows.index))
    taught = labels(train, recipe, reading)
    return plots.recording(recording, train, taught.steering, taught.weights, held_out, reading)


def write_logs(recording: Recording, split: Split, folder: Path) -> list[Path]:
    """The cleaned log and each of its splits, with whole paths to the images."""
    if any(folder.glob("*.csv")):
        raise UserError(f"{folder} holds CSV files already. Give --csv a new folder, so that two splits never mix.")
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for name, part in zip(("cleaned", "train", "validation", "test"), (recording, *split), strict=False):
        table = part.rows[[*CAMERAS, *RANGES]].fillna(dict.fromkeys(RANGES, 0))  # no speed reads back as no speed
        table[CAMERAS] = table[CAMERAS].map(os.path.abspath, na_action="ignore")
        written += [files.write_new(folder / f"{name}.csv", table.to_csv(index=False).encode())] if len(part) else []
    return written


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("recordings", nargs="*", type=Path, metavar="RECORDING", default=None, help=f"(default: {DATA_FOLDER})")
    add("--leave-out", action="append", metavar="RANGE", help=ranges.HELP)
    add("--recipe", choices=RECIPES, default=DEFAULT.name, help="whose balancing and split to show")
    add("--out", type=cli.ending(".png"), default=Path("recording.png"), help="the plot to write")
    add("--csv", type=Path, metavar="FOLDER", help="also write the cleaned log and its splits there")
    add("--test", type=cli.bounded(float, 0, 0.4), metavar="SHARE", help="for a test split (default: the recipe's)")
    args = parser.parse_args(argv)
    recipe = RECIPES[args.recipe]
    recipe = recipe if args.test is None else dataclasses.replace(recipe, test=args.test)

    recording = load(args.recordings or DATA_FOLDER, args.leave_out or (), check_sides=True)
    output = files.Output(args.out, recording.files())
    print(advice.summary(recording))
    reading = reader.read(read := recording.spread(MAX_READ_KM).uncached())
    print(*findings.describe(read, reading), findings.judgement(recording, reading), sep="\n")
    if args.csv:
        print("Wrote", *write_logs(recording, recording.split(recipe.validation, recipe.test), args.csv))

    from understudy.reporting import plots

    plots.save(plot(recording, recipe, reading), output)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
