"""The Kalman filter, as a recursion of covariances and a linear map whose transpose is the smoother.

At each step the state x and standard normal shocks u make one vector z. The next state is `moves @ z` plus an offset.
Each residual is `readings @ z` plus an offset and a standard normal error, and has been seen to be 0. The residuals are
taken one at a time (Durbin and Koopman, 2012, section 6.4), so no matrix is inverted. The first state is known: what is
not known of it is a regression on the innovations (de Jong, 1991), which loses no digits to a vague prior.

A matrix that is the same at all steps has one entry along its first axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.opaque import Recursion
from butfor.core.terms.term import FLOAT, Shape, Term
from butfor.utils.backend import Array

_MOST_WRITTEN_OUT = 4  # readings of one step, beyond which they are a loop
_SMALL = 8  # rows of a matrix, up to which a call of the library costs more than its product


@dataclass(frozen=True)
class _Filtering(Recursion):
    length: int

    def is_small(self, *arrays: Array) -> bool:
        return bool(self.linear_in) or arrays[0].shape[-1] <= 2 * _SMALL

    def along(self, step: Callable[..., tuple[Array, Array]], first: Array, *tables: Array) -> Array:
        varying = [table if len(table) == self.length else None for table in tables]

        def advance(carried: Array, rows: Sequence[Array | None]) -> tuple[Array, Array]:
            return step(carried, *[table[0] if row is None else row for table, row in zip(tables, rows, strict=True)])

        return jax.lax.scan(advance, first, varying, self.length)[1]


@dataclass(frozen=True)
class Gains(_Filtering):
    """`(moves, readings)`: for each step and residual, the gain of z, followed by the innovation's variance."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length, args[1].shape[1], args[1].shape[2] + 1), FLOAT

    def for_one_unit(self, *values: Array) -> Array:
        return self.with_precisions(values[0], values[1], np.ones((1, values[1].shape[1])))

    def with_precisions(self, moves: Array, readings: Array, precisions: Array) -> Array:
        def update(covariance: Array, row: Sequence[Array]) -> tuple[Array, Array]:
            reading, precision = row
            shared = _times(covariance, reading)
            variance = 1 + precision * (reading * shared).sum()
            gain = precision * shared / variance
            # Joseph's form, in which a very precise reading leaves the right small variance.
            covariance = covariance - gain[:, None] * shared
            covariance += (shared / variance - _times(covariance, reading))[:, None] * gain
            return covariance, jnp.append(gain, variance)

        def step(covariance: Array, moves: Array, *rows: Array) -> tuple[Array, Array]:
            covariance, gains = _in_turn(update, _with_shocks(covariance, moves), rows)
            return _spread(moves, covariance), gains

        return self.along(step, jnp.zeros((moves.shape[1],) * 2), moves, readings, precisions)


@dataclass(frozen=True)
class Variances(_Filtering):
    """`(moves, readings)`: at each step, the variance of the last `count` rows given the other residuals at all steps.

    Were such a row a reading, that is the slope of the log determinant of all their covariance in its precision, at 0.
    """

    count: int

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length, self.count), FLOAT

    def for_one_unit(self, *values: Array) -> Array:
        def log_determinant(precisions: Array) -> Array:
            padded = jnp.pad(precisions, ((0, 0), (values[1].shape[1] - self.count, 0)), constant_values=1.0)
            return jnp.log(Gains(self.length).with_precisions(values[0], values[1], padded)[..., -1]).sum()

        return jnp.maximum(jax.grad(log_determinant)(jnp.zeros((self.length, self.count))), 0.0)


