"""Terms that are affine in some normal draws: which draws those are, and the terms' offsets and slopes in them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum
from butfor.core.terms.bundles import BundleSlice, Loop
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Concatenate, Movement, broadcast, reshape, stack, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import Noise, NoiseAt, cut, standard_normal
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FLOAT, Op, Shape, Term, constant, rebuild, substitute, walk
from butfor.core.terms.vectorization import ForEach
from butfor.inference.abduction.discrete import is_small_draw
from butfor.utils.backend import Array, Backend

if TYPE_CHECKING:
    from butfor.modeling.dynamics.scan import Scan
    from butfor.modeling.dynamics.step import Step

NoiseMask = Callable[..., int]  # a bit for each noise that some terms rest on
_LINEAR_IN_THE_FIRST = (ops.div, standard_normal, NoiseAt(standard_normal))
_FEW_DRAWS = 8  # whose slopes are written out as terms, which compile and simplify as any others do
_MOST_SLOPES = 1 << 24  # that are constant: 128 MB
_MOST_VARYING_SLOPES = 1 << 12  # that are computed again for each draw of the parameters, each row or each sample
_MOST_FOR_A_SAMPLE = 64  # numbers in one step of that, past which the samples that it saves would cost less
_MOST_RUNS = 64  # of a loop, for slopes in its first state and the like: about as many as samples would take
_NUMBERS_AT_ONCE = 1 << 22  # in one array, while the slopes are computed


def linear_in(term: Term) -> Sequence[int]:
    """The positions of the arguments that the term is linear in: in all together, or for a product in either."""
    op = _inner(term.op)
    if term.dtype != FLOAT:
        return ()
    if op in (ops.add, ops.sub, ops.neg, ops.mul) or isinstance(op, Movement | Concatenate | RunningSum | Contract):
        return range(len(term.args))
    if op is ops.where or op is ops.scale:
        return range(1, len(term.args))
    if isinstance(op, Loop):
        return _LinearLoop.of(term).arguments
    if isinstance(op, BundleSlice):
        return (0,) if isinstance(term.args[0].op, Loop) and op.path in _LinearLoop.of(term.args[0]).records else ()
    is_sum = isinstance(op, Reduce) and op.name == "sum"
    return (0,) if op in _LINEAR_IN_THE_FIRST or isinstance(op, Lookup) or is_sum else op.linear_in


def _inner(op: Op) -> Op:
    return _inner(op.op) if isinstance(op, ForEach) else op


def _is_product(term: Term) -> bool:
    return term.op is ops.mul or isinstance(_inner(term.op), Contract)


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
        linear = linear_in(term)
        held |= mask(term) if not term.args else mask(*(arg for at, arg in enumerate(term.args) if at not in linear))
    for term in filter(_is_product, terms):
        left, right = (mask(arg) & ~held for arg in term.args)
        held |= min(left, right, key=int.bit_count) if left and right else 0
    return mask(*roots) & ~held


class Affine:
    """Roots that are affine in the normal draws of the mask `noise`."""

    def __init__(self, roots: Sequence[Term], mask: NoiseMask, noise: int) -> None:
        self.roots, self._mask, self._is_still = roots, mask, lambda term: not mask(term) & noise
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
    def linear_parts(self) -> list[Term]:
        """With the offsets left out, so that no large one swallows a slope's digits."""
        parts = {draw: draw for draw in self.draws}
        for term in self._steps:
            added = () if _is_product(term) else linear_in(term)
            args = [parts.get(arg, _filled(arg, 0.0) if at in added else arg) for at, arg in enumerate(term.args)]
            parts[term] = (_LinearLoop.of(term).homogeneous if isinstance(term.op, Loop) else term.op)(*args)
        return [parts.get(root, _filled(root, 0.0)) for root in self.roots]

    @cached_property
    def _is_elementwise(self) -> bool:
        """Whether each element of a root reads at most one element of each draw."""
        return not any(draw.shape for draw in self.draws) or all(isinstance(t.op, ops.Elementwise) for t in self._steps)

    def _along(self, draw: Term) -> list[Term]:
        ones = {own: _filled(own, float(own is draw)) for own in self.draws}
        return rebuild(self.linear_parts, self._still | ones)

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
        whole = Concatenate()(*self.linear_parts)
        steps = walk([whole], lambda term: _is_normal(term) or self._is_still(term))
        read = dict.fromkeys(arg for term in steps for arg in term.args)
        coefficients = [term for term in read if self._is_still(term) and term.value is None]
        count = whole.size * sum(draw.size for draw in self.draws)
        widest = max((term.size for term in (*steps, *coefficients)), default=1)
        if any(term.op.linear_in or isinstance(term.op, Loop) for term in steps):  # a column costs a run of the path
            is_cheap = count <= _MOST_RUNS * whole.size or (
                not coefficients and widest * count <= _MOST_SLOPES * whole.size
            )
        else:
            is_cheap = count <= (_MOST_VARYING_SLOPES if coefficients else _MOST_SLOPES)
        if not is_cheap:
            return None
        if rests_on_continuous_noise(coefficients) and widest * count // whole.size > _MOST_FOR_A_SAMPLE:
            return None
        op = _Slopes(
            *lay_out([whole], [*self.draws, *coefficients]), tuple(d.shape for d in self.draws), whole.size, widest
        )
        return op(*coefficients) if coefficients else op.carry_out(())

    def covariance(self) -> Term | None:
        """Between each element of the first root and the same element of the last, which have one shape."""
        mixed = self._mask(*(term for term in self._steps if not isinstance(term.op, ops.Elementwise)))
        apart = [draw for draw in self.draws if not draw.shape or not self._mask(draw) & mixed]
        if 0 < len(apart) <= _FEW_DRAWS or not self.draws:
            products = [ops.mul(slopes[0], slopes[-1]) for slopes in map(self._along, apart)]
            others = self._mask(*self.draws) & ~self._mask(*apart)
            rest = [Affine(self.roots, self._mask, others).covariance()] if others else []
            return None if None in rest else ops.fold(ops.add, [*products, *filter(None, rest)], constant(0.0))
        if (slopes := self.slopes()) is None:
            return None
        size, places = self.roots[0].size, np.arange(slopes.size).reshape(slopes.shape[1:])
        first, last = take(slopes, places[:size]), take(slopes, places[-size:])
        return reshape(Contract("an", "an", "a")(first, last), self.roots[0].shape)


