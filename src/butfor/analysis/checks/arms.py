"""The rows that got each value of a treatment, and the columns on which they must be compared."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from butfor.analysis.checks.findings import number
from butfor.analysis.checks.training_data import Data, complete
from butfor.core.scm import find_state, is_number
from butfor.core.terms.rounding import find_number
from butfor.graphs import Graph
from butfor.results.labels import spell

_FEW_VALUES = 10  # a number with no more has an arm for each, and is not a dose
_WINDOW = 0.1  # the share of the rows on either side of a dose that count as having had it


class Treatment:
    def __init__(self, data: Data, name: str) -> None:
        self.data, self.name = data, name
        self.values, self.seen = data.rows.columns[name].values.astype(float), complete(data.rows, [name])
        self.labels = data.structure[name].domain.labels
        self.taken = np.unique(self.values[self.seen])
        self.has_levels = bool(self.labels) or len(self.taken) <= _FEW_VALUES or data.is_labelled(name)

    def usual_values(self) -> list[Any]:
        """Every level, or else the quartiles."""
        if self.labels:
            return list(self.labels)
        return (
            self.taken if self.has_levels else np.unique(np.quantile(self.values[self.seen], [0.25, 0.75]))
        ).tolist()

    def code(self, value: Any) -> float | None:
        """A value as the column holds it. A rule, such as x + 1, has none."""
        if self.labels:
            return find_state(self.labels, value)
        value = value.item() if getattr(value, "shape", None) == () else value
        return float(value) if is_number(value) else None

    def value(self, code: float) -> Any:
        """The reverse of `code`."""
        return self.labels[int(code)] if self.labels else int(code) if float(code).is_integer() else code

    def is_level(self, code: float) -> bool:
        return self.has_levels and (bool(self.labels) or find_number(self.taken, code) is not None)

    def arm(self, code: float) -> np.ndarray:
        """The rows at a level, or near a dose. None is near a dose that lies outside the column's range."""
        if self.is_level(code):
            return self.seen & (self.values == (code if self.labels else self.taken[find_number(self.taken, code)]))
        slack = 0.1 * self.values[self.seen].std()
        if not self.taken[0] - slack <= code <= self.taken[-1] + slack:
            return np.zeros(len(self.values), bool)
        place = (self.values[self.seen] < code).mean()
        ends = np.clip([place - _WINDOW, place + _WINDOW], 0, 1)
        low, high = np.quantile(self.values[self.seen], ends, method="nearest")
        return self.seen & (low <= self.values) & (self.values <= high)

    def text(self, code: float) -> str:
        if self.labels:
            return f"{self.name} = {spell(self.labels[int(code)])}"
        if self.data.is_labelled(self.name):
            return f"{self.name} = {code:.15g}"
        return f"{self.name} {'=' if self.is_level(code) else 'near'} {number(code)}"

    def adjustment(self, outcomes: Collection[str]) -> list[str] | None:
        """The columns that an effect on these outcomes is adjusted for, or None if no set of them would do."""
        outcomes = sorted(name for name in outcomes if name != self.name)

        def optimal() -> Collection[str] | None:
            graph = self.data.graph
            is_known = outcomes and graph.nodes.issuperset(outcomes)
            return adjustment_set(graph, self.name, outcomes) if is_known else None

        found = self.data.remembered(("adjustment", self.name, *outcomes), optimal)
        return None if found is None else list(found)

    def causes(self) -> list[str]:
        """The columns that may have borne on who got the treatment."""
        if self.name in self.data.free:
            return [name for name in self.data.free if name != self.name]
        return list(self.data.graph.parents(self.name))


def adjustment_set(graph: Graph, treatment: str, outcomes: Collection[str]) -> Collection[str] | None:
    """The most efficient one. An outcome such as `after - before` may read a confounder, which then joins it."""
    later = [name for name in outcomes if name in graph.descendants([treatment])]
    if not later or len(later) == len(outcomes):
        return graph.optimal_adjustment_set(treatment, list(outcomes))
    found = list(graph.in_order({*(graph.optimal_adjustment_set(treatment, later) or ()), *outcomes} - {*later}))
    return found if graph.adjusts(treatment, later, found) else None
