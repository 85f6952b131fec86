"""Limits the step size near the zeros of triggers, switches and ramps."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from butfor.utils.backend import Array

_MARGIN = 1e-3  # of the way to a zero
Reading = Callable[[Array, Array], tuple[Array, Array]]  # from the time and the moving states, numbers and slacks


class Outlook:
    """Some numbers as they are at the start of a step. Each method gives a row for each number."""

    def __init__(self, read: Reading, time: Array, moving: Array, slope: Array) -> None:
        def trend(time: Array, moving: Array) -> tuple[Array, tuple[Array, Array]]:
            values, rates, slacks = jax.jvp(read, (time, moving), (jnp.ones_like(time), slope), has_aux=True)
            return rates, (values, slacks)

        # They bend along the tangent. Error control already follows how the states bend.
        self.rates, self.bends, (self.values, self.slacks) = jax.jvp(
            trend, (time, moving), (jnp.ones_like(time), slope), has_aux=True
        )
        self.read = read

    def to_zeros(self) -> Array:
        """The time until each is zero, by Newton's method."""
        values, rates = self.values, self.rates
        is_ahead = jnp.sign(values) * jnp.sign(rates) < 0
        gaps = jnp.where(is_ahead, -values / jnp.where(is_ahead, rates, 1.0), jnp.inf)
        return jnp.where((values == 0) & (rates != 0), 0.0, gaps)

    def to_double(self) -> Array:
        """The time in which each changes by its own size and its slack, whichever way it moves."""
        return stop_gradient((jnp.abs(self.values) + self.slacks) / jnp.abs(self.rates))

    def allowed_share(self, width: Array, later: Array, end: Array, slope: Array) -> Array:
        """The share of a step to try again with, if it has crossed a zero or may have met one; otherwise 1."""
        after, rates, _ = jax.jvp(self.read, (later, end), (jnp.ones_like(later), slope), has_aux=True)
        before, slack, expected, bend, after, closing = stop_gradient(
            (self.values, self.slacks, self.rates * width, self.bends * width**2 / 2, after, rates * width)
        )
        size = jnp.abs(before) + jnp.abs(expected) + 2 * slack
        # From one crest of a wave to another, the ends alone look straight.
        is_bent = (jnp.abs(after - before - expected) > 0.5 * size) | (jnp.abs(bend) > 2 * size)
        has_turned = (jnp.sign(before) * expected < 0) & (jnp.sign(before) * closing > 0)
        travel = jnp.abs(after - before) + jnp.abs(expected) + jnp.abs(closing)
        is_bent |= has_turned & (travel > 0.5 * jnp.abs(before) + slack)
        has_crossed = (before != 0) & (jnp.sign(before) * jnp.sign(after) <= 0) & (jnp.abs(after) >= 2 * slack)
        secant = jnp.clip((1 - _MARGIN) * before / (before - after), 0.01, 1 - _MARGIN)
        return jnp.where(is_bent, 0.5, jnp.where(has_crossed & (secant > 0), secant, 1.0))


def short_of(gap: Array, instant: Array) -> Array:
    """The widest step that stays clear of a zero ahead, or one that crosses a zero that is upon us."""
    margin = stop_gradient(jnp.maximum(_MARGIN * gap, instant / 2))
    return jnp.where(gap > instant, gap - margin, 2 * instant)
