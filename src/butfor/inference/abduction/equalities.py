"""Evidence that a continuous term has a value, handled by a change of variables.

The equality is solved for one draw, whose density and Jacobian then weight the unit.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Correlate, reduce_all
from butfor.core.terms.bundles import BundleSlice, Loop
from butfor.core.terms.input_leaves import is_known, reads_masks
from butfor.core.terms.layout import Concatenate, Movement, Take, broadcast, positions, take
from butfor.core.terms.noise_terms import Chance, Draw, LogDensity, Noise, NoiseAt, owner, successor, truncated_normal
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import BOOL, FALSE, FLOAT, ROW, TRUE, Term, constant, rebuild, substitute, walk
from butfor.inference.abduction.discrete import MOST_STATES, count_behind
from butfor.inference.abduction.equivalent_forms import as_choice, as_choice_of_counts, between, slopes_on
from butfor.inference.abduction.inversion import ZERO, Undone, path_to
from butfor.inference.problem import UndecidedError, Weight

_MOST_CASES = 256  # each branch on the way to the noise can double them
_MOST_CAUSES = 50  # that are tried, latest first
_STEPWISE = (ops.floor, ops.ceil, ops.round_, ops.sign)


class UnsolvableError(Exception):
    pass


@dataclass(frozen=True)
class Case:
    """Some of the units. For them the evidence is a plain event, or else it fixes each term on a path."""

    guard: Term
    path: list[tuple[Term, Undone]] | None = None
    event: tuple[Term, Term, Term] | None = None  # of a point mass: its branch, and the two that are equal there

    @property
    def is_mass(self) -> bool:
        return self.event is not None

    @property
    def branch(self) -> Term:
        return self.event[0] if self.event else self.guard

    @property
    def draw(self) -> Term:
        assert self.path
        return self.path[-1][0]

    @property
    def chance(self) -> Chance:
        assert isinstance(self.draw.op, Chance)
        return self.draw.op


@dataclass(frozen=True)
class EqualitySolution:
    requirement: Term
    weight: Weight | None
    solved: list[tuple[Noise, Chance]]
    point_mass: Term = FALSE  # the units that have the value with no draw fixed for it


class Solver:
    """`facts` are the values of some terms of the rows' cells. Unless it is None, the solver may ask for more."""

    def __init__(self, rewriter: Rewriter, facts: Mapping[Term, Term] | None = None) -> None:
        self.rewriter, self.facts = rewriter, facts
        self._continuous: dict[Term, bool] = {}
        self._budget = 0

    def is_continuous(self, root: Term) -> bool:
        """Whether a term moves with some continuous draw, as opposed to jumping among values."""
        known = self._continuous
        for term in walk([root], known.__contains__):
            smooth = _is_smooth(term)
            if smooth and isinstance(term.op, BundleSlice) and isinstance(loop := term.args[0].op, Loop):
                known[term] = any(known[term.args[0].args[at]] for at in loop.passed_on(term.op.path, _is_smooth))
                continue
            known[term] = smooth and (isinstance(term.op, Chance) or any(known[arg] for arg in term.args))
        return known[root]

    def is_equality(self, term: Term) -> bool:
        """Whether a term equates a continuous quantity with something."""
        return term.op in (ops.eq, ops.close) and any(map(self.is_continuous, term.args))

    def has_no_mass(self, condition: Term) -> bool:
        """Whether a condition holds only where some continuous equality does, and none of those has a point mass."""
        equalities = [term for term in walk([condition], lambda term: term.dtype != BOOL) if self.is_equality(term)]
        null = {term: broadcast(FALSE, term.shape) for term in equalities if not self._has_point_mass(term)}
        return bool(null) and reduce_all("all", substitute([condition], null)[0]) is FALSE

    def _has_point_mass(self, equality: Term) -> bool:
        try:
            cases, _ = self._ways(*equality.args)
        except UnsolvableError:
            return False
        return any(case.is_mass for case in self._with_counts(cases))

    def _ways(self, left: Term, right: Term) -> tuple[list[Case], Term]:
        """The cases in which the two can be equal, and a mask of the elements that are compared."""
        if self.is_continuous(right) and not self.is_continuous(left):
            left, right = right, left
        if not is_known(right):
            left, right = ops.sub(left, right), ZERO
        term, value, observed = widened(broadcast(left, np.broadcast_shapes(left.shape, right.shape)), right)
        self._budget = _MOST_CASES
        return [case for case in self._cases(term, value, observed) if not self._is_empty(case)], observed

    def solve(self, left: Term, right: Term) -> EqualitySolution:
        """Bind noise so that the two are equal."""
        cases, observed = self._ways(left, right)
        pins = [case for case in cases if case.path]
        if len(cases) == 1:
            pins = [Case(observed, case.path) for case in pins]
        elif self._is_circular(cases, pins):
            self.ask(test for case in cases for test in self._signs_of_life(case))
            raise UnsolvableError
        elif pins:
            cases = self._with_counts(cases)
            pins = [case for case in cases if case.path]
            # Whether a point mass is at hand must be the same for all rows.
            self.ask(case.guard for case in cases if case.is_mass and not is_known(case.guard))
        covered = ops.or_(ops.any_of(case.guard for case in cases), ops.not_(observed))
        if not pins:
            return EqualitySolution(covered, None, [])
        in_range = [ops.or_(_in_range(pin), ops.not_(reduce_all("any", pin.guard))) for pin in pins]
        requirement = ops.all_of([reduce_all("all", covered), *in_range])
        point_mass = ops.or_(ops.any_of(case.guard for case in cases if case.is_mass), ops.not_(observed))
        parts = [_weight(pin) for pin in pins]
        total = [ops.fold(ops.add, terms, ZERO) for terms in zip(*parts, strict=True)]
        self._bind(pins, are_all=observed is TRUE and len(pins) == len(cases))
        if is_known(right) and left.shape == right.shape:
            self.rewriter.bind(left, ops.to_float(right))  # whichever case holds, so later evidence meets that value
        solved = [(owner(pin.draw), pin.chance) for pin in pins]
        return EqualitySolution(requirement, Weight(*total), solved, reduce_all("all", point_mass))

    def _is_circular(self, cases: list[Case], pins: list[Case]) -> bool:
        """Whether which case holds rests on noise that one of them fixes."""
        return any(self.rewriter.depends(case.branch, pin.draw.args[0]) for case in cases for pin in pins)

    def _with_counts(self, cases: list[Case]) -> list[Case]:
        """The same cases, with a point mass for each branch that draws a count."""
        waiting, parted = cases[::-1], list[Case]()
        while waiting:
            case = waiting.pop()
            choice = case.event and len(waiting) + len(parted) < _MOST_CASES and as_choice_of_counts(case.event[1])
            if case.event and choice:
                test, *sides = choice
                for side, holds in zip(sides, (test, ops.not_(test)), strict=True):
                    waiting += self._cases(side, case.event[2], ops.and_(case.branch, holds))
            else:
                parted.append(case)
        counted = [self._counted(case, parted) or case for case in parted]
        return [case for case in counted if not case.guard.always(False)]

    def _counted(self, case: Case, cases: list[Case]) -> Case | None:
        """A point mass as the value of a discrete draw, weighed by its probability, if engines cannot list that draw.

        They cannot where it has many values, or shares its noise with a continuous draw in another branch.
        """
        if not case.event or not (found := count_behind(*case.event[1:], self.rewriter)):
            return None
        draw, chance, whole, gives = found
        count = chance.state_count(*draw.args[1:])
        is_shared = any(other.path and other.draw.args[0] is draw.args[0] for other in cases)
        if count and count <= MOST_STATES and not is_shared:
            return None
        # The rows' cells alone decide this much, so rows that differ in it are posed apart.
        is_state = ops.and_(ops.le(0, whole), ops.lt(whole, count or np.inf)) if isinstance(chance, Draw) else TRUE
        is_possible = ops.ne(LogDensity(chance)(whole, *draw.args[1:]), -np.inf)
        pin = Case(ops.all_of([case.branch, gives, is_state, is_possible]), [(draw, Undone(whole))], case.event)
        fits = is_possible.shape == draw.shape and pin.guard.shape == draw.shape
        return pin if fits and not self._is_circular(cases, [pin]) else None

    def ask(self, conditions: Iterable[Term]) -> None:
        """Have the rows split by the first test in these conditions that their cells alone decide."""
        if self.facts is not None:
            for term in reversed(walk(self._decided(conditions), lambda term: term.dtype != BOOL)):
                if term.varies == ROW and not term.shape and not reads_masks([term]):
                    raise UndecidedError(term)

    def _decided(self, terms: Iterable[Term]) -> list[Term]:
        return [self.rewriter.resolve(term) if self.facts else term for term in terms]

    def _cases(self, term: Term, value: Term, guard: Term) -> list[Case]:
        if guard.always(False):
            return []
        if not self.is_continuous(term):
            return [Case(ops.and_(guard, ops.equal(term, value)), event=(guard, term, value))]
        self._budget -= 1
        if self._budget < 0:
            raise UnsolvableError
        if term.op is ops.where:
            test, *sides = term.args
            first, second = (broadcast(side, term.shape) for side in sides)
            where_true = self._cases(first, value, ops.and_(guard, test))
            return where_true + self._cases(second, value, ops.and_(guard, ops.not_(test)))
        sources = self.rewriter.latest_noises(term)[:_MOST_CAUSES]
        fallback = None
        for source in sources:
            path = path_to(source, term, value, self.rewriter)
            if path and path[-1][0].args[0] is source and _keeps_elements(path, guard):
                if all(step.flat is FALSE for _, step in path):
                    return [Case(guard, path)]
                fallback = fallback or path
        if fallback:
            return self._flat_cases(fallback, value, guard)
        simpler = self._branched(term) or self._collected(term, sources)
        if simpler is None:
            raise UnsolvableError
        return self._cases(simpler, value, guard)

    def _flat_cases(self, path: list[tuple[Term, Undone]], value: Term, guard: Term) -> list[Case]:
        """The cases of a cause that is multiplied by something that can be zero, and then has no say."""
        for at, (_, step) in enumerate(path):
            if step.flat is not FALSE:
                product = path[at - 1][0]
                live = [*path[:at], (path[at][0], replace(step, flat=FALSE)), *path[at + 1 :]]
                without = substitute([path[0][0]], {product: broadcast(ZERO, product.shape)})[0]
                steep = self._flat_cases(live, value, ops.and_(guard, ops.not_(step.flat)))
                return steep + self._cases(without, value, ops.and_(guard, step.flat))
        return [] if guard.always(False) else [Case(guard, path)]

    def _branched(self, root: Term) -> Term | None:
        """The term with its outermost choice brought to the top."""
        for term in reversed(walk([root], lambda term: not self.is_continuous(term) or isinstance(term.op, Chance))):
            if (choice := as_choice(term)) is None:
                continue
            test, first, second = choice
            if test.shape and not all(isinstance(above.op, ops.Pointwise) for above in between(root, term)):
                return None
            sides = [broadcast(ops.to_float(side), term.shape) for side in (first, second)]
            return ops.where(test, *[substitute([root], {term: side})[0] for side in sides])
        return None

    def _collected(self, root: Term, sources: list[Term]) -> Term | None:
        """`a * draw + rest`, where a draw enters several times but only in sums whose coefficients do not read it."""
        for source in sources:
            terms = walk([root], lambda term: not self.rewriter.depends(term, source))  # noqa: B023
            draw = terms[1] if len(terms) > 2 and isinstance(terms[1].op, Chance) else None
            slopes = slopes_on(terms[2:], draw) if draw and draw.shape == root.shape else None
            if draw and slopes and len(slopes) > 2:
                slope, size = slopes[root]
                rest = substitute([root], {draw: broadcast(ZERO, draw.shape)})[0]
                cancels = ops.le(ops.abs_(slope), ops.mul(ops.RELATIVE_ROUNDING, size))
                return rest if cancels.always(True) else ops.add(rest, ops.mul(ops.where(cancels, 0.0, slope), draw))
        return None

    def _is_empty(self, case: Case) -> bool:
        """Whether the case holds for no unit, or only at the edge of a range."""
        return any(test.always(False) for test in self._decided(self._signs_of_life(case)))

    def _signs_of_life(self, case: Case) -> Iterator[Term]:
        yield case.guard
        if case.path:
            yield _in_range(case)
            yield substitute([self._strict(case.guard, True)], {term: step.argument for term, step in case.path})[0]

    def _strict(self, guard: Term, holds: bool) -> Term:
        """The guard, or its negation, without the edges of its continuous inequalities."""
        if guard.op is ops.not_:
            return self._strict(guard.args[0], not holds)
        if guard.op in (ops.and_, ops.or_) and guard.dtype == BOOL:
            join = ops.and_ if (guard.op is ops.and_) == holds else ops.or_
            return join(*[self._strict(arg, holds) for arg in guard.args])
        if guard.op in (ops.lt, ops.le) and any(map(self.is_continuous, guard.args)):
            return ops.lt(*guard.args[:: 1 if holds else -1])
        return guard if holds else ops.not_(guard)

    def _bind(self, pins: list[Case], are_all: bool) -> None:
        """If the pins `are_all` the cases, a term that each of them fixes keeps nothing of what it was."""
        sources = {pin.draw.args[0]: successor(pin.draw.args[0]) for pin in pins}
        choices: dict[Term, list[tuple[Term, Term]]] = {source: [] for source in sources}
        # Under one case's guard, the noise of the others is untouched.
        untouched = dict(sources)
        for pin in pins:
            assert pin.path and isinstance(pin.draw.op, Chance)
            fixed = [(term, step.argument) for term, step in pin.path]
            source, *arguments = pin.draw.args
            if pin.draw.op.structural:
                noise = NoiseAt(pin.draw.op)(fixed[-1][1], *arguments)
                if pin.is_mass:  # a count leaves its noise a stretch to lie in
                    lowest = NoiseAt(pin.draw.op)(ops.sub(fixed[-1][1], 1), *arguments)
                    noise = truncated_normal(sources[source], lowest, noise)
                fixed.append((source, noise))
            for term, value in fixed:
                guard, own = rebuild([pin.guard, value], untouched) if len(pins) > 1 else (pin.guard, value)
                choices.setdefault(term, []).append((guard, own))
        new: dict[Term, Term] = {}
        for term in walk(choices, lambda term: not any(self.rewriter.depends(term, source) for source in sources)):
            new[term] = sources.get(term) or term.with_args(tuple(new.get(arg, arg) for arg in term.args))
            if are_all and len(choices.get(term, ())) == len(pins) > 1 and not term.shape:
                new[term] = ops.cast(choices[term][0][1], term.dtype)
            for guard, value in choices.get(term, ()):
                new[term] = ops.where(guard, value, new[term])
        for term in choices:
            self.rewriter.bind(term, new[term])


