"""Means over a finite hidden path, as formulas, for quantities that add up what single steps decide."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum, reduce_all
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import Known
from butfor.core.terms.layout import Concatenate, Movement, broadcast, reshape, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import Draw, noises, race, truncated_normal
from butfor.core.terms.term import FLOAT, Term, constant, leaves, resting_on, substitute, walk
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.abduction.weights import ZERO
from butfor.inference.passes.analytic_moments import Expectations
from butfor.inference.passes.conditional_means import conditional_mean
from butfor.inference.problem import Problem
from butfor.inference.state_space.forward_backward import Expected
from butfor.inference.state_space.hidden_path import HiddenPath
from butfor.inference.state_space.path_readers import START, latest_steps
from butfor.inference.state_space.trellis import DECLINED, Trellis, path_of
from butfor.modeling.dynamics.failures import ProcessFailure, cause_of


def with_exact_means(problem: Problem, of_outputs: bool) -> Problem:
    """The problem with any formulas for whether its checks can fail and, if asked, for its outputs' means."""
    means = _Means(problem)
    outputs = tuple(map(means.of_output, problem.outputs)) if of_outputs else problem.outputs
    return replace(problem, outputs=outputs, checks=tuple(map(means.of_check, problem.checks)))


class _Means:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.expectations = problem, Expectations()
        self.loops = [loop for loop in leaves(problem.terms, Loop) if has_finite_steps([loop])]
        self.reading = resting_on(problem.terms, self.loops.__contains__)
        self._firsts: dict[Term, Trellis] = {}  # placeholders for the chances of the first state

    def of_output(self, output: Term) -> Term:
        with contextlib.suppress(*DECLINED):
            return self._mean(output) if output in self.reading else output
        return output

    def of_check(self, check: Check) -> Check:
        """It fails if it has any chance to."""
        with contextlib.suppress(*DECLINED):
            if check.failed in self.reading and isinstance(check, ProcessFailure):
                return check.over(*substitute(check.terms, self._ending(check)))
            if check.failed in self.reading:
                is_any = isinstance(check.failed.op, Reduce) and check.failed.op.name == "any"
                chance = reduce_all("sum", self._mean(check.failed.args[0] if is_any else check.failed))
                return Check(ops.lt(0, chance), cause_of(check).problem, check.remedy, check.place)
        return check

    def _mean(self, root: Term) -> Term:
        root = self._over_free_noise(root, self.expectations.mask(*self.loops, *self.problem.evidence))
        reading = resting_on([root], self.loops.__contains__)
        sums = walk([root], lambda term: term not in reading or not _is_linear(term, reading))
        parts = reading.intersection([root, *(arg for term in sums for arg in term.args)]).difference(sums)
        return self._from_the_start(substitute([root], {part: self._of_part(part) for part in parts})[0])

    def _of_part(self, part: Term) -> Term:
        """Each element is read at the last step that it needs."""
        path = path_of(self.problem, part)
        fusion, length = path.fusion, path.length
        if (now := fusion.each.paths.get(part)) and now.before and (gain := _gain(now.after, now.before)):
            gains = self._expected(path, reshape(broadcast(gain, now.after.shape), (now.after.size,)))
            return RunningSum(0)(reshape(Concatenate()(fusion.first.paths[part].after, gains), part.shape))
        firsts = {one: START if now.before is not None else 0 for one, now in fusion.each.paths.items()}
        steps = latest_steps([part], firsts, fusion.reading)[0].ravel()
        early, late = np.flatnonzero(steps == START), np.flatnonzero(steps != START)
        counts = np.bincount(steps[late], minlength=length)
        is_used = np.arange(counts.max()) < counts[:, None]
        index, late = np.full(is_used.shape, -1), late[np.argsort(steps[late], kind="stable")]
        index[is_used] = late
        later = self._expected(path, fusion.each.at(part, index)) if late.size else constant(np.zeros(0))
        first = ops.to_float(fusion.first.at(part, early[None])) if early.size else constant(np.zeros(0))
        places = np.empty(part.size, int)
        places[early], places[late] = np.arange(early.size), early.size + np.flatnonzero(is_used)
        return take(Concatenate()(first, later), places.reshape(part.shape))

    def _expected(self, path: HiddenPath, vector: Term) -> Term:
        """At each step, the posterior mean of a term of the step."""
        mask, step = self.expectations.mask, path.step
        needed = [path.fusion.following[one] for one in step.needed([path.log, vector])]
        vector = self._over_free_noise(vector, mask(path.log, *needed) | (mask(vector) & ~mask(*step.sources)))
        trellis = Trellis.of(path, self.problem, [vector])
        values = trellis.table(vector)
        if values.value is not None and (values.value == values.value[0, 0, 0]).all():
            return broadcast(constant(values.value[0, 0, 0]), (path.length, vector.size))
        first = Known(f"first state {len(self._firsts)}", (trellis.count,), FLOAT)()
        self._firsts[first] = trellis
        return Expected(path.length, trellis.count, trellis.is_direct)(first, values, *trellis.posterior)

    def _over_free_noise(self, root: Term, tied: int) -> Term:
        """Its mean over the noise that is not `tied`, some of which is fixed wherever there is a reading."""
        done = {loop: loop for loop in self.loops}
        for term in walk([root], done.__contains__):
            done[term] = _by_case(term.with_args(tuple(done[arg] for arg in term.args)))
        return self.expectations.simpler(done[root], tied)

    def _from_the_start(self, mean: Term) -> Term:
        """A mean is affine in the chances of the first state. Where those are a formula, one pass serves all starts."""
        found = {}
        for first in self._firsts.keys() & walk([mean]):
            trellis = self._firsts[first]
            found[first] = ops.to_float(ops.eq(trellis.first, np.arange(trellis.count)))
            read = resting_on([mean], {first}.__contains__)
            if not any(noises([arg]) for term in read if not _is_sum(term) for arg in term.args):
                chances = conditional_mean(trellis.without_evidence(self.problem), found[first], self.expectations)
                found[first] = found[first] if noises([chances]) else chances
        return substitute([mean], found)[0]

    def _ending(self, check: ProcessFailure) -> dict[Term, Term]:
        """For the totals of a loop that hold which of its checks failed first and when, the earliest that can."""
        found = {}
        for ending in [term for term in walk([check.failed]) if term.args[:1] and term.args[0] in self.loops][-1:]:
            path = path_of(self.problem, ending)
            status, following = path.fusion.totals[ending.args[0]][0]
            failed = ops.eq(substitute([following], {status: constant(0.0)})[0], 1 + np.arange(len(check.causes)))
            chances = self._from_the_start(self._expected(path, failed))
            can_fail = reshape(ops.lt(0, chances), (chances.size,))
            time, cause = (op(Reduce("argmax", (0,))(can_fail), failed.size) for op in (ops.truncating_div, ops.rem))
            found[ending] = Concatenate()(ops.where(reduce_all("any", can_fail), ops.add(cause, 1.0), 0.0), time)
        return found


