"""The numbers that a regression reads of a unit's inputs: their lines, their curves, and products of those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from butfor.core.terms.arrays import Expansion
from butfor.core.terms.layout import same_batch
from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.learning.regression.splines import Curve
from butfor.utils.backend import NUMPY, Array, Backend

Json = dict[str, Any]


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
    centre: np.ndarray | None = None
    whitening: np.ndarray | None = None

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (len(self.features),), FLOAT

    def to_data(self) -> Json:
        """As a stored fit holds it. The "type" names the learner that reads it back."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Levels:
    """One column for each state, less its share, so that no label is the baseline."""

    states: np.ndarray
    shares: np.ndarray

    def columns(self, values: np.ndarray) -> np.ndarray:
        return 2.0 * (np.equal.outer(self.states, values).T - self.shares).T


@dataclass(frozen=True, eq=False)
class Steps:
    """An indicator for each interval between cuts."""

    cuts: np.ndarray
    levels: Levels

    def columns(self, values: np.ndarray) -> np.ndarray:
        return self.levels.columns(np.searchsorted(self.cuts, values))

    def mixed(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sums of the columns, with a row of weights for each place along the first of the values' three axes."""
        heights = weights @ self.levels.columns(self.levels.states)
        return heights[np.arange(len(weights))[:, None, None], np.searchsorted(self.cuts, values)]


class InputColumns(NamedTuple):
    """The features of one input alone, which are called singles: the input, their reader, and their places."""

    position: int
    reader: Levels | Curve | Steps
    places: list[int]


class Products(Basis, Expansion):
    """Each feature is the product of a pair of singles. Single 0 is the constant 1, and `sources` give the rest."""

    def __init__(
        self, sources: Sequence[InputColumns], pairs: Sequence[Sequence[int]], features: Sequence[Feature]
    ) -> None:
        self.sources, self.features = sources, features
        self.left, self.right = np.array(pairs).T

    def to_data(self) -> Json:
        singles = [{"input": at, "places": places, **_reader_data(reader)} for at, reader, places in self.sources]
        labels, pairs = [feature.label for feature in self.features], np.column_stack([self.left, self.right]).tolist()
        return {"type": "products", "labels": labels, "singles": singles, "pairs": pairs}

    @staticmethod
    def from_data(data: Json) -> Products:
        sources = [InputColumns(single["input"], _reader(single), single["places"]) for single in data["singles"]]
        return Products(sources, data["pairs"], [Feature(label) for label in data["labels"]])

    def singles(self, *arrays: Array) -> np.ndarray:
        """The features that read at most one input, of which the others are products."""
        parts = [reader.columns(arrays[at]).T for at, reader, _ in self.sources]
        # Features run down the first axis here, so that each is written in one stretch of memory.
        return np.concatenate([part.T for part in same_batch(NUMPY, np.ones((1, 1)), *parts)])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self._products_of(self.singles(*arrays)).T

    def _products_of(self, singles: np.ndarray) -> np.ndarray:
        result = singles[self.right]
        for row, left in zip(result, self.left, strict=True):
            if left:
                row *= singles[left]
        return result

    def dot(self, coefficients: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Inputs that are the same in all draws go through BLAS. That leaves a few terms in the other inputs."""
        is_moving = tuple(len(values) > 1 for values in inputs)
        still = np.broadcast_shapes((1, 1, 1), *[values.shape for values in inputs if len(values) == 1])
        count = 1 + sum(len(source.places) for source in self.sources)
        singles, is_flat = np.ones((count, *still)), np.ones(count, bool)
        for position, reader, own in self.sources:
            if not is_moving[position]:
                singles[own], is_flat[own] = reader.columns(inputs[position]), inputs[position].size == 1
        features = self._products_of(singles.reshape(len(singles), -1))
        factors = {}
        for moving, chosen in self._groups(is_moving).items():
            shape = (1, 1) if (is_flat[self.left[chosen]] & is_flat[self.right[chosen]]).all() else still[1:]
            factors[moving] = (coefficients[:, chosen] @ features[chosen, : math.prod(shape)]).reshape(-1, *shape)
        parts: list[np.ndarray] = []
        columns: dict[int, np.ndarray] = {}
        for position, reader, own in (source for source in self.sources if is_moving[source.position]):
            values = inputs[position]
            if isinstance(reader, Steps):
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
    def _groups(self) -> Callable[[tuple[bool, ...]], dict[tuple[int, ...], np.ndarray]]:
        return cache(self._by_moving_singles)

    def _by_moving_singles(self, is_moving: tuple[bool, ...]) -> dict[tuple[int, ...], np.ndarray]:
        """The features, by which of their factors are columns of these inputs."""
        moving = {place for source in self.sources if is_moving[source.position] for place in source.places}
        groups: dict[tuple[int, ...], list[int]] = {}
        for number, pair in enumerate(zip(self.left.tolist(), self.right.tolist(), strict=True)):
            groups.setdefault(tuple([single for single in pair if single in moving]), []).append(number)
        return {key: np.array(numbers) for key, numbers in groups.items()}


def _reader_data(reader: Curve | Levels | Steps) -> Json:
    if isinstance(reader, Curve):
        pieces = {"knots": reader.knots.tolist(), "cubics": reader.cubics.tolist()}
        return {"type": "spline", "centre": float(reader.centre), "spread": float(reader.spread), **pieces}
    if isinstance(reader, Steps):
        return {"type": "steps", "cuts": reader.cuts.tolist(), "shares": reader.levels.shares.tolist()}
    return {"type": "levels", "states": reader.states.tolist(), "shares": reader.shares.tolist()}


def _reader(data: Json) -> Curve | Levels | Steps:
    if data["type"] == "spline":
        return Curve(data["centre"], data["spread"], np.array(data["knots"]), np.array(data["cubics"]))
    shares = np.array(data["shares"])
    if data["type"] == "steps":
        return Steps(np.array(data["cuts"]), Levels(np.arange(len(shares)), shares))
    return Levels(np.array(data["states"]), shares)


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
