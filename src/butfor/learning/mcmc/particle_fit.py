"""A fit by particle marginal Metropolis-Hastings, for hidden paths whose discrete draws cannot be summed out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from butfor.core.data.columns import kinds_of_row
from butfor.core.data.posterior import Posterior
from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Cell, Parameter
from butfor.core.terms.noise_terms import Chance, cut, noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Term, leaf_names, leaves
from butfor.inference.abduction.weights import ZERO
from butfor.inference.batch import Batch
from butfor.inference.sampling.pseudo_marginal import MOST_DIMENSIONS, PseudoMarginal
from butfor.inference.state_space.feynman_kac import FeynmanKac, separate_paths, weighted
from butfor.inference.state_space.particle_filter import ParticleFilter
from butfor.inference.state_space.particle_smoother import DeclinedError
from butfor.learning.likelihood.joint_density import drawn_parameters, unlearned
from butfor.learning.likelihood.studies import Study
from butfor.learning.mcmc.block_sampling import LEAST_DRAWS, verdict_on
from butfor.learning.mcmc.fit_summary import NotConverged
from butfor.learning.mcmc.record import FitRecord, training_rows
from butfor.modeling.dynamics.markov_chain import looped
from butfor.utils.errors import ButforError, listing
from butfor.utils.progress import Progress
from butfor.utils.workers import one_blas_thread

_MOST_WORK = 1 << 23  # particles times steps, in one estimate of the likelihood
_WARM_UP, _STRETCH, _THINNINGS = 64, 64, (1, 2, 4, 8)  # iterations: before any are kept, in one batch, and for a draw
_LEAST_ACCEPTED = 0.25  # under which a longer run also has more particles


class _Series:
    """The likelihood of some rows that are posed alike."""

    def __init__(self, logs: list[Term], batch: Batch) -> None:
        self.logs, self.batch, self.cells = logs, batch, leaves(logs, Cell)
        self.models = [FeynmanKac(path) for path in separate_paths(logs)]
        own = [leaf for model in self.models for leaf in model.own]
        self.is_filtered = len(set(own)) == len(own) if self.models else not noises(logs)

    def log(self, values: dict[Term, np.ndarray], count: int, particles: int, seed: int) -> np.ndarray:
        total = np.zeros(count)
        for row in range(self.batch.count):
            lines = values | {leaf: self.batch.cells(leaf, slice(row, row + 1)) for leaf in self.cells}
            for number, model in enumerate(self.models):
                total += ParticleFilter(model, particles).run(lines, count, (seed, row, number)).logs.sum(axis=0)
            total += 0 if self.models else evaluate([ops.fold(ops.add_logs, self.logs, ZERO)], lines)[0]
        return total


class ParticleFit:
    """The sampler moves the parameters' noise, whose prior is standard normal."""

    def __init__(self, studies: Sequence[Study]) -> None:
        self.studies, self.structure = studies, studies[0].scene.structure
        self.parameters = drawn_parameters(studies[0].scene)
        self.sources, self.series = noises(self.parameters.values()), list[_Series | None]()
        self.size = sum(source.size for source in self.sources)
        self.flat = [n for n, term in self.parameters.items() if any(t.op.is_improper for t in leaves([term], Chance))]  # type: ignore[attr-defined]
        centre = {n: np.ones((1, 1, *term.shape), term.dtype) for n, term in self.parameters.items()}
        example = Posterior(centre if self.flat else self._values(np.zeros((1, 1, self.size))))
        for study in studies:
            kinds = kinds_of_row(study.rows.count, list(study.assigned.values()))[1]
            for rows in (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)):
                query, posed_rows = study.as_units(looped(self.structure), example, rows), 0
                for posed in query.posed(lambda scene: ((), ()))[1]:
                    problem, posed_rows = weighted(posed.problem), posed_rows + posed.batch.count
                    self.series.append(_Series([one.log for one in problem.weights], posed.batch) if problem else None)
                self.series += [None] * (posed_rows < len(rows))

    @property
    def is_possible(self) -> bool:
        is_filtered = all(one and one.is_filtered for one in self.series)
        return is_filtered and any(one and one.models for one in self.series) and not self.studies[0].selection

    def _values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """From noise along the last axis."""
        noise = cut(points.reshape(-1, self.size).T, [source.shape for source in self.sources])
        found = evaluate(list(self.parameters.values()), dict(zip(self.sources, noise, strict=True)))
        return {
            n: own.reshape(*points.shape[:-1], *own.shape[1:]) for n, own in zip(self.parameters, found, strict=True)
        }

    def run(self, chains: int, draws: int, seed: int) -> Posterior:
        series, random = [one for one in self.series if one], np.random.default_rng(seed)
        known = leaves([log for one in series for log in one.logs], Parameter)
        self._require_suited(leaf_names(known, Parameter))
        cost = sum(model.cost * one.batch.count for one in series for model in one.models)

        def likelihood(points: np.ndarray, particles: int) -> np.ndarray:
            drawn = self._values(points)
            values = {leaf: drawn[leaf.op.name].astype(leaf.dtype) for leaf in known}  # type: ignore[attr-defined]
            bar.advance(len(points))
            return np.sum(
                [one.log(values, len(points), particles, int(random.integers(1 << 62))) for one in series], axis=0
            )

        try:
            with one_blas_thread(), Progress("Fitting") as bar:
                sampler = PseudoMarginal(likelihood, self.size, random, _MOST_WORK // cost)
                found, accepted, problem = self._converged(sampler, chains, max(draws, LEAST_DRAWS))
        except DeclinedError:
            raise ButforError(
                f"The particle filter cannot estimate the likelihood of {self.structure.name!r}: under every value of "
                "the parameters that was tried, the data are impossible, very surprising or too many.",
                "Look for a reading that the model cannot give, allow the readings more spread, as "
                "bf.NegativeBinomial does, or fit fewer steps or rows.",
            ) from None
        kept = np.arange(draws) * accepted.shape[1] // draws
        rows, studies = tuple(study.rows for study in self.studies), tuple(self.studies)
        record = FitRecord({"acceptance_rate": accepted[:, kept]}, rows, None, problem, "PMMH", studies[0], studies)
        posterior = Posterior(
            {n: own[:, kept] for n, own in found.items()}, training_rows(studies, self.structure), record
        )
        if problem:
            raise NotConverged(self.structure, posterior)
        return posterior

    def _converged(
        self, sampler: PseudoMarginal, chains: int, draws: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray, tuple[str, ...]]:
        """Chains that have not mixed shape the proposal of longer ones."""
        for thinning in _THINNINGS:
            walks = [sampler.walk(chains, _WARM_UP)]
            for _ in range(-(-draws * thinning // _STRETCH)):
                walks.append(sampler.walk(chains, _STRETCH, walks[-1]))
            points, _, moves = (
                np.concatenate(own)[-draws * thinning :].swapaxes(0, 1) for own in zip(*walks, strict=True)
            )
            verdict = verdict_on(found := self._values(points[:, ::thinning]), 0)
            accepted = moves.reshape(chains, draws, thinning).mean(axis=2)
            if not verdict.unmixed and accepted.any(axis=1).all():
                return found, accepted, ()
            sampler.adapt(points.reshape(-1, self.size), np.full(moves.size, 1 / moves.size))
            if accepted.mean() < _LEAST_ACCEPTED and 2 * sampler.particles <= sampler.most:
                sampler.refine(2)
        return found, accepted, (str(verdict) or "the chains have not moved",)

    def _require_suited(self, read: list[str]) -> None:
        informed = set(noises(self.parameters[name] for name in read))
        if names := [name for name, term in self.parameters.items() if not informed.issuperset(noises([term]))]:
            raise unlearned(names, self.studies[0])
        need = "A hidden path of discrete draws is fitted with a particle filter, which"
        if self.flat:
            raise ButforError(f"{need} needs a proper prior for {listing(self.flat)}.", "Give it one, however wide.")
        if self.size > MOST_DIMENSIONS:
            raise ButforError(
                f"{need} can learn at most {MOST_DIMENSIONS} numbers, and the parameters have {self.size}.",
                "Share or fix some of them, or give the path continuous noise, as bf.Normal does.",
            )


def has_discrete_path(logs: Sequence[Term]) -> bool:
    """Whether the log likelihoods rest on a path that jumps as its noise moves, so that a gradient cannot follow it."""
    steps = [FeynmanKac(path).single for path in separate_paths(logs)]
    draws = leaves([term for step in steps for term in (*step.following, *step.records)], Chance)
    return any(draw.op.discrete for draw in draws)  # type: ignore[attr-defined]
