"""Loop-invariant code motion: separates what a loop must compute at each step from what it can be given.

The `present` terms are those that change at each step.
"""

from __future__ import annotations

from collections.abc import Sequence

from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import Term, constant, walk


def moving(roots: Sequence[Term], present: Sequence[Term]) -> set[Term]:
    """The terms under the roots that depend on a present value."""
    found = set(present)
    for term in walk(roots, found.__contains__):
        if not found.isdisjoint(term.args):
            found.add(term)
    return found


def still_parts(outputs: Sequence[Term], present: Sequence[Term]) -> list[Term]:
    """The largest random terms under the outputs that are the same at every moment."""
    inside, given = moving(outputs, present), set(present)
    used = [arg for term in walk(outputs, lambda term: term not in inside or term in given) for arg in term.args]
    return [term for term in dict.fromkeys([*used, *outputs]) if term not in inside and term.value is None]


def separate(outputs: Sequence[Term], present: Sequence[Term]) -> tuple[Program, list[Term]]:
    """The program that gives the outputs, and its arguments."""
    still = still_parts(outputs, present)
    program, constants = lay_out(outputs, [*present, *still])
    return program, [*still, *map(constant, constants)]
