"""Draws for many rows, or under a posterior. In each draw all rows have the same parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms.input_leaves import CHANCE, DRAW, Dependencies
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Term
from butfor.inference.batch import Batch
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.options import Options, Precision
from butfor.inference.passes.sums_of_products import collected
from butfor.inference.planning import one_by_one
from butfor.inference.planning.feasibility import possible_rows
from butfor.inference.planning.importance_sampling import Sampler, effective
from butfor.inference.posing import empirical_covariates
from butfor.inference.posing.column_binding import are_finite
from butfor.inference.posing.parameters import with_shared_draws
from butfor.inference.posing.pose import coupling_notes
from butfor.inference.posing.query import Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.inference.queries import draws as ordinary
from butfor.inference.queries.solving import not_exact
from butfor.inference.sampling.monte_carlo import FIRST_ROUND
from butfor.inference.sampling.streams import Stream
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.values import Value
from butfor.results import Draws
from butfor.results.rowwise import RowDraws

_CANDIDATES = (256, 1024, 4096, 32768)  # among which each draw is picked by weight
_LEAST_EFFECTIVE, _LEAST_IN_ANY_DRAW = 50, 5  # a pick's bias falls as one over it, so the first is a harmonic mean
_WORTH_ADAPTING = 1 << 14  # candidates of a row, which cost more than the pilot runs
_FEW_DRAWS = 32


class _CollapsedError(Exception):
    """Some row needs an engine of its own, which can afford few draws of the parameters."""


@dataclass
class Drawn:
    """The outputs, each of shape (rows, draws, ...). One that is the same constant throughout takes no room."""

    arrays: list[np.ndarray]
    answered: np.ndarray
    chosen: np.ndarray  # the parameters' draw, for each of ours
    tried: int = 0  # candidates, in all
    may_have_nan: bool = False
    methods: set[str] = field(default_factory=lambda: {"exact"})
    notes: dict[str, None] = field(default_factory=dict)

    def writable(self, number: int) -> np.ndarray:
        if not self.arrays[number].flags.writeable:
            self.arrays[number] = self.arrays[number].copy()
        return self.arrays[number]


def draw(query: Query, count: int, columns: Mapping[str, Expr], options: Options) -> Draws:
    values: dict[str, Value] = {}  # whose types and labels are the same in every scene
    branching = [name for name, variable in query.prior.variables.items() if variable.reached is not TRUE]

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        values.update({name: scene.value(expr) for name, expr in columns.items()})
        found = list(values.values())
        ordinary.require_room(query.batch.count * count * sum(value.term.size for value in found))
        novel = ordinary.unaligned(scene, [value.term for value in found]) if branching else {}
        pairs = [term for value in found for term in (value.term, value.exists)]
        return [*pairs, *(novel.get(name, FALSE) for name in branching)], []

    drawn = draw_terms(query, asking, count, options)
    notes = (*query.batch.frame.notes, *drawn.notes, *query.require_possible(drawn.answered, options))
    arrays, made, is_complete = iter(drawn.arrays), {}, drawn.answered.all()
    for name, value in values.items():
        numbers, exists = next(arrays), next(arrays)
        if not is_complete:
            exists = exists & drawn.answered[:, None]
        elif not exists.flags.writeable and exists.flat[0]:  # the constant that it started as
            exists = np.ones((1, 1), bool)
        if drawn.may_have_nan:
            _refuse_nan(name, numbers, exists, query.batch)
        made[name] = ordinary.column(value, numbers, exists)
    how = {
        "method": max(drawn.methods),
        "unaligned": [name for name, flags in zip(branching, arrays, strict=True) if flags[drawn.answered].any()],
        "notes": notes,
        "labels": {name: value.labels for name, value in values.items() if value.labels},
    }
    if query.units:
        return RowDraws(made, query.row_axis, query.column, **how)
    return Draws({name: column[0] for name, column in made.items()}, **how)  # type: ignore[arg-type]


def survey(query: Query, expr: Expr, count: int, seed: int) -> np.ndarray:
    """The distinct values that some draws of a quantity have."""

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        return [scene.value(expr).term, scene.value(expr).exists], []

    options = Options("auto", Precision(seed))
    drawn = draw_terms(query, asking, count, options)
    query.require_possible(drawn.answered, options)
    numbers, exists = drawn.arrays
    return np.unique(numbers[exists & drawn.answered[:, None]])


def _refuse_nan(name: str, numbers: np.ndarray, exists: np.ndarray, batch: Batch) -> None:
    if numbers.dtype == FLOAT and not are_finite(numbers):
        wrong = (np.isnan(numbers).reshape(*numbers.shape[:2], -1).any(axis=2) & exists).any(axis=1)
        if wrong.any():
            raise one_by_one.in_rows(ordinary.is_nan(name).error(np.array(True)), batch, np.flatnonzero(wrong))


def draw_terms(query: Query, asking: Outputs, count: int, options: Options) -> Drawn:
    random, depth = np.random.default_rng([options.precision.seed, Stream.PARAMETER_ORDER]), query.batch.depth
    ordinary.require_room(count)
    # With no posterior, each draw has parameters of its own, from their priors.
    order = random.permutation(depth) if query.posterior else np.arange(depth := count)
    fewer = np.resize(order[:_FEW_DRAWS], count)
    drawn = draws_under(query, asking, np.resize(order, count), fewer, options, shared=depth)
    note = f"The evidence pins the latent variables tightly, so only {_FEW_DRAWS} draws of the parameters were used."
    return replace(drawn, notes={**drawn.notes, note: None}) if drawn.chosen is fewer else drawn


def draws_under(
    query: Query,
    asking: Outputs,
    chosen: np.ndarray,
    fewer: np.ndarray,
    options: Options,
    run: int = 1,
    shared: int = 0,
) -> Drawn:
    """A draw under each `chosen` draw of the parameters. `fewer` has as many, of which at most 32 differ.

    Where those come in equal runs of a given length, the draws of a `run` are picked from one set of candidates.
    With `shared`, the number that are chosen among, a parameter that is still random is the same in all rows.
    """
    try:
        return _with_draws(query, asking, chosen, options, run, shared)
    except _CollapsedError:
        return _with_draws(query, asking, fewer, options, run, shared)


def _with_draws(query: Query, asking: Outputs, chosen: np.ndarray, options: Options, run: int, shared: int) -> Drawn:
    (outputs, problems), rows = query.posed(asking), query.batch.count
    starts = [np.ones((), term.dtype) if term is TRUE else np.zeros((), term.dtype) for term in outputs]
    arrays = [
        np.broadcast_to(start, (rows, len(chosen), *term.shape)) for start, term in zip(starts, outputs, strict=True)
    ]
    drawn = Drawn(arrays, np.zeros(rows, bool), chosen)
    for posed in problems:
        problem, batch = posed.problem, posed.batch
        drawn.notes.update(dict.fromkeys(coupling_notes(posed.scene, problem)))
        if posed.pooled:
            problem, batch, notes = posed.matching()
            problem, batch = empirical_covariates.as_one_unit(problem, batch)
            drawn.notes.update(dict.fromkeys(notes))
        if shared:
            problem, batch = with_shared_draws(posed.scene, problem, batch, shared, options.precision.seed)
        varying = [n for n, term in enumerate(problem.outputs) if not term.always(starts[n]) or term.dtype == FLOAT]
        problem = replace(problem, outputs=tuple(collected([problem.outputs[number] for number in varying])))
        _Drawing(problem, chosen, options, drawn, varying, run).fill(batch, options.precision.samples or 0)
    return drawn


@dataclass(frozen=True)
class _Drawing:
    problem: Problem
    chosen: np.ndarray  # the parameters' draw, for each of ours
    options: Options
    drawn: Drawn
    slots: Sequence[int]  # where the problem's outputs go
    run: int

    def fill(self, batch: Batch, samples: int) -> None:
        varies = Dependencies().of(self.problem.parted()[0].terms)
        has_parameters = bool(varies & DRAW) and batch.depth > 1
        if self.options.method == "exact" and varies & CHANCE and not has_parameters:
            return self._singly(batch, has_parameters)
        if self.options.method == "exact" and has_parameters:
            raise not_exact()
        batch = batch.where(possible_rows(self.problem, batch, self.options))
        if not batch.count:
            return None
        sampler = Sampler.of(self.problem, boost=False)
        if sampler.is_weighted and not has_parameters and len(self.chosen) >= _FEW_DRAWS:
            return self._singly(batch, has_parameters)
        least = 1 << (max(samples // len(self.chosen), 1) - 1).bit_length()
        sizes = sorted({min(max(size, least), _CANDIDATES[-1]) for size in _CANDIDATES}) if sampler.is_weighted else [1]
        cheap = [size for size in sizes if size == 1 or size * (len(self.chosen) // self.run) < _WORTH_ADAPTING]
        batch = self._in_turn(sampler, batch, cheap)
        adapted = sampler.adapted(batch, self.options.precision.seed) if batch.count else None
        batch = self._in_turn(*adapted, sizes) if adapted else self._in_turn(sampler, batch, sizes[len(cheap) :])
        is_sampled = varies & CHANCE or self.options.method == "sample"
        self.drawn.methods.add("sample" if is_sampled else "posterior" if has_parameters else "exact")
        if batch.count and has_parameters and len(set(self.chosen)) > _FEW_DRAWS:
            raise _CollapsedError
        if batch.count:
            one_by_one.require_few(self.problem, batch, batch.count * (len(set(self.chosen)) if has_parameters else 1))
            self._singly(batch, has_parameters)

    def _in_turn(self, sampler: Sampler, batch: Batch, sizes: Sequence[int]) -> Batch:
        for candidates in sizes:
            batch = self._together(sampler, batch, candidates) if batch.count else batch
        return batch

    def _together(self, sampler: Sampler, batch: Batch, candidates: int) -> Batch:
        """Returns the rows whose weights collapsed."""

        def digest(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
            outputs, (weights, wrong) = results[: sampler.means.outputs], sampler.means.weigh(results)
            index: Any = np.s_[:, :, :1]
            if weights is not None:
                totals = weights.cumsum(axis=2)
                spots = totals[..., -1:] * tile.random.random((*wrong.shape, run))
                picks = (totals[:, :, None] <= spots[..., None]).sum(axis=3)
                index = (*np.indices((*wrong.shape, 1), sparse=True)[:2], np.minimum(picks, candidates - 1))
            worth = np.broadcast_to(np.inf, wrong.shape) if weights is None else effective(weights)
            return [wrong, worth, *(output[index] for output in outputs)]

        def store(found: Sequence[np.ndarray], tile: Tile) -> Sequence[np.ndarray]:
            for target, output in zip(targets, found[2:], strict=True):
                runs = target.reshape(len(target), used.depth, run, *target.shape[2:])
                runs[batch.places(tile.rows), tile.draws] = output.swapaxes(0, 1)
                if output.dtype == FLOAT and not are_finite(output):  # while it is still in the cache
                    self.drawn.may_have_nan = True
            return found[:2]

        run = self.run if sampler.is_weighted else 1
        used, collapsed = batch.of_draws(self.chosen[::run]), np.zeros(batch.count, bool)
        self.drawn.tried += used.depth * batch.count * candidates
        points = Points((self.options.precision.seed, Stream.ROW_DRAWS, batch.first), candidates)
        targets = [self._target(slot, batch) for slot in self.slots]
        for rows, (wrong, worth) in sampler.grid.sweep(used, digest, points, store):
            places, is_wrong = batch.places(rows), wrong.any(axis=0)
            if is_wrong.any():
                one_by_one.excuse(self.problem, used, rows, wrong, self.options)
            if sampler.is_weighted:
                is_biased = (1 / np.maximum(worth, 1)).mean(axis=0) > 1 / _LEAST_EFFECTIVE
                collapsed[rows] = (is_biased | (worth.min(axis=0) < _LEAST_IN_ANY_DRAW)) & ~is_wrong
            self.drawn.answered[places] = ~(collapsed[rows] | is_wrong)
        return batch.of_rows(np.flatnonzero(collapsed))

    def _target(self, slot: int, batch: Batch) -> np.ndarray:
        array = self.drawn.arrays[slot]
        if isinstance(batch.positions, slice):  # every row is about to be written
            self.drawn.arrays[slot] = np.empty(array.shape, array.dtype)
        return self.drawn.writable(slot)

    def _singly(self, batch: Batch, has_parameters: bool) -> None:
        """One question for each kind of row and each draw of the parameters."""
        self.drawn.may_have_nan = True
        firsts, kinds = batch.distinct(self.problem.terms)
        chosen = self.chosen if has_parameters else np.zeros_like(self.chosen)
        for kind, row in enumerate(firsts):
            places = np.asarray(batch.places(np.flatnonzero(kinds == kind)))
            self.drawn.answered[places] = True
            for draw in np.unique(chosen):
                index = np.ix_(places, np.flatnonzero(chosen == draw))
                count = index[0].size * index[1].size
                self.drawn.tried += max(count, FIRST_ROUND)
                first = batch.frame.origin + int(places[0])
                options = one_by_one.reseeded(self.options, first * batch.depth + int(draw))
                found = one_by_one.ask(self.problem, batch, row, draw, lambda own: ordinary.solve(own, count, options))  # noqa: B023
                if found is None:
                    self.drawn.answered[places] = False
                    break
                self.drawn.methods.add(max(found[1], "posterior") if has_parameters else found[1])
                for slot, array in zip(self.slots, found[0], strict=True):
                    self.drawn.writable(slot)[index] = array.reshape(len(places), -1, *array.shape[1:])
