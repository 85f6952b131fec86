"""A table with its graph, as they are before anything is fitted."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from butfor.datafiles.layout import Layout
from butfor.files import as_path
from butfor.graphs import Graph
from butfor.models import Model, from_graph
from butfor.regressions.kinds import Sample, by_variable, read_columns, read_sample
from butfor.structure import Labels


class Study:
    """It knows its variables and their states, so that a question can be checked before the long work."""

    def __init__(self, data: Any, graph: Graph, kinds: Any, formulas: Any, layout: Layout | None = None) -> None:
        self.graph, self.formulas = graph, formulas
        self.variables = [name for name in graph.position if name not in graph.hidden]
        self.kinds = by_variable("kinds", kinds, self.variables)
        self.file: Path | None = None
        if isinstance(data, str | os.PathLike):
            self.file, data = as_path(data), read_columns(data, self.variables, self.kinds, layout)
        self.frame = data
        attributes = getattr(data, "attrs", None)
        self.notes: list[str] = list(attributes.get("notes", ())) if isinstance(attributes, Mapping) else []
        self._samples: dict[str, Sample] = {}

    def fit(self, treatments: Iterable[str], seed: int) -> Model:
        chosen = {"kinds": self.kinds, "formulas": self.formulas, "seed": seed}
        return from_graph(self.graph, self.frame, treatment=list(treatments), quiet=True, **chosen)

    def states(self, name: str) -> Labels | None:
        return self._sample(name).kinds[name].domain.states

    def labels(self, name: str) -> Labels | None:
        """Its states, unless they are numbers."""
        return self._sample(name).kinds[name].domain.labels

    def observed(self, name: str) -> np.ndarray:
        """The full cells of a column, with labels as their positions."""
        return self._sample(name).observed(name)

    def column(self, name: str) -> np.ndarray:
        """The same as floats, with NaN in the empty cells."""
        sample = self._sample(name)
        return np.where(sample.seen(name), sample.rows.columns[name].values, np.nan)

    def _sample(self, name: str) -> Sample:
        if name not in self._samples:
            self.graph.require_observed(self.graph.known([name]))
            own = {name: self.kinds[name]} if name in self.kinds else None
            self._samples[name] = read_sample(self.frame, [name], own)
        return self._samples[name]
