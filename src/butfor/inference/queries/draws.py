"""Equally weighted draws."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.noise_terms import noises, owner
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Term
from butfor.core.time_axes import times_in, times_like, times_of
from butfor.inference.batch import Batch
from butfor.inference.options import Options, Precision
from butfor.inference.parts import size_text
from butfor.inference.passes.sums_of_products import collected
from butfor.inference.planning.draws import FEW_DRAWS, CollapsedError, Drawing, Drawn
from butfor.inference.planning.solution import NUMERICAL
from butfor.inference.posing import empirical_covariates
from butfor.inference.posing.parameters import with_shared_draws
from butfor.inference.posing.pose import coupling_notes
from butfor.inference.posing.query import Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Done, Scene
from butfor.inference.proposals.streams import Stream
from butfor.inference.queries.step_control import AGREEMENT, converged, resolved
from butfor.modeling.worlds.expressions import Expr, Symbol, named
from butfor.modeling.worlds.values import Value
from butfor.results import Draws
from butfor.results.draws import Timeline
from butfor.results.rowwise import RowDraws
from butfor.utils.backend import are_finite
from butfor.utils.errors import ButforError

MOST_NUMBERS = 1_000_000_000  # in all the draws: 8 GB
_FEWEST_COMPARED = 500  # draws: the noise in fewer hides the bias of any step that is stable


def draw(query: Query, count: int, columns: Mapping[str, Expr], options: Options) -> Draws:
    branching = [name for name, variable in query.prior.variables.items() if variable.reached is not TRUE]

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        scene.columns = {name: scene.value(expr) for name, expr in columns.items()}
        scene.timelines = timelines(scene, columns)
        found = list(scene.columns.values())
        novel = unaligned(scene, [value.term for value in found]) if branching else {}
        pairs = [term for value in found for term in (value.term, value.exists)]
        return [*pairs, *(novel.get(name, FALSE) for name in branching)], []

    key = query.key("draw", dict(columns))
    drawn = _at_settled_step(query, asking, count, options, lambda own: draw_terms(own, asking, count, options, key))
    notes = (*query.batch.frame.notes, *drawn.notes, *query.require_possible(drawn.answered, options))
    arrays, made, is_complete = iter(drawn.arrays), {}, drawn.answered.all()
    for name, value in drawn.columns.items():
        numbers, exists = next(arrays), next(arrays)
        if not is_complete:
            exists = exists & drawn.answered[:, None]
        elif not exists.flags.writeable and exists.flat[0]:  # the constant that it started as
            exists = np.ones((1, 1), bool)
        if drawn.may_have_nan and not (value.variable and value.variable.has_missing):
            _refuse_nan(name, numbers, exists, query.batch)
        made[name] = column(value, numbers, exists)
    how = {
        "method": max(drawn.methods),
        "unaligned": [name for name, flags in zip(branching, arrays, strict=True) if flags[drawn.answered].any()],
        "notes": notes,
        "labels": {name: value.labels for name, value in drawn.columns.items() if value.labels},
        "timelines": drawn.timelines,
    }
    if units := query.units:
        seen = units.whole.observed if units.whole else None
        withheld = None if seen is None else tuple(n for n in seen if n in made and n not in units.rows.columns)
        return RowDraws(made, query.row_axis, query.column, withheld, **how)
    return Draws({name: column[0] for name, column in made.items()}, **how)  # type: ignore[arg-type]


def _at_settled_step(
    query: Query, asking: Outputs, count: int, options: Options, draw: Callable[[Query], Drawn]
) -> Drawn:
    """Draws state no error, so a step's bias must be less than the noise in their own means and spreads."""
    is_coupled = all(isinstance(part, Done) for part in query.story)  # so that two runs differ by little else

    def summaries(drawn: Drawn) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for numbers in drawn.arrays[: 2 * len(drawn.columns) : 2]:
            found += [
                (own.mean(axis=1), own.std(axis=1))
                for own in (numbers, np.abs(numbers - numbers.mean(1, keepdims=True)))
            ]
        value, spread = (np.concatenate(own, axis=None) for own in zip(*found, strict=True))
        return value, spread / np.sqrt(count) / (AGREEMENT if is_coupled else 1)

    if count < _FEWEST_COMPARED:
        drawn = draw(fine := resolved(query, asking))
        is_stepped = fine is not query
    else:
        plain = Options(options.method, Precision())
        drawn, bias = converged(query, asking, plain, lambda own, _: draw(own), summaries)
        is_stepped = bias is not None
    return replace(drawn, methods={*drawn.methods, NUMERICAL}) if is_stepped else drawn


def survey(query: Query, expr: Expr, count: int, seed: int) -> np.ndarray:
    """The distinct values that some draws of a quantity have."""

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        return [scene.value(expr).term, scene.value(expr).exists], []

    options = Options("auto", Precision(seed))
    drawn = draw_terms(query, asking, count, options)
    query.require_possible(drawn.answered, options)
    numbers, exists = drawn.arrays
    return np.unique(numbers[exists & drawn.answered[:, None]])


def _refuse_nan(name: str, numbers: np.ndarray, exists: np.ndarray, batch: Batch) -> None:
    if numbers.dtype == FLOAT and not are_finite(numbers):
        wrong = (np.isnan(numbers).reshape(*numbers.shape[:2], -1).any(axis=2) & exists).any(axis=1)
        if wrong.any():
            error = ButforError(
                f"{name!r} is NaN for some units.", "Exclude them with `given`, or guard the computation."
            )
            raise batch.blamed(error.of_values(), np.flatnonzero(wrong))


