"""Reads Hugin's NET language, as Hugin, bnlearn, aGrUM and SamIam write it."""

from __future__ import annotations

import itertools
import re
from typing import Any

from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, Numbers, read_numbers, unsupported
from butfor.io.networks.grammar import Grammar
from butfor.io.networks.network_source import NetworkSource
from butfor.utils.errors import ButforError

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"'
_COMMENT = r"%[^\n]*+"
# aGrUM leaves the quotes off, even from intervals such as [0;1.5[ and (0;1.5[.
_BARE_STATE = r'[\[(][\w.+-]++;[\w.+-]++[\[\])]|[^\s"();,%](?:[^\s"();,]|,(?![\s)]))*+'

# An attribute's value is one token: most are only for display, and `data` can be very long.
_GRAMMAR = Grammar(
    "Hugin NET",
    rf"""
    start: (net | node | potential | class)*
    class: "class" NAME "{{" (attribute | node | potential)* ("}}" | INSTANCE)
    net: "net" attributes
    node: KIND+ NAME attributes
    potential: "potential" "(" NAME ("|" NAME*)? ")" attributes
    attributes: "{{" (states | attribute)* "}}"
    states: "states" "=" "(" (STRING* | BARE_STATE+) ")" ";"
    attribute: NAME "=" VALUE ";"

    KIND.2: /(?:node|discrete|continuous|decision|utility|function|temporal)(?=\s++[^\s{{=])/
    INSTANCE.2: /instance\s++[^\s=][\s\S]*+/
    NAME: /[^\s{{}}()|=;%",]++/
    STRING: /{_STRING}/
    BARE_STATE: /{_BARE_STATE}/
    VALUE: /(?>(?:[=<>!]=|[^;{{}}=%"<>!]++|[<>!]|{_STRING}|{_COMMENT})+)/
    %ignore /\s++|{_COMMENT}/
    """,
    {"KIND": "'node'", "NAME": "a name", "STRING": "a state in double quotes", "VALUE": "a value"},
)
_COMMENTS = re.compile(_COMMENT)
_INNERMOST_GROUP = re.compile(r"\(([^()]*+)\)")
_GROUPS_IN_A_PART = 10  # which take as long to check as one token does to parse
_ESCAPED = re.compile(r'\\(["\\])')


def read_hugin(source: NetworkSource) -> Draft:
    blocks = _flat(_GRAMMAR.parse(source), source)
    variables = [_variable(block.children, source) for block in blocks if block.data == "node"]
    widths = {variable.name: len(variable.states) for variable in variables}
    tables = [_table(block.children, widths, source) for block in blocks if block.data == "potential"]
    return Draft(variables, tables, source.place(1))


def _flat(blocks: list[Any], source: NetworkSource) -> list[Any]:
    """The blocks of the network. A class that stands alone, and holds no instance of another, is a plain network."""
    classes = [block.children for block in blocks if block.data == "class"]
    remedy = "Save it from Hugin as a flat network (a domain)."
    for name, *contents in classes:
        if contents and not hasattr(contents[-1], "children"):
            problem = f"The class {name.value!r} of an object-oriented network holds an instance of another"
            raise unsupported(problem, source.place(contents[-1].line), remedy)
    if classes and len(blocks) > 1:
        problem = f"The class {classes[0][0].value!r} is one part of an object-oriented network"
        raise unsupported(problem, source.place(classes[0][0].line), remedy)
    return classes[0][1:] if classes else blocks


def _variable(parts: list[Any], source: NetworkSource) -> DraftVariable:
    *kinds, token, attributes = parts
    name, place = str(token), source.place(token.line)
    for kind in kinds:
        if kind not in ("discrete", "node"):
            raise unsupported(f"{name!r} is a {kind} node", place)
    lists = [each.children for each in attributes.children if each.data == "states"]
    if len(lists) > 1:
        raise ButforError(f"{name!r} lists its states twice.", "Remove one of the lists.", place)
    states = tuple(_state(token) for tokens in lists for token in tokens)
    return DraftVariable(name, states if any(states) else _numeric_states(attributes, source) or states, place)


def _state(token: Any) -> str:
    return _ESCAPED.sub(r"\1", token[1:-1]) if token.type == "STRING" else str(token)


def _numeric_states(attributes: Any, source: NetworkSource) -> tuple[str, ...]:
    """Numbered and interval nodes may leave their labels blank, and go by their values."""
    values = [word for value in _values(attributes, "state_values") for word in source.names(_bare(value)).split()]
    if any(_bare(value).strip() == "interval" for value in _values(attributes, "subtype")):
        return tuple(f"{low} - {high}" for low, high in itertools.pairwise(values))
    return tuple(values)


def _table(parts: list[Any], widths: dict[str, int], source: NetworkSource) -> DraftTable:
    child, *parents = map(str, parts[:-1])
    for value in _values(parts[-1], "model_data"):
        if _bare(value).strip():
            remedy = "Have Hugin generate its table, and keep `data` without `model_data`."
            raise unsupported(f"{child!r} is defined by an expression", source.place(value.line), remedy)
    whole = [_data(value, child, widths.get(child) or 1, source) for value in _values(parts[-1], "data")]
    return DraftTable(child, tuple(parents), source.place(parts[0].line), whole=whole, holds_weights=True)


def _data(value: Any, child: str, width: int, source: NetworkSource) -> Numbers:
    numbers = read_numbers(_bare(value), source, value.line)
    # Rows are weights, so no sum would reveal a number that has slipped into the next row.
    text = _COMMENTS.sub("", value)
    source.spend("parts", text.count("(") // _GROUPS_IN_A_PART)
    for group in _INNERMOST_GROUP.finditer(text):
        if (count := len(group[1].split())) % width:
            problem = f"A row of {child!r} needs {width} numbers, but has {count}."
            line = value.line + text.count("\n", 0, group.start())
            remedy = "Give one for each state. A state with a space in its name needs double quotes."
            raise ButforError(problem, remedy, source.place(line))
    return numbers


def _values(attributes: Any, name: str) -> list[Any]:
    return [each.children[1] for each in attributes.children if each.data == "attribute" and each.children[0] == name]


def _bare(value: str) -> str:
    return _COMMENTS.sub("", value).replace("(", " ").replace(")", " ")
