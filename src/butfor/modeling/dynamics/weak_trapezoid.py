"""A step of a stochastic differential equation, as terms over normal noise.

The weak trapezoidal method (Anderson and Mattingly, 2011) is of second order wherever each state has a Brownian motion
of its own. It takes two Euler stages, the second with the flow and the variance extrapolated. A step with an event
inside it is cut there instead, on the Brownian bridge.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.layout import broadcast
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import noise, standard_normal
from butfor.core.terms.signs import is_positive
from butfor.core.terms.term import FALSE, FLOAT, INT, TRUE, Leaf, Term, constant, leaves, substitute
from butfor.modeling.dynamics import boundaries
from butfor.modeling.dynamics.markov_chain import crosses
from butfor.modeling.dynamics.step import Step
from butfor.modeling.dynamics.switches import watched
from butfor.modeling.dynamics.system import System
from butfor.utils.backend import Array, Backend

_OVERSHOOT = 0.5826  # of a random walk over a level, in standard deviations of a step: -zeta(1/2) / sqrt(2 pi)
_SWITCHES_IN_A_STEP = 2  # at which it can be cut: both ends of a pulse
_LEAST_VARIANCE = 1 / 16  # of its own, that extrapolation leaves a stage, so that the stage has a density
_NUDGE = 1e-4  # of a standard deviation, for a level's slope
ZERO, _NEVER = constant(0.0), constant(np.inf)
_COUNT = Present("t", (), INT)()  # of the loop's steps
Values = dict[Term, Term]  # of the time and of all that is carried, at one moment
Rates = dict[Term, tuple[Term, Term]]  # each state's flow and spread
Increments = dict[str, Term]  # of each Brownian motion


class TimeGrid(NamedTuple):
    edges: np.ndarray  # of the pairs of steps
    saved: np.ndarray  # which of them
    steps: int  # in which a pair is taken
    tiny: float  # times that are no further apart are one moment

    @staticmethod
    def of(times: np.ndarray, breaks: Sequence[float], longest: float, is_doubled: bool) -> TimeGrid:
        tiny, inner = (
            1e-12 * np.ptp(times) + 4 * math.ulp(np.abs(times).max()),
            np.unique(np.clip(breaks, *times[[0, -1]])),
        )
        is_apart = np.searchsorted(times, inner - tiny) == np.searchsorted(times, inner + tiny)
        is_apart &= np.diff(inner, prepend=-np.inf) > tiny
        knots = np.union1d(times, inner[is_apart])
        firsts = np.cumsum([0, *np.maximum(np.ceil(np.diff(knots) / longest - 1e-6), 1).astype(int)])
        edges = np.interp(np.arange(firsts[-1] + 1), firsts, knots)
        return TimeGrid(edges, firsts[np.searchsorted(knots, times)], 1 if is_doubled else 2, tiny)

    @property
    def ends(self) -> np.ndarray:
        """Of all the steps, after the start."""
        return np.linspace(self.edges[:-1], self.edges[1:], self.steps + 1, axis=1)[:, 1:].ravel()


class Stepper:
    def __init__(self, system: System, marks: Mapping[Term, str], grid: TimeGrid, rank: int) -> None:
        self.system, self.time, self.grid, self.rank = system, system.equation.time, grid, rank
        self.flows, self.spreads, self.owners = dict(system.derivatives), dict[Term, Term](), dict[Term, str]()
        for state, derivative in system.derivatives.items():
            for mark in marks.keys() & leaves([derivative], Present):
                self.flows[state], self.spreads[state] = (at(derivative, {mark: side}) for side in (FALSE, TRUE))
                self.owners[state] = marks[mark]
        self.owed = {one: _like("owed", one) for one, spread in self.spreads.items() if boundaries.factors(spread, one)}
        self.triggers = {place: event.trigger for place, event in enumerate(system.events) if event.trigger}
        # Each trigger carries its latest level, and how often it may still fire.
        self.memory = {one: (_like(f"level {one}", ZERO), _like(f"firings {one}", ZERO)) for one in self.triggers}
        (switches, ramps), levels = (
            watched(system.derivatives, self.time),
            [system.events[n].moment for n in self.memory],
        )
        self.noisy = moving([*switches, *ramps, *levels], list(self.spreads))  # whose zeros cannot be foreseen
        self.ramps = {level: slack for level, slack in ramps.items() if level not in self.noisy}
        self.switches = {level: slack for level, slack in switches.items() if level not in self.noisy}
        self.unfixed = [level for level in self.switches if leaves([level], Leaf) != [self.time]]  # so not on the grid
        self.foreseen = min(_SWITCHES_IN_A_STEP, 2 * len(self.unfixed) + len(set(levels) - self.noisy))
        moments = dict.fromkeys(event.moment for event in system.events if not event.trigger)
        self.moments = [one for one in moments if one.value is None or self._is_inside(float(one.value))]
        self.cuts = self.foreseen + len(self.moments)  # the most that one step can have
        self.faults = [FALSE] * len(system.faults)
        self.moves: list[Rates] = []  # of each step: by state, the second stage's correction and the first one's move

    def _is_inside(self, time: float) -> bool:
        edges = self.grid.edges
        return edges[0] < time < edges[-1] and np.abs(edges - time).min() > self.grid.tiny

    def pair(self) -> tuple[list[Term], Step, list[Values]]:
        """The first carried values, a loop's step that takes a pair of the method's, and the values around each."""
        system, equation, grid = self.system, self.system.equation, self.grid
        first = system.initial | {owed: broadcast(ZERO, owed.shape) for owed in self.owed.values()}
        for place, (level, firings) in self.memory.items():
            first |= {level: constant(np.nan), firings: constant(float(self.triggers[place].repeat))}
        sources = {
            name: [noise(name, equation.now(name).shape, rank, quarter) for quarter in range(4)]
            for rank, name in enumerate(equation.variables)
            if name in self.owners.values()
        }
        halves = {name: [[*map(standard_normal, two)] for two in (own[:2], own[2:])] for name, own in sources.items()}
        if grid.steps == 1:
            halves = {name: [[ops.scale(math.sqrt(0.5), ops.add(*two)) for two in own]] for name, own in halves.items()}
        moments = [{term: term for term in first} | {self.time: lookup(grid.edges[:-1], _COUNT)}]
        for number in range(grid.steps):
            end = lookup(grid.ends[number :: grid.steps], _COUNT)
            moments.append(self._step(moments[-1], end, {name: own[number] for name, own in halves.items()}))
        first = self._arrive(first | {self.time: constant(grid.edges[0])}, constant(-np.inf), {})[0]
        last, seen = dict(moments[-1]), [system.seen(equation.now(name)) for name in equation.variables]
        shown = [view if view in system.initial else _like(f"shown {n}", view) for n, view in enumerate(seen)]
        for values in (first, last):
            values |= {one: at(view, values) for one, view in zip(shown, seen, strict=True)}
            del values[self.time]
        last = {term: broadcast(value, term.shape) for term, value in last.items()}
        records, starts = tuple(last[one] for one in shown), tuple(map(list(last).index, shown))
        noises = tuple(source for own in sources.values() for source in own)
        step = Step(_COUNT, tuple(last), tuple(last.values()), records, starts, (), noises, self.rank)
        return [broadcast(first[term], term.shape) for term in last], step, moments

    def _step(self, values: Values, end: Term, normals: dict[str, list[Term]]) -> Values:
        """A step that is not cut reads the time at its middle only, so a switch at either end does no harm."""
        start, (stop, due) = values[self.time], self._next_stop(values, end, 0)
        length, middle, is_cut = ops.sub(end, start), _mean(start, end), ops.lt(stop, end) if self.cuts else FALSE
        stop, share = ops.where(is_cut, stop, middle), ops.where(is_cut, ops.div(ops.sub(stop, start), length), 0.5)
        first, rest = ({name: _bridged(own, length, share, side) for name, own in normals.items()} for side in (0, 1))
        rates = self._rates(values, ops.where(is_cut, _mean(start, stop), middle))
        moved, is_held = self._stage(values, stop, rates, first, is_cut)
        moves = {state: ops.sub(moved[state], values[state]) for state in self.flows}
        (values, has_fired), remaining = self._monitored(moved, start, due, is_cut), ops.sub(end, stop)
        for number in range(1, max(self.cuts, 1) + 1):
            start, (stop, due) = stop, self._next_stop(values, end, number)
            earlier, rates = rates, self._rates(values, ops.where(is_cut, _mean(start, stop), middle))
            if number == 1:
                stop, plain, is_rough = ops.where(is_cut, stop, end), rates, ops.or_(is_cut, has_fired)
                rates = {s: _extrapolated(earlier[s], plain[s], ops.or_(is_rough, is_held[s])) for s in self.flows}
                gains = {s: self._move(s, [*map(ops.sub, rates[s], plain[s])], remaining, rest) for s in self.flows}
                self.moves.append({state: (gains[state], moves[state]) for state in self.flows})
            part = ops.div(ops.sub(stop, start), remaining)
            increments = {name: ops.mul(part, own) for name, own in rest.items()} if self.cuts > 1 else rest
            values = self._monitored(self._stage(values, stop, rates, increments, is_cut)[0], start, due, is_cut)[0]
        return values

    def _next_stop(self, values: Values, end: Term, cuts: int) -> tuple[Term, dict[int, Term]]:
        """Where a stage must end after so many cuts, and when each trigger without noise is due."""
        now, stops, due = values[self.time], self.moments * (cuts < self.cuts), dict[int, Term]()
        if cuts < self.foreseen:  # the last cuts are kept for timed events
            left = ops.sub(end, now)
            ahead = values | {s: ops.add(values[s], ops.mul(left, at(flow, values))) for s, flow in self.flows.items()}

            def zero_of(level: Term) -> Term:
                before, after = at(level, values), at(level, ahead | {self.time: end})
                is_passed = ops.lt(ops.mul(before, after), 0.0)
                share = ops.div(before, ops.where(is_passed, ops.sub(before, after), 1.0))
                return ops.where(is_passed, total([now, constant(self.grid.tiny / 2), ops.mul(left, share)]), _NEVER)

            for place, trigger in self.triggers.items():
                if (level := self.system.events[place].moment) not in self.noisy:
                    is_armed = crosses(at(level, values), ops.neg(at(level, values)), trigger)
                    is_armed = ops.and_(is_armed, ops.lt(0, values[self.memory[place][1]]))
                    due[place] = ops.where(is_armed, zero_of(level), _NEVER)
            stops += [*due.values(), *map(zero_of, self.unfixed)]
        low, high = ops.add(now, self.grid.tiny), ops.sub(end, self.grid.tiny)
        inside = [ops.where(ops.and_(ops.lt(low, stop), ops.lt(stop, high)), stop, end) for stop in stops]
        return ops.fold(ops.minimum, [reduce_all("min", stop) for stop in inside], end), due

    def _rates(self, values: Values, time: Term) -> Rates:
        values = values | {self.time: time}
        self.faults = list(map(ops.or_, self.faults, substitute(self.system.faults, values)))
        spreads = {state: boundaries.settled(spread, state) for state, spread in self.spreads.items()}
        return {state: (at(flow, values), at(spreads.get(state, ZERO), values)) for state, flow in self.flows.items()}

    def _move(self, state: Term, rates: Sequence[Term], length: Term, increments: Increments) -> Term:
        shocks = [_shock(rates[1], increments[self.owners[state]])] if state in self.owners else []
        return broadcast(total([ops.mul(rates[0], length), *shocks]), state.shape)

    def _stage(
        self, values: Values, stop: Term, rates: Rates, increments: Increments, is_cut: Term
    ) -> tuple[Values, dict[Term, Term]]:
        """The values after an Euler stage, and whether each state has ended it on a boundary."""
        new, is_held = values | {self.time: stop}, dict.fromkeys(self.flows, FALSE)
        length = ops.sub(stop, values[self.time])
        for state in self.flows:
            new[state] = ops.add(values[state], self._move(state, rates[state], length, increments))
            if owed := self.owed.get(state):
                low, high = substitute(boundaries.limits(self.flows[state], self.spreads[state], state, owed), values)
                moved = ops.add(new[state], values[owed])
                new[state] = ops.confine(moved, low, high)
                new[owed], is_held[state] = ops.sub(moved, new[state]), ops.ne(moved, new[state])
        if self.grid.steps == 1 or is_cut is FALSE:
            return new, is_held
        # Halving leaves a piece between two cuts whole. Heun's correction, in the finer step only, tells its error.
        later = new | {self.time: _mean(values[self.time], stop)}
        for state, flow in self.flows.items():
            better = ops.add(new[state], ops.mul(ops.mul(0.5, length), ops.sub(at(flow, later), rates[state][0])))
            new[state] = new[state] if state in self.owed else ops.where(is_cut, better, new[state])
        return new, is_held

    def _monitored(self, values: Values, since: Term, due: dict[int, Term], is_cut: Term) -> tuple[Values, Term]:
        """`_arrive` after a stage. A noisy level that comes near zero is taken to have touched it in between.

        That continuity correction (Broadie, Glasserman and Kou, 1997) removes the bias of looking only now and then.
        """
        touched = {place: ops.and_(is_cut, ops.le(time, values[self.time])) for place, time in due.items()}
        for place, (latest, _) in self.memory.items():
            if (level := self.system.events[place].moment) in self.noisy:
                variance = ops.mul(ops.sub(values[self.time], since), at(self._variance(level), values))
                is_near = ops.le(square(at(level, values)), ops.mul(_OVERSHOOT**2, variance))
                is_past = ops.lt(ops.mul(values[latest], at(level, values)), 0.0)
                touched[place] = ops.and_(ops.lt(0.0, variance), ops.or_(is_near, is_past))
        return self._arrive(values, since, touched)

    def _variance(self, level: Term) -> Term:
        """Of a level's noise, in a unit of time."""
        squares, nudge = [], _NUDGE * math.sqrt(np.diff(self.grid.edges).mean())
        for name in dict.fromkeys(self.owners[state] for state in leaves([level], Present) if state in self.owners):
            shape = self.system.equation.now(name).shape
            for unit in np.eye(math.prod(shape)).reshape(-1, *shape) * nudge:
                nudged = {s: ops.add(s, ops.mul(unit, self.spreads[s])) for s in self.owners if self.owners[s] == name}
                squares.append(square(ops.div(ops.sub(at(level, nudged), level), nudge)))
        return total(squares)

    def _has_come(self, moment: Term, since: Term, now: Term) -> Term:
        if self.cuts or now.value is not None:
            time = ops.sub(moment, self.grid.tiny)
            return ops.and_(ops.lt(since, time), ops.le(time, now))
        # All events are then on the grid, and only the end of a pair of steps need look for them.
        is_due = np.abs(self.grid.edges[1:] - moment.fixed) <= self.grid.tiny
        return lookup(is_due, _COUNT) if is_due.any() and now is lookup(self.grid.edges[1:], _COUNT) else FALSE

    def _arrive(self, values: Values, since: Term, touched: dict[int, Term]) -> tuple[Values, Term]:
        """The values after the events of a moment, and whether a trigger has fired."""
        values, has_fired = dict(values), FALSE
        for place, event in enumerate(self.system.events):
            moment = at(event.moment, values)
            if event.trigger:
                latest, firings = self.memory[place]
                active = ops.or_(crosses(values[latest], moment, event.trigger), touched.get(place, FALSE))
                active = ops.and_(active, ops.lt(0, values[firings]))
                values[firings], has_fired = ops.sub(values[firings], ops.to_float(active)), ops.or_(has_fired, active)
            else:
                active = self._has_come(moment, since, values[self.time])
            new = {state: ops.where(active, at(value, values), values[state]) for state, value in event.values.items()}
            for state in [state for state in new if state in self.owed]:
                new[self.owed[state]] = ops.where(ops.eq(new[state], values[state]), values[self.owed[state]], 0.0)
            values |= new
            if event.trigger:  # a level that it has left alone is at zero, whichever side the stage has ended on
                after = at(event.moment, values)
                values[latest] = ops.where(ops.and_(active, ops.eq(after, moment)), 0.0, after)
        return values, has_fired


