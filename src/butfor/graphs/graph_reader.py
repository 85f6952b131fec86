"""Reads the statements of arrows, dagitty and DOT into the parts of a graph."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from butfor.graphs import grammars
from butfor.graphs.attributes import MARKS, MEANINGFUL, SYNONYMS, TRUE_NAME, drawn_arrow, is_invisible, is_on, marks
from butfor.graphs.diagram import ROLES
from butfor.graphs.grammars import displayed, unquoted
from butfor.utils.errors import ButforError, Place, suggest

if TYPE_CHECKING:
    from lark import Token

MOST_CHARACTERS = 1_000_000  # bounds the parser's time and memory
MOST_EDGES = 200_000  # short text can make many: {a b} -> {c d} joins every pair
DEEPEST_NESTING = 50  # blocks are read by recursion, which Python limits

_ARROW_MARKS = ("hidden", "latent", "intervened", "cut", *ROLES.values(), "adjusted", "pos")
_ASCII = {"→": "->", "←": "<-", "↔": "<->"}

Defaults = dict[str, dict[str, str]]  # the attributes that a new "node" or "edge" starts with


def read(text: str, file: str = "the graph's text") -> dict[str, list[Any]]:
    """The arguments of a graph's constructor, from text in any of the three dialects."""
    from lark import UnexpectedInput

    if not isinstance(text, str):
        raise ButforError(
            f"A graph cannot be made of this {type(text).__name__}.",
            "Use Graph('x -> y'), Graph(model), Graph(directed=pairs) or Graph.read(path).",
        )
    if len(text) > MOST_CHARACTERS:
        raise ButforError(f"The text is over {MOST_CHARACTERS:,} characters long.", "Use Graph(directed=pairs).")
    reader = _Reader(text, file)
    try:
        tree = grammars.parser(reader.dialect).parse(text)
    except UnexpectedInput as error:
        found = str(getattr(error, "token", None) or getattr(error, "char", ""))
        problem = f"The graph has an unexpected {found[:40]!r}." if found.strip() else "A statement ends too early."
        raise ButforError(problem, grammars.HINTS[reader.dialect], reader.place(error)) from None
    reader.block(tree if reader.dialect == "arrows" else tree.children[-1], _Scope(), {"node": {}, "edge": {}})
    return reader.parts()


