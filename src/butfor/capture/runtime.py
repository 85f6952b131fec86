"""Everything that rewritten code calls."""

from butfor.capture.calls import attribute, callee, discarded
from butfor.capture.comparisons import chain
from butfor.capture.effects import UNCATCHABLE, changing, made, rebinding
from butfor.capture.exits import Function, Generator, Loop, finishing, loop_test
from butfor.capture.formatting import text
from butfor.capture.lookups import fixed_subject, is_sequence, subscript
from butfor.capture.operators import binary, in_place, unary
from butfor.capture.paths import Branches, both, bound, conditional, either, negation, waiting
from butfor.capture.ragged import collected, filtered, flattened, lazily
from butfor.capture.sequences import Item, items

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
    "finishing",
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
    "waiting",
]
