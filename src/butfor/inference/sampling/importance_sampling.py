"""Self-normalised importance sampling, with weights normalised within each row and each draw of the parameters.

Each row is sampled until its error is small. A row of a batch whose weights collapse gets an adapted proposal, then
more points under each draw, and in the end goes back to the planner. A single problem goes to SMC.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms.input_leaves import varying
from butfor.core.terms.term import BOOL, CHANCE, TRUE, Term
from butfor.inference.batch import SINGLE, Batch
from butfor.inference.options import Options, Precision
from butfor.inference.parts import Effort, Part, events_among
from butfor.inference.passes.rare_events import reaching_tails
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.sampling import posterior_spread, smc
from butfor.inference.sampling.accumulators import Layout, Moments
from butfor.inference.sampling.runs import USUAL_SAMPLES, WEIGHTED_POINTS, Judge, Run, SmcRun, Totals
from butfor.inference.sampling.sampler import Sampler
from butfor.inference.sampling.streams import Stream

_MOST_SUMS = 1 << 22  # that are held at once, for every group, row and number


def sampled(sampler: Sampler, effort: Effort, blank: Callable[[Layout], Totals], least: int = 0) -> Run[Totals]:
    """The samples of a single problem. `least` are known to be needed."""
    run = _weighed(sampler, effort, blank, least)
    if run.next_stage.any():
        (run := SmcRun(sampler, SINGLE, effort, blank)).fill(least)
    return run


def _weighed(sampler: Sampler, effort: Effort, blank: Callable[[Layout], Totals], least: int = 0) -> Run[Totals]:
    """By importance sampling alone, which stops if the weights collapse."""
    if sampler.proposal.weight.log.always(-np.inf):
        raise ImpossibleEvidenceError
    (run := Run(sampler, SINGLE, effort, blank)).fill(least)
    return run


def verify(problem: Problem, seed: int, samples: int | None = None) -> None:
    """Raise if a single problem's evidence is impossible, or if a check fails in so many samples."""
    sampler = Sampler.of(replace(problem, outputs=(TRUE,)), boost=False)
    precision = Precision(seed, max(USUAL_SAMPLES, samples or 0) if problem.checks else USUAL_SAMPLES)
    run = _weighed(sampler, Effort(Options("sample", precision)), functools.partial(Moments, np.ones(1, bool), 0))
    if not run.totals.effective[0]:
        sampler.proposal.blame_checks(seed)
        smc.require_possible(sampler.proposal, np.random.default_rng([seed, Stream.SMC]))


def single_means(problem: Problem, asked: Sequence[Term], effort: Effort) -> Part:
    """The problem's outputs have the same means as those that were `asked`, and all its evidence bears on them."""
    sampler = Sampler.of(_reaching_tails(problem, asked, SINGLE, effort), boost=True)
    return _part(sampled(sampler, effort, _moments(problem, asked)))


def _moments(problem: Problem, asked: Sequence[Term]) -> Callable[[Layout], Moments]:
    evidence = varying(problem.evidence)
    varies = [term.varies | (evidence if term.varies & CHANCE else 0) for term in problem.outputs]
    return functools.partial(Moments, events_among(asked), np.repeat(varies, [term.size for term in asked]))


def _reaching_tails(problem: Problem, asked: Sequence[Term], batch: Batch, effort: Effort) -> Problem:
    quantities = [output for output, own in zip(problem.outputs, asked, strict=True) if own.dtype != BOOL]
    return reaching_tails(problem, quantities, effort.name, batch.examples(quantities))


def means(
    problem: Problem, asked: Sequence[Term], batch: Batch, effort: Effort, judge: Judge
) -> Iterator[Part | Batch]:
    """The same for a batch: parts, and the rows that it hands back."""
    reaching = _reaching_tails(problem, asked, batch, effort)
    from_prior, blank = Sampler.of(reaching, boost=True), _moments(problem, asked)
    # Once tails are reached the samples vary far less than the quantity, and many rows would be refined without need.
    enough = math.inf if reaching is problem else USUAL_SAMPLES
    step = max(_MOST_SUMS // (effort.groups * sum(term.size for term in asked)), 1)
    blocks = (
        [batch]
        if step >= batch.count
        else map(batch.of_rows, np.split(np.arange(batch.count), range(step, batch.count, step)))
    )
    waiting = [(from_prior, block, 0) for block in blocks]
    while waiting:
        sampler, batch, stage = waiting.pop()
        if stage == len(WEIGHTED_POINTS):
            yield batch
            continue
        (run := Run(sampler, batch, effort, blank, judge, stage)).fill(enough=enough)
        yield _part(run)
        following = run.next_stage
        can_adapt = sampler is from_prior and not stage and following.any()
        if can_adapt and (adapted := from_prior.adapted(batch.where(following > 0), effort.options.precision.seed)):
            waiting.append((*adapted, 0))
        else:
            waiting += [
                (sampler, batch.where(following == own), own) for own in np.unique(following[following > 0]).tolist()
            ]


def _part(run: Run[Moments]) -> Part:
    found, sampler, batch = run.totals.estimates, run.sampler, run.batch
    kept = slice(None) if run.kept.all() else run.kept
    samples = int(run.samples[kept].min(initial=run.samples.max()))
    part = Part(
        batch.where(run.kept),
        found.value[kept],
        found.stderr[kept],
        found.deviations[:, kept].sum(axis=1),
        method=run.method,
        samples=samples,
        is_short=run.is_short,
        least_error=found.least_error[kept],
    )
    if not run.has_parameters:
        return part
    by_draw = functools.partial(posterior_spread.by_draw, sampler, run.effort.options.precision.seed, run.least_points)
    return replace(
        part, by_draw=by_draw, depth=min(batch.depth, posterior_spread.MOST_DRAWS // (1 + sampler.is_costly))
    )
