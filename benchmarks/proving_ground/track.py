"""The road that a TORCS track's triangles make. Offsets and curvatures are positive to the right."""

import functools
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from benchmarks.proving_ground import mesh
from benchmarks.proving_ground.mesh import Mesh
from understudy.cli import UserError

TORCS = Path("/usr/share/games/torcs")
# The other tracks are kept for judging, so nothing here drives, draws or trains on them.
DEVELOPMENT_TRACKS = [
    *("aalborg", "alpine-1", "alpine-2", "brondehach", "corkscrew", "dirt-2"),
    *("dirt-3", "g-track-1", "g-track-3", "mixed-1", "ole-road-1", "street-1"),
]
STEP_M, HEADING_SMOOTHING_M = 0.5, 2.5
SAME_POINT_M, SAME_WIDTH_M, SAME_RUNG_M = 0.03, 0.02, 0.4
STRAIGHT_AHEAD, SAME_WAY = 0.85, 0.7  # cosines

_read_mesh = functools.cache(mesh.read)


def _rungs(triangles: Mesh, width_m: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges (N, 2, xyz) that go straight across the road, each once, and the piece of road that each is in."""
    on_road = triangles.piece >= 0
    points = triangles.corners[on_road, :, :3].reshape(-1, 3).astype(float)
    twins = KDTree(points).query_pairs(SAME_POINT_M, output_type="ndarray")
    welded = connected_components(coo_matrix((np.ones(len(twins)), twins.T), (len(points),) * 2), directed=False)[1]
    edges = np.arange(len(points)).reshape(-1, 3)[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    lengths_m = np.linalg.norm((points[edges[:, 0]] - points[edges[:, 1]])[:, :2], axis=1)
    edges = edges[np.abs(lengths_m - width_m) < SAME_WIDTH_M]
    edges = edges[np.unique(np.sort(welded[edges]), axis=0, return_index=True)[1]]
    return points[edges], triangles.piece[on_road][edges[:, 0] // 3]


def _ladder(triangles: Mesh, width_m: float) -> np.ndarray:
    """The rungs in driving order: (N, left and right, xyz)."""
    rungs, piece = _rungs(triangles, width_m)
    middles, spans = rungs.mean(axis=1), (rungs[:, 0] - rungs[:, 1])[:, :2] / width_m
    normals = np.column_stack([spans[:, 1], -spans[:, 0]])
    first, second = (np.flatnonzero(piece == number) for number in np.unique(piece)[:2])
    heading = (middles[second].mean(axis=0) - middles[first].mean(axis=0))[:2]
    at, free, ladder = first[np.argmin(middles[first, :2] @ heading)], np.ones(len(rungs), bool), []
    while True:  # step to the nearest rung that is straight ahead, and faces the same way
        forward = normals[at] @ heading > 0
        heading = normals[at] if forward else -normals[at]
        ladder.append(rungs[at] if forward else rungs[at, ::-1])
        gaps = middles - middles[at]
        distances_m = np.linalg.norm(gaps, axis=1)
        free &= distances_m > SAME_RUNG_M
        ahead = free & (gaps[:, :2] @ heading > STRAIGHT_AHEAD * distances_m) & (np.abs(normals @ heading) > SAME_WAY)
        home_m = np.linalg.norm(middles[at] - ladder[0].mean(axis=0)) if free.mean() < 0.5 else np.inf
        at = np.argmin(np.where(ahead, distances_m, np.inf))
        if not ahead.any() or home_m < distances_m[at]:
            return np.array(ladder)


class Track:
    """The centre line, at stations about STEP_M apart."""

    def __init__(self, name: str, reverse: bool = False) -> None:
        if not (path := next(TORCS.glob(f"tracks/*/{name}/{name}.xml"), None)):
            raise UserError(f"There is no track {name} under {TORCS}. Install Debian's torcs-data.")
        self.name, self.folder = name, path.parent
        text = path.read_text("latin1")
        without_entities = re.sub(r"(?s)<!--.*?-->|&[\w-]*;?", "", text[text.index("<params") :])
        self.settings = ElementTree.fromstring(without_entities)
        self.mesh = _read_mesh(self.folder / self.setting("Graphic", "3d description"))
        self.width_m = float(self.setting("Main Track", "width"))

        ladder = _ladder(self.mesh, self.width_m)
        ladder = np.concatenate([ladder, ladder[:1]])
        ladder = ladder[::-1, ::-1] if reverse else ladder
        along_m = np.append(0, np.linalg.norm(np.diff(ladder.mean(axis=1)[:, :2], axis=0), axis=1).cumsum())
        self.count = round(along_m[-1] / STEP_M)
        self.step_m = float(along_m[-1]) / self.count
        stations_m = np.arange(self.count) * self.step_m
        left, right = np.hsplit(
            np.column_stack([np.interp(stations_m, along_m, c) for c in ladder.reshape(-1, 6).T]), 2
        )
        centre, bank = (left + right) / 2, (right[:, 2] - left[:, 2]) / self.width_m
        tangent = gaussian_filter1d(centre, HEADING_SMOOTHING_M / self.step_m, axis=0, order=1, mode="wrap")
        self.heading = np.arctan2(tangent[:, 1], tangent[:, 0])
        turn = np.angle(np.exp(1j * (np.roll(self.heading, 1) - np.roll(self.heading, -1))))
        self.curvature = turn / (2 * self.step_m)
        slope = (np.roll(centre[:, 2], -1) - np.roll(centre[:, 2], 1)) / (2 * self.step_m)
        self._stations = np.column_stack([centre, np.cos(self.heading), np.sin(self.heading), slope, bank]).tolist()

    def setting(self, section: str, name: str, default: str = "") -> str:
        node = self.settings.find(f"section[@name='{section}']/*[@name='{name}']")
        return default if node is None else node.attrib["val"]

    def index(self, along_m: float) -> int:
        return round(along_m / self.step_m) % self.count

    def point(self, along_m: float, offset_m: float = 0.0) -> tuple[float, float]:
        x, y, _, cos, sin, _, _ = self._stations[self.index(along_m)]
        return x + offset_m * sin, y - offset_m * cos

    def locate(self, east_m: float, north_m: float, near_m: float) -> tuple[float, float, float]:
        """The distance along (not wrapped), the offset and the road's height at a point about `near_m` along."""
        following = round(near_m / self.step_m)
        for _ in range(8):
            station = following
            x, y, z, cos, sin, slope, bank = self._stations[station % self.count]
            ahead_m, offset_m = (east_m - x) * cos + (north_m - y) * sin, (east_m - x) * sin - (north_m - y) * cos
            if (following := station + round(ahead_m / self.step_m)) == station:
                break
        return station * self.step_m + ahead_m, offset_m, z + slope * ahead_m + bank * offset_m
