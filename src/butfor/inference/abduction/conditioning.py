"""Turns evidence into a `Problem`. An equality is solved for the draw that it observes; the rest stay conditions."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from butfor.core.scm import Check, Covariate
from butfor.core.terms import elements, ops
from butfor.core.terms.arrays import Reduce
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known, reads_masks
from butfor.core.terms.layout import Concatenate, Movement, broadcast
from butfor.core.terms.noise_terms import Chance, Noise, ObservedAs
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, INT, ROW, Term, leaves, walk
from butfor.inference.abduction import path_evidence
from butfor.inference.abduction.discrete import as_count, observed_draw, split_at_missing
from butfor.inference.abduction.equalities import Solver, UnsolvableError
from butfor.inference.abduction.equivalent_forms import as_one_branch
from butfor.inference.abduction.masks import excused, masked_draw
from butfor.inference.abduction.several_solutions import Selection, select
from butfor.inference.abduction.sightings import solvable
from butfor.inference.abduction.step_functions import as_interval, as_known_interval
from butfor.inference.problem import ImpossibleEvidenceError, InfiniteDensityError, Problem, UndecidedError, Weight
from butfor.utils.errors import ButforError

_MOST_SELECTIONS = 1000  # among solutions, each of which makes its equality be solved again


@dataclass(frozen=True)
class Event:
    term: Term
    text: str


@dataclass
class Abduction:
    problem: Problem
    solved: list[tuple[Noise, Chance]] = field(default_factory=list)  # the draws that an equality has fixed
    point_masses: list[Term] = field(default_factory=list)  # for each equality of varying order, where that is 0


def abduct(
    outputs: Sequence[Term], events: Sequence[Event], checks: Sequence[Check], facts: Mapping[Term, Term] | None = None
) -> Abduction:
    """With `facts`, which may be empty, it raises `UndecidedError` where rows that differ need different problems."""
    prior = Problem(tuple(outputs), tuple(event.term for event in events), (), tuple(checks))
    texts = tuple(event.text for event in events)
    if not events:
        return Abduction(settled(prior))
    for may_select in (False, True):  # one solution is far cheaper than a sum over several
        for form in _forms(prior):
            try:
                return _abduct(form, texts, facts, may_select)
            except UnsolvedEventError as error:
                text = error.args[0]
    raise ButforError(
        f"The evidence `{text}` is an equality that cannot be solved for a continuous cause: none that is still free "
        "enters it just once, through operations that can be undone.",
        "Observe an interval, as in abs(y - 2) < 0.01, or give the measurement its noise: bf.Normal(y, 0.01).",
    )


def path_forms(prior: Problem) -> Iterator[Problem]:
    """Forms of a problem in which evidence on a path is taken step by step, best first."""
    return path_evidence.forms(prior, conjuncts, of_one_step)


def guided_form(prior: Problem) -> Problem | None:
    """The one in which every loop meets its evidence at each step, if it can."""
    return path_evidence.guided_form(prior, leaves(prior.conditions, Loop), conjuncts, of_one_step)


def of_one_step(outputs: list[Term], conditions: list[Term], facts: Mapping[Term, Term] | None) -> Problem:
    return abduct(outputs, [Event(condition, "") for condition in conditions], [], facts).problem


def _forms(prior: Problem) -> Iterator[Problem]:
    """The same problem, taken further and further apart."""
    for form in path_forms(prior):
        yield form
    if elements.is_small(form.terms):
        yield form.transformed(functools.partial(elements.split, spread_too=True))


class UnsolvedEventError(Exception):
    pass


def conjuncts(event: Term) -> Iterator[Term]:
    """Conditions that all hold exactly when every element of the event does."""
    waiting = [event]
    while waiting:
        term = waiting.pop()
        inner = term.args[0] if term.op is ops.not_ else None
        if (
            term.op is ops.and_
            or isinstance(term.op, Concatenate)
            or (isinstance(term.op, Reduce) and term.op.name == "all")
        ):
            waiting += term.args[::-1]
        elif isinstance(term.op, Movement) and term.size >= term.args[0].size and _uses_all(term):
            waiting.append(term.args[0])
        elif inner and inner.op is ops.or_:
            waiting += [ops.not_(arg) for arg in inner.args[::-1]]
        elif inner and inner.op is ops.ne:
            waiting.append(ops.eq(*inner.args))
        elif inner and isinstance(inner.op, Reduce) and inner.op.name == "any":
            waiting.append(ops.not_(inner.args[0]))
        elif not term.always(True):
            yield term


def _uses_all(term: Term) -> bool:
    assert isinstance(term.op, Movement)
    return len(np.unique(term.op.sources(term.args[0].shape))) == term.args[0].size


def _abduct(prior: Problem, texts: tuple[str, ...], facts: Mapping[Term, Term] | None, may_select: bool) -> Abduction:
    rewriter, evidence = _absorbed(prior.conditions, texts, None if facts is None else tuple(facts.items()), may_select)
    resolve, weights = rewriter.reader(), evidence.problem.weights
    known = replace(evidence.problem, outputs=prior.outputs, weights=(*prior.weights, *weights), checks=prior.checks)
    problem = settled(known.transformed(lambda terms: [resolve(term) for term in terms]))
    varying = zip(weights, evidence.point_masses, strict=True)
    point_masses = [resolve(point_mass) for weight, point_mass in varying if resolve(weight.order).value is None]
    return Abduction(problem, list(evidence.solved), point_masses)


def absorb(
    events: tuple[Term, ...], texts: tuple[str, ...], facts: tuple[tuple[Term, Term], ...] | None, may_select: bool
) -> tuple[Rewriter, Abduction]:
    """What the evidence says of the noise, and what is left of it."""
    rewriter = Rewriter()
    solver = Solver(rewriter, None if facts is None else dict(facts))
    for decided, value in facts or ():
        rewriter.bind(decided, value)
    solved: list[tuple[Noise, Chance]] = []
    conditions: list[Term] = []
    unsolved: dict[Term, str] = {}
    weights: list[Weight] = []
    point_masses: list[Term] = []
    queue: list[tuple[tuple[int, int], int, Term, str]] = []
    selections: list[tuple[Selection, str]] = []
    counter = itertools.count()

    def push(event: Term, text: str) -> None:
        # Causes come before effects, so that each equality meets the others' values and not their noise.
        for term in conjuncts(event):
            turn = (-2, 0) if _supplies(term) else rewriter.lateness(term)
            heapq.heappush(queue, (turn, next(counter), term, text))

    for event, text in zip(events, texts, strict=True):
        push(event, text)
    agreed = 0
    while queue or agreed < len(selections):
        if not queue:  # last, as their tests are of what the equalities fix
            (selection, text), agreed = selections[agreed], agreed + 1
            if (agreement := selection.agreement(solver)) is None:
                raise UnsolvedEventError(text)
            push(agreement, text)
            continue
        _, _, written, text = heapq.heappop(queue)
        term = rewriter.resolve(written)
        if [term] != list(conjuncts(term)):
            push(term, text)
        elif _supplies(term):
            covariate, value = term.args[0], term.args[1]
            rewriter.bind(covariate, broadcast(ops.cast(value, covariate.dtype), covariate.shape))
        elif solver.is_equality(term):
            try:
                solution = solver.solve(*term.args)
            except UnsolvableError:
                _ask_of_branches(solver, term)
                if (
                    not may_select
                    or len(selections) == _MOST_SELECTIONS
                    or not (chosen := select(term, solver, len(selections)))
                ):
                    raise UnsolvedEventError(text) from None
                push(term, text)
                selections.append((chosen, text))
                continue
            solved += solution.solved
            if solution.weight:
                weights.append(solution.weight)
                point_masses.append(solution.point_mass)
            push(solution.requirement, text)
        elif (equality := solvable(term)) is not term:
            push(equality, text)
        elif (masked := excused(term)) and reads_masks(masked[:1]) and (weight := masked_draw(*masked, rewriter)):
            weights.append(weight)
            point_masses.append(FALSE)
        elif parts := split_at_missing(term):
            for whole, parted in parts.items():
                rewriter.bind(whole, parted)
            push(term, text)
        elif found := observed_draw(term):
            draw, value = found
            conditions.append(ObservedAs(draw.op)(*draw.args, value))  # type: ignore[arg-type]
            rewriter.bind(draw, value)
        elif interval := as_interval(term) or as_known_interval(term, solver.is_continuous):
            push(interval, text)
        elif simpler := as_one_branch(term) or as_count(term, rewriter):
            push(simpler, text)
        else:
            _ask_of_value(solver, term)
            conditions.append(term)
            unsolved[term] = text
    for term, text in unsolved.items():
        # Such as (y == 1) | (y == 3): a sampler would come near each value, but not weigh them by their densities.
        if solver.has_no_mass(rewriter.resolve(term)):
            raise UnsolvedEventError(text)
    constants = tuple(selection.weight for selection, _ in selections)
    return rewriter, Abduction(Problem((), tuple(conditions), tuple(weights), (), constants), solved, point_masses)


_absorbed = functools.lru_cache(maxsize=8)(absorb)  # equal terms are one object, so it is never stale


def _ask_of_branches(solver: Solver, equality: Term) -> None:
    """An equality that has no solution for all rows at once may have one in each branch that their cells pick."""
    solver.ask(term.args[0] for term in walk([equality], is_known) if term.op is ops.where)


def _ask_of_value(solver: Solver, condition: Term) -> None:
    """What a discrete quantity's value says of its noise can depend on that value, as in `(x > 0) == cell`."""
    if solver.facts is None or condition.op not in (ops.eq, ops.close) or condition.shape:
        return
    for term, value in (condition.args, condition.args[::-1]):
        is_sum = term.dtype == INT and term.op in (ops.add, ops.sub)  # which the sampler solves for any value
        if value.varies == ROW and not is_known(term) and not is_sum:
            raise UndecidedError(value)


def _supplies(term: Term) -> bool:
    """Whether a condition gives a covariate its value."""
    return term.op in (ops.eq, ops.close) and isinstance(term.args[0].op, Covariate) and is_known(term.args[1])


def settled(problem: Problem) -> Problem:
    """The problem without what has become constant, which either holds or raises."""
    conditions = dict.fromkeys(term for condition in problem.conditions for term in conjuncts(condition))
    checks = tuple(check for check in problem.checks if check.failed is not FALSE)
    for check in checks:
        if check.failed.value is not None and check.shown.value is not None:
            raise check.error(check.shown.value)
    if any(term.value is not None for term in conditions) or any(w.log.always(-np.inf) for w in problem.weights):
        raise ImpossibleEvidenceError
    if any(ops.lt(w.log, np.inf) is FALSE for w in problem.weights):
        raise InfiniteDensityError
    weights = tuple(w for w in problem.weights if w.log.value is None or w.order.value is None)
    constants = tuple(w for w in problem.weights if w.log.value is not None and w.order.value is not None)
    return Problem(problem.outputs, tuple(conditions), weights, checks, (*problem.constants, *constants))
