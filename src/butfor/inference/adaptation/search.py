"""The adapted proposal for some rows, from two searches that must agree."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.core.terms.noise_terms import unseeded_noises
from butfor.core.terms.term import Term
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.adaptation.absorption import Absorptions, absorptions
from butfor.inference.adaptation.landscape import MANY_DIMENSIONS, Landscape
from butfor.inference.adaptation.local_choices import LocalChoices, with_local_choices
from butfor.inference.adaptation.mixture import AdaptedMixture
from butfor.inference.adaptation.mixture_fit import Fitted, fitted
from butfor.inference.adaptation.modes import Modes, find_modes
from butfor.inference.adaptation.taking_apart import taken_apart
from butfor.inference.adaptation.tilting import Tilting
from butfor.inference.adaptation.typical_set import typical_start
from butfor.inference.batch import Batch
from butfor.inference.passes.defensive_mixture import choosing_noise
from butfor.inference.problem import too_heavy
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.proposals.streams import Stream
from butfor.utils.workers import one_blas_thread

_MOST_DIMENSIONS = 2048  # past which a mode's curvature takes too long to decompose
_FEW_ABSORPTIONS = 8  # that stand for all, past that
_MOST_TILTED = 64  # numbers whose tails are searched for together
_FOR_THE_QUANTITY = 0.35  # of the samples
_EFFORTS = (1, 4, 16)  # multiples of the starts, for as long as the searches disagree
_MOST_RETRIED = 1024  # that multiple times the dimensions: about a minute
_STARTS, _FEWEST_STARTS, _STARTS_IN_ALL = 32, 8, 1 << 12  # for one row; for each of many; and for all of some
_WORK_OF_A_STEP = 1 << 21  # numbers, for all the starts of one row: some hundredths of a second
_HELD = 1 << 12  # rows times elements times starts, of rows that are fitted together
_MISSED, _HOPELESS = 0.02, 0.4  # shares of the posterior that one search alone has found; the second after a retry
_WIDE_BONUS = 2  # times less efficient that a wide shape may look, as a narrow one hides its worst weights
_POOR = 0.35  # an efficiency at which other shapes are tried
_SOON_RESHAPED = 4  # dimensions, in which pilot runs mend any shape
_LOCAL_BONUS = 4  # times less efficient that local choices may be, as they miss no combination of explanations


class Seen(NamedTuple):
    """What samples from the prior have shown of each row."""

    log_evidence: np.ndarray
    efficiency: np.ndarray
    is_failing: np.ndarray  # whether they will not do, whatever a search finds
    is_uneven: np.ndarray  # whether a few of them carry most of the variance
    is_open: np.ndarray  # false where the evidence is impossible, or the row has been searched
    rounds: np.ndarray | float = 1.0  # how many times the usual number of samples there were


class Adapted(NamedTuple):
    """With no `sampler`, the searches still disagree about these rows."""

    sampler: Sampler | None
    rows: np.ndarray
    batch: Batch
    least_log_evidence: np.ndarray  # that the explanations which were found add up to


class Search:
    """`size` is how many elements of noise it moves, if any. It leaves the `local` ones alone."""

    def __init__(
        self, prior: Sampler, batch: Batch, seen: Seen, seed: int, is_single: bool, local: LocalChoices | None = None
    ) -> None:
        self.prior, self.batch, self.seen, self.seed, self.is_single = prior, batch, seen, seed, is_single
        self.proposal = proposal = local.proposal if local else taken_apart(prior.loose())
        self.quantities = [proposal.outputs[at] for at in prior.tails.places] if prior.tails else []
        self.tied = unseeded_noises([proposal.weight.log])
        if local:
            self.tied = [one for one in self.tied if one not in local.sources] or [choosing_noise("nothing")]
        self.sources = list(dict.fromkeys([*self.tied, *unseeded_noises([proposal.weight.log, *self.quantities])]))
        if local or _size(self.sources) > MANY_DIMENSIONS or _size(self.quantities) > _MOST_TILTED:
            self.sources, self.quantities = self.tied, []
        self.size = _size(self.sources)
        self.is_vast = self.size > _MOST_DIMENSIONS
        self.least, self.missed = np.full(batch.count, -np.inf), np.zeros(batch.count)

    @functools.cached_property
    def absorptions(self) -> Absorptions:
        log, tied = self.proposal.weight.log, set(self.tied)
        found, is_cut = absorptions(log, _FEW_ABSORPTIONS) if self.is_vast else absorptions(log)
        return Absorptions([one for one in found if one.source in tied], is_cut)

    @functools.cached_property
    def local(self) -> Search | None:
        """The same search with local choices, among the noise that the readings share."""
        choices = with_local_choices(self.proposal, self.absorptions.found)
        return choices and Search(self.prior, self.batch, self.seen, self.seed, self.is_single, choices)

    def of_rows(self, rows: np.ndarray) -> Iterator[Adapted]:
        for effort in (one for one in _EFFORTS if one == 1 or one * self.size <= _MOST_RETRIED):
            is_tried = (self.missed[rows] < _HOPELESS) | (effort < _EFFORTS[-1])
            unsettled, rows = [rows[~is_tried]], rows[is_tried]
            count = effort * int(np.clip(_STARTS_IN_ALL // max(len(rows), 1), _FEWEST_STARTS, _STARTS))
            step = max(_HELD // (self.size * count), 1)
            for block in np.split(rows, range(step, len(rows), step)) if len(rows) else ():
                with one_blas_thread():
                    found, is_unsettled = self._of_block(block, count, effort)
                unsettled.append(block[is_unsettled])
                yield from found
            rows = np.sort(np.concatenate(unsettled))
        if len(rows):
            yield Adapted(None, rows, self.batch.of_rows(rows), self.least[rows])

    def _of_block(self, rows: np.ndarray, count: int, effort: int) -> tuple[list[Adapted], np.ndarray]:
        batch, weight, found = self.batch.of_rows(rows), self.proposal.weight, list[Adapted]()
        plain = self._fit(weight, self.tied, batch, self.quantities, count, effort)
        mixture, pilot, is_unsettled = plain.mixture, plain.pilot, self._is_unsettled(plain)
        self.least[rows], self.missed[rows] = np.fmax(self.least[rows], plain.least_log_evidence), pilot.missed
        if self.is_vast and self.absorptions.is_cut:  # a few causes explain much more than one does
            is_absorbed = mixture.by_kind(mixture.masses)[2].sum(axis=1) > 0.5
            is_unsettled |= is_absorbed & (plain.least_log_evidence > self.seen.log_evidence[rows] + np.log(2))
        has_several = (mixture.modes.searches > 0).sum(axis=1) > 1
        is_hiding = has_several | (pilot.prior_efficiency < self.seen.efficiency[rows] / 2)
        is_needed = (is_hiding | self.seen.is_failing[rows]) & (pilot.efficiency > 0)
        if (is_many := is_needed & mixture.modes.are_several).any() and (local := self.local):
            other = local._fit(local.proposal.weight, local.tied, batch, [], count, effort)
            is_many &= ~local._is_unsettled(other) & (other.pilot.efficiency * _LOCAL_BONUS > pilot.efficiency)
            found += local._adapted(other.mixture, rows, is_many, other.mixture.count)
            is_needed, is_unsettled = is_needed & ~is_many, is_unsettled & ~is_many
        if (is_needed := is_needed & ~is_unsettled).any() and self.quantities and self.prior.tails:
            tilting = Tilting(self.quantities, weight, batch, plain)
            tilted = self._fit(tilting.weight, self.sources, tilting.batch, [tilting.distance], count, effort)
            if (is_endless := tilting.never_fades(tilted) & is_needed).any():
                raise batch.blamed(too_heavy(self.prior.tails.name), np.flatnonzero(is_endless))
            if effort == _EFFORTS[0]:  # a tail that only one search found is reason to look for more, once
                is_unsettled |= is_needed & self._is_unsettled(tilted)
            mixture = mixture.joined(tilted.mixture, _FOR_THE_QUANTITY * (tilted.pilot.efficiency > 0))
        return found + self._adapted(mixture, rows, is_needed & ~is_unsettled, plain.mixture.count), is_unsettled

    def _is_unsettled(self, fit: Fitted) -> np.ndarray:
        # Where many causes can each explain a reading, so can those that were left out.
        explaining = (fit.mixture.by_kind(fit.mixture.masses)[2] > _MISSED / self.size).sum(axis=1)
        return (fit.pilot.missed > _MISSED) | (self.absorptions.is_cut & (explaining > MANY_DIMENSIONS))

    def _adapted(self, mixture: AdaptedMixture, rows: np.ndarray, is_needed: np.ndarray, modes: int) -> list[Adapted]:
        if not is_needed.any():
            return []
        proposal = replace(mixture.applied(self.proposal, self.is_single), modes=modes)
        batch = mixture.given_to(self.batch.of_rows(rows)).of_rows(np.flatnonzero(is_needed))
        sampler, rows = self.prior.with_proposal(proposal, batch, bool(self.quantities)), rows[is_needed]
        return [Adapted(sampler, rows, batch, self.least[rows])]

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
        modes, useful, random = Modes.of_the_prior(batch.count), self.absorptions.found, np.random.default_rng(seed)
        if size:
            land = Landscape(weight, sources, useful, batch)
            affordable = effort * _WORK_OF_A_STEP // (3 * size * land.likelihood.cost + size**3 // 10)
            count = max(min(count, affordable), 2 * effort)
            modes = typical_start(land, random) if self.is_vast else find_modes(land, count, 2 * count, random)
        is_laplace, is_one = MANY_DIMENSIONS < size <= _MOST_DIMENSIONS, not modes.are_several.any()
        if is_laplace and is_one:  # each of many causes takes a small part, and none explains a reading
            useful = useful[:1]

        def fit(modes: Modes, reshapes: bool) -> Fitted:
            modes = modes.widened(self.size - size) if size < self.size else modes
            modes = copy.deepcopy(modes)  # the fit changes them
            return fitted(AdaptedMixture.of(self.sources, useful, modes), weight, batch, seed, watched, reshapes)

        # In many dimensions a pilot run says less of a mode's shape than its curvature does, if that serves at all.
        found = fit(modes, not is_laplace)
        if size <= _SOON_RESHAPED or self.is_vast or found.pilot.efficiency.min() > _POOR:
            return found
        other = fit(typical_start(land, random), True) if is_laplace and is_one else fit(modes.blunted(), False)
        return other if other.pilot.efficiency.mean() * _WIDE_BONUS > found.pilot.efficiency.mean() else found


def _size(terms: Sequence[Term]) -> int:
    return sum(term.size for term in terms)
