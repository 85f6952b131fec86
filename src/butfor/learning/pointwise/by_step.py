"""The log likelihood of each step of one row's series given the earlier ones, by a particle filter.

Where the evidence leaves no noise free, one particle is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from butfor.core.terms.input_leaves import Known
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import Term, leaves, walk
from butfor.inference.abduction.guided_steps import GuidedScan
from butfor.inference.state_space.feynman_kac import FeynmanKac, is_even
from butfor.inference.state_space.hidden_path import hidden_paths
from butfor.inference.state_space.particle_filter import ParticleFilter
from butfor.learning.pointwise.by_row import WORST_ERROR, Logs
from butfor.utils.progress import Progress

Values = Callable[[Sequence[Term], np.ndarray], list[np.ndarray]]  # of cells and parameters, under some draws
_PARTICLES = (256, 1024, 4096)
_ERROR = 0.07  # of a step's log likelihood, in root mean square over the steps: it biases a score by about its square
_TRIAL_DRAWS, _DRAWS_AT_ONCE = 32, 512  # under the first, the filter is run twice to measure that


class SeriesFilter:
    def __init__(self, model: FeynmanKac, known: list[Term]) -> None:
        self.model, self.known = model, known
        self.own, self.fresh = model.own, model.noise  # the row's noise, and each step's

    @staticmethod
    def of(logs: Sequence[Term]) -> SeriesFilter | None:
        """If the log likelihoods read one path, a step at a time."""
        paths = list(hidden_paths(logs, in_part=True))
        if len(paths) != 1 or not {*paths[0].loops, *noises(paths[0].noise)}.isdisjoint(walk(paths[0].rest)):
            return None
        orders = [loop.op.evidence(loop)[1] for loop in paths[0].loops if isinstance(loop.op, GuidedScan)]
        model = FeynmanKac(paths[0])
        return SeriesFilter(model, leaves(logs, Known)) if not model.noise or all(map(is_even, orders)) else None

    def by_step(self, values: Values, count: int, seed: int) -> Logs:
        """Under `count` draws: the log likelihood of the rest, and then of each step."""
        particles, variances = self._enough(values, count, seed)
        found = []
        with Progress("Filtering", count) as bar:
            for draws in np.split(np.arange(count), range(_DRAWS_AT_ONCE, count, _DRAWS_AT_ONCE)):
                found.append(self._run(values, draws, particles, seed))
                bar.advance(len(draws))
        return Logs(np.concatenate(found), variances)

    @np.errstate(all="ignore")
    def _enough(self, values: Values, count: int, seed: int) -> tuple[int, np.ndarray]:
        """How many particles the row needs, and each step's variance with them."""
        if not self.own and not self.fresh:
            return 1, np.zeros(self.model.length + 1)
        draws = np.tile(np.arange(_TRIAL_DRAWS) * count // _TRIAL_DRAWS, 2)
        for particles in _PARTICLES:
            first, second = np.split(self._run(values, draws, particles, seed), 2)
            variances = np.square(first - second).mean(axis=0) / 2
            if variances.mean() <= _ERROR**2 and variances.max() <= WORST_ERROR**2:
                break
        return particles, variances

    def _run(self, values: Values, draws: np.ndarray, particles: int, seed: int) -> np.ndarray:
        lines = dict(zip(self.known, values(self.known, draws), strict=True))
        own = ParticleFilter(self.model, particles, is_compiled=particles > 1)
        return own.run(lines, len(draws), (seed, draws[0], len(draws))).logs.T