def draw_terms(query: Query, asking: Outputs, count: int, options: Options, key: Hashable = None) -> Drawn:
    require_room(count)
    if query.is_plain:
        return draws_under(query, asking, only := np.broadcast_to(0, count), only, options)
    random, depth = np.random.default_rng([options.precision.seed, Stream.PARAMETER_ORDER]), query.batch.depth
    # With no posterior, each draw has parameters of its own, from their priors.
    order = random.permutation(depth) if query.posterior else np.arange(depth := count)
    fewer = np.resize(order[:FEW_DRAWS], count)
    drawn = draws_under(query, asking, np.resize(order, count), fewer, options, shared=depth, key=key)
    note = f"The evidence pins the latent variables tightly, so only {FEW_DRAWS} draws of the parameters were used."
    return replace(drawn, notes={**drawn.notes, note: None}) if drawn.chosen is fewer else drawn


def draws_under(
    query: Query,
    asking: Outputs,
    chosen: np.ndarray,
    fewer: np.ndarray,
    options: Options,
    run: int = 1,
    shared: int = 0,
    key: Hashable = None,
) -> Drawn:
    """A draw under each `chosen` draw of the parameters. `fewer` has as many, of which at most 32 differ.

    Where those come in equal runs of a given length, the draws of a `run` are picked from one set of candidates.
    With `shared`, the number that are chosen among, a parameter that is still random is the same in all rows.
    """
    try:
        return draws_with(query, asking, chosen, options, run, shared, key)
    except CollapsedError:
        return draws_with(query, asking, fewer, options, run, shared, key)


def draws_with(
    query: Query,
    asking: Outputs,
    chosen: np.ndarray,
    options: Options,
    run: int = 1,
    shared: int = 0,
    key: Hashable = None,
) -> Drawn:
    """The same under just these draws, or else `CollapsedError`."""
    (asked, problems), rows = query.posed(asking, key), query.batch.count
    outputs, columns = asked.outputs, asked.scene.columns
    require_room(rows * len(chosen) * sum(value.term.size for value in columns.values()))
    starts = [np.ones((), term.dtype) if term is TRUE else np.zeros((), term.dtype) for term in outputs]
    arrays = [
        np.broadcast_to(start, (rows, len(chosen), *term.shape)) for start, term in zip(starts, outputs, strict=True)
    ]
    drawn = Drawn(
        arrays, np.zeros(rows, bool), chosen, columns, asked.scene.timelines, notes=dict.fromkeys(query.notes)
    )
    for posed in problems:
        problem, batch = posed.problem, posed.batch
        drawn.notes.update(dict.fromkeys(coupling_notes(posed.scene, problem)))
        if posed.pooled:
            problem, batch, notes = posed.matching()
            problem, batch = empirical_covariates.as_one_unit(problem, batch)
            drawn.notes.update(dict.fromkeys(notes))
        if shared:
            problem, batch = with_shared_draws(posed.scene, problem, batch, shared, options.precision.seed)
        varying = [n for n, term in enumerate(problem.outputs) if not term.always(starts[n]) or term.dtype == FLOAT]
        problem = replace(problem, outputs=tuple(problem.outputs[number] for number in varying))
        if not posed.is_collected and not batch.is_single(problem):
            problem = replace(problem, outputs=tuple(collected(problem.outputs)))
        Drawing(problem, chosen, options, drawn, varying, run).fill(batch)
    return drawn


def timelines(scene: Scene, columns: Mapping[str, Expr]) -> dict[str, Timeline]:
    """The columns of numbers that run along time, as the variables do which they are computed from."""
    arrays = {name: value for name, value in scene.columns.items() if value.term.shape and not value.labels}
    result, structure = {}, scene.structure
    for name, value in arrays.items():
        variable = value.variable if value.variable and value.term.shape == value.variable.domain.shape else None
        own = {one: times for one in named([columns[name]]) if (times := times_of(structure, one)) is not None}
        copies = {term: times for one, times in own.items() for term in scene.worlds.mechanisms.get(one, ())}
        times = times_like(structure, own, value.term.shape)
        if (times := times_in(value.term, copies) if times is None and own else times) is not None:
            result[name] = Timeline(variable.name if variable else name, times)
    return result


def require_room(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise ButforError(
            f"These draws would fill {size_text(numbers)}.", "Draw fewer, or ask for a `mean` or `table`."
        )


def unaligned(scene: Scene, outputs: list[Term]) -> dict[str, Term]:
    """For each variable that the outputs rest on, whether a unit reaches it only in a world other than the actual."""
    if not scene.events:
        return {}
    used = {owner(source).name for source in noises(outputs)}
    flags: dict[str, Term] = {}
    for world, variable in list(scene.worlds.visited):
        if world is not scene.actual and variable.reached is not TRUE and variable.name in used:
            before = scene.worlds.evaluate(Symbol(variable.name).exists, scene.actual, scene.actual).term
            novel = ops.and_(world.values[variable.name].exists, ops.not_(before))
            flags[variable.name] = ops.or_(flags.get(variable.name, FALSE), novel)
    return flags


def column(value: Value, numbers: np.ndarray, exists: np.ndarray) -> np.ndarray:
    if value.labels:
        result = np.fromiter(value.labels, object).take(numbers, mode="clip")
    else:
        result = numbers if numbers.flags.writeable else np.array(numbers)
    if not exists.all():
        result = result if value.labels else result.astype(float)
        result[~exists] = np.nan
    return result
