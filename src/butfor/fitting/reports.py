"""The summary of a posterior, and the refusal that carries one."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.answers.labels import spell
from butfor.answers.summary import Summary
from butfor.errors import ButforError, listing
from butfor.posterior import Posterior
from butfor.structure import Labels, Reference, Structure
from butfor.terms.arrays import Lookup
from butfor.terms.term import walk

if TYPE_CHECKING:
    import xarray as xr


class NotConverged(ButforError):
    """A fit whose draws cannot be trusted. They are here to be looked at: `draws`, `summary()` and `to_arviz()`."""

    def __init__(self, structure: Structure, posterior: Posterior) -> None:
        super().__init__(
            f"The fit of {structure.name!r} has not converged: {'; '.join(posterior.record.problems)}.",
            "Look at this error's summary().plot(). Chains that disagree mean that several explanations fit, such as "
            "swapped labels or signs: rule all but one out in the priors. Divergences mean a hard edge or a parameter "
            "that the data barely hold: tighten its prior.",
        )
        self.draws = posterior.draws
        self._structure, self._posterior = structure, posterior

    def __reduce__(self) -> tuple[Any, ...]:
        return ButforError, (self.problem, self.remedy)

    def summary(self, level: float = 0.95) -> Summary:
        return summary(self._structure, self._posterior, level)

    def to_arviz(self) -> xr.DataTree:
        from butfor.fitting.trees import to_tree

        return to_tree(self._structure, self._posterior, None)


def summary(structure: Structure, posterior: Posterior, level: float) -> Summary:
    from butfor.fitting.diagnostics import mixing

    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise ButforError(f"level={level!r} is not between 0 and 1.", "Give a share, such as 0.95.")
    axes, scalars = labelled_axes(structure), {}
    for name, draws in posterior.draws.items():
        for index in np.ndindex(draws.shape[2:]):
            parts = [spell(axes[name, k][1][at]) if (name, k) in axes else str(at) for k, at in enumerate(index)]
            scalars[name, f"{name}[{', '.join(parts)}]" if index else name] = draws[:, :, *index]
    record, stacked = posterior.record, np.stack(list(scalars.values()), axis=2)
    diverging = record.statistics.get("diverging") if record else None
    return Summary(
        structure.name,
        list(scalars),
        stacked,
        mixing(stacked)._asdict(),
        level=float(level),
        divergences=None if diverging is None else int(diverging.sum()),
        method=record.method if record else "given",
        notes=_notes(structure, posterior) if record else (),
    )


def labelled_axes(structure: Structure) -> dict[tuple[str, int], tuple[str, Labels]]:
    """For each axis of a variable that the model indexes by a labelled variable, that one's name and labels."""
    found = {}
    for term in walk(variable.mechanism for variable in structure.variables.values()):
        if isinstance(term.op, Lookup) and isinstance(table := term.args[0].op, Reference):
            for axis, index in enumerate(term.args[1:]):
                sources = [part.op for part in walk([index]) if isinstance(part.op, Reference)]
                is_plain = not any(isinstance(part.op, Lookup) for part in walk([index]))
                if is_plain and len(sources) == 1 and len(sources[0].labels or ()) == table.shape[axis]:
                    found[table.name, axis] = sources[0].name, sources[0].labels or ()
    return found


def _notes(structure: Structure, posterior: Posterior) -> list[str]:
    record = posterior.record
    notes = [f"Not converged: {problem}." for problem in record.problems]
    for number, rows in enumerate(record.studies):
        source = f" of experiment {number}" if number else ""
        count = f"{rows.count:,} row{'s' * (rows.count > 1)}"
        unused = f" Columns not used: {listing(rows.unbound)}." if rows.unbound else ""
        notes += [
            f"Fitted to {count}{source}, with the columns {listing(rows.columns)}.{unused}",
            *rows.notes,
        ]
        gaps = [f"{name!r} ({c.empty.sum():,})" for name, c in rows.columns.items() if c.empty is not None]
        if gaps:
            notes.append(f"Empty cells{source}, taken as missing at random: {', '.join(gaps)}.")
    sampled = [name for name, variable in structure.variables.items() if variable.role == "sample"]
    if (observed := posterior.observed) and (hidden := [name for name in sampled if name not in observed]):
        notes.append(f"Hidden, as they have no column: {listing(hidden)}.")
    return notes
