"""What a compiled solve depends on: the structure of a differential equation and its events, without any value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np

from butfor.core.terms.term import FLOAT, Shape
from butfor.modeling.dynamics.bodies import Body
from butfor.utils.backend import Array

# The first arguments of every solve. The initial value of each state follows them.
REACHED, TIMES, RTOL, ATOL, MOST_STEPS, INITIAL = range(6)
# How a solve ends. A flow's own failed checks are numbered from RAISED on.
SOLVED, NOT_FINITE, UNDERFLOWED, STALLED, TOO_LONG, RAISED = range(6)
# The columns that follow the saved times. Their first row is filled.
STATUS, LAST_TIME, USED_FLOOR, DIGEST = ENDING = range(-4, 0)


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
    watch: Body | None  # the numbers whose zeros no step may pass (triggers, then switches), and their slacks
    ramps: Body | None  # the numbers near whose zeros steps are short, and their slacks
    watches_state: bool
    stiff: bool
    sinks: tuple[tuple[int, int], ...]  # the path and the position of each moving state that nothing else reads

    @property
    def triggers(self) -> list[Jump]:
        return [jump for jump in self.jumps if jump.times is None]

    @cached_property
    def carried(self) -> list[int]:
        """The moving states that are solved for. A tally that is not asked for, such as the recovered, is left out."""
        idle = {state for path, state in self.sinks if path not in self.saved}
        return [state for state in range(self.moving) if state not in idle] or list(range(self.moving))

    def unpack(self, moving: Array, still: Array) -> list[Array]:
        states = [jnp.zeros((*shape, 1)) for shape in self.shapes]
        for rows, positions in ((moving, self.carried), (still, range(self.moving, len(states)))):
            start = 0
            for position in positions:
                shape = self.shapes[position]
                states[position] = rows[start : start + math.prod(shape)].reshape(*shape, rows.shape[-1])
                start += math.prod(shape)
        return states

    def pack(self, states: Sequence[Array], units: int) -> tuple[Array, Array]:
        return self.moving_rows(states, units), as_rows(states[self.moving :], units)

    def moving_rows(self, values: Sequence[Array], units: int) -> Array:
        return as_rows([values[position] for position in self.carried], units)


def as_rows(arrays: Sequence[Array], units: int) -> Array:
    """Batches along their last axis, as one matrix with a column for each unit."""
    rows = [
        jnp.broadcast_to(array.reshape(-1, array.shape[-1]), (math.prod(array.shape[:-1]), units)) for array in arrays
    ]
    return jnp.concatenate(rows).astype(FLOAT) if rows else jnp.asarray(np.zeros((0, units)))
