"""Every figure. They are drawn without pyplot, so they need no screen."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from understudy import car, files, frames
from understudy.driving_log import CAMERAS
from understudy.geometry import HEIGHT, WIDTH
from understudy.recipes import Recipe
from understudy.recordings.laps import Laps
from understudy.road.reader import Reading

WIDTH_IN, DPI = 11, 100
RECORDED, MODEL, ALARM, HELD_OUT, HELD_OUT_LINE = "#98a2b3", "#1f6fd0", "#d92d20", "#fdecc8", "#f0a020"
STEERING_BINS = np.linspace(-1, 1, 42)
STEERING = "steering (− left, + right)"
SIDEWAYS = "metres (− left, + right)"
MOST_POINTS = 4_000  # of a line; more would not show
NUMBERED = 8  # departures, on a map and in the report


class Figure(matplotlib.figure.Figure):
    """One that a notebook shows, though pyplot has not been imported."""

    def png(self, mark: str | None = None) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=DPI, metadata={"Software": mark}, pil_kwargs={"compress_level": 1})
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def save(figure: Figure, output: files.Output) -> None:
    with output.draft() as draft:
        draft.write_bytes(figure.png(output.mark))


def _charts(layout: str, height_in: float, below_in: float = 0) -> tuple[Figure, dict[str, Axes]]:
    # Fixed margins: an automatic layout draws everything twice.
    row_in, height_in = height_in / (layout.count(";") + 1), height_in + below_in
    figure = Figure((WIDTH_IN, height_in))
    margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.35 / height_in, "bottom": (0.55 + below_in) / height_in}
    axes = figure.subplot_mosaic(layout, gridspec_kw={**margins, "hspace": 0.9 / (row_in - 0.9), "wspace": 0.22})
    for chart in axes.values():
        chart.spines[["top", "right"]].set_visible(False)
    return figure, {str(name): chart for name, chart in axes.items()}


def _label(chart: Axes, title: str, x: str, y: str) -> None:
    chart.set_title(title, loc="left", fontsize=11, fontweight="bold", y=1)
    chart.set(xlabel=x, ylabel=y)


def _legend(chart: Axes) -> None:
    chart.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False, borderaxespad=0)


def _histogram(chart: Axes, steering: np.ndarray, weights: np.ndarray | None = None, **style: object) -> None:
    counts = np.histogram(steering, STEERING_BINS, weights=weights)[0]
    chart.stairs(100 * counts / max(counts.sum(), 1e-9), STEERING_BINS, **style)  # type: ignore[arg-type]


def _minutes(rows: pd.DataFrame) -> tuple[pd.Series, str]:
    """An axis of time without the pauses, or of rows where the times are unknown."""
    if rows["time_s"].isna().any():
        return pd.Series(np.arange(len(rows)), rows.index), "row"
    return rows["into_s"].diff().fillna(0).clip(0, 3).cumsum() / 60, "minutes, without pauses"


def _line(chart: Axes, x: pd.Series, y: pd.Series, **style: object) -> None:
    """With gaps where `y` has no rows."""
    step = len(x) // MOST_POINTS + 1
    chart.plot(x.to_numpy()[::step], y.reindex(x.index).to_numpy()[::step], **style)  # type: ignore[arg-type]


def recording(
    laps: Laps, train: Laps, labels: np.ndarray, weights: np.ndarray, held_out: Sequence[Laps], reading: Reading | None
) -> Figure:
    """`labels` and `weights` are those of the rows in `train`."""
    rows = laps.rows
    figure, axes = _charts("ab;cc;dd;ee", 9.6) if reading else _charts("ab;cc;dd", 7.5)
    _histogram(axes["a"], rows["steering"].to_numpy(), fill=True, color=RECORDED)
    _label(axes["a"], "As recorded", STEERING, "% of rows")
    _histogram(axes["b"], labels, weights, fill=True, color=MODEL)
    _label(axes["b"], "After the recipe's labelling and balancing", STEERING, "% of rows drawn")

    time, unit = _minutes(rows)
    _line(axes["c"], time, rows["steering"], color=RECORDED, linewidth=0.8, label="recorded")
    if not np.array_equal(labels, train.rows["steering"]):
        _line(
            axes["c"], time, pd.Series(labels, train.rows.index)[weights > 0], color=MODEL, linewidth=1, label="label"
        )
    if (unseen := rows.index.isin(np.concatenate([part.rows.index for part in held_out]))).any():
        span = axes["c"].get_xaxis_transform()
        axes["c"].fill_between(time, 0, 1, where=unseen, transform=span, color=HELD_OUT, label="held out", zorder=0)
    _label(axes["c"], "Steering", unit, "− left, + right")
    _legend(axes["c"])
    _line(axes["d"], time, rows["speed"], color=MODEL, linewidth=1)
    axes["d"].set_ylim(0, 1.1 * np.fmax(rows["speed"].max(), 1))
    _label(axes["d"], "Speed", unit, "mph")
    if reading:
        read = reading.rows[reading.rows["sure"]]
        _line(axes["e"], time, read["half_width_m"], color=RECORDED, linewidth=1, label="road's edges")
        _line(axes["e"], time, -read["half_width_m"], color=RECORDED, linewidth=1)
        _line(axes["e"], time, read["offset_m"], color=MODEL, linewidth=1, label="driver")
        if read["mishap"].any():
            _line(axes["e"], time, read["offset_m"][read["mishap"]], color=ALARM, linewidth=2, label="mishap")
        _label(axes["e"], "Place on the road", unit, SIDEWAYS)
        _legend(axes["e"])
    return figure


def runs(histories: dict[str, pd.DataFrame]) -> Figure:
    figure, axes = _charts("ab", 3.5, below_in=0.4 + 0.22 * len(histories))
    for name, history in histories.items():
        (curve,) = axes["a"].plot(history["epoch"], history["loss"], ".-", label=name)
        axes["b"].plot(history["epoch"], history["val_loss"], ".-", color=curve.get_color())
    for chart, title in [(axes["a"], "Training loss"), (axes["b"], "Validation loss")]:
        chart.set_ylim(bottom=0)
        chart.locator_params("x", integer=True)
        _label(chart, title, "epoch", "loss")
    note = "Losses depend on the recipe, and only the default network's is in metres. Compare departures instead."
    figure.legend(loc="lower left", frameon=False, title=note, alignment="left")
    return figure


def losses(epochs: pd.DataFrame, batches: Sequence[float], unit: str) -> Figure:
    figure, axes = _charts("ab", 3.2)
    axes["a"].plot(np.arange(len(batches)) + 1, batches, color=MODEL, linewidth=0.6)
    axes["a"].set_ylim(0, 1.5 * np.percentile(batches, 97) + 1e-6)
    _label(axes["a"], "Loss per batch", "batch", unit)
    axes["b"].plot(epochs["epoch"], epochs["loss"], ".-", color=MODEL, label="training")
    if epochs["val_loss"].notna().any():
        axes["b"].plot(epochs["epoch"], epochs["val_loss"], ".-", color=ALARM, label="validation")
    axes["b"].set_ylim(bottom=0)
    axes["b"].locator_params("x", integer=True)
    _label(axes["b"], "Loss per epoch", "epoch", unit)
    _legend(axes["b"])
    return figure


def predictions(rows: pd.DataFrame, predicted: np.ndarray) -> Figure:
    figure, axes = _charts("aab", 3.2)
    time, unit = _minutes(rows)
    axes["a"].plot(time, rows["steering"], color=RECORDED, linewidth=1, label="recorded")
    axes["a"].plot(time, predicted, color=MODEL, linewidth=1.5, label="predicted")
    _label(axes["a"], "Over time", unit, STEERING)
    _legend(axes["a"])
    _histogram(axes["b"], rows["steering"].to_numpy(), fill=True, color=RECORDED)
    _histogram(axes["b"], predicted, color=MODEL, linewidth=1.5)
    _label(axes["b"], "As distributions", STEERING, "% of rows")
    return figure


def _mapped(trace: pd.DataFrame) -> pd.Series:
    """Each row's dead-reckoned place, as north + i east. A stretch goes on from the last, across the gap."""
    steps_m = trace["into_m"].diff().clip(0, 30).fillna(0).where(trace["stretch"].diff() != 0, trace["step_m"])
    heading = (car.curvature_of(trace["steering"]) * trace["driven_m"]).cumsum()
    return (steps_m * np.exp(1j * heading)).cumsum()


