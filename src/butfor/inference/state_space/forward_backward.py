"""The forward-backward algorithm (Rabiner, 1989) and its kin, as operations on a table of steps, states and outcomes.

Each takes `(following, *factors)`: the state that an outcome leads to, and addends of its log weight. All have the
axes (step, state, outcome), of length 1 where they do not vary. The backward pass comes first, so one serves every
start, and is in logs, so no state is lost to underflow. Given its messages, the path is a Markov chain.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup
from butfor.core.terms.opaque import on_padded_batch
from butfor.core.terms.term import FLOAT, INT, Op, Shape, Term, leaves
from butfor.core.terms.vectorization import vectorized
from butfor.utils.backend import Array, Backend
from butfor.utils.backend.jit import JAX, Compiled
from butfor.utils.workers import remembered

# Finite stand-ins for -inf and NaN. An undefined weight outweighs all others, unless it cannot be reached.
_NO_CHANCE, _UNDEFINED = -1e200, 1e100
_MOST_KEPT = 1 << 22  # weights that a gradient keeps; it works out any more again, step by step
_FEW_STATES = 16  # for which comparing with each is quicker than scattering


def as_log(message: Term) -> Term:
    undefined = ops.where(ops.lt(_UNDEFINED / 2, message), np.nan, message)
    return ops.where(ops.lt(message, _NO_CHANCE / 2), -np.inf, undefined)


def from_state(messages: Term, state: Term) -> Term:
    """The log weight of all the paths from a first state."""
    return as_log(FromState()(FirstRow()(messages), state))


@dataclass(frozen=True)
class FirstRow(Op):
    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape[1:], args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return arrays[0][:, 0]


@dataclass(frozen=True)
class FromState(Lookup):
    """A look-up that stays one, so that the likelihood of a path can be found among other terms."""

    def simplify(self, *args: Term) -> None:
        return None


@dataclass(frozen=True)
class Pass(Op):
    """Its `run` has the units along the last axis of every array."""

    length: int
    states: int
    is_direct: bool = False  # whether each outcome is the next state, so that nothing has to be moved

    @property
    def name(self) -> str:
        return type(self).__name__

    def run(self, *arrays: Array) -> Array:
        raise NotImplementedError

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        if backend.compiled:
            return jnp.moveaxis(self.run(*[jnp.moveaxis(array, 0, -1) for array in arrays]), -1, 0)
        return on_padded_batch(_compiled(self), 1, arrays)

    def scan(self, step: Callable[..., Any], first: Any, arrays: Sequence[Array], reverse: bool = False) -> Any:
        """`step` gets what it carries, and each array's entry for that step."""

        def advance(carried: Any, time: Array) -> Any:
            return step(carried, *[at_step(array, time) for array in arrays])

        return jax.lax.scan(advance, first, jnp.arange(self.length), reverse=reverse)

    def ahead(self, later: Array, following: Array) -> Array:
        """By state and outcome, the message of the state that it leads to."""
        return later[None] if self.is_direct else later.at[_places(following)].get(mode="clip")

    def spread(self, masses: Array, following: Array) -> Array:
        """From masses by state and outcome, those of the states that they lead to."""
        masses = masses.sum(axis=0, keepdims=True) if len(following) == 1 else masses
        if self.is_direct:
            return masses[0]
        if self.states <= _FEW_STATES:
            return jnp.where(following == jnp.arange(self.states)[:, None, None, None], masses, 0.0).sum(axis=(1, 2))
        following = jnp.broadcast_to(following, (*masses.shape[:2], following.shape[2]))
        return jnp.zeros((self.states, masses.shape[-1])).at[_places(following)].add(masses, mode="drop")


@remembered
def _compiled(op: Pass) -> Compiled:
    return Compiled(functools.partial(op.evaluate, JAX))


def at_step(array: Array, time: Array) -> Array:
    return array[0] if len(array) == 1 else jax.lax.dynamic_index_in_dim(array, time, keepdims=False)


def _units(*arrays: Array) -> int:
    return max(array.shape[-1] for array in arrays)


def _places(following: Array) -> Any:
    return following[..., 0] if following.shape[-1] == 1 else (following, jnp.arange(following.shape[-1]))


def _finite(factors: Sequence[Array]) -> list[Array]:
    return [jnp.where(logs < _UNDEFINED, jnp.maximum(logs, _NO_CHANCE), _UNDEFINED) for logs in factors]


