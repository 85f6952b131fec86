"""Making and reducing sequences of random length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from butfor.modeling.capture import side_effects
from butfor.modeling.capture.arithmetic import binary
from butfor.modeling.capture.branches import conditional, truth
from butfor.modeling.capture.comparisons import compare
from butfor.modeling.capture.lookups import MISSING
from butfor.modeling.capture.random_values import BEYOND, choose, numbers_of
from butfor.modeling.capture.ranges import possible
from butfor.modeling.capture.sequences import Item, Lazy, Ragged, items
from butfor.modeling.capture.trace import Tracer, active, refusal

_ABSENT = object()


def kept(value: Callable[[], Any], test: Any) -> Item:
    """The value, computed only for the units that pass the test."""
    test = truth(test)
    if isinstance(test, bool):
        return Item(value() if test else None, test)
    found = [_ABSENT]
    conditional(test, lambda: found.append(value()), lambda: None)
    return Item(found[-1], found[-1] is not _ABSENT and test)


def lazily(entries: Iterator[Item]) -> Ragged:
    """The value of a generator expression."""
    return side_effects.made(Lazy(entries))


def collected(entries: Iterable[Item]) -> Any:
    """The value of a list comprehension."""
    present = [entry for entry in entries if entry.present is not False]
    if all(entry.present is True for entry in present):
        return side_effects.made([entry.value for entry in present])
    return Ragged(present)


def flattened(entries: Iterator[Item], build: Callable[[Any], Iterable[Item]]) -> Iterator[Item]:
    """The items that one loop of a comprehension leads to."""
    for entry in entries:
        yield from filtered(entry.present, lambda: build(entry.value))  # noqa: B023


def filtered(test: Any, build: Callable[[], Iterable[Item]]) -> Iterable[Item]:
    """The items that lie behind one filter of a comprehension."""
    test = truth(test)
    if isinstance(test, bool):
        return build() if test else ()
    inner = kept(lambda: list(build()), test)
    found = inner.value if inner.present is not False else ()
    return [Item(item.value, test if item.present is True else test & item.present) for item in found]


def random_range(*arguments: Any) -> Ragged:
    start, stop, step = (0, arguments[0], 1) if len(arguments) == 1 else (*arguments, 1)[:3]
    starts, stops = possible(start), possible(stop)
    if isinstance(step, Tracer) or starts is None or stops is None:
        raise refusal(
            "A loop here runs for a random number of steps, with no known bound.",
            "Bound it: `for i in range(most):`, and inside `if i >= count: break`.",
        )
    most = max(
        len(range(first, last, step)) for first in (min(starts), max(starts)) for last in (min(stops), max(stops))
    )
    values = [binary("add", start, count * step) for count in range(most + 1)]
    *present, beyond = [compare("lt" if step > 0 else "gt", value, stop) for value in values]
    active().fail_if(beyond, "This loop runs longer than it was read for.", BEYOND)
    return Ragged([Item(value, truth(test)) for value, test in zip(values, present, strict=False)])


def fold(iterable: Any, step: Callable[[Any, Any], Any], start: Any) -> Any:
    """`functools.reduce` over the items that are present."""
    result = start
    for entry in items(iterable):
        result = conditional(entry.present, lambda: step(result, entry.value), lambda: result)  # noqa: B023
    return result


def best(name: str, iterable: Any, key: Callable[[Any], Any] | None, default: Any) -> Any:
    """`min` or `max`: the first of the best items."""
    found: Any = False
    winner = score = default
    for entry in items(iterable):
        rated = kept(lambda: key(entry.value) if key else entry.value, entry.present)  # noqa: B023
        if rated.present is False:
            continue
        if found is False:
            winner, score, found = entry.value, rated.value, rated.present
            continue
        better = compare("lt" if name == "min" else "gt", rated.value, score)
        better = better if found is True else binary("or_", better, ~found)
        better = truth(better if rated.present is True else binary("and_", better, rated.present))
        winner = _either(better, entry.value, winner)
        score = _either(better, rated.value, score) if key else winner
        found = True if found is True or rated.present is True else found | rated.present
    if found is True:
        return winner
    if default is not MISSING:
        return _either(found, winner, default)
    if found is False:
        raise ValueError(f"{name}() of an empty sequence")
    problem = f"{name}() gets an empty sequence for some units."
    active().fail_if(~found, problem, "Give it a `default=`.", anchor=numbers_of(winner))
    return winner


def _either(test: Any, if_true: Any, if_false: Any) -> Any:
    return choose(test, [if_false, if_true]) if isinstance(test, Tracer) else if_true if test else if_false


def numbered(iterable: Any, start: Any = 0) -> Any:
    """`enumerate`, which counts only the items that are present."""

    def pairs(entries: Iterator[Item], count: Any) -> Iterator[Item]:
        for entry in entries:
            yield Item((count, entry.value), entry.present)
            count = binary("add", count, entry.present)

    return lazily(pairs(items(iterable), start))