def route(trace: pd.DataFrame, held_out: pd.Index | None = None) -> Figure:
    """A map with the departures numbered, beside the drift from the lane. One pair for each log."""
    logs = [rows for _, rows in trace.assign(number=trace["failed"].cumsum()).groupby("log", sort=False)]
    figure = Figure((WIDTH_IN, 4.6 * len(logs)))
    margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.08 / len(logs), "bottom": 0.12 / len(logs), "hspace": 0.3}
    charts = figure.subplots(len(logs), 2, squeeze=False, gridspec_kw={**margins, "wspace": 0.18})
    for rows, (plan, drift) in zip(logs, charts, strict=True):
        places, unbroken = _mapped(rows), rows["stretch"].diff() == 0
        east, north = (pd.Series(part(places), rows.index) for part in (np.imag, np.real))
        unseen, failed = rows.index.isin([] if held_out is None else held_out), rows[rows["failed"]]
        _line(plan, east, north[unbroken], color=RECORDED, linewidth=3)
        if unseen.any():
            _line(plan, east, north[unbroken & unseen], color=HELD_OUT_LINE, linewidth=3, label="held out")
        plan.plot(east.iloc[:1], north.iloc[:1], "o", color=MODEL, label="start")
        plan.set_aspect("equal", "datalim")
        _line(drift, rows["into_m"], rows["drift_m"][unbroken & rows["judged"]], color=MODEL, linewidth=1)
        drift.axhline(0, color=RECORDED, linewidth=0.8, zorder=0)
        reach_m = 1.25 * max(rows["drift_m"].abs().max(), 1.5)
        drift.set_ylim(-reach_m, reach_m)
        for chart, x, y in [(plan, east, north), (drift, rows["into_m"], rows["drift_m"])]:
            chart.spines[["top", "right"]].set_visible(False)
            chart.plot(x[failed.index], y[failed.index], "X", color=ALARM, markersize=8)
            for row, number in failed["number"][failed["number"] <= NUMBERED].items():
                chart.annotate(number, (x[row], y[row]), (5, 5), textcoords="offset points", color=ALARM, weight="bold")
        name = f" of {Path(rows['log'].iloc[0]).resolve().parent.name}".replace("$", r"\$") if len(logs) > 1 else ""
        _label(plan, f"Route{name}", "metres", "metres")
        _legend(plan)
        _label(drift, "Drift from the lane's middle", "metres into the recording", SIDEWAYS)
    return figure


