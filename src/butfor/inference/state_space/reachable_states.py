"""The states that a step can reach, by a breadth-first search over the outcomes of its draws.

The search serves every row and every draw of the parameters, so it is an abstract interpretation (Cousot and Cousot,
1977). A number is known, or is NaN for unknown, or is a symbol for an unknown that is the same at every step. A test on
an unknown goes both ways, so the states that are found may include some that have no chance.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from butfor.core.families import BERNOULLI
from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup, lookup
from butfor.core.terms.layout import Concatenate, Movement, align, flatten, positions
from butfor.core.terms.noise_terms import Chance, Draw, Pick, state_count
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import BOOL, FLOAT, Op, Term, constant, walk
from butfor.inference.exact.network import NotFiniteError
from butfor.utils.backend import NUMPY

MOST_CELLS = 1 << 22  # states times outcomes
_MOST_STATES, _MOST_ROUNDS = 1 << 14, 1 << 10  # a state that takes longer to reach is most likely a running count
_MOST_SPLIT = 16  # elements of an array that is the same at every step; a longer one is left as symbols
_SYMBOL = 2.0**900  # times 1, 2, 3, ...
# A value that decides the result, whatever the other argument is, and how many of the arguments it may be.
_ABSORBING: dict[Op, tuple[int, int]] = {
    ops.mul: (0, 2),
    ops.scale: (0, 2),
    ops.div: (0, 1),
    ops.and_: (0, 2),
    ops.or_: (1, 2),
}


class StateSearch:
    """`moving` has the terms that change from step to step."""

    def __init__(self, moving: Collection[Term]) -> None:
        self.moving, self.symbols = moving, dict[Term, np.ndarray]()

    def states(
        self, carried: Sequence[Term], start: Sequence[Term], following: Sequence[Term], length: int
    ) -> np.ndarray:
        """A row for each state, with the elements of all that is carried."""
        found: dict[bytes, np.ndarray] = {}
        rows = self.values(start, (), np.zeros((1, 0)))
        for rounds in range(length + 1):
            new = {key: row for row in rows if (key := row.tobytes()) not in found}
            found |= new
            if not new or rounds == length:
                break
            if len(found) > _MOST_STATES or rounds > _MOST_ROUNDS:
                raise TooLargeError(len(found) * length)
            rows = self.values(following, carried, np.array(list(new.values())))
        return np.array(list(found.values()))

    def as_term(self, states: np.ndarray) -> Term:
        is_symbol = states >= _SYMBOL
        if not is_symbol.any():
            return constant(states)
        places = np.where(is_symbol, states / _SYMBOL - 1, 0).astype(int)
        return ops.where(is_symbol, lookup(Concatenate()(*self.symbols), places), np.where(is_symbol, 0.0, states))

    def values(self, roots: Sequence[Term], carried: Sequence[Term], states: np.ndarray) -> np.ndarray:
        """The distinct rows of values that the roots can have together, in any of these states."""
        columns = np.split(states, np.cumsum([one.size for one in carried]), axis=1)
        cases = _Cases({one: own.reshape(-1, *one.shape) for one, own in zip(carried, columns, strict=False)})
        needed, copied = _needed(roots, True), _needed(roots, False)
        with np.errstate(all="ignore"):
            for term in walk(roots, cases.__contains__):
                cases[term] = cases.value(term)
                if term in (copied if term.dtype != BOOL and isinstance(term.op, Lookup) else needed):
                    if term in self.moving or term.size <= _MOST_SPLIT:
                        cases.split(term)
                if term in needed and term not in self.moving and np.isnan(cases[term]).any():
                    cases[term] = np.where(np.isnan(cases[term]), self._symbols(term), cases[term])
        count = max((len(cases[root]) for root in roots), default=1)
        rows = np.hstack([np.zeros((count, 0)), *(flatten(cases.spread(cases[root], count)) for root in roots)])
        if np.isnan(rows).any():
            raise NotFiniteError("a hidden state has infinitely many values")
        return np.unique(rows + 0.0, axis=0)

    def _symbols(self, term: Term) -> np.ndarray:
        first = 1 + sum(one.size for one in self.symbols)
        return self.symbols.setdefault(term, _SYMBOL * (first + positions(term.shape))[None])


def _needed(roots: Sequence[Term], through_tests: bool) -> set[Term]:
    """The terms whose values make up the roots'. A draw's chances only rule some of its outcomes out."""
    found = set(roots)
    for term in reversed(walk(roots)):
        if term in found and isinstance(term.op, Chance):
            found.update([term.args[1 + at]] if (at := getattr(term.op, "total_at", None)) is not None else [])
        elif term in found and (through_tests or term.dtype != BOOL):
            found.update(term.args)
    return found


def _is_unknown(values: np.ndarray) -> np.ndarray:
    return ~(values < _SYMBOL)


class _Cases(dict[Term, np.ndarray]):
    """The values of terms in each of the ways that a step can go, which multiply at each draw."""

    @staticmethod
    def spread(values: np.ndarray, count: int) -> np.ndarray:
        return np.broadcast_to(values, (count, *values.shape[1:]))

    def split(self, term: Term) -> None:
        """Make a case of each value that an unknown element can have, if those are finitely many."""
        (elements,) = np.nonzero(flatten(_is_unknown(self[term])).any(axis=0))
        if elements.size and (options := self._options(term)) is not None:
            for element in elements.tolist():
                self._branch(term, element, options)

    def value(self, term: Term) -> np.ndarray:
        op, args = term.op, [self[arg] for arg in term.args]
        if term.value is not None:
            return term.value[None].astype(FLOAT, copy=False)
        unknown = [_is_unknown(arg) for arg in args[isinstance(op, Lookup) :]]
        if isinstance(op, Movement | Concatenate) or op is ops.to_float:
            return op.evaluate(NUMPY, *args)
        if op is ops.where:
            test, first, second = align(*args)
            if term.args[1].value is not None and np.isnan(term.args[1].value).all():  # which only a failed check takes
                return np.broadcast_to(second, (len(second), *term.shape))
            return np.where(test == 1, first, np.where((test == 0) | (first == second), second, np.nan))
        if isinstance(op, ops.Elementwise | ops.IntegerPower):
            is_lost = np.logical_or.reduce(np.broadcast_arrays(*align(*unknown)))
        else:
            is_lost = np.logical_or.reduce(np.broadcast_arrays(False, *[flatten(one).any(axis=1) for one in unknown]))
            is_lost = is_lost.reshape(-1, *[1] * term.ndim)
        if not args or isinstance(op, Chance) or op.calls_python or (is_lost.all() and op not in _ABSORBING):
            return np.broadcast_to(np.nan, (1, *term.shape))
        known = [np.where(_is_unknown(own), 0, own).astype(arg.dtype) for own, arg in zip(args, term.args, strict=True)]
        values = op.evaluate(NUMPY, *([args[0], *known[1:]] if isinstance(op, Lookup) else known))
        values = np.where(is_lost, np.nan, values)
        if op in _ABSORBING and (term.dtype == BOOL or op is not ops.or_):
            decisive, count = _ABSORBING[op]
            for own in align(*args)[:count]:
                values = np.where(own == decisive, own, values)
        return values

    def _options(self, term: Term) -> np.ndarray | None:
        """What an unknown element of it can be."""
        op = term.op
        if isinstance(op, Chance) and (at := getattr(op, "total_at", None)) is not None:
            totals = self[term.args[1 + at]]
            return None if _is_unknown(totals).any() else np.arange(min(max(totals.max(), 0), MOST_CELLS) + 1)
        if count := state_count(term) or 2 * (term.dtype == BOOL):
            return np.arange(count)
        table = term.args[0].value if isinstance(op, Lookup) else None
        return np.unique(table) if table is not None else None

    def _branch(self, term: Term, element: int, options: np.ndarray) -> None:
        count = max(map(len, self.values()))
        values = flatten(self.spread(self[term], count))
        is_open = _is_unknown(values[:, element, None])
        if count * len(options) > MOST_CELLS:
            raise TooLargeError(count * len(options))
        kept, chosen = np.nonzero(
            np.where(is_open, self._allowed(term, element, options), np.arange(len(options)) == 0)
        )
        self.update({other: own[kept] for other, own in self.items() if len(own) > 1})
        values = values[kept]
        values[:, element] = np.where(is_open[kept, 0], options[chosen], values[:, element])
        self[term] = values.reshape(-1, *term.shape)

    def _allowed(self, draw: Term, element: int, options: np.ndarray) -> np.ndarray:
        """By case, the outcomes whose chance is not known to be zero."""
        op = draw.op

        def of_element(argument: Term, *own: int) -> np.ndarray:
            values = align(self[argument], np.empty((0, *draw.shape, *own)))[0]
            return np.broadcast_to(values, (len(values), *draw.shape, *own)).reshape(len(values), draw.size, -1)[
                :, element
            ]

        if isinstance(op, Pick):
            is_zero = of_element(draw.args[1], len(options)) == 0
        elif op == Draw(BERNOULLI):
            is_zero = np.hstack(np.broadcast_arrays(*map(of_element, draw.args[1:]))) == 0
        elif isinstance(op, Draw) and op.total_at is not None:
            is_zero = options > np.maximum(of_element(draw.args[1 + op.total_at]), 0)
        else:
            return np.ones((1, len(options)), bool)
        return ~is_zero | is_zero.all(axis=1, keepdims=True)
