"""Expressions over a model's variables. They are only written down here; `world` gives them values.

An expression can hold interventions, whose values are expressions in turn, so those are read here too.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from butfor.core import distributions
from butfor.core.terms.term import widen
from butfor.modeling.worlds.expression_text import ATOM, SYMBOLS, distribution_text, function_name, key_text, shortened
from butfor.modeling.worlds.interventions import Intervention, Selection, Step, Timed, detached, unpacked
from butfor.utils.dates import dated
from butfor.utils.errors import ButforError
from butfor.utils.misuse import Public
from butfor.utils.snapshots import Pinned

_UFUNCS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv", "power": "pow",
    "remainder": "mod", "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge", "bitwise_and": "and", "bitwise_or": "or", "absolute": "abs",
}  # fmt: skip
_SIMPLE = (str, int, float, bool)
_ARRAY_FUNCTIONS = (
    "sum", "prod", "mean", "std", "var", "median", "min", "max", "argmin",
    "argmax", "any", "all", "cumsum", "clip", "round", "dot",
)  # fmt: skip


def _operator(name: str, reflected: bool = False) -> Callable[..., Expr]:
    def method(self: Expr, *others: Any) -> Expr:
        return operation(name, *(*others, self) if reflected else (self, *others))

    return method


class Expr(Public):
    """A quantity to ask about, to observe or to set: variables combined with Python's operators and NumPy's functions.

    A comparison is an event. Join events with `&`, `|` and `~`, and not with `and`, `or` and `not`.

    Examples
    --------
    >>> x, y = bf.variables("x y")
    >>> (x > 0) & (y < 2 * x)
    (x > 0) & (y < 2 * x)
    """

    text: str

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("invert"), _operator("abs")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # above a frame's, so that `series - expression` is an expression
    _butfor_symbolic = True  # inside a model, it takes random operands as they are

    def __pos__(self) -> Expr:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise self._not_a_number()
        if ufunc.__name__ in _UFUNCS:
            return operation(_UFUNCS[ufunc.__name__], *operands)
        return _apply(ufunc, *map(as_value, operands))

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is np.where and len(args) == 3:
            return where(*args)
        if function.__name__ in _ARRAY_FUNCTIONS:
            return _call(function, args, kwargs)
        return function.__wrapped__(*args, **kwargs)  # NumPy's own, to which an expression is an object like any other

    def __bool__(self) -> NoReturn:
        raise ButforError(
            f"`{self}` is neither true nor false until a model is asked about it.",
            "Write `(0 < x) & (x < 1)` for `0 < x < 1`, and `&`, `|`, `~` for `and`, `or`, `not`, with brackets.",
        )

    def __float__(self) -> NoReturn:
        raise self._not_a_number()

    def __round__(self, digits: int | None = None) -> Expr:
        return _call(round, (self,) if digits is None else (self, digits), {})

    def sum(self, axis: int | None = None) -> Expr:
        """The sum of an array's elements. NumPy's other reductions take expressions too: `np.std(x)`."""
        return _call(np.sum, (self,), {} if axis is None else {"axis": axis})

    def mean(self, axis: int | None = None) -> Expr:
        """The average of an array's elements, in one unit. A model's `mean` is that over units."""
        return _call(np.mean, (self,), {} if axis is None else {"axis": axis})

    def max(self, axis: int | None = None) -> Expr:
        """The greatest of an array's elements."""
        return _call(np.max, (self,), {} if axis is None else {"axis": axis})

    def min(self, axis: int | None = None) -> Expr:
        """The least of an array's elements."""
        return _call(np.min, (self,), {} if axis is None else {"axis": axis})

    def isin(self, values: Iterable[Any]) -> Expr:
        """The event that this is one of the values."""
        events = [self == value for value in (sorted(values, key=repr) if isinstance(values, Set) else values)]
        if isinstance(values, str) or not events:
            raise ButforError(f"`{self}.isin` is given {values!r}.", "Give a list of one or more values.")
        return functools.reduce(operator.or_, events)

    def _not_a_number(self) -> ButforError:
        return ButforError(
            f"`{self}` is not a number until a model is asked about it.",
            "For a function of a variable use x.apply(fn), and for a distribution "
            "bf.mechanism(lambda x: bf.Normal(x, 1), x).",
        )

    def __iter__(self) -> NoReturn:
        raise ButforError(f"`{self}` cannot be looped over.", "Use `x[0]`, or `x.apply(sum)` for a whole array.")

    def __getitem__(self, key: Any) -> Expr:
        shown = ", ".join(map(key_text, key if isinstance(key, tuple) else (key,)))
        if isinstance(key, Expr):
            return Apply(f"{self.bracketed(ATOM)}[{shown}]", operator.getitem, (self, key))
        return Index(f"{self.bracketed(ATOM)}[{shown}]", self, detached(key))

    def __repr__(self) -> str:
        return self.text

    def bracketed(self, at_least: int) -> str:
        strength = self.strength if isinstance(self, Operation) else ATOM
        return self.text if strength >= at_least else f"({self.text})"

    def do(self, /, *interventions: Any, **settings: Any) -> Expr:
        """The potential outcome: this value in the world that some interventions make of the current one.

        Parameters
        ----------
        *interventions, **settings
            As for `Model.do`.

        Returns
        -------
        Expr
            The unit has the same noise in every world, so one expression may compare several.

        Examples
        --------
        >>> @bf.model
        ... def pill():
        ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
        ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
        >>> cured = bf.variable("cured")
        >>> round(pill.mean(cured.do(taken=1) - cured.do(taken=0)), 3)
        0.3
        """
        step = read_step(interventions, settings)
        text = f"{self.bracketed(ATOM)}.do({', '.join(map(str, step))})"
        return Do(text, self.inner, (*self.steps, step)) if isinstance(self, Do) else Do(text, self, (step,))

    @property
    def actual(self) -> Expr:
        """The value in the world of the latest evidence, or with no intervention if there is none.

        Examples
        --------
        >>> @bf.model
        ... def line():
        ...     x = bf.sample("x", bf.Normal(0, 1))
        ...     bf.sample("y", bf.Normal(2 * x, 1))
        >>> y = bf.variable("y")
        >>> round(line.given(x=1, y=2.5).do(x=3).mean(y - y.actual), 3)
        4.0
        """
        return Actual(f"{self.bracketed(ATOM)}.actual", self)

    @property
    def exists(self) -> Expr:
        """The event that the branch which declares the variable is reached."""
        return Exists(f"{self.bracketed(ATOM)}.exists", self)

    def apply(self, function: Callable[..., Any], *others: Any) -> Expr:
        """A Python function of this value, and of any others.

        Parameters
        ----------
        function : callable
            It takes one unit's values, and may branch on them.
        *others : str or Expr
            Its further arguments.

        Returns
        -------
        Expr

        Examples
        --------
        >>> @bf.model
        ... def dice():
        ...     bf.define("total", bf.sample("a", bf.DiscreteUniform(1, 6)) + bf.sample("b", bf.DiscreteUniform(1, 6)))
        >>> round(dice.mean(bf.variable("a").apply(max, "b")), 3)
        4.472
        """
        return _apply(Pinned(function), self, *map(as_quantity, others))

    def to(self, value: Any) -> Intervention:
        """The intervention that sets this variable, or this part of an array variable."""
        return read_intervention(self, value)


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Expr):
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Expr):
    text: str
    value: Any


