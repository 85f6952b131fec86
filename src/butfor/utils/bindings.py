"""The names that a user's function can read, and whether any has been rebound since."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from butfor.utils.user_code import is_library

UNBOUND = object()
SIZE, CONTENTS = "<size>", "<contents>"  # in place of a name
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, np.float64, np.int64, object})
_UNCHANGING = ("butfor", "jax", "jaxlib", "numpy", "numpyro")  # packages whose objects, but for arrays, are values
_RECORDS = ("types", "argparse", "collections", "configparser")  # of the standard library, which hold settings
_MOST_SEARCHED = 1000  # items of a container. A longer one is data, whose items are compared but not looked into


class Binding(NamedTuple):
    owner: Any
    name: Any
    read: Callable[[], Any]
    value: Any

    def has_changed(self) -> bool:
        if self.name is CONTENTS:
            return not _has_same_contents(self.owner, self.value)
        now = self.read()
        return now is not self.value and not (type(now) is type(self.value) is int and now == self.value)


class Names(NamedTuple):
    """What some code, with the functions inside it, mentions."""

    globals: tuple[str, ...]
    imports: tuple[str, ...]
    words: frozenset[str]  # any of which may be an attribute


@functools.lru_cache(maxsize=2048)
def names_in(code: CodeType) -> Names:
    inner = [names_in(part) for part in code.co_consts if isinstance(part, CodeType)]
    steps = list(dis.get_instructions(code))
    loaded = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    words = [*code.co_names, *(part for part in code.co_consts if isinstance(part, str))]
    return Names(
        tuple(dict.fromkeys([*loaded, *(name for part in inner for name in part.globals)])),
        (*imported, *(name for part in inner for name in part.imports)),
        frozenset(words).union(*(part.words for part in inner)),
    )


class Bindings:
    """Globals, closures, attributes and the entries of dicts, as far as they are reachable from some values.

    With `copies`, in which it keeps those that it makes, a change inside an array, a list or a frame counts too. The
    search stays out of the code of installed packages, other than the `home` of the user's function.
    """

    def __init__(self, roots: Iterable[Any], home: str, copies: dict[int, Binding] | None = None) -> None:
        self._roots, self.home, self._copies = tuple(roots), home, copies
        self._words: set[str] = set()
        self.found: list[Binding] = []
        waiting, seen, modules = list(self._roots), dict[int, Any](), dict[ModuleType, set[str]]()
        while waiting:
            if type(value := waiting.pop()) not in ATOMS and id(value) not in seen:
                seen[id(value)] = value
                if not isinstance(value, ModuleType):
                    waiting += self._search(value)
                elif self.is_own(value):
                    modules[value] = set()
            for module, done in modules.items() if not waiting else ():  # only the names that some code mentions
                waiting += self._entries(module, vars(module), fresh := self._words.intersection(vars(module)) - done)
                done |= fresh

    def changed(self) -> Binding | None:
        return next(filter(Binding.has_changed, self.found), None)

    def after_running(self) -> Bindings:
        """The bindings now that the code has run, less any count or list that it adds to as it goes."""
        if not (changed := [one for one in self.found if one.has_changed()]):
            return self
        scratch = {(id(one.owner), one.name) for one in changed if one.name is CONTENTS or type(one.value) is int}
        after = Bindings(self._roots, self.home, self._copies)
        after.found = [one for one in after.found if (id(one.owner), one.name) not in scratch]
        return after

    def is_own(self, value: Any) -> bool:
        """Whether a module, a function or a class is the user's."""
        if isinstance(value, FunctionType):
            namespace = value.__globals__
        else:
            module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
            namespace = vars(module) if module else {"__name__": value.__module__}
        name, file = namespace.get("__name__") or "", str(namespace.get("__file__"))
        is_installed = "site-packages" in file or "dist-packages" in file
        return not is_library(name) and (not is_installed or package_of(name) == self.home)

    def _watch(self, owner: Any, name: Any, read: Callable[[], Any]) -> Any:
        self.found.append(Binding(owner, name, read, value := read()))
        return value

    def _entries(self, owner: Any, mapping: Mapping[Any, Any], names: Iterable[Any] | None = None) -> list[Any]:
        if names is None:
            self._watch(owner, SIZE, mapping.__len__)
        listed = list(mapping if names is None else names)
        return [self._watch(owner, name, functools.partial(mapping.get, name, UNBOUND)) for name in listed]

    def _watch_contents(self, value: Any) -> None:
        copies = {} if self._copies is None else self._copies
        if id(value) not in copies or copies[id(value)].has_changed():
            copies[id(value)] = Binding(value, CONTENTS, lambda: value, value.copy())
        self.found.append(copies[id(value)])

    def _search(self, value: Any) -> Iterator[Any]:
        """Watch what a value binds, and give all that it refers to."""
        kind = type(value)
        is_long = isinstance(value, dict | list | tuple | set | frozenset) and len(value) > _MOST_SEARCHED
        if (is_long and isinstance(value, dict)) or (self._copies is not None and is_container(value)):
            self._watch_contents(value)
        if is_long or (is_container(value) and kind not in (list, set)):
            return
        if isinstance(value, FunctionType) and self.is_own(value):
            names = names_in(value.__code__)
            self._words |= names.words
            yield from self._entries(value, value.__globals__, names.globals)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                yield self._watch(cell, name, functools.partial(_cell_value, cell))
            yield from (value.__defaults__, value.__kwdefaults__, vars(value), *map(sys.modules.get, names.imports))
        elif isinstance(value, type):
            if self.is_own(value):
                yield from (*self._entries(value, vars(value), filter(_is_attribute, vars(value))), *value.__bases__)
            return
        elif isinstance(value, dict | MappingProxyType):
            yield from self._entries(value, value)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from value
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            yield from (getattr(value, name, None) for name in ("fget", "func", "__func__"))
        elif package_of(kind.__module__) == "butfor" and hasattr(kind, "_followed"):
            yield from value._followed()
        yield from self._attributes(value)

    def _attributes(self, value: Any) -> Iterator[Any]:
        kind, attributes = type(value), attributes_of(value)
        package = package_of(kind.__module__)
        if isinstance(value, dict):
            yield kind
        elif package in _RECORDS or self.is_own(kind):
            yield from (kind, *self._entries(value, attributes))
            for slot in (s for base in kind.__mro__ for s in vars(base).values() if type(s) is MemberDescriptorType):
                yield self._watch(value, slot.__name__, functools.partial(getattr, value, slot.__name__, UNBOUND))
        elif attributes and package not in _UNCHANGING and package not in sys.stdlib_module_names:
            # Such as an estimator, which may be fitted again. Only a copy of it needs its private state.
            names = [name for name in attributes if self._copies is not None or not name.startswith("_")]
            yield from self._entries(value, attributes, names)
        else:  # what a decorator, np.vectorize or singledispatch calls
            yield from map(attributes.get, ("__wrapped__", "pyfunc", "registry"))


def _is_attribute(name: str) -> bool:
    return name not in ("__slotnames__", "__dict__", "__weakref__")


def package_of(module: Any) -> str:
    return str(module).partition(".")[0]


def home_of(function: Any) -> str:
    return package_of(getattr(getattr(function, "func", function), "__module__", ""))


def is_container(value: Any) -> bool:
    """Whether it holds data by position, which can be overwritten."""
    return type(value) in (list, set) or isinstance(value, np.ndarray) or hasattr(type(value), "iloc")


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _has_same_contents(now: Any, then: Any) -> bool:
    if isinstance(now, np.ndarray):
        return now.shape == then.shape and now.tobytes() == then.tobytes()
    try:
        return bool(now.equals(then) if hasattr(now, "iloc") else now == then)
    except (TypeError, ValueError):  # an item that has been replaced is an array
        return False