def _bridged(normals: Sequence[Term], length: Term, share: Term, side: int) -> Term:
    """A Brownian motion's increment before or after a share of a step, from those of the step's two halves.

    As in Levy's construction, their sum makes the whole increment, and their difference the distance from its chord.
    """
    found = normals[side]
    if share.value is None:
        own, bridge = ops.sub(1.0, share) if side else share, ops.sqrt(ops.mul(share, ops.sub(1.0, share)))
        found = ops.add(ops.mul(ops.add(own, bridge), found), ops.mul(ops.sub(own, bridge), normals[1 - side]))
    return ops.scale(ops.sqrt(ops.mul(0.5, length)), found)


def _shock(spread: Term, increment: Term) -> Term:
    """Their product, in a form that evidence on the path can solve for the increment."""
    if is_positive(spread):
        return ops.scale(spread, increment)
    # With no spread, only an infinite increment would reach a reading, which gives the unit no weight.
    is_still = ops.eq(spread, 0.0)
    return ops.scale(
        ops.where(is_still, 1.0, ops.abs_(spread)), ops.div(increment, ops.where(is_still, np.inf, ops.sign(spread)))
    )


def _extrapolated(before: Sequence[Term], now: Sequence[Term], is_rough: Term) -> tuple[Term, Term]:
    """The flow and the spread of a step's second stage."""
    flow, spread = now
    if before[0] is not flow:
        flow = ops.where(is_rough, flow, ops.sub(ops.mul(2.0, flow), before[0]))
    if before[1] is not spread:
        spread = ops.where(is_rough, spread, extrapolated_spread(before[1], spread))
    return flow, spread


def _extrapolated_spread(backend: Backend, before: Array, now: Array) -> Array:
    ratio = before / backend.xp.where(now == 0, 1.0, now)
    return now * backend.xp.sqrt(backend.xp.maximum(2 - ratio * ratio, _LEAST_VARIANCE))


extrapolated_spread = ops.Elementwise("extrapolated_spread", _extrapolated_spread, FLOAT)


def _like(what: str, term: Term) -> Term:
    return Present(f"{what} {getattr(term.op, 'name', '')}", term.shape, FLOAT)()


def _mean(first: Term, second: Term) -> Term:
    return ops.mul(0.5, ops.add(first, second))


def at(term: Term, values: Values) -> Term:
    return substitute([term], values)[0]


def square(term: Term) -> Term:
    return ops.mul(term, term)


def total(terms: Iterable[Term]) -> Term:
    return ops.fold(ops.add, terms, ZERO)
