"""A table with its graph, as they are before anything is fitted."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from butfor.api.model import Model, from_graph
from butfor.api.report.adjustment import Adjustment
from butfor.core.scm import Labels
from butfor.graphs import Graph
from butfor.io.tables.file_layout import FileLayout
from butfor.io.tables.frames import open_frame
from butfor.learning.regression.kinds import TrainingSample, by_variable, read_columns, read_sample
from butfor.learning.regression.latent_nodes import with_latent
from butfor.utils.files import as_path, format_suffix


class ObservationalStudy:
    """It knows its variables and their states, so that a question can be checked before the long work."""

    def __init__(
        self,
        data: Any,
        graph: Graph | Adjustment,
        asked: Sequence[str],
        kinds: Any,
        formulas: Any,
        layout: FileLayout | None = None,
        group: Any = None,
    ) -> None:
        """`asked` names variables that must have columns. Others that have none are latent, and noted."""
        self.file: Path | None = None
        if isinstance(data, str | os.PathLike):
            needed = graph.names if isinstance(graph, Adjustment) else list(graph.observed)
            self.file, data = as_path(data), read_columns(data, needed, kinds, layout)
        self.is_from_adjust = isinstance(graph, Adjustment)
        graph = graph.graph(open_frame(data).names) if isinstance(graph, Adjustment) else graph
        self.frame, self.formulas, self._drawn, self._group = data, formulas, graph, group
        self.columns = open_frame(data).spelt_as(graph.observed, graph.nodes)  # `frame` keeps its own names
        self.graph, self.graph_notes = with_latent(graph, self.columns.names, graph.known(asked))
        self.variables = list(self.graph.in_order(self.graph.observed))
        self.kinds = by_variable("kinds", kinds, self.variables)
        attributes = getattr(data, "attrs", None)
        self.table_notes: list[str] = list(attributes.get("notes", ())) if isinstance(attributes, Mapping) else []
        self._samples: dict[str, TrainingSample] = {}

    @property
    def has_value_labels(self) -> bool:
        """Whether the table is a file whose labels stand for numbers."""
        from butfor.io.tables.statistical import FORMATS

        return self.file is not None and format_suffix(self.file) in FORMATS

    def fit(self, treatments: Iterable[str], seed: int) -> Model:
        """The column of groups may join the graph, as a confounder."""
        chosen = {"kinds": self.kinds, "formulas": self.formulas, "group": self._group, "seed": seed}
        model = from_graph(self._drawn, self.columns, treatment=list(treatments), quiet=True, **chosen)
        if self._group in model.kinds:
            arrows = [(self._group, name) for name in model._structure.sketch.children(self._group)]
            self.graph = self.graph.replace(directed=list(dict.fromkeys([*self.graph.directed, *arrows])))
            self.variables, self.kinds = (
                list(self.graph.in_order(self.graph.observed)),
                self.kinds | {self._group: "labelled"},
            )
            self.columns = self.columns.spelt_as([self._group])
            self._samples.pop(self._group, None)
        return model

    def states(self, name: str) -> Labels | None:
        return self._sample(name).kinds[name].domain.states

    def labels(self, name: str) -> Labels | None:
        """Its states, unless they are numbers."""
        return self._sample(name).kinds[name].domain.labels

    def categories(self, name: str) -> Labels | None:
        """Its states, unless they are amounts: text, or numbers that are only codes."""
        domain = self._sample(name).kinds[name].domain
        return domain.states if domain.labelled or not domain.ordered else None

    def observed(self, name: str) -> np.ndarray:
        """The full cells of a column, with labels as their positions."""
        return self._sample(name).observed(name)

    def column(self, name: str) -> np.ndarray:
        """The same as floats, with NaN in the empty cells."""
        sample = self._sample(name)
        return np.where(sample.seen(name), sample.rows.columns[name].values, np.nan)

    def _sample(self, name: str) -> TrainingSample:
        if name not in self._samples:
            self.graph.require_observed(self.graph.known([name]))
            own = {name: self.kinds[name]} if name in self.kinds else None
            self._samples[name] = read_sample(self.columns, [name], own)
        return self._samples[name]
