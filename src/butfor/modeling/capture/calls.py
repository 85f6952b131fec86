"""Calls made by the user's code: their own functions are rewritten too, and libraries' are adapted."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
from collections.abc import Container, Hashable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np

from butfor.core.distributions import constructors
from butfor.core.terms.term import FLOAT
from butfor.modeling.capture import generators, ragged, side_effects
from butfor.modeling.capture.arithmetic import binary
from butfor.modeling.capture.builtin_functions import ON_ANYTHING, ON_NUMBERS
from butfor.modeling.capture.comparisons import equals
from butfor.modeling.capture.function_source import rewritten, rewritten_method
from butfor.modeling.capture.library_adapters import (
    CASTS,
    ROUNDINGS,
    build_distribution,
    copied_array,
    in_jax,
    stacked_list,
    through_floats,
)
from butfor.modeling.capture.lookups import mapping_item
from butfor.modeling.capture.random_text import RandomText
from butfor.modeling.capture.random_values import OneOf, distribute, enumerated, is_random
from butfor.modeling.capture.trace import ACTIVE, Tracer, refusal
from butfor.utils.snapshots import Pinned
from butfor.utils.user_code import is_library

_READ_THEIR_CALLER = (locals, globals, vars, dir, eval, exec, super)
_ONLY_PASS_ALONG = (dict, tuple, zip, reversed, print, iter, map, functools.partial, SimpleNamespace, id)
_STORING_METHODS = ("append", "appendleft", "insert", "extend", "update", "setdefault")
_TAKE_FUNCTIONS = ("builtins", "functools", "_functools", "itertools", "jax")


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if ACTIVE.get() is None or any(function is reader for reader in _READ_THEIR_CALLER):
        return function
    if isinstance(function, Pinned):
        function = function.current()
    if isinstance(function, constructors.Constructor):
        function = function.__wrapped__
    if isinstance(function, OneOf):
        return lambda *args, **kwargs: distribute(lambda option: callee(option)(*args, **kwargs), function)
    if isinstance(function, FunctionType) and not is_library(function.__globals__.get("__name__")):
        return _users_function(function)
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        if not is_library(function.__func__.__globals__.get("__name__")):
            return MethodType(_users_function(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, type) and type(function).__call__ is type.__call__ and not is_library(function.__module__):
        return functools.partial(_construct, function)
    if method := rewritten_method(function, "__call__"):
        return method
    if hasattr(function, "cache_info") and not is_library(function.__module__):
        return functools.partial(_call_cached, function)
    return functools.partial(_call_library, function)


def _users_function(function: FunctionType) -> Any:
    followed = rewritten(function)
    if inspect.isgeneratorfunction(function):
        return lambda *args, **kwargs: side_effects.made(followed(*args, **kwargs))
    return followed


def _construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    create: Any = kind.__new__
    instance: Any = side_effects.made(create(kind) if create is object.__new__ else create(kind, *args, **kwargs))
    if not isinstance(instance, kind):
        return instance
    # A dataclass's `__init__` has no source, so it would call `__post_init__` as written.
    attributes = getattr(instance, "__dict__", {})
    if finish := rewritten_method(instance, "__post_init__"):
        attributes["__post_init__"] = finish
    callee(instance.__init__)(*args, **kwargs)  # type: ignore[misc]
    attributes.pop("__post_init__", None)
    return instance


def _call_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (
        callee(function.__wrapped__)(*args, **kwargs)
        if is_random([*args, *kwargs.values()])
        else function(*args, **kwargs)
    )


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner, name, package = _origin(function)
    if package == "butfor" and name != "Choice":
        if _picks_a_question(name, args):
            return distribute(lambda *chosen: function(*chosen, **kwargs), *args)
        return function(*args, **kwargs)
    generators.check_draw(owner, name, kwargs)
    if generators.is_maker(function):
        return generators.make(function, args, kwargs)
    args, kwargs = _with_callbacks_followed(function, args, kwargs)
    if replacement := _replacement(function, args):
        return replacement(*args, **kwargs)
    values = [*args, *kwargs.values()]
    if not _only_passes_along(function):
        listed = _with_options(function, package, values)
        if any(isinstance(value, OneOf) for value in listed):
            return _call_for_each(function, listed, list(kwargs))
    if _is_among(function, ON_NUMBERS) and any(isinstance(value, Tracer) for value in values):
        return ON_NUMBERS[function](*args, **kwargs)
    if isinstance(owner, str) and name == "format" and (is_random(values) or RandomText in map(type, values)):
        return RandomText()
    return _call_on_arrays(function, args, kwargs)


def _origin(function: Any) -> tuple[Any, str, str]:
    """The object whose method this is, if any, its name, and its package."""
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(owner).__module__
    return owner, getattr(function, "__name__", ""), module.partition(".")[0]


def _picks_a_question(name: str, args: tuple[Any, ...]) -> bool:
    """Whether a random value decides which event, intervention or variable a nested question speaks of."""
    is_asking = name in ("given", "do", "mean", "prob", "table", "variable")
    return is_asking and any(isinstance(argument, OneOf) for argument in args)


def _is_among(function: Any, known: Container[Any]) -> bool:
    is_hashable = isinstance(function, Hashable) and not isinstance(getattr(function, "__self__", None), Tracer)
    return is_hashable and function in known


def _with_callbacks_followed(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    _, name, package = _origin(function)
    if package in _TAKE_FUNCTIONS or name == "sort":
        args = tuple(map(_followed, args))
        kwargs = {keyword: _followed(value) for keyword, value in kwargs.items()}
    if function in (map, filter) and args and isinstance(args[0], type):
        args = (callee(args[0]), *args[1:])
    return args, kwargs


def _replacement(function: Any, args: tuple[Any, ...]) -> Any:
    """Our own version of a function or a container's method, which takes random values of any kind."""
    owner, name, _ = _origin(function)
    if _is_among(function, ON_ANYTHING):
        return ON_ANYTHING[function]
    if isinstance(owner, Mapping) and name == "get" and is_random(args[0]):
        return lambda key, default=None: mapping_item(owner, key, default)
    if isinstance(owner, list | tuple) and name == "count" and is_random([*owner, *args]):
        return lambda wanted: ragged.fold(owner, lambda count, item: binary("add", count, equals(item, wanted)), 0)
    return None


