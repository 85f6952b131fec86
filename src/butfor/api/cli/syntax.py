"""The question language: from text to a tree, without looking at any model.

What follows `=` is kept as text. Whether `5-12` is a state or a subtraction depends on the variable.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from butfor.utils.errors import ButforError, Place
from butfor.utils.identifiers import LETTERS

QUESTION = "question"
MOST_CHARACTERS = 20_000  # far more than anyone types; it bounds the parser's time
MOST_DEPTH = 100  # the tree is read by recursion, which Python limits

_GRAMMAR = r"""
question: KIND ("(" asked story ")" | "[" asked story "]")
case: asked story
effect: KIND "(" names ("|" (_name | set) ("," (_name | set))*)? ")"
set: _DO _name ("," _name)* ")"
names: _name ("," _name)*
_name: NAME | QUOTED
asked: _claim ("," _claim)*
story: ("|" _term ("," _term)*)?
_term: _claim | do
_claim: sum | comparison
comparison: sum (EQUALS | SAME | DIFFERENT) value | sum ORDER sum
do: _DO assignment ("," assignment)* ")"
assignment: variable EQUALS value

!value: _piece+
!_piece: TEXT | QUOTED | "(" (_piece | ",")* ")" | "[" (_piece | ",")* "]"

?sum: product | sum (PLUS | MINUS) product -> arithmetic
?product: factor | product (TIMES | OVER) factor -> arithmetic
?factor: variable | NUMBER -> number | (PLUS | MINUS) factor -> signed | "(" sum ")" -> group
variable: (NAME | QUOTED) ("[" INDEX ("," INDEX)* "]")?

