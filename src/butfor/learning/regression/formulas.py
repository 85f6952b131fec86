"""A basis that the user writes as a formula (Wilkinson and Rogers, 1973). It is evaluated again in every world."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.utils.stateful_transforms import stateful_eval

from butfor.core.terms.layout import same_batch
from butfor.learning.regression.bases import Input
from butfor.learning.regression.features import Basis, Feature, Json
from butfor.learning.regression.formula_syntax import parse, variables
from butfor.learning.regression.kinds import TrainingSample
from butfor.results.labels import spell
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.errors import ButforError, listing

_MOST_LABELS = 300  # each is a column
_HINT = 'Write it as in "age + I(age**2) + treated * C(site)", with `backticks` around a name that has spaces.'


class Formula(Basis):
    """Its terms are not shrunk. An input that is no parent, and stands in for a latent cause, is added as it is."""

    def __init__(
        self, name: str, text: Any, inputs: Sequence[Input], sample: TrainingSample, parents: Collection[str]
    ) -> None:
        self.variable, self.text, self.inputs = name, text, inputs
        self._levels: dict[str, list[Any]] = {}  # that the rows have, of each categorical factor
        terms = list(self._parsed(parents))
        for one in inputs:
            if not one.is_number and (count := len(one.kind.domain.states or ())) > _MOST_LABELS:
                remedy = f"A formula takes {_MOST_LABELS}. Drop it: the default mechanism takes any number."
                raise self._error(f"would need a term for each of the {count:,} labels of {one.name!r}", remedy)
        for one in inputs:
            if one.name not in parents:
                terms.append(Term([Factor(one.name, eval_method="lookup")]))
        # A missing value is held as another row's value, which is enough to find centres, knots and levels.
        columns = [sample.rows.columns[one.name].values for one in inputs]
        self._read = variables(terms, [one.name for one in inputs])
        with warnings.catch_warnings(action="ignore"):  # of values outside some `levels=`, which the next step refuses
            self.specification = self._matrix(formulaic.SimpleFormula(terms), columns).model_spec
        values = self.evaluate(NUMPY, *columns)
        if not values.shape[1]:
            raise self._error("has no terms", _HINT)
        self._require_row_by_row(values, columns)
        has_intercept = any(term == "1" for term in terms)
        self.features = [
            Feature(label, frozenset([0] * (at >= has_intercept)))
            for at, label in enumerate(self.specification.column_names)
        ]
        self.sizes = np.abs(values).mean(axis=0)  # by which a stored fit knows its columns again
        self.centre = values.mean(axis=0) * has_intercept * (np.arange(values.shape[1]) > 0)
        self.whitening = np.eye(values.shape[1])
        rest = slice(has_intercept, None)
        self.whitening[rest, rest] = _whitening((values - self.centre)[:, rest])

    def to_data(self) -> Json:
        return {"type": "formula", "labels": [one.label for one in self.features], "sizes": self.sizes.tolist()}

    def require_same_columns(self, data: Json) -> None:
        if len(self.sizes) != len(data["sizes"]) or not np.allclose(self.sizes, data["sizes"], rtol=1e-6, atol=0):
            remedy = "Fit again, or open it with the version of formulaic that fitted it."
            raise self._error("no longer gives the columns that it was fitted with", remedy)

    def _error(self, problem: str, remedy: str) -> ButforError:
        return ButforError(f"The formula of {self.variable!r}, {self.text!r}, {problem}.", remedy)

    def _parsed(self, parents: Collection[str]) -> Any:
        if not isinstance(self.text, str):
            raise self._error("is not text", _HINT)
        try:
            formula: Any = parse(self.text, parents)
            if hasattr(formula, "lhs"):
                if [[factor.expr for factor in term.factors] for term in formula.lhs] != [[self.variable]]:
                    raise self._error("has something else on its left", "Give only the right side.")
                formula = formula.rhs
            if not isinstance(formula, formulaic.SimpleFormula):
                raise self._error("has several parts", _HINT)
            read = variables(formula, parents)
        except (FormulaicError, SyntaxError) as error:
            raise self._error(f"cannot be read: {_first_line(error)}", _HINT) from None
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
        except ButforError:
            raise
        except Exception as error:  # the formula is the user's code
            remedy = "Check its functions, and that they take every value that the question can give its inputs."
            raise self._error(f"fails: {_first_line(error)}", remedy) from None

    def _require_known_levels(self, specification: Any, frame: pd.DataFrame) -> None:
        """Formulaic would take a new level for the baseline."""
        context = specification.get_materializer(frame, context={}).layered_context
        for factor in specification.factors:
            _, state = specification.encoder_state.get(factor.expr, (None, {}))
            if "categories" in state and factor.eval_method is Factor.EvalMethod.PYTHON:
                found = stateful_eval(factor.expr, context, {}, specification.transform_state, specification)
                levels = pd.Series(getattr(found, "__wrapped__", found))
                if factor.expr not in self._levels:  # these are the training rows, which may lack a listed level
                    self._levels[factor.expr] = list(pd.Index(state["categories"]).intersection(levels.unique()))
                if not (is_known := levels.isin(self._levels[factor.expr]).to_numpy()).all():
                    row, names = is_known.argmin(), sorted(variables([Term([factor])], frame.columns))
                    where = ", ".join(f"{name} = {spell(frame[name].iloc[row])}" for name in names)
                    raise self._error(
                        f"has no level for {where}: those of {factor.expr} are {listing(self._levels[factor.expr])}",
                        "Ask about values that the rows have, read the variable as a number, or merge the outer "
                        "levels, as with np.clip.",
                    )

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


def _first_line(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0].rstrip(".")


def _whitening(values: np.ndarray) -> np.ndarray:
    """Makes columns uncorrelated and of unit size, so that the prior is the same for `year**2` wherever years start."""
    if not values.size:
        return np.zeros((0, 0))
    sizes = np.sqrt(np.mean(values**2, axis=0))
    sizes[sizes == 0] = 1.0
    _, lengths, axes = np.linalg.svd(np.linalg.qr(values / sizes, mode="r") / np.sqrt(len(values)))
    lengths = np.pad(lengths, (0, len(sizes) - len(lengths)))
    return axes.T / np.where(lengths > 1e-10, lengths, 1.0) / sizes[:, None]
