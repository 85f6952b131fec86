"""Incremental substitution, in which each new binding costs time only for the terms that it changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from butfor.core.terms.noise_terms import Noise, noise_of
from butfor.core.terms.term import Term, walk


class Rewriter:
    def __init__(self) -> None:
        self._forward: dict[Term, Term] = {}
        self._current: set[Term] = set()  # terms with nothing bound inside them
        self._users: defaultdict[Term, list[Term]] = defaultdict(list)
        self._masks: dict[Term, int] = {}
        self._ranks: dict[Term, int] = {}
        self._noises: list[Term] = []

    def bind(self, term: Term, replacement: Term) -> None:
        """From now on read `term` as `replacement`, which must not contain it."""
        self._forward[term] = replacement
        stale = [term]
        while stale:
            term = stale.pop()
            self._current.discard(term)
            stale.extend(self._users.pop(term, ()))

    def reader(self) -> Callable[[Term], Term]:
        """`resolve` for the bindings so far, which leaves this rewriter as it is."""
        other = Rewriter()
        other._forward, other._current = dict(self._forward), set(self._current)
        return other.resolve

    def resolve(self, root: Term) -> Term:
        current, stack = self._current, [root]
        while stack:
            term = self._latest(stack[-1])
            if term in current:
                stack.pop()
                continue
            args = tuple([self._latest(arg) for arg in term.args])
            waiting = [arg for arg in args if arg not in current]
            if waiting:
                stack.extend(waiting)
            elif args == term.args:
                current.add(term)
                for arg in args:
                    self._users[arg].append(term)
            else:
                self._forward[term] = term.op.apply(args)
        return self._latest(root)

    def _latest(self, term: Term) -> Term:
        forward, last = self._forward, term
        while last in forward:
            last = forward[last]
        if last is not term:
            forward[term] = last
        return last

    def _mask(self, root: Term) -> int:
        masks, ranks = self._masks, self._ranks
        if root not in masks:
            for term in walk([root], masks.__contains__):
                mask, rank = 0, -1
                if type(term.op) is Noise:
                    mask, rank = 1 << len(self._noises), term.op.rank
                    self._noises.append(term)
                for arg in term.args:
                    mask, rank = mask | masks[arg], max(rank, ranks[arg])
                masks[term], ranks[term] = mask, rank
        return masks[root]

    def noise_mask(self, *terms: Term) -> int:
        """A bit for each noise that the terms rest on."""
        mask = 0
        for term in terms:
            mask |= self._mask(term)
        return mask

    def depends(self, term: Term, on: Term) -> bool:
        """Whether the two share any noise."""
        return bool(self._mask(term) & self._mask(on))

    def lateness(self, term: Term) -> tuple[int, int]:
        """The place of the term's latest noise in the causal order, and how many noises it has."""
        count = self._mask(term).bit_count()
        return self._ranks[term], count

    def latest_noises(self, term: Term) -> list[Term]:
        """The term's noises, effects before causes."""
        bits = bin(self._mask(term))[:1:-1]
        found = [self._noises[position] for position, bit in enumerate(bits) if bit == "1"]
        return sorted(found, key=lambda source: noise_of(source).order, reverse=True)
