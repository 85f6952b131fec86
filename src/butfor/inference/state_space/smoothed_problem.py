"""A problem whose evidence is on hidden paths, with its outputs as terms of the paths that a smoother draws."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.bundles import focused
from butfor.core.terms.input_leaves import Known
from butfor.core.terms.noise_terms import noises, race
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import FLOAT, Term, leaves, substitute, walk
from butfor.inference.abduction.guided_steps import GuidedScan
from butfor.inference.problem import Problem
from butfor.inference.state_space.feynman_kac import FeynmanKac, Lines, separate_paths, weighted
from butfor.inference.state_space.hidden_path import HiddenPath
from butfor.inference.state_space.particle_filter import Paths
from butfor.modeling.dynamics.scan import Scan

_ROUNDING = 1e-9  # of a state: what solving a step for its noise and taking it again can differ by


class SmoothedProblem:
    """The `outer` noise is what a path never forgets, or what several share. Resampling would wear it down."""

    def __init__(self, problem: Problem, paths: Sequence[HiddenPath]) -> None:
        plain = [FeynmanKac(path) for path in paths]
        uses = Counter(leaf for model in plain for leaf in (*model.own, *model.lasting))
        self.outer = [leaf for leaf, count in uses.items() if count > 1]
        self.models = [FeynmanKac(path, self.outer, is_linked=True) for path in paths]
        self.known = leaves(problem.terms, Known)
        self._noise: list[list[Term]] = []
        self._states: list[list[Term]] = []
        posterior, pins = dict[Term, Term](), dict[Term, tuple[Term, int]]()
        for number, model in enumerate(self.models):
            path, sources, carried = model.path, model.single.sources, model.step.carried
            self._noise.append(_arrays(f"noise of {number}", path.length, sources))
            self._states.append(_arrays(f"state of {number}", model.length + 1, carried))
            arrays = dict(zip(path.step.sources, path.noise, strict=True))
            for source, array in zip(sources, self._noise[-1], strict=True):
                posterior[arrays[source]] = race(array) if source.op == race else array
            originals = dict(zip(path.step.carried, (one for loop in path.loops for one in _states(loop)), strict=True))
            pins |= {originals[one]: (own, model.stride) for one, own in zip(carried, self._states[-1], strict=True)}
        problem = replace(problem, weights=())
        self.problem = problem.transformed(lambda terms: _pinned(focused(substitute(terms, posterior)), pins))

    @staticmethod
    @functools.lru_cache(maxsize=8)  # equal terms are one object, so it is never stale
    def of(problem: Problem) -> SmoothedProblem | None:
        found = weighted(problem)
        paths = separate_paths([weight.log for weight in found.weights]) if found else []
        return SmoothedProblem(found, paths) if found and paths else None

    def outputs(
        self, lines: Lines, drawn: Sequence[Paths], count: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        """For the first `count` paths of each line, with the axes (lines, paths, ...). A failed check raises."""
        values: dict[Term, np.ndarray] = {}
        for model, paths, noise, states in zip(self.models, drawn, self._noise, self._states, strict=True):
            turns = [np.stack(paths.noise[at :: len(noise)], axis=1) for at in range(len(noise))]
            steps = [array.reshape(-1, *array.shape[2:])[: model.path.length] for array in turns]
            values |= {leaf: array[0] for leaf, array in zip(model.own, paths.opening, strict=True)}
            values |= {
                leaf: np.moveaxis(a, 0, 2) for leaf, a in zip([*noise, *states], steps + paths.states, strict=True)
            }
        size, terms = len(next(iter(values.values()))) * count, self.problem.terms
        read = set(walk(terms))
        values = {leaf: array[:, :count].reshape(size, *leaf.shape) for leaf, array in values.items() if leaf in read}
        values |= {leaf: array.repeat(count, 0) if len(array) > 1 else array for leaf, array in lines.items()}
        values |= {leaf: random.standard_normal((size, *leaf.shape)) for leaf in noises(terms) if leaf not in values}
        found, outputs = (
            [np.broadcast_to(a, (size, *a.shape[1:])) for a in evaluate(terms, values)],
            self.problem.outputs,
        )
        checked = found[len(outputs) :]
        for check, failed, shown in zip(self.problem.checks, checked[::2], checked[1::2], strict=True):
            if failed.any():
                raise check.error(shown[failed.argmax()])
        return [array.reshape(-1, count, *term.shape) for term, array in zip(outputs, found, strict=False)]


def _arrays(name: str, length: int, terms: Sequence[Term]) -> list[Term]:
    return [Present(f"{name}, {at}", (length, *term.shape), term.dtype)() for at, term in enumerate(terms)]


def _states(loop: Term) -> Sequence[Term]:
    assert isinstance(loop.op, Scan)
    return loop.op.step.carried[: -2 if isinstance(loop.op, GuidedScan) else None]


def _pinned(roots: list[Term], pins: dict[Term, tuple[Term, int]]) -> list[Term]:
    """In every world, a state that is the smoothed one but for rounding becomes it. Chaos would amplify the rest."""
    done: dict[Term, Term] = {}
    for term in walk(roots):
        op, args = term.op, [done[arg] for arg in term.args]
        for one in op.step.carried if isinstance(op, Scan) else ():
            if one in pins and one.dtype == FLOAT:
                assert isinstance(op, Scan)
                (array, stride), step = pins[one], op.step
                smoothed = lookup(array, ops.to_int(ops.div(step.time, stride)))
                is_same = ops.le(ops.abs_(ops.sub(one, smoothed)), ops.mul(_ROUNDING, ops.abs_(smoothed)))
                args.insert(len(step.carried) + len(step.inputs), array)
                step = step.with_values({one: ops.where(is_same, smoothed, one)})
                op = replace(op, step=replace(step, inputs=(*step.inputs, array)))
        done[term] = op(*args) if args else term
    return [done[root] for root in roots]
