"""The steps of a stochastic differential equation, as one loop over normal noise.

The method is the weak trapezoidal one (Anderson and Mattingly, 2011), which is of second order wherever each state has
a Brownian motion of its own. It takes two Euler stages, the second with the flow and the variance extrapolated. A step
with an event inside it is cut there instead, on the Brownian bridge.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.scm import Check, Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.layout import Concatenate, broadcast, positions, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import noise
from butfor.core.terms.term import FALSE, FLOAT, INT, TRUE, Term, constant, leaves, substitute, walk
from butfor.modeling.dynamics import boundaries
from butfor.modeling.dynamics.failures import FailureReason, ProcessFailure, cause_of, failure
from butfor.modeling.dynamics.markov_chain import crosses, with_status
from butfor.modeling.dynamics.scan import Scan
from butfor.modeling.dynamics.step import Step
from butfor.modeling.dynamics.switches import extra_steps, watched
from butfor.modeling.dynamics.system import System
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from butfor.modeling.dynamics.stochastic_equation import StochasticEquation

_NOT_FINITE = FailureReason(
    "Its solution blows up there, or its flow or its diffusion is NaN or infinite.",
    "Change them or the distributions of those variables, so that it cannot happen. If a state may leave the range of "
    "a root, write sqrt(max(..., 0)).",
)
_OVERSHOOT = 0.5826  # of a random walk over a level, in standard deviations of a step: -zeta(1/2) / sqrt(2 pi)
_SWITCHES_IN_A_STEP = 2  # at which it can be cut: both ends of a pulse
_LEAST_VARIANCE = 1 / 16  # of its own, that extrapolation leaves a stage, so that the stage has a density
_NUDGE = 1e-4  # of a standard deviation, for a level's slope
_ZERO, _NEVER = constant(0.0), constant(np.inf)
Values = dict[Term, Term]  # of the time and of all that is carried, at one moment


class StepFailureError(ButforError):
    """A failure that shorter steps may not have."""


@dataclass(frozen=True)
class _StepFailure(ProcessFailure):
    def error(self, shown: np.ndarray) -> ButforError:
        return StepFailureError(*super().error(shown).args)


class Stepper:
    def __init__(self, equation: StochasticEquation, system: System) -> None:
        self.equation, self.system, self.time = equation, system, equation.time
        self.flows, self.spreads, self.owners = dict[Term, Term](), dict[Term, Term](), dict[Term, str]()
        for state, derivative in system.derivatives.items():
            self.flows[state] = derivative
            for switch in equation.switches.keys() & leaves([derivative], Present):
                self.flows[state], spread = (substitute([derivative], {switch: side})[0] for side in (FALSE, TRUE))
                self.spreads[state], self.owners[state] = spread, equation.switches[switch]
        self.owed = {one: _carried("owed", one) for one in self.spreads if boundaries.factors(self.spreads[one], one)}
        # Each trigger carries its latest level, and how often it may still fire.
        self.memory = {
            at: (Present(f"level {at}", (), FLOAT)(), Present(f"firings {at}", (), FLOAT)())
            for at, event in enumerate(system.events)
            if event.trigger
        }
        self.tiny = 1e-12 * np.ptp(equation.times) + 4 * math.ulp(np.abs(equation.times).max())  # one moment's width
        switches, ramps = watched({s: ops.add(f, self.spreads.get(s, f)) for s, f in self.flows.items()}, self.time)
        triggers = [system.events[at].moment for at in self.memory]
        self.noisy = moving([*switches, *ramps, *triggers], list(self.spreads))  # their crossings cannot be foreseen
        self.switches = {level: slack for level, slack in switches.items() if level not in self.noisy}
        self.ramps = {level: slack for level, slack in ramps.items() if level not in self.noisy}
        grid = equation.grid
        self.ends = grid if equation.is_doubled else np.insert(grid, range(1, len(grid)), (grid[:-1] + grid[1:]) / 2)
        self.moments, self.timed_cuts = self._moments_inside()
        self.foreseen_cuts = min(
            _SWITCHES_IN_A_STEP, _SWITCHES_IN_A_STEP * len(self.switches) + len(set(triggers) - self.noisy)
        )
        self.faults = [FALSE] * len(system.faults)
        self.moves: list[dict[Term, tuple[Term, Term]]] = []  # of each step: its correction, and its first stage

    def _moments_inside(self) -> tuple[list[Term], int]:
        """The times of events that may fall inside a step, and how many can share one."""
        moments = dict.fromkeys(event.moment for event in self.system.events if not event.trigger)
        random = [moment for moment in moments if moment.value is None]
        fixed = np.array([moment.fixed for moment in moments if moment.value is not None], float)
        before, after = (np.searchsorted(self.ends, fixed + side * self.tiny) for side in (-1, 1))
        is_inside = (before == after) & (after > 0) & (after < len(self.ends))
        return [*random, *map(constant, fixed[is_inside])], len(random) + np.bincount(
            after[is_inside], minlength=1
        ).max()

    def paths(self) -> tuple[dict[str, Term], list[Check]]:
        """Each state's path, and what must hold for them to be right."""
        equation, (start, step, _) = self.equation, self._pair()
        states = [new for old, new in zip(step.carried, step.following, strict=True) if old in self.system.initial]
        failed = [*self.faults, ops.any_of(reduce_all("any", ops.not_(ops.is_finite(state))) for state in states)]
        op, loop = self._loop(with_status(step, failed), [*start, _ZERO, _ZERO])
        saved, paths = np.cumsum([0, *equation.pairs]), {}
        for record, name in enumerate(equation.variables):
            paths[name] = take(path := op.path(record, loop), positions(path.shape)[saved])
        status = op.totals(0, 2, loop)
        ending = Concatenate()(take(status, 0), lookup(equation.grid, take(status, 1)))
        causes = [*map(cause_of, equation.checks), _NOT_FINITE]
        check = _StepFailure(
            **vars(failure(f"The equation {equation.name!r}", ending, causes, loop.args, equation.place))
        )
        checks = [one.under(equation.reached) for one in (*self.system.checks, check) if one.failed is not FALSE]
        return paths, checks

    def roughness(self) -> list[Term]:
        """Over all steps: each state's squared corrections, its squared moves, and the most that the flow turns in one."""
        start, step, moments = self._pair()
        sums = [
            Concatenate()(*[_sum(_square(own[state][part]) for own in self.moves) for state in self.flows])
            for part in range(2)
        ]
        reading = moving([*self.flows.values(), *self.spreads.values(), *self.switches], [self.time])
        driven = moving(list(reading), list(self.flows))
        waves = [term.args[0] for term in walk(reading - driven) if term.op in (ops.sin, ops.cos)]
        turns = [constant(extra_steps(self.switches) / (8 * len(self.ends)))]  # a step for each entry of a table
        for level, slack in (*self.ramps.items(), *((wave, None) for wave in waves)):
            for first, last in zip(moments, moments[1:], strict=False):
                before, after = _at(level, first), _at(level, last)
                room = ops.maximum(ops.minimum(ops.abs_(before), ops.abs_(after)), slack) if slack else 1.0
                turn = ops.div(ops.abs_(ops.sub(after, before)), ops.mul(2.0, room))
                turns.append(reduce_all("max", ops.where(ops.is_finite(turn), turn, 0.0)))
        totals = [Present(f"total {at}", term.shape, FLOAT)() for at, term in enumerate([*sums, _ZERO])]
        following = (*map(ops.add, totals, sums), ops.fold(ops.maximum, [totals[2], *turns], _ZERO))
        step = replace(
            step,
            carried=(*step.carried, *totals),
            following=step.following + following,
            records=following,
            starts=(None,) * 3,
        )
        op, loop = self._loop(step, [*start, *(broadcast(_ZERO, total.shape) for total in totals)])
        found = [take(path := op.path(record, loop), positions(path.shape)[-1]) for record in range(3)]
        return [ops.where(self.equation.reached, term, 0.0) for term in found]

    def _loop(self, step: Step, start: Sequence[Term]) -> tuple[Scan, Term]:
        (step, shared), length = step.closed(), len(self.equation.grid) - 1
        op = Scan(step, length)
        return op, op(*start, *shared, *[step.noise_along(source, length) for source in step.sources])

    def _pair(self) -> tuple[list[Term], Step, list[Values]]:
        """The first carried values, the loop's step, which is a pair of the method's, and the moments that it has."""
        equation, system, count = self.equation, self.system, Present("t", (), INT)()
        first = system.initial | {owed: broadcast(_ZERO, owed.shape) for owed in self.owed.values()}
        for at, (level, firings) in self.memory.items():
            first |= {level: constant(np.nan), firings: constant(float(system.events[at].trigger.repeat))}  # type: ignore[union-attr]
        sources = {
            name: [noise(name, equation.now(name).shape, rank, quarter) for quarter in range(4)]
            for rank, name in enumerate(equation.variables)
            if name in self.owners.values()
        }
        moments = [{term: term for term in first} | {self.time: lookup(equation.grid[:-1], count)}]
        steps = 1 if equation.is_doubled else 2
        for number in range(steps):
            normals = {
                name: [ops.mul(math.sqrt(0.5), ops.add(*own[at : at + 2])) for at in (0, 2)]
                if equation.is_doubled
                else own[2 * number : 2 * number + 2]
                for name, own in sources.items()
            }
            moments.append(self._step(moments[-1], lookup(self.ends[1 + number :: steps], count), normals))
        first = self._arrive(first | {self.time: constant(equation.times[0])}, constant(-np.inf), {})[0]
        last, seen = dict(moments[-1]), [system.seen(equation.now(name)) for name in equation.variables]
        shown = [view if view in system.initial else _carried(f"shown {at}", view) for at, view in enumerate(seen)]
        for values in (first, last):
            values |= {one: _at(view, values) for one, view in zip(shown, seen, strict=True)}
            del values[self.time]
        step = Step(
            count,
            tuple(last),
            tuple(broadcast(value, term.shape) for term, value in last.items()),
            tuple(broadcast(last[one], one.shape) for one in shown),
            tuple(map(list(last).index, shown)),
            (),
            tuple(source for own in sources.values() for source in own),
            equation.rank,
        )
        return [broadcast(first[term], term.shape) for term in last], step, moments

    def _step(self, values: Values, end: Term, normals: dict[str, list[Term]]) -> Values:
        start, cuts = values[self.time], self.timed_cuts + self.foreseen_cuts
        length, middle = ops.sub(end, start), ops.mul(0.5, ops.add(start, end))
        stop, due = self._next_stop(values, end, 0)
        is_cut, half = ops.lt(stop, end) if cuts else FALSE, ops.sqrt(ops.mul(0.5, length))
        stop, share = ops.where(is_cut, stop, middle), ops.where(is_cut, ops.div(ops.sub(stop, start), length), 0.5)
        # Levy's construction: the two normals give the step's increment, and the bridge's distance from its chord.
        bridge = ops.sqrt(ops.mul(share, ops.sub(1.0, share)))
        weights = [[ops.mul(half, op(own, bridge)) for op in ops_] for own, ops_ in _sides(share)]
        first, rest = (
            {
                name: _sum(ops.mul(w, z) for w, z in zip(row, own, strict=True) if not _is_nil(w))
                for name, own in normals.items()
            }
            for row in ([[half, _ZERO], [_ZERO, half]] if is_cut is FALSE else weights)
        )
        rates = self._rates(values, ops.where(is_cut, ops.mul(0.5, ops.add(start, stop)), middle))
        moved, is_held = self._stage(values, stop, rates, first)
        moves = {state: ops.sub(moved[state], values[state]) for state in self.flows}
        (values, has_fired), remaining = self._monitored(moved, start, due, is_cut), ops.sub(end, stop)
        for number in range(1, max(cuts, 1) + 1):
            start, (stop, due) = stop, self._next_stop(values, end, number)
            earlier, rates = rates, self._rates(values, ops.where(is_cut, ops.mul(0.5, ops.add(start, stop)), middle))
            if number == 1:
                stop = ops.where(is_cut, stop, end)
                plain, is_rough = rates, ops.or_(is_cut, has_fired)
                rates = {s: _extrapolated(earlier[s], plain[s], ops.or_(is_rough, is_held[s])) for s in self.flows}
                changes = {s: tuple(map(ops.sub, rates[s], plain[s])) for s in self.flows}
                self.moves.append({s: (self._move(s, changes[s], remaining, rest), moves[s]) for s in self.flows})
            part = ops.div(ops.sub(stop, start), remaining)
            increments = {name: ops.mul(part, own) for name, own in rest.items()} if cuts > 1 else rest
            values = self._monitored(self._stage(values, stop, rates, increments)[0], start, due, is_cut)[0]
        return values

    def _next_stop(self, values: Values, end: Term, cuts_made: int) -> tuple[Term, dict[int, Term]]:
        """Where a stage must end, and when each trigger without noise is due. The last cuts are kept for timed events."""
        now, stops, due = (
            values[self.time],
            list(self.moments) * int(cuts_made < self.timed_cuts + self.foreseen_cuts),
            {},
        )
        if cuts_made < self.foreseen_cuts:
            left = ops.sub(end, now)
            ahead = values | {s: ops.add(values[s], ops.mul(left, _at(f, values))) for s, f in self.flows.items()}

            def zero_of(level: Term) -> Term:
                before, after = _at(level, values), _at(level, ahead | {self.time: end})
                is_passed = ops.lt(ops.mul(before, after), 0.0)
                share = ops.div(before, ops.where(is_passed, ops.sub(before, after), 1.0))
                return ops.where(is_passed, ops.add(ops.add(now, self.tiny / 2), ops.mul(left, share)), _NEVER)

            for at, (_, firings) in self.memory.items():
                if (event := self.system.events[at]).moment not in self.noisy and event.trigger:
                    before = _at(event.moment, values)
                    may_fire = ops.and_(crosses(before, ops.neg(before), event.trigger), ops.lt(0, values[firings]))
                    due[at] = ops.where(may_fire, zero_of(event.moment), _NEVER)
            stops += [*due.values(), *map(zero_of, self.switches)]
        low, high = ops.add(now, self.tiny), ops.sub(end, self.tiny)
        inside = [ops.where(ops.and_(ops.lt(low, stop), ops.lt(stop, high)), stop, end) for stop in stops]
        return ops.fold(ops.minimum, [reduce_all("min", stop) for stop in inside], end), due

    def _rates(self, values: Values, time: Term) -> dict[Term, tuple[Term, Term]]:
        """Each state's flow and spread."""
        values = values | {self.time: time}
        self.faults = list(map(ops.or_, self.faults, substitute(self.system.faults, values)))
        spreads = {state: boundaries.differentiable(spread, state) for state, spread in self.spreads.items()}
        return {s: (_at(flow, values), _at(spreads.get(s, _ZERO), values)) for s, flow in self.flows.items()}

    def _move(self, state: Term, rates: Sequence[Term], length: Term, increments: dict[str, Term]) -> Term:
        shocks = [ops.mul(rates[1], increments[self.owners[state]])] if state in self.owners else []
        return broadcast(_sum([ops.mul(rates[0], length), *shocks]), state.shape)

    def _stage(
        self, values: Values, stop: Term, rates: dict[Term, tuple[Term, Term]], increments: dict[str, Term]
    ) -> tuple[Values, dict[Term, Term]]:
        """The values after an Euler stage, and whether each state has ended it on a boundary."""
        new, is_held = values | {self.time: stop}, dict.fromkeys(self.flows, FALSE)
        for state in self.flows:
            new[state] = ops.add(
                values[state], self._move(state, rates[state], ops.sub(stop, values[self.time]), increments)
            )
            if owed := self.owed.get(state):
                moved, placeholder = ops.add(new[state], values[owed]), _carried("moved", state)
                found = boundaries.held(self.flows[state], self.spreads[state], state, owed, placeholder)
                new[state], is_held[state] = substitute(found, values | {placeholder: moved})
                new[owed] = ops.sub(moved, new[state])
        return new, is_held

    def _monitored(self, values: Values, since: Term, due: dict[int, Term], is_cut: Term) -> tuple[Values, Term]:
        """`_arrive` after a stage. A noisy level that comes near zero is taken to have touched it in between.

        That continuity correction (Broadie, Glasserman and Kou, 1997) removes the bias of looking only now and then.
        """
        touched = {at: ops.and_(is_cut, ops.le(time, values[self.time])) for at, time in due.items()}
        length = ops.sub(values[self.time], since)
        for at, (latest, _) in self.memory.items():
            if (level := self.system.events[at].moment) in self.noisy:
                variance, now = ops.mul(length, _at(self._variance(level), values)), _at(level, values)
                is_near = ops.le(_square(now), ops.mul(_OVERSHOOT**2, variance))
                touched[at] = ops.and_(
                    ops.lt(0.0, variance), ops.or_(is_near, ops.lt(ops.mul(values[latest], now), 0.0))
                )
        return self._arrive(values, since, touched)

    def _variance(self, level: Term) -> Term:
        """Of a level's noise, in a unit of time."""
        squares, nudge = [], _NUDGE * math.sqrt(np.diff(self.ends).mean())
        for name in dict.fromkeys(self.owners[state] for state in leaves([level], Present) if state in self.owners):
            shape = self.equation.now(name).shape
            for unit in np.eye(math.prod(shape)).reshape(-1, *shape) * nudge:
                nudged = {s: ops.add(s, ops.mul(unit, self.spreads[s])) for s in self.owners if self.owners[s] == name}
                squares.append(_square(ops.div(ops.sub(_at(level, nudged), level), nudge)))
        return _sum(squares)

    def _arrive(self, values: Values, since: Term, touched: dict[int, Term]) -> tuple[Values, Term]:
        """The values after the events of a moment, and whether a trigger has fired."""
        values, has_fired = dict(values), FALSE
        for at, event in enumerate(self.system.events):
            if event.trigger:
                latest, firings = self.memory[at]
                active = ops.or_(
                    crosses(values[latest], _at(event.moment, values), event.trigger), touched.get(at, FALSE)
                )
                active = ops.and_(active, ops.lt(0, values[firings]))
                values[firings], has_fired = ops.sub(values[firings], ops.to_float(active)), ops.or_(has_fired, active)
            else:
                time = ops.sub(event.moment, self.tiny)
                active = ops.and_(ops.lt(since, time), ops.le(time, values[self.time]))
            changed = {state: ops.where(active, _at(new, values), values[state]) for state, new in event.values.items()}
            for state in (state for state in changed if state in self.owed):
                changed[self.owed[state]] = ops.where(
                    ops.eq(changed[state], values[state]), values[self.owed[state]], 0.0
                )
            level = _at(event.moment, values)
            values |= changed
            if event.trigger:  # a level that it has left alone is at zero, whichever side the stage has ended on
                after = _at(event.moment, values)
                values[latest] = ops.where(ops.and_(active, ops.eq(after, level)), 0.0, after)
        return values, has_fired


