"""Terms laid out as a list of instructions, with their constants taken out as arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from butfor.core.terms.bundles import one_at_a_time
from butfor.core.terms.term import Op, Term, walk
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.workers import checkpoint

_LONG, _NUMBERS_AT_ONCE = 1 << 10, 1 << 22  # a batch of arrays that are so long is computed in pieces


@dataclass(frozen=True)
class Program:
    """What to compute, whatever the constants are: equal programs share their compiled code.

    Registers hold the inputs, then the constants, then the result of each instruction.
    """

    instructions: tuple[tuple[Op, tuple[int, ...]], ...]
    outputs: tuple[int, ...]

    @cached_property
    def _last_use(self) -> dict[int, int]:
        last = {source: step for step, (_, sources) in enumerate(self.instructions) for source in sources}
        return last | dict.fromkeys(self.outputs, -1)

    def run(self, backend: Backend, inputs: Sequence[Array], constants: Sequence[Array]) -> list[Array]:
        registers = [*inputs, *[value[None] for value in constants]]
        last_use = self._last_use
        with np.errstate(all="ignore"):
            for step, (op, sources) in enumerate(self.instructions):
                if not step % 64:
                    checkpoint()
                registers.append(op.evaluate(backend, *[registers[source] for source in sources]))
                for source in sources:
                    if last_use[source] == step:
                        registers[source] = None
        return [registers[output] for output in self.outputs]


def lay_out(
    outputs: Sequence[Term], inputs: Sequence[Term], op_of: Callable[[Term], Op] = operator.attrgetter("op")
) -> tuple[Program, list[np.ndarray]]:
    """The program that computes the outputs from the inputs, and its constants."""
    register = {term: position for position, term in enumerate(inputs)}
    steps = one_at_a_time([term for term in walk(outputs, register.__contains__) if term.value is None])
    constants: list[np.ndarray] = []
    arrays: dict[Term, int] = {}

    def slot(term: Term) -> int:
        # Each use of a number has a slot of its own, or two values that happen to agree would change the program.
        if term.shape and term in arrays:
            return arrays[term]
        constants.append(term.fixed)
        arrays[term] = len(inputs) + len(constants) - 1
        return arrays[term]

    def slots(terms: Iterable[Term]) -> list[int | Term]:
        return [term if term.value is None else slot(term) for term in terms]

    *sources, results = [*(slots(term.args) for term in steps), slots(outputs)]
    register.update({term: len(inputs) + len(constants) + position for position, term in enumerate(steps)})

    def numbered(items: list[int | Term]) -> tuple[int, ...]:
        return tuple([register[item] if isinstance(item, Term) else item for item in items])

    instructions = tuple((op_of(term), numbered(items)) for term, items in zip(steps, sources, strict=True))
    return Program(instructions, numbered(results)), constants


def evaluate(outputs: Sequence[Term], inputs: Mapping[Term, np.ndarray], backend: Backend = NUMPY) -> list[np.ndarray]:
    """Compute a batch with NumPy. Every result has the batch's full length."""
    program, constants = lay_out(outputs, list(inputs))
    length = max((len(batch) for batch in inputs.values()), default=1)
    widest = max((term.size for term in walk(outputs, inputs.__contains__) if term.value is None), default=1)
    step = length if widest < _LONG else 1 << max((_NUMBERS_AT_ONCE // widest).bit_length() - 1, 0)
    if step < length:
        pieces = [
            evaluate(
                outputs, {term: own[at : at + step] if len(own) > 1 else own for term, own in inputs.items()}, backend
            )
            for at in range(0, length, step)
        ]
        return [np.concatenate(own) for own in zip(*pieces, strict=True)]
    results = program.run(backend, list(inputs.values()), constants)
    return [np.broadcast_to(result, (length, *term.shape)) for term, result in zip(outputs, results, strict=True)]
