"""The rewriting of statements, so that control flow goes through the join points of `branches` and `exits`.

No body is ever copied: the rewritten function is as long as the original, times a constant.
"""

from __future__ import annotations

import ast
from typing import Any

from butfor.modeling.capture.expression_rewriter import FRAME, OPERATORS, ExpressionRewriter
from butfor.modeling.capture.patterns import as_branches
from butfor.modeling.capture.syntax import (
    RUNTIME,
    assign,
    assigned,
    in_scope,
    load,
    member,
    method,
    placed,
    runtime,
    store,
)

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Delete, ast.Expr)


def rewrite(definition: ast.FunctionDef | ast.Lambda, has_class: bool) -> Any:
    rewriter = _Rewriter()
    parameters = [*definition.args.posonlyargs, *definition.args.args]
    rewriter.self_name = parameters[0].arg if has_class and parameters else None
    return rewriter.visit(definition)


def _within(manager: str, body: list[ast.stmt]) -> ast.stmt:
    return ast.With([ast.withitem(load(manager))], body)


def _restore(names: tuple[str, ...], test: ast.expr, state: ast.expr) -> ast.stmt:
    unpack = ast.Assign([ast.Tuple([store(name) for name in names], ast.Store())], state) if names else ast.Expr(state)
    return ast.If(test, [unpack], [])


