"""Random values that are not numbers, and choosing among values of any kind."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.scm import is_number
from butfor.core.terms.term import BOOL, INT, widen, widest
from butfor.modeling.capture import side_effects
from butfor.modeling.capture.ranges import as_mixed, is_mixed, possible, with_possible
from butfor.modeling.capture.trace import Tracer, active, refusal
from butfor.utils.backend import Array
from butfor.utils.errors import ButforError, suggest

_MOST_CHAINED = 12  # options; each one that is chained lengthens the guards of all after it
SKIPPED = object()  # stands for a value that no unit can choose


class OneOf:
    """One of several Python objects, picked by a traced index. Whatever is done to it is done to each of them."""

    def __init__(self, index: Array, options: Sequence[Any], variable: str | None = None) -> None:
        self._butfor_index, self._butfor_options, self._butfor_variable = index, tuple(options), variable

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return distribute(lambda option: getattr(option, name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_butfor_"):
            side_effects.refuse_change("An attribute of a random object is set")
        super().__setattr__(name, value)

    def __getitem__(self, key: Any) -> Any:
        if index_of(self).shape:
            return with_index(self, index_of(self)[key])
        return distribute(operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        if index_of(self).shape:
            return (self[position] for position in range(len(self)))
        lists = distribute(list, self)
        if not isinstance(lists, OneOf):
            return iter(lists)
        return iter([distribute(operator.getitem, lists, position) for position in range(len(lists))])

    def __len__(self) -> int:
        length = len(index_of(self)) if index_of(self).shape else distribute(len, self)
        return length if isinstance(length, int) else self._refuse("a sequence of fixed length")

    def __eq__(self, other: object) -> Any:
        self._note_unknown(other)
        return distribute(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        self._note_unknown(other)
        return distribute(operator.ne, self, other)

    def __bool__(self) -> NoReturn:
        self._refuse("true or false")

    def __hash__(self) -> NoReturn:
        self._refuse("a key to store under, or a member of a set")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("a number")

    def __format__(self, spec: str) -> NoReturn:
        self._refuse("text")

    def __str__(self) -> NoReturn:
        self._refuse("text")

    def __repr__(self) -> str:
        return f"<random: one of {len(options_of(self))}>"

    def _refuse(self, wanted: str) -> NoReturn:
        raise refusal(
            f"A random label or object is used as {wanted}, where butfor cannot follow it.",
            "Compare it with `==` or look it up in a dict, in a function whose source is in a file or a notebook.",
        )

    def _note_unknown(self, label: object) -> None:
        options = options_of(self)
        if self._butfor_variable and isinstance(label, Hashable) and not is_random(label) and label is not None:
            if label not in options:
                problem = f"{label!r} is not a state of {self._butfor_variable!r}."
                active().unknown_labels.append(refusal(problem, suggest(label, options, "states")))


def index_of(value: OneOf) -> Array:
    return value._butfor_index


def options_of(value: OneOf) -> tuple[Any, ...]:
    return value._butfor_options


def variable_of(value: OneOf) -> str | None:
    """The variable that the value is, if its options are that variable's declared labels."""
    return value._butfor_variable


def with_index(value: OneOf, index: Array) -> OneOf:
    return OneOf(index, options_of(value), value._butfor_variable)


def numbers_of(value: Any) -> Any:
    """What stands for a value in the trace."""
    return index_of(value) if isinstance(value, OneOf) else value


def is_random(value: Any) -> bool:
    """Whether a value is traced, or is a tuple or list that holds something traced."""
    if isinstance(value, Tracer | OneOf):
        return True
    return isinstance(value, tuple | list) and any(map(is_random, value))


def is_numeric(value: Any) -> bool:
    return is_number(value) or (isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biuf")


def as_array(value: Any) -> Array:
    """A traced value as it is, and any other as a 64-bit copy that later changes to the original cannot reach."""
    if isinstance(value, Tracer):
        return value
    return np.array(float(value)) if is_huge(value) else widen(np.array(value))


def is_huge(value: Any) -> bool:
    """Whether a value is one of Python's whole numbers that only a float can stand for."""
    return isinstance(value, int) and abs(value) >= 2**63


def enumerated(value: Any) -> Any:
    """A traced whole number with few possible values as a `OneOf` them; anything else as it is."""
    values = possible(value) if isinstance(value, Tracer) else None
    if not values:
        return value
    options = sorted(map(bool if value.dtype == BOOL else int, values))
    matches = value == np.array(options)
    index, problem = jnp.argmax(matches), "The value {} is beyond those that this line was read for."
    active().fail_if(~matches.any(), problem, BEYOND, shown=value, anchor=index)
    return OneOf(index, options)


BEYOND = "List it in the `states=` of the variable that is intervened on."


def choose(index: Array, values: Sequence[Any]) -> Any:
    """`values[index]`, for a traced index that is in range. A Boolean index counts as 0 or 1."""
    present = [value for value in values if value is not SKIPPED]
    values = [present[0] if value is SKIPPED else value for value in values]
    if all(_same(value, values[0]) for value in values):
        return values[0]
    if all(map(is_numeric, values)) and (index.shape == () or not is_random(values)):
        if len({np.shape(value) for value in values}) == 1:
            return _choose_number(index, values)
    options: list[Any] = []
    places: dict[Any, int] = {}

    def place(option: Any) -> int:
        plain = isinstance(option, Hashable) and not is_random(option) and not isinstance(option, jax.Array)
        try:
            position = places.setdefault((type(option), option) if plain else id(option), len(options))
        except TypeError:  # a tuple that holds a list
            position = places.setdefault(id(option), len(options))
        if position == len(options):
            options.append(option)
        return position

    indices = [
        _select(index_of(value), list(map(place, options_of(value)))) if isinstance(value, OneOf) else place(value)
        for value in values
    ]
    return OneOf(_select(index, indices), options)


def _choose_number(index: Array, values: Sequence[Any]) -> Array:
    result = _select(index, values)
    kinds = {as_array(value).dtype.kind for value in values}
    as_mixed(result, len(kinds) > 1 or any(map(is_mixed, values)))
    known = [found for value in values if (found := possible(value))]
    return with_possible(result, frozenset().union(*known) if len(known) == len(values) else None)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, str | int | float) and a == b)


