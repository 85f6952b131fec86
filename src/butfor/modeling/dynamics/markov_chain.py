"""A discrete-time process with its events, and how it becomes ordinary terms, if it is short, or one loop."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from butfor.core.scm import SCM, Change, Check, Evolved, Present, Process, Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, lookup
from butfor.core.terms.bundles import ALONG, MOST_UNROLLED
from butfor.core.terms.layout import Broadcast, Concatenate, broadcast
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import Chance, noise_of, noises, race, state_count
from butfor.core.terms.overflow import Range
from butfor.core.terms.term import BOOL, FALSE, FLOAT, INT, TRUE, Term, constant, leaves, rebuild, substitute, walk
from butfor.core.terms.vectorization import over_time
from butfor.modeling.dynamics import growth
from butfor.modeling.dynamics.failures import cause_of, failure
from butfor.modeling.dynamics.scan import Scan
from butfor.modeling.dynamics.step import Step, as_source
from butfor.modeling.worlds.values import absent, is_absent
from butfor.utils.errors import ButforError, Place

_SHORT, _SHORT_IF_FINITE, _FEWEST_FILTERED = 24, 128, 6  # steps
_CLAMPS = ("between", "always")


@dataclass(frozen=True, eq=False)
class Chain(Process):
    name: str
    time: Term
    variables: dict[str, Variable]  # the states, and then what the step declares, causes first
    length: int
    initial: dict[str, Term]
    following: dict[str, Term]
    changes: tuple[Change, ...]
    checks: tuple[Check, ...]
    reached: Term
    rank: int
    place: Place | None
    ranges: dict[Term, Range]  # of the whole numbers around it
    is_looped: bool = False  # however short it is
    is_stepped = True

    @property
    def times(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(self.length + 1)

    @property
    def step_terms(self) -> Sequence[Term]:
        declared = (term for one in self.variables.values() for term in (one.mechanism, one.reached))
        events = (term for change in self.changes for term in (*change.moments, *dict(change.values).values()))
        return [*self.initial.values(), *self.following.values(), *declared, *events]

    @cached_property
    def looped(self) -> Evolved:
        return self.evolve((), may_unroll=False) if self._is_unrolled() else self.unchanged

    def evolve(self, changes: Sequence[Change], may_unroll: bool = True) -> Evolved:
        changes = (*self.changes, *changes)
        checks = [check for change in changes for check in _timing_checks(change)]
        start, step, momentary = _Builder(self, changes).build(checks)
        if may_unroll and self._is_unrolled():
            moments = list(step.moments(start, (), self.length))
            paths = [step.path(record, start, moments) for record in range(len(step.records))]
            checks += [check.over(*rebuild(check.terms, moment)) for moment in moments for check in momentary]
            checks += growth.unrolled_checks(step, moments, self.ranges)
        else:
            ranges = growth.loop_ranges(step, start, self.length, self.ranges)
            momentary += growth.loop_checks(step, ranges)
            largest = max([0, *(ranges.size(term) for term in (*start, *step.records) if term.dtype == INT)])
            # A check that no state or draw bears on is made outside the loop, where it needs no samples.
            moved = moving([check.failed for check in momentary], [*step.carried, *step.sources])
            timed = [check for check in momentary if check.failed not in moved]
            momentary = [check for check in momentary if check.failed in moved]
            step, shared = with_status(step, momentary).closed()
            arguments = [*start, *[constant(0.0)] * len(step.totals), *shared]
            op = Scan(step, self.length, largest, tuple(map(ranges.size, arguments)))
            loop = op(*arguments, *[step.noise_along(source, self.length) for source in step.sources])
            paths = [op.path(record, loop) for record in range(len(step.records))]
            statuses = over_time(first_failed(timed), self.time, self.length)
            when = Reduce("argmax", (0,))(ops.lt(0, statuses))
            endings = (
                Concatenate()(lookup(statuses, when), ops.to_float(when)),
                op.totals(0, 2, loop) if momentary else FALSE,
            )
            for own, ending in zip((timed, momentary), endings, strict=True):
                name, causes = f"The process {self.name!r}", list(map(cause_of, own))
                checks += [failure(name, ending, causes, [*start, *shared], self.place)] if own else []
        checks = [check.under(self.reached) for check in checks if check.failed is not FALSE]
        return Evolved(dict(zip(self.variables, paths, strict=True)), checks)

    @cached_property
    def is_short_and_counted(self) -> bool:
        """Whether it is unrolled, though its states rest on counts that can have many values."""
        read = set(walk(self.following.values()))
        for name, variable in reversed(self.variables.items()):
            if name not in self.initial and self.now(name) in read:
                read.update(walk([variable.mechanism]))
        is_counted = any(isinstance(term.op, Chance) and term.dtype == INT and not state_count(term) for term in read)
        return is_counted and self.length >= _FEWEST_FILTERED and self._is_unrolled()

    def _is_unrolled(self) -> bool:
        """The same in every world, so that they all have the same noise."""
        mechanisms = [variable.mechanism for variable in self.variables.values()]
        draws = {
            term: term.op for term in leaves(mechanisms, Chance) if isinstance(term.op, Chance) and term.op != race
        }
        if lacking := [op.name for op in draws.values() if not op.structural]:
            if self.length > MOST_UNROLLED:
                problem = f"{self.name!r} has over {MOST_UNROLLED} steps, and {lacking[0]} has no structural form."
                raise ButforError(problem, "Build it from distributions such as Normal, Gamma or Choice.", self.place)
            return True
        is_finite = all(op.state_count(*term.args[1:]) for term, op in draws.items())
        return not self.is_looped and self.length <= (_SHORT_IF_FINITE if draws and is_finite else _SHORT)


def with_counts_looped(structure: SCM, observed: Iterable[str]) -> SCM:
    """Where evidence bears on a short path of counts it is one loop too: nothing sums those out, and a filter can."""
    chains = {one.process for one in structure.variables.values() if isinstance(one.process, Chain)}
    if not (chains := {chain for chain in chains if chain.is_short_and_counted}):
        return structure
    bearing = set(observed)
    for name, variable in reversed(structure.variables.items()):
        bearing.update(variable.parents if name in bearing else ())
    return looped(structure) if any(not bearing.isdisjoint(chain.variables) for chain in chains) else structure


@functools.lru_cache(maxsize=16)
def looped(structure: SCM) -> SCM:
    """The same model, in which even a short process is one loop wherever it can be."""
    chains, variables = dict[Chain, Chain](), []
    for name, variable in structure.variables.items():
        if isinstance(variable.process, Chain) and not variable.process.is_looped:
            chain = chains.setdefault(variable.process, replace(variable.process, is_looped=True))
            evolved = chain.unchanged
            variable = replace(variable, mechanism=evolved.paths[name], checks=tuple(evolved.checks), process=chain)
        variables.append(variable)
    return SCM(structure.name, variables) if chains else structure


class _Builder:
    def __init__(self, chain: Chain, changes: Sequence[Change]) -> None:
        self.chain, self.changes = chain, changes
        self.samples = [name for name in chain.variables if name not in chain.initial]
        self.order = _in_turn(chain, changes)
        # Each trigger carries its latest level, and how often it may still fire.
        self.memory = {
            at: (Present(f"level {at}", (), FLOAT)(), Present(f"firings {at}", (), FLOAT)())
            for at, change in enumerate(changes)
            if change.kind == "when"
        }
        # A state that the step leaves alone is also carried as it would be with no `between`, to go back to that.
        self.unclamped = {
            name: Present(f"unclamped {name}", now.shape, now.dtype)()
            for change in changes
            for name, _ in change.values
            if change.kind == "between" and name in chain.initial
            if chain.following.get(name, now := chain.now(name)) is now
        }

    def build(self, checks: list[Check]) -> tuple[list[Term], Step, list[Check]]:
        """The first carried values, the step, and its checks. Those of the start are added to `checks`."""
        chain = self.chain
        first_checks: list[Check] = []
        values = {chain.now(name): term for name, term in chain.initial.items()} | {chain.time: constant(0)}
        for at, (level, firings) in self.memory.items():
            values |= {level: constant(np.nan), firings: constant(float(self.changes[at].repeat))}
        values |= {unclamped: chain.initial[name] for name, unclamped in self.unclamped.items()}
        start = self._arrive(values, first_checks)
        carried = {term: term for term in values if term is not chain.time}
        while True:  # an intervention may give a fraction to a whole number
            step, momentary = self._step(carried)
            types = [
                np.result_type(a.dtype, b.dtype, c.dtype)
                for a, b, c in zip(start, step.carried, step.following, strict=True)
            ]
            if types == [term.dtype for term in step.carried]:
                break
            carried = {term: replace(term.op, dtype=dtype)() for term, dtype in zip(carried, types, strict=True)}  # type: ignore[type-var]
        step = replace(step, sources=self._sources([*step.following, *step.records, *(c.failed for c in momentary)]))
        before = {source: step.noise_at(source, -1) for source in self._sources(start)}
        checks += [check.over(*substitute(check.terms, before)) for check in first_checks]
        start = [ops.cast(term, dtype) for term, dtype in zip(substitute(start, before), types, strict=True)]
        return start, step, [check for check in momentary if check.failed is not FALSE]

    def _sources(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        """The noise of the step's samples, and of distributions that interventions give, which is new at each step."""
        names = {*self.chain.variables, *(f"do({name})" for name in self.chain.variables)}
        own = [leaf for leaf in noises(terms) if noise_of(leaf).name in names and noise_of(leaf).part[:1] != (ALONG,)]
        return tuple(map(as_source, own))

    def _step(self, carried: dict[Term, Term]) -> tuple[Step, list[Check]]:
        chain, values, records = self.chain, dict(carried), []
        checks: list[Check] = []
        for position, name in enumerate(self.samples):
            variable, now = chain.variables[name], chain.now(name)
            value, reached = substitute([variable.mechanism, variable.reached], values)
            is_set = FALSE
            for change in self.changes:
                for new in (new for target, new in change.values if target == name):
                    self._refuse_reading(change, new, self.samples[position + 1 :])
                    active = self._active(change, chain.time)
                    is_set = ops.or_(is_set, active if now not in leaves([new], Present) else FALSE)
                    value = self._changed(change, name, new, active, values | {now: value}, checks)
            values[now] = value
            checks += [
                check.over(*substitute(check.terms, values)).under(ops.not_(is_set)) for check in variable.checks
            ]
            records.append(ops.where(reached, value, absent(variable)) if variable.reached is not TRUE else value)
        checks += [check.over(*substitute(check.terms, values)) for check in chain.checks]
        arriving = {chain.now(name): substitute([term], values)[0] for name, term in chain.following.items()}
        following = self._arrive(carried | arriving | {chain.time: ops.add(chain.time, 1)}, checks)
        following = [
            ops.cast(new, np.result_type(new.dtype, old.dtype))
            for new, old in zip(following, carried.values(), strict=True)
        ]
        states = len(chain.initial)
        starts = (*range(states), *[None] * len(records))
        step = Step(
            chain.time,
            tuple(carried.values()),
            tuple(following),
            (*following[:states], *records),
            starts,
            (),
            (),
            chain.rank,
        )
        return step, checks

    def _arrive(self, values: dict[Term, Term], checks: list[Check]) -> list[Term]:
        """The carried values after the events at one time."""
        chain, values = self.chain, dict(values)
        released = dict(self.unclamped)
        for at in self.order:
            change = self.changes[at]
            while released and change.kind in _CLAMPS:
                name, unclamped = released.popitem()
                values[chain.now(name)] = values[unclamped]
            settings = [(name, new) for name, new in change.values if name in chain.initial]
            if change.kind == "when":
                active = self._fires(change, *self.memory[at], values)
            else:
                active = self._active(change, values[chain.time])
            for _, new in settings:
                self._refuse_reading(change, new, self.samples)
            changed = {}
            for name, new in settings:
                changed[chain.now(name)] = self._changed(change, name, new, active, values, checks)
                if name in self.unclamped and change.kind != "between":
                    beneath = values | {chain.now(name): values[self.unclamped[name]]}
                    changed[self.unclamped[name]] = self._changed(change, name, new, active, beneath, checks)
            values |= changed
            if change.kind == "when":
                values[self.memory[at][0]] = _level(change, values)
        return [term for leaf, term in values.items() if leaf is not chain.time]

    def _changed(
        self, change: Change, name: str, new: Term, active: Term, values: dict[Term, Term], checks: list[Check]
    ) -> Term:
        now = self.chain.now(name)
        if new.shape != now.shape:
            new = broadcast(_at_time(new, self.chain.time, now.ndim), now.shape)
        checks += [check.over(*substitute(check.terms, values)).under(active) for check in change.checks]
        (new,), moment = substitute([new], values), self.chain.variables[name]
        if (is_left_alone := is_absent(new, moment)) is not FALSE:  # held from a world whose step did not reach it
            active, new = ops.and_(active, ops.not_(is_left_alone)), ops.where(is_left_alone, 0, new)
            is_whole = name in dict(change.origins) and (moment.role == "sample" or now.dtype == BOOL)
            new = ops.cast(new, now.dtype) if is_whole else new  # a path with missing values is of floats
        return ops.where(active, new, values[now])

    @staticmethod
    def _active(change: Change, time: Term) -> Term:
        if change.kind == "at":
            return ops.eq(time, change.moments[0])
        if change.kind == "between":
            return ops.and_(ops.le(change.moments[0], time), ops.lt(time, change.moments[1]))
        return TRUE

    def _fires(self, change: Change, level: Term, firings: Term, values: dict[Term, Term]) -> Term:
        self._refuse_reading(change, change.moments[0], self.samples)
        if drawn := [name for name, _ in change.values if name in self.samples]:
            raise ButforError(f"`{change.text}` sets {drawn[0]!r}, and a trigger can set only states.", "Set a state.")
        fires = ops.and_(crosses(values[level], _level(change, values), change), ops.lt(0, values[firings]))
        values[firings] = ops.sub(values[firings], ops.to_float(fires))
        return fires

    def _refuse_reading(self, change: Change, term: Term, later: Sequence[str]) -> None:
        read = leaves([term], Present)
        if early := [name for name in later if self.chain.now(name) in read]:
            problem = f"`{change.text}` reads {early[0]!r} before the step has made it."
            raise ButforError(problem, "Read the states, or what the step declares earlier.")


