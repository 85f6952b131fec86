"""Splits a term into the parts that it is linear in, so that its mean follows from theirs."""

from __future__ import annotations

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce
from butfor.core.terms.layout import Concatenate, Movement
from butfor.core.terms.term import Term, substitute, walk


def parts(root: Term) -> list[Term]:
    """The random terms that the root is a fixed linear function of."""
    found: list[Term] = []

    def is_part(term: Term) -> bool:
        if term.value is None and not _is_linear(term):
            found.append(term)
        return term.value is not None or not _is_linear(term)

    walk([root], is_part)
    return found


def _is_linear(term: Term) -> bool:
    op = term.op
    if op is ops.mul or op is ops.scale:
        return any(arg.value is not None for arg in term.args)
    if op is ops.div:
        return term.args[1].value is not None
    is_sum = isinstance(op, Reduce) and op.name == "sum"
    return is_sum or op in (ops.add, ops.sub, ops.neg, ops.to_float) or isinstance(op, Movement | Concatenate)


def combine(root: Term, means: dict[Term, Term]) -> np.ndarray:
    """The mean of the root, from the constant mean of each of its parts."""
    return substitute([root], means)[0].fixed
