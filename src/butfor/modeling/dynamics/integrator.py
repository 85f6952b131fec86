"""The loop that solves a differential equation with events, for a batch of units along the last axis.

The units either share one clock, which is fastest, or each has its own. No step passes the time of an event. A step
towards a zero of a watched number stops just short of where Newton's method puts it, until a step of negligible
width crosses it. That finds triggers and switches in the flow, and makes their times differentiable.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from butfor.modeling.dynamics import scheme as slots
from butfor.modeling.dynamics import steppers
from butfor.modeling.dynamics.bodies import Body
from butfor.modeling.dynamics.floors import FLOOR, LOWEST, NUDGE
from butfor.modeling.dynamics.scheme import Jump, Scheme, as_rows
from butfor.modeling.dynamics.step_limits import Outlook, short_of
from butfor.utils.backend import Array

_INSTANT = 1e-11  # of the whole span: times that are closer count as one
_TIGHTER = 0.02  # of `rtol`, under a lowered floor: errors add up on the long way down a trough and back
_CHECKPOINTS, _OFFSET = 64, 0.382  # evenly spaced, and clear of round times
_JITTER = 1e-15  # a few roundings
_RUNNING = -1


class IntegratorState(NamedTuple):
    """Arrays whose last axis has the length of the clock, or of the batch."""

    time: Array
    width: Array  # that error control asks for
    status: Array
    steps: Array
    cursor: Array  # the next time to save
    pending: tuple[Array, ...]  # for each jump, its events' times (infinite once past) or its trigger's firings left
    moving: Array
    still: Array
    sides: Array  # the triggers' latest values
    peak: Array
    largest: Array  # of the peaks. Being carried, it is not computed again for each state
    used_floor: Array  # whether it has been most of some state's tolerance
    digest: Array  # of the states since then, which may rise and fall between two saved times
    slopes: Array  # room for the stages of a step; in a stiff solve, the chord of the last
    saved: Array


def integrate(
    scheme: Scheme, arguments: Sequence[Array], units: int, depth: Array | None, probing: Array, shared: bool
) -> Array:
    """The saved paths as (row, time, unit), followed by the `ENDING`.

    `depth` scales each unit's default floor. If `probing`, the states that are beneath it are nudged at each step.
    """
    return _Integrator(scheme, list(arguments), units, depth, probing, shared).run()


def _largest(rows: Array) -> Array:
    """For each unit. XLA does not vectorise a reduction over a few rows."""
    return functools.reduce(jnp.maximum, rows) if 0 < len(rows) <= 48 else jnp.max(rows, axis=0, initial=-jnp.inf)


def _is_finite(rows: Array) -> Array:
    return _largest(jnp.where(jnp.isfinite(rows), 0.0, 1.0)) <= 0


def _first_floor(now: IntegratorState) -> Array:
    return FLOOR * jnp.clip(now.largest, 1e-100, 1.0)


class _Integrator:
    def __init__(
        self, scheme: Scheme, arguments: list[Array], units: int, depth: Array | None, probing: Array, shared: bool
    ) -> None:
        self.scheme, self.arguments, self.units, self.shared = scheme, arguments, units, shared
        self.depth, self.probing = depth, probing
        self.rtol = arguments[slots.RTOL] * (1.0 if depth is None else jnp.where(depth < 1, _TIGHTER, 1.0))
        self.clocks = 1 if shared else units
        self.times = arguments[slots.TIMES][:, 0]
        self.end, self.span = self.times[-1], self.times[-1] - self.times[0]
        self.instant = jnp.maximum(_INSTANT * self.span, 16 * jnp.spacing(jnp.abs(self.times).max()))

    def run(self) -> Array:
        last = jax.lax.while_loop(lambda now: jnp.any(now.status == _RUNNING), self._advance, self._start())
        used_floor = last.used_floor & self.arguments[slots.REACHED] & (self.arguments[slots.ATOL] == 0)
        rows = self._diagnose(last), last.time, used_floor, last.digest
        ending = jnp.stack([jnp.broadcast_to(row, self.units) for row in rows])
        return last.saved.at[0, len(self.times) :].set(stop_gradient(ending))

    def _start(self) -> IntegratorState:
        scheme, arguments = self.scheme, self.arguments
        moving, still = scheme.pack(arguments[slots.INITIAL : slots.INITIAL + len(scheme.shapes)], self.units)
        time, zero = jnp.full(self.clocks, self.times[0]), jnp.zeros(self.clocks, int)
        pending = [arguments[jump.repeat if jump.times is None else jump.times] for jump in scheme.jumps]  # type: ignore[index]
        rows = jax.eval_shape(self._record, time, moving, still).shape[0]
        return IntegratorState(
            time,
            jnp.full(self.clocks, self.span / 100),
            zero + _RUNNING if self.shared else jnp.where(arguments[slots.REACHED], _RUNNING, zero),
            zero,
            zero,
            tuple(map(self._on_clocks, pending)),
            moving,
            still,
            self._watch(time, moving, still)[: len(scheme.triggers)],
            jnp.zeros_like(moving),
            stop_gradient(_largest(jnp.abs(moving))),
            jnp.zeros(self.units, bool),
            jnp.zeros(self.units),
            jnp.zeros((1 if scheme.stiff else steppers.STAGES, *moving.shape)),
            jnp.zeros((rows, len(self.times) + len(slots.ENDING), self.units)),
        )

    def _on_clocks(self, array: Array) -> Array:
        return jnp.broadcast_to(array[..., : self.clocks], (*array.shape[:-1], self.clocks))

    def _worst(self, array: Array) -> Array:
        """The largest number for each clock."""
        worst = _largest(array)
        return jnp.max(worst, keepdims=True) if self.shared else worst

    def _least(self, array: Array) -> Array:
        return -self._worst(-array)

    def _present(self, time: Array, moving: Array, still: Array) -> list[Array]:
        # A table indexed by time has no entry for the very end.
        return [jnp.minimum(time, self.end - self.instant), *self.scheme.unpack(moving, still)]

    def _field(self, time: Array, moving: Array, inputs: list[Array]) -> Array:
        still, *arguments = inputs
        rates = self.scheme.flow.run(self._present(time, moving, still), arguments)
        return self.scheme.moving_rows(rates, moving.shape[-1])

    def _read(self, levels: Body, still: Array, time: Array, moving: Array) -> tuple[Array, Array]:
        values, slacks = levels.run([time, *self.scheme.unpack(moving, still)], self.arguments)
        return values, slacks

    def _watch(self, time: Array, moving: Array, still: Array) -> Array:
        watch = self.scheme.watch
        return as_rows(self._read(watch, still, time, moving)[:1] if watch else [], self.units)

    def _record(self, time: Array, moving: Array, still: Array) -> Array:
        values = self.scheme.record.run([time, *self.scheme.unpack(moving, still)], self.arguments)
        return as_rows([values[path] for path in self.scheme.saved] or [jnp.zeros(1)], self.units)

    def _advance(self, now: IntegratorState) -> IntegratorState:
        """Carry out the events that are due, try one step, and save the times that it passes."""
        now = self._jump(now)
        time, moving, still, running = now.time, now.moving, now.still, now.status == _RUNNING
        inputs = [still, *self.arguments]
        slope = self._field(time, moving, inputs)
        stop = self._next_stop(now)
        wanted, outlooks = self._look_ahead(now, slope)
        later = jnp.where(time + 1.0001 * wanted >= stop, stop, time + wanted)
        width = later - time
        is_negligible = width <= 3 * self.instant
        floor, rounding = (
            self._floor(now, is_negligible),
            stop_gradient(width * self._rounding(time, moving, inputs, slope)),
        )
        if self.scheme.stiff:
            scale = stop_gradient(floor + rounding + self._tolerance(jnp.abs(moving) + jnp.abs(width * slope), now))
            stride = steppers.implicit(self._field, inputs, time, width, moving, scale)
            slopes = jnp.where(jnp.isfinite(stride.error), stop_gradient(stride.slope), now.slopes)
        else:
            slopes = jax.lax.dynamic_update_index_in_dim(now.slopes, slope, 0, 0)
            stride, slopes = steppers.explicit(lambda t, y: self._field(t, y, inputs), time, width, moving, slopes)

        size = jnp.maximum(jnp.abs(moving), jnp.abs(stride.end))
        ratios = jnp.abs(stride.error) / (floor + rounding + self._tolerance(size, now))
        worst = jnp.maximum(_largest(jnp.where(jnp.isfinite(ratios + size), ratios, jnp.inf)), 0.0)
        error = stop_gradient(self._worst(jnp.where(_is_finite(still), worst, jnp.inf)[None]))
        factor = jnp.clip(0.9 * error**-0.2, 0.1, 10.0)
        # A jump in the flow has an error in proportion to the width, which for a state at 0 is never small enough.
        passes = (error <= 1) | (is_negligible & (error < jnp.inf) & (wanted < now.width))
        for outlook in outlooks:
            allowed = self._least(outlook.allowed_share(width, later, stride.end, stride.slope))
            factor = jnp.where((allowed < 1) & ~is_negligible, jnp.minimum(factor, allowed), factor)
            passes &= (allowed >= 1) | is_negligible
        is_over = time >= self.end
        accepted = running & (passes | is_over)
        proposed = stop_gradient(width * factor)
        proposed = jnp.where(accepted & (width < 0.5 * now.width), jnp.maximum(now.width, proposed), proposed)
        steps = now.steps + 1
        status = jnp.select(
            [
                ~running,
                is_over,
                proposed <= 10 * jnp.spacing(jnp.abs(stop_gradient(time))) + 1e-200 * self.span,
                steps >= self.arguments[slots.MOST_STEPS] + len(self.times) + _CHECKPOINTS * self.scheme.stiff,
            ],
            [now.status, slots.SOLVED, slots.STALLED, slots.TOO_LONG],
            _RUNNING,
        )
        # A time within an instant of the step's end waits for the events there.
        horizon = jnp.where(accepted, jnp.where(is_over, jnp.inf, later - 4 * self.instant), -jnp.inf)
        cursor, saved = self._save(now, horizon, jnp.where(is_over, 0.0, 1 / jnp.where(is_over, 1.0, width)), stride)
        peak = stop_gradient(jnp.maximum(now.peak, jnp.abs(moving)))
        is_beneath = (size > 0) & (10 * self.rtol * size < floor) & ~is_negligible
        end = stride.end + jnp.where(is_beneath & self.probing, NUDGE * floor, 0.0)
        return now._replace(
            time=jnp.where(accepted, later, time),
            width=proposed,
            status=status,
            steps=steps,
            cursor=cursor,
            moving=jnp.where(accepted, end, moving),
            peak=peak,
            largest=_largest(peak),
            used_floor=now.used_floor | (accepted & (_largest(jnp.where(is_beneath, 1.0, 0.0)) > 0)),
            digest=self._digest(now, jnp.where(accepted, later, time), stride),
            slopes=slopes,
            saved=saved,
        )

    def _tolerance(self, size: Array, now: IntegratorState) -> Array:
        """A state that has faded far below its peak keeps a relative tolerance, but up to ten times wider."""
        return self.rtol * jnp.maximum(size, jnp.minimum(now.peak / 10, 10 * size))

    def _floor(self, now: IntegratorState, is_negligible: Array) -> Array:
        """A step that crosses a switch keeps the first floor, or it could never leave a trough."""
        given, default = self.arguments[slots.ATOL], _first_floor(now)
        if self.depth is not None:
            default = jnp.where(is_negligible, default, jnp.maximum(default * self.depth, LOWEST))
        return jnp.where(given > 0, given, default)

    def _rounding(self, time: Array, moving: Array, inputs: list[Array], slope: Array) -> Array:
        """The noise in a slope whose terms cancel. No step can beat it, and a lowered floor no longer covers it."""

        def measured() -> Array:
            jitter = np.random.default_rng(0).uniform(-1, 1, (len(moving), 1))
            jitter = _JITTER * (jitter + np.sign(jitter))
            jittered = self._field(*stop_gradient((time, moving * (1 + jitter), inputs)))
            return jnp.nan_to_num(jnp.abs(jittered - stop_gradient(slope)), posinf=0.0)

        return (
            0.0 if self.depth is None else jax.lax.cond(self.depth.min() < 1, measured, lambda: jnp.zeros_like(moving))
        )

    def _checkpoint(self, number: Array) -> Array:
        return self.times[0] + (number + _OFFSET) * self.span / _CHECKPOINTS

    def _checkpoints_before(self, time: Array) -> Array:
        return jnp.ceil((stop_gradient(time) - self.times[0]) / self.span * _CHECKPOINTS - _OFFSET)

    def _digest(self, now: IntegratorState, later: Array, stride: steppers.Stride) -> Array:
        """Add the logs of the states that are well above the first floor, at each checkpoint. Later ones weigh more."""
        is_wanted = now.used_floor.any(keepdims=True) if self.shared else now.used_floor
        last = jnp.where(is_wanted, self._checkpoints_before(later), 0.0)

        def add_one(state: tuple[Array, Array]) -> tuple[Array, Array]:
            number, digest = state
            states = stride.within((self._checkpoint(number) - now.time) / (later - now.time))
            logs = jnp.log(jnp.maximum(jnp.abs(states) / (1e5 * NUDGE * _first_floor(now)), 1.0)).sum(axis=0)
            return number + 1, digest + stop_gradient(jnp.where(number < last, logs * number / _CHECKPOINTS, 0.0))

        first = self._checkpoints_before(now.time), now.digest
        return jax.lax.while_loop(lambda state: jnp.any(state[0] < last), add_one, first)[1]

    def _next_stop(self, now: IntegratorState) -> Array:
        stop = jnp.full(self.clocks, self.end)
        for jump, times in zip(self.scheme.jumps, now.pending, strict=True):
            if jump.times is not None:
                first = jnp.take_along_axis(times, jnp.argmin(times, axis=0, keepdims=True), axis=0)[0]
                stop = jnp.where(first < stop, first, stop)
        if self.scheme.stiff:
            following = jnp.searchsorted(self.times, stop_gradient(now.time) + self.instant, side="right")
            stop = jnp.minimum(stop, self.times[jnp.minimum(following, len(self.times) - 1)])
            checkpoint = self._checkpoint(self._checkpoints_before(now.time + 8 * self.instant))
            stop = jnp.where(now.used_floor, jnp.minimum(stop, checkpoint), stop)
        return stop

    def _look_ahead(self, now: IntegratorState, slope: Array) -> tuple[Array, list[Outlook]]:
        """The width that error control, the zeros ahead and the ramps all allow."""
        wanted, outlooks = now.width, []
        for levels in filter(None, (self.scheme.watch, self.scheme.ramps)):
            # The flow of a stiff state magnifies its error, and says little of where it goes.
            trend = now.slopes[0] if self.scheme.stiff and levels is self.scheme.ramps else slope
            outlook = Outlook(functools.partial(self._read, levels, now.still), now.time, now.moving, trend)
            gaps = outlook.to_zeros() if levels is self.scheme.watch else outlook.to_double()
            gap = self._least(jnp.where(gaps < 2 * self.span, gaps, 2 * self.span))
            wanted = jnp.minimum(wanted, short_of(gap, self.instant))
            outlooks.append(outlook)
        return wanted, outlooks

    def _save(self, now: IntegratorState, horizon: Array, pace: Array, stride: steppers.Stride) -> tuple[Array, Array]:
        times = jnp.append(self.times, jnp.inf)

        def save_one(state: tuple[Array, Array]) -> tuple[Array, Array]:
            cursor, saved = state
            time = times[cursor]
            is_due = time < horizon
            # After the last step the rest of the curve may be NaN, as it is never checked.
            between = jnp.where(pace == 0, now.moving, stride.within(jnp.maximum((time - now.time) * pace, -8.0)))
            values = self._record(time, between, now.still)
            if self.shared:
                return cursor + 1, jax.lax.dynamic_update_index_in_dim(
                    saved, values, cursor[0], 1, allow_negative_indices=False
                )
            column = jnp.where(is_due, cursor, len(times))  # the spare column takes what is not due
            saved = saved.at[:, column, jnp.arange(self.units)].set(
                values, mode="promise_in_bounds", unique_indices=True
            )
            return cursor + is_due, saved

        return jax.lax.while_loop(lambda state: jnp.any(times[state[0]] < horizon), save_one, (now.cursor, now.saved))

    def _jump(self, now: IntegratorState) -> IntegratorState:
        scheme, pending, trigger = self.scheme, list(now.pending), 0
        running, state, sides = now.status == _RUNNING, (now.moving, now.still), now.sides
        for position, jump in enumerate(scheme.jumps):
            if jump.times is None:
                before, after = sides[trigger], self._watch(now.time, *state)[trigger]
                rises, falls = (before < 0) & (after >= 0), (before > 0) & (after <= 0)
                crosses = {1: rises, -1: falls, 0: rises | falls}[jump.direction]
                due = running & crosses & (pending[position] > 0)
                state = self._apply(jump, now.time, due[None], 0, state)
                # Its own effect never sets a trigger off.
                sides = sides.at[trigger].set(self._watch(now.time, *state)[trigger])
                pending[position] -= due
                trigger += 1
            else:
                due = running & (pending[position] <= now.time + self.instant)
                apply = functools.partial(self._apply, jump, now.time, due)
                state = jax.lax.fori_loop(0, jnp.where(due.any(), len(due), 0), apply, state)
                pending[position] = jnp.where(due, jnp.inf, pending[position])
        return now._replace(moving=state[0], still=state[1], pending=tuple(pending), sides=sides)

    def _apply(
        self, jump: Jump, time: Array, due: Array, event: Array, state: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        states = self.scheme.unpack(*state)
        arguments = {slot: self.arguments[slot][event] for slot in jump.body.slots}
        for target, value in zip(jump.targets, jump.body.run([time, *states], arguments), strict=True):  # type: ignore[arg-type]
            states[target] = jnp.where(due[event], value, states[target])
        return self.scheme.pack(states, self.units)

    def _diagnose(self, last: IntegratorState) -> Array:
        """The status, or the number of a check that the flow fails just beyond where the solve has stalled."""
        is_broken = ~(_is_finite(last.moving) & _is_finite(last.still)) & self.arguments[slots.REACHED]
        status, ahead = jnp.where(is_broken, slots.NOT_FINITE, last.status), 1e-7 * self.span
        if self.shared or not self.scheme.faults:
            return status.astype(float)
        slope = jnp.nan_to_num(self._field(last.time, last.moving, [last.still, *self.arguments]))
        present = self._present(last.time + ahead, last.moving + ahead * slope, last.still)
        for number, failed in reversed(list(enumerate(self.scheme.faults.run(present, self.arguments)))):
            status = jnp.where(failed & (status >= slots.STALLED), slots.RAISED + number, status)
        return status.astype(float)
