"""From JAX's traced programs to terms. Only this module, `recipes` and `unrolling` know what a jaxpr looks like."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Reduce, RunningSum, lookup
from butfor.core.terms.convolution import convolve
from butfor.core.terms.layout import Concatenate, broadcast, positions, reshape, take
from butfor.core.terms.opaque import JaxOp, floor_divide, map_units, remainder
from butfor.core.terms.pickling import once
from butfor.core.terms.recipes import CALLS, called, portable
from butfor.core.terms.term import BOOL, FLOAT, INT, Shape, Term, constant, widest
from butfor.utils.backend import Array, Backend
from butfor.utils.backend.devices import placed
from butfor.utils.errors import ButforError

Standin = tuple[Callable[..., Term], Sequence[int]]  # a builder, and the outputs whose terms it takes
Watch = Callable[[str, Term, Callable[[], Iterator[tuple[CodeType, int]]]], None]  # a primitive, its result and callers


def to_terms(
    closed: Any, arguments: Sequence[Term], standins: Mapping[int, Standin] | None = None, watch: Watch | None = None
) -> list[Term]:
    """The outputs of a closed jaxpr. An output that has a stand-in is replaced by it, wherever it is used."""
    jaxpr = getattr(closed, "jaxpr", closed)
    terms = dict(zip(jaxpr.invars, arguments, strict=True))
    constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    replaced = {jaxpr.outvars[position]: standin for position, standin in (standins or {}).items()}

    def read(atom: Any) -> Term:
        if isinstance(atom, Literal):
            return constant(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return terms[atom] if atom in terms else constant(constants[atom])

    for equation in _live(jaxpr):
        if equation.outvars[0] in replaced:
            build, inputs = replaced[equation.outvars[0]]
            results = [build(*[read(jaxpr.outvars[position]) for position in inputs])]
        else:
            results = _convert(equation, [read(atom) for atom in equation.invars])
            if watch:
                watch(equation.primitive.name, results[0], functools.partial(_callers, equation))
        terms.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _callers(equation: Any) -> Iterator[tuple[CodeType, int]]:
    """The code and instruction offset of each frame that led to an equation, innermost first."""
    if traceback := equation.source_info.traceback:
        yield from zip(*traceback.raw_frames(), strict=True)


def traced(function: Callable[..., Array], *arguments: Term) -> Term:
    """The term for a JAX function of terms."""
    with placed():
        closed = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct(term.shape, term.dtype) for term in arguments])
        return to_terms(closed, arguments)[0]


def spread_marks(closed: Any, sources: Mapping[int, int], standins: Mapping[int, Standin]) -> list[int]:
    """For each output, the union of the bit masks of the marked outputs that it is, or is computed from."""
    jaxpr = closed.jaxpr
    marks = {jaxpr.outvars[position]: mark for position, mark in sources.items()}
    hidden = {jaxpr.outvars[at]: [jaxpr.outvars[i] for i in inputs] for at, (_, inputs) in standins.items()}

    def mark_of(atom: Any) -> int:
        return 0 if isinstance(atom, Literal) else marks.get(atom, 0)

    for equation in jaxpr.eqns if marks else ():
        for variable in equation.outvars:
            for atom in hidden.get(variable, equation.invars):
                marks[variable] = mark_of(variable) | mark_of(atom)
    return [mark_of(atom) for atom in jaxpr.outvars]


def _live(jaxpr: Any) -> list[Any]:
    needed = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    live = []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            live.append(equation)
            needed.update(atom for atom in equation.invars if not isinstance(atom, Literal))
    return live[::-1]


def _log(value: Term) -> Term:
    """The log of the odds `p / (1 - p)` is one operation, through which evidence can be solved for p."""
    if value.op is ops.div and (rest := value.args[1]).op is ops.sub:
        if rest.args[0].always(1) and rest.args[1] is value.args[0] and value.shape == value.args[0].shape:
            return ops.logit(value.args[0])
    return ops.log(value)


# JAX spells these out. As one operation each they print as written, and evidence can be solved through them.
_KEPT_WHOLE = {"softplus": ops.softplus, "logit": ops.logit, "floor_divide": floor_divide, "remainder": remainder}
_SAME_NAME = (
    "add sub mul neg rem sign floor ceil exp expm1 log log1p sqrt cbrt sin cos tan sinh cosh tanh asin acos atan"
)
_ELEMENTWISE: dict[str, Any] = {
    **{name: getattr(ops, name) for name in _SAME_NAME.split()},
    **{name: getattr(ops, name) for name in ("asinh", "acosh", "atanh", "atan2", "logistic", "erf", "erfc", "xor")},
    **{name: getattr(ops, name) for name in ("lgamma", "digamma", "is_finite", "eq", "ne", "lt", "le")},
    **{name: getattr(ops, name + "_") for name in ("abs", "and", "or", "not")},
    **dict.fromkeys(("copy", "copy_p", "stop_gradient"), lambda a: a),
    "log": _log,
    "add_any": ops.add,
    "max": ops.maximum,
    "min": ops.minimum,
    "pow": ops.power,
    "erf_inv": ops.erfinv,
    "square": ops.IntegerPower(2),
    "gt": lambda a, b: ops.lt(b, a),
    "ge": lambda a, b: ops.le(b, a),
    "exp2": lambda a: ops.exp(ops.mul(np.log(2), a)),
    "rsqrt": lambda a: ops.div(1.0, ops.sqrt(a)),
    "clamp": lambda low, a, high: ops.minimum(ops.maximum(a, low), high),
}
_REDUCTIONS = {"reduce_and": "all", "reduce_or": "any", "argmax": "argmax", "argmin": "argmin"} | {
    f"reduce_{name}": name for name in ("sum", "prod", "max", "min")
}
# Rearrangements are run on arrays of positions, which shows where each element comes from.
_MOVES_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "slice": lambda p, a: a[tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * a.ndim))],  # type: ignore[misc]
    "transpose": lambda p, a: a.transpose(p["permutation"]),  # type: ignore[misc]
    "rev": lambda p, a: np.flip(a, p["dimensions"]),  # type: ignore[misc]
    "concatenate": lambda p, *arrays: np.concatenate(arrays, p["dimension"]),
    "stack": lambda p, *arrays: np.stack(arrays, p["axis"]),
}
_MOVES_IN_JAX = {  # the operands that hold data; the others are indices
    "gather": (0,), "dynamic_slice": (0,), "split": (0,), "unstack": (0,), "tile": (0,), "reshape": (0,),
    "scatter": (0, 2), "dynamic_update_slice": (0, 1), "pad": (0, 1),
}  # fmt: skip


def _convert(equation: Any, args: list[Term]) -> list[Term]:
    name, params = equation.primitive.name, equation.params
    if name == "jit" and params["name"] in _KEPT_WHOLE and _is_from_jax(params["jaxpr"]):
        return [ops.cast(_KEPT_WHOLE[params["name"]](*args), widest(equation.outvars[0].aval.dtype))]
    if name in CALLS:
        return to_terms(called(params), args)
    if name == "cond":  # a batch takes every branch anyway
        chosen, *others = [to_terms(branch, args[1:]) for branch in params["branches"]]
        for position, other in enumerate(others, 1):
            chosen = [ops.where(ops.eq(args[0], position), *pair) for pair in zip(other, chosen, strict=True)]
        return chosen
    if name == "optimization_barrier":
        return args
    avals = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    if any(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended) for aval in avals):
        raise ButforError("jax.random cannot be used on random values.", "Draw every random number with bf.sample.")
    if all(widest(aval.dtype) in (BOOL, INT, FLOAT) for aval in avals):
        native = _convert_natively(name, params, args, avals) or _convert_move(equation, args)
        if native:
            return native if isinstance(native, list) else [native]
    operands = tuple(np.dtype(atom.aval.dtype) for atom in equation.invars)
    results = [
        Primitive(equation.primitive, _key(params), operands, position, out.aval.shape, widest(out.aval.dtype), params)
        for position, out in enumerate(equation.outvars)
    ]
    return [op(*args) if args else constant(op.for_one_unit()) for op in results]


def _is_from_jax(closed: Any) -> bool:
    source = getattr(closed, "jaxpr", closed).debug_info.func_src_info
    return "jax/_src/" in source.replace("\\", "/")


def _convert_natively(name: str, params: Any, args: list[Term], avals: list[Any]) -> Term | None:
    shape, source, target = avals[-1].shape, widest(avals[0].dtype), widest(avals[-1].dtype)
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*args)
    if name in _REDUCTIONS and (name not in ("reduce_and", "reduce_or") or source == BOOL):
        return Reduce(_REDUCTIONS[name], tuple(map(int, params["axes"])))(*args)
    match name:
        case "convert_element_type":  # between integers it does nothing, so that an intervention's 2.5 survives
            return args[0] if source == target else ops.cast(args[0], target)
        case "div":
            return (ops.div if source == FLOAT else ops.truncating_div)(*args)
        case "integer_pow":
            return ops.IntegerPower(params["y"])(*args) if params["y"] >= 0 else ops.power(args[0], float(params["y"]))
        case "round" if params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return ops.round_(*args)
        case "select_n":
            index, result, *others = args
            for position, other in enumerate(others, 1):
                result = ops.where(index if source == BOOL else ops.eq(index, position), other, result)
            return result
        case "squeeze" | "reshape" if name == "squeeze" or params["dimensions"] is None:
            return reshape(args[0], shape)
        case "broadcast_in_dim":
            lengths = dict(zip(params["broadcast_dimensions"], args[0].shape, strict=True))
            aligned = tuple(lengths.get(axis, 1) for axis in range(len(shape)))
            return broadcast(reshape(args[0], aligned) if lengths else args[0], shape)
        case "iota":
            return constant(np.indices(shape, target)[params["dimension"]])
        case "cumsum" if not params["reverse"]:
            return RunningSum(params["axis"])(*args)
        case "dot_general":
            return _contract(*args, *params["dimension_numbers"])
        case "dynamic_slice":
            return _dynamic_slice(args[0], args[1:], shape)
        case "gather" if args[1].value is None:
            return _gather(args[0], args[1], params, shape)
    return None


def _contract(left: Term, right: Term, summed: Any, batched: Any) -> Term:
    names = list(string.ascii_lowercase[: len(left.shape)])
    others = list(string.ascii_lowercase[len(left.shape) :][: len(right.shape)])
    for axis, other_axis in zip((*summed[0], *batched[0]), (*summed[1], *batched[1]), strict=True):
        others[other_axis] = names[axis]
    result = [names[axis] for axis in batched[0]] + [n for n in names + others if (n in names) != (n in others)]
    return Contract("".join(names), "".join(others), "".join(result))(left, right)


def _dynamic_slice(table: Term, starts: list[Term], shape: Shape) -> Term | None:
    random = [axis for axis, start in enumerate(starts) if start.value is None]
    if any(shape[axis] != 1 for axis in random):
        return None
    window = [slice(None)] * len(starts)
    for axis, start in enumerate(starts):
        if start.value is not None:
            first = int(np.clip(start.value, 0, table.shape[axis] - shape[axis]))
            window[axis] = slice(first, first + shape[axis])
    table = take(table, np.moveaxis(positions(table.shape)[tuple(window)], random, range(len(random))))
    return reshape(lookup(table, *[starts[axis] for axis in random]) if random else table, shape)


def _gather(table: Term, indices: Term, params: Any, shape: Shape) -> Term | None:
    numbers, count = params["dimension_numbers"], indices.shape[-1]
    leading = tuple(range(count))
    plain = (
        numbers.start_index_map == numbers.collapsed_slice_dims == leading
        and tuple(params["slice_sizes"][count:]) == table.shape[count:]
        and numbers.offset_dims == tuple(range(len(indices.shape) - 1, len(shape)))
        and params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP
    )
    return lookup(table, *[take(indices, positions(indices.shape)[..., axis]) for axis in leading]) if plain else None


def _convert_move(equation: Any, args: list[Term]) -> list[Term] | None:
    name, params = equation.primitive.name, equation.params
    data = range(len(args)) if name in _MOVES_IN_NUMPY else _MOVES_IN_JAX.get(name, ())
    if not data or any(arg.value is None for position, arg in enumerate(args) if position not in data):
        return None
    operands, offset = [], 0
    for position, (arg, atom) in enumerate(zip(args, equation.invars, strict=True)):
        operands.append(positions(arg.shape) + offset if position in data else arg.fixed.astype(atom.aval.dtype))
        offset += arg.size * (position in data)
    if name in _MOVES_IN_NUMPY:
        moved = [_MOVES_IN_NUMPY[name](params, *operands)]
    else:
        with jax.ensure_compile_time_eval():
            result = equation.primitive.bind(*operands, **params | ({"fill_value": -1} if name == "gather" else {}))
        moved = [np.asarray(part) for part in (result if equation.primitive.multiple_results else [result])]
    if any((part < 0).any() for part in moved):
        return None
    source = Concatenate()(*[args[position] for position in data]) if len(data) > 1 else args[data[0]]
    return [take(source, part) for part in moved]


def _key(params: Mapping[str, Any]) -> Hashable:
    try:
        return hash(items := tuple(params.items())), items
    except TypeError:
        return object()


@dataclass(frozen=True)
class Primitive(JaxOp):
    """One result of a JAX primitive that has no operation of its own here."""

    primitive: Any
    key: Hashable
    operands: tuple[np.dtype, ...]
    position: int
    shape: Shape
    dtype: np.dtype
    params: Mapping[str, Any] = field(compare=False)

    @property
    def name(self) -> str:
        return self.primitive.name

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        if any(arg.dtype == FLOAT and wanted.kind in "iu" for arg, wanted in zip(args, self.operands, strict=True)):
            raise ButforError(
                f"An intervention sends a fraction into `{self.name}`, which the model uses on whole numbers.",
                "Intervene with whole numbers, or make the variable a float where it is defined.",
            )
        return self.shape, self.dtype

    def for_one_unit(self, *values: Array) -> Array:
        operands = [value.astype(dtype) for value, dtype in zip(values, self.operands, strict=True)]
        is_convolution = self.name == "conv_general_dilated" and self.params["batch_group_count"] == 1
        result = (convolve if is_convolution else self.primitive.bind)(*operands, **self.params)
        return (result[self.position] if self.primitive.multiple_results else result).astype(self.dtype)

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return map_units(backend, self.for_one_unit, self, *arrays, in_turn=_holds_convolution(self.params.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.operands, self.position, self.shape, self.dtype
        return once(self, _unpickled, portable(self.primitive), portable(dict(self.params)), *form)


def _holds_convolution(parameters: Iterable[Any]) -> bool:
    """Whether the body of a loop has one, where `convolve` cannot take its place."""
    return any(
        equation.primitive.name == "conv_general_dilated" or _holds_convolution(equation.params.values())
        for parameter in parameters
        for body in (parameter if isinstance(parameter, tuple) else [parameter])
        for equation in getattr(body, "eqns", ())
    )


def _unpickled(primitive: Any, params: Mapping[str, Any], *form: Any) -> Primitive:
    operands, position, shape, dtype = form
    return Primitive(primitive, _key(params), operands, position, shape, dtype, params)
