"""The joint density of the parameters, the latent variables and the data, as terms."""

from __future__ import annotations

import contextlib
import graphlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from butfor.core.scm import SCM, Check, Covariate, Reference, Variable, referenced
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.bundles import ALONG, Loop
from butfor.core.terms.noise_terms import Noise, noise_of, noises
from butfor.core.terms.term import FALSE, TRUE, Term, leaf_names, leaves, rebuild
from butfor.inference.abduction.weights import ZERO, Likelihood, product
from butfor.inference.posing.story import Scene
from butfor.learning.likelihood import hidden_markov, latent_variables, selection
from butfor.learning.likelihood.coarse_data import with_events
from butfor.learning.likelihood.column_likelihood import Scorer, SeenPath
from butfor.learning.likelihood.coordinates import Unknown, unknowns_for
from butfor.learning.likelihood.density_leaves import on_rows, positions_of
from butfor.learning.likelihood.finite_parameters import with_states
from butfor.learning.likelihood.hoisting import with_densities_hoisted
from butfor.learning.likelihood.linear_paths import without_linear_paths
from butfor.learning.likelihood.state_sums import TooManyStatesError
from butfor.learning.likelihood.studies import Cohort, Study
from butfor.utils.errors import ButforError, listing

# In the first two even a short process is a loop, and each must suit the forward algorithm, or the Kalman filter.
_Way = Literal["summed", "integrated", "as written"]


@dataclass(eq=False)
class Scored:
    """What a cohort adds to the joint density."""

    cohort: Cohort
    columns: dict[str, Term] = field(default_factory=dict)  # log likelihoods, over latent noise
    checks: list[Check] = field(default_factory=list)
    likelihood: list[Term] = field(default_factory=list)  # with that noise summed out or given coordinates
    latents: dict[Unknown, np.ndarray] = field(default_factory=dict)  # and the rows that need each
    priors: list[Term] = field(default_factory=list)  # of the latents
    order: Term = ZERO  # how many of a row's cells have a density, and not a probability
    is_cut_off: bool = False  # whether the study's `fineness` bears on it


