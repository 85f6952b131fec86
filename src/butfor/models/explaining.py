"""Questions of why, and of how much an answer rests on the coupling of noise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from butfor.errors import ButforError
from butfor.models.arguments import Method, as_event
from butfor.models.asking import Asking
from butfor.nesting.sources import is_tracing
from butfor.questions.choosing import Options, whole_number
from butfor.worlds.expressions import Expr, as_quantity

if TYPE_CHECKING:
    from butfor.answers.each import EachRow
    from butfor.attribution import Attribution
    from butfor.bounds import Bounds, Causation
    from butfor.causes import ActualCauses
    from butfor.explaining.explanation import Explanation
    from butfor.rows.subject import Subject


class Explaining(Asking):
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
        """Score each set of suspects by the chance that it was both necessary and sufficient for the outcome.

        `suspects` are variables, or a mapping of them to proposed values. Each is in the cause with probability
        `include`, and each witness is held at its actual value with probability `hold`. Witnesses default to the
        variables between the suspects and the outcome. `alternatives` maps suspects to the values or laws that they
        would have had instead. The other options are those of `mean`.
        """
        from butfor.explaining.explanation import Explanation
        from butfor.explaining.inquiry import Inquiry
        from butfor.rows.apart import each_row

        if is_tracing():
            raise ButforError("A model cannot `explain` another in its body.", "Ask for a `prob` of counterfactuals.")
        options = Options.read(seed, method, samples, atol)
        subject, event = self._subject(), as_event(outcome, "explain")
        inquiry = Inquiry.read(subject, event, suspects, witnesses, alternatives, include, hold)
        if self._is_confounded:
            subject = self._suited(inquiry.supposed(event))

        def of_one_unit(unit: Subject) -> Explanation:
            told = self._derived(self._structure, unit.story, self._posterior)
            return Explanation(replace(inquiry, subject=unit), options, told.draw)

        return each_row(subject, of_one_unit, f"Why {event}?", options) if subject.units else of_one_unit(subject)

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
        """Split how far one unit's outcome is from its usual value among the noises of its ancestors and its own.

        The shares are Shapley values. The unit is the `row` (a mapping, a pandas row or a frame of one row), what has
        been `given`, or each row of `units`. The options are those of `mean`.
        """
        from butfor.attribution import attribute

        if is_tracing():
            raise ButforError("A model cannot `attribute` in its body.", "Ask for `mean`s of counterfactuals.")
        expr = as_event(outcome, "attribute") if isinstance(outcome, Mapping) else as_quantity(outcome)
        subject = self._subject()
        if self._is_confounded:
            from butfor.confounding.suiting import suited_to_noises

            subject = suited_to_noises(subject, expr)
        return attribute(subject, expr, row, Options.read(seed, method, samples, atol))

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
        """All minimal causes of an event in the current world, by Halpern's modified definition.

        Every variable that the outcome does not name is a suspect and a witness, unless they are listed. A suspect
        takes each of its other states, or the values in `alternatives`. At most `budget` worlds are tried.
        """
        from butfor.causes import actual_causes

        subject = self._with_mechanisms("actual_causes")
        event, options = as_event(outcome, "actual_causes"), Options.read(seed, method, samples, atol)
        most = whole_number("budget", budget, 1)
        return actual_causes(subject, event, suspects, witnesses, alternatives, most, options)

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
        """The range of a mean or a probability over all couplings of the noise, which no data can tell apart."""
        from butfor.bounds import bounds

        subject = self._with_mechanisms("bounds")
        expr = as_event(quantity, "bounds") if isinstance(quantity, Mapping) else as_quantity(quantity)
        return bounds(subject, expr, Options.read(seed, method, samples, atol))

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
        """The probabilities that a cause is necessary for an event, sufficient for it, and both, each with bounds.

        `contrast` is the variable's value without the cause and with it, unless those are 0 and 1.
        """
        from butfor.bounds import causation

        subject = self._with_mechanisms("causation")
        event, options = as_event(outcome, "causation"), Options.read(seed, method, samples, atol)
        return causation(subject, as_quantity(cause), event, contrast, options)

    def _with_mechanisms(self, question: str) -> Subject:
        """What a question that rests on every variable's own mechanism is put to."""
        self._refuse_in_body(question)
        if self._is_confounded:
            raise ButforError(
                f"`{question}` needs each variable's mechanism, which a graph with hidden causes does not give.",
                "Ask for an `effect`, or write a model in which the hidden causes are variables.",
            )
        return self._subject()
