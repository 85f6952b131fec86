"""Many steps as one operation, whose compiled form does not depend on their number."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.bundles import BundleSlice, Loop
from butfor.core.terms.layout import Concatenate, flatten
from butfor.core.terms.overflow import LARGEST
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import FLOAT, Shape, Term, rebuild, walk
from butfor.modeling.dynamics.bodies import Body, compiled
from butfor.modeling.dynamics.scheme import as_rows
from butfor.modeling.dynamics.step import Step
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.workers import aside, remembered

_BRIEF = 1 << 17  # operations, which are done sooner than another thread could be woken for them


@dataclass(frozen=True)
class Scan(Loop):
    """Column t + 1 holds what step t records. Column 0 starts the states' paths, and the totals come last."""

    step: Step
    length: int
    largest: int = LARGEST  # of the whole numbers in its paths
    assumed: tuple[int, ...] = ()
    name = "steps"

    @property
    def shapes(self) -> tuple[Shape, ...]:  # type: ignore[override]
        return tuple(record.shape for record in self.step.records)

    @property
    def columns(self) -> int:  # type: ignore[override]
        return self.length + 1 + len(self.step.totals)

    @property
    def body(self) -> Sequence[Term]:
        return *self.step.following, *self.step.records

    @functools.cached_property
    def calls_python(self) -> bool:  # type: ignore[override]
        return any(op.calls_python for op, _ in self._program[0].instructions)

    def only(self, paths: Sequence[int]) -> Scan:
        records, starts = (tuple(items[path] for path in paths) for items in (self.step.records, self.step.starts))
        return replace(self, step=replace(self.step, records=records, starts=starts))  # type: ignore[arg-type]

    def path(self, record: int, loop: Term) -> Term:
        term, skipped = self.step.records[record], int(self.step.starts[record] is None)
        shape = (self.length + 1 - skipped, *term.shape)
        return BundleSlice(record, self.first_row(record), shape, term.dtype, skipped)(loop)

    def totals(self, first: int, count: int, loop: Term) -> Term:
        return BundleSlice(None, 0, (count,), FLOAT, self.length + 1 + first)(loop)

    def idle(self) -> Sequence[int]:
        step, read = self.step, set(walk(self.body))
        return [at for at, one in enumerate(step.sources, len(step.carried) + len(step.inputs)) if one not in read]

    def passed_on(self, path: int | None, passes: Callable[[Term], bool]) -> Sequence[int]:
        step, found = self.step, set[Term]()
        waiting = [step.carried[total] for total in step.totals] if path is None else [step.records[path]]
        waiting += [] if path is None or (start := step.starts[path]) is None else [step.carried[start]]
        while waiting:
            found.update(new := walk(waiting, lambda term: term in found or not passes(term)))
            waiting = [step.following[step.carried.index(term)] for term in new if term in step.carried]
        return [at for at, term in enumerate([*step.carried, *step.inputs, *step.sources]) if term in found]

    def unrolled(self, args: Sequence[Term], keeps_noise: bool) -> Callable[[BundleSlice], Term]:
        step = self.step
        start, inputs, noise = step.arguments(args)
        moments = list(step.moments(start, inputs, self.length, noise if keeps_noise else ()))

        def read(part: BundleSlice) -> Term:
            if part.path is not None:
                return step.path(part.path, start, moments)
            totals = step.totals[part.start - self.length - 1 :][: part.shape[0]]
            return Concatenate()(*rebuild([step.following[total] for total in totals], moments[-1]))

        return read

    @functools.cached_property
    def _program(self) -> tuple[Program, list[np.ndarray]]:
        """From the time, the carried values, the step's noise and the inputs, to its results."""
        step = self.step
        return lay_out([*step.following, *step.records], [step.time, *step.carried, *step.sources, *step.inputs])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        step, units = self.step, max(array.shape[0] for array in arrays)
        program, constants = self._program
        if self.calls_python or not backend.compiles_loops:
            return self._eagerly(arrays, units)
        form = (
            program,
            tuple(term.dtype for term in step.carried),
            step.starts,
            step.totals,
            len(step.inputs),
            self.length,
        )
        constants = [value[..., None] for value in constants]
        if backend.compiled:
            return jnp.moveaxis(_scan(*form, [jnp.moveaxis(array, 0, -1) for array in arrays], constants), -1, 0)
        padding = (1 << max(units - 1, 63).bit_length()) - units  # few lengths, so few compilations
        columns = [np.moveaxis(array, 0, -1) for array in arrays]
        if padding:
            columns = [
                np.concatenate([a, a[..., -1:].repeat(padding, -1)], -1) if a.shape[-1] > 1 else a for a in columns
            ]
        run = _compiled(*form)
        is_brief = units * self.length * len(program.instructions) * self.infer()[0][0] < _BRIEF
        return np.moveaxis(run(columns, constants) if is_brief else aside(run, columns, constants), -1, 0)[:units]

    def _eagerly(self, arrays: Sequence[np.ndarray], units: int) -> np.ndarray:
        step, (program, constants) = self.step, self._program
        carried, inputs, noise = step.arguments(arrays)
        saved = np.zeros((units, *self.infer()[0]), order="F")

        def save(record: int, column: int, value: np.ndarray) -> None:
            row = self.first_row(record)
            saved[:, row : row + step.records[record].size, column] = flatten(value)

        for record, first in enumerate(step.starts):
            if first is not None:
                save(record, 0, carried[first])
        for time in range(self.length):
            results = program.run(
                NUMPY, [np.array([time]), *carried, *(own[:, time] for own in noise), *inputs], constants
            )
            carried = results[: len(carried)]
            for record, value in enumerate(results[len(carried) :]):
                save(record, time + 1, value)
        for column, total in enumerate(step.totals, self.length + 1):
            saved[:, 0, column] = carried[total]
        return saved


def _scan(
    program: Program,
    dtypes: tuple[np.dtype, ...],
    starts: tuple[int | None, ...],
    totals: tuple[int, ...],
    shared: int,
    length: int,
    arrays: list[Array],
    constants: list[Array],
) -> Array:
    """The loop, for a batch along the last axis."""
    units, others = max(array.shape[-1] for array in arrays), [*arrays[len(dtypes) :][:shared], *constants]
    body = Body(program, tuple(range(len(others))))

    def filled(values: Sequence[Array]) -> list[Array]:
        return [jnp.broadcast_to(v, (*v.shape[:-1], units)).astype(d) for v, d in zip(values, dtypes, strict=False)]

    def advance(carried: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body.run([now[0][None], *carried, *now[1:]], others)
        return filled(results), results[len(dtypes) :]

    first = filled(arrays)
    last, records = jax.lax.scan(advance, first, [jnp.arange(length), *arrays[len(dtypes) + shared :]])
    paths = []
    for record, start in zip(records, starts, strict=True):
        head = as_rows([jnp.zeros(record.shape[1:]) if start is None else first[start]], units)
        paths.append(jnp.concatenate([head[:, None], jnp.swapaxes(record.reshape(length, -1, units), 0, 1)], axis=1))
    saved = jnp.concatenate(paths or [jnp.zeros((1, length + 1, units))])
    ends = as_rows([last[total] for total in totals], units)
    return jnp.concatenate([saved, jnp.broadcast_to(ends, (len(saved), *ends.shape))], axis=1)


@remembered
def _compiled(*form: object) -> Callable[..., Array]:
    return compiled(functools.partial(_scan, *form))  # type: ignore[arg-type]
