"""What a model's body gets when it asks a question: a look-up in the answer's table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.scm import SCM, find_state, state_position
from butfor.core.terms import ops
from butfor.core.terms.rounding import grid_error
from butfor.core.terms.term import FLOAT, Term, substitute
from butfor.inference.nested.differentiable_elimination import FAILS, IMPOSSIBLE
from butfor.inference.nested.model_source import Hole
from butfor.inference.nested.nested_tables import Tabled, tabled
from butfor.inference.nested.shapes import Shape
from butfor.inference.posing.axes import Axis
from butfor.inference.posing.story import Story
from butfor.modeling.capture.declarations import described
from butfor.modeling.capture.random_values import (
    OneOf,
    choose,
    distribute,
    enumerated,
    index_of,
    is_numeric,
    is_random,
    options_of,
)
from butfor.modeling.capture.trace import ACTIVE, Tracer, active, refusal, setting
from butfor.modeling.worlds.expressions import Expr
from butfor.results import Table
from butfor.utils.backend import Array
from butfor.utils.backend.jit import JAX


def ask(structure: SCM, story: Story, kind: str, quantities: Sequence[Expr], by: Sequence[Expr] = ()) -> Any:
    """`kind` is "mean", "prob" or "table"."""
    trace = active()
    if trace.inside_transform:
        raise refusal("A model is asked a question inside a JAX transform.", "Ask it in a Python loop.")
    shape = Shape(structure, story, [*quantities, *by], is_event=kind == "prob")
    with setting(ACTIVE, None):
        table = tabled(shape, kind, len(by))
    values = [argument.value for argument in shape.arguments if argument.is_axis] + [s.value for s in shape.sights]
    places = [_place(axis, value) for axis, value in zip(table.conditions, values, strict=False)]
    cells = _at(_array(table, shape), [position for position, _ in places])
    is_known = jnp.all(jnp.array([known for _, known in places])) if is_random([k for _, k in places]) else True
    if kind == "table":
        axes = table.conditions[len(places) :] + table.outcomes
        return NestedTable(structure.name, table, axes, len(by), cells, is_known)
    if shape.outcome:
        position, is_state = _place(table.outcomes[0], shape.outcome.value)
        answer = _checked(structure.name, table, _at(cells, [position]), is_known)
        return answer if is_state is True else jnp.where(is_state, answer, 0.0)
    return _checked(structure.name, table, cells, is_known)


def _array(table: Tabled, shape: Shape) -> Array:
    if table.term.value is not None:
        return table.term.value

    def build(*terms: Term) -> Term:
        return substitute([table.term], dict(zip(table.inputs, terms, strict=True)))[0]

    inputs = [described(argument.value)[1] for argument in shape.arguments if not argument.is_axis]
    return active().standin(table.term.shape, FLOAT, build, *inputs)


def _place(axis: Axis, value: Any) -> tuple[Any, Any]:
    """Where a value stands on an axis, and whether it is there at all."""
    states = axis.shown
    if isinstance(value, tuple) and is_random(value):
        value = distribute(lambda *parts: parts, *value)
    if isinstance(value, OneOf):
        found = [find_state(states, option) for option in options_of(value)]
        index = index_of(value)
        return choose(index, [at or 0 for at in found]), choose(index, [at is not None for at in found])
    if not isinstance(value, Tracer):
        return state_position(repr(axis.name), states, value), True
    if axis.labels:
        raise refusal(f"A number is compared with {axis.name!r}, whose states are labels.", "Pass one of its labels.")
    numbers = axis.numbers.astype(float)
    if value.dtype.kind == "i" and np.array_equal(numbers, np.arange(len(numbers))):
        return jnp.clip(value, 0, len(numbers) - 1), (value >= 0) & (value < len(numbers))
    gaps = jnp.abs(value.astype(FLOAT) - numbers)
    is_close = ops.close.evaluate(JAX, value.astype(FLOAT).reshape(1), numbers).any()
    return jnp.argmin(gaps), is_close | (jnp.min(gaps) <= grid_error(numbers))


def _at(array: Array, positions: Sequence[Any]) -> Array:
    """Index the leading axes: fixed positions first, so that only what is needed enters the trace."""
    array = array[tuple(slice(None) if isinstance(position, Tracer) else position for position in positions)]
    for position in positions:
        if isinstance(position, Tracer):
            array = jax.lax.dynamic_index_in_dim(array, position, keepdims=False, allow_negative_indices=False)
    return array


def _checked(name: str, table: Tabled, cells: Array, is_known: Any) -> Any:
    """The numbers, with a check for each reason why there may be none."""
    trace, answer, status = active(), cells[..., 0], cells[..., 1]
    known = table.term.value
    reasons = (IMPOSSIBLE, FAILS) if known is None else np.unique(known[..., 1])
    remedy = "Ask it only where it is possible, under an `if`, or give the asked model room for that evidence."
    impossible = (status == IMPOSSIBLE).any() if IMPOSSIBLE in reasons else False
    impossible = impossible if is_known is True else impossible | ~is_known
    if isinstance(impossible, Tracer) or impossible:
        trace.fail_if(impossible, f"The evidence of this question is impossible in {name!r}.", remedy, anchor=answer)
    failed = (status == FAILS).any() if FAILS in reasons else False
    if isinstance(failed, Tracer) or failed:
        causes = list({check.error(np.array(np.nan)).problem.split(" Perhaps: ")[-1]: None for check in table.checks})
        problem = f"This question cannot be answered in {name!r}. Perhaps: {' '.join(causes[:3]) or 'it is NaN.'}"
        trace.fail_if(failed, problem.replace("= nan", "out of range"), "Ask it alone to see why.", anchor=answer)
    return answer if isinstance(answer, Tracer) or answer.ndim else float(answer)


class NestedTable:
    """A table inside a model. Labels may be random. Its axes are the expressions, then `by`."""

    def __init__(self, name: str, table: Tabled, axes: list[Axis], by: int, cells: Array, is_known: Any) -> None:
        self._name, self._table, self._is_known, self.by = name, table, is_known, by
        self._axes = axes[by:] + axes[:by]
        self._cells = cells.transpose([*range(by, len(axes)), *range(by), len(axes)])
        self.names = tuple(axis.name for axis in self._axes)
        self.labels = tuple(axis.shown for axis in self._axes)

    @property
    def values(self) -> Array:
        return _checked(self._name, self._table, self._cells, self._is_known)

    def __getitem__(self, key: Any) -> Any:
        """The probability at these labels; with `:` in place of some, an array over those axes."""
        keys = key if isinstance(key, tuple) and len(self._axes) > 1 else (key,)
        if len(keys) != len(self._axes):
            raise refusal(
                f"This table has {len(self._axes)} axes, and gets {len(keys)} labels.", "Use `:` to keep one."
            )
        pinned = [at for at, part in enumerate(keys) if not isinstance(part, slice)]
        places = [_place(self._axes[at], keys[at]) for at in pinned]
        for at, (_, known) in zip(pinned, places, strict=True):
            if known is not True:
                active().fail_if(
                    ~jnp.asarray(known), f"A label is not a state of {self.names[at]!r}.", "Test it first."
                )
        rest = [at for at in range(len(keys) + 1) if at not in pinned]
        cells = _at(self._cells.transpose([*pinned, *rest]), [position for position, _ in places])
        return _checked(self._name, self._table, cells, self._is_known)

    def keys(self) -> list[Any]:
        return self._blank().keys()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def items(self) -> list[tuple[Any, Any]]:
        return [(key, self[key]) for key in self.keys()]

    def entropy(self, base: float = 2) -> Any:
        values = self.values
        xp = jnp if isinstance(values, Tracer) else np
        terms = values * xp.log(xp.where(values > 0, values, 1.0))
        return -terms.sum(axis=tuple(range(len(self._axes) - self.by))) / np.log(base)

    def marginal(self, *axes: object) -> NestedTable:
        """Keep these axes and the conditions, and sum over the others."""
        outcomes = len(self._axes) - self.by
        kept = self._blank().kept_axes(axes)
        rest = [at for at in range(outcomes) if at not in kept]
        cells = self._cells.transpose([*rest, *range(outcomes, len(self._axes)), *kept, len(self._axes)])
        xp, summed = jnp if isinstance(cells, Tracer) else np, tuple(range(len(rest)))
        cells = xp.stack([cells[..., 0].sum(axis=summed), cells[..., 1].max(axis=summed)], axis=-1)
        left = [*self._axes[outcomes:], *(self._axes[at] for at in kept)]
        return NestedTable(self._name, self._table, left, self.by, cells, self._is_known)

    def most_probable(self) -> Any:
        """The likeliest cell's label or labels; the first, if several tie."""
        if self.by or not isinstance(self._cells, Tracer):
            return self.__getattr__("most_probable")()
        values = self.values.ravel()
        return choose(jnp.argmax(values >= values.max() * (1 - 1e-12)), self.keys())

    def _blank(self) -> Table:
        return Table(self.names, self.labels, np.zeros(self._cells.shape[:-1]), 0.0, by=self.by, method="exact")

    def __getattr__(self, name: str) -> Any:
        """The rest of `Table`, where no argument was random."""
        if name.startswith("_") or not hasattr(Table, name):
            raise AttributeError(name)
        if isinstance(self._cells, Tracer):
            raise refusal(
                f"`{name}` is used on a table whose question has random arguments.", "Compute from `.values`."
            )
        return getattr(Table(self.names, self.labels, self.values, 0.0, by=self.by, method="exact"), name)


def configure(make: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], prefix: str) -> Any:
    """A model for arguments that may be random: `make(args, kwargs, values of the holes)` for each finite case."""

    def one(*values: Any) -> Any:
        given: dict[str, Any] = {}

        def plain(value: Any) -> Any:
            if not is_random(value):
                return value
            domain, numbers = described(value)
            if domain.labelled or not is_numeric(numbers):
                raise refusal("A model's argument holds random labels.", "Pass each as an argument of its own.")
            given[name := f"{prefix}.{len(given)}>"] = numbers
            return Hole(name, domain.shape)

        values = tuple(map(plain, values))
        return make(values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)), given)

    return distribute(one, *map(enumerated, (*args, *kwargs.values())))
