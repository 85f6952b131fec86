"""Reads arrows, dagitty and DOT: three dialects of one small language."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

from butfor.basics.letters import LETTERS
from butfor.errors import ButforError, Place, suggest
from butfor.graphs.diagram import ROLES

if TYPE_CHECKING:
    from lark import Lark, Token

MOST_CHARACTERS = 1_000_000
MOST_EDGES = 200_000
DEEPEST_NESTING = 50

_BARE_NAME = rf"[\w.](?:[{LETTERS}.]|-(?![->]))*+"
_QUOTED = r'"(?:[^"\\]|\\[\s\S])*+"'
_COMMENT = r"(?:#|\/\/)[^\n]*+|\/\*[\s\S]*?\*\/"
_HEADER = re.compile(
    rf"(?:[\s\ufeff]|{_COMMENT})*+(?:strict\s+)?(dag|digraph|graph|pdag|mag|pag)"
    rf"(?:[ \t]++(?:{_BARE_NAME}|{_QUOTED}))?\s*+\{{",
    re.IGNORECASE,
)
_SHARED = rf"""
    chain: _group (ARROW _group)* attributes
    attributes: ("[" (attribute | "," | ";")* "]")*
    attribute: _name ("=" _value)?
    _name: NAME | QUOTED
    QUOTED: /{_QUOTED}/
    %ignore /{_COMMENT}/
"""
_WORDS = rf"""
    ARROW: "<->" | "->" | "<-" | "--" | "→" | "←" | "↔"
    NAME: /-?{_BARE_NAME}/
"""
# To Graphviz every character beyond ASCII is a letter, and it writes such names without quotes.
_DOT_WORDS = r"""
    ARROW: "<->" | "->" | "<-" | "--"
    NAME: /-?(?:[\w.]|[^\0-~\s\ufeff])(?:[\w.]|[^\0-~\s\ufeff]|-(?![->]))*+/
