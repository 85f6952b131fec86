"""The likelihood of a process with a finite latent state, or none, by the forward algorithm (Rabiner, 1989)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from butfor.core.terms import ops
from butfor.core.terms.bundles import BundleSlice
from butfor.core.terms.layout import positions, take
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import Term, leaves, resting_on
from butfor.inference.abduction.conditioning import conjuncts, guided_form
from butfor.inference.abduction.weights import ZERO, Likelihood, product
from butfor.inference.passes.finite_paths import as_weights
from butfor.inference.problem import ImpossibleEvidenceError, Problem, Weight
from butfor.inference.state_space.long_arrays import folded
from butfor.inference.state_space.trellis import DECLINED, Trellis, paths_of
from butfor.learning.likelihood.column_likelihood import SeenPath
from butfor.learning.likelihood.log_densities import streamlined
from butfor.modeling.dynamics.scan import Scan


class NotMarkovError(Exception):
    """What is latent in a process is not a chain of finitely many states, or is not read one time at a time."""


def absorb(
    factors: dict[str, Likelihood], events: dict[str, Term], paths: list[SeenPath], mask: Callable[[str], Term]
) -> None:
    """Sum the noise of every loop out of these, in place, or raise `NotMarkovError`. The paths keep their first values.

    A `mask` says which cells of a column are seen, in terms that series with different gaps share.
    """
    terms = [*(factor.log for factor in factors.values()), *events.values(), *(path.mechanism for path in paths)]
    loops = [loop for loop in leaves(terms, Scan) if loop.op.step.sources]  # type: ignore[attr-defined]
    if not loops:
        return
    reading = resting_on(terms, loops.__contains__)
    own, readers = [p for p in paths if p.mechanism in reading], [n for n, f in factors.items() if f.log in reading]
    paths[:] = [*(path for path in paths if path.mechanism not in reading), *filter(None, map(_first_value, own))]
    prior = Problem(
        tuple(events.values()),
        tuple(_steps_seen(path, mask(path.variable.name)) for path in own),
        tuple(Weight(*factors[name][:2]) for name in readers),
    )
    try:
        problem = guided_form(prior) or prior
        problem = as_weights(
            replace(problem, conditions=tuple(c for whole in problem.conditions for c in conjuncts(whole)))
        )
        noise = set(noises(a for loop in leaves(problem.terms, Scan) for a in loop.op.step.arguments(loop.args)[2]))  # type: ignore[attr-defined]
        while path := next(paths_of(problem, in_part=True), None):
            step = replace(path.step, records=(*streamlined([path.log]), *path.step.records[1:]))
            simpler = Trellis.of(replace(path, step=step), problem).without_evidence(problem)
            noise.update(noises(path.noise))
            if not set(path.loops).isdisjoint(leaves(simpler.evidence, Scan)):
                raise NotMarkovError
            problem = simpler.transformed(folded)
    except (*DECLINED, ImpossibleEvidenceError):
        raise NotMarkovError from None
    factors.update(dict.fromkeys(readers, Likelihood(ZERO)))
    events.update(zip(events, problem.outputs, strict=True))
    left = [*problem.terms, *(factor.log for factor in factors.values())]
    if (
        problem.conditions
        or not noise.isdisjoint(noises(left))
        or any(one.op.calls_python for one in leaves(left, Scan))
    ):
        raise NotMarkovError
    for name in [*(path.variable.name for path in own), *readers][:1]:
        found = [Likelihood(weight.log, weight.order) for weight in problem.weights]
        factors[name] = product([*found, factors.get(name, Likelihood(ZERO))])


def _first_value(path: SeenPath) -> SeenPath | None:
    """A state's path begins with a value that no step gives."""
    part = path.mechanism.op
    if not isinstance(part, BundleSlice) or part.path is None:
        raise NotMarkovError
    (loop,) = path.mechanism.args
    if (start := loop.op.step.starts[part.path]) is None:  # type: ignore[attr-defined]
        return None
    first = [take(side, positions(path.cells.shape)[0]) for side in (path.cells, path.seen)]
    return SeenPath(path.variable, loop.args[start], *first)


def _steps_seen(path: SeenPath, mask: Term) -> Term:
    later = positions(path.cells.shape)[-path.mechanism.args[0].op.length :]  # type: ignore[attr-defined]
    equal = ops.equal(take(path.mechanism, later), take(path.cells, later))
    return ops.or_(ops.not_(take(mask, later) if mask.shape else mask), equal)