def _is_sum(term: Term) -> bool:
    op = term.op
    is_sum = op in (ops.add, ops.sub, ops.neg, ops.to_float) or (isinstance(op, Reduce) and op.name == "sum")
    return is_sum or isinstance(op, Movement | Concatenate | RunningSum)


def _is_linear(term: Term, reading: set[Term]) -> bool:
    op, reads = term.op, [arg in reading for arg in term.args]
    if op in (ops.mul, ops.scale) or isinstance(op, Contract):
        return sum(reads) == 1
    if op is ops.div or isinstance(op, Lookup):
        return not any(reads[1:])
    return _is_sum(term) or (op is ops.where and not reads[0])


def _gain(total: Term, before: Term) -> Term | None:
    """What a step adds to a running total, which then need not be a state. None if it is no such thing."""
    reading, op = moving([total], [before]), total.op
    if total is before:
        return ZERO
    if op is ops.where and total.args[0] not in reading:
        first, second = (_gain(side, before) for side in total.args[1:])
        return first and second and ops.where(total.args[0], first, second)
    if op in (ops.add, ops.sub) and [arg in reading for arg in total.args] in ([True, False], [False, op is ops.add]):
        sides = [_gain(arg, before) if arg in reading else arg for arg in total.args]
        return op(*sides) if all(sides) and total in reading else None
    return None


def _by_case(draw: Term) -> Term:
    """A continuous draw on one noise or another, as one draw or another."""
    is_plain = isinstance(draw.op, Draw) and not draw.op.discrete and draw.op not in (race, truncated_normal)
    if not is_plain or draw.args[0].op is not ops.where:
        return draw
    test, *sides = draw.args[0].args
    return ops.where(test, *[_by_case(draw.op(side, *draw.args[1:])) for side in sides])
