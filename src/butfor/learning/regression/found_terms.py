"""The basis that a regression ends with: the smooth one, and what searches found."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from butfor.learning.regression.bases import SINGLE, Factor, Product, Smooth, Terms, in_order, product_of
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Feature, Index, InputColumns, Pieces, Products
from butfor.learning.regression.glm import Regression
from butfor.learning.regression.projection_pursuit import Pursuit
from butfor.results.labels import spell

_FOUND = 3.0  # the weight of a term that a search has shown to matter
_OF_WEIGHTS = 0.3  # that of a change in an index's weight, which only keeps those of a sharp threshold finite
_NAMES = {
    "line": "{}",
    "square": "square of {}",
    "cube": "cube of {}",
    "above": "{} > {}",
    "below": "{} <= {}",
    "rise": "{} past {}",
    "fall": "{} short of {}",
    "is": "{}={}",
    "is not": "{}!={}",
}


class Additions:
    """Terms and indices that are gathered for a smooth basis."""

    def __init__(self, smooth: Smooth, terms: Terms) -> None:
        self.smooth, self.terms = smooth, dict(terms)
        self._indices: list[Index] = []
        self._read = [(one.name, frozenset([at])) for at, one in enumerate(smooth.inputs)]

    def add(self, product: Product, family: str, weight: float = 1.0, group: str | None = None) -> None:
        label = " x ".join(map(self._label, product))
        inputs = frozenset().union(*(self._read[factor.position][1] for factor in product))
        self.terms.setdefault(product, Feature(label, inputs, family, family and (group or label), weight))

    def add_index(self, name: str, index: Index, inputs: Iterable[int]) -> int:
        """Gives its position. `inputs` are those that it depends on."""
        self._indices.append(index)
        self._read.append((name, frozenset().union(*(self._read[at][1] for at in inputs))))
        return len(self._read) - 1

    def add_found(self, found: Pursuit) -> None:
        for term in found.terms:
            self.add(term, "found", _FOUND)
        for ridge in found.ridges:
            name = f"index {len(self._indices) // 2 + 1}"
            at = self._add_sum(name, ridge.inner, ridge.weights)
            slope = Factor(self._add_sum(f"slope in {name}", ridge.outer(at, is_slope=True), ridge.heights), "line")
            for term in ridge.outer(at):
                self.add(term, "")
            for term in ridge.inner[ridge.form == "exponential" :]:
                self.add(product_of(slope, *term), "", _OF_WEIGHTS)
            if ridge.form == "exponential":
                for line in found.lines[1:]:
                    if line[0].position not in self.smooth.treatments:
                        self.add(product_of(slope, *line), name)

    def _add_sum(self, name: str, products: Sequence[Product], weights: np.ndarray) -> int:
        index = Index(self._products(dict.fromkeys(products, Feature("")), ()), range(len(self._read)), weights)
        return self.add_index(name, index, {factor.position for product in products for factor in product})

    def basis(self) -> Products:
        return self._products(dict(in_order(self.terms)), self._indices)

    def _products(self, terms: Terms, indices: Sequence[Index]) -> Products:
        """With only the singles that the terms need."""
        factors, places = sorted({factor for product in terms for factor in product}), dict[Factor, int]()
        sources: list[InputColumns] = []
        for at in sorted({factor.position for factor in factors}):
            own = [factor for factor in factors if factor.position == at]
            pieces = [factor for factor in own if factor.form != SINGLE]
            readers = []
            if len(pieces) < len(own):
                _, reader, singles = self.smooth.sources[at]
                readers.append((reader, [Factor(at, SINGLE, single) for single in singles]))
            if pieces:
                _, forms, knots = zip(*pieces, strict=True)
                readers.append((Pieces(*self._scaling(at), forms, knots), pieces))
            for reader, columns in readers:
                numbers = list(range(len(places) + 1, len(places) + 1 + len(columns)))
                sources.append(InputColumns(at, reader, numbers))
                places |= zip(columns, numbers, strict=True)
        products = [[places[factor] for factor in product] or [0] for product in terms]
        return Products(sources, products, list(terms.values()), list(indices))

    def _scaling(self, position: int) -> tuple[float, float]:
        return self.smooth.scaling(position) if position < len(self.smooth.inputs) else (0.0, 1.0)

    def _label(self, factor: Factor) -> str:
        at, form, knot = factor
        if form == SINGLE:
            return self.smooth.single(int(knot)).label
        centre, spread = self._scaling(at)
        shown = f"{centre + spread * knot:.4g}"
        if form in ("is", "is not"):
            domain = self.smooth.inputs[at].kind.domain
            states = domain.states or ()
            shown = spell(states[domain.held(states).tolist().index(knot)])
        return _NAMES.get(form, form + " of {}").format(self._read[at][0], shown)


def predictor(found: Pursuit) -> Index:
    """Of a fit of just the terms that were found. Its lines are shrunk too, or with many it would echo the outcome."""
    additions, link = Additions(found.smooth, {(): Feature("1")}), found.target.link
    columns, outcome = found.dictionary.observed, found.target.outcome
    for line in found.lines[1:]:
        additions.add(line, "lines", _FOUND)
    additions.add_found(found)
    design = Design(basis := additions.basis(), columns, len(outcome))
    regression = Regression(design, outcome, link, ())
    regression.learn(design, outcome)
    return Index(basis, range(len(columns)), regression.coefficients(regression.mode.mean))
