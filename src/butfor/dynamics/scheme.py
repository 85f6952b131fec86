"""What a compiled solve depends on: the structure of a differential equation and its events, without any value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from butfor.backend import Array
from butfor.dynamics.bodies import Body
from butfor.terms.term import FLOAT, Shape

# The first arguments of every solve. The initial value of each state follows them.
REACHED, TIMES, RTOL, ATOL, MOST_STEPS, INITIAL = range(6)
# How a solve ends. A flow's own failed checks are numbered from RAISED on.
SOLVED, NOT_FINITE, STALLED, TOO_LONG, RAISED = range(5)


@dataclass(frozen=True)
class Jump:
    """Events of one form that follow each other in the list. Their arguments have a leading axis of events."""

    body: Body
    targets: tuple[int, ...]
    times: int | None  # the argument that has their times, unless a trigger sets the one event off
    direction: int = 0
    repeat: int | None = None  # the argument that says how often the trigger may fire


@dataclass(frozen=True)
class Scheme:
    """Each body takes the time and the states. The states that move come first."""

    shapes: tuple[Shape, ...]
    moving: int
    flow: Body  # the derivatives
    faults: Body | None  # whether each of the flow's checks fails
    record: Body  # what is saved of each state
    saved: tuple[int, ...]
    jumps: tuple[Jump, ...]
    watch: Body | None  # one vector of numbers whose zeros no step may pass: triggers, then switches
    strict: int  # how many of those are followed closely; the rest depend on the state, and error control helps
    watches_state: bool
    stiff: bool

    @property
    def triggers(self) -> list[Jump]:
        return [jump for jump in self.jumps if jump.times is None]

    def unpack(self, moving: Array, still: Array) -> list[Array]:
        states = []
        for rows, shapes in ((moving, self.shapes[: self.moving]), (still, self.shapes[self.moving :])):
            start = 0
            for shape in shapes:
                states.append(rows[start : start + math.prod(shape)].reshape(*shape, rows.shape[-1]))
                start += math.prod(shape)
        return states

    def pack(self, states: Sequence[Array], units: int) -> tuple[Array, Array]:
        return as_rows(states[: self.moving], units), as_rows(states[self.moving :], units)


def as_rows(arrays: Sequence[Array], units: int) -> Array:
    """Batches along their last axis, as one matrix with a column for each unit."""
    rows = [
        jnp.broadcast_to(array.reshape(-1, array.shape[-1]), (math.prod(array.shape[:-1]), units)) for array in arrays
    ]
    return jnp.concatenate(rows).astype(FLOAT) if rows else jnp.asarray(np.zeros((0, units)))
