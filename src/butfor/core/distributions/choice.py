"""`Choice`, a categorical distribution over labels."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence, Set
from contextvars import ContextVar
from typing import Any

import numpy as np

from butfor.core.distributions.constructors import refuse_expressions
from butfor.core.distributions.equation import Equation
from butfor.core.scm import Clause, Domain, Labels, is_number
from butfor.core.terms import ops
from butfor.core.terms.arrays import normalise, reduce_last
from butfor.core.terms.layout import broadcast, broadcast_shape, reshape, stack
from butfor.core.terms.term import INT, Shape, Term, widen
from butfor.utils.dates import dated
from butfor.utils.errors import ButforError, listing
from butfor.utils.misuse import Public

# While a model is being read, this weighs values so that the function may branch on random ones.
weigh: ContextVar[Callable[[Callable[[Any], Any], Labels], Any] | None] = ContextVar("weigh", default=None)


class Choice(Public):
    """A categorical distribution over labels: strings, enum members, integers or a grid of floats.

    Parameters
    ----------
    values : mapping or iterable
        A mapping from labels to weights, or the labels alone.
    weights : array, mapping or callable, optional
        One for each label, or a function of the label. They need not sum to 1, may be random, and are equal by default.

    Examples
    --------
    >>> ward = bf.model(lambda: bf.sample("severity", bf.Choice({"mild": 3, "severe": 1})))
    >>> round(ward.table("severity")["severe"], 3)
    0.25
    """

    def __init__(self, values: Mapping[Any, Any] | Iterable[Any], weights: Any = None) -> None:
        self._rule: Callable[[Term, Term], Term] | None = None  # from utilities and their maximum to weights
        if weights is None and _is_keyed_column(values):
            raise ButforError(
                "This series could be the values to choose from, or their weights by label.",
                "Give `series.to_dict()` for weights, or `series.tolist()` for values.",
            )
        if _is_table(weights) or (_is_column(weights) and not _is_column(values) and _is_keyed_by(weights, values)):
            weights = dict(weights.items())
        if _is_table(values):
            values = dict(values.items())  # type: ignore[union-attr]
        if isinstance(values, Mapping):
            if weights is not None:
                raise ButforError("This Choice has weights twice.", "Give a mapping, or values and `weights`.")
            weights = list(values.values())
            values = list(values)
        self.values = labels_of(values)
        if callable(weights):
            weigher = weigh.get()
            weights = weigher(weights, self.values) if weigher else [weights(value) for value in self.values]
        if isinstance(weights, Mapping):
            if set(weights) != set(self.values):
                raise ButforError("The weights of this Choice name other labels than its values.", "Give one for each.")
            weights = [weights[value] for value in self.values]
        # One array with the labels along its last axis, or one weight for each label.
        self.weights: list[Any]
        if weights is None or hasattr(weights, "shape"):
            self.weights = [np.ones(len(self.values)) if weights is None else weights]
            count = (np.shape(self.weights[0]) or (0,))[-1]
            self._whole = True
        else:
            self.weights = list(weights) if isinstance(weights, Iterable) else []
            count, self._whole = len(self.weights), False
        refuse_expressions(self.weights)
        self.weights = [copy.copy(one) if _can_change(one) else one for one in self.weights]
        if count != len(self.values):
            raise ButforError(f"This Choice has {len(self.values)} values and {count} weights.", "Give one for each.")

    @classmethod
    def softmax(cls, values: Mapping[Any, Any] | Iterable[Any], utility: Any = None) -> Choice:
        """The choice with weights of `exp(utility)`, which never overflow.

        Parameters
        ----------
        values, utility
            As `Choice` takes values and weights. A utility of -inf means never.

        Returns
        -------
        Choice

        Examples
        --------
        >>> diner = bf.model(lambda: bf.sample("meal", bf.Choice.softmax({"soup": 1, "salad": 0})))
        >>> round(diner.table("meal")["soup"], 3)
        0.731
        """
        choice = cls(values, utility)
        choice._rule = lambda utilities, top: ops.exp(ops.sub(utilities, top))
        return choice

    @classmethod
    def best(cls, values: Mapping[Any, Any] | Iterable[Any], utility: Any = None) -> Choice:
        """The choice of the value of highest utility. Ties, up to rounding, are split evenly.

        Parameters
        ----------
        values, utility
            As `Choice` takes values and weights.

        Returns
        -------
        Choice

        Examples
        --------
        >>> guess = bf.model(lambda: bf.sample("n", bf.Choice.best(range(5), lambda n: -abs(n - 2.5))))
        >>> guess.table("n").values.round(3).tolist()
        [0.0, 0.0, 0.5, 0.5, 0.0]
        """
        choice = cls(values, utility)
        choice._rule = lambda utilities, top: ops.to_float(ops.close(utilities, top))
        return choice

    def __repr__(self) -> str:
        return f"Choice([{listing(self.values)}])"

    def with_weights(self, weights: list[Any]) -> Choice:
        changed = copy.copy(self)
        changed.weights = weights
        return changed

    def domain(self, shape: Shape) -> Domain:
        batch = np.shape(self.weights[0])[:-1] if self._whole else np.broadcast_shapes(*map(np.shape, self.weights))
        return finite_domain(self.values, np.broadcast_shapes(shape, batch))

    def draw(self, equation: Equation) -> Term:
        shape = broadcast_shape(self.weights)
        numbers = [broadcast(ops.to_float(weight), shape) for weight in self.weights]
        weights = numbers[0] if self._whole else stack(numbers)
        if self._rule:
            top = reduce_last("max", weights)
            equation.clause = Clause("Choice", ())
            equation.require(ops.is_finite(top), "utilities", weights, "numbers below infinity, one of them finite")
            weights = self._rule(weights, reshape(top, (*top.shape, 1)))
        equation.clause = Clause("Choice", (f"[{listing(self.values, 6)}]", weights), classes=(Choice,))
        total = reduce_last("sum", weights)
        valid = ops.all_of([ops.le(0, reduce_last("min", weights)), ops.lt(0, total), ops.is_finite(total)])
        equation.require(valid, "weights", weights, "finite, never negative, and not all zero")
        return equation.finite(self.values, normalise(weights))


def _can_change(weight: Any) -> bool:
    return isinstance(weight, np.ndarray | list) or _is_column(weight)


def _is_table(value: Any) -> bool:
    return hasattr(type(value), "items") and hasattr(value, "labels") and not _is_column(value)


def _is_column(value: Any) -> bool:
    """Whether this is a pandas series."""
    return hasattr(type(value), "iloc") and value.ndim == 1


def _is_keyed_column(value: Any) -> bool:
    """Whether this is a series of numbers whose index says more than which row each came from."""
    if not _is_column(value) or value.dtype.kind not in "iuf":
        return False
    return value.index.dtype.kind not in "iu" or value.index.name is not None or value.name in ("count", "proportion")


def _is_keyed_by(weights: Any, values: Any) -> bool:
    """Whether a series gives its weights by label, and not in the order of the values."""
    keys = list(weights.index)
    return keys != list(range(len(keys))) and isinstance(values, Collection) and set(keys) == set(labels_of(values))


def labels_of(values: Iterable[Any]) -> Labels:
    """The values as plain Python labels."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ButforError(f"{values!r} is not a collection of labels.", "Give a list, a range, an array or an Enum.")
    if hasattr(values, "shape"):
        array = dated(np.asarray(values))
        values = widen(array).tolist() if array.ndim == 1 else map(tuple, widen(array).tolist())
    elif isinstance(values, Set) and not hasattr(values, "mapping"):
        values = sorted(values, key=repr)  # the order of a set changes from one run of Python to the next
    labels = tuple(
        dated(np.asarray(value)).item() if getattr(value, "shape", None) == () else value for value in values
    )
    if not labels:
        raise ButforError("There are no values to choose from.", "Give at least one.")
    for label in labels:
        if not isinstance(label, Hashable) or label != label:
            raise ButforError(f"{label!r} cannot be a label.", "Use strings, enum members, numbers or tuples.")
    return labels


def finite_domain(values: Sequence[Hashable], shape: Shape) -> Domain:
    states = tuple(dict.fromkeys(values))
    if all(map(is_number, states)):
        numbers = np.sort(widen(np.array(states)))
        return Domain(shape, numbers.dtype, tuple(numbers.tolist()))
    return Domain(shape, INT, states, labelled=True, ordered=False)
