"""The rows that a model was fitted to, with the graph that it claims for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.graphs import Graph
from butfor.inference.posing.story import Done, Scene, Story
from butfor.inference.queries.world_graph import observed_graph
from butfor.learning.regression.fitted_scm import Regressed
from butfor.learning.regression.groups import Groups
from butfor.modeling.worlds.interventions import Intervention
from butfor.modeling.worlds.targets import targets
from butfor.utils.errors import ButforError

MOST_LEVELS = 30
Found = TypeVar("Found")
_REMEMBERED: WeakKeyDictionary[Posterior, dict[Hashable, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Data:
    """`rows` leaves out experiments, and rows with an intervention that not all the others had."""

    structure: SCM
    posterior: Posterior
    scene: Scene  # the world in which the rows were gathered
    rows: Rows
    assigned: frozenset[str]  # set from outside in every row
    notes: tuple[str, ...]

    @classmethod
    def of(cls, structure: SCM, posterior: Posterior) -> Data:
        if posterior.rows is None:
            raise ButforError("This model has draws but no rows to check them on.", "Give `with_posterior` its data.")
        study = getattr(posterior.record, "gathered", None)
        if study is None:
            return cls(structure, posterior, Scene(structure, ()), posterior.rows, frozenset(), ())
        always = frozenset(name for name, where in study.assigned.items() if where.all())
        disturbed = np.zeros(study.rows.count, bool)
        for name in study.assigned.keys() - always:
            disturbed |= study.assigned[name]
        rows = study.rows.take(np.flatnonzero(~disturbed)) if disturbed.any() else study.rows
        left_out = posterior.rows.count - rows.count
        notes = (f"{left_out:,} rows that were gathered under other interventions are left out.",) * bool(left_out)
        return cls(structure, posterior, study.scene, rows, always, notes)

    @cached_property
    def observed(self) -> list[str]:
        return self.rows.observed

    @cached_property
    def drawn(self) -> Graph:
        """The model's graph over its columns."""
        graph = observed_graph(self.scene, self.observed)
        graph = graph.do(list(self.assigned)) if self.assigned else graph
        return graph.hide([name for name in graph.nodes if name not in self.observed])

    @cached_property
    def free(self) -> list[str]:
        """The columns of which the model says nothing: they keep their empirical joint distribution."""
        if sketch := self.structure.sketch:  # a root's distribution serves only to impute it
            return [name for name in self.observed if not sketch.links.parents[name]]
        return [name for name in self.observed if self.structure[name].role == "covariate" or name in self.assigned]

    @cached_property
    def graph(self) -> Graph:
        """What the model claims. Free columns come first, and may depend on one another in any way."""
        ties = [*self.drawn.bidirected, *combinations(self.free, 2)]
        return Graph(nodes=[*self.free, *self.drawn.nodes], directed=self.drawn.directed, bidirected=ties)

    def remembered(self, key: Hashable, compute: Callable[[], Found]) -> Found:
        """Something that is worked out once for a fit. If it referred to the fit, that could never be freed."""
        known = _REMEMBERED.setdefault(self.posterior, {})
        if key not in known:
            known[key] = compute()
        return known[key]

    def first_unmet(self, story: Story) -> Intervention | None:
        """An intervention that the rows were not gathered under, if the story has one."""
        gathered = {str(override.intervention) for override in self.scene.current.overrides.values()}
        told = [intervention for part in story if isinstance(part, Done) for intervention in part.step]
        latest = {variable.name: one for one in told for variable in targets(self.structure, one)}
        return next((one for one in latest.values() if str(one) not in gathered), None)

    def is_scalar(self, name: str) -> bool:
        return name in self.observed and not self.structure[name].domain.shape

    def is_labelled(self, name: str) -> bool:
        """Whether its values have no order, be they text or numbers that are only codes."""
        domain = self.structure[name].domain
        return domain.labelled or (bool(self.structure.sketch) and not domain.ordered)

    def has_many_labels(self, name: str) -> bool:
        """Whether they are too many for a regression to have a column for each, or the fit found that numbers are."""
        equations = self.structure.equations.values() if isinstance(self.structure, Regressed) else ()
        if any(effect.by == name for equation in equations for effect in equation.label_effects):
            return True
        count = len(self.structure[name].domain.states or ())
        return count > MOST_LEVELS and self.is_labelled(name) and self.is_scalar(name)

    @property
    def groups(self) -> Groups | None:
        """The clusters that the fit allowed for."""
        return self.structure.fitter.groups if isinstance(self.structure, Regressed) else None

    def is_of_groups(self, name: str) -> bool:
        """Whether each of those clusters has one value of a column."""
        fitter = self.structure.fitter if isinstance(self.structure, Regressed) else None
        return bool(fitter and fitter.groups and fitter.groups.settle(fitter.sample, name))


def complete(rows: Rows, names: Iterable[str]) -> np.ndarray:
    """Which rows have no missing value in these columns."""
    full = np.ones(rows.count, bool)
    for name in names:
        if (empty := rows.columns[name].empty) is not None:
            full &= ~empty.reshape(rows.count, -1).any(axis=1)
    return full


def holm(p_values: Sequence[float]) -> np.ndarray:
    """P-values corrected for their number, whatever their dependence (Holm, 1979)."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return adjusted
