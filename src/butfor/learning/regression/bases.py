"""The default basis of a regression: which lines, curves, steps and products it has."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.learning.regression.features import Feature, InputColumns, Levels, Products, Steps
from butfor.learning.regression.kinds import Kind
from butfor.learning.regression.splines import Curve, curve
from butfor.results.labels import spell

# A fit costs the square of its columns for each row, so each kind of term has a limit.
_MOST_CURVE_COLUMNS = 240  # of all inputs together
_MOST_PAIRS = 66  # products of lines: all the pairs of twelve inputs
_ROOM_FOR_GUESSES, _MOST_PRODUCTS = 120, 400  # columns of products: with guessed treatments, and with any one
_CURVES_IN_PRODUCTS, CURVES_IN_SURFACES = 3, 4  # the smoothest of an input's curves
_MOST_STEPS, _MOST_CODES = 50, 150  # of one input: among its quantiles, and between its distinct values
_FEWEST_STEPS = 6  # the curves already follow fewer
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


class Extra(NamedTuple):
    """Steps in one input, or the products of two inputs' lines and first `depth` curves."""

    names: frozenset[str]
    depth: int = 0


def cuts(values: np.ndarray) -> np.ndarray:
    """Where a number's steps would be: between its values if they repeat enough, or else among its quantiles."""
    distinct = np.unique(values).astype(float)
    between = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) > min(_MOST_CODES, len(values) // 5):
        levels = np.linspace(0, 1, min(_MOST_STEPS, len(values) // 20) + 1)[1:-1]
        ends = np.quantile(values.astype(float), levels, method="lower")
        between = between[np.unique(np.searchsorted(between, ends[ends < distinct[-1]]))]
    return between if len(between) >= _FEWEST_STEPS else between[:0]


class Smooth(Products):
    """The default basis.

    `treatments` are positions among the inputs, likeliest first. The user named `certain` of them.
    """

    def __init__(
        self, inputs: Sequence[Input], rows: int, treatments: Sequence[int], certain: int, extras: Sequence[Extra] = ()
    ) -> None:
        self.extras = extras
        curved = sum(not one.kind.domain.states or len(one.kind.domain.states) > 2 for one in inputs)
        most = int(np.clip(rows ** (1 / 3) - 1, 1, 10))
        most = min(most, max(_MOST_CURVE_COLUMNS // max(curved, 1), 3))
        self._readers: list[Levels | Curve] = []
        self._singles = [Feature("1")]
        self._lines: list[list[int]] = []
        self._curves: list[list[int]] = []
        for position, one in enumerate(inputs):
            self._read(position, one, most)
        columns = {(0, at): feature for at, feature in enumerate(self._singles)}
        room = 0
        for rank, treatment in enumerate(treatments):
            products = self._with_treatment(inputs, treatment, with_curves=rank < max(certain, 1))
            if rank == max(certain, 1):
                room = len(columns) + _ROOM_FOR_GUESSES
            if not room or len(columns) + len(products) <= room:
                columns = products | columns
        pairs = [self._products(a, b, "pairs") for a, b in itertools.combinations(self._lines, 2)]
        if sum(map(len, pairs)) <= _MOST_PAIRS:
            columns = {key: feature for products in pairs for key, feature in products.items()} | columns
        self._steps: list[InputColumns] = []
        for extra in extras:
            columns = self._extra(inputs, extra) | columns
        self._columns = frozenset(columns)
        ordered = sorted(columns, key=lambda key: (columns[key].family, columns[key].group, key))
        sources = [
            InputColumns(at, reader, self._lines[at] + self._curves[at]) for at, reader in enumerate(self._readers)
        ]
        super().__init__(sources + self._steps, ordered, [columns[key] for key in ordered])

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

    def own_columns(self, position: int, depth: int) -> list[int]:
        """Where an input's lines and first curves are among the `singles`."""
        return self._lines[position] + self._curves[position][:depth]

    def has_products(self, first: int, second: int, depth: int) -> bool:
        """Whether those of two inputs' lines and first curves are all features. The first comes before the second."""
        return self._columns.issuperset(itertools.product(*(self.own_columns(at, depth) for at in (first, second))))

    def _extra(self, inputs: Sequence[Input], extra: Extra) -> dict[tuple[int, int], Feature]:
        at, *others = (at for at, one in enumerate(inputs) if one.name in extra.names)
        if others:
            left, right = (self.own_columns(one, extra.depth) for one in (at, *others))
            return self._products(left, right, "surfaces" if extra.depth else "pairs")
        name, own, start = inputs[at].name, cuts(inputs[at].observed), len(self._singles)
        counts = np.bincount(np.searchsorted(own, inputs[at].observed))
        steps = Steps(own, Levels(np.arange(len(counts)), counts / counts.sum()))
        self._steps.append(InputColumns(at, steps, list(range(start, start + len(counts)))))
        self._singles += [
            Feature(f"step {n + 1} of {name}", frozenset([at]), "steps", name) for n in range(len(counts))
        ]
        return {(0, place): self._singles[place] for place in range(start, len(self._singles))}

    def _with_treatment(self, inputs: Sequence[Input], at: int, with_curves: bool) -> dict[tuple[int, int], Feature]:
        name = inputs[at].name
        found: dict[tuple[int, int], Feature] = {}
        curved: dict[tuple[int, int], Feature] = {}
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

    def _products(self, left: list[int], right: list[int], family: str) -> dict[tuple[int, int], Feature]:
        found = {}
        for pair in itertools.product(left, right):
            first, second = (self._singles[at] for at in pair)
            inputs, label = first.inputs | second.inputs, f"{first.label} x {second.label}"
            found[min(pair), max(pair)] = Feature(
                label, inputs, family, str(sorted(inputs)), first.weight * second.weight
            )
        return found
