"""The lines that labels follow: the road's centre and the driver's lane, or else the driver's own path."""

from typing import NamedTuple

import numpy as np

from understudy import car, geometry
from understudy.geometry import View
from understudy.recordings.laps import Laps
from understudy.road import controller, shape
from understudy.road.reader import Reading
from understudy.road.shape import Road


class Lines(NamedTuple):
    """For each of N rows."""

    centre: np.ndarray  # (N, points), in the form of `car.paths_ahead`
    half_width_m: np.ndarray  # (N, points); NaN where the road is unknown
    lane: np.ndarray
    may_mirror: np.ndarray  # mirroring a driver's own path would swap their lane
    usable: np.ndarray

    def take(self, rows: np.ndarray) -> Lines:
        return Lines(*(field[rows] for field in self))

    def _in_view(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """The centre line and the lane. The lane is added last, so that it stays on its side in a mirrored world."""
        centre = geometry.in_view(self.centre, view)
        return centre, geometry.beside(centre, np.nan_to_num(self.lane[:, None] * self.half_width_m))

    def steering(self, view: View) -> np.ndarray:
        return geometry.pursuit_steering(self._in_view(view)[1], view)

    def road(self, view: View) -> Road:
        centre, path = (geometry.from_car(line, view) for line in self._in_view(view))
        unknown = np.full(len(path), np.nan)
        return Road(
            shape.at_ranges(np.abs(path), path.imag),
            shape.at_ranges(np.abs(centre), centre.imag),
            shape.at_ranges(np.abs(centre), self.half_width_m),
            unknown,
            unknown,
        )


def of_driver(laps: Laps) -> Lines:
    paths, count = laps.paths_ahead()[0], len(laps)
    # What is left of a thinned log holds its sharper angles, so they would teach the car to oversteer.
    usable = (laps.rows["moving"] & ~laps.rows["patchy"]).to_numpy()
    return Lines(paths, np.full(paths.shape, np.nan), np.zeros(count), np.ones(count, bool), usable)


def through(sideways_m: np.ndarray) -> np.ndarray:
    """Lines that the road network gave, in the form of `car.paths_ahead`."""
    points = shape.points(sideways_m)
    start = 1j * (sideways_m[:, :1] - np.diff(sideways_m[:, :2]) * shape.RANGES_M[0] / np.diff(shape.RANGES_M[:2]) / 2)
    ranges_m, beyond = np.append(0, shape.RANGES_M), complex(np.nan, np.nan)
    lines = [np.interp(car.AHEAD_M, ranges_m, line, right=beyond) for line in np.hstack([start, points])]
    return np.reshape(lines, (len(points), len(car.AHEAD_M)))


def of_road(laps: Laps, reading: Reading) -> Lines:
    """The centre line is the driver's path, less their offset at each point of it. So its bends are measured ones."""
    driver, read, has_path = of_driver(laps), reading.of(laps), laps.paths_ahead()[1]
    offsets_m, half_widths_m = np.zeros((2, *driver.centre.shape))
    all_read = laps.whole.loc[reading.rows.index]
    for log, members in laps.rows.groupby("log").indices.items():
        ahead_m, in_log = laps.rows["into_m"].to_numpy()[members, None] + car.AHEAD_M, all_read["log"] == log
        for table, name in [(offsets_m, "offset_m"), (half_widths_m, "half_width_m")]:
            table[members] = np.interp(ahead_m, all_read["into_m"][in_log], reading.rows[name][in_log])
    centre, sure = geometry.beside(driver.centre, -offsets_m), read["sure"].to_numpy()
    # Without a path, the network's own view of the road is a better label than the angle of one moment.
    by_sight = sure & ~has_path
    centre[by_sight] = through(reading.seen_centre_m.loc[laps.rows.index[by_sight]].to_numpy())
    usable = (driver.usable | (by_sight & laps.rows["moving"].to_numpy())) & ~read["mishap"].to_numpy()
    return Lines(centre, half_widths_m, read["lane"].to_numpy(), sure, usable)


def steering_in(labels: np.ndarray) -> np.ndarray:
    """Of labels (N, 1) that are steering, or (N, shape.OUTPUTS) that are the road."""
    return labels[:, 0] if labels.shape[1] == 1 else controller.steering(np.nan_to_num(labels[:, shape.PATH]))


def with_steering(labels: np.ndarray, steering: np.ndarray) -> np.ndarray:
    """The labels after one augmentation has given this steering.

    Where it is exactly the opposite, the picture has been mirrored, and so is the road. Other changes bend it.
    """
    if labels.shape[1] == 1:
        return np.clip(steering, -1, 1)[:, None].astype(np.float32)
    before, road = steering_in(labels), Road.of(labels)
    if np.array_equal(steering, before):
        return labels
    side = np.where((steering == -before) & (before != 0), -1, 1)
    bend_per_m = (car.curvature_of(np.clip(steering, -1, 1)) - car.curvature_of(before)) * (side > 0)
    centre_m = side[:, None] * road.centre_m + bend_per_m[:, None] * shape.RANGES_M**2 / 2
    path_m = centre_m + road.path_m - road.centre_m  # the lane stays on its side
    return road._replace(path_m=path_m, centre_m=centre_m, offset_m=side * road.offset_m).outputs()
