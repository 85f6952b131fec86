"""An estimand: a causal question, rewritten as a formula in the observed distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from butfor.graphs.diagram import Diagram
from butfor.graphs.formulas import Product, free_in, mentioned_in
from butfor.graphs.names import OrderedSet
from butfor.graphs.notation import LATEX, TEXT, Notation
from butfor.utils.misuse import Public

if TYPE_CHECKING:
    from butfor.results import Table


class Estimand(Public):
    """A formula for P(outcomes | do(targets), given) in the observational distribution. It prints as an equation.

    Attributes
    ----------
    outcomes, targets, given : tuple of str
        The variables of the question.
    latex : str
        The equation in LaTeX.

    Examples
    --------
    >>> bf.Graph("z -> {x, y}; x -> y").identify("y", do="x").formula
    'sum_{z} P(z) P(y | z, x)'
    """

    def __init__(
        self, graph: Diagram, outcomes: Sequence[str], targets: Sequence[str], given: Sequence[str], terms: Product
    ) -> None:
        self.outcomes, self.targets, self.given = tuple(outcomes), tuple(targets), tuple(given)
        self._graph, self._terms = graph, terms

    @property
    def arbitrary(self) -> OrderedSet[str]:
        """The variables that the formula mentions although, by the graph, their values make no difference."""
        return self._graph.in_order(free_in(self._terms).difference(self._asked))

    @property
    def variables(self) -> OrderedSet[str]:
        """All that must be measured to use the formula."""
        return self._graph.in_order(mentioned_in(self._terms).union(self._asked))

    @property
    def formula(self) -> str:
        """The right-hand side alone, as text."""
        return self._right_side(TEXT)

    @property
    def latex(self) -> str:
        return self._equation(LATEX)

    def evaluate(self, source: Any, *, at: Mapping[str, Any] | None = None, weights: str | None = None) -> Table:
        """The formula's value. An empty stratum that it depends on is an error.

        Parameters
        ----------
        source : Model or frame
            A model with exact tables, or a frame of finite columns, whose frequencies are taken as the distribution.
        at : mapping, optional
            Keeps only these values of the targets and the given variables.
        weights : str, optional
            A column that counts each row.

        Returns
        -------
        Table
            Its axes are the outcomes, then the targets and the given variables as conditions.

        Examples
        --------
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [6, 4, 3, 7]})
        >>> round(bf.Graph("x -> y").identify("y", do="x").evaluate(counts, weights="n")[1, 1], 3)
        0.7
        """
        from butfor.graphs.evaluation import evaluate
        from butfor.graphs.observed_distribution import observed_distribution

        distribution = observed_distribution(source, list(self.variables), weights, self._graph.position)
        return evaluate(
            self._terms, distribution, self.outcomes, self.targets, self.given, list(self.arbitrary), at or {}
        )

    def __repr__(self) -> str:
        return self._equation(TEXT)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex}$"

    @property
    def _asked(self) -> tuple[str, ...]:
        return self.outcomes + self.targets + self.given

    def _right_side(self, notation: Notation) -> str:
        text = notation.formula(self._terms, self._graph.position, [*self._asked, *self.arbitrary])
        return notation.for_any % (text, notation.names(self.arbitrary)) if self.arbitrary else text

    def _equation(self, notation: Notation) -> str:
        return f"{notation.question(self.outcomes, self.targets, self.given)} = {self._right_side(notation)}"
