"""The body of a loop: a program of the current state and time, with everything else taken out as arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from butfor.core.terms.loop_invariants import separate
from butfor.core.terms.program import Program
from butfor.core.terms.term import Term
from butfor.utils.backend import Array
from butfor.utils.backend.jit import JAX, Compiled

_COMPILER_OPTIONS = {  # they halve the time to compile a loop
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
}


@dataclass(frozen=True)
class Body:
    """A program whose inputs are the present values, followed by some of its loop's arguments."""

    program: Program
    slots: tuple[int, ...]

    def run(self, present: Sequence[Array], arguments: Sequence[Array] | dict[int, Array]) -> list[Array]:
        """Compute a batch that lies along the last axis, where an argument that all units share has length 1."""
        return along_last_axis(self._of_one_unit, [*present, *(arguments[slot] for slot in self.slots)])

    def _of_one_unit(self, *values: Array) -> list[Array]:
        return [jax.numpy.asarray(result)[0] for result in self.program.run(JAX, [value[None] for value in values], [])]


def along_last_axis(one_unit: Callable[..., Any], arrays: Sequence[Array]) -> Any:
    """Map a function over the units, which share any array whose last axis is shorter than the others'."""
    units = max(array.shape[-1] for array in arrays)
    axes = [-1 if array.shape[-1] == units else None for array in arrays]
    values = [array if axis else array[..., 0] for array, axis in zip(arrays, axes, strict=True)]
    return jax.vmap(one_unit, axes, -1)(*values)


class Arguments:
    """Collects the arguments of a loop's bodies."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.personal: list[bool] = []  # whether each unit gets a copy, so that a constant compiles as a draw does

    def add(self, term: Term, personal: bool) -> int:
        self.terms.append(term)
        self.personal.append(personal)
        return len(self.terms) - 1

    def body(self, outputs: Sequence[Term], present: Sequence[Term]) -> Body:
        program, arguments = separate(outputs, present)
        slots = [self.add(term, term.value is None and not term.shape) for term in arguments]
        return Body(program, tuple(slots))


def compiled(function: Callable[..., Array]) -> Compiled:
    return Compiled(function, _COMPILER_OPTIONS)
