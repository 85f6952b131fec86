"""Unrolls JAX's loops of fixed length into plain terms, for analyses that must see inside them."""

from __future__ import annotations

from collections.abc import Container, Sequence

import jax

from butfor.core.terms.jaxprs import Primitive, to_terms
from butfor.core.terms.layout import positions, stack, take
from butfor.core.terms.term import FLOAT, Term, walk
from butfor.utils.backend.devices import placed

_LONGEST = 1000  # steps, each of which copies the terms of the loop's body


def unrolled(roots: Sequence[Term], among: Container[Term]) -> list[Term]:
    """The roots, with those of the given terms that are real results of a `scan` or a `fori_loop` written out."""
    done: dict[Term, Term] = {}
    for term in walk(roots):
        op, args = term.op, tuple(done[arg] for arg in term.args)
        is_loop = isinstance(op, Primitive) and op.name == "scan" and 0 < op.params["length"] <= _LONGEST
        is_wanted = is_loop and term.dtype == FLOAT and term in among
        done[term] = _result(op, args) if is_wanted else term.with_args(args)  # type: ignore[arg-type]
    return [done[root] for root in roots]


def _result(scan: Primitive, args: Sequence[Term]) -> Term:
    """Shapes tell the sorts of operand apart, as the versions of JAX name them differently."""
    body = scan.params["jaxpr"]
    inner = getattr(body, "jaxpr", body)
    with placed():
        operands = [jax.ShapeDtypeStruct(arg.shape, dtype) for arg, dtype in zip(args, scan.operands, strict=True)]
        results = jax.eval_shape(lambda *values: scan.primitive.bind(*values, **scan.params), *operands)
    carried = sum(outer.shape == atom.aval.shape for outer, atom in zip(results, inner.outvars, strict=True))
    whole = sum(arg.shape == atom.aval.shape for arg, atom in zip(args, inner.invars, strict=True))
    state, steps = list(args[whole - carried : whole]), {}
    for step in range(scan.params["length"])[:: -1 if scan.params["reverse"] else 1]:
        slices = [take(arg, positions(arg.shape)[step]) for arg in args[whole:]]
        outputs = to_terms(body, [*args[: whole - carried], *state, *slices])
        state, steps[step] = outputs[:carried], outputs[scan.position]
    return state[scan.position] if scan.position < carried else stack([steps[step] for step in sorted(steps)])
