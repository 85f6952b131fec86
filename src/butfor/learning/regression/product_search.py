"""A greedy search for products of steps, hinges and curves, as in MARS (Friedman, 1991).

A product of steps is a leaf of a tree. A term must pay for the number of others like it that were tried, as in the
extended BIC (Chen and Chen, 2008), and pays more where the residuals are large.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from butfor.learning.regression.bases import Factor, Product, product_of
from butfor.learning.regression.dictionary import KNOTTED, Dictionary
from butfor.learning.regression.stepwise import stepwise
from butfor.learning.regression.working_fit import Target, WorkingFit

_MOST_FACTORS = 3  # besides a treatment
_MOST_TERMS, _ROWS_PER_TERM = 90, 15
_COST, _COST_IN_BASIS = 5.0, 3.0  # in deviance: of any term beside its factors', and of one that needs no finding
_SHORTLIST = 120  # of new products in a round, which are then judged exactly
_MOST_PARENTS = 200  # that no term suggests: lines, and then their pairs
_SETTLED = 4.0  # a round that lowers the loss by less ends the search


class Search:
    """The terms that one regression needs, beside the lines that it always has."""

    def __init__(self, dictionary: Dictionary, target: Target) -> None:
        self.dictionary, self.target, self.smooth = dictionary, target, dictionary.smooth
        self.lines = [product for product, feature in self.smooth.terms.items() if not feature.family]
        self.base = dictionary.columns(self.lines)
        self.terms: list[Product] = []
        self.fit = WorkingFit(target, self.base)

    @property
    def loss(self) -> float:
        return self.fit.deviance + sum(map(self.cost, self.terms))

    def cost(self, product: Product) -> float:
        if product in self.smooth.terms and len(product) == 1:
            return _COST_IN_BASIS
        return sum(map(self.dictionary.cost, product)) + (0 if product in self.smooth.terms else _COST)

    def run(self, rounds: int) -> None:
        """Curves go first, so that steps and hinges are left with what is not smooth."""
        if not self.terms:
            powers = [(power,) for at in range(len(self.smooth.inputs)) for power in self.dictionary.powers(at)]
            self.choose([*(product for product in self.smooth.terms if len(product) == 1), *powers[:_SHORTLIST]])
        is_wide = True
        for _ in range(rounds):
            before = self.loss
            self.choose([*self._replacements(), *self._extensions(is_wide)])
            if (is_settled := self.loss > before - _SETTLED) and is_wide:
                return
            is_wide = is_settled

    def choose(self, candidates: Iterable[Product]) -> None:
        known, bends = {*self.terms, *self.lines}, self.dictionary.bends
        new = [product for product in dict.fromkeys(map(self._plainest, candidates)) if product not in known]
        products = [*self.terms, *(product for product in new if len(product) == 1 or bends.isdisjoint(product))]
        columns = self.dictionary.columns(products)
        gram, inflation = self.fit.partial_gram(columns, len(self.terms))
        costs = np.array([self.cost(product) for product in products]) * inflation
        most = min(_MOST_TERMS, self.target.count // _ROWS_PER_TERM)
        is_in = stepwise(gram, costs, len(self.terms), self.target.freedom(len(self.base)), most)
        self.terms = list(itertools.compress(products, is_in))
        self.fit = WorkingFit(self.target, np.concatenate([self.base, columns[is_in]]), self.fit.predictor)

    def _plainest(self, product: Product) -> Product:
        """Beside the lines, a line times a binary input's indicator is the same term as one times its line."""
        plain = product_of(*(self.dictionary.as_line(factor) for factor in product))
        return plain if plain in self.smooth.terms else product

    def _degree(self, product: Product) -> int:
        return sum(factor.position not in self.smooth.treatments[:1] for factor in product)

    def _parents(self, is_wide: bool) -> list[Product]:
        """The terms and their parts, each with and without the treatment. If wide, also lines that no term has."""
        parts = [(), *self.terms, *(rest for term in self.terms for rest, _ in _without_each(term))]
        plain = [part for part in parts if self._degree(part) == len(part)]
        parts += [product_of(*arm, *part) for part in plain for arm in self.dictionary.arms]
        if is_wide:
            lines = [line for (line,) in self.lines[1:]]
            parts += [(line,) for line in lines[:_MOST_PARENTS]]
            if len(lines) * (len(lines) + 1) <= 2 * _MOST_PARENTS:
                parts += [pair for pair in itertools.combinations(lines, 2) if pair[0].position != pair[1].position]
        return [part for part in dict.fromkeys(parts) if self._degree(part) < _MOST_FACTORS]

    def _extensions(self, is_wide: bool) -> Iterator[Product]:
        """The likeliest products of a parent and one more factor."""
        parents = self._parents(is_wide)
        worth = self._worth(parents, self.fit.residuals)
        worth -= np.array([sum(map(self.dictionary.cost, parent)) for parent in parents], np.float32)
        starts = np.flatnonzero(np.diff(self.dictionary.positions, prepend=-1))
        ends, best = np.append(starts[1:], len(worth)), np.maximum.reduceat(worth, starts)
        # The best for each input and for each parent come first, so that one strong signal does not fill the list.
        ranks = np.argsort(np.argsort(-best, axis=0), axis=0) + np.argsort(np.argsort(-best, axis=1), axis=1)
        overall = np.argsort(np.argsort(-best.ravel()))
        for place in np.argsort(overall + _SHORTLIST / 8 * ranks.ravel())[:_SHORTLIST].tolist():
            own, parent = divmod(place, len(parents))
            if np.isfinite(best[own, parent]):
                factor = self.dictionary.factors[starts[own] + worth[starts[own] : ends[own], parent].argmax()]
                yield product_of(factor, *parents[parent])

    def _worth(self, parents: Sequence[Product], residuals: np.ndarray) -> np.ndarray:
        columns = self.dictionary.columns(parents).astype(np.float32)
        weighted = columns * (self.fit.weights / self.fit.dispersion).astype(np.float32)
        gains = self.dictionary.gains(weighted * residuals.astype(np.float32), weighted * columns)
        for at, parent in enumerate(parents):
            for factor in parent:
                gains[
                    slice(*np.searchsorted(self.dictionary.positions, [factor.position, factor.position + 1])), at
                ] = -np.inf
        return gains - self.dictionary.costs[:, None]

    def _replacements(self) -> Iterator[Product]:
        """Each term without a factor, with the best other in its place, with its opposite, and with its knot moved."""
        dictionary, fit = self.dictionary, self.fit
        shares = fit.coefficients[len(self.base) :, None] * fit.columns[len(self.base) :]
        places = [(at, *parts) for at, term in enumerate(self.terms) for parts in _without_each(term)]
        places = [place for place in places if self.terms[place[0]] not in self.smooth.terms or place[1]]
        if not places:
            return
        residuals = fit.residuals + shares[[at for at, _, _ in places]]
        others = self._worth([rest for _, rest, _ in places], residuals).argmax(axis=0)
        for (_, rest, factor), partial, other in zip(places, residuals, others, strict=True):
            yield from (rest, product_of(dictionary.factors[other], *rest))
            if factor.form in KNOTTED:
                (parent,) = dictionary.columns([rest])
                weighted = parent * fit.weights
                yield product_of(dictionary.best_knot(factor, weighted * partial, weighted * parent), *rest)
                if rest:
                    yield product_of(factor._replace(form=KNOTTED[KNOTTED.index(factor.form) ^ 1]), *rest)


def _without_each(product: Product) -> Iterator[tuple[Product, Factor]]:
    return ((product[:at] + product[at + 1 :], factor) for at, factor in enumerate(product))
