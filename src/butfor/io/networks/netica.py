"""Reads Netica's DNET-1 language. Variables go by their names, not by their titles."""

from __future__ import annotations

import bisect
import itertools
import re
from typing import Any

from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, Numbers, certainties, read_numbers, unsupported
from butfor.io.networks.grammar import C_COMMENT, SLASH, Grammar, without_comments
from butfor.io.networks.network_source import NetworkSource
from butfor.utils.errors import ButforError

_STRING = r'"(?>(?:[^"\\]++|\\[\s\S])*)"'

# A field's value is one token: most are only for display, and `probs` can be very long.
_GRAMMAR = Grammar(
    "Netica DNET",
    rf"""
    start: "bnet" NAME body ";"?
    body: "{{" (field | block)* "}}"
    block: NAME+ CLASSES? body ";"?
    field: NAME "=" VALUE body? ";"

    NAME: /[^\s{{}}()=;,"\/]++/
    CLASSES: /\([\w\s,]*+\)/
    VALUE: /(?>(?:[^;{{}}="\/]++|{_STRING}|{C_COMMENT}|{SLASH})+)/
    %ignore /\s++|{C_COMMENT}/
    """,
    {"NAME": "a name", "VALUE": "a value"},
)
_ENTRY = re.compile(rf'((?:[^,"]++|{_STRING})*+),')
_ESCAPE = re.compile(r"\\(\n[ \t]*+|.)")
_ESCAPES = {"n": " ", "t": " ", "\n": ""}
_WORD = re.compile(r"[#@*A-Za-z](?<![^ \t\n].)\S*+")
_PUNCTUATION = str.maketrans("(),", "   ")
_UNDEFINED = ("*", "@undef")
_CONSTANT_KINDS = (["CONSTANT"], ["ASSUME"])  # notes on the drawing, and numbers for equations


def read_netica(source: NetworkSource) -> Draft:
    _, body = _GRAMMAR.parse(source)
    blocks = [block.children for block in body.children if block.data == "block" and block.children[0] == "node"]
    nodes = [_Node(block, source) for block in blocks]
    constants = {node.name for node in nodes if node.entries("kind") in _CONSTANT_KINDS}
    draft = Draft(place=source.place(1))
    for node in nodes:
        if node.name in constants:
            continue
        variable, parents = node.variable(), tuple(node.entries("parents"))
        if linked := [parent for parent in parents if parent in constants]:
            raise unsupported(f"{node.name!r} has the constant node {linked[0]!r} as a parent", node.place)
        draft.variables.append(variable)
        draft.tables.append(DraftTable(node.name, parents, node.place, whole=node.numbers(variable)))
    return draft


