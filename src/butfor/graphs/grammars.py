"""The syntax of arrows, dagitty and DOT: three dialects of one small language."""

from __future__ import annotations

import html
import re
from functools import cache
from typing import TYPE_CHECKING

from butfor.utils.errors import ButforError
from butfor.utils.identifiers import LETTERS

if TYPE_CHECKING:
    from lark import Lark

_BARE_NAME = rf"[\w.](?:[{LETTERS}.]|-(?![->]))*+"
_QUOTED = r'"(?:[^"\\]|\\[\s\S])*+"'
_COMMENT = r"(?:#|\/\/)[^\n]*+|\/\*[\s\S]*?\*\/"
_GAP = rf"(?:[\s\ufeff]|{_COMMENT})*+"
_JOINED = rf"{_QUOTED}(?:{_GAP}\+{_GAP}{_QUOTED})*+"
_HTML = r"<(?:[^<>]|<(?:[^<>]|<[^<>]*+>)*+>)*+>"
_HEADER = re.compile(
    rf"{_GAP}(?:strict\b{_GAP})?(dag|digraph|graph|pdag|mag|pag)(?![{LETTERS}.-]){_GAP}"
    rf"(?:(?:-?{_BARE_NAME}|{_JOINED}|(?!<-){_HTML}){_GAP})?\{{",
    re.IGNORECASE,
)
_SHARED = rf"""
    chain: _group (ARROW _group)* attributes
    attributes: ("[" (attribute | "," | ";")* "]")*
    attribute: _name ("=" _name)?
    QUOTED: /{_JOINED}/
    %ignore /{_COMMENT}/
"""
_WORDS = rf"""
    _name: NAME | QUOTED
    ARROW: /<-[>@]?|->|--@?|@-[->@]|[→←↔]/
    NAME: /-?{_BARE_NAME}/
"""
# To Graphviz every character beyond ASCII is a letter, and it writes such names without quotes.
_DOT_WORDS = rf"""
    _name: NAME | QUOTED | HTML
    ARROW.2: /<->?|->|--/
    NAME: /-?(?:[\w.]|[^\0-~\s\ufeff])(?:[\w.]|[^\0-~\s\ufeff]|-(?![->]))*+/
    HTML: /{_HTML}/
"""
_GRAMMARS = {
    # Statements need a separator here, so that a name with a space is not read as two variables.
    "arrows": r"""
        block: chain? ((";" | _NEWLINE) chain?)*
        _group: names
        names: _name | "{" (_name | ",")* "}"
        _NEWLINE: /\n/
        %ignore /[^\S\n]+|\ufeff/
    """,
    "dagitty": r"""
        file: "strict"i? "dag"i _name? "{" block "}" ";"*
        block: (chain | setting | ";" | ",")*
        setting: _name "=" _name
        _group: names | subgraph
        subgraph: "{" block "}"
        names: _name
        %ignore /[\s\ufeff]+/
    """,
    "dot": r"""
        file: "strict"i? "digraph"i _name? "{" block "}" ";"*
        block: (chain | setting | defaults | ";")*
        setting: _name "=" _name
        defaults: (NODE | EDGE | GRAPH) attributes
        _group: names | subgraph
        subgraph: ("subgraph"i _name?)? "{" block "}"
        names: _name port* ("," _name port*)*
        port: ":" _name
        NODE: "node"i
        EDGE: "edge"i
        GRAPH: "graph"i
        %ignore /[\s\ufeff]+/
    """,
}
HINTS = {
    "arrows": "Write edges as in 'z -> x -> y; x <-> y', with ; or a new line between statements, braces around "
    'several variables ({a, b} -> c), and double quotes around a name such as "blood pressure".',
    "dagitty": "A dagitty graph looks like 'dag { u [latent]  u -> x  x -> y  x <-> y }'.",
    "dot": "A DOT graph looks like 'digraph { x -> y; x -> y [dir=both] }'.",
}
_STRICT = re.compile(f"{_GAP}strict", re.IGNORECASE)
_PIECES = re.compile(f"({_QUOTED})|{_COMMENT}")


def dialect_of(text: str) -> str:
    header = _HEADER.match(text)
    kind = header[1].lower() if header else ""
    if kind == "mag":
        raise ButforError(
            "A 'mag' stands for many causal graphs, since an arrow in it does not rule out an unobserved confounder.",
            "Write the one that you assume as a 'dag', with <-> for each unobserved confounder.",
        )
    if kind not in ("", "dag", "digraph"):
        raise ButforError(f"A {kind!r} does not give every edge a direction.", "Use a 'dag' or a 'digraph'.")
    return {"": "arrows", "dag": "dagitty", "digraph": "dot"}[kind]


def is_strict(text: str) -> bool:
    return bool(_STRICT.match(text))


@cache
def parser(dialect: str) -> Lark:
    from lark import Lark

    start = "block" if dialect == "arrows" else "file"
    words = _DOT_WORDS if dialect == "dot" else _WORDS
    return Lark(_GRAMMARS[dialect] + _SHARED + words, start=start, parser="lalr", maybe_placeholders=False)


def unquoted(token: str) -> str:
    """A backslash escapes a quotation mark or itself, and joins the lines of a long name."""
    if token.startswith('"'):
        return re.sub(r'\\(?:(["\\])|\r?\n)', r"\1", _joined(token))
    return token[1:-1] if token.startswith("<") else str(token)


def displayed(label: str, node: str) -> str:
    """The text that Graphviz shows for a label's token, on one line."""
    if label.startswith("<"):
        text = re.sub(r"<[^<>]*+>", lambda tag: "\n" * (tag[0][:3].lower() == "<br"), label[1:-1]).strip()
    else:
        escapes = {"N": node, "\n": "", "\r\n": ""} | dict.fromkeys("nlr", "\n")
        text = _joined(label) if label.startswith('"') else label
        text = re.sub(r"\\(\r\n|[\s\S])", lambda escape: escapes.get(escape[1], escape[1]), text)
    if "\n" in text:
        text = " ".join(text.split())
    return re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), text)


def _joined(token: str) -> str:
    """What stands inside the quotes of "a" + "b"."""
    return "".join(piece[1:-1] for piece in _PIECES.findall(token))
