"""Sign analysis: whether the form of a term shows it to be positive, or never zero."""

from __future__ import annotations

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Parameter
from butfor.core.terms.layout import Movement
from butfor.core.terms.noise_terms import Chance
from butfor.core.terms.term import Term


def is_positive(term: Term, depth: int = 3) -> bool:
    """Whether a term is plainly positive with probability one, looking through `depth` sums and products."""
    while term.op is ops.scale or isinstance(term.op, Movement):
        term = term.args[-1]
    if term.value is not None:
        return bool((term.value > 0).all())
    if isinstance(term.op, Parameter):
        return term.op.positive
    if isinstance(term.op, Chance):
        return not term.op.discrete and term.op.support[0] >= 0
    if depth and term.op is ops.maximum:
        return any(is_positive(argument, depth - 1) for argument in term.args)
    if depth and term.op in (ops.add, ops.mul, ops.div, ops.sqrt):
        counted = [argument for argument in term.args if term.op is not ops.add or not argument.always(0)]
        return all(is_positive(argument, depth - 1) for argument in counted)
    return term.op in (ops.exp, ops.logistic, ops.softplus)


def never_zero(term: Term) -> bool:
    """Whether a term is plainly zero with probability zero."""
    while term.value is None:
        if isinstance(term.op, Parameter):
            return term.op.never_zero
        if isinstance(term.op, Chance):
            return not term.op.discrete
        if term.op is ops.add and term.args[1].op is ops.scale:  # a distribution with a location
            term = term.args[1]
        elif term.op is ops.scale or isinstance(term.op, Movement):
            term = term.args[-1]
        else:
            return is_positive(term)
    return bool((term.value != 0).all())


def known_sign(term: Term) -> bool | None:
    """True for a term that is plainly positive, False for a constant that is all negative, and otherwise None."""
    if term.value is None:
        return is_positive(term) or None
    if (term.value > 0).all():
        return True
    return False if (term.value < 0).all() else None


def positive_or_nan(term: Term) -> Term:
    return term if is_positive(term) else ops.where(ops.lt(0, term), term, np.nan)
