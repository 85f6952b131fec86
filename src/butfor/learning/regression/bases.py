"""The default basis of a regression: which lines, curves and products it has."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.learning.regression.features import Feature, InputColumns, Products
from butfor.learning.regression.kinds import Kind
from butfor.learning.regression.readers import Levels
from butfor.learning.regression.splines import Curve, curve
from butfor.results.labels import spell

# A fit costs the square of its columns for each row, so each kind of term has a limit.
_MOST_CURVE_COLUMNS = 240  # of all inputs together
_MOST_PAIRS = 66  # products of lines: all the pairs of twelve inputs
_ROOM_FOR_GUESSES, _MOST_PRODUCTS = 120, 400  # columns of products: with guessed treatments, and with any one
_CURVES_IN_PRODUCTS = 3  # the smoothest of an input's curves
_MOST_FREE_LABELS = 12  # more are shrunk together, as each then has few rows


class Input(NamedTuple):
    name: str
    kind: Kind
    observed: np.ndarray

    @property
    def is_number(self) -> bool:
        """Whether it is read as a line and curves, and not as a level for each label."""
        domain = self.kind.domain
        return len(domain.states or ()) <= 2 or (domain.ordered and not domain.labelled)


class Factor(NamedTuple):
    """A function of the input or index at `position`: one of `FORMS` with its knot, or a `SINGLE` with its number."""

    position: int
    form: str
    knot: float = 0.0


SINGLE = "single"  # a line, a curve or a label's column of the smooth basis
Product = tuple[Factor, ...]
Terms = dict[Product, Feature]


def product_of(*factors: Factor) -> Product:
    return tuple(sorted(factors))


class Smooth(Products):
    """The terms that every regression starts with.

    `treatments` are positions among the inputs, likeliest first. The user named `certain` of them.
    """

    def __init__(self, inputs: Sequence[Input], rows: int, treatments: Sequence[int], certain: int) -> None:
        self.inputs, self.treatments = inputs, treatments[: max(certain, 1)]
        self.modifiers = {f"{inputs[at].name} by lines" for at in self.treatments}  # families
        curved = sum(not one.kind.domain.states or len(one.kind.domain.states) > 2 for one in inputs)
        most = int(np.clip(rows ** (1 / 3) - 1, 1, 10))
        most = min(most, max(_MOST_CURVE_COLUMNS // max(curved, 1), 3))
        self._readers: list[Levels | Curve] = []
        self._singles = [Feature("1")]
        self._lines: list[list[int]] = []
        self._curves: list[list[int]] = []
        for position, one in enumerate(inputs):
            self._read(position, one, most)
        terms = {self._product(at): feature for at, feature in enumerate(self._singles)}
        room = 0
        for rank, treatment in enumerate(treatments):
            products = self._with_treatment(inputs, treatment, with_curves=rank < max(certain, 1))
            if rank == max(certain, 1):
                room = len(terms) + _ROOM_FOR_GUESSES
            if not room or len(terms) + len(products) <= room:
                terms = products | terms
        if sum(len(a) * len(b) for a, b in itertools.combinations(self._lines, 2)) <= _MOST_PAIRS:
            for first, second in itertools.combinations(self._lines, 2):
                terms = self._products(first, second, "pairs") | terms
        self.terms: Terms = dict(in_order(terms))
        sources = [InputColumns(at, reader, self.own_singles(at, most)) for at, reader in enumerate(self._readers)]
        singles = [[int(factor.knot) for factor in product] or [0] for product in self.terms]
        super().__init__(sources, singles, list(self.terms.values()))

    def _read(self, position: int, one: Input, most: int) -> None:
        domain, own, start = one.kind.domain, frozenset([position]), len(self._singles)
        states = domain.states or ()
        if not one.is_number:
            held = domain.held(states)
            self._readers.append(Levels(held, np.array([np.mean(one.observed == state) for state in held])))
            family = "labels" * (len(states) > _MOST_FREE_LABELS)
            labels = [f"{one.name}={spell(state)}" for state in states]
            self._singles += [Feature(label, own, family, one.name if family else "") for label in labels]
            self._lines.append(list(range(start, len(self._singles))))
            self._curves.append([])
            return
        self._readers.append(own_curve := curve(one.observed, most))
        self._singles.append(Feature(f"{one.name}={spell(states[1])}" if len(states) == 2 else one.name, own))
        for number in range(1, own_curve.cubics.shape[1] + 1 if len(own_curve.knots) else 0):
            self._singles.append(Feature(f"curve {number} of {one.name}", own, "curves", one.name, 1 / number))
        self._lines.append([start])
        self._curves.append(list(range(start + 1, len(self._singles))))

    def own_singles(self, position: int, depth: int) -> list[int]:
        """Where an input's lines and first curves are among the `singles`."""
        return self._lines[position] + self._curves[position][:depth]

    def scaling(self, position: int) -> tuple[float, float]:
        """The centre and the spread of an input. Labels are read as they are."""
        reader = self._readers[position]
        return (reader.centre, reader.spread) if isinstance(reader, Curve) else (0.0, 1.0)

    def standardised(self, position: int, values: np.ndarray) -> np.ndarray:
        centre, spread = self.scaling(position)
        return (values - centre) / spread

    def single(self, number: int) -> Feature:
        return self._singles[number]

    def _product(self, *singles: int) -> Product:
        return product_of(*(Factor(min(self._singles[at].inputs), SINGLE, at) for at in singles if at))

    def _with_treatment(self, inputs: Sequence[Input], at: int, with_curves: bool) -> Terms:
        name = inputs[at].name
        found: Terms = {}
        curved: Terms = {}
        for other, lines in enumerate(self._lines):
            if other != at:
                found |= self._products(self._lines[at], lines, f"{name} by lines")
                curved |= self._products(
                    self._lines[at], self._curves[other][:_CURVES_IN_PRODUCTS], f"{name} by curves"
                )
                curved |= self._products(self._curves[at][:2], lines, f"curves of {name} by lines")
        if len(found) > 2 * _MOST_PRODUCTS:
            return {}
        return found | curved if with_curves and len(found) + len(curved) <= _MOST_PRODUCTS else found

    def _products(self, left: list[int], right: list[int], family: str) -> Terms:
        found = {}
        for pair in itertools.product(left, right):
            first, second = (self._singles[at] for at in pair)
            inputs, label = first.inputs | second.inputs, f"{first.label} x {second.label}"
            found[self._product(*pair)] = Feature(
                label, inputs, family, str(sorted(inputs)), first.weight * second.weight
            )
        return found


def in_order(terms: Terms) -> list[tuple[Product, Feature]]:
    """As the prior wants them: those that are not shrunk first, and the rest by family and group."""
    return sorted(terms.items(), key=lambda term: (term[1].family, term[1].group, len(term[0]), term[0]))
