"""Chooses how to bound a question, and poses the probabilities of causation (Pearl, 1999)."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.analysis.bounds.cells import tabulate
from butfor.analysis.bounds.frechet import extremes
from butfor.analysis.bounds.linear_programs import Programs
from butfor.analysis.bounds.ranges import Bounds, Causation
from butfor.analysis.bounds.response_functions import UnboundedError, coupled, marked
from butfor.core.scm import SCM
from butfor.core.terms import linear, ops
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import BOOL, TRUE, Term
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options
from butfor.inference.parts import GROUPS
from butfor.inference.planning.engines import not_exact
from butfor.inference.planning.one_by_one import reseeded
from butfor.inference.planning.solution import Average
from butfor.inference.posing.pose import MissingCovariateError
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Deferred, Done, Given, Scene, Story
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.inference.queries import means
from butfor.inference.queries.row_by_row import each_draw, each_row, from_training_rows
from butfor.modeling.worlds import values
from butfor.modeling.worlds.expressions import Expr, Operation, Symbol, read_step, throughout
from butfor.modeling.worlds.values import Value
from butfor.results import Estimate
from butfor.results.indexed import Indexed
from butfor.results.per_row import EachRow
from butfor.utils.errors import ButforError, listing
from butfor.utils.progress import Progress

_DRAWS = 128  # of the parameters, each of which has linear programs of its own


def bounds(query: Query, expr: Expr, options: Options) -> Bounds | EachRow[Bounds]:
    if query.units:
        return each_row(query, lambda row: _of_one_unit(row, expr, options), f"Bounds on {expr}", options)
    return _of_one_unit(query, expr, options)


def _of_one_unit(query: Query, expr: Expr, options: Options) -> Bounds:
    """Under a posterior, each end is the average of those under draws of the parameters."""
    if not query.posterior:
        return _under_known_distributions(query.prior, query.story, expr, options)
    if options.method == "exact":
        raise not_exact()
    try:
        found = _under_each_draw(query, (), expr, options)
    except MissingCovariateError:
        if not (start := from_training_rows(query, expr)):
            raise
        found = _under_each_draw(query, start, expr, options)
    low, high, estimate = (
        _averaged([getattr(one, part) for one in found], query.notes) for part in ("low", "high", "estimate")
    )
    if (atol := options.precision.atol) and (error := max(low.stderr, high.stderr)) > atol:
        problem = f"A standard error of {atol:g} is out of reach: it is {error:.2g} with {len(found)} draws."
        raise ButforError(problem, "Give `samples`, the number of draws of the parameters, in place of `atol`.")
    names = dict.fromkeys(name for one in found for name in one.coupled)
    return Bounds(low, high, estimate, tuple(names), all(one.sharp for one in found))


def _under_each_draw(query: Query, start: Story, expr: Expr, options: Options) -> list[Bounds]:
    stories, found = each_draw(query, expr, options.precision.samples or _DRAWS), []
    own = replace(options, precision=replace(options.precision, samples=None))
    with Progress("Draws of the parameters", len(stories)) as bar:
        for number, story in enumerate(stories):
            found.append(_under_known_distributions(query.prior, (*start, *story), expr, reseeded(own, number)))
            bar.advance()
    return found


def _averaged(estimates: list[Estimate], notes: tuple[str, ...]) -> Indexed:
    average = Average.of_draws(np.array([[one.value] for one in estimates]), min(GROUPS, max(len(estimates), 2)))
    return Indexed(
        average.value[0],
        np.hypot(average.stderr[0], estimates[0].stderr if len(estimates) == 1 else 0.0),
        spread=average.spread,
        method="posterior",
        name=estimates[0].name,
        samples=len(estimates),
        notes=(*notes, *estimates[0].notes),
    )


def _under_known_distributions(structure: SCM, story: Story, expr: Expr, options: Options) -> Bounds:
    with_marks = marked(structure)
    query, scene = Query(structure, story, None), Scene(with_marks, story)
    value = scene.value(expr)
    if value.term.shape:
        raise ButforError(f"`{expr}` is an array, and bounds are for one number.", f"Index it: {expr}[0].")
    estimate = (means.prob if value.term.dtype == BOOL else means.mean)(query, expr, options)
    if all(_is_free(Scene(with_marks, story), part) for part in _summands(expr)):
        return Bounds(estimate, estimate, estimate, (), sharp=True)
    quantity, evidence = _quantity(value, expr), [event.term for event in scene.events]
    copies = coupled(scene, [quantity, *evidence])
    if not copies:  # they have cancelled
        return Bounds(estimate, estimate, estimate, (), sharp=True)
    obstacle: Exception | None = None
    if options.method != "sample":
        try:
            return _by_programs(structure, scene, copies, quantity, estimate)
        except (NotFiniteError, TooLargeError) as error:
            obstacle = error
    (plain := query.sketch()).value(expr)
    if len(copies) == 1 and (ends := extremes(plain, next(iter(copies.values())), quantity, evidence)):
        low, high = (
            means.mean(
                query, Deferred(f"the {side} bound of {expr}", functools.partial(_in_worlds_of, expr, term)), options
            )
            for side, term in (("lower", ends.low), ("upper", ends.high))
        )
        return Bounds(low, high, estimate, tuple(copies), ends.is_sharp)
    raise _refusal(list(copies), obstacle)


def _in_worlds_of(expr: Expr, term: Term, scene: Scene) -> Value:
    scene.value(expr)  # the scene then knows of the worlds that the term reads
    return Value(term)


def _quantity(value: Value, expr: Expr) -> Term:
    """NaN marks a unit that has no value, as one may under another coupling."""
    number = values.number(value, expr)
    return number if value.exists is TRUE else ops.where(value.exists, number, np.nan)


def _summands(expr: Expr) -> list[Expr]:
    found, waiting = [], [expr]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Operation) and part.name in ("add", "sub", "neg"):
            waiting += part.operands
        else:
            found.append(part)
    return found


def _is_free(scene: Scene, expr: Expr) -> bool:
    """Whether no coupling moves the mean. Copies that meet only in a sum do not count."""
    evidence = [event.term for event in scene.events]
    return not any(coupled(scene, [part, *evidence]) for part in linear.parts(_quantity(scene.value(expr), expr)))


def _by_programs(
    structure: SCM, scene: Scene, copies: dict[str, list[Term]], quantity: Term, estimate: Estimate
) -> Bounds:
    cells = tabulate(structure, copies, quantity, scene.events)
    if not len(cells.values) or not np.isfinite(cells.values).all():
        raise UnboundedError(
            f"under some couplings `{estimate.name}` is absent or not a number for some units",
            "Give those units a value with bf.where.",
        )
    programs = Programs(cells)
    (least, low_is_sharp), (most, high_is_sharp) = programs.greatest(-cells.values), programs.greatest(cells.values)
    low = Estimate(0.0 - least, 0.0, method="exact", name=f"the lower bound of {estimate.name}")
    high = Estimate(most, 0.0, method="exact", name=f"the upper bound of {estimate.name}")
    return Bounds(low, high, estimate, tuple(copies), low_is_sharp and high_is_sharp)


def _refusal(names: list[str], obstacle: Exception | None) -> ButforError:
    rests = f"the answer rests on the coupling of {listing(names, 6)}"
    if obstacle is None:
        return UnboundedError(f"{rests}, which takes a linear program and not samples", 'Use method="auto".')
    if isinstance(obstacle, TooLargeError):
        remedy = "Hold some of them with `do`, or ask about an outcome nearer to the intervention."
        return UnboundedError(f"{rests}, which can be coupled in too many ways", remedy)
    return UnboundedError(f"{rests}, while {obstacle}", "Fix that variable with `given` or `do`, or make it finite.")


def causation(
    query: Query, cause: Expr, outcome: Expr, contrast: Any, options: Options
) -> Causation | EachRow[Causation]:
    if not isinstance(cause, Symbol):
        raise ButforError(f"The cause `{cause}` is not a variable.", "Give its name, and its values in `contrast`.")
    if contrast is None and query.prior.states(str(cause)) != (0, 1):
        raise ButforError(f"{str(cause)!r} is not 0 or 1.", "Give contrast=(without the cause, with it).")
    contrast = (0, 1) if contrast is None else contrast
    if not isinstance(contrast, tuple | list) or len(contrast) != 2 or np.array_equal(*contrast):
        raise ButforError(f"contrast={contrast!r} is not two values.", "Give (without the cause, with it).")
    off, on = contrast
    holds = throughout(outcome)

    title = f"{cause}={on!r}, rather than {off!r}, as a cause of {outcome}"

    def among(unit: Query, seen: Any, event: Expr, supposed: Any) -> Bounds | None:
        told = (*unit.story, Given((cause == seen, event)), Done(read_step(({cause: supposed},), {})))
        try:
            return _of_one_unit(replace(unit, story=told), ~event, options)
        except ImpossibleEvidenceError:
            return None

    def ask(unit: Query) -> Causation:
        both = _of_one_unit(unit, holds.do({cause: on}) & ~holds.do({cause: off}), options)
        return Causation(title, among(unit, on, holds, off), among(unit, off, ~holds, on), both)

    return each_row(query, ask, title, options) if query.units else ask(query)
