"""Reads BIF, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

from __future__ import annotations

import re
from typing import Any

from butfor.errors import ButforError
from butfor.networks.draft import Draft, Numbers, Row, Table, Variable, read_numbers, unsupported
from butfor.networks.parsing import Grammar
from butfor.networks.source import Source

# A whole row is one token, because the parser's cost is per token. Repeats are atomic, so time stays linear.
_QUOTED = r'"[^"\n]*+"'
_COMMENT = r"\/\/[^\n]*+|\/\*[\s\S]*?\*\/"
_SLASH = r"\/(?![\/*])"
_NUMBERS = rf'(?>(?:[^;{{}}()"\/]++|{_COMMENT}|{_SLASH})*)'
_CONDITION = rf'\((?>(?:[^;{{}}()"\/]++|{_QUOTED}|{_COMMENT}|{_SLASH})*)\)'
# Some writers leave out the semicolon, so a property also ends where a line starts the next statement.
_PROPERTY_TEXT = rf'(?>(?:{_QUOTED}|[^;\n"]++|"|\n\s*+(?!(?:property|type|table|default)\b|[}}(]))*)'

_GRAMMAR = Grammar(
    "BIF",
    rf"""
    start: (network | variable | probability)*
    network: "network" NAME* "{{" PROPERTY* "}}"
    variable: "variable" NAME "{{" (PROPERTY | discrete | CONTINUOUS)* "}}"
    discrete: "type" "discrete" "[" COUNT "]" STATES ";"?
    probability: "probability" "(" NAME "|"? (","? NAME)* ")" "{{" (ROW | TABLE | DEFAULT | PROPERTY)* "}}"

    NAME: /{_QUOTED}|(?>(?:[^\s,;|{{}}()"\/]++|{_SLASH})+)/
    COUNT: /[0-9]{{1,9}}/
    STATES: /\{{(?>(?:[^;{{}}"\/]++|{_QUOTED}|{_COMMENT}|{_SLASH})*)\}}/
    CONTINUOUS: /type\s++continuous[^;]*+;/
    ROW: /{_CONDITION}{_NUMBERS};?\s*+/
    TABLE: /table\b{_NUMBERS};?/
    DEFAULT: /default\b{_NUMBERS};?/
    PROPERTY: /property\b{_PROPERTY_TEXT};?/
    %ignore /\s++|{_COMMENT}/
    """,
    {
        "NAME": "a name",
        "COUNT": "the number of states",
        "STATES": "states like { yes, no }",
        "ROW": "a row like (yes, no) 0.2, 0.8;",
        "TABLE": "'table'",
        "DEFAULT": "'default'",
        "PROPERTY": "'property'",
    },
)
_ROW_START = re.compile(_CONDITION)
_QUOTED_OR_COMMENT = re.compile(f"({_QUOTED})|{_COMMENT}")
_LABEL = re.compile(rf'{_QUOTED}|[^\s,"]+')
_FUNCTION = re.compile(r'property[\s"]+function\b')


def read_bif(source: Source) -> Draft:
    draft = Draft(place=source.place(1))
    for block in _GRAMMAR.parse(source):
        if block.data == "variable":
            draft.variables.append(_variable(block.children, source))
        elif block.data == "probability":
            draft.tables.append(_table(block.children, source))
    return draft


def _variable(parts: list[Any], source: Source) -> Variable:
    name, place = parts[0].strip('"'), source.place(parts[0].line)
    if any(part.type == "CONTINUOUS" for part in parts if isinstance(part, str)):
        raise unsupported(f"{name!r} is continuous", place)
    types = [part.children for part in parts if not isinstance(part, str)]
    if len(types) != 1:
        remedy = "Give it one line like: type discrete [ 2 ] { yes, no };"
        raise ButforError(f"{name!r} has {len(types)} type declarations.", remedy, place)
    [(count, listed)] = types
    states = _labels(listed[1:-1], int(count))
    if len(states) != int(count):
        problem = f"{name!r} declares {count} states, but lists {len(states)}."
        raise ButforError(problem, "Correct the count or the list.", source.place(count.line))
    return Variable(name, states, place)


def _table(tokens: list[Any], source: Source) -> Table:
    child, *parents = (token.strip('"') for token in tokens if token.type == "NAME")
    table = Table(child, tuple(parents), source.place(tokens[0].line), child_slowest=True)
    for token in tokens:
        if token.type == "ROW" and (condition := _ROW_START.match(token)):
            labels = _labels(condition[0][1:-1], len(parents))
            table.rows.append(Row(labels, _numbers(token, condition.end(), source)))
        elif token.type == "DEFAULT":
            table.rows.append(Row(None, _numbers(token, len("default"), source)))
        elif token.type == "TABLE":
            table.whole.append(_numbers(token, len("table"), source))
        elif token.type == "PROPERTY" and _FUNCTION.match(token):
            remedy = "Write out its full table and remove this property: BIF does not define how such rows combine."
            raise unsupported(f"{child!r} is a noisy-max or other function node", source.place(token.line), remedy)
    return table


def _labels(text: str, expected: int) -> tuple[str, ...]:
    """Commas separate labels, which may then hold spaces; in other dialects, spaces do."""
    text = _without_comments(text)
    labels = tuple(map(str.strip, text.split(",")))
    if len(labels) == expected and '"' not in text:
        return labels
    return tuple(label.strip('"') for label in _LABEL.findall(text))


def _numbers(token: Any, start: int, source: Source) -> Numbers:
    text = _without_comments(token[start:]).replace(",", " ").replace(";", " ")
    return read_numbers(text, source, token.line + token.count("\n", 0, start))


def _without_comments(text: str) -> str:
    if "/" not in text:
        return text
    return _QUOTED_OR_COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
