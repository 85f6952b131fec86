"""Reads BIF, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

from __future__ import annotations

import re
from typing import Any

from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, Numbers, Row, read_numbers, unsupported
from butfor.io.networks.grammar import C_COMMENT, SLASH, Grammar, without_comments
from butfor.io.networks.network_source import NetworkSource
from butfor.utils.errors import ButforError

# A whole row is one token, because the parser's cost is per token. Repeats are atomic, so time stays linear.
_QUOTED = r'"[^"\n]*+"'
_NUMBERS = rf'(?>(?:[^;{{}}()"\/]++|{C_COMMENT}|{SLASH})*)'
_CONDITION = rf'\((?>(?:[^;{{}}()"\/]++|{_QUOTED}|{C_COMMENT}|{SLASH})*)\)'
# Some writers leave out the semicolon, so a property also ends where a line starts the next statement.
_PROPERTY_TEXT = rf'(?>(?:{_QUOTED}|[^;\n"]++|"|\n\s*+(?!(?:property|type|table|default)\b|[}}(]))*)'

_GRAMMAR = Grammar(
    "BIF",
    rf"""
    start: (network | variable | probability)*
    network: "network" NAME* "{{" PROPERTY* "}}"
    variable: "variable" NAME+ "{{" (PROPERTY | discrete | CONTINUOUS)* "}}"
    discrete: "type" "discrete" "[" COUNT "]" STATES ";"?
    probability: "probability" HEADER "{{" (ROW | TABLE | DEFAULT | PROPERTY)* "}}"

    NAME: /{_QUOTED}|(?>(?:[^\s,;|{{}}()"\/]++|{SLASH})+)/
    COUNT: /[0-9]{{1,9}}/
    STATES: /\{{(?>(?:[^;{{}}"\/]++|{_QUOTED}|{C_COMMENT}|{SLASH})*)\}}/
    CONTINUOUS: /type\s++continuous[^;]*+;/
    HEADER: /{_CONDITION}/
    ROW: /{_CONDITION}{_NUMBERS};?\s*+/
    TABLE: /table\b{_NUMBERS};?/
    DEFAULT: /default\b{_NUMBERS};?/
    PROPERTY: /property\b{_PROPERTY_TEXT};?/
    %ignore /\s++|{C_COMMENT}/
    """,
    {
        "NAME": "a name",
        "COUNT": "the number of states",
        "STATES": "states like { yes, no }",
        "HEADER": "variables like ( wet | rain, sprinkler )",
        "ROW": "a row like (yes, no) 0.2, 0.8;",
        "TABLE": "'table'",
        "DEFAULT": "'default'",
        "PROPERTY": "'property'",
    },
)
_ROW_START = re.compile(_CONDITION)
_WORD = re.compile(rf'{_QUOTED}|[^\s,"]+')
_BETWEEN_SEPARATORS = re.compile(rf'(?:{_QUOTED}|[^|,"]++)+')
_FUNCTION = re.compile(r'property[\s"]+function\b')


def read_bif(source: NetworkSource) -> Draft:
    source.require_room("parts", source.data.count(b"("))  # which is known long before the parser gets there
    blocks = _GRAMMAR.parse(source)
    variables = [_variable(block.children, source) for block in blocks if block.data == "variable"]
    declared = {variable.name for variable in variables}
    tables = [_table(block.children, declared, source) for block in blocks if block.data == "probability"]
    return Draft(variables, tables, source.place(1))


def _variable(parts: list[Any], source: NetworkSource) -> DraftVariable:
    tokens = [part for part in parts if not hasattr(part, "children")]
    name = " ".join(token.strip('"') for token in tokens if token.type == "NAME")
    place = source.place(tokens[0].line)
    if any(token.type == "CONTINUOUS" for token in tokens):
        raise unsupported(f"{name!r} is continuous", place)
    types = [part.children for part in parts if hasattr(part, "children")]
    if len(types) != 1:
        remedy = "Give it one line like: type discrete [ 2 ] { yes, no };"
        raise ButforError(f"{name!r} has {len(types)} type declarations.", remedy, place)
    [(count, listed)] = types
    states = _labels(source.names(listed[1:-1]), int(count))
    if len(states) != int(count):
        problem = f"{name!r} declares {count} states, but lists {len(states)}."
        raise ButforError(problem, "Correct the count or the list.", source.place(count.line))
    return DraftVariable(name, states, place)


def _table(tokens: list[Any], declared: set[str], source: NetworkSource) -> DraftTable:
    place = source.place(tokens[0].line)
    names = _names(source.names(tokens[0][1:-1]), declared)
    if not names:
        raise ButforError("This table names no variable.", "Write it like: probability ( wet | rain )", place)
    child, *parents = names
    table = DraftTable(child, tuple(parents), place, child_slowest=True)
    for token in tokens:
        if token.type == "ROW" and (condition := _ROW_START.match(token)):
            labels = _labels(source.names(condition[0][1:-1]), len(parents))
            table.rows.append(Row(labels, _numbers(token, condition.end(), source)))
        elif token.type == "DEFAULT":
            table.rows.append(Row(None, _numbers(token, len("default"), source)))
        elif token.type == "TABLE":
            table.whole.append(_numbers(token, len("table"), source))
        elif token.type == "PROPERTY" and _FUNCTION.match(token):
            remedy = "Write out its full table and remove this property: BIF does not define how such rows combine."
            raise unsupported(f"{child!r} is a noisy-max or other function node", source.place(token.line), remedy)
    return table


def _names(text: str, declared: set[str]) -> list[str]:
    """A bar, commas or spaces separate names, except that a declared name may hold spaces."""
    names = []
    for piece in _BETWEEN_SEPARATORS.findall(without_comments(text, _QUOTED)):
        phrase = " ".join(piece.split())
        names += [phrase] if phrase in declared else _words(piece)
    return names


def _labels(text: str, expected: int) -> tuple[str, ...]:
    """Commas separate labels, which may then hold spaces; in other dialects, spaces do."""
    text = without_comments(text, _QUOTED)
    labels = tuple(map(str.strip, text.split(",")))
    return labels if len(labels) == expected and '"' not in text else tuple(_words(text))


def _words(text: str) -> list[str]:
    return [word.strip('"') for word in _WORD.findall(text)]


def _numbers(token: Any, start: int, source: NetworkSource) -> Numbers:
    text = without_comments(token[start:], _QUOTED).replace(",", " ").replace(";", " ")
    return read_numbers(text, source, token.line + token.count("\n", 0, start))
