"""Rows and draws answered one at a time, as single problems: the last resort, and the judge of whatever looks wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from butfor.core.terms.input_leaves import varying
from butfor.core.terms.term import DRAW
from butfor.inference.batch import Batch
from butfor.inference.options import Options
from butfor.inference.parts import Effort, Part, Recorder, divisor_of
from butfor.inference.planning import single
from butfor.inference.planning.engines import MOST_ELIMINATIONS
from butfor.inference.problem import ImpossibleEvidenceError, Problem, not_a_number
from butfor.inference.sampling.posterior_spread import no_spread
from butfor.utils.errors import ButforError
from butfor.utils.progress import Progress
from butfor.utils.workers import spread

Answer = TypeVar("Answer")
MOST_SAMPLED = 640  # questions, each of which may need sequential Monte Carlo
_SAMPLES_FOR_A_DRAW = 4096  # all the draws together then have the precision that one question would


def ask(problem: Problem, batch: Batch, row: int, draw: int, engine: Callable[[Problem], Answer]) -> Answer | None:
    """One row's answer under one draw, or None if its evidence is impossible."""
    try:
        return engine(batch.given(problem, row, draw))
    except ImpossibleEvidenceError:
        return None
    except ButforError as error:
        raise batch.blamed(error, np.array([row])) from None


def is_possible(problem: Problem, batch: Batch, row: int, draw: int, options: Options) -> bool:
    """It raises if one of the problem's checks fails."""

    def verified(problem: Problem) -> bool:
        single.verify(problem, options)
        return True

    return bool(ask(replace(problem, outputs=()), batch, row, draw, verified))


def excuse(problem: Problem, batch: Batch, rows: slice, wrong: np.ndarray, options: Options) -> None:
    """Raise for a block's results that are `wrong`, by draw and row, unless their rows are impossible anyway."""
    found = np.flatnonzero(wrong.any(axis=0))
    for row in found:
        if is_possible(problem, batch, rows.start + row, int(wrong[:, row].argmax()), options):
            raise batch.blamed(not_a_number("The answer"), rows.start + found[found >= row])


def require_few(problem: Problem, batch: Batch, questions: int) -> None:
    if questions > MOST_SAMPLED:
        error = ButforError(
            "The evidence pins the latent variables too tightly for many rows to be sampled together.",
            f"Ask about at most {max(MOST_SAMPLED * batch.count // questions, 1)} such rows at a time"
            + (", or fix the parameters with `do`." if varying(problem.terms) & DRAW else "."),
        )
        raise batch.blamed(error, np.arange(batch.count))


def _each(problem: Problem, batch: Batch, questions: list[tuple[int, int, Options]]) -> Iterator[Part | None]:
    """The means of some rows, each under a draw and with options of its own."""

    def answer(question: tuple[int, int, Options]) -> Part | None:
        row, draw, options = question
        return ask(problem, batch, row, draw, lambda own: single.means(own, Effort(options)))

    return spread(answer, questions, if_slow=True, most=MOST_ELIMINATIONS)


def fixed_means(problem: Problem, batch: Batch, effort: Effort) -> Part:
    """For a problem that has no parameters, or only one draw of them. Equal rows are asked once."""
    firsts, kinds = batch.distinct(problem.terms)
    value, stderr = np.full((2, len(firsts), sum(term.size for term in problem.outputs)), np.nan)
    methods, samples = {"exact"}, 0
    questions = [(kind, 0, reseeded(effort.options, batch.frame.origin + kind)) for kind in range(len(firsts))]
    with Progress("Rows", len(firsts)) as bar:
        for kind, found in enumerate(_each(problem, batch.only(firsts), questions)):
            if found:
                value[kind], stderr[kind] = found.value[0], np.hypot(found.stderr, found.least_error)
                methods.add(found.method)
                samples = max(samples, found.samples)
            bar.advance()
    kept = ~np.isnan(value[kinds, 0])
    # The kinds' errors are independent. Any groups with the spread of their sum stand for it.
    error = np.sqrt(np.nansum((np.bincount(kinds)[:, None] * stderr) ** 2, axis=0))
    pattern = np.random.default_rng([batch.count, len(firsts), batch.frame.origin]).standard_normal(effort.groups)
    deviations = np.outer((pattern - pattern.mean()) / pattern.std() * np.sqrt(divisor_of(effort.groups)), error)
    return Part(batch.where(kept), value[kinds[kept]], stderr[kinds[kept]], deviations, None, 0, max(methods), samples)


def sampled_means(problem: Problem, batch: Batch, effort: Effort) -> Part:
    """For rows whose weights collapse."""
    kinds = len(batch.distinct(problem.terms)[0])
    if batch.depth == 1 or not varying(problem.terms) & DRAW:
        require_few(problem, batch, kinds)
        return fixed_means(problem, batch, effort)
    used = batch.thinned(effort.groups)
    require_few(problem, batch, batch.count * used.depth)
    recorder = Recorder(batch, sum(term.size for term in problem.outputs), effort.groups)
    values = np.full((used.depth, *recorder.value.shape), np.nan)
    options = replace(
        effort.options, precision=replace(effort.options.precision, atol=None, samples=_SAMPLES_FOR_A_DRAW)
    )
    places = enumerate(np.ndindex(values.shape[:2]), batch.frame.origin)
    questions = [(row, draw, reseeded(options, number)) for number, (draw, row) in places]
    own = used.only(np.arange(used.count))
    with Progress("Rows", len(questions)) as bar:
        for (row, draw, _), found in zip(questions, _each(problem, own, questions), strict=True):
            if found:
                values[draw, row] = found.value[0]
            bar.advance()
    recorder.add(slice(None), values)

    def by_draw(batch: Batch, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
        raise no_spread(batch, np.arange(batch.count))

    return recorder.part(by_draw, used.depth, "smc", _SAMPLES_FOR_A_DRAW * used.depth)


def reseeded(options: Options, number: int) -> Options:
    return replace(options, precision=replace(options.precision, seed=(options.precision.seed << 32) + number))
