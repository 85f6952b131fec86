"""Everything that rewritten code calls."""

from butfor.modeling.capture.arithmetic import binary, in_place, unary
from butfor.modeling.capture.branches import Branches, both, bound, conditional, either, negation, waiting
from butfor.modeling.capture.calls import attribute, callee, discarded
from butfor.modeling.capture.comparisons import chain
from butfor.modeling.capture.exits import Function, Generator, LoopExit, finishing, loop_test
from butfor.modeling.capture.lookups import fixed_subject, is_sequence, subscript
from butfor.modeling.capture.ragged import collected, filtered, flattened, lazily
from butfor.modeling.capture.random_text import text
from butfor.modeling.capture.sequences import Item, items
from butfor.modeling.capture.side_effects import UNCATCHABLE, changing, made, rebinding

slice_ = slice

__all__ = [
    "UNCATCHABLE",
    "Branches",
    "Function",
    "Generator",
    "Item",
    "LoopExit",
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
