"""One Runge-Kutta step of a differential equation, for a batch of units along the last axis.

The explicit method is the 5(4) pair of Dormand and Prince (1980), with Shampine's (1986) interpolant. The implicit one,
for stiff equations, is Diffrax's ESDIRK method of order 5 (Kværnø, 2004).
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from butfor.modeling.dynamics.bodies import along_last_axis
from butfor.utils.backend import Array

Field = Callable[[Array, Array], Array]


class Stride(NamedTuple):
    end: Array
    error: Array
    slope: Array  # at the end
    within: Callable[[Array], Array]  # the state at a fraction of the step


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
STAGES = len(_ERROR)
_NEGLIGIBLE = 1e-3  # of the tolerance


def explicit(field: Field, time: Array, width: Array, start: Array, slopes: Array) -> tuple[Stride, Array]:
    """`slopes` has room for every stage, and the first is in it. It is returned so that its memory is used again.

    The stages are a loop: written out, XLA compiles the flow six times and computes each stage again in the next.
    """
    table = np.array([(*row, *[0] * (len(_WEIGHTS) - len(row))) for row in _WEIGHTS])

    def stage(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weights = _row(table, number)
        # A stage that is still to come has no weight. The latest stands in for it, being fresh and in the cache.
        known = [_row(state[1], jax.lax.min(number, at)) for at in range(len(_WEIGHTS))]
        point = start + width * _combined(weights, known)
        slope = field(time + _row(np.array(_NODES), number) * width, point)
        return point, jax.lax.dynamic_update_index_in_dim(state[1], slope, number + 1, 0, allow_negative_indices=False)

    end, slopes = jax.lax.fori_loop(0, len(_WEIGHTS), stage, (start, slopes))
    used = np.flatnonzero(_ERROR)

    def within(fraction: Array) -> Array:
        rise, first, last = np.append(table[-1], 0), *np.eye(STAGES)[[0, -1]]
        parts = np.array([rise, first - rise, 2 * rise - first - last, _BULGE]).T[used]
        rest = 1 - fraction
        weights = [a + rest * (b + fraction * (c + rest * d)) for a, b, c, d in parts]
        return start + width * fraction * _combined(weights, [slopes[at] for at in used])

    error = width * _combined(np.array(_ERROR)[used], [slopes[at] for at in used])
    return Stride(end, error, slopes[-1], within), slopes


def _row(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _combined(weights: Iterable[Array], slopes: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, map(operator.mul, weights, slopes))


@functools.cache
def _stiff_solver() -> Any:
    import diffrax
    import optimistix

    class PatientChord(diffrax.VeryChord):
        """Goes on when a correction grows, as one often does once where the states' tolerances differ widely."""

        def terminate(self, *args: Any, **kwargs: Any) -> tuple[Array, Any]:
            ends, result = super().terminate(*args, **kwargs)
            return ends & (result == optimistix.RESULTS.successful), optimistix.RESULTS.successful

    return diffrax.Kvaerno5(root_finder=PatientChord(rtol=0.0, atol=1.0, norm=_excess), scan_kind="lax")


def _excess(correction: Array) -> Array:
    """The size of a Newton correction. One that is negligible ends the iteration, even if it has not shrunk."""
    size = jnp.max(jnp.abs(correction))
    return jnp.where(size < _NEGLIGIBLE, 0.0, size)


def implicit(
    field_of: Callable[[Array, Array, list[Array]], Array],
    inputs: list[Array],
    time: Array,
    width: Array,
    start: Array,
    scale: Array,
) -> Stride:
    """A step of Diffrax's Kvaerno5. Its curve is a chord, so a stiff solve steps onto every saved time.

    The state is measured in units of `scale`, its tolerance, and the time in steps, so that one threshold ends every
    Newton iteration.
    """
    import diffrax

    solver = _stiff_solver()

    def one_unit(time: Array, width: Array, start: Array, scale: Array, *inputs: Array) -> tuple[Array, Array]:
        def field(fraction: Array, y: Array, args: None) -> Array:
            present = (time + fraction * width)[None], (y * scale)[:, None]
            return field_of(*present, [value[..., None] for value in inputs])[:, 0] * (width / scale)

        term, span = diffrax.ODETerm(field), (jnp.zeros(()), jnp.ones(()), start / scale, None)
        end, error, _, _, result = solver.step(term, *span, solver.init(term, *span), made_jump=True)
        return end * scale, jnp.where(result == diffrax.RESULTS.successful, error * scale, jnp.inf)

    end, error = along_last_axis(one_unit, [time, width, start, scale, *inputs])
    return Stride(end, error, (end - start) / width, lambda fraction: start + fraction * (end - start))
