"""The current world of a finite model, as a network of tables."""

from __future__ import annotations

import numpy as np

from butfor.core.scm import SCM, Labels, Variable, referenced
from butfor.core.terms import ops
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import TRUE, Term
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.catalogue import finite_states, held, tabulated
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.parts import size_text
from butfor.inference.planning.engines import BUDGETS
from butfor.inference.posing.pose import pose
from butfor.inference.posing.story import Scene
from butfor.io.networks import NetworkNode, network_limits
from butfor.modeling.worlds.expressions import Symbol
from butfor.utils.errors import ButforError

ABSENT = "absent"  # the state of a variable whose branch is not reached
_FINITE_ONLY = "A network file holds single finite variables, each with a table given its parents."


def nodes(scene: Scene) -> list[NetworkNode]:
    structure = scene.structure
    if scene.events:
        raise ButforError("A network file holds no evidence.", "Save the model from before `given`.")
    for variable in structure.variables.values():
        if not finite_states(structure, variable.name):
            kind = "an array" if variable.domain.shape else "not known to be finite"
            raise ButforError(
                f"{variable.name!r} is {kind}, so the model cannot be saved.", _FINITE_ONLY, variable.place
            )
        scene.value(Symbol(variable.name))
    _require_valid(scene)
    found, owners = [], dict[Term, str]()
    for variable in structure.variables.values():
        mechanism, reached = scene.worlds.equation(scene.current, variable.name)
        for source in noises([mechanism]):
            if (other := owners.setdefault(source, variable.name)) != variable.name:
                problem = f"{other!r} and {variable.name!r} share a draw that is no variable, so it cannot be saved."
                raise ButforError(problem, "Declare that draw in the model, with bf.sample.")
        try:
            found.append(_node(structure, variable, mechanism, reached))
        except TooLargeError as error:
            problem = f"The table of {variable.name!r} would have {size_text(error.cells)}, which is too large."
            raise ButforError(problem, "Compute it in stages, each with few parents.", variable.place) from None
        except NotFiniteError as error:
            raise ButforError(f"{variable.name!r} has no table: {error}.", _FINITE_ONLY, variable.place) from None
    return found


def _require_valid(scene: Scene) -> None:
    """A distribution may be invalid only where its parents cannot be. Such a row is saved as uniform."""
    try:
        exact.table(pose(scene, []), BUDGETS["exact"])
    except (TooLargeError, NotFiniteError):
        raise ButforError(
            "Some states of a variable's parents make its distribution invalid, and it is too costly to rule them out.",
            "Give it a valid distribution for every state of its parents.",
        ) from None


def _node(structure: SCM, variable: Variable, mechanism: Term, reached: Term) -> NetworkNode:
    parents, numbers = referenced([mechanism, reached]), held(structure, variable.name)
    if reached is not TRUE:
        numbers = np.append(numbers, numbers.max() + 1)
        mechanism = ops.where(reached, ops.number(mechanism), numbers[-1])
    budget = Budget(network_limits.MAX_PROBABILITIES, BUDGETS["exact"].work)
    factor, rows = tabulated(structure, mechanism, parents, (), budget).conditional(mechanism, numbers, rounding=True)
    if rows:
        raise TooLargeError(rows.index.size * len(numbers))
    table = factor.normalised((-1,)) if factor.is_log or factor.scale else factor.values
    for axis, parent in enumerate(parents):
        if structure[parent].reached is not TRUE:  # nothing reads it where it is absent, so any row will do
            table = np.concatenate([table, table.take([0], axis)], axis)
    return NetworkNode(variable.name, _states(structure, variable), parents, table, variable.place)


def _states(structure: SCM, variable: Variable) -> Labels:
    states, absent = finite_states(structure, variable.name) or (), ABSENT
    while absent in states:
        absent += "_"
    return states if variable.reached is TRUE else (*states, absent)
