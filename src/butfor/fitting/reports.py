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
from butfor.terms.program import evaluate
from butfor.terms.term import Leaf, Term, leaves, walk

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
    found: dict[tuple[str, int], list[tuple[str, Labels]]] = {}
    for name, labels in structure.element_labels.items():
        found[name, 0] = [(f"{name} term", labels)]
    for term in walk(variable.mechanism for variable in structure.variables.values()):
        if isinstance(term.op, Lookup) and isinstance(table := term.args[0].op, Reference):
            for axis, index in enumerate(term.args[1:]):
                if source := _labelling(index, table.shape[axis]):
                    found.setdefault((table.name, axis), []).append(source)
    return {axis: sources[0] for axis, sources in found.items() if len({labels for _, labels in sources}) == 1}


def _labelling(index: Term, length: int) -> tuple[str, Labels] | None:
    """The variable whose labels, in order, pick the positions. `b[site]` has one, and `b[site == "north"]` may not."""
    sources = leaves([index], Leaf)
    if len(sources) != 1 or not isinstance(op := sources[0].op, Reference) or len(op.labels or ()) != length:
        return None
    positions = np.arange(length)
    (picked,) = evaluate([index], {sources[0]: np.multiply.outer(positions, np.ones(op.shape, int))})
    is_in_order = (picked.reshape(length, -1) == positions[:, None]).all()
    return (op.name, op.labels or ()) if is_in_order else None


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
        empty = {name: column.empty.sum() for name, column in rows.columns.items() if column.empty is not None}
        gaps = [f"{name!r} ({count:,}{_absences(structure, name)})" for name, count in empty.items()]
        if gaps:
            notes.append(f"Empty cells{source}, taken as missing at random: {', '.join(gaps)}.")
    sampled = [name for name, variable in structure.variables.items() if variable.role == "sample"]
    if (observed := posterior.observed) and (hidden := [name for name in sampled if name not in observed]):
        notes.append(f"Hidden, as they have no column: {listing(hidden)}.")
    return notes


def _absences(structure: Structure, name: str) -> str:
    return ", counting rows in which it does not exist" if structure[name].guards else ""