def _only_passes_along(function: Any) -> bool:
    owner, name, _ = _origin(function)
    return _is_among(function, _ONLY_PASS_ALONG) or (
        isinstance(owner, side_effects.CONTAINERS) and name in _STORING_METHODS
    )


def _call_for_each(function: Any, values: list[Any], keywords: list[str]) -> Any:
    """Call a function once for each option of its arguments, the last of which go by these keywords."""
    split = len(values) - len(keywords)

    def call(*chosen: Any) -> Any:
        return _call_library(function, *chosen[:split], **dict(zip(keywords, chosen[split:], strict=True)))

    return distribute(call, *values)


def _call_on_arrays(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function whose arguments are plain or traced numbers."""
    owner, name, package = _origin(function)
    values = [*args, *kwargs.values()]
    if is_random(values):
        function = in_jax(function, name)
    if package in ("jax", "numpy") and args and isinstance(args[0], Tracer) and args[0].dtype.kind == "i":
        if name in ROUNDINGS or name in CASTS:
            return through_floats(function, name, args, kwargs)
    if package == "numpyro":
        args = tuple(map(stacked_list, args))
        kwargs = {keyword: stacked_list(value) for keyword, value in kwargs.items()}
        if constructors.is_constructor(function):
            return build_distribution(function, args, kwargs)
    elif is_random([owner, *values]) and function.__class__.__module__ != "builtins":
        args = tuple(map(copied_array, args))
    return _call_watched(function, owner, name, args, kwargs)


def _call_watched(function: Any, owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if side_effects.parted_at() == 0:
        result = function(*args, **kwargs)
    else:
        if function in (setattr, delattr):
            side_effects.changing(args[0])
        for value in (owner, *args):
            if isinstance(value, Iterator) and value not in (sys.stdout, sys.stderr) and function is not isinstance:
                side_effects.changing(value)
        with side_effects.unchanged([owner, *args, *kwargs.values()]):
            result = function(*args, **kwargs)
    is_new = isinstance(function, type) or name in ("copy", "deepcopy", "tolist", "split", "iter", "replace")
    is_new |= isinstance(result, GeneratorType) and function is not next
    is_new |= isinstance(result, np.ndarray) and result.base is None and not isinstance(owner, list | dict)
    return side_effects.made(result) if is_new and not any(result is arg for arg in args) else result


def _followed(value: Any) -> Any:
    """A function that library code is about to call, made to follow random values."""
    if isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__")):
        return rewritten(value)
    return callee(value) if isinstance(value, BuiltinFunctionType) else value


def _with_options(function: Any, package: str, values: list[Any]) -> list[Any]:
    """The arguments, with small random integers spelled out for plain Python functions that need real ones."""
    needs_plain = isinstance(function, enum.EnumType) or package in ("builtins", "math")
    if needs_plain and not _is_among(function, ON_NUMBERS) and function not in (type, setattr, getattr, hasattr, next):
        return [enumerated(value) for value in values]
    return values


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, following the user's own properties."""
    found = getattr(type(owner), name, None)
    if isinstance(found, property) and isinstance(found.fget, FunctionType) and ACTIVE.get():
        return callee(found.fget)(owner) if not is_library(found.fget.__module__) else getattr(owner, name)
    if name == "value" and isinstance(owner, Tracer | float | np.ndarray) and not hasattr(owner, name):
        return owner  # the answer to a nested question, read as an `Estimate` would be
    if isinstance(owner, Tracer) and name == "item" and owner.size == 1:
        return lambda: owner.reshape(())
    if isinstance(owner, Tracer) and name in ("astype", "round") and owner.dtype.kind == "i":
        return functools.partial(getattr(jnp, name), owner)
    if isinstance(owner, Tracer) and name == "is_integer":
        return lambda: jnp.floor(owner.astype(FLOAT)) == owner
    return getattr(owner, name)


def discarded(value: Any) -> None:
    """The value of an expression that stands as a statement."""
    if type(value).__module__.startswith("butfor.") and type(value).__name__ == "Model":
        raise refusal(
            "Calling a model makes another model; it does not run it here.",
            "To include its variables, call its function: `with bf.scope(name): part.function(...)`.",
        )
