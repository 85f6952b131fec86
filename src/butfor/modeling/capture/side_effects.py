"""Side effects and exceptions in code that only some units run.

Both sides of a random branch are traced, so a change to an older object would reach units that never took the
branch. Objects made since the paths parted are theirs alone, and may change.
"""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

import jax
import numpy as np

from butfor.modeling.capture.trace import ACTIVE, active, refusal
from butfor.utils.errors import ButforError
from butfor.utils.installation import InstallationError, broken_installation
from butfor.utils.user_code import is_library, raised_at

CONTAINERS = (list, dict, set, deque, bytearray, np.ndarray)
TRACING_ERRORS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class PathEnded(BaseException):
    """Every unit on the path being traced has left it, by `return`, `break`, `continue` or an exception."""


REFUSALS = (ButforError, RecursionError, *TRACING_ERRORS)
UNCATCHABLE = (PathEnded, *REFUSALS)


def made(value: Any) -> Any:
    """Note that a mutable object is new."""
    if trace := ACTIVE.get():
        trace.made[id(value)] = trace.tick()
        trace.alive.append(value)
    return value


def parted_at() -> int:
    """When the latest path that still waits parted from this one; 0 if none waits."""
    trace = ACTIVE.get()
    return max((join.parted_at for join in trace.joins), default=0) if trace else 0


def is_shared(value: Any) -> bool:
    time = parted_at()
    return time > 0 and active().made.get(id(value), 0) < time


def changing(value: Any) -> Any:
    """The object, which is about to change."""
    if is_shared(value):
        refuse_change(f"An older {type(value).__name__} is changed")
    return value


def refuse_if_aliased(array: np.ndarray) -> None:
    """`array += random` makes a new array, which any other name for the old one would miss."""
    names = 0
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not is_library(frame.f_globals.get("__name__")):
            for name, value in frame.f_locals.items():
                names += value is array and name not in frame.f_code.co_freevars
        frame = frame.f_back
    if names > 1:
        raise refusal(
            "A random value is put into a NumPy array that has another name too.",
            "Make a new array, as in `total = total + value`, and return it if the caller needs it.",
        )


def rebinding(name: str) -> None:
    if parted_at():
        refuse_change(f"{name!r}, which belongs to another scope, is assigned")


def refuse_change(what: str) -> NoReturn:
    raise refusal(
        f"{what} under a branch on a random value.",
        "Compute a value in the branch and store it afterwards, as in `items.append(a if test else b)`.",
    )


@contextmanager
def barrier() -> Iterator[None]:
    trace = active()
    trace.joins.append(SimpleNamespace(parted_at=trace.tick(), arrivals=()))
    try:
        yield
    finally:
        trace.joins.pop()


@contextmanager
def unchanged(values: Iterable[Any]) -> Iterator[None]:
    """Refuse if the library code inside changes a container that other paths share."""
    watched = [(value, _contents(value)) for value in values if isinstance(value, CONTAINERS) and is_shared(value)]
    yield
    for value, before in watched:
        if _contents(value)[0] != before[0]:
            changing(value)


def _contents(value: Any) -> tuple[object, object]:
    """Something that compares equal while the container is unchanged, and the items, so that their ids stay theirs."""
    if isinstance(value, np.ndarray | bytearray):
        return bytes(value) if isinstance(value, bytearray) else value.tobytes(), None
    items = [*value, *value.values()] if isinstance(value, dict) else list(value)
    return list(map(id, items)), items


def depends_on_branch(error: BaseException) -> bool:
    """Whether an exception is one that units meet by their values, as opposed to a mistake in the code."""
    if isinstance(error, REFUSALS) or not isinstance(error, Exception) or broken_installation(error):
        return False
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    raised_by_user = (
        last is not None
        and not is_library(last.tb_frame.f_globals.get("__name__"))
        and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )
    return raised_by_user or isinstance(error, ArithmeticError | LookupError)


def defer(error: BaseException, anchor: Any = None) -> None:
    """Turn an exception on a random path into a check: it matters only if that path can be taken."""
    problem = f"The model raises {error!r} for some units."
    remedy = "Keep those units from this line with `if` (`try` cannot catch it), or exclude them with `given`."
    active().fail_if(True, problem, remedy, anchor=anchor, place=raised_at(error.__traceback__))


def explained(error: Exception) -> ButforError:
    """What to tell the user of an exception met while reading their function."""
    if broken := (error if isinstance(error, InstallationError) else broken_installation(error)):
        return broken
    place = raised_at(error.__traceback__)
    if isinstance(error, ButforError):
        error.place = error.place or place
        return error
    if isinstance(error, RecursionError):
        return ButforError("A recursion here does not end.", "Give it a depth limit that is not random.", place)
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return ButforError(
            "A random value is tested where butfor cannot follow both outcomes: in library code, or in a function "
            "whose source is not available.",
            "Put the function in a file or a notebook, use `jnp.where`, or wrap the call in `bf.external`.",
            place,
        )
    if any(isinstance(one, TRACING_ERRORS) for one in (error, error.__cause__)) or "Tracer" in str(error):
        return ButforError(
            "A random value is used where a plain Python or NumPy value is needed.",
            "Use `jax.numpy` (with `x.at[i].set(v)` to change an array), or wrap the call in `bf.external`.",
            place,
        )
    if "RandomText" in str(error):
        return ButforError("Text made from a random number is used as a value.", "Compute with the number.", place)
    if "distribution got invalid" in str(error):
        remedy = "Scales and rates must be positive, and probabilities lie between 0 and 1 and sum to 1."
        return ButforError(f"The {error}", remedy, place)
    return ButforError(f"The model raises {type(error).__name__}: {error}", "Correct this line.", place)
