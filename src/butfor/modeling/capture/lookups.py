"""Looking things up in lists, dicts and arrays with random keys. A key that is not there is an error."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.term import BOOL, FLOAT, INT
from butfor.modeling.capture import side_effects
from butfor.modeling.capture.arithmetic import counted
from butfor.modeling.capture.branches import negation, truth
from butfor.modeling.capture.comparisons import equals
from butfor.modeling.capture.function_source import rewritten_method
from butfor.modeling.capture.random_values import (
    OneOf,
    as_array,
    by_word,
    choose,
    distribute,
    enumerated,
    has_words,
    index_of,
    is_numeric,
    is_random,
    numbers_of,
    options_of,
    variable_of,
    with_index,
)
from butfor.modeling.capture.trace import ACTIVE, Tracer, active, refusal
from butfor.modeling.capture.unrewritten import OUT_OF_RANGE
from butfor.utils.errors import listing

MISSING = object()
_UPDATER = "_IndexUpdateHelper"  # the type of `array.at`, which JAX does not export


def subscript(container: Any, key: Any) -> Any:
    if isinstance(container, OneOf) and index_of(container).shape:
        return with_index(container, subscript(index_of(container), key))
    if method := rewritten_method(container, "__getitem__"):
        return method(key)
    if type(container).__module__.startswith(
        ("butfor.inference.nested", "butfor.modeling.worlds")
    ):  # these take random keys
        return container[key]
    if is_numeric(container) and any(isinstance(part, OneOf) for part in (key if type(key) is tuple else [key])):
        key = _by_label(container, key)
    if type(container) is dict and has_words(key) and all(option in container for option in options_of(key)):
        return by_word(container.__getitem__, key)
    if isinstance(container, OneOf) or isinstance(key, OneOf):
        return distribute(subscript, container, key)
    if isinstance(key, slice) and is_random((key.start, key.stop, key.step)):
        return _random_slice(container, key)
    if type(container).__name__ == _UPDATER:
        return container[_checked_key(container.array, key)]
    if is_numeric(container) and (isinstance(container, Tracer) or is_random(key)):
        return _array_item(container, key)
    if not is_random(key):
        return _fixed_item(container, key)
    if isinstance(container, Mapping):
        return mapping_item(container, key)
    if isinstance(key, Tracer) and (values := _by_position(container)) is not None:
        return _array_item(values, key)
    if isinstance(container, Sequence | np.ndarray) and isinstance(key, Tracer) and not key.shape:
        return _sequence_item(container, key)
    if type(key) is tuple:  # as in a data frame's `.loc[row, column]`
        parts = [enumerated(part) for part in key]
        if any(isinstance(part, OneOf) for part in parts):
            return distribute(lambda *chosen: subscript(container, chosen), *parts)
    listed = enumerated(key)
    return distribute(subscript, container, listed) if isinstance(listed, OneOf) else container[key]


def _by_position(series: Any) -> np.ndarray | None:
    """The numbers of a pandas or Polars series, whose keys are positions unless it has an index of other labels."""
    if type(series).__name__ != "Series" or not is_numeric(values := series.to_numpy()):
        return None
    if not np.array_equal(getattr(series, "index", range(len(values))), range(len(values))):
        return None
    return np.asarray(values)


def _by_label(array: Any, key: Any) -> Any:
    """The key with each labelled variable as its position: an array has one entry for each label, in listed order."""
    parts = list(key) if type(key) is tuple else [key]
    axes = _axes(array, tuple(0 if isinstance(part, OneOf) else part for part in parts))
    for at, (part, (_, length)) in enumerate(zip(parts, axes, strict=True)):
        name = isinstance(part, OneOf) and variable_of(part)
        if name and length is not None and all(map(_is_word, options_of(part))):
            if length != len(options_of(part)):
                raise refusal(
                    f"{name!r} has {len(options_of(part))} labels, but indexes an axis of length {length}.",
                    "Give the array one entry for each label, in the order in which they are listed.",
                )
            parts[at] = index_of(part)
    return tuple(parts) if type(key) is tuple else parts[0]


def _is_word(label: Any) -> bool:
    return isinstance(label, str | enum.Enum) and not isinstance(label, int)


def _random_slice(container: Any, key: slice) -> Any:
    ends = [enumerated(end) for end in (key.start, key.stop, key.step)]
    if any(isinstance(end, Tracer) for end in ends):
        raise refusal("A slice has random ends with no known bound.", "Multiply by a mask: `jnp.arange(n) < k`.")
    return distribute(lambda *parts: subscript(container, slice(*parts)), *ends)


def _fixed_item(container: Any, key: Any) -> Any:
    if isinstance(container, jax.Array):
        _checked_key(container, key)
    if type(container) is dict and key not in container and (trace := ACTIVE.get()) and id(container) in trace.absences:
        raise trace.absences[id(container)](key)
    with side_effects.unchanged([container] if hasattr(container, "__missing__") else []):
        result = container[key]
    return side_effects.made(result) if isinstance(key, slice) and isinstance(result, list) else result


def mapping_item(mapping: Mapping[Any, Any], key: Any, default: Any = MISSING) -> Any:
    if isinstance(key, OneOf):
        return distribute(lambda option: mapping_item(mapping, option, default), key)
    if not is_random(key):
        return mapping[key] if default is MISSING else mapping.get(key, default)
    if default is MISSING and hasattr(mapping, "__missing__"):
        default = mapping.copy().__missing__(object())  # type: ignore[attr-defined]
    found = [(test, value) for known, value in mapping.items() if (test := truth(equals(key, known))) is not False]
    index: Any = len(found)
    for position, (test, _) in reversed(list(enumerate(found))):
        index = choose(test, [index, position]) if isinstance(test, Tracer) else position
    values = [value for _, value in found]
    if default is MISSING and not found:
        raise KeyError(f"no key of this dict can match: it has {listing(mapping)}")
    values.append(values[-1] if default is MISSING else default)
    if not isinstance(index, Tracer):
        return values[index]
    result = choose(index, values)
    if default is MISSING:
        problem = f"The key {'{} ' * isinstance(key, Tracer)}is not in this dict, for some units."
        remedy = f"Its keys are {listing(mapping)}. Add the key, or use `.get` with a default."
        shown = key if isinstance(key, Tracer) else True
        active().fail_if(negation(index < len(found)), problem, remedy, shown=shown, anchor=numbers_of(result))
    return result


def _out_of_range(index: Any, length: int) -> Any:
    exact = index.astype(FLOAT)
    return jnp.any((index < -length) | (index >= length) | (jnp.floor(exact) != exact))


def _fail_if_out_of_range(index: Any, length: int, result: Any) -> None:
    problem = f"The index {{}} is out of range for a length of {length}, for some units."
    active().fail_if(_out_of_range(index, length), problem, OUT_OF_RANGE, shown=index, anchor=numbers_of(result))


def _sequence_item(sequence: Any, key: Any) -> Any:
    index, length = counted(key), len(sequence)
    if not length:
        raise IndexError("the sequence is empty")
    if key.dtype == BOOL and length > 1:
        return choose(key, [sequence[0], sequence[1]])
    result = choose(jnp.where(index < 0, index + length, index).astype(INT), list(sequence))
    _fail_if_out_of_range(index, length, result)
    return result


def _axes(array: Any, key: Any) -> list[tuple[Any, int | None]]:
    """Each part of a key, with the length of the axis that it indexes if it is a number or an array of them."""
    parts = [
        jnp.asarray(p) if isinstance(p, list) and is_random(p) else p for p in (key if type(key) is tuple else (key,))
    ]

    def width(part: Any) -> int:
        if part is None or part is Ellipsis:
            return 0
        return np.ndim(part) if _is_mask(part) else 1

    found: list[tuple[Any, int | None]] = []
    axis = 0
    for part in parts:
        if _is_mask(part) and isinstance(part, Tracer):
            raise refusal("A random mask would give an array of random length.", "Use `jnp.where(mask, array, 0)`.")
        is_index = width(part) and not isinstance(part, slice) and not _is_mask(part) and axis < array.ndim
        found.append((counted(part), array.shape[axis]) if is_index else (part, None))
        axis += array.ndim - sum(map(width, parts)) if part is Ellipsis else width(part)
    return found


def _is_mask(part: Any) -> bool:
    return (is_numeric(part) or isinstance(part, list)) and np.ndim(part) > 0 and as_array(part).dtype == BOOL


def _whole(axes: list[tuple[Any, int | None]]) -> tuple[Any, ...]:
    """The key, ready for JAX, which would clamp a fixed index that is out of range."""
    for part, length in axes:
        if length is not None and not isinstance(part, Tracer):
            np.arange(length)[part]
    return tuple(
        part if length is None else part.astype(INT) if isinstance(part, Tracer) or part.shape else int(part)
        for part, length in axes
    )


def _checked_key(array: Any, key: Any, result: Any = None) -> tuple[Any, ...]:
    axes = _axes(array, key)
    for part, length in axes:
        if length is not None and isinstance(part, Tracer):
            _fail_if_out_of_range(part, length, result)
    return _whole(axes)


def _array_item(array: Any, key: Any) -> Any:
    if type(key) is tuple and any(isinstance(part, OneOf) for part in key):
        return distribute(lambda *parts: _array_item(array, parts), *key)
    result = jnp.asarray(as_array(array))[_whole(_axes(array, key))]
    _checked_key(array, key, result)
    return result


def is_sequence(value: Any, length: int) -> Any:
    """Whether a sequence pattern of this length can match."""
    return distribute(lambda v: isinstance(v, Sequence) and not isinstance(v, str | bytes) and len(v) == length, value)


def fixed_subject(value: Any) -> Any:
    if is_random(value):
        raise refusal("A random value meets a class, mapping or starred pattern.", "Use `if` and `elif`.")
    return value
