"""Questions about many variables at once: all marginals, the most probable states, and the chance of the evidence."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import TRUE
from butfor.inference.abduction.conditioning import abduct
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.catalogue import NotListedError, finite_states
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options
from butfor.inference.parts import Effort, size_text
from butfor.inference.planning.engines import BUDGETS, no_exact_answer
from butfor.inference.posing.axes import Axis, arranged, declared_axis, refuse_continuous
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.quantities import presence
from butfor.inference.posing.story import Scene, Story
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.queries import single_world
from butfor.inference.queries.single_world import Plain
from butfor.modeling.worlds.expressions import Expr, Symbol
from butfor.modeling.worlds.likelihood_evidence import divisor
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


def _posed(scene: Scene, exprs: Sequence[Expr]) -> tuple[Problem, list[Axis]]:
    found = [scene.value(expr) for expr in exprs]
    axes = [declared_axis(scene, value, expr) for value, expr in zip(found, exprs, strict=True)]
    problem = pose(scene, [value.term for value in found], list(map(presence, found, exprs)))
    refuse_continuous(problem, exprs)
    return problem, axes


def _posed_marginals(scene: Scene, exprs: Sequence[Expr], budget: Budget) -> list[Table]:
    problem, axes = _posed(scene, exprs)
    marginals, notes = exact.marginals(problem, budget), coupling_notes(scene, problem)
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
        problem, axes = _posed(scene, exprs)
        numbers, log = exact.most_probable(problem, budget)
    except (TooLargeError, NotFiniteError) as error:
        obstacle = f"it needs a table of {size_text(error.cells)}" if isinstance(error, TooLargeError) else error
        remedy = "Name fewer variables and use table(...).most_probable(), which can sample."
        raise ButforError(f"The most probable states cannot be found exactly: {obstacle}.", remedy) from None
    states = {}
    for expr, axis, number in zip(exprs, axes, numbers, strict=True):
        own, (place,) = axis.including(number[None])
        states[str(expr)] = own.shown[place]
    return Assignment(states, log, coupling_notes(scene, problem))


def evidence(structure: SCM, story: Story, options: Options, is_log: bool) -> Estimate:
    name = "log P(evidence)" if is_log else "P(evidence)"

    def exactly(log: float, notes: Sequence[str] = ()) -> Estimate:
        with np.errstate(over="ignore"):
            return Estimate(log if is_log else np.exp(log), 0.0, method="exact", name=name, notes=notes)

    try:
        if (log := single_world.attempt(structure, story, options, Plain.log_evidence)) is not None:
            return exactly(log)
        scene = Scene(structure, story)
        problem = pose(scene, [])
        divided = sum(math.log(divisor(event)) for event, _ in scene.worlds.likelihoods)
        if abduct([], scene.events, []).solved or not all(weight.order.always(0) for weight in problem.weights):
            raise ButforError(
                "The evidence gives a continuous quantity one exact value, so it has a density and no probability.",
                "Observe an interval, as in abs(y - 2) < 0.01.",
            )
        notes = coupling_notes(scene, Problem(problem.conditions))
        if options.method != "sample":
            return exactly(exact.log_evidence(problem, BUDGETS[options.method]) + divided, notes)
    except ImpossibleEvidenceError:
        return exactly(-math.inf)
    except (TooLargeError, NotFiniteError) as error:
        if options.method == "exact":
            raise no_exact_answer(error) from None
    from butfor.inference.planning import particles, single
    from butfor.inference.sampling.marginal_likelihood import marginal_likelihood
    from butfor.inference.sampling.runs import USUAL_SAMPLES
    from butfor.inference.sampling.stopping import STOPPED_SHORT

    if options.method == "auto" and not problem.weights:
        holds = ops.all_of(reduce_all("all", condition) for condition in problem.conditions)
        checks = tuple(check.under(holds) for check in problem.checks)
        if chance := single.closed_form(Problem((holds,), checks=checks), Effort(options)):
            return exactly(math.log(chance) + divided, notes)
    try:
        precision, unit = options.precision, None if is_log else divided
        found = particles.single(problem, precision.seed, lambda own: own.marginal_likelihood(precision, unit))
        found = found or marginal_likelihood(problem, Effort(options), unit)
    except ImpossibleEvidenceError as failure:
        if not failure.is_sampled:
            return exactly(-math.inf)
        if is_log:
            raise
        return Estimate(0.0, 2 / USUAL_SAMPLES, method="sample", name=name, samples=USUAL_SAMPLES, notes=notes)
    value = found.log + divided if is_log else np.exp(found.log + divided)
    stderr, notes = found.error * (1.0 if is_log else value), notes + (STOPPED_SHORT,) * found.is_short
    return Estimate(value, stderr, method=found.method, name=name, samples=found.samples, notes=notes)