@dataclass(frozen=True, eq=False, repr=False)
class Computed(Expr):
    """A value that has been worked out already, among the same worlds. It is the same wherever it is read."""

    text: str
    value: Any


@dataclass(frozen=True, eq=False, repr=False)
class Borrowed(Expr):
    """A random value of the model in whose body the question is asked."""

    text: str
    value: Any


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Expr):
    text: str
    name: str
    operands: tuple[Expr, ...]
    strength: int  # how tightly its operator binds


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodEvidence(Operation):
    weights: tuple[tuple[Any, float], ...]  # for each state of its one operand


@dataclass(frozen=True, eq=False, repr=False)
class Index(Expr):
    text: str
    inner: Expr
    key: Any


@dataclass(frozen=True, eq=False, repr=False)
class Do(Expr):
    text: str
    inner: Expr
    steps: tuple[Step, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Actual(Expr):
    text: str
    inner: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Exists(Expr):
    text: str
    inner: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Fresh(Expr):
    text: str
    distribution: Any


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Expr):
    text: str
    function: Callable[..., Any]
    operands: tuple[Expr, ...]
    readings: dict[Any, Any] = field(default_factory=dict)  # the function as read, by the kinds of its inputs


@dataclass(frozen=True, eq=False, repr=False)
class ReplacementMechanism(Apply):
    """A function whose distribution, if it returns one, takes the noise of the variable that it is given to."""


