"""The likelihood of one observed variable, given its parents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.distributions.equation import MIXING
from butfor.core.scm import Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup, Reduce, reduce_all
from butfor.core.terms.bundles import Loop, focused
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast, reshape, take
from butfor.core.terms.noise_terms import Chance, LogDensity, noise_of, noises
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import BOOL, FLOAT, TRUE, Term, leaves, walk
from butfor.inference.abduction.conditioning import conjuncts, path_forms
from butfor.inference.abduction.discrete import count_behind
from butfor.inference.abduction.equalities import Solver, UnsolvableError
from butfor.inference.abduction.inversion import undo
from butfor.inference.abduction.masks import excused, masked_draw, where_seen
from butfor.inference.abduction.several_solutions import sides_of
from butfor.inference.abduction.sightings import solvable
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood, product
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError


class SeenPath(NamedTuple):
    variable: Variable
    mechanism: Term
    cells: Term
    seen: Term  # a mask of the same shape, which is a constant where all the rows have the same gaps


class Scorer:
    """Scores the columns of some rows, causes first. An observed sum fixes latent noise, which `rewriter` records."""

    def __init__(self) -> None:
        self.rewriter = Rewriter()
        self._solver = Solver(self.rewriter)

    def score(self, variable: Variable, mechanism: Term, cells: Term, seen: Term) -> Likelihood | None:
        """The likelihood of the cells where `seen` holds. None for coarse data, which are scored together."""
        mechanism = self.rewriter.resolve(mechanism)
        try:
            if own := {source for source in noises([mechanism]) if noise_of(source).name == variable.name}:
                return self._drawn(variable, mechanism, cells, seen, own)
            return self._computed(mechanism, cells, seen)
        except UnsolvableError:
            return None

    def score_paths(self, paths: Sequence[SeenPath], others: list[Term]) -> tuple[Likelihood, list[Term]]:
        """The likelihood of paths that draw at each step, and the other terms with the same loops as it has."""
        conditions = []
        for _, mechanism, cells, seen in paths:
            if seen.value is None:
                conditions.append(where_seen(seen, mechanism, cells))
            else:
                conditions.append(ops.equal(*[take(side, np.flatnonzero(seen.value)) for side in (mechanism, cells)]))
        is_filtered = getattr(paths[0].variable.process, "is_looped", False)  # which takes a loop, and no gradient
        for form in path_forms(Problem(tuple(others), tuple(conditions))):
            loops = leaves(focused(form.evidence), Loop)
            if is_filtered and not loops:
                raise no_density(paths[0].variable)
            if is_filtered or not any(loop.op.calls_python for loop in loops):
                break
        factors = [Likelihood(weight.log, weight.order) for weight in form.weights]
        steps = [term for condition in form.conditions for term in conjuncts(condition)]
        try:
            for step in sorted(steps, key=lambda step: [noise_of(source).order for source in noises([step])[-1:]]):
                factors.append(self._step(self.rewriter.resolve(step)))
        except UnsolvableError:
            raise no_density(paths[0].variable) from None
        return product(factors), list(form.outputs)

    def _step(self, condition: Term) -> Likelihood:
        latest, condition = self.rewriter.latest_noises(condition)[:1], solvable(condition)
        if (masked := excused(condition)) and (weight := masked_draw(*masked, self.rewriter)):
            return Likelihood(weight.log)
        if not latest or condition.op not in (ops.eq, ops.close):
            return required(condition)
        term, cells = condition.args
        if self._solver.is_continuous(term):
            return _density(self.rewriter, term, cells, TRUE)[0]
        fixed: dict[Term, Term] = {}
        log = _log_mass(term, cells, set(latest), fixed)
        for draw, value in fixed.items():
            self.rewriter.bind(draw, broadcast(ops.cast(value, draw.dtype), draw.shape))
        return Likelihood(reduce_all("sum", log))

    def _drawn(self, variable: Variable, mechanism: Term, cells: Term, seen: Term, own: set[Term]) -> Likelihood:
        if mechanism.dtype != FLOAT or not self._solver.is_continuous(mechanism):
            log = _log_mass(mechanism, cells, {one for one in own if MIXING not in noise_of(one).part}, {})
            if seen.shape and log.shape != seen.shape:
                raise UnsolvableError
            return Likelihood(reduce_all("sum", ops.where(seen, log, ZERO)))
        # Its effects read the column, so nothing needs to know what that says of its own noise.
        found, fixed = _density(Rewriter(), mechanism, cells, seen)
        if fixed <= {variable.name}:
            return found
        return _density(self.rewriter, mechanism, cells, seen)[0]

    def _computed(self, mechanism: Term, cells: Term, seen: Term) -> Likelihood | None:
        if not noises([mechanism]):
            return required(ops.or_(ops.not_(seen), ops.equal(mechanism, cells)))
        if not self._solver.is_continuous(mechanism) or _has_atoms(mechanism, self._solver):
            return None
        return _density(self.rewriter, mechanism, cells, seen)[0]


def _has_atoms(term: Term, solver: Solver) -> bool:
    """Whether continuous noise picks a side of some choice in it, as in `min(time, end)`."""
    inner = walk([term], lambda term: isinstance(term.op, Chance) or is_known(term))
    tests = [test for term in inner if term.args for side in sides_of(term) for test in side[0]]
    return any(not draw.op.discrete for draw in leaves(tests, Chance))  # type: ignore[attr-defined]


def _density(rewriter: Rewriter, term: Term, cells: Term, seen: Term) -> tuple[Likelihood, set[str]]:
    """The density of a continuous term at the cells, and the variables whose noise that fixes."""
    solution = Solver(rewriter).solve(ops.where(seen, ops.sub(term, cells), ZERO), ZERO)
    weights = [Likelihood(solution.weight.log, solution.weight.order)] if solution.weight else []
    return product([*weights, required(solution.requirement)]), {noise.name for noise, _ in solution.solved}


def required(condition: Term) -> Likelihood:
    return Likelihood(ops.where(reduce_all("all", condition), ZERO, NEVER))


def no_density(variable: Variable | None) -> ButforError:
    subject = f"The column {variable.name!r}" if variable else "The evidence"
    return ButforError(
        f"{subject} has no density that can be worked out: no latent continuous cause enters each "
        "of its full cells just once, through operations that can be undone.",
        "Give the measurement its noise, as in bf.Normal(value, 0.01), or drop the column.",
        variable.place if variable else None,
    )


def _log_mass(term: Term, value: Term, own: set[Term], fixed: dict[Term, Term]) -> Term:
    """The log probability of each element of a discrete term, by undoing what wraps the draw of its `own` noise."""
    op, carrying = term.op, [not own.isdisjoint(noises([arg])) for arg in term.args]
    if isinstance(op, Chance) and op.discrete and carrying[0]:
        fixed[term] = value
        return LogDensity(op)(value, *term.args[1:])
    if op is ops.where and not carrying[0]:
        return ops.where(term.args[0], *[_log_mass(side, value, own, fixed) for side in term.args[1:]])
    if op is ops.to_float or (op is ops.to_int and term.args[0].dtype == BOOL):
        return _log_mass(term.args[0], value, own, fixed)
    if op in (ops.add, ops.sub) and sum(carrying) == 1 and (step := undo(term, carrying.index(True), value)):
        return _log_mass(term.args[carrying.index(True)], step.argument, own, fixed)
    if isinstance(op, Lookup) and carrying == [False, True] and term.args[0].ndim == 1:
        states, position = term.args
        if states.value is not None and len(np.unique(states.value)) == states.size:
            matches = ops.equal(reshape(value, (*value.shape, 1)), states)
            found = _log_mass(position, Reduce("argmax", (value.ndim,))(matches), own, fixed)
            return ops.where(Reduce("any", (value.ndim,))(matches), found, NEVER)
    if (count := count_behind(term, value, Rewriter())) and count.draw.args[0] in own:
        return ops.where(count.gives, _log_mass(count.draw, count.whole, own, fixed), NEVER)
    return ops.where(ops.equal(term, value), ZERO, NEVER)
