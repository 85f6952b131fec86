"""A hidden path as programs for particles: its opening, its step, and the link from one state to a given next one.

A line is one filter, with cells and parameters of its own. Arrays have an axis for the lines, and then the particles.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import Known
from butfor.core.terms.loop_invariants import separate
from butfor.core.terms.noise_terms import NoiseAt, noise_of, noises, race, truncated_normal, without_race
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import CHANCE, FLOAT, Leaf, Term, leaves, substitute, walk
from butfor.inference.abduction.conditioning import of_one_step
from butfor.inference.abduction.discrete import count_behind
from butfor.inference.abduction.equalities import Solver
from butfor.inference.abduction.guided_steps import GuidedScan, solve_step
from butfor.inference.abduction.weights import ZERO
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.state_space.direct_counts import drawn_directly
from butfor.inference.state_space.hidden_path import HiddenPath, hidden_paths
from butfor.inference.state_space.path_weights import as_weights
from butfor.modeling.dynamics.step import Step, as_source
from butfor.utils.backend import NUMPY, Array, Backend

Lines = Mapping[Term, np.ndarray]  # each leaf's value in every line, or the one that they share
_ON_NUMPY = 12  # times dearer than a compiled step
_LONGEST_STRIDE = 4  # steps that are taken as one, so that there is noise enough to reach any state


@dataclass(frozen=True)
class Stages:
    """One program for what all the particles of a line share at a step, and one for the rest."""

    shared: Program
    own: Program

    @property
    def calls_python(self) -> bool:
        return any(op.calls_python for program in (self.shared, self.own) for op, _ in program.instructions)

    def run(self, backend: Backend, shared: Sequence[Array], own: Sequence[Array], shape: Sequence[int]) -> list[Array]:
        xp, (lines, count) = backend.xp, shape
        known = [xp.repeat(one, count, 0) if len(one) > 1 else one for one in self.shared.run(backend, shared, [])]
        found = self.own.run(backend, [*(one.reshape(lines * count, *one.shape[2:]) for one in own), *known], [])
        return [
            (one if len(one) > 1 else xp.broadcast_to(one, (lines * count, *one.shape[1:]))).reshape(
                lines, count, *one.shape[1:]
            )
            for one in found
        ]


class Staged(NamedTuple):
    stages: Stages
    shared: list[Term]  # what the first stage reads, after the time
    constants: list[np.ndarray]

    @staticmethod
    def of(outputs: Sequence[Term], own: Sequence[Term], time: Term, inputs: Mapping[Term, Term]) -> Staged:
        second, between = separate(outputs, own)
        between = substitute(between, inputs)
        shared = [term for term in separate(between, [time])[1] if term.value is None]
        first, constants = lay_out(between, [time, *shared])
        return Staged(Stages(first, second), shared, [value[None] for value in constants])

    def arguments(self, lines: Lines) -> list[np.ndarray]:
        inputs = leaves(self.shared, Leaf)
        program, constants = lay_out(self.shared, inputs)
        return [*program.run(NUMPY, [lines[leaf] for leaf in inputs], constants), *self.constants]


class Link(NamedTuple):
    """From a state, the next and some noise: the log density of that transition with its order, and its own noise."""

    weight: Staged
    noise: Staged
    is_kept: tuple[bool, ...]  # the sources that it leaves as they are


class FeynmanKac:
    """The `outer` noise is given with each line. Any other that all steps share becomes part of the state."""

    def __init__(self, path: HiddenPath, outer: Collection[Term] = (), is_linked: bool = False) -> None:
        step, live = path.step, path.step.needed([path.log])
        following, start = (dict(zip(step.carried, terms, strict=True)) for terms in (step.following, path.start))
        read = set(walk([path.log, *map(following.__getitem__, live)]))
        inputs = {name: term for name, term in zip(step.inputs, path.inputs, strict=True) if name in read}
        static = {name: term for name, term in inputs.items() if set(noises([term])).difference(outer)}
        self.path, self.inputs = path, {name: term for name, term in inputs.items() if name not in static}
        self.start = [*map(start.__getitem__, live), *static.values()]
        rest = ops.fold(ops.add_logs, [reduce_all("sum", part) for part in path.rest], ZERO)
        self.own = [leaf for leaf in noises([rest, *self.start]) if leaf not in outer]
        self.opening = Staged.of([rest, *self.start], self.own, step.time, {})
        sources = tuple(source for source in step.sources if source in read)
        after = (*map(following.__getitem__, live), *static)
        self.single = Step(step.time, (*live, *static), after, (path.log,), (None,), (), sources, step.rank)
        self.stride, self.step, self.link = 1, self._strided(1), None
        for stride in (
            range(1, min(sum(one.size for one in self.single.carried), _LONGEST_STRIDE) + 1) if is_linked else ()
        ):
            if link := self._link(strided := self._strided(stride)):
                self.stride, self.step, self.link = stride, strided, link
                break
        self.length = -(-path.length // self.stride)
        self.noise = [without_race(source) for source in self.step.sources]
        results, own = [*self.step.records, *self.step.following], [*self.step.carried, *self.noise]
        self.move, self.quick_move = self._staged(results, own), self._staged(drawn_directly(results), own)

    @functools.cached_property
    def lasting(self) -> list[Term]:
        """The noise that the path never forgets: behind the states that no step's own noise moves."""
        moved = self.single.reached(self.single.sources)
        return noises(first for one, first in zip(self.single.carried, self.start, strict=True) if one not in moved)

    @property
    def width(self) -> int:
        """How many numbers a particle has at one step."""
        return sum(term.size for term in (*self.step.carried, *self.noise))

    @property
    def cost(self) -> int:
        """Of one particle along the whole path, in compiled steps of one number."""
        return self.path.length * max(self.width // (2 * self.stride), 1) * _ON_NUMPY**self.move.stages.calls_python

    def _staged(self, outputs: Sequence[Term], own: Sequence[Term]) -> Staged:
        return Staged.of(outputs, own, self.step.time, self.inputs)

    def _strided(self, stride: int) -> Step:
        """So many steps as one. Those past the end meet no evidence."""
        step, logs, sources = self.single, [], list[Term]()
        state: Sequence[Term] = step.carried
        for turn in range(stride):
            own = [noise_of(without_race(source)) for source in step.sources]
            sources += (new := [as_source(replace(one, rank=turn, part=(one.rank, *one.part))()) for one in own])
            time = ops.add(ops.mul(step.time, stride), turn)
            values = zip((step.time, *step.carried, *step.sources), (time, *state, *new), strict=True)
            log, *state = substitute([*step.records, *step.following], dict(values))
            logs.append(ops.where(ops.lt(time, self.path.length), log, ZERO))
        log = ops.fold(ops.add_logs, logs, ZERO)
        return replace(step, following=tuple(state), records=(log,), sources=tuple(sources))

    def _link(self, step: Step) -> Link | None:
        """Abduction on the step, with its next state as the evidence."""
        wanted = [Known(f"next {at}", one.shape, one.dtype)() for at, one in enumerate(step.carried)]
        first = [one for one, term in zip(step.carried, self.start, strict=True) if set(noises([term])) & {*self.own}]
        varied = self.single.reached([*self.single.sources, *first])
        ends = [
            (after, value)
            for one, after, value in zip(step.carried, step.following, wanted, strict=True)
            if one in varied
        ]
        conditions = tuple(condition for after, value in ends for condition in _arriving(after, value))
        records = substitute(step.records, {after: value for after, value in ends if after.args})
        step = replace(step, records=tuple(records), inputs=tuple(self.inputs))
        try:
            found = solve_step(step, conditions, of_one_step) or solve_step(step, conditions[::-1], of_one_step)
        except ImpossibleEvidenceError:
            return None
        if found is None:
            return None
        potential, *sources, log, order = found[len(step.following) :]
        fresh = [replace(noise_of(without_race(source)), generation=1)() for source in step.sources]
        sources = [term.args[0] if term.op == race else NoiseAt(race)(term) if old.op == race else term
                   for term, old in zip(sources, step.sources, strict=True)]  # fmt: skip
        is_kept = tuple(new is old for new, old in zip(sources, fresh, strict=True))
        weight, kept = [ops.add_logs(log, potential), order], {one for one in fresh if one in sources}
        # The present transition is weighed at its own noise, so what the link confines must have no say in that.
        confined = [term.args[0] for term in walk(weight) if term.op == truncated_normal]
        if not kept.issuperset(confined) or not set(fresh).issuperset(noises([*weight, *sources])):
            return None
        own = [*step.carried, *wanted, *fresh]
        return Link(self._staged(weight, own), self._staged(sources, own), is_kept)


def _arriving(after: Term, value: Term) -> list[Term]:
    """Conditions that a state has a value. One in floats may be moved by counts alone."""
    if after.dtype != FLOAT or Solver(Rewriter()).is_continuous(after):
        return [ops.equal(after, value)]
    near = ops.le(ops.abs_(ops.sub(after, value)), ops.mul(ops.RELATIVE_ROUNDING, ops.abs_(value)))
    count = count_behind(after, value, Rewriter())
    return [ops.eq(count.draw, count.whole), near] if count else [near]


def weighted(problem: Problem) -> Problem | None:
    """The problem with its conditions as weights. None if its units differ in how many densities they have."""
    return as_weights(problem, lambda _: True) if all(is_even(weight.order) for weight in problem.weights) else None


def is_even(order: Term) -> bool:
    if not order.varies & CHANCE:
        return True
    for loop in leaves([order], GuidedScan):
        if isinstance(op := loop.op, GuidedScan) and order is op.evidence(loop)[1]:
            inputs = zip(op.step.inputs, op.step.arguments(loop.args)[1], strict=True)
            drawn = [*op.step.carried[:-1], *(name for name, term in inputs if term.varies & CHANCE)]
            return not noises(op.step.following[-1:]) and set(drawn).isdisjoint(leaves(op.step.following[-1:], Present))
    return False


def separate_paths(logs: Sequence[Term]) -> list[HiddenPath]:
    """Paths that share out all of a log likelihood. There are none if any loop in it cannot be taken by steps."""
    paths = list(hidden_paths(logs))
    loops, taken = {loop for path in paths for loop in path.loops}, set[Term]()
    for at, path in enumerate(paths):
        rest = [part for part in path.rest if part not in taken and loops.isdisjoint(walk([part]))]
        paths[at] = replace(path, rest=tuple(rest))
        taken.update(rest)
    return paths
