"""Runs a Lark grammar over a file, and words its syntax errors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from butfor.io.networks.network_source import NetworkSource
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from lark import Lark

C_COMMENT = r"\/\/[^\n]*+|\/\*[\s\S]*?\*\/"
SLASH = r"\/(?![\/*])"  # one that starts no comment


def without_comments(text: str, string: str) -> str:
    """The text on the same lines, less C's comments. They do not start inside what the pattern `string` matches."""
    if "/" not in text:
        return text
    return re.sub(f"({string})|{C_COMMENT}", lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)


@dataclass(frozen=True)
class Grammar:
    """Lark `rules`, and what to call each terminal that is not a literal. Lark is imported on first use."""

    format: str
    rules: str
    descriptions: Mapping[str, str]

    @cached_property
    def _parser(self) -> Lark:
        from lark import Lark

        return Lark(self.rules, parser="lalr", maybe_placeholders=False)

    def parse(self, source: NetworkSource) -> list[Any]:
        """The trees and tokens directly under the start rule."""
        from lark import UnexpectedCharacters, UnexpectedToken

        text = source.text()
        try:
            parser, token = self._parser.parse_interactive(text), None
            for token in parser.iter_parse():  # noqa: B007
                source.spend("parts", 1)
            return parser.feed_eof(token).children
        except (UnexpectedCharacters, UnexpectedToken) as error:
            if isinstance(error, UnexpectedToken) and error.token.type == "$END":
                problem, place = "the file ends too soon", source.place(text.rstrip().count("\n") + 1)
            else:
                start = error.pos_in_stream or 0
                word = re.split(r"\s", text[start : start + 30])[0]
                problem, place = f"{word!r} is out of place", source.place(error.line, error.column)
            expected = error.expected if isinstance(error, UnexpectedToken) else error.allowed
            raise ButforError(f"This is not valid {self.format}: {problem}.", self._remedy(expected), place) from None

    def _remedy(self, expected: Iterable[str]) -> str:
        literals = {
            each.name: repr(each.pattern.value) for each in self._parser.terminals if each.pattern.type == "str"
        }
        words = {**literals, **self.descriptions}
        return f"Put {' or '.join(sorted({words[name] for name in expected if name in words}))} here."
