"""The model that users hold, and the ways to make one. Each family of its methods has a module here."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal

from butfor.api.model.causal_queries import ModelExplanations
from butfor.api.model.fitting import ModelFitting
from butfor.core.scm import SCM, Labels
from butfor.inference.nested.model_source import ModelSource, is_tracing
from butfor.inference.posing.story import Done, Scene
from butfor.modeling.worlds.expressions import Expr, read_step
from butfor.utils.errors import ButforError, counted
from butfor.utils.files import as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from butfor.graphs import Graph


class Model(ModelExplanations, ModelFitting):
    """A structural causal model of one unit, with the evidence and interventions told of it so far.

    `bf.model`, `bf.load`, `bf.from_tables` and `bf.from_graph` make one. No method changes it: `given`, `do`, `units`
    and `fit` return new models. Printing it shows its structural equations.

    Examples
    --------
    >>> @bf.model
    ... def pill():
    ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
    ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
    >>> print(pill)
    model pill:
      taken ~ Bernoulli(0.5)
      cured ~ Bernoulli(0.7 if taken else 0.4)
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Model:
        """The model that its function gives for these arguments.

        Parameters
        ----------
        *args, **kwargs
            The function's own arguments. They are configuration, not variables. A fitted model takes those that
            change the length of its paths, and keeps its posterior, so that it can forecast.

        Returns
        -------
        Model

        Examples
        --------
        >>> @bf.model
        ... def coin(bias=0.5):
        ...     bf.sample("heads", bf.Bernoulli(bias))
        >>> coin(bias=0.25).prob("heads").value
        0.25
        """
        if isinstance(self._source, SCM):
            raise ButforError(f"The model {self._source.name!r} has no function to call.", "Ask it a question instead.")
        if self._posterior and (args or kwargs):
            return self._with_length(self._source.reconfigured(args, kwargs))
        source = self._source
        if not is_tracing():
            return Model(source.configured(args, kwargs), self._story, self._posterior)
        from butfor.inference.nested.nested_answers import configure

        def make(args: tuple[Any, ...], kwargs: dict[str, Any], holes: dict[str, Any]) -> Model:
            filling = (Done(read_step((holes,), {})),) if holes else ()
            return Model(source.configured(args, kwargs), (*filling, *self._story), self._posterior)

        return configure(make, args, kwargs, f"<given {len(self._story)}")

    def __set_name__(self, owner: type, name: str) -> None:
        function = getattr(self._source, "function", None)
        if inspect.isfunction(function) and list(inspect.signature(function).parameters)[:1] == ["self"]:
            setattr(owner, name, _Method(function, self))

    @property
    def function(self) -> Callable[..., Any]:
        """The plain function. Call it inside another model, under `bf.scope`, to include its variables.

        Examples
        --------
        >>> coin = bf.model(lambda: bf.sample("heads", bf.Bernoulli(0.5)))
        >>> @bf.model
        ... def game():
        ...     with bf.scope("first"):
        ...         coin.function()
        >>> game.variables
        ('first.heads',)
        """
        if isinstance(self._source, SCM) or self._story or self._posterior:
            raise ButforError("Only a model of a function, with no `fit`, `given` or `do`, can be included in another.")
        return functools.partial(self._source.function, *self._source.args, **self._source.kwargs)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of all variables, causes first.

        Examples
        --------
        >>> bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}}).variables
        ('rain',)
        """
        return tuple(self._structure.variables)

    def states(self, name: str | Expr) -> Labels | None:
        """The states of a finite variable.

        Parameters
        ----------
        name : str or Expr
            The variable.

        Returns
        -------
        tuple or None
            None if the variable is not finite.

        Examples
        --------
        >>> bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}}).states("rain")
        ('yes', 'no')
        """
        return self._structure.states(str(name))

    @property
    def graph(self) -> Graph:
        """The causal graph of the current world, with each variable's true parents. Parameters are not nodes.

        A fitted model's graph is the latent projection onto the variables that had a column.

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     x = bf.sample("x", bf.Normal(0, 1))
        ...     bf.sample("y", bf.Normal(2 * x, 1))
        >>> line.graph
        Graph('x -> y')
        """
        from butfor.inference.queries.world_graph import graph, observed_graph

        observed = self._posterior.observed if self._posterior else None
        return graph(self._plain_scene()) if observed is None else observed_graph(self._plain_scene(), observed)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the plate diagram: one unit's graph in a box, with the parameters that all units share outside it.

        Parameters
        ----------
        path : str or path, optional
            A .png, .svg or .pdf file to save it in.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> @bf.model
        ... def coin():
        ...     bf.sample("heads", bf.Bernoulli(bf.parameter("bias", bf.Beta(1, 1))))
        >>> figure = coin.plot("coin.svg")
        """
        from butfor.graphs.plates import draw_plate
        from butfor.inference.queries.world_graph import parameter_readers, with_latent

        scene, rows = self._plain_scene(), self._posterior.rows if self._posterior else None
        observed = self._posterior.observed if self._posterior else None
        caption = counted(rows.count, "unit") if rows else "each unit"
        return draw_plate(with_latent(scene, observed or self.variables), parameter_readers(scene), caption, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a fit, with its training rows, or a finite model's current world as a Bayesian network.

        `bf.load` opens a network, or a fit of `from_graph`. The function's `with_posterior` opens any other fit.

        Parameters
        ----------
        path : str or path
            For a fit, a netCDF file (.nc). For a network, BIF (.bif) or XMLBIF (.xmlbif, .bifxml or .xml), with .gz
            added to compress it.

        Examples
        --------
        >>> bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}}).save("rain.bif")
        >>> bf.load("rain.bif").table("rain")["yes"]
        0.2
        """
        if _is_fit(path := as_path(path)):
            from butfor.learning.storage.fits import save

            return save(self._structure, self._story, self._fitted("save"), path)
        if self._posterior:
            remedy = f"Save it as {path.name.partition('.')[0] + '.nc'!r}."
            raise ButforError(f"A fitted model is saved as netCDF, which {path.name!r} does not name.", remedy)
        from butfor.inference.queries.network_export import nodes
        from butfor.io.networks import write_network

        write_network(nodes(Scene(self._structure, self._of_one_unit("save"))), path)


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


def model(function: Callable[..., Any] | Model) -> Model:
    """Make a structural causal model of a function that describes one unit.

    The function is read when it is first used, and again if a name that it reads is rebound.

    Parameters
    ----------
    function : callable or Model
        It declares variables with `bf.sample`, `bf.define`, `bf.parameter` and `bf.covariate`. Given an unfitted
        model, its function is read again.

    Returns
    -------
    Model

    Examples
    --------
    >>> @bf.model
    ... def pill():
    ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
    ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
    >>> round(pill.prob("cured"), 3)
    0.55
    """
    if isinstance(function, Model):
        if function._posterior:
            raise ButforError("A fitted model cannot be read again.", "Read the unfitted one again, and `fit` that.")
        source = function._source
        if isinstance(source, ModelSource):
            source = ModelSource(source.function, source.args, source.kwargs)
        return Model(source, function._story)
    if not callable(function):
        raise ButforError(f"{function!r} is not a function.", "Put @bf.model above a `def`; for a file, use bf.load.")
    result = Model(ModelSource(function))
    result.__doc__ = function.__doc__
    return result


def load(path: str | os.PathLike[str], *, trust: bool = False) -> Model:
    """Read a Bayesian network file, or a saved fit of `from_graph`, as a model.

    Parameters
    ----------
    path : str or path
        A network in BIF, XMLBIF, Hugin, GeNIe or Netica format, which may be gzipped; or a fit in netCDF (.nc).
    trust : bool
        Allow a fit's formulas to be any Python. Otherwise no code in the file is run.

    Returns
    -------
    Model
        A network's states are strings.

    Examples
    --------
    >>> bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}}).save("rain.xmlbif")
    >>> bf.load("rain.xmlbif").states("rain")
    ('yes', 'no')
    """
    if _is_fit(as_path(path)):
        from butfor.learning.storage.fits import load

        structure, posterior = load(as_path(path), trust is True)
        return Model(structure, (), posterior)
    from butfor.io.networks import read_network
    from butfor.io.networks.to_scm import from_nodes

    return Model(from_nodes(as_path(path).name.partition(".")[0], read_network(path)))


def _is_fit(path: Path) -> bool:
    return path.suffix.lower() in (".nc", ".nc4", ".netcdf")


def from_tables(tables: Mapping[str, Any]) -> Model:
    """Make a Bayesian network of conditional probability tables.

    Parameters
    ----------
    tables : mapping
        By variable. One without parents maps its states to probabilities. Any other is a pair: its parents, and a
        mapping from their states (a tuple, for several) to such a row.

    Returns
    -------
    Model

    Examples
    --------
    >>> rows = {"yes": {True: 0.9, False: 0.1}, "no": {True: 0.1, False: 0.9}}
    >>> lawn = bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}, "wet": (["rain"], rows)})
    >>> round(lawn.given(wet=True).table("rain")["yes"], 3)
    0.692
    """
    from butfor.io.networks import nodes_from_tables
    from butfor.io.networks.to_scm import from_nodes

    return Model(from_nodes("tables", nodes_from_tables(tables)))


def from_graph(
    graph: Any,
    frame: Any,
    *,
    treatment: str | Iterable[str] | None = None,
    kinds: Mapping[str, str | Sequence[Any]] | None = None,
    formulas: Mapping[str, str] | None = None,
    group: str | Literal[False] | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> Model:
    """Fit a structural causal model in which each variable of a graph is a regression on its parents.

    Parameters
    ----------
    graph : str, path, Graph or NetworkX graph
        Text or a file holds arrows, dagitty or DOT. A variable with no column is latent.
    frame : frame, mapping or path
        A pandas, Polars or Arrow frame, a mapping of names to arrays, or a table file. Missing values are taken as
        missing at random, and no row is dropped.
    treatment : str or list of str, optional
        The variables whose effects may differ between units. By default, those that the graph marks as exposures,
        or else a guess.
    kinds : mapping, optional
        Overrides the guess of a column's kind: "continuous", "positive", "count", "binary", "ordered", "labelled" or a
        list of labels in order.
    formulas : mapping, optional
        A formulaic formula for a variable, in place of its smooth terms. It is run as Python.
    group : str or False, optional
        The column whose values are clusters of rows, such as clinics, or False if the rows are independent. By
        default, clusters are looked for among the columns that are not in the graph.
    seed : int
        The fit's seed.
    quiet : bool
        Do not print what each column is taken to be.

    Returns
    -------
    Model
        A fitted model.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> treated = random.random(200) < 0.5
    >>> frame = {"treated": treated, "days": random.normal(10 - 2 * treated, 0.5)}
    >>> fitted = bf.from_graph("treated -> days", frame, quiet=True)
    >>> round(fitted.effect("treated", "days"))
    -2
    """
    from butfor.learning.regression.from_graph import fit_graph

    structure, posterior = fit_graph(graph, frame, treatment, kinds, formulas, group, seed)
    if not quiet:
        print(structure.choices)
    return Model(structure, (), posterior)
