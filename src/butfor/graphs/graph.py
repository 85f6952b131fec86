"""The graph that users hold. Each method checks its arguments and hands over to an algorithm."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx

from butfor.basics.files import as_path
from butfor.errors import ButforError
from butfor.graphs import adjustment, exchange, identification, reading, separation, surgery, writing
from butfor.graphs.diagram import PARTS, Diagram, Pairs
from butfor.graphs.enumeration import Enumeration
from butfor.graphs.equivalence import EquivalenceClass, equivalence_class
from butfor.graphs.estimand import Estimand
from butfor.graphs.links import reach
from butfor.graphs.names import Names, OrderedSet, edge_list, name_list
from butfor.graphs.paths import Path, paths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Variables = OrderedSet[str]

_MOST_DRAWN_UNASKED = 200  # variables and edges


class Graph(Diagram):
    """A causal graph, which cannot be changed.

    `source` is text that holds arrows ("z -> x -> y; x <-> y"), dagitty or DOT; or a model, a graph or a NetworkX
    graph. The keywords add to it. A bidirected edge is a hidden common cause, and is listed with its ends in
    alphabetical order. `intervened`, `cut` and `cut_bidirected` record a surgery for drawings: no question reads them,
    and neither does `==`. `exposures`, `outcomes` and `selected` are DAGitty's marks, which `from_graph` reads.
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
        return "; ".join(writing.statements(self))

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
        """The graph in a UTF-8 file of arrows, dagitty or DOT."""
        try:
            with as_path(path).open(encoding="utf-8-sig") as file:
                text = file.read(reading.MOST_CHARACTERS + 1)
        except (OSError, ValueError) as error:
            raise ButforError(f"{path} could not be read: {error}", "Name a text file in UTF-8.") from None
        if not (parts := reading.read(text, str(path))):
            raise ButforError(f"{path} holds no variables.", "Check that the graph was saved to it.")
        return cls(None, **parts)

    @classmethod
    def from_networkx(cls, graph: nx.DiGraph) -> Graph:
        """Reads the node attributes `hidden` (or `latent`) and `intervened`, and `dir="both"` on an edge."""
        return cls(None, **exchange.from_networkx(graph))

    def to_networkx(self) -> nx.DiGraph:
        """A plain DAG with the same separations. Each bidirected edge becomes a hidden parent, named by the pair."""
        return exchange.to_networkx(self)

    def to_arrows(self) -> str:
        """The arrow language, with one statement on each line."""
        return "".join(f"{statement}\n" for statement in writing.statements(self))

    def to_dagitty(self) -> str:
        return writing.dagitty(self)

    def to_dot(self) -> str:
        return writing.dot(self)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draws the graph, and saves it if `path` names a .png, .svg or .pdf file."""
        from butfor.graphs.drawing import draw

        return draw(self, path)

    def parents(self, name: Names) -> OrderedSet[str]:
        return self.in_order({parent for child in self.known(name) for parent in self.links.parents[child]})

    def children(self, name: Names) -> OrderedSet[str]:
        return self.in_order({child for parent in self.known(name) for child in self.links.children[parent]})

    def ancestors(self, name: Names) -> OrderedSet[str]:
        return self.in_order(reach(self.links.parents, self.parents(name)))

    def descendants(self, name: Names) -> OrderedSet[str]:
        return self.in_order(reach(self.links.children, self.children(name)))

    def separated(self, x: Names, y: Names, given: Names = ()) -> bool:
        """Whether `given` blocks every path between x and y, so that they are independent in every such model."""
        return separation.separated(self.links, *self.roles(x=x, y=y, given=given))

    def paths(self, x: Names, y: Names, given: Names = ()) -> Enumeration[Path]:
        """Every path between x and y. Printing one says why it is open or blocked."""
        roles = self.roles(x=x, y=y, given=given)
        return Enumeration(lambda: paths(self, *roles, only_open=False))

    def open_paths(self, x: Names, y: Names, given: Names = ()) -> Enumeration[Path]:
        """The paths that `given` leaves open, starting with a shortest one."""
        roles = self.roles(x=x, y=y, given=given)
        return Enumeration(lambda: paths(self, *roles, only_open=True))

    def separators(self, x: Names, y: Names, *, including: Names = (), excluding: Names = ()) -> Enumeration[Variables]:
        """The minimal observed sets that separate x from y: [] if none does, and [set()] if none is needed."""
        x, y, including, excluding = self.roles(x=x, y=y, including=including, excluding=excluding)
        self.require_observed(including)
        return Enumeration(separation.Separators(self, self.links, x, y, including, excluding).minimal)

    def independences(self) -> Enumeration[separation.Independence]:
        """What data could refute: each pair of observed variables that can be separated, with one minimal set."""
        return Enumeration(lambda: separation.independences(self))

    def markov_blanket(self, name: Names) -> OrderedSet[str]:
        """The fewest observed variables that separate `name` from all the other observed ones."""
        return separation.markov_blanket(self._projection, *self._observed_roles(x=name))

    def factorisation(self) -> Estimand:
        """The joint law of all the variables, as a product with one conditional law for each."""
        return Estimand(self, list(self.position), [], [], identification.factorisation(self))

    def do(
        self, *targets: Names, shift: Names = (), policy: Mapping[str, Names] | None = None, shared_cause: Names = ()
    ) -> Graph:
        """The graph after an intervention.

        `targets` are set or randomised, and lose their incoming edges. Those in `shift` keep them. `policy` maps
        a target to the variables that it reads instead (and as well, if it is among them). The variables in
        `shared_cause` are all moved by one slip of the same action, so they gain a hidden common cause.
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
        """Shows an intervention as a new on/off parent of its targets, by default named as in "do(x)"."""
        (found,) = self.roles(x=targets)
        return surgery.add_switch(self, found, f"do({', '.join(found)})" if name is None else name)

    def hide(self, *names: Names) -> Graph:
        """The latent projection: the graph without these variables, and without those that are marked hidden."""
        return surgery.project(self, self.hidden.union(self.known(_joined(names))))

    def cpdag(self, experiments: Iterable[Names] = ()) -> EquivalenceClass:
        """The graphs that fit the same data. Each experiment is a name, or a list of names that are set together."""
        experiments = [experiments] if isinstance(experiments, str) else experiments or ()
        return equivalence_class(self._projection, [self._observed_roles(targets=names)[0] for names in experiments])

    def equivalent(self, other: Graph, experiments: Iterable[Names] = ()) -> bool:
        """Whether the graphs imply the same independences among observed variables, under the experiments too."""
        if not isinstance(other, Graph):
            raise ButforError(f"A {type(other).__name__} is not a graph.", "Pass a Graph, such as Graph('x -> y').")
        experiments = [experiments] if isinstance(experiments, str) else list(experiments or ())
        if self.observed != other.observed:
            return False
        if not experiments and (self._projection.bidirected or other._projection.bidirected):
            return separation.same_independences(self, other)
        return self.cpdag(experiments) == other.cpdag(experiments)

    def adjusts(self, x: Names, y: Names, given: Names = ()) -> bool:
        """Whether averaging P(y | x, given) over `given` yields P(y | do(x)) in every model with this graph."""
        return adjustment.adjusts(self, *self.roles(x=x, y=y, given=given))

    def adjustment_sets(
        self, x: Names, y: Names, *, including: Names = (), excluding: Names = ()
    ) -> Enumeration[Variables]:
        """The minimal observed sets to adjust for: [] if none works, and [set()] if none is needed."""
        self.require_observed(self.known(including := name_list(including)))
        valid = adjustment.adjustments(self, *self.roles(x=x, y=y, including=including, excluding=excluding))
        return Enumeration(list if valid is None else valid.minimal)

    def optimal_adjustment_set(self, x: Names, y: Names, *, excluding: Names = ()) -> OrderedSet[str] | None:
        """The valid set whose estimate has the least asymptotic variance, or None if no set is valid.

        With hidden or excluded variables no set need be best in every model. This one is then the best among
        those made of ancestors of x and y.
        """
        valid = adjustment.adjustments(self, *self.roles(x=x, y=y, including=(), excluding=excluding))
        return None if valid is None else valid.beside_y()

    def front_door_sets(self, x: Names, y: Names) -> Enumeration[Variables]:
        """The minimal observed sets that carry all of the effect and meet the front-door criterion."""
        roles = self.roles(x=x, y=y)
        return Enumeration(lambda: adjustment.front_door_sets(self, *roles))

    def instruments(self, x: Names, y: Names) -> Enumeration[adjustment.Instrument]:
        """The observed variables that are tied to x, and to y only by its effect, each with what must be given."""
        roles = self.roles(x=x, y=y)
        return Enumeration(lambda: adjustment.instruments(self, *roles))

    def rule_applies(self, rule: int, y: Names, z: Names, *, do: Names = (), given: Names = ()) -> bool:
        """Checks a rule of the do-calculus. With `do` and `given` on both sides, the rules say that

        1. P(y | z) = P(y),  2. P(y | do(z)) = P(y | z),  3. P(y | do(z)) = P(y).
        """
        return adjustment.rule_applies(self.links, rule, *self.roles(y=y, z=z, do=do, given=given))

    def identify(self, y: Names, do: Names = (), given: Names = ()) -> Estimand:
        """A formula for P(y | do(...), given) in the observed law. Raises `NotIdentifiable` only if there is none."""
        y, do, given = self._observed_roles(y=y, do=do, given=given)
        return Estimand(self._projection, y, do, given, identification.identify(self._projection, y, do, given))

    @property
    def _projection(self) -> Graph:
        return self._without_hidden if self.hidden else self

    @cached_property
    def _without_hidden(self) -> Graph:
        return self.hide()

    def _observed_roles(self, **roles: Names) -> list[list[str]]:
        found = self.roles(**roles)
        self.require_observed(name for names in found for name in names)
        return found


def _parts_of(source: Any) -> dict[str, list[Any]]:
    if source is None:
        return {}
    if isinstance(source, nx.Graph):
        return exchange.from_networkx(source)
    if isinstance(diagram := getattr(source, "graph", source), Diagram):
        return {part: list(getattr(diagram, part)) for part in PARTS}
    return reading.read(source)


def _joined(groups: Iterable[Names]) -> list[str]:
    return [name for group in groups for name in name_list(group)]