def _cells(op: Pass, later: Array, following: Array, *factors: Array) -> Array:
    """By state and outcome, the log weight of this step and of all that follow."""
    cells = functools.reduce(jnp.add, sorted([op.ahead(later, following), *factors], key=jnp.size))
    return jnp.broadcast_to(cells, (len(later), *cells.shape[1:]))


def _chances(op: Pass, later: Array, following: Array, *factors: Array) -> Array:
    """Of each outcome, given the state and all the evidence."""
    cells = _cells(op, later, following, *factors)
    weights = jnp.exp(cells - cells.max(axis=1, keepdims=True))
    return weights * (1 / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Messages(Pass):
    """By time and state, the log weight of all the paths from there on, or with `is_max` of the best one."""

    is_max: bool = False

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length + 1, self.states), FLOAT

    def run(self, *arrays: Array) -> Array:
        return _messages(self, arrays[0], _finite(arrays[1:]))


def _backwards(op: Messages, following: Array, factors: list[Array], keeps: bool) -> tuple[Array, Array | None]:
    """The messages and, if it `keeps` them, each step's weights."""

    def back(later: Array, *own: Array) -> tuple[Array, Any]:
        cells = _cells(op, later, *own)
        top = cells.max(axis=1)
        weights = jnp.exp(cells - top[:, None])
        total = top if op.is_max else top + jnp.log(weights.sum(axis=1))
        return total, (later, weights if keeps else None)

    last = jnp.zeros((op.states, _units(following, *factors)))
    first, (later, weights) = op.scan(back, last, [following, *factors], reverse=True)
    return jnp.concatenate([first[None], later]), weights


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _messages(op: Messages, following: Array, factors: list[Array]) -> Array:
    return _backwards(op, following, factors, False)[0]


def _with_weights(op: Messages, following: Array, factors: list[Array]) -> tuple[Array, Any]:
    cells = op.length * op.states * math.prod(np.max([one.shape[2:] for one in (following, *factors)], axis=0))
    messages, weights = _backwards(op, following, factors, cells <= _MOST_KEPT)
    return messages, (messages, weights, following, factors)


def _expected_counts(op: Messages, kept: Any, seeds: Array) -> tuple[None, list[Array]]:
    """The gradient, as in the Baum-Welch algorithm."""
    messages, weights, following, factors = kept

    def counted(masses: Array, shape: Shape) -> Array:
        return masses.sum([axis for axis, length in enumerate(shape) if length == 1], keepdims=True)

    if weights is not None:

        def advance(states: Array, seed: Array, chances: Array, following: Array) -> tuple[Array, Array]:
            return op.spread((states + seed)[:, None] * chances, following), states + seed

        chances = weights / weights.sum(axis=2, keepdims=True)
        masses = op.scan(advance, jnp.zeros(seeds.shape[1:]), [seeds, chances, following])[1][:, :, None] * chances
        return None, [counted(masses, one.shape) for one in factors]

    def step(carried: Any, seed: Array, later: Array, following: Array, *own: Array) -> Any:
        masses = (carried[0] + seed)[:, None] * _chances(op, later, following, *own)
        counts = [counted(masses, one.shape) for one in own]
        totals = [total if total is None else total + count for total, count in zip(carried[1], counts, strict=True)]
        by_step = [count if total is None else None for total, count in zip(totals, counts, strict=True)]
        return (op.spread(masses, following), totals), by_step

    first = jnp.zeros(seeds.shape[1:]), [jnp.zeros(one.shape[1:]) if len(one) == 1 else None for one in factors]
    (_, totals), by_step = op.scan(step, first, [seeds, messages[1:], following, *factors])
    return None, [counts if total is None else total[None] for total, counts in zip(totals, by_step, strict=True)]


_messages.defvjp(_with_weights, _expected_counts)


