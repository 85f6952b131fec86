"""Code that JAX cannot trace, as a deterministic mechanism."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from butfor.core.distributions.choice import labels_of
from butfor.core.scm import Domain
from butfor.core.terms import ops
from butfor.core.terms.opaque import External
from butfor.core.terms.term import BOOL, FLOAT, INT, Shape, Term, widest
from butfor.modeling.capture.declarations import described
from butfor.modeling.capture.random_values import OneOf, is_random
from butfor.modeling.capture.trace import ACTIVE, Trace, refusal, setting
from butfor.utils.snapshots import Pinned

_COPIES: weakref.WeakKeyDictionary[Trace, dict[Any, Any]] = weakref.WeakKeyDictionary()


def external(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    shape: int | Shape | None = None,
    dtype: Any = None,
    states: Iterable[Any] | None = None,
    vectorized: bool = False,
) -> Any:
    """Call NumPy, SciPy or scikit-learn code on random values, as a deterministic mechanism.

    Parameters
    ----------
    function : callable
        It must be deterministic, and may be called from several threads at once. It has no gradient.
    *arguments
        What to call it with. With none, the function is wrapped for calling later.
    shape, dtype : optional
        Those of one unit's result. By default, what a trial call gives.
    states : iterable, optional
        The labels of a result that is not a number.
    vectorized : bool
        Call it once for many units, with a leading axis on its random arguments and its result, and not once for each.

    Returns
    -------
    value
        The function's result, for use in the model.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> @bf.model
    ... def exam():
    ...     skill = bf.sample("skill", bf.Choice([-1, 0, 1, 2]))
    ...     bf.define("passed", bf.external(norm.cdf, skill, vectorized=True) > 0.8)
    >>> round(exam.prob("passed"), 3)
    0.5
    """
    if not arguments:
        return functools.partial(external, function, shape=shape, dtype=dtype, states=states, vectorized=vectorized)
    trace = ACTIVE.get()
    if trace is None or not is_random(arguments):
        return _call_fixed(function, arguments, vectorized)
    if trace.inside_transform:
        raise refusal("bf.external is called inside a JAX transform.", "Call it in a Python loop.")
    random = {position: described(value) for position, value in enumerate(arguments) if is_random(value)}
    fixed = [None if position in random else value for position, value in enumerate(arguments)]
    domains = {position: domain for position, (domain, _) in random.items()}
    labels = None if states is None else labels_of(states)
    name = getattr(function, "__name__", "external")
    call = functools.partial(_call, function, fixed, domains, labels)
    pinned = Pinned(call, function, _COPIES.setdefault(trace, {}))
    trial = _trial(call, list(domains.values()), vectorized)
    pinned.note_trial()
    if trial is not None and trial.dtype.kind not in "biuf":
        raise refusal("This external function returns labels.", "List them: `bf.external(..., states=[...])`.")
    size = tuple(map(int, np.atleast_1d(shape))) if shape is not None else () if trial is None else trial.shape
    kind = INT if labels else widest(dtype) if dtype else FLOAT if trial is None else widest(trial.dtype)
    op, conditions = External(pinned.current, name, size, vectorized), trace.guard.conditions

    def build(*terms: Term) -> Term:
        tests = [term if holds else ops.not_(term) for term, (_, holds) in zip(terms, conditions, strict=False)]
        return op(ops.all_of(tests), *terms[len(conditions) :])

    inputs = [value for _, value in random.values()]
    result = trace.standin(size, FLOAT, build, *[value for value, _ in conditions], *inputs)
    value = result if kind == FLOAT else result.astype(kind)
    trace.fail_if(
        jnp.any(value != result),
        f"The external function {name!r} raises, or returns NaN or another shape or type, at {{}}.",
        "Call it with those values to see why. State its `shape=` and `dtype=` if they differ from a trial call's.",
        shown=jnp.concatenate([jnp.ravel(part).astype(FLOAT) for part in inputs]),
        anchor=result,
    )
    return OneOf(value, labels) if labels else value


def _call_fixed(function: Callable[..., Any], arguments: tuple[Any, ...], vectorized: bool) -> Any:
    with setting(ACTIVE, None):
        return function(*[np.asarray(a)[None] for a in arguments])[0] if vectorized else function(*arguments)


def _call(
    function: Callable[..., Any], fixed: list[Any], domains: dict[int, Domain], labels: Any, *values: np.ndarray
) -> Any:
    arguments = list(fixed)
    for (position, domain), value in zip(domains.items(), values, strict=True):
        arguments[position] = np.fromiter(domain.labels, object)[value] if domain.labels else value
    result = function(*arguments)
    return np.vectorize(labels.index, otypes=[INT])(np.asarray(result, object)) if labels else result


def _trial(call: Callable[..., Any], domains: list[Domain], vectorized: bool) -> np.ndarray | None:
    """One unit's result for made-up arguments, or None if the function will not take them."""
    values = [
        np.full((2,) * vectorized + d.shape, 0 if d.labelled else 0.5 if d.dtype == FLOAT else 1, d.dtype)[()]
        for d in domains
    ]
    try:
        with setting(ACTIVE, None), warnings.catch_warnings(action="ignore"):
            result = call(*values)
    except Exception:
        return None
    # A Python integer, as from `max(0, x)`, says nothing about other arguments.
    array = np.asarray(result, FLOAT if type(result) is int else BOOL if type(result) is bool else None)
    return array[0] if vectorized and array.ndim else array
