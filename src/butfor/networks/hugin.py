"""Reads Hugin's NET language, as Hugin, bnlearn, aGrUM and SamIam write it."""

from __future__ import annotations

import itertools
import re
from typing import Any

from butfor.errors import ButforError
from butfor.networks.draft import Draft, Numbers, Table, Variable, read_numbers, unsupported
from butfor.networks.parsing import Grammar
from butfor.networks.source import Source

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"'
_COMMENT = r"%[^\n]*+"

# An attribute's value is one token: most are only for display, and `data` can be very long.
_GRAMMAR = Grammar(
    "Hugin NET",
    rf"""
    start: (net | node | potential | CLASS)*
    net: "net" attributes
    node: KIND+ NAME attributes
    potential: "potential" "(" NAME ("|" NAME*)? ")" attributes
    attributes: "{{" (states | attribute)* "}}"
    states: "states" "=" "(" STRING* ")" ";"
    attribute: NAME "=" VALUE ";"

    KIND.2: /(?:node|discrete|continuous|decision|utility|function|temporal)(?=\s++[^\s{{])/
    CLASS: /class\s[\s\S]*+/
    NAME: /[^\s{{}}()|=;%",]++/
    STRING: /{_STRING}/
    VALUE: /(?>(?:[=<>!]=|[^;{{}}=%"<>!]++|[<>!]|{_STRING}|{_COMMENT})+)/
    %ignore /\s++|{_COMMENT}/
    """,
    {"KIND": "'node'", "NAME": "a name", "STRING": "a state in double quotes", "VALUE": "a value"},
)
_COMMENTS = re.compile(_COMMENT)
_INNERMOST_GROUP = re.compile(r"\(([^()]*+)\)")
_GROUPS_IN_A_PART = 10  # which take as long to check as one token does to parse
_ESCAPED = re.compile(r'\\(["\\])')


def read_hugin(source: Source) -> Draft:
    blocks = _GRAMMAR.parse(source)
    for block in blocks:
        if not hasattr(block, "children"):
            remedy = "Save it from Hugin as a flat network (a domain)."
            raise unsupported("This is a class of an object-oriented network", source.place(block.line), remedy)
    variables = [_variable(block.children, source) for block in blocks if block.data == "node"]
    widths = {variable.name: len(variable.states) for variable in variables}
    tables = [_table(block.children, widths, source) for block in blocks if block.data == "potential"]
    return Draft(variables, tables, source.place(1))


def _variable(parts: list[Any], source: Source) -> Variable:
    *kinds, token, attributes = parts
    name, place = str(token), source.place(token.line)
    for kind in kinds:
        if kind not in ("discrete", "node"):
            raise unsupported(f"{name!r} is a {kind} node", place)
    lists = [each.children for each in attributes.children if each.data == "states"]
    if len(lists) > 1:
        raise ButforError(f"{name!r} lists its states twice.", "Remove one of the lists.", place)
    states = tuple(_ESCAPED.sub(r"\1", string[1:-1]) for strings in lists for string in strings)
    return Variable(name, states if any(states) else _numeric_states(attributes, source) or states, place)


def _numeric_states(attributes: Any, source: Source) -> tuple[str, ...]:
    """Numbered and interval nodes may leave their labels blank, and go by their values."""
    values = [word for value in _values(attributes, "state_values") for word in source.names(_bare(value)).split()]
    if any(_bare(value).strip() == "interval" for value in _values(attributes, "subtype")):
        return tuple(f"{low} - {high}" for low, high in itertools.pairwise(values))
    return tuple(values)


def _table(parts: list[Any], widths: dict[str, int], source: Source) -> Table:
    child, *parents = map(str, parts[:-1])
    for value in _values(parts[-1], "model_data"):
        if _bare(value).strip():
            remedy = "Have Hugin generate its table, and keep `data` without `model_data`."
            raise unsupported(f"{child!r} is defined by an expression", source.place(value.line), remedy)
    whole = [_data(value, child, widths.get(child) or 1, source) for value in _values(parts[-1], "data")]
    return Table(child, tuple(parents), source.place(parts[0].line), whole=whole, holds_weights=True)


def _data(value: Any, child: str, width: int, source: Source) -> Numbers:
    numbers = read_numbers(_bare(value), source, value.line)
    # Rows are weights, so no sum would reveal a number that has slipped into the next row.
    text = _COMMENTS.sub("", value)
    source.spend("parts", text.count("(") // _GROUPS_IN_A_PART)
    for group in _INNERMOST_GROUP.finditer(text):
        if (count := len(group[1].split())) % width:
            problem = f"A row of {child!r} needs {width} numbers, but has {count}."
            line = value.line + text.count("\n", 0, group.start())
            raise ButforError(problem, "Give one for each state.", source.place(line))
    return numbers


def _values(attributes: Any, name: str) -> list[Any]:
    return [each.children[1] for each in attributes.children if each.data == "attribute" and each.children[0] == name]


def _bare(value: str) -> str:
    return _COMMENTS.sub("", value).replace("(", " ").replace(")", " ")
