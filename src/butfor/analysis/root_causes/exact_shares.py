"""Exact shares of a finite model, however many players it has.

Let each player keep its noise with probability t. The mean outcome is then a polynomial in those chances, and a
player's Shapley value is the integral over t of the slope in its own (Owen, 1972). For n players, Gauss's rule is exact
with n / 2 values of t, and one elimination with a pass back gives all the slopes at each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from butfor.analysis.root_causes.game import Game, afresh
from butfor.core.families import BERNOULLI
from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.noise_terms import Draw, noise, owner
from butfor.core.terms.tabulation import Tabulated
from butfor.core.terms.term import Term, walk
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.backward_pass import Product
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.factors import Factor, from_values
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options
from butfor.inference.planning import one_by_one, single
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem, not_a_number
from butfor.utils.progress import Progress

_SWITCH = -10  # the part of a player's noise that says whether it is in the coalition
_ROUNDING = 1e-13  # of the outcome's range


class _GivesWayError(Exception):
    pass


def shares(query: Query, game_of: Callable[[Scene], Game], width: int, options: Options) -> np.ndarray | None:
    """For each row its shares, then its outcome and the usual one, or NaN if it is impossible. None if they must be
    sampled."""

    def give_way(problem: Problem) -> np.ndarray:
        raise _GivesWayError

    def solve(problem: Problem) -> np.ndarray:
        return single.answer(problem, options, lambda _, *task: _integrated(*task), give_way)

    result = np.full((query.batch.count, width), np.nan)
    try:
        with Progress("Rows", len(result)) as bar:
            for posed in query.posed(lambda scene: _switched(game_of(scene)))[1]:
                firsts, kinds = posed.batch.distinct(posed.problem.terms)
                found = np.full((len(firsts), width), np.nan)
                for kind, row in enumerate(firsts):
                    numbers = one_by_one.ask(posed.problem, posed.batch, row, 0, solve)
                    found[kind] = np.nan if numbers is None else numbers
                    bar.advance(len(kinds) / len(firsts))
                result[posed.batch.positions] = found[kinds]
    except _GivesWayError:
        return None
    return result


def _switched(game: Game) -> tuple[list[Term], list[Check]]:
    """The payoff where a coin says of each player whether it keeps its noise, and those coins."""
    switches = {name: Draw(BERNOULLI)(noise(name, (), -1, _SWITCH), 0.5, 0.5) for name in game.players}
    draws, done = set(game.draws), {game.own_label: game.outcome}
    for term in walk(game.roots, done.__contains__):
        kept = term.with_args(tuple(done[arg] for arg in term.args))
        if term in draws:
            redrawn = term.op(afresh(kept.args[0]), *kept.args[1:])
            kept = ops.where(ops.truth(switches[owner(term).name]), kept, redrawn)
        done[term] = kept
    checks = [check.over(done[check.failed], done[check.shown]) for check in game.checks]
    return [done[game.payoff], *switches.values()], checks


def _integrated(problem: Problem, budget: Budget) -> np.ndarray:
    points, weights = np.polynomial.legendre.leggauss(math.ceil((len(problem.outputs) - 1) / 2))
    budget = replace(budget, work=budget.work // len(points))
    whole, (payoff, *coins) = exact.product(problem, budget)
    if not payoff.scope:
        exact.table(replace(problem, outputs=()), budget)  # the evidence must still be possible
        return np.array([*np.zeros(len(coins)), *payoff.values, *payoff.values], float)
    switches = [coin.scope[0] for coin in coins]
    values, possible = _values(whole, payoff, budget)
    lowest, span = values[possible].min(), np.ptp(values[possible])
    ends = [_at(chance, whole, switches).marginals(payoff.scope, budget)[0] @ values for chance in (1.0, 0.0)]
    result = np.zeros(len(switches))
    if span:
        # With the payoff as one more factor, the marginals of the switches say how its mean moves with each.
        height = from_values(payoff.scope, np.where(possible, (values - lowest) / span, 0.0))[0]
        evidence = _at(0.5, whole, switches).log_total(budget)
        for chance, weight in zip((points + 1) / 2, weights / 2, strict=True):
            tilted = _at(chance, whole, switches, height)
            if mean := math.exp(tilted.log_total(budget) - evidence):
                kept = np.array(tilted.marginals(switches, budget))[:, 1]
                result += weight * mean * (kept - chance) / (chance * (1 - chance))
    return np.array([*np.where(np.abs(result) < _ROUNDING, 0.0, result * span), *ends])


def _values(whole: Product, payoff: Tabulated, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The payoff's values, and which of them some coalition can give. The others are 0."""
    possible = whole.marginals(payoff.scope, budget)[0] > 0
    values = np.where(possible, payoff.values, 0.0)
    if not np.isfinite(values).all():
        raise not_a_number("The outcome")
    return values, possible


def _at(chance: float, whole: Product, switches: list[int], *extra: Factor) -> Product:
    """The product in which each switch is on with this chance."""
    coins = [from_values((switch,), 2 * np.array([1 - chance, chance]))[0] for switch in switches]
    return Product([*whole.factors, *coins, *extra], whole.links, whole.sizes)


def no_exact_shares(query: Query) -> Exception:
    reason = "they rest on draws from the posterior" if query.posterior else "some of the noise is continuous"
    return single.no_exact_answer(NotFiniteError(reason))
