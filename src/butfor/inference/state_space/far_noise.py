"""Looks for a rare shock behind a surprising reading that all particles take for an error in the reading.

With heavy tails their weights stay even, so nothing else shows that they have missed an explanation.
"""

from __future__ import annotations

import numpy as np
from scipy.special import logsumexp, softmax

from butfor.core.terms.noise_terms import cut
from butfor.inference.state_space.feynman_kac import FeynmanKac, Lines
from butfor.inference.state_space.guides import Tilt
from butfor.inference.state_space.particle_filter import Sweep
from butfor.utils.backend import NUMPY

_SURPRISE, _EVEN = 6.0, 0.25  # in log likelihood below the usual step's, and as the share of effective particles
_WINDOW, _SAMPLES, _WIDTH = 3, 512, 3.0  # steps up to the reading; in each line; and the spread of one noise in each
_NEAR, _ALIKE = 4, 2 / 3  # steps between two surprises, and the ratio of their sizes
_FAR, _LEAST_SHARE = 3.7, 0.002  # noise that a sweep seldom draws, and ten times its prior share of the likelihood


def far_explanations(model: FeynmanKac, lines: Lines, sweep: Sweep, random: np.random.Generator) -> tuple[Tilt, bool]:
    """A proposal for steps whose own noise may explain their reading, and whether a filter could still miss some way.

    It could if a shock shows only at a later step, or if two are close: it drops the way that pays for both at once.
    """
    is_alive, shapes = np.isfinite(sweep.logs).all(axis=0), [one.shape for one in model.noise]
    gains, efficiency = (array[1:, is_alive].sum(axis=1) / max(is_alive.sum(), 1) for array in sweep[:2])
    usual = np.median(gains[gains != 0]) if gains.any() else 0.0
    found, is_doubtful = dict[int, np.ndarray](), False
    is_surprising = (gains != 0) & (gains < usual - _SURPRISE)
    for last in np.flatnonzero(is_surprising & (efficiency > _EVEN) & bool(shapes)).tolist():
        steps = range(max(last + 1 - _WINDOW, 0), last + 1)
        noise, weights = _probed(model, lines, [array[steps[0]] for array in sweep.filtered], steps, random)
        for step, own in zip(steps, noise, strict=True):
            far = weights * (abs(own) > _FAR).any(axis=0)
            if far.sum() > _LEAST_SHARE * len(own) and not is_surprising[step]:
                is_doubtful = True
            elif far.sum() > _LEAST_SHARE * len(own) and step not in found:
                centre = own @ far / far.sum()
                found[step] = np.array([centre, 2 * np.sqrt(np.square(own - centre[:, None]) @ far / far.sum()) + 0.02])
    for step in found:
        nearby = usual - gains[max(step - _NEAR, 0) : step + _NEAR + 1]
        is_doubtful |= bool((nearby > max(_ALIKE * (usual - gains[step]), _SURPRISE)).sum() > 1)
    moments = np.reshape(list(found.values()), (len(found), 2, sum(one.size for one in model.noise)))
    centres, scales = ([array[:, None, None] for array in cut(moments[:, at].T, shapes)] for at in (0, 1))
    return Tilt(np.array(list(found), int), centres, scales), is_doubtful


@np.errstate(all="ignore")
def _probed(
    model: FeynmanKac, lines: Lines, state: list[np.ndarray], steps: range, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Noise by step, number and sample, of which one number in each sample is wide, and the samples' weights."""
    shape, size = (max(map(len, [*state, *lines.values()]), default=1), _SAMPLES), sum(one.size for one in model.noise)
    noise = random.standard_normal((len(steps) * size, shape[0] * _SAMPLES))
    noise[random.integers(len(noise), size=noise.shape[1]), np.arange(noise.shape[1])] *= _WIDTH
    logs = -logsumexp(noise**2 * (1 - _WIDTH**-2) / 2, axis=0).reshape(shape)
    noise, arguments = noise.reshape(len(steps), size, -1), model.move.arguments(lines)
    state = [array[:, np.arange(_SAMPLES) % array.shape[1]] for array in state]
    for step, own in zip(steps, noise, strict=True):
        drawn = [array.reshape(*shape, *array.shape[1:]) for array in cut(own, [one.shape for one in model.noise])]
        log, *state = model.move.stages.run(NUMPY, [np.array([step]), *arguments], [*state, *drawn], shape)
        logs = logs + log
    return noise, np.nan_to_num(softmax(np.where(logs < np.inf, logs, -np.inf), axis=None)).ravel()
