"""Questions about many variables at once: all marginals, the most probable states, and the chance of the evidence."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms.layout import take
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import TRUE
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.catalogue import NotListedError, finite_states
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options
from butfor.inference.parts import size_text
from butfor.inference.planning import chain_engine
from butfor.inference.planning.engines import BUDGETS
from butfor.inference.posing.axes import Axis, arranged, declared_axis, refuse_continuous
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.quantities import presence
from butfor.inference.posing.story import Scene, Story
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.queries import most_probable_paths, single_world
from butfor.inference.queries.single_world import Plain
from butfor.modeling.worlds.expressions import Expr, Symbol
from butfor.results import Assignment, Estimate, Table
from butfor.utils.errors import ButforError

_ONE_QUESTION = 400_000  # the cells that a pass could cover in the time of a question about one variable


def finite_variables(structure: SCM, supplied: Collection[str] = ()) -> list[Expr]:
    """The variables that every unit has, each with one of finitely many states. Covariates must be `supplied`."""
    with_values = [v for v in structure.variables.values() if v.role in ("sample", "define") or v.name in supplied]
    own = [variable for variable in with_values if variable.reached is TRUE]
    found: list[Expr] = [Symbol(variable.name) for variable in own if finite_states(structure, variable.name)]
    if not found:
        raise ButforError(f"The model {structure.name!r} has no finite variable.", "Use `mean` or `draw`.")
    return found


def marginals(
    structure: SCM, story: Story, exprs: Sequence[Expr], options: Options, singly: Callable[[Expr], Table]
) -> Sequence[Table]:
    """One pass, unless the variables together tie up so much of the model that a question for each is quicker."""
    if options.method != "sample":
        most = BUDGETS[options.method]
        budget = Budget(most.cells // 4, min(most.work, _ONE_QUESTION * len(exprs)))
        with contextlib.suppress(TooLargeError, NotFiniteError):
            try:
                return Plain(structure, story, budget).marginals(exprs)
            except NotListedError:
                return _posed_marginals(Scene(structure, story), exprs, budget)
    return [singly(expr) for expr in exprs]


def _posed(scene: Scene, exprs: Sequence[Expr], of_arrays: bool = False) -> tuple[Problem, list[Axis]]:
    found = [scene.value(expr) for expr in exprs]
    shown = [replace(value, term=take(value.term, 0)) if of_arrays and value.term.shape else value for value in found]
    axes = [declared_axis(scene, value, expr) for value, expr in zip(shown, exprs, strict=True)]
    problem = pose(scene, [value.term for value in found], list(map(presence, found, exprs)))
    refuse_continuous(problem, exprs)
    return problem, axes


def _posed_marginals(scene: Scene, exprs: Sequence[Expr], budget: Budget) -> list[Table]:
    problem, axes = _posed(scene, exprs)
    marginals, notes = exact.marginals(chain_engine.simplified(problem), budget), coupling_notes(scene, problem)
    found = []
    for expr, axis, (numbers, logs) in zip(exprs, axes, marginals, strict=True):
        (own,), values = arranged([axis], [numbers], logs, 1)
        found.append(Table([str(expr)], [own.shown], values, 0.0, method="exact", notes=notes))
    return found


def most_probable(structure: SCM, story: Story, exprs: Sequence[Expr]) -> Assignment:
    budget = BUDGETS["exact"]
    try:
        with contextlib.suppress(NotListedError):
            return Plain(structure, story, budget).most_probable(exprs)
        scene = Scene(structure, story)
        problem, axes = _posed(scene, exprs, of_arrays=True)
        numbers, log = most_probable_paths.most_probable(problem, budget)
    except (TooLargeError, NotFiniteError) as error:
        if any(variable.process for variable in structure.variables.values()):
            from butfor.modeling.dynamics.markov_chain import looped  # which imports JAX

            if (whole := looped(structure)) is not structure:  # a short process, which has been unrolled
                return most_probable(whole, story, exprs)
        obstacle = f"it needs a table of {size_text(error.cells)}" if isinstance(error, TooLargeError) else error
        remedy = "Name fewer variables and use table(...).most_probable(), which can sample."
        if any(getattr(structure.variables.get(str(expr)), "process", None) for expr in exprs):
            remedy = "Name every hidden state of the process and nothing else, and fix its other causes with `given`."
        raise ButforError(f"The most probable states cannot be found exactly: {obstacle}.", remedy) from None
    states = {}
    for expr, axis, number in zip(exprs, axes, numbers, strict=True):
        if number.shape:
            states[str(expr)] = np.fromiter(axis.labels, object)[number.astype(int)] if axis.labels else number
        else:
            own, (place,) = axis.including(number[None])
            states[str(expr)] = own.shown[place]
    return Assignment(states, log, coupling_notes(scene, problem))


def evidence(structure: SCM, story: Story, options: Options, is_log: bool) -> Estimate | None:
    """The chance of evidence in one world of a finite model. Any other has to be posed."""
    try:
        if (log := single_world.attempt(structure, story, options, Plain.log_evidence)) is None:
            return None
    except ImpossibleEvidenceError:
        log = -math.inf
    with np.errstate(over="ignore"):
        return Estimate(log if is_log else np.exp(log), 0.0, method="exact", name="log " * is_log + "P(evidence)")
