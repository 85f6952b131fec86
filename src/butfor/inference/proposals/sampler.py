"""A proposal laid out on a grid, so that its outputs and weights can be computed for a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.term import Term
from butfor.inference.batch import SINGLE, Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.passes.conditional_means import sampled_features
from butfor.inference.problem import Problem
from butfor.inference.proposals.proposal import Proposal, propose
from butfor.inference.proposals.tails import Reaching, TailSearch
from butfor.inference.proposals.weighing import Weighing

_COSTLY = 40  # features of regressions in one sample, past which they are most of its cost


class Sampler:
    """`plain` is the proposal before it is made to reach any tails, which are looked for in the batch."""

    def __init__(
        self,
        plain: Proposal,
        is_costly: bool = False,
        tails: TailSearch | None = None,
        batch: Batch = SINGLE,
        may_weigh: bool = True,
        loose: Callable[[], Proposal] | None = None,
    ) -> None:
        self.loose = loose or (lambda: plain)  # the same problem, in the form that is best adapted
        self.plain, self.is_costly, self.tails = plain, is_costly, tails
        self.reaching = tails.reaching(plain, batch, may_weigh) if tails else Reaching(plain)
        self.untaken = tails.untaken(plain, batch) if tails else 0.0
        self.proposal = proposal = self.reaching.proposal
        weight = proposal.weight
        is_infinite = weight.log.value is not None and not weight.log.value < np.inf
        self.is_weighted = is_infinite or not all(map(is_known, weight))
        self.terms = [*proposal.outputs, proposal.failed, *((weight.log, weight.order) if self.is_weighted else ())]
        self.grid = Grid(self.terms, proposal.sources)
        self.weighing = Weighing(len(proposal.outputs), weight.order.value is None)

    @staticmethod
    def of(problem: Problem, boost: bool, asked: Sequence[Term] = (), name: str = "", batch: Batch = SINGLE) -> Sampler:
        """With the terms whose means were `asked`, it reaches their tails."""
        # Costly samples are drawn no more often than the usual error needs, and weights would take many more of them.
        is_costly = sampled_features(problem.terms) > _COSTLY
        proposed = functools.partial(propose, problem, boost and not is_costly)
        plain, loose = proposed(), functools.partial(proposed, is_loose=True) if problem.conditions else None
        return Sampler(plain, is_costly, TailSearch.of(plain, asked, name), batch, loose=loose)

    def with_proposal(self, plain: Proposal, batch: Batch, reaches_tails: bool) -> Sampler:
        sampler = Sampler(plain, self.is_costly, None if reaches_tails else self.tails, batch)
        if reaches_tails:
            sampler.tails, sampler.reaching = self.tails, Reaching(plain, is_in_weights=True)
        return sampler

    def for_heavy_values(self, batch: Batch, name: str) -> Sampler:
        """It looks for tails even where that had not seemed worth its cost."""
        tails = TailSearch.of(self.plain, self.plain.outputs, name, is_heavy=True)
        return self if self.tails or not tails else Sampler(self.plain, self.is_costly, tails, batch, loose=self.loose)

    def for_each_cause(self, name: str) -> Sampler:
        """For a single problem. It shifts any one noise to where that explains the evidence, however many can."""
        tails = TailSearch(self.tails.places if self.tails else [], name, is_of_the_evidence=True)
        return Sampler(self.plain, self.is_costly, tails)

    def for_smc(self) -> Sampler:
        """SMC follows the weights, so it would undo any move to a tail that they account for."""
        return Sampler(self.plain, self.is_costly, self.tails, may_weigh=False) if self.reaching.is_in_weights else self
