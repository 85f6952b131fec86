"""Closed-form bounds for two potential outcomes of a binary variable, whatever its parents are.

Each unit takes one end of the Fréchet inequalities, as in the bounds on the probabilities of causation under exogeneity
(Tian and Pearl, 2000).
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from butfor.analysis.bounds.response_functions import Response, unmarked
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.noise_terms import Chance, LogDensity, state_count
from butfor.core.terms.term import FALSE, Term, constant, leaves, substitute, walk
from butfor.inference.posing.pose import pose
from butfor.inference.posing.story import Scene


@dataclass(frozen=True)
class Extremes:
    low: Term  # its mean is the lower bound
    high: Term
    is_sharp: bool


def extremes(scene: Scene, copies: Sequence[Term], quantity: Term, evidence: Sequence[Term]) -> Extremes | None:
    """None unless the evidence reads neither copy, or fixes one. `scene` has no marks."""
    seen = set(walk(evidence))
    if len(copies) != 2 or seen.issuperset(copies):
        return None
    first, second = sorted(copies, key=lambda copy: copy not in seen)
    draws = [draw for copy in (first, second) if (draw := _own_draw(copy))]
    if len(draws) < 2 or first in walk([second]) or second in walk([first]):
        return None
    pairs = list(zip(first.args[1:], second.args[1:], strict=True))
    *plain, alike = unmarked([*draws, ops.all_of(reduce_all("all", ops.equal(*pair)) for pair in pairs)])
    # Chances of the draws' own states, which need not be 0 and 1 to the model.
    zero, one = (
        [ops.exp(LogDensity(draw.op)(constant(state), *draw.args[1:])) for draw in plain]  # type: ignore[arg-type]
        for state in (0, 1)
    )
    value = {}
    for states in itertools.product((0, 1), repeat=2):
        stand_ins = {
            copy: unmarked(substitute([copy.args[0]], {draw: constant(state)}))[0]
            for copy, draw, state in zip((first, second), draws, states, strict=True)
        }
        value[states] = ops.to_float(unmarked([quantity], stand_ins.get)[0])
    if first in seen:
        fixed = pose(scene, plain[:1]).outputs[0].value
        if fixed is None:
            return None
        same, other = int(fixed), 1 - int(fixed)
        own, theirs, rest = (one if same else zero)[0], (one if same else zero)[1], (zero if same else one)[1]
        base, gain = value[same, other], ops.sub(value[same, same], value[same, other])
        shares = ops.maximum(ops.sub(1.0, ops.div(rest, own)), 0.0), ops.minimum(ops.div(theirs, own), 1.0)
    else:
        alone = ops.sub(value[1, 0], value[0, 0]), ops.sub(value[0, 1], value[0, 0])
        base = ops.fold(ops.add, [value[0, 0], *map(ops.mul, alone, one)], FALSE)
        gain = ops.sub(ops.sub(value[1, 1], value[1, 0]), alone[1])
        shares = ops.maximum(ops.sub(one[0], zero[1]), 0.0), ops.minimum(*one)
    ends = [ops.mul(gain, share) for share in (ops.where(alike, shares[1], shares[0]), shares[1])]
    # One coupling serves all units if each wants the same extreme, and a parent that is set tells the copies apart.
    is_sharp = gain.value is not None and _are_apart(scene, pairs)
    return Extremes(ops.add(base, ops.minimum(*ends)), ops.add(base, ops.maximum(*ends)), is_sharp)


def _own_draw(copy: Term) -> Term | None:
    own = walk([copy.args[0]], lambda term: isinstance(term.op, Response))
    draws = [term for term in own if isinstance(term.op, Chance) and term not in leaves(copy.args[1:], Chance)]
    is_binary = len(draws) == 1 and not draws[0].shape and state_count(draws[0]) == 2
    return draws[0] if is_binary else None


def _are_apart(scene: Scene, pairs: list[tuple[Term, Term]]) -> bool:
    known = pose(scene, unmarked([term for pair in pairs for term in pair])).outputs
    return any(
        one.value is not None and other.value is not None and reduce_all("all", ops.equal(one, other)) is FALSE
        for one, other in zip(known[::2], known[1::2], strict=True)
    )
