"""Other ways to explain a reading: one of its causes makes up the difference.

Abduction solves an equality for one noise, which may then have to be extreme. Here that noise is drawn as usual, and
another is solved for. However narrow or far out the explanation is, the samples land on it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from butfor.core.families.normal import LOG_SQRT_2PI
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast
from butfor.core.terms.noise_terms import Draw, LogDensity, NoiseAt, truncated_normal
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.tabled_draws import TabledDraw
from butfor.core.terms.term import FLOAT, TRUE, Term, substitute
from butfor.inference.abduction.inversion import Undone, undo
from butfor.inference.abduction.several_solutions import sides_of
from butfor.inference.abduction.truncation import cuts
from butfor.inference.abduction.weights import NEVER
from butfor.inference.adaptation.surprise import outline

_MOST_STEPS = 30_000  # on all the paths together, each of which every sample computes
_MOST_STEPS_IF_MANY = 4000  # readings, when a far cause of one is seldom the explanation
_MOST_TRIED, _MOST_BRANCHES = 1024, 8  # pairs of a reading and a cause; and ways between the two


@dataclass(frozen=True)
class Absorption:
    """A change of variables. The `source` stands for the reading's own noise, which is its `coordinate` otherwise."""

    source: Term
    values: dict[Term, Term]  # of each term from the reading down to the source, so that none loses digits
    coordinate: Term
    are_solved: Term
    log_ratios: Term  # of the density that this gives each element of the source, to its own

    @property
    def is_solved(self) -> Term:
        return reduce_all("all", self.are_solved)

    @property
    def log_ratio(self) -> Term:
        return reduce_all("sum", self.log_ratios)


class Absorptions(NamedTuple):
    found: list[Absorption]
    is_cut: bool  # whether their cost has left any out


class _Path(NamedTuple):
    """From a reading down to some term."""

    own: Term  # the reading, drawn with the source for its noise
    values: dict[Term, Term]
    tests: list[Term]  # that the wanted values can be had
    branches: list[Term]  # that the path is the one that the reading takes
    log_ratio: Term
    drawn: Term | None = None  # the last draw on it


def readings(log: Term) -> list[Term]:
    """The densities in a log likelihood that are of a value which rests on noise."""
    densities = [(term, term.op.chance) for term in outline(log) if isinstance(term.op, LogDensity)]
    return [term for term, law in densities if isinstance(law, Draw | TabledDraw) and not is_known(term.args[0])]


def absorptions(log: Term, most: int = _MOST_TRIED) -> Absorptions:
    """Each reading's latest cause comes first, then each one's next."""
    rewriter, found, steps = Rewriter(), list[Absorption](), 0

    def pairs(reading: Term) -> Iterator[tuple[Term, Term]]:
        for source in rewriter.latest_noises(reading.args[0]):
            if source.shape == reading.shape and not any(rewriter.depends(arg, source) for arg in reading.args[1:]):
                yield reading, source

    turns = (list(filter(None, turn)) for turn in itertools.zip_longest(*map(pairs, readings(log))))
    in_turn = ((pair, number > 0 and len(turn) > 2) for number, turn in enumerate(turns) for pair in turn)
    for tried, ((reading, source), is_one_of_many) in enumerate(in_turn):
        if tried == most or steps > (_MOST_STEPS_IF_MANY if is_one_of_many else _MOST_STEPS):
            return Absorptions(found, True)
        found += (more := list(_absorptions(reading, source, rewriter)))
        steps += sum(len(one.values) for one in more)
    return Absorptions(found, False)


def _absorptions(reading: Term, source: Term, rewriter: Rewriter) -> Iterator[Absorption]:
    """One for each side of any branches on which the source enters the reading once, in a way that can be undone."""
    assert isinstance(reading.op, LogDensity)
    law, (read, *arguments) = reading.op.chance, reading.args
    own = law(source, *arguments)
    waiting, tried = [(read, _Path(own, {read: own}, [], [], reading))], 0
    while waiting and (tried := tried + 1) <= 2 * _MOST_BRANCHES:
        term, path = _followed(*waiting.pop(), source, rewriter)
        if term is source:
            log_ratio = ops.where(ops.all_of(path.branches), ops.sub(path.log_ratio, _log_normal(source)), NEVER)
            are_solved = ops.all_of([*path.tests, *substitute(path.branches, path.values)])
            coordinate = _noise_at(own, read, path.drawn)
            is_within = ops.and_(ops.is_finite(log_ratio), ops.is_finite(coordinate))
            coordinate, log_ratio = ops.where(is_within, coordinate, 0.0), ops.where(is_within, log_ratio, NEVER)
            yield Absorption(source, path.values, coordinate, are_solved, log_ratio)
        elif term.dtype == FLOAT and term.shape == source.shape and not term.shape:
            for tests, side in sides_of(term):
                if rewriter.depends(side, source) and not side.shape:
                    values = path.values | {side: path.values[term]}
                    waiting.append((side, path._replace(values=values, branches=[*path.branches, *tests])))


def _followed(term: Term, path: _Path, source: Term, rewriter: Rewriter) -> tuple[Term, _Path]:
    """As far towards the source as each operation can be undone."""
    values, tests, log_ratio, drawn = dict(path.values), list(path.tests), path.log_ratio, path.drawn
    while term is not source and term.shape == source.shape and term.dtype == path.own.dtype:
        carrying = [at for at, arg in enumerate(term.args) if rewriter.depends(arg, source)]
        # The value that is wanted gives the proposal, and the term's own gives its density.
        wanted = (values[term], term) if len(carrying) == 1 else ()
        steps = [_undone(term, carrying[0], value, path.own) for value in wanted]
        if not steps or not steps[0] or not steps[1]:
            break
        tests += [steps[0].possible, ops.is_finite(steps[0].argument)]
        drawn = term if isinstance(term.op, Draw | TabledDraw) else drawn
        term, log_ratio = term.args[carrying[0]], ops.sub(log_ratio, steps[1].log_slope)
        values[term] = steps[0].argument
    return term, path._replace(values=values, tests=tests, log_ratio=log_ratio, drawn=drawn)


def _undone(term: Term, position: int, value: Term, own: Term) -> Undone | None:
    """As `undo`, and also through a draw to its noise. Only a sum takes one count to another."""
    if isinstance(term.op, Draw | TabledDraw) and not position:
        noise = term.args[0] if value is term else _noise_at(term, value, own)
        log = LogDensity(term.op)(value, *term.args[1:])
        return Undone(
            noise, ops.sub(log, _log_normal(noise)), possible=ops.lt(NEVER, log) if term.op.discrete else TRUE
        )
    is_possible = term.dtype == FLOAT or term.op in (ops.add, ops.sub, ops.neg)
    return undo(term, position, broadcast(value, term.shape)) if is_possible else None


def _noise_at(draw: Term, value: Term, other: Term | None) -> Term:
    """For a count, it has the same place in its range as the `other` count's noise has in its own."""
    assert isinstance(draw.op, Draw | TabledDraw)
    if not draw.op.discrete or other is None:
        return NoiseAt(draw.op)(value, *draw.args[1:])
    assert isinstance(other.op, Draw | TabledDraw)
    place = NoiseAt(truncated_normal)(other.args[0], *cuts(other.op, other, other.args))
    return truncated_normal(place, *cuts(draw.op, value, draw.args))


def _log_normal(noise: Term) -> Term:
    return ops.sub(ops.mul(-0.5, ops.mul(noise, noise)), LOG_SQRT_2PI)