def where(event: Any, if_true: Any, if_false: Any) -> Expr:
    """One value for the units in an event, and another for the rest.

    Parameters
    ----------
    event : str or Expr
        An event, or the name of a 0/1 variable.
    if_true, if_false
        Values or expressions. A string here is a label.

    Returns
    -------
    Expr

    Examples
    --------
    >>> @bf.model
    ... def pill():
    ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
    ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
    >>> round(pill.mean(bf.where("cured", 100, -20)), 3)
    46.0
    """
    return operation("where", as_quantity(event), if_true, if_false)


def fresh(law: Any) -> Expr:
    """A new draw, independent of the unit. It is the same draw wherever the result is used.

    Parameters
    ----------
    law : distribution
        A NumPyro distribution or a `bf.Choice`.

    Returns
    -------
    Expr

    Examples
    --------
    >>> @bf.model
    ... def pill():
    ...     taken = bf.sample("taken", bf.Bernoulli(0.5))
    ...     bf.sample("cured", bf.Bernoulli(0.7 if taken else 0.4))
    >>> forgets = bf.fresh(bf.Bernoulli(0.2))
    >>> round(pill.do(taken=bf.where(forgets, 0, 1)).prob("cured"), 3)
    0.64
    """
    if not distributions.is_distribution(law):
        raise ButforError(f"{law!r} is not a distribution.", "Give one such as bf.Bernoulli(0.2).")
    return Fresh(f"fresh({distribution_text(law)})", detached(law))


def operation(name: str, *operands: Any) -> Expr:
    items = tuple(map(as_value, operands))
    symbol, strength = SYMBOLS.get(name, ("", ATOM))
    if not symbol:
        text = f"{name}({', '.join(map(str, items))})"
    elif len(items) == 1:
        text = symbol + items[0].bracketed(strength)
    else:
        text = f"{items[0].bracketed(strength + (strength in (1, 8)))} {symbol} {items[1].bracketed(strength + 1)}"
    return Operation(shortened(text), name, items, strength)


def throughout(event: Expr) -> Expr:
    """The event that every element of an array of events holds."""
    return Operation(event.text, "all", (event,), event.strength if isinstance(event, Operation) else ATOM)


def as_quantity(item: Any) -> Expr:
    """An expression, where text is the name of a variable."""
    return Symbol(item) if isinstance(item, str) else as_value(item)


def as_value(item: Any) -> Expr:
    """An expression, where text is a label."""
    if isinstance(item, Expr):
        return item
    if type(item) in _SIMPLE:
        return Literal(repr(item), item)
    if distributions.is_distribution(item):
        raise ButforError("A distribution is used as a value.", "Draw from it with bf.fresh(distribution).")
    if isinstance(item, Selection | Intervention | Timed):
        raise ButforError(f"`{item}` is used as a value.", "It belongs in `do(...)`, with `.to(value)`.")
    item = _plain(item)
    if isinstance(item, list | tuple) and any(isinstance(part, Expr) for part in item):
        return operation("array", *item)
    if (traced := sys.modules.get("butfor.modeling.capture.random_values")) and traced.is_random(item):
        return Borrowed("<random>", item)
    if getattr(item, "shape", None) is not None or isinstance(item, list):
        item = dated(np.array(item, object if isinstance(item, list) else None))  # a copy: the original may change
        item = item if item.ndim else item[()]
    elif isinstance(item, tuple):
        item = detached(item)
    is_short = isinstance(item, np.generic | np.ndarray) and item.size <= 8
    plain = widen(np.asarray(item)).tolist() if is_short else item
    if callable(item) and hasattr(item, "__name__"):
        return Literal(function_name(item), Pinned(item))
    return Literal("[...]" if isinstance(plain, np.ndarray) else repr(plain), item)


