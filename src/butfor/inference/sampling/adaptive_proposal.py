"""Adaptive importance sampling by moment matching, for rows whose weights collapse when noise is drawn from its prior.

The proposal is a defensive mixture, so whatever its adapted part misses still shows in the weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import FLOAT, Term, substitute
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid, joined
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.passes.defensive_mixture import defensive_mixture
from butfor.inference.sampling.proposal import Proposal
from butfor.inference.sampling.streams import Stream

_MOST_NOISES = 24  # with more, the errors of their fitted spreads multiply in the weights
_FROM_THE_PRIOR = 0.2  # of the samples
_MOST_TRIALS, _DRAWS, _POINTS = 12, 16, 256  # all the trials cost about three first rounds
_WIDER, _NARROWEST = 1.4, 0.15  # than the noise's distribution given the evidence; and at all, in standard deviations
_UNMOVED = 0.25  # a distribution whose centre and spread are both so near the standard normal's is taken for it


class AdaptiveProposal:
    """The proposal with its noise drawn around a centre for each row, which trials find."""

    def __init__(self, proposal: Proposal, sources: Sequence[Term]) -> None:
        self.centres = [Cell(f"centre of noise {number}", (), FLOAT)() for number in range(len(sources))]
        self.spreads = [Cell(f"spread of noise {number}", (), FLOAT)() for number in range(len(sources))]
        component = dict(zip(sources, zip(self.centres, self.spreads, strict=True), strict=True))
        moved, excess, _ = defensive_mixture("whether adapted", [component], _FROM_THE_PRIOR)
        weight = Likelihood(*substitute(proposal.weight, moved))
        self.proposal = Proposal(
            tuple(substitute(proposal.outputs, moved)),
            weight._replace(log=ops.sub(weight.log, excess)),
            tuple(check.over(*substitute(check.terms, moved)) for check in proposal.checks),
        )
        self._trial = Grid([self.proposal.weight.log, *moved.values()])

    @staticmethod
    def of(proposal: Proposal) -> AdaptiveProposal | None:
        """None if the weights rest on no single noise or on too many, or if point masses compete with densities."""
        sources = [source for source in noises([proposal.weight.log]) if not source.shape]
        is_possible = 0 < len(sources) <= _MOST_NOISES and proposal.weight.order.value is not None
        return AdaptiveProposal(proposal, sources) if is_possible else None

    def taken(self, batch: Batch, seed: int) -> Batch:
        """The batch with each row's centres and spreads. Each pilot run uses those of the one before."""
        centres, spreads = np.zeros((batch.count, len(self.centres))), np.ones((batch.count, len(self.centres)))
        unsettled = np.arange(batch.count)
        for trial in range(_MOST_TRIALS):
            some = self._with(batch, centres, spreads).of_draws(np.arange(_DRAWS) * batch.depth // _DRAWS)
            before, points = centres[unsettled], Points((seed, Stream.ADAPTATION, trial), _POINTS)
            for rows, (moments,) in self._trial.sweep(some.of_rows(unsettled), _moments, points):
                mean, square = np.split(moments.mean(axis=0), 2, axis=1)
                spread = np.sqrt(np.maximum(square - mean**2, 0))
                is_moved = (np.abs(mean) > _UNMOVED) | (np.abs(spread - 1) > _UNMOVED)  # and not NaN
                own = unsettled[rows]
                # A few heavy samples understate a spread, and while the centre still moves it has further to go.
                least = np.maximum(spreads[own] / 2, np.clip(np.abs(mean - centres[own]), _NARROWEST, 1))
                centres[own] = np.where(is_moved, mean, 0.0)
                spreads[own] = np.where(is_moved, np.maximum(_WIDER * spread, least), 1.0)
            is_moving = (np.abs(centres[unsettled] - before) > spreads[unsettled] / 2).any(axis=1)
            if trial and not len(unsettled := unsettled[is_moving]):
                break
        return self._with(batch, centres, spreads)

    def _with(self, batch: Batch, centres: np.ndarray, spreads: np.ndarray) -> Batch:
        columns = np.zeros((2 * len(self.centres), batch.frame.count))
        columns[:, batch.positions] = np.hstack([centres, spreads]).T
        return replace(batch, derived=dict(zip([*self.centres, *self.spreads], columns, strict=True)))


def _moments(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
    """For each draw and row, the weighted means of the noises and then of their squares."""
    weights, values = np.exp(results[0] - results[0].max(axis=2, keepdims=True)), joined(results[1:], axes=3)
    weights /= weights.sum(axis=2, keepdims=True)
    return [(weights[:, :, None] @ np.concatenate([values, values**2], axis=3))[:, :, 0]]