@dataclass
class _Scope:
    """A graph or subgraph. One with a name can be opened again, and then still has its members and defaults."""

    depth: int = 0
    members: dict[str, None] = field(default_factory=dict)
    defaults: Defaults = field(default_factory=dict)
    subgraphs: dict[str, _Scope] = field(default_factory=dict)


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.dialect, self.text, self.file = grammars.dialect_of(text), text, file
        self.is_strict = self.dialect == "dot" and grammars.is_strict(text)
        self.nodes: dict[str, dict[str, str]] = {}
        self.edges: dict[object, tuple[str, Token, str, dict[str, str]]] = {}
        self.spellings: dict[str, str] = {}
        self.edge_count = 0

    def place(self, where: Any) -> Place:
        line = max(where.line or 1, 1)
        return Place(self.file, line, max(where.column or 1, 1), self.text.split("\n")[line - 1])

    def block(self, tree: Any, scope: _Scope, inherited: Defaults) -> dict[str, None]:
        """Takes in some statements, and returns the nodes that they mention."""
        if scope.depth > DEEPEST_NESTING:
            raise ButforError(f"Braces are nested more than {DEEPEST_NESTING} deep.", "Write the edges out.")
        defaults = {kind: outer | scope.defaults.get(kind, {}) for kind, outer in inherited.items()}
        mentioned: list[str] = []
        for statement in tree.children:
            if statement.data == "defaults" and (kind := statement.children[0].lower()) in defaults:
                attributes = self.attributes(statement.children[1], of_node=kind == "node")
                scope.defaults.setdefault(kind, {}).update(attributes)
                defaults[kind] |= attributes
            elif statement.data == "chain":
                mentioned += self.chain(statement, scope, defaults)
        names = dict.fromkeys(mentioned)
        scope.members |= names
        return names

    def chain(self, tree: Any, scope: _Scope, defaults: Defaults) -> list[str]:
        *links, last = tree.children
        attributes = self.attributes(last, of_node=len(links) == 1)
        # dagitty keeps these words for the drawing's settings. With a mark or an edge, one can only be a variable.
        if self.dialect == "dagitty" and len(links) == 1 and last.children and MARKS.isdisjoint(attributes):
            if links[0].children in (["graph"], ["node"]):
                return []
        mentioned: list[str] = []
        groups = [self.group(group, scope, defaults, mentioned) for group in links[::2]]
        if len(links) == 1:
            for name in mentioned:
                self.nodes[name] |= attributes
        elif attributes and marks(attributes):
            raise ButforError(
                "Only a variable can be latent, intervened on or given a role, not an edge.",
                "Mark it in a statement of its own, as in 'u -> x; u [latent=true]'.",
                self.place(links[1]),
            )
        for left, arrow, right in zip(groups, links[1::2], groups[1:], strict=False):
            if left and right:
                self.join(left, arrow, right, defaults["edge"], attributes)
        return mentioned

    def group(self, tree: Any, scope: _Scope, defaults: Defaults, mentioned: list[str]) -> Collection[str]:
        """The nodes that an edge from here would join. Those that are written here are added to `mentioned`."""
        if tree.data == "subgraph":
            *name, block = tree.children
            inner = _Scope(scope.depth + 1)
            inner = scope.subgraphs.setdefault(unquoted(name[0]), inner) if name else inner
            mentioned += self.block(block, inner, defaults)
            return inner.members
        names = [self.spelling(unquoted(token)) for token in tree.children if isinstance(token, str)]
        for name in names:
            if name not in self.nodes:
                self.nodes[name] = dict(defaults["node"])
        mentioned += names
        return names

    def spelling(self, name: str) -> str:
        """An accent can be stored in two ways, which look the same."""
        return self.spellings.setdefault(unicodedata.normalize("NFC", name), name)

    def join(
        self, left: Collection[str], arrow: Token, right: Collection[str], defaults: dict[str, str], own: dict[str, str]
    ) -> None:
        self.edge_count += len(left) * len(right)
        if self.edge_count > MOST_EDGES:
            raise ButforError(f"The text has over {MOST_EDGES:,} edges.", "Use Graph(directed=pairs).")
        attributes = defaults | own
        # In a strict graph, or under the same key, a repeated edge changes the first one.
        key = "" if self.is_strict else own.get("key") if self.dialect == "dot" else None
        for first, second in product(left, right):
            identity = len(self.edges) if key is None else (first, arrow.value, second, key)
            earlier = self.edges.get(identity)
            self.edges[identity] = first, arrow, second, (earlier[-1] | own if earlier else attributes)

    def attributes(self, tree: Any, of_node: bool) -> dict[str, str]:
        found = {}
        for attribute in tree.children:
            token, *value = attribute.children
            key = unquoted(token)
            if self.dialect == "arrows" and key not in _ARROW_MARKS:
                problem = f"There is no mark {key[:40]!r}."
                raise ButforError(problem, suggest(key, _ARROW_MARKS, "marks"), self.place(token))
            # dagitty writes digraphs too, and only it leaves out a value. In DOT, target="_top" is for a link.
            if not value or (of_node and self.dialect == "dagitty"):
                key = SYNONYMS.get(key, key)
            if key in MEANINGFUL:
                found[key] = "true" if not value else str(value[0]) if key == "label" else unquoted(value[0])
        return found

    def names(self) -> dict[str, str]:
        """Each node's variable. A number is only a handle, so a numbered node in DOT goes by its label."""
        nodes: dict[str, str] = {}
        room = MOST_CHARACTERS
        for node, attributes in self.nodes.items():
            name = node
            if TRUE_NAME in attributes:
                name = self.spelling(unquote(attributes[TRUE_NAME]))
            elif self.dialect == "dot" and node.isdecimal() and "label" in attributes:
                room -= len(attributes["label"]) + attributes["label"].count(r"\N") * (len(node) - 1)
                if room < 0:
                    raise ButforError(f"The labels come to over {MOST_CHARACTERS:,} characters.", "Shorten them.")
                label = displayed(attributes["label"], node)
                name = self.spelling(label) if label.strip() else node
            if nodes.setdefault(name, node) != node:
                problem = f"The nodes {nodes[name]!r} and {node!r} are both labelled {name!r}."
                raise ButforError(problem, "Give each its own label: a numbered node takes its name from it.")
        return {node: name for name, node in nodes.items()}

    def parts(self) -> dict[str, list[Any]]:
        parts: defaultdict[str, list[Any]] = defaultdict(list)
        names = self.names()
        for first, token, second, attributes in self.edges.values():
            pair = names[first], names[second]
            try:
                arrow = drawn_arrow(pair[0], _ASCII.get(token.value, token.value), pair[1], attributes)
            except ButforError as error:
                raise ButforError(error.problem, error.remedy, self.place(token)) from None
            if arrow:
                kinds = ("cut", "cut_bidirected") if is_on(attributes, "cut") else ("directed", "bidirected")
                parts[kinds[arrow == "<->"]].append(pair[::-1] if arrow == "<-" else pair)
        joined = {name for pairs in parts.values() for pair in pairs for name in pair}
        for node, attributes in self.nodes.items():
            if names[node] in joined or not is_invisible(attributes):
                for part in ("nodes", *marks(attributes)):
                    parts[part].append(names[node])
        return dict(parts)
