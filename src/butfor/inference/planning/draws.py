"""The plan for draws of a batch. In each draw all rows have the same parameters.

Under evidence, each is picked by weight among some candidates: sampling importance resampling (Rubin, 1987).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from butfor.core.terms.input_leaves import varying
from butfor.core.terms.term import CHANCE, DRAW, FLOAT
from butfor.inference.adaptation.search import Seen
from butfor.inference.adaptation.triage import adapted
from butfor.inference.batch import Batch
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.options import Options
from butfor.inference.passes.gaussian_conditioning import conditioned, with_checks_of
from butfor.inference.planning import fitted_paths, one_by_one, particles, single
from butfor.inference.planning.engines import not_exact
from butfor.inference.planning.feasibility import possible_rows
from butfor.inference.problem import Problem
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.proposals.streams import Stream
from butfor.inference.proposals.weighing import EFFECTIVE, LOG_TOTAL
from butfor.inference.sampling.runs import USUAL_SAMPLES
from butfor.inference.sampling.stopping import STOPPED_SHORT
from butfor.modeling.worlds.values import Value
from butfor.utils.backend import are_finite

_CANDIDATES = (256, 1024, 4096, 32768)  # among which each draw is picked by weight
_LEAST_EFFECTIVE, _LEAST_IN_ANY_DRAW = 50, 5  # a pick's bias falls as one over it, so the first is a harmonic mean
_WORTH_ADAPTING = 1 << 14  # candidates of a row, which cost more than the pilot runs
_DRAWS_FOR_A_TRIAL = 16  # whose weights show which rows need an adapted proposal
FEW_DRAWS = 32  # of the parameters, under each of which a row can be a single problem


class CollapsedError(Exception):
    """Some row needs an engine of its own, which can afford few draws of the parameters."""


@dataclass
class Drawn:
    """The outputs, each of shape (rows, draws, ...). One that is the same constant throughout takes no room."""

    arrays: list[np.ndarray]
    answered: np.ndarray
    chosen: np.ndarray  # the parameters' draw, for each of ours
    columns: Mapping[str, Value]  # the scene's, for their types and labels
    timelines: Mapping[str, Any] = field(default_factory=dict)  # likewise
    tried: int = 0  # candidates, in all
    may_have_nan: bool = False
    methods: set[str] = field(default_factory=lambda: {"exact"})
    notes: dict[str, None] = field(default_factory=dict)

    def writable(self, number: int) -> np.ndarray:
        if not self.arrays[number].flags.writeable:
            self.arrays[number] = self.arrays[number].copy()
        return self.arrays[number]


@dataclass(frozen=True)
class Drawing:
    problem: Problem
    chosen: np.ndarray  # the parameters' draw, for each of ours
    options: Options
    drawn: Drawn
    slots: Sequence[int]  # where the problem's outputs go
    run: int

    def fill(self, batch: Batch) -> None:
        if batch.is_single(self.problem):
            return self._whole()
        simpler = self.problem if self.options.method == "sample" else conditioned(self.problem)
        relevant, samples = simpler.parted()[0], self.options.precision.samples or 0
        varies = varying(relevant.terms)
        has_parameters = bool(varies & DRAW) and batch.depth > 1
        if self.options.method == "exact" and varies & CHANCE and not has_parameters:
            return self._singly(batch, has_parameters)
        if self.options.method == "exact" and has_parameters:
            raise not_exact()
        if not (batch := self._as_fitted(simpler, batch)).count:
            return None
        batch = batch.where(possible_rows(with_checks_of(simpler, self.problem), batch, self.options))
        if not (batch := self._smoothed(relevant, batch)).count:
            return None
        sampler = Sampler.of(relevant, boost=False)
        if sampler.is_weighted and not has_parameters and len(self.chosen) >= FEW_DRAWS:
            return self._singly(batch, has_parameters)
        least = 1 << (max(samples // len(self.chosen), 1) - 1).bit_length()
        sizes = sorted({min(max(size, least), _CANDIDATES[-1]) for size in _CANDIDATES}) if sampler.is_weighted else [1]
        cheap = [size for size in sizes if size == 1 or size * (len(self.chosen) // self.run) < _WORTH_ADAPTING]
        batch = self._weighed(sampler, batch, sizes, len(cheap))
        is_sampled = varies & CHANCE or self.options.method == "sample"
        self.drawn.methods.add("sample" if is_sampled else "posterior" if has_parameters else "exact")
        if batch.count and has_parameters and len(set(self.chosen)) > FEW_DRAWS:
            raise CollapsedError
        if batch.count:
            one_by_one.require_few(self.problem, batch, batch.count * (len(set(self.chosen)) if has_parameters else 1))
            self._singly(batch, has_parameters)

    def _as_fitted(self, problem: Problem, batch: Batch) -> Batch:
        """Returns the rows whose paths the fit has not drawn. It has only one for each draw of the parameters."""
        if not batch.paths or len(np.unique(self.chosen)) < len(self.chosen):
            return batch
        is_left = np.ones(batch.count, bool)
        for row, bare, own in fitted_paths.matched(problem, batch):
            replace(self, problem=bare).fill(own)
            is_left[row] = False
        return batch.where(is_left)

    def _smoothed(self, problem: Problem, batch: Batch) -> Batch:
        """Returns the rows that particles do not suit."""
        found = particles.by_row(problem, batch, self.options.precision.seed, lambda own: own.draws(self.chosen))
        for row, arrays in found.items():
            place = batch.places(np.array([row]))
            self.drawn.answered[place] = self.drawn.may_have_nan = True
            self.drawn.methods.add("smc")
            for slot, array in zip(self.slots, arrays, strict=True):
                self.drawn.writable(slot)[place] = array
        return particles.left(batch, found)

    def _whole(self) -> None:
        found = single.draws(self.problem, len(self.chosen), self.options)
        for slot, array in zip(self.slots, found.arrays, strict=True):
            self.drawn.arrays[slot] = np.require(array, requirements=["WRITEABLE", "OWNDATA"])[None]
        self._note(found, len(self.chosen))
        self.drawn.answered[:] = True

    def _note(self, found: single.OutputDraws, count: int) -> None:
        self.drawn.may_have_nan = True
        self.drawn.tried += max(count, USUAL_SAMPLES)
        self.drawn.methods.add(found.method)
        self.drawn.notes.update(dict.fromkeys([STOPPED_SHORT] * found.is_short))

    def _weighed(self, prior: Sampler, batch: Batch, sizes: Sequence[int], cheap: int) -> Batch:
        """Draw with more and more candidates, adapting after the `cheap` sizes. Returns the rows for which none do."""
        if not prior.is_weighted:
            return batch.of_rows(self._in_turn(prior, batch, sizes))
        seen = self._together(prior, batch, sizes[0], is_trial=not cheap)
        is_left = seen.is_failing.copy() if cheap else seen.is_open.copy()
        if cheap:
            rows = np.flatnonzero(is_left)
            is_left[rows] = np.isin(np.arange(len(rows)), self._in_turn(prior, batch.of_rows(rows), sizes[1:cheap]))
            seen = seen._replace(is_failing=is_left.copy())
        failed = [np.zeros(0, int)]
        for sampler, rows, own, _ in adapted(prior, batch, seen, self.options.precision.seed, is_single=False):
            is_left[rows], self.drawn.answered[batch.places(rows)] = False, False
            failed.append(rows[self._in_turn(sampler, own, sizes)] if sampler else rows)
        rows = np.flatnonzero(is_left)
        failed.append(rows[self._in_turn(prior, batch.of_rows(rows), sizes[cheap:])])
        return batch.of_rows(np.sort(np.concatenate(failed)))

    def _in_turn(self, sampler: Sampler, batch: Batch, sizes: Sequence[int]) -> np.ndarray:
        """Returns the rows whose weights collapse at every size."""
        rows = np.arange(batch.count)
        for candidates in sizes:
            if len(rows):
                own = batch if len(rows) == batch.count else batch.of_rows(rows)
                rows = rows[self._together(sampler, own, candidates).is_failing]
        return rows

    def _together(self, sampler: Sampler, batch: Batch, candidates: int, is_trial: bool = False) -> Seen:
        """A trial only looks at the weights, under a few draws."""

        def digest(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
            outputs, (wrong, totals, weights, _) = results[: sampler.weighing.outputs], sampler.weighing(results)
            index: Any = np.s_[:, :, :1]
            if weights is not None:
                ends = weights.cumsum(axis=2)
                spots = ends[..., -1:] * tile.random().random((*wrong.shape, run))
                picks = (ends[:, :, None] <= spots[..., None]).sum(axis=3)
                index = (*np.indices((*wrong.shape, 1), sparse=True)[:2], np.minimum(picks, candidates - 1))
            return [wrong, totals, *(output[index] for output in outputs)]

        def store(found: Sequence[np.ndarray], tile: Tile) -> Sequence[np.ndarray]:
            for target, output in zip(targets, found[2:], strict=True):
                runs = target.reshape(len(target), used.depth, run, *target.shape[2:])
                runs[batch.places(tile.rows), tile.draws] = output.swapaxes(0, 1)
                if output.dtype == FLOAT and not are_finite(output):  # while it is still in the cache
                    self.drawn.may_have_nan = True
            return found[:2]

        run = self.run if sampler.is_weighted else 1
        used = batch.of_draws(self.chosen[::run]).thinned(_DRAWS_FOR_A_TRIAL if is_trial else len(self.chosen))
        seen = Seen(*np.zeros((2, batch.count)), *np.zeros((3, batch.count), bool))
        self.drawn.tried += used.depth * batch.count * candidates
        points = Points((self.options.precision.seed, Stream.CANDIDATES, batch.first), candidates)
        targets = [] if is_trial else [self._target(slot, batch) for slot in self.slots]
        for rows, (wrong, totals, *_) in sampler.grid.sweep(used, digest, points, None if is_trial else store):
            places, is_wrong = batch.places(rows), wrong.any(axis=0)
            if is_wrong.any():
                one_by_one.excuse(self.problem, used, rows, wrong, self.options)
            if sampler.is_weighted:
                worth = 1 / (1 / np.maximum(totals[..., EFFECTIVE], 1)).mean(axis=0)
                is_thin = (worth < _LEAST_EFFECTIVE) | (totals[..., EFFECTIVE].min(axis=0) < _LEAST_IN_ANY_DRAW)
                seen.log_evidence[rows] = totals[..., LOG_TOTAL].mean(axis=0) - np.log(candidates)
                seen.efficiency[rows], seen.is_failing[rows] = worth / candidates, is_thin & ~is_wrong
            seen.is_open[rows] = ~is_wrong
            self.drawn.answered[places] = ~(seen.is_failing[rows] | is_wrong | is_trial)
        return seen

    def _target(self, slot: int, batch: Batch) -> np.ndarray:
        array = self.drawn.arrays[slot]
        if isinstance(batch.positions, slice):  # every row is about to be written
            self.drawn.arrays[slot] = np.empty(array.shape, array.dtype)
        return self.drawn.writable(slot)

    def _singly(self, batch: Batch, has_parameters: bool) -> None:
        """One question for each kind of row and each draw of the parameters."""
        self.drawn.methods.update(["posterior"] * has_parameters)
        firsts, kinds = batch.distinct(self.problem.terms)
        chosen = self.chosen if has_parameters else np.zeros_like(self.chosen)
        for kind, row in enumerate(firsts):
            places = np.asarray(batch.places(np.flatnonzero(kinds == kind)))
            self.drawn.answered[places] = True
            for draw in np.unique(chosen):
                index = np.ix_(places, np.flatnonzero(chosen == draw))
                count = index[0].size * index[1].size
                first = batch.frame.origin + int(places[0])
                options = one_by_one.reseeded(self.options, first * batch.depth + int(draw))
                found = one_by_one.ask(self.problem, batch, row, draw, lambda own: single.draws(own, count, options))  # noqa: B023
                if found is None:
                    self.drawn.answered[places] = False
                    break
                self._note(found, count)
                for slot, array in zip(self.slots, found.arrays, strict=True):
                    self.drawn.writable(slot)[index] = array.reshape(len(places), -1, *array.shape[1:])
