"""Self-normalised importance sampling, with weights normalised within each row and each draw of the parameters.

Each row is sampled until its error is small, first from the prior. A row whose weights collapse, or whose evidence has
an explanation that those samples could not see, is sampled again from an adapted proposal. If that fails too, a single
problem goes to SMC. A row of a batch gets more points under each draw, and in the end goes back to the planner.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core.terms.input_leaves import is_known, varying
from butfor.core.terms.term import CHANCE, FLOAT, TRUE, Term, walk
from butfor.inference.adaptation.search import Adapted, Seen
from butfor.inference.adaptation.triage import adapted
from butfor.inference.batch import SINGLE, Batch
from butfor.inference.options import Options, Precision
from butfor.inference.parts import Effort, Part, events_among
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.proposals.streams import Stream
from butfor.inference.sampling import posterior_spread, smc
from butfor.inference.sampling.accumulators import Layout, Moments
from butfor.inference.sampling.runs import USUAL_SAMPLES, WEIGHTED_POINTS, Judge, Run, SmcRun, Totals
from butfor.utils.errors import ButforError

_MOST_SUMS = 1 << 22  # that are held at once, for every group, row and number
_A_JUMP = 5.0  # standard deviations, by which a branch that one sample in 25 takes differs from the rest
_FEW_MODES = 16  # in a proposal that SMC starts from: more make its moves slow
_EVIDENCE_ERROR = 0.25  # in its log: a run that finds less than a search did has missed an explanation
Start = Callable[..., Run[Totals]]  # a filled run of a sampler on a batch, at a `stage` or as a trial


class UnsettledError(ButforError):
    def __init__(self) -> None:
        super().__init__(
            "The evidence has more distant explanations than the sampler can find: independent runs disagree.",
            "Ask about fewer surprising observations at once, or fix some latent causes with `do`.",
        )


def attempts(prior: Sampler, batch: Batch, start: Start[Totals]) -> Iterator[Run[Totals] | Batch | Adapted]:
    """Runs, each of which answers the rows that it has kept; the rows that none can; and what any searches found."""
    trial = start(prior, batch, is_trial=True)

    def replaced(seen: Seen) -> Iterator[Run[Totals] | Batch | Adapted]:
        for found in adapted(prior, batch, seen, trial.effort.options.precision.seed, trial.is_single):
            trial.is_replaced[found.rows] = True
            yield found
            yield from _in_stages(found.sampler, found.batch, start) if found.sampler else [found.batch]

    yield from replaced(trial.seen()) if prior.is_weighted else ()
    if (is_heavy := trial.confirm()).any():
        yield from replaced(trial.seen()._replace(is_failing=is_heavy, is_open=is_heavy))
    yield trial
    if (is_left := (trial.next_stage > 0) & ~trial.is_replaced).any():
        left = batch.where(is_left)
        sampler = prior.for_heavy_values(left, trial.effort.name) if is_heavy.any() else prior
        yield from [left] if trial.is_hopeless else _in_stages(sampler, left, start)


def _in_stages(sampler: Sampler, batch: Batch, start: Start[Totals], stage: int = 0) -> Iterator[Run[Totals] | Batch]:
    if stage == len(WEIGHTED_POINTS):
        yield batch
        return
    (run := start(sampler, batch, stage=stage)).confirm()
    yield run
    for following in np.unique(run.next_stage[run.next_stage > 0]).tolist():
        yield from _in_stages(sampler, batch.where(run.next_stage == following), start, following)


def sampled(prior: Sampler, effort: Effort, blank: Callable[[Layout], Totals], least: int = 0) -> Run[Totals]:
    """The samples of a single problem. `least` are known to be needed."""

    def start(sampler: Sampler, batch: Batch = SINGLE, kind: type[Run] = Run, **how: Any) -> Run[Totals]:
        (run := kind(sampler, SINGLE, effort, blank, **how)).fill(least)
        return run

    _require_some_weight(prior)
    searched = None
    for found in attempts(prior, SINGLE, start):
        if isinstance(found, Run) and found.kept[0]:
            return found
        searched = found if isinstance(found, Adapted) else searched
    if searched and not _has_few_modes(searched) and (sampler := prior.for_each_cause(effort.name)).reaching.least:
        for found in _in_stages(sampler, SINGLE, start):
            if isinstance(found, Run) and found.kept[0] and _finds_as_much(found, searched):
                return found
    return _by_smc(prior, searched, functools.partial(start, kind=SmcRun))


def _by_smc(prior: Sampler, searched: Adapted | None, start: Start[Totals]) -> Run[Totals]:
    """An adapted proposal starts SMC on every explanation. From the prior it is quicker, and has more kinds of move."""
    samplers, failures = [prior], list[ButforError]()
    if searched and searched.sampler:
        samplers.insert(not _has_few_modes(searched), searched.sampler)
    for sampler in samplers:
        try:
            run = start(sampler.for_smc())
        except smc.CollapseError as error:
            failures.append(error)
            continue
        if not searched or _finds_as_much(run, searched):
            return run
        failures.append(UnsettledError())
    raise failures[0]


def _has_few_modes(searched: Adapted) -> bool:
    return searched.sampler is not None and 1 < searched.sampler.plain.modes <= _FEW_MODES


def _finds_as_much(run: Run[Totals], searched: Adapted) -> bool:
    return bool(run.totals.log_evidence(run.samples)[0] > searched.least_log_evidence[0] - _EVIDENCE_ERROR)


def _require_some_weight(sampler: Sampler) -> None:
    if sampler.proposal.weight.log.always(-np.inf):
        raise ImpossibleEvidenceError


def verify(problem: Problem, seed: int, samples: int | None = None) -> None:
    """Raise if a single problem's evidence is impossible, or if a check fails in so many samples."""
    _require_some_weight(sampler := Sampler.of(replace(problem, outputs=(TRUE,)), boost=False))
    precision = Precision(seed, max(USUAL_SAMPLES, samples or 0) if problem.checks else USUAL_SAMPLES)
    run = Run(sampler, SINGLE, Effort(Options("sample", precision)), functools.partial(Moments, np.ones(1, bool), 0))
    run.fill()
    if not run.totals.effective[0]:
        sampler.proposal.blame_checks(seed)
        try:
            smc.require_possible(sampler.proposal, np.random.default_rng([seed, Stream.SMC]))
        except ImpossibleEvidenceError:  # a range that has been truncated to nothing cannot say how near it is
            smc.require_possible(sampler.loose(), np.random.default_rng([seed, Stream.SMC]))


