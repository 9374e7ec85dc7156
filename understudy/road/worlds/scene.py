"""Dress a route with a surface, verges, barriers, land, trees and a sky, as strips of quadrilaterals."""

from dataclasses import dataclass, replace

import numpy as np

from understudy.road.worlds import markings, patterns
from understudy.road.worlds.chance import Chance
from understudy.road.worlds.patterns import blocks, blotches, clouds, clutter, fence, grain, rails, stripes, tree
from understudy.road.worlds.route import FAR_M, STATIONS, STEP_M, Route

ALONG_M = np.arange(STATIONS) * STEP_M
UP = np.array([0, 0, 1.0])
UNMARKED = -1.0  # a place off the sheet of markings


@dataclass(frozen=True)
class Material:
    colours: np.ndarray  # the two that its pattern mixes: six numbers
    pattern: int
    tile_m: tuple[float, float]  # across and along


def material(chance: Chance, colour: np.ndarray, contrast: float, tile_m: float, *kinds: patterns.Kind) -> Material:
    change = chance.between(0.15, 1) * contrast * np.exp(chance.rng.normal(0, 0.15, 3))
    across_m = tile_m * chance.size(0.4, 2.5)
    along_m = across_m * (chance.size(1, 20) if chance.says(0.35) else 1)
    return Material(
        np.append(colour * (1 - change), colour * (1 + change)), patterns.pick(chance, *kinds), (across_m, along_m)
    )


def _paving(chance: Chance) -> Material:
    colour = chance.colour(0.04, 0.13, 0.75) if chance.says(0.75) else chance.colour(0.05, 0.25, 0.9) * (1.1, 0.9, 0.65)
    colour = chance.colour(0.2) if chance.says(0.06) else colour
    return material(chance, colour, chance.size(0.08, 0.7), 4, *[grain] * 8, clouds, blotches, blocks)


def _land(chance: Chance) -> Material:
    colour = chance.earth() if chance.says(0.65) else chance.colour(chance.size(0.03, 0.3), 0.05, 1)
    return material(chance, colour, 0.9, 9, grain, grain, blotches)


def _built(chance: Chance, *kinds: patterns.Kind) -> Material:
    """Concrete or steel, or else two bright paints."""
    plain = material(chance, chance.colour(0.06, 0.03, 0.95), 0.8, 2.5, *kinds)
    if chance.says(0.6):
        return plain
    return replace(plain, colours=np.append(chance.colour(0.7, 0.02, 0.7), chance.colour(0.2, 0.6, 1)))


