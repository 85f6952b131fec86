"""The graph that `adjust=` stands for: the named columns cause the treatment and the outcome."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from butfor.graphs import Graph
from butfor.modeling.worlds.expressions import Symbol
from butfor.utils.errors import ButforError, suggest
from butfor.utils.name_matching import respelled

Reading = Sequence[str]  # a text that may be a column's name, and then the names that it holds if it is not


@dataclass(frozen=True)
class Adjustment:
    treatment: str
    outcomes: Sequence[Reading]
    confounders: Sequence[Reading]

    @property
    def names(self) -> list[str]:
        """All that may be columns."""
        return list(
            dict.fromkeys([self.treatment, *(name for one in (*self.outcomes, *self.confounders) for name in one)])
        )

    def graph(self, columns: Sequence[str]) -> Graph:
        (treatment,) = _resolved([[self.treatment]], columns, "as the treatment").values()
        outcomes = _resolved(self.outcomes, columns, "as the outcome")
        confounders = _resolved(self.confounders, columns, "to adjust for")
        # An outcome such as `after - before` may read a column that is adjusted for.
        later = [name for column, name in outcomes.items() if column not in confounders]
        if _column(treatment, columns) in confounders or not later:
            role, name = ("treatment", treatment) if later else ("outcome", next(iter(outcomes.values())))
            raise ButforError(
                f"{name!r} is the {role}, so it cannot be adjusted for.",
                "Adjust only for columns that were settled before the treatment.",
            )
        if _column(treatment, columns) in outcomes:
            raise ButforError(f"{treatment!r} is both the treatment and the outcome.", "Name two columns.")
        earlier = [outcomes.get(column, name) for column, name in confounders.items()]
        return Graph(directed=[*product(earlier, [treatment, *later]), *combinations([treatment, *later], 2)])


def require_one(graph: Any, adjust: Any) -> None:
    if graph is None and adjust is None:
        raise ButforError(
            "There is neither a graph nor a list of columns to adjust for.",
            'Give a graph, or adjust=["age", "sex"] (--adjust age,sex). For a randomised trial it may be empty: '
            'adjust=[] (--adjust "").',
        )
    if graph is not None and adjust is not None:
        raise ButforError(
            "There is both a graph and a list of columns to adjust for.",
            "The graph decides what is adjusted for. Draw those columns in it, or leave it out (None).",
        )


def column_names(adjust: Any) -> list[str]:
    items = list(adjust) if isinstance(adjust, Iterable) and not isinstance(adjust, str | Symbol) else [adjust]
    for item in items:
        if not isinstance(item, str | Symbol):
            raise ButforError(f"`adjust` holds `{item}`, which is not a column's name.", 'Write adjust=["age", "sex"].')
    return [str(item) for item in items]


def _column(name: str, columns: Sequence[str]) -> str | None:
    return next(
        (column for column, spelt in zip(columns, respelled(columns, [name]), strict=True) if spelt == name), None
    )


def _resolved(readings: Sequence[Reading], columns: Sequence[str], role: str) -> dict[str, str]:
    """The names as they were typed, by their columns. One with no column would be taken as hidden, so it is refused."""
    found: dict[str, str] = {}
    for whole, *parts in readings:
        for name in parts if parts and _column(whole, columns) is None else [whole]:
            if (column := _column(name, columns)) is None:
                raise ButforError(f"The data have no column {name!r}, given {role}.", suggest(name, columns, "columns"))
            found.setdefault(column, name)
    return found
