"""Worlds: copies of a model with some mechanisms replaced.

All of them share the exogenous noise, as the two halves of a twin network do (Balke and Pearl, 1994).
"""

from __future__ import annotations

import itertools
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from butfor.core import distributions
from butfor.core.scm import SCM, Change, Check, Evolved, Origin, Present, Process, Variable, referenced
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import Concatenate, fits, positions, take
from butfor.core.terms.overflow import Range, Ranges, spanning
from butfor.core.terms.term import FALSE, INT, TRUE, Term, constant, leaves, rebuild
from butfor.modeling.worlds import applied_functions, likelihood_evidence, operators, process_changes, values
from butfor.modeling.worlds.expressions import (
    Actual,
    Apply,
    Borrowed,
    Computed,
    Do,
    Exists,
    Expr,
    Fresh,
    Index,
    LikelihoodEvidence,
    Literal,
    Operation,
    Symbol,
    named,
    parts,
)
from butfor.modeling.worlds.interventions import Intervention, Step
from butfor.modeling.worlds.targets import elements, fitted, targets
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError

# A computation that yields the computations it needs, so that a long chain of causes needs no deep recursion.
Task: TypeAlias = Generator[Any, Any, Any]


@dataclass(frozen=True, eq=False)
class Override:
    intervention: Intervention
    previous: Override | None
    start: World  # the world that its `do` started from
    actual: World


@dataclass(eq=False)
class World:
    overrides: dict[str, Override] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    placed: dict[Term, Term] = field(default_factory=dict)  # what the model's terms become here
    children: dict[Any, World] = field(default_factory=dict)
    backward: tuple[str, ...] = ()  # targets that read a later variable: every cycle passes through one
    timelines: dict[Process, tuple[tuple[str, Override], ...]] = field(default_factory=dict)  # what is done to paths
    changes: dict[Process, list[Change]] = field(default_factory=dict)
    evolved: dict[Process, Evolved] = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    """Where an expression is read."""

    world: World
    actual: World
    target: Variable | None = None  # the variable whose new value it is
    override: Override | None = None
    guard: Term = TRUE  # the units for which its value is used
    now: dict[str, Value] = field(default_factory=dict)  # in an intervention on a process, its present values


def run(task: Task) -> Any:
    stack, result = [task], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return result