def _sides(share: Term) -> list[tuple[Term, tuple[ops.Elementwise, ops.Elementwise]]]:
    return [(share, (ops.add, ops.sub)), (ops.sub(1.0, share), (ops.sub, ops.add))]


def _is_nil(term: Term) -> bool:
    return term is _ZERO


def _extrapolated(before: Sequence[Term], now: Sequence[Term], is_rough: Term) -> tuple[Term, Term]:
    """The flow and the spread of a step's second stage."""
    flow, spread = now
    if before[0] is not flow:
        flow = ops.where(is_rough, flow, ops.sub(ops.mul(2.0, flow), before[0]))
    if before[1] is not spread:
        ratio = ops.div(before[1], ops.where(ops.eq(spread, 0.0), 1.0, spread))
        gain = ops.sqrt(ops.maximum(ops.sub(2.0, _square(ratio)), _LEAST_VARIANCE))
        spread = ops.mul(spread, ops.where(is_rough, 1.0, gain))
    return flow, spread


def _at(term: Term, values: Values) -> Term:
    return substitute([term], values)[0]


def _carried(what: str, like: Term) -> Term:
    return Present(f"{what} {getattr(like.op, 'name', '')}", like.shape, FLOAT)()


def _square(term: Term) -> Term:
    return ops.mul(term, term)


def _sum(terms: Iterator[Term] | Sequence[Term]) -> Term:
    return ops.fold(ops.add, terms, _ZERO)