"""
_GRAMMARS = {
    # Statements need a separator here, so that a name with a space is not read as two variables.
    "arrows": r"""
        block: chain? ((";" | _NEWLINE) chain?)*
        _group: names
        names: _name | "{" (_name | ",")* "}"
        _value: _name
        _NEWLINE: /\n/
        %ignore /[^\S\n]+|\ufeff/
    """,
    "dagitty": r"""
        ?file: "dag"i _name? "{" block "}" -> file
        block: (chain | setting | ";" | ",")*
        setting: _name "=" _value
        _group: names | "{" block "}"
        names: _name
        _value: _name
        %ignore /[\s\ufeff]+/
    """,
    "dot": r"""
        ?file: "strict"i? "digraph"i _name? "{" block "}" -> file
        block: (chain | setting | defaults | ";")*
        setting: _name "=" _value
        defaults: (NODE | EDGE | GRAPH) attributes
        _group: names | (_SUBGRAPH _label?)? "{" block "}"
        _label: subgraph_name
        subgraph_name: _name
        names: _name port* ("," _name port*)*
        port: ":" _name
        _value: _name | HTML
        NODE: "node"i
        EDGE: "edge"i
        GRAPH: "graph"i
        _SUBGRAPH: "subgraph"i
        HTML: /<(?:[^<>]|<[^<>]*+>)*+>/
        %ignore /[\s\ufeff]+/
    """,
}
_HINTS = {
    "arrows": "Write edges as in 'z -> x -> y; x <-> y', with ; or a new line between statements, braces around "
    'several variables ({a, b} -> c), and double quotes around a name such as "blood pressure".',
    "dagitty": "A dagitty graph looks like 'dag { u [latent]  u -> x  x -> y  x <-> y }'.",
    "dot": "A DOT graph looks like 'digraph { x -> y; x -> y [dir=both] }'.",
}
_ARROW_MARKS = ("hidden", "latent", "intervened", "cut", *ROLES.values(), "adjusted", "pos")
_MEANINGFUL = ("hidden", "latent", "unobserved", "observed", "intervened", "cut", "dir", "style", *ROLES.values())
_ASCII = {"→": "->", "←": "<-", "↔": "<->"}


@cache
def _parser(dialect: str) -> Lark:
    from lark import Lark

    start = "block" if dialect == "arrows" else "file"
    words = _DOT_WORDS if dialect == "dot" else _WORDS
    return Lark(_GRAMMARS[dialect] + _SHARED + words, start=start, parser="lalr", maybe_placeholders=False)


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
    header = _HEADER.match(text)
    kind = header[1].lower() if header else ""
    if kind not in ("", "dag", "digraph"):
        raise ButforError(f"A {kind!r} does not give every edge a direction.", "Use a 'dag' or a 'digraph'.")
    reader = _Reader({"": "arrows", "dag": "dagitty", "digraph": "dot"}[kind], text, file)
    try:
        tree = _parser(reader.dialect).parse(text)
    except UnexpectedInput as error:
        found = str(getattr(error, "token", None) or getattr(error, "char", ""))
        problem = f"The graph has an unexpected {found[:40]!r}." if found.strip() else "A statement ends too early."
        raise ButforError(problem, _HINTS[reader.dialect], reader.place(error)) from None
    reader.block(tree if reader.dialect == "arrows" else tree.children[-1], {"node": {}, "edge": {}, "graph": {}}, 0)
    return dict(reader.parts)


def marks(attributes: dict[str, Any]) -> list[str]:
    """Which of "hidden", "intervened" and "cut" some attributes switch on, in the spellings of other tools too."""
    switches = {key: str(value).lower() not in ("false", "no", "0", "", "none") for key, value in attributes.items()}
    is_marked = any(map(switches.get, ("hidden", "latent", "unobserved")))
    switches["hidden"] = is_marked or not switches.get("observed", True)
    return [mark for mark in ("hidden", "intervened", "cut") if switches.get(mark)]


class _Reader:
    def __init__(self, dialect: str, text: str, file: str) -> None:
        self.dialect, self.text, self.file = dialect, text, file
        self.parts: defaultdict[str, list[Any]] = defaultdict(list)
        self.attributes_of: dict[str, dict[str, str]] = {}
        self.spellings: dict[str, str] = {}
        self.edge_count = 0

    def place(self, where: Any) -> Place:
        line = max(where.line or 1, 1)
        return Place(self.file, line, max(where.column or 1, 1), self.text.split("\n")[line - 1])

    def block(self, tree: Any, inherited: dict[str, dict[str, str]], depth: int) -> list[str]:
        """Takes in some statements, and returns the variables that they mention."""
        if depth > DEEPEST_NESTING:
            raise ButforError(f"Braces are nested more than {DEEPEST_NESTING} deep.", "Write the edges out.")
        defaults, mentioned = dict(inherited), []
        for statement in tree.children:
            if statement.data == "defaults":
                kind = statement.children[0].lower()
                defaults[kind] = defaults[kind] | self.attributes(statement.children[1])
            elif statement.data == "chain":
                mentioned += self.chain(statement, defaults, depth)
        if depth == 0:
            for name, attributes in self.attributes_of.items():
                for part in ("nodes", *(mark for mark in marks(attributes) if mark != "cut")):
                    self.parts[part].append(name)
                for part, mark in ROLES.items():
                    if attributes.get(mark, "").lower() == "true":
                        self.parts[part].append(name)
        return list(dict.fromkeys(mentioned))

    def chain(self, tree: Any, defaults: dict[str, dict[str, str]], depth: int) -> list[str]:
        *links, last = (child for child in tree.children if getattr(child, "data", "") != "subgraph_name")
        attributes = self.attributes(last)
        groups = [self.group(group, defaults, depth) for group in links[::2]]
        if len(groups) == 1:
            for name in groups[0]:
                self.attributes_of[name] |= attributes
        elif self.dialect == "arrows" and set(marks(attributes)) - {"cut"}:
            raise ButforError(
                "Only a variable can be hidden or intervened on, not an edge.",
                "Mark it in a statement of its own: 'u -> x; u [hidden]'.",
                self.place(links[1]),
            )
        for left, arrow, right in zip(groups, links[1::2], groups[1:], strict=False):
            self.edges(left, arrow, right, defaults["edge"] | attributes)
        return [name for group in groups for name in group]

    def group(self, tree: Any, defaults: dict[str, dict[str, str]], depth: int) -> list[str]:
        if tree.data == "block":
            return self.block(tree, defaults, depth + 1)
        names = [_unquoted(token) for token in tree.children if isinstance(token, str)]
        # An accent can be stored in two ways, which look the same.
        names = [self.spellings.setdefault(unicodedata.normalize("NFC", name), name) for name in names]
        for name in names:
            self.attributes_of.setdefault(name, dict(defaults["node"]))
        return names

    def edges(self, left: list[str], token: Token, right: list[str], attributes: dict[str, str]) -> None:
        arrow = _ASCII.get(token, str(token))
        arrow = {"both": "<->", "back": "<-", "none": "--"}.get(attributes.get("dir", ""), arrow)
        if attributes.get("style", "").startswith("invis"):  # only there to steer the layout
            return
        if arrow == "--":
            raise ButforError("An edge has no direction.", "Use ->, or <-> for a hidden cause.", self.place(token))
        self.edge_count += len(left) * len(right)
        if self.edge_count > MOST_EDGES:
            raise ButforError(f"The text has over {MOST_EDGES:,} edges.", "Use Graph(directed=pairs).")
        if "cut" in marks(attributes):
            part = "cut_bidirected" if arrow == "<->" else "cut"
        else:
            part = "bidirected" if arrow == "<->" else "directed"
        self.parts[part] += product(right, left) if arrow == "<-" else product(left, right)

    def attributes(self, tree: Any) -> dict[str, str]:
        found = {}
        for attribute in tree.children:
            key, *value = attribute.children
            if self.dialect == "arrows" and key not in _ARROW_MARKS:
                raise ButforError(
                    f"There is no mark {key[:40]!r}.", suggest(key, _ARROW_MARKS, "marks"), self.place(key)
                )
            found[_unquoted(key)] = _unquoted(value[0]) if value else "true"
        return {key: value for key, value in found.items() if key in _MEANINGFUL}


def _unquoted(token: str) -> str:
    """A backslash escapes a quotation mark or itself, and joins the lines of a long name."""
    return re.sub(r'\\(?:(["\\])|\r?\n)', r"\1", token[1:-1]) if token.startswith('"') else str(token)