def _in_turn(chain: Chain, changes: Sequence[Change]) -> list[int]:
    """The order of the events at one time. Clamps come last, so that they hold, and each after those that it reads."""
    order = [at for at, change in enumerate(changes) if change.kind not in _CLAMPS]
    waiting = [at for at in range(len(changes)) if at not in order]
    sets = [{chain.now(name) for name, _ in change.values if name in chain.initial} for change in changes]
    reads = [set(leaves([new for _, new in change.values], Present)) for change in changes]

    def waits(at: int, other: int) -> bool:
        follows = sets[at] and (reads[at] - sets[at]) & sets[other]
        return bool(follows or (other < at and sets[at] & sets[other]))

    while waiting:
        ready = [at for at in waiting if not any(waits(at, other) for other in waiting)]
        if not ready and all(changes[at].kind == "always" for at in waiting):
            problem = f"These interventions make a cycle: {', '.join(changes[at].text for at in waiting)}."
            raise ButforError(problem, "To read an earlier value, use `.actual`.")
        order.append((ready or waiting)[0])  # clamps in time that read each other keep their listed order
        waiting.remove(order[-1])
    return order


def crosses(before: Term, after: Term, trigger: Change) -> Term:
    rises, falls = ops.and_(ops.lt(before, 0), ops.le(0, after)), ops.and_(ops.lt(0, before), ops.le(after, 0))
    return {1: rises, -1: falls, 0: ops.or_(rises, falls)}[trigger.direction]


