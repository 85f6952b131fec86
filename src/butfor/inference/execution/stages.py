"""A program as stages, each of which makes its own noise where it runs.

What needs Python, such as a Beta's quantile, can run on the host in stages of its own. The loops before and after it,
and all that it does not read, are then compiled.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from butfor.core.terms.bundles import Bundle
from butfor.core.terms.noise_terms import cut
from butfor.core.terms.program import Program
from butfor.core.terms.term import Shape, Term, walk
from butfor.inference.execution import sobol
from butfor.inference.execution.batch_axes import laid_out
from butfor.utils.backend import Array, Backend

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Resident

Source = tuple[int, int, Shape]  # the rows of the net that a noise takes, and its shape
_MOST_STAGES = 6  # each is a round trip to the device
_SLAB = 1 << 17  # numbers of noise that NumPy makes at once: they fit its cache


@dataclass(frozen=True)
class Code:
    """A program of cells and parameters, then some noise, then what earlier stages carry to it."""

    program: Program
    sources: tuple[Source, ...]

    def run(
        self,
        backend: Backend,
        known: list[Array],
        net: Array,
        seeds: Array,
        carried: list[Array],
        constants: Any,
        compiles_noise: bool = False,
    ) -> list[Array]:
        """`seeds` has the axes (2, dimensions, draws, rows, replicates)."""
        axes, noise = (*seeds.shape[2:4], seeds.shape[4] * net.shape[1]), []
        # XLA would make a whole slab again for each source that is taken from it.
        for slab in _slabs(self.sources, 0 if backend.compiled else _SLAB // math.prod(axes)):
            low, high, shapes = slab[0][0], slab[-1][1], [shape for _, _, shape in slab]
            is_long = compiles_noise and (high - low) * math.prod(axes) > _SLAB
            make = sobol.compiled_normal() if is_long else functools.partial(sobol.normal, backend)
            normal = make(net[low:high], seeds[:, low:high].reshape(2, high - low, -1, 1))
            noise += [backend.once(own.reshape(*axes, *own.shape[1:])) for own in cut(normal, shapes)]
        return self.program.run(backend, [*known, *noise, *carried], constants)


def _slabs(sources: Sequence[Source], dimensions: int) -> Iterator[Sequence[Source]]:
    """Runs of adjacent sources, each of at most so many dimensions or else of one source."""
    start = 0
    for end in range(1, len(sources) + 1):
        if (
            end == len(sources)
            or sources[end][0] != sources[end - 1][1]
            or sources[end][1] - sources[start][0] > dimensions
        ):
            yield sources[start:end]
            start = end


@dataclass(frozen=True, eq=False)
class Stage:
    code: Code
    constants: list[Any]
    can_compile: bool
    reads: tuple[int, ...] = ()  # among the results of all earlier stages

    @cached_property
    def resident(self) -> Resident:
        from butfor.utils.backend.devices import Resident

        return Resident(self.constants)


def in_one_stage(terms: Sequence[Term], known: Sequence[Term], sources: Sequence[Term], can_compile: bool) -> Stage:
    program, constants = laid_out(terms, [*known, *sources])
    return Stage(Code(program, tuple(_spans(sources).values())), constants, can_compile)


def in_stages(terms: Sequence[Term], known: Sequence[Term], sources: Sequence[Term]) -> list[Stage]:
    """The last is compiled. There are none if there would be too many."""
    spans = _spans(sources)
    inputs = {*known, *sources}
    levels = _levels(terms, inputs)
    last = max(levels.values(), default=0) | 1
    plan: list[tuple[int, Sequence[Term], list[Term], list[Term]]] = []
    wanted = list(terms)
    for level in range(last, -1, -1) if last < _MOST_STAGES else ():
        gives = terms if level == last else [term for term in dict.fromkeys(wanted) if levels.get(term) == level]
        if gives:
            earlier = {term for term, own in levels.items() if own < level}
            inner = walk(gives, (earlier | inputs).__contains__)
            touched = dict.fromkeys([*gives, *(arg for term in inner for arg in term.args)])
            reads = [term for term in touched if term in earlier]
            plan.insert(0, (level, gives, reads, [source for source in sources if source in touched]))
            wanted += reads
    results = [term for _, gives, _, _ in plan for term in gives]
    stages = []
    for level, gives, reads, noise in plan:
        program, constants = laid_out(gives, [*known, *noise, *reads])
        code = Code(program, tuple(spans[source] for source in noise))
        stages.append(Stage(code, constants, bool(level % 2), tuple(map(results.index, reads))))
    return stages


def _spans(sources: Sequence[Term]) -> dict[Term, Source]:
    spans, low = {}, 0
    for source in sources:
        spans[source] = low, (low := low + source.size), source.shape
    return spans


def _levels(terms: Sequence[Term], inputs: Collection[Term]) -> dict[Term, int]:
    """The stage of each operation that Python's results rest on. Even ones are the host's."""
    levels: dict[Term, int] = {}
    for term in walk([term for term in walk(terms, inputs.__contains__) if term.op.calls_python], inputs.__contains__):
        if term.value is None:
            level = max((levels.get(arg, 0) for arg in term.args), default=0)
            if term.op.calls_python:
                level += level % 2
            elif isinstance(term.op, Bundle):
                level |= 1
            levels[term] = level
    return levels
