"""Leapfrog steps that are halved where the density bends sharply, as in WALNUTS (Bou-Rabee and others, 2025).

The neck of a funnel then costs more where it is met, in place of a whole new run at a smaller step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import IntegratorState

from butfor.utils.backend import Array

_MOST_ERROR = 2.0  # in the energy, over one step: several times that of a tuned one


def split_step(
    leapfrog: Callable[..., IntegratorState], most: Array, step: Array, mass: Array, start: IntegratorState
) -> IntegratorState:
    """The step in the fewest equal parts that keep the energy, up to `most` halvings.

    That is reversible only if no fewer would do on the way back. If they would, the trajectory ends as it does at an
    edge of the support, which an infinite gradient marks. The tree does not keep the potential energy of its ends, so
    that comes after the gradient.
    """

    def attempt(carried: Any) -> Any:
        """`used` is the number of halvings on the way out, or 0 while that is not settled."""
        _, halvings, used, end = carried
        origin, part = _either(used > 0, end, start), jnp.where(used > 0, -step, step) / (1 << halvings)
        _, reached = jax.lax.while_loop(
            lambda own: (own[0] < 1 << halvings) & (own[1][2] < jnp.inf),
            lambda own: (own[0] + 1, leapfrog(part, mass, own[1])),
            (jnp.zeros_like(halvings), origin),
        )
        will_do = (jnp.abs(_energy(reached) - _energy(origin)) <= _MOST_ERROR) | (reached[3][0] == jnp.inf)
        is_settled = (used == 0) & (will_do | (halvings == most))
        edge = IntegratorState(end[0], end[1], jnp.inf, jnp.inf)
        end = _either(used > 0, _either(will_do, edge, end), reached)
        is_done = jnp.where(
            used > 0, will_do | (halvings + 1 == used), is_settled & ((halvings == 0) | (reached[2] == jnp.inf))
        )
        return is_done, jnp.where(is_settled, 0, halvings + 1), jnp.where(is_settled, halvings, used), end

    zero, start = jnp.zeros((), int), IntegratorState(start[0], start[1], start[3][-1], start[3][:-1])
    end = jax.lax.while_loop(lambda carried: ~carried[0], attempt, (False, zero, zero, start))[3]
    return IntegratorState(*end[:3], jnp.append(end[3], end[2]))


def _energy(state: IntegratorState) -> Array:
    return state[2] + 0.5 * jnp.sum(state[1] * state[1])


def _either(test: Array, first: IntegratorState, second: IntegratorState) -> IntegratorState:
    return IntegratorState(*(jnp.where(test, one, other) for one, other in zip(first, second, strict=True)))
