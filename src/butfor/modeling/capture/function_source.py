"""Finding a function's source, and making a new function from its rewritten form."""

from __future__ import annotations

import ast
import copy
import dis
import importlib
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from butfor.modeling.capture.statement_rewriter import rewrite
from butfor.modeling.capture.syntax import RUNTIME
from butfor.modeling.capture.trace import ACTIVE
from butfor.utils.errors import ButforError, Place
from butfor.utils.user_code import is_library

_ASYNCHRONOUS = 0x180 | 0x200  # code flags of coroutines and asynchronous generators
_Definition = ast.FunctionDef | ast.Lambda


def rewritten(function: FunctionType) -> FunctionType:
    """The function with Python's meaning on random values, or as it is if it has no source."""
    code = function.__code__
    if RUNTIME in code.co_freevars or code.co_flags & _ASYNCHRONOUS:
        return function
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    new_code = _rewritten_code(code, code.co_filename, source)
    if new_code is _STALE:
        linecache.checkcache(code.co_filename)
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
        new_code = _rewritten_code(code, code.co_filename, source)
    if new_code is _STALE and not code.co_filename.startswith("<"):
        raise ButforError(
            f"The file of {function.__name__!r} has changed since it was imported.",
            "Reload the module, or restart Python.",
            Place(code.co_filename, code.co_firstlineno, text=""),
        )
    if not isinstance(new_code, CodeType):
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(importlib.import_module("butfor.modeling.capture.runtime"))
    closure = tuple(cells[name] for name in new_code.co_freevars)
    result = FunctionType(new_code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def rewritten_method(owner: Any, name: str) -> MethodType | None:
    """A special method, rewritten, if the user's own class defines it and a model is being read."""
    method = getattr(type(owner), name, None)
    if type(method) is not FunctionType or is_library(method.__globals__.get("__name__")) or not ACTIVE.get():
        return None
    return MethodType(rewritten(method), owner)


_STALE = object()


@lru_cache(maxsize=2048)
def _rewritten_code(code: CodeType, file: str, source: str) -> object:
    if not source:
        return None
    for definition, class_name in _definitions(source).get((code.co_name, code.co_firstlineno), ()):
        if _covers(definition, code) and _is_source_of(definition, class_name, code):
            return _compile(
                rewrite(copy.deepcopy(definition), has_class="__class__" in code.co_freevars), class_name, code
            )
    return _STALE


@lru_cache(maxsize=64)
def _definitions(source: str) -> dict[tuple[str, int], list[tuple[_Definition, str | None]]]:
    """Each function of a file by name and first line, inner ones first, with the class that it is written in."""
    found: dict[tuple[str, int], list[tuple[_Definition, str | None]]] = {}
    try:
        stack: list[tuple[ast.AST, str | None]] = [(ast.parse(source), None)]
    except SyntaxError:
        return found
    while stack:
        node, class_name = stack.pop()
        if isinstance(node, _Definition):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).insert(0, (node, class_name))
        inner = node.name if isinstance(node, ast.ClassDef) else class_name
        stack.extend((child, inner) for child in ast.iter_child_nodes(node))
    return found


def _covers(definition: _Definition, code: CodeType) -> bool:
    """Whether the code comes from this lambda, and not from another on the same line."""
    if not isinstance(definition, ast.Lambda):
        return True
    body = definition.body
    spans = [((line, start), (last, end)) for line, last, start, end in code.co_positions() if end and line]
    return all(
        (body.lineno, body.col_offset) <= first and last <= (body.end_lineno, body.end_col_offset)  # type: ignore[operator]
        for first, last in spans
    )


def _compile(definition: _Definition, class_name: str | None, original: CodeType) -> CodeType:
    """Compile a definition where its free names are free, and its private names are mangled as in its class."""
    free = ", ".join(name for name in (RUNTIME, *original.co_freevars) if name != "__class__")
    in_class = class_name or ("_" if "__class__" in original.co_freevars else None)
    module: Any = ast.parse(f"def outer({free}):\n " + (f"class {in_class}: pass" if in_class else "pass"))
    holder = module.body[0].body[0] if in_class else module.body[0]
    bare = copy.copy(definition)
    bare.args = copy.copy(bare.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(bare.args.kwonlyargs)
    if isinstance(bare, ast.FunctionDef):
        bare.name, bare.decorator_list, bare.returns = "_butfor_function", [], None
    holder.body = [bare if isinstance(bare, ast.FunctionDef) else ast.Expr(bare)]
    if class_name and class_name not in original.co_freevars:
        module.body[0].body.insert(0, ast.Global([class_name]))
    try:
        compiled = compile(ast.fix_missing_locations(module), original.co_filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        place = Place(original.co_filename, error.lineno or original.co_firstlineno)
        raise ButforError(f"This function cannot be read: {error.msg}.", "Split it into smaller ones.", place) from None
    code = next(inner for inner in _nested(compiled) if inner.co_name in ("_butfor_function", "<lambda>"))
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_source_of(definition: _Definition, class_name: str | None, code: CodeType) -> bool:
    fresh = _compile(definition, class_name, code)
    if not _fingerprint(fresh) <= _fingerprint(code):
        return False
    if any(isinstance(node, ast.Assert) for node in ast.walk(definition)):  # pytest reorders these
        return True
    remaining = _steps(code)
    return all(step in remaining for step in _steps(fresh))


def _steps(code: CodeType) -> Iterator[object]:
    """The constants and tests in some code, in order."""
    for inner in _nested(code):
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "LOAD_CONST" and type(instruction.argval) in (int, float, str):
                if "<locals>" not in str(instruction.argval):
                    yield instruction.argval
            elif instruction.opname.startswith("POP_JUMP"):
                yield instruction.opname


def _fingerprint(code: CodeType) -> set[object]:
    """The names, numbers and operators in some code. Tools such as pytest add to these, and take none away."""
    marks: set[object] = set()
    for inner in _nested(code):
        marks.update(inner.co_names, inner.co_varnames, inner.co_freevars, inner.co_cellvars)
        for instruction in dis.get_instructions(inner):
            if instruction.opname in ("BINARY_OP", "COMPARE_OP"):
                marks.add(instruction.argval)
            elif instruction.opname in ("LOAD_CONST", "RETURN_CONST") and type(instruction.argval) in (int, float):
                marks.add(repr(abs(instruction.argval)))
    return marks
