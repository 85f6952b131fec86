"""The model that users hold: a structure, read when it is first needed, and the story told of it so far."""

from __future__ import annotations

import functools
import html
import inspect
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal

from butfor.answers import Assignment, Draws, Estimate, Summary, Table
from butfor.errors import ButforError
from butfor.posterior import Posterior
from butfor.questions import draws, means, overall, plain, tables
from butfor.questions.choosing import Options, whole_number
from butfor.questions.plain import Answer, Plain
from butfor.questions.story import Done, Given, Scene, Story, Units, read_evidence
from butfor.sources import Source, is_tracing
from butfor.structure import Labels, Structure
from butfor.worlds.expressions import Expr, Symbol, as_quantity, read_step, throughout
from butfor.worlds.targets import targets

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from butfor.answers.indexed import Indexed
    from butfor.answers.rowwise import RowTable
    from butfor.bounds import Bounds, Causation
    from butfor.causes import ActualCauses
    from butfor.explaining.explanation import Explanation
    from butfor.graphs import Graph
    from butfor.rows.subject import Subject

Method = Literal["auto", "exact", "sample"]


class Model:
    """A causal model of one unit, with the evidence and interventions told of it so far. It never changes."""

    def __init__(self, source: Source | Structure, story: Story = (), posterior: Posterior | None = None) -> None:
        self._source, self._story, self._posterior = source, story, posterior

    @property
    def _structure(self) -> Structure:
        return self._source if isinstance(self._source, Structure) else self._source.read()

    def _scene(self) -> Scene:
        """The scene of one unit whose laws are known."""
        if self._posterior:
            raise ButforError(
                "This question cannot be put to a fitted model, whose parameters are uncertain.",
                "Put it to the unfitted model, with the parameters fixed by `do` before any `given`.",
            )
        return Scene(self._structure, self._story)

    @property
    def _is_many(self) -> bool:
        """Whether a question has many rows, or many draws of the parameters."""
        return self._posterior is not None or any(isinstance(part, Units) for part in self._story)

    def _subject(self) -> Subject:
        from butfor.rows.subject import Subject

        return Subject(self._structure, self._story, self._posterior)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Model:
        """The model that its function gives for these arguments."""
        if isinstance(self._source, Structure):
            raise ButforError(f"The model {self._source.name!r} has no function to call.", "Ask it a question instead.")
        if self._posterior and (args or kwargs):
            raise ButforError("A fitted model cannot take other arguments.", "Give them first, and then `fit`.")
        source = self._source
        if not is_tracing():
            return Model(source.configured(args, kwargs), self._story, self._posterior)
        from butfor.nesting.asking import configure

        def make(args: tuple[Any, ...], kwargs: dict[str, Any], holes: dict[str, Any]) -> Model:
            filling = (Done(read_step((holes,), {})),) if holes else ()
            return Model(source.configured(args, kwargs), (*filling, *self._story), self._posterior)

        return configure(make, args, kwargs, f"<given {len(self._story)}")

    def _plainly(self, options: Options, ask: Callable[..., Answer], *arguments: Any) -> Answer | None:
        """The answer from the variables' own tables, if they are enough."""
        return None if self._is_many else plain.attempt(self._structure, self._story, options, ask, *arguments)

    def __set_name__(self, owner: type, name: str) -> None:
        function = getattr(self._source, "function", None)
        if inspect.isfunction(function) and list(inspect.signature(function).parameters)[:1] == ["self"]:
            setattr(owner, name, _Method(function, self))

    def _nested(self, kind: str, options: Options, quantities: list[Expr], by: Iterable[Expr] = ()) -> Any:
        """A question asked in the body of another model."""
        from butfor.nesting.asking import ask

        if self._is_many or options.method == "sample":
            raise ButforError(
                "A question inside a model is exact, so it cannot be sampled, or put to a fitted model or `units`.",
                "Ask it outside the model, or pass the parameters' values with `do`.",
            )
        return ask(self._structure, self._story, kind, quantities, list(by))

    @property
    def function(self) -> Callable[..., Any]:
        """The plain function. Call it inside another model, under `bf.scope`, to include its variables."""
        if isinstance(self._source, Structure) or self._story or self._posterior:
            raise ButforError("Only a model of a function, with no `fit`, `given` or `do`, can be included in another.")
        return functools.partial(self._source.function, *self._source.args, **self._source.kwargs)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of all variables, causes first."""
        return tuple(self._structure.variables)

    def states(self, name: str | Expr) -> Labels | None:
        """The states of a finite variable; None for any other."""
        return self._structure.states(str(name))

    @property
    def graph(self) -> Graph:
        """Each variable's true parents in the current world. Parameters are not nodes.

        A fitted model's graph hides the variables that had no column.
        """
        from butfor.questions.graph import graph, observed_graph

        observed = self._posterior.observed if self._posterior else None
        return graph(self._plain_scene()) if observed is None else observed_graph(self._plain_scene(), observed)

    def _plain_scene(self) -> Scene:
        return Scene(self._structure, tuple(part for part in self._story if not isinstance(part, Units)))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the graph of one unit in a box, with the parameters that all units share outside it."""
        from butfor.graphs.plates import draw_plate
        from butfor.questions.graph import parameter_readers, with_hidden

        scene, rows = self._plain_scene(), self._posterior.rows if self._posterior else None
        observed = self._posterior.observed if self._posterior else None
        caption = f"{rows.count:,} unit{'s' * (rows.count > 1)}" if rows else "each unit"
        return draw_plate(with_hidden(scene, observed or self.variables), parameter_readers(scene), caption, path)

    def fit(
        self,
        data: Any,
        /,
        *,
        intervened: Any = None,
        experiments: Sequence[tuple[Any, Any]] = (),
        chains: int = 4,
        draws: int = 1000,
        seed: int = 0,
    ) -> Model:
        """The model with its parameters learned from rows of data, which were gathered in its current world.

        `intervened` names columns that were set from outside, or maps them to the rows in which they were.
        `experiments` pairs further frames with the interventions that they were gathered under. Each of the `chains`
        keeps `draws` draws. A fit that cannot be made to converge raises `NotConverged`.
        """
        from butfor.fitting.entry import fit

        if self._posterior:
            raise ButforError("This model is already fitted.", "Fit the original model to all the rows together.")
        posterior = fit(self._structure, self._story, data, intervened, experiments, chains, draws, seed)
        return Model(self._source, self._story, posterior)

    def with_posterior(self, posterior: Any, /, data: Any = None) -> Model:
        """The model with these draws of its parameters: a DataTree, a netCDF file or a mapping of arrays.

        `data` are the rows from which questions draw covariates. A tree made by `to_arviz` has its own.
        """
        from butfor.fitting.entry import adopt

        return Model(self._source, self._story, adopt(self._structure, self._story, posterior, data))

    def summary(self, level: float = 0.95) -> Summary:
        """Each fitted parameter's mean, central interval and diagnostics, with what the fit made of the data."""
        from butfor.fitting.reports import summary

        return summary(self._structure, self._fitted("summary"), level)

    def to_arviz(self, *, log_likelihood: bool | None = None) -> xr.DataTree:
        """The fit as a tree for ArviZ. It has each row's log likelihood, by default unless that would be huge."""
        from butfor.fitting.trees import to_tree

        return to_tree(self._structure, self._fitted("to_arviz"), log_likelihood)

    def _fitted(self, verb: str) -> Posterior:
        if not self._posterior:
            raise ButforError(f"`{verb}` needs a fitted model.", "Call it on the model that `fit` returns.")
        return self._posterior

    def given(self, /, *events: Any, **observed: Any) -> Model:
        """The model having seen these things in its current world."""
        return self._told(read_evidence(events, observed))

    def do(self, /, *interventions: Any, **settings: Any) -> Model:
        """The model in the world that these interventions make. Earlier evidence stays where it was seen."""
        return self._told(Done(read_step(interventions, settings)))

    def units(self, frame: Any, /, *, impossible: Literal["raise", "nan"] = "raise") -> Model:
        """The model having seen each row of a frame as a unit of its own. Answers gain a leading axis for the rows.

        Columns bind to variables by name, and an empty cell is not seen. A row that the model cannot produce is an
        error, unless `impossible="nan"` asks for NaN there.
        """
        from butfor.rows.binding import bind

        if impossible not in ("raise", "nan"):
            raise ButforError(f"impossible={impossible!r} is not known.", 'Use "raise" or "nan".')
        if any(isinstance(part, Units) for part in self._story):
            raise ButforError("This model already has its `units`.", "Join the frames, and give them once.")
        told = Units(bind(self._structure, frame), impossible == "nan")
        return Model(self._source, (*self._story, told), self._posterior)

    def _told(self, part: Given | Done) -> Model:
        # A misspelt name is reported on the line that has it.
        structure = self._structure
        if isinstance(part, Done):
            for intervention in part.step:
                targets(structure, intervention)
        else:
            for name in part.names:
                structure[name]
        return Model(self._source, (*self._story, part), self._posterior)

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

            return mean(self._subject(), expr, options)
        found = self._plainly(options, Plain.mean, expr)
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
        event = _event(event, "prob")
        options = Options.read(seed, method, samples, atol)
        if is_tracing():
            return self._nested("prob", options, [event])
        if self._is_many:
            from butfor.rows.means import prob

            return prob(self._subject(), event, options)
        found = self._plainly(options, Plain.prob, event)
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
        exprs, conditions = _quantities(quantities), _quantities([by])
        if is_tracing():
            return self._nested("table", options, exprs, conditions)
        if self._is_many:
            from butfor.rows.tables import table

            return table(self._subject(), exprs, conditions, options)
        found = self._plainly(options, Plain.table, exprs, conditions)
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
        for item in quantities or self.variables:
            pairs = item.items() if isinstance(item, Mapping) else [(str(expr), expr) for expr in _quantities([item])]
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

            return draw(self._subject(), count, columns, options)
        return draws.draw(self._scene(), count, columns, options)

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
        """
        from butfor.rows import comparisons, effects

        if is_tracing():
            raise ButforError("A model cannot ask for an `effect` in its body.", "Ask for two `mean`s under `do`.")
        subject, options = self._subject(), Options.read(seed, method, samples, atol)
        comparison = comparisons.read(subject, treatment, outcome, contrast, doses, through, scale)
        return effects.effect(subject, comparison, _quantities([by]), options)

    def marginals(
        self,
        /,
        *quantities: str | Expr,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> dict[str, Table]:
        """A table for each quantity, or for each finite variable that all units have. Options are those of `mean`."""
        options, story = Options.read(seed, method, samples, atol), self._of_one_unit("marginals")
        exprs = _quantities(quantities) or overall.finite_variables(self._structure)
        singly: Callable[..., Any] = functools.partial(self.table, seed=seed, method=method, samples=samples, atol=atol)
        found = overall.marginals(self._structure, story, exprs, options, singly)
        return dict(zip(map(str, exprs), found, strict=True))

    def most_probable(self, /, *quantities: str | Expr) -> Assignment:
        """The likeliest states of all variables together, or of these quantities with the rest summed out."""
        story = self._of_one_unit("most_probable")
        return overall.most_probable(self._structure, story, _quantities(quantities or self.variables))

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the current world of a finite model as BIF or XMLBIF, as the suffix says."""
        from butfor.networks import write_network
        from butfor.questions.saving import nodes

        write_network(nodes(Scene(self._structure, self._of_one_unit("save"))), path)

    def _of_one_unit(self, question: str) -> Story:
        if is_tracing() or self._posterior or not all(isinstance(part, Given | Done) for part in self._story):
            raise ButforError(
                f"`{question}` is not available after `fit` or `units`, or in the body of a model.",
                "Use `table` or `prob`, or fix the parameters of the unfitted model with `do`.",
            )
        return self._story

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
    ) -> Explanation:
        """Score each set of suspects by the chance that it was both necessary and sufficient for the outcome.

        `suspects` are variables, or a mapping of them to proposed values. Each is in the cause with probability
        `include`, and each witness is held at its actual value with probability `hold`. Witnesses default to the
        variables between the suspects and the outcome. `alternatives` maps suspects to the values or laws that they
        would have had instead. The other options are those of `mean`.
        """
        from butfor.explaining.explanation import Explanation
        from butfor.explaining.inquiry import Inquiry

        if is_tracing():
            raise ButforError("A model cannot `explain` another in its body.", "Ask for a `prob` of counterfactuals.")
        options = Options.read(seed, method, samples, atol)
        subject, event = self._subject(), _event(outcome, "explain")
        inquiry = Inquiry.read(subject, event, suspects, witnesses, alternatives, include, hold)
        return Explanation(inquiry, options, self.draw)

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
    ) -> ActualCauses:
        """All minimal causes of an event in the current world, by Halpern's modified definition.

        Every variable that the outcome does not name is a suspect and a witness, unless they are listed. A suspect
        takes each of its other states, or the values in `alternatives`. At most `budget` worlds are tried.
        """
        from butfor.causes import actual_causes

        self._require_one_unit("actual_causes")
        event, options = _event(outcome, "actual_causes"), Options.read(seed, method, samples, atol)
        most = whole_number("budget", budget, 1)
        return actual_causes(self._scene, event, suspects, witnesses, alternatives, most, options)

    def bounds(
        self,
        quantity: Any,
        /,
        *,
        seed: int = 0,
        method: Method = "auto",
        samples: int | None = None,
        atol: float | None = None,
    ) -> Bounds:
        """The range of a mean or a probability over all couplings of the noise, which no data can tell apart."""
        from butfor.bounds import bounds

        self._require_one_unit("bounds")
        expr = _event(quantity, "bounds") if isinstance(quantity, Mapping) else as_quantity(quantity)
        return bounds(self._structure, self._story, expr, Options.read(seed, method, samples, atol))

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
    ) -> Causation:
        """The probabilities that a cause is necessary for an event, sufficient for it, and both, each with bounds.

        `contrast` is the variable's value without the cause and with it, unless those are 0 and 1.
        """
        from butfor.bounds import causation

        self._require_one_unit("causation")
        event, options = _event(outcome, "causation"), Options.read(seed, method, samples, atol)
        return causation(self._structure, self._story, as_quantity(cause), event, contrast, options)

    def _require_one_unit(self, question: str) -> None:
        if is_tracing():
            raise ButforError(f"A model cannot ask for `{question}` in its body.", "Ask for a `prob` instead.")
        if self._is_many:
            self._scene()  # which says why not

    def __str__(self) -> str:
        return "\n".join([str(self._structure), *map(str, self._story)])

    def __repr__(self) -> str:
        return f"<model {'.'.join([self._source.name, *map(str, self._story)])}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _event(event: Any, question: str) -> Expr:
    events = read_evidence((event,), {}).events
    if not events:
        raise ButforError(f"`{question}` is given no event.", 'Give one, such as x > 0 or {"x": 1}.')
    if isinstance(event, Mapping):  # as in `given`, it speaks of whole arrays
        events = tuple(map(throughout, events))
    return functools.reduce(operator.and_, events)


