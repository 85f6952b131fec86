"""Questions of what to expect: means, probabilities, tables, draws and effects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from butfor.answers import Assignment, Draws, Estimate, Table
from butfor.errors import ButforError
from butfor.models.arguments import Method, as_event, as_quantities
from butfor.models.telling import Telling
from butfor.nesting.sources import Source, is_tracing
from butfor.questions import draws, means, overall, plain, tables
from butfor.questions.choosing import Options, whole_number
from butfor.questions.plain import Answer, Plain
from butfor.questions.story import Units
from butfor.worlds.expressions import Expr, Symbol, as_quantity

if TYPE_CHECKING:
    from butfor.answers.indexed import Indexed
    from butfor.answers.rowwise import RowTable
    from butfor.checking.effects import Effect


class Asking(Telling):
    def mean(
        self,
        quantity: str | Expr,
        /,
        *,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Estimate:
        """The expected value of a variable or an expression.

        It is exact where that is feasible. Otherwise it is sampled, with `samples` draws or until its standard error
        is below `atol`, and by default to 1% of the quantity's standard deviation.
        """
        options = Options.read(seed, method, samples, atol)
        if is_tracing():
            return self._nested("mean", options, [as_quantity(quantity)])
        expr = as_quantity(quantity)
        if self._is_many:
            from butfor.rows.means import mean

            return self._of_many(mean, self._suited([expr]), expr, options)
        found = self._plainly(options, Plain.mean, expr)
        found = self._as_before("mean", options, [expr]) if found is None else found
        return means.mean(self._scene(), expr, options) if found is None else found

    def prob(
        self,
        event: Any,
        /,
        *,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Estimate:
        """The probability of an event, or of a mapping of variables to values. The options are those of `mean`."""
        event = as_event(event, "prob")
        options = Options.read(seed, method, samples, atol)
        if is_tracing():
            return self._nested("prob", options, [event])
        if self._is_many:
            from butfor.rows.means import prob

            return self._of_many(prob, self._suited([event]), event, options)
        found = self._plainly(options, Plain.prob, event)
        found = self._as_before("prob", options, [event]) if found is None else found
        return means.prob(self._scene(), event, options) if found is None else found

    def table(
        self,
        /,
        *quantities: str | Expr,
        by: str | Expr | Iterable[str | Expr] = (),
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Table | RowTable:
        """The joint law of finite quantities, conditional on those in `by`. The options are those of `mean`."""
        if not quantities:
            raise ButforError("`table` is given nothing to tabulate.", 'Name a variable: table("x").')
        options = Options.read(seed, method, samples, atol)
        exprs, conditions = as_quantities(quantities), as_quantities([by])
        if len(exprs) + len(conditions) > tables.MOST_SIDES:
            raise tables.too_many_sides(self._structure, [*exprs, *conditions])
        if is_tracing():
            return self._nested("table", options, exprs, conditions)
        if self._is_many:
            from butfor.rows.tables import axes_of, table

            if (subject := self._suited([*exprs, *conditions])).is_partitioned:
                axes_of(subject, [*exprs, *conditions], options)  # it refuses those that partitions might differ in
            return self._of_many(table, subject, exprs, conditions, options)
        found = self._plainly(options, Plain.table, exprs, conditions)
        found = self._as_before("table", options, exprs, conditions) if found is None else found
        return tables.table(self._scene(), exprs, conditions, options) if found is None else found

    def draw(
        self,
        count: int,
        /,
        *quantities: str | Expr | Mapping[str, str | Expr],
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Draws:
        """Equally weighted draws of the quantities, or of every variable. A mapping gives expressions their names."""
        if is_tracing():
            raise ButforError("A model cannot `draw` from another in its body.", "Sample a bf.Choice of its `table`.")
        columns: dict[str, Expr] = {}
        everything = self._structure.sketch.position if self._is_confounded else self._structure.variables
        for item in quantities or everything:
            pairs = item.items() if isinstance(item, Mapping) else [(str(expr), expr) for expr in as_quantities([item])]
            for name, quantity in pairs:
                if not isinstance(name, str):
                    raise ButforError(f"{name!r} cannot name a column.", "Give the name as text.")
                expr = as_quantity(quantity)
                if name in columns and not (isinstance(expr, Symbol) and str(columns[name]) == str(expr)):
                    raise ButforError(f"Two columns are called {name!r}.", 'Name them: draw(n, {"a": ..., "b": ...}).')
                columns[name] = expr
        options = Options.read(seed, method, samples, atol)
        count = whole_number("the number of draws", count, 1)
        if self._is_many:
            from butfor.rows.draws import draw

            return self._of_many(draw, self._suited(columns.values()), count, columns, options)
        return draws.draw(self._scene(), count, columns, options)

    def simulate(
        self, frame: Any, count: int, /, *quantities: str | Expr | Mapping[str, str | Expr], seed: int = 0
    ) -> Draws:
        """Whole data sets like a frame, each under one draw of the parameters from their prior or posterior.

        The rows keep their covariates, and all else is drawn afresh. Each quantity has the shape (rows, count, ...).
        """
        from butfor.rows.simulation import design_rows

        if any(isinstance(part, Units) for part in self._story):
            raise ButforError("`simulate` takes its own rows.", "Leave out `units`, or `draw` from those units.")
        structure = self._structure
        story = (Units(design_rows(structure, frame)), *self._story)
        return self._derived(structure, story, self._posterior).draw(count, *quantities, seed=seed)

    def effect(
        self,
        treatment: str | Expr,
        outcome: str | Expr,
        /,
        contrast: tuple[Any, Any] | None = None,
        *,
        doses: Iterable[Any] | None = None,
        by: str | Expr | Iterable[str | Expr] = (),
        through: str | Expr | Iterable[str | Expr] = (),
        scale: Literal["difference", "ratio"] = "difference",
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Indexed:
        """How the outcome's mean changes when the treatment is moved along `contrast=(from, to)`, by default 0 to 1.

        `to` may be a range of doses, and `doses=` gives the mean itself at each. `by` splits the units into subgroups,
        and `through` splits the effect into its total, natural direct and natural indirect parts. For the effect on
        the treated, ask `given(treated=1)`. The other options are those of `mean`.

        A fitted model's answer also has `.crude`, `.sensitivity` and `.overlap`.
        """
        from butfor.rows import comparisons, effects

        if is_tracing():
            raise ButforError("A model cannot ask for an `effect` in its body.", "Ask for two `mean`s under `do`.")
        subject, options = self._subject(), Options.read(seed, method, samples, atol)
        comparison = comparisons.read(subject, treatment, outcome, contrast, doses, through, scale)
        groups = as_quantities([by])
        subject = self._suited([*comparison.sides(), *groups]) if self._is_confounded else subject
        if subject.is_partitioned and not groups and not comparison.is_ratio:  # it has an answer for each row
            return self._of_many(effects.effect, subject, comparison, groups, options)
        answer = effects.effect(subject, comparison, groups, options)
        if not subject.posterior or subject.is_partitioned:
            return answer
        from butfor.checking.effects import Effect, Question

        return Effect(answer, Question(subject, comparison, tuple(groups), options))

    def _breakdown(
        self, treatment: str, outcome: Expr, contrast: tuple[Any, Any], splits: list[Expr], seed: int
    ) -> tuple[Effect, Indexed, list[Effect]]:
        """For a fitted model: an effect, the two means that it compares, and the effect by each split."""
        from butfor.checking.effects import Effect, Question
        from butfor.rows import comparisons, effects

        subject, options = self._subject(), Options.read(seed, "auto", None, None)
        comparison = comparisons.read(subject, treatment, outcome, contrast, None, (), "difference")
        subject = self._suited([*comparison.sides(), *splits]) if self._is_confounded else subject
        whole, ends, *parts = effects.breakdown(subject, comparison, splits, options)
        questions = [Question(subject, comparison, by, options) for by in [(), *((expr,) for expr in splits)]]
        effect, *subgroups = map(Effect, [whole, *parts], questions)
        return effect, ends, subgroups

    def marginals(
        self,
        /,
        *quantities: str | Expr,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> dict[str, Table | RowTable]:
        """A table for each quantity, or for each finite variable that all units have. Options are those of `mean`."""
        self._refuse_in_body("marginals")
        options = Options.read(seed, method, samples, atol)
        trained_on = self._posterior.observed if self._posterior else None
        exprs = as_quantities(quantities) or overall.finite_variables(self._structure, trained_on or ())
        singly: Callable[..., Any] = functools.partial(self.table, seed=seed, method=method, samples=samples, atol=atol)
        if self._is_many:
            return {str(expr): singly(expr) for expr in exprs}
        found = overall.marginals(self._structure, self._story, exprs, options, singly)
        return dict(zip(map(str, exprs), found, strict=True))

    def most_probable(self, /, *quantities: str | Expr) -> Assignment:
        """The likeliest states of all variables together, or of these quantities with the rest summed out."""
        story = self._of_one_unit("most_probable")
        return overall.most_probable(self._structure, story, as_quantities(quantities or self._structure.variables))

    def evidence_probability(
        self,
        *,
        log: bool = False,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Estimate:
        """The probability of all that has been `given`, or its natural log. The other options are those of `mean`."""
        story = self._of_one_unit("evidence_probability")
        return overall.evidence(self._structure, story, Options.read(seed, method, samples, atol), log)

    def _plainly(self, options: Options, ask: Callable[..., Answer], *arguments: Any) -> Answer | None:
        """The answer from the variables' own tables, if they are enough."""
        return None if self._is_many else plain.attempt(self._structure, self._story, options, ask, *arguments)

    def _as_before(self, kind: str, options: Options, quantities: list[Expr], by: Iterable[Expr] = ()) -> Any:
        """The exact answer of a question that has been asked with other numbers, or None."""
        if options.method == "sample" or not isinstance(self._source, Source):  # a network has no such numbers
            return None
        from butfor.nesting.keeping import attempt

        return attempt(self._structure, self._story, kind, quantities, list(by))

    def _nested(self, kind: str, options: Options, quantities: list[Expr], by: Iterable[Expr] = ()) -> Any:
        """A question asked in the body of another model."""
        from butfor.nesting.asking import ask

        if self._is_many or options.method == "sample":
            raise ButforError(
                "A question inside a model is exact, so it cannot be sampled, or put to a fitted model or `units`.",
                "Ask it outside the model, or pass the parameters' values with `do`.",
            )
        return ask(self._structure, self._story, kind, quantities, list(by))