KIND: "P" | "E"
_DO.2: /do *\(/
EQUALS: "="
SAME: "=="
DIFFERENT: "!="
ORDER: /[<>]=?/
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
INDEX: /-?[0-9]{1,18}/
QUOTED: /"[^"]*"|'[^']*'/
TEXT: /[^ ,|()\[\]"']+/
%ignore / +/
"""
_NAME = rf"NAME: /[^\W\d][{LETTERS}]*(\.[{LETTERS}]+)*/"

_EFFECT_FORM = "Write P(y | do(x), z): names without values, and conditions after `do`."
_EXPECTED = {
    "NAME": "a name",
    "NUMBER": "a number",
    "INDEX": "a whole number",
    "TEXT": "a value",
    "PLUS": "an operator",
    "EQUALS": "'='",
    "COMMA": "','",
    "VBAR": "'|'",
    "RPAR": "')'",
    "RSQB": "']'",
}


@dataclass(frozen=True)
class NumberNode:
    column: int
    text: str


@dataclass(frozen=True)
class VariableNode:
    column: int
    name: str
    index: tuple[int, ...] = ()


@dataclass(frozen=True)
class OperationNode:
    column: int
    operator: str
    operands: tuple[Expression, ...]


Expression = NumberNode | VariableNode | OperationNode


@dataclass(frozen=True)
class ValueNode:
    """The text after `=`, `==` or `!=`: a label, or an expression that is yet to be parsed."""

    column: int
    text: str
    quoted: bool = False


@dataclass(frozen=True)
class ComparisonNode:
    column: int
    left: Expression
    operator: str
    right: Expression | ValueNode


@dataclass(frozen=True)
class DoNode:
    column: int
    assignments: tuple[tuple[VariableNode, ValueNode], ...]


@dataclass(frozen=True)
class ParsedQuestion:
    text: str
    kind: str
    asked: tuple[Expression | ComparisonNode, ...]
    story: tuple[Expression | ComparisonNode | DoNode, ...]


def place(text: str, column: int) -> Place:
    return Place(QUESTION, 1, column, text)


def parse(text: str, rule: str = "question") -> ParsedQuestion:
    """A "question", or a "case": what stands inside a question's brackets, which has no kind."""
    text = _one_line(text)
    *kind, asked, story = _tree(text, 0, len(text), rule).children
    if len(asked.children) > MOST_DEPTH:
        raise ButforError(
            f"More than {MOST_DEPTH} terms come before the bar.",
            "Ask about fewer, or ask from Python.",
            place(text, asked.children[MOST_DEPTH].meta.start_pos + 1),
        )
    parts = [tuple(_node(child, text) for child in part.children) for part in (asked, story)]
    return ParsedQuestion(text, "".join(kind), *parts)


def parse_effect(text: str) -> tuple[list[str], list[str], list[str]]:
    """The outcomes, targets and conditions of "P(y | do(x), z)", in which variables have no values."""
    text = _one_line(text)
    try:
        kind, outcomes, *terms = _tree(text, 0, len(text), "effect").children
    except ButforError as error:
        raise ButforError(error.problem, _EFFECT_FORM, error.place) from None
    if kind != "P":
        raise ButforError("A formula is for a distribution, not a mean.", _EFFECT_FORM, place(text, kind.start_pos + 1))
    targets: list[Token] = []
    given: list[Token] = []
    for term in terms:
        if isinstance(term, Token):
            given.append(term)
        elif given:
            problem = "A condition before `do` makes a counterfactual, which has no formula here."
            raise ButforError(problem, _EFFECT_FORM, place(text, term.meta.start_pos + 1))
        else:
            targets += term.children
    return list(map(_name, outcomes.children)), list(map(_name, targets)), list(map(_name, given))


def _name(token: Token) -> str:
    return token[1:-1] if token.type == "QUOTED" else str(token)


def _one_line(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        raise ButforError(
            f"The question has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.",
            "Ask it from Python instead.",
        )
    return re.sub(r"\s", " ", text)


def parse_value(question: ParsedQuestion, value: ValueNode) -> Expression:
    """Read a value that turned out not to be a label as an expression."""
    start = value.column - 1
    return _node(_tree(question.text, start, start + len(value.text), "sum"), question.text)


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR + _NAME, parser="lalr", start=["question", "case", "effect", "sum"], propagate_positions=True)


def _tree(text: str, start: int, end: int, rule: str) -> Any:
    # Padding keeps the columns those of the whole question.
    parser = _parser().parse_interactive(" " * start + text[start:end], start=rule)
    try:
        tree = parser.resume_parse()
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        raise _unexpected(text, end if ended else error.pos_in_stream or 0, end, parser.accepts()) from None
    level, depth = [tree], 0
    while level := [child for node in level for child in node.children if isinstance(child, Tree)]:
        depth += 1
        if depth > MOST_DEPTH:
            raise ButforError(
                f"Brackets and operations are nested more than {MOST_DEPTH} deep.",
                "Name a part of the expression in the model with bf.define, or ask from Python.",
                place(text, level[0].meta.start_pos + 1),
            )
    return tree


def _unexpected(text: str, at: int, end: int, accepted: set[str]) -> ButforError:
    word = re.match(r"\w{1,30}|.", text[at:end])
    problem = f"Unexpected {word[0]!r} in the question." if word else "Something is missing from the question."
    if "NAME" in accepted:
        accepted = accepted - {"PLUS"}  # here it would be a sign
    options = [words for terminal, words in _EXPECTED.items() if terminal in accepted]
    if "KIND" in accepted or ("LPAR" in accepted and not options):
        remedy = "A question looks like P(y | do(x=1), z=0) or E(y | x > 2)."
    elif word and word[0] in "'\"" and word[0] not in text[at + 1 :]:
        remedy = "Close the quotation mark."
    elif word and word[0] in "<>" and "COMMA" in accepted:
        remedy = "Write a range as two comparisons: 0 < x, x < 1."
    elif options:
        remedy = f"Expected {' or '.join(options)}. Put quotes around a name or label with unusual characters."
    else:
        remedy = "Nothing may follow the closing bracket."
    return ButforError(problem, remedy, place(text, at + 1))


def _node(tree: Tree, text: str) -> Any:
    column = tree.meta.start_pos + 1
    parts: list[Any] = [child if isinstance(child, Token) else _node(child, text) for child in tree.children]
    match tree.data:
        case "number":
            return NumberNode(column, str(parts[0]))
        case "variable":
            return VariableNode(column, _name(parts[0]), tuple(map(int, parts[1:])))
        case "arithmetic":
            return OperationNode(parts[1].start_pos + 1, str(parts[1]), (parts[0], parts[2]))
        case "signed":
            return OperationNode(column, "-", (parts[1],)) if parts[0] == "-" else parts[1]
        case "group":
            return parts[0]
        case "value" if len(parts) == 1 and parts[0].type == "QUOTED":
            return ValueNode(column, parts[0][1:-1], quoted=True)
        case "value":
            return ValueNode(column, text[column - 1 : tree.meta.end_pos])
        case "comparison":
            return ComparisonNode(column, parts[0], "==" if parts[1] == "=" else str(parts[1]), parts[2])
        case "assignment":
            return parts[0], parts[2]
        case _:
            return DoNode(column, tuple(parts))