class _Method:
    """A method under `@bf.model`: each instance has a model of its own, which is kept so that it is read once."""

    def __init__(self, function: Callable[..., Any], unbound: Model) -> None:
        self._function, self._unbound = function, unbound

    def __get__(self, instance: Any, owner: type | None = None) -> Model:
        if instance is None:
            return self._unbound
        attributes, key = getattr(instance, "__dict__", {}), f"_model {self._function.__qualname__}"
        if attributes.get(key, (None,))[0] != id(instance):  # a copy of an instance starts with the original's
            attributes[key] = id(instance), model(MethodType(self._function, instance))
        return attributes[key][1]


def _quantities(items: Iterable[Any]) -> list[Expr]:
    return [as_quantity(one) for item in items for one in (item if isinstance(item, (list, tuple)) else [item])]


def model(function: Callable[..., Any] | Model) -> Model:
    """Make a model of a function that describes one unit. It is read when first used, and then frozen."""
    if isinstance(function, Model):
        if function._posterior:
            raise ButforError("A fitted model cannot be read again.", "Read the unfitted one again, and `fit` that.")
        source = function._source
        if isinstance(source, Source):
            source = Source(source.function, source.args, source.kwargs)
        return Model(source, function._story)
    if not callable(function):
        raise ButforError(f"{function!r} is not a function.", "Put @bf.model above a `def`; for a file, use bf.load.")
    result = Model(Source(function))
    result.__doc__ = function.__doc__
    return result


def load(path: str | os.PathLike[str]) -> Model:
    """Read a Bayesian network file as a model."""
    from butfor.networks import read_network
    from butfor.tabular import from_nodes

    return Model(from_nodes(Path(path).name.partition(".")[0], read_network(path)))


def from_tables(tables: Mapping[str, Any]) -> Model:
    """Make a model of conditional probability tables."""
    from butfor.networks import nodes_from_tables
    from butfor.tabular import from_nodes

    return Model(from_nodes("tables", nodes_from_tables(tables)))
