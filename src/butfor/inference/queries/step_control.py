"""Chooses the step of stochastic differential equations for each question, and bounds the bias that it leaves.

A few units find a step that is stable and sees every pulse. The question is then answered with that step and with one
of twice the length, on the same Brownian paths. The step is halved until they agree, and what they still differ by
joins the answer's error.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from butfor.core.scm import SCM, Check, Process, Variable
from butfor.core.terms.noise_terms import noise_of, noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Term
from butfor.inference.abduction.conditioning import Event
from butfor.inference.options import Options
from butfor.inference.posing.cache import kept
from butfor.inference.posing.query import Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.world import World
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from butfor.modeling.dynamics.stochastic_equation import StochasticEquation

Answer = TypeVar("Answer")
Numbers = tuple[np.ndarray, np.ndarray]  # values, and their Monte Carlo errors

_UNITS, _MOST_GROUPS = 256, 4  # that try a step, for each of so many patterns of rows
_ROUGHEST = 0.2  # a step's correction, over its move: about its length times the fastest rate
AGREEMENT = 2.0  # Monte Carlo errors: two runs that share no noise differ by 1.4
_NEGLIGIBLE, _ROUNDING = 1e-5, 1e-13  # of an answer's largest number: a bias that is not worth a halving, and none
_NEGLIGIBLE_IF_COSTLY = 1e-3  # where each try samples the paths under evidence
_SLOWEST = 1.8  # by which each halving must shrink the change, for the last one to bound the bias
_SAMPLING_SHARE = 0.7  # of `atol`
_MOST_FAILURES = 3  # each with steps a quarter as long, after which a failure is the model's own


def converged(
    query: Query,
    asking: Outputs,
    options: Options,
    attempt: Callable[[Query, Options], Answer],
    numbers: Callable[[Answer], Numbers],
    paired: Callable[[Query, Query, Options], tuple[Answer, np.ndarray]] | None = None,
) -> tuple[Answer, np.ndarray | None]:
    """The answer, and its change from a step twice as long, which bounds its bias. None if it rests on no step.

    `paired` gives the answer and the longer step's values from one set of samples, where evidence leaves them alike.
    """
    if not (stepping := Stepping.of(query, asking)):
        return attempt(query, options), None
    if options.method == "exact":
        problem = f"There is no exact answer: the equation {stepping.limiting.name!r} is solved in steps."
        raise ButforError(problem, 'Use method="auto", and `atol` for a smaller error.')

    def separately(fine: Query, doubled: Query, options: Options) -> tuple[Answer, np.ndarray]:
        return attempt(fine, options), numbers(attempt(doubled, options))[0]

    both, agreement = (paired, 1.0) if paired and not stepping.is_seen else (separately, AGREEMENT)
    halvings, most, failures = stepping.first_halvings(), stepping.limiting.most_halvings, 0
    atol, options, expected = options.precision.atol, _scaled(options, _SAMPLING_SHARE), 0.0
    while True:
        try:
            answer, rough = both(stepping.at(halvings), stepping.at(halvings, is_doubled=True), options)
        except ButforError as failure:
            if not failure.is_of_values or (failures := failures + 1) > _MOST_FAILURES or halvings >= most:
                raise
            halvings = min(halvings + 2, most)
            continue
        value, error, rough = (np.nan_to_num(np.asarray(own, float)) for own in (*numbers(answer), rough))
        bias = _bound(value, error, rough)
        stated = stepping.caution * bias
        if atol:
            ratio, is_done = stated.max() / (_SAMPLING_SHARE * atol), np.hypot(stated, error).max() <= atol
        else:
            is_costly = stepping.is_seen and error.any() and not options.precision.samples
            negligible = (_NEGLIGIBLE_IF_COSTLY if is_costly else _NEGLIGIBLE) * np.abs(value).max()
            ratio = excess(bias, np.maximum(agreement * error, max(negligible, _ROUNDING)))
            is_done = ratio <= 1 or (halvings >= most and bias.max() <= expected)
        if is_done:
            return answer, np.copysign(stated, value - rough)
        if atol and excess(bias, agreement * error) <= 1:  # as far as can be told, the change is noise
            options = _scaled(options, _SAMPLING_SHARE)
            continue
        if halvings >= most:
            raise stepping.refusal(f"the answer still changes by {bias.max():.2g}", bool(atol))
        more = min(int(np.clip(np.ceil(np.log2(ratio) / 2), 1, 4)), most - halvings)
        halvings, expected = halvings + more, bias.max() / _SLOWEST**more


def _bound(value: np.ndarray, error: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """A number with no Monte Carlo error borrows some from the others, as its own change may vanish by chance."""
    change = np.abs(value - rough)
    least = np.where(error > 0, 0.0, np.sqrt(np.mean(change**2)) / 4) + _ROUNDING * np.abs(value)
    return np.where(change > 0, np.maximum(change, least), 0.0)


def _scaled(options: Options, factor: float) -> Options:
    atol = options.precision.atol
    return replace(options, precision=replace(options.precision, atol=atol and factor * atol))


def excess(bias: np.ndarray, allowed: np.ndarray) -> float:
    """By what factor the numbers differ too much. The largest of many is allowed what chance gives it."""
    ratios = bias[bias > 0] / np.maximum(allowed[bias > 0], 1e-9 * bias[bias > 0])
    if not ratios.size:
        return 0.0
    return float(max(np.sqrt(np.mean(ratios**2)), ratios.max() / math.sqrt(1 + 2 * math.log(ratios.size))))


def refined(structure: SCM, halvings: int, breaks: tuple[float, ...], is_doubled: bool = False) -> SCM:
    """The same model, with the first step of each stochastic equation halved so often."""

    def build() -> SCM:
        equations, variables = dict[Process, Process](), []
        for name, variable in structure.variables.items():
            if old := _equation_of(variable):
                new = equations.setdefault(old, replace(old, halvings=halvings, is_doubled=is_doubled, breaks=breaks))
                evolved = new.unchanged
                variable = replace(variable, mechanism=evolved.paths[name], checks=tuple(evolved.checks), process=new)
            variables.append(variable)
        return SCM(structure.name, variables)

    return kept(structure, "steps", (halvings, is_doubled, breaks), build) if structure.is_discretised else structure


def _equation_of(variable: Variable) -> StochasticEquation | None:
    return (
        cast("StochasticEquation", variable.process) if variable.process and variable.process.is_discretised else None
    )


def beside(doubled: Query, asking: Outputs) -> Outputs:
    """A question's outputs, and then the same with the longer step. The two read the same noise."""

    def both(scene: Scene) -> tuple[list[Term], list[Check]]:
        other = Scene(doubled.structure, scene.story)
        other.is_averaged = scene.is_averaged
        (fine, checks), (rough, more) = asking(scene), asking(other)
        return [*fine, *rough], [*checks, *other.worlds.checks(), *more]

    return both


