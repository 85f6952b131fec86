"""The numbers that a regression reads of a unit's inputs: their lines, their curves, and products of those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from butfor.answers.labels import spell
from butfor.backend import NUMPY, Array, Backend
from butfor.regressions.curves import Curve, curve
from butfor.regressions.kinds import Kind
from butfor.terms.arrays import Expansion
from butfor.terms.layout import same_batch
from butfor.terms.term import FLOAT, Op, Shape, Term

_MOST_CURVE_COLUMNS = 240  # of all inputs together
_MOST_FREE_LABELS = 12
_MOST_PAIRS = 66
_CURVES_IN_PRODUCTS, CURVES_IN_SURFACES = 3, 4
_FEWEST_STEPS, _MOST_STEPS, _MOST_CODES = 6, 50, 150
_ROOM_FOR_GUESSES, _MOST_PRODUCTS = 120, 400  # columns of products: with guessed treatments, and with any one


class Feature(NamedTuple):
    """One column of a basis. Those of a `group` share a prior scale, and the groups of a `family` another.

    With no family it is not shrunk. Otherwise `weight` is its share of the scale.
    """

    label: str
    inputs: frozenset[int] = frozenset()  # positions among the basis's arguments
    family: str = ""
    group: str = ""
    weight: float = 1.0


class Basis(Op):
    """`(*inputs)`: a vector of features. A regression reads them less `centre` and times `whitening`."""

    name = "features"
    calls_python = True  # its products with coefficients are BLAS's, so compiling would cost time and save none
    features: Sequence[Feature]
    extras: Sequence[Extra] = ()
    centre: np.ndarray | None = None
    whitening: np.ndarray | None = None

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (len(self.features),), FLOAT


@dataclass(frozen=True, eq=False)
class _Labels:
    """One column for each state, less its share, so that no label is the baseline."""

    states: np.ndarray
    shares: np.ndarray

    def columns(self, values: np.ndarray) -> np.ndarray:
        return 2.0 * (np.equal.outer(self.states, values).T - self.shares).T


@dataclass(frozen=True, eq=False)
class _Steps:
    """A label for each stretch between cuts."""

    cuts: np.ndarray
    levels: _Labels

    def columns(self, values: np.ndarray) -> np.ndarray:
        return self.levels.columns(np.searchsorted(self.cuts, values))

    def mixed(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sums of the columns, with a row of weights for each place along the first of the values' three axes."""
        heights = weights @ self.levels.columns(self.levels.states)
        return heights[np.arange(len(weights))[:, None, None], np.searchsorted(self.cuts, values)]


class _Source(NamedTuple):
    """Some singles: the input that they read, how, and their places."""

    position: int
    reader: _Labels | Curve | _Steps
    places: list[int]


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


