"""Marks each copy of a sampled variable with its parents' values, to find the copies whose coupling matters.

Copies with different parents are told apart even if they have the same distribution.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.scm import SCM, Variable
from butfor.core.terms import ops
from butfor.core.terms.noise_terms import Noise
from butfor.core.terms.term import BOOL, INT, Op, Shape, Term, constant, walk
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Symbol
from butfor.utils.backend import Array, Backend
from butfor.utils.errors import ButforError


@dataclass(frozen=True)
class Response(Op):
    """`(value, *parents)`: what a sampled variable is when its parents are these."""

    name: str

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return arrays[0]


class UnboundedError(ButforError):
    """Bounds that cannot be worked out."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"No bounds can be given: {reason}.", remedy)


def marked(structure: SCM) -> SCM:
    """The same model, with each sampled value wrapped in a `Response`."""

    def mark(variable: Variable) -> Variable:
        if variable.role not in ("sample", "parameter") or variable.process:
            return variable
        parents = [_if_present(structure[name]) for name in variable.parents]
        response, domain = Response(variable.name), variable.domain
        if domain.dtype == INT and domain.states == (0, 1):  # so that it still reads as an event
            return replace(variable, mechanism=ops.to_int(response(ops.truth(variable.mechanism), *parents)))
        return replace(variable, mechanism=response(variable.mechanism, *parents))

    return SCM(structure.name, map(mark, structure.variables.values()))


def _if_present(parent: Variable) -> Term:
    """What an absent parent would have been must not tell two copies apart."""
    return ops.where(parent.reached, parent.reference, constant(False if parent.domain.dtype == BOOL else 0))


def coupled(scene: Scene, roots: Sequence[Term]) -> dict[str, list[Term]]:
    """The variables that have several copies under the roots, causes first, with those copies."""
    found: dict[str, list[Term]] = {}
    for term in walk(roots):
        if isinstance(term.op, Response):
            found.setdefault(term.op.name, []).append(term)
    parents = [parent for copies in found.values() for copy in copies for parent in copy.args[1:]]
    # Noise that is read outside any response belongs to a new mechanism, or to a process.
    outside = walk([*roots, *parents], lambda term: isinstance(term.op, Response))
    for name in dict.fromkeys(term.op.name for term in outside if isinstance(term.op, Noise)):
        if name in scene.structure.variables:
            _require_one_distribution(scene, scene.structure[name], is_marked_too=name in found)
    return {name: found[name] for name in scene.structure.variables if len(found.get(name, ())) > 1}


def _require_one_distribution(scene: Scene, variable: Variable, is_marked_too: bool) -> None:
    name, process = variable.name, variable.process
    visited = scene.worlds.visited
    worlds = dict.fromkeys(world for world, one in visited if one is variable or (process and one.process is process))
    versions = {scene.worlds.evaluate(Symbol(name), world, scene.actual).term for world in worlds}
    if is_marked_too or sum(term.value is None for term in versions) > 1:
        if process:
            raise UnboundedError(
                f"the answer rests on the coupling of {name!r}, which is drawn at each step",
                "For a few steps, write a loop that samples a variable for each.",
            )
        raise UnboundedError(
            f"the answer rests on what {name!r} keeps under a new mechanism",
            "Write both mechanisms in the model, with a variable that switches between them, and set that.",
        )


def unmarked(roots: Sequence[Term], stand_in: Callable[[Term], Term | None] = lambda copy: None) -> list[Term]:
    """The roots with each response replaced by its stand-in, or else by its own value."""
    done: dict[Term, Term] = {}
    for term in walk(roots):
        if isinstance(term.op, Response):
            done[term] = stand_in(term) or done[term.args[0]]
        else:
            done[term] = term.with_args(tuple(done[arg] for arg in term.args))
    return [done[root] for root in roots]
