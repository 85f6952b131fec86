"""From a scene and some terms to a problem that an engine can take, refusing what has no meaning."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from butfor.core.scm import SCM, Check, Covariate
from butfor.core.terms import linear
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.noise_terms import RACE, Chance, Noise, Pick, chance_of, copies, origin, owner, truncated_normal
from butfor.core.terms.ops import where
from butfor.core.terms.term import Term, leaf_names, resting_on, walk
from butfor.inference.abduction.conditioning import Abduction, abduct
from butfor.inference.posing.coupling_needs import needs_coupling
from butfor.inference.posing.point_masses import at_point_masses
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError, listing


class MissingCovariateError(ButforError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"The covariate {listing(names)} has no value, and no distribution to draw one from.",
            f"Supply it with given({names[0]}=...), or with do({names[0]}=...) before any evidence that needs it.",
        )
        self.names = names


def pose(scene: Scene, outputs: Sequence[Term], checks: Sequence[Check] = (), lenient: bool = False) -> Problem:
    """If `lenient`, evidence that needs a missing covariate is left out where it has no bearing on the outputs."""
    if "parameter" in _roles(scene):
        _refuse_learning(scene)
    abduction = abduct(outputs, scene.events, [*scene.worlds.checks(), *checks], scene.facts)
    if has_several_worlds(scene):
        _refuse_redrawing(scene, outputs, abduction)
    # A graph's regression may read a covariate's natural value, without visiting that variable.
    has_covariates = scene.structure.sketch is not None or "covariate" in _roles(scene)
    lenient &= not scene.needs_all_evidence
    problem = _with_covariates(abduction.problem, lenient) if has_covariates else abduction.problem
    return at_point_masses(problem, abduction, scene.example)


def _roles(scene: Scene) -> set[str]:
    return {variable.role for _, variable in scene.worlds.visited}


def has_several_worlds(scene: Scene) -> bool:
    return bool(_changed(scene))


def _changed(scene: Scene) -> set[str]:
    """The variables whose mechanism differs between the scene's worlds."""
    return {name for name, found in scene.worlds.mechanisms.items() if len(found) > 1}


def _refuse_learning(scene: Scene) -> None:
    variables = scene.structure.variables

    def is_unlearned(term: Term) -> bool:
        name = term.op.name if isinstance(term.op, Noise) else None
        return name in variables and variables[name].role == "parameter" and name not in scene.structure.learned

    bearing = resting_on([event.term for event in scene.events], is_unlearned)
    for event in scene.events:
        if event.term in bearing:
            found = list(dict.fromkeys(owner(term).name for term in walk([event.term]) if is_unlearned(term)))
            raise ButforError(
                f"The evidence `{event.text}` bears on the parameter {listing(found)}, which one unit cannot move.",
                "Learn it from data with `fit`, fix it with `do` before `given`, or declare it with bf.sample.",
                variables[found[0]].place,
            )


def _with_covariates(problem: Problem, lenient: bool) -> Problem:
    needy = resting_on(problem.terms, lambda term: isinstance(term.op, Covariate))
    if not needy:
        return problem
    if lenient and not needy.isdisjoint(problem.evidence):
        needed = set(problem.parted()[0].evidence)
        conditions = [term for term in problem.conditions if term in needed or term not in needy]
        weights = [w for w in problem.weights if needed >= needy & {w.log, w.order}]
        problem = replace(problem, conditions=tuple(conditions), weights=tuple(weights))
    if missing := leaf_names([*problem.outputs, *problem.evidence], Covariate):
        raise MissingCovariateError(missing)
    return replace(problem, checks=tuple(check for check in problem.checks if needy.isdisjoint(check.terms)))


