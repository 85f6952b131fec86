"""The labels along the axes of array parameters."""

from __future__ import annotations

import numpy as np

from butfor.core.scm import SCM, Labels, Reference
from butfor.core.terms.arrays import Lookup
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Term, leaves, walk


def labelled_axes(structure: SCM) -> dict[tuple[str, int], tuple[str, Labels]]:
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
