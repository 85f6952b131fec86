"""Reading the question, choosing how to answer it, and wrapping the numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.analysis.root_causes import exact_shares, sampled_shares
from butfor.analysis.root_causes.attribution import Attribution
from butfor.analysis.root_causes.game import Game
from butfor.analysis.root_causes.pairs import Pairs
from butfor.inference.options import Options
from butfor.inference.posing.column_binding import bind
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Given, Scene, Units
from butfor.inference.queries.step_control import converged, reading
from butfor.inference.sampling.stopping import STOPPED_SHORT
from butfor.modeling.worlds.expressions import Expr, Symbol
from butfor.results.indexed import Dimension, Indexed
from butfor.results.spread import Statistic, of_draws
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

_MOST_NUMBERS = 100_000_000  # 800 MB for the shares alone
_SLOW_INTERVALS = (
    "Intervals are not shown, as they are slow for so unusual a row with missing values. `.interval()` gives them."
)
_FEW_DRAWS = "The errors stay above their usual size. `samples=`, or a fit with more draws, makes them smaller."


def attribute(query: Query, outcome: Expr, row: Any, options: Options) -> Attribution:
    has_rows = query.units is not None
    query = _with_row(query, row)
    training = query.posterior and query.posterior.rows
    game_of = functools.partial(Game, outcome=outcome, with_distribution=training.columns if training else ())
    game, count = game_of(query.sketch()), query.batch.count
    if count * len(game.players) > _MOST_NUMBERS:
        raise ButforError(f"{count:,} rows with {len(game.players):,} shares each are too many.", "Give fewer rows.")
    exact, pairs = None, None
    if game.is_finite and not query.posterior and options.method != "sample":
        exact = exact_shares.shares(query, game_of, len(game.players) + 2, options)
    elif options.method == "exact":
        raise exact_shares.no_exact_shares(query)
    if exact is None:
        pairs, found = _sampled(query, outcome, game_of, game, options)
    else:
        value = sampled_shares.with_total(exact)
        found = sampled_shares.SampledShares(value, 0 * value, np.zeros(value.shape[1]), 0)
    answered = ~np.isnan(found.value[:, 0])
    notes = [*query.batch.frame.notes, *query.require_possible(answered, options), *game.notes()]
    notes += [*(pairs.notes if pairs else ()), *[_FEW_DRAWS if query.posterior else STOPPED_SHORT] * found.is_short]
    notes += [_SLOW_INTERVALS] * bool(query.posterior and pairs and pairs.is_tight)
    how = {"method": "sample" if pairs else "exact", "samples": found.samples, "notes": tuple(dict.fromkeys(notes))}
    numbers = _Numbers(query, found, pairs if query.posterior else None, np.flatnonzero(answered), how)
    if not has_rows:
        return numbers.of_row(_title(query, game, outcome, 0), game.players, 0)
    return numbers.of_all(outcome, game)


def _sampled(
    query: Query, outcome: Expr, game_of: Callable[[Scene], Game], game: Game, options: Options
) -> tuple[Pairs, sampled_shares.SampledShares]:
    def attempt(own: Query, options: Options) -> tuple[Pairs, sampled_shares.SampledShares]:
        pairs = Pairs(own, game_of, game if own is query else game_of(own.sketch()), options)
        return pairs, sampled_shares.sample(pairs, options.precision)

    (pairs, found), bias = converged(
        query, reading([outcome]), options, attempt, lambda own: (own[1].value, own[1].stderr)
    )
    if bias is None:
        return pairs, found
    of_average = np.hypot(found.error_of_average, bias.mean(axis=0))
    return pairs, replace(found, stderr=np.hypot(found.stderr, bias), error_of_average=of_average)


def _with_row(query: Query, row: Any) -> Query:
    if row is None:
        if not query.units and not any(isinstance(part, Given) and part.events for part in query.story):
            raise ButforError(
                "`attribute` is told nothing of the unit whose outcome it is to explain.",
                'Give a row, as in attribute("y", {"x": 1, "y": 9}), or ask it after `given` or `units`.',
            )
        return query
    if query.units:
        raise ButforError("`attribute` is given a row, and the model has its `units` already.", "Leave one out.")
    rows = bind(query.prior, [row] if isinstance(row, Mapping) else row)
    if rows.count > 1:
        raise ButforError(
            f"`attribute` takes one row, and this frame has {rows.count:,}.",
            "Use model.units(frame).attribute(outcome).",
        )
    return replace(query, story=(*query.story, Units(rows)))


def _title(query: Query, game: Game, outcome: Expr, row: int | None) -> str:
    """A labelled outcome is the event that it has the unit's own label."""
    if not game.labels:
        return str(outcome)
    name = str(outcome) if isinstance(outcome, Symbol) else ""
    givens = [part.observed[name] for part in query.story if isinstance(part, Given) and name in part.observed]
    column = query.batch.frame.columns.get(name)
    if row is not None and column is not None and (column.empty is None or not column.empty[row]):
        givens.append(game.labels[column.values[row]])
    is_actual = isinstance(query.story[-1], Given | Units)
    return f"{outcome} == {givens[-1]!r}" if givens and is_actual else f"{outcome} == its own label"


