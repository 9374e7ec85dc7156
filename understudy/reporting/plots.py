"""Every figure. They are drawn without pyplot, so they need no screen."""

import math
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from understudy import files, frames
from understudy.driving_log import CAMERAS
from understudy.geometry import HEIGHT, WIDTH
from understudy.recipes import Recipe
from understudy.scoring import closed_loop

WIDTH_IN, DPI = 11, 100
RECORDED, MODEL, ALARM, HELD_OUT = "#98a2b3", "#1f6fd0", "#d92d20", "#fdecc8"
STEERING_BINS = np.linspace(-1, 1, 42)
STEERING = "steering (− left, + right)"


def save(figure: Figure, path: Path) -> None:
    with files.atomic(path) as draft:
        figure.savefig(draft, dpi=DPI, pil_kwargs={"compress_level": 2})


def _charts(layout: str, height_in: float) -> tuple[Figure, dict[str, Axes]]:
    # Fixed margins: an automatic layout draws everything twice.
    figure = Figure((WIDTH_IN, height_in))
    row_in = height_in / (layout.count(";") + 1)
    margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.35 / height_in, "bottom": 0.55 / height_in}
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


def _minutes(rows: pd.DataFrame) -> tuple[np.ndarray, str]:
    """An axis of time without the pauses, or of rows where the times are unknown."""
    if rows["time_s"].isna().any():
        return np.arange(len(rows)), "row"
    return rows["time_s"].diff().fillna(0).clip(0, 0.5).cumsum().to_numpy() / 60, "minutes, without pauses"


def recording(rows: pd.DataFrame, labels: np.ndarray, weights: np.ndarray) -> Figure:
    figure, axes = _charts("ab;cc;dd", 7.5)
    _histogram(axes["a"], rows["steering"].to_numpy(), fill=True, color=RECORDED)
    _label(axes["a"], "As recorded", STEERING, "% of rows")
    _histogram(axes["b"], labels, weights, fill=True, color=MODEL)
    _label(axes["b"], "After the recipe's labelling and balancing", STEERING, "% of rows drawn")
    time, unit = _minutes(rows)
    axes["c"].plot(time, rows["steering"], color=RECORDED, linewidth=0.8, label="recorded")
    if not np.array_equal(labels, rows["steering"]):
        axes["c"].plot(time, labels, color=MODEL, linewidth=1, label="label")
    if (held_out := rows["split"].isin(["validation", "test"])).any():
        span = axes["c"].get_xaxis_transform()
        axes["c"].fill_between(time, 0, 1, where=held_out, transform=span, color=HELD_OUT, label="held out", zorder=0)
    _label(axes["c"], "Steering", unit, "− left, + right")
    _legend(axes["c"])
    axes["d"].plot(time, rows["speed"], color=MODEL, linewidth=1)
    axes["d"].set_ylim(0, 1.1 * max(rows["speed"].max(), 1))
    _label(axes["d"], "Speed", unit, "mph")
    return figure


def losses(epochs: pd.DataFrame, batches: np.ndarray) -> Figure:
    figure, axes = _charts("ab", 3.2)
    axes["a"].plot(np.arange(len(batches)) + 1, batches, color=MODEL, linewidth=0.6)
    axes["a"].set_ylim(0, 1.5 * np.percentile(batches, 97) + 1e-6)
    _label(axes["a"], "Loss per batch", "batch", "squared error")
    axes["b"].plot(epochs["epoch"], epochs["loss"], ".-", color=MODEL, label="training")
    if epochs["val_loss"].notna().any():
        axes["b"].plot(epochs["epoch"], epochs["val_loss"], ".-", color=ALARM, label="validation")
    axes["b"].set_ylim(bottom=0)
    axes["b"].locator_params("x", integer=True)
    _label(axes["b"], "Loss per epoch", "epoch", "squared error")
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


def drift(trace: pd.DataFrame) -> Figure:
    figure, axes = _charts("a", 3)
    chart, metres = axes["a"], trace["step_m"].cumsum()
    starts = trace["stretch"].diff() != 0
    chart.plot(metres, trace["offset_m"].mask(starts | trace["intervened"].shift(fill_value=False)), color=MODEL)
    chart.vlines(metres[starts], -2.5, 2.5, color=RECORDED, linewidth=0.8, label="start of a stretch")
    limit_m = closed_loop.INTERVENTION_M
    chart.hlines([-limit_m, limit_m], 0, metres.iloc[-1], color=ALARM, linestyles="dotted", label="limit")
    if (hit := trace["intervened"]).any():
        chart.plot(metres[hit], trace["offset_m"][hit], "X", color=ALARM, markersize=9, label="intervention")
    _label(chart, "Drift from the recorded path", "metres driven", "metres (− left, + right)")
    _legend(chart)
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
            _place(
                figure,
                image,
                caption,
                i % columns,
                columns,
                sum(heights_in[:number]) + i // columns * pitches_in[number],
            )
    return figure


def samples(row: pd.Series, recipe: Recipe, images: np.ndarray, steering: np.ndarray) -> Figure:
    """One row's cameras with the crop marked, above a batch as the network gets it."""
    top, bottom = recipe.input.crop
    cameras, captions = [], []
    for camera in ("left", "center", "right"):
        present = pd.notna(row[camera])
        frame = frames.read(row[camera]) if present else np.full((HEIGHT, WIDTH, 3), 230, np.uint8)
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
