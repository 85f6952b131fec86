"""The exact answer to one shape of nested question, for all values of its arguments."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from butfor.errors import ButforError
from butfor.evidence.problem import ImpossibleEvidenceError, Problem
from butfor.exact import engine as exact
from butfor.exact.network import NotFiniteError
from butfor.laws import Equation, Site
from butfor.nesting.shapes import Argument, Shape, Sight
from butfor.nesting.summing import FAILS, IMPOSSIBLE, Axis, Input, summed
from butfor.questions.choosing import BUDGETS, size_text
from butfor.questions.means import presence
from butfor.questions.posing import pose
from butfor.questions.story import Done, Given, Scene
from butfor.structure import Check, Structure, Variable
from butfor.terms import ops
from butfor.terms.chance import noises, owner
from butfor.terms.tabulation import TooLargeError, merge_close
from butfor.terms.term import BOOL, Term, constant, leaves
from butfor.worlds import values
from butfor.worlds.expressions import Expr, Symbol
from butfor.worlds.values import Value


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


_KNOWN: weakref.WeakKeyDictionary[Structure, dict[Hashable, Tabled]] = weakref.WeakKeyDictionary()
_MOST_KNOWN = 1024  # for each model


def tabled(shape: Shape, kind: str, by: int) -> Tabled:
    known, key = _KNOWN.setdefault(shape.structure, {}), (shape.key, kind, by)
    if key not in known:
        if len(known) >= _MOST_KNOWN:
            known.clear()
        remedy = "A question inside a model is exact. Put the asked model's variables on a grid, or ask it outside."
        try:
            known[key] = _tabulate(shape, kind, by)
        except NotFiniteError as error:
            raise ButforError(
                f"This question of {shape.structure.name!r} has no exact answer: {error}.", remedy
            ) from None
        except TooLargeError as error:
            raise ButforError(
                f"This question needs a table of {size_text(error.cells)}.", "Ask a smaller one."
            ) from None
    return known[key]


def _variable(argument: Argument, rank: int) -> Variable:
    name, domain = argument.name, argument.domain
    if argument.is_axis and domain.states:
        chances = constant(np.full(len(domain.states), 1 / len(domain.states)))
        return Variable(name, "sample", domain, Equation(Site(name, rank, domain)).finite(domain.states, chances))
    return Variable(name, "define", domain, Input(name, domain.shape, domain.dtype)())


def _tabulate(shape: Shape, kind: str, by: int) -> Tabled:
    added = [_variable(argument, rank) for rank, argument in enumerate(shape.arguments, -len(shape.arguments) - 1)]
    structure = Structure(shape.structure.name, [*added, *shape.structure.variables.values()])
    scene = Scene(structure, shape.story)
    found = [scene.value(expr) for expr in shape.quantities]
    conditions = [_axis(scene, scene.value(Symbol(a.name)), Symbol(a.name)) for a in shape.arguments if a.is_axis]
    conditions += [_axis(scene, _seen(scene, shape, sight), sight.symbol) for sight in shape.sights]
    outcomes, quantity = [], []
    if kind == "table" or shape.outcome:
        outcomes = [_axis(scene, value, expr) for value, expr in zip(found, shape.quantities, strict=True)]
        conditions, outcomes = conditions + outcomes[len(outcomes) - by :], outcomes[: len(outcomes) - by]
    else:
        read = values.event if kind == "prob" else values.number
        quantity = [ops.to_float(read(found[0], shape.quantities[0]))]
    present = [presence(value, expr) for value, expr in zip(found, shape.quantities, strict=True)]
    inputs = [variable.mechanism for variable, a in zip(added, shape.arguments, strict=True) if not a.is_axis]
    try:
        problem = pose(scene, [*(axis.term for axis in conditions + outcomes), *quantity], present)
        _refuse_what_is_not_finite(structure, problem)
        axes = [replace(axis, term=term) for axis, term in zip(conditions + outcomes, problem.outputs, strict=False)]
        failed = ops.any_of(check.failed for check in problem.checks)
        if leaves(problem.terms, Input):
            term = summed(problem, axes, len(conditions), failed)
        else:
            axes, term = _by_elimination(problem, axes, len(conditions), failed)
    except ImpossibleEvidenceError:
        axes = conditions + outcomes
        cells = [len(axis.numbers) for axis in axes] + [n for term in quantity for n in term.shape]
        return Tabled(constant(np.broadcast_to([0.0, IMPOSSIBLE], (*cells, 2))), conditions, outcomes, inputs, ())
    return Tabled(term, axes[: len(conditions)], axes[len(conditions) :], inputs, problem.checks)


def _seen(scene: Scene, shape: Shape, sight: Sight) -> Value:
    """A variable's value in the world that was current when it was seen."""
    world = actual = scene.worlds.base
    for part in shape.story[: sight.moment]:
        if isinstance(part, Done):
            world = scene.worlds.after(world, part.step, actual)
        elif isinstance(part, Given) and part.events:
            actual = world
    return scene.worlds.evaluate(sight.symbol, world, actual)


def _axis(scene: Scene, value: Value, expr: Expr) -> Axis:
    if value.term.shape:
        raise ButforError(f"`{expr}` is an array, and a table's sides are single values.", f"Index it: {expr}[0].")
    if value.labels:
        return Axis(str(expr), value.term, np.arange(len(value.labels)), value.labels)
    states = scene.structure.states(value.variable.name) if value.variable else None
    states = (False, True) if value.term.dtype == BOOL else states or ()
    return Axis(str(expr), value.term, np.array(states, None if states else value.term.dtype), None)


def _refuse_what_is_not_finite(structure: Structure, problem: Problem) -> None:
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
        law = np.nan_to_num(joint / joint.sum(axis=within, keepdims=True)).sum(axis=-1)
    if len(found) > len(axes):  # a quantity, whose mean is wanted
        finite = np.isfinite(found[-1])
        status = np.where(np.tensordot(law, ~finite.reshape(len(finite), -1).all(axis=1), 1) > 0, FAILS, status)
        law = np.tensordot(law, np.where(finite, found[-1], 0.0), 1)
    status = status.reshape(status.shape + (1,) * (law.ndim - count))
    return axes, constant(np.stack(np.broadcast_arrays(law, status), axis=-1))
