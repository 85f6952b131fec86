"""The basis that a regression ends with: the smooth one, and what searches found."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from butfor.learning.regression.bases import SINGLE, Factor, Product, Smooth, Terms, in_order, product_of
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Feature, Index, InputColumns, Products
from butfor.learning.regression.glm import WIDTHS, Regression
from butfor.learning.regression.product_search import FOUND
from butfor.learning.regression.projection_pursuit import Pursuit
from butfor.learning.regression.readers import Pieces
from butfor.learning.regression.ridge_functions import HEIGHT
from butfor.results.labels import spell

_NAMES = {
    "line": "{}",
    "square": "square of {}",
    "cube": "cube of {}",
    "above": "{} > {}",
    "below": "{} <= {}",
    "logarithm": "log of {}",
    "rise": "{} past {}",
    "fall": "{} short of {}",
    "is": "{}={}",
    "is not": "{}!={}",
}


class Found:
    """What a search leaves, without the large arrays that it worked on."""

    def __init__(self, search: Pursuit) -> None:
        dictionary, fit = search.dictionary, search.fit
        self.smooth, self.target, self.columns = search.smooth, search.target, dictionary.observed
        self.lines, self.terms, self.ridges = search.lines, search.terms, search.ridges
        self.dispersion, self.shown = fit.dispersion, search.shown()
        arms = {at: dictionary.arms_of(at) for at in self.smooth.treatments}
        # Of each treatment: its arms' terms, each with a mask of its rows.
        self.arms = {at: dict(zip(own, dictionary.columns(own) != 0, strict=True)) for at, own in arms.items()}

    @cached_property
    def predictor(self) -> Index:
        """Of a fit of just these terms. Its lines are shrunk too, or with many of them it would echo the outcome."""
        additions, outcome = Additions(self.smooth, {(): Feature("1")}), self.target.outcome
        for term in (*self.lines[1:], *self.terms):
            additions.add(term, "lines" if term in self.lines else "found", FOUND)
        additions.add_found(self)
        design = Design(basis := additions.basis(), self.columns, len(outcome))
        regression = Regression(design, outcome, self.target.link, ())
        regression.learn(design, outcome)
        return Index(basis, range(len(self.columns)), regression.coefficients(regression.mode.mean))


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

    def add_found(self, found: Found) -> None:
        for term in found.terms:
            if term not in self.smooth.terms:
                self.add(term, "found", FOUND)
        width = WIDTHS[found.target.link]
        for ridge in found.ridges:
            name = f"index {len(self._indices) // 2 + 1}"
            at = self.add_sum(name, ridge.inner, ridge.weights)
            slope = Factor(self.add_sum(f"slope in {name}", ridge.outer(at, is_slope=True), ridge.heights), "line")
            for term in ridge.outer(at):
                self.add(term, "", HEIGHT / width)
            for term, leeway in list(zip(ridge.inner, ridge.leeways, strict=True))[ridge.form == "exponential" :]:
                self.add(product_of(slope, *term), "", leeway / width)
            if ridge.form == "exponential":
                for line in found.lines[1:]:
                    if line[0].position not in self.smooth.treatments:
                        self.add(product_of(slope, *line), name)

    def add_sum(self, name: str, products: Sequence[Product], weights: np.ndarray) -> int:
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
