"""The posterior density of the noise for each of some rows, at any points and with its slopes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Cell, Known, is_known
from butfor.core.terms.layout import take
from butfor.core.terms.noise_terms import cut, noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import INT, Leaf, Term, leaves, walk
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.adaptation.absorption import Absorption
from butfor.inference.adaptation.charts import Charts
from butfor.inference.adaptation.surprise import outline
from butfor.inference.batch import Batch
from butfor.inference.execution.gradients import Differentiable
from butfor.utils.workers import in_parallel

MANY_DIMENSIONS = 32  # past which a few ellipsoids cannot follow a curved wall or ridge
_MOST_CHARTS = 12  # that are searched in, besides the noise's own; further absorptions only give starts
_MOST_HELD = 64  # choices between the states of finite draws that a search can hold fixed
_PER_ORDER = 1e6  # what one more density costs in logs, as any point mass outweighs it
_NUMBERS_AT_ONCE = 1 << 22  # of all the steps of a program, which a gradient keeps
_FEWEST_AT_ONCE = 1024  # points: they hide Python's time on each operation


@dataclass(frozen=True)
class Walkers:
    """What stays fixed while each of some points moves: its row, its seeds, the states that it holds, and its chart.

    A state of 0 leaves a choice summed over, as it is in the likelihood.
    """

    rows: np.ndarray
    seeds: np.ndarray
    states: np.ndarray
    charts: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice) -> Walkers:
        return Walkers(self.rows[chosen], self.seeds[chosen], self.states[chosen], self.charts[chosen])

    def released(self) -> Walkers:
        return replace(self, states=np.zeros_like(self.states))


class Landscape:
    """Points have the axes (walkers, points of each, elements). All rows are under one draw of the parameters."""

    def __init__(
        self, weight: Likelihood, sources: Sequence[Term], absorptions: Sequence[Absorption], batch: Batch
    ) -> None:
        self.sources, self.absorptions, self.rows = sources, absorptions, batch.count
        self.dimensions = sum(source.size for source in self.sources)
        self._seeds = [source for source in noises(weight) if source not in self.sources]
        choices = [term for term in outline(weight.log) if term.op is ops.logaddexp][-_MOST_HELD:]
        self.choices, self._states = len(choices), Leaf("held states", (len(choices),), INT)()
        searched = self.absorptions[: _MOST_CHARTS if self.dimensions <= MANY_DIMENSIONS else 1]
        self.charts, chart = 1 + len(searched), Leaf("chart", (), INT)()
        weight = weight._replace(log=_holding(weight.log, choices, self._states))
        self.weight = weight = Charts(self.sources, searched).likelihood(weight, chart)
        log = ops.sub(weight.log, ops.mul(_PER_ORDER, weight.order))
        self.unsearched = self.absorptions[len(searched) :]
        self._solved = [ops.where(one.is_solved, one.values[one.source], np.nan) for one in self.unsearched]
        self._known = _known_parts([log, weight.distance, *self._solved], batch)
        self._others = [*self._seeds, self._states, chart, *self._known]
        self.likelihood = Differentiable(log, self.sources, self._others)

    @cached_property
    def nearness(self) -> Differentiable:
        """It rises to 0 as an impossible point comes to be possible."""
        distance = self.weight.distance
        return Differentiable(ops.neg(ops.mul(distance, distance)), self.sources, self._others)

    def walkers(self, charts: np.ndarray, random: np.random.Generator) -> Walkers:
        """In these charts for each row, one row after another."""
        charts = np.broadcast_to(charts, (self.rows, charts.shape[-1]))
        seeds = random.standard_normal((charts.size, sum(source.size for source in self._seeds)))
        rows = np.arange(self.rows).repeat(charts.shape[1])
        return Walkers(rows, seeds, np.zeros((charts.size, self.choices), INT), charts.ravel())

    def values(self, function: Differentiable, walkers: Walkers, points: np.ndarray) -> np.ndarray:
        """With minus infinity wherever they are not finite."""
        (found,) = self._mapped(lambda inputs: [function.value(inputs)], walkers, points)
        return np.where(np.isfinite(found), found, -np.inf)

    def slopes(self, function: Differentiable, walkers: Walkers, points: np.ndarray) -> np.ndarray:
        """With NaN wherever the value is not finite."""
        found, slopes = self._mapped(function.with_slopes, walkers, points)
        return np.where(np.isfinite(found)[..., None], slopes, np.nan)

    def absorbed(self, walkers: Walkers, points: np.ndarray) -> np.ndarray:
        """The points as each unsearched absorption moves them, along a new second axis. NaN if it has no solution."""
        inputs = [*self.sources, *self._others]
        found = self._mapped(lambda own: evaluate(self._solved, dict(zip(inputs, own, strict=True))), walkers, points)
        moved = np.repeat(points[:, None], len(found), axis=1)
        starts = dict(zip(self.sources, np.cumsum([0, *(source.size for source in self.sources)]), strict=False))
        for at, (one, values) in enumerate(zip(self.unsearched, found, strict=True)):
            moved[:, at, :, starts[one.source] :][..., : one.source.size] = values.reshape(*points.shape[:2], -1)
        return moved

    def _mapped(
        self, function: Callable[[list[np.ndarray]], Sequence[np.ndarray]], walkers: Walkers, points: np.ndarray
    ) -> list[np.ndarray]:
        flat, step = points.reshape(-1, self.dimensions), max(_NUMBERS_AT_ONCE // self.likelihood.cost, _FEWEST_AT_ONCE)

        def piece(start: int) -> Sequence[np.ndarray]:
            noise = flat[start : start + step]
            own = walkers[np.arange(start, start + len(noise)) // points.shape[1]]
            inputs = [*cut(noise.T, [source.shape for source in self.sources])]
            inputs += [*cut(own.seeds.T, [source.shape for source in self._seeds]), own.states, own.charts]
            return function(inputs + [array if len(array) == 1 else array[own.rows] for array in self._known.values()])

        pieces = [piece(0)] if len(flat) <= step else list(in_parallel(piece, range(0, len(flat), step)))
        joined = [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*pieces, strict=True)]
        return [array.reshape(*points.shape[:2], *array.shape[1:]) for array in joined]


def _holding(log: Term, choices: Sequence[Term], states: Term) -> Term:
    """A likelihood in which each sum over two states can be held at either.

    Where one state's likelihood is flat, it would hide the slope towards where the other's is far higher.
    """
    places, done = {term: at for at, term in enumerate(choices)}, dict[Term, Term]()
    for term in outline(log) if choices else ():
        args = tuple(done.get(arg, arg) for arg in term.args)
        done[term] = term.with_args(args)
        if term in places:
            state = take(states, places[term])
            done[term] = ops.where(ops.eq(state, 0), done[term], ops.where(ops.eq(state, 1), *args))
    return done.get(log, log)


def _known_parts(roots: Sequence[Term], batch: Batch) -> dict[Term, np.ndarray]:
    """What the cells and parameters alone decide, so that it is computed once for each row."""
    read = dict.fromkeys([*roots, *(arg for term in walk(roots, is_known) for arg in term.args)])
    parts = [term for term in read if is_known(term) and term.value is None]
    middle = slice(batch.depth // 2, batch.depth // 2 + 1)
    given = {
        leaf: batch.cells(leaf) if type(leaf.op) is Cell else batch.draws[leaf][middle] for leaf in leaves(parts, Known)
    }
    found = evaluate(parts, given)
    return {term: array[:1] if not array.strides[0] else array for term, array in zip(parts, found, strict=True)}
