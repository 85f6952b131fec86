"""Reading the arguments of `effect` as the worlds that it compares.

With mediators, the parts are the natural direct and indirect effects of Pearl (2001), or the interventional ones.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.analysis.effects.mediation import difference, with_drawn_mediators
from butfor.core.terms.term import BOOL, TRUE, widen
from butfor.inference.posing.query import Query
from butfor.modeling.worlds.expressions import Expr, Symbol, as_quantity
from butfor.results.indexed import Dimension
from butfor.utils.errors import ButforError, listing

_PARTS = {"natural": ("total", "direct", "indirect"), "interventional": ("total", "direct", "indirect", "overall")}
AMONG = {"treated": "among the treated", "overlap": "among the rows with overlap", "cutoff": "at the cutoff"}
_TITLES = {"difference": "effect", "ratio": "ratio effect", "odds": "odds ratio"}
Pair = tuple[Expr, Expr | None]


@dataclass(frozen=True, eq=False)
class Contrast:
    """For each cell of the axes, the outcome in one world against the outcome in another, or against nothing."""

    name: str
    pairs: Sequence[Pair]
    axes: list[Dimension]
    treatment: str
    outcome: Expr
    values: tuple[Any, ...]  # of the treatment: the doses of a curve, or the baseline and what is compared with it
    scale: str = "difference"
    among: str | None = None
    levels: tuple[float, ...] = ()  # of the quantiles that are compared in place of the means

    @property
    def is_ratio(self) -> bool:
        """Of the means, or of their odds."""
        return self.scale != "difference"

    @property
    def is_curve(self) -> bool:
        return self.pairs[0][1] is None

    def at_dose(self, position: int) -> Contrast:
        """The total effect, or the mean, at one of the doses."""
        values = (self.values[position],) if self.is_curve else (self.values[0], self.values[position + 1])
        return replace(self, pairs=[self.pairs[position]], axes=[], values=values)

    def sides(self) -> list[Expr]:
        """The quantities whose means are needed: the differences, or all numerators and then all denominators."""
        if self.is_ratio:
            return [side for sides in zip(*self.pairs, strict=True) for side in sides]
        return [after if before is None else difference(after, before) for after, before in self.pairs]


def read(
    query: Query,
    treatment: Any,
    outcome: Any,
    contrast: Any,
    doses: Any = None,
    through: Any = (),
    scale: Any = "difference",
    among: Any = None,
    mediation: Any = "natural",
) -> Contrast:
    require_choice("scale", scale, _TITLES)
    require_choice("mediation", mediation, _PARTS)
    whom = "" if among is None else f" {AMONG[require_choice('among', among, AMONG)]}"
    name, quantity = _variable(query, treatment, "treatment"), as_quantity(outcome)
    mediators = [_variable(query, item, "mediator") for item in (through if _is_collection(through) else [through])]
    if wrong := [mediator for mediator in mediators if mediator in (name, str(quantity))]:
        raise ButforError(f"{wrong[0]!r} is the treatment or the outcome, not a mediator.", "Name one between them.")
    if absent := [mediator for mediator in mediators if query.prior[mediator].reached is not TRUE]:
        raise ButforError(
            f"The mediator {absent[0]!r} exists only in a branch, so some units have no value to hold it at.",
            "Name with bf.define what they get on both sides of the branch, and go through that.",
            query.prior[absent[0]].place,
        )
    if mediation != "natural" and not mediators:
        raise ButforError(f"mediation={mediation!r} has no mediators.", "Name them with `through`.")
    if doses is not None:
        if contrast is not None or mediators or scale != "difference":
            raise ButforError(
                "`doses` asks for the outcome's own mean at each dose, and compares nothing.",
                "To compare each dose with a baseline, write contrast=(baseline, doses).",
            )
        levels = _doses(doses)
        curve = [(quantity.do({name: dose}), None) for dose in levels]
        title = f"response of {quantity} to {name}{whom}"
        return Contrast(title, curve, [_dose_axis(name, levels)], name, quantity, levels, among=among)
    start, end = _contrast(query, name, contrast)
    is_range = _is_collection(end) and _depth(end) > len(query.prior[name].domain.shape)
    ends = _doses(end) if is_range else (end,)
    before, afters = quantity.do({name: start}), [quantity.do({name: dose}) for dose in ends]
    pairs, axes = [(after, before) for after in afters], [_dose_axis(name, ends)] * is_range
    title = f"{_TITLES[scale]} of {name} on {quantity}"
    if mediators and mediation == "natural":
        held = {mediator: Symbol(mediator).do({name: start}) for mediator in mediators}
        crossed = [quantity.do({name: dose, **held}) for dose in ends]
        pairs += [*((middle, before) for middle in crossed), *zip(afters, crossed, strict=True)]
    elif mediators:
        first, *crossed = (with_drawn_mediators(quantity, name, dose, mediators, start) for dose in (start, *ends))
        lasts = [with_drawn_mediators(quantity, name, dose, mediators, dose) for dose in ends]
        pairs += [
            *((one, first) for one in crossed),
            *zip(lasts, crossed, strict=True),
            *((one, first) for one in lasts),
        ]
        title = f"interventional {title}"
    if mediators:
        axes, title = [Dimension("part", _PARTS[mediation]), *axes], f"{title} through {', '.join(mediators)}"
    return Contrast(title + whom, pairs, axes, name, quantity, (start, *ends), scale, among)


def require_choice(argument: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ButforError(f"{argument}={value!r} is not known.", f"Use one of {listing(choices)}.")
    return value


def _is_collection(item: Any) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str | Expr) and getattr(item, "ndim", 1) > 0


def _depth(item: Any) -> int:
    return 1 + _depth(next(iter(item), None)) if _is_collection(item) else 0


def _doses(doses: Any) -> tuple[Any, ...]:
    if getattr(doses, "dtype", None) == np.float32:
        doses = widen(np.asarray(doses))
    found = tuple(doses.tolist() if hasattr(doses, "tolist") else doses) if _is_collection(doses) else ()
    if not found:
        raise ButforError(f"{doses!r} is not a range of doses.", "Give a list or an array of the treatment's values.")
    return found


def _dose_axis(name: str, doses: Sequence[Any]) -> Dimension:
    return Dimension(name, tuple(str(dose) if isinstance(dose, Expr | list | np.ndarray) else dose for dose in doses))


def _variable(query: Query, item: Any, role: str) -> str:
    if not isinstance(item, str | Symbol):
        raise ButforError(f"The {role} `{item}` is not a variable.", "Give a variable, or its name.")
    return query.prior[str(item)].name


def _contrast(query: Query, name: str, contrast: Any) -> tuple[Any, Any]:
    if contrast is not None:
        if not isinstance(contrast, tuple | list) or len(contrast) != 2:
            raise ButforError(f"contrast={contrast!r} is not a pair.", "Give the treatment's values as (from, to).")
        return contrast[0], contrast[1]
    states, variable = query.prior.states(name), query.prior[name]
    if variable.domain.dtype == BOOL or (states and not variable.domain.labelled and set(states) == {0, 1}):
        return 0, 1
    units = None if query.is_partitioned else query.batch.frame
    frames = [frame for frame in (query.posterior and query.posterior.rows, units) if frame]
    columns = [frame.columns[name].values for frame in frames if name in frame.columns]
    if variable.role == "covariate" and not states and columns and np.isin(np.concatenate(columns), (0, 1)).all():
        return 0, 1
    known = f" Its states are {listing(states)}." if states else ""
    raise ButforError(
        f"The treatment {name!r} is not 0 or 1, so its effect needs two values to compare.",
        f"Give contrast=(from, to), or doses=[...] for a curve.{known}",
    )
