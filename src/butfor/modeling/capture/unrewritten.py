"""Catches operators in code that could not be rewritten, where JAX's meaning differs from Python's."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable
from types import CodeType

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup, reduce_all
from butfor.core.terms.layout import Movement
from butfor.core.terms.term import BOOL, Term
from butfor.utils.errors import ButforError, Place
from butfor.utils.user_code import is_library_file

Callers = Callable[[], Iterable[tuple[CodeType, int]]]  # code and instruction offsets, innermost first
OUT_OF_RANGE = "Keep it in range with `min` or `if`, or exclude such cases with `given`."


def watch(checks: list[Check], primitive: str, result: Term, callers: Callers) -> None:
    """Look at one traced operation. Rewritten code has no operators left, so any that made it is raw."""
    adds_booleans = primitive == "or" and result.dtype == BOOL
    while isinstance(result.op, Movement):
        result = result.args[0]
    looks_up = primitive in ("dynamic_slice", "gather") and isinstance(result.op, Lookup)
    if not adds_booleans and not looks_up:
        return
    for code, offset in callers():
        if is_library_file(code.co_filename, "jax"):
            continue
        if is_library_file(code.co_filename) or offset < 0:
            return
        instruction, place = _instruction(code, offset)
        if adds_booleans and instruction.argrepr in ("+", "+="):
            raise ButforError(
                'Random Booleans are added where butfor cannot rewrite the code, and JAX would take their "or".',
                "Write `1 * a + b`, or put the function in a file or a notebook and call it from the model.",
                place,
            )
        if looks_up and (instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"):
            checks += _range_checks(result, place)
        return


def user_line(callers: Callers) -> Place | None:
    own = (_instruction(code, offset)[1] for code, offset in callers() if not is_library_file(code.co_filename))
    return next(own, None)


def _instruction(code: CodeType, offset: int) -> tuple[dis.Instruction, Place]:
    found = [one for one in dis.get_instructions(code) if one.offset <= max(offset, 0)][-1]
    return found, Place(code.co_filename, getattr(found.positions, "lineno", None) or code.co_firstlineno)


def _range_checks(lookup: Term, place: Place) -> list[Check]:
    table, *indices = lookup.args
    checks = []
    for index, length in zip(indices, table.shape, strict=False):
        outside = reduce_all("any", ops.or_(ops.lt(index, 0), ops.le(length, index)))
        problem = f"An index is out of range for a length of {length}, for some units."
        checks.append(Check(outside, problem, OUT_OF_RANGE, place))
    return checks
