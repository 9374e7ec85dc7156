"""Find where the driver swerved on purpose, as in a recovery run, so that the network does not copy it.

Early in training a network follows the road, and has not yet learnt single frames by heart. A swerve
is where the driver disagrees with it and also weaves. Neither sign would do alone: the network is
still wrong in hard bends, and the road itself can weave.
"""

import numpy as np
import pandas as pd

SWERVE_ROWS = 41  # about four seconds, out and back
WEAVE = 0.12  # of steering, about the road's own
DISAGREEMENT, DISAGREEMENT_MEDIANS = 0.08, 3


def find(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Which of a recording's consecutive rows lead away from the road, or hold the car at its edge."""

    def around(values: np.ndarray, rows: int) -> "pd.api.typing.Rolling":
        return pd.Series(values, dtype=float).rolling(rows, center=True, min_periods=1)

    weave = labels - around(labels, SWERVE_ROWS).median().to_numpy()
    both_ways = (around(weave, SWERVE_ROWS).max() > WEAVE) & (around(weave, SWERVE_ROWS).min() < -WEAVE)
    error = np.abs(labels - predicted)
    too_timid = (labels * predicted > 0) & (error < np.abs(predicted)) & (np.abs(labels) > np.abs(predicted))
    disagrees = (error > max(DISAGREEMENT, DISAGREEMENT_MEDIANS * float(np.median(error)))) & ~too_timid
    return around(both_ways.to_numpy() & disagrees, 5).max().to_numpy() > 0
