"""`match` statements as `if` statements, for the patterns that random values can meet."""

from __future__ import annotations

import ast

from butfor.modeling.capture.syntax import assign, load, placed, runtime

Bindings = list[tuple[str, ast.expr]]


class _UnsupportedPatternError(Exception):
    pass


def as_branches(match: ast.Match, subject: str) -> list[ast.stmt] | None:
    """The same statement, or None if it has a class or mapping pattern, which only fixed values can meet."""
    rest: list[ast.stmt] = []
    try:
        for case in reversed(match.cases):
            test, bindings = _test(case.pattern, load(subject))
            body = [*placed((assign(name, value) for name, value in bindings), case.pattern), *case.body]
            if case.guard:
                parameters = ast.arguments([], [ast.arg(name) for name, _ in bindings], None, [], [], None, [])
                guard = ast.Call(ast.Lambda(parameters, case.guard), [value for _, value in bindings], [])
                test = ast.BoolOp(ast.And(), [test, guard])
            rest = placed([ast.If(test, body, rest)], case.pattern)
    except _UnsupportedPatternError:
        return None
    return [ast.fix_missing_locations(node) for node in placed([assign(subject, match.subject), *rest], match)]


def _test(pattern: ast.pattern, value: ast.expr) -> tuple[ast.expr, Bindings]:
    match pattern:
        case ast.MatchValue():
            return ast.Compare(value, [ast.Eq()], [pattern.value]), []
        case ast.MatchSingleton():
            return ast.Compare(value, [ast.Is()], [ast.Constant(pattern.value)]), []
        case ast.MatchAs():
            test, bindings = _test(pattern.pattern, value) if pattern.pattern else (ast.Constant(True), [])
            return test, [*bindings, *([(pattern.name, value)] if pattern.name else [])]
        case ast.MatchOr():
            options = [_test(option, value) for option in pattern.patterns]
            if not any(bindings for _, bindings in options):
                return ast.BoolOp(ast.Or(), [test for test, _ in options]), []
        case ast.MatchSequence():
            parts = [
                _test(part, ast.Subscript(value, ast.Constant(position), ast.Load()))
                for position, part in enumerate(pattern.patterns)
            ]
            tests = [runtime("is_sequence", value, len(parts)), ast.Constant(True), *(test for test, _ in parts)]
            return ast.BoolOp(ast.And(), tests), [binding for _, bindings in parts for binding in bindings]
    raise _UnsupportedPatternError
