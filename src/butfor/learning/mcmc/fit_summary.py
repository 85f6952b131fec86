"""The summary of a posterior, and the `NotConverged` error that carries one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.learning.mcmc.axes import labelled_axes
from butfor.results.estimate import require_level
from butfor.results.labels import spell_all
from butfor.results.summary import Summary
from butfor.utils.errors import ButforError, counted, listing

if TYPE_CHECKING:
    import xarray as xr

_USE_NUTS = 'Leave out method="variational": NUTS does not need the posterior to be near a normal distribution.'
_SEE_THE_CHAINS = (
    "Look at this error's summary().plot(). Chains that disagree mean that several explanations fit: rule all but one "
    "out in the priors. Divergences mean a hard edge or a parameter that the data barely hold: tighten its prior."
)


class NotConverged(ButforError):
    """A fit whose draws cannot be trusted. `summary()` and `to_arviz()` show them, to find out why.

    Attributes
    ----------
    draws : mapping
        Each parameter's draws, of shape (chains, draws, ...).
    """

    def __init__(self, structure: SCM, posterior: Posterior, flat: Sequence[str] = ()) -> None:
        improper = f"The posterior may be improper. {flat_prior_remedy(flat)} " if flat else ""
        super().__init__(
            f"The fit of {structure.name!r} has not converged: {'; '.join(posterior.record.problems)}.",
            improper + (_USE_NUTS if posterior.approximation else _SEE_THE_CHAINS),
        )
        self.draws = posterior.draws
        self._structure, self._posterior = structure, posterior

    def __reduce__(self) -> tuple[Any, ...]:
        return ButforError, (self.problem, self.remedy)

    def summary(self, level: float = 0.95) -> Summary:
        return summary(self._structure, self._posterior, level)

    def to_arviz(self) -> xr.DataTree:
        from butfor.learning.mcmc.arviz_io import to_tree

        return to_tree(self._structure, self._posterior)


def flat_prior_remedy(names: Sequence[str]) -> str:
    return (
        f"Give {listing(dict.fromkeys(names), 5)} a proper prior, such as a wide Normal. Flat ones fail with too few "
        "rows or groups, with columns that repeat each other, and with a column that separates the outcomes."
    )


def summary(structure: SCM, posterior: Posterior, level: float) -> Summary:
    from butfor.learning.mcmc.convergence import Mixing, mixing

    require_level(level)
    axes, scalars = {key: spell_all(labels) for key, (_, labels) in labelled_axes(structure).items()}, {}
    for name, draws in posterior.draws.items():
        for index in np.ndindex(draws.shape[2:]):
            parts = [axes[name, k][at] if (name, k) in axes else str(at) for k, at in enumerate(index)]
            scalars[name, f"{name}[{', '.join(parts)}]" if index else name] = draws[:, :, *index]
    record, stacked = posterior.record, np.stack(list(scalars.values()), axis=2)
    diverging = record.statistics.get("diverging") if record else None
    # An approximation's draws are independent, so their mixing would say nothing of how good it is.
    mixed = Mixing(*np.full((3, len(scalars)), np.nan)) if posterior.approximation else mixing(stacked)
    return Summary(
        structure.name,
        list(scalars),
        stacked,
        mixed._asdict(),
        level=float(level),
        divergences=None if diverging is None else int(diverging.sum()),
        method=record.method if record else "given",
        notes=_notes(structure, posterior) if record else (),
        diverging=diverging,
        pareto_k=posterior.approximation.pareto_k if posterior.approximation else None,
    )


def _notes(structure: SCM, posterior: Posterior) -> list[str]:
    record = posterior.record
    notes = [*(f"Not converged: {problem}." for problem in record.problems), *posterior.notes]
    if record.gathered and record.gathered.selection:
        notes.append(f"Taken as a truncated sample, of units with {listing(map(str, record.gathered.selection))}.")
    for number, rows in enumerate(record.studies):
        source = f" of experiment {number}" if number else ""
        count = counted(rows.count, "row")
        unused = f" Columns not used: {listing(rows.unbound)}." if rows.unbound else ""
        notes += [
            f"Fitted to {count}{source}, with the columns {listing(rows.columns)}.{unused}",
            *rows.notes,
        ]
        empty = {name: column.empty.sum() for name, column in rows.columns.items() if column.empty is not None}
        missing = [
            f"{name!r} ({count:,}{_absences(structure, name)})"
            for name, count in empty.items()
            if structure[name].role != "covariate"
        ]
        if missing:
            notes.append(f"Empty cells{source}, taken as missing at random: {', '.join(missing)}.")
    sampled = [name for name, variable in structure.variables.items() if variable.role == "sample"]
    if (observed := posterior.observed) and (latent := [name for name in sampled if name not in observed]):
        notes.append(f"Latent, as they have no column: {listing(latent)}.")
    return notes


def _absences(structure: SCM, name: str) -> str:
    return ", counting rows in which it does not exist" if structure[name].guards else ""