def _refuse_redrawing(scene: Scene, outputs: Sequence[Term], abduction: Abduction) -> None:
    """Refuse a variable whose distribution differs between worlds, unless its copies can or need not share noise."""
    changed = _changed(scene)
    draws: dict[tuple[str, tuple[int, ...]], list[Chance]] = {}
    kinds: dict[str, set[bool]] = {}
    groups = copies(walk(abduction.problem.terms))
    used = [(origin(term), chance_of(term)) for group in groups.values() for term in group if term not in groups]
    for noise, op in [*used, *abduction.solved]:
        if noise and noise.name in changed and op:
            draws.setdefault((noise.name, noise.part), []).append(op)
            kinds.setdefault(noise.name, set()).add(RACE in noise.part)
    harmless: set[str] = set()
    for (name, _), ops in draws.items():
        lacking = next((op for op in ops if not op.structural), None)
        is_lacking = lacking is not None and len(ops) > 1
        if not (is_lacking or len(kinds[name]) > 1) or name in harmless:
            continue
        if not needs_coupling(scene, outputs, name):
            harmless.add(name)
        elif lacking and is_lacking:
            raise no_structural_form(scene.structure, name, lacking, f"{name!r} has another distribution in each world")
        else:
            raise ButforError(
                f"{name!r} has unordered states in one world and ordered ones in another, so they share no noise.",
                'Declare it with noise="ordered", or keep its new distribution within its states.',
                scene.structure[name].place,
            )


def _coupled_draws(terms: list[Term]) -> Iterator[tuple[str, Chance]]:
    """The discrete draws that share their noise with another, and the variables that they belong to."""
    groups: dict[Noise, list[Chance]] = {}
    for term in terms:
        op = chance_of(term)
        if op and op.discrete and (noise := origin(term)):
            groups.setdefault(noise, []).append(op)
        elif op == truncated_normal and isinstance(rest := term.args[0].op, Noise) and rest.generation:
            groups[rest] = [truncated_normal] * 2  # what an observed count has left of its noise, for another copy
    return ((noise.name, group[0]) for noise, group in groups.items() if len(group) > 1)


def _summands(output: Term) -> list[list[Term]]:
    """Groups of terms, each of which adds to the mean by itself. Those of a subgroup's sum include its membership."""
    if output.op is where and any(side.value is not None for side in output.args[1:]):
        member, inside = output.args[0], output.args[1 if output.args[2].value is not None else 2]
        return [[member], *([member, part] for part in linear.parts(inside))]
    return [[part] for part in linear.parts(output)]


def coupling_notes(scene: Scene, problem: Problem, is_mean: bool = False) -> tuple[str, ...]:
    """Say which conventions about finite variables' noise the answer rests on."""
    changed = _changed(scene)
    if not changed or not any(_coupled_draws(walk(problem.terms, is_known))):
        return ()
    relevant = problem.parted()[0]
    parts = _summands(problem.outputs[0]) if is_mean else [list(problem.outputs)]
    parts = parts if len(parts) <= 64 else [list(problem.outputs)]
    draws = (draw for part in parts for draw in _coupled_draws(walk([*part, *relevant.evidence])))
    return notes_on_coupling((name, op) for name, op in draws if name in changed)


def notes_on_coupling(draws: Iterable[tuple[str, Chance]]) -> tuple[str, ...]:
    """The conventions that these variables' discrete draws follow."""
    names: dict[bool, dict[str, None]] = {True: {}, False: {}}
    for name, op in draws:
        names[op != Pick(ordered=False)][name] = None
    rules = {True: "keep their quantile (ordered noise)", False: "follow Gumbel-max (unordered noise)"}
    return tuple(
        f"Assumes that the counterfactual values of {listing(found, 5)} {rules[ordered]}; "
        "no data can test that coupling."
        for ordered, found in names.items()
        if found
    )


def no_structural_form(structure: SCM, name: str, op: Chance, change: str) -> ButforError:
    """The refusal to carry a unit's noise between a variable's distributions. `change` says why it has two."""
    return ButforError(
        f"{change}, and {op.name} has no structural form that says what a unit keeps from one to the other.",
        "Build it with bf.define from distributions that have one, such as Normal, Gamma or Choice.",
        structure[name].place if name in structure.variables else None,
    )