def _select(index: Array, values: Sequence[Any]) -> Array:
    arrays = [as_array(value) for value in values]
    dtype = np.result_type(*[widest(array.dtype) for array in arrays])
    if index.dtype == BOOL or is_random(arrays):
        which = index if index.dtype == BOOL else index.astype(np.int32)
        shape = np.broadcast_shapes(index.shape, *[array.shape for array in arrays])
        cases = [
            (jnp if isinstance(array, Tracer) else np).broadcast_to(array.astype(dtype), shape) for array in arrays
        ]
        return jax.lax.select_n(which, *cases)
    table = np.array(arrays, dtype)
    if table.dtype == INT and np.array_equal(table, np.arange(len(table))):
        return index
    if table.dtype == BOOL and table.ndim == 1:
        return _label_test(index, table)
    if index.shape:
        return jnp.take(table, index, axis=0, mode="clip")
    return jax.lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def _label_test(index: Array, table: np.ndarray) -> Array:
    (true,), (false,) = np.nonzero(table), np.nonzero(~table)
    if len(true) == 1 or len(false) == 1:
        test = jax.lax.eq(index, true[0]) if len(true) == 1 else jax.lax.ne(index, false[0])
    else:
        test = jnp.take(table, index, mode="clip")
    trace = active()
    trace.label_tests[id(test)] = id(index), frozenset(true.tolist()), frozenset(false.tolist())
    trace.alive += [index, test]
    return test


def distribute(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function for each option of each `OneOf` among the arguments, and choose among the results."""
    position = next((at for at, argument in enumerate(arguments) if isinstance(argument, OneOf)), None)
    if position is None:
        return function(*arguments)
    index, options = index_of(arguments[position]), options_of(arguments[position])
    before, after = arguments[:position], arguments[position + 1 :]
    if index.shape:
        return _distribute_over_array(index, [distribute(function, *before, option, *after) for option in options])
    trace = active()
    guard, results, raised = trace.guard, [], []
    allowed = guard.allowed.get(id(index))
    remaining = frozenset(range(len(options))) if allowed is None else allowed
    # A few options are guarded as `if`/`elif`/`else` would be, so that a name declared under each is always reached.
    chained, rest, last = len(remaining) <= _MOST_CHAINED, guard, max(remaining, default=None)
    for number, option in enumerate(options):
        result = SKIPPED
        if number in remaining:
            trace.guard = rest
            if not chained or number != last:
                test = _label_test(index, np.arange(len(options)) == number)
                if chained:
                    trace.narrow(test, False)
                    trace.guard, rest = rest, trace.guard
                trace.narrow(test, True)
            try:
                with side_effects.barrier():
                    result = distribute(function, *before, option, *after)
            except side_effects.REFUSALS:
                raise
            except side_effects.PathEnded:
                pass  # every unit with this option has met an exception, which is now a check
            except Exception as error:
                raised.append((trace.guard, error))
            finally:
                trace.guard = guard
        results.append(result)
    if all(result is SKIPPED for result in results):
        raise raised[0][1] if raised else side_effects.PathEnded
    chosen = choose(index, results)
    for where, failure in raised:
        trace.guard = where
        side_effects.defer(failure, anchor=numbers_of(chosen))
    trace.guard = guard
    return chosen


def by_word(function: Callable[[Any], Any], value: OneOf) -> Any:
    """`distribute`, for a function that can neither fail nor change anything, and so needs no guard for each option."""
    index, options = index_of(value), options_of(value)
    allowed = active().guard.allowed.get(id(index), range(len(options)))
    if index.shape or not allowed:
        return distribute(function, value)
    return choose(index, [function(option) if at in allowed else SKIPPED for at, option in enumerate(options)])


def has_words(value: Any) -> bool:
    """Whether a value is a random choice among strings."""
    return isinstance(value, OneOf) and all(type(option) is str for option in options_of(value))


def _distribute_over_array(index: Array, results: list[Any]) -> Any:
    if all(is_numeric(result) for result in results) and is_random(results):
        return _select(index, results)
    if any(np.ndim(result) or is_random(result) for result in results if not isinstance(result, tuple)):
        raise ButforError("This cannot be done to a whole array of labels.", "Loop over its elements.")
    return choose(index, results)
