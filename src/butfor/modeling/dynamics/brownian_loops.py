"""The loops of a stochastic differential equation: one for its paths, and one that tells if its step is too long."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import Check, Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, lookup, reduce_all
from butfor.core.terms.layout import Concatenate, broadcast, positions, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.term import FALSE, FLOAT, Term, constant, substitute, walk
from butfor.modeling.dynamics.failures import FailureReason, cause_of, failure
from butfor.modeling.dynamics.markov_chain import first_failed, with_status
from butfor.modeling.dynamics.scan import Scan
from butfor.modeling.dynamics.step import Step
from butfor.modeling.dynamics.switches import extra_steps
from butfor.modeling.dynamics.weak_trapezoid import ZERO, Stepper, at, square, total

_PROBLEM = "Its solution blows up there, or its flow or its diffusion is NaN or infinite."
_REMEDY = (
    "Change them or the distributions of those variables, so that it cannot happen. If a state may leave the range of "
    "a root, write sqrt(max(..., 0))."
)


def paths(stepper: Stepper) -> tuple[dict[str, Term], list[Check]]:
    """Each state's path, and what must hold for them to be right."""
    system, equation, (start, step, _) = stepper.system, stepper.system.equation, stepper.pair()
    causes: list[FailureReason] = [*map(cause_of, equation.checks), FailureReason(_PROBLEM, _REMEDY)]

    def checks(faults: Sequence[Term], numbers: Sequence[Term]) -> list[Check]:
        wrong = ops.any_of(reduce_all("any", ops.not_(ops.is_finite(number))) for number in numbers)
        return [Check(failed, "", "") for failed in (*faults, wrong)]

    if _may_fail_later(stepper):
        states = [new for old, new in zip(step.carried, step.following, strict=True) if old in system.initial]
        op, loop = _loop(stepper, with_status(step, checks(stepper.faults, states)), [*start, ZERO, ZERO])
        number, when = (take(op.totals(0, 2, loop), place) for place in range(2))
    else:  # a check outside the loop leaves it open to the Kalman filter
        op, loop = _loop(stepper, step, start)
        first = dict(zip(step.carried, start, strict=True)) | {equation.time: constant(equation.times[0])}
        numbers = [*system.initial, *stepper.flows.values(), *stepper.spreads.values()]
        number, when = first_failed(checks(substitute(system.faults, first), substitute(numbers, first))), ZERO
    ending = Concatenate()(number, lookup(stepper.grid.edges, when))
    check = failure(f"The equation {equation.name!r}", ending, causes, loop.args, equation.place)
    whole = {name: op.path(record, loop) for record, name in enumerate(equation.variables)}
    found = {name: take(path, positions(path.shape)[stepper.grid.saved]) for name, path in whole.items()}
    return found, [one.under(equation.reached) for one in (*system.checks, check) if one.failed is not FALSE]


def _may_fail_later(stepper: Stepper) -> bool:
    """Whether the states or an event can bring about a fault, NaN, or growth that is faster than exponential."""
    system = stepper.system
    effects = [value for event in system.events for value in event.values.values()]
    terms = walk([*stepper.flows.values(), *stepper.spreads.values(), *effects])
    driven = moving([*terms, *system.faults], list(system.initial))
    timed = moving(system.faults, [system.equation.time])

    def is_risky(term: Term) -> bool:
        if term.op in (ops.mul, ops.scale, ops.div) or isinstance(term.op, Contract):
            return driven.issuperset(term.args[term.op is ops.div :])
        return term in driven and (term.op.may_be_nan or isinstance(term.op, ops.IntegerPower))

    has_nan = any(
        term.op.may_be_nan or (term.value is not None and np.isnan(term.value).any()) for term in walk(effects)
    )
    return has_nan or not (driven | timed).isdisjoint(system.faults) or any(map(is_risky, terms))


def roughness(stepper: Stepper) -> list[Term]:
    """Over all steps: each state's squared corrections and its squared moves, then the flow's sharpest turn."""
    (start, step, moments), flows = stepper.pair(), stepper.flows
    sums = [
        Concatenate()(*[total(square(own[one][part]) for own in stepper.moves) for one in flows]) for part in (0, 1)
    ]
    terms = walk([*flows.values(), *stepper.spreads.values(), *stepper.switches])
    timed = moving(terms, [stepper.time]) - moving(terms, list(flows))
    waves = [(term.args[0], None) for term in terms if term in timed and term.op in (ops.sin, ops.cos)]
    turns = [constant(extra_steps(stepper.switches) / (8 * len(stepper.grid.ends)))]  # a step for each entry of a table
    for (level, slack), ends in itertools.product([*stepper.ramps.items(), *waves], itertools.pairwise(moments)):
        before, after = (at(level, values) for values in ends)
        room = ops.maximum(ops.minimum(ops.abs_(before), ops.abs_(after)), slack) if slack else 0.5
        turn = ops.div(ops.abs_(ops.sub(after, before)), ops.mul(2.0, room))
        turns.append(reduce_all("max", ops.where(ops.is_finite(turn), turn, 0.0)))
    totals = [Present(f"total {place}", term.shape, FLOAT)() for place, term in enumerate([*sums, ZERO])]
    new = (*map(ops.add, totals, sums), ops.fold(ops.maximum, [totals[2], *turns], ZERO))
    step = replace(
        step, carried=(*step.carried, *totals), following=step.following + new, records=new, starts=(None,) * 3
    )
    op, loop = _loop(stepper, step, [*start, *(broadcast(ZERO, one.shape) for one in totals)])
    found = [op.path(record, loop) for record in range(3)]
    return [ops.where(stepper.system.equation.reached, take(path, positions(path.shape)[-1]), 0.0) for path in found]


def _loop(stepper: Stepper, step: Step, start: Sequence[Term]) -> tuple[Scan, Term]:
    (step, shared), length = step.closed(), len(stepper.grid.edges) - 1
    op = Scan(step, length)
    return op, op(*start, *shared, *[step.noise_along(source, length) for source in step.sources])
