"""The draws of hidden paths' noise that a fit made together with those of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms.bundles import ALL_STEPS, ALONG
from butfor.core.terms.noise_terms import Noise, noise_of, noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Term
from butfor.utils.backend import ONE_OFF

PROBES = 128
_REACHES = np.resize([0.1, 1.0, 1.0, 1.0], PROBES)  # far ones find a bound on the noise, and near ones cannot overflow


@dataclass(frozen=True, eq=False)
class PathDraws:
    """Of one training row. Its `signature` tells the likelihood of which they are the posterior from any other."""

    noise: Mapping[Noise, np.ndarray]  # each of shape (draws, ...)
    signature: np.ndarray

    @property
    def depth(self) -> int:
        return len(next(iter(self.noise.values())))

    @staticmethod
    def gathered(drawn: Mapping[Term, np.ndarray], random: np.random.Generator) -> PathDraws:
        """Unsigned, and with the noise of single steps stacked. A step that is not among them is free."""
        noise, steps = dict[Noise, np.ndarray](), dict[Noise, dict[int | None, np.ndarray]]()
        for source, array in drawn.items():
            key, time = _place(source)
            steps.setdefault(key, {})[time] = array
        for key, own in steps.items():
            times, like = range(max(time or 0 for time in own) + 1), next(iter(own.values()))
            whole = (
                like if None in own else np.stack([own.get(t, random.standard_normal(like.shape)) for t in times], 1)
            )
            noise[key] = whole.astype(np.float32)
        return PathDraws(noise, np.zeros(0))

    def of(self, source: Term) -> np.ndarray | None:
        """The draws of some noise, or of its first steps."""
        key, time = _place(source)
        if (found := self.noise.get(key)) is not None and time is not None:
            found = found[:, time] if time < found.shape[1] else None
        if found is None or found.ndim != source.ndim + 1 or found.shape[2:] != source.shape[1:]:
            return None
        return found[:, : source.shape[0]] if source.shape else found


def _place(source: Term) -> tuple[Noise, int | None]:
    """What some noise keeps in a path of any length, looped or unrolled, and its time if it is of one step."""
    key = replace(noise_of(source), shape=(), generation=0)
    if key.part[:1] != (ALONG,) or key.part[1] < 0:
        return key, None
    return replace(key, part=(ALONG, ALL_STEPS, *key.part[2:])), key.part[1]


def signatures(
    logs: Sequence[Term], known: Mapping[Term, np.ndarray], rows: Sequence[PathDraws], probes: int = PROBES
) -> np.ndarray:
    """For each row, how a log likelihood changes as the noise of some draws is pushed away from that of others.

    Factors of the parameters alone cancel. `known` has each leaf's draws, or its one value. Noise that a row has no
    draws of is random, so the likelihood must not rest on it.
    """
    depth, random = rows[0].depth, np.random.default_rng(0)
    chosen = np.arange(probes) * depth // PROBES
    inputs = {leaf: own[np.tile(chosen, 2 * len(rows))] if len(own) > 1 else own for leaf, own in known.items()}
    for source in noises(logs):
        points = random.standard_normal((len(rows), 2, probes, *source.shape))
        for pair, row in zip(points, rows, strict=True):
            if (draws := row.of(source)) is not None:
                own, other = (draws[at].astype(float) for at in (chosen, chosen - depth // 2))
                pushed = own + ((own - other).T * _REACHES[:probes]).T
                pair[(..., *map(slice, own.shape[1:]))] = own, pushed
        inputs[source] = points.reshape(-1, *source.shape)
    with np.errstate(all="ignore"):
        totals = sum(own.reshape(len(rows), 2, probes, -1).sum(axis=3) for own in evaluate(logs, inputs, ONE_OFF))
        return np.nan_to_num(np.diff(totals, axis=1)[:, 0], nan=-np.inf, posinf=np.inf, neginf=-np.inf)
