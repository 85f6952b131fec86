"""The functions by which users name variables, and give them new mechanisms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from butfor.modeling.worlds.expression_text import function_name
from butfor.modeling.worlds.expressions import Expr, ReplacementMechanism, Symbol, as_quantity, read_intervention
from butfor.modeling.worlds.interventions import Intervention, Selection
from butfor.utils.errors import ButforError
from butfor.utils.snapshots import Pinned


class Selector(Selection):
    """Variables chosen by name and by distribution, which can be set together."""

    def to(self, value: Any) -> Intervention:
        """The intervention that sets each of them."""
        return read_intervention(self, value)


def variable(name: str) -> Expr:
    """A symbol for one variable, from which to build expressions and events.

    Parameters
    ----------
    name : str
        The variable's name, which may hold any characters.

    Returns
    -------
    Expr

    Examples
    --------
    >>> bf.variable("age") > 50
    age > 50
    """
    if not isinstance(name, str):
        raise ButforError(f"{name!r} is not a variable's name.", "Give it as text.")
    return Symbol(name)


def variables(names: str) -> Any:
    """Symbols for several variables.

    Parameters
    ----------
    names : str
        Their names, separated by spaces or commas.

    Returns
    -------
    tuple of Expr
        For one name, the symbol alone.

    Examples
    --------
    >>> x, y = bf.variables("x y")
    >>> y.do(x=1) - y
    y.do(x=1) - y
    """
    symbols = tuple(map(variable, names.replace(",", " ").split() if isinstance(names, str) else names))
    return symbols[0] if len(symbols) == 1 else symbols


def mechanism(function: Callable[..., Any], *inputs: Any) -> Expr:
    """A new mechanism for `do` to give a variable: a soft intervention, under which the unit keeps its noise.

    Parameters
    ----------
    function : callable
        It takes the inputs' values, and returns a distribution or a value.
    *inputs : str or Expr
        The variables that it reads.

    Returns
    -------
    Expr

    Examples
    --------
    >>> @bf.model
    ... def line():
    ...     x = bf.sample("x", bf.Normal(0, 1))
    ...     bf.sample("y", bf.Normal(2 * x, 1))
    >>> steeper = bf.mechanism(lambda x: bf.Normal(3 * x, 1), "x")
    >>> round(line.given(x=1, y=2.5).do(y=steeper).mean("y"), 3)
    3.5
    """
    operands = tuple(map(as_quantity, inputs))
    return ReplacementMechanism(
        f"mechanism({', '.join([function_name(function), *map(str, operands)])})", Pinned(function), operands
    )


def select(pattern: str = "*", *, law: Any = None) -> Selector:
    """Pick variables by name and by family of distribution.

    Parameters
    ----------
    pattern : str
        What their names must fit, with the wildcards `*` and `?`.
    law : optional
        The family that they must be drawn from, such as `bf.Normal`.

    Returns
    -------
    selector
        Its `.to(value)` is the intervention that sets them all. It also serves as the suspects of `explain`.

    Examples
    --------
    >>> @bf.model
    ... def dice():
    ...     bf.define("total", bf.sample("a", bf.DiscreteUniform(1, 6)) + bf.sample("b", bf.DiscreteUniform(1, 6)))
    >>> dice.do(bf.select("?").to(6)).mean("total").value
    12.0
    """
    if not isinstance(pattern, str):
        raise ButforError(f"{pattern!r} is not a pattern of names.", 'Write select("arm.*") or select(law=bf.Normal).')
    return Selector(pattern, law)
