"""One step of a differential equation, for a batch of units along the last axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from butfor.backend import Array

Field = Callable[[Array, Array], Array]


class Stride(NamedTuple):
    end: Array
    error: Array
    curve: tuple[Array, ...]  # the coefficients that `within` takes


# Dormand and Prince's pair of orders 5 and 4, with Shampine's interpolant.
_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0)
_WEIGHTS = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_BULGE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


def explicit(field: Field, time: Array, width: Array, start: Array, slope: Array) -> Stride:
    """The stages are a loop: written out, XLA compiles the flow six times and computes each stage again in the next."""
    table = jnp.array([(*row, *[0] * (len(_WEIGHTS) - len(row))) for row in _WEIGHTS])

    def combined(weights: Array, slopes: Array) -> Array:
        return width * functools.reduce(jnp.add, [weight * slopes[at] for at, weight in enumerate(weights)])

    def stage(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        point = start + combined(table[number], state[1])
        return point, state[1].at[number + 1].set(field(time + jnp.array(_NODES)[number] * width, point))

    first = jnp.zeros((len(_ERROR), *start.shape)).at[0].set(slope)
    end, slopes = jax.lax.fori_loop(0, len(_WEIGHTS), stage, (start, first))
    rise = end - start
    lead = width * slope - rise
    return Stride(
        end, combined(_ERROR, slopes), (start, rise, lead, rise - width * slopes[-1] - lead, combined(_BULGE, slopes))
    )


def within(curve: tuple[Array, ...], fraction: Array) -> Array:
    """The state at a fraction of a step."""
    value = curve[-1]
    for position in range(len(curve) - 2, -1, -1):
        value = curve[position] + (1 - fraction if position % 2 else fraction) * value
    return value


def implicit(
    field_of: Callable[[Array, Array, list[Array]], Array],
    inputs: list[Array],
    time: Array,
    width: Array,
    start: Array,
    scale: Array,
) -> Stride:
    """A step of Diffrax's Kvaerno5. Its curve is a chord, so a stiff solve steps onto every saved time.

    The state is measured in units of `scale`, its tolerance, so that one threshold ends every Newton iteration.
    """
    import diffrax

    solver = diffrax.Kvaerno5(root_finder=diffrax.VeryChord(rtol=0.0, atol=1.0), scan_kind="lax")

    def one_unit(time: Array, width: Array, start: Array, scale: Array, *inputs: Array) -> tuple[Array, Array]:
        def field(t: Array, y: Array, args: None) -> Array:
            return field_of(t[None], (y * scale)[:, None], [value[..., None] for value in inputs])[:, 0] / scale

        term, span = diffrax.ODETerm(field), (time, time + width, start / scale, None)
        end, error, _, _, result = solver.step(term, *span, solver.init(term, *span), made_jump=True)
        return end * scale, jnp.where(result == diffrax.RESULTS.successful, error * scale, jnp.inf)

    arrays = [time, width, start, scale, *inputs]
    axes = [-1 if array.shape[-1] == start.shape[-1] else None for array in arrays]
    values = [array if axis else array[..., 0] for array, axis in zip(arrays, axes, strict=True)]
    end, error = jax.vmap(one_unit, axes, -1)(*values)
    return Stride(end, error, (start, end - start))
