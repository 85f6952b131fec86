"""From the terms of a system to one solve, whose structure is apart from its values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from butfor.dynamics.bodies import Arguments, Body
from butfor.dynamics.failures import Cause, cause_of, failure
from butfor.dynamics.scheme import Jump, Scheme
from butfor.dynamics.solving import Solve
from butfor.dynamics.switches import extra_steps, watched
from butfor.dynamics.system import Event, System
from butfor.errors import ButforError
from butfor.structure import Check, Present
from butfor.terms import ops
from butfor.terms.bundles import Part
from butfor.terms.layout import Join, broadcast, reshape
from butfor.terms.separating import moving, separate
from butfor.terms.term import FALSE, FLOAT, Term, constant, leaves

_CAUSES = (
    Cause("A state is NaN or infinite.", "Look at its initial value and at the events that set it."),
    Cause(
        "Its solution blows up there, or its flow is NaN or infinite.",
        "Change the flow or the laws of those variables, so that it cannot happen.",
    ),
    Cause(
        "The solver has run out of steps.",
        "If its rates differ widely, pass stiff=True; if the flow switches back and forth at a threshold, smooth the "
        "switch; if it is only long, raise `max_steps`.",
    ),
)
_EVENTS_PER_RUN = 4  # runs are padded to a multiple, so that one more event of a known form compiles nothing


def solve(system: System) -> tuple[dict[str, Term], list[Check]]:
    """Each state's path, and what must hold for them to be right."""
    equation, arguments = system.equation, Arguments()
    scheme, count = _scheme(system, arguments), len(equation.times)
    shapes = tuple(variable.domain.shape for variable in equation.variables.values())
    op = Solve(scheme, shapes, count + 2, tuple(arguments.personal))
    solved = op(*arguments.terms)
    paths = {
        name: Part(path, op.first_row(path), (count, *shapes[path]), FLOAT)(solved)
        for path, name in enumerate(equation.variables)
    }
    ending, causes = Part(None, 0, (2,), FLOAT, count)(solved), [*_CAUSES, *map(cause_of, equation.checks)]
    failed = failure(f"The equation {equation.name!r}", ending, causes, arguments.terms, equation.place)
    return paths, [check.under(equation.reached) for check in (*system.checks, failed) if check.failed is not FALSE]


def _scheme(system: System, arguments: Arguments) -> Scheme:
    equation, movers, derivatives = system.equation, list(system.derivatives), list(system.derivatives.values())
    states = [*movers, *(state for state in system.initial if state not in system.derivatives)]
    present = [equation.time, *states]
    switches, ramps = watched(system.derivatives, equation.time, equation.stiff)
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
        jumps=tuple(_jumps(system.events, present, arguments)),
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
    return [Join()(*[ops.to_float(level) for level, _ in levels]), Join()(*slacks)]


def _jumps(events: list[Event], present: list[Term], arguments: Arguments) -> Iterator[Jump]:
    forms = []
    for number, event in enumerate(events):
        program, inputs = separate(list(event.values.values()), present)
        targets = tuple(present.index(state) - 1 for state in event.values)
        types = [(term.shape, term.dtype) for term in inputs]
        forms.append(((program, targets, types, number if event.trigger else None), event, inputs))
    for (program, targets, _, _), group in itertools.groupby(forms, key=lambda form: form[0]):
        run = [(event, inputs) for _, event, inputs in group]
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
    return reshape(Join()(*terms), (len(terms), *terms[0].shape))