def _place(figure: Figure, image: np.ndarray, caption: str, column: int, columns: int, top_in: float) -> None:
    """Draw a captioned picture. Figures take no axes for these, which would be most of their cost."""
    width_px = WIDTH_IN * DPI // columns - 10
    shown = cv2.resize(image, (width_px, width_px * image.shape[0] // image.shape[1]), interpolation=cv2.INTER_LINEAR)
    left_px, top_px = column * (width_px + 10) + 5, round((figure.get_figheight() - top_in) * DPI) - 26
    figure.figimage(shown, left_px, top_px - len(shown))
    figure.text(left_px, top_px + 6, caption, transform=None, fontsize=10, parse_math=False)


def gallery(*groups: tuple[list[np.ndarray], list[str], int]) -> Figure:
    """Groups of captioned pictures, one under the other. Each is (pictures, captions, columns)."""
    pitches_in = [WIDTH_IN / columns * images[0].shape[0] / images[0].shape[1] + 0.3 for images, _, columns in groups]
    heights_in = [pitch * math.ceil(len(group[0]) / group[2]) for pitch, group in zip(pitches_in, groups, strict=True)]
    figure = Figure((WIDTH_IN, sum(heights_in)), dpi=DPI)
    for number, (images, captions, columns) in enumerate(groups):
        for i, (image, caption) in enumerate(zip(images, captions, strict=True)):
            top_in = sum(heights_in[:number]) + i // columns * pitches_in[number]
            _place(figure, image, caption, i % columns, columns, top_in)
    return figure


def samples(rows: pd.DataFrame, recipe: Recipe, images: np.ndarray, steering: np.ndarray, seed: int) -> Figure:
    """One row's cameras with the crop marked, above a batch as the network gets it."""
    counts = rows[CAMERAS].count(axis=1)
    row, (top, bottom) = rows[counts == counts.max()].sample(random_state=seed).iloc[0], recipe.input.crop
    cameras, captions = [], []
    for camera in ("left", "center", "right"):
        found = frames.read_if_whole(row[camera])
        present, frame = found is not None, np.full((HEIGHT, WIDTH, 3), 230, np.uint8) if found is None else found
        frame[:top] //= 3
        frame[bottom:] //= 3
        cameras.append(frame)
        captions.append(f"{camera.replace('center', 'centre')} camera" + ("" if present else ": missing"))
    captions[1] += f", steering {row['steering']:+z.2f}; crop: rows {top}:{bottom}"
    columns = 4 if images.shape[2] > 1.5 * images.shape[1] else 8
    chosen = np.unique(np.linspace(0, len(images) - 1, 16).astype(int))
    shown = images[chosen]
    if recipe.input.standardise:  # the network sees each at full contrast
        shown = (shown - shown.mean((1, 2, 3), keepdims=True)) / (shown.std((1, 2, 3), keepdims=True) + 1)
        shown = np.clip(128 + 50 * shown, 0, 255).astype(np.uint8)
    angles = [f"sample: {angle:+z.2f}" for angle in steering.ravel()[chosen]]
    return gallery((cameras, captions, len(CAMERAS)), (list(shown), angles, columns))
