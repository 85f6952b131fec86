"""The effect at the cutoff, where a threshold decides the treatment: a sharp regression discontinuity design.

Each side's mean is a local line, corrected for its bias within the same bandwidth. That is a local parabola, whose
variance is the robust one of Calonico, Cattaneo and Titiunik (2014).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from butfor.analysis.checks.population import read, term_of
from butfor.analysis.checks.positivity import Positivity
from butfor.analysis.checks.thresholds import Threshold
from butfor.analysis.checks.training_data import complete
from butfor.analysis.effects import local_polynomials, ratios
from butfor.analysis.effects.contrasts import Contrast
from butfor.analysis.effects.local_polynomials import FEWEST_ROWS, FEWEST_VALUES, Side
from butfor.analysis.effects.populations import among_training_rows, subgroups_of
from butfor.analysis.effects.treatment_effects import subgroup_axes
from butfor.inference.options import Options
from butfor.inference.planning.solution import Average
from butfor.inference.posing.jumps import plainest_jump
from butfor.inference.posing.query import Query
from butfor.modeling.worlds.expressions import Expr, named
from butfor.results.indexed import Dimension, Indexed
from butfor.utils.errors import ButforError, counted

_DRAWS = 4000


def accepts(query: Query, comparison: Contrast) -> bool:
    return comparison.among == "cutoff"


def effect(query: Query, comparison: Contrast, by: Sequence[Expr], options: Options) -> Indexed:
    if len(comparison.values) != 2 or (len(comparison.pairs) != 1 and not comparison.is_curve):
        raise ButforError(
            "A cutoff shows one total effect, between two values.", "Leave out `through`, and other doses."
        )
    positivity, codes, everyone = among_training_rows(query, comparison)
    treatment, data = positivity.treatment, positivity.data
    if not (rule := positivity.cutoff(codes, everyone.eligible)):
        raise ButforError(
            f"No threshold on one of its causes takes {treatment.name!r} from one of these values to the other, so "
            "there is no cutoff.",
            "Draw an arrow to it from the column that decides, and pick with `given` any rows to which alone it "
            'applies. Or ask among="overlap" or "treated".',
        )
    term = term_of(data, comparison.outcome)
    if term is None or term.shape or not everyone.treated.all() or rule.column in named(by):
        raise ButforError(
            f"The effect at the cutoff compares one outcome's values in the rows on both sides of {rule}.",
            f"Ask about a column or an expression of columns, with no condition on {rule.column} or {treatment.name}.",
        )
    if other := _also_jumping(positivity, rule, everyone.eligible):
        raise ButforError(
            f"{other!r} jumps at {rule} too, so its effect there cannot be told from that of {treatment.name!r}.",
            f"If {treatment.name!r} causes it, draw that arrow. To get their joint effect, leave it out of the graph.",
        )
    axes = subgroup_axes(query, by, options)[0]
    groups = list(subgroups_of(treatment, query.story, by, axes)) or [everyone]
    if not all(group.is_faithful and group.treated.all() for group in groups):
        raise ButforError("A subgroup at the cutoff must be settled before the treatment.", "Split by its causes.")
    outcomes, seen = read(term, data.rows)
    found = [sides_of(positivity, codes, rule, group.eligible & seen, outcomes) for group in groups]
    if not any(found):
        raise ButforError(
            f"Too few rows lie around {rule} to show the effect there.",
            f"Each side needs {FEWEST_ROWS} rows with an outcome, at {FEWEST_VALUES} values of {rule.column}.",
        )
    is_risk = comparison.is_ratio and bool(np.isin(outcomes[seen], (0, 1)).all())
    random, values, draws, windows = np.random.default_rng(options.precision.seed), [], [], []
    for sides in found:
        width = local_polynomials.bandwidth(*sides) if sides else 0.0
        fits = [side.fit(2, width) if side else None for side in sides or (None, None)]
        for fit in fits if codes[0] < codes[1] else fits[::-1]:
            errors = special.stdtrit(fit.freedom if fit else 1, (random.permutation(_DRAWS) + 0.5) / _DRAWS)
            values.append(fit.coefficients[0] if fit else np.nan)
            draws.append(_spread(values[-1], errors * (np.sqrt(fit.variances[0]) if fit else 0.0), is_risk))
            windows += [(fit.rows, width)] if fit else []
    means, axes = np.transpose(draws), [*axes, *comparison.axes]
    average = Average(np.array(values), np.zeros((2, len(values))), lambda: means)
    if comparison.is_ratio:
        backwards = np.arange(len(values)) ^ 1  # numerators come first
        average = ratios.compared(average.compared(lambda own: own[..., backwards]), comparison, len(groups))
    elif not comparison.is_curve:
        average = average.compared(lambda own: own[..., 1::2] - own[..., ::2])
    value = average.value.reshape([len(axis.labels) for axis in axes])
    notes = _notes(treatment.text(max(codes)), rule, windows)
    return Indexed(value, 0.0, axes, spread=average.spread, name=comparison.name, method="local linear", notes=notes)


def _also_jumping(positivity: Positivity, rule: Threshold, rows: np.ndarray) -> str | None:
    """Another cause of the outcome that jumps at the cutoff, and is no effect of the treatment."""
    data, treatment = positivity.data, positivity.treatment.name
    causes = data.drawn.ancestors(positivity.outcomes) - {rule.column, treatment, *data.drawn.descendants(treatment)}
    for name in (name for name in sorted(causes) if name in data.rows.columns and data.is_scalar(name)):
        own = rows & complete(data.rows, [name, rule.column])
        values = data.rows.columns[name].values[own, None].astype(float)
        if own.any() and (jump := plainest_jump(rule.distances(data.rows)[own], values)) and jump.low < 0 <= jump.high:
            return name
    return None


def _spread(value: float, errors: np.ndarray, is_risk: bool) -> np.ndarray:
    """A ratio needs risks that stay between 0 and 1, so their errors are taken to the log odds."""
    if is_risk and 0 < value < 1:
        return special.expit(np.clip(special.logit(value) + errors / (value * (1 - value)), -30, 30))
    return value + errors


def sides_of(
    positivity: Positivity, codes: Sequence[float], rule: Threshold, rows: np.ndarray, outcomes: np.ndarray
) -> tuple[Side, Side] | None:
    """The rows that follow the rule, short of the cutoff and beyond it. None if either are too few."""
    treatment, table = positivity.treatment, positivity.data.rows
    distances, rows = rule.distances(table), rows & complete(table, [rule.column]) & np.isfinite(outcomes)
    masks = rows & treatment.arm(min(codes)) & (distances < 0), rows & treatment.arm(max(codes)) & (distances >= 0)
    if any(mask.sum() < FEWEST_ROWS or len(np.unique(distances[mask])) < FEWEST_VALUES for mask in masks):
        return None
    groups = positivity.data.groups
    short, beyond = (
        Side(np.abs(distances[mask]), outcomes[mask].astype(float), groups.codes[mask] if groups else None)
        for mask in masks
    )
    return short, beyond


def is_offered(positivity: Positivity, codes: Sequence[float], eligible: np.ndarray) -> bool:
    rule, blank = positivity.cutoff(codes, eligible), np.zeros(len(eligible))
    has_sides = rule and sides_of(positivity, codes, rule, eligible & positivity.told, blank)
    return bool(rule and has_sides and not _also_jumping(positivity, rule, eligible))


def means(query: Query, comparison: Contrast, options: Options) -> Indexed:
    """The two means that the effect compares."""
    ((after, before),) = comparison.pairs
    assert before is not None
    axes, name = [Dimension(comparison.treatment, comparison.values)], f"{comparison.outcome} at the cutoff"
    return effect(query, replace(comparison, name=name, pairs=[(before, None), (after, None)], axes=axes), (), options)


def _notes(arm: str, rule: Threshold, windows: list[tuple[int, float]]) -> list[str]:
    rows, widths = zip(*windows, strict=True)
    notes = [
        f"The rows with {rule} have {arm}. This is the effect at that cutoff alone, from the {sum(rows):,} rows within "
        f"{max(widths):.3g} of it. It assumes that nothing else that affects the outcome jumps there."
    ]
    return notes + [f"It leaves out {counted(rule.exceptions, 'row')} on the wrong side."] * bool(rule.exceptions)
