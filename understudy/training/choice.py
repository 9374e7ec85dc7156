"""Which epoch to keep."""

from collections.abc import Callable

import numpy as np

from understudy.training.trainer import Epoch

CLEAR_LEAD = 2  # departures; a lead of one on a few stretches is luck
RIVALS = 2  # earlier epochs that get a test drive


def choose(epochs: list[Epoch], finished: bool, departures: Callable[[Epoch], int]) -> Epoch:
    """The favourite, unless another with a low validation loss drives the validation rows clearly better.

    The favourite is the last epoch or, if training was cut short, the one with the lowest validation loss.
    """
    by_loss = sorted(epochs, key=lambda epoch: (np.nan_to_num(epoch.val_loss), -epoch.epoch))
    best = epochs[-1] if finished else by_loss[0]
    rivals = [epoch for epoch in by_loss if epoch is not best][:RIVALS]
    to_beat = departures(best) - CLEAR_LEAD if rivals else -1
    for epoch in rivals:
        if to_beat >= 0 and (count := departures(epoch)) <= to_beat:
            best, to_beat = epoch, count - CLEAR_LEAD
    return best