class Worlds:
    """The worlds of one question. Only what is asked for is built."""

    def __init__(self, structure: SCM) -> None:
        self.structure = structure
        self.base = World()
        self.mechanisms: dict[str, dict[Term, None]] = {}  # each variable's distinct copies
        self.visited: list[tuple[World, Variable]] = []
        self._checks: list[Check] = []
        self._unchecked: list[tuple[World, Variable]] = []
        self._in_progress: dict[tuple[World, str], None] = {}
        self._fresh: dict[Any, Value] = {}
        self.likelihoods: dict[tuple[LikelihoodEvidence, Term], int] = {}
        self._expressions: dict[Any, Value] = {}
        self._origins: dict[tuple[Process, Term], Origin] = {}
        self._placed: list[tuple[World, Variable]] = []  # the variables that keep their own mechanisms
        self._has_grown = False  # whether an intervention has taken a whole number out of its range

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self.structure.ranges)

    def after(self, world: World, step: Step, actual: World) -> World:
        if not step:
            return world
        if (step, actual) not in world.children:
            overrides, backward, ranks = dict(world.overrides), list(world.backward), self.structure.ranks
            timelines = dict(world.timelines)
            for intervention in step:
                for variable in targets(self.structure, intervention):
                    override = Override(intervention, overrides.get(variable.name), world, actual)
                    overrides[variable.name] = override
                    if process := variable.process:
                        timelines[process] = (*timelines.get(process, ()), (variable.name, override))
                    if any(ranks[name] > ranks[variable.name] for name in named(intervention.reads)):
                        backward.append(variable.name)
            world.children[step, actual] = World(overrides, backward=tuple(backward), timelines=timelines)
        return world.children[step, actual]

    def evaluate(self, expr: Expr, world: World, actual: World) -> Value:
        return run(self._enter(expr, Setting(world, actual)))

    def placed(self, world: World, term: Term) -> Term:
        """What a term over the model's variables is in a world."""
        return run(self._place(world, term, referenced([term])))

    def checks(self) -> list[Check]:
        """What must hold of everything evaluated so far, causes first."""
        found: list[Check] = []
        for world, variable in self._unchecked:  # it grows, as checks read further variables
            for name in variable.reads:
                run(self._variable(world, name))
            found += [check.over(*rebuild(check.terms, world.placed)) for check in variable.checks]
        for world, variable in self._placed if self._has_grown else ():
            found += self._overflow_checks(world, variable)
        return list({check.failed: check for check in found + self._checks if check.failed is not FALSE}.values())

    def _overflow_checks(self, world: World, variable: Variable) -> list[Check]:
        """A variable's own checks allow for its parents' usual ranges. These allow for their ranges in a world."""
        parents = [self.structure[name].reference for name in variable.parents]
        ranges = Ranges({one: self._ranges[world.placed[one]] for one in parents if one.dtype == INT})
        if all(self._is_usual(*item) for item in ranges.items()):
            return []
        checks = variable.overflow_checks(ranges)
        return [check.over(*rebuild(check.terms, world.placed)) for check in checks]

    def _is_usual(self, reference: Term, found: Range) -> bool:
        return spanning([found, self._ranges[reference]]) == self._ranges[reference]

    def references(self) -> dict[str, Value]:
        """Values for a world in which every variable stands for itself, and keeps to its states."""
        return _References(self.structure, closed=True)

    def equation(self, world: World, name: str) -> list[Term]:
        """A variable's mechanism and guard in a world, over references to that world's other variables."""
        view = World(world.overrides, timelines=world.timelines)
        view.values = _References(self.structure)
        variable = self.structure[name]
        return [run(self._mechanism(view, variable, world.overrides.get(name))), variable.reached]

    def _variable(self, world: World, name: str) -> Task:
        if name in world.values:
            return world.values[name]
        variable, override = self.structure[name], world.overrides.get(name)
        if (world, name) in self._in_progress:
            path = [other for place, other in self._in_progress if place is world]
            cycle = " -> ".join([name, *path[path.index(name) :][::-1]])
            raise ButforError(f"These interventions make a cycle: {cycle}.", "To read an earlier value, use `.actual`.")
        self._in_progress[world, name] = None
        term = yield self._mechanism(world, variable, override)
        value = self._value(variable, term, (yield self._reached(world, variable)), override)
        del self._in_progress[world, name]
        world.values[name], world.placed[variable.reference] = value, term
        self.mechanisms.setdefault(name, {})[term] = None
        self.visited.append((world, variable))
        if process := variable.process:
            origin = Origin(name, world.changes.get(process, ()), lambda part: rebuild([part], world.placed)[0])
            self._origins.setdefault((process, term), origin)
        return value

    @staticmethod
    def _value(variable: Variable, term: Term, reached: Term, override: Override | None) -> Value:
        closed = variable.role != "define"
        while override and closed:  # a shift can leave the states
            closed, override = isinstance(override.intervention.value, Literal), override.previous
        return Value(term, reached, variable.domain.labels, variable, closed)

    def _place(self, world: World, term: Term, names: tuple[str, ...]) -> Task:
        for name in names:
            if name not in world.values:
                yield self._variable(world, name)
        return rebuild([term], world.placed)[0]

    def _reached(self, world: World, variable: Variable) -> Task:
        if variable.reached is TRUE:
            return TRUE
        return (yield self._place(world, variable.reached, variable.guards))

    def _mechanism(self, world: World, variable: Variable, override: Override | None) -> Task:
        if variable.process in world.timelines:
            return (yield self._path(world, variable, variable.process))
        if override is None:
            term = yield self._place(world, variable.mechanism, variable.parents)
            self._placed.append((world, variable))
            if variable.checks:
                self._unchecked.append((world, variable))
            return term
        intervention = override.intervention
        chosen = elements(variable, intervention)
        reached = yield self._reached(world, variable)
        if isinstance(intervention.value, Expr):
            setting = Setting(world, override.actual, variable, override, reached)
            value = yield self._expression(intervention.value, setting)
        else:
            value = self._draw((intervention, variable.name), intervention.value, f"do({variable.name})", chosen.shape)
        checks: list[Check] = []
        term = fitted(value, variable, chosen.shape, intervention, checks)
        self._checks += [check.under(ops.and_(reached, value.exists)) for check in checks]
        if term.dtype == INT and not variable.domain.labelled:
            self._has_grown |= not self._is_usual(variable.reference, self._ranges[term])
        absent = ops.and_(reached, ops.not_(value.exists))
        if absent is not FALSE and not any(isinstance(part, Actual | Do) for part in parts([intervention.value])):
            problem = f"`{intervention}` reads a variable that some units do not have."
            self._checks.append(Check(absent, problem, "Say what they get: bf.where(x.exists, ..., ...)."))
            absent = FALSE
        if not intervention.keys and absent is FALSE:
            return term
        previous = yield self._mechanism(world, variable, override.previous)
        if intervention.keys:
            sources = positions(previous.shape)
            sources.flat[chosen.ravel()] = previous.size + np.arange(chosen.size)
            term = take(Concatenate()(previous, term), sources)
        return ops.where(absent, previous, term)

    def _path(self, world: World, variable: Variable, process: Process) -> Task:
        """A path of a process that is run again, with what has been done to any of its paths."""
        if process not in world.evolved:
            changes = []
            timeline = world.timelines[process]
            for _, event in itertools.groupby(timeline, lambda item: item[1].intervention.timing or item[1]):
                changes.append((yield self._change(world, process, list(event))))
            world.changes[process], world.evolved[process] = changes, process.evolve(changes)
        evolved = world.evolved[process]
        if variable.name in evolved.refusals:
            raise evolved.refusals[variable.name]
        others = [check for check in variable.checks if check not in process.unchanged.checks]
        self._unchecked.append((world, replace(variable, checks=(*others, *evolved.checks))))
        path = evolved.paths[variable.name]
        self._placed.append((world, replace(variable, mechanism=path, reached=TRUE)))
        return (yield self._place(world, path, referenced([path])))

    def _change(self, world: World, process: Process, event: list[tuple[str, Override]]) -> Task:
        """Interventions that are made at one time, or else one that holds at all times."""
        first, settings = len(self._checks), dict[str, Term]()
        for name, override in event:
            intervention, state, path = override.intervention, process.variables[name], self.structure[name]
            reached = yield self._reached(world, path)
            setting = Setting(world, override.actual, state, override, reached, process_changes.present_values(process))
            if isinstance(intervention.value, Expr):
                value = yield self._expression(process_changes.as_expression(intervention.value, process), setting)
            else:
                shape = elements(state, intervention).shape if intervention.timing or not intervention.keys else ()
                value = self._draw((intervention, name), intervention.value, f"do({name})", shape)
            target = state if process_changes.is_momentary(value, state, intervention) else path
            earlier = settings.get(name, process.now(name))
            term = process_changes.setting(value, target, intervention, earlier, intervention, self._checks)
            settings[name] = ops.where(value.exists, term, process.now(name))
        times = []
        for moment in intervention.timing.moments if intervention.timing else ():
            times.append((yield self._expression(process_changes.as_expression(moment, process), setting)))
            problem = f"`{intervention}` is timed by a variable that some units do not have."
            self._checks.append(
                Check(ops.and_(reached, ops.not_(times[-1].exists)), problem, "Use bf.where(x.exists, x, ...).")
            )
        momentary = [check for check in self._checks[first:] if leaves(check.terms, Present)]
        self._checks[first:] = [check for check in self._checks[first:] if check not in momentary]
        origins = [(name, self._origins.get((process, term))) for name, term in settings.items()]
        change = process_changes.change(intervention.timing, times, settings, momentary, str(intervention))
        return replace(change, origins=tuple((name, origin) for name, origin in origins if origin))

    def _draw(self, key: Any, distribution: Any, name: str, shape: tuple[int, ...] = ()) -> Value:
        """A draw that belongs to an intervention, and is the same in every world that has it."""
        if key not in self._fresh:
            own = distributions.domain_of(distribution)
            domain = replace(own, shape=shape) if fits(own.shape, shape) else own
            site = distributions.Site(name, -1, domain, part=(len(self._fresh),))
            equation = distributions.equation(distributions.map_arguments(constant, distribution), site)
            self._checks += equation.checks
            self._fresh[key] = Value(equation.value, TRUE, domain.labels)
        return self._fresh[key]

    def _enter(self, expr: Expr, setting: Setting) -> Task:
        """An expression's value in a world that has no cycle, even among variables that it does not need."""
        for name in setting.world.backward:
            yield self._variable(setting.world, name)
        return (yield self._expression(expr, setting))

    def _expression(self, expr: Expr, setting: Setting) -> Task:
        key = expr, setting.world, setting.actual, setting.override, setting.guard
        if key not in self._expressions:
            self._expressions[key] = yield self._compute(expr, setting)
        return self._expressions[key]

    def _compute(self, expr: Expr, setting: Setting) -> Task:
        world, target, override = setting.world, setting.target, setting.override
        match expr:
            case Symbol(name) if name in setting.now:
                return setting.now[name]
            case Symbol(name) if target and override and name == target.name:
                term = yield self._mechanism(world, target, override.previous)
                return self._value(target, term, (yield self._reached(world, target)), override.previous)
            case Symbol(name):
                return (yield self._variable(world, name))
            case Literal():
                return values.literal(expr.value)
            case Computed():
                return expr.value
            case Borrowed():
                raise ButforError("Only mean, prob and table take a model's random values.", "Ask one of those.")
            case Fresh():
                return self._draw(expr, expr.distribution, "fresh")
            case Index():
                return values.part_of((yield self._expression(expr.inner, setting)), expr.key, expr)
            case Exists():
                return Value((yield self._expression(expr.inner, setting)).exists)
            case Actual():
                inner = Setting(setting.actual, setting.actual, guard=setting.guard)
                return (yield self._expression(expr.inner, inner))
            case Do():
                world = override.start if override else world
                for step in expr.steps:
                    world = self.after(world, step, setting.actual)
                return (yield self._enter(expr.inner, Setting(world, setting.actual, guard=setting.guard)))
        assert isinstance(expr, Operation | Apply)
        return (yield self._combine(expr, setting))

    def _combine(self, expr: Operation | Apply, setting: Setting) -> Task:
        target = setting.target
        if not likelihood_evidence.is_conjunction(expr):
            likelihood_evidence.require_chances(*expr.operands)
        operands: list[Value] = []
        for position, operand in enumerate(expr.operands):
            inner = setting
            if position and isinstance(expr, Operation) and expr.name == "where":
                test = values.event(operands[0], expr)
                used = reduce_all("any", test if position == 1 else ops.not_(test))
                inner = replace(setting, guard=ops.and_(setting.guard, used))
            operands.append((yield self._expression(operand, inner)))
        checks: list[Check] = []
        if isinstance(expr, LikelihoodEvidence):
            serial = self.likelihoods.setdefault((expr, operands[0].term), len(self.likelihoods))
            value = likelihood_evidence.sighting(expr, operands[0], self.structure, serial, checks)
        elif isinstance(expr, Operation):
            value = operators.operate(expr.name, operands, expr, checks, self.structure, self._ranges)
        else:
            site = distributions.Site(target.name, self.structure.ranks[target.name], target.domain) if target else None
            value = applied_functions.apply(expr, operands, site, checks, self._ranges)
        self._checks += [check.under(ops.and_(setting.guard, value.exists)) for check in checks]
        return value


class _References(dict[str, Value]):
    """The values of a world in which every variable stands for itself."""

    def __init__(self, structure: SCM, closed: bool = False) -> None:
        super().__init__()
        self.structure, self.closed = structure, closed

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Value:
        variable = self.structure[name]
        closed = self.closed and variable.role != "define"
        return Value(variable.reference, variable.reached, variable.domain.labels, variable, closed)
