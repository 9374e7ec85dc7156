"""Score models in closed loop: each steers a virtual car through a recording.

python score.py model.h5 --data data/other-laps
"""

import json
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import data_utils
from understudy import car, cli, frames, geometry, recipes
from understudy.driving_log import CAMERAS
from understudy.scoring import closed_loop
from understudy.scoring.closed_loop import Conditions, Policy

BASELINE = "never steers"
OPEN_LOOP_ROWS = 2_000  # evenly spread; more would not move the errors
LISTED_PLACES = 12
COLUMNS = {  # key: (title, format)
    "km": ("km", "{:.2f}"),
    "interventions": ("interventions", "{}"),
    "autonomy": ("autonomy", "{:.0%}"),
    "rms_m": ("drift", "{:.2f} m"),
    "bend_offset_m": ("in bends", "{:+.2f} m"),
    "steering_change": ("change/frame", "{:.3f}"),
}
NO_CLOSED_LOOP = (
    "The closed loop needs consecutive frames of a moving car, with their times in the image names "
    "(center_2016_12_01_13_32_43_256.jpg). This recording has none, so only the open-loop errors are given."
)

log = logging.getLogger(__name__)


def open_loop_errors(
    policy: Policy | None, rows: pd.DataFrame, cameras: list[str] = CAMERAS
) -> dict[str, float | None]:
    """Each camera's root-mean-square error against the recorded angle, corrected for where that camera is."""
    from sklearn.metrics import root_mean_squared_error

    rows = rows[rows["moving"]] if rows["moving"].any() else rows
    rows = rows.iloc[:: len(rows) // OPEN_LOOP_ROWS + 1]
    errors: dict[str, float | None] = dict.fromkeys(cameras)
    for camera, offset_m in zip(cameras, geometry.CAMERA_OFFSETS_M, strict=False):
        seen = rows[rows[camera].notna()]
        if len(seen):
            arcs = car.arcs(seen["steering"].to_numpy())
            wanted = geometry.pursuit_steering(arcs, geometry.View(offset_m), recipes.Views.lookahead_m)
            predicted = predict(policy, seen[camera]) if policy else np.zeros(len(seen))
            errors[camera] = root_mean_squared_error(wanted, predicted)
    return errors


def predict(policy: Policy, images: pd.Series) -> np.ndarray:
    batches = np.array_split(images.to_numpy(), math.ceil(len(images) / 16))
    steering = np.concatenate([policy(np.stack([frames.read(path) for path in batch])) for batch in batches])
    return np.clip(np.nan_to_num(steering), -1, 1)


def score(
    policy: Policy | None,
    rows: pd.DataFrame,
    conditions: Conditions = closed_loop.AS_RECORDED,
    watch: closed_loop.Watcher | None = None,
) -> dict[str, Any]:
    result: dict[str, Any] = {**dict.fromkeys(COLUMNS), "places": [], "reason": NO_CLOSED_LOOP}
    if len(closed_loop.drivable(rows)):
        result = closed_loop.summarise(closed_loop.drive(policy, rows, conditions, watch))
    return {**result, "open_loop_rmse": open_loop_errors(policy, rows)}


def _shown(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)


def cells(result: dict[str, Any]) -> dict[str, str]:
    return {title: _shown(form, result[key]) for key, (title, form) in COLUMNS.items()}


def describe(results: list[dict[str, Any]]) -> str:
    """The scores as text for people."""

    def table(lines: list[dict[str, str]]) -> str:
        return pd.DataFrame(lines, [result["model"] for result in results]).to_string(col_space=8)

    parts = [results[0].get("reason", "")]
    if not parts[0]:
        parts = [
            table([cells(result) for result in results])
            + f"\nAn intervention: over {closed_loop.INTERVENTION_M:g} m from the recorded path. "
            "In bends: + cuts the corner, - runs wide."
        ]
    errors = [{camera: _shown("{:.3f}", error) for camera, error in r["open_loop_rmse"].items()} for r in results]
    parts.append("Open-loop steering error (RMS), by camera\n" + table(errors))
    for result in results:
        if result["places"] and result["model"] != BASELINE:
            lines = ["  {km:.2f} km  drifted {side:5}  {image}".format(**place) for place in result["places"]]
            if len(lines) > LISTED_PLACES:
                lines[LISTED_PLACES:] = [f"  and {len(lines) - LISTED_PLACES} more, which --json lists"]
            parts.append("\n".join([f"Interventions of {result['model']}", *lines]))
    return "\n\n".join(parts)


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL")
    add("--data", type=Path, required=True, metavar="RECORDING", help="best one that the model was not trained on")
    add("--json", action="store_true", help="print JSON alone, one object per model")
    add("--delay", type=cli.bounded(float, 0, 2000), default=0, metavar="MS", help="steering acts this much later")
    add("--rate", type=cli.bounded(float, 0.5), metavar="HZ", help="ask the model this often (default: every frame)")
    add("--darkness", type=cli.bounded(float, 0, 1), default=0, metavar="SHARE", help="take away this share of light")
    add("--shadows", action="store_true", help="cast random shadows on the frames")
    add(
        "--video",
        nargs="?",
        type=cli.ending(".mp4"),
        const=Path("score.mp4"),
        metavar="MP4",
        help="film the drive (score.mp4)",
    )
    args = parser.parse_args(argv)
    if args.video and len(args.models) > 1:
        parser.error("--video films one model at a time")

    recording = data_utils.load([args.data])
    rows = recording.rows
    if recording.dropped:
        log.warning(data_utils.describe_dropped(recording))
    conditions = Conditions(args.delay / 1000, args.rate or math.inf, args.darkness, args.shadows)

    if args.video and closed_loop.drivable(rows).empty:
        raise cli.UserError(
            f"{args.data} cannot be filmed: its image names hold no consecutive times. Leave out --video."
        )

    from understudy.model_files import model_file

    drivers = [model_file.load(path) for path in args.models]
    baseline = {"model": BASELINE, **score(None, rows, conditions)}
    results = []
    for path, driver in zip(args.models, drivers, strict=True):
        if any(rows["time_s"].isin(source["times_s"]).any() for source in driver.about.get("data", [])):
            log.warning(
                "%s was trained on this recording, so its score flatters it. Record other laps to score on.", path
            )
        if args.video:
            from understudy.reporting import film

            with film.virtual_drive(args.video, rows) as watch:
                result = score(driver.steer, rows, conditions, watch)
            log.warning("Wrote %s", args.video)
        else:
            result = score(driver.steer, rows, conditions)
        results.append({"model": str(path), **result})

    if args.json:
        never_steers = {key: baseline[key] for key in COLUMNS}
        print(json.dumps([{**result, "never_steers": never_steers} for result in results], indent=2))
    else:
        print(describe([*results, baseline]))


if __name__ == "__main__":
    main()
