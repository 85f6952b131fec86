"""Samples one block, in all of its modes, until the chains have converged or plainly will not."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from butfor.core.terms.program import evaluate
from butfor.learning.likelihood.joint_density import Joint
from butfor.learning.mcmc import fineness, nuts
from butfor.learning.mcmc.chains import ChainDraws, Chains
from butfor.learning.mcmc.convergence import mixing
from butfor.learning.mcmc.impropriety import require_held, require_proper
from butfor.learning.mcmc.mass_matrix import Metric
from butfor.learning.mcmc.mode_search import PosteriorMode, are_too_many, find_modes, is_near
from butfor.learning.mcmc.target import Target
from butfor.learning.mcmc.warp import UnlikeModesError, Warped
from butfor.results.labels import element_name
from butfor.utils.errors import listing
from butfor.utils.progress import Progress
from butfor.utils.workers import current_client, in_parallel

MOST_R_HAT = 1.01  # as Vehtari and others (2021) advise
LEAST_EFFECTIVE = 100  # draws for each chain
LEAST_DRAWS = 500  # of each chain: fewer cannot show that it has converged
_EFFORTS = ((0.8, 1), (0.95, 2), (0.99, 3))  # the acceptance rate aimed at, and how many times longer to warm up
_MOST_DOUBLINGS = 4  # chains that have not mixed by then need another model, not more time
_TOLERATED_DIVERGENCES = 1e-3  # as a share, once the smallest steps have been tried
_APART = 1.3  # an R-hat that a longer run will not mend
_LEAST_SHARE = 1e-4  # of the heaviest mode's mass, below which no draw would come from another
_FEW_MODES = 8  # that each gradient reads, unless the others turn out to be unlike them
_MOST_SETTLED = 32  # modes, each of which needs a warm-up if there are latent variables
_PARTS = 4  # into which modes that are only some of many are dealt, among the chains
_PROBES = 64  # positions at which it is judged which states of a discrete parameter matter


@dataclass(frozen=True)
class Verdict:
    """What is wrong with a sample, if anything."""

    unmixed: list[str]
    r_hat: float
    effective: float
    divergences: int

    def __str__(self) -> str:
        found = []
        if self.unmixed:
            worst = f"R-hat up to {self.r_hat:.3f}, effective draws down to {self.effective:.0f}"
            found.append(f"the chains have not mixed in {listing(self.unmixed, 5)} ({worst})")
        if self.divergences:
            found.append(f"{self.divergences:,} transitions diverged")
        return " and ".join(found)


class Outcome(NamedTuple):
    sample: ChainDraws
    problem: str = ""
    is_split: bool = False  # whether the chains keep to different modes, which fit equally well
    scouts: Sequence[np.ndarray] = ()  # where short chains from scattered latent variables ended


def checked_modes(joint: Joint, target: Target, random: np.random.Generator) -> list[PosteriorMode]:
    """The modes that matter, of a posterior that is proper and whose sums are long enough there."""
    if not (modes := find_modes(target, random)):
        raise fineness.no_start(joint)
    require_proper(target, modes[0].metric)
    fineness.require_fine(joint, target, np.array([mode.metric.centre for mode in modes]))
    return modes


def prune_at_modes(target: Target, modes: list[PosteriorMode], random: np.random.Generator) -> None:
    if target.is_sum:
        white = 2.5 * random.standard_normal((_PROBES, target.size))
        target.prune(np.concatenate([mode.metric.position(white) for mode in modes]))


def is_complete(target: Target, modes: list[PosteriorMode], positions: np.ndarray) -> bool:
    """Whether draws need no state that was pruned: any that they need is put back. A flat ridge is refused."""
    require_held(target, modes[0].metric, positions)
    return not (target.is_sum and target.prune(positions[:: max(len(positions) // _PROBES, 1)]))


def values(joint: Joint, target: Target, sample: ChainDraws) -> dict[str, np.ndarray]:
    """Of the block's parameters."""
    names = [name for name in joint.parameters if any(slot.unknown.name == name for slot in target.slots)]
    chains, draws, width = sample.positions.shape
    inputs = target.coordinates(sample.positions.reshape(-1, width))
    found = evaluate([joint.parameters[name] for name in names], inputs)
    return {name: own.reshape(chains, draws, *own.shape[1:]) for name, own in zip(names, found, strict=True)}