@dataclass(frozen=True)
class Expected(Pass):
    """`(first, values, messages, ...)`: each step's posterior mean of a vector, from the first state's chances."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length, args[1].shape[-1]), FLOAT

    def run(self, *arrays: Array) -> Array:
        first, values, messages, following, *factors = arrays

        def step(states: Array, values: Array, later: Array, following: Array, *own: Array) -> tuple[Array, Array]:
            masses = states[:, None] * _chances(self, later, following, *own)
            return self.spread(masses, following), self.mean(masses, values)

        first = jnp.broadcast_to(first, (self.states, _units(*arrays)))
        return self.scan(step, first, [values, messages[1:], following, *_finite(factors)])[1]

    @staticmethod
    def mean(masses: Array, values: Array) -> Array:
        weights = masses.sum([axis for axis in range(2) if values.shape[axis] == 1], keepdims=True)[:, :, None]
        return jnp.where(weights > 0, weights * values, 0.0).sum(axis=(0, 1))


@dataclass(frozen=True)
class Bridge(Pass):
    """`(start, stop, messages, ...)`: the posterior chances of each state at one time, from each at an earlier one."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.states, self.states), FLOAT

    def run(self, *arrays: Array) -> Array:
        start, stop, messages, following, *factors = arrays
        factors = _finite(factors)

        def step(time: Array, states: Array) -> Array:
            own = [at_step(array, time) for array in (following, *factors)]
            chances = _chances(self, at_step(messages, time + 1), *own)
            return jax.vmap(lambda row: self.spread(row[:, None] * chances, own[0]))(states)

        first = jnp.broadcast_to(jnp.eye(self.states)[..., None], (self.states, self.states, _units(*arrays)))
        return jax.lax.fori_loop(start[0], stop[0], step, first)


@dataclass(frozen=True)
class Walk(Pass):
    """`(first, noise, messages, ...)`: each step's state and outcome, drawn from their posterior, or else the best."""

    is_max: bool = False

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (2, self.length), INT

    def run(self, *arrays: Array) -> Array:
        first, noise, messages, following, *factors = arrays
        units = _units(*arrays)

        def step(state: Array, level: Array, later: Array, following: Array, *own: Array) -> tuple[Array, Array]:
            following = _along(following, state[None, None])[0]
            rows = [_along(one, state[None, None])[0] for one in own]
            cells = functools.reduce(jnp.add, rows, jnp.take_along_axis(later, following, 0, mode="clip"))
            ends = jnp.cumsum(jnp.exp(cells - cells.max(axis=0)), axis=0)
            outcome = cells.argmax(axis=0) if self.is_max else (ends < level * ends[-1]).sum(axis=0)
            return jnp.broadcast_to(_along(following, outcome[None])[0], units), jnp.stack([state, outcome])

        levels, first = jax.scipy.special.ndtr(noise), jnp.broadcast_to(first, units)
        return self.scan(step, first, [levels, messages[1:], following, *_finite(factors)])[1].swapaxes(0, 1)


def _along(array: Array, index: Array) -> Array:
    return array if len(array) == 1 else jnp.take_along_axis(array, index, 0, mode="clip")


@dataclass(frozen=True)
class Prefixes(Pass):
    """`(first, ...)`: at each time, the log weight of all the paths so far, from one state, by the forward filter."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length + 1,), FLOAT

    def run(self, *arrays: Array) -> Array:
        first, following, *factors = arrays

        def step(logs: Array, following: Array, *own: Array) -> tuple[Array, Array]:
            cells = functools.reduce(jnp.add, own, logs[:, None]) + jnp.zeros(following.shape)
            where = _places(jnp.broadcast_to(following, (*cells.shape[:2], following.shape[2])))
            top = jnp.full(logs.shape, _NO_CHANCE).at[where].max(cells)
            logs = jnp.maximum(top + jnp.log(self.spread(jnp.exp(cells - top[where]), following)), _NO_CHANCE)
            return logs, jax.nn.logsumexp(logs, axis=0)

        logs = jnp.where(jnp.arange(self.states)[:, None] == first, jnp.zeros(_units(*arrays)), _NO_CHANCE)
        return jnp.pad(self.scan(step, logs, [following, *_finite(factors)])[1], [(1, 0), (0, 0)])


def by_prefix(log: Term) -> Term | None:
    """A log likelihood that has one path summed out, at each time, with only the steps before it."""
    totals = {total: total.args[0].args[0] for total in leaves([log], FromState)}
    lengths = {messages.op.length for messages in totals.values()}  # type: ignore[attr-defined]
    if len(lengths) != 1:
        return None
    tables = {
        total: Prefixes(own.shape[0] - 1, own.shape[1])(total.args[1], *own.args) for total, own in totals.items()
    }
    return vectorized([log], tables, lengths.pop() + 1)[0]
