"""Rows put one at a time to the ordinary engines: the last resort, and the judge of whatever looks wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from butfor.core.terms.input_leaves import DRAW, Dependencies
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.queries import means, planner
from butfor.inference.queries.planner import MOST_ELIMINATIONS, Options
from butfor.inference.rows.inputs import Inputs
from butfor.inference.rows.parts import Effort, Part, Recorder
from butfor.results import Estimate
from butfor.utils.errors import ButforError
from butfor.utils.progress import Progress
from butfor.utils.workers import spread

Answer = TypeVar("Answer")
MOST_SAMPLED = 640  # questions, each of which may need sequential Monte Carlo


def in_rows(error: ButforError, inputs: Inputs, rows: np.ndarray) -> ButforError:
    return inputs.frame.blamed(error, np.asarray(inputs.places(rows))) if inputs.frame.columns else error


def ask(problem: Problem, inputs: Inputs, row: int, draw: int, engine: Callable[[Problem], Answer]) -> Answer | None:
    """One row's answer under one draw, or None if its evidence is impossible."""
    try:
        return engine(inputs.given(problem, row, draw))
    except ImpossibleEvidenceError:
        return None
    except ButforError as error:
        raise in_rows(error, inputs, np.array([row])) from None


def is_possible(problem: Problem, inputs: Inputs, row: int, draw: int, options: Options) -> bool:
    """It raises if one of the problem's checks fails."""

    def verified(problem: Problem) -> bool:
        planner.verify(problem, options)
        return True

    return bool(ask(replace(problem, outputs=()), inputs, row, draw, verified))


def excuse(problem: Problem, inputs: Inputs, rows: slice, wrong: np.ndarray, options: Options) -> None:
    """Raise for a block's results that are `wrong`, by draw and row, unless their rows are impossible anyway."""
    found = np.flatnonzero(wrong.any(axis=0))
    for row in found:
        if is_possible(problem, inputs, rows.start + row, int(wrong[:, row].argmax()), options):
            raise in_rows(means.not_a_number("The answer"), inputs, rows.start + found[found >= row])


def require_few(problem: Problem, inputs: Inputs, questions: int) -> None:
    if questions > MOST_SAMPLED:
        error = ButforError(
            "The evidence pins the latent variables too tightly for many rows to be sampled together.",
            f"Ask about at most {max(MOST_SAMPLED * inputs.count // questions, 1)} such rows at a time"
            + (", or fix the parameters with `do`." if Dependencies().of(problem.terms) & DRAW else "."),
        )
        raise in_rows(error, inputs, np.arange(inputs.count))


def no_spread(inputs: Inputs, rows: np.ndarray) -> ButforError:
    problem = "The evidence pins the latent variables too tightly for a mean under every draw of the parameters."
    return in_rows(ButforError(problem, "Use the value and its error, or `draw` for the unit's spread."), inputs, rows)


def estimates(problem: Problem, options: Options) -> list[Estimate]:
    return [means.solve(replace(problem, outputs=(term,)), "the answer", options) for term in problem.outputs]


def _each(
    problem: Problem, inputs: Inputs, questions: list[tuple[int, int, Options]]
) -> Iterator[list[Estimate] | None]:
    """The estimates of some rows, each under a draw and with options of its own."""

    def answer(question: tuple[int, int, Options]) -> list[Estimate] | None:
        row, draw, options = question
        return ask(problem, inputs, row, draw, lambda own: estimates(own, options))

    return spread(answer, questions, if_slow=True, most=MOST_ELIMINATIONS)


def _numbers(found: list[Estimate], field: str) -> np.ndarray:
    return np.concatenate([np.ravel(getattr(estimate, field)) for estimate in found])


def fixed_means(problem: Problem, inputs: Inputs, effort: Effort) -> Part:
    """For a problem that has no parameters, or only one draw of them. Equal rows are asked once."""
    firsts, kinds = inputs.distinct(problem.terms)
    value, stderr = np.full((2, len(firsts), sum(term.size for term in problem.outputs)), np.nan)
    methods, samples = {"exact"}, 0
    questions = [(kind, 0, reseeded(effort.options, inputs.frame.origin + kind)) for kind in range(len(firsts))]
    with Progress("Rows", len(firsts)) as bar:
        for kind, found in enumerate(_each(problem, inputs.only(firsts), questions)):
            if found:
                value[kind], stderr[kind] = _numbers(found, "value"), _numbers(found, "stderr")
                methods.update(estimate.method for estimate in found)
                samples = max(samples, *(estimate.samples for estimate in found))
            bar.advance()
    kept = ~np.isnan(value[kinds, 0])
    # The kinds' errors are independent. Any batches with the spread of their sum stand for it.
    error = np.sqrt(np.nansum((np.bincount(kinds)[:, None] * stderr) ** 2, axis=0))
    pattern = np.random.default_rng([inputs.count, len(firsts), inputs.frame.origin]).standard_normal(effort.batches)
    deviations = np.outer((pattern - pattern.mean()) / pattern.std() * np.sqrt(effort.batches - 1), error)
    return Part(inputs.where(kept), value[kinds[kept]], stderr[kinds[kept]], deviations, None, 0, max(methods), samples)


def sampled_means(problem: Problem, inputs: Inputs, effort: Effort) -> Part:
    """For rows whose weights collapse."""
    kinds = len(inputs.distinct(problem.terms)[0])
    if inputs.depth == 1 or not Dependencies().of(problem.terms) & DRAW:
        require_few(problem, inputs, kinds)
        return fixed_means(problem, inputs, effort)
    used = inputs.thinned(effort.batches)
    require_few(problem, inputs, inputs.count * used.depth)
    recorder = Recorder(inputs, sum(term.size for term in problem.outputs), effort.batches)
    values = np.full((used.depth, *recorder.value.shape), np.nan)
    # The draws together have the precision that one question would.
    options = replace(effort.options, precision=replace(effort.options.precision, atol=None, samples=4096))
    places = enumerate(np.ndindex(values.shape[:2]), inputs.frame.origin)
    questions = [(row, draw, reseeded(options, number)) for number, (draw, row) in places]
    own = used.only(np.arange(used.count))
    with Progress("Rows", len(questions)) as bar:
        for (row, draw, _), found in zip(questions, _each(problem, own, questions), strict=True):
            if found:
                values[draw, row] = _numbers(found, "value")
            bar.advance()
    recorder.add(slice(None), values)

    def by_draw(inputs: Inputs, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
        raise no_spread(inputs, np.arange(inputs.count))

    return recorder.part(by_draw, used.depth, "smc", 4096 * used.depth)


def reseeded(options: Options, number: int) -> Options:
    return replace(options, precision=replace(options.precision, seed=(options.precision.seed << 32) + number))