class AffineStep:
    """Which terms of a step are affine in some of its values, and in the carried ones that those reach."""

    def __init__(self, step: Step, causes: Iterable[Term]) -> None:
        reached = step.reached(causes)
        self.varied = [one for one in (*step.carried, *step.inputs, *step.sources) if one in reached]
        # Each stands in as a normal draw. Whole numbers become the sign of one, in which nothing is affine.
        self._as_noise = {one: _as_noise(one, at) for at, one in enumerate(self.varied)}
        self._mask = Rewriter().noise_mask
        self._free = self._mask(*self._as_noise.values())
        following = dict(zip(step.carried, step.following, strict=True))
        self._spoilt = step.reached(one for one, new in following.items() if not self._is_plainly_affine(new))

    def _is_plainly_affine(self, term: Term) -> bool:
        (term,) = rebuild([term], dict(self._as_noise))
        return affine_noise([term], self._mask, ~self._free) == self._mask(term) & self._free

    def is_affine(self, term: Term) -> bool:
        return self._is_plainly_affine(term) and self._spoilt.isdisjoint(walk([term]))

    def linear_parts(self, terms: Sequence[Term]) -> list[Term]:
        affine = Affine(rebuild(terms, dict(self._as_noise)), self._mask, self._free)
        return substitute(affine.linear_parts, {draw: one for one, draw in self._as_noise.items()})

    def offsets(self, terms: Sequence[Term]) -> list[Term]:
        return substitute(terms, {one: _filled(one, 0.0) for one in self.varied if one.dtype == FLOAT})


def _as_noise(term: Term, number: int) -> Term:
    draw = standard_normal(Noise("a value of the step", term.shape, FLOAT, -1, (number,))())
    return draw if term.dtype == FLOAT else ops.cast(ops.lt(0, draw), term.dtype)


class _LinearLoop:
    """The arguments of a loop that as many of its records as can be are affine in, all together."""

    def __init__(self, op: Scan, random: Sequence[bool]) -> None:
        self.op, step = op, op.step
        placeholders = (*step.carried, *step.inputs, *step.sources)
        self._step, self.records, causes = AffineStep(step, ()), list[int](), list[Term]()
        # The steps' own noise comes first, so that a random rate is held and the state that it multiplies is not.
        for one in reversed([one for one, is_random in zip(placeholders, random, strict=True) if is_random]):
            trial = AffineStep(step, [*causes, one])
            records = [at for at, record in enumerate(step.records) if trial.is_affine(record)]
            moved = moving(step.records, list(step.reached([one])))
            kept = [at for at in self.records if step.records[at] in moving(step.records, self._step.varied)]
            if set(kept) <= set(records) and any(step.records[at] in moved for at in records):
                self._step, self.records, causes = trial, records, [*causes, one]
        self.arguments = [at for at, one in enumerate(placeholders) if one in self._step.varied and one.dtype == FLOAT]

    @staticmethod
    def of(loop: Term) -> _LinearLoop:
        return _linear_loop(loop.op, tuple(arg.dtype == FLOAT and not is_known(arg) for arg in loop.args))

    @cached_property
    def homogeneous(self) -> Scan:
        """With the linear part of each path that is affine."""
        step, varied = self.op.step, self._step.varied

        def linear(term: Term) -> Term:
            is_affine = term.dtype == FLOAT and self._step.is_affine(term)
            return self._step.linear_parts([term])[0] if is_affine else ops.cast(_filled(term, 0.0), term.dtype)

        following = [
            linear(new) if one in varied else new for one, new in zip(step.carried, step.following, strict=True)
        ]
        starts = tuple(at if at is not None and step.carried[at] in varied else None for at in step.starts)
        records = tuple(map(linear, step.records))
        return replace(self.op, step=replace(step, following=tuple(following), records=records, starts=starts))


_linear_loop = functools.lru_cache(maxsize=64)(_LinearLoop)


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
