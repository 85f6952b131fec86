"""A model's methods for explanations, actual causes, root causes and counterfactual bounds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from butfor.api.model.arguments import Method, as_event
from butfor.api.model.queries import ModelQueries
from butfor.inference.nested.model_source import is_tracing
from butfor.inference.options import Options, whole_number
from butfor.modeling.worlds.expressions import Expr, as_quantity
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from butfor.analysis.actual_causes import ActualCauses
    from butfor.analysis.bounds import Bounds, Causation
    from butfor.analysis.explanations.explanation import Explanation
    from butfor.analysis.root_causes import Attribution
    from butfor.inference.posing.query import Query
    from butfor.results.per_row import EachRow


class ModelExplanations(ModelQueries):
    def explain(
        self,
        outcome: Any,
        /,
        suspects: Any,
        witnesses: Any = None,
        *,
        alternatives: Mapping[Any, Any] | None = None,
        include: float = 0.5,
        hold: float = 0.5,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Explanation | EachRow[Explanation]:
        """Score each set of suspects by the probability that it was both necessary and sufficient for an outcome.

        Parameters
        ----------
        outcome : Expr, str or mapping
            An event, as for `prob`. It is not added to the evidence: put it in `given` if it was seen.
        suspects : list, selector or mapping
            The variables that may be part of a cause, or a mapping of them to proposed values.
        witnesses : list or selector, optional
            The variables that may be held at their actual values. By default, those between the suspects and the
            outcome.
        alternatives : mapping, optional
            The values, distributions or expressions that suspects would have had instead. By default a finite suspect
            takes another state, and a continuous one an independent draw.
        include : float
            The probability that each suspect is in the cause.
        hold : float
            The probability that each witness is held.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Explanation
            After `units`, one for each row.

        Examples
        --------
        >>> @bf.model
        ... def barn():
        ...     lightning = bf.sample("lightning", bf.Bernoulli(0.1))
        ...     lantern = bf.sample("lantern", bf.Bernoulli(0.3))
        ...     bf.define("fire", lightning == 1 or lantern == 1)
        >>> why = barn.given(lightning=1, lantern=0).explain("fire", suspects=["lightning", "lantern"])
        >>> round(why.score("lightning"), 3), round(why.score("lantern"), 3)
        (1.0, 0.0)
        """
        from butfor.analysis.explanations.explanation import Explanation
        from butfor.analysis.explanations.inquiry import Inquiry
        from butfor.inference.queries.row_by_row import each_row

        if is_tracing():
            raise ButforError("A model cannot `explain` another in its body.", "Ask for a `prob` of counterfactuals.")
        options = Options.read(seed, method, samples, atol)
        query, event = self._query(), as_event(outcome, "explain")
        inquiry = Inquiry.read(query, event, suspects, witnesses, alternatives, include, hold)
        if self._is_confounded:
            query = self._suited(inquiry.supposed(event))

        def of_one_unit(unit: Query) -> Explanation:
            told = self._derived(self._structure, unit.story, self._posterior)
            return Explanation(replace(inquiry, query=unit), options, told.draw)

        return each_row(query, of_one_unit, f"Why {event}?", options) if query.units else of_one_unit(query)

    def attribute(
        self,
        outcome: Any,
        /,
        row: Any = None,
        *,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Attribution:
        """Root cause analysis: split how far one unit's outcome is from its usual value into Shapley values.

        The shares go to the exogenous noise of the outcome's ancestors, and to its own.

        Parameters
        ----------
        outcome : str, Expr or mapping
            A variable, an expression or an event.
        row : mapping, pandas row or frame of one row, optional
            The unit, which may have missing values. By default it is what has been `given`, or each row of `units`.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Attribution

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     x = bf.sample("x", bf.Normal(0, 1))
        ...     bf.sample("y", bf.Normal(2 * x, 1))
        >>> why = line.attribute("y", {"x": 3, "y": 7})
        >>> round(why["x"]), round(why["y"])
        (6, 1)
        """
        from butfor.analysis.root_causes import attribute

        if is_tracing():
            raise ButforError("A model cannot `attribute` in its body.", "Ask for `mean`s of counterfactuals.")
        expr = as_event(outcome, "attribute") if isinstance(outcome, Mapping) else as_quantity(outcome)
        query = self._query()
        if self._is_confounded:
            from butfor.learning.confounding.model_variants import suited_to_noises

            query = suited_to_noises(query, expr)
        return attribute(query, expr, row, Options.read(seed, method, samples, atol))

    def actual_causes(
        self,
        outcome: Any,
        /,
        suspects: str | Expr | Iterable[str | Expr] | None = None,
        witnesses: str | Expr | Iterable[str | Expr] | None = None,
        *,
        alternatives: Mapping[Any, Any] | None = None,
        budget: int = 20_000_000,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> ActualCauses | EachRow[ActualCauses]:
        """All actual causes of an event in the current world, by the modified Halpern-Pearl definition (Halpern, 2015).

        Parameters
        ----------
        outcome : Expr, str or mapping
            An event, as for `prob`. It is not added to the evidence.
        suspects, witnesses : str, Expr or a list of them, optional
            The variables that may be part of a cause, and those that may be held at their actual values. By default,
            all but parameters, paths through time and those that the outcome names.
        alternatives : mapping, optional
            The values to try for a suspect, in place of its other states. One that is not finite needs them.
        budget : int
            The most worlds to try. If it runs out, the answer's `complete` is false.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        ActualCauses
            After `units`, one for each row.

        Examples
        --------
        >>> @bf.model
        ... def barn():
        ...     lightning = bf.sample("lightning", bf.Bernoulli(0.1))
        ...     lantern = bf.sample("lantern", bf.Bernoulli(0.3))
        ...     bf.define("fire", lightning == 1 or lantern == 1)
        >>> [one.cause for one in barn.given(lightning=1, lantern=1).actual_causes("fire")]
        [{'lightning': 1, 'lantern': 1}]
        """
        from butfor.analysis.actual_causes import actual_causes

        query = self._with_mechanisms("actual_causes")
        event, options = as_event(outcome, "actual_causes"), Options.read(seed, method, samples, atol)
        most = whole_number("budget", budget, 1)
        return actual_causes(query, event, suspects, witnesses, alternatives, most, options)

    def bounds(
        self,
        quantity: Any,
        /,
        *,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Bounds | EachRow[Bounds]:
        """Bounds on a counterfactual mean or probability, over all couplings of the noise.

        No data can tell those couplings apart. The graph and each variable's conditional distribution stay as they are.

        Parameters
        ----------
        quantity : str, Expr or mapping
            A quantity, as for `mean`, or an event, as for `prob`.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Bounds
            After `units`, one for each row.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> low, high = pill.given(taken=1, cured=1).do(taken=0).bounds({"cured": 0})
        >>> round(low, 3), round(high, 3)
        (0.429, 0.857)
        """
        from butfor.analysis.bounds import bounds

        query = self._with_mechanisms("bounds")
        expr = as_event(quantity, "bounds") if isinstance(quantity, Mapping) else as_quantity(quantity)
        return bounds(query, expr, Options.read(seed, method, samples, atol))

    def causation(
        self,
        cause: str | Expr,
        outcome: Any,
        /,
        contrast: tuple[Any, Any] | None = None,
        *,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Causation | EachRow[Causation]:
        """The probabilities of causation, each with bounds: of necessity (PN), of sufficiency (PS) and of both (PNS).

        Parameters
        ----------
        cause : str or Expr
            A variable.
        outcome : Expr, str or mapping
            An event, as for `prob`.
        contrast : (without, with), optional
            The variable's value without the cause and with it. By default 0 and 1.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Causation
            After `units`, one for each row.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> round(pill.causation("taken", "cured").necessity.estimate, 3)
        0.429
        """
        from butfor.analysis.bounds import causation

        query = self._with_mechanisms("causation")
        event, options = as_event(outcome, "causation"), Options.read(seed, method, samples, atol)
        return causation(query, as_quantity(cause), event, contrast, options)

    def _with_mechanisms(self, question: str) -> Query:
        """What a question that rests on every variable's own mechanism is put to."""
        self._refuse_in_body(question)
        if self._is_confounded:
            raise ButforError(
                f"`{question}` needs each variable's mechanism, which unobserved confounders leave unknown.",
                "Ask for an `effect`, or write a model in which the confounders are variables.",
            )
        return self._query()
