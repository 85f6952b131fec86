"""Formulas in the observed distribution, and the algebra that keeps them short.

A formula is a product of terms. A sum binds its variables, and may shadow one outside it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from butfor.graphs.diagram import Diagram
from butfor.graphs.links import reach
from butfor.graphs.separation import connected, separated

# Joining terms asks the graph about independence, so it is kept for products that are short enough to be read.
_MOST_TERMS_JOINED = 24


@dataclass(frozen=True)
class Probability:
    outcomes: frozenset[str]
    given: frozenset[str]

    @cached_property
    def free(self) -> frozenset[str]:
        return self.outcomes | self.given

    @property
    def mentioned(self) -> frozenset[str]:
        return self.free


@dataclass(frozen=True)
class Sum:
    over: frozenset[str]
    terms: Product = field(hash=False)  # hashing shared terms again at each level would take exponential time
    free: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "free", free_in(self.terms) - self.over)

    @cached_property
    def mentioned(self) -> frozenset[str]:
        return mentioned_in(self.terms)


@dataclass(frozen=True)
class Ratio:
    """A product of conditional probabilities, so it lies in [0, 1] even where the data leave it undefined."""

    above: Product = field(hash=False)
    below: Product = field(hash=False)
    free: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "free", free_in(self.above + self.below))

    @cached_property
    def mentioned(self) -> frozenset[str]:
        return mentioned_in(self.above + self.below)


Term = Probability | Sum | Ratio
Product = tuple[Term, ...]


def free_in(terms: Iterable[Term]) -> frozenset[str]:
    return frozenset[str]().union(*(term.free for term in terms))


def mentioned_in(terms: Iterable[Term]) -> frozenset[str]:
    """The free variables and the summed ones."""
    return frozenset[str]().union(*(term.mentioned for term in terms))


def divide(above: Product, below: Product) -> Product:
    common = Counter(above) & Counter(below)
    above, below = (tuple((Counter(terms) - common).elements()) for terms in (above, below))
    match above, below:
        case _, ():
            return above
        case (Probability() as joint,), (Probability() as part,) if (
            joint.given == part.given and part.outcomes < joint.outcomes
        ):
            return (Probability(joint.outcomes - part.outcomes, part.free),)
    return (Ratio(above, below),)


def sum_out(graph: Diagram, names: Iterable[str], terms: Product) -> Product:
    """The sum of a product over some variables, with as few of them left to sum as the graph's independences allow."""
    over, terms = set(names), _cancelled(terms)
    if not over:
        return terms
    product = dict(enumerate(_flattened(over, terms)))
    mentions: dict[str, set[int]] = {name: set() for name in over}
    fresh = len(product)
    for key, term in product.items():
        for name in over.intersection(term.free):
            mentions[name].add(key)

    progress = True
    while progress:
        progress = False
        for name in sorted(over, key=graph.position.__getitem__, reverse=True):
            keys = sorted(mentions[name])
            if len(keys) > 1 and len(product) > _MOST_TERMS_JOINED:
                continue
            summed = _eliminated(graph, name, [product[key] for key in keys])
            if summed is None:
                continue
            progress = True
            over.remove(name)
            for key in keys:
                for other in over.intersection(product.pop(key).free):
                    mentions[other].remove(key)
            for term in summed:
                product[fresh := fresh + 1] = term
                for other in over.intersection(term.free):
                    mentions[other].add(fresh)

    # Each group of terms that share a summed variable gets a sum of its own, and the other terms stay outside.
    result = [term for term in product.values() if over.isdisjoint(term.free)]
    neighbours = {name: over.intersection(free_in(product[key] for key in mentions[name])) for name in over}
    for name in graph.in_order(over):
        if name in over:
            group = reach(neighbours, [name])
            over -= group
            keys = sorted(set[int]().union(*(mentions[member] for member in group)))
            result.append(Sum(frozenset(group), tuple(product[key] for key in keys)))
    return tuple(result)


def conditional(graph: Diagram, outcomes: Iterable[str], given: Iterable[str]) -> Probability:
    """P(outcomes | given), without the conditions that the graph shows to be irrelevant."""
    outcomes, given = frozenset(outcomes), frozenset(given)
    return Probability(outcomes, given.intersection(connected(graph.links, outcomes, given)) if given else given)


def _cancelled(terms: Product) -> Product:
    """Cancels the denominators in a product against its other terms and its numerators."""
    pending, kept = [term for term in terms if isinstance(term, Ratio)], list[Ratio]()
    if not pending:
        return terms
    others = Counter[Term](term for term in terms if not isinstance(term, Ratio))
    while pending:
        ratio = pending.pop()
        above, below = ratio.above, ratio.below
        if common := others & Counter(below):
            others -= common
            above += tuple(common.elements())
        elif partners := [other for other in kept if {*other.above} & {*below} or {*other.below} & {*above}]:
            kept.remove(partners[0])
            above, below = above + partners[0].above, below + partners[0].below
        else:
            kept.append(ratio)
            continue
        reduced = divide(above, below)
        pending += (term for term in reduced if isinstance(term, Ratio))
        others.update(term for term in reduced if not isinstance(term, Ratio))
    return (*others.elements(), *reversed(kept))


def _flattened(over: set[str], terms: Product) -> list[Term]:
    """Opens the inner sums that the new one touches, where no name clashes. Their variables join `over`."""
    summed, taken, flat = frozenset(over), set(over | free_in(terms)), list[Term]()
    for term in terms:
        if isinstance(term, Sum) and not summed.isdisjoint(term.free) and taken.isdisjoint(term.over):
            over |= term.over
            taken |= term.over
            flat += term.terms
        else:
            flat.append(term)
    return flat


def _eliminated(graph: Diagram, name: str, terms: list[Term]) -> Product | None:
    """The sum over `name` of the terms that mention it, if that can be written with no new sum."""
    match terms:
        case [Ratio() as ratio] if name not in free_in(ratio.below):
            return divide(sum_out(graph, [name], ratio.above), ratio.below)
        case [Sum() as inner]:
            return sum_out(graph, [name], (inner,))
    plain = [term for term in terms if isinstance(term, Probability)]
    own = [term for term in plain if name in term.outcomes]
    if len(plain) < len(terms) or len(own) != 1:
        return None
    joint: Probability | None = own[0]
    for term in sorted(plain, key=lambda term: min(map(graph.position.__getitem__, term.outcomes))):
        if joint is not None and term is not own[0]:
            joint = _joined(graph, joint, term)
    if joint is None:
        return None
    if not (rest := joint.outcomes - {name}):
        return ()
    return (conditional(graph, rest, joint.given) if len(terms) > 1 else Probability(rest, joint.given),)


def _joined(graph: Diagram, first: Probability, second: Probability) -> Probability | None:
    """P(a | c) P(b | a, c) as P(a, b | c), where the conditions that either lacks make no difference to it."""
    if not second.outcomes.isdisjoint(first.free):
        return None
    given = (first.given | second.given) - first.outcomes
    for term, wanted in ((first, given), (second, given | first.outcomes)):
        if not separated(graph.links, term.outcomes, wanted - term.given, term.given):
            return None
    return Probability(first.outcomes | second.outcomes, given)
