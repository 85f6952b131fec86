"""What the attributes of nodes and edges mean, in DOT, dagitty and NetworkX."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from butfor.graphs.diagram import ROLES
from butfor.utils.errors import ButforError, suggest

Attributes = Mapping[str, Any]

TRUE_NAME = "butfor_name"  # holds, percent-encoded, a name that dagitty cannot
SYNONYMS = {  # dagitty's
    **dict.fromkeys(("u", "l"), "latent"),
    **dict.fromkeys(("e", "source"), "exposure"),
    **dict.fromkeys(("o", "target"), "outcome"),
    "s": "selected",
}
_HIDING = ("hidden", "latent", "unobserved")
_OTHER_MARKS = {"intervened": "intervened", **ROLES}
MARKS = frozenset((*_HIDING, "observed", *_OTHER_MARKS.values()))
_DRAWING = frozenset(("dir", "arrowhead", "arrowtail", "style", "color"))
MEANINGFUL = MARKS | _DRAWING | {"cut", "key", "label", TRUE_NAME}

_DIRECTIONS = {"forward": "->", "back": "<-", "both": "<->", "none": "--"}
_ARROWS = {(False, True): "->", (True, False): "<-", (True, True): "<->"}  # by whether the tail and the head point
# Graphviz builds an arrow from up to four of these, each perhaps hollow (o) or halved (l, r).
_POINTED = "normal|vee|curve|open|halfopen|empty"
_BLUNT = "box|crow|diamond|ediamond|dot|icurve|inv|tee"
_SHAPE = re.compile(rf"(?:o?[lr]?(?:{_POINTED}|{_BLUNT}|none)){{1,4}}")
_POINTED_SHAPE = re.compile(rf"(?:o?[lr]?(?:{_POINTED}|none))+")
_LONGEST_WORD = 200  # A default is looked at again for each node or edge, so it must cost little.


def _word(attributes: Attributes, key: str) -> str:
    """A value as text. One that came to NetworkX through pydot still has its quotes."""
    return "" if (value := attributes.get(key)) is None else str(value)[:_LONGEST_WORD].strip('"')


def is_on(attributes: Attributes, key: str) -> bool:
    return key in attributes and _word(attributes, key).lower() not in ("false", "no", "0", "", "none")


def marks(attributes: Attributes) -> list[str]:
    """The sets of a graph that a variable belongs to, such as "hidden" and "exposures"."""
    if MARKS.isdisjoint(attributes):
        return []
    # Graphviz writes an empty value for a node that an attribute was never set on.
    is_unobserved = str(attributes.get("observed", "")) not in ("", '""') and not is_on(attributes, "observed")
    is_hidden = is_unobserved or any(is_on(attributes, key) for key in _HIDING)
    return ["hidden"] * is_hidden + [part for part, key in _OTHER_MARKS.items() if is_on(attributes, key)]


def is_invisible(attributes: Attributes) -> bool:
    return any(style.strip() in ("invis", "invisible") for style in _word(attributes, "style").split(","))


def drawn_arrow(first: str, arrow: str, second: str, attributes: Attributes) -> str | None:
    """The edge as Graphviz draws it: "->", "<-" or "<->", or None if it is only there to steer the layout."""
    if _DRAWING.isdisjoint(attributes) and arrow in ("->", "<-", "<->"):
        return arrow
    if is_invisible(attributes) or _word(attributes, "color") in ("invis", "transparent", "none"):
        return None

    def refusal(fault: str, remedy: str = "Use ->, or <-> for an unobserved confounder.") -> ButforError:
        return ButforError(f"The edge between {first!r} and {second!r} has {fault}.", remedy)

    def end(key: str, is_drawn: bool) -> str:
        shape = (_word(attributes, key) or "normal") if is_drawn else "none"
        if not _SHAPE.fullmatch(shape):
            raise refusal(f"{key}={shape!r}, which is not a shape in DOT", "Use normal or none.")
        return shape.replace("none", "")

    if direction := _word(attributes, "dir"):
        if direction not in _DIRECTIONS:
            raise refusal(f"dir={direction!r}", suggest(direction, _DIRECTIONS, "directions"))
        arrow = _DIRECTIONS[direction]
    tail, head = end("arrowtail", "<" in arrow), end("arrowhead", ">" in arrow)
    if "@" in arrow or "odot" in tail or "odot" in head:
        raise refusal("a circle, which in a PAG leaves its direction open")
    if not tail and not head:
        raise refusal("no direction")
    if tail and head and not _POINTED_SHAPE.fullmatch(tail + head):
        remedy = "Make one of them none, or both normal for an unobserved confounder."
        raise refusal(f"the ends {tail!r} and {head!r}, which do not say where it points", remedy)
    return _ARROWS[bool(tail), bool(head)]