def reading(exprs: Iterable[Expr]) -> Outputs:
    return lambda scene: ([scene.value(expr).term for expr in exprs], ())


def _apart_from_paths(scene: Scene) -> list[Event]:
    """The evidence that rests on no loop of a stochastic equation."""
    names = {name for name, variable in scene.structure.variables.items() if _equation_of(variable)}
    return [one for one in scene.events if names.isdisjoint(noise_of(own).name for own in noises([one.term]))]


def _runs(scene: Scene) -> list[tuple[World, StochasticEquation]]:
    return list(dict.fromkeys((world, own) for world, one in scene.worlds.visited if (own := _equation_of(one))))


@dataclass(frozen=True)
class Stepping:
    """A question that reads stochastic equations. Its worlds share one grid, which has the `breaks` of them all."""

    query: Query
    asking: Outputs
    limiting: StochasticEquation  # whose step can be halved least often
    breaks: tuple[float, ...]
    caution: float  # how many times the change from a longer step the bias may be
    is_seen: bool  # whether evidence bears on the paths

    @staticmethod
    def of(query: Query, asking: Outputs) -> Stepping | None:
        if not query.prior.is_discretised:
            return None
        asking(scene := query.sketch(with_columns=True))
        if not (runs := _runs(scene)):
            return None
        breaks = set[float]()
        for world, equation in runs:
            breaks.update(equation.fixed_times(world.changes.get(equation, ()), partial(scene.worlds.placed, world)))
        limiting = min((equation for _, equation in runs), key=lambda equation: equation.most_halvings)
        is_slow = any(equation.may_converge_slowly(world.changes.get(equation, ())) for world, equation in runs)
        return Stepping(
            query, asking, limiting, tuple(sorted(breaks)), 1.0 + is_slow, _apart_from_paths(scene) != scene.events
        )

    def at(self, halvings: int, is_doubled: bool = False) -> Query:
        return replace(self.query, prior=refined(self.query.prior, halvings, self.breaks, is_doubled))

    def first_halvings(self, share: float = 0.9) -> int:
        """How often the step must be halved to suit that `share` of the units, in every world."""
        halvings, most = 0, self.limiting.most_halvings
        while (ratio := _roughness(self.at(halvings), self.asking, share, halvings >= most)) > 1:
            if halvings >= most:
                raise self.refusal("its rates, or a pulse in its flow, are still too fast for them")
            halvings = min(halvings + (min(math.ceil(math.log2(ratio)), 4) if ratio < np.inf else 3), most)
        return halvings

    def refusal(self, symptom: str, has_atol: bool = False) -> ButforError:
        return ButforError(
            f"The equation {self.limiting.name!r} has as many steps as `max_steps` allows, and {symptom}.",
            "Raise `max_steps`, or shorten the span of `times`" + ", or ask for a larger `atol`" * has_atol + ". If a "
            "trigger repeats on a noisy level, let it move the state away: a Brownian path crosses a level endlessly.",
            self.limiting.place,
        )


