"""A basis that the user writes as a formula. It is worked out again in every world."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from butfor.backend import NUMPY, Array, Backend
from butfor.errors import ButforError, listing
from butfor.regressions.bases import Basis, Feature, Input
from butfor.regressions.kinds import Sample
from butfor.terms.layout import same_batch

_HINT = 'Write it as in "age + I(age**2) + treated * C(site)", with `backticks` around a name that has spaces.'


class Formula(Basis):
    """Its terms are not shrunk. An input that is no parent, and stands in for a hidden cause, is added as it is."""

    def __init__(self, name: str, text: Any, inputs: Sequence[Input], sample: Sample, parents: Collection[str]) -> None:
        self.variable, self.text, self.inputs = name, text, inputs
        terms = list(self._parsed(parents))
        for one in inputs:
            if one.name not in parents:
                terms.append(Term([Factor(one.name, eval_method="lookup")]))
        # An empty cell holds some other row's value, which will do to find centres, knots and levels.
        columns = [sample.rows.columns[one.name].values for one in inputs]
        self._read = _variables(terms, [one.name for one in inputs])
        matrix = self._matrix(formulaic.SimpleFormula(terms), columns)
        self.specification = matrix.model_spec
        values = np.asarray(matrix, float)
        if not values.shape[1]:
            raise self._error("has no terms", _HINT)
        self._require_row_by_row(values, columns)
        has_intercept = any(term == "1" for term in terms)
        self.features = [
            Feature(label, frozenset([0] * (at >= has_intercept)))
            for at, label in enumerate(self.specification.column_names)
        ]
        self.centre = values.mean(axis=0) * has_intercept * (np.arange(values.shape[1]) > 0)
        self.whitening = np.eye(values.shape[1])
        rest = slice(has_intercept, None)
        self.whitening[rest, rest] = _whitening((values - self.centre)[:, rest])

    def _error(self, problem: str, remedy: str) -> ButforError:
        return ButforError(f"The formula of {self.variable!r}, {self.text!r}, {problem}.", remedy)

    def _parsed(self, parents: Collection[str]) -> Any:
        if not isinstance(self.text, str):
            raise self._error("is not text", _HINT)
        try:
            formula: Any = formulaic.Formula(self.text, _context={"__formulaic_variables_available__": list(parents)})
            if hasattr(formula, "lhs"):
                if [[factor.expr for factor in term.factors] for term in formula.lhs] != [[self.variable]]:
                    raise self._error("has something else on its left", "Give only the right side.")
                formula = formula.rhs
            if not isinstance(formula, formulaic.SimpleFormula):
                raise self._error("has several parts", _HINT)
            read = _variables(formula, parents)
        except (FormulaicError, SyntaxError) as error:
            raise self._error(f"cannot be read: {str(error).splitlines()[0].rstrip('.')}", _HINT) from None
        if strays := sorted(read - set(parents)):
            raise self._error(f"reads {listing(strays)}, which is no parent", f"Its parents are {listing(parents)}.")
        if unread := [name for name in parents if name not in read]:
            remedy = "Add a term for each parent, or erase the arrow if it has no effect."
            raise self._error(f"leaves out {listing(unread)}, which the graph says is a cause", remedy)
        return formula

    def _matrix(self, formula: Any, arrays: Sequence[np.ndarray]) -> Any:
        columns = {}
        for one, values in zip(self.inputs, arrays, strict=True):
            domain = one.kind.domain
            if one.name in self._read and domain.labelled:
                columns[one.name] = pd.Categorical.from_codes(values, pd.Index(domain.states, tupleize_cols=False))
            elif one.name in self._read:
                is_label = one.kind.name == "labelled"
                columns[one.name] = pd.Categorical(values, domain.states) if is_label else values.astype(float)
        frame = pd.DataFrame(columns, index=range(len(arrays[0])))
        try:
            if isinstance(formula, formulaic.ModelSpec):
                self._require_known_levels(formula, frame)
                return formula.get_model_matrix(frame, context={})
            with np.errstate(all="ignore"):
                return formula.get_model_matrix(frame, context={}, output="numpy", na_action="ignore")
        except (FormulaicError, ValueError, TypeError) as error:
            remedy = "Check its functions, and that they take every value that the question can give its inputs."
            raise self._error(f"fails: {str(error).splitlines()[0].rstrip('.')}", remedy) from None

    def _require_known_levels(self, specification: Any, frame: pd.DataFrame) -> None:
        """Formulaic would take a new level for the baseline."""
        for factor, (_, state) in specification.encoder_state.items():
            read = _variables([Term([own]) for own in specification.factors if own.expr == factor], frame.columns)
            for name in (name for name in read if name in frame and "categories" in state):
                is_itself = set(self._observed(name)) <= set(state["categories"])
                if is_itself and not (known := frame[name].isin(state["categories"])).all():
                    problem = f"has no level for {name} = {frame[name][~known].iloc[0]}"
                    raise self._error(problem, f"Declare {name!r} as labelled in `kinds`, or read it as a number.")

    def _observed(self, name: str) -> np.ndarray:
        return np.unique(next(one.observed for one in self.inputs if one.name == name))

    def _require_row_by_row(self, values: np.ndarray, columns: Sequence[np.ndarray]) -> None:
        if not np.isfinite(values).all():
            label = self.specification.column_names[np.isfinite(values).all(axis=0).argmin()]
            raise self._error(f"gives no finite number for {label} in some rows", "Use a function that all rows allow.")
        for row in {0, len(values) - 1, *values.argmax(axis=0)[:8]}:
            alone = self.evaluate(NUMPY, *[column[row : row + 1] for column in columns])
            if not np.allclose(alone[0], values[row], rtol=1e-8, atol=1e-10 * np.abs(values).max(axis=0)):
                remedy = "Use center(x) or scale(x), which remember the training rows, or write the number out."
                raise self._error("reads other rows than the unit's own", remedy)

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._matrix(self.specification, same_batch(backend, *arrays)), float)


def _whitening(values: np.ndarray) -> np.ndarray:
    """Makes columns uncorrelated and of unit size, so that the prior is the same for `year**2` wherever years start."""
    if not values.size:
        return np.zeros((0, 0))
    sizes = np.sqrt(np.mean(values**2, axis=0))
    sizes[sizes == 0] = 1.0
    _, lengths, axes = np.linalg.svd(np.linalg.qr(values / sizes, mode="r") / np.sqrt(len(values)))
    lengths = np.pad(lengths, (0, len(sizes) - len(lengths)))
    return axes.T / np.where(lengths > 1e-10, lengths, 1.0) / sizes[:, None]


def _variables(terms: Iterable[Term], columns: Collection[str]) -> set[str]:
    """The names that some terms read from the data. Formulaic's own list cuts a name short at a dot."""
    found = set()
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            found.add(factor.expr)
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            aliases: dict[str, str] = {}
            parts = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval")))
            called = [part.func for part in parts if isinstance(part, ast.Call)]
            names = {aliases.get(p.id, p.id) for p in parts if isinstance(p, ast.Name) and p not in called}
            found |= {name for name in names if name in columns or name not in TRANSFORMS}
    return found