def _plain(item: Any) -> Any:
    """Other spellings of numbers, arrays and missing values, as the usual ones."""
    if isinstance(item, Decimal):
        return float(item)
    if isinstance(item, range):
        return list(item)
    if isinstance(item, np.ma.MaskedArray) or hasattr(getattr(item, "dtype", None), "na_value"):  # pandas' own types
        return item.tolist() if item.ndim != 1 else _plain(item.tolist())
    if isinstance(item, list) and any(type(part).__name__ == "NAType" for part in item):
        return [None if type(part).__name__ == "NAType" else part for part in item]
    if isinstance(item, list) and any(isinstance(part, np.ndarray) for part in item):
        return [dated(part) if isinstance(part, np.ndarray) else part for part in item]
    if isinstance(item, np.ndarray) and item.dtype == object and any(isinstance(part, Expr) for part in item.flat):
        return item.tolist()
    return np.nan if type(item).__name__ == "NAType" else item


def parts(roots: Iterable[Any]) -> Iterator[Expr]:
    """The expressions among the roots, and all that they are made of."""
    waiting = [root for root in roots if isinstance(root, Expr)]
    seen: set[Expr] = set()
    while waiting:
        expr = waiting.pop()
        if expr not in seen:
            seen.add(expr)
            yield expr
            waiting += [expr.inner] if isinstance(expr, Index | Do | Actual | Exists) else getattr(expr, "operands", ())


def named(roots: Iterable[Any]) -> Iterator[str]:
    return (expr.text for expr in parts(roots) if isinstance(expr, Symbol))


def read_step(interventions: tuple[Any, ...], settings: Mapping[str, Any]) -> Step:
    step: list[Intervention] = []
    for item in unpacked((*interventions, settings)):
        if isinstance(item, Mapping):
            step += [read_intervention(target, value) for target, value in item.items()]
        elif isinstance(item, Intervention):
            step.append(item)
        elif isinstance(item, Timed):
            step += _read_event(item)
        else:
            raise ButforError(f"`{item}` is not an intervention.", 'Write do(x=1), do({"x": 1}) or do(x.to(1)).')
    return tuple(step)


def _read_event(event: Timed) -> list[Intervention]:
    moments = [
        fresh(moment) if distributions.is_distribution(moment) else as_quantity(moment) for moment in event.moments
    ]
    timing = replace(event, moments=tuple(moments))
    found = [read_intervention(target, value) for target, value in event.values]
    return [replace(one, text=f"{event.kind}({', '.join(map(str, [*moments, one]))})", timing=timing) for one in found]


def read_intervention(target: Any, value: Any) -> Intervention:
    value = detached(value) if type(value) not in _SIMPLE and distributions.is_distribution(value) else as_value(value)
    text = f"{target}={value if isinstance(value, Expr) else distribution_text(value)}"
    keys: tuple[Any, ...] = ()
    while isinstance(target, Index):
        target, keys = target.inner, (target.key, *keys)
    if not isinstance(target, str | Symbol | Selection):
        raise ButforError(f"`{target}` cannot be set: it is not a variable.", "Name it in the model with bf.define.")
    return Intervention(target.text if isinstance(target, Symbol) else target, keys, value, text)


def _apply(function: Callable[..., Any], *operands: Expr) -> Expr:
    return Apply(f"{function_name(function)}({', '.join(map(str, operands))})", function, operands)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Expr:
    """A library's function of arguments, some of which are expressions."""
    given = detached([*args, *kwargs.values()])
    keywords = list(kwargs)

    def called(*values: Any) -> Any:
        from butfor.modeling.capture.calls import callee

        found = iter(values)
        filled = [next(found) if isinstance(value, Expr) else value for value in given]
        return callee(function)(*filled[: len(args)], **dict(zip(keywords, filled[len(args) :], strict=True)))

    shown = [*map(repr, args), *(f"{keyword}={value!r}" for keyword, value in kwargs.items())]
    operands = tuple(value for value in given if isinstance(value, Expr))
    return Apply(shortened(f"{function.__name__}({', '.join(shown)})"), called, operands)