class RowLikelihood:
    """Scores rows. `shared(name, mechanism)` stands for each parameter, and latents are numbered from `first`."""

    def __init__(self, structure: SCM, shared: Callable[[str, Term], Term], first: int = 0) -> None:
        self.structure, self._shared, self._count = structure, shared, first

    def scored(self, cohort: Cohort) -> Scored:
        # A particle filter asks for the loops that abduction makes.
        is_filtered = any(getattr(one.process, "is_looped", False) for one in self.structure.variables.values())
        for way in get_args(_Way)[-1 if is_filtered else 0 :]:
            result = Scored(cohort)
            with contextlib.suppress(hidden_markov.NotMarkovError, *[ButforError] * (way == "integrated")):
                factors = self._without_events(cohort, result.checks, way)
                break
        factors = factors if is_filtered else without_linear_paths(factors)
        result.columns = {name: factor.log for name, factor in factors.items()}
        result.order = product(factors.values()).order
        try:
            summed = latent_variables.eliminate(list(factors.values()), self._count, cohort)
        except TooManyStatesError:
            if is_filtered and not cohort.study.selection:  # the filter reads only the columns
                return result
            raise
        self._count += len(summed.latents)
        result.likelihood, result.priors = with_densities_hoisted(summed.likelihood), summed.priors
        result.is_cut_off = summed.is_cut_off
        if cohort.study.selection:
            log, is_cut_off = self.log_selected(cohort)
            result.likelihood.append(ops.neg(log))
            result.is_cut_off |= is_cut_off
        for unknown, needed in summed.latents.items():
            (rows,) = on_rows([needed], cohort.study.data, cohort.positions)
            result.latents[unknown] = cohort.positions[rows]
        return result

    def _without_events(self, cohort: Cohort, checks: list[Check], way: _Way) -> dict[str, Likelihood]:
        scorer, events = Scorer(), dict[str, Term]()
        factors = self._factors(cohort, scorer, events, checks, way)
        factors = {name: Likelihood(*map(scorer.rewriter.resolve, factor)) for name, factor in factors.items()}
        events = {name: scorer.rewriter.resolve(event) for name, event in events.items()}
        if way == "integrated":
            loops, factors = leaves([factor.log for factor in factors.values()], Loop), without_linear_paths(factors)
            left = noises(term for factor in factors.values() for term in factor[:2])
            if events or not loops or any(noise_of(source).part[:1] == (ALONG,) for source in left):
                raise hidden_markov.NotMarkovError
        self._refuse_unknown_inputs(cohort.study, {name: factor.log for name, factor in factors.items()} | events)
        return with_events(factors, events, cohort) if events else factors

    def log_selected(self, cohort: Cohort) -> tuple[Term, bool]:
        """As `selection.log_chance`. A value that was set from outside is taken as given, like a covariate."""
        study, placed = cohort.study, dict[Term, Term]()
        events = _selection(study)
        for variable, mechanism, _ in self._mechanisms(study, referenced(events.values()), placed):
            if variable.name in study.assigned:
                mechanism = ops.where(cohort.mask(variable.name, "scored"), mechanism, study.cells(variable.name))
            placed[variable.reference] = mechanism
        events = dict(zip(events, rebuild(events.values(), placed), strict=True))
        self._refuse_unknown_inputs(study, events)
        return selection.log_chance(events, cohort)

    def _mechanisms(
        self, study: Study, names: Iterable[str], placed: dict[Term, Term]
    ) -> Iterator[tuple[Variable, Term, Term]]:
        """These variables and their causes, with mechanisms and guards over what the caller has `placed` so far."""
        for name, equation in _equations(study.scene, names).items():
            variable = self.structure[name]
            if variable.role == "covariate" and name in study.rows.columns:
                placed[Covariate(name, variable.domain.shape, variable.domain.dtype)()] = study.cells(name)
            mechanism, reached = rebuild(equation, placed)
            yield variable, self._shared(name, mechanism) if variable.role == "parameter" else mechanism, reached

    def _factors(
        self, cohort: Cohort, scorer: Scorer, events: dict[str, Term], checks: list[Check], way: _Way
    ) -> dict[str, Likelihood]:
        study, placed, factors, as_loops = cohort.study, dict[Term, Term](), {}, way != "as written"
        paths: list[SeenPath] = []
        seen = {name: mask for name in study.rows.columns if (mask := cohort.mask(name, "seen")) is not FALSE}
        selected = _selection(study)
        for variable, mechanism, reached in self._mechanisms(study, [*seen, *referenced(selected.values())], placed):
            name, process = variable.name, variable.process
            if as_loops and process and process not in study.scene.current.timelines and study.draws_each_step(name):
                (mechanism,) = rebuild([process.looped.paths[name]], placed)
            scored = cohort.mask(name, "scored") if name in seen else TRUE
            if name not in study.scene.current.overrides:
                checks += [check.under(scored) for check in variable.checks]
            if name in seen and study.draws_each_step(name):
                paths += [SeenPath(variable, mechanism, study.cells(name), cohort.pattern(name))] * (scored is TRUE)
                mechanism = ops.where(seen[name], study.cells(name), mechanism)
            elif name in seen and variable.role != "covariate":
                cells, counted = study.cells(name), ops.and_(seen[name], scored)
                found = Likelihood(ZERO) if counted is FALSE else scorer.score(variable, mechanism, cells, counted)
                if found is None:
                    found, events[name] = Likelihood(ZERO), ops.or_(ops.not_(counted), ops.equal(mechanism, cells))
                exists = ops.or_(reached, ops.not_(reduce_all("any", seen[name])))
                factors[name] = found._replace(log=ops.add_logs(found.log, ops.where(exists, ZERO, -np.inf)))
                checks.append(_absence(name, exists))
                mechanism = ops.where(seen[name], cells, mechanism)
            placed[variable.reference] = mechanism
        events.update(zip(selected, rebuild(selected.values(), placed), strict=True))
        checks += [_exclusion(text, events[text]) for text in selected if not noises([events[text]])]
        if way == "summed":
            factors = {name: Likelihood(*map(scorer.rewriter.resolve, factor)) for name, factor in factors.items()}
            hidden_markov.absorb(factors, events, paths, seen.__getitem__)
        if paths:
            found, others = scorer.score_paths(paths, [*(factor.log for factor in factors.values()), *events.values()])
            events.update(zip(events, others[len(factors) :], strict=True))
            factors = {name: factors[name]._replace(log=log) for name, log in zip(factors, others, strict=False)}
            name = paths[0].variable.name
            factors[name] = product([found, factors.get(name, Likelihood(ZERO))])
        placed_checks = [check.over(*rebuild(check.terms, placed)) for check in checks]
        checks[:] = [check for check in placed_checks if not leaves(check.terms, Covariate | Reference)]  # type: ignore[arg-type]
        return factors

    def _refuse_unknown_inputs(self, study: Study, columns: dict[str, Term]) -> None:
        for name, term in columns.items():
            if missing := leaf_names([term], Covariate):
                raise ButforError(
                    f"The covariate {listing(missing)} has no column{study.title}, and {name!r} needs it.",
                    " ".join([*study.rows.notes, "Add the column, or give it a distribution with bf.sample."]),
                    self.structure[missing[0]].place,
                )


