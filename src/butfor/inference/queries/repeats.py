"""An exact question that is repeated with other numbers, as in a sweep or a search.

It is posed once, as a nested question is, with those numbers as its inputs. If it fails for some numbers, it is posed
in full, which raises the proper error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms.program import Program, lay_out
from butfor.inference.nested.differentiable_elimination import FAILS, IMPOSSIBLE
from butfor.inference.nested.nested_tables import Tabled, tabulate
from butfor.inference.nested.symbolic_factors import ContinuousInput
from butfor.inference.posing.cache import Template, continuous_value, spelling
from butfor.inference.posing.story import Done, Given, Scene, Story
from butfor.modeling.worlds.expressions import Expr, Literal, Operation, Symbol, parts
from butfor.modeling.worlds.interventions import Intervention
from butfor.results import Estimate, Table
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

_MOST_CELLS = 1 << 17  # in any table: past it, what the exact engine prunes is worth more than the posing


def attempt(structure: SCM, story: Story, kind: str, exprs: Sequence[Expr], by: Sequence[Expr] = ()) -> Any:
    """The "mean", "prob" or "table", or None if the question has to be posed in full."""
    try:
        if (told := _in_one_world(structure, story)) is None:
            return None
        template, asked = Template(structure, told, 0, ContinuousInput), [*exprs, *by]
    except ButforError:
        return None

    def pose() -> tuple[Tabled, Program, list[np.ndarray]] | None:
        scene = Scene(structure, template.story)
        scene.example = template.numbers
        table = tabulate(scene, [], asked, kind, len(by), list(template.numbers), _MOST_CELLS)
        return (table, *lay_out([table.term], table.inputs)) if table.term.value is None else None

    if not template.numbers or not _is_of_one_world(asked, told):
        return None
    if not (found := template.for_any_numbers("repeats", (kind, len(by), spelling(asked, template.story)), pose)):
        return None
    table, program, constants = found
    (cells,) = program.run(NUMPY, [number.fixed[None] for number in template.numbers.values()], constants)
    values, status = cells[0, ..., 0], cells[0, ..., 1]
    if status.any():
        if (status == FAILS).any() or (status == IMPOSSIBLE).all():
            return None
        values = np.where(status == IMPOSSIBLE, np.nan, values)
    if kind != "table":
        return Estimate(values.copy(), 0.0, method="exact", name=f"{kind}({exprs[0]})")
    labels = [axis.shown for axis in (*table.outcomes, *table.conditions)]
    values = values.transpose([*range(len(by), values.ndim), *range(len(by))])
    return Table(map(str, asked), labels, values, 0.0, by=len(by), method="exact")


def _in_one_world(structure: SCM, story: Story) -> Story | None:
    """One `do`, which also supplies the continuous covariates, and then the other evidence. None if that differs."""
    settings: list[Intervention] = []
    seen: list[Given] = []
    targets: set[str] = set()
    for part in story:
        if isinstance(part, Given):
            observed = {}
            for name, value in part.observed.items():
                is_supplied = structure[name].role == "covariate" and name not in targets
                targets.add(name)
                if is_supplied and continuous_value(structure, name, value):
                    settings.append(Intervention(name, (), Literal(name, value), name))
                else:
                    observed[name] = value
            seen += [Given(part.written, observed)] * bool(part.written or observed)
        elif not isinstance(part, Done) or seen:
            return None
        else:
            for one in part.step:
                if one.keys or one.timing or not isinstance(one.target, str) or one.target in targets:
                    return None
                targets.add(one.target)
                settings.append(one)
    return Done(tuple(settings)), *seen


def _is_of_one_world(asked: Sequence[Expr], story: Story) -> bool:
    """Whether nothing in the question reads another world, or draws afresh."""
    roots = [*asked]
    for part in story:
        roots += part.written if isinstance(part, Given) else [one.value for one in part.step]  # type: ignore[union-attr]
    return all(isinstance(part, Operation | Literal | Symbol) for part in (*roots, *parts(roots)))
