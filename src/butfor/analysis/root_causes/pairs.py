"""Drawing the pairs: units from their distribution given the rows, and baselines from the model's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from butfor.analysis.root_causes.game import Game
from butfor.analysis.root_causes.shapley_values import Batches, Board
from butfor.core.scm import Covariate
from butfor.core.terms.input_leaves import Parameter
from butfor.core.terms.noise_terms import cut, noises, unseeded_noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import BOOL, Term, constant, leaves, substitute
from butfor.inference.execution import sobol
from butfor.inference.options import Options
from butfor.inference.parts import GROUPS, Effort
from butfor.inference.passes.defensive_mixture import Mixture, is_of_a_mixture
from butfor.inference.passes.rare_events import find_tails, may_hide_a_tail, usual_noise
from butfor.inference.planning import one_by_one
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene, Units
from butfor.inference.problem import Problem
from butfor.inference.proposals.streams import Stream
from butfor.inference.queries.draws import draws_under
from butfor.inference.sampling.importance_sampling import single_means
from butfor.inference.sampling.runs import UNEVEN
from butfor.utils.backend import NUMPY

MOST_NUMBERS = 1 << 22  # held at once, for the moves of all pairs
_LONGEST_RUN = 32  # pairs whose noise is picked from one set of candidates: longer runs cost less, but repeat more
_COST_OF_A_CANDIDATE = 16  # a rough count of the numbers computed for each that it holds
_USUAL = "The mean of the outcome"
_EXAMPLES = 64  # of rows and draws, in which to look for tails


@dataclass(frozen=True)
class BaselineSamples:
    """Standard normal noise with a column for each, and when each player joins.

    The noise's last rows pick a training row, and then a component of the proposal.
    """

    noise: np.ndarray
    turns: np.ndarray

    def repeated(self, times: int, blocks: int = 1) -> BaselineSamples:
        """Each of so many equal blocks, so many times over."""
        order = np.tile(np.arange(len(self.turns)).reshape(blocks, -1), times).ravel()
        return BaselineSamples(self.noise[:, order], self.turns[order])


class Results(NamedTuple):
    """For each row: what `Board.play` gives each pair, and the variance of the baselines' payoffs; or NaN."""

    numbers: np.ndarray
    variance: np.ndarray