def _is_smooth(term: Term) -> bool:
    return term.dtype == FLOAT and term.op not in _STEPWISE


def widened(term: Term, value: Term) -> tuple[Term, Term, Term]:
    """Evidence on some elements as evidence on their whole array, with a mask of those observed."""
    value = broadcast(ops.to_float(value), term.shape)
    if isinstance(term.op, Take) and not isinstance(term.args[0].op, Concatenate):
        source, index = term.args[0], term.op.index.fixed.ravel()
        if len(np.unique(index)) == len(index):
            back = np.full(source.size, -1)
            back[index] = positions(index.shape)
            back = back.reshape(source.shape)
            return source, take(value, np.maximum(back, 0)), constant(back >= 0)
    return term, value, TRUE


def _keeps_elements(path: list[tuple[Term, Undone]], guard: Term) -> bool:
    """Whether guards that differ by element still apply to the same elements of the draw."""
    draw, value = path[-1][0], path[-1][1].argument
    assert isinstance(draw.op, Chance)
    if not guard.shape and not any(step.flat.shape for _, step in path):
        return True
    mixes = any(isinstance(term.op, Movement | Correlate) for term, _ in path)
    return not mixes and draw.op.density_shape(value, *draw.args[1:]) == draw.shape


def _in_range(pin: Case) -> Term:
    assert pin.path
    value, tests = pin.path[-1][1].argument, [step.possible for _, step in pin.path]
    low, high = pin.chance.support
    # These hold for NaN: a unit whose distribution is invalid must stay, so that its check can report it.
    if low > -np.inf:
        tests.append(ops.not_(ops.lt(value, low)))
    if high < np.inf:
        tests.append(ops.not_(ops.lt(high, value)))
    return ops.all_of(
        reduce_all("all", ops.or_(ops.not_(pin.guard), test) if pin.guard.shape else test) for test in tests
    )


def _weight(pin: Case) -> tuple[Term, Term]:
    assert pin.path and isinstance(pin.draw.op, Chance)
    draw, value = pin.draw, pin.path[-1][1].argument
    parts = [LogDensity(pin.draw.op)(value, *draw.args[1:])]
    parts += [broadcast(step.log_slope, term.shape) for term, step in pin.path if step.log_slope is not ZERO]
    log = ops.fold(ops.add_logs, (reduce_all("sum", ops.where(pin.guard, part, 0.0)) for part in parts), ZERO)
    return log, ZERO if pin.is_mass else reduce_all("sum", ops.where(pin.guard, np.ones(draw.shape), 0.0))
