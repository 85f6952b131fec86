"""Turns a wrong call of the public interface into a refusal that says how to call it.

A call is examined only once it has failed, so a good one pays nothing. The error is replaced only if the arguments
break the signature or its annotations: any other comes from the user's own code or from ours, and is left as it is,
unless a dependency could not be imported.
"""

from __future__ import annotations

import collections.abc
import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from butfor.utils.errors import ButforError, suggest
from butfor.utils.installation import broken_installation
from butfor.utils.user_code import raised_at

Function = TypeVar("Function", bound=Callable[..., Any])
_PLAIN: dict[Any, tuple[Any, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
    type(None): (type(None), "None"),
    tuple: (tuple | list, "a tuple"),
    os.PathLike: (os.PathLike, "a path"),
    collections.abc.Callable: (collections.abc.Callable, "a function"),
    collections.abc.Mapping: (collections.abc.Mapping, "a mapping"),
    collections.abc.Iterable: (collections.abc.Iterable, "a list"),
    collections.abc.Sequence: (collections.abc.Collection, "a list"),
}


class MisuseError(ButforError, TypeError):
    """Arguments that a function does not take."""


class Public:
    """A class whose constructor and public methods are `explained`, as are those of its subclasses."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name != "__init__":
                continue
            if inspect.isfunction(member):
                setattr(cls, name, explained(member))
            elif isinstance(member, classmethod):
                setattr(cls, name, classmethod(explained(member.__func__)))


def explained(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if broken := broken_installation(error):
                raise broken from error
            is_plain = isinstance(error, TypeError | AttributeError | ValueError | LookupError)
            if not is_plain or isinstance(error, ButforError) or raised_at(error.__traceback__):
                raise
            if refusal := _diagnosis(function, args, kwargs):
                raise refusal from None
            raise

    return typing.cast(Function, call)


def _diagnosis(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> MisuseError | None:
    signature = inspect.signature(function)
    name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__name__
    own = [parameter for parameter in signature.parameters.values() if parameter.name not in ("self", "cls")]
    usage = f"Call it as {name}({', '.join(map(_spelt, own))})."
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)
    options = [p.name for p in own if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    for keyword in () if takes_any else kwargs:
        if keyword not in options:
            return _unknown_keyword(name, keyword, kwargs[keyword], own, options, usage)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        return MisuseError(f"`{name}` cannot be called so: {error}.", usage)
    for parameter in own:
        if parameter.name in bound.arguments and parameter.kind is not parameter.VAR_KEYWORD:
            value, hint = bound.arguments[parameter.name], _hint(parameter.annotation, function)
            for item in value if parameter.kind is parameter.VAR_POSITIONAL else [value]:
                if not _fits(item, hint):
                    problem = f"`{name}` cannot take {reprlib.repr(item)} for `{parameter.name}`."
                    return MisuseError(problem, f"Give {_wanted(hint)}.")
    return None


def _unknown_keyword(
    name: str, keyword: str, value: Any, own: list[inspect.Parameter], options: list[str], usage: str
) -> MisuseError:
    if any(parameter.name == keyword for parameter in own):
        return MisuseError(f"`{name}` takes `{keyword}` by position, not by name.", usage)
    remedy = suggest(keyword, options, "options")
    if not remedy.startswith("Did") and own and own[0].name in ("event", "outcome") and own[0].annotation == "Any":
        remedy = f"Write an event as {name}({{{keyword!r}: {reprlib.repr(value)}}}). {remedy}"
    return MisuseError(f"`{name}` has no option {keyword!r}.", remedy if options else usage)


def _spelt(parameter: inspect.Parameter) -> str:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return "*" * (1 + (parameter.kind is parameter.VAR_KEYWORD)) + parameter.name
    return parameter.name + "=..." * (
        parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY
    )


def _hint(annotation: Any, function: Callable[..., Any]) -> Any:
    """What an annotation means, or `Any` if it has a name that only type checkers import."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        names = {"PathLike": os.PathLike, "os": os} | inspect.unwrap(function).__globals__
        return typing.get_type_hints(holder, names)["value"] if isinstance(annotation, str) else Any
    except NameError:
        return Any


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return any(_fits(value, part) for part in parts)
    if kind is typing.Literal:
        return isinstance(value, str) and value in parts
    if kind is Any or not isinstance(kind, type):
        return True
    if not isinstance(value, _PLAIN.get(kind, (kind,))[0]):
        return False
    if kind is tuple and ... not in parts:
        return len(typing.cast(tuple, value)) == len(parts)
    is_list = kind in (collections.abc.Iterable, collections.abc.Sequence, collections.abc.Mapping)
    return not (is_list and isinstance(value, collections.abc.Collection)) or all(
        _fits(item, parts[0]) for item in value
    )


def _wanted(hint: Any) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return ", or ".join(dict.fromkeys(map(_wanted, parts)))
    if kind is typing.Literal:
        return " or ".join(map(repr, parts))
    if kind is tuple and ... not in parts:
        return f"a tuple of {len(parts)}"
    words = _PLAIN[kind][1] if kind in _PLAIN else f"a {'bf.' * kind.__module__.startswith('butfor')}{kind.__name__}"
    if kind in (collections.abc.Iterable, collections.abc.Sequence, collections.abc.Mapping) and parts[0] not in (
        Any,
        object,
    ):
        return f"{words} in which each {'key' if kind is collections.abc.Mapping else 'item'} is {_wanted(parts[0])}"
    return words
