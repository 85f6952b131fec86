"""Other ways to explain a reading: proposals in which one of its causes makes up the difference.

Abduction solves an equality for one noise, which may then have to be extreme. Here that noise is drawn as usual, and
another is solved for. However narrow or far out the explanation is, the samples land on it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import broadcast, reshape
from butfor.core.terms.noise_terms import Draw, LogDensity, NoiseAt
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FLOAT, Term
from butfor.inference.abduction.inversion import Undone, undo
from butfor.inference.abduction.weights import NEVER, ZERO
from butfor.inference.passes.defensive_mixture import Components
from butfor.inference.sampling.adaptive.surprise import outline

_MOST_STEPS, _MOST_TRIED = 4000, 256  # on all the paths together, each of which every sample computes; and paths


@dataclass(frozen=True)
class Absorption:
    source: Term
    values: dict[Term, Term]  # of each term from the reading down to the source, so that none loses digits
    is_solved: Term
    log_ratio: Term

    @property
    def component(self) -> Components:
        return Components(reshape(self.log_ratio, (1,)), lambda _: self.values)


def readings(log: Term) -> list[Term]:
    """The densities in a log likelihood that are of a value which rests on noise."""
    densities = [term for term in outline(log) if isinstance(term.op, LogDensity) and isinstance(term.op.chance, Draw)]
    return [term for term in densities if not term.op.chance.discrete and term.args[0].value is None]  # type: ignore[attr-defined]


def absorptions(log: Term) -> list[Absorption]:
    """Each reading's latest cause comes first, then each one's next, for as long as the cost allows."""
    rewriter, found, steps = Rewriter(), list[Absorption](), 0

    def pairs(reading: Term) -> Iterator[tuple[Term, Term]]:
        for source in rewriter.latest_noises(reading.args[0]):
            if source.shape == reading.shape and not any(rewriter.depends(arg, source) for arg in reading.args[1:]):
                yield reading, source

    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*map(pairs, readings(log)))))
    for reading, source in itertools.islice(in_turn, _MOST_TRIED):
        if steps < _MOST_STEPS and (one := _absorption(reading, source, rewriter)):
            found.append(one)
            steps += len(one.values)
    return found


def _absorption(reading: Term, source: Term, rewriter: Rewriter) -> Absorption | None:
    """None unless the source enters the reading once, through operations that can be undone."""
    assert isinstance(reading.op, LogDensity)
    term, value = reading.args[0], reading.op.chance(source, *reading.args[1:])
    values, tests, log_ratio = {term: value}, [], reading
    while term is not source:
        carrying = [at for at, arg in enumerate(term.args) if rewriter.depends(arg, source)]
        if len(carrying) != 1 or term.dtype != FLOAT or term.shape != source.shape:
            return None
        # The value that is wanted gives the proposal, and the term's own gives its density.
        if not (step := _undone(term, carrying[0], value)) or not (own := _undone(term, carrying[0], term)):
            return None
        tests += [step.possible, ops.is_finite(step.argument)]
        log_ratio = ops.where(own.possible, ops.sub(log_ratio, own.log_slope), NEVER)
        term, value = term.args[carrying[0]], step.argument
        values[term] = value
    log_ratio = reduce_all("sum", ops.add(log_ratio, ops.add(ops.mul(0.5, ops.mul(term, term)), _LOG_ROOT)))
    is_solved = reduce_all("all", ops.all_of(tests))
    return Absorption(source, values, is_solved, ops.where(ops.is_finite(log_ratio), log_ratio, NEVER))


_LOG_ROOT = np.log(2 * np.pi) / 2


def _undone(term: Term, position: int, value: Term) -> Undone | None:
    """As `undo`, and also through a draw to its noise, and through the bounds that abduction puts on a value."""
    op, argument = term.op, term.args[position]
    if isinstance(op, Draw) and not position:
        noise, rest = (argument if value is term else NoiseAt(op)(value, *term.args[1:])), term.args[1:]
        log_normal = ops.sub(ops.mul(-0.5, ops.mul(noise, noise)), _LOG_ROOT)
        return Undone(noise, ops.sub(LogDensity(op)(value, *rest), log_normal))
    if op in (ops.maximum, ops.minimum) and (bound := term.args[1 - position]).value is not None:
        is_within = ops.lt(bound, value) if op is ops.maximum else ops.lt(value, bound)
        return Undone(value, ZERO, possible=is_within) if argument.shape == term.shape else None
    return undo(term, position, broadcast(value, term.shape))