def resolved(query: Query, asking: Outputs) -> Query:
    """For a question whose answer has no numbers to compare."""
    return stepping.at(stepping.first_halvings()) if (stepping := Stepping.of(query, asking)) else query


def _roughness(query: Query, asking: Outputs, share: float, is_last: bool) -> float:
    """Evidence on the paths is left out, and so are weights: it is a first guess, which the answers then test."""

    def gauging(scene: Scene) -> tuple[list[Term], list[Check]]:
        asking(scene)
        scene.events = _apart_from_paths(scene)
        gauges = [(world, own.roughness(world.changes.get(own, ()))) for world, own in _runs(scene)]
        return [scene.worlds.placed(world, term) for world, terms in gauges for term in terms], []

    random, worst = np.random.default_rng(0), 0.0
    for posed in itertools.islice(query.posed(gauging)[1], _MOST_GROUPS):
        problem = posed.problem if is_last else replace(posed.problem, checks=())
        terms = [*problem.outputs, *(term for check in problem.checks for term in check.terms)]
        inputs = {leaf: np.resize(own, (_UNITS, *leaf.shape)) for leaf, own in posed.batch.examples(terms).items()}
        inputs |= {source: random.standard_normal((_UNITS, *source.shape)) for source in noises(terms)}
        results = evaluate(terms, inputs)
        count = len(problem.outputs)
        for corrections, moves, turns in zip(*[results[at:count:3] for at in range(3)], strict=True):
            with np.errstate(all="ignore"):  # a unit that hardly moves is judged by how far the others do
                usual = np.median(np.nan_to_num(moves, nan=0.0, posinf=0.0), axis=0)
                ratios = np.sqrt(corrections / (moves + usual + 1e-300)).max(axis=1) / _ROUGHEST
            ratios = np.where(np.isfinite(ratios + moves.sum(axis=1)), np.maximum(ratios, turns), np.inf)
            worst = max(worst, np.quantile(ratios, share, method="higher"))
        for check, failed, shown in zip(problem.checks, results[count::2], results[count + 1 :: 2], strict=True):
            if worst == np.inf and failed.any():
                raise check.error(shown[failed.argmax()])
    return worst
