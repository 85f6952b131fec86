"""A model's methods for means, probabilities, tables, draws and effects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from butfor.api.model.arguments import Method, as_event, as_quantities
from butfor.api.model.base import ModelBase
from butfor.core.time_axes import times_like
from butfor.inference.nested.model_source import ModelSource, is_tracing
from butfor.inference.options import Options, whole_number
from butfor.inference.posing.axes import MOST_SIDES, too_many_sides
from butfor.inference.posing.story import Units
from butfor.inference.queries import all_variables, single_world
from butfor.inference.queries.single_world import Plain
from butfor.modeling.worlds.expressions import Expr, Symbol, as_quantity, named
from butfor.results import Assignment, Draws, Estimate, Table
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from butfor.analysis.effects.contrasts import Contrast
    from butfor.analysis.effects.effect_result import Effect
    from butfor.inference.posing.query import Query
    from butfor.results.indexed import Indexed
    from butfor.results.rowwise import RowTable


class ModelQueries(ModelBase):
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
        """The expected value of a variable or an expression, in the current world and given the evidence.

        Parameters
        ----------
        quantity : str or Expr
            A string names a variable.
        seed : int
            The same seed gives the same answer.
        method : {"auto", "exact", "sample"}
            "auto" is exact where that is feasible, and otherwise uses Monte Carlo. "exact" refuses where it is not,
            and "sample" never tries.
        samples : int, optional
            How many samples to take, if it is sampled.
        atol : float, optional
            In place of `samples`: sample until the standard error is below this. With neither, the target is 1% of
            the quantity's standard deviation.

        Returns
        -------
        Estimate
            A fitted model's is averaged over the posterior. After `units` it has a leading axis for the rows.

        Examples
        --------
        >>> @bf.model
        ... def dice():
        ...     bf.define("total", bf.sample("a", bf.DiscreteUniform(1, 6)) + bf.sample("b", bf.DiscreteUniform(1, 6)))
        >>> dice.given(a=6).mean("total")
        mean(total) = 9.5  (exact)
        >>> round(dice.mean("total", method="sample", atol=0.05))
        7
        """
        return self._averaged("mean", Options.read(seed, method, samples, atol), as_quantity(quantity))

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
        """The probability of an event, in the current world and given the evidence.

        Parameters
        ----------
        event : Expr, str or mapping
            An event such as `x > 0`, the name of a 0/1 variable, or a mapping of variables to values.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> @bf.model
        ... def dice():
        ...     bf.define("total", bf.sample("a", bf.DiscreteUniform(1, 6)) + bf.sample("b", bf.DiscreteUniform(1, 6)))
        >>> round(dice.prob(bf.variable("total") > 9), 3), round(dice.prob({"a": 6, "b": 6}), 3)
        (0.167, 0.028)
        """
        event = as_event(event, "prob")
        return self._averaged("prob", Options.read(seed, method, samples, atol), event)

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
        """The joint distribution of finite quantities, or their conditional distribution.

        Parameters
        ----------
        *quantities : str or Expr
            One for each axis.
        by : str, Expr or a list of them
            The conditions, which are the last axes. One of probability zero has NaN cells.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Table
            After `units`, a table for each row.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> round(pill.table("taken", by="cured")[1, 1], 3)
        0.636
        """
        if not quantities:
            raise ButforError("`table` is given nothing to tabulate.", 'Name a variable: table("x").')
        options = Options.read(seed, method, samples, atol)
        exprs, conditions = as_quantities(quantities), as_quantities([by])
        if len(exprs) + len(conditions) > MOST_SIDES:
            raise too_many_sides(self._structure, [*exprs, *conditions])
        return self._ask("table", options, exprs, conditions)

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
        """Equally weighted draws from the joint distribution of some quantities, given the evidence.

        Parameters
        ----------
        count : int
            How many draws.
        *quantities : str, Expr or mapping
            By default, every variable. A mapping gives expressions their names.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Draws
            After `units`, each quantity has the shape (rows, count, ...).

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     x = bf.sample("x", bf.Normal(0, 1))
        ...     bf.sample("y", bf.Normal(2 * x, 1))
        >>> y = bf.variable("y")
        >>> draws = line.draw(100, y, {"gain": y.do(x=1) - y.do(x=0)})
        >>> draws["y"].shape, draws["gain"][:3].round(6).tolist()
        ((100,), [2.0, 2.0, 2.0])
        """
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
        from butfor.inference.queries.draws import draw

        return self._of_rows(draw, self._suited(columns.values()), count, columns, options)

    def simulate(
        self, frame: Any, count: int, /, *quantities: str | Expr | Mapping[str, str | Expr], seed: int = 0
    ) -> Draws:
        """Prior or posterior predictive data sets, each under one draw of the parameters.

        Parameters
        ----------
        frame : frame or mapping
            The rows. They keep their covariates, and all else is drawn afresh.
        count : int
            How many data sets.
        *quantities : str, Expr or mapping
            As for `draw`.
        seed : int
            As for `mean`.

        Returns
        -------
        Draws
            Each quantity has the shape (rows, count, ...). Its `plot(*variables, statistic=None, along=None)` is a
            predictive check against the frame's other columns.

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     bf.sample("y", bf.Normal(bf.parameter("slope", bf.Normal(0, 1)) * bf.covariate("x"), 1))
        >>> line.simulate({"x": [1.0, 2.0, 3.0]}, 50)["y"].shape
        (3, 50)
        """
        from butfor.inference.posing.simulation import design_rows

        if any(isinstance(part, Units) for part in self._story):
            raise ButforError("`simulate` takes its own rows.", "Leave out `units`, or `draw` from those units.")
        structure = self._structure
        story = (design_rows(structure, frame, self._story), *self._story)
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
        quantile: float | Iterable[float] | None = None,
        scale: Literal["difference", "ratio", "odds"] = "difference",
        among: Literal["treated", "overlap", "cutoff"] | None = None,
        mediation: Literal["natural", "interventional"] = "natural",
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Indexed:
        """The average treatment effect (ATE): how the outcome's mean changes when the treatment is moved.

        It is about the units that have been `given`. After `units`, each row has its own.

        Parameters
        ----------
        treatment : str or Expr
            The variable to intervene on.
        outcome : str or Expr
            A variable, an expression or an event.
        contrast : (from, to), optional
            By default 0 and 1. Each is a value or an expression, as in `(x, x + 1)`; `to` may be a list of doses.
        doses : iterable, optional
            In place of a contrast: the dose-response curve, which is the mean itself at each dose.
        by : str, Expr or a list of them
            Finite quantities, for the conditional average treatment effect (CATE) in each subgroup.
        through : str, Expr or a list of them
            Mediators. The mediation analysis has the parts "total", "direct" and "indirect".
        quantile : float or list of float, optional
            Compare the outcome's quantiles at these levels, in place of its means: the quantile treatment effect (QTE).
            After `units`, they are quantiles over the rows.
        scale : {"difference", "ratio", "odds"}
            How the two means are compared. For an event, "ratio" is the risk ratio and "odds" the odds ratio.
        among : {"treated", "overlap", "cutoff"}, optional
            In place of everyone: those who had the contrast's second value (ATT), the training rows that could have had
            either, or the units at the threshold that decides the treatment (regression discontinuity).
        mediation : {"natural", "interventional"}
            Whether a unit keeps the mediators that it would have had, or draws them from units like it. The
            interventional direct and indirect effects add up to a fourth part, "overall".
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Estimate
            Indexed by subgroup, dose or part, where there are any. A fitted model gives an `Effect`, which also has
            `.crude`, `.sensitivity` and `.overlap`.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> round(pill.effect("taken", "cured"), 3), round(pill.effect("taken", "cured", scale="ratio"), 3)
        (0.3, 1.75)
        """
        from butfor.analysis.effects import answerable, contrasts, estimators, quantile_effects

        if is_tracing():
            raise ButforError("A model cannot ask for an `effect` in its body.", "Ask for two `mean`s under `do`.")
        query, options = self._query(), Options.read(seed, method, samples, atol)
        comparison = contrasts.read(query, treatment, outcome, contrast, doses, through, scale, among, mediation)
        comparison = comparison if quantile is None else quantile_effects.read(query, comparison, quantile)
        groups = as_quantities([() if by is None else by])
        query = self._for_effect(comparison, groups)
        if query.is_partitioned and not groups and not comparison.is_ratio:  # it has an answer for each row
            return self._of_rows(estimators.effect, query, comparison, groups, options)
        answer = estimators.effect(query, comparison, groups, options)
        if not query.posterior or query.is_partitioned:
            return answer
        from butfor.analysis.effects.effect_result import Effect, EffectQuestion

        answer = answerable.without_unsupported(answer, query, comparison, groups)
        return Effect(answer, EffectQuestion(query, comparison, tuple(groups), options))

    def _for_effect(self, comparison: Contrast, by: list[Expr]) -> Query:
        from butfor.analysis.effects.populations import narrowed

        query = narrowed(self._query(), comparison)
        # A cutoff reads the rows alone, and no confounder matters that is the same on both sides of it.
        return query if comparison.among == "cutoff" else self._suited(comparison.sides(), by, query, comparison)

    def _breakdown(
        self, treatment: str, outcome: Expr, contrast: tuple[Any, Any], splits: list[Expr], seed: int, among: str | None
    ) -> tuple[Effect, Indexed, list[Effect]]:
        """For a fitted model: an effect, the two means that it compares, and the effect by each split."""
        from butfor.analysis.effects import answerable, contrasts, discontinuity, treatment_effects
        from butfor.analysis.effects.effect_result import Effect, EffectQuestion

        query, options = self._query(), Options.read(seed, "auto", None, None)
        comparison = contrasts.read(query, treatment, outcome, contrast, among=among)
        query = self._for_effect(comparison, splits)
        if discontinuity.accepts(query, comparison):
            whole, *parts = (discontinuity.effect(query, comparison, by, options) for by in [(), *zip(splits)])
            ends = discontinuity.means(query, comparison, options)
        else:
            whole, ends, *parts = treatment_effects.breakdown(query, comparison, splits, options)
        parts = [
            answerable.without_unsupported(one, query, comparison, [by]) for one, by in zip(parts, splits, strict=True)
        ]
        questions = [EffectQuestion(query, comparison, by, options) for by in [(), *((expr,) for expr in splits)]]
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
        """The marginal distribution of each of several finite quantities.

        Parameters
        ----------
        *quantities : str or Expr
            By default, each finite scalar variable that all units have.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        dict of Table
            By name.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> {name: round(table[1], 3) for name, table in pill.marginals().items()}
        {'taken': 0.5, 'cured': 0.55}
        """
        self._refuse_in_body("marginals")
        options = Options.read(seed, method, samples, atol)
        trained_on = self._posterior.observed if self._posterior else None
        exprs = as_quantities(quantities) or all_variables.finite_variables(self._structure, trained_on or ())
        singly: Callable[..., Any] = functools.partial(self.table, seed=seed, method=method, samples=samples, atol=atol)
        if self._is_many:
            return {str(expr): singly(expr) for expr in exprs}
        found = all_variables.marginals(self._structure, self._story, exprs, options, singly)
        return dict(zip(map(str, exprs), found, strict=True))

    def most_probable(self, /, *quantities: str | Expr) -> Assignment:
        """The most probable explanation (MPE): the likeliest joint states of finite variables, given the evidence.

        It is always exact, and is not available after `fit` or `units`.

        Parameters
        ----------
        *quantities : str or Expr
            By default, all variables. The rest are summed out, which gives the marginal MAP. The state of a hidden
            Markov model gives its whole path, by the Viterbi algorithm.

        Returns
        -------
        Assignment

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> dict(pill.given(cured=0).most_probable())
        {'taken': 0, 'cured': 0}
        """
        story = self._of_one_unit("most_probable")
        return all_variables.most_probable(
            self._structure, story, as_quantities(quantities or self._structure.variables)
        )

    def evidence_probability(
        self,
        *,
        log: bool = False,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Estimate:
        """The probability of all that has been `given`: its marginal likelihood.

        Evidence that pins a continuous variable to one value has a density, which only `log=True` gives. Covariates
        are taken as given. After `fit` it is the mean over the posterior, and after `units` each row has its own.

        Parameters
        ----------
        log : bool
            Give its natural logarithm, which does not underflow, or that of its density.
        seed, method, samples, atol : optional
            As for `mean`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> round(pill.given(taken=1, cured=1).evidence_probability(), 3)
        0.35
        """
        self._refuse_in_body("evidence_probability")
        options = Options.read(seed, method, samples, atol)
        if (
            not self._is_many
            and (found := all_variables.evidence(self._structure, self._story, options, log)) is not None
        ):
            return found
        from butfor.inference.queries.evidence import evidence

        return evidence(self._query(), options, log)

    def _averaged(self, kind: str, options: Options, quantity: Expr) -> Any:
        found = self._ask(kind, options, [quantity])
        if isinstance(found, Estimate) and (shape := found.shape[len(getattr(found, "axes", ())) :]):
            found.times = times_like(self._structure, named([quantity]), shape)
        return found

    def _ask(self, kind: str, options: Options, quantities: list[Expr], by: Sequence[Expr] = ()) -> Any:
        """`kind` is "mean", "prob" or "table"."""
        if is_tracing():
            from butfor.inference.nested.nested_answers import ask

            if self._is_many or options.method == "sample":
                raise ButforError(
                    "A question inside a model is exact, so it cannot be sampled, or put to a fitted model or `units`.",
                    "Ask it outside the model, or pass the parameters' values with `do`.",
                )
            return ask(self._structure, self._story, kind, quantities, list(by))
        arguments = (quantities, by) if kind == "table" else quantities
        if not self._is_many:
            found = single_world.attempt(self._structure, self._story, options, getattr(Plain, kind), *arguments)
            if found is None and options.method != "sample" and isinstance(self._source, ModelSource):
                from butfor.inference.queries import repeated_series, repeats

                found = repeats.attempt(self._structure, self._story, kind, quantities, list(by))
                if found is None and kind != "table" and not self._structure.is_discretised:  # each finds its step
                    found = repeated_series.attempt(self._structure, self._story, kind, quantities[0])
            if found is not None:
                return found
        from butfor.inference.queries import cell_means, means, tables

        query = self._suited(quantities, by)
        if query.is_partitioned and kind == "table":
            cell_means.axes_of(query, [*quantities, *by], options)  # it refuses those that partitions might differ in
        return self._of_rows(getattr(tables if kind == "table" else means, kind), query, *arguments, options)
