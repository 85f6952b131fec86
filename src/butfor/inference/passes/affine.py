"""Terms that are affine in some normal draws: which draws those are, and the terms' offsets and slopes in them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Concatenate, Movement, broadcast, reshape, stack, take
from butfor.core.terms.noise_terms import Noise, cut, standard_normal
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import FLOAT, Op, Shape, Term, constant, rebuild, walk
from butfor.inference.abduction.discrete import is_small_draw
from butfor.utils.backend import Array, Backend

NoiseMask = Callable[..., int]  # a bit for each noise that some terms rest on
_FEW_DRAWS = 8  # whose slopes are written out as terms, which compile and simplify as any others do
_MOST_SLOPES = 1 << 24  # that are constant: 128 MB
_MOST_VARYING_SLOPES = 1 << 12  # that are computed again for each draw of the parameters, each row or each sample
_MOST_FOR_A_SAMPLE = 64  # numbers in one step of that, past which the samples that it saves would cost less
_NUMBERS_AT_ONCE = 1 << 22  # in one array, while the slopes are computed


def _linear_in(term: Term) -> Sequence[int]:
    """The positions of the arguments that the term is linear in: in all together, or for a product in either."""
    op = term.op
    if term.dtype != FLOAT:
        return ()
    if op in (ops.add, ops.sub, ops.neg, ops.mul) or isinstance(op, Movement | Concatenate | RunningSum | Contract):
        return range(len(term.args))
    if op is ops.where or op is ops.scale:
        return range(1, len(term.args))
    return (0,) if op is ops.div or isinstance(op, Lookup) or (isinstance(op, Reduce) and op.name == "sum") else ()


def _is_product(term: Term) -> bool:
    return term.op is ops.mul or isinstance(term.op, Contract)


def _is_normal(term: Term) -> bool:
    return term.op == standard_normal and type(term.args[0].op) is Noise


def rests_on_continuous_noise(roots: Iterable[Term], apart_from: Collection[Term] = ()) -> bool:
    """Whether the terms will differ in every sample, as opposed to taking a few values for each row and draw."""
    terms = walk(roots, lambda term: is_known(term) or is_small_draw(term) or term in apart_from)
    return any(not term.args for term in terms)


def affine_noise(roots: Sequence[Term], mask: NoiseMask, held: int) -> int:
    """The normal noise, outside the mask `held`, that all the roots are affine in once all other noise is known."""
    terms = walk(roots, lambda term: _is_normal(term) or not mask(term) & ~held)
    for term in terms:
        linear = _linear_in(term)
        held |= mask(term) if not term.args else mask(*(arg for at, arg in enumerate(term.args) if at not in linear))
    for term in filter(_is_product, terms):
        left, right = (mask(arg) & ~held for arg in term.args)
        held |= min(left, right, key=int.bit_count) if left and right else 0
    return mask(*roots) & ~held


class Affine:
    """Roots that are affine in the normal draws of the mask `noise`."""

    def __init__(self, roots: Sequence[Term], mask: NoiseMask, noise: int) -> None:
        self.roots, self._is_still = roots, lambda term: not mask(term) & noise
        self._steps = walk(roots, lambda term: _is_normal(term) or self._is_still(term))
        read = dict.fromkeys([*roots, *(arg for term in self._steps for arg in term.args)])
        self.draws = [term for term in read if _is_normal(term) and not self._is_still(term)]
        self._still = {term: term for term in read if self._is_still(term)}

    @cached_property
    def offsets(self) -> list[Term]:
        return self.at_zero(self.roots)

    def at_zero(self, terms: Sequence[Term]) -> list[Term]:
        return rebuild(terms, self._still | {draw: _filled(draw, 0.0) for draw in self.draws})

    @cached_property
    def _linear_parts(self) -> list[Term]:
        """With the offsets left out, so that no large one swallows a slope's digits."""
        parts = {draw: draw for draw in self.draws}
        for term in self._steps:
            added = () if _is_product(term) else _linear_in(term)
            args = [parts.get(arg, _filled(arg, 0.0) if at in added else arg) for at, arg in enumerate(term.args)]
            parts[term] = term.op(*args)
        return [parts.get(root, _filled(root, 0.0)) for root in self.roots]

    @cached_property
    def _is_elementwise(self) -> bool:
        """Whether each element of a root reads at most one element of each draw."""
        return not any(draw.shape for draw in self.draws) or all(isinstance(t.op, ops.Elementwise) for t in self._steps)

    def _along(self, draw: Term) -> list[Term]:
        ones = {own: _filled(own, float(own is draw)) for own in self.draws}
        return rebuild(self._linear_parts, self._still | ones)

    @cached_property
    def copies(self) -> int:
        """Arrays whose elements never meet are so many separate systems, each of which is small."""
        shapes = {term.shape for term in (*self.roots, *self.draws)}
        return self.roots[0].size if len(shapes) == 1 and len(self.draws) <= _FEW_DRAWS and self._is_elementwise else 1

    def packed(self, terms: Sequence[Term]) -> Term:
        """Terms like the roots, or like the draws, with the axes (copies, elements)."""
        return reshape(
            stack(terms) if self.copies > 1 else Concatenate()(*terms),
            (self.copies, sum(t.size for t in terms) // self.copies),
        )

    def slopes(self) -> Term | None:
        """With the axes (copies, elements of the roots, elements of the draws). None if they are too many."""
        if len(self.draws) <= _FEW_DRAWS and (self.copies > 1 or not any(draw.shape for draw in self.draws)):
            return stack([self.packed(self._along(draw)) for draw in self.draws])
        whole = Concatenate()(*self._linear_parts)
        steps = walk([whole], lambda term: _is_normal(term) or self._is_still(term))
        read = dict.fromkeys(arg for term in steps for arg in term.args)
        coefficients = [term for term in read if self._is_still(term) and term.value is None]
        count = whole.size * sum(draw.size for draw in self.draws)
        if count > (_MOST_VARYING_SLOPES if coefficients else _MOST_SLOPES):
            return None
        widest = max((term.size for term in steps), default=1)
        if rests_on_continuous_noise(coefficients) and widest * count // whole.size > _MOST_FOR_A_SAMPLE:
            return None
        op = _Slopes(
            *lay_out([whole], [*self.draws, *coefficients]), tuple(d.shape for d in self.draws), whole.size, widest
        )
        return op(*coefficients) if coefficients else op.carry_out(())

    def covariance(self) -> Term | None:
        """Between each element of the first root and the same element of the last, which have one shape."""
        if self._is_elementwise and len(self.draws) <= _FEW_DRAWS:
            products = [ops.mul(slopes[0], slopes[-1]) for slopes in map(self._along, self.draws)]
            return ops.fold(ops.add, products, constant(0.0))
        if (slopes := self.slopes()) is None:
            return None
        size, places = self.roots[0].size, np.arange(slopes.size).reshape(slopes.shape[1:])
        first, last = take(slopes, places[:size]), take(slopes, places[-size:])
        return reshape(Contract("an", "an", "a")(first, last), self.roots[0].shape)


def _filled(like: Term, number: float) -> Term:
    return broadcast(constant(number), like.shape)


@dataclass(frozen=True, eq=False)
class _Slopes(Op):
    """`(*coefficients)`: the matrix of a linear program, which is run on every unit vector of its draws."""

    program: Program
    constants: list[np.ndarray]
    draws: tuple[Shape, ...]
    results: int
    widest: int
    calls_python = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (1, self.results, sum(map(math.prod, self.draws))), FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        units, count = max(map(len, arrays), default=1), self.infer()[0][2]
        slopes, step = np.empty((units * count, self.results)), max(_NUMBERS_AT_ONCE // max(self.widest, count), 1)
        for start in range(0, len(slopes), step):
            unit, element = np.divmod(np.arange(start, min(start + step, len(slopes))), count)
            vectors = cut(np.equal.outer(np.arange(count), element).astype(float), self.draws)
            coefficients = [array if len(array) == 1 else array[unit] for array in arrays]
            (slopes[start : start + step],) = self.program.run(backend, [*vectors, *coefficients], self.constants)
        return slopes.reshape(units, 1, count, self.results).swapaxes(2, 3)
