"""Sending the text of a user's functions to another process, which needs it to read them."""

from __future__ import annotations

import functools
import inspect
import linecache
import sys
import zlib
from types import CodeType, FunctionType, MethodType
from typing import Any

from butfor.utils.bindings import names_in
from butfor.utils.user_code import is_library

Texts = list[tuple[FunctionType, str, list[str]]]  # functions, each with the name and the lines of its file or cell


def texts_of(function: object) -> Texts:
    """Of a function, and of those that it names which another process could not import."""
    found: Texts = []
    waiting, seen = [function], set()
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, MethodType):
            waiting += [item.__func__, type(item.__self__)]
        elif isinstance(item, functools.partial):
            waiting.append(item.func)
        elif isinstance(item, type) and not _is_importable(item):
            waiting += vars(item).values()
        elif isinstance(item, FunctionType) and not _is_importable(item):
            file = item.__code__.co_filename
            found.append((item, file, linecache.getlines(file, item.__globals__)))
            waiting += [item.__globals__.get(name) for name in names_in(item.__code__).globals]
            waiting += inspect.getclosurevars(item).nonlocals.values()
    return found


def _is_importable(item: Any) -> bool:
    found = sys.modules.get(item.__module__)
    for name in item.__qualname__.split("."):
        found = getattr(found, name, None)
    return is_library(item.__module__) or (found is item and item.__module__ != "__main__")


def restore(texts: Texts) -> None:
    """Give unpickled functions their text again, as IPython does for its cells. cloudpickle drops the file's name."""
    for function, file, lines in texts:
        if lines and not linecache.getlines(function.__code__.co_filename):
            name = f"<{file.strip('<>')}, copy {zlib.crc32(''.join(lines).encode()):x}>"
            linecache.cache[name] = sum(map(len, lines)), None, lines, name
            function.__code__ = _filed(function.__code__, name)


def _filed(code: CodeType, file: str) -> CodeType:
    constants = tuple(_filed(part, file) if isinstance(part, CodeType) else part for part in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)
