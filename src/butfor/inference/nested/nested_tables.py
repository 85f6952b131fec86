"""The exact answer to one shape of nested question, for all values of its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.distributions import Equation, Site
from butfor.core.scm import SCM, Check, Variable
from butfor.core.terms import ops
from butfor.core.terms.noise_terms import noises, owner
from butfor.core.terms.tabulation import TooLargeError, merge_close
from butfor.core.terms.term import Term, constant, leaves
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.nested.differentiable_elimination import FAILS, IMPOSSIBLE, summed
from butfor.inference.nested.shapes import Argument, Shape, Sight
from butfor.inference.nested.symbolic_factors import ContinuousInput
from butfor.inference.parts import size_text
from butfor.inference.planning.engines import BUDGETS
from butfor.inference.posing.axes import Axis, declared_axis
from butfor.inference.posing.cache import kept
from butfor.inference.posing.pose import pose
from butfor.inference.posing.quantities import presence
from butfor.inference.posing.story import Done, Given, Scene
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.modeling.worlds import values
from butfor.modeling.worlds.expressions import Expr, Symbol
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError


@dataclass(frozen=True)
class Tabled:
    """`term` has an axis for each condition, then each outcome or the quantity's own, then a last of length 2.

    That holds the number, and 0 or why there is none.
    """

    term: Term
    conditions: list[Axis]
    outcomes: list[Axis]
    inputs: list[Term]
    checks: tuple[Check, ...]


_MOST_CELLS = 20_000_000  # in any table, each of which a compiled model holds as a constant


def tabled(shape: Shape, kind: str, by: int) -> Tabled:
    try:
        return kept(shape.structure, "nested", (shape.key, kind, by), lambda: _of_shape(shape, kind, by))
    except NotFiniteError as error:
        remedy = "A question inside a model is exact. Put the asked model's variables on a grid, or ask it outside."
        raise ButforError(f"This question of {shape.structure.name!r} has no exact answer: {error}.", remedy) from None
    except TooLargeError as error:
        raise ButforError(f"This question needs a table of {size_text(error.cells)}.", "Ask a smaller one.") from None


def _variable(argument: Argument, rank: int) -> Variable:
    name, domain = argument.name, argument.domain
    if argument.is_axis and domain.states:
        chances = constant(np.full(len(domain.states), 1 / len(domain.states)))
        return Variable(name, "sample", domain, Equation(Site(name, rank, domain)).finite(domain.states, chances))
    return Variable(name, "define", domain, ContinuousInput(name, domain.shape, domain.dtype)())


def _of_shape(shape: Shape, kind: str, by: int) -> Tabled:
    added = [_variable(argument, rank) for rank, argument in enumerate(shape.arguments, -len(shape.arguments) - 1)]
    structure = SCM(shape.structure.name, [*added, *shape.structure.variables.values()])
    scene = Scene(structure, shape.story)
    sides = [(scene.value(Symbol(a.name)), Symbol(a.name)) for a in shape.arguments if a.is_axis]
    sights = [(_seen(scene, shape, sight), sight.symbol) for sight in shape.sights]
    inputs = [variable.mechanism for variable, a in zip(added, shape.arguments, strict=True) if not a.is_axis]
    kind = "table" if shape.outcome else kind
    return tabulate(scene, [*sides, *sights], shape.quantities, kind, by, inputs, _MOST_CELLS)


def tabulate(
    scene: Scene,
    given: Sequence[tuple[Value, Expr]],
    quantities: Sequence[Expr],
    kind: str,
    by: int,
    inputs: list[Term],
    most_cells: int,
) -> Tabled:
    """The answer for each state of what is `given`, and of the last `by` quantities."""
    found = [(scene.value(expr), expr) for expr in quantities]
    sides, quantity = [*given], []
    if kind == "table":
        sides += [*found[len(found) - by :], *found[: len(found) - by]]
    else:
        quantity = [ops.to_float((values.event if kind == "prob" else values.number)(*found[0]))]
    axes, count = [declared_axis(scene, *side) for side in sides], len(given) + by
    try:
        problem = pose(scene, [*(value.term for value, _ in sides), *quantity], [presence(*one) for one in found])
        _refuse_what_is_not_finite(scene.structure, problem)
        failed = ops.any_of(check.failed for check in problem.checks)
        if leaves(problem.terms, ContinuousInput):
            term = summed(problem, axes, count, failed, most_cells)
        else:
            axes, term = _by_elimination(problem, axes, count, failed)
    except ImpossibleEvidenceError:
        cells = [len(axis.numbers) for axis in axes] + [n for term in quantity for n in term.shape]
        return Tabled(constant(np.broadcast_to([0.0, IMPOSSIBLE], (*cells, 2))), axes[:count], axes[count:], inputs, ())
    return Tabled(term, axes[:count], axes[count:], inputs, problem.checks)


def _seen(scene: Scene, shape: Shape, sight: Sight) -> Value:
    """A variable's value in the world that was current when it was seen."""
    world = actual = scene.worlds.base
    for part in shape.story[: sight.moment]:
        if isinstance(part, Done):
            world = scene.worlds.after(world, part.step, actual)
        elif isinstance(part, Given) and part.events:
            actual = world
    return scene.worlds.evaluate(sight.symbol, world, actual)


def _refuse_what_is_not_finite(structure: SCM, problem: Problem) -> None:
    for source in noises(problem.terms):
        variable = structure.variables.get(owner(source).name)
        if variable and variable.role == "parameter":
            raise ButforError(
                f"The parameter {variable.name!r} of {structure.name!r} has no value in this question.",
                "Pass the asking model's own, with `do` or as an argument of the model.",
            )
    if any(weight.order.value is None for weight in problem.weights):
        raise NotFiniteError("its evidence is a point mass for some units and a density for others")


def _by_elimination(problem: Problem, axes: list[Axis], count: int, failed: Term) -> tuple[list[Axis], Term]:
    """The table where there are no inputs. The first `count` axes are conditions."""
    (*found, failures), logs = exact.table(
        replace(problem, outputs=(*problem.outputs, failed), checks=()), BUDGETS["auto"]
    )
    places = []
    for number, (axis, own) in enumerate(zip(axes, found, strict=False)):
        numbers, place = (axis.numbers, own) if axis.labels else merge_close(np.concatenate([axis.numbers, own]))
        axes[number] = replace(axis, numbers=numbers)
        places.append(place[len(place) - len(own) :])
    joint = np.full([len(axis.numbers) for axis in axes] + list(logs.shape[len(axes) :]), -np.inf)
    with np.errstate(all="ignore"):
        np.logaddexp.at(joint, np.ix_(*places, *map(np.arange, logs.shape[len(axes) :])), logs)
        within = tuple(range(count, joint.ndim))
        joint = np.nan_to_num(np.exp(joint - joint.max(axis=within, keepdims=True)))
        status = np.where(joint[..., failures].any(axis=within), FAILS, np.where(joint.any(axis=within), 0, IMPOSSIBLE))
        distribution = np.nan_to_num(joint / joint.sum(axis=within, keepdims=True)).sum(axis=-1)
    if len(found) > len(axes):  # a quantity, whose mean is wanted
        finite = np.isfinite(found[-1])
        status = np.where(
            np.tensordot(distribution, ~finite.reshape(len(finite), -1).all(axis=1), 1) > 0, FAILS, status
        )
        distribution = np.tensordot(distribution, np.where(finite, found[-1], 0.0), 1)
    status = status.reshape(status.shape + (1,) * (distribution.ndim - count))
    return axes, constant(np.stack(np.broadcast_arrays(distribution, status), axis=-1))