class Scene:
    """Vertices (N, 15): place, pattern's (u, v, number), markings' (u, v), two colours, and 1 on the road."""

    def __init__(self, route: Route, chance: Chance) -> None:
        self.route, self.chance = route, chance
        self._strips: list[np.ndarray] = []
        self.paving, self.land = _paving(chance), _land(chance)
        self.edge_lines, verge = chance.says(0.65), self.land.colours.reshape(2, 3).mean(axis=0)
        self.junction = chance.side() * (self.edge_lines and chance.says(0.3))
        self.markings = markings.draw(float(route.half_width_m.mean()), self.edge_lines, self.junction, verge, chance)
        self._road()
        for part in self._parts(int(chance.rng.choice([1, 1, 2, 3]))):
            seed = int(chance.rng.integers(2**31))
            alike = chance.says(0.5)  # on both sides
            for side in (-1, 1):
                self._roadside(side, part, alike, Chance(seed, 0 if alike else side + 2))
        self._objects()
        self._distance()

    def mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """The vertices, lit by a sun, and the triangles' corners."""
        vertices = np.concatenate(self._strips)  # (rungs, 2, 15)
        continues = np.ones(len(vertices), bool)
        continues[np.cumsum([len(strip) for strip in self._strips]) - 1] = False
        along = np.diff(vertices[:, 0, :3], axis=0, append=0)
        along[~continues] = along[np.flatnonzero(~continues) - 1]
        normals = np.cross(along, vertices[:, 1, :3] - vertices[:, 0, :3])
        sun = self.chance.rng.normal(0, 0.8, 3) * (1, 1, 0) + UP
        facing = np.abs(normals @ sun) / (np.linalg.norm(normals, axis=1) * np.linalg.norm(sun) + 1e-9)
        vertices[..., 8:14] *= (1.1 - self.chance.between(0, 0.7) * (1 - facing))[:, None, None]
        corners = 2 * np.flatnonzero(continues)[:, None] + [0, 1, 2, 2, 1, 3]
        return vertices.reshape(-1, 15).astype(np.float32), corners.astype(np.uint32)

    def _strip(self, first: np.ndarray, second: np.ndarray, look: Material, along_m: np.ndarray) -> np.ndarray:
        """Join two lines (points, 3). Returns the new vertices."""
        strip = np.zeros((len(first), 2, 15))
        strip[:, 0, :3], strip[:, 1, :3] = first, second
        strip[:, 1, 3] = np.linalg.norm(second - first, axis=1) / look.tile_m[0]
        strip[..., 4] = along_m[:, None] / look.tile_m[1]
        strip[..., 5:14] = look.pattern, UNMARKED, 0, *look.colours
        self._strips.append(strip)
        return strip

    def _sweep(self, part: slice, look: Material, *edges: tuple[np.ndarray, np.ndarray | float]) -> np.ndarray:
        """Join two edges that follow the route, each given by its distance right of the centre and its rise."""
        first, second = (self.route.beside(*edge)[part] for edge in edges)
        strip = self._strip(first, second, look, ALONG_M[part])
        if np.abs(edges[1][1] - edges[0][1]).max() < 0.3:  # flat, so markings and shadows lie on it
            for end, (across_m, _) in enumerate(edges):
                strip[:, end, 3] = across_m[part] / look.tile_m[0]
                strip[:, end, 6] = (0.5 + across_m / self.route.half_width_m / (2 * markings.HALF_WIDTHS))[part]
            strip[..., 7] = (ALONG_M / ALONG_M[-1])[part, None]
        return strip

    def _parts(self, count: int) -> list[slice]:
        cuts = [0, *sorted(self.chance.rng.choice(np.arange(10, 80, 4), count - 1, replace=False)), STATIONS]
        return [slice(start, end + 1) for start, end in zip(cuts, cuts[1:], strict=False)]

    def _road(self) -> None:
        half_m = self.route.half_width_m
        for number, part in enumerate(self._parts(int(self.chance.rng.choice([1, 2, 3], p=[0.8, 0.1, 0.1])))):
            look = _paving(self.chance) if number == 1 else self.paving  # a bridge's deck, or a stretch of dirt
            for side in (-1, 1):
                self._sweep(part, look, (0 * half_m, 0), (side * half_m, 0))[..., 14] = 1

    def _like_paving(self, chance: Chance, unlike: float) -> Material:
        """A surface that differs from the road's by about that share, or only by white hatching."""
        colours = self.paving.colours * np.tile(np.exp(chance.side() * unlike + chance.rng.normal(0, unlike / 4, 3)), 2)
        if chance.says(0.06):
            return replace(_built(chance, stripes), colours=np.append(colours[:3], chance.colour(0.1, 0.7, 1)))
        return replace(self.paving if chance.says(0.6) else _paving(chance), colours=colours)

    def _roadside(self, side: int, part: slice, alike: bool, chance: Chance) -> None:
        """From the road's edge outwards: kerb, shoulder, verge, barrier, perhaps another road, and the land."""
        out_m, rise_m = self.route.half_width_m, np.zeros(STATIONS)
        room_m = self.route.room_m[side]

        def add(look: Material, width_m: np.ndarray | float, climb_m: np.ndarray | float = 0) -> None:
            nonlocal out_m, rise_m
            next_m = np.minimum(out_m + width_m, room_m)
            next_rise_m = rise_m + climb_m * (next_m - out_m + 1e-3) / (width_m + 1e-3)
            self._sweep(part, look, (side * out_m, rise_m), (side * next_m, next_rise_m))
            out_m, rise_m = next_m, next_rise_m

        def uneven(size_m: float, share: float) -> np.ndarray:
            return size_m * np.exp(share * self.chance.wave(STATIONS, chance.size(6, 60)))

        if chance.says(0.3) and side != self.junction:
            add(_built(chance, stripes, stripes, grain), chance.between(0.3, 1.5), chance.says(0.4) * 0.12)
        if self.edge_lines and self.chance.says(0.85 if side == self.junction else 0.1):
            # A lay-by, slip road or run-off, where only the line is the edge.
            add(self._like_paving(self.chance, self.chance.says(0.5) * 0.15), uneven(self.chance.size(3, 16), 0.25))
        elif chance.says(0.35):  # a shoulder. With no line it is a shade apart, or else the same on both sides
            unlike = chance.size(0.12, 0.5) * (not (self.edge_lines or alike) or chance.says(0.55))
            add(self._like_paving(chance, unlike), uneven(chance.size(0.5, 12 if unlike else 4), 0.1))
        if chance.says(0.6):
            look = _land(chance) if chance.says(0.6) else self.land
            add(look, uneven(chance.size(0.4, 12), chance.between(0, 0.6)), chance.between(-0.2, 0.15))
        if chance.says(0.55):
            height_m = chance.size(0.4, 1.5) if chance.says(0.8) else chance.size(1.5, 6)
            look = _built(chance, fence, fence, fence, rails, rails, stripes, grain, blocks, clutter)
            look = replace(look, tile_m=(height_m * 1.01, chance.size(1.2, 6)))
            self._sweep(part, look, (side * out_m, rise_m), (side * out_m, rise_m + height_m))
        if chance.says(0.12):
            add(self.land, uneven(chance.size(0.7, 8), 0.6), chance.between(-1, 0.5))
            add(self.paving, chance.between(4, 10))
        slope = chance.rng.choice([0.0, 1, -1], p=[0.4, 0.42, 0.18]) * chance.size(0.15, 4)
        look = self.land if chance.says(0.55) else _land(chance)
        bank_m = uneven(chance.size(1.5, 18), 0.6)
        if slope:
            add(look, bank_m / abs(slope), bank_m * np.sign(slope))
        add(look if chance.says(0.6) else _land(chance), FAR_M, uneven(chance.size(0.5, 25), 1) * chance.says(0.5))
        self._sweep(part, look, (side * out_m, rise_m), (side * out_m, rise_m - 40))  # closes the gap to lower land

    def _objects(self) -> None:
        """Trees, posts, signs and houses beside the road, and perhaps a bridge or tunnel's roof over it."""
        chance, route = self.chance, self.route
        leaves = chance.earth() * chance.between(0.3, 0.9)
        kinds = [  # look, width, height, how many
            (material(chance, leaves, 0.9, 1, tree), chance.size(2, 8), chance.size(2, 13), chance.size(2, 70)),
            (_built(chance, grain, stripes), chance.size(0.1, 0.4), chance.size(1, 7), chance.size(0.5, 40)),
            (_built(chance, blocks, clutter), chance.size(1, 14), chance.size(1, 9), chance.size(0.3, 10)),
        ]
        for look, width_m, height_m, count in kinds:
            setback_m = chance.size(0.5, 25)
            for station in chance.rng.integers(STATIONS, size=int(count)):
                side, scale = chance.side(), chance.size(0.6, 1.5)
                half_m = scale * width_m / 2
                out_m = route.half_width_m[station] + 0.2 + half_m + setback_m * chance.between(0, 1)
                if out_m + half_m < route.room_m[side][station]:
                    along = route.directions[station]
                    middle = route.points[station] + 1j * along * side * out_m
                    ends = middle + half_m * 1j * along * np.exp(1j * chance.between(-1, 1)) * np.array([-1, 1])
                    foot_m = route.height_m[station] + route.bank[station] * side * route.half_width_m[station] - 0.3
                    feet = np.column_stack([ends.imag, ends.real, [foot_m, foot_m]])
                    whole = replace(look, tile_m=(scale * height_m, 1))
                    self._strip(feet, feet + scale * height_m * UP, whole, np.array([0.0, 1]))
        if chance.says(0.1):
            start, span_m = int(chance.between(15, 80)), route.half_width_m + chance.between(1, 6)
            part, roof_m = slice(start, start + int(chance.size(2, 40))), chance.between(3.5, 7)
            self._sweep(part, _built(chance, grain, blocks), (-span_m, roof_m), (span_m, roof_m + 0.5))

    def _distance(self) -> None:
        """A floor under everything, two rings of hills, and the sky."""
        chance, angles = self.chance, np.linspace(0, 2 * np.pi, 49)
        floor_m = self.route.height_m.min() - chance.size(3, 15)
        ring = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        floor = material(chance, chance.colour(0.25), 0.4, 30, grain, clouds) if chance.says(0.4) else self.land
        corners = 900 * np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]]) + floor_m * UP
        self._strip(corners[:2], corners[2:], floor, np.array([0, 1800.0]))
        for radius_m in (200, 400):
            look = material(
                chance, chance.earth() if chance.says(0.5) else chance.colour(0.15), 0.8, 90, grain, clutter
            )
            tops_m = radius_m * chance.size(0.01, 0.25) * np.abs(0.7 + chance.wave(49, chance.size(2, 12)))
            feet = radius_m * ring + floor_m * UP
            self._strip(feet, feet + np.outer(tops_m, UP), look, angles * radius_m)
        blue = chance.colour(0.08, 0.15, 1) * np.array([0.55, 0.75, 1]) ** chance.between(0, 1.3)
        sky = replace(material(chance, blue, 0.1, 900, clouds, blotches), colours=np.append(blue, blue**0.4))
        self._strip(800 * ring[::4] - 100 * UP, 500 * ring[::4] + 900 * UP, sky, angles[::4] * 800)
