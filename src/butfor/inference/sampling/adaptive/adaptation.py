"""Which rows need an adapted proposal, and that proposal, from two searches that must agree."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from butfor.core.terms import elements
from butfor.core.terms.noise_terms import noises, unseeded_noises
from butfor.inference.batch import Batch
from butfor.inference.sampling.adaptive.absorption import Absorption, absorptions, readings
from butfor.inference.sampling.adaptive.landscape import MANY_DIMENSIONS, Landscape
from butfor.inference.sampling.adaptive.mixture_fit import MixtureFit
from butfor.inference.sampling.adaptive.modes import find_modes
from butfor.inference.sampling.adaptive.surprise import SURPRISING, surprise
from butfor.inference.sampling.proposal import Proposal
from butfor.inference.sampling.sampler import Sampler
from butfor.inference.sampling.streams import Stream
from butfor.utils.errors import ButforError
from butfor.utils.workers import one_blas_thread

_MOST_DIMENSIONS = 2048  # past which a mode's curvature takes too long to decompose
_MOST_SPLIT = 400  # elements, of a likelihood that is taken apart so that each can explain a reading
_AUDITED = 96  # rows, among many whose samples look sound, that are searched to see whether the others need be
_EFFORTS = (1, 4, 16)  # multiples of the starts, for as long as the searches disagree
_STARTS, _FEWEST_STARTS, _STARTS_IN_ALL = 32, 8, 1 << 12  # for one row; for each of many; and for all of some
_WORK_OF_A_STEP = 1 << 21  # numbers, for all the starts of one row: some hundredths of a second
_HELD = 1 << 12  # rows times elements times starts, of rows that are fitted together
_MISSED, _TELLING = 0.02, 0.02  # of the posterior; and an efficiency from which a pilot run can tell that


class UnsettledError(ButforError):
    def __init__(self) -> None:
        super().__init__(
            "The evidence has more distant explanations than the sampler can find: independent searches disagree.",
            "Ask about fewer surprising observations at once, or fix some latent causes with `do`.",
        )


class Seen(NamedTuple):
    """What samples from the prior have shown of each row."""

    log_evidence: np.ndarray
    efficiency: np.ndarray
    is_failing: np.ndarray  # whether they will not do, whatever a search finds
    is_uneven: np.ndarray  # whether a few of them carry most of the variance
    is_open: np.ndarray  # false where the evidence is impossible


class Adapted(NamedTuple):
    """With no `proposal`, the searches still disagree about these rows."""

    proposal: Proposal | None
    rows: np.ndarray
    batch: Batch


def adapted(prior: Sampler, batch: Batch, seen: Seen, seed: int, is_single: bool) -> Iterator[Adapted]:
    """Rows that none has are best left to the prior."""
    if not 0 < sum(source.size for source in unseeded_noises([prior.plain.weight.log])) <= _MOST_DIMENSIONS:
        return
    surprises = np.where(seen.is_uneven, np.inf, surprise(prior.plain.weight, batch, seen.log_evidence))
    suspects = np.flatnonzero((surprises > SURPRISING) & ~seen.is_failing & seen.is_open)
    if not len(suspects) and not seen.is_failing.any():
        return
    suspects = suspects[np.lexsort([seen.log_evidence[suspects], -surprises[suspects]])]
    # The most surprising, and others from all down the list.
    places = np.unique(np.geomspace(1, max(len(suspects), 1), 2 * _AUDITED).astype(int)) - 1
    audited = suspects if len(suspects) <= 2 * _AUDITED else suspects[places]
    search, is_hiding = _Search(_split(prior.loose()), batch, seen, seed, is_single), False
    for found in search.of_rows(np.sort(audited)):
        is_hiding = True
        yield found
    rest = np.setdiff1d(suspects, audited) if is_hiding else suspects[:0]
    yield from search.of_rows(np.union1d(rest, np.flatnonzero(seen.is_failing)))


def _split(proposal: Proposal) -> Proposal:
    is_of_many = any(not one.shape and any(s.shape for s in noises([one])) for one in readings(proposal.weight.log))
    is_small = is_of_many and elements.can_split(proposal.weight, _MOST_SPLIT) and elements.is_small(proposal.terms)
    return proposal.transformed(elements.split) if is_small else proposal


class _Search:
    def __init__(self, proposal: Proposal, batch: Batch, seen: Seen, seed: int, is_single: bool) -> None:
        self.proposal, self.batch, self.seen, self.seed, self.is_single = proposal, batch, seen, seed, is_single
        self.size = sum(source.size for source in unseeded_noises([proposal.weight.log]))

    @functools.cached_property
    def absorptions(self) -> list[Absorption]:
        return absorptions(self.proposal.weight.log)

    def of_rows(self, rows: np.ndarray) -> Iterator[Adapted]:
        for effort in _EFFORTS:
            count = effort * int(np.clip(_STARTS_IN_ALL // max(len(rows), 1), _FEWEST_STARTS, _STARTS))
            step, unsettled = max(_HELD // (self.size * count), 1), [rows[:0]]
            for block in np.split(rows, range(step, len(rows), step)) if len(rows) else ():
                with one_blas_thread():
                    found, is_unsettled = self._fitted(block, count, effort)
                unsettled.append(block[is_unsettled])
                if found.batch.count:
                    yield found
            rows = np.concatenate(unsettled)
        if len(rows):
            yield Adapted(None, rows, self.batch.of_rows(rows))

    def _fitted(self, rows: np.ndarray, count: int, effort: int) -> tuple[Adapted, np.ndarray]:
        batch, size = self.batch.of_rows(rows), self.size
        land, seed = Landscape(self.proposal.weight, self.absorptions, batch), (self.seed, Stream.ADAPTATION, effort)
        affordable = effort * _WORK_OF_A_STEP // (3 * size * land.likelihood.cost + size**3 // 10)
        count = max(min(count, affordable), 2 * effort)
        modes = find_modes(land, count, 2 * count, np.random.default_rng([*seed, batch.first]))
        # With a single mode in many dimensions, each of many causes takes a small part, and none explains a reading alone.
        is_shared = size > MANY_DIMENSIONS and modes.centres.shape[1] <= land.charts
        fit = MixtureFit(land.sources, modes, land.absorptions[: 1 if is_shared else None])
        pilot = fit.refine(self.proposal, batch, (*seed, batch.first))
        is_unsettled = (pilot.missed > _MISSED) & (pilot.efficiency > _TELLING)
        seen = self.seen.efficiency[rows]
        is_hiding = (pilot.prior_efficiency < seen / 2) | ((fit.searches > 0).sum(axis=1) > 1)
        is_needed = (is_hiding | self.seen.is_failing[rows]) & (pilot.efficiency > 0) & ~is_unsettled
        proposal = fit.applied(self.proposal, self.is_single) if is_needed.any() else None
        return Adapted(proposal, rows[is_needed], fit.given_to(batch).of_rows(np.flatnonzero(is_needed))), is_unsettled