def _level(change: Change, values: dict[Term, Term]) -> Term:
    (condition,) = substitute(change.moments, values)
    return ops.where(condition, 1.0, -1.0) if condition.dtype == BOOL else ops.to_float(condition)


def _at_time(term: Term, time: Term, rank: int) -> Term:
    """One time's row of a path. Where the path is computed from present values, only that row is computed."""
    if term.ndim <= rank:
        return term
    if isinstance(term.op, Broadcast):
        return _at_time(term.args[0], time, rank)
    if isinstance(term.op, ops.Elementwise) and leaves([term], Present):
        return term.op(*[_at_time(arg, time, rank) for arg in term.args])
    return lookup(term, time)


def _timing_checks(change: Change) -> list[Check]:
    checks = change.timing_checks(0)
    if change.kind == "at":
        time = ops.to_float(change.moments[0])
        problem = f"`{change.text}` falls at t = {{}}, between two steps."
        checks.append(Check(ops.ne(ops.floor(time), time), problem, "Give a whole number.", shown=time))
    return checks


def first_failed(checks: Sequence[Check]) -> Term:
    """Its number, from 1, or 0."""
    found = constant(0.0)
    for number, check in reversed(list(enumerate(checks, 1))):
        found = ops.where(check.failed, float(number), found)
    return found


def with_status(step: Step, checks: Sequence[Check]) -> Step:
    """The step, also carrying the number of the first check that has failed, from 1, and when it did."""
    if not checks:
        return step
    status, when = (Present(name, (), FLOAT)() for name in ("failed check", "time of failure"))
    found, is_sound, count = first_failed(checks), ops.eq(status, 0.0), len(step.carried)
    following = ops.where(is_sound, found, status), ops.where(is_sound, ops.to_float(step.time), when)
    return replace(
        step, carried=(*step.carried, status, when), following=step.following + following, totals=(count, count + 1)
    )
