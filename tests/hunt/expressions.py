"""The interpreter's expressions and worlds. An expression is a function of the place in which it is read."""

import fnmatch
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hunt.noise import Affine

ABSENT = object()


class World:
    def __init__(self, run, changes=()):
        self.run, self.changes, self.children, self.known = run, changes, {}, {}

    def after(self, step, actual):
        if (step, actual) not in self.children:
            self.children[step, actual] = World(self.run, (*self.changes, *(Made(one, self, actual) for one in step)))
        return self.children[step, actual]

    def acting_on(self, name, law):
        key = name, type(law)
        if key not in self.known:
            self.known[key] = [made for made in self.changes if made.change.acts_on(name, law)]
        return self.known[key]


class Made(NamedTuple):
    change: object
    start: World
    actual: World


class Place(NamedTuple):
    unit: object
    start: World  # what a `do` builds on
    actual: World
    read: Callable


def place_in(unit, world, actual):
    return Place(unit, world, actual, lambda name: world.run(world, unit).values.get(name, ABSENT))


class Zero(NamedTuple):
    """The event that a normal quantity is 0."""

    quantity: Affine


def equal(first, second):
    if isinstance(second, list):
        return [equal(a, b) for a, b in zip(first, second, strict=True) if b is not None]
    if first is ABSENT:  # at one step of a path
        return False
    if isinstance(first, Affine):
        return Zero(first - second)
    return abs(first - second) < 1e-9 if isinstance(first, float) else first == second


def lifted(function, reflected=False):
    def method(*operands):
        parts = [as_expr(operand) for operand in (operands[::-1] if reflected else operands)]

        def evaluate(place):
            values = [part.evaluate(place) for part in parts]
            return ABSENT if any(value is ABSENT for value in values) else function(*values)

        return Expr(evaluate)

    return method


def settled_by(decisive):
    """`&` or `|`, which one side can settle where the other is absent."""

    def method(first, second):
        def evaluate(place):
            values = [first.evaluate(place), second.evaluate(place)]
            present = [bool(value) for value in values if value is not ABSENT]
            return decisive if decisive in present else not decisive if len(present) == 2 else ABSENT

        return Expr(evaluate)

    return method


class Expr:
    def __init__(self, evaluate, name=None, key=None):
        self.evaluate, self.name, self.key = evaluate, name, key

    __add__, __radd__, __mul__, __rmul__ = (lifted(op) for op in [operator.add] * 2 + [operator.mul] * 2)
    __sub__, __rsub__, __mod__ = lifted(operator.sub), lifted(operator.sub, True), lifted(operator.mod)
    __eq__, __ne__, __gt__, __le__ = lifted(equal), lifted(operator.ne), lifted(operator.gt), lifted(operator.le)
    __and__, __or__, __invert__ = settled_by(False), settled_by(True), lifted(operator.not_)
    __abs__, sum, isin = lifted(abs), lifted(sum), lifted(lambda value, values: value in values)
    __hash__ = object.__hash__

    def __getitem__(self, key):
        return Expr(lifted(operator.getitem)(self, key).evaluate, self.name, key)

    def do(self, *interventions):
        return Supposed(self, (read_step(interventions),))

    def to(self, value):
        return Setting(self.name, self.key, value)

    @property
    def actual(self):
        return Expr(lambda place: self.evaluate(place_in(place.unit, place.actual, place.actual)))

    @property
    def exists(self):
        return Expr(lambda place: self.evaluate(place) is not ABSENT)


class Supposed(Expr):
    def __init__(self, inner, steps):
        super().__init__(self._evaluate)
        self.inner, self.steps = inner, steps

    def _evaluate(self, place):
        world = place.start
        for step in self.steps:
            world = world.after(step, place.actual)
        return self.inner.evaluate(place_in(place.unit, world, place.actual))

    def do(self, *interventions):
        return Supposed(self.inner, (*self.steps, read_step(interventions)))


def as_expr(value):
    return value if isinstance(value, Expr) else Expr(lambda place: value)


def variable(name):
    return Expr(lambda place: place.read(name), name)


def where(event, if_true, if_false):
    def evaluate(place):
        test = event.evaluate(place)
        return ABSENT if test is ABSENT else as_expr(if_true if test else if_false).evaluate(place)

    return Expr(evaluate)


def fresh(law):
    return Expr(lambda place: law.draw(place.unit, law))


class Mechanism(NamedTuple):
    function: Callable
    input: Expr


class Setting:
    """An intervention at all times, on the variables whose names fit a pattern."""

    kind = "always"

    def __init__(self, pattern, key, value, law=None):
        self.pattern, self.key, self.value, self.law = pattern, key, value, law

    def acts_on(self, name, law):
        return fnmatch.fnmatchcase(name, self.pattern) and self.law in (None, type(law))

    def settings(self, name):
        return self.key, self.value

    def is_active(self, time):
        return True


class Selector(NamedTuple):
    pattern: str = "*"
    law: type | None = None

    def to(self, value):
        return Setting(self.pattern, None, value, self.law)


class Event:
    def __init__(self, kind, moments, values, repeat=1):
        self.kind, self.moments, self.values, self.repeat = kind, moments, values, repeat

    def acts_on(self, name, law):
        return name in self.values

    def settings(self, name):
        return None, self.values[name]

    def is_active(self, time):
        return time == self.moments[0] if self.kind == "at" else self.moments[0] <= time < self.moments[1]


def read_step(interventions):
    step = []
    for item in interventions:
        step += [Setting(name, None, value) for name, value in item.items()] if isinstance(item, dict) else [item]
    return tuple(step)


def filled(value, shape):
    return np.array([value] * shape[0], object) if shape and not np.ndim(value) else value
