"""Reporting a process that fails, with the values that the unit gave it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.scm import Check, Reference
from butfor.core.terms import ops
from butfor.core.terms.layout import Concatenate, take
from butfor.core.terms.pretty_printer import number_text
from butfor.core.terms.term import Term, leaves
from butfor.utils.errors import ButforError, Place

_MOST_SHOWN = 20  # inputs in a message, whose values the check carries for every unit


@dataclass(frozen=True)
class FailureReason:
    problem: str
    remedy: str
    place: Place | None = None


@dataclass(frozen=True)
class ProcessFailure(Check):
    """`shown` holds the number of the cause, from 1, then the time, then the variables that the process reads."""

    causes: tuple[FailureReason, ...] = ()
    inputs: tuple[Reference, ...] = ()

    def error(self, shown: np.ndarray) -> ButforError:
        cause, rest = self.causes[int(shown[0]) - 1], shown[2:]
        settings = []
        for reference in self.inputs:
            value, rest = np.split(rest, [int(np.prod(reference.shape))])
            is_label = reference.labels and not reference.shape
            text = repr(reference.labels[int(value[0])]) if is_label else number_text(value.reshape(reference.shape))  # type: ignore[index]
            settings.append(f"{reference.name} = {text}")
        unit = f", for a unit with {', '.join(settings)}" if settings else ""
        problem = f"{self.problem} fails at t = {shown[1]:.6g}{unit}. {cause.problem}"
        return ButforError(problem, cause.remedy, cause.place or self.place).of_values()


def failure(
    name: str, ending: Term, causes: Sequence[FailureReason], reads: Sequence[Term], place: Place | None
) -> Check:
    """The check on a process whose `ending` holds the number of what went wrong, or 0, and the time."""
    inputs = leaves(reads, Reference)[:_MOST_SHOWN]
    references = tuple(term.op for term in inputs if isinstance(term.op, Reference))
    failed = ops.ne(take(ending, 0), 0)
    return ProcessFailure(failed, name, "", place, Concatenate()(ending, *inputs), tuple(causes), references)


def cause_of(check: Check) -> FailureReason:
    problem = check.problem.replace("= {}", "out of its range").replace("{}", "(not kept)")
    return FailureReason(problem, check.remedy, check.place)
