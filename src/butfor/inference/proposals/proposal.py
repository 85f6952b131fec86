"""A problem as one weighted program of independent standard normal noise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from butfor.core.families import UNIFORM
from butfor.core.scm import Check
from butfor.core.terms import elements, ops
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Take
from butfor.core.terms.noise_terms import (
    Chance,
    Draw,
    LogDensity,
    Pick,
    copies,
    cut,
    noise_of,
    noises,
    observation,
    race,
)
from butfor.core.terms.program import evaluate
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FLOAT, Term, walk
from butfor.inference.abduction.conditioning import conjuncts
from butfor.inference.abduction.truncation import narrow
from butfor.inference.abduction.weights import Likelihood, product
from butfor.inference.passes import marginalization
from butfor.inference.passes.intervals import Interval, interval_of
from butfor.inference.passes.sum_conditioning import condition_sum, joined
from butfor.inference.problem import InfiniteDensityError, Problem, Weight
from butfor.utils.errors import ButforError

_MOST_ELEMENTS = 5000  # each becomes a term of its own, which Python must visit


@dataclass(frozen=True)
class Proposal:
    outputs: tuple[Term, ...]
    weight: Likelihood
    checks: tuple[Check, ...]
    modes: int = 0  # that it has been adapted to

    @property
    def terms(self) -> list[Term]:
        return [*self.outputs, *self.weight, *(term for check in self.checks for term in check.terms)]

    def transformed(self, change: Callable[[list[Term]], Sequence[Term]]) -> Proposal:
        new = iter(change(self.terms))
        outputs, weight = tuple(next(new) for _ in self.outputs), Likelihood(*(next(new) for _ in self.weight))
        return Proposal(outputs, weight, tuple(check.over(next(new), next(new)) for check in self.checks), self.modes)

    @property
    def failed(self) -> Term:
        return ops.any_of(check.failed for check in self.checks)

    @cached_property
    def sources(self) -> list[Term]:
        return noises(self.terms)

    def error_in(self, noise: np.ndarray) -> ButforError | None:
        """What is wrong with the first of these units that the evidence allows, if any has a fault."""
        failed, logs = self._computed([self.failed, self.weight.log], noise)
        wrong = (failed & (logs != -np.inf)) | ~(logs < np.inf)
        return self._error_at(noise[:, [wrong.argmax()]]) if wrong.any() else None

    def blame_checks(self, seed: int) -> None:
        """When no unit fits the evidence, an invalid distribution is the likelier cause, if every unit has one."""
        noise = np.random.default_rng(seed).standard_normal((sum(source.size for source in self.sources), 64))
        if self._computed([self.failed], noise)[0].all():
            raise self._error_at(noise[:, :1])

    def _error_at(self, noise: np.ndarray) -> ButforError:
        results = self._computed([term for check in self.checks for term in check.terms], noise)
        for check, failed, shown in zip(self.checks, results[::2], results[1::2], strict=True):
            if failed[0]:
                return check.error(shown[0])
        return InfiniteDensityError()

    def _computed(self, terms: list[Term], noise: np.ndarray) -> list[np.ndarray]:
        sources = self.sources
        return evaluate(terms, dict(zip(sources, cut(noise, [source.shape for source in sources]), strict=True)))


def propose(problem: Problem, boost: bool, is_loose: bool = False) -> Proposal:
    """If it `is_loose`, the range of a reading with several causes truncates none of them, so any can be solved for."""
    if _gains_from_splitting(problem):
        problem = problem.transformed(elements.split)
    problem = problem.transformed(_without_needless_races)
    rewriter = Rewriter()
    factors = [factor for weight in problem.weights for factor in _factors(weight)]
    conditions = joined([term for whole in problem.conditions for term in conjuncts(whole)])
    read = set(walk(weight.log for weight in problem.weights)) if is_loose else set()
    windows = _windows(conditions) if is_loose else []
    for condition in sorted(conditions, key=lambda term: (rewriter.lateness(term), not observation(term))):
        resolved = rewriter.resolve(condition)
        if is_loose and _is_left_whole(condition, read | {window.quantity for window in windows if len(windows) == 1}):
            factors.append(Likelihood.of_condition(resolved))
        else:
            factors.append(condition_sum(resolved, rewriter) or narrow(resolved, rewriter))
    for quantity, low, high, _ in windows:  # it is 0 wherever the conditions hold
        factors.append(Likelihood(LogDensity(Draw(UNIFORM))(ops.div(ops.sub(quantity, low), ops.sub(high, low)))))
    factors = [Likelihood(*map(rewriter.resolve, factor)) for factor in factors]
    factors = marginalization.sum_out(factors, rewriter)
    if boost:
        factors += marginalization.boost([rewriter.resolve(term) for term in problem.outputs], factors, rewriter)
    checks = tuple(check.over(*map(rewriter.resolve, check.terms)) for check in problem.checks)
    weight = Likelihood(*map(rewriter.resolve, product(factors)))
    return Proposal(tuple(map(rewriter.resolve, problem.outputs)), weight, checks)


def _is_left_whole(condition: Term, read: set[Term]) -> bool:
    found = interval_of(condition, is_known)
    return bool(found and found.quantity in read and (found.quantity.dtype == FLOAT or len(noises([condition])) > 1))


def _windows(conditions: Sequence[Term]) -> list[Interval]:
    """The quantities that are seen to lie between two ends, each of which is a reading with a uniform error."""
    found: dict[Term, Interval] = {}
    for one in (interval_of(condition, is_known) for condition in conditions):
        if one and one.is_inside and one.quantity.dtype == FLOAT and not any(term.shape for term in one[:3]):
            other = found.get(one.quantity, one)
            found[one.quantity] = one._replace(
                low=ops.maximum(one.low, other.low), high=ops.minimum(one.high, other.high)
            )
    # An end that rests on a row's cells may be infinite, or meet the other.
    widths = [ops.sub(one.high, one.low).value for one in found.values()]
    return [one for one, width in zip(found.values(), widths, strict=True) if width is not None and 0 < width < np.inf]


def _factors(weight: Weight) -> list[Likelihood]:
    """The weight as separate factors, so that each latent draw is summed out of only its own."""
    if weight.order.value is None:
        return [Likelihood.of_density(weight.log, weight.order)]
    parts, waiting = [], [weight.log]
    while waiting:
        term = waiting.pop()
        if term.op is ops.add or term.op is ops.add_logs:
            waiting += term.args
        else:
            parts.append(Likelihood.of_density(term))
    return parts


def _gains_from_splitting(problem: Problem) -> bool:
    """Whether evidence rests on an array of latent finite draws, or narrows only part of an array."""
    latent = any(term.shape and isinstance(term.op, Chance) and term.op.discrete for term in walk(problem.evidence))
    partial = any(isinstance(arg.op, Take) for condition in problem.conditions for arg in condition.args)
    return (latent or partial) and elements.can_split(problem.terms, _MOST_ELEMENTS)


def _without_needless_races(roots: list[Term]) -> list[Term]:
    """The coupling of a draw with no other copy does not matter, and the ordered one needs less noise."""
    lone = {
        draw: source
        for source, (draw, *others) in copies(walk(roots)).items()
        if not others and draw.op == Pick(ordered=False) and source.op == race
    }
    if not lone:
        return roots
    readers = Counter(arg for term in walk(roots) for arg in term.args)
    lone = {draw: source for draw, source in lone.items() if readers[source] == 1}
    done: dict[Term, Term] = {}
    for term in walk(roots):
        args = tuple(done[arg] for arg in term.args)
        if term in lone:
            done[term] = Pick(ordered=True)(replace(noise_of(lone[term].args[0]), shape=term.shape)(), args[1])
        else:
            done[term] = term.with_args(args)
    return [done[root] for root in roots]