class _Numbers:
    """Cuts the numbers of all rows into answers. Intervals are computed when they are asked for, and then kept."""

    def __init__(
        self,
        query: Query,
        found: sampled_shares.SampledShares,
        pairs: Pairs | None,
        answered: np.ndarray,
        how: dict[str, Any],
    ) -> None:
        self.query, self.found, self.pairs, self.answered, self.how = query, found, pairs, answered, how
        self.is_tight = bool(pairs and pairs.is_tight)
        self._spreads: dict[int | None, np.ndarray] = {}

    def _draws(self, value: np.ndarray, row: int | None) -> np.ndarray:
        """The numbers of one row, or of the average, under each of some draws of the parameters."""
        assert self.pairs
        if row not in self._spreads:
            if np.isnan(value[0]):
                return np.full((sampled_shares.draws_for_spread(self.pairs), len(value)), np.nan)
            offsets = sampled_shares.spread(self.pairs, self.answered if row is None else np.array([row]))
            # An interval is no surer than the sampled value that it is laid around.
            stderr = self.found.error_of_average if row is None else self.found.stderr[row]
            errors = NUMPY.special.ndtri((np.random.default_rng(0).permutation(len(offsets)) + 0.5) / len(offsets))
            self._spreads[row] = offsets + np.outer(errors, stderr)
        return value + self._spreads[row]

    def _indexed(self, value: np.ndarray, stderr: np.ndarray, row: int | None) -> Indexed:
        spread = of_draws(lambda: self._draws(value, row)) if self.pairs else None
        return Indexed(value, stderr, spread=spread, **self.how)

    def of_row(self, title: str, players: tuple[str, ...], row: int) -> Attribution:
        numbers = self._indexed(self.found.value[row], self.found.stderr[row], row)
        return Attribution(title, players, numbers, slow_intervals=self.is_tight)

    def of_all(self, outcome: Expr, game: Game) -> Attribution:
        value, title = self.found.value, _title(self.query, game, outcome, None)

        def spread(statistic: Statistic, rows: np.ndarray | None) -> np.ndarray:
            chosen = range(len(value)) if rows is None else rows.tolist()
            return np.stack([statistic(self._draws(value[row], row)) for row in chosen], axis=1)

        def average() -> Indexed:
            if not len(self.answered):
                raise ButforError("No row has an answer, so there is no average.", "Check the rows against the model.")
            return self._indexed(value[self.answered].mean(axis=0), self.found.error_of_average, None)

        def one(row: int) -> Attribution:
            return self.of_row(_title(self.query, game, outcome, row), game.players, row)

        axes: list[Dimension] = [self.query.row_axis]
        numbers = Indexed(
            value, self.found.stderr, axes, spread=spread if self.pairs else None, average=average, **self.how
        )
        return Attribution(title, game.players, numbers, one)
