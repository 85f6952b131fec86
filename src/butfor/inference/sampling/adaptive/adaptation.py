"""Which rows need an adapted proposal, and that proposal, from two searches that must agree."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.core.terms import elements
from butfor.core.terms.noise_terms import noises, unseeded_noises
from butfor.core.terms.term import Term
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.batch import Batch
from butfor.inference.problem import too_heavy
from butfor.inference.sampling.adaptive.absorption import Absorption, absorptions, readings, regrouped
from butfor.inference.sampling.adaptive.landscape import MANY_DIMENSIONS, Landscape
from butfor.inference.sampling.adaptive.mixture import AdaptedMixture
from butfor.inference.sampling.adaptive.mixture_fit import Fitted, fitted
from butfor.inference.sampling.adaptive.modes import Modes, find_modes
from butfor.inference.sampling.adaptive.surprise import SURPRISING, surprise
from butfor.inference.sampling.adaptive.tilting import Tilting
from butfor.inference.sampling.proposal import Proposal
from butfor.inference.sampling.sampler import Sampler
from butfor.inference.sampling.streams import Stream
from butfor.utils.errors import ButforError
from butfor.utils.workers import one_blas_thread

_MOST_DIMENSIONS = 2048  # past which a mode's curvature takes too long to decompose
_MOST_SPLIT = 400  # elements, of a likelihood that is taken apart so that each can explain a reading
_MOST_TILTED, _FOR_THE_QUANTITY = (
    64,
    0.35,
)  # numbers whose tails are searched for together; and the samples' share there
_AUDITED = 96  # rows, among many whose samples look sound, that are searched to see whether the others need be
_EFFORTS = (1, 4, 16)  # multiples of the starts, for as long as the searches disagree
_MOST_RETRIED = 1024  # that multiple times the dimensions: about a minute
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
    is_open: np.ndarray  # false where the evidence is impossible, or the row has been searched


class Adapted(NamedTuple):
    """With no `sampler`, the searches still disagree about these rows."""

    sampler: Sampler | None
    rows: np.ndarray
    batch: Batch


def adapted(prior: Sampler, batch: Batch, seen: Seen, seed: int, is_single: bool) -> Iterator[Adapted]:
    """Rows that none has are best left to the prior."""
    is_suspect = seen.is_open & ~seen.is_failing
    if is_suspect.any():
        surprises = np.where(seen.is_uneven, np.inf, surprise(prior.plain.weight, batch, seen.log_evidence))
        is_suspect &= surprises > SURPRISING
    if not (is_suspect | seen.is_failing).any() or not (search := _Search(prior, batch, seen, seed, is_single)).size:
        return
    suspects = np.flatnonzero(is_suspect)
    suspects = suspects[np.lexsort([seen.log_evidence[suspects], -surprises[suspects]])] if len(suspects) else suspects
    # The most surprising, and others from all down the list.
    places = np.unique(np.geomspace(1, max(len(suspects), 1), 2 * _AUDITED).astype(int)) - 1
    audited = suspects if len(suspects) <= 2 * _AUDITED else suspects[places]
    is_hiding = False
    for found in search.of_rows(np.sort(audited)):
        is_hiding = True
        yield found
    rest = np.setdiff1d(suspects, audited) if is_hiding else suspects[:0]
    yield from search.of_rows(np.union1d(rest, np.flatnonzero(seen.is_failing)))


def _split(proposal: Proposal) -> Proposal:
    is_of_many = any(not one.shape and any(s.shape for s in noises([one])) for one in readings(proposal.weight.log))
    is_small = is_of_many and elements.can_split(proposal.weight, _MOST_SPLIT) and elements.is_small(proposal.terms)
    return (proposal.transformed(elements.split) if is_small else proposal).transformed(regrouped)


class _Search:
    """`size` is how many elements of noise it moves, and 0 if there can be none."""

    def __init__(self, prior: Sampler, batch: Batch, seen: Seen, seed: int, is_single: bool) -> None:
        self.prior, self.batch, self.seen, self.seed, self.is_single = prior, batch, seen, seed, is_single
        self.proposal = proposal = _split(prior.loose())
        self.quantities = [proposal.outputs[at] for at in prior.tails.places] if prior.tails else []
        self.tied = unseeded_noises([proposal.weight.log])
        self.sources = list(dict.fromkeys([*self.tied, *unseeded_noises([proposal.weight.log, *self.quantities])]))
        if _size(self.sources) > MANY_DIMENSIONS or _size(self.quantities) > _MOST_TILTED:
            self.sources, self.quantities = self.tied, []
        self.size = _size(self.sources) * (_size(self.sources) <= _MOST_DIMENSIONS)

    @functools.cached_property
    def absorptions(self) -> tuple[list[Absorption], bool]:
        (found, is_cut), tied = absorptions(self.proposal.weight.log), set(self.tied)
        return [one for one in found if one.source in tied], is_cut

    def of_rows(self, rows: np.ndarray) -> Iterator[Adapted]:
        for effort in (one for one in _EFFORTS if one == 1 or one * self.size <= _MOST_RETRIED):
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
        batch, weight = self.batch.of_rows(rows), self.proposal.weight
        plain = self._fit(weight, self.tied, batch, self.quantities, count, effort)
        mixture, pilot = plain.mixture, plain.pilot
        is_unsettled = (pilot.missed > _MISSED) & (pilot.efficiency > _TELLING)
        if self.absorptions[1]:  # those that were left out may matter as much
            is_unsettled |= (mixture.by_kind(mixture.masses)[2] > _MISSED / self.size).sum(axis=1) > MANY_DIMENSIONS
        has_several = (mixture.modes.searches > 0).sum(axis=1) > 1
        is_hiding = has_several | (pilot.prior_efficiency < self.seen.efficiency[rows] / 2)
        is_needed = (is_hiding | self.seen.is_failing[rows]) & (pilot.efficiency > 0) & ~is_unsettled
        if is_needed.any() and self.quantities and self.prior.tails:
            tilting = Tilting(self.quantities, weight, batch, plain)
            tilted = self._fit(tilting.weight, self.sources, tilting.batch, [tilting.distance], count, effort)
            if (is_endless := tilting.never_fades(tilted) & is_needed).any():
                raise batch.blamed(too_heavy(self.prior.tails.name), np.flatnonzero(is_endless))
            if effort == _EFFORTS[0]:  # a tail that only one search found is reason to look for more, once
                is_unsettled |= is_needed & (tilted.pilot.missed > _MISSED) & (tilted.pilot.efficiency > _TELLING)
                is_needed &= ~is_unsettled
            mixture = mixture.joined(tilted.mixture, _FOR_THE_QUANTITY * (tilted.pilot.efficiency > 0))
        if not is_needed.any():
            return Adapted(None, rows[:0], batch.of_rows(rows[:0])), is_unsettled
        proposal, batch = mixture.applied(self.proposal, self.is_single), mixture.given_to(batch)
        proposal, batch = replace(proposal, modes=plain.mixture.count), batch.of_rows(np.flatnonzero(is_needed))
        return Adapted(
            self.prior.with_proposal(proposal, batch, bool(self.quantities)), rows[is_needed], batch
        ), is_unsettled

    def _fit(
        self,
        weight: Likelihood,
        sources: Sequence[Term],
        batch: Batch,
        watched: Sequence[Term],
        count: int,
        effort: int,
    ) -> Fitted:
        """A mixture for all the sources, from a search among some."""
        seed, size = (self.seed, Stream.ADAPTATION, effort, len(sources), batch.first), _size(sources)
        modes, useful = Modes.of_the_prior(batch.count), self.absorptions[0]
        if size:
            land = Landscape(weight, sources, useful, batch)
            affordable = effort * _WORK_OF_A_STEP // (3 * size * land.likelihood.cost + size**3 // 10)
            count = max(min(count, affordable), 2 * effort)
            modes = find_modes(land, count, 2 * count, np.random.default_rng(seed))
            # With a single mode in many dimensions each of many causes takes a small part, and none explains a reading.
            useful = useful[: 1 if size > MANY_DIMENSIONS and not modes.are_several.any() else None]
        modes = modes.widened(self.size - size) if size < self.size else modes
        return fitted(AdaptedMixture.of(self.sources, useful, modes), weight, batch, seed, watched)


def _size(terms: Sequence[Term]) -> int:
    return sum(term.size for term in terms)
