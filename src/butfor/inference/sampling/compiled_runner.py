"""Running a program on noise compiled, with the noise made where the program runs.

What needs Python, such as a Beta's quantile, runs on the host in stages of its own. The loops before and after it, and
all that it does not read, are compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.core.terms.bundles import Bundle
from butfor.core.terms.noise_terms import cut
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import Shape, Term, walk
from butfor.inference.execution import sobol
from butfor.inference.execution.tiles import MOST_COMPILED_STEPS
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.workers import in_parallel, remembered

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices

Finish = Callable[[Backend, list[Array]], Any]  # of one replicate's results; equal ones share compiled code
_STEPS_PER_SOURCE = 15
_MOST_STAGES = 6
_UNITS_ON_HOST = 1 << 15  # for each core at a time


@dataclass(frozen=True)
class Stage:
    """A program of some noise, and of values that earlier stages carry to it."""

    program: Program
    sources: tuple[tuple[int, int, Shape], ...]  # the rows of the net that each takes

    def run(self, backend: Backend, net: Array, seeds: Array, carried: list[Array], constants: Any) -> list[Array]:
        # Each source is made by itself: XLA would make a whole matrix again for each row that is taken from it.
        noise = [
            cut(sobol.normal(backend, net[low:high], seeds[:, low:high]), [shape])[0]
            for low, high, shape in self.sources
        ]
        count = seeds.shape[2] * net.shape[1]
        results = self.program.run(backend, [*noise, *carried], constants)
        return [backend.xp.broadcast_to(result, (count, *result.shape[1:])) for result in results]


@dataclass
class _Planned:
    stage: Stage
    constants: Any
    is_compiled: bool
    reads: list[Term]
    gives: Sequence[Term]


class Staged:
    def __init__(self, terms: Sequence[Term], sources: Sequence[Term]) -> None:
        ends = np.cumsum([source.size for source in sources]).tolist()
        spans = {source: (end - source.size, end, source.shape) for source, end in zip(sources, ends, strict=True)}
        self.dimensions = sum(source.size for source in sources)
        levels = _levels(terms, spans)
        last = max(levels.values(), default=0) | 1
        self.stages: list[_Planned] = []
        wanted = list(terms)
        for level in range(last, -1, -1) if last < _MOST_STAGES else ():
            gives = terms if level == last else [term for term in dict.fromkeys(wanted) if levels.get(term) == level]
            if gives:
                earlier = {term for term, own in levels.items() if own < level}
                inner = walk(gives, earlier.__contains__)
                touched = dict.fromkeys([*gives, *(arg for term in inner for arg in term.args)])
                reads, noise = [term for term in touched if term in earlier], [t for t in inner if t in spans]
                program, constants = lay_out(gives, [*noise, *reads])
                stage = Stage(program, tuple(spans[source] for source in noise))
                self.stages.insert(0, _Planned(stage, constants, bool(level % 2), reads, gives))
                wanted += reads

    @property
    def can_compile(self) -> bool:
        compiled = [planned.stage for planned in self.stages if planned.is_compiled]
        steps = sum(len(stage.program.instructions) + _STEPS_PER_SOURCE * len(stage.sources) for stage in compiled)
        return bool(compiled) and steps <= MOST_COMPILED_STEPS

    def run(self, points: int, seeds: np.ndarray, finish: Finish, devices: Devices) -> Any:
        """What `finish` makes of each replicate, as arrays with a leading axis for those."""
        from butfor.utils.backend.devices import Resident

        net = sobol.net(self.dimensions, points)
        known: dict[Term, np.ndarray] = {}
        for planned in self.stages:
            carried, is_last = [known[term] for term in planned.reads], planned is self.stages[-1]
            if planned.is_compiled:
                if isinstance(planned.constants, list):
                    planned.constants = Resident(planned.constants)
                run = _compiled(planned.stage, finish if is_last else None)
                results = run(net, seeds, carried, planned.constants, devices=devices)
            else:
                results = _on_host(planned, net, seeds, carried)
            if not is_last:
                known.update(zip(planned.gives, results, strict=True))
        return results


@remembered
def _compiled(stage: Stage, finish: Finish | None) -> Any:
    import jax

    from butfor.utils.backend.jit import FORWARD, Compiled

    def run(net: Array, seeds: Array, carried: list[Array], constants: list[Array]) -> Any:
        results = stage.run(FORWARD, net, seeds, carried, constants)
        if finish is None:
            return results
        by_replicate = [result.reshape(seeds.shape[2], net.shape[1], *result.shape[1:]) for result in results]
        return jax.vmap(lambda own: finish(FORWARD, own))(by_replicate)

    return Compiled(run, in_axes=(None, 2, 0, None))


def _levels(terms: Sequence[Term], sources: Any) -> dict[Term, int]:
    """The stage of each operation that Python's results rest on. Even ones are the host's."""
    levels: dict[Term, int] = {}
    for term in walk(term for term in walk(terms) if term.op.calls_python):
        if term.value is None and term not in sources:
            level = max((levels.get(arg, 0) for arg in term.args), default=0)
            if term.op.calls_python:
                level += level % 2
            elif isinstance(term.op, Bundle):
                level |= 1
            levels[term] = level
    return levels


def _on_host(planned: _Planned, net: np.ndarray, seeds: np.ndarray, carried: list[np.ndarray]) -> list[np.ndarray]:
    points = net.shape[1]
    step = max(_UNITS_ON_HOST // points, 1)

    def run(first: int) -> list[np.ndarray]:
        own = [array[first * points : (first + step) * points] for array in carried]
        return planned.stage.run(NUMPY, net, seeds[:, :, first : first + step], own, planned.constants)

    return [np.concatenate(parts) for parts in zip(*in_parallel(run, range(0, seeds.shape[2], step)), strict=True)]
