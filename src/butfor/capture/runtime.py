"""Everything that rewritten code calls."""

from butfor.capture.calls import attribute, callee, discarded
from butfor.capture.effects import UNCATCHABLE, changing, made, rebinding
from butfor.capture.functions import text
from butfor.capture.lookups import fixed_subject, is_sequence, subscript
from butfor.capture.operators import binary, chain, in_place, unary
from butfor.capture.paths import (
    Branches,
    Function,
    Generator,
    Loop,
    both,
    bound,
    conditional,
    either,
    loop_test,
    negation,
)
from butfor.capture.ragged import Item, collected, filtered, flattened, items, lazily

slice_ = slice

__all__ = [
    "UNCATCHABLE",
    "Branches",
    "Function",
    "Generator",
    "Item",
    "Loop",
    "attribute",
    "binary",
    "both",
    "bound",
    "callee",
    "chain",
    "changing",
    "collected",
    "conditional",
    "discarded",
    "either",
    "filtered",
    "fixed_subject",
    "flattened",
    "in_place",
    "is_sequence",
    "items",
    "lazily",
    "loop_test",
    "made",
    "negation",
    "rebinding",
    "slice_",
    "subscript",
    "text",
    "unary",
]  # fmt: skip