class _Node:
    def __init__(self, block: list[Any], source: NetworkSource) -> None:
        keyword, *header, body = block
        self.source, self.place = source, source.place(keyword.line)
        if len(header) != 1 or header[0].type != "NAME":
            problem = "A node needs a name of one word, and cannot inherit from a class."
            raise ButforError(problem, "Write it like: node Rain { ... }; with all of its fields.", self.place)
        self.name = str(header[0])
        self.fields: dict[str, Any] = {}
        for key, value, *_ in (each.children for each in body.children if each.data == "field"):
            if self.fields.setdefault(str(key), value) is not value:
                raise ButforError(f"{self.name!r} has `{key}` twice.", "Remove one.", source.place(key.line))
        self.is_continuous = self.entries("discrete") == ["FALSE"]

    def entries(self, key: str) -> list[str]:
        """A field's values, however they are nested. One that is left out between two commas keeps its place."""
        if key not in self.fields:
            return []
        text = self.source.names(without_comments(self.fields[key], _STRING))
        self.source.spend("parts", text.count(","))
        entries = [_unquoted(entry.strip(" \t\n()")) for entry in _ENTRY.findall(text + ",")]
        return [] if entries == [""] else entries

    def variable(self) -> DraftVariable:
        for kind in self.entries("kind"):
            if kind != "NATURE":
                raise unsupported(f"{self.name!r} is a {kind.lower()} node", self.place)
        if any(delay not in ("", "0") for delay in self.entries("delays")):
            remedy = "Expand it over time in Netica, and save the result."
            raise unsupported(f"{self.name!r} has the delayed links of a dynamic network", self.place, remedy)
        # The states go by the first of these that each one has.
        namings = self.entries("states"), self.entries("statetitles"), self._level_names(), self._numbered()
        if self.is_continuous and not any(namings):
            raise unsupported(f"{self.name!r} is continuous", self.place, "Discretize it in Netica.")
        names = itertools.zip_longest(*namings, fillvalue="")
        states = tuple(next(filter(None, each), f"#{position}") for position, each in enumerate(names))
        return DraftVariable(self.name, states, self.place)

    def _level_names(self) -> list[str]:
        levels = self.entries("levels")
        if not self.is_continuous:
            return levels
        return [first if first == second else f"{first} to {second}" for first, second in itertools.pairwise(levels)]

    def _numbered(self) -> list[str]:
        count = "".join(self.entries("numstates")) or "0"
        if not re.fullmatch("[0-9]{1,9}", count):
            raise ButforError(f"{self.name!r} has {count!r} states.", "Give `numstates` a whole number.", self.place)
        self.source.spend("parts", int(count))
        return [""] * int(count)

    def numbers(self, variable: DraftVariable) -> list[Numbers]:
        """The table, if there is one. Netica infers from it, and only builds it from an equation when told to."""
        positions = {f"#{position}": position for position in range(len(variable.states))}
        positions |= {state: position for position, state in enumerate(self.entries("states"))}
        if "functable" in self.fields and ("probs" not in self.fields or self.entries("chance") == ["DETERMIN"]):
            return [self._function(variable, positions)]
        if "probs" in self.fields:
            return [self._probabilities(len(variable.states), positions)]
        if "equation" in self.fields:
            remedy = "In Netica, choose Table > Equation to Table, and save the result."
            raise unsupported(f"{self.name!r} is defined only by an equation", self.place, remedy)
        return []

    def _probabilities(self, width: int, positions: dict[str, int]) -> Numbers:
        value, spelled_out = self.fields["probs"], itertools.count(width, width)
        text = without_comments(value, _STRING).translate(_PUNCTUATION)

        def numeric(word: re.Match[str]) -> str:
            self.source.spend("parts", 1)
            if word[0] in _UNDEFINED:
                raise self._unfilled(word[0], value.line + text.count("\n", 0, word.start()))
            if (position := positions.get(word[0])) is None:
                return "0" if word[0] == "@imposs" else word[0]
            self.source.require_room("numbers", next(spelled_out))
            return "0 " * position + "1" + " 0" * (width - position - 1)  # a state stands for a row that is sure of it

        return read_numbers(_WORD.sub(numeric, text), self.source, value.line)

    def _function(self, variable: DraftVariable, positions: dict[str, int]) -> Numbers:
        """Each row's result is a state, or else a value that `levels` assigns to one."""
        results, line = self.entries("functable"), self.fields["functable"].line
        others = [result for result in dict.fromkeys(results) if result not in positions]
        for result in others:
            if result in (*_UNDEFINED, "@imposs"):
                raise self._unfilled(result, line)
        if others and "levels" in self.fields:
            levels = self._values(self.entries("levels"), self.fields["levels"].line)
            values = self._values(others, line)
            if self.is_continuous:
                found = _intervals(values, levels)
            else:
                found = list(map({level: position for position, level in enumerate(levels)}.get, values))
            positions = positions | {result: at for result, at in zip(others, found, strict=True) if at is not None}
        return certainties(results, positions, variable, self.source, line)

    def _values(self, entries: list[str], line: int) -> list[float]:
        values = read_numbers(" ".join(entries), self.source, line).values.tolist()
        if len(values) != len(entries):
            problem = f"A list of {self.name!r} has a comma too many or too few."
            raise ButforError(problem, "Put one between each two values.", self.source.place(line))
        return values

    def _unfilled(self, mark: str, line: int) -> ButforError:
        return ButforError(
            f"The table of {self.name!r} is not filled in where it has {mark}.",
            "Fill in every row, since an intervention can reach parents' states that never occur together.",
            self.source.place(line),
        )


def _intervals(values: list[float], levels: list[float]) -> list[int | None]:
    """The interval that each value lies in. Each holds its lower end, and the highest holds both of its ends."""
    rising, last = sorted(levels), len(levels) - 2
    is_rising = rising == levels

    def interval(value: float) -> int | None:
        if last < 0 or not rising[0] <= value <= rising[-1]:
            return None
        at = bisect.bisect_left(rising, value)
        if rising[at : at + 2] != [value, value]:  # a repeated level is an interval of one point
            at = min(bisect.bisect_right(rising, value) - 1, last)
        return at if is_rising else last - at

    return list(map(interval, values))


def _unquoted(entry: str) -> str:
    if not entry.startswith('"'):
        return entry
    return _ESCAPE.sub(lambda escape: _ESCAPES.get(escape[1][0], escape[1]), entry[1:-1])
