"""Score models in closed loop: each steers a virtual car through a recording.

python score.py model.h5 --data data/other-laps
python score.py model.h5 other.h5 --data lake --data jungle
"""

import contextlib
import functools
import json
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

import data_utils
from understudy import cli, files, notebook
from understudy.model_files import driver
from understudy.recordings import advice, ranges
from understudy.recordings.laps import Laps
from understudy.road import reader
from understudy.scoring import closed_loop, scores, verdict
from understudy.scoring.closed_loop import Conditions
from understudy.scoring.scores import BASELINE, COLUMNS, Place, Score

if TYPE_CHECKING:
    import keras

    from understudy.reporting.plots import Figure

LISTED_PLACES = 12

log = logging.getLogger(__name__)


def score(
    net: "keras.Model | str | Path",
    laps: Laps,
    conditions: Conditions = closed_loop.AS_RECORDED,
    crop: notebook.Pair = None,
    size: notebook.Pair = None,
) -> Score:
    """Let a Keras model, or a model file, drive these laps. `crop` and `size` are as for `model.save`."""
    return scores.measure(notebook.driver_for(net, crop, size), laps, _read_once(laps), conditions)


def plot(result: Score) -> "Figure":
    """The route with each departure, and the drift from the lane along it."""
    from understudy.reporting import plots

    if result.trace is None:
        raise cli.UserError(result.reason)
    return plots.route(result.trace)


def _read_once(laps: Laps) -> Callable[[], reader.Reading]:
    return functools.cache(lambda: reader.read(laps.moving()))


class Result(NamedTuple):
    model: Path
    score: Score
    verdict: verdict.Verdict


def _score_all(
    models: dict[Path, driver.Driver], laps: Laps, conditions: Conditions, video: Path | None
) -> tuple[list[Result], Score]:
    """Each model's result on one recording, and the score of a car that never steers."""
    if laps.dropped:
        log.warning(advice.describe_dropped(laps))
    read, results = _read_once(laps), []
    for path, pilot in models.items():
        trained_share = pilot.about.trained_on(laps.rows).mean() if pilot.about else 0
        if trained_share:
            log.warning(
                f"{path} was trained on this recording ({trained_share:.0%} of its rows), so its score flatters it. "
                "Record other laps to score on."
            )
        with _filmed(video, laps, path) as watch:
            result = scores.measure(pilot, laps, read, conditions, watch)
        results.append(Result(path, result, verdict.judge(result, advice.enough_km(laps))))
    return results, scores.measure(None, laps, read, conditions)


def _filmed(video: Path | None, laps: Laps, model: Path) -> contextlib.AbstractContextManager:
    if not video:
        return contextlib.nullcontext()
    from understudy.reporting import film

    return film.virtual_drive(files.Output(video, laps.files(), model), laps)


def _listed(title: str, places: list[Place]) -> str:
    lines = [
        f"  {place.km:.2f} km  {ranges.clock(place.time_s)}  drifted {place.side:5}  {place.image}" for place in places
    ]
    if len(lines) > LISTED_PLACES:
        lines[LISTED_PLACES:] = [f"  and {len(lines) - LISTED_PLACES} more, which --json lists"]
    return "\n".join([title, *lines]) if lines else ""


def describe(data: Path, results: list[Result], baseline: Score) -> str:
    """One recording's scores, as text for people."""
    named = {str(result.model): result.score for result in results} | {BASELINE: baseline}

    def table(lines: list[dict[str, str]]) -> str:
        return pd.DataFrame(lines, list(named)).to_string(col_space=8)

    parts = [f"On {data}:", baseline.reason or table([result.cells() for result in named.values()])]
    errors = [
        {camera: "-" if e is None else f"{e:.3f}" for camera, e in s.open_loop_rmse.items()} for s in named.values()
    ]
    parts.append("Open-loop steering error (RMS), by camera\n" + table(errors))
    for path, result, judged in results:
        model = cli.quoted(path)
        longer = f"{cli.command_for('model')} YOUR_RECORDING --resume {model}"
        step = verdict.next_step(judged, result, f"{cli.command_for('drive')} {model}", longer)
        parts += [_listed(f"Departures of {path}", result.departure_places), f"{judged} ({path})\nNext: {step}"]
    return "\n\n".join(filter(None, parts))


@cli.command
def main(argv: cli.Arguments) -> None:
    legend = "\n".join(f"  {column.title:15}{column.meaning}" for column in COLUMNS.values())
    parser = cli.parser(__doc__, f"columns:\n{legend}")
    add = parser.add_argument
    add("models", nargs="*", type=Path, metavar="MODEL")
    unseen = "one or more, best those that the model was not trained on"
    add("--data", type=Path, required=True, action="extend", nargs="+", metavar="RECORDING", help=unseen)
    add("--leave-out", action="append", metavar="RANGE", help="as for model.py, with one --data")
    add("--json", action="store_true", help="print JSON alone, one object for each model and recording")
    add("--delay", type=cli.bounded(float, 0, 2000), default=0, metavar="MS", help="steering acts this much later")
    add("--rate", type=cli.bounded(float, 0.5), metavar="HZ", help="ask the model this often (default: every frame)")
    add("--darkness", type=cli.SHARE, default=0, metavar="SHARE", help="take away this share of light")
    add("--shadows", action="store_true", help="cast random shadows on the frames")
    add(
        "--video",
        nargs="?",
        type=cli.ending(".mp4"),
        const=Path("score.mp4"),
        metavar="MP4",
        help="film it (score.mp4)",
    )
    args = parser.parse_args(argv)
    # Models may follow the recordings too.
    paths = args.models + [path for path in args.data[1:] if path.suffix in driver.ENDINGS]
    recordings = [path for path in args.data if path not in paths]
    if not paths:
        parser.error("give a MODEL to score")
    if args.video and len(paths) * len(recordings) > 1:
        parser.error("--video films one model on one recording")
    if args.leave_out and len(recordings) > 1:
        parser.error("--leave-out needs a single --data")

    conditions = Conditions(args.delay / 1000, args.rate or math.inf, args.darkness, args.shadows)
    loaded = {data: data_utils.load(data, args.leave_out or ()) for data in recordings}
    if args.video and scores.why_no_closed_loop(loaded[recordings[0]]):
        raise cli.UserError(f"{recordings[0]} cannot be filmed: it holds no continuous stretch. Leave out --video.")
    models = {path: driver.load(path, recordings[0]) for path in paths}
    scored = {}
    for data in list(loaded):
        laps = loaded.pop(data)  # so that its decoded frames are freed before the next one's fill the memory
        scored[data] = _score_all(models, laps, conditions, args.video)
    if not args.json:
        print(*(describe(data, *outcome) for data, outcome in scored.items()), sep="\n\n\n")
        return
    objects = [
        {"model": str(result.model), "recording": str(data), "verdict": result.verdict.word}
        | result.score.as_json()
        | {"never_steers": {key: getattr(baseline, key) for key in COLUMNS}}
        for data, (results, baseline) in scored.items()
        for result in results
    ]
    print(json.dumps(objects, indent=2))


if __name__ == "__main__":
    main()
