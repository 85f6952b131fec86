"""The convergence gate of the regressions' samplers. It watches predictions, as answers rest on those alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.mcmc.convergence import mixing
from butfor.learning.regression.equations import Values
from butfor.learning.regression.features import Basis
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.learner_interface import Learner
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

_PROBED_ROWS = 300
_EFFORTS = (1, 2, 5)  # how many times longer than at first the chains run
# R-hats up to which chains have mixed, and past which they are apart. A round of imputation costs hundreds of sweeps,
# and 25 effective draws, at 1.15, already add only 2% to the error of a posterior mean.
_LIMITS, _LIMITS_WITH_IMPUTATION = (1.05, 1.2), (1.15, 1.5)


def converged(
    learners: Sequence[Learner], run: Callable[[int], dict[str, Values]], imputed: Sequence[str] = ()
) -> dict[str, Values]:
    """The draws of the first run whose chains have mixed, or of the longest unless its chains are plainly apart."""
    mixed, apart = _LIMITS_WITH_IMPUTATION if imputed else _LIMITS
    # The unseen tail of an imputed root wanders slowly, and matters to an effect only as far as it moves the others.
    judged = [one for one in learners if not imputed or one.fitter.graph.parents(one.name)] or learners
    for effort in _EFFORTS:
        draws = run(effort)
        r_hats = {learner.name: _r_hat(learner.watched(draws[learner.name])) for learner in judged}
        if max(r_hats.values()) <= mixed:
            break
    if r_hats[worst := max(r_hats, key=r_hats.__getitem__)] > apart:
        sample = learners[0].fitter.sample
        if imputed:
            name = min(imputed, key=lambda name: sample.seen(name).sum())
            share = 1 - sample.seen(name).mean()
            cause = f"{name!r} is missing in {share:.0%} of the rows, and the rest hardly pin it down."
            remedy = f"Give more rows that have {name!r}, above all rows like those that lack it."
        else:
            cause, remedy = "Several sets of terms fit its rows alike.", "Give more rows, or another `seed`."
        problem = f"The chains for {worst!r} have not mixed (R-hat {r_hats[worst]:.2f}), so answers would be unsound."
        raise ButforError(f"{problem} {cause}", remedy)
    return draws


def probed_features(
    basis: Basis, sample: TrainingSample, inputs: Sequence[str], treatments: Sequence[str]
) -> np.ndarray:
    """Rows of features: the sum of some units', and how much each treatment changes that from low to high."""
    if not inputs:
        return np.ones((1, 1))
    rows = subsample(np.ones(sample.rows.count, bool), _PROBED_ROWS)
    columns = {name: values[rows] for name, values in sample.filled(*inputs).items()}

    def features(changes: dict[str, np.ndarray]) -> np.ndarray:
        return basis.evaluate(NUMPY, *(columns | changes).values())

    # The level at guessed values moves with the imputations, and the two cancel in an answer.
    is_seen = np.all([sample.seen(name)[rows] for name in inputs], axis=0)
    probes = [is_seen @ features({})]
    for name in treatments:
        values = sample.observed(name)
        ends = np.quantile(values * 1, (0, 1) if sample.kinds[name].domain.states else (0.1, 0.9), method="nearest")
        low, high = (features({name: np.full(len(rows), end)}) for end in ends)
        probes.append((high - low).sum(axis=0))
    return np.array(probes)


def _r_hat(watched: np.ndarray) -> float:
    return float(np.fmax.reduce(mixing(watched).r_hat, initial=1.0)) if watched.size else 1.0
