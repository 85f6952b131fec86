"""The graph that users hold. Each method checks its arguments and hands over to an algorithm."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx

from butfor.graphs import adjustment, graph_reader, graph_writer, identification, networkx_io, separation, surgery
from butfor.graphs.diagram import PARTS, Diagram, Pairs
from butfor.graphs.enumeration import Enumeration
from butfor.graphs.equivalence import EquivalenceClass, equivalence_class
from butfor.graphs.estimand import Estimand
from butfor.graphs.links import reach
from butfor.graphs.names import Names, OrderedSet, edge_list, name_list
from butfor.graphs.paths import Path, paths
from butfor.utils.errors import ButforError
from butfor.utils.files import as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Variables = OrderedSet[str]

_MOST_DRAWN_UNASKED = 200  # variables and edges


class Graph(Diagram):
    """A causal graph: a DAG, with bidirected edges for latent common causes. It cannot be changed.

    Its methods take a name, a symbol or a list of them wherever they take variables. Results that can be exponentially
    long read like lists, but are lazy. Each keyword adds to the source, and is an attribute too, as a set.

    Parameters
    ----------
    source : str, Model, Graph or NetworkX graph, optional
        Text holds arrows ("z -> x -> y; x <-> y"), dagitty or DOT.
    nodes, hidden : names
        Variables, and those among them that are latent.
    directed, bidirected : pairs of names
        Edges. A bidirected one is listed with its ends in sorted order.
    intervened, cut, cut_bidirected
        A surgery's targets and the edges that it cut, for drawings. No question reads them, and neither does `==`.
    exposures, outcomes, selected : names
        DAGitty's marks, which `from_graph` reads.

    Examples
    --------
    >>> bf.Graph("z -> {x, y}; x -> y") == bf.Graph(directed=[("z", "x"), ("z", "y"), ("x", "y")])
    True
    """

    def __init__(
        self,
        source: Any = None,
        *,
        nodes: Names = (),
        directed: Pairs = (),
        bidirected: Pairs = (),
        hidden: Names = (),
        intervened: Names = (),
        cut: Pairs = (),
        cut_bidirected: Pairs = (),
        exposures: Names = (),
        outcomes: Names = (),
        selected: Names = (),
    ) -> None:
        written = _parts_of(source)
        super().__init__(
            nodes=written.get("nodes", []) + name_list(nodes),
            directed=written.get("directed", []) + edge_list(directed),
            bidirected=written.get("bidirected", []) + edge_list(bidirected),
            hidden=written.get("hidden", []) + name_list(hidden),
            intervened=written.get("intervened", []) + name_list(intervened),
            cut=written.get("cut", []) + edge_list(cut),
            cut_bidirected=written.get("cut_bidirected", []) + edge_list(cut_bidirected),
            exposures=written.get("exposures", []) + name_list(exposures),
            outcomes=written.get("outcomes", []) + name_list(outcomes),
            selected=written.get("selected", []) + name_list(selected),
        )

    def __str__(self) -> str:
        return "; ".join(graph_writer.statements(self))

    def __repr__(self) -> str:
        return f"Graph({str(self)!r})"

    def _repr_png_(self) -> bytes | None:
        from butfor.graphs.drawing import draw

        small = len(self.nodes) + len(self.directed) + len(self.bidirected) <= _MOST_DRAWN_UNASKED
        return draw(self, None)._repr_png_() if small else None

    def to_dict(self) -> dict[str, list[Any]]:
        """Plain data that `json.dumps` accepts, and from which `Graph(**data)` makes the graph again."""
        return _parts_of(self)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Graph:
        """Read a graph from a file.

        Parameters
        ----------
        path : str or path
            A UTF-8 file of arrows, dagitty or DOT.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from pathlib import Path
        >>> _ = Path("study.dag").write_text("dag { x -> y }")
        >>> bf.Graph.read("study.dag")
        Graph('x -> y')
        """
        try:
            with as_path(path).open(encoding="utf-8-sig") as file:
                text = file.read(graph_reader.MOST_CHARACTERS + 1)
        except (OSError, ValueError) as error:
            raise ButforError(f"{path} could not be read: {error}", "Name a text file in UTF-8.") from None
        if not (parts := graph_reader.read(text, str(path))):
            raise ButforError(f"{path} holds no variables.", "Check that the graph was saved to it.")
        return cls(None, **parts)

    @classmethod
    def from_networkx(cls, graph: nx.DiGraph) -> Graph:
        """Reads the node attributes `hidden` (or `latent`) and `intervened`, and `dir="both"` on an edge."""
        return cls(None, **networkx_io.from_networkx(graph))

    def to_networkx(self) -> nx.DiGraph:
        """A plain DAG with the same separations. Each bidirected edge becomes a latent parent, named by the pair."""
        return networkx_io.to_networkx(self)

    def to_arrows(self) -> str:
        """The arrow language, with one statement on each line."""
        return "".join(f"{statement}\n" for statement in graph_writer.statements(self))

    def to_dagitty(self) -> str:
        """The graph as text that DAGitty reads."""
        return graph_writer.dagitty(self)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return graph_writer.dot(self)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draws the graph, and saves it if `path` names a .png, .svg or .pdf file."""
        from butfor.graphs.drawing import draw

        return draw(self, path)

    def parents(self, name: Names) -> OrderedSet[str]:
        """The set of direct causes of the variables in `name`."""
        return self.in_order({parent for child in self.known(name) for parent in self.links.parents[child]})

    def children(self, name: Names) -> OrderedSet[str]:
        """The set of direct effects of the variables in `name`."""
        return self.in_order({child for parent in self.known(name) for child in self.links.children[parent]})

    def ancestors(self, name: Names) -> OrderedSet[str]:
        """The set of variables from which a directed path leads to one in `name`."""
        return self.in_order(reach(self.links.parents, self.parents(name)))

    def descendants(self, name: Names) -> OrderedSet[str]:
        """The set of variables to which a directed path leads from one in `name`."""
        return self.in_order(reach(self.links.children, self.children(name)))

    def separated(self, x: Names, y: Names, given: Names = ()) -> bool:
        """Test d-separation, which makes x and y conditionally independent in every model with this graph.

        Parameters
        ----------
        x, y, given : names
            The two sides, and what is conditioned on.

        Returns
        -------
        bool
            Whether `given` blocks every path between x and y.

        Examples
        --------
        >>> lawn = bf.Graph("rain -> wet <- hose")
        >>> lawn.separated("rain", "hose"), lawn.separated("rain", "hose", given="wet")
        (True, False)
        """
        return separation.separated(self.links, *self.roles(x=x, y=y, given=given))

    def paths(self, x: Names, y: Names, given: Names = ()) -> Enumeration[Path]:
        """Every path between x and y, whether it is open or blocked.

        Parameters
        ----------
        x, y, given : names
            As for `separated`.

        Returns
        -------
        lazy list of paths
            Printing one says why it is open or blocked.

        Examples
        --------
        >>> print(bf.Graph("x -> m -> y").paths("x", "y", given="m")[0])
        x -> m -> y is blocked: m is a pipe, closed because it is given.
        """
        roles = self.roles(x=x, y=y, given=given)
        return Enumeration(lambda: paths(self, *roles, only_open=False))

    def open_paths(self, x: Names, y: Names, given: Names = ()) -> Enumeration[Path]:
        """The paths between x and y that are open, and so keep them from being d-separated.

        Parameters
        ----------
        x, y, given : names
            As for `separated`.

        Returns
        -------
        lazy list of paths
            It starts with a shortest one.

        Examples
        --------
        >>> len(bf.Graph("z -> {x, y}; x -> y").open_paths("x", "y", given="z"))
        1
        """
        roles = self.roles(x=x, y=y, given=given)
        return Enumeration(lambda: paths(self, *roles, only_open=True))

    def separators(self, x: Names, y: Names, *, including: Names = (), excluding: Names = ()) -> Enumeration[Variables]:
        """The minimal sets of observed variables that d-separate x from y.

        Parameters
        ----------
        x, y : names
            The two sides.
        including, excluding : names
            What each set must hold, and what it must not.

        Returns
        -------
        lazy list of sets
            [] if none does, and [set()] if none is needed.

        Examples
        --------
        >>> bf.Graph("x -> a -> b -> y").separators("x", "y", excluding="a")
        [{'b'}]
        """
        x, y, including, excluding = self.roles(x=x, y=y, including=including, excluding=excluding)
        self.require_observed(including)
        return Enumeration(separation.Separators(self, self.links, x, y, including, excluding).minimal)

    def independences(self) -> Enumeration[separation.Independence]:
        """The testable implications: each pair of observed variables that can be d-separated, with one minimal set.

        Returns
        -------
        lazy list of conditional independences

        Examples
        --------
        >>> bf.Graph("x -> m -> y").independences()
        [x _||_ y | m]
        """
        return Enumeration(lambda: separation.independences(self))

    def markov_blanket(self, name: Names) -> OrderedSet[str]:
        """The Markov blanket: the fewest observed variables that separate some from all the other observed ones.

        Parameters
        ----------
        name : names
            The variables whose blanket it is.

        Returns
        -------
        set

        Examples
        --------
        >>> sorted(bf.Graph("rain -> wet <- hose; wet -> slippery").markov_blanket("rain"))
        ['hose', 'wet']
        """
        return separation.markov_blanket(self._projection, *self._observed_roles(x=name))

    def factorisation(self) -> Estimand:
        """The joint distribution of all the variables, as a product with one conditional distribution for each.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> bf.Graph("x -> m -> y").factorisation().formula
        'P(x) P(m | x) P(y | m)'
        """
        return Estimand(self, list(self.position), [], [], identification.factorisation(self))

    def do(
        self, *targets: Names, shift: Names = (), policy: Mapping[str, Names] | None = None, shared_cause: Names = ()
    ) -> Graph:
        """The graph after an intervention.

        Parameters
        ----------
        *targets : names
            Variables that are set or randomised, and so lose their incoming edges.
        shift : names
            Variables that are shifted or scaled, and so keep them.
        policy : mapping, optional
            From a target to the variables that it reads instead, or as well if it is among them.
        shared_cause : names
            Variables that are all moved by one slip of the same action, and so gain a latent common cause.

        Returns
        -------
        Graph

        Examples
        --------
        >>> sorted(bf.Graph("z -> {x, y}; x -> y").do("x").directed)
        [('x', 'y'), ('z', 'y')]
        """
        if not isinstance(policy, Mapping | None):
            raise ButforError("A policy maps its target to the variables that it reads.", "Write policy={'x': ['z']}.")
        if any(isinstance(group, Mapping) for group in (*targets, shift)):
            remedy = "Write do('x') to set x, or do(policy={'x': ['z']}) for a policy that reads z."
            raise ButforError("A graph's `do` takes the names of its targets, without values.", remedy)
        policy = policy or {}
        fixed, shifted, _ = self.roles(targets=_joined(targets), shift=shift, policy=list(policy))
        inputs = {name: list[str]() for name in fixed} | {name: [name] for name in shifted}
        inputs |= dict(zip(name_list(list(policy)), map(self.known, policy.values()), strict=True))
        return surgery.intervene(self, inputs, self.known(shared_cause))

    def with_switch(self, targets: Names, name: str | None = None) -> Graph:
        """The graph with an intervention shown as a new on/off parent of its targets.

        Parameters
        ----------
        targets : names
            The variables that it acts on.
        name : str, optional
            The new node's name, by default as in "do(x)".

        Returns
        -------
        Graph

        Examples
        --------
        >>> bf.Graph("x -> y").with_switch("x").parents("x")
        {'do(x)'}
        """
        (found,) = self.roles(x=targets)
        return surgery.add_switch(self, found, f"do({', '.join(found)})" if name is None else name)

    def hide(self, *names: Names) -> Graph:
        """The latent projection, which keeps the separations and effects among the variables that remain.

        Parameters
        ----------
        *names : names
            The variables to leave out, besides those that are marked as latent.

        Returns
        -------
        Graph

        Examples
        --------
        >>> bf.Graph("u -> {x, y}; x -> y").hide("u")
        Graph('x -> y; x <-> y')
        """
        return surgery.project(self, self.hidden.union(self.known(_joined(names))))

    def cpdag(self, experiments: Iterable[Names] = ()) -> EquivalenceClass:
        """The Markov equivalence class, as a CPDAG. A graph with latent common causes has none.

        Parameters
        ----------
        experiments : list
            Each is a name, or a list of names that are set together. Observation is always included.

        Returns
        -------
        EquivalenceClass
            It has `.size`, `.members()` and `.plot()`.

        Examples
        --------
        >>> print(bf.Graph("a -> b -> c -> d").cpdag(experiments=["c"]))
        b -> c; c -> d; a -- b
        """
        experiments = [experiments] if isinstance(experiments, str) else experiments or ()
        return equivalence_class(self._projection, [self._observed_roles(targets=names)[0] for names in experiments])

    def equivalent(self, other: Graph, experiments: Iterable[Names] = ()) -> bool:
        """Test Markov equivalence: whether two graphs imply the same independences among observed variables.

        Parameters
        ----------
        other : Graph
            The graph to compare with.
        experiments : list
            As for `cpdag`. The graphs must agree under these too.

        Returns
        -------
        bool

        Examples
        --------
        >>> bf.Graph("a -> b -> c").equivalent(bf.Graph("a <- b -> c"))
        True
        """
        if not isinstance(other, Graph):
            raise ButforError(f"A {type(other).__name__} is not a graph.", "Pass a Graph, such as Graph('x -> y').")
        experiments = [experiments] if isinstance(experiments, str) else list(experiments or ())
        if self.observed != other.observed:
            return False
        if not experiments and (self._projection.bidirected or other._projection.bidirected):
            return separation.same_independences(self, other)
        return self.cpdag(experiments) == other.cpdag(experiments)

    def adjusts(self, x: Names, y: Names, given: Names = ()) -> bool:
        """Test the adjustment criterion, which is the complete form of the back-door criterion.

        Parameters
        ----------
        x, y, given : names
            The treatments, the outcomes and the set to adjust for.

        Returns
        -------
        bool
            Whether averaging P(y | x, given) over `given` yields P(y | do(x)) in every model with this graph.

        Examples
        --------
        >>> graph = bf.Graph("z -> {x, y}; x -> y")
        >>> graph.adjusts("x", "y"), graph.adjusts("x", "y", given="z")
        (False, True)
        """
        return adjustment.adjusts(self, *self.roles(x=x, y=y, given=given))

    def adjustment_sets(
        self, x: Names, y: Names, *, including: Names = (), excluding: Names = ()
    ) -> Enumeration[Variables]:
        """The minimal sets of observed variables to adjust for, so as to close every back door.

        Parameters
        ----------
        x, y : names
            The treatments and the outcomes.
        including, excluding : names
            What each set must hold, and what it must not.

        Returns
        -------
        lazy list of sets
            [] if none works, and [set()] if none is needed.

        Examples
        --------
        >>> bf.Graph("age -> {smoking, cancer}; smoking -> cancer").adjustment_sets("smoking", "cancer")
        [{'age'}]
        """
        self.require_observed(self.known(including := name_list(including)))
        valid = adjustment.adjustments(self, *self.roles(x=x, y=y, including=including, excluding=excluding))
        return Enumeration(list if valid is None else valid.minimal)

    def optimal_adjustment_set(self, x: Names, y: Names, *, excluding: Names = ()) -> OrderedSet[str] | None:
        """The valid adjustment set whose estimate has the least asymptotic variance.

        With latent or excluded variables no set need be best in every model. This one is then the best among
        those made of ancestors of x and y.

        Parameters
        ----------
        x, y, excluding : names
            As for `adjustment_sets`.

        Returns
        -------
        set or None
            None if no set is valid.

        Examples
        --------
        >>> bf.Graph("a -> x -> y; a -> b -> y").optimal_adjustment_set("x", "y")
        {'b'}
        """
        valid = adjustment.adjustments(self, *self.roles(x=x, y=y, including=(), excluding=excluding))
        return None if valid is None else valid.beside_y()

    def front_door_sets(self, x: Names, y: Names) -> Enumeration[Variables]:
        """The minimal sets of observed mediators that meet the front-door criterion.

        Parameters
        ----------
        x, y : names
            The treatments and the outcomes.

        Returns
        -------
        lazy list of sets

        Examples
        --------
        >>> bf.Graph("x -> m -> y; x <-> y").front_door_sets("x", "y")
        [{'m'}]
        """
        roles = self.roles(x=x, y=y)
        return Enumeration(lambda: adjustment.front_door_sets(self, *roles))

    def instruments(self, x: Names, y: Names) -> Enumeration[adjustment.Instrument]:
        """The instrumental variables: those observed that are tied to x, and to y only by its effect.

        Parameters
        ----------
        x, y : names
            The treatment and the outcome.

        Returns
        -------
        lazy list of (name, given)
            Each instrument, with the set to condition on.

        Examples
        --------
        >>> [name for name, given in bf.Graph("z -> x -> y; x <-> y").instruments("x", "y")]
        ['z']
        """
        roles = self.roles(x=x, y=y)
        return Enumeration(lambda: adjustment.instruments(self, *roles))

    def rule_applies(self, rule: int, y: Names, z: Names, *, do: Names = (), given: Names = ()) -> bool:
        """Test whether a rule of the do-calculus applies.

        Parameters
        ----------
        rule : {1, 2, 3}
            Rule 1 says that P(y | z) = P(y), rule 2 that P(y | do(z)) = P(y | z), and rule 3 that P(y | do(z)) = P(y).
        y, z : names
            As in those equations.
        do, given : names
            What is set, and what is seen, on both sides.

        Returns
        -------
        bool

        Examples
        --------
        >>> bf.Graph("age -> {x, y}; x -> y").rule_applies(2, "y", "x", given="age")
        True
        """
        return adjustment.rule_applies(self.links, rule, *self.roles(y=y, z=z, do=do, given=given))

    def identify(self, y: Names, do: Names = (), given: Names = ()) -> Estimand:
        """Identify P(y | do(...), given) from the observational distribution, by the complete ID and IDC algorithms.

        Parameters
        ----------
        y, do, given : names
            The outcomes, the variables that are set and those that are seen. All must be observed.

        Returns
        -------
        Estimand

        Raises
        ------
        NotIdentifiable
            Only if there is no such formula.

        Examples
        --------
        >>> bf.Graph("x -> m -> y; x <-> y").identify("y", do="x")
        P(y | do(x)) = sum_{m} P(m | x) sum_{x'} P(x') P(y | x', m)
        """
        y, do, given = self._observed_roles(y=y, do=do, given=given)
        return Estimand(self._projection, y, do, given, identification.identify(self._projection, y, do, given))

    @property
    def _projection(self) -> Graph:
        return self._without_latent if self.hidden else self

    @cached_property
    def _without_latent(self) -> Graph:
        return self.hide()

    def _observed_roles(self, **roles: Names) -> list[list[str]]:
        found = self.roles(**roles)
        self.require_observed(name for names in found for name in names)
        return found


def _parts_of(source: Any) -> dict[str, list[Any]]:
    if source is None:
        return {}
    if isinstance(source, nx.Graph):
        return networkx_io.from_networkx(source)
    if isinstance(diagram := getattr(source, "graph", source), Diagram):
        return {part: list(getattr(diagram, part)) for part in PARTS}
    return graph_reader.read(source)


def _joined(groups: Iterable[Names]) -> list[str]:
    return [name for group in groups for name in name_list(group)]
