"""Builds one solve from the terms of a system, keeping its structure apart from its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from butfor.core.scm import Check, Present
from butfor.core.terms import ops
from butfor.core.terms.bundles import BundleSlice
from butfor.core.terms.layout import Concatenate, broadcast, reshape
from butfor.core.terms.loop_invariants import moving, separate
from butfor.core.terms.program import Program
from butfor.core.terms.term import FALSE, FLOAT, Shape, Term, constant, leaves
from butfor.modeling.dynamics.bodies import Arguments, Body
from butfor.modeling.dynamics.failures import FailureReason, cause_of, failure
from butfor.modeling.dynamics.scheme import ENDING, Jump, Scheme
from butfor.modeling.dynamics.solve import Solve
from butfor.modeling.dynamics.switches import extra_steps, watched
from butfor.modeling.dynamics.system import StateReset, System
from butfor.utils.errors import ButforError

_CAUSES = (
    FailureReason("A state is NaN or infinite.", "Look at its initial value and at the events that set it."),
    FailureReason(
        "A state falls below the smallest floating-point number, and its value there matters later.",
        "Make its logarithm the state, or give it a small inflow.",
    ),
    FailureReason(
        "Its solution blows up there, or its flow is NaN or infinite.",
        "Change the flow or the distributions of those variables, so that it cannot happen.",
    ),
    FailureReason(
        "The solver has run out of steps.",
        "If its rates differ widely, pass stiff=True; if the flow switches back and forth at a threshold, smooth the "
        "switch; if it is only long, raise `max_steps`.",
    ),
)
_APART = 1e-9  # of the span: the solver never takes such times for one
_EVENTS_PER_RUN = 4  # runs are padded to a multiple, so that one more event of a known form compiles nothing


def solve(system: System) -> tuple[dict[str, Term], list[Check]]:
    """Each state's path, and what must hold for them to be right."""
    equation, arguments = system.equation, Arguments()
    scheme, count = _scheme(system, arguments), len(equation.times)
    shapes = tuple(variable.domain.shape for variable in equation.variables.values())
    op = Solve(scheme, shapes, count + len(ENDING), tuple(arguments.personal))
    solved = op(*arguments.terms)
    paths = {
        name: BundleSlice(path, op.first_row(path), (count, *shapes[path]), FLOAT)(solved)
        for path, name in enumerate(equation.variables)
    }
    ending, causes = BundleSlice(None, 0, (2,), FLOAT, count)(solved), [*_CAUSES, *map(cause_of, equation.checks)]
    failed = failure(f"The equation {equation.name!r}", ending, causes, arguments.terms, equation.place)
    return paths, [check.under(equation.reached) for check in (*system.checks, failed) if check.failed is not FALSE]


def _scheme(system: System, arguments: Arguments) -> Scheme:
    equation, movers, derivatives = system.equation, list(system.derivatives), list(system.derivatives.values())
    states = [*movers, *(state for state in system.initial if state not in system.derivatives)]
    present = [equation.time, *states]
    switches, ramps = watched(system.derivatives, equation.time)
    *tolerances, most_steps = equation.settings
    arguments.add(equation.reached, personal=True)
    for setting in (equation.times, *tolerances, most_steps + extra_steps(switches)):
        arguments.add(constant(setting), personal=False)
    for state in states:
        arguments.add(system.initial[state], personal=True)

    triggers = [(event.moment, constant(0.0)) for event in system.events if event.trigger]
    stops, slopes = _levels([*triggers, *switches.items()]), _levels(list(ramps.items()))
    records = [system.seen(equation.now(name)) for name in equation.variables]
    effects = [value for event in system.events for value in event.values.values()]
    if any(term.op.calls_python for term in moving([*derivatives, *stops, *records, *effects], present)):
        raise ButforError(
            f"The equation {equation.name!r} calls bf.external on its time or its state, which cannot be compiled.",
            "Write that part with jax.numpy, or call it once outside the flow.",
            equation.place,
        )
    derived = [record for record in records if record not in system.initial]
    read = set(leaves([*derivatives, *system.faults, *stops, *effects, *derived], Present))
    return Scheme(
        shapes=tuple(state.shape for state in states),
        moving=len(movers),
        flow=arguments.body(derivatives, present),
        faults=arguments.body(system.faults, present) if system.faults else None,
        record=arguments.body(records, present),
        saved=tuple(range(len(records))),
        jumps=tuple(_jumps(_runs(system.events, present, equation.times), arguments)),
        watch=arguments.body(stops, present) if stops else None,
        ramps=arguments.body(slopes, present) if slopes else None,
        watches_state=not set(states).isdisjoint(leaves(stops, Present)),
        stiff=equation.stiff,
        sinks=tuple(
            (path, movers.index(record))
            for path, record in enumerate(records)
            if record in system.derivatives and record not in read and records.count(record) == 1
        ),
    )


def _levels(levels: list[tuple[Term, Term]]) -> list[Term]:
    """One vector of the numbers, and one of their slacks."""
    if not levels:
        return []
    slacks = [broadcast(ops.to_float(slack), level.shape) for level, slack in levels]
    return [Concatenate()(*[ops.to_float(level) for level, _ in levels]), Concatenate()(*slacks)]


@dataclass
class _Run:
    """Events of one form, with the arguments of each."""

    program: Program
    targets: tuple[int, ...]
    types: list[tuple[Shape, np.dtype]]
    members: list[tuple[StateReset, list[Term]]] = field(default_factory=list, compare=False)
    times: list[float] = field(default_factory=list, compare=False)  # NaN where it is random, or a trigger's

    def avoids(self, time: float, span: float) -> bool:
        return not np.isnan([time, *self.times]).any() and not np.isclose(self.times, time, _APART, _APART * span).any()


def _runs(events: list[StateReset], present: list[Term], saved: np.ndarray) -> list[_Run]:
    """An event joins an earlier run of its form, unless one that it would overtake may come at the same time."""
    runs: list[_Run] = []
    span = saved[-1] - saved[0]
    for event in events:
        program, inputs = separate(list(event.values.values()), present)
        targets = tuple(present.index(state) - 1 for state in event.values)
        own = _Run(program, targets, [(term.shape, term.dtype) for term in inputs])
        time = np.nan if event.trigger or event.moment.value is None else max(float(event.moment.value), saved[0])
        last = next((run for run in reversed(runs) if run == own or not run.avoids(time, span)), None)
        if last is None or last != own or event.trigger or last.members[0][0].trigger:
            runs.append(last := own)
        last.members.append((event, inputs))
        last.times.append(time)
    return runs


def _jumps(runs: list[_Run], arguments: Arguments) -> Iterator[Jump]:
    for one in runs:
        program, targets, run = one.program, one.targets, one.members
        trigger = run[0][0].trigger
        padding = 0 if trigger else -len(run) % _EVENTS_PER_RUN
        columns = zip(*[inputs for _, inputs in run + run[-1:] * padding], strict=True)
        body = Body(program, tuple(arguments.add(_stacked(terms), not terms[0].shape) for terms in columns))
        if trigger:
            repeat = arguments.add(constant(float(trigger.repeat)), personal=False)
            yield Jump(body, targets, None, trigger.direction, repeat)
        else:
            times = [event.moment for event, _ in run] + [constant(np.inf)] * padding
            yield Jump(body, targets, arguments.add(_stacked(times), personal=True))


def _stacked(terms: Sequence[Term]) -> Term:
    return reshape(Concatenate()(*terms), (len(terms), *terms[0].shape))
