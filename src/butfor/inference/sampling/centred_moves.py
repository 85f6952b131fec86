"""Latent variables by their values, in place of their noise.

When evidence pins a latent variable down, its parents can move only if its noise moves to make up for them, along a
thin curved ridge. With its value as the coordinate, or held still if it is discrete, the ridge is gone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from butfor.core import families
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.noise_terms import Chance, LogDensity, NoiseAt
from butfor.core.terms.term import Term, rebuild, walk
from butfor.inference.abduction.weights import ZERO, Likelihood
from butfor.inference.sampling.numpy_runner import Runner
from butfor.utils.backend import NUMPY


class Centring:
    """Coordinates with the same layout as the noise. A noise that is not centred is its own coordinate."""

    def __init__(self, weight: Likelihood, sources: Sequence[Term]) -> None:
        users: defaultdict[Term, list[Term]] = defaultdict(list)
        for term in walk(weight):
            for arg in term.args:
                users[arg].append(term)
        chains = {source: chain for source in sources if (chain := _chain(source, users))}
        self.is_useful = bool(chains)
        values = {chain[-1]: _value(source, chain) for source, chain in chains.items()}
        done = dict(values)
        coordinates, log_priors, lows, highs = [], [], [], []
        for source in sources:
            chain = chains.get(source, [])
            coordinates.append(source if not chain else ops.log(chain[-1]) if _is_logged(chain) else chain[-1])
            log_prior, low, high = _undone(source, chain, done) if chain else (_standard(source), source, source)
            log_priors.append(reduce_all("sum", log_prior))
            lows.append(low)
            highs.append(high)
        self.is_held = np.repeat(
            [low is not high for low, high in zip(lows, highs, strict=True)], [s.size for s in sources]
        )
        self._forward = Runner(coordinates, sources)
        self._score = Runner([*rebuild(weight, done), ops.fold(ops.add_logs, log_priors, ZERO)], sources)
        self._back = Runner([*lows, *(high for low, high in zip(lows, highs, strict=True) if low is not high)], sources)

    def coordinates(self, noise: np.ndarray) -> np.ndarray:
        return _rows(self._forward.in_pieces(noise))

    def score(self, coordinates: np.ndarray) -> np.ndarray:
        """The three parts of the likelihood, then the log prior density."""
        return np.array(self._score.in_pieces(coordinates), float)

    def noise(self, coordinates: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The noise of a discrete variable is drawn afresh from the interval that gives its value."""
        noise, highs = np.split(_rows(self._back.in_pieces(coordinates)), [len(coordinates)])
        with np.errstate(all="ignore"):
            fresh = random.standard_normal(highs.shape)
            noise[self.is_held] = families.TRUNCATED_NORMAL.quantile(NUMPY, fresh, noise[self.is_held], highs)
        return noise


def _rows(batches: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([batch.reshape(len(batch), -1).T for batch in batches], dtype=float)


def _chain(source: Term, users: dict[Term, list[Term]]) -> list[Term]:
    """The draw, then its scaling and its shift, if the noise has no other use and their arguments are random."""
    draw = users[source][0]
    if len(users[source]) > 1 or not isinstance(draw.op, Chance) or not draw.op.ordered or draw.shape != source.shape:
        return []
    chain = [draw]
    for op in () if draw.op.discrete else (ops.scale, ops.add):
        above = users[chain[-1]]
        if len(above) == 1 and above[0].op is op and above[0].args[1] is chain[-1] and above[0].shape == draw.shape:
            chain.append(above[0])
    arguments = [*draw.args[1:], *(step.args[0] for step in chain[1:])]
    return chain if any(argument.value is None for argument in arguments) else []


def _is_logged(chain: list[Term]) -> bool:
    family = getattr(chain[0].op, "family", None)
    return bool(family and not family.discrete and family.support == (0, np.inf) and chain[-1].op is not ops.add)


def _value(coordinate: Term, chain: list[Term]) -> Term:
    return ops.exp(coordinate) if _is_logged(chain) else ops.cast(coordinate, chain[-1].dtype)


def _standard(noise: Term) -> Term:
    return ops.mul(-0.5, ops.mul(noise, noise))


def _undone(coordinate: Term, chain: list[Term], done: dict[Term, Term]) -> tuple[Term, Term, Term]:
    """A coordinate's log prior density, and the least and greatest noise that give it."""
    draw, value = chain[0], _value(coordinate, chain)
    assert isinstance(draw.op, Chance)
    log_slope = coordinate if _is_logged(chain) else ZERO
    for step in reversed(chain[1:]):
        (other,) = rebuild([step.args[0]], done)
        value = ops.sub(value, other) if step.op is ops.add else ops.div(value, other)
        log_slope = log_slope if step.op is ops.add else ops.sub(log_slope, ops.log(other))
    arguments = rebuild(draw.args[1:], done)
    high = NoiseAt(draw.op)(value, *arguments)
    low = NoiseAt(draw.op)(ops.sub(value, 1), *arguments) if draw.op.discrete else high
    return ops.add_logs(LogDensity(draw.op)(value, *arguments), log_slope), low, high
