"""A differential equation with its events, as terms of the present moment, and how it becomes one solve."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from butfor.dynamics.bodies import Arguments, Body, moving, separate
from butfor.dynamics.failures import Cause, cause_of, failure
from butfor.dynamics.scheme import Jump, Scheme
from butfor.dynamics.solving import Solve
from butfor.dynamics.switches import switches
from butfor.errors import ButforError, Place, listing
from butfor.structure import Change, Check, Evolved, Present, Process, Variable
from butfor.terms import ops
from butfor.terms.bundles import Part
from butfor.terms.layout import Join, reshape
from butfor.terms.term import BOOL, FALSE, FLOAT, TRUE, Term, constant, leaves, substitute, walk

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


@dataclass(frozen=True, eq=False)
class Equation(Process):
    name: str
    time: Term
    variables: dict[str, Variable]
    times: np.ndarray
    initial: dict[Term, Term]  # by the state's present value
    derivatives: dict[Term, Term]
    changes: tuple[Change, ...]
    checks: tuple[Check, ...]
    reached: Term
    settings: tuple[float, float, int]  # the tolerances, and the most steps
    stiff: bool
    place: Place | None

    def evolve(self, changes: Sequence[Change]) -> Evolved:
        whole = {
            name: value for change in changes for name, value in change.values if self._is_path(name, value, change)
        }
        for change in changes:  # the last setting of a whole path wins
            for name, value in change.values:
                if name in whole and change.kind == "always":
                    whole[name] = value
        whole = {name: value for name, value in whole.items() if value.shape != self.variables[name].domain.shape}
        system = _System(self)
        for change in (*self.changes, *changes):
            system.add(change)
        paths, checks = system.solve()
        return Evolved(paths | whole, checks, self._refusals(system, whole))

    def _is_path(self, name: str, value: Term, change: Change) -> bool:
        """Whether a state is given a whole path, which says nothing of the moments between the saved times."""
        state = self.variables[name].mechanism
        if change.kind == "always" and state in self.derivatives and state in walk([value]):
            raise ButforError(
                f"`{change.text}` reads {name!r} to set it at every moment, and so leaves it no value to read.",
                f'To shift it once, use bf.at(time, {{"{name}": ...}}).',
            )
        if value.shape != state.shape and (change.kind != "always" or leaves([value], Present)):
            raise ButforError(
                f"`{change.text}` gives {name!r} a value for each saved time, not one of shape {state.shape}.",
                "Give one, or a function of (t, state).",
            )
        return value.shape != state.shape

    def _refusals(self, system: _System, whole: dict[str, Term]) -> dict[str, ButforError]:
        driven = system.downstream([self.variables[name].mechanism for name in whole])
        return {
            name: ButforError(
                f"{name!r} follows from {listing(whole)} at every moment, and that is set at the saved times only.",
                "Set it to one value or a function of (t, state), use bf.at or bf.between, or set every state.",
            )
            for name, variable in self.variables.items()
            if variable.mechanism in driven and name not in whole
        }


@dataclass
class _Event:
    values: dict[Term, Term]
    time: Term | None = None
    trigger: Change | None = None


@dataclass
class _System:
    """An equation whose clamps have become switches: states that are 1 while a clamp holds."""

    equation: Equation
    releases: list[_Event] = field(default_factory=list)
    events: list[_Event] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.initial = dict(self.equation.initial)
        self.clamps: dict[Term, list[tuple[Term, Term]]] = {state: [] for state in self.initial}
        self._views: dict[Term, Term | None] = {}

    def add(self, change: Change) -> None:
        states = {self.equation.variables[name].mechanism: value for name, value in change.values}
        failed = ops.any_of(check.failed for check in change.checks)
        values = {
            state: ops.where(failed, np.nan, ops.to_float(value))
            for state, value in states.items()
            if value.shape == state.shape
        }
        self.checks += change.timing_checks(self.equation.times[0])
        if change.kind == "when":
            self.events.append(_Event(values, trigger=change))
        elif change.kind == "at":
            self.events.append(_Event(values, change.moments[0]))
        else:
            self._clamp(change, values)

    def _clamp(self, change: Change, values: dict[Term, Term]) -> None:
        holds = TRUE
        if change.kind == "between":
            start, stop = change.moments
            switch = Present(f"clamp {len(self.initial)}", (), FLOAT)()
            self.initial[switch], holds = constant(0.0), ops.ne(switch, 0.0)
            is_open = ops.and_(ops.lt(start, stop), ops.lt(self.equation.times[0], stop))
            self.events.append(_Event({switch: ops.to_float(is_open)}, start))
            released = {state: ops.where(holds, state, _raw(state)) for state in values}
            self.releases.append(_Event(released | {switch: constant(0.0)}, stop))
        for state, value in values.items():
            self.clamps[state].append((holds, value))

    def seen(self, term: Term) -> Term:
        """The term with each state read through its clamps."""
        found = leaves([term], Present)
        views = {state: self._view(state) for state in found if self.clamps.get(state)}
        raw = {_raw(state): state for state in self.initial if _raw(state) in found}
        return substitute([term], views | raw)[0]

    def _view(self, state: Term) -> Term:
        if state not in self._views:
            self._views[state], view = None, state
            for holds, value in self.clamps[state]:
                others = {
                    other: self._view(other)
                    for other in leaves([value], Present)
                    if other is not state and self.clamps.get(other)
                }
                view = ops.where(holds, substitute([value], others | {state: view})[0], view)
            self._views[state] = view
        if (found := self._views[state]) is None:
            name = state.op.name  # type: ignore[attr-defined]
            raise ButforError(f"The clamps on {name!r} and on another state read each other.", "Let only one do so.")
        return found

    def downstream(self, sources: Sequence[Term]) -> set[Term]:
        """The states that the given ones can affect."""
        inputs = {state: [value for _, value in clamps] for state, clamps in self.clamps.items()}
        for state, derivative in self.equation.derivatives.items():
            inputs[state].append(derivative)
        for event in self.events:
            for state, value in event.values.items():
                inputs.get(state, []).extend([value, *(event.trigger.moments if event.trigger else ())])
        reads = {state: set(leaves(terms, Present)) for state, terms in inputs.items()} if sources else {}
        found = set(sources)
        while more := {state for state, read in reads.items() if read & found} - found:
            found |= more
        return found

    def solve(self) -> tuple[dict[str, Term], list[Check]]:
        equation, arguments = self.equation, Arguments()
        movers = list(equation.derivatives)
        states = [*movers, *(state for state in self.initial if state not in movers)]
        present = [equation.time, *states]
        arguments.add(equation.reached, personal=True)
        for setting in (equation.times, *equation.settings):
            arguments.add(constant(setting), personal=False)
        for state in states:
            arguments.add(self.initial[state], personal=True)

        failed = [self.seen(check.failed) for check in equation.checks]
        derivatives = [self._derivative(state, ops.any_of(failed)) for state in movers]
        events = [*self.releases, *self.events]
        triggers = [self.seen(_level(event.trigger.moments[0])) for event in events if event.trigger]
        timed, others = switches(derivatives, equation.time, movers)
        watched = [ops.to_float(term) for term in (*triggers, *timed, *others)]
        records = [self.seen(variable.mechanism) for variable in equation.variables.values()]
        _refuse_python([*derivatives, *watched, *records], present, equation)
        scheme = Scheme(
            tuple(state.shape for state in states),
            len(movers),
            arguments.body(derivatives, present),
            arguments.body(failed, present) if failed else None,
            arguments.body(records, present),
            tuple(range(len(records))),
            self._jumps(events, present, arguments),
            arguments.body([Join()(*watched)], present) if watched else None,
            sum(term.size for term in (*triggers, *timed)),
            any(state in states for state in leaves(watched, Present)),
            equation.stiff,
        )
        count = len(equation.times)
        op = Solve(scheme, tuple(term.shape for term in records), count + 2, tuple(arguments.personal))
        solved = op(*arguments.terms)
        paths = {
            name: Part(path, op.first_row(path), (count, *op.shapes[path]), FLOAT)(solved)
            for path, name in enumerate(equation.variables)
        }
        ending, causes = Part(None, 0, (2,), FLOAT, count)(solved), [*_CAUSES, *map(cause_of, equation.checks)]
        check = failure(f"The equation {equation.name!r}", ending, causes, arguments.terms, equation.place)
        return paths, [one.under(equation.reached) for one in (*self.checks, check) if one.failed is not FALSE]

    def _derivative(self, state: Term, failed: Term) -> Term:
        is_clamped = ops.any_of(holds for holds, _ in self.clamps[state])
        return ops.where(is_clamped, 0.0, ops.where(failed, np.nan, self.seen(self.equation.derivatives[state])))

    def _jumps(self, events: list[_Event], present: list[Term], arguments: Arguments) -> tuple[Jump, ...]:
        forms = []
        for event in events:
            values = [self.seen(value) for value in event.values.values()]
            _refuse_python(values, present, self.equation)
            program, inputs = separate(values, present)
            targets = tuple(present.index(state) - 1 for state in event.values)
            types = tuple((term.shape, term.dtype) for term in inputs)
            forms.append(((program, targets, types, event.trigger and id(event)), event, inputs))
        jumps = []
        for (program, targets, _, _), group in itertools.groupby(forms, key=lambda form: form[0]):
            run = [(event, inputs) for _, event, inputs in group]
            trigger = run[0][0].trigger
            padding = 0 if trigger else -len(run) % _EVENTS_PER_RUN
            columns = zip(*[inputs for _, inputs in run + run[-1:] * padding], strict=True)
            body = Body(program, tuple(arguments.add(_stacked(terms), not terms[0].shape) for terms in columns))
            if trigger:
                repeat = arguments.add(constant(float(trigger.repeat)), personal=False)
                jumps.append(Jump(body, targets, None, trigger.direction, repeat))
            else:
                times = [ops.to_float(event.time) for event, _ in run] + [constant(np.inf)] * padding
                jumps.append(Jump(body, targets, arguments.add(_stacked(times), personal=True)))
        return tuple(jumps)


def _level(condition: Term) -> Term:
    """A number that rises through zero where a condition becomes true."""
    if condition.dtype != BOOL:
        return condition
    op, args = condition.op, condition.args
    if op is ops.lt or op is ops.le:
        return ops.to_float(ops.sub(args[1], args[0]))
    if op is ops.not_:
        return ops.neg(_level(args[0]))
    if op is ops.close or (op is ops.eq and FLOAT in (args[0].dtype, args[1].dtype)):
        raise ButforError("A trigger tests for equality, which a moving state passes unseen.", "Use `<` or `>`.")
    if op is ops.and_ or op is ops.or_:
        return (ops.minimum if op is ops.and_ else ops.maximum)(*map(_level, args))
    return ops.where(condition, 1.0, -1.0)


def _raw(state: Term) -> Term:
    """Stands for a state as it is carried, under any clamp."""
    return Present(f"carried {state.op.name}", state.shape, state.dtype)()  # type: ignore[attr-defined]


def _stacked(terms: Sequence[Term]) -> Term:
    return reshape(Join()(*terms), (len(terms), *terms[0].shape))


def _refuse_python(terms: Sequence[Term], present: Sequence[Term], equation: Equation) -> None:
    if any(term.op.calls_python for term in moving(terms, present)):
        raise ButforError(
            f"The equation {equation.name!r} calls bf.external on its time or its state, which cannot be compiled.",
            "Write that part with jax.numpy, or call it once outside the flow.",
            equation.place,
        )
