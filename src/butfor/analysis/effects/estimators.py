"""What `effect` asks of an estimator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from butfor.analysis.effects import discontinuity, quantile_effects, treatment_effects
from butfor.analysis.effects.contrasts import Contrast
from butfor.inference.options import Options
from butfor.inference.posing.query import Query
from butfor.modeling.worlds.expressions import Expr
from butfor.results.indexed import Indexed


class Estimator(Protocol):
    """A way to estimate a treatment's effect. To add one, list it in `ESTIMATORS`."""

    def accepts(self, query: Query, comparison: Contrast) -> bool:
        """Whether it is the one to use for this model, story and contrast."""

    def effect(self, query: Query, comparison: Contrast, by: Sequence[Expr], options: Options) -> Indexed:
        """The answer has an axis for each expression that makes subgroups, and then those of the comparison."""


ESTIMATORS: list[Estimator] = [quantile_effects, discontinuity, treatment_effects]  # the last accepts every question


def effect(query: Query, comparison: Contrast, by: Sequence[Expr], options: Options) -> Indexed:
    """The answer of the first estimator that accepts the question."""
    chosen = next(estimator for estimator in ESTIMATORS if estimator.accepts(query, comparison))
    return chosen.effect(query, comparison, by, options)
