"""A question with nothing causal left in it: terms over independent noise, and what weighs that noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from butfor.core.scm import Check
from butfor.core.terms.input_leaves import varying
from butfor.core.terms.term import CHANCE, Term, walk
from butfor.utils.disjoint_sets import DisjointSets
from butfor.utils.errors import ButforError


class ImpossibleEvidenceError(ButforError):
    def __init__(self, sampled: bool = False) -> None:
        problem = "The evidence is impossible" + (
            ", or too rare for the sampler to find." if sampled else " in this model."
        )
        super().__init__(
            problem, "Check the observed values, and that each `given` comes before or after the right `do`."
        )
        self.is_sampled = sampled


class UndecidedError(Exception):
    """The form of the problem turns on a term of the rows' cells. Pose it again for each value that the term has."""

    def __init__(self, term: Term) -> None:
        self.term = term


class InfiniteDensityError(ButforError):
    def __init__(self) -> None:
        super().__init__(
            "The evidence has an infinite or undefined density for some units.",
            "A value at the very edge of a distribution's range can do that: observe a small interval instead.",
        )


@dataclass(frozen=True)
class Weight:
    """A likelihood that is made of `order` densities. Wherever a lower total is possible, it alone counts."""

    log: Term
    order: Term


@dataclass(frozen=True)
class Problem:
    outputs: tuple[Term, ...]
    conditions: tuple[Term, ...] = ()  # Booleans, or arrays of them, that are all true
    weights: tuple[Weight, ...] = ()
    checks: tuple[Check, ...] = ()
    # Weights that have become constant. They move no posterior, and only the evidence's own density needs them.
    constants: tuple[Weight, ...] = field(default=(), compare=False)

    @property
    def evidence(self) -> list[Term]:
        return [*self.conditions, *(term for weight in self.weights for term in (weight.log, weight.order))]

    @property
    def terms(self) -> list[Term]:
        return [*self.outputs, *self.evidence, *(term for check in self.checks for term in check.terms)]

    def transformed(self, change: Callable[[list[Term]], Sequence[Term]]) -> Problem:
        new = iter(change(self.terms))
        return Problem(
            tuple(next(new) for _ in self.outputs),
            tuple(next(new) for _ in self.conditions),
            tuple(Weight(next(new), next(new)) for _ in self.weights),
            tuple(check.over(next(new), next(new)) for check in self.checks),
            self.constants,
        )

    def parted(self, ties: int = CHANCE, together: Sequence[Term] = ()) -> tuple[Problem, Problem]:
        """The part that bears on the outputs, and the rest, which need only be possible and valid.

        Terms are tied together only by what varies with `ties`: by default noise, and neither cells nor parameters.
        Those in `together` depend on one another, as the cells of a row that is drawn at random do.
        """
        if not varying(self.outputs) & ties:
            return Problem(self.outputs), replace(self, outputs=())
        if not (self.conditions or self.weights or self.checks):
            return self, Problem(())
        sets = DisjointSets[Term]()
        find = sets.find

        def unite(terms: Sequence[Term]) -> None:
            sets.unite([term for term in terms if term.varies & ties])

        for term in walk(self.terms, lambda term: not term.varies & ties):
            unite([*term.args, term])
        for group in (self.outputs, *((w.log, w.order) for w in self.weights), *(check.terms for check in self.checks)):
            unite(group)
        unite(together)
        wanted = {find(term) for term in self.outputs if term.varies & ties}

        def side(relevant: bool) -> Problem:
            return replace(
                self,
                outputs=self.outputs if relevant else (),
                conditions=tuple(term for term in self.conditions if (find(term) in wanted) == relevant),
                weights=tuple(
                    w for w in self.weights if (find(w.log) in wanted or find(w.order) in wanted) == relevant
                ),
                checks=tuple(check for check in self.checks if (find(check.failed) in wanted) == relevant),
            )

        return side(True), side(False)


def not_a_number(name: str) -> ButforError:
    return ButforError(
        f"{name} is not a number: the quantity is NaN or infinite for some units.",
        "Look at them with `draw`, and exclude them with `given` or guard the computation with `if`.",
    ).of_values()


def too_heavy(name: str) -> ButforError:
    return ButforError(
        f"{name} does not exist, or rests on units too rare to sample: the quantity's tail is too heavy.",
        "Ask for a probability, such as prob(x > 0), or take the median of `draw`.",
    )


Abduct = Callable[[list[Term], list[Term], dict[Term, Term] | None], Problem]  # from outputs, conditions and facts
