"""The part of a frame that simulated data sets keep."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from butfor.core.data.columns import Rows
from butfor.core.scm import SCM
from butfor.inference.posing.column_binding import bind
from butfor.io.tables.frames import open_frame


def design_rows(structure: SCM, data: Any) -> Rows:
    """The rows with only their covariates, among which are a graph's roots."""
    kept = {name for name, variable in structure.variables.items() if variable.role == "covariate"}
    if graph := structure.sketch:
        kept |= {name for name in graph.nodes if not graph.parents(name)}
    if not kept and (frame := open_frame(data)).count:  # its columns need not name any variable
        return Rows({}, frame.count, frame.index)
    rows = bind(structure, data)
    return replace(rows, columns={name: column for name, column in rows.columns.items() if name in kept})
