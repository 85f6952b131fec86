"""A block's log density as a function of one flat vector, ready to compile. Data and constants are its arguments."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_softmax

from butfor.core.terms import ops
from butfor.core.terms.program import Program, evaluate, lay_out
from butfor.core.terms.term import FLOAT, ROW, Shape, Term, leaves, rebuild, walk
from butfor.learning.likelihood.density_leaves import ASPECTS, Coordinate, Datum, is_of_data, on_rows
from butfor.learning.likelihood.finite_parameters import all_states, picked
from butfor.learning.likelihood.log_densities import PREDICTOR, scrubbed, with_messages_kept, with_safe_gradients
from butfor.learning.mcmc.addends import Addend
from butfor.learning.mcmc.blocks import Block, Slot
from butfor.learning.mcmc.density import Density
from butfor.utils.backend import Array
from butfor.utils.backend.devices import Devices, Resident, for_large_jobs, is_wide
from butfor.utils.backend.jit import JAX
from butfor.utils.errors import ButforError, listing

MOST_DENSE = 400  # coordinates that a dense metric covers
_DEVICE_FROM = 1 << 20  # numbers of data: with fewer, a gradient is done before a GPU has been told of it
_MOST_CELLS_UNPRUNED = 1 << 15  # states times numbers of data: with more, leaving states out repays a compilation
_NEGLIGIBLE_STATE, _MOST_MISSED = 16.0, 1e-3  # in log weight below the likeliest, and as a share of a point's mass


class VectorSlice(NamedTuple):
    """A stretch of one of the flat vectors, as a batch. A latent variable's is then spread over an addend's rows."""

    aspect: int
    start: int
    shape: Shape
    is_spread: bool = False


@dataclass(frozen=True)
class DensityPlan:
    program: Program
    inputs: tuple[VectorSlice | None, ...]  # None: an array of data
    is_packed: tuple[bool, ...]  # for each constant, whether it is in the vector of numbers
    has_states: bool = False  # of discrete parameters: the last table lists them

    @cached_property
    def by_column(self) -> set[int]:
        """The inputs that are stored transposed: tall, narrow features multiply several times quicker so."""
        readings = [(getattr(op, "op", op) == PREDICTOR, sources) for op, sources in self.program.instructions]
        return {source for is_product, sources in readings if is_product for source in sources}.difference(
            *(sources for is_product, sources in readings if not is_product)
        )

    def log_density(self, position: Array, arguments: Any) -> Array:
        if self.has_states:
            return jax.nn.logsumexp(self.alternatives(position, arguments))
        return self._given(position, jnp.zeros(0), arguments)

    def alternatives(self, position: Array, arguments: Any) -> Array:
        states = arguments[1][2][-1]
        # Each state has its own copy, or the gradient of an impossible one would spoil the others'.
        positions = scrubbed(jnp.broadcast_to(position, (len(states), len(position))))
        logs = jax.vmap(lambda own, state: self._given(own, state, arguments))(positions, states)
        return jnp.where(jnp.isnan(logs), -jnp.inf, logs)

    def _given(self, position: Array, state: Array, arguments: Any) -> Array:
        settings, (arrays, numbers, tables) = arguments
        vectors, arrays, tables, taken = (
            [position, *settings, state],
            iter(arrays),
            iter(tables),
            iter(range(len(numbers))),
        )
        inputs: list[Array] = []
        for window in self.inputs:
            if window is None:
                inputs.append(next(arrays).T if len(inputs) in self.by_column else next(arrays))
            else:
                stretch = vectors[window.aspect][window.start : window.start + math.prod(window.shape)]
                batch = stretch.reshape(window.shape)
                inputs.append(batch[next(arrays)] if window.is_spread else batch)
        constants = [numbers[next(taken)] if is_packed else next(tables) for is_packed in self.is_packed]
        return sum(jnp.sum(output) for output in self.program.run(JAX, inputs, constants))


class Target(Density):
    """The vector holds the parameters' coordinates, small arrays first, and then those of the latent variables."""

    plan: DensityPlan

    def __init__(self, block: Block) -> None:
        self.slots = sorted(block.slots, key=lambda slot: (slot.study is not None, slot.size))
        ends = np.cumsum([slot.size for slot in self.slots]).tolist()
        self.spans = {slot: slice(end - slot.size, end) for slot, end in zip(self.slots, ends, strict=True)}
        self.size = ends[-1]
        self.shared = sum(slot.size for slot in self.slots if slot.study is None)
        self.dense = max((end for end in ends if end <= min(self.shared, MOST_DENSE)), default=0)
        # An improper prior gives its coordinates no unit.
        self.is_flat = np.repeat([slot.unknown.is_improper for slot in self.slots], np.diff([0, *ends]))
        self.settings = np.zeros((2, self.size))  # each coordinate's precision and shift
        self._slot_of = {slot.unknown.aspect(aspect): slot for slot in self.slots for aspect in ASPECTS}
        self._inputs: dict[Term, tuple[VectorSlice | None, np.ndarray | None]] = {}
        finite = [slot for slot in self.slots if slot.unknown.states]
        self._finite = dict(zip(finite, itertools.accumulate((slot.size for slot in finite), initial=0), strict=False))
        self.is_sum = bool(finite)
        self._lay_out(block.addends)
        self.has_paths = any(slot.unknown.is_of_a_path for slot in self.slots)

    def _lay_out(self, addends: list[Addend]) -> None:
        groups: dict[Any, list[Addend]] = {}
        for addend in addends:
            groups.setdefault((addend.study, addend.positions.tobytes()), []).append(addend)
        outputs = [term for group in groups.values() for term in self._outputs(group)]
        for leaf in leaves(outputs, Coordinate):
            if leaf not in self._inputs:
                self._inputs[leaf] = self._window(leaf), None
        doubtful = [
            leaf for leaf, (_, cells) in self._inputs.items() if cells is not None and not np.isfinite(cells).all()
        ]
        program, constants = lay_out(with_messages_kept(with_safe_gradients(outputs, doubtful)), list(self._inputs))
        _refuse_python(outputs)
        is_packed = tuple(not value.shape and value.dtype == FLOAT for value in constants)
        self.plan = DensityPlan(program, tuple(window for window, _ in self._inputs.values()), is_packed, self.is_sum)
        arrays = [
            np.ascontiguousarray(array.T if place in self.plan.by_column else array)
            for place, (_, array) in enumerate(self._inputs.values())
            if array is not None
        ]
        numbers = np.array([value for value, packed in zip(constants, is_packed, strict=True) if packed], float)
        tables = [value for value, packed in zip(constants, is_packed, strict=True) if not packed]
        self.data = Resident((arrays, numbers, tables))
        self.cells = self._cells = sum(array.size for array in arrays)
        if self._finite:
            self._states = all_states([slot.unknown for slot in self._finite], self._cells)
            tables.append(self._states)
            self._keep(np.ones(len(self._states), bool))
        found = for_large_jobs() if self.cells >= _DEVICE_FROM else ()
        self.devices: Devices = found if found and is_wide(found) else ()

    def _outputs(self, group: list[Addend]) -> list[Term]:
        """Addends with the same rows, over inputs of their own. What the data alone decide is computed here, once."""
        study, positions = group[0].study, group[0].positions
        terms = [addend.term if addend.times == 1 else ops.mul(addend.times, addend.term) for addend in group]
        if study is None:
            return terms
        inner = walk(terms, is_of_data)
        known = list(dict.fromkeys(arg for term in inner for arg in term.args if arg.varies == ROW))
        replaced = {}
        for term, values in zip(known, on_rows(known, study.data, positions), strict=True):
            replaced[term] = Datum(str(len(self._inputs)), term.shape, term.dtype, "computed")()
            self._inputs[replaced[term]] = None, values
        for leaf in inner:
            if isinstance(leaf.op, Coordinate) and leaf.op.per_row:
                rows = self._slot_of[leaf].rows
                replaced[leaf] = Coordinate("", leaf.shape, FLOAT, len(self._inputs), True)()
                if not len(rows):
                    self._inputs[replaced[leaf]] = None, np.zeros((len(positions), *leaf.shape))
                elif np.array_equal(rows, positions):
                    self._inputs[replaced[leaf]] = self._window(leaf), None
                else:
                    self._inputs[replaced[leaf]] = (
                        self._window(leaf)._replace(is_spread=True),
                        _nearest(rows, positions),
                    )
        return rebuild(terms, replaced)

    def _window(self, leaf: Term) -> VectorSlice:
        assert isinstance(leaf.op, Coordinate)
        slot = self._slot_of[leaf]
        start = self._finite[slot] if leaf.op.aspect == "state" else self.spans[slot].start
        return VectorSlice(ASPECTS.index(leaf.op.aspect), start, (len(slot.rows), *leaf.shape))

    @cached_property
    def is_flat_scale(self) -> np.ndarray:
        """Which flat coordinates are logs. The others give a value of zero at zero."""
        found = np.zeros(self.size, bool)
        for slot, span in self.spans.items():
            if slot.unknown.is_improper and not slot.study and slot.unknown.value.size == slot.size:
                inputs = self.coordinates(np.zeros((1, self.size)), with_states=False)
                found[span] = evaluate([slot.unknown.value], inputs)[0].ravel() != 0
        return found

    def prune(self, positions: np.ndarray) -> bool:
        """Sum over just the states that matter at these positions, or did at earlier ones. Whether any were missing."""
        if not self._finite or len(self._states) * self._cells <= _MOST_CELLS_UNPRUNED:
            return False
        before = self._is_kept
        self._keep(np.ones(len(self._states), bool))
        logs = self.alternatives(positions)
        logs = log_softmax(logs[np.isfinite(logs.max(axis=1))], axis=1)
        is_missing = bool(np.exp(logs[:, ~before]).sum(axis=1).max(initial=0) > _MOST_MISSED)
        matters = logs.max(axis=0, initial=-np.inf) > -_NEGLIGIBLE_STATE
        self._keep(matters if before.all() else before | (matters & is_missing))
        return is_missing

    def _keep(self, is_kept: np.ndarray) -> None:
        arrays, numbers, tables = self.data.arrays
        self._is_kept, self.cells = is_kept, self._cells * int(is_kept.sum())
        self.data = Resident((arrays, numbers, [*tables[:-1], self._states[is_kept]]))

    def coordinates(
        self, positions: np.ndarray, rows: np.ndarray | None = None, with_states: bool = True
    ) -> dict[Term, np.ndarray]:
        """The values of the parameters' leaves for a batch of positions, or of all leaves in some rows for one."""
        found = {}
        for slot in self.slots:
            if slot.study is None or (rows is not None and positions.shape[1] == self.size):
                for aspect, vectors in zip(ASPECTS, (positions, *self.settings[:, None]), strict=False):
                    batch = vectors[:, self.spans[slot]].reshape(
                        len(vectors) * len(slot.rows), *slot.unknown.leaf.shape
                    )
                    found[slot.unknown.aspect(aspect)] = batch if slot.study is None else _spread(batch, slot, rows)
        if self._finite and with_states:
            noise, step = positions[:, self.spans[next(iter(self._finite))].start], 1 + (1 << 22) // len(self._states)
            parts = [slice(start, start + step) for start in range(0, len(positions), step)]
            chosen = np.concatenate([picked(self.alternatives(positions[part]), noise[part]) for part in parts])
            states = self._states[self._is_kept][chosen]
            for slot, start in self._finite.items():
                leaf = slot.unknown.aspect("state")
                found[leaf] = states[:, start : start + slot.size].reshape(-1, *leaf.shape)
        return found


def _nearest(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each wanted row's place among the rows. One that is not there does not read what it gets."""
    return np.minimum(np.searchsorted(rows, wanted), len(rows) - 1)


def _spread(batch: np.ndarray, slot: Slot, rows: Any) -> np.ndarray:
    return batch[_nearest(slot.rows, rows)] if len(batch) else np.zeros((1, *batch.shape[1:]))


def _refuse_python(outputs: list[Term]) -> None:
    for term in walk(outputs):
        if term.op.calls_python:
            name = getattr(getattr(term.op, "chance", term.op), "name", type(term.op).__name__)
            names = dict.fromkeys(leaf.op.name for leaf in leaves([term], Coordinate) if leaf.op.name)  # type: ignore[attr-defined]
            raise ButforError(
                f"`{name}` has no gradient, and `fit` needs one with respect to {listing(names) or 'its inputs'}.",
                "Write it with `math` or `jax.numpy`, or let it read only observed columns.",
            )
