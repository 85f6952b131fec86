"""An oracle that shares no code with butfor: the forward-backward algorithm on a dense grid of states."""

from typing import NamedTuple

import numpy as np


class Smoothed(NamedTuple):
    chances: np.ndarray  # of each state at each time, the start included
    log_evidence: float


def smoothed(first, moves, likelihoods) -> Smoothed:
    """`moves(t)[i, j]` is the chance of j after i, and `likelihoods[t, j]` is that of the reading there."""
    likelihoods = np.where(np.isnan(likelihoods), 1.0, likelihoods)
    filtered, log = [first / first.sum()], 0.0
    for time, likelihood in enumerate(likelihoods):
        joint = filtered[-1] @ moves(time) * likelihood
        filtered, log = [*filtered, joint / joint.sum()], log + np.log(joint.sum())
    later, chances = np.ones(len(first)), [filtered[-1]]
    for time in reversed(range(len(likelihoods))):
        later = moves(time) @ (likelihoods[time] * later)
        later /= later.max()
        chances.append(filtered[time] * later / (filtered[time] @ later))
    return Smoothed(np.array(chances[::-1]), log)


def normal_moves(grid, means, scale):
    return np.exp(-0.5 * ((grid - means[:, None]) / scale) ** 2) * (grid[1] - grid[0]) / (scale * np.sqrt(2 * np.pi))
