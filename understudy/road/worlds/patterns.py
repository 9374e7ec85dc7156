"""The tiles that every surface is textured with. A pattern mixes two colours, and its alpha cuts holes."""

from collections.abc import Callable

import cv2
import numpy as np

from understudy.road.worlds.chance import Chance

SIZE = 128
PER_KIND = 48
DOWN, ACROSS = np.indices((SIZE, SIZE)) / SIZE

Pattern = tuple[np.ndarray, np.ndarray | bool]  # the mix, from 0 to 1, and where the surface is solid


def _noise(chance: Chance, roughness: float, stretch: float = 1) -> np.ndarray:
    """Tiling noise of unit variance. A roughness of 2 gives grit, and one of 0 gives clouds."""
    frequencies = np.hypot(np.fft.fftfreq(SIZE)[:, None] * stretch, np.fft.rfftfreq(SIZE)) + 1 / SIZE
    noise = np.fft.irfft2(np.fft.rfft2(chance.rng.normal(size=(SIZE, SIZE))) * frequencies ** (roughness - 2.2))
    return (noise - noise.mean()) / noise.std()


def grain(chance: Chance) -> Pattern:
    return 0.5 + 0.2 * _noise(chance, chance.between(0.7, 2)), True


def blotches(chance: Chance) -> Pattern:
    spots = np.tanh(chance.size(0.7, 5) * (_noise(chance, chance.between(0.2, 1.2)) + chance.between(-1, 1)))
    return 0.5 + 0.35 * spots + 0.08 * _noise(chance, 1.8), True


def clouds(chance: Chance) -> Pattern:
    return 0.5 + 0.2 * _noise(chance, chance.between(-0.6, 0.8)), True


def blocks(chance: Chance) -> Pattern:
    """Bricks, cobbles, windows and chequers."""
    rows, columns = 2 * chance.rng.integers(1, 6, 2)
    row = (DOWN * rows).astype(int)
    across = (ACROSS * columns + row * 0.5 * chance.says(0.5)) % columns
    joint = (DOWN * rows % 1 < chance.between(0, 0.4)) | (across % 1 < chance.between(0, 0.4))
    shades = chance.rng.uniform(chance.between(0, 0.8), 1, (rows, columns))[row, across.astype(int)]
    return shades * ~joint + 0.08 * _noise(chance, 1.5), True


def stripes(chance: Chance) -> Pattern:
    """Across the road's direction, as on a kerb, or slanted, or as chevrons."""
    slant = chance.rng.choice([0, 0, 1, -2]) * (np.abs(ACROSS - 0.5) if chance.says(0.5) else ACROSS)
    return ((2 * DOWN + slant) % 1 < chance.between(0.3, 0.7)) + 0.05 * _noise(chance, 1.5), True


def rails(chance: Chance) -> Pattern:
    """Along the road's direction."""
    return 0.5 + 0.5 * chance.wave(SIZE, chance.size(12, 80)) + 0.1 * _noise(chance, 1.2, 4), True


def clutter(chance: Chance) -> Pattern:
    """Coloured scraps, which pass for signs, crowds and towns."""
    tile = np.full((SIZE, SIZE, 3), chance.rng.random(3))
    for _ in range(int(chance.size(6, 120))):
        corner, size = chance.rng.integers(SIZE, size=2), [int(chance.size(3, 50)) for _ in range(2)]
        cv2.rectangle(tile, corner.tolist(), (corner + size).tolist(), chance.colour(0.4, 0, 1).tolist(), -1)
    return tile, True


def fence(chance: Chance) -> Pattern:
    """Posts, with or without rails, or a row of separate blocks."""
    posts = chance.size(0.03, 0.8) > DOWN
    bars = (ACROSS * chance.rng.integers(1, 4) % 1 > chance.between(0.4, 0.9)) & chance.says(0.6)
    return (rails if chance.says(0.6) else stripes)(chance)[0], posts | bars


def tree(chance: Chance) -> Pattern:
    """Its trunk stands in the middle of the first column."""
    height = np.clip((ACROSS - (crown := chance.between(0, 0.5))) / (1 - crown), 0, 1)
    reach = 0.5 * (1 - height) * (height > 0) if chance.says(0.4) else np.sqrt(height * (1 - height))
    leaves = np.abs(DOWN - 0.5) < reach * (0.75 + chance.between(0.1, 0.4) * _noise(chance, 1.2))
    return grain(chance)[0], leaves | ((np.abs(DOWN - 0.5) < 0.025) & (ACROSS < 0.7))


Kind = Callable[[Chance], Pattern]
KINDS: list[Kind] = [grain, blotches, clouds, blocks, stripes, rails, clutter, fence, tree]


def pick(chance: Chance, *kinds: Kind) -> int:
    """The place in the bank of a pattern of one of these kinds."""
    return KINDS.index(kinds[int(chance.between(0, len(kinds)))]) * PER_KIND + int(chance.between(0, PER_KIND))


def bank(chance: Chance) -> np.ndarray:
    """Every pattern, as RGBA bytes. Rows run along the road, and columns across it or up a wall."""
    tiles = np.zeros((len(KINDS) * PER_KIND, SIZE, SIZE, 4))
    for index, tile in enumerate(tiles):
        mix, tile[..., 3] = KINDS[index // PER_KIND](chance)
        tile[..., :3] = np.atleast_3d(mix)
    return (255 * tiles.clip(0, 1)).astype(np.uint8)
