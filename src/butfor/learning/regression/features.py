"""The numbers that a regression reads of a unit's inputs: their lines, their curves, and products of those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from butfor.core.terms.arrays import Expansion
from butfor.core.terms.layout import same_batch
from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.learning.regression.splines import Curve
from butfor.utils.backend import NUMPY, Array, Backend

_MARGIN = 0.5  # of an index past its largest value, within which its exponential is trusted

Json = dict[str, Any]
Link = Literal["identity", "log", "logit"]


class Feature(NamedTuple):
    """One column of a basis. Those of a `group` share a prior scale, and the groups of a `family` another.

    `weight` is its share of the scale. With no family its prior is normal, and at a weight of 1 nearly flat.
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
    link: Link | None = None  # of a mean, if the features were chosen for one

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


@dataclass(frozen=True, eq=False)
class Pieces:
    """A column for each of some named functions of a number, each with its knot."""

    centre: float
    spread: float
    forms: Sequence[str]
    knots: Sequence[float]

    def columns(self, values: np.ndarray) -> np.ndarray:
        line = (values - self.centre) / self.spread
        return np.array([FORMS[form](line, knot) for form, knot in zip(self.forms, self.knots, strict=True)], float)


def _power(line: np.ndarray, reach: float, power: int) -> np.ndarray:
    held = np.clip(line, -reach, reach)
    return held ** (power - 1) * (held + power * (line - held))


def _exponential(line: np.ndarray, top: float) -> np.ndarray:
    """Soon after the rows end it all but stops, or one far row would swamp an average."""
    return np.exp(np.minimum(line, top + _MARGIN)) * (1 + np.log1p(np.maximum(line - top - _MARGIN, 0)) / 2)


# Their names belong to the file format. Those that bend upwards go on straight past the knot, which is where the rows
# end. An indicator's two values are 2 apart, as a standardised binary input's are.
FORMS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "line": lambda line, _: line,
    "square": lambda line, reach: _power(line, reach, 2),
    "cube": lambda line, reach: _power(line, reach, 3),
    "above": lambda line, knot: 2.0 * (line > knot),
    "below": lambda line, knot: 2.0 * (line <= knot),
    "logarithm": lambda line, zero: np.log(np.maximum(line - zero, 0) + 1e-4),
    "rise": lambda line, knot: np.maximum(line - knot, 0),
    "fall": lambda line, knot: np.maximum(knot - line, 0),
    "is": lambda line, state: 2.0 * (line == state),
    "is not": lambda line, state: 2.0 * (line != state),
    "exponential": _exponential,
    "slope of exponential": lambda line, top: np.exp(np.minimum(line, top + _MARGIN)),
    "logistic": lambda line, _: 1 + np.tanh(line / 2),
    "slope of logistic": lambda line, _: (1 - np.tanh(line / 2) ** 2) / 2,
    "softly above": lambda line, knot: (1 + np.tanh((line - knot) / 2)) / 2,
    "softly below": lambda line, knot: (1 - np.tanh((line - knot) / 2)) / 2,
    "far above": lambda line, knot: -np.expm1(np.minimum(knot - line, 0)),
    "far below": lambda line, knot: -np.expm1(np.minimum(line - knot, 0)),
}


Reader = Levels | Curve | Steps | Pieces


class Index(NamedTuple):
    """A number that is derived from the inputs at `positions`: a weighted sum of their features."""

    basis: Products
    positions: Sequence[int]
    weights: np.ndarray

    def of(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        inputs = [arrays[at] for at in self.positions]
        if inputs[0].ndim == 3:
            return self.basis.dot(self.weights[None], inputs)
        return self.basis.evaluate(NUMPY, *inputs) @ self.weights


class InputColumns(NamedTuple):
    """The features of one input alone, which are called singles: the input, their reader, and their places."""

    position: int
    reader: Reader
    places: list[int]


class Products(Basis, Expansion):
    """Each feature is a product of singles. Single 0 is the constant 1, and `sources` give the rest.

    The `indices` count as further inputs, after the real ones. Each may read those before it.
    """

    def __init__(
        self,
        sources: Sequence[InputColumns],
        products: Sequence[Sequence[int]],
        features: Sequence[Feature],
        indices: Sequence[Index] = (),
    ) -> None:
        self.sources, self.features, self.indices = sources, features, indices
        most = max(map(len, products))
        self.factors = np.array([[0] * (most - len(product)) + list(product) for product in products])

    def to_data(self) -> Json:
        singles = [{"input": at, "places": places, **_reader_data(reader)} for at, reader, places in self.sources]
        indices = [
            {"basis": Products.to_data(basis), "inputs": list(positions), "weights": weights.tolist()}
            for basis, positions, weights in self.indices
        ]
        labels, pairs = [feature.label for feature in self.features], self.factors.tolist()
        return {"type": "products", "labels": labels, "singles": singles, "pairs": pairs, "indices": indices}

    @staticmethod
    def from_data(data: Json) -> Products:
        sources = [InputColumns(single["input"], _reader(single), single["places"]) for single in data["singles"]]
        indices = [
            Index(Products.from_data(index["basis"]), index["inputs"], np.array(index["weights"]))
            for index in data.get("indices", ())
        ]
        return Products(sources, data["pairs"], [Feature(label) for label in data["labels"]], indices)

    def with_indices(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        found = list(arrays)
        for index in self.indices:
            found.append(index.of(found))
        return found

    def singles(self, *arrays: Array) -> np.ndarray:
        """The features that read at most one input or index, of which the others are products."""
        inputs = self.with_indices(arrays)
        parts = [reader.columns(inputs[at]).T for at, reader, _ in self.sources]
        # Features run down the first axis here, so that each is written in one stretch of memory.
        return np.concatenate([part.T for part in same_batch(NUMPY, np.ones((1, 1)), *parts)])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self._products_of(self.singles(*arrays)).T

    def _products_of(self, singles: np.ndarray) -> np.ndarray:
        result = singles[self.factors[:, -1]]
        for feature, place in np.argwhere(self.factors[:, :-1]).tolist():
            result[feature] *= singles[self.factors[feature, place]]
        return result

    def dot(self, coefficients: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Inputs that are the same in all draws go through BLAS. That leaves a few terms in the other inputs."""
        inputs = self.with_indices(inputs)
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
            shape = (1, 1) if is_flat[self.factors[chosen]].all() else still[1:]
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
        for number, product in enumerate(self.factors.tolist()):
            groups.setdefault(tuple([single for single in product if single in moving]), []).append(number)
        return {key: np.array(numbers) for key, numbers in groups.items()}


def _reader_data(reader: Reader) -> Json:
    if isinstance(reader, Pieces):
        pieces = {"forms": list(reader.forms), "knots": [float(knot) for knot in reader.knots]}
        return {"type": "pieces", "centre": float(reader.centre), "spread": float(reader.spread), **pieces}
    if isinstance(reader, Curve):
        pieces = {"knots": reader.knots.tolist(), "cubics": reader.cubics.tolist()}
        return {"type": "spline", "centre": float(reader.centre), "spread": float(reader.spread), **pieces}
    if isinstance(reader, Steps):
        return {"type": "steps", "cuts": reader.cuts.tolist(), "shares": reader.levels.shares.tolist()}
    return {"type": "levels", "states": reader.states.tolist(), "shares": reader.shares.tolist()}


def _reader(data: Json) -> Reader:
    if data["type"] == "pieces":
        return Pieces(data["centre"], data["spread"], data["forms"], data["knots"])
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
        if (single,) in factors and factors[single,].size == depth:
            weights[:, number] = factors.pop((single,)).ravel()
    return weights
