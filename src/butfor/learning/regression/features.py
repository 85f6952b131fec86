"""The numbers that a regression reads of a unit's inputs: their lines, their curves, and products of those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from butfor.core.terms.arrays import Expansion
from butfor.core.terms.layout import same_batch
from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.learning.regression.readers import Reader, Steps, reader_data, stored_reader
from butfor.learning.regression.splines import Curve
from butfor.utils.backend import NUMPY, Array, Backend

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
        singles = [{"input": at, "places": places, **reader_data(reader)} for at, reader, places in self.sources]
        indices = [
            {"basis": Products.to_data(basis), "inputs": list(positions), "weights": weights.tolist()}
            for basis, positions, weights in self.indices
        ]
        labels, pairs = [feature.label for feature in self.features], self.factors.tolist()
        return {"type": "products", "labels": labels, "singles": singles, "pairs": pairs, "indices": indices}

    @staticmethod
    def from_data(data: Json) -> Products:
        sources = [InputColumns(single["input"], stored_reader(single), single["places"]) for single in data["singles"]]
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
