"""Declaring a differential equation."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from butfor.core.scm import Clause, Domain, Present, overflow_checks
from butfor.core.terms import ops
from butfor.core.terms.layout import broadcast, fits
from butfor.core.terms.overflow import Ranges
from butfor.core.terms.pretty_printer import text
from butfor.core.terms.term import BOOL, FLOAT, leaves, widen
from butfor.modeling.capture.declarations import tracing
from butfor.modeling.capture.random_values import is_random
from butfor.modeling.capture.trace import refusal
from butfor.modeling.dynamics.differential_equation import DifferentialEquation
from butfor.modeling.dynamics.process_body import Moment, declared_ranges, initial_state, listed, set_aside, value_of
from butfor.modeling.dynamics.stochastic_equation import StochasticEquation
from butfor.utils.errors import ButforError
from butfor.utils.user_code import user_place

_RTOL = 1e-6


def ode(
    name: str,
    flow: Callable[[Any, dict[str, Any]], Mapping[str, Any]],
    *,
    initial: Mapping[str, Any],
    times: Any,
    diffusion: Callable[[Any, dict[str, Any]], Mapping[str, Any]] | None = None,
    events: Iterable[Any] = (),
    stiff: bool = False,
    rtol: float = _RTOL,
    atol: float | None = None,
    max_steps: int = 20_000,
) -> dict[str, Any]:
    """Declare a differential equation. Each state becomes a variable, `name.state`: an array over `times`.

    Parameters
    ----------
    name : str
        The prefix of the states' names.
    flow : callable
        `flow(t, state)` returns the derivatives by state. A state that it omits is constant.
    initial : mapping
        Each state's value at `times[0]`: a number or an array, which may be random.
    times : array
        The start, then each time at which to save the states: fixed, increasing numbers.
    diffusion : callable, optional
        It makes the equation an Ito SDE. `diffusion(t, state)` returns the scale of each state's own Brownian noise,
        and a state that it omits has none. Each question chooses the step, so `stiff`, `rtol` and `atol` do not apply.
    events : list
        Of `bf.at`, `bf.between` and `bf.when`.
    stiff : bool
        Use an implicit solver (Kvaerno5) in place of Dormand-Prince.
    rtol, atol : float
        Each step's error is kept below `atol + rtol * abs(state)`. By default `atol` is 1e-12, and is lowered wherever
        smaller values matter.
    max_steps : int
        The steps that a solve may take, beyond an allowance for saved times and tables. Running out is an error.

    Returns
    -------
    dict
        The path of each state.

    Examples
    --------
    >>> @bf.model
    ... def decay():
    ...     bf.ode("drug", lambda t, state: {"level": -state["level"]}, initial={"level": 1.0}, times=[0, 1, 2])
    >>> decay.mean("drug.level").value.round(3).tolist()
    [1.0, 0.368, 0.135]
    """
    trace, place = tracing("ode"), user_place(sys._getframe(1))
    saved, start = _saved_times(times), initial_state(trace, initial)
    settings = (
        _positive("rtol", rtol),
        0.0 if atol is None else _positive("atol", atol),
        _positive("max_steps", max_steps),
    )
    if diffusion is not None and (stiff or atol is not None or rtol != _RTOL):
        raise refusal(
            "`stiff`, `rtol` and `atol` do not apply with `diffusion`, as each question chooses the step.",
            "Leave them out. For a smaller error, give the question `atol` or `samples`.",
        )
    if labelled := [key for key, (domain, _) in start.items() if domain.labelled]:
        raise refusal(f"The state {labelled[0]!r} starts as a label.", "The states of bf.ode are numbers.")
    domains = {key: Domain(domain.shape, FLOAT) for key, (domain, _) in start.items()}
    moment, guard = Moment(trace, name, Domain((), FLOAT), domains), trace.keep_guard()
    moment.inputs += [value for _, value in start.values()]
    with set_aside(trace) as aside:
        slopes = moment.states_from(flow, "flow")
        scales = {} if diffusion is None else moment.states_from(diffusion, "diffusion")
    for what, function, results in (("derivative", "flow", slopes), ("noise", "diffusion", scales)):
        for key, (domain, _) in results.items():
            if domain.labelled or not fits(domain.shape, domains[key].shape):
                found = "a label" if domain.labelled else f"of shape {domain.shape}"
                problem = f"The {what} of {key!r} is {found}, and the state has shape {domains[key].shape}."
                raise ButforError(problem, f"Give the initial value the shape that the {function} returns.", place)
    rank = len({declaration.name for declaration in trace.declarations})
    changes = [moment.event(event) for event in listed(events)]

    def build() -> DifferentialEquation:
        def numbers_of(values: Mapping[str, Any]) -> dict[Any, Any]:
            terms = {key: ops.to_float(value_of(trace, values[key]).term) for key in domains if key in values}
            return {moment.terms[key]: broadcast(term, domains[key].shape) for key, term in terms.items()}

        initial, derivatives = numbers_of(start), numbers_of(slopes)
        spreads = {state: spread for state, spread in numbers_of(scales).items() if not spread.always(0)}
        variables, marks, rates = {}, {}, [*derivatives.values(), *spreads.values()]
        for key, state in moment.terms.items():
            rate = text(derivatives[state]) if state in derivatives else "0"
            words = [f"from {text(initial[state])}", f"at the rate {rate}"]
            if state in spreads:
                words.append(f"with noise of scale {text(spreads[state])}")
                marks[mark := Present(f"noise of {key}", (), BOOL)()] = moment.full(key)
                derivatives[state] = ops.where(mark, spreads[state], derivatives.get(state, 0.0))
            variables[moment.full(key)] = moment.variable(key, Clause("ode", tuple(words)))
        too_large = overflow_checks("Its flow", rates, Ranges(declared_ranges(trace)), trace.place_of)
        too_large = [check for check in too_large if leaves(check.terms, Present)]  # the paths check the rest
        kind = functools.partial(StochasticEquation, marks=marks, rank=rank) if spreads else DifferentialEquation
        return kind(
            moment.name,
            moment.time,
            variables,
            saved,
            initial,
            derivatives,
            tuple(change() for change in changes),
            (*aside.checks(trace), *moment.unchecked(), *too_large),
            trace.conjunction(guard.conditions),
            settings,
            bool(stiff),
            place,
        )

    return moment.declare({key: (len(saved), domain) for key, domain in domains.items()}, build)


def _saved_times(times: Any) -> np.ndarray:
    if is_random(times):
        raise refusal("The saved times of bf.ode are random.", "Save fixed times, and use jnp.interp on the path.")
    saved = np.array(times)
    is_series = saved.dtype.kind in "iuf" and saved.ndim == 1 and len(saved) > 1
    if not (is_series and np.isfinite(saved).all() and (saved[1:] > saved[:-1]).all()):
        raise refusal("`times` is not two or more increasing numbers.", "Give the start, then each time to save.")
    return widen(saved).astype(FLOAT)


def _positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise refusal(f"`{name}` is not a fixed positive number.", "Give one.")
    return float(value)
