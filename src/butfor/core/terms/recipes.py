"""A form of a jaxpr that can be pickled: a *recipe* lists its primitives by name, and is traced again when loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive

from butfor.core.terms.pickling import by_name
from butfor.utils.backend import Array
from butfor.utils.backend.devices import placed

CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}


def called(params: Any) -> Any:
    """The body of one of the `CALLS`."""
    return params.get("jaxpr") or params["call_jaxpr"]


def portable(value: Any) -> Any:
    """A primitive, or its parameters, as something that unpickles to the like."""
    if isinstance(value, Primitive):
        return _Reduced(by_name(value, ("jax",)))
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _Reduced((_traced, (_Recipe.of(value), isinstance(value, ClosedJaxpr))))
    if isinstance(value, dict):
        return {name: portable(part) for name, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(portable, value))
    return type(value)(map(portable, value)) if type(value) in (tuple, list) else value


@dataclass(frozen=True)
class _Reduced:
    reduction: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduction


@dataclass(frozen=True)
class _Recipe:
    """Registers hold the inputs, the constants and then each step's results. An operand is a register or an array."""

    inputs: list[tuple[tuple[int, ...], np.dtype, bool]]
    constants: list[np.ndarray]
    steps: list[tuple[Any, dict[str, Any], list[Any]]]  # a primitive or a recipe, its parameters, and its operands
    outputs: list[Any]

    @staticmethod
    def of(closed: Any) -> _Recipe:
        jaxpr = getattr(closed, "jaxpr", closed)
        written = [*jaxpr.invars, *jaxpr.constvars, *(out for equation in jaxpr.eqns for out in equation.outvars)]
        register = {variable: number for number, variable in enumerate(written)}

        def operands(atoms: Sequence[Any]) -> list[Any]:
            return [np.asarray(a.val, a.aval.dtype) if isinstance(a, Literal) else register[a] for a in atoms]  # type: ignore[attr-defined]

        steps: list[Any] = [
            (_Recipe.of(called(equation.params)), {}, operands(equation.invars))
            if equation.primitive.name in CALLS
            else (portable(equation.primitive), portable(dict(equation.params)), operands(equation.invars))
            for equation in jaxpr.eqns
        ]
        inputs = [(variable.aval.shape, variable.aval.dtype, variable.aval.weak_type) for variable in jaxpr.invars]
        return _Recipe(inputs, list(map(np.asarray, getattr(closed, "consts", ()))), steps, operands(jaxpr.outvars))

    def run(self, *arguments: Array) -> list[Array]:
        registers = [*arguments, *self.constants]

        def read(operands: list[Any]) -> list[Array]:
            return [registers[operand] if isinstance(operand, int) else operand for operand in operands]

        for action, params, operands in self.steps:
            if isinstance(action, _Recipe):
                registers += action.run(*read(operands))
            else:
                result = action.bind(*read(operands), **params)
                registers += result if action.multiple_results else [result]
        return read(self.outputs)


def _traced(recipe: _Recipe, is_closed: bool) -> Any:
    types = [jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak) for shape, dtype, is_weak in recipe.inputs]
    with placed():
        closed = jax.make_jaxpr(recipe.run)(*types)
    return closed if is_closed else closed.jaxpr