class BlockSampler:
    def __init__(self, joint: Joint, target: Target, chains: int, seeds: np.random.SeedSequence, bar: Progress) -> None:
        self.joint, self.target, self.bar = joint, target, bar
        self.random, *self.randoms = map(np.random.default_rng, seeds.spawn(chains + 1))

    def run(self, draws: int) -> Outcome:
        target, random = self.target, self.random
        kernel = nuts.Kernel(target)
        tasks: list[Callable[[], Any]] = [functools.partial(checked_modes, self.joint, target, random)]
        if not current_client() and not target.is_sum:  # a cluster's workers compile for themselves
            tasks.append(functools.partial(kernel.prepare, target))
        modes, *_ = in_parallel(lambda task: task(), tasks)
        prune_at_modes(target, modes, random)
        while True:
            outcome = self._in_all(modes, max(draws, LEAST_DRAWS))
            if is_complete(target, modes, outcome.sample.positions.reshape(-1, outcome.sample.positions.shape[2])):
                return outcome._replace(sample=outcome.sample.thinned(draws))

    def _in_all(self, modes: list[PosteriorMode], draws: int) -> Outcome:
        """A warp gives each mode its weight. Without one, chains that begin in different modes show what differs."""
        target, kernel, starts = self.target, nuts.Kernel(self.target), dict[PosteriorMode, np.ndarray]()
        has_latents = target.size > target.shared
        if not has_latents:
            modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass + np.log(_LEAST_SHARE)]
        elif 1 < len(modes) <= _MOST_SETTLED:
            settling = [Chains(target, kernel, [mode], self.random.spawn(1), self.bar) for mode in modes]
            found = sorted(((one.settled(), one.positions[0]) for one in settling), key=lambda pair: -pair[0].log_mass)
            for mode, position in found:
                if not is_near(mode.metric.centre, list(starts)):
                    starts[mode] = mode.metric.white(position)
            modes = list(starts)
        counts = min(_FEW_MODES, len(modes)), len(modes)
        for count in counts if len(modes) > 1 and (starts or not has_latents) else ():
            with contextlib.suppress(UnlikeModesError):
                if outcome := self._warped(modes, count, list(starts.values()), draws):
                    return outcome
                break
        chains = Chains(target, kernel, modes, self.randoms, self.bar)
        outcome = self._converge(chains, draws, lambda same: same)
        return outcome._replace(is_split=outcome.is_split or len(modes) > 1, scouts=chains.scouts)

    def _warped(self, modes: list[PosteriorMode], count: int, starts: list[np.ndarray], draws: int) -> Outcome | None:
        """The sampler sees the heaviest few modes, and its draws are then shared among them all.

        If those are only some of many, each chain gets its own, so that an answer which depends on the choice shows.
        """
        target, random, origin = self.target, self.random, np.zeros(self.target.size)
        warped, is_split, ways = Warped(target, modes[:count]), are_too_many(modes), len(self.randoms)
        unit = PosteriorMode(warped.slope(origin)[0], Metric.diagonal(origin, origin + 1, target.dense))
        chains = Chains(warped, nuts.Kernel(warped), [unit], self.randoms, self.bar)
        if starts:  # each mode has some, so that a failure to move between them shows
            chains.positions = list(itertools.islice(itertools.cycle(starts[:count]), ways))
        outcome = self._converge(chains, draws, lambda run: warped.restored(run, random))
        if outcome.problem or outcome.is_split:
            return None
        sample, runs = outcome.sample.thinned(draws), []
        for chain, run in enumerate(sample.positions):
            own = Warped(target, modes[chain % _PARTS :: _PARTS] if is_split else modes)
            runs.append(own.restored(run, random, warped if count < len(modes) or is_split else None))
        return Outcome(replace(sample, positions=np.stack(runs)), is_split=is_split)

    def _converge(self, chains: Chains, draws: int, restored: Callable[[np.ndarray], np.ndarray]) -> Outcome:
        """Divergences call for smaller steps, and slow mixing for a longer run, which is thinned."""
        for effort, (acceptance, patience) in enumerate(_EFFORTS):
            is_last = effort == len(_EFFORTS) - 1
            chains.warm_up(acceptance, patience)
            chains.expect(draws * bool(effort))
            sample = chains.sample(draws)
            for doubling in range(_MOST_DOUBLINGS + 1):
                tolerated = is_last * _TOLERATED_DIVERGENCES * sample.statistic("diverging").size
                divergences, kept = int(sample.statistic("diverging").sum()), sample.thinned(draws)
                kept = replace(kept, positions=np.stack([restored(run) for run in kept.positions]))
                verdict = verdict_on(found := values(self.joint, self.target, kept), divergences)
                own = kept.positions[..., : self.target.shared]
                if (np.ptp(own, axis=(0, 1)) <= 1e-12 * np.abs(own).max(axis=(0, 1))).any():  # which has no R-hat
                    verdict = Verdict(list(found), np.inf, 1.0, divergences)
                is_split = np.inf > verdict.r_hat > _APART and _are_mirrored(found, kept.statistic("lp"))
                if divergences <= tolerated and (is_split or not verdict.unmixed):
                    return Outcome(sample, is_split=is_split)
                is_stuck = verdict.r_hat > _APART and (doubling > 1 or not _fit_alike(kept.statistic("lp")))
                if divergences > tolerated or is_stuck or doubling == _MOST_DOUBLINGS:
                    break
                chains.expect(sample.positions.shape[1])
                sample = sample.then(chains.sample(sample.positions.shape[1]))
            if effort and divergences <= tolerated:
                break  # smaller steps would not help
        return Outcome(sample, str(verdict))


def _are_mirrored(found: dict[str, np.ndarray], log_densities: np.ndarray) -> bool:
    """Whether each chain has converged by itself, and all fit as well as each other, as when labels are swapped."""
    own = (
        verdict_on({name: array[[chain]] for name, array in found.items()}, 0) for chain in range(len(log_densities))
    )
    return _fit_alike(log_densities) and all(one.r_hat < 1.05 and one.effective > LEAST_EFFECTIVE for one in own)


def _fit_alike(log_densities: np.ndarray) -> bool:
    return bool(mixing(log_densities[..., None]).r_hat[0] < 1.02)


def verdict_on(values: dict[str, np.ndarray], divergences: int) -> Verdict:
    names = [element_name(name, at) for name, array in values.items() for at in np.ndindex(array.shape[2:])]
    flat = np.concatenate([array.reshape(*array.shape[:2], -1) for array in values.values()], axis=2)
    found = mixing(flat)
    effective = np.fmin(found.ess_bulk, found.ess_tail)
    is_unmixed = (found.r_hat > MOST_R_HAT) | (effective < LEAST_EFFECTIVE * len(flat)) | ~np.isfinite(flat).all((0, 1))
    unmixed = [names[at] for at in np.argsort(-found.r_hat) if is_unmixed[at]]
    return Verdict(unmixed, np.fmax.reduce(found.r_hat), np.fmin.reduce(effective), divergences)
