"""A model's state: its SCM, built on first use, and the evidence and interventions applied to it so far."""

from __future__ import annotations

import html
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.inference.nested.model_source import ModelSource, is_tracing
from butfor.inference.posing.story import Done, Given, Scene, Story, Units, read_evidence
from butfor.modeling.worlds.expressions import Expr, read_step
from butfor.modeling.worlds.targets import targets
from butfor.utils.errors import ButforError
from butfor.utils.misuse import Public

if TYPE_CHECKING:
    from butfor.analysis.effects.contrasts import Contrast
    from butfor.inference.posing.query import Query


class ModelBase(Public):
    def __init__(self, source: ModelSource | SCM, story: Story = (), posterior: Posterior | None = None) -> None:
        self._source, self._story, self._posterior = source, story, posterior
        self._kept = source if isinstance(source, SCM) else None

    @property
    def _structure(self) -> SCM:
        """A bare function's is what calling it would now give. A derived model keeps the one that it was made with."""
        if self._kept is not None:
            return self._kept
        assert isinstance(self._source, ModelSource)
        structure = self._source.read()
        if self._story or self._posterior:
            self._kept = structure
        return structure

    def _derived(self, structure: SCM, story: Story, posterior: Posterior | None) -> Self:
        model = type(self)(self._source if isinstance(self._source, ModelSource) else structure, story, posterior)
        model._kept = structure
        return model

    def _followed(self) -> tuple[Any, ...]:
        """What a function that asks this model depends on through it."""
        is_bare = isinstance(self._source, ModelSource) and not self._story and not self._posterior
        return self._source.called if is_bare else ()  # type: ignore[union-attr]

    def _plain_scene(self) -> Scene:
        return Scene(self._structure, tuple(part for part in self._story if not isinstance(part, Units)))

    @property
    def _is_many(self) -> bool:
        """Whether a question has many rows, or many draws of the parameters."""
        return self._posterior is not None or any(isinstance(part, Units) for part in self._story)

    def _query(self) -> Query:
        """For reading a question's arguments. It is put to `_suited`."""
        from butfor.inference.posing.query import Query

        return Query(self._structure, self._story, self._posterior)

    @property
    def _is_confounded(self) -> bool:
        """Whether its graph has unobserved confounders, so that its regressions are not mechanisms."""
        return bool(self._structure.sketch and self._structure.sketch.bidirected)

    def _suited(
        self, asked: Iterable[Expr], by: Sequence[Expr] = (), query: Query | None = None, effect: Contrast | None = None
    ) -> Query:
        """What a question about these quantities is put to, if a model's graph and its table can answer it."""
        query, asked = query or self._query(), [*asked, *by]
        if self._is_confounded:
            from butfor.learning.confounding.model_variants import suited

            query = suited(query, asked)
        if self._structure.sketch:
            from butfor.analysis.effects.answerable import require_answerable
            from butfor.analysis.effects.populations import with_own_treatments

            require_answerable(query, asked, effect)
            query = with_own_treatments(query, asked, by)
        return query

    @staticmethod
    def _of_rows(ask: Callable[..., Any], query: Query, *arguments: Any) -> Any:
        """`ask(query, *arguments)`: now, or for a Dask frame when the answer is computed."""
        if not query.is_partitioned:
            return ask(query, *arguments)
        from butfor.inference.queries.lazy_rows import LazyRows

        return LazyRows(query, lambda own: ask(own, *arguments))

    def _of_one_unit(self, question: str) -> Story:
        if is_tracing() or self._posterior or not all(isinstance(part, Given | Done) for part in self._story):
            raise ButforError(
                f"`{question}` is not available after `fit` or `units`, or in the body of a model.",
                "Use `table` or `prob`, or fix the parameters of the unfitted model with `do`.",
            )
        return self._story

    def _refuse_in_body(self, question: str) -> None:
        if is_tracing():
            raise ButforError(f"A model cannot ask for `{question}` in its body.", "Ask for a `prob` instead.")

    def given(self, /, *events: Any, **observed: Any) -> Self:
        """Condition on evidence, which is seen in the current world.

        Parameters
        ----------
        *events : Expr, mapping or a list of them
            Events such as `x > 0`, mappings of variables to values, or `bf.likelihood(...)`.
        **observed
            Variables with their values.

        Returns
        -------
        Model
            If the evidence is impossible, its `evidence_probability` is 0 and other questions are refused.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> round(pill.given(cured=1).prob("taken"), 3)
        0.636
        """
        return self._told(read_evidence(events, observed))

    def do(self, /, *interventions: Any, **settings: Any) -> Self:
        """Intervene: the do-operator.

        Earlier evidence stays in the world where it was seen, so `given(...).do(...)` asks about a counterfactual.

        Parameters
        ----------
        *interventions
            Mappings of variables to values, `x.to(value)`, `bf.select(...).to(value)`, or events in time such as
            `bf.at(...)`.
        **settings
            Variables with their values. A value is a constant, a distribution to draw from, a `bf.mechanism`, or an
            expression, in which the target's own name means its previous mechanism.

        Returns
        -------
        Model
            Its current world is the one that the interventions make.

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     x = bf.sample("x", bf.Normal(0, 1))
        ...     bf.sample("y", bf.Normal(2 * x, 1))
        >>> round(line.given(x=1, y=2.5).do(x=3).mean("y"), 3)
        6.5
        """
        return self._told(Done(read_step(interventions, settings)))

    def units(self, frame: Any, /, *, impossible: Literal["raise", "nan"] = "raise") -> Self:
        """Condition on each row of a frame as a unit of its own. Answers gain a leading axis for the rows.

        Parameters
        ----------
        frame : frame, mapping or path
            A pandas, Polars, Arrow or Dask frame, a mapping of arrays, or a table file. Columns bind to variables by
            name, and a missing value is not evidence. A Dask frame is never collected: its answers are lazy.
        impossible : {"raise", "nan"}
            Whether a row that the model cannot produce is an error, or has NaN for an answer.

        Returns
        -------
        Model

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     x = bf.sample("x", bf.Normal(0, 1))
        ...     bf.sample("y", bf.Normal(2 * x, 1))
        >>> line.units({"x": [1.0, 2.0], "y": [2.5, 3.0]}).do(x=0).mean("y").value.round(3).tolist()
        [0.5, -1.0]
        """
        from butfor.inference.posing.column_binding import bind

        if impossible not in ("raise", "nan"):
            raise ButforError(f"impossible={impossible!r} is not known.", 'Use "raise" or "nan".')
        if any(isinstance(part, Units) for part in self._story):
            raise ButforError("This model already has its `units`.", "Join the frames, and give them once.")
        structure = self._structure
        if (dask := sys.modules.get("dask.dataframe")) and isinstance(frame, dask.DataFrame):
            from butfor.inference.posing.partitions import Partitioned

            told: Units = Partitioned(structure, frame, impossible == "nan")
        else:
            rows = bind(structure, frame, self._story)
            if self._posterior and any(structure[name].role == "define" for name in rows.columns):
                from butfor.learning.likelihood.fitted_rows import at_exact_limits

                rows = at_exact_limits(self._posterior, rows)
            told = Units(rows, impossible == "nan")
        return self._derived(structure, (*self._story, told), self._posterior)

    def _told(self, part: Given | Done) -> Self:
        # A misspelt name is reported on the line that has it.
        structure = self._structure
        if isinstance(part, Done):
            for intervention in part.step:
                targets(structure, intervention)
        else:
            for name in part.names:
                structure[name]
        return self._derived(structure, (*self._story, part), self._posterior)

    def __str__(self) -> str:
        return "\n".join([str(self._structure), *map(str, self._story)])

    def __repr__(self) -> str:
        return f"<model {'.'.join([self._source.name, *map(str, self._story)])}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"
