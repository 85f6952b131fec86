"""Choosing the absolute tolerance of a solve, the floor under its relative one.

Without a floor, a state that starts at zero or dies away takes a great many steps. With one, a state beneath it loses
its digits, which is wrong if it grows back or if the flow magnifies it. Only hindsight tells the two apart. So a solve
that has needed its floor is probed: it is run again, with a deliberate error wherever the floor was needed. If that
changes the paths, the floor is lowered and the solve starts afresh.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.term import Shape
from butfor.modeling.dynamics import scheme as slots
from butfor.utils.backend import Array

FLOOR = 1e-12  # the first one, as a share of the largest state if that is below 1
LOWEST = 1e-295  # a little above the smallest float
NUDGE = 10  # floors: the deliberate error
_DEPTHS = np.array([1.0, 1e-12, 1e-40, 1e-100, 1e-290])  # of the first floor
_HARMLESS = 1e-8  # the most that the nudges may add to a value near zero
_SAME_DIGEST = 0.05  # a digest sums logs, so this is about 5% of one state at the last checkpoint

Solver = Callable[[Array, Array], Array]  # from each unit's depth, and whether to probe, to the saved paths


class _Search(NamedTuple):
    saved: Array
    level: Array  # each unit's place among the depths
    doubtful: Array
    probing: Array  # whether the next solve is a probe


def verified(solve: Solver, shapes: Sequence[Shape], units: int, rtol: Array) -> Array:
    """The paths under a floor that does them no harm. The solver is called in one place, and so compiled once."""
    search = _first(units)
    solve = jax.jit(solve)  # traced once, for its shape and for the loop
    search = search._replace(saved=jnp.zeros(jax.eval_shape(solve, np.ones(units), search.probing).shape))
    advance = functools.partial(_advance, solve, shapes, rtol, jnp, jax.lax.cond)
    return jax.lax.while_loop(lambda search: search.doubtful.any(), advance, search).saved


def verified_eagerly(solve: Solver, shapes: Sequence[Shape], units: int, rtol: Array) -> np.ndarray:
    """`verified`, on NumPy."""
    search = _first(units)
    while search.doubtful.any():
        search = _advance(solve, shapes, rtol, np, lambda test, first, second: first() if test else second(), search)
    return search.saved


def _first(units: int) -> _Search:
    return _Search(None, np.zeros(units, int), np.ones(units, bool), np.array(False))


def _advance(
    solve: Solver, shapes: Sequence[Shape], rtol: Array, xp: Any, branch: Callable[..., _Search], search: _Search
) -> _Search:
    latest = solve(xp.asarray(_DEPTHS)[search.level], search.probing)

    def keep() -> _Search:
        used_floor, status = latest[0, slots.USED_FLOOR] > 0, latest[0, slots.STATUS]
        # A lower floor may avert a blow-up, but only adds steps.
        return _Search(latest, search.level, search.doubtful & used_floor & (status != slots.TOO_LONG), xp.array(True))

    def judge() -> _Search:
        saved, count = search.saved, latest.shape[1] - len(slots.ENDING)
        size, change = xp.abs(saved[:, :count]), xp.abs(saved - latest)[:, :count]
        paths = xp.split(size, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
        peaks = xp.concatenate([xp.broadcast_to(path.max(axis=(0, 1)), path[:, :1].shape) for path in paths])
        near_zero = xp.clip(rtol * peaks, 1e-200, _HARMLESS)
        is_solved = saved[0, slots.STATUS] == slots.SOLVED
        agrees = (change <= 100 * rtol * size + near_zero).all(axis=(0, 1))
        agrees &= xp.abs(saved[0, slots.DIGEST] - latest[0, slots.DIGEST]) <= _SAME_DIGEST
        doubtful = search.doubtful & ~(is_solved & (latest[0, slots.STATUS] == slots.SOLVED) & agrees)
        can_lower = search.level + 1 < len(_DEPTHS)
        is_status = xp.arange(saved.shape[1])[:, None] == saved.shape[1] + slots.STATUS
        saved = xp.where(is_status & doubtful & is_solved & ~can_lower, float(slots.UNDERFLOWED), saved)
        return _Search(saved, search.level + (doubtful & can_lower), doubtful & can_lower, xp.array(False))

    return branch(search.probing, judge, keep)
