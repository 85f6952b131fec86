"""Checks whether the branches that declare one name exclude each other, and whether they cover every unit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from butfor.core.scm import Check, Reference
from butfor.core.terms import ops
from butfor.core.terms.tabulation import possible_values
from butfor.core.terms.term import FALSE, TRUE, Term, walk
from butfor.modeling.capture.declarations import Declaration
from butfor.modeling.capture.trace import Guard


def exclusive(first: Guard, second: Guard) -> bool:
    """Whether the two are different arms of one branch."""
    held = {(id(value), holds) for value, holds in first.conditions}
    if any((id(value), not holds) in held for value, holds in second.conditions):
        return True
    return any(first.allowed.get(index, allowed).isdisjoint(allowed) for index, allowed in second.allowed.items())


def shared_depth(guards: Sequence[Guard]) -> int:
    """How many leading conditions all the guards have in common."""
    depth = 0
    for level in zip(*[guard.conditions for guard in guards], strict=False):
        if len({(id(value), holds) for value, holds in level}) > 1:
            break
        depth += 1
    return depth


def overlaps(group: list[Declaration], guards: list[Term]) -> list[Check]:
    """Checks that no unit reaches two declarations of one name."""
    remedy = 'Give each its own name, such as f"x{i}", or use bf.scope or `shape=`.'
    checks = []
    for later in range(1, len(group)):
        rivals = [guards[i] for i in range(later) if not exclusive(group[i].guard, group[later].guard)]
        both = _settled(ops.and_(ops.any_of(rivals), guards[later]))
        check = Check(both, f"{group[0].name!r} is declared twice in one run.", remedy, group[later].place)
        if any(_implies(guards[later], rival) for rival in rivals):
            raise check.error(np.array(True))
        if both is not FALSE:
            checks.append(check)
    return checks


def _implies(guard: Term, other: Term) -> bool:
    while guard is not other and guard.op is ops.and_:
        guard = guard.args[0]
    return guard is other or other is TRUE


def union(guards: list[Term]) -> Term:
    """Where any guard holds, with sibling branches merged so that a variable in all of them is always reached."""
    merged: list[Term] = []
    for guard in guards:
        while merged and (either := ops.or_(merged[-1], guard)).op is not ops.or_:
            merged.pop()
            guard = either
        merged.append(guard)
    return merged[0] if len(merged) == 1 else _settled(ops.any_of(merged))


def _settled(test: Term) -> Term:
    """The test, or a constant if it has one outcome in every world. An intervention can give a number any value."""
    if test.value is not None:
        return test
    plain: dict[Term, Term] = {}
    labelled = {}
    for term in walk([test]):
        args = tuple(plain[arg] for arg in term.args)
        if term.op is ops.le:  # so that `x <= 0` is seen to be the opposite of `x > 0`
            plain[term] = ops.not_(ops.lt(args[1], args[0]))
        else:
            plain[term] = ops.not_(ops.eq(*args)) if term.op is ops.ne else term.with_args(args)
        if isinstance(term.op, Reference) and term.op.labels and not term.shape:
            labelled[term] = np.arange(len(term.op.labels))
    outcomes = possible_values(plain[test], TRUE, labelled)
    if outcomes is None or len(outcomes) != 1:
        return test
    return TRUE if outcomes[0] else FALSE
