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
from butfor.core.terms.layout import broadcast
from butfor.core.terms.noise_terms import Draw, LogDensity, NoiseAt
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FLOAT, Term, substitute
from butfor.inference.abduction.inversion import Undone, undo
from butfor.inference.abduction.several_solutions import sides_of
from butfor.inference.abduction.weights import NEVER
from butfor.inference.sampling.adaptive.surprise import outline

_MOST_STEPS = 4000  # on all the paths together, each of which every sample computes
_MOST_TRIED, _MOST_BRANCHES = 256, 8  # pairs of a reading and a cause; and ways between the two


@dataclass(frozen=True)
class Absorption:
    """A change of variables. The `source` stands for the reading's own noise, which is its `coordinate` otherwise."""

    source: Term
    values: dict[Term, Term]  # of each term from the reading down to the source, so that none loses digits
    is_solved: Term
    coordinate: Term
    log_ratio: Term  # of the density that this gives the source, to its own


class _Path(NamedTuple):
    """From a reading down to some term."""

    values: dict[Term, Term]
    tests: list[Term]  # that the wanted values can be had
    branches: list[Term]  # that the path is the one that the reading takes
    log_ratio: Term


def readings(log: Term) -> list[Term]:
    """The densities in a log likelihood that are of a value which rests on noise."""
    densities = [(term, term.op.chance) for term in outline(log) if isinstance(term.op, LogDensity)]
    return [
        term for term, law in densities if isinstance(law, Draw) and not law.discrete and term.args[0].value is None
    ]


def absorptions(log: Term) -> list[Absorption]:
    """Each reading's latest cause comes first, then each one's next, for as long as the cost allows."""
    rewriter, found, steps = Rewriter(), list[Absorption](), 0

    def pairs(reading: Term) -> Iterator[tuple[Term, Term]]:
        for source in rewriter.latest_noises(reading.args[0]):
            if source.shape == reading.shape and not any(rewriter.depends(arg, source) for arg in reading.args[1:]):
                yield reading, source

    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*map(pairs, readings(log)))))
    for reading, source in itertools.islice(in_turn, _MOST_TRIED):
        for one in _absorptions(reading, source, rewriter) if steps < _MOST_STEPS else ():
            found.append(one)
            steps += len(one.values)
    return found


def _absorptions(reading: Term, source: Term, rewriter: Rewriter) -> Iterator[Absorption]:
    """One for each side of any branches on which the source enters the reading once, in a way that can be undone."""
    assert isinstance(reading.op, LogDensity)
    law, (read, *arguments) = reading.op.chance, reading.args
    waiting, tried = [(read, _Path({read: law(source, *arguments)}, [], [], reading))], 0
    while waiting and (tried := tried + 1) <= 2 * _MOST_BRANCHES:
        term, path = _followed(*waiting.pop(), source, rewriter)
        if term is source:
            log_ratio = ops.where(ops.all_of(path.branches), ops.sub(path.log_ratio, _log_normal(source)), NEVER)
            log_ratio, coordinate = reduce_all("sum", log_ratio), NoiseAt(law)(read, *arguments)
            is_solved = reduce_all("all", ops.all_of([*path.tests, *substitute(path.branches, path.values)]))
            is_within = ops.and_(ops.is_finite(log_ratio), reduce_all("all", ops.is_finite(coordinate)))
            coordinate, log_ratio = ops.where(is_within, coordinate, 0.0), ops.where(is_within, log_ratio, NEVER)
            yield Absorption(source, path.values, is_solved, coordinate, log_ratio)
        elif term.dtype == FLOAT and term.shape == source.shape and not term.shape:
            for tests, side in sides_of(term):
                if rewriter.depends(side, source) and not side.shape:
                    values = path.values | {side: path.values[term]}
                    waiting.append((side, path._replace(values=values, branches=[*path.branches, *tests])))


def _followed(term: Term, path: _Path, source: Term, rewriter: Rewriter) -> tuple[Term, _Path]:
    """As far towards the source as each operation can be undone."""
    values, tests, branches, log_ratio = dict(path.values), list(path.tests), list(path.branches), path.log_ratio
    while term is not source and term.dtype == FLOAT and term.shape == source.shape:
        carrying = [at for at, arg in enumerate(term.args) if rewriter.depends(arg, source)]
        # The value that is wanted gives the proposal, and the term's own gives its density.
        steps = [_undone(term, carrying[0], value) for value in (values[term], term)] if len(carrying) == 1 else []
        if not steps or not steps[0] or not steps[1]:
            break
        tests += [steps[0].possible, ops.is_finite(steps[0].argument)]
        term, log_ratio = term.args[carrying[0]], ops.sub(log_ratio, steps[1].log_slope)
        values[term] = steps[0].argument
    return term, _Path(values, tests, branches, log_ratio)


def _undone(term: Term, position: int, value: Term) -> Undone | None:
    """As `undo`, and also through a continuous draw to its noise."""
    if isinstance(term.op, Draw) and not position:
        noise, rest = (term.args[0] if value is term else NoiseAt(term.op)(value, *term.args[1:])), term.args[1:]
        return Undone(noise, ops.sub(LogDensity(term.op)(value, *rest), _log_normal(noise)))
    return undo(term, position, broadcast(value, term.shape))


def _log_normal(noise: Term) -> Term:
    return ops.sub(ops.mul(-0.5, ops.mul(noise, noise)), LOG_SQRT_2PI)