@dataclass(frozen=True)
class PriorVariance(_Filtering):
    """`(moves, readings)`: the largest that any residual has before the others are seen."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def for_one_unit(self, *values: Array) -> Array:
        def step(covariance: Array, moves: Array, readings: Array) -> tuple[Array, Array]:
            covariance = _with_shocks(covariance, moves)
            return _spread(moves, covariance), (_product(readings, covariance) * readings).sum(axis=1).max()

        return jnp.nanmax(self.along(step, jnp.zeros((values[0].shape[1],) * 2), *values))


@dataclass(frozen=True)
class Innovations(_Filtering):
    """`(moves, readings, gains, start, offsets)`: each residual's mean given the earlier ones, over its deviation.

    A step's offsets are those of the next state, and then those of the residuals.
    """

    linear_in = (3, 4)

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[2].shape[:2], FLOAT

    def for_one_unit(self, *values: Array) -> Array:
        def update(mean: Array, row: Sequence[Array]) -> tuple[Array, Array]:
            reading, gain, offset = row
            innovation = (reading * mean).sum() + offset
            return mean - gain[:-1] * innovation, innovation

        def step(mean: Array, moves: Array, readings: Array, gains: Array, offsets: Array) -> tuple[Array, Array]:
            count = len(mean)
            mean = jnp.pad(mean, (0, moves.shape[1] - count))
            mean, innovations = _in_turn(update, mean, (readings, gains, offsets[count:]))
            return _times(moves, mean) + offsets[:count], innovations

        moves, readings, gains, start, offsets = values
        return self.along(step, start, moves, readings, gains, offsets) / jnp.sqrt(gains[..., -1])


@dataclass(frozen=True)
class Smoothed(_Filtering):
    """`(moves, readings, gains, innovations, shocks, errors)`: a draw of the shocks given the residuals.

    It is a draw from their prior, less the smoother's estimate from residuals that are made with it and with a draw of
    the errors (Durbin and Koopman, 2002). Without those two arguments it is their mean.
    """

    linear_in = (3, 4, 5)

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length, args[0].shape[2] - args[0].shape[1]), FLOAT

    def simplify(self, *args: Term) -> Term | None:
        return self(*args[:4]) if args[4:] and all(arg.always(0) for arg in args[4:]) else None

    def for_one_unit(self, *values: Array) -> Array:
        moves, readings, gains, innovations, *drawn = values
        count = moves.shape[1]

        def filtered(shocks: Array, errors: Array) -> Array:
            moved, read = (_times(matrix[..., count:], shocks[:, None]) for matrix in (moves, readings))
            offsets = jnp.concatenate([moved, read + errors], axis=1)
            return Innovations(self.length).for_one_unit(moves, readings, gains, jnp.zeros(count), offsets)

        shocks, errors = drawn or (jnp.zeros((self.length, moves.shape[2] - count)), 0.0)
        made, transposed = jax.vjp(lambda own: filtered(own, errors), shocks)
        return shocks - transposed(innovations + made if drawn else innovations)[0]


@dataclass(frozen=True)
class LeastSquares(Recursion):
    """`(slopes, residuals)`, with a row of slopes for each of some standard normal causes, which it integrates out.

    The result is the residuals' log density, over that of zeros.
    """

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def for_one_unit(self, *values: Array) -> Array:
        def project(rows: Array, at: Array) -> tuple[Array, Array]:  # by modified Gram-Schmidt, which keeps the digits
            products = _times(rows, rows[at])
            return rows - (products / products[at])[:, None] * rows[at], products[at]

        count = len(values[0])
        rows = jnp.concatenate([values[0], values[1][None]]).reshape(count + 1, -1)
        rows, squares = _in_turn(project, jnp.hstack([rows, np.eye(count + 1, count)]), np.arange(count))
        return -0.5 * (jnp.log(squares).sum() + jnp.square(rows[-1]).sum())


def _in_turn(update: Callable[..., tuple[Array, Array]], first: Array, rows: Any) -> tuple[Array, Array]:
    if (count := len(jax.tree.leaves(rows)[0])) > _MOST_WRITTEN_OUT:
        return jax.lax.scan(update, first, rows)
    found = []
    for at in range(count):
        first, result = update(first, jax.tree.map(lambda table: table[at], rows))  # noqa: B023
        found.append(result)
    return first, jnp.stack(found)


def _with_shocks(covariance: Array, moves: Array) -> Array:
    states, size = moves.shape
    return jnp.pad(covariance, (0, size - states)) + np.diag(np.arange(size) >= states)


def _spread(moves: Array, covariance: Array) -> Array:
    found = _product(_product(moves, covariance), moves.T)
    return (found + found.T) / 2


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(axis=-1)


def _product(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right).sum(axis=1) if len(right) <= _SMALL else left @ right