def single_means(problem: Problem, asked: Sequence[Term], effort: Effort) -> Part:
    """The problem's outputs have the same means as those that were `asked`, and all its evidence bears on them."""
    return _part(sampled(Sampler.of(problem, True, asked, effort.name), effort, moments(problem, asked)))


def moments(problem: Problem, asked: Sequence[Term]) -> Callable[[Layout], Moments]:
    evidence = varying(problem.evidence)
    varies = [term.varies | (evidence if term.varies & CHANCE else 0) for term in problem.outputs]
    steps, sizes = [_A_JUMP if _jumps(term) else 1.0 for term in problem.outputs], [term.size for term in asked]
    return functools.partial(Moments, events_among(asked), np.repeat(varies, sizes), steps=np.repeat(steps, sizes))


def _jumps(quantity: Term) -> bool:
    return any(term.dtype != FLOAT for term in walk([quantity], is_known))


def means(
    problem: Problem, asked: Sequence[Term], batch: Batch, effort: Effort, judge: Judge
) -> Iterator[Part | Batch]:
    """The same for a batch: parts, and the rows that it hands back."""

    def start(sampler: Sampler, batch: Batch, **how: Any) -> Run[Moments]:
        # Once tails are reached the samples vary far less than the quantity, so rows would be refined without need.
        is_reweighed = sampler.reaching.least and not sampler.reaching.is_in_weights
        (run := Run(sampler, batch, effort, blank, judge, **how)).fill(
            enough=USUAL_SAMPLES if is_reweighed else math.inf
        )
        return run

    prior, blank = Sampler.of(problem, True, asked, effort.name, batch), moments(problem, asked)
    step = max(_MOST_SUMS // (effort.groups * sum(term.size for term in asked)), 1)
    blocks = (
        [batch]
        if step >= batch.count
        else map(batch.of_rows, np.split(np.arange(batch.count), range(step, batch.count, step)))
    )
    left = [np.zeros(0, int)]
    for block in blocks:
        for found in attempts(prior, block, start):
            if isinstance(found, Run):
                yield _part(found)
            elif isinstance(found, Batch):
                left.append(np.asarray(found.places(np.arange(found.count))))
    if len(places := np.concatenate(left)):
        yield replace(batch, positions=np.sort(places))


def _part(run: Run[Moments]) -> Part:
    found, sampler, batch = run.totals.estimates, run.sampler, run.batch
    kept = slice(None) if run.kept.all() else run.kept
    samples = int(run.samples[kept].min(initial=run.samples.max()))
    # A tail that the weights account for is no sliver: its spread is far more than any two samples could add.
    has_room = run.totals.events | (not sampler.reaching.is_in_weights)
    part = Part(
        batch.where(run.kept),
        found.value[kept],
        found.stderr[kept],
        found.deviations[:, kept].sum(axis=1),
        method=run.method,
        samples=samples,
        is_short=run.is_short,
        least_error=found.least_error[kept] * has_room,
    )
    if not run.has_parameters:
        return part
    by_draw = functools.partial(posterior_spread.by_draw, sampler, run.effort.options.precision.seed, run.least_points)
    return replace(
        part, by_draw=by_draw, depth=min(batch.depth, posterior_spread.MOST_DRAWS // (1 + sampler.is_costly))
    )
