"""The adapted proposal: a mixture of the prior, two ellipsoids at each mode, and the absorptions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.layout import Concatenate, take
from butfor.core.terms.term import FLOAT, Term, constant, substitute
from butfor.inference.abduction.weights import NEVER, Likelihood
from butfor.inference.adaptation.absorption import Absorption
from butfor.inference.adaptation.charts import Charts
from butfor.inference.adaptation.modes import Modes
from butfor.inference.batch import Batch
from butfor.inference.passes.defensive_mixture import Components, Mixture, defensive_mixture, ellipsoids
from butfor.inference.proposals.proposal import Proposal

_FROM_THE_PRIOR, _SPREAD_EVENLY = 0.1, 0.2  # of the samples; the rest go by the components' masses
_IN_THE_TAILS = 0.25  # of a mode's samples, which come from its Student t
_UNSEEN = 10.0  # a log weight so far below the mean stands for too few units for the prior's samples to meet one


@dataclass(frozen=True)
class AdaptedMixture:
    """Its arrays have a first axis for the rows. `masses` are the prior's, then each mode's, then each absorption's."""

    sources: Sequence[Term]
    absorptions: Sequence[Absorption]
    modes: Modes
    masses: np.ndarray
    log_evidence: np.ndarray

    @staticmethod
    def of(sources: Sequence[Term], absorptions: Sequence[Absorption], modes: Modes) -> AdaptedMixture:
        top, rows = modes.log_masses.max(axis=1, keepdims=True), len(modes.centres)
        masses = normalised(np.exp(modes.log_masses - np.where(top > -np.inf, top, 0.0)))
        masses = np.hstack([np.full((rows, 1), 1e-3), masses, normalised(np.ones((rows, len(absorptions))))])
        return AdaptedMixture(sources, absorptions, modes, normalised(masses), np.full(rows, -np.inf))

    @property
    def count(self) -> int:
        return self.modes.centres.shape[1]

    @property
    def shares(self) -> np.ndarray:
        """Of the samples. Even a slight mode gets some, as the quantity may be vast there."""
        is_real = np.hstack([self.modes.searches > 0, np.ones((len(self.masses), len(self.absorptions)))])
        even = np.hstack([np.full((len(is_real), 1), _FROM_THE_PRIOR), _SPREAD_EVENLY * normalised(is_real)])
        return normalised((1 - _FROM_THE_PRIOR - _SPREAD_EVENLY) * self.masses + even)

    def by_kind(self, array: np.ndarray) -> list[np.ndarray]:
        return np.split(array, [1, 1 + self.count], axis=-1)

    def only(self, is_needed: np.ndarray) -> AdaptedMixture:
        """Without the components that no row needs."""
        _, is_real, is_used = self.by_kind(is_needed)
        is_real, is_used = is_real & (self.modes.searches > 0), is_used.sum(axis=0) > 0
        is_used |= np.isin(1 + np.arange(len(is_used)), self.modes.charts[is_real])
        places = np.argsort(~is_real, axis=1, kind="stable")[:, : max(is_real.sum(axis=1).max(), 1)]
        kept, (prior, masses, absorbed) = (np.arange(len(places))[:, None], places), self.by_kind(self.masses)
        charts = np.append(0, np.cumsum(is_used))[self.modes.charts * is_real]
        modes = self.modes._replace(searches=self.modes.searches * is_real, charts=charts)
        return replace(
            self,
            absorptions=list(itertools.compress(self.absorptions, is_used)),
            modes=Modes(*(array if array is None else array[kept] for array in modes)),  # type: ignore[arg-type]
            masses=normalised(np.hstack([prior, (masses * is_real)[kept], absorbed[:, is_used]])),
        )

    def joined(self, other: AdaptedMixture, share: np.ndarray) -> AdaptedMixture:
        """With the components of another for the same sources, which get a `share` of each row's mass."""
        absorptions = list({id(one): one for one in (*self.absorptions, *other.absorptions)}.values())
        places = {id(one): at for at, one in enumerate(absorptions, 1)}
        masses, modes, around = np.zeros((len(share), 1 + len(absorptions))), [], []
        for one, own in ((self, 1 - share[:, None]), (other, share[:, None])):
            charts = np.array([0, *(places[id(absorption)] for absorption in one.absorptions)])
            prior, of_modes, absorbed = one.by_kind(one.masses * own)
            masses[:, charts] += np.hstack([prior, absorbed])
            modes.append(one.modes._replace(charts=charts[one.modes.charts]))
            around.append(of_modes)
        whole = Modes(*(np.concatenate(pair, axis=1) for pair in zip(*(own[:-1] for own in modes), strict=True)))
        masses = np.hstack([masses[:, :1], *around, masses[:, 1:]])
        return replace(self, absorptions=absorptions, modes=whole, masses=masses)

    def applied(self, proposal: Proposal, is_single: bool) -> Proposal:
        """The same problem, sampled from the mixture. Unless it `is_single`, it reads cells that `given_to` adds."""
        mixture, weight = self.weighed(proposal.weight, is_single)
        outputs = tuple(substitute(proposal.outputs, mixture.values))
        checks = tuple(check.over(*substitute(check.terms, mixture.values)) for check in proposal.checks)
        # A distribution that is invalid only far out, such as a normal age below zero, is no more a fault than before.
        faults = [ops.not_(reduce_all("all", ops.is_finite(term))) for term in outputs if term.dtype == FLOAT]
        is_faulty = ops.any_of([*faults, *(check.failed for check in checks)])
        is_unseen = ops.lt(weight.log, ops.sub(self._terms(is_single)["log_evidence"], _UNSEEN))
        is_void = ops.and_(mixture.is_moved, ops.and_(is_faulty, is_unseen))
        return Proposal(outputs, weight._replace(log=ops.where(is_void, NEVER, weight.log)), checks)

    def given_to(self, batch: Batch) -> Batch:
        return batch.with_cells(dict(zip(self._terms(False).values(), self._arrays().values(), strict=True)))

    def _arrays(self) -> dict[str, np.ndarray]:
        modes, (prior, around, absorbed) = self.modes, self.by_kind(self.shares)
        found = {
            "centres": modes.centres,
            "axes": modes.axes,
            "widths": modes.widths,
            "log_evidence": self.log_evidence,
        }
        found["shares"] = np.hstack([prior, (1 - _IN_THE_TAILS) * around, _IN_THE_TAILS * around, absorbed])
        absorbed = np.tile(1 + np.arange(len(self.absorptions)), (len(modes.charts), 1))
        found["charts"] = np.hstack([0 * modes.charts[:, :1], modes.charts, modes.charts, absorbed])
        return found if modes.scales is None else found | {"scales": modes.scales}

    def _terms(self, is_single: bool) -> dict[str, Term]:
        return {
            name: constant(array[0]) if is_single else Cell(f"proposal's {name}", array.shape[1:], array.dtype)()
            for name, array in self._arrays().items()
        }

    def weighed(self, weight: Likelihood, is_single: bool = False) -> tuple[Mixture, Likelihood]:
        """The mixture's terms, and the weight of its samples."""
        given, charts = self._terms(is_single), Charts(self.sources, self.absorptions)
        points, in_charts = Concatenate()(*self.sources), Concatenate()(*charts.log_ratios)
        if self.modes.charts.any():
            points = lookup(
                charts.coordinates(1 + self.modes.charts.max()), take(given["charts"], 1 + np.arange(self.count))
            )
        around = ellipsoids(self.sources, points, given["centres"], given.get("scales"), given["axes"], given["widths"])
        ratios = Concatenate()(around.log_ratios, np.zeros(len(self.absorptions)))
        if self.absorptions:
            ratios = ops.add_logs(ratios, lookup(in_charts, take(given["charts"], np.arange(1, 1 + ratios.size))))
        first, rest = (take(ratios, own) for own in np.split(np.arange(ratios.size), [2 * self.count]))
        kinds = [around._replace(log_ratios=first), *[Components(rest, lambda _: {})] * bool(self.absorptions)]
        mixture = defensive_mixture(
            "which explanation", kinds, given["shares"], lambda chosen: charts.values(lookup(given["charts"], chosen))
        )
        weight = Likelihood(*substitute(weight, mixture.values))
        log = ops.sub(weight.log, mixture.log_ratio)
        is_void = ops.not_(substitute([charts.is_solved(lookup(given["charts"], mixture.chosen))], mixture.first)[0])
        # So far out that it rounds to the edge of its chart, a sample has lost its own component's density.
        is_sound = ops.and_(ops.lt(log, np.inf), ops.lt(NEVER, lookup(mixture.logs, mixture.chosen)))
        is_void = ops.or_(is_void, ops.and_(mixture.is_moved, ops.not_(is_sound)))
        return mixture, weight._replace(log=ops.where(is_void, NEVER, log))


def normalised(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
