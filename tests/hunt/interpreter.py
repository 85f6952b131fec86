"""Runs a program as plain Python, for one unit in one world. It imports nothing from butfor."""

import contextlib
import math
from types import SimpleNamespace

import numpy as np

from hunt import expressions, laws
from hunt.expressions import ABSENT, Event, Made, Mechanism, Place, Selector, as_expr, filled

RUNS = []  # one world's run waits while it reads another's


class Run:
    def __init__(self, world, unit, guesses):
        self.world, self.unit, self.guesses = world, unit, guesses
        self.values, self.laws, self.prefix, self.guessed = {}, {}, "", False
        self.time, self.now = None, {}  # inside a process

    def read(self, name):
        if name in self.now or name in self.values:
            return self.now[name] if name in self.now else self.values[name]
        self.guessed = True  # a policy reads a variable that the program has yet to declare
        return self.guesses().get(name, ABSENT)

    def declare(self, name, value=None, law=None, shape=(), noise=None):
        name = self.prefix + name
        key = name if self.time is None else (name, self.time)
        changes = [made for made in self.world.acting_on(name, law) if made.change.is_active(self.time)]
        shape = shape or (2,) * (law is not None and any(isinstance(one, list) for one in law.arguments))

        def mechanism(count):
            if not count:
                return value if law is None else law.draw(self.unit, key, shape, noise)
            made = changes[count - 1]
            if isinstance(new := made.change.settings(name)[1], Mechanism):
                place = self._place(made, name, None)
                return new.function(new.input.evaluate(place)).draw(self.unit, key, shape, noise)
            return self.changed(made, name, lambda: mechanism(count - 1), shape)

        result = mechanism(len(changes))
        self.laws[name] = law
        if self.time is None:
            self.values[name] = result
        else:
            self.now[name] = result
        return result

    def _place(self, made, name, previous):
        def read(other):
            return previous() if other == name else self.read(other)

        return Place(self.unit, made.start, made.actual, read)

    def changed(self, made, name, previous, shape=()):
        """A variable's value under one intervention. `previous` gives it without."""
        part, new = made.change.settings(name)
        if self.time is not None and part is not None and part != self.time:
            return previous()
        if isinstance(new, laws.Law):
            value = new.draw(self.unit, (new, name, self.time), shape if part is None else ())
        else:
            value = self.evaluate(made, new, name, previous)
        if self.time is not None and np.ndim(value):
            value = value[self.time]
        if value is ABSENT:
            return previous()
        if part is None or self.time is not None:
            return filled(value, shape)
        whole = previous().copy()
        whole[part] = value
        return whole

    def evaluate(self, made, value, name=None, previous=None):
        if callable(value):
            return value(self.time, {full.rpartition(".")[2]: state for full, state in self.now.items()})
        return as_expr(value).evaluate(self._place(made, name, previous))


class Process:
    def __init__(self, run, initial, events):
        self.run, self.states = run, [run.prefix + key for key in initial]
        own = [Made(self._in_full(event), None, None) for event in events]
        done = [made for made in run.world.changes if any(made.change.acts_on(name, None) for name in self.states)]
        self.events = sorted([*own, *done], key=self._turn)
        self.was_true, self.firings = {}, dict.fromkeys(self.events, 0)

    def _turn(self, made):
        """Clamps come last and follow the states that they read. Of other states, they read only the first."""
        is_clamp = made.change.kind in ("between", "always")
        return is_clamp, is_clamp and not made.change.acts_on(self.states[0], None)

    def _in_full(self, event):
        values = {self.run.prefix + key: value for key, value in event.values.items()}
        return Event(event.kind, event.moments, values, event.repeat)

    def arrive(self, time, state):
        """The state after the events at one time."""
        run = self.run
        run.time, run.now = time, dict(zip(self.states, state.values(), strict=True))
        for made in self.events:
            is_trigger = made.change.kind == "when"
            if self._fires(made) if is_trigger else made.change.is_active(time):
                targets = [name for name in self.states if made.change.acts_on(name, None)]
                run.now |= {name: run.changed(made, name, lambda name=name: run.now[name]) for name in targets}
            if is_trigger:
                self.was_true[made] = run.evaluate(made, made.change.moments[0])
        return dict(zip(state, run.now.values(), strict=True))

    def _fires(self, made):
        has_risen = not self.was_true.get(made, True) and self.run.evaluate(made, made.change.moments[0])
        self.firings[made] += has_risen
        return has_risen and self.firings[made] <= made.change.repeat


def steps(name, step, *, initial, length, events=()):
    run, paths = RUNS[-1], {}
    with scope(name):
        process, state = Process(run, initial, events), initial
        for time in range(length + 1):
            state = process.arrive(time, state)
            if time < length:
                state = state | step(time, dict(state))
            for full, value in run.now.items():
                paths.setdefault(full, [ABSENT] * (length + (full in process.states)))[time] = value
    run.time, run.now = None, {}
    run.values |= {full: np.array(path, object) for full, path in paths.items()}
    return {key: run.values[full] for key, full in zip(initial, process.states, strict=True)}


@contextlib.contextmanager
def scope(name):
    run = RUNS[-1]
    outer, run.prefix = run.prefix, f"{run.prefix}{name}."
    yield
    run.prefix = outer


def supplied(name, prior=None):
    return RUNS[-1].declare(name, RUNS[-1].unit.inputs.get(name, 0.5))


def base_world(function):
    """The world with no intervention. Every world runs the function when it is first read for a unit."""

    def once(world, unit, guesses):
        RUNS.append(Run(world, unit, guesses))
        try:
            function()
        finally:
            finished = RUNS.pop()
        return finished

    def run(world, unit):
        if world not in unit.runs:
            found = once(world, unit, lambda: run(base, unit).values)
            # With no cycle, each pass settles one more policy that reads ahead.
            for _ in world.changes if found.guessed else ():
                found = once(world, unit, lambda last=found: last.values)
            unit.runs[world] = found
        return unit.runs[world]

    base = expressions.World(run)
    return base


BF = SimpleNamespace(
    **{name: law for name, law in vars(laws).items() if isinstance(law, type)},
    sample=lambda name, law, shape=(), noise=None: RUNS[-1].declare(name, None, law, shape, noise),
    define=lambda name, value, states=None: RUNS[-1].declare(name, value),
    parameter=supplied,
    covariate=supplied,
    scope=scope,
    steps=steps,
    external=lambda function, *arguments: function(*arguments),
    variable=expressions.variable,
    where=expressions.where,
    fresh=expressions.fresh,
    mechanism=Mechanism,
    select=Selector,
    at=lambda time, values: Event("at", (time,), values),
    between=lambda start, stop, values: Event("between", (start, stop), values),
    when=lambda test, values, repeat=1: Event("when", (test,), values, math.inf if repeat is True else repeat),
)
