"""Counts from NumPy's own samplers, which are ten times quicker than a quantile, for a filter that keeps no noise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core import families
from butfor.core.terms.layout import align, broadcast_shape
from butfor.core.terms.noise_terms import Draw, Noise
from butfor.core.terms.term import INT, Op, Shape, Term, walk
from butfor.utils.backend import Array, Backend

_LARGEST = 1e15  # of an argument that NumPy is sure to take


@dataclass(frozen=True)
class _Direct(Op):
    """`(noise, *arguments)`, in which the noise only seeds the generator."""

    draw: Draw
    calls_python = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return broadcast_shape(args), INT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        noise, first, *others = np.broadcast_arrays(*align(*arrays))
        is_binomial = self.draw.family == families.BINOMIAL
        is_whole = not is_binomial or first.dtype == INT or (first % 1 == 0).all()
        if (
            is_whole
            and first.min() >= 0
            and first.max() < _LARGEST
            and all(p.min() >= 0 and p.max() <= 1 for p in others)
        ):
            random = np.random.default_rng(noise.ravel()[:2].view(np.uint64))
            return random.binomial(first.astype(INT), *others) if is_binomial else random.poisson(first)
        return self.draw.evaluate(backend, *arrays)


def drawn_directly(roots: Sequence[Term]) -> list[Term]:
    """Terms with the same joint distribution."""
    terms, done = walk(roots), dict[Term, Term]()
    readers = Counter(arg for term in terms for arg in term.args)
    for term in terms:
        op = term.op
        if isinstance(op, Draw) and op.family in (families.BINOMIAL, families.POISSON):
            op = _Direct(op) if isinstance(term.args[0].op, Noise) and readers[term.args[0]] == 1 else op
        done[term] = op(*[done[arg] for arg in term.args]) if term.args else term
    return [done[root] for root in roots]
