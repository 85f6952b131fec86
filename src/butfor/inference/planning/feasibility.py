"""Finding the rows whose evidence is impossible, and raising the checks that fail for any other."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core import families
from butfor.core.families import BERNOULLI
from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce
from butfor.core.terms.input_leaves import Cell, is_known, varying
from butfor.core.terms.layout import Concatenate, Movement
from butfor.core.terms.noise_terms import Draw, LogDensity, Pick
from butfor.core.terms.signs import is_positive
from butfor.core.terms.tabled_draws import TabledDraw
from butfor.core.terms.term import DRAW, FALSE, ROW, Term, walk
from butfor.inference.abduction.weights import ZERO
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.options import Options
from butfor.inference.passes.analytic_moments import Expectations
from butfor.inference.passes.conditional_means import conditional_mean
from butfor.inference.planning import one_by_one
from butfor.inference.problem import Problem
from butfor.inference.proposals.proposal import propose
from butfor.inference.proposals.streams import Stream

_CELLS, _SAMPLES = 1 << 21, 1 << 16  # rows times draws that are tried; and times points, where there is noise
_UNBOUNDED = (families.NORMAL, families.STUDENT_T, families.CAUCHY, families.LAPLACE, families.LOGISTIC)
_ON_A_FIXED_SET = (
    families.BERNOULLI,
    families.POISSON,
    families.NEGATIVE_BINOMIAL,
    families.GAMMA,
)  # given positive arguments
_DEEPEST_PRODUCT = 12  # operations that are followed to prove a sign; failing that, the rows are tried


def possible_rows(problem: Problem, batch: Batch, options: Options) -> np.ndarray:
    """A mask of the rows whose evidence is possible.

    What rests on a row alone or on a draw alone is tried for them all. What rests on both is tried for every row, under
    as many draws as a fixed effort allows: the engines meet the other draws wherever they bear on the answer.
    """
    possible = np.ones(batch.count, bool)
    is_doubtful = problem.conditions or problem.checks or any(_doubtful(weight.log) for weight in problem.weights)
    if not is_doubtful:
        return possible
    proposal = propose(replace(problem, outputs=()), boost=False) if problem.evidence else None
    logs = _doubtful(proposal.weight.log) if proposal else []
    expectations = Expectations()
    chances = [conditional_mean(problem, check.failed, expectations) for check in problem.checks]
    failures = [ops.lt(0, ops.number(chance)) for chance in chances if is_known(chance)]
    faults = [ops.eq(log, -np.inf) for log in logs if is_known(log)]
    kinds = {term: term.varies or ROW for term in (*faults, *failures)}
    kinds |= {ops.eq(log, -np.inf): ROW for log in logs if _has_fixed_support(log)}
    for varies in (ROW, DRAW, ROW | DRAW):
        found = [ops.any_of(term for term in terms if kinds[term] == varies) for terms in (faults, failures)]
        if found != [FALSE, FALSE]:
            depth = {ROW: 1, DRAW: batch.depth}.get(varies, max(_CELLS // batch.count, 1))
            rows = batch.of_rows(np.array([possible.argmax()])) if varies == DRAW else batch
            possible &= _by_formula(
                problem, found, rows.thinned(depth), possible[: rows.count] | (varies == DRAW), options
            )
        if not possible.any():
            return possible
    checks = proposal.checks if proposal else problem.checks
    unsure = [check.failed for check, chance in zip(checks, chances, strict=True) if not is_known(chance)]
    if unsure or not all(map(is_known, logs)):
        grid = Grid([ops.fold(ops.add_logs, logs, ZERO), ops.any_of(unsure)])
        possible[possible] = _by_sampling(problem, grid, batch.where(possible), options)
    return possible


def _doubtful(log: Term) -> list[Term]:
    """The factors of a likelihood that could be zero."""
    sums = (ops.add, ops.add_logs)
    parts = [arg for term in walk([log], lambda term: term.op not in sums) for arg in term.args if arg.op not in sums]
    return [part for part in dict.fromkeys(parts or [log]) if not _is_possible(part)]


def _is_possible(log: Term) -> bool:
    op = log.op
    if log.value is not None:
        return bool((log.value > -np.inf).all())
    if isinstance(op, Reduce) and op.name == "sum":
        return _is_possible(log.args[0])
    if isinstance(op, LogDensity) and isinstance(op.chance, Draw):
        if op.chance.family == BERNOULLI:
            return isinstance(log.args[0].op, Cell) and log.args[1].op is ops.logistic
        return op.chance.family in _UNBOUNDED
    if isinstance(op, LogDensity) and isinstance(op.chance, TabledDraw):
        return op.chance.support[0] == -np.inf
    return op is ops.neg and log.args[0].op is ops.log  # a change of scale


def _has_fixed_support(log: Term) -> bool:
    """Whether a density is zero for the same rows under every draw of the parameters."""
    if not isinstance(log.op, LogDensity):
        return False
    chance, (value, *arguments) = log.op.chance, log.args
    is_scale_free = not chance.discrete and chance.support == (0, np.inf)
    if is_scale_free and value.op is ops.div and _is_positive(value.args[1]):
        value = value.args[0]
    is_simple = isinstance(chance, Pick) or (isinstance(chance, Draw) and chance.family in _ON_A_FIXED_SET)
    has_room = (is_simple and all(map(_is_positive, arguments))) or not varying(arguments)
    has_room |= isinstance(chance, TabledDraw)
    return has_room and not value.varies & DRAW


def _is_positive(term: Term) -> bool:
    if isinstance(term.op, Concatenate | Movement):
        return all(map(_is_positive, term.args))
    return is_positive(term, _DEEPEST_PRODUCT)


def _by_formula(problem: Problem, terms: list[Term], batch: Batch, live: np.ndarray, options: Options) -> np.ndarray:
    possible = np.ones(batch.count, bool)
    for rows, (ruled_out, failed) in Grid(terms).sweep(batch, lambda results, tile: [r[..., 0] for r in results]):
        possible[rows] = live[rows] & ~ruled_out.any(axis=0)
        if (failed := failed & possible[rows]).any():
            one_by_one.excuse(problem, batch, rows, failed, options)
            possible[rows] &= ~failed.any(axis=0)
    return possible


def _by_sampling(problem: Problem, grid: Grid, batch: Batch, options: Options) -> np.ndarray:
    """One unit that fits a row's evidence shows it possible. The few rows that have none are looked at singly."""

    def digest(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
        fits = results[0] != -np.inf
        return [fits.any(axis=2), (fits & results[1]).any(axis=2)]

    batch = batch.thinned(4 if grid.parameters else 1)
    least = power_of_two(min(max(_SAMPLES // (batch.count * batch.depth), 4), 4096))
    unproven, doubts = np.arange(batch.count), np.zeros(batch.count, int)
    for count in (least, *(more for more in (64, 4096) if more > least)):
        own, proven = batch.of_rows(unproven), np.zeros(len(unproven), bool)
        for rows, (fits, failed) in grid.sweep(
            own, digest, Points((options.precision.seed, Stream.FEASIBILITY), count)
        ):
            one_by_one.excuse(problem, own, rows, failed, options)
            proven[rows], doubts[unproven[rows]] = fits.all(axis=0), fits.argmin(axis=0)
        if not len(unproven := unproven[~proven]):
            return np.ones(batch.count, bool)
    firsts, kinds = batch.of_rows(unproven).distinct(problem.terms)
    verdicts = [one_by_one.is_possible(problem, batch, row, doubts[row], options) for row in unproven[firsts]]
    possible = np.ones(batch.count, bool)
    possible[unproven] = np.array(verdicts)[kinds]
    return possible
