"""Questions that have no batched form, put to one row at a time, or under one draw of the parameters at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from butfor.answers.each import EachRow
from butfor.basics.progress import Progress
from butfor.data.columns import Rows, kinds_of_row
from butfor.errors import ButforError
from butfor.evidence.problem import ImpossibleEvidenceError
from butfor.questions.choosing import Options
from butfor.questions.story import Done, Given, Story
from butfor.rows import pooling
from butfor.rows.parameters import Learned
from butfor.rows.subject import Subject
from butfor.structure import Labels, Structure
from butfor.terms.arrays import lookup
from butfor.worlds.expressions import Computed, Expr, as_value, read_step
from butfor.worlds.values import Value

Answer = TypeVar("Answer")
MOST_KINDS = 20_000  # of row
_NOTHING = Given((as_value(True),))  # evidence that only makes its world the actual one


def each_row(subject: Subject, ask: Callable[[Subject], Answer], title: str, options: Options) -> EachRow[Answer]:
    """The answer for each row as the evidence about one unit. Equal rows are asked once."""
    assert subject.units
    rows = subject.units.rows
    firsts, kinds = _distinct(rows)
    if len(firsts) > MOST_KINDS:
        problem = f"{title} takes a question for each distinct row, and there are {len(firsts):,}."
        raise ButforError(problem, f"Ask about at most {MOST_KINDS:,} at a time.")
    answers: list[Answer | None] = []
    with Progress("Rows", len(firsts)) as bar:
        for kind, row in enumerate(firsts):
            cells = dict(_cells(subject.prior, rows, row))
            seen = Given((), cells) if cells else _NOTHING
            story = tuple(seen if part is subject.units else part for part in subject.story)
            try:
                answers.append(ask(replace(subject, story=story)))
            except ImpossibleEvidenceError:
                answers.append(None)
            except ButforError as error:
                raise rows.blamed(error, np.flatnonzero(kinds == kind)) from None
            bar.advance()
    notes = subject.require_possible(np.array([answer is not None for answer in answers])[kinds], options)
    return EachRow(title, [answers[kind] for kind in kinds], subject.row_axis, (*rows.notes, *notes))


def _distinct(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    arrays = [array for column in rows.columns.values() for array in (column.values, column.empty) if array is not None]
    return kinds_of_row(rows.count, arrays)


def _cells(structure: Structure, rows: Rows, row: int) -> Iterator[tuple[str, Any]]:
    for name, column in rows.columns.items():
        empty = np.False_ if column.empty is None else column.empty[row]
        if not empty.all():
            yield name, _as_written(column.values[row], structure[name].domain.labels, empty)


def _as_written(numbers: np.ndarray, labels: Labels | None, empty: Any = False) -> Any:
    """A value as a user would give it: with labels for positions, and None in its gaps."""
    found = np.fromiter(labels, object).take(numbers.ravel(), mode="clip") if labels else numbers.ravel().astype(object)
    found[np.broadcast_to(empty, numbers.shape).ravel()] = None
    return found.reshape(numbers.shape) if numbers.shape else found[0]


def each_draw(subject: Subject, expr: Expr, most: int) -> list[Story]:
    """The story with the parameters fixed at each of some draws, which are spread evenly along the chains."""
    assert subject.posterior
    prior, posterior = subject.prior, subject.posterior
    scene = subject.sketch()
    assert isinstance(scene.structure, Learned)
    if scene.structure.evidence(scene, [scene.value(expr).term]):  # fixed by `do`, a parameter would not follow
        raise ButforError(
            f"`{expr}` changes what a parameter's prior reads, which this question cannot follow.",
            "Intervene on that parameter itself.",
        )
    count, stories = min(most, posterior.count), []
    for draw in np.arange(count) * posterior.count // count:
        fixed = {name: _as_written(flat[draw], prior[name].domain.labels) for name, flat in posterior.flat.items()}
        stories.append((Done(read_step((fixed,), {})), _NOTHING, *subject.story))
    return stories


def from_training_rows(subject: Subject, expr: Expr) -> Story:
    """The start of a story whose unit has the covariates of a training row. It is empty if there are none."""
    rows = subject.posterior and subject.posterior.rows
    names = [name for name in rows.columns if subject.prior[name].role == "covariate"] if rows else []
    if not rows or not names:
        return ()
    rows = subject.among_training_rows(lambda scene: ([scene.value(expr).term], [])).inputs.frame
    row, covariates = pooling.any_row(rows.count), {}
    for name in names:
        value = Value(lookup(rows.columns[name].values, row), labels=subject.prior[name].domain.labels)
        covariates[name] = Computed("a training row's", value)
    return (Done(read_step((covariates,), {})),)
