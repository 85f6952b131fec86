"""Which ridge functions a regression has, and which terms are inside them."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.learning.regression.bases import Factor, Product, product_of
from butfor.learning.regression.dictionary import Dictionary
from butfor.learning.regression.product_search import Search
from butfor.learning.regression.ridge_functions import Remainder, Ridge, polished
from butfor.learning.regression.working_fit import Target, WorkingFit

_ROUNDS = 14
_STEPS, _STEPS_OF_A_TRIAL = 25, 5  # towards a ridge function's best weights
_MOST_RIDGES, _MOST_INNER, _MOST_GROUPS, _LARGEST_GROUP = 3, 90, 3, 8
_ROWS_PER_WEIGHT = 12
_COST = 20.0  # of a ridge function, in deviance
_COSTS_OF_WEIGHTS = {"exponential": 5.0, "logistic": 7.0}  # on a line; these are larger than the need that keeps one
_MOST_OF_A_ROW = 8.0  # in deviance, which is that of a residual of about three standard deviations
_STEEPER = (1, 3, 10)
_HOPE = 5.0  # how many times the cost of the terms that it replaces a new ridge function may start behind by
_STARTS = {"exponential": (0.5, -0.5), "logistic": (3.0,)}  # the index's first standard deviations


class Pursuit(Search):
    """Each ridge function adds two inputs after the real ones: its index, and the regression's slope in that.

    The slope times each inner term is a column, so a fit allows for the weights being estimated. And where the search
    finds the slope times another term, that term belongs in the index.
    """

    def __init__(self, dictionary: Dictionary, target: Target) -> None:
        super().__init__(dictionary, target)
        self.ridges: list[Ridge] = []

    def position(self, ridge: int) -> int:
        return len(self.smooth.inputs) + 2 * ridge

    def slope(self, ridge: int) -> Factor:
        return Factor(self.position(ridge) + 1, "line")

    def _own(self, at: int) -> list[Product]:
        ridge = self.ridges[at]
        inner = ridge.inner[ridge.form == "exponential" :]
        return [*ridge.outer(self.position(at)), *(product_of(self.slope(at), *term) for term in inner)]

    @property
    def loss(self) -> float:
        inner = [self._cost_of_weight(ridge, term) for ridge in self.ridges for term in ridge.inner[1:]]
        return super().loss + _COST * len(self.ridges) + sum(inner)

    def may_beat(self, other: Pursuit) -> bool:
        """The more of the other's terms it does without, the more a further search can gain."""
        return self.loss < other.loss + _HOPE * sum(other.cost(term) for term in other.terms if term not in self.terms)

    def beats(self, other: Pursuit) -> bool:
        """An index needs two inputs. No row's gain counts for much, or a curve that reaches an outlier would win."""
        if any(len({factor.position for term in ridge.inner for factor in term}) < 2 for ridge in self.ridges):
            return False
        gains = self.target.misfits(other.fit.predictor) - self.target.misfits(self.fit.predictor)
        excess = np.maximum(np.abs(gains) / other.fit.dispersion - _MOST_OF_A_ROW, 0) @ np.sign(gains)
        return self.loss + max(excess, 0) < other.loss

    def _cost_of_weight(self, ridge: Ridge, term: Product) -> float:
        return max(self.cost(term), _COSTS_OF_WEIGHTS[ridge.form])

    def _parents(self, is_wide: bool) -> list[Product]:
        parents = super()._parents(is_wide)
        for at, ridge in enumerate(self.ridges):
            parents += [product_of(self.slope(at), *term) for term in ridge.inner if len(term) < 2][:20]
        return parents

    def choose(self, candidates: Iterable[Product]) -> None:
        before = self._copy()
        super().choose(candidates)
        for at, ridge in enumerate(before.ridges):
            slope = self.slope(at)
            inside = [term[:-1] for term in self.terms if term[-1] == slope and term[:-1] not in ridge.inner]
            inside = [*filter(self.dictionary.is_spread, inside)]
            self.terms = [term for term in self.terms if term[-1] != slope]
            weights = np.append(ridge.weights, np.zeros(len(inside)))
            self._place(at, replace(ridge, inner=[*ridge.inner, *inside], weights=weights))
        if self.ridges and self.loss > before.loss:  # the columns were only a linearisation
            vars(self).update(vars(before))

    def _copy(self) -> Pursuit:
        found = copy.copy(self)
        found.ridges, found.dictionary = list(self.ridges), self.dictionary.apart()
        return found

    def _remainder(self, terms: Sequence[Product], without: int) -> Remainder:
        others = [term for own in range(len(self.ridges)) if own != without for term in self._own(own)]
        columns, fit = self.dictionary.columns([*self.lines, *others, *terms]), self.fit
        return Remainder(columns, fit.predictor + fit.residuals, fit.weights / fit.dispersion)

    def _place(self, at: int, ridge: Ridge) -> None:
        """Polish a ridge function, drop the inner terms that it does not need, and fit everything again."""
        dictionary, rest = self.dictionary, self._remainder(self.terms, at)
        inner, arms = dictionary.columns(ridge.inner), dictionary.columns(ridge.arms)
        while True:
            ridge, _, needs = polished(ridge, inner, arms, rest, _STEPS if len(inner) < 30 else _STEPS_OF_A_TRIAL)
            excess = needs - [-np.inf, *map(self.cost, ridge.inner[1:])]
            if not (count := min(math.ceil(0.6 * (excess < 0).sum()), len(inner) - 2)):
                break
            kept = np.sort(np.argsort(excess)[count:])
            weights = _projected(ridge.weights @ inner, inner := inner[kept])
            ridge = replace(ridge, inner=[ridge.inner[own] for own in kept], weights=weights)
        if ridge.form == "logistic":  # steps seldom lead from a steep slope to a threshold
            tried = [polished(replace(ridge, weights=ridge.weights * k), inner, arms, rest, _STEPS) for k in _STEEPER]
            ridge = min(tried, key=lambda one: one.loss).ridge
        self.ridges[at : at + 1] = [ridge]
        dictionary.derive(self.position(at), ridge.weights @ inner)
        slopes = dictionary.columns(ridge.outer(self.position(at), is_slope=True))
        dictionary.derive(self.position(at) + 1, ridge.heights @ slopes)
        self.base = dictionary.columns([*self.lines, *(t for own in range(len(self.ridges)) for t in self._own(own))])
        columns = np.concatenate([self.base, self.columns(self.terms)])
        self.fit = WorkingFit(self.target, columns, self.fit.predictor)

    def with_ridge(self, group: frozenset[int]) -> Pursuit | None:
        """With a ridge function of these inputs, which starts as their part of the fit, in place of their products."""
        dictionary, treatments = self.dictionary, set(self.smooth.treatments[:1])
        reads = [{factor.position for factor in term} - treatments for term in self.terms]
        lines = [term for term in self.lines if {factor.position for factor in term} <= group]
        is_inside, is_small = [own <= group for own in reads], len(group) <= _LARGEST_GROUP
        is_read = [term in lines for term in self.lines] + [False] * (len(self.base) - len(self.lines)) + is_inside
        part = (self.fit.coefficients * is_read) @ self.fit.columns
        kept = [
            t for t, inside in zip(self.terms, is_inside, strict=True) if not inside or (not is_small and len(t) == 1)
        ]
        inner = lines + [(power,) for at in sorted(group) for power in dictionary.powers(at)[:1] if is_small]
        factors = [(f,) for term in itertools.compress(self.terms, is_inside) for f in term if f.position in group]
        pairs = [a + b for a, b in itertools.combinations(lines[1:], 2) if a[0].position != b[0].position]
        further: dict[str, Sequence[Product]] = {
            "exponential": factors * is_small,
            "logistic": pairs * (len(group) <= 3),
        }
        most = min(_MOST_INNER, self.target.count / _ROWS_PER_WEIGHT)
        if not 2 < len(inner := [inner[0], *filter(dictionary.is_spread, inner[1:])]) <= most:
            return None
        rest, arms, tried = self._remainder(kept, len(self.ridges)), dictionary.arms, []
        for form, sizes in _STARTS.items():
            own = list(dict.fromkeys([*inner, *filter(dictionary.is_spread, further[form])]))[: int(most)]
            weights = _projected(part - part.mean(), columns := dictionary.columns(own))
            for size in sizes:
                start = Ridge(form, own, weights * size / ((weights @ columns).std() + 1e-12), arms)
                ridge, loss, needs = polished(start, columns, dictionary.columns(arms), rest, _STEPS_OF_A_TRIAL)
                costs = np.minimum(needs[1:], [self._cost_of_weight(ridge, term) for term in own[1:]])
                tried.append((loss + costs.sum(), ridge))
        found = self._copy()
        found.terms = kept
        found._place(len(self.ridges), min(tried, key=lambda pair: pair[0])[1])
        found.choose(self.terms)
        return found

    def groups(self) -> Iterator[frozenset[int]]:
        """Inputs that may share an index: those that the largest interactions link, and then all of them."""
        real = set(range(len(self.smooth.inputs))) - set(self.smooth.treatments[:1])
        sizes = np.abs(self.fit.coefficients[len(self.base) :]) * self.fit.columns[len(self.base) :].std(axis=1)
        links: dict[frozenset[int], float] = {}
        for term, size in zip(self.terms, sizes, strict=True):
            if len(own := frozenset(factor.position for factor in term) & real) > 1:
                links[own] = links.get(own, 0.0) + size
        found: list[frozenset[int]] = []
        for link in sorted(links, key=links.__getitem__, reverse=True):
            touched = [group for group in found if group & link]
            if len(joined := link.union(*touched)) <= _LARGEST_GROUP:
                found = [group for group in found if group not in touched] + [joined]
        found.sort(key=lambda group: -sum(size for link, size in links.items() if link <= group))
        strongest = sorted(links, key=links.__getitem__)[-1:]
        yield from dict.fromkeys([*found[:_MOST_GROUPS], *strongest, frozenset(real)])


def _projected(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    gram = columns @ columns.T
    return np.linalg.solve(gram + np.diag(1e-6 * gram.diagonal() + 1e-9), columns @ values)


def pursued(dictionary: Dictionary, target: Target) -> Pursuit:
    """The best model that is found, with as many ridge functions as pay."""
    best = plain = Pursuit(dictionary, target)
    plain.run(_ROUNDS)
    starts = {group: found for group in plain.groups() if (found := plain.with_ridge(group))}
    hopeful = sorted((group for group in starts if starts[group].may_beat(plain)), key=lambda one: starts[one].loss)
    for group in hopeful[:_MOST_RIDGES]:
        if (found := starts[group] if best is plain else best.with_ridge(group)) and found.may_beat(best):
            found.run(_ROUNDS, best.loss)
            best = found if found.beats(best) else best
    return best
