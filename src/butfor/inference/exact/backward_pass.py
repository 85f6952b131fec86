"""Every marginal, and the most probable states (MPE and MAP), by a backward pass over an elimination's buckets.

The most probable states come from max-product bucket elimination (Dechter, 1999).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.tabulation import Scope, Tabulated, TooLargeError, spread
from butfor.inference.exact.deterministic_links import needed, spelt_out
from butfor.inference.exact.elimination import Bucket, Budget, eliminate, in_order, scopes_of
from butfor.inference.exact.elimination_order import plan
from butfor.inference.exact.factors import Factor, sliced, summed
from butfor.inference.exact.matrix_products import sum_product
from butfor.inference.problem import ImpossibleEvidenceError


@dataclass(slots=True)
class Product:
    """Factors, and the variables among theirs that are functions of others."""

    factors: list[Factor]
    links: Mapping[int, Tabulated]
    sizes: Sequence[int]

    def unlinked(self, wanted: Sequence[int], budget: Budget) -> list[Factor]:
        """The same product as factors alone."""
        links = needed(self.links, self.factors, tuple(wanted))
        for variable, link in links.items():
            if (cells := link.index.size * self.sizes[variable]) > budget.cells:
                raise TooLargeError(cells)
        return [*self.factors, *[spelt_out(variable, link, self.sizes[variable]) for variable, link in links.items()]]

    def log_total(self, budget: Budget) -> float:
        total = eliminate(self.factors, self.links, self.sizes, (), budget).result
        return float(total.logs) + total.scale

    def marginals(self, wanted: Sequence[int], budget: Budget) -> list[np.ndarray]:
        """The marginal distribution of each wanted variable."""
        return self._passed_back(wanted, budget, _conditional, lambda marginal: marginal)

    def supports(self, wanted: Sequence[int], budget: Budget) -> list[np.ndarray]:
        """For each wanted variable, numbers that are positive just where its states are possible, however unlikely."""
        return self._passed_back(wanted, budget, lambda joint, axis: (joint.logs > -np.inf) * 1.0, np.sign)

    def _passed_back(
        self,
        wanted: Sequence[int],
        budget: Budget,
        conditional: Callable[[Factor, int], np.ndarray],
        handed_on: Callable[[np.ndarray], np.ndarray],
    ) -> list[np.ndarray]:
        eliminated = eliminate(self.unlinked(wanted, budget), {}, self.sizes, (), budget, for_draws=True)
        if not eliminated.is_possible:
            raise ImpossibleEvidenceError
        buckets = eliminated.buckets
        turns = {bucket.variable: turn for turn, bucket in enumerate(buckets)}
        wholes = [tuple(sorted({v for factor in bucket.factors for v in factor.scope})) for bucket in buckets]
        arounds = [tuple([v for v in whole if v != b.variable]) for b, whole in zip(buckets, wholes, strict=True)]
        children: defaultdict[int, list[int]] = defaultdict(list)
        for turn, around in enumerate(arounds):
            if around:
                children[min(map(turns.__getitem__, around))].append(turn)
        # A bucket holds its variable's conditional given its neighbours, and a later bucket holds their joint.
        outer: dict[int, np.ndarray] = {}
        marginals = {}
        for turn in reversed(range(len(buckets))):
            variable, whole = buckets[turn].variable, wholes[turn]
            given = conditional(summed(buckets.pop().factors, whole), whole.index(variable))
            joint = given * spread(outer.pop(turn), arounds[turn], whole) if arounds[turn] else given
            marginals[variable] = _marginal(joint, whole, (variable,))
            for child in children[turn]:
                outer[child] = handed_on(_marginal(joint, whole, arounds[child]))
        return [marginals[variable] / marginals[variable].sum() for variable in wanted]

    def most_probable(self, wanted: Sequence[int], budget: Budget) -> tuple[list[int], float]:
        """The likeliest states of the wanted variables together, and the log of their probability."""
        factors, kept = self.unlinked(wanted, budget), tuple(sorted(set(wanted)))
        order = budget.admit(plan(scopes_of(factors, {}), self.sizes, kept, {}))
        factors = in_order(factors, {}, self.sizes, order)
        order = budget.admit(plan(scopes_of(factors, {}), self.sizes, (), {}))
        total = Product(factors, {}, self.sizes).log_total(budget)
        if total == -math.inf:
            raise ImpossibleEvidenceError
        buckets: list[Bucket] = []
        best = sum(float(f.logs) + f.scale for f in in_order(factors, {}, self.sizes, order, buckets, _maximised))
        states: dict[int, int] = {}
        for bucket in reversed(buckets):
            states[bucket.variable] = int(np.argmax(sum(sliced(factor, states).logs for factor in bucket.factors)))
        return [states[variable] for variable in wanted], min(best - total, 0.0)


def _conditional(joint: Factor, axis: int) -> np.ndarray:
    return joint.normalised((axis,), empty=0.0)


def _marginal(joint: np.ndarray, whole: Scope, kept: Scope) -> np.ndarray:
    if joint.size > 2000:
        return sum_product([(whole, joint)], kept)
    return joint.sum(axis=tuple([axis for axis, variable in enumerate(whole) if variable not in kept]))


def _maximised(factors: Sequence[Factor], kept: Scope) -> Factor:
    whole = tuple(sorted({variable for factor in factors for variable in factor.scope}))
    logs = np.asarray(sum(spread(f.logs, f.scope, whole) for f in sorted(factors, key=lambda f: f.values.size)))
    best = logs.max(axis=tuple([axis for axis, variable in enumerate(whole) if variable not in kept]))
    return Factor(kept, np.asarray(best), -math.inf, True, sum(factor.scale for factor in factors))
