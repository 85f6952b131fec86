"""A point mass outranks a density however rare it is, so the units that have one cannot be left to luck."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Known
from butfor.core.terms.noise_terms import Chance, state_count
from butfor.core.terms.term import FALSE, Term, leaves, substitute
from butfor.inference.abduction.conditioning import Abduction, conjuncts
from butfor.inference.problem import ImpossibleEvidenceError, Problem

_MOST_RIVALS = 5  # distinct point masses whose every combination may be tried


def at_point_masses(problem: Problem, abduction: Abduction, example: Mapping[Term, Term]) -> Problem:
    """Keep to the units that meet as much of the evidence as any can by point masses."""
    masses = Counter(abduction.point_masses)
    if FALSE in masses or all(map(state_count, leaves(masses, Chance))):
        return problem  # both engines enumerate finite draws
    if leaves(_trial(problem, masses, example).terms, Known):
        return problem

    def count(together: tuple[Term, ...]) -> int:
        return sum(masses[mass] for mass in together)

    # An equality of arrays stands for many, so counting equalities ranks only those of scalars.
    can_rank = len(masses) <= _MOST_RIVALS and not any(noise.shape for noise, _ in abduction.solved)
    sizes = range(1, len(masses) + 1) if can_rank else [len(masses)]
    subsets = [together for size in sizes for together in itertools.combinations(masses, size)]
    for _, tied in itertools.groupby(sorted(subsets, key=count, reverse=True), key=count):
        possible = [together for together in tied if _is_possible(_trial(problem, together, example))]
        if possible:
            return _narrowed(problem, [ops.any_of(ops.all_of(together) for together in possible)])
    return problem


def _narrowed(problem: Problem, conditions: Iterable[Term]) -> Problem:
    added = [term for condition in conditions for term in conjuncts(condition)]
    return replace(problem, conditions=(*problem.conditions, *added))


def _trial(problem: Problem, conditions: Iterable[Term], example: Mapping[Term, Term]) -> Problem:
    return replace(_narrowed(problem, conditions), outputs=()).transformed(lambda terms: substitute(terms, example))


def _is_possible(problem: Problem) -> bool:
    from butfor.inference.sampling.importance_sampling import verify

    try:
        verify(problem, seed=0)
    except ImpossibleEvidenceError:
        return False
    return True
