"""Small tools for building and inspecting syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

RUNTIME = "_butfor_"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.expr:
    return ast.Name(name, ast.Store())


def member(owner: str, name: str) -> ast.expr:
    return ast.Attribute(load(owner), name, ast.Load())


def method(owner: str, name: str, *arguments: Any) -> ast.expr:
    return ast.Call(member(owner, name), [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments], [])


def runtime(name: str, *arguments: Any) -> ast.expr:
    return method(RUNTIME, name, *arguments)


def function_of(body: ast.expr, *parameters: str) -> ast.expr:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), body)


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([store(name)], value)


def placed(statements: Iterable[ast.stmt], origin: ast.AST) -> list[ast.stmt]:
    """The statements, new ones on the line of their origin, so that errors point at the user's code."""
    result = list(statements)
    for statement in result:
        if not hasattr(statement, "lineno"):
            ast.copy_location(statement, origin)
            statement.end_lineno, statement.end_col_offset = statement.lineno, statement.col_offset
    return result


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all under them, short of the bodies of inner functions and the targets of comprehensions."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            stack += ast.iter_child_nodes(node)


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.MatchAs | ast.MatchStar) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def can_defer(*nodes: ast.AST) -> bool:
    """Whether expressions mean the same inside a lambda."""
    return not any(isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for node in in_scope(nodes))
