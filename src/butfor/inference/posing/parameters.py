"""A structure whose parameters are known values, where the original draws them from their priors."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.scm import SCM, Variable
from butfor.core.terms import ops, signs
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import Parameter
from butfor.core.terms.noise_terms import Chance, noise_of, noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import DRAW, FLOAT, Leaf, Op, Shape, Term, leaf_names, rebuild, resting_on, substitute, walk
from butfor.inference.abduction.conditioning import Event
from butfor.inference.batch import Batch
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError, listing


@dataclass(frozen=True)
class _Undisturbed(Op):
    """`(mechanism, as it was learned, value)`: the value, unless a world has changed what the mechanism reads."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[2].shape, args[2].dtype

    def simplify(self, *args: Term) -> Term | None:
        mechanism, learned, value = args
        return value if mechanism is learned else None if mechanism.has_placeholder else mechanism


class Learned(SCM):
    """The named parameters are `Parameter` leaves.

    One that an intervention reaches, as `do(mean=0)` reaches a group's effect, keeps the noise that its value implies.
    """

    def __init__(self, prior: SCM, names: Collection[str]) -> None:
        self.leaves = {name: _leaf(prior[name]) for name in names}
        self.learned = self.leaves.keys()
        self.priors: dict[str, Term] = {}  # each parameter's mechanism, over the leaves of those that it reads
        variables: list[Variable] = []
        placed: dict[Term, Term] = {}
        for name, variable in prior.variables.items():
            if name in self.leaves:
                (self.priors[name],) = rebuild([variable.mechanism], placed)
                placed[variable.reference] = self.leaves[name]
                mechanism = _Undisturbed()(variable.mechanism, self.priors[name], self.leaves[name])
                variable = replace(variable, mechanism=mechanism)
            elif variable.role == "define" and all(prior[parent].reference in placed for parent in variable.parents):
                (placed[variable.reference],) = rebuild([variable.mechanism], placed)
            variables.append(variable)
        super().__init__(prior.name, variables)
        self.sketch = prior.sketch

    def evidence(self, scene: Scene, outputs: list[Term]) -> list[Event]:
        """That each parameter whose noise the question reads has its learned value."""
        for event in scene.events:
            if event.term.varies == DRAW:
                names = leaf_names([event.term], Parameter)
                raise ButforError(
                    f"The evidence `{event.text}` is about the parameter {listing(names)}, which only `fit` moves.",
                    "Fix it with `do`, or declare it with bf.sample.",
                )
        checks = [term for check in scene.worlds.checks() for term in check.terms]
        sources = noises([*outputs, *checks, *(event.term for event in scene.events)])
        names = [name for name in dict.fromkeys(noise_of(source).name for source in sources) if name in self.leaves]
        if names and scene.needs_all_evidence:  # their priors' densities would count as part of it
            raise ButforError(
                f"The evidence is seen where an intervention has changed the prior of the parameter {listing(names)}.",
                "Set that parameter itself with `do`.",
            )
        return [
            Event(reduce_all("all", ops.equal(self.priors[name], self.leaves[name])), f"{name} == its posterior draw")
            for name in names
        ]


_LEARNED: weakref.WeakKeyDictionary[SCM, dict[tuple[str, ...], Learned]] = weakref.WeakKeyDictionary()


def learned(prior: SCM, names: Collection[str]) -> Learned:
    found = _LEARNED.setdefault(prior, {})
    if (key := tuple(names)) not in found:
        found[key] = Learned(prior, key)
    return found[key]


def with_shared_draws(scene: Scene, problem: Problem, batch: Batch, depth: int, seed: int) -> tuple[Problem, Batch]:
    """A parameter that is still random, by its prior or by an intervention, is drawn `depth` times for all the rows."""
    roles = {name: variable.role for name, variable in scene.structure.variables.items()}
    values = [term for name, found in scene.worlds.mechanisms.items() if roles[name] == "parameter" for term in found]
    given, abducted = dict(batch.draws), set(noises(problem.evidence))
    for source in noises(values):
        if source not in abducted and roles.get(noise_of(source).name, "parameter") == "parameter":
            random = np.random.default_rng([seed, zlib.crc32(repr(noise_of(source).order).encode())])
            given[source] = random.standard_normal((depth, *source.shape))
    if len(given) == len(batch.draws):
        return problem, batch
    own = resting_on(problem.terms, lambda term: isinstance(term.op, Leaf) and term not in given)
    drawn = [term for term in walk(problem.terms) if isinstance(term.op, Chance) and term not in own]
    known = {term: Parameter(f"shared draw {at}", term.shape, term.dtype)() for at, term in enumerate(drawn)}
    draws = {**batch.draws, **dict(zip(known.values(), evaluate(drawn, given), strict=True))}
    return problem.transformed(lambda terms: substitute(terms, known)), replace(batch, draws=draws, depth=depth)


def _leaf(variable: Variable) -> Term:
    domain, mechanism = variable.domain, variable.mechanism
    is_real = domain.dtype == FLOAT and not domain.states
    positive, never_zero = is_real and signs.is_positive(mechanism), is_real and signs.never_zero(mechanism)
    return Parameter(variable.name, domain.shape, domain.dtype, positive, never_zero)()
