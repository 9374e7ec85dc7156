"""Steer along a path, and slow down for its bends. `drive.py` and the score share this."""

import numpy as np

from understudy import car
from understudy.road import shape

USUAL_MPH = 20.0  # the speed that a model's one steering number is for
LOOKAHEAD_S, LOOKAHEAD_M = 0.85, (5, 10)  # a short one swings under delay, and a long one cuts corners
CORNERING_MPS2 = 7.0  # set by true laps under delay, in which 9 left the road; the tyres would hold 12
BRAKING_MPS2, REACTION_S = 2.5, 0.4


def pursuit_weights(speed_mph: np.ndarray | float) -> np.ndarray:
    """What each of a path's sideways distances adds to the curvature to drive (pure pursuit)."""
    ahead_m = np.minimum(np.maximum(LOOKAHEAD_S * car.MPS_PER_MPH * speed_mph, LOOKAHEAD_M[0]), LOOKAHEAD_M[1])
    places = np.arange(len(shape.RANGES_M))
    shares = np.maximum(1 - np.abs(np.interp(ahead_m, shape.RANGES_M, places)[..., None] - places), 0)
    return shares * 2 / shape.RANGES_M**2


def steering(path_m: np.ndarray, speed_mph: np.ndarray | float = USUAL_MPH) -> np.ndarray:
    return car.steering_of((path_m * pursuit_weights(speed_mph)).sum(axis=-1))


def safe_speed_mph(path_m: np.ndarray, speed_mph: float) -> float:
    """The speed from which the car can still slow down for every bend in one path."""
    places = shape.points(path_m)
    first, middle, last = places[:-4], places[2:-2], places[4:]  # far enough apart for noise not to pass for a bend
    curvatures = 2 * np.abs(np.sin(np.angle((last - middle) / (middle - first)))) / np.abs(last - first)
    room_m = np.maximum(shape.RANGES_M[:-4] - REACTION_S * speed_mph * car.MPS_PER_MPH, 0)
    squared_mps = CORNERING_MPS2 / np.maximum(curvatures, 1e-4) + 2 * BRAKING_MPS2 * room_m
    return float(np.sqrt(squared_mps.min())) / car.MPS_PER_MPH
