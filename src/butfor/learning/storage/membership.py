"""Whether draws belong to a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM, Covariate, Reference
from butfor.core.terms.noise_terms import Chance, Draw, Noise, Pick
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import TRUE, leaves
from butfor.inference.posing.parameters import learned
from butfor.learning.likelihood.column_likelihood import Scorer
from butfor.learning.likelihood.density_leaves import Coordinate, on_rows
from butfor.learning.likelihood.fitted_rows import FittedRows
from butfor.learning.likelihood.unobserved_end import without_unobserved_end
from butfor.learning.regression.fitted_scm import Regressed
from butfor.utils.errors import ButforError, counted, listing

_SCORED_DRAWS = 8  # two would tell most models apart, and each costs a pass over the rows
_SAME_SCORE = 0.1  # in log density: far above a solver's error, and too little to move a posterior
_MARGIN = 0.25  # of the range of a fit's own draws, which leaves about five standard deviations either way


def require_within_priors(structure: SCM, posterior: Posterior, fixed: Collection[str]) -> None:
    for name, logs in _log_priors(structure, posterior.flat, fixed).items():
        # Rounding alone can move a draw off a simplex, or off any other surface that a joint prior lies on.
        draws = leaves([structure[name].mechanism], Chance)
        is_joint = not all(isinstance(draw.op, Draw | Pick) for draw in draws)
        if (ruled_out := np.isneginf(logs)).mean() > 0.5 * is_joint:
            example = np.array2string(posterior.flat[name][ruled_out.argmax()], precision=4, threshold=8)
            raise ButforError(
                f"The prior of {name!r} rules out {counted(int(ruled_out.sum()), 'draw')} of it, such as {example}.",
                "Check that they are of this model, and on the parameter's own scale and not a sampler's.",
                structure[name].place,
            )


def scores(structure: SCM, posterior: Posterior) -> dict[str, Any]:
    """The log posterior density of a few draws, factor by factor. It changes only if the model's meaning does."""
    study = posterior.record.gathered
    fixed = study.scene.current.overrides if study else ()
    chosen = np.arange(_SCORED_DRAWS) * posterior.count // _SCORED_DRAWS
    draws = {name: values[chosen] for name, values in posterior.flat.items()}
    factors = {f"the prior of {name!r}": logs for name, logs in _log_priors(structure, draws, fixed).items()}
    if (likelihood := _log_likelihood(posterior, draws)) is not None:
        factors["the likelihood of the rows"] = likelihood
    found = {name: logs.tolist() for name, logs in factors.items() if np.isfinite(logs).all()}
    return {"draws": posterior.count, "rows": posterior.rows and posterior.rows.count, "factors": found}


def require_same_scores(structure: SCM, posterior: Posterior, stored: Any) -> None:
    assert posterior.rows
    if stored["draws"] != posterior.count or stored["rows"] != posterior.rows.count:  # some have been taken out since
        return
    own = scores(structure, posterior)["factors"]
    differing = [
        name
        for name, logs in stored["factors"].items()
        if name not in own or np.ptp(np.subtract(own[name], logs)) > _SAME_SCORE
    ]
    if differing:
        raise not_its_own(structure, f"{differing[0]} has changed")


def not_its_own(structure: SCM, reason: str) -> ButforError:
    if isinstance(structure, Regressed):
        remedy = "Open a saved fit with bf.load, or call `from_graph` with the table and arguments that gave the draws."
    else:
        remedy = (
            "Open it with the function, arguments and globals that it was fitted with, or fit again. To carry draws "
            "over to another model, give them alone: with_posterior(fitted.to_arviz().posterior, data=frame)."
        )
    return ButforError(f"These draws are not of the model {structure.name!r}: {reason}.", remedy)


def require_same_rows(structure: Regressed, rows: Rows) -> None:
    """A regression's coefficients are of features that were scaled and cut to its own table."""
    for name, own in structure.fitter.sample.rows.columns.items():
        other = rows.columns.get(name)
        if other is None or not (np.array_equal(own.values, other.values) and np.array_equal(own.empty, other.empty)):  # type: ignore[arg-type]
            raise not_its_own(structure, f"they were fitted to another column {name!r}")


def require_like_own(structure: Regressed, posterior: Posterior) -> None:
    """For draws that come without their equations: they must be from the posterior that the model's rows give."""
    unlike = []
    for (name, key), title in structure.titles.items():
        if title in posterior.draws:
            own, middle = structure.draws[name][key], np.median(posterior.flat[title], axis=0)
            low, high = own.min(axis=(0, 1)), own.max(axis=(0, 1))
            if (np.abs(middle - middle.clip(low, high)) > _MARGIN * (high - low)).any():
                unlike.append(title)
    if unlike:
        raise not_its_own(structure, f"its rows put {listing(unlike)} elsewhere")


def _log_priors(structure: SCM, draws: Mapping[str, np.ndarray], fixed: Collection[str]) -> dict[str, np.ndarray]:
    """Of each parameter's draws given the others', where it has a density."""
    known = learned(structure, draws)
    values = {known.leaves[name]: array for name, array in draws.items()}
    found = {}
    for name in (name for name in draws if name not in fixed):
        own = Scorer().score(structure[name], known.priors[name], known.leaves[name], TRUE)
        if own and not leaves([own.log], Reference | Covariate | Noise):  # type: ignore[arg-type]
            found[name] = np.broadcast_to(evaluate([own.log], values)[0], len(draws[name]))
    return found


def _log_likelihood(posterior: Posterior, draws: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Of the main frame under each draw, unless its rows have continuous latent variables."""
    study = posterior.record.gathered
    if not study or not posterior.rows or not study.rows.columns.keys() <= posterior.rows.columns.keys():
        return None
    (study,) = without_unobserved_end([study])
    fitted, total = FittedRows(study.scene.structure, draws, study), np.zeros(_SCORED_DRAWS)
    for cohort in study.cohorts():
        try:
            terms = fitted.scored(cohort).likelihood
        except ButforError:
            return None
        if leaves(terms, Coordinate):
            return None
        for at in range(_SCORED_DRAWS):
            values = {leaf: array[at : at + 1] for leaf, array in fitted.values.items()}
            total[at] += sum(logs.sum() for logs in on_rows(terms, study.data, cohort.positions, values))
    return total
