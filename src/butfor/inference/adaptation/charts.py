"""The coordinates in which a posterior can be described: 0 is the noise itself, and each absorption gives another.

A precise reading confines the noise to a thin curved ridge. With the reading's own noise as a coordinate, it is gone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from butfor.core.terms import ops
from butfor.core.terms.layout import Concatenate, reshape
from butfor.core.terms.term import Term, substitute
from butfor.inference.abduction.weights import ZERO, Likelihood, product
from butfor.inference.adaptation.absorption import Absorption
from butfor.inference.passes.defensive_mixture import switched


@dataclass(frozen=True)
class Charts:
    sources: Sequence[Term]
    absorptions: Sequence[Absorption]

    @property
    def log_ratios(self) -> list[Term]:
        """Of the density that standard normal coordinates give the noise, to its own."""
        return [ZERO, *(one.log_ratio for one in self.absorptions)]

    def coordinates(self, count: int) -> Term:
        """Those of the noise in the first so many charts, a row for each."""
        others = [
            one.coordinate if source is one.source else source
            for one in self.absorptions[: count - 1]
            for source in self.sources
        ]
        return reshape(Concatenate()(*self.sources, *others), (count, sum(source.size for source in self.sources)))

    def values(self, chart: Term) -> dict[Term, Term]:
        """What some terms are if the sources are coordinates in this chart."""
        return switched([(ops.eq(chart, at), one.values) for at, one in enumerate(self.absorptions, 1)])

    def is_solved(self, chart: Term) -> Term:
        """Whether any noise has such coordinates."""
        return ops.all_of(ops.or_(ops.ne(chart, at), one.is_solved) for at, one in enumerate(self.absorptions, 1))

    def likelihood(self, weight: Likelihood, chart: Term) -> Likelihood:
        """That of standard normal coordinates which gives the same posterior."""
        log_ratio = ZERO
        for at, one in enumerate(self.absorptions, 1):
            log_ratio = ops.where(ops.eq(chart, at), one.log_ratio, log_ratio)
        log, order, distance = substitute([ops.sub(weight.log, log_ratio), *weight[1:]], self.values(chart))
        solved = Likelihood.of_condition(self.is_solved(chart))
        return product([Likelihood(log, order, ops.where(ops.is_finite(distance), distance, 0.0)), solved])
