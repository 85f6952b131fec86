"""Shapley values of pairs of units: the one to explain, and a baseline unit whose noise is drawn afresh.

They are linear in the game, so their mean over such pairs is the Shapley value of the mean outcome.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from butfor.analysis.root_causes.game import Game
from butfor.core.terms import ops
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Term, walk
from butfor.inference.execution.batch_axes import laid_out, with_predictors
from butfor.inference.problem import not_a_number
from butfor.inference.sampling.numpy_runner import Runner
from butfor.utils.backend import NUMPY
from butfor.utils.workers.threads import in_parallel

MOST_LISTED = 8  # players whose coalitions are all tried
_BATCH, _MOST_CELLS = 1 << 17, 1 << 23  # coalitions, and numbers (64 MB), that one thread holds at once
Batches = Mapping[Term, np.ndarray]


class Board:
    """The payoff as a program of *moves*: the largest terms that only one player has a say in.

    A move is worked out once for the unit and once for the baseline. Only what joins them is run for each coalition.
    """

    def __init__(self, game: Game) -> None:
        self.game, self.count = game, len(game.players)
        self.is_listed = self.count <= MOST_LISTED
        self.coalitions = 2**self.count if self.is_listed else self.count + 1
        roots = [game.payoff, ops.any_of(check.failed for check in game.checks)]
        self.moves = _moves([*roots, *game.roots], game)
        runner = Runner(roots, list(self.moves))
        self.cost = self.coalitions * (runner.cost + 2 * runner.dimensions)
        terms = with_predictors(runner.terms, self.moves)
        self.program, self.constants = laid_out(terms, list(self.moves))
        # What no player has a say in is held once for a pair, and not for each coalition.
        mixed = [move.size for move, player in self.moves.items() if player is not None]
        self.width = sum(mixed) + 4 * max((term.size for term in walk(terms, self.moves.__contains__)), default=1)

    def moves_of(self, pieces: Batches) -> list[np.ndarray]:
        return evaluate(list(self.moves), pieces)

    def play(
        self,
        own: Sequence[np.ndarray],
        redrawn: Sequence[np.ndarray],
        turns: np.ndarray,
        excused: np.ndarray | bool = False,
    ) -> np.ndarray:
        """For each pair: the shares, the unit's payoff and the baseline's. Players join in the order of `turns`.

        A pair that is `excused` gets NaN where it makes a distribution invalid, and any other raises.
        """
        excused = np.broadcast_to(excused, len(turns))
        size = max(min(_BATCH, _MOST_CELLS // self.width) // self.coalitions, 1)
        weights = _shapley_weights(self.count) if self.is_listed else None

        def play_part(start: int) -> np.ndarray:
            part = slice(start, start + size)
            inputs = []
            for player, mine, other in zip(self.moves.values(), own, redrawn, strict=True):
                kept = mine[part, None, None]
                if player is not None:
                    keeps = self._keeps(player, turns[part])
                    kept = np.where(keeps.reshape(*keeps.shape, *[1] * (mine.ndim - 1)), kept, other[part, None, None])
                inputs.append(kept)
            payoffs = self._payoffs(inputs, excused[part])
            if weights is None:
                shares = np.take_along_axis(np.diff(payoffs, axis=1), turns[part], axis=1)
            else:
                shares = (payoffs - payoffs[:, :1]) @ weights
            return np.column_stack([shares, payoffs[:, -1], payoffs[:, 0]])

        starts = range(0, len(turns), size)
        return np.concatenate(list(in_parallel(play_part, starts, if_slow=True)))

    def _keeps(self, player: int, turns: np.ndarray) -> np.ndarray:
        """Whether a player is in the coalition, along an axis of pairs and two of coalitions.

        Listed ones have the earlier players on one axis and the later on the other, so most terms span only one.
        """
        if not self.is_listed:
            return turns[:, player, None, None] < np.arange(self.coalitions)
        early = self.count // 2
        if player < early:
            return _members(early)[player][None, None]
        return _members(self.count - early)[player - early][None, :, None]

    def _payoffs(self, inputs: list[np.ndarray], excused: np.ndarray) -> np.ndarray:
        payoffs, failed = self.program.run(NUMPY, inputs, self.constants)
        early = 2 ** (self.count // 2) if self.is_listed else self.coalitions
        shape = (len(inputs[0]), self.coalitions // early, early)
        void = excused & (failed | ~np.isfinite(payoffs)).any(axis=(1, 2)) if excused.any() else excused
        if failed.any() and (failed := failed & ~void[:, None, None]).any():
            place = np.unravel_index(np.broadcast_to(failed, shape).argmax(), shape)
            batches = [np.broadcast_to(batch, (*shape, *batch.shape[3:]))[place][None] for batch in inputs]
            for check in self.game.checks:
                fails, shown = evaluate(check.terms, dict(zip(self.moves, batches, strict=True)))
                if fails[0]:
                    raise check.error(shown[0])
        payoffs = np.broadcast_to(payoffs, shape).reshape(shape[0], -1).astype(float, copy=False)
        if not (void | np.isfinite(payoffs).all(axis=1)).all():
            raise not_a_number("The outcome")
        return np.where(void[:, None], np.nan, payoffs) if void.any() else payoffs


def _moves(roots: list[Term], game: Game) -> dict[Term, int | None]:
    """Each move, and its player's number."""
    bits = {name: 1 << number for number, name in enumerate(game.players)}
    says = {piece: bits[player] if player else 0 for piece, player in game.pieces.items()}
    joints = []
    for term in walk(roots, game.pieces.__contains__):
        says[term] = 0
        for arg in term.args:
            says[term] |= says[arg]
        if says[term].bit_count() > 1:
            joints.append(term)
    used = [*roots, *(arg for term in joints for arg in term.args)]
    moves = [term for term in used if term.value is None and says[term].bit_count() <= 1]
    return {term: says[term].bit_length() - 1 if says[term] else None for term in moves}


def _members(count: int) -> np.ndarray:
    """Which of all the coalitions each player is in."""
    return (np.arange(2**count) >> np.arange(count)[:, None] & 1).astype(bool)


def _shapley_weights(count: int) -> np.ndarray:
    """The weight of each coalition's payoff in each player's share."""
    members = _members(count)
    by_others = np.array([1 / (count * math.comb(count - 1, others)) for others in range(count)])
    return (by_others[members.sum(axis=0) - members] * np.where(members, 1, -1)).T
