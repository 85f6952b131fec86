"""Pickles terms and their operations, and interns them again when they are loaded."""

from __future__ import annotations

import functools
import pickle
import pkgutil
import sys
import uuid
import weakref
from collections.abc import Callable
from typing import Any

_ARRIVED: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


@functools.cache
def by_name(thing: Any, packages: tuple[str, ...] = ("butfor",)) -> tuple[Any, ...]:
    """The reduction of an object that a module holds, and that is compared by identity."""
    for name, module in sorted(sys.modules.copy().items(), key=lambda item: len(item[0])):
        if name.partition(".")[0] in packages:
            for attribute, value in list(vars(module).items()):
                if value is thing:
                    return pkgutil.resolve_name, (f"{name}:{attribute}",)
    raise pickle.PicklingError(f"the operation {thing.name!r} cannot be pickled")


def once(op: Any, build: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """The reduction of an operation whose copies would not be equal. A process that still has it keeps its own.

    So a worker that is sent it again finds the code that it has compiled.
    """
    token = vars(op).setdefault("_token", uuid.uuid4().hex)
    _ARRIVED[token] = op
    return _arrive, (token, build, arguments)


def _arrive(token: str, build: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    op = _ARRIVED.get(token) or build(*arguments)
    vars(op)["_token"] = token
    return _ARRIVED.setdefault(token, op)