class Joint:
    def __init__(self, studies: Sequence[Study]) -> None:
        scene = studies[0].scene
        self.structure, self.studies = scene.structure, studies
        self._coordinates: dict[Term, Term] = {}
        drawn = drawn_parameters(scene)
        self.shared = list(unknowns_for(list(drawn.values()), False, 0, self._coordinates).values())
        self.shared = [with_states(unknown, studies[0].fineness) for unknown in self.shared]
        self.parameters = dict(zip(drawn, rebuild(drawn.values(), self._coordinates), strict=True))
        likelihood = RowLikelihood(self.structure, self._shared, len(self.shared))
        self.scored = [likelihood.scored(cohort) for study in studies for cohort in study.cohorts()]
        self._refuse_unlearned()

    def _shared(self, name: str, mechanism: Term) -> Term:
        """A parameter in a study's world, in which interventions may have changed it."""
        (term,) = rebuild([mechanism], dict(self._coordinates))
        if any(noise_of(source).name in self.parameters for source in noises([term])):
            raise ButforError(
                f"An experiment changes the prior of the parameter {name!r}, which all rows must share.",
                "Intervene on that parameter itself, or on the variables that read it.",
                self.structure[name].place,
            )
        return term

    def _refuse_unlearned(self) -> None:
        terms = [term for scored in self.scored for term in (*scored.likelihood, *scored.priors)]
        informed = set(positions_of(terms))
        for unknown in reversed(self.shared):
            if unknown.leaf in informed:
                informed.update(positions_of([unknown.log_prior]))
        names = list(dict.fromkeys(unknown.name for unknown in self.shared if unknown.leaf not in informed))
        if names:
            raise unlearned(names, self.studies[0])


def unlearned(names: Sequence[str], study: Study) -> ButforError:
    rows = study.rows
    unused = f" Not used: {listing(rows.unbound)}." if rows.unbound else ""
    assigned = [name for name, flags in study.assigned.items() if flags.all()]
    unused += f" As `intervened`, {listing(assigned)} says nothing of its causes." if assigned else ""
    return ButforError(
        f"No observed variable depends on the parameter {listing(names)}, so the data say nothing about it.",
        " ".join([f"The columns bound are {listing(rows.columns)}.{unused}", *rows.notes])
        + " Add or rename a column, or fix the parameter with `do` before `fit`.",
        getattr(study.scene.structure.variables.get(names[0]), "place", None),
    )


def _absence(name: str, exists: Term) -> Check:
    problem = f"The column {name!r} has a value where the model never reaches that variable."
    return Check(ops.not_(exists), problem, "Leave those cells empty, or declare the variable in every branch.")


def _exclusion(text: str, event: Term) -> Check:
    problem = f"`fit` comes after `{text}`, which says that every row is so, but the data do not agree."
    return Check(ops.not_(event), problem, "Drop those rows, or call `fit` first if the evidence is about one unit.")


def _selection(study: Study) -> dict[str, Term]:
    """The events that select its rows, over references."""
    found = {f"given({expr})": study.scene.over_references(expr).term for expr in study.selection}
    for text, event in found.items():
        roles = {study.scene.structure[name].role for name in _equations(study.scene, referenced([event]))}
        if noises([event]):
            raise ButforError(f"`{text}` looks into another world, so it cannot select rows.", "Call `fit` first.")
        if roles and roles <= {"parameter", "define"}:
            raise ButforError(
                f"`{text}` is about the parameters alone, so it cannot select rows.",
                "Restrict the prior, as bf.TruncatedNormal, bf.HalfNormal and ordered=True do, or fix it with `do`.",
            )
    return found


def _equations(scene: Scene, names: Iterable[str]) -> dict[str, list[Term]]:
    """The mechanism and guard of these variables and of their causes, causes first."""
    found: dict[str, list[Term]] = {}
    parents: dict[str, tuple[str, ...]] = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = scene.worlds.equation(scene.current, name)
            parents[name] = referenced(found[name])
            waiting += parents[name]
    order = sorted(found, key=scene.structure.ranks.__getitem__)
    if scene.current.backward:
        order = list(graphlib.TopologicalSorter({name: parents[name] for name in order}).static_order())
    return {name: found[name] for name in order}


def drawn_parameters(scene: Scene) -> dict[str, Term]:
    """Each parameter that has noise of its own, as a term over the parameters' noise."""
    variables, placed, found = scene.structure.variables, dict[Term, Term](), {}
    names = [name for name, variable in variables.items() if variable.role == "parameter"]
    for name, (mechanism, _) in _equations(scene, names).items():
        (placed[variables[name].reference],) = rebuild([mechanism], placed)
        if name in names and leaves([mechanism], Noise):
            if name in scene.current.overrides:
                raise ButforError(
                    f"The parameter {name!r} is shifted or randomised before it is fitted.",
                    "Fix it to a number, change its prior in the model, or pass these rows in `experiments`.",
                )
            found[name] = placed[variables[name].reference]
    for name, term in found.items():
        inputs = [leaf.op.name for leaf in leaves([term], Noise | Covariate)]  # type: ignore[arg-type,attr-defined]
        if own := [other for other in inputs if other not in names]:
            raise ButforError(
                f"The prior of the parameter {name!r} depends on {listing(dict.fromkeys(own))}, which differs by unit.",
                "Declare it with bf.sample, or make it an array parameter and index that.",
                variables[name].place,
            )
    if not found:
        raise ButforError(
            f"The model {scene.structure.name!r} has no parameters to fit.",
            'Declare what all units share with bf.parameter("name", prior).',
        )
    return found
