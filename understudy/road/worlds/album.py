"""Pictures of many worlds with their labels, drawn on every core and kept in a folder."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from understudy import files
from understudy.recipes import ROAD_INPUT
from understudy.road import shape
from understudy.road.worlds import route
from understudy.road.worlds.camera import Camera
from understudy.road.worlds.chance import Chance
from understudy.road.worlds.scene import Scene

CARS_PER_WORLD, WORLDS_PER_PAGE = 8, 125
PAGE_PICTURES = CARS_PER_WORLD * WORLDS_PER_PAGE
MASK_SHAPE = (ROAD_INPUT.shape[0] // 2, ROAD_INPUT.shape[1] // 2)
PICTURE = np.dtype(
    [("image", np.uint8, (*ROAD_INPUT.shape, 3)), ("mask", np.uint8, MASK_SHAPE), ("road", np.float32, shape.OUTPUTS)]
)


@functools.cache
def _camera(seed: int) -> Camera:
    cv2.setNumThreads(1)
    threadpool_limits(1)
    return Camera(Chance(seed))


def draw_world(seed: int, *number: int) -> np.ndarray:
    """CARS_PER_WORLD records of the type PICTURE."""
    chance = Chance(seed, *number)
    course = route.make(chance)
    cars = route.place_cars(course, CARS_PER_WORLD, chance)
    drawn = _camera(seed).shoot(Scene(course, chance), cars, chance)
    pictures = np.empty(CARS_PER_WORLD, PICTURE)
    pictures["image"], pictures["road"] = drawn[..., :3], route.road_ahead(course, cars).outputs()
    pictures["mask"] = [cv2.resize(view[..., 3], MASK_SHAPE[::-1], interpolation=cv2.INTER_AREA) for view in drawn]
    return pictures


def _draw_page(folder: Path, seed: int, page: int) -> Path:
    path = folder / f"seed-{seed}-page-{page}.npy"
    if not path.exists():
        with files.atomic(path) as draft:
            np.save(draft, np.concatenate([draw_world(seed, page, world) for world in range(WORLDS_PER_PAGE)]))
    return path


def draw(folder: Path, pages: int, seed: int) -> list[np.ndarray]:
    """Pages of PAGE_PICTURES each. Those that the folder holds already are not drawn again."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        paths = pool.map(functools.partial(_draw_page, folder, seed), range(pages))
        return [np.load(path, mmap_mode="r") for path in tqdm(paths, "Drawing", pages, leave=False, disable=None)]
