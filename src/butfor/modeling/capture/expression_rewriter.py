"""The rewriting of expressions into calls of the runtime."""

from __future__ import annotations

import ast
import copy
from typing import Any

from butfor.modeling.capture.syntax import RUNTIME, assigned, can_defer, function_of, load, method, runtime

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_",
    ast.BitOr: "or_", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq",
    ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Is: "is_", ast.IsNot: "is_not",
    ast.In: "in", ast.NotIn: "not_in",
}  # fmt: skip
FRAME = "_butfor_frame"


class ExpressionRewriter(ast.NodeTransformer):
    """What is left alone here keeps Python's own behaviour, which on a random value is a refusal."""

    def __init__(self) -> None:
        self.maybe_unbound: set[str] = set()
        self.self_name: str | None = None
        self._count = 0

    def fresh(self, kind: str) -> str:
        self._count += 1
        return f"{RUNTIME}{kind}{self._count}"

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        if isinstance(result, ast.expr) and not hasattr(result, "lineno") and hasattr(node, "lineno"):
            ast.copy_location(result, node)
        return result

    def generic_visit(self, node: ast.AST) -> Any:
        # Patterns reuse subtrees, so no expression is changed in place.
        if isinstance(node, ast.expr | ast.keyword):
            node = copy.copy(node)
            for name, value in ast.iter_fields(node):
                setattr(node, name, list(value) if isinstance(value, list) else value)
        return super().generic_visit(node)

    def later(self, node: ast.expr) -> ast.expr:
        return function_of(self.visit(node))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load) and node.id in self.maybe_unbound:
            return runtime("bound", node, node.id)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return runtime("binary", OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return runtime("negation", self.visit(node.operand))
        return runtime("unary", OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not can_defer(*node.values[1:]):
            return self.generic_visit(node)
        result = self.visit(node.values[-1])
        for value in reversed(node.values[:-1]):
            result = runtime(
                "both" if isinstance(node.op, ast.And) else "either", self.visit(value), function_of(result)
            )
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        return runtime("conditional", self.visit(node.test), self.later(node.body), self.later(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if not can_defer(*node.comparators[1:]):
            return self.generic_visit(node)
        first, *names = [OPERATORS[type(op)] for op in node.ops]
        rest = [
            ast.Tuple([ast.Constant(name), self.later(operand)], ast.Load())
            for name, operand in zip(names, node.comparators[1:], strict=True)
        ]
        return runtime("chain", self.visit(node.left), first, self.visit(node.comparators[0]), *rest)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self.self_name:
            return ast.Call(node.func, [load("__class__"), load(self.self_name)], [])
        call = self.generic_visit(node)
        call.func = ast.copy_location(runtime("callee", call.func), node)
        return call

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            return ast.Attribute(runtime("changing", owner), node.attr, node.ctx)
        if node.attr.startswith("__"):  # it may need mangling
            return ast.Attribute(owner, node.attr, node.ctx)
        return runtime("attribute", owner, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        container, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(node.ctx, ast.Load):
            return runtime("subscript", container, key)
        return ast.Subscript(runtime("changing", container), key, node.ctx)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return runtime("slice_", *[part and self.visit(part) for part in (node.lower, node.upper, node.step)])

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return runtime("text", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = ast.Constant(chr(node.conversion) if node.conversion > 0 else "")
        spec = self.visit(node.format_spec) if node.format_spec else ast.Constant("")
        return ast.Tuple([self.visit(node.value), conversion, spec], ast.Load())

    def visit_List(self, node: ast.List) -> ast.expr:
        return self._new(node) if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def _new(self, node: ast.expr) -> ast.expr:
        return runtime("made", self.generic_visit(node))

    visit_Dict = visit_Set = visit_DictComp = visit_SetComp = _new

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return runtime("collected", self._entries(node.elt, node.generators)) if can_defer(node) else self._new(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        return runtime("lazily", self._entries(node.elt, node.generators)) if can_defer(node) else self._new(node)

    def _entries(self, element: ast.expr, loops: list[ast.comprehension]) -> ast.expr:
        """An iterator over a comprehension's items, each with the condition under which it is present."""
        if not loops:
            return ast.List([runtime("Item", self.visit(element))], ast.Load())
        loop, value = loops[0], self.fresh("value")
        iterable = self.visit(loop.iter)
        outer, self.maybe_unbound = self.maybe_unbound, self.maybe_unbound - assigned([loop.target])
        inner = self._entries(element, loops[1:])
        for test in reversed(loop.ifs):
            inner = runtime("filtered", self.visit(test), function_of(inner))
        self.maybe_unbound = outer
        # A comprehension of one step binds the target, whatever its form.
        binding = ast.comprehension(loop.target, ast.Tuple([load(value)], ast.Load()), [], 0)
        body = ast.Subscript(ast.ListComp(inner, [binding]), ast.Constant(0), ast.Load())
        return runtime("flattened", runtime("items", iterable), function_of(body, value))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        # Naming the runtime marks the lambda as rewritten.
        marked = ast.IfExp(load(RUNTIME), self.visit(node.body), ast.Constant(None))
        return ast.Lambda(self.visit(copy.deepcopy(node.args)), marked)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.copy_location(ast.arg(node.arg), node)

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        return method(FRAME, "resumed", ast.Yield(method(FRAME, "yields", node.value and self.visit(node.value))))

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return method(FRAME, "resumed", ast.YieldFrom(method(FRAME, "yields", self.visit(node.value))))
