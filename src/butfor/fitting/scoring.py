"""The likelihood of one observed variable, given its parents."""

from __future__ import annotations

import numpy as np

from butfor.errors import ButforError
from butfor.evidence.equalities import Solver, UnsolvableError
from butfor.evidence.forms import as_choice
from butfor.sampling.narrowing import narrow
from butfor.sampling.weights import NEVER, ZERO, Likelihood, product
from butfor.structure import Variable
from butfor.terms import ops
from butfor.terms.arrays import Lookup, Reduce, reduce_all
from butfor.terms.chance import Chance, LogDensity, noise_of, noises
from butfor.terms.layout import reshape
from butfor.terms.rewriting import Rewriter
from butfor.terms.term import BOOL, FLOAT, TRUE, Term


class Scorer:
    """Scores the columns of some rows, causes first. An observed sum fixes hidden noise, which `rewriter` records."""

    def __init__(self) -> None:
        self.rewriter = Rewriter()
        self.integrated: dict[Term, Variable] = {}  # hidden noise that an observed threshold has integrated out
        self._solver = Solver(self.rewriter)

    def score(self, variable: Variable, mechanism: Term, cells: Term, seen: Term) -> Likelihood:
        """The likelihood of the cells where `seen` holds."""
        mechanism = self.rewriter.resolve(mechanism)
        try:
            if any(noise_of(source).name == variable.name for source in noises([mechanism])):
                return self._drawn(variable, mechanism, cells, seen)
            return self._computed(variable, mechanism, cells, seen)
        except UnsolvableError:
            raise ButforError(
                f"The column {variable.name!r} has no density that can be worked out: no hidden continuous cause "
                "enters each of its full cells just once, through operations that can be undone.",
                "Give the measurement its noise, as in bf.Normal(value, 0.01), or drop the column.",
                variable.place,
            ) from None

    def _drawn(self, variable: Variable, mechanism: Term, cells: Term, seen: Term) -> Likelihood:
        if mechanism.dtype != FLOAT or not self._solver.is_continuous(mechanism):
            log = self._log_mass(variable.name, mechanism, cells)
            if seen.shape and log.shape != seen.shape:
                raise UnsolvableError
            return Likelihood(reduce_all("sum", ops.where(seen, log, ZERO)))
        # Its effects read the column, so nothing needs to know what that says of its own noise.
        found, fixed = _density(Rewriter(), mechanism, cells, seen)
        if fixed <= {variable.name}:
            return found
        return _density(self.rewriter, mechanism, cells, seen)[0]

    def _computed(self, variable: Variable, mechanism: Term, cells: Term, seen: Term) -> Likelihood:
        if not seen.shape and (found := self._thresholded(variable, mechanism, cells)):
            return Likelihood(*(ops.where(seen, part, ZERO) for part in found[:2]))
        if self._solver.is_continuous(mechanism):
            return _density(self.rewriter, mechanism, cells, seen)[0]
        return _required(ops.or_(ops.not_(seen), ops.equal(mechanism, cells)))

    def _log_mass(self, name: str, term: Term, value: Term) -> Term:
        """The log probability of each independent element of a discrete variable, by undoing what wraps its draw."""
        op = term.op

        def is_own(part: Term) -> bool:
            return any(noise_of(source).name == name for source in noises([part]))

        if isinstance(op, Chance) and op.discrete and is_own(term):
            return LogDensity(op)(value, *term.args[1:])
        if op is ops.where and not is_own(term.args[0]):
            return ops.where(term.args[0], *[self._log_mass(name, side, value) for side in term.args[1:]])
        if op is ops.to_float or op is ops.to_int:
            return self._log_mass(name, term.args[0], value)
        if op is ops.add and not is_own(term.args[0]):
            return self._log_mass(name, term.args[1], ops.sub(value, term.args[0]))
        if isinstance(op, Lookup) and term.args[0].value is not None and term.args[0].ndim == 1:
            states, position = term.args
            if len(np.unique(states.fixed)) == states.size and is_own(position):
                matches = ops.equal(reshape(value, (*value.shape, 1)), states)
                found = self._log_mass(name, position, Reduce("argmax", (value.ndim,))(matches))
                return ops.where(Reduce("any", (value.ndim,))(matches), found, NEVER)
        return ops.where(ops.equal(term, value), ZERO, NEVER)

    def _thresholded(self, variable: Variable, term: Term, value: Term) -> Likelihood | None:
        """The likelihood of a value that hidden noise gives by passing a threshold, as in `min(time, end)`."""
        while term.op is ops.to_int or term.op is ops.to_float:
            term = term.args[0]
        choice = (term, TRUE, ops.not_(TRUE)) if term.dtype == BOOL else as_choice(term)
        if term.shape or choice is None:
            return None
        test, *sides = choice
        inequality = test.args[0] if test.op is ops.not_ else test
        if inequality.op not in (ops.lt, ops.le) or not any(map(self._solver.is_continuous, inequality.args)):
            return None
        conditions = [test, ops.not_(test)]
        flat = [position for position, side in enumerate(sides) if not noises([side])]
        if not flat:
            return None
        position = flat[0]
        rewriter = Rewriter()
        mass = narrow(conditions[position], rewriter)
        confined = [source for source in noises([test]) if rewriter.resolve(source) is not source]
        if not confined:
            return None
        self.integrated[confined[0]] = variable
        other, rest = sides[1 - position], conditions[1 - position]
        rewriter = Rewriter()
        if len(flat) == 2:
            otherwise = product([narrow(rest, rewriter), _required(ops.equal(other, value))])
        else:
            density = _density(rewriter, other, value, TRUE)[0]
            otherwise = product([density, _required(rewriter.resolve(rest))])
        is_flat = ops.equal(sides[position], value)
        return Likelihood(ops.where(is_flat, mass.log, otherwise.log), ops.where(is_flat, ZERO, otherwise.order))


def _density(rewriter: Rewriter, term: Term, cells: Term, seen: Term) -> tuple[Likelihood, set[str]]:
    """The density of a continuous term at the cells, and the variables whose noise that fixes."""
    solution = Solver(rewriter).solve(ops.where(seen, ops.sub(term, cells), ZERO), ZERO)
    weights = [Likelihood(solution.weight.log, solution.weight.order)] if solution.weight else []
    return product([*weights, _required(solution.requirement)]), {noise.name for noise, _ in solution.solved}


def _required(condition: Term) -> Likelihood:
    return Likelihood(ops.where(reduce_all("all", condition), ZERO, NEVER))
