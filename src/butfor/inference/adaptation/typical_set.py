"""A start for a proposal in many dimensions, where the mode can be far from all typical points.

A sum of many skewed causes is much greater at typical points than at their centre. So the centre is placed by samples
around it, in the few directions that the evidence bears on: its active subspace (Constantine, Dow and Wang, 2014).
"""

from __future__ import annotations

import numpy as np

from butfor.inference.adaptation.landscape import Landscape
from butfor.inference.adaptation.modes import Modes
from butfor.inference.adaptation.starts import BOTH

_POINTS, _MOST_AXES = 128, 8
_TELLING = 0.3  # of the first singular value of the slopes
_OFFSETS = np.arange(-12.0, 12.5)  # standard deviations, along the first axis


def typical_start(land: Landscape, random: np.random.Generator) -> Modes:
    walkers, one = land.walkers(np.zeros(1, int), random), np.ones((land.rows, 1), int)
    points = np.tile(random.standard_normal((_POINTS, land.dimensions)), (land.rows, 1, 1))
    slopes = land.slopes(land.likelihood, walkers, points)
    if np.isnan(slopes).any():
        slopes = np.where(np.isnan(slopes), land.slopes(land.nearness, walkers, points), slopes)
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    slopes /= np.maximum(np.linalg.norm(slopes, axis=2, keepdims=True), 1e-300)
    _, sizes, axes = np.linalg.svd(slopes, full_matrices=False)
    axes = axes[:, : np.clip((sizes > _TELLING * sizes[:, :1]).sum(axis=1).max(), 1, _MOST_AXES)]
    along, logs = (points * axes[:, :1]).sum(axis=2), []
    for offset in _OFFSETS:
        found = land.values(land.likelihood, walkers, points + offset * axes[:, :1])
        logs.append(np.logaddexp.reduce(found - (along + offset) ** 2 / 2, axis=1))
    centres = _OFFSETS[np.argmax(logs, axis=0), None, None] * axes[:, :1]
    widths, scales = np.ones((land.rows, 1, axes.shape[1])), np.ones(centres.shape)
    return Modes(centres, axes.swapaxes(1, 2)[:, None].copy(), widths, 0.0 * one, BOTH * one, 0 * one, scales)
