"""A mean that is asked again given other series. If it is a formula of their values, it is posed only once more."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.bundles import Loop, focused
from butfor.core.terms.input_leaves import Cell, is_known
from butfor.core.terms.term import BOOL, FLOAT, INT, Term, leaves
from butfor.core.time_axes import times_of
from butfor.inference.passes.analytic_moments import Expectations
from butfor.inference.passes.conditional_means import conditional_means, log_likelihood
from butfor.inference.passes.gaussian_conditioning import conditioned
from butfor.inference.posing.cache import kept, spelling
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.quantities import event, quantity
from butfor.inference.posing.story import Given, Scene, Seen, Story
from butfor.inference.problem import UndecidedError
from butfor.modeling.worlds.expressions import Expr, Literal, Operation, Symbol
from butfor.results import Estimate
from butfor.utils.errors import ButforError


@dataclass(frozen=True)
class _Formula:
    """It gives the mean, and whether the evidence is possible and every check holds."""

    run: Callable[[list[np.ndarray]], list[np.ndarray]]
    notes: tuple[str, ...]


def attempt(structure: SCM, story: Story, kind: str, expr: Expr) -> Estimate | None:
    """The "mean" or "prob", or None if the question has to be posed in full, which also raises the proper error."""
    cells: dict[Term, np.ndarray] = {}
    told = tuple(
        own for part in story for own in (_taken_out(structure, part, cells) if type(part) is Given else [part])
    )
    if not cells:
        return None
    earlier = kept(structure, "repeats", (kind, spelling(expr, told)), list[_Formula | None])
    if len(earlier) < 2:  # a question that is asked once needs no formula
        earlier.append(_formula(structure, told, kind, expr, list(cells)) if earlier else None)
    if not (formula := earlier[-1]):
        return None
    (value,), (is_sound,) = formula.run([array[None] for array in cells.values()])
    if not (is_sound and np.isfinite(value).all()):
        return None
    value = np.clip(value, 0, 1) if kind == "prob" else np.array(value)
    return Estimate(value, 0.0, method="exact", name=f"{kind}({expr})", notes=formula.notes)


def _taken_out(structure: SCM, given: Given, cells: dict[Term, np.ndarray]) -> list[Given | Seen]:
    """The same evidence, with a cell for each whole series of numbers and one for its gaps."""
    masks, others = dict[str, np.ndarray | None](), list[Expr]()
    for written in given.written:
        match written:
            case Operation(name="eq", operands=(Symbol(name), Literal(value=np.ndarray() as series))) if (
                (variable := structure.variables.get(name))
                and variable.role != "covariate"
                and (domain := variable.domain).dtype == series.dtype in (FLOAT, INT)
                and (domain.shape == series.shape or _is_beginning(structure, name, series))
                and not domain.labelled
                and (cell := Cell(name, domain.shape, domain.dtype)()) not in cells
            ):
                whole, is_gap = np.zeros(domain.shape, domain.dtype), np.ones(domain.shape, bool)
                whole[: len(series)], is_gap[: len(series)] = series, series != series
                cells[cell], masks[name] = series, np.array(True)
                if is_gap.any():
                    masks[name], cells[cell] = None, np.where(is_gap, whole.flat[is_gap.argmin()], whole)
                    cells[Cell(name, domain.shape, BOOL, is_mask=True)()] = ~is_gap
            case _:
                others.append(written)
    return [Given(tuple(others), given.observed), Seen(masks)] if masks else [given]


def _is_beginning(structure: SCM, name: str, series: np.ndarray) -> bool:
    shape = structure[name].domain.shape
    is_short = series.ndim == len(shape) and series.shape[1:] == shape[1:] and len(series) < shape[0]
    return is_short and times_of(structure, name) is not None


def _formula(structure: SCM, story: Story, kind: str, expr: Expr, cells: list[Term]) -> _Formula | None:
    try:
        scene = Scene(structure, story)
        scene.facts, scene.is_averaged = {}, True
        output, check = (event if kind == "prob" else quantity)(scene, expr)
        if not leaves([one.term for one in scene.events], Loop):
            return None
        problem = pose(scene, [output], [check])
        simpler = conditioned(problem, for_means=True)
    except (ButforError, UndecidedError, KeyError):  # the last if its form turns on the values
        return None
    log = log_likelihood(replace(simpler, checks=()), Expectations())
    if log is None:
        return None
    failed = ops.any_of(check.failed for check in simpler.checks)
    terms = [
        ops.to_float(*conditional_means(simpler)),
        ops.and_(reduce_all("all", ops.is_finite(log)), ops.not_(failed)),
    ]
    if not all(map(is_known, terms)):
        return None
    from butfor.inference.state_space.long_arrays import function_of  # which imports JAX

    return _Formula(function_of(focused(terms), cells), coupling_notes(scene, problem, is_mean=True))
