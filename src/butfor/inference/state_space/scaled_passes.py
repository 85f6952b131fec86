"""The forward-backward algorithm on scaled probabilities, which is twice as quick as on their logs.

It is used only where it can show that underflow has lost nothing: its first messages are NaN if it cannot.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.term import Op, Term
from butfor.inference.state_space.forward_backward import Expected, FirstRow, Messages, Pass, at_step
from butfor.utils.backend import Array

# A positive factor is raised to the first, so that three and a message never multiply to 0. That adds no more than
# rounding to any message that is over the second.
_LEAST_FACTOR, _LEAST_MESSAGE, _MOST_FACTORS = 1e-78, 1e-62, 3


def scaled_forms(terms: Sequence[Term], roots: Sequence[Term]) -> dict[Term, Op]:
    """Operations to run in place of those of some terms, if nothing else reads their messages."""
    messages = {term for term in terms if isinstance(term.op, Messages)}
    readers = [term for term in terms if not messages.isdisjoint(term.args)]
    if any(one.op.is_max or len(one.args) > 1 + _MOST_FACTORS or one in roots for one in messages):  # type: ignore[attr-defined]
        return {}
    if not all(isinstance(term.op, FirstRow | Expected) for term in readers):
        return {}
    kinds = {Messages: _ScaledMessages, Expected: _ScaledExpected}
    return {t: kinds[type(t.op)](t.op.length, t.op.states, t.op.is_direct) for t in terms if type(t.op) in kinds}  # type: ignore[attr-defined,index]


def _scaled(logs: Array) -> tuple[Array, Array]:
    """A factor over its greatest value at each step, and the log of that."""
    top = logs.max(axis=(1, 2), keepdims=True)
    return jnp.where(logs == -np.inf, 0.0, jnp.maximum(jnp.exp(logs - top), _LEAST_FACTOR)), top[:, 0, 0]


def _product(op: Pass, later: Array, time: Array, following: Array, factors: Sequence[Array]) -> Array:
    ahead = op.ahead(later, at_step(following, time))
    return functools.reduce(jnp.multiply, sorted([ahead, *(at_step(one, time) for one in factors)], key=jnp.size))


@dataclass(frozen=True)
class _ScaledMessages(Messages):
    """Those of time 0 are logs, and the others are in proportion."""

    def run(self, *arrays: Array) -> Array:
        factors, tops = zip(*map(_scaled, arrays[1:]), strict=True)

        def back(passed: Array, found: Array) -> Array:
            later = at_step(found, self.length - passed)
            total = _product(self, later, self.length - 1 - passed, arrays[0], factors).sum(axis=1) * (
                1 / later.sum(axis=0)
            )
            total = jnp.broadcast_to(total, later.shape)
            return jax.lax.dynamic_update_index_in_dim(found, total, self.length - 1 - passed, 0)

        units = max(array.shape[-1] for array in arrays)
        found = jax.lax.fori_loop(0, self.length, back, jnp.ones((self.length + 1, self.states, units)))
        is_sound = ((found == 0) | (found >= _LEAST_MESSAGE)).all(axis=1)
        scale = jnp.where(is_sound[1:], jnp.log(found[1:].sum(axis=1)), np.nan).sum(axis=0)
        scale += sum(top.sum(axis=0) * (self.length // len(top)) for top in tops)
        return found.at[0].set(jnp.where(is_sound[0], jnp.log(found[0]) + scale, np.nan))


@dataclass(frozen=True)
class _ScaledExpected(Expected):
    def run(self, *arrays: Array) -> Array:
        first, values, messages, following, *factors = arrays
        factors = [_scaled(logs)[0] for logs in factors if logs.shape[2] > 1]  # the others cancel

        def step(states: Array, time: Array) -> tuple[Array, Array]:
            weights = _product(self, at_step(messages, time + 1), time, following, factors)
            masses = jnp.where(states > 0, states / weights.sum(axis=1), 0.0)[:, None] * weights
            return self.spread(masses, at_step(following, time)), self.mean(masses, at_step(values, time))

        first = jnp.broadcast_to(first, (self.states, max(array.shape[-1] for array in arrays)))
        return jax.lax.scan(step, first, jnp.arange(self.length))[1]
