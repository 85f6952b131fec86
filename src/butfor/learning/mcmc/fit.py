"""Runs a fit by MCMC, and returns a posterior whose chains have converged or raises an error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.posterior import Approximation, Posterior
from butfor.learning.likelihood.fitted_rows import with_row_weight
from butfor.learning.likelihood.joint_density import Joint
from butfor.learning.likelihood.state_sums import TooManyStatesError
from butfor.learning.likelihood.studies import Study
from butfor.learning.mcmc import fineness
from butfor.learning.mcmc.block_sampling import LEAST_DRAWS, BlockSampler, values
from butfor.learning.mcmc.blocks import blocks_of
from butfor.learning.mcmc.chains import ChainDraws
from butfor.learning.mcmc.fit_summary import NotConverged
from butfor.learning.mcmc.kept_paths import kept_paths
from butfor.learning.mcmc.particle_fit import ParticleFit, has_discrete_path
from butfor.learning.mcmc.record import FitRecord, merged_statistics, training_rows
from butfor.learning.mcmc.target import Target
from butfor.utils.progress import Progress
from butfor.utils.workers import one_blas_thread


def fit(studies: Sequence[Study], chains: int, draws: int, seed: int) -> Posterior:
    try:
        joint = Joint(studies)
    except TooManyStatesError:
        if found := _by_particles(studies, chains, draws, seed):
            return found
        raise
    if any(has_discrete_path(list(scored.columns.values())) for scored in joint.scored):
        if found := _by_particles(studies, chains, draws, seed):
            return found
    targets = [Target(block) for block in blocks_of(joint)]
    with one_blas_thread(), Progress("Fitting", len(targets) * chains * max(draws, LEAST_DRAWS)) as bar:
        seeds = np.random.SeedSequence(seed).spawn(len(targets))
        outcomes = {
            target: BlockSampler(joint, target, chains, own, bar).run(draws)
            for target, own in zip(targets, seeds, strict=True)
        }
    samples = {target: outcome.sample for target, outcome in outcomes.items()}
    problems = [outcome.problem for outcome in outcomes.values() if outcome.problem]
    posterior = assemble(joint, samples, problems, is_split=any(outcome.is_split for outcome in outcomes.values()))
    paths = (kept_paths(joint, target, one.sample.positions, np.array(one.scouts)) for target, one in outcomes.items())
    return posterior if posterior.is_split else replace(posterior, paths=tuple(row for own in paths for row in own))


def _by_particles(studies: Sequence[Study], chains: int, draws: int, seed: int) -> Posterior | None:
    if not any(variable.process for variable in studies[0].scene.structure.variables.values()):
        return None
    return own.run(chains, draws, seed) if (own := ParticleFit(studies)).is_possible else None


def assemble(
    joint: Joint,
    samples: Mapping[Target, ChainDraws],
    problems: Sequence[str],
    is_split: bool = False,
    approximation: Approximation | None = None,
) -> Posterior:
    """The posterior from each block's draws. Those of an `approximation` have no sampler's statistics."""
    found, studies = dict[str, np.ndarray](), joint.studies
    for target, sample in samples.items():
        if not problems:
            fineness.require_fine(joint, target, sample.positions.reshape(-1, sample.positions.shape[2]))
        found |= values(joint, target, sample)
    record = FitRecord(
        statistics={} if approximation else merged_statistics(list(samples.values())),
        studies=tuple(study.rows for study in studies),
        problems=tuple(problems),
        method="variational" if approximation else "NUTS",
        gathered=studies[0],
        scored=tuple(studies),
    )
    draws = {name: found[name] for name in joint.parameters}
    posterior = Posterior(
        draws, training_rows(studies, joint.structure), record, is_split=is_split, approximation=approximation
    )
    if problems:
        raise NotConverged(joint.structure, posterior, [one.name for one in joint.shared if one.is_improper])
    return with_row_weight(posterior)