class Smooth(Basis, Expansion):
    """The default basis. `treatments` are positions among the inputs, likeliest first, of which `certain` are sure."""

    def __init__(
        self, inputs: Sequence[Input], rows: int, treatments: Sequence[int], certain: int, extras: Sequence[Extra] = ()
    ) -> None:
        self.extras = extras
        curved = sum(not one.kind.domain.states or len(one.kind.domain.states) > 2 for one in inputs)
        most = int(np.clip(rows ** (1 / 3) - 1, 1, 10))
        most = min(most, max(_MOST_CURVE_COLUMNS // max(curved, 1), 3))
        self._readers: list[_Labels | Curve] = []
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
        self._steps: list[_Source] = []
        for extra in extras:
            columns = self._extra(inputs, extra) | columns
        self._columns = frozenset(columns)
        ordered = sorted(columns, key=lambda key: (columns[key].family, columns[key].group, key))
        self._left, self._right = np.array(ordered).T
        self.features = [columns[key] for key in ordered]

    def _read(self, position: int, one: Input, most: int) -> None:
        domain, own, start = one.kind.domain, frozenset([position]), len(self._singles)
        states = domain.states or ()
        if not one.is_number:
            held = domain.held(states)
            self._readers.append(_Labels(held, np.array([np.mean(one.observed == state) for state in held])))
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
        steps = _Steps(own, _Labels(np.arange(len(counts)), counts / counts.sum()))
        self._steps.append(_Source(at, steps, list(range(start, start + len(counts)))))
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

    def singles(self, *arrays: Array) -> np.ndarray:
        """The features that read at most one input, of which the others are products."""
        parts = [reader.columns(arrays[at]).T for at, reader, _ in self._sources]
        # Features run down the first axis here, so that each is written in one stretch of memory.
        return np.concatenate([part.T for part in same_batch(NUMPY, np.ones((1, 1)), *parts)])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self._products_of(self.singles(*arrays)).T

    def _products_of(self, singles: np.ndarray) -> np.ndarray:
        result = singles[self._right]
        for row, left in zip(result, self._left, strict=True):
            if left:
                row *= singles[left]
        return result

    def dot(self, coefficients: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """What is the same in all draws goes through BLAS, which leaves a few terms in the inputs that are not."""
        is_moving = tuple(len(values) > 1 for values in inputs)
        still = np.broadcast_shapes((1, 1, 1), *[values.shape for values in inputs if len(values) == 1])
        singles, is_flat = np.ones((len(self._singles), *still)), np.ones(len(self._singles), bool)
        for position, reader, own in self._sources:
            if not is_moving[position]:
                singles[own], is_flat[own] = reader.columns(inputs[position]), inputs[position].size == 1
        features = self._products_of(singles.reshape(len(singles), -1))
        factors = {}
        for moving, chosen in self._groups(is_moving).items():
            shape = (1, 1) if (is_flat[self._left[chosen]] & is_flat[self._right[chosen]]).all() else still[1:]
            factors[moving] = (coefficients[:, chosen] @ features[chosen, : math.prod(shape)]).reshape(-1, *shape)
        parts: list[np.ndarray] = []
        columns: dict[int, np.ndarray] = {}
        for position, reader, own in (source for source in self._sources if is_moving[source.position]):
            values = inputs[position]
            if isinstance(reader, _Steps):
                parts.append(reader.mixed(values, _taken_if_flat(factors, own, len(coefficients))))
            elif isinstance(reader, Curve) and len(reader.knots):
                at = reader.located(values)
                parts.append(reader.mixed(at, _taken_if_flat(factors, own, len(coefficients))))
                needed = set(own[1:]).intersection(itertools.chain(*factors))
                columns |= {own[0]: at.line} | {one: at.on(reader.cubics[:, one - own[1]]) for one in needed}
            else:
                columns.update(zip(own, reader.columns(values), strict=True))
        products = (math.prod([columns[one] for one in moving], start=factor) for moving, factor in factors.items())
        return _total(itertools.chain(parts, products))

    @cached_property
    def _sources(self) -> list[_Source]:
        own = [_Source(at, reader, self._lines[at] + self._curves[at]) for at, reader in enumerate(self._readers)]
        return own + self._steps

    @cached_property
    def _groups(self) -> Callable[[tuple[bool, ...]], dict[tuple[int, ...], np.ndarray]]:
        return cache(self._by_moving_singles)

    def _by_moving_singles(self, is_moving: tuple[bool, ...]) -> dict[tuple[int, ...], np.ndarray]:
        """The features, by which of their factors are columns of these inputs."""
        moving = {place for source in self._sources if is_moving[source.position] for place in source.places}
        groups: dict[tuple[int, ...], list[int]] = {}
        for number, pair in enumerate(zip(self._left.tolist(), self._right.tolist(), strict=True)):
            groups.setdefault(tuple([single for single in pair if single in moving]), []).append(number)
        return {key: np.array(numbers) for key, numbers in groups.items()}


def _total(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Arrays of one shape are added first, in place, so that few additions are of the full size."""
    sums: dict[Shape, np.ndarray] = {}
    for part in parts:
        if sums.setdefault(part.shape, part) is not part:
            sums[part.shape] += part
    return reduce(np.add, sorted(sums.values(), key=np.size))


def _taken_if_flat(factors: dict[tuple[int, ...], np.ndarray], singles: Sequence[int], depth: int) -> np.ndarray:
    """Take out the factors of these singles that are one number for each draw. The others get a weight of zero."""
    weights = np.zeros((depth, len(singles)))
    for number, single in enumerate(singles):
        if factors[single,].size == depth:
            weights[:, number] = factors.pop((single,)).ravel()
    return weights
