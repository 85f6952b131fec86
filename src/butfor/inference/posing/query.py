"""What a question is put to, when that is more than one unit under known distributions."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.term import CHANCE, ROW, Term, leaves
from butfor.inference.abduction.weights import ZERO
from butfor.inference.batch import Batch
from butfor.inference.options import Options
from butfor.inference.planning.feasibility import possible_rows
from butfor.inference.posing import empirical_covariates
from butfor.inference.posing.cache import spelling
from butfor.inference.posing.gaps import unfinished
from butfor.inference.posing.kernel_weights import Nearby, nearby
from butfor.inference.posing.parameters import learned
from butfor.inference.posing.partitions import Partitioned
from butfor.inference.posing.pose import MissingCovariateError, pose
from butfor.inference.posing.row_groups import Asked, Example, Group, Outputs, groups
from butfor.inference.posing.story import Given, Scene, Seen, Story, Units
from butfor.inference.problem import ImpossibleEvidenceError, Problem, Weight
from butfor.results.indexed import Dimension
from butfor.utils.errors import ButforError, listing

_NO_ROWS = Rows({}, 1)


@dataclass(frozen=True, eq=False)
class Posed:
    """A problem for some rows. If they are `pooled`, it is about one unit, which is drawn from among them."""

    asked: Asked
    problem: Problem
    batch: Batch
    is_collected: bool = False  # as for a `Group`
    pooled: bool = False
    near: Nearby | None = None  # if those rows stand in for the few that agree with the evidence

    @property
    def scene(self) -> Scene:
        return self.asked.scene

    def matching(self) -> tuple[Problem, Batch, tuple[str, ...]]:
        problem, batch, notes = empirical_covariates.matching(self.problem, self.batch)
        return problem, batch, self.near.notes if self.near else notes


@dataclass(frozen=True, eq=False)
class Query:
    prior: SCM
    story: Story
    posterior: Posterior | None

    @cached_property
    def structure(self) -> SCM:
        prior = self.prior
        if any(variable.process for variable in prior.variables.values()):
            from butfor.modeling.dynamics.markov_chain import with_counts_looped

            given = [name for part in self.story if isinstance(part, Given) for name in part.names]
            prior = with_counts_looped(prior, [*given, *(self.units.rows.columns if self.units else ())])
        return learned(prior, self.posterior.draws) if self.posterior else prior

    @cached_property
    def units(self) -> Units | None:
        return next((part for part in self.story if isinstance(part, Units)), None)

    @property
    def is_partitioned(self) -> bool:
        return isinstance(self.units, Partitioned)

    @property
    def is_plain(self) -> bool:
        return not self.posterior and not self.units

    @property
    def notes(self) -> tuple[str, ...]:
        """What every answer must say of the posterior."""
        return self.posterior.notes if self.posterior else ()

    @cached_property
    def batch(self) -> Batch:
        draws: dict[Term, np.ndarray] = {}
        if self.posterior:
            known = learned(self.prior, self.posterior.draws).leaves
            draws = {known[name]: np.asarray(array, known[name].dtype) for name, array in self.posterior.flat.items()}
        depth, paths = (self.posterior.count, self.posterior.paths) if self.posterior else (1, ())
        return Batch(self.units.rows if self.units else _NO_ROWS, slice(None), draws, depth, paths=paths)

    @property
    def row_axis(self) -> Dimension:
        return Dimension.of_rows(self.batch.frame.index, self.batch.count)

    def column(self, name: str) -> np.ndarray | None:
        """What the frame holds for a variable, with NaN in empty cells."""
        column = ((self.units and self.units.whole) or self.batch.frame).columns.get(name)
        if column is None:
            return None
        labels = self.prior[name].domain.labels
        values = np.fromiter(labels, object).take(column.values, mode="clip") if labels else column.values
        if column.empty is not None:
            return np.where(column.empty, np.nan, values)
        return np.broadcast_to(values, values.shape)  # which cannot be written to

    def sketch(self, with_columns: bool = False) -> Scene:
        """A scene with no rows in it, which tells the types and labels of expressions."""
        names = self.batch.frame.columns if with_columns else ()
        seen = Seen({name: np.ones(self.prior[name].domain.shape, bool) for name in names})
        return Scene(self.structure, tuple(seen if isinstance(part, Units) else part for part in self.story))

    def key(self, *question: Any) -> Hashable:
        """For `posed`, from all that makes a question what it is."""
        return spelling(*question) if self.units else None

    def posed(self, asking: Outputs, key: Hashable = None) -> tuple[Asked, Iterator[Posed]]:
        """The question as first asked, which has its outputs' types, and the problems. Rows in none are impossible.

        `key` tells the question from all others, so that it can be cached for other rows. Then it may add no evidence.
        """
        if not self.units:
            posed = self.for_one_unit(asking)
            return posed.asked, iter([posed])
        found = self._groups(asking, key)
        first = next(found)
        return first.asked, (
            Posed(group.asked, group.problem, replace(self.batch, positions=group.positions), group.is_collected)
            for group in itertools.chain([first], found)
            if group.problem
        )

    def _groups(self, asking: Outputs, key: Hashable) -> Iterator[Group]:
        try:
            yield from groups(self.structure, self.story, asking, key, self._first_draw)
        except MissingCovariateError as error:
            raise ButforError(
                f"The rows have no column for the covariate {listing(error.names)}, which the question needs.",
                f"Add the column, or supply a value with given({error.names[0]}=...) before `units`.",
            ) from None

    @property
    def _first_draw(self) -> dict[Term, np.ndarray]:
        return {leaf: array[0] for leaf, array in self.batch.draws.items()}

    def for_one_unit(self, asking: Outputs) -> Posed:
        """Covariates that the story does not supply come from the training rows that are like those that it does."""
        try:
            return self._with_covariates(asking, _NO_ROWS, ())
        except MissingCovariateError as error:
            training = self.posterior and self.posterior.rows
            if not training or not set(error.names) <= set(training.columns):
                raise
            posed = self._with_covariates(asking, training, error.names)
            if posed.scene.needs_all_evidence:  # whose density is that given the covariates
                raise
        if not leaves(posed.problem.parted(CHANCE | ROW)[0].terms, Cell):
            return posed
        return self.among_training_rows(asking)

    def among_training_rows(self, asking: Outputs) -> Posed:
        training = self.posterior and self.posterior.rows
        assert training
        names = [name for name in training.columns if self.prior[name].role == "covariate"]
        posed = self._with_covariates(asking, training, names)
        near = nearby(posed.problem, training, self.prior)
        return replace(posed, batch=replace(posed.batch, frame=near.rows), near=near) if near else posed

    def _with_covariates(self, asking: Outputs, training: Rows, names: Iterable[str]) -> Posed:
        masks = {name: np.ones(self.prior[name].domain.shape, bool) for name in names}
        asked = Asked(self.structure, (Seen(masks, unfinished(self.prior, training)), *self.story), asking)
        asked.scene.example = Example(training, slice(None), self._first_draw)
        problem = pose(asked.scene, asked.outputs, asked.checks)
        if masks and self.posterior and (log := self.posterior.log_row_weight):
            problem = replace(problem, weights=(*problem.weights, Weight(log, ZERO)))
        return Posed(asked, problem, replace(self.batch, frame=training), pooled=bool(masks))

    def require_possible(self, answered: np.ndarray, options: Options) -> tuple[str, ...]:
        """Raise for the rows that got no answer, unless the caller has asked for NaN. Then they get a note."""
        if answered.all():
            return ()
        if not self.units:
            raise ImpossibleEvidenceError
        rows, positions = self.units.rows, np.flatnonzero(~answered)
        if self.units.allow_impossible:
            return (f"The evidence is impossible in {rows.named(positions)}: NaN there, and left out of averages.",)
        problem = f"The evidence is impossible in {rows.named(positions)}"
        problem += ", under some or all draws of the parameters." if self.posterior else "."
        raise ButforError(
            problem + self._culprit(rows.take(positions[:1]), options),
            'Correct the data, or ask for NaN in such rows with units(frame, impossible="nan").',
        )

    def _culprit(self, row: Rows, options: Options) -> str:
        """The first column that a row cannot have, given those before it."""
        names = [name for name in row.columns if self.prior[name].role != "covariate"]

        def is_impossible(count: int) -> bool:
            columns = {name: column for name, column in row.columns.items() if name not in names[count:]}
            story = tuple(Units(replace(row, columns=columns)) if p is self.units else p for p in self.story)
            found = replace(self, story=story).posed(lambda scene: ((), ()))[1]
            return not any(possible_rows(posed.problem, posed.batch, options).any() for posed in found)

        try:
            count = bisect.bisect_left(range(len(names) + 1), True, key=is_impossible)
        except ButforError:  # with fewer columns, the evidence may have no solution
            return ""
        if not 0 < count <= len(names):
            return ""
        name = names[count - 1]
        value, labels = row.columns[name].values[0], self.prior[name].domain.labels
        shown = np.fromiter(labels, object).take(value, mode="clip") if labels else value.tolist()
        hint = " The model computes that variable, so the column can be dropped." * (self.prior[name].role == "define")
        return f" In {row.named(np.zeros(1, int))} the column {name!r} cannot be {shown!r}.{hint}"
