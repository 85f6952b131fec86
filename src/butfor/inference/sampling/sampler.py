"""A proposal laid out on a grid, so that its outputs and weights can be computed for a batch."""

from __future__ import annotations

import numpy as np

from butfor.core.terms.input_leaves import is_known
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.passes.conditional_means import sampled_features
from butfor.inference.problem import Problem
from butfor.inference.sampling.adaptive_proposal import AdaptiveProposal
from butfor.inference.sampling.proposal import Proposal, propose
from butfor.inference.sampling.weighing import Weighing

_COSTLY = 40  # features of regressions in one sample, past which they are most of its cost


class Sampler:
    def __init__(self, proposal: Proposal, is_costly: bool = False) -> None:
        self.proposal, self.is_costly, weight = proposal, is_costly, proposal.weight
        is_infinite = weight.log.value is not None and not weight.log.value < np.inf
        self.is_weighted = is_infinite or not all(map(is_known, weight))
        self.terms = [*proposal.outputs, proposal.failed, *((weight.log, weight.order) if self.is_weighted else ())]
        self.grid = Grid(self.terms, proposal.sources)
        self.weighing = Weighing(len(proposal.outputs), weight.order.value is None)

    @staticmethod
    def of(problem: Problem, boost: bool) -> Sampler:
        # Costly samples are drawn no more often than the usual error needs, and weights would take many more of them.
        is_costly = sampled_features(problem.terms) > _COSTLY
        return Sampler(propose(problem, boost and not is_costly), is_costly)

    def adapted(self, batch: Batch, seed: int) -> tuple[Sampler, Batch] | None:
        adaptive = AdaptiveProposal.of(self.proposal)
        return (Sampler(adaptive.proposal, self.is_costly), adaptive.taken(batch, seed)) if adaptive else None