class _Rewriter(ExpressionRewriter):
    def __init__(self) -> None:
        super().__init__()
        self.outer_names: set[str] = set()  # declared global or nonlocal
        self.loop = ""  # the join of the innermost loop

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            outer = assigned([statement]) & self.outer_names if isinstance(statement, _SIMPLE) else ()
            checks = [ast.Expr(runtime("rebinding", name)) for name in sorted(outer)]
            new = self.visit(statement)
            result += placed([*checks, *(new if isinstance(new, list) else [new])], statement)
        return result

    def locals_of(self, *nodes: ast.AST) -> tuple[str, ...]:
        return tuple(sorted(assigned(nodes) - self.outer_names))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        node.args, node.returns = self.visit(node.args), None
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        saved = self.maybe_unbound, self.outer_names
        inside = list(in_scope(node.body))
        declarations = [part for part in inside if isinstance(part, ast.Global | ast.Nonlocal)]
        self.outer_names = {name for declaration in declarations for name in declaration.names}
        branching = [part for part in inside if isinstance(part, ast.If | ast.For | ast.While | ast.Match)]
        self.maybe_unbound = self.maybe_unbound | assigned(branching)
        kind = "Generator" if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in inside) else "Function"
        body = [*self.block(node.body), ast.Return(method(FRAME, "returns", None))]
        result = ast.Subscript(method(FRAME, "meet"), ast.Constant(0), ast.Load())
        node.body = placed(
            [*declarations, assign(FRAME, runtime(kind)), _within(FRAME, body), ast.Return(result)], node
        )
        self.maybe_unbound, self.outer_names = saved
        return node

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef) -> ast.stmt:
        return node  # its methods are rewritten when they are called

    visit_AsyncFunctionDef = visit_ClassDef  # type: ignore[assignment]

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.Return(method(FRAME, "returns", node.value and self.visit(node.value)))

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Expr(runtime("discarded", self.visit(node.value)))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.Assign([self.visit(node.target)], self.visit(node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, setup = node.target, []
        parts: dict[str, Any] = dict(ast.iter_fields(target))
        for name in ("value", "slice"):  # each is computed once
            if name in parts:
                temporary = self.fresh(name)
                setup.append(assign(temporary, self.visit(parts[name])))
                parts[name] = load(temporary)
        kind: Any = type(target)
        current, stored = (self.visit(kind(**parts | {"ctx": ctx})) for ctx in (ast.Load(), ast.Store()))
        return [
            *setup,
            ast.Assign([stored], runtime("in_place", OPERATORS[type(node.op)], current, self.visit(node.value))),
        ]

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        failure = ast.Raise(ast.Call(load("AssertionError"), [node.msg] if node.msg else [], []))
        return self.visit_If(ast.If(ast.UnaryOp(ast.Not(), node.test), placed([failure], node), []))

    def visit_With(self, node: ast.With) -> ast.stmt:
        return ast.With([self.visit(item) for item in node.items], self.block(node.body))

    def visit_Try(self, node: ast.Try) -> list[ast.stmt]:
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        shield = [ast.ExceptHandler(member(RUNTIME, "UNCATCHABLE"), None, [ast.Raise()])] if node.handlers else []
        result = ast.Try(self.block(node.body), shield + node.handlers, self.block(node.orelse), [])
        if not node.finalbody:
            return [result]
        before = self.fresh("waiting")
        result.finalbody = [ast.Expr(runtime("finishing", load(before))), *self.block(node.finalbody)]
        return [assign(before, runtime("waiting")), result]

    def visit_Match(self, node: ast.Match) -> Any:
        if branches := as_branches(node, self.fresh("subject")):
            return self.block(branches)
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self.block(case.body)
        return ast.Match(runtime("fixed_subject", self.visit(node.subject)), node.cases)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        names, arms = self.locals_of(node), [node]
        while len(arms[-1].orelse) == 1 and isinstance(arms[-1].orelse[0], ast.If):
            arms.append(arms[-1].orelse[0])
        rewritten = [(self.visit(arm.test), self.block(arm.body)) for arm in arms]
        return self.branches(names, rewritten, self.block(arms[-1].orelse))

    def branches(self, names: tuple[str, ...], arms: list[Any], otherwise: list[ast.stmt]) -> list[ast.stmt]:
        join = self.fresh("branches")
        result = [assign(join, runtime("Branches", names))]
        for test, body in [*arms, (ast.Constant(True), otherwise or [ast.Pass()])]:
            enters = method(join, "enters", test)
            arm = _within(join, [ast.If(ast.copy_location(enters, test), body, [])])
            result += [
                ast.If(member(join, "has_rest"), [arm], []),
                _restore(names, method(join, "rewinds"), member(join, "state")),
            ]
        return [*result[:-1], _restore(names, member(join, "random"), method(join, "meet"))]

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.If(method(self.loop, "breaks"), [node], [])

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.If(method(self.loop, "continues"), [node], [])

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        join, item = self.fresh("loop"), self.fresh("item")
        skip = ast.If(method(join, "continues"), [ast.Continue()], [])
        opening = self.branches((), [(runtime("negation", member(item, "present")), [skip])], [])
        present = ast.Compare(member(item, "present"), [ast.IsNot()], [ast.Constant(True)])
        take = ast.Assign([self.visit(node.target)], member(item, "value"))
        loop = ast.For(store(item), runtime("items", self.visit(node.iter)), [], [])
        return self.looped(node, loop, join, [ast.If(present, opening, []), take])

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        join = self.fresh("loop")
        leave = ast.If(method(join, "breaks", True), [ast.Break()], [])
        test = runtime("negation", runtime("loop_test", self.visit(node.test)))
        opening = self.branches(self.locals_of(node.test), [(test, [leave])], [])
        return self.looped(node, ast.While(ast.Constant(True), [], []), join, opening)

    def looped(
        self, node: ast.For | ast.While, loop: ast.For | ast.While, join: str, opening: list[ast.stmt]
    ) -> list[ast.stmt]:
        names, else_names = self.locals_of(node), self.locals_of(*node.orelse)
        outer, self.loop = self.loop, join
        body = self.block(node.body)
        self.loop = outer
        loop.body = [
            _within(join, [*opening, *body]),
            _restore(names, method(join, "regroups"), member(join, "state")),
            ast.If(ast.UnaryOp(ast.Not(), member(join, "running")), [ast.Break()], []),
        ]
        result = [
            assign(join, runtime("LoopExit", names)),
            loop,
            _restore(names, method(join, "ends"), member(join, "state")),
        ]
        if node.orelse:
            result += self.branches(else_names, [(member(join, "completed"), self.block(node.orelse))], [])
        return result
