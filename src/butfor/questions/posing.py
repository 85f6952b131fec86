"""From a scene and some terms to a problem that an engine can take, refusing what has no meaning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from butfor.errors import ButforError, listing
from butfor.evidence.abduction import Abduction, abduct
from butfor.evidence.problem import Problem
from butfor.questions.story import Scene
from butfor.structure import Check, Covariate
from butfor.terms import linear
from butfor.terms.chance import RACE, Chance, Noise, Pick, chance_of, copies, owner
from butfor.terms.term import Term, leaves, walk


def pose(scene: Scene, outputs: Sequence[Term], checks: Sequence[Check] = ()) -> Problem:
    roles = {variable.role for _, variable in scene.worlds.visited}
    if "parameter" in roles:
        _refuse_learning(scene)
    abduction = abduct(outputs, scene.events, [*scene.worlds.checks(), *checks])
    if has_several_worlds(scene):
        _refuse_redrawing(scene, abduction)
    has_covariates = any(variable.role == "covariate" for _, variable in scene.worlds.visited)
    return _with_covariates(abduction.problem) if has_covariates else abduction.problem


def has_several_worlds(scene: Scene) -> bool:
    return any(len(found) > 1 for found in scene.worlds.mechanisms.values())


def _refuse_learning(scene: Scene) -> None:
    variables = scene.structure.variables
    for event in scene.events if leaves([event.term for event in scene.events], Noise) else ():
        names = dict.fromkeys(owner(source).name for source in leaves([event.term], Noise))
        if found := [name for name in names if name in variables and variables[name].role == "parameter"]:
            raise ButforError(
                f"The evidence `{event.text}` bears on the parameter {listing(found)}, which one unit cannot move.",
                "Learn it from data with `fit`, fix it with `do` before `given`, or declare it with bf.sample.",
                variables[found[0]].place,
            )


def _with_covariates(problem: Problem) -> Problem:
    if missing := [term.op.name for term in leaves([*problem.outputs, *problem.evidence], Covariate)]:  # type: ignore[attr-defined]
        raise ButforError(
            f"The covariate {listing(missing)} has no value, and no law to draw one from.",
            f"Supply it with given({missing[0]}=...), or with do({missing[0]}=...) before any evidence that needs it.",
        )
    return replace(problem, checks=tuple(check for check in problem.checks if not leaves(check.terms, Covariate)))


def _refuse_redrawing(scene: Scene, abduction: Abduction) -> None:
    """Refuse a variable whose law differs between worlds, unless its copies can share their noise."""
    changed = {name for name, found in scene.worlds.mechanisms.items() if len(found) > 1}
    draws: dict[tuple[str, tuple[int, ...]], list[Chance]] = {}
    kinds: dict[str, set[bool]] = {}
    groups = copies(walk(abduction.problem.terms))
    used = [(owner(term), chance_of(term)) for group in groups.values() for term in group if term not in groups]
    for noise, op in [*used, *abduction.solved]:
        if noise.name in changed and op:
            draws.setdefault((noise.name, noise.part), []).append(op)
            kinds.setdefault(noise.name, set()).add(RACE in noise.part)
    for (name, _), ops in draws.items():
        lacking = next((op for op in ops if not op.structural), None)
        if lacking and len(ops) > 1:
            raise ButforError(
                f"{name!r} has another law in each world, and {lacking.name} has no structural form that says what a "
                "unit keeps from one to the other.",
                "Build it with bf.define from laws that have one, such as Normal, Gamma or Choice.",
                scene.structure[name].place,
            )
        if len(kinds[name]) > 1:
            raise ButforError(
                f"{name!r} has an unordered law in one world and an ordered one in another, so they share no noise.",
                'Declare it with noise="ordered", or keep its new law within its states.',
                scene.structure[name].place,
            )


def coupling_notes(scene: Scene, problem: Problem, is_mean: bool = False) -> tuple[str, ...]:
    """Say which conventions about finite variables' noise the answer rests on."""
    if not has_several_worlds(scene):
        return ()
    changed = {name for name, found in scene.worlds.mechanisms.items() if len(found) > 1}
    relevant = problem.parted()[0]
    parts = [[part] for part in linear.parts(problem.outputs[0])] if is_mean else [list(problem.outputs)]
    names: dict[bool, dict[str, None]] = {True: {}, False: {}}
    for part in parts if len(parts) <= 64 else [list(problem.outputs)]:
        for source, group in copies(walk([*part, *relevant.evidence])).items():
            op, name = chance_of(group[0]), owner(source).name
            if op and op.discrete and len(group) > 1 and name in changed:
                names[op != Pick(ordered=False)][name] = None
    rules = {True: "keep their quantile (ordered noise)", False: "follow Gumbel-max (unordered noise)"}
    return tuple(
        f"Assumes that the counterfactual values of {listing(found, 5)} {rules[ordered]}; no data can test that coupling."
        for ordered, found in names.items()
        if found
    )
