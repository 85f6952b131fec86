"""Bounds the integers of a discrete-time process, and adds overflow checks where they may be too large."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from butfor.core.scm import Check, overflow_checks
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.overflow import LARGEST, LARGEST_COUNT, Range, Ranges, spanning
from butfor.core.terms.term import INT, Term, rebuild
from butfor.modeling.dynamics.step import Step

_MODEST = 2**52  # a trial size, far enough below LARGEST to see how much a step adds to it


def loop_ranges(step: Step, start: Sequence[Term], length: int, around: Mapping[Term, Range]) -> Ranges:
    """Ranges that hold at every step, with all the room for interventions on what it reads that costs no check."""
    for room in (2**40, 2**30, 2**20, LARGEST):
        widened = {leaf: spanning([found, (-room, room)]) for leaf, found in around.items()}
        ranges = _with_states(step, start, length, widened | {step.time: (0, length)})
        if not loop_checks(step, ranges):
            break
    return ranges


def _with_states(step: Step, start: Sequence[Term], length: int, around: dict[Term, Range]) -> Ranges:
    """A state that gains at most a fixed amount at each step stays modest. Any other may be of any size."""
    states = [one for one in zip(step.carried, start, step.following, strict=True) if one[0].dtype == INT]

    def within(sizes: Sequence[int]) -> Ranges:
        return Ranges(around | {state: (-size, size) for (state, _, _), size in zip(states, sizes, strict=True)})

    trial, sizes = within([_MODEST] * len(states)), []
    for _, first, following in states:
        at_first, later = trial.size(first), trial.size(following)
        sizes.append(max(at_first, later) if later <= _MODEST else at_first + length * (later - _MODEST))
    return within(sizes if max(sizes, default=0) <= _MODEST else [LARGEST] * len(states))


def unrolled_checks(step: Step, moments: Sequence[dict[Term, Term]], around: Mapping[Term, Range]) -> list[Check]:
    """Each step is checked before its values are put in, as arithmetic on constants leaves no trace."""
    states, ranges, found = [term for term in (step.time, *step.carried) if term.dtype == INT], Ranges(around), []
    if _checks(step, Ranges({**around, **dict.fromkeys(states, (-LARGEST, LARGEST)), step.time: (0, len(moments))})):
        for moment in moments:
            checks = _checks(step, Ranges({**around, **{state: ranges[moment[state]] for state in states}}))
            found += [check.over(*rebuild(check.terms, moment)) for check in checks]
    return found


def _checks(step: Step, ranges: Ranges) -> list[Check]:
    return overflow_checks("A step", [*step.following, *step.records], ranges)


def loop_checks(step: Step, ranges: Ranges) -> list[Check]:
    found = _checks(step, ranges)
    for record in step.records:
        if record.dtype == INT and ranges.size(record) > LARGEST_COUNT:  # paths are saved as floats
            is_rounded = reduce_all("any", ops.ne(ops.to_int(ops.to_float(record)), record))
            problem = "A whole number passes 2**53, and its path would keep fewer than its 64 bits."
            found.append(Check(is_rounded, problem, "Start the state as a float, such as 1.0."))
    return found
