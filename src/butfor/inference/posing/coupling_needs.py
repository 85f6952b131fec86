"""Whether a question needs to know how a variable's copies in different worlds go together.

A sum of means, each of which reads the variable in one world, is the same however the copies are coupled.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from butfor.core.terms import linear, ops
from butfor.core.terms.noise_terms import RACE, Chance, origin
from butfor.core.terms.term import Term, walk
from butfor.inference.posing.story import Scene

Copies = frozenset[Term]
Parts = set[tuple[int, ...]]


def needs_coupling(scene: Scene, outputs: Sequence[Term], name: str) -> bool:
    events = [event.term for event in scene.events]
    read, parts = _copies_under([*outputs, *events], scene, name)

    def is_one_world(copies: Copies) -> bool:
        # The steps of a path have a noise each, so they may come from different worlds.
        noises = [part for copy in copies for part in parts[copy]]
        return len(copies) <= 1 or (len(set(noises)) == len(noises) and len({RACE in part for part in noises}) == 1)

    @functools.cache
    def is_marginal(term: Term, beside: Copies) -> bool:
        """Whether the term's mean is free of the coupling, when it is weighed by something that reads `beside`."""
        if is_one_world(read[term] | beside):
            return True
        if (addends := linear.parts(term)) != [term]:
            return bool(addends) and all(is_marginal(addend, beside) for addend in addends)
        if term.op is ops.where:
            return all(is_marginal(side, beside | read[term.args[0]]) for side in term.args[1:])
        if term.op in (ops.mul, ops.scale, ops.div):
            orders = [term.args] if term.op is ops.div else [term.args, term.args[::-1]]
            return any(is_marginal(first, beside | read[factor]) for first, factor in orders)
        return False

    seen = frozenset().union(*(read[event] for event in events))
    if scene.is_averaged:
        return not all(is_marginal(output, seen) for output in outputs)
    return not is_one_world(seen.union(*(read[output] for output in outputs)))


def _copies_under(roots: Sequence[Term], scene: Scene, name: str) -> tuple[dict[Term, Copies], dict[Term, Parts]]:
    """The copies of the variable that each term reads, and the parts of its noise that each copy uses.

    A copy is its whole value in a world, where branches exclude one another, or else one draw.
    """
    causes = {
        world.placed[variable.reference]: [
            world.values[parent].term for parent in variable.parents if parent in world.values
        ]
        for world, variable in scene.worlds.visited
        if variable.name == name and name not in world.overrides
    }
    terms, read, parts = walk(roots), dict[Term, Copies](), dict[Term, Parts]()
    races = {term.args[0] for term in terms if isinstance(term.op, Chance)}
    for term in terms:
        read[term] = frozenset().union(*(read[arg] for arg in term.args))
        if isinstance(term.op, Chance) and term not in races and (noise := origin(term)) and noise.name == name:
            parts[term], read[term] = {noise.part}, read[term] | {term}
        elif term in causes and read[term]:
            parts[term] = {part for copy in read[term] for part in parts[copy]}
            read[term] = frozenset([term]).union(*(read.get(cause, ()) for cause in causes[term]))
    return read, parts
