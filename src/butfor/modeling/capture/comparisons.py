"""Comparisons and `in` on random values, with Python's meaning."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, ValuesView
from typing import Any

import jax.numpy as jnp
import numpy as np

from butfor.core.terms.term import BOOL
from butfor.modeling.capture.arithmetic import call_operator, counted, outcomes, symbolic
from butfor.modeling.capture.branches import both, conditional, either, negation, truth
from butfor.modeling.capture.function_source import rewritten_method
from butfor.modeling.capture.random_values import (
    OneOf,
    as_array,
    by_word,
    distribute,
    has_words,
    index_of,
    is_numeric,
    is_random,
)
from butfor.modeling.capture.ranges import is_mixed, with_possible
from butfor.modeling.capture.sequences import Item, Ragged, items
from butfor.modeling.capture.trace import Tracer, refusal

_ON_ARRAYS = {
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
}


def compare(name: str, left: Any, right: Any) -> Any:
    if name in ("not_in", "is_not"):
        return negation(compare({"not_in": "in", "is_not": "is_"}[name], left, right))
    if name == "in":
        return _contains(right, left)
    if name != "is_" and (expression := symbolic(name, left, right)) is not None:
        return expression
    if isinstance(left, OneOf) or isinstance(right, OneOf):
        for label, other in ((left, right), (right, left)):
            if isinstance(label, OneOf) and name in ("eq", "ne"):
                label._note_unknown(other)
                if type(other) is str and has_words(label):
                    return by_word(functools.partial(getattr(operator, name), other), label)
        return distribute(lambda a, b: compare(name, a, b), left, right)
    if name == "is_":
        return _is(left, right)
    if (fields := _compared_parts(name, left, right)) and is_random(fields):
        return _compare_sequences(name, *fields)
    if not is_random(left) and not is_random(right):
        return call_operator(name, left, right)
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return _compare_sequences(name, left, right)
    if isinstance(left, Tracer) or isinstance(right, Tracer):
        return _compare_numbers(name, left, right)
    return call_operator(name, left, right)


def _is(left: Any, right: Any) -> Any:
    if left is right or not is_random((left, right)) or not (is_numeric(left) and is_numeric(right)):
        return left is right
    booleans = [as_array(side).dtype == BOOL for side in (left, right)]
    if any(map(is_mixed, (left, right))) or not (any(booleans) or np.ndim(left) or np.ndim(right)):
        raise refusal("A random number is compared with `is`.", "Use `==`.")
    return left == right if all(booleans) else False


def _compared_parts(name: str, left: Any, right: Any) -> list[list[Any]] | None:
    """What Python compares in place of two dicts with the same keys, or two instances of a dataclass."""
    if type(left) is not type(right):
        return None
    if type(left) is dict and name in ("eq", "ne") and left.keys() == right.keys():
        return [[side[key] for key in left] for side in (left, right)]
    method = getattr(type(left), "__eq__" if name == "ne" else f"__{name}__")
    is_generated = hasattr(method, "__code__") and method.__code__.co_filename == "<string>"
    if is_generated and dataclasses.is_dataclass(left):
        names = [field.name for field in dataclasses.fields(left) if field.compare]
        return [[getattr(side, field) for field in names] for side in (left, right)]
    return None


def _compare_numbers(name: str, left: Any, right: Any) -> Any:
    other = right if isinstance(left, Tracer) else left
    if isinstance(other, str):
        raise refusal(f"A random number is compared with the label {other!r}.", "Draw labels with bf.Choice.")
    if isinstance(other, list | tuple) and (left if other is right else right).ndim:
        left, right = jnp.asarray(left), jnp.asarray(right)
    elif not is_numeric(other) and not isinstance(other, int | float):
        if rewritten_method(other, "__eq__") or name not in ("eq", "ne"):
            return call_operator(name, left, right)
        return name == "ne"
    result = _ON_ARRAYS[name](counted(left), counted(right))
    return with_possible(result, outcomes(getattr(operator, name), left, right))


def _compare_sequences(name: str, left: Any, right: Any) -> Any:
    if isinstance(left, list) != isinstance(right, list):
        return getattr(operator, name)(left[:0], right[:0])
    if name in ("eq", "ne"):
        same = len(left) == len(right) and every(equals(a, b) for a, b in zip(left, right, strict=True))
        return same if name == "eq" else negation(same)
    if not left or not right:
        return getattr(operator, name)(len(left), len(right))
    return conditional(
        equals(left[0], right[0]),
        lambda: _compare_sequences(name, left[1:], right[1:]),
        lambda: compare(name, left[0], right[0]),
    )


def equals(left: Any, right: Any) -> Any:
    """`left == right` as a container sees it: a label that cannot occur is just unequal."""

    def one(a: Any, b: Any) -> Any:
        return False if isinstance(a, str) != isinstance(b, str) else compare("eq", a, b)

    return distribute(one, left, right)


def every(tests: Iterable[Any]) -> Any:
    result: Any = True
    for test in tests:
        result = both(result, lambda test=test: test)  # type: ignore[misc]
    return result


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, OneOf) and index_of(container).shape:
        return jnp.any(container == item)
    if isinstance(container, OneOf):
        return distribute(_contains, container, item)
    if method := rewritten_method(container, "__contains__"):
        return truth(method(item))
    if isinstance(container, Ragged | Iterator):
        return some(items(container), functools.partial(equals, item))
    if isinstance(item, OneOf):
        return distribute(_contains, container, item)
    container = list(container) if isinstance(container, ValuesView) else container
    if not is_random(item) and not is_random(container):
        return item in container
    if is_numeric(container):
        return jnp.any(container == item)
    if isinstance(container, range) and isinstance(item, Tracer):
        steps = (counted(item) - container.start) / container.step
        return (steps >= 0) & (steps < len(container)) & (steps == jnp.floor(steps))
    members = sorted(container, key=repr) if isinstance(container, set | frozenset) else container
    if isinstance(container, str) or not isinstance(members, Iterable | Mapping):
        return item in container
    return some(items(members), functools.partial(equals, item))


def some(entries: Iterator[Item], test: Callable[[Any], Any]) -> Any:
    """Whether some item passes the test. Each is computed only for the units that have found none."""
    ended = False

    def next_passes() -> Any:
        nonlocal ended
        entry = next(entries, None)
        if entry is None:
            ended = True
            return False
        return conditional(entry.present, lambda: truth(test(entry.value)), lambda: False)

    found: Any = False
    while not ended and found is not True:
        found = either(found, next_passes)
    return found


def chain(left: Any, name: str, right: Any, *rest: tuple[str, Callable[[], Any]]) -> Any:
    """`left < right < ...`, with each operand computed once and only if it is reached."""
    result = compare(name, left, right)
    return both(result, lambda: chain(right, rest[0][0], rest[0][1](), *rest[1:])) if rest else result
