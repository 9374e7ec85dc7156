"""Draw the pictures of docs/how-it-works.md, from a lap of the practice simulator."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import data_utils
from benchmarks import harness
from understudy import frames, geometry
from understudy.geometry import View
from understudy.model_files import driver
from understudy.recipes import DEFAULT, Input
from understudy.recordings.laps import Laps
from understudy.reporting import overlay, plots
from understudy.road import reader, rehearsal
from understudy.scoring import closed_loop
from understudy.scoring.viewer import Viewer
from understudy.training.lines import Lines

FOLDER = harness.ROOT / "docs/pictures"
ROW = 150


def save(name: str, figure: plots.Figure) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(figure.png())
        Image.open(file).convert("RGB").save(FOLDER / f"{name}.jpg", quality=85)


def worlds() -> plots.Figure:
    pictures = [cv2.resize(rehearsal.picture(index), (320, 96)) for index in range(100, 120)]
    return plots.gallery((pictures, [""] * len(pictures), 5))


def views(laps: Laps, along: Lines) -> plots.Figure:
    frame, pictures, captions = frames.read(laps.rows["center"][ROW]), [], []
    for name, view in {
        "As recorded": View(),
        "1 m to the left": View(offset_m=-1),
        "Turned to the right": View(heading_rad=0.12),
    }.items():
        pictures.append(overlay.enlarged(geometry.reproject(frame[None], 0, view, Input())[0]))
        overlay.draw_road(pictures[-1], (here := along.take(np.array([ROW]))).road(view))
        captions.append(f"{name}: steer {here.steering(view)[0]:+.2f}")
    return plots.gallery((pictures, captions, 3))


def scored(laps: Laps, reading: reader.Reading) -> plots.Figure:
    stretch = laps.rows[laps.rows["stretch"] == laps.rows["stretch"][ROW]]
    trace = closed_loop.drive(None, laps, reading=reading).loc[stretch.index[0] :]
    end = trace.index[trace["failed"]][1]
    pictures, captions = [], []
    for row in trace.loc[[end - 10, end - 5, end]].itertuples():
        pictures.append(Viewer(stretch).see(stretch.index.get_loc(row.Index), row.seen_m, row.seen_rad).frame)
        captions.append("A departure" if row.failed else f"{abs(row.drift_m):.1f} m from the lane's middle")
    return plots.gallery((pictures, captions, 3))


def seen(laps: Laps) -> plots.Figure:
    model, pictures = driver.load(harness.LAKE_MODEL), []
    for frame in map(frames.read, laps.rows["center"][[60, 260, 420]]):
        pictures.append(overlay.enlarged(frame))
        overlay.draw_road(pictures[-1], model.see(frame[None]).road, geometry.RECORDING_PITCH_RAD)
    return plots.gallery((pictures, [""] * len(pictures), 3))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        laps = data_utils.load(harness.practice_laps(Path(work, "laps"), "--keyboard"))
        reading = reader.read(laps)
        along = data_utils.labels(laps, DEFAULT, reading).lines
        assert along
        save("worlds", worlds())
        save("reader", seen(laps))
        save("labels", data_utils.plot(laps.first(0.4), reading=reading))
        save("views", views(laps, along))
        save("score", scored(laps, reading))


if __name__ == "__main__":
    main()
