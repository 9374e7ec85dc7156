"""A TORCS track's triangles, from its AC3D file. Metres; x east, y north, z up."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

POLYGON, STRIP, KIND_BITS, TWO_SIDED = 0, 4, 0x0F, 0x20  # in a surface's flags
ROAD_PIECE = re.compile(r'"tkmn(\d+)', re.IGNORECASE)


class Mesh(NamedTuple):
    corners: np.ndarray  # (triangles, 3, 7): x y z, base u v, shadow u v
    skin: np.ndarray  # for each triangle, an index into `skins`
    two_sided: np.ndarray
    piece: np.ndarray  # the number of the road's piece, or -1 for anything but the main road
    skins: np.ndarray  # (count, 2): the names of a base and a shadow texture, "" for none


def _triangles(references: list[list[str]], flags: int) -> Iterator[list[list[str]]]:
    kind = flags & KIND_BITS
    for i in range(len(references) - 2 if kind in (POLYGON, STRIP) else 0):
        order = (i + i % 2, i + 1 - i % 2, i + 2) if kind == STRIP else (0, i + 1, i + 2)
        corners = [references[k] for k in order]
        if len({corner[0] for corner in corners}) == 3:
            yield corners


def read(path: Path) -> Mesh:
    data = path.read_bytes()
    lines = iter((gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("latin1").splitlines())
    skins: dict[tuple[str, str], int] = {}
    textures: dict[str, str] = {}
    corners, tags = [], []
    for line in lines:
        key, *values = line.split() or [""]
        if key == "OBJECT":
            textures, piece = {}, -1
        elif key == "name" and (road := ROAD_PIECE.match(values[0])):
            piece = int(road[1])
        elif key == "texture" and values[0].startswith('"'):
            textures[values[1] if values[1:] else "base"] = Path(values[0].strip('"')).name
        elif key == "numvert":
            vertices = (next(lines).split() for _ in range(int(values[0])))
            points = [(float(east), -float(south), float(up)) for east, up, south, *_ in vertices]
        elif key == "SURF":
            flags = int(values[0], 16)
        elif key == "refs":
            skin = skins.setdefault((textures.get("base", ""), textures.get("tiled", "")), len(skins))
            for triangle in _triangles([next(lines).split() for _ in range(int(values[0]))], flags):
                corners.append([(*points[int(index)], *map(float, (uv + ["0"] * 4)[:4])) for index, *uv in triangle])
                tags.append((skin, flags & TWO_SIDED, piece))
    skin_of, two_sided, piece_of = np.array(tags).T
    return Mesh(np.array(corners, np.float32), skin_of, two_sided > 0, piece_of, np.array(list(skins)))
