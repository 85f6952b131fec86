"""Copies of a user's functions and data that later changes to the originals do not reach."""

from __future__ import annotations

import abc
import copy
import enum
import functools
from collections import defaultdict
from collections.abc import Callable
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from butfor.utils import bindings
from butfor.utils.bindings import ATOMS, CONTENTS, SIZE, UNBOUND, Binding, Bindings
from butfor.utils.errors import ButforError

_MODULE_NAMES = ("__builtins__", "__name__", "__file__", "__package__", "__spec__")


def copied_data(value: Any) -> Any:
    """The value with its own arrays, frames, lists and dicts. Other objects are shared."""
    if type(value) in (list, tuple):
        return type(value)(map(copied_data, value))
    if isinstance(value, dict):
        (result := copy.copy(value)).update({key: copied_data(item) for key, item in value.items()})
        return result
    return value.copy() if bindings.is_container(value) else value


class Pinned:
    """A function that is called long after it was given, and goes on meaning what it meant then.

    The original runs for as long as nothing that it reads has changed. After that a copy runs, which is put together
    from the values that were noted at the start. `own` is the user's function, if `function` only calls that.
    """

    def __init__(self, function: Callable[..., Any], own: Any = None, copies: dict[int, Binding] | None = None) -> None:
        own = function if own is None else own
        self._original, self.__name__ = function, getattr(own, "__name__", "function")
        self._read = Bindings([function], bindings.home_of(own), {} if copies is None else copies)

    def note_trial(self) -> None:
        """A call has just been made, which may have set things up for the rest."""
        self._read = self._read.after_running()

    @functools.cached_property
    def _restored(self) -> tuple[Callable[..., Any], list[Binding]]:
        """The copy, and what it still shares with the original."""
        function = _Restorer(self._read)(self._original)
        reached = {id(one.owner) for one in Bindings([function], self._read.home, {}).found}
        return function, [one for one in self._read.found if id(one.owner) in reached]

    def current(self) -> Callable[..., Any]:
        if not self._read.changed():
            return self._original
        function, shared = self._restored
        for binding in filter(Binding.has_changed, shared):
            what = f"a {type(binding.owner).__name__}" if binding.name in (SIZE, CONTENTS) else f"`{binding.name}`"
            raise ButforError(
                f"The function {self.__name__!r} reads {what}, which has changed since it was given.",
                "Make the model or the question again, or pass the value to the function as an argument.",
            )
        return function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.current()(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self._original)

    def __getstate__(self) -> dict[str, Any]:
        return {"_original": self.current(), "__name__": self.__name__, "_read": Bindings([], "")}


class _Restorer:
    """Like `copy.deepcopy`, but of things as they were, and of the user's functions, classes and modules too."""

    def __init__(self, read: Bindings) -> None:
        self._is_own = read.is_own
        self._then: defaultdict[int, dict[Any, Any]] = defaultdict(dict)
        for one in read.found:
            self._then[id(one.owner)][one.name] = one.value
        self._done: dict[int, tuple[Any, Any]] = {}  # with the original, so that its id is not used again

    def __call__(self, value: Any) -> Any:
        if type(value) in ATOMS or isinstance(value, enum.Enum):
            return value
        if id(value) not in self._done:
            self._started(value, self._copied(value))
        return self._done[id(value)][1]

    def _started(self, value: Any, empty: Any) -> Any:
        """Note a copy before filling it, as it may refer to itself."""
        self._done[id(value)] = value, empty
        return empty

    def _entries(self, owner: Any) -> dict[Any, Any]:
        then = self._then[id(owner)]
        return {name: self(item) for name, item in then.items() if item is not UNBOUND and name is not SIZE}

    def _copied(self, value: Any) -> Any:
        kind, then = type(value), self._then[id(value)]
        if kind is list:
            (result := self._started(value, [])).extend(map(self, then.get(CONTENTS, value)))
            return result
        if CONTENTS in then:
            return then[CONTENTS].copy()
        if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            return tuple.__new__(kind, map(self, value))
        if kind is MethodType:
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is functools.partial:
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self(value.__func__))
        if kind is property:
            return property(self(value.fget), value.fset, value.fdel)
        if kind is FunctionType and self._is_own(value):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value) if then and _can_be_copied(value) else value
        return self._object(value) if then else value

    def _function(self, function: FunctionType) -> FunctionType:
        names = [*bindings.names_in(function.__code__).globals, *_MODULE_NAMES]
        namespace = {name: function.__globals__[name] for name in names if name in function.__globals__}
        cells = function.__closure__ or ()
        waiting = [cell for cell in cells if self._then[id(cell)] and id(cell) not in self._done]
        for cell in waiting:
            self._started(cell, CellType())
        closure = tuple(map(self, cells))
        result = self._started(function, FunctionType(function.__code__, namespace, function.__name__, None, closure))
        for name in self._then[id(function)]:
            namespace.pop(name, None)
        namespace.update(self._entries(function))
        for cell in waiting:
            for held in self._entries(cell).values():
                self(cell).cell_contents = held
        result.__defaults__, result.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(result).update(self(vars(function)))
        return result

    def _class(self, kind: type) -> type:
        start = {name: vars(kind)[name] for name in ("__module__", "__slots__") if name in vars(kind)}
        result = self._started(kind, type(kind)(kind.__name__, tuple(map(self, kind.__bases__)), start))
        for name, item in {**vars(kind), **self._entries(kind)}.items():
            if type(item) is not MemberDescriptorType and name not in ("__dict__", "__weakref__", "_abc_impl"):
                setattr(result, name, item)
        return result

    def _object(self, value: Any) -> Any:
        try:
            result = SimpleNamespace() if isinstance(value, ModuleType) else copy.copy(value)
            if (kind := self(type(value))) is not type(value):
                object.__setattr__(result, "__class__", kind)
        except Exception:  # such as an open file. It stays shared, and watched
            return value
        if result is value:
            return value
        self._started(value, result)
        held = result if isinstance(result, dict) else bindings.attributes_of(result)
        if SIZE in (then := self._then[id(value)]):
            for name in list(held)[then[SIZE] :]:  # those that have been added since
                del held[name]
        for name, item in self._entries(value).items():
            if type(getattr(type(result), str(name), None)) is MemberDescriptorType and held is not result:
                object.__setattr__(result, name, item)
            else:
                held[name] = item
        return result


def _can_be_copied(kind: type) -> bool:
    """Labels are compared with those outside the function, so a class of values must stay the same class."""
    is_of_values = kind.__eq__ is not object.__eq__ and kind.__hash__ is not None
    return type(kind) in (type, abc.ABCMeta) and not is_of_values
