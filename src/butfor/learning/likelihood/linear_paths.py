"""The likelihood of a row with its linear Gaussian paths integrated out, by the Kalman filter.

So are the normal causes that the filter's innovations are affine in, such as the first state or the row's own drift.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import RunningSum, reduce_all
from butfor.core.terms.bundles import Loop
from butfor.core.terms.layout import Concatenate, broadcast, take
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import Term, constant, leaves, substitute
from butfor.inference.abduction.weights import ZERO, Likelihood
from butfor.inference.passes.affine import Affine, affine_noise
from butfor.inference.passes.kalman_smoothing import LinearPath, on_unit_vectors
from butfor.inference.passes.normal_readings import DENSITY, Reading, sort_addends
from butfor.inference.state_space.hidden_path import hidden_paths
from butfor.inference.state_space.kalman import LeastSquares, RunningLeastSquares

_MOST_CAUSES = 64  # each of which is filtered like the readings


def without_linear_paths(factors: dict[str, Likelihood]) -> dict[str, Likelihood]:
    """The first column that reads such a path takes the likelihood of all that do."""
    while names := [name for name, factor in factors.items() if leaves([factor.log], Loop)]:
        others = [factor.order for factor in factors.values()]
        others += [factor.log for name, factor in factors.items() if name not in names]
        if not (found := next(_regressions([factors[name].log for name in names], others), None)):
            break
        factors = factors | {name: factors[name]._replace(log=ZERO) for name in names}
        factors[names[0]] = factors[names[0]]._replace(log=found.total())
    return factors


def by_prefix(logs: Sequence[Term]) -> Term | None:
    """The sum of some log likelihoods at each time, of the readings so far. None unless that leaves no noise."""
    found = next((one.running() for one in _regressions(logs, ())), None)
    return None if found is None or noises([found]) else found


def _regressions(logs: Sequence[Term], others: Sequence[Term]) -> Iterator[_Regression]:
    for path in hidden_paths(logs):
        if set(noises(path.noise)).isdisjoint(noises(others)) and (linear := LinearPath.of(path)):
            yield _Regression(linear, list(others))


class _Regression:
    """Of the innovations, and before them any other normal readings, on the causes that no `others` read."""

    def __init__(self, linear: LinearPath, others: list[Term]) -> None:
        readings, mask, self.scales = list[Reading](), Rewriter().noise_mask, linear.scales()
        for log in linear.path.rest:
            sort_addends(log, readings, others)
        held = mask(self.scales, *others) | ~mask(linear.innovations)
        noise = affine_noise([*(one.residual for one in readings), linear.innovations], mask, held)
        readings = [one for one in readings if mask(one.residual) & noise]
        residuals = Concatenate()(*(one.residual for one in readings), linear.innovations)
        causes = Affine([residuals], mask, noise)
        if 0 < sum(draw.size for draw in causes.draws) <= _MOST_CAUSES:
            self.arguments = on_unit_vectors(causes.linear_parts[0], causes.draws), causes.offsets[0]
        else:
            self.arguments = constant(np.zeros((1, residuals.size))), residuals
        at_zero = {one.density: broadcast(DENSITY(0.0), one.density.shape) for one in readings}
        rest = [reduce_all("sum", log) for log in substitute(linear.path.rest, at_zero)]
        self.rest, self._width = ops.fold(ops.add_logs, rest, ZERO), linear.innovations.shape[1]

    def total(self) -> Term:
        return ops.add_logs(ops.add_logs(self.rest, reduce_all("sum", self.scales)), LeastSquares()(*self.arguments))

    def running(self) -> Term:
        fits = Concatenate()(ZERO, RunningLeastSquares()(*self.arguments))
        ends = fits.size - 1 - self._width * np.arange(self.scales.size + 1)[::-1]
        return ops.add_logs(RunningSum(0)(Concatenate()(self.rest, self.scales)), take(fits, ends))
