"""Equalities with a few solutions, as on an absolute value, a square, or the least of two hidden causes.

Such a term chooses among sides that can each be solved, but the choice rests on the noise that solving would fix. So a
uniform draw makes the choice, and is seen to agree with the true one. That is equally likely for every unit, so it
changes no answer, and the sum over the draw is the sum over the solutions.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.noise_terms import Chance, Pick, noise
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import BOOL, Op, Term, constant, substitute, walk
from butfor.inference.abduction.discrete import MOST_STATES
from butfor.inference.abduction.equalities import Solver
from butfor.inference.abduction.equivalent_forms import as_choice
from butfor.inference.abduction.truncation import narrow_inequality
from butfor.inference.problem import Weight

_BEFORE_ALL = -4  # a rank in the causal order
Side = tuple[list[Term], Term]  # the tests that all hold where it is the one, and its value


@dataclass(frozen=True)
class Selection:
    draw: Term
    sides: list[Side]

    @property
    def weight(self) -> Weight:
        """It turns the mean over the draw into the sum."""
        return Weight(constant(np.log(len(self.sides))), constant(0.0))

    def agreement(self, solver: Solver) -> Term | None:
        """Each test where its side is drawn, in the form that it has there.

        None unless the sampler can truncate noise to them all: left to chance, it could miss a solution.
        """
        events = []
        for at, (tests, _) in enumerate(self.sides):
            for test in substitute(map(solver.rewriter.resolve, tests), {self.draw: constant(at)}):
                if _is_continuous_test([test], solver) and not narrow_inequality(test, Rewriter()):
                    return None
                events.append(ops.or_(ops.ne(self.draw, at), test))
        return ops.all_of(events)


def _is_continuous_test(tests: Iterable[Term], solver: Solver) -> bool:
    comparisons = walk(tests, lambda term: term.dtype != BOOL)
    return any(solver.is_continuous(arg) for comparison in comparisons for arg in comparison.args)


def select(equality: Term, solver: Solver, number: int) -> Selection | None:
    """Have a new draw make the outermost choice that rests on continuous noise, if there is one."""
    terms = walk(equality.args, lambda term: not solver.is_continuous(term) or isinstance(term.op, Chance))
    for term in reversed(terms):
        sides = [] if term.shape else sides_of(term)
        if len(sides) <= MOST_STATES and _is_continuous_test((test for own, _ in sides for test in own), solver):
            chances = np.full(len(sides), 1 / len(sides))
            draw, chosen = Pick(ordered=True)(noise(f"solution {number}", (), _BEFORE_ALL), chances), sides[0][1]
            for at, (_, value) in enumerate(sides[1:], 1):
                chosen = ops.where(ops.eq(draw, at), value, chosen)
            solver.rewriter.bind(term, ops.to_float(chosen))
            return Selection(draw, sides)
    return None


def sides_of(term: Term) -> list[Side]:
    """Empty unless the term chooses among some."""
    if extreme := as_extreme(term):
        kind, rivals, waiting = extreme[0], list[Term](), [term]
        while waiting:
            inner = as_extreme(rival := waiting.pop())
            if inner and inner[0] is kind:
                waiting += inner[1:]
            elif rival not in rivals:
                rivals.append(rival)

        def beats(at: int, other: int) -> Term:
            pair = rivals[at], rivals[other]
            return (ops.lt if other < at else ops.le)(*pair[:: 1 if kind is ops.minimum else -1])

        places = range(len(rivals))
        return [([beats(at, other) for other in places if other != at], rivals[at]) for at in places]
    choice = as_signs(term) or as_choice(term)
    return [([choice[0]], choice[1]), ([ops.not_(choice[0])], choice[2])] if choice else []


def as_extreme(term: Term) -> tuple[Op, Term, Term] | None:
    """The lesser or the greater of two, which Python's `min` and `max` write as a branch."""
    if term.op is ops.minimum or term.op is ops.maximum:
        return term.op, term.args[0], term.args[1]
    if term.op is ops.where and term.args[0].op in (ops.lt, ops.le) and set(term.args[0].args) == set(term.args[1:]):
        return ops.minimum if term.args[1] is term.args[0].args[0] else ops.maximum, term.args[1], term.args[2]
    return None


def as_signs(term: Term) -> tuple[Term, ...] | None:
    """An absolute value or an even power, as a choice by the sign of its argument."""
    op, inner = term.op, term.args[0]
    if op is ops.abs_:
        return ops.lt(inner, 0), ops.neg(inner), inner
    if isinstance(op, ops.IntegerPower) or (op is ops.mul and inner is term.args[1]):
        exponent = constant(float(getattr(op, "exponent", 2)))
    elif op is ops.power:
        exponent = term.args[1]
    else:
        return None
    if exponent.value is None or (exponent.value % 2 != 0).any():
        return None
    return ops.lt(inner, 0), ops.positive_power(ops.neg(inner), exponent), ops.positive_power(inner, exponent)
