"""A training run's report: one self-contained HTML file, with its figures also as PNG files."""

import base64
from pathlib import Path
from typing import Any

import flask
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from understudy import files, frames
from understudy.backend import keras
from understudy.reporting import attention, plots

PICTURES = 6
LEAD_ROWS = 10  # the cause of an intervention lies about a second before it


def attention_figure(model: keras.Model, rows: pd.DataFrame) -> Figure:
    paint = attention.painter(model)
    chosen = [frames.read(path) for path in rows["center"].iloc[np.linspace(0, len(rows) - 1, PICTURES).astype(int)]]
    return plots.gallery(([paint(frame) for frame in chosen], [""] * PICTURES, 3))


def interventions_figure(trace: pd.DataFrame) -> Figure:
    """Two pictures for each of the first interventions: the road as the drift began, and where it ended."""
    pictures, captions = [], []
    for number, end in enumerate(np.flatnonzero(trace["intervened"])[: 2 * PICTURES], start=1):
        start = max(end - LEAD_ROWS, trace["stretch"].searchsorted(trace["stretch"].iloc[end]))
        lead, side = trace.iloc[start : end + 1], "right" if trace["offset_m"].iloc[end] > 0 else "left"
        pictures += [frames.read(path) for path in lead["center"].iloc[[0, -1]]]
        captions += [
            f"{number}. model {lead['predicted'].mean():+.2f}, driver {lead['steering'].mean():+.2f}",
            f"then 2 m to the {side}, at {trace['step_m'].iloc[: end + 1].sum():.0f} m",
        ]
    return plots.gallery((pictures, captions, 4))


def write(folder: Path, model: keras.Model, figures: dict[str, Figure], **text: Any) -> Path:
    images = {}
    for name, figure in figures.items():
        plots.save(figure, folder / f"{name}.png")
        images[name] = "data:image/png;base64," + base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    layers = [
        (type(layer).__name__, " × ".join(map(str, layer.output.shape[1:])), layer.count_params())
        for layer in model.layers
    ]
    template = flask.Flask(__name__).jinja_env.get_template("report.html")  # Flask's Jinja escapes every value
    with files.atomic(folder / "report.html") as draft:
        draft.write_text(
            template.render(run=folder.name, images=images, layers=layers, **text), encoding="utf-8", errors="replace"
        )
    return folder / "report.html"
