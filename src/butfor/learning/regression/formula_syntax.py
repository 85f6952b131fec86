"""What the text of a formula reads and calls, found without running it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

_CONTRASTS = ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")
_NUMPY = ("where", "select", "clip", "round", "digitize", "isin", "interp", "pi", "e", "inf")  # beside its ufuncs
_PURE = {
    *("C", "I", "Q", "Treatment", "Poly", "Sum", "Helmert", "Diff", "bs", "cc", "cr", "cs", "poly"),
    *("center", "scale", "standardize", "hashed", "log", "log2", "log10", "exp", "exp2", "exp10", "abs", "round"),
    *(f"contr.{name}" for name in _CONTRASTS),
    *(f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc) or name in _NUMPY),
}
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)
_DATA = (ast.Expression, ast.List, ast.Tuple, ast.Dict, ast.Load)


def parse(text: str, columns: Collection[str]) -> Any:
    return formulaic.Formula(text, _context={"__formulaic_variables_available__": list(columns)})


def variables(terms: Iterable[Term], columns: Collection[str]) -> set[str]:
    """The names that some terms read from the data. Formulaic's own list cuts a name short at a dot."""
    found = {factor.expr for term in terms for factor in term.factors if factor.eval_method is Factor.EvalMethod.LOOKUP}
    for tree, aliases in _expressions(terms):
        calls = [part for part in ast.walk(tree) if isinstance(part, ast.Call)]
        called = [call.func for call in calls]
        names = {aliases.get(p.id, p.id) for p in ast.walk(tree) if isinstance(p, ast.Name) and p not in called}
        found |= {name for name in names if name in columns or name not in TRANSFORMS}
        quoted = [argument for call in calls if ast.unparse(call.func) == "Q" for argument in call.args]
        found |= {str(argument.value) for argument in quoted if isinstance(argument, ast.Constant)}
    return found


def can_run_code(text: str, columns: Collection[str]) -> bool:
    """False only if it is made of columns, constants, arithmetic and functions that are known to do nothing else."""
    try:
        formula = parse(text, columns)
        return not all(_is_pure(tree) for tree, _ in _expressions(getattr(formula, "rhs", formula)))
    except (FormulaicError, SyntaxError, AttributeError, RecursionError):
        return True


def _expressions(terms: Iterable[Term]) -> Iterator[tuple[ast.AST, dict[str, str]]]:
    """The Python in some terms, each with the names that its backticks stand for."""
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method is Factor.EvalMethod.PYTHON:
            aliases: dict[str, str] = {}
            yield ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval"), aliases


def _is_pure(node: ast.AST) -> bool:
    match node:
        case ast.Name():  # a name that is neither a column nor called is refused before the formula is run
            return True
        case ast.Attribute():
            return ast.unparse(node) in _PURE
        case ast.Constant(value):  # formulaic pastes a call's text into a string of Python, which a quote would end
            return not isinstance(value, str | bytes) or not set(repr(value)[1:-1]) & set("'\"\\`")
        case ast.Call(function):
            is_allowed = ast.unparse(function) in _PURE
        case ast.keyword(name):
            is_allowed = name is not None and not name.startswith("_")
        case _:
            is_allowed = isinstance(node, _ARITHMETIC + _DATA)
    return is_allowed and all(map(_is_pure, ast.iter_child_nodes(node)))