class Pairs:
    """Each baseline comes with its mirror image, who has the opposite noise and has the players join in reverse."""

    def __init__(self, query: Query, game_of: Callable[[Scene], Game], game: Game, options: Options) -> None:
        self.query, self.game_of, self.game = query, game_of, game
        self.options = Options("auto", replace(options.precision, samples=None, atol=None))
        self.board = Board(game)
        redrawn = [piece for piece, player in game.pieces.items() if player]
        self.noises, self.covariates = noises(redrawn), leaves(redrawn, Covariate)
        self.parameters = leaves(game.roots, Parameter)
        self.width = sum(term.size for term in (*game.pieces, *self.board.moves, *self.parameters))
        self.notes: dict[str, None] = {}
        self._mixtures: list[Mixture | None] = []  # one, from the first round's rows and draws
        self._example: dict[Term, Term] | None = None  # of what is not redrawn
        self._random = np.random.default_rng([options.precision.seed, Stream.TAILS])
        self.work = 0  # roughly how many numbers have been computed
        self.is_tight = False  # whether some row's noise can be found under only a few draws of the parameters at once

    def baselines(self, stream: tuple[int, ...], replicates: int, points: int) -> BaselineSamples:
        random = np.random.default_rng([self.options.precision.seed, Stream.BASELINE, *stream])
        dimensions = sum(source.size for source in self.noises) + 2
        noise = sobol.normal(NUMPY, sobol.net(dimensions, points), sobol.scrambles(random, dimensions, replicates))
        order = np.tile(np.arange(self.board.count, dtype=np.int32), (replicates * points, 1))
        return BaselineSamples(noise, order if self.board.is_listed else random.permuted(order, axis=1))

    def results(
        self, rows: np.ndarray, draws: np.ndarray, run: int, meet: Callable[[np.ndarray], BaselineSamples], number: int
    ) -> Iterator[tuple[slice, Results]]:
        """The results of some rows at a time, with a `run` of pairs under each of these draws of the parameters.

        `meet` gives the baselines for all the pairs of some rows. Rounds with another `number` are independent.
        """
        chosen = np.repeat(draws, run)
        step = max(MOST_NUMBERS // (self.width * len(chosen)), 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            options = one_by_one.reseeded(self.options, number * self.query.batch.count + int(rows[start]))
            yield part, self._results(rows[part], chosen, min(run, _LONGEST_RUN), meet, options)

    def _results(
        self,
        rows: np.ndarray,
        chosen: np.ndarray,
        run: int,
        meet: Callable[[np.ndarray], BaselineSamples],
        options: Options,
    ) -> Results:
        distinct, places = np.unique(chosen, return_inverse=True)
        kept = min(len(distinct), GROUPS)
        fewer = distinct[(2 * (places * kept // len(distinct)) + 1) * len(distinct) // (2 * kept)]
        tried = fewer if self.is_tight and len(rows) == 1 else chosen
        drawn = draws_under(self._of_rows(rows), self._asking, tried, fewer, options, run)
        self.notes.update(drawn.notes)
        self.is_tight |= drawn.chosen is fewer
        self.work += _COST_OF_A_CANDIDATE * drawn.tried * self.width + 2 * len(rows) * len(chosen) * self.board.cost
        result = Results(np.full((len(rows), len(chosen), self.board.count + 2), np.nan), np.full(len(rows), np.nan))
        if not (count := int(drawn.answered.sum())):
            return result
        pieces = {
            piece: array[drawn.answered].reshape(-1, *piece.shape)
            for piece, array in zip(self.game.pieces, drawn.arrays, strict=True)
        }
        used = np.tile(drawn.chosen, count)
        parameters = {leaf: self.query.batch.draws[leaf][used] for leaf in self.parameters}
        own = self.board.moves_of(pieces | parameters)
        fixed = {piece: pieces[piece] for piece, player in self.game.pieces.items() if not player} | parameters
        tiled, played = meet(rows[drawn.answered]), []
        for noise, turns in ((tiled.noise, tiled.turns), (-tiled.noise, self.board.count - 1 - tiled.turns)):
            played.append(self._played(own, fixed, noise, turns).reshape(count, len(chosen), -1))
        self._require_a_mean(played[0][0, :, -1])
        result.numbers[drawn.answered] = (played[0] + played[1]) / 2
        result.variance[drawn.answered] = np.var([numbers[..., -1] for numbers in played], axis=(0, 2))
        return result

    def _played(self, own: list[np.ndarray], fixed: Batches, noise: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """As `Board.play`, with the baseline's noise moved to any tail that matters, and weighted for that."""
        baseline = self._drawn_from(noise) | dict(fixed)
        if not (mixture := self._tails(baseline)):
            return self.board.play(own, self.board.moves_of(baseline), turns)
        terms, (picker,) = [mixture.log_ratio, mixture.is_moved, *mixture.values.values()], noises([mixture.is_moved])
        choosing = filter(is_of_a_mixture, noises(terms))
        choices = {source: self._random.standard_normal((noise.shape[1], *source.shape)) for source in choosing}
        log_ratio, is_moved, *moved = evaluate(terms, baseline | choices | {picker: noise[-1]})
        redrawn = self.board.moves_of(baseline | dict(zip(mixture.values, moved, strict=True)))
        centre = self.board.moves_of(baseline | {one: 0 * baseline[one] + usual_noise(one) for one in mixture.values})
        numbers, usual = self.board.play(own, redrawn, turns, is_moved), self.board.play(own, centre, turns)
        return np.where(np.isnan(numbers), usual, usual + (numbers - usual) * np.exp(-log_ratio)[:, None])

    def _require_a_mean(self, payoffs: np.ndarray) -> None:
        """If one baseline has most of their variance, the sampler judges the tail, once."""
        squares = (payoffs - payoffs.mean()) ** 2
        if self._example is not None and len(payoffs) > _EXAMPLES and squares.max() > UNEVEN * squares.sum():
            outputs, self._example = substitute([self.game.payoff], self._example), None
            single_means(Problem(tuple(outputs)), outputs, Effort(self.options, name=_USUAL))

    def _tails(self, baseline: Batches) -> Mixture | None:
        if not self._mixtures:
            others = {leaf: values for leaf, values in baseline.items() if leaf not in self.noises}
            examples = {leaf: values[:: -(-len(values) // _EXAMPLES)] for leaf, values in others.items()}
            self._example = {leaf: constant(values[0]) for leaf, values in examples.items()}
            payoff = self.game.payoff
            free = [source for source in unseeded_noises([payoff]) if source in self.noises]
            is_worth_it = free and payoff.dtype != BOOL and may_hide_a_tail(payoff)
            tails = find_tails([payoff], free, examples, _USUAL) if is_worth_it else None
            self._mixtures.append(tails.mixture if tails else None)
        return self._mixtures[0]

    def _asking(self, scene: Scene) -> tuple[list[Term], list]:
        game = self.game_of(scene)
        return [game.revealed(piece) for piece in game.pieces], []

    def _of_rows(self, rows: np.ndarray) -> Query:
        units = self.query.units
        if units is None or len(rows) == units.rows.count:
            return self.query
        fewer: Units = replace(units, rows=units.rows.take(rows))
        return replace(self.query, story=tuple(fewer if part is units else part for part in self.query.story))

    def _drawn_from(self, noise: np.ndarray) -> dict[Term, np.ndarray]:
        found = dict(zip(self.noises, cut(noise, [source.shape for source in self.noises]), strict=True))
        if self.covariates:
            training = self.query.posterior and self.query.posterior.rows
            assert training
            picked = np.minimum(NUMPY.special.ndtr(noise[-2]) * training.count, training.count - 1).astype(int)
            found |= {leaf: training.columns[leaf.op.name].values[picked] for leaf in self.covariates}  # type: ignore[attr-defined]
        return found
