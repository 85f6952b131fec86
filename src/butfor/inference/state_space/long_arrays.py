"""Terms over many steps, computed as one program in place of one long array after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import INT, Op, Shape, Term, constant, substitute, walk
from butfor.inference.state_space.forward_backward import FirstRow, Messages, Pass
from butfor.inference.state_space.scaled_passes import scaled_forms
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.backend.devices import Resident
from butfor.utils.backend.jit import JAX, Compiled
from butfor.utils.workers import remembered

# Numbers in an array, from which fusing what lies between the loops repays its compilation: at once, or when reused.
_COMPILED_FROM, _REUSED_FROM = 1 << 19, 1 << 14


@dataclass(frozen=True)
class Times(Op):
    """0, 1, 2, ... It is no constant, so that long arrays are not computed and hashed one by one until `folded`."""

    length: int

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length,), INT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return backend.xp.arange(self.length)[None]


def function_of(roots: Sequence[Term], inputs: Sequence[Term]) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """From a batch of each input to one of each root."""
    (program, constants), terms = lay_out(roots, inputs), walk(roots)
    least = _REUSED_FROM if inputs else _COMPILED_FROM
    is_long = any(isinstance(term.op, Pass) and term.size >= least for term in terms)
    if not is_long or any(term.op.calls_python for term in terms):
        return lambda arrays: program.run(NUMPY, arrays, constants)
    resident = Resident(constants)
    if not (forms := scaled_forms(terms, roots)):
        return lambda arrays: _compiled(program)(arrays, resident)
    firsts = [FirstRow()(term) for term in forms if isinstance(term.op, Messages)]
    quick, numbers = lay_out([*roots, *firsts], inputs, lambda term: forms.get(term, term.op))
    scaled, held = _compiled(quick), Resident(numbers)

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        found = scaled(arrays, held)
        is_lost = any(np.isnan(first).any() for first in found[len(roots) :])
        return _compiled(program)(arrays, resident) if is_lost else found[: len(roots)]  # type: ignore[no-any-return]

    return run


def folded(roots: Sequence[Term]) -> list[Term]:
    """The same terms, with all that varies with nothing as constants."""
    read = [*roots, *(arg for term in walk(roots, lambda term: not term.varies) for arg in term.args)]
    fixed = [term for term in dict.fromkeys(read) if not term.varies and term.value is None]
    values = zip(fixed, function_of(fixed, [])([]), strict=True)
    return substitute(roots, {term: constant(np.asarray(value, term.dtype)[0]) for term, value in values})


@remembered
def _compiled(program: Program) -> Compiled:
    return Compiled(functools.partial(program.run, JAX))
