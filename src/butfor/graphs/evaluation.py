"""Evaluates a formula on an observed distribution, by variable elimination.

A probability given an empty stratum is unknown, but it lies in [0, 1], so it does no harm where its weight is zero.
Each cell therefore has a mark in `unknown`: 0 if it is known, or else the number of an empty stratum that it depends
on.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from butfor.graphs.formulas import Probability, Product, Sum, Term
from butfor.graphs.names import name_list
from butfor.graphs.observed_distribution import ObservedDistribution, require_room
from butfor.results import Table
from butfor.results.labels import position
from butfor.utils.errors import ButforError, suggest


class _Factor(NamedTuple):
    names: tuple[str, ...]  # sorted
    values: np.ndarray  # 0 where unknown
    unknown: np.ndarray

    def over(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """`values` and `unknown`, ready to broadcast over some sorted names that include this factor's."""
        axes = [axis for axis, name in enumerate(names) if name not in self.names]
        return np.expand_dims(self.values, axes), np.expand_dims(self.unknown, axes)

    def summed(self, names: Collection[str]) -> _Factor:
        axes = tuple(axis for axis, name in enumerate(self.names) if name in names)
        unknown = self.unknown.max(axes)
        kept = tuple(name for name in self.names if name not in names)
        return _Factor(kept, np.where(unknown, 0, self.values.sum(axes)), unknown)


def evaluate(
    terms: Product,
    distribution: ObservedDistribution,
    outcomes: Sequence[str],
    targets: Sequence[str],
    given: Sequence[str],
    arbitrary: list[str],
    at: Mapping[str, Any],
) -> Table:
    conditions = [*targets, *given]
    names = [*outcomes, *conditions]
    places = {name: list(range(len(distribution.labels(name)))) for name in names}
    for (name,), wanted in zip(map(name_list, at), at.values(), strict=True):
        if name not in conditions:
            raise ButforError(f"{name!r} is not a condition of the question.", suggest(name, conditions, "conditions"))
        several = isinstance(wanted, list | range | np.ndarray)
        places[name] = [position(label, distribution.labels(name), name) for label in (wanted if several else [wanted])]

    evaluator = _Evaluator(distribution)
    result = evaluator.product(terms)
    if arbitrary:
        result = evaluator.averaged(result, arbitrary, outcomes)
    axes = sorted(names)
    shape, order, cells = require_room(distribution, axes), list(map(axes.index, names)), np.ix_(*places.values())
    values, unknown = (np.broadcast_to(array, shape).transpose(order)[cells] for array in result.over(axes))
    labels = [[distribution.labels(name)[place] for place in places[name]] for name in names]
    if unknown.any():
        cell = tuple(np.argwhere(unknown)[0])
        case = _assignment({name: own[spot] for name, own, spot in zip(names, labels, cell, strict=True)}, conditions)
        raise ButforError(
            f"The stratum {evaluator.stratum(int(unknown[cell]))} is empty, and the answer{case and ' for '}{case} "
            "depends on what happens there (positivity fails).",
            "Gather data in that stratum, merge it with another, or ask about other values with at={name: value}.",
        )
    return Table(
        names, labels, values, 0.0, by=len(conditions), done=targets, method="exact", notes=distribution.notes()
    )


class _Evaluator:
    def __init__(self, distribution: ObservedDistribution) -> None:
        self._distribution = distribution
        self._factors: dict[Term, _Factor] = {}
        self._starts, self._strata = [1], list[tuple[str, ...]]()  # the numbers given to each table of strata

    def stratum(self, number: int) -> str:
        index = bisect_right(self._starts, number) - 1
        names = self._strata[index]
        cell = np.unravel_index(number - self._starts[index], require_room(self._distribution, names))
        labels = {name: self._distribution.labels(name)[spot] for name, spot in zip(names, cell, strict=True)}
        return _assignment(labels, names)

    def product(self, terms: Product) -> _Factor:
        return reduce(self._times, map(self._factor, terms), _Factor((), np.ones(()), np.zeros((), int)))

    def averaged(self, factor: _Factor, arbitrary: list[str], outcomes: Sequence[str]) -> _Factor:
        """Any value of these variables would do, so pool those that are known, by how common they are."""
        unknown = factor.unknown.max(tuple(factor.names.index(name) for name in outcomes), keepdims=True)
        frequencies, _ = self._factor(Probability(frozenset(arbitrary), frozenset())).over(factor.names)
        weights = np.where(unknown, 0, np.maximum(frequencies, 1e-100))
        axes = tuple(map(factor.names.index, arbitrary))
        total = weights.sum(axes)
        values = (weights * factor.values).sum(axes) / np.where(total > 0, total, 1)
        kept = tuple(name for name in factor.names if name not in arbitrary)
        return _Factor(kept, values, np.broadcast_to(unknown.min(axes), values.shape))

    def _factor(self, term: Term) -> _Factor:
        if term not in self._factors:
            if isinstance(term, Probability):
                names = tuple(sorted(term.free))
                values = self._distribution.joint(names)
                joint = _Factor(names, values, np.zeros(values.shape, int))
                factor = self._divided(joint, joint.summed(term.outcomes))
            elif isinstance(term, Sum):
                factor = self._sum(term)
            else:
                factor = self._divided(self.product(term.above), self.product(term.below))
            self._factors[term] = factor
        return self._factors[term]

    def _sum(self, term: Sum) -> _Factor:
        factors, left = [self._factor(inner) for inner in term.terms], sorted(term.over)

        def cells(name: str) -> int:
            joined = {other for factor in factors if name in factor.names for other in factor.names}
            return math.prod(len(self._distribution.labels(other)) for other in joined)

        while left:
            left.remove(name := min(left, key=cells))
            joint = reduce(self._times, [factor for factor in factors if name in factor.names])
            factors = [factor for factor in factors if name not in factor.names] + [joint.summed([name])]
        return reduce(self._times, factors)

    def _aligned(self, first: _Factor, second: _Factor) -> tuple[Any, ...]:
        names = tuple(sorted({*first.names, *second.names}))
        require_room(self._distribution, names)
        return names, *first.over(names), *second.over(names)

    def _times(self, first: _Factor, second: _Factor) -> _Factor:
        names, left, left_unknown, right, right_unknown = self._aligned(first, second)
        zero = ((left == 0) & (left_unknown == 0)) | ((right == 0) & (right_unknown == 0))
        return _Factor(names, left * right, np.where(zero, 0, np.maximum(left_unknown, right_unknown)))

    def _divided(self, above: _Factor, below: _Factor) -> _Factor:
        numbers = self._starts[-1] + np.arange(below.values.size).reshape(below.values.shape)
        self._starts.append(self._starts[-1] + below.values.size)
        self._strata.append(below.names)
        below = below._replace(unknown=np.where((below.values == 0) & (below.unknown == 0), numbers, below.unknown))
        names, top, top_unknown, bottom, bottom_unknown = self._aligned(above, below)
        unknown = np.where(top_unknown, top_unknown, bottom_unknown)
        return _Factor(names, np.where(unknown, 0, top / np.where(bottom > 0, bottom, 1)), unknown)


def _assignment(labels: Mapping[str, Any], names: Sequence[str]) -> str:
    return ", ".join(f"{name}={labels[name]!r}" for name in names)
