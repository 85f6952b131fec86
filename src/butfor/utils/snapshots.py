"""Copies of a user's functions and data that later changes to the originals do not reach."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from butfor.utils import bindings
from butfor.utils.bindings import ATOMS, UNBOUND, Bindings
from butfor.utils.errors import ButforError

_MODULE_NAMES = ("__builtins__", "__name__", "__file__", "__package__", "__spec__")


def copied_data(value: Any) -> Any:
    """The value with its own arrays, frames, lists and dicts. Other objects are shared."""
    if type(value) in (list, tuple):
        return type(value)(map(copied_data, value))
    if type(value) is dict:
        return {key: copied_data(item) for key, item in value.items()}
    return value.copy() if bindings.is_container(value) else value


class Pinned:
    """A function that is called long after it was given, and goes on meaning what it meant then.

    The original runs for as long as nothing that it reads has changed, and after that a copy which was made at the
    start. Pins that share `copies` share their copies of arrays and of libraries' objects.
    """

    def __init__(self, function: Callable[..., Any], own: Any = None, copies: dict[Any, Any] | None = None) -> None:
        """`own` is the user's function, if `function` only calls that."""
        own = function if own is None else own
        self._original, self.__name__, home = function, getattr(own, "__name__", "function"), bindings.home_of(own)
        self._read = Bindings([function], home, contents=True)
        copier = _Copier(self._read, {} if copies is None else copies)
        self._copy = copier(function)
        self._shared, made = Bindings([self._copy], home, contents=True), set(map(id, copier.made))
        self._shared.found = [binding for binding in self._shared.found if id(binding.owner) not in made]

    def ignore_changes_so_far(self) -> None:
        self._read.ignore_changes_so_far()
        self._shared.ignore_changes_so_far()

    def current(self) -> Callable[..., Any]:
        if not self._read.changed():
            return self._original
        if binding := self._shared.changed():
            raise ButforError(
                f"The function {self.__name__!r} reads `{binding.name}`, which has changed since it was given.",
                "Make the model or the question again, or pass the value to the function as an argument.",
            )
        return self._copy

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.current()(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self._original)

    def __getstate__(self) -> dict[str, Any]:
        return {"_original": self.current(), "__name__": self.__name__, "_read": Bindings([], "")}


class _Copier:
    """Like `copy.deepcopy`, which takes functions and modules for constants. Classes stay shared."""

    def __init__(self, read: Bindings, copies: dict[Any, Any]) -> None:
        self._read, self._copies = read, copies
        self._done: dict[int, tuple[Any, Any]] = {}  # with the original, so that its id is not used again
        self.made: list[Any] = []

    def __call__(self, value: Any) -> Any:
        if type(value) in ATOMS or isinstance(value, type | enum.Enum):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, self._copied(value)
        return self._done[id(value)][1]

    def _started(self, value: Any, empty: Any) -> Any:
        """Note a copy before filling it, as it may refer to itself."""
        self._done[id(value)] = value, empty
        self.made.append(empty)
        return empty

    def _copied(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, FunctionType):
            return self._function(value) if self._read.is_own(value) else value
        if isinstance(value, ModuleType):
            if not self._read.is_own(value):
                return value
            result = self._started(value, SimpleNamespace())
            vars(result).update({name: self(vars(value)[name]) for name in self._read.words.intersection(vars(value))})
        elif kind is MethodType:
            result = MethodType(self(value.__func__), self(value.__self__))
        elif kind is functools.partial:
            result = functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        elif kind is tuple:
            result = tuple(map(self, value))
        elif kind is list:
            (result := self._started(value, [])).extend(map(self, value))
        elif isinstance(value, dict):
            (result := self._started(value, copy.copy(value))).update({key: self(value[key]) for key in value})
        elif kind is SimpleNamespace or self._read.is_own(kind):
            result = self._instance(value)
        else:
            result = self._of_library(value)
        return result

    def _function(self, function: FunctionType) -> FunctionType:
        names = [*bindings.names_in(function.__code__).globals, *_MODULE_NAMES]
        namespace = {name: function.__globals__[name] for name in names if name in function.__globals__}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        result = self._started(function, FunctionType(function.__code__, namespace, function.__name__, None, cells))
        namespace.update({name: self(value) for name, value in namespace.items() if name not in _MODULE_NAMES})
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            if (held := bindings.cell_value(original)) is not UNBOUND:
                cell.cell_contents = self(held)
        result.__defaults__, result.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(result).update(vars(function))
        return result

    def _instance(self, value: Any) -> Any:
        try:
            result = copy.copy(value)
        except Exception:  # it stays shared, and watched
            return value
        if result is not value:
            attributes = bindings.attributes_of(self._started(value, result))
            attributes.update({name: self(item) for name, item in list(attributes.items())})
        return result

    def _of_library(self, value: Any) -> Any:
        is_data = bindings.is_container(value)
        if not is_data and (bindings.is_value(value) or not bindings.attributes_of(value)):
            return value
        key = id(value), bindings.digest(value) if isinstance(value, np.ndarray) else None
        if key not in self._copies:
            self._copies[key] = value, value
            with contextlib.suppress(Exception):  # a lock or an open file stays shared, and watched
                self._copies[key] = value, copy.deepcopy(value)
        return self._copies[key][1]
