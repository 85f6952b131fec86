"""A greedy search for products of steps, hinges and curves, as in MARS (Friedman, 1991).

A product of steps is a leaf of a tree. A term must pay for the number of others like it that were tried, as in the
extended BIC (Chen and Chen, 2008), and pays more where the residuals are large.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from butfor.learning.regression.bases import Factor, Product, product_of
from butfor.learning.regression.dictionary import KNOTTED, STEPS, Dictionary
from butfor.learning.regression.stepwise import stepwise
from butfor.learning.regression.working_fit import Target, WorkingFit

FOUND = 3.0  # the weight in the prior of a term that has been shown to matter
_MOST_FACTORS = 3  # besides a treatment
_MOST_TERMS, _ROWS_PER_TERM = 90, 15
_COST, _COST_IN_BASIS = 5.0, 3.0  # in deviance: of any term beside its factors', and of one that needs no finding
_ON_TRIAL = 0.5  # of its cost, at which a term gets a fit, as a score understates one that separates the rows
_SHORTLIST = 120  # of new products in a round, which are then judged exactly
_MOST_PARENTS = 200  # that no term suggests: lines, and then their pairs
_SIGN_OF_GROUP, _SIGN_OF_FAMILY = 3.5, 1.0  # a family is judged without its clear groups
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

    def columns(self, products: Sequence[Product]) -> np.ndarray:
        """A rule can decide an event outright, so the columns of its steps are stretched, which widens their prior."""
        found = self.dictionary.columns(products)
        if self.target.link == "logit":
            found[[all(factor.form in STEPS for factor in product) for product in products]] *= FOUND
        return found

    def run(self, rounds: int, rival: float | None = None) -> None:
        """Curves go first, so that steps and hinges are left with what is not smooth.

        A search that has a `rival` loss to beat goes on from where it is, and gives up when it is gaining too slowly.
        """
        if rival is None:
            if self.target.link == "logit":  # before curves can pass a rule off as a steep slope
                self._select(self._jumps(), _ON_TRIAL**2)
            powers = [(power,) for at in range(len(self.smooth.inputs)) for power in self.dictionary.powers(at)]
            self.choose([*(product for product in self.smooth.terms if len(product) == 1), *powers[:_SHORTLIST]])
        is_wide = rival is None
        for _ in range(rounds):
            before = self.loss
            self.choose([*self._replacements(), *self._extensions(is_wide), *(self._jumps() if is_wide else ())])
            if (is_settled := self.loss > before - _SETTLED) and (is_wide or rival is not None):
                return
            if rival is not None and self.loss - 3 * (before - self.loss) > rival:
                return
            is_wide = is_settled

    def choose(self, candidates: Iterable[Product]) -> None:
        """Keep the best of the terms and these."""
        self._select(candidates, _ON_TRIAL)

    def _select(self, candidates: Iterable[Product], on_trial: float) -> None:
        known, bends = {*self.terms, *self.lines}, self.dictionary.bends
        new = [product for product in dict.fromkeys(map(self._plainest, candidates)) if product not in known]
        products = [*self.terms, *(product for product in new if len(product) == 1 or bends.isdisjoint(product))]
        columns = self.columns(products)
        gram, inflation = self.fit.partial_gram(columns, len(self.terms))
        costs = np.array([self.cost(product) for product in products]) * inflation
        most, before = min(_MOST_TERMS, self.target.count // _ROWS_PER_TERM), len(self.terms)
        if is_on_trial := self.target.link == "logit" and len(products) > before:
            costs[before:] *= on_trial
        is_in = stepwise(gram, costs, len(self.terms), self.target.freedom(len(self.base)), most)
        self.terms = list(itertools.compress(products, is_in))
        self.fit = WorkingFit(self.target, np.concatenate([self.base, columns[is_in]]), self.fit.predictor)
        if is_on_trial and is_in[before:].any():
            self._select((), 1.0)

    def shown(self) -> set[Product]:
        """The smooth basis's terms that the rows show any sign of, by score tests of their groups and families.

        The horseshoe would shrink the others to almost nothing. A treatment keeps its products with lines regardless,
        as they carry the doubt about its effect in a subgroup.
        """
        terms, fit = self.smooth.terms, self.fit
        others = [term for term in terms if term not in self.lines and term not in self.terms]
        scores = fit.squared_scores(self.dictionary.columns(others), len(self.terms))
        squares = dict(zip([*self.terms, *others], scores, strict=True))
        found = {*self.lines, *(term for term in self.terms if len(term) > 1)}
        found.update(term for term, feature in terms.items() if feature.family in self.smooth.modifiers)
        for _, family in itertools.groupby((term for term in terms if term in squares), lambda one: terms[one].family):
            groups = [list(own) for _, own in itertools.groupby(family, lambda one: terms[one].group)]
            is_clear = [_excess(squares[term] for term in own) > _SIGN_OF_GROUP for own in groups]
            rest = [squares[term] for own, clear in zip(groups, is_clear, strict=True) if not clear for term in own]
            is_dense = _excess(rest) > _SIGN_OF_FAMILY
            found.update(term for own, clear in zip(groups, is_clear, strict=True) if clear or is_dense for term in own)
        return found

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

    def _jumps(self) -> Iterator[Product]:
        """Each number's best step. Beside a curve that has smoothed it over, it shows only at its very knot."""
        pulls = self.fit.weights * self.fit.residuals
        for at in np.flatnonzero(self.dictionary.is_curved)[:_SHORTLIST].tolist():
            yield (self.dictionary.best_knot(Factor(at, "above"), pulls, self.fit.weights),)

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


def _excess(squares: Iterable[float]) -> float:
    """Of a sum of squared scores over what chance gives, in standard deviations."""
    own = np.fromiter(squares, float)
    return float((own - 1).sum() / np.sqrt(2 * len(own) + 1e-9))
