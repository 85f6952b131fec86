"""Prints formulas, as plain text or as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from butfor.graphs.formulas import Probability, Product, Ratio, Sum, Term
from butfor.graphs.graph_writer import spelled

# These stand outside \text, inside which a notebook's MathJax would show the backslash of an escape.
_LATEX_SIGNS = {sign: "\\" + sign for sign in "#$%&_{}"} | {sign: f"{{{sign}}}" for sign in "<>|"}
_LATEX_SIGNS |= {"\\": r"{\backslash}", "^": r"\hat{\ }", "~": r"{\sim}"}


class Notation(NamedTuple):
    name: Callable[[str], str]
    bar: str
    times: str
    do: str
    sum: str
    brackets: str
    ratio: str
    bracketed_ratios: bool
    for_any: str

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.name, names))

    def probability(self, outcomes: str, *conditions: str) -> str:
        condition = ", ".join(filter(None, conditions))
        return f"P({outcomes}{self.bar}{condition})" if condition else f"P({outcomes})"

    def question(self, y: Sequence[str], do: Sequence[str], given: Sequence[str]) -> str:
        return self.probability(self.names(y), self.do % self.names(do) if do else "", self.names(given))

    def formula(self, terms: Product, position: Mapping[str, int], free: Iterable[str]) -> str:
        """A summed variable gains a prime for each variable of the same name outside it."""

        def listed(names: Iterable[str], primes: Mapping[str, int]) -> str:
            return ", ".join(self.name(name) + "'" * primes[name] for name in sorted(names, key=position.__getitem__))

        def product(terms: Product, primes: dict[str, int]) -> str:
            terms = tuple(sorted(terms, key=order))
            shown = [single(term, primes) for term in terms]
            for index, term in enumerate(terms):
                followed = isinstance(term, Sum) and index < len(terms) - 1
                if followed or (isinstance(term, Ratio) and self.bracketed_ratios and len(terms) > 1):
                    shown[index] = self.brackets % shown[index]
            return self.times.join(shown) or "1"

        def order(term: Term) -> tuple[int, int]:
            if isinstance(term, Probability):
                return 0, max(map(position.__getitem__, term.outcomes))
            return 1 + isinstance(term, Sum), 0

        def single(term: Term, primes: dict[str, int]) -> str:
            if isinstance(term, Probability):
                return self.probability(listed(term.outcomes, primes), listed(term.given, primes))
            if isinstance(term, Ratio):
                return self.ratio % (product(term.above, primes), product(term.below, primes))
            inner = primes | {name: primes.get(name, -1) + 1 for name in term.over}
            return self.sum % (listed(term.over, inner), product(term.terms, inner))

        return product(terms, dict.fromkeys(free, 0))


def _latex_name(name: str) -> str:
    if re.fullmatch("[A-Za-z]", name):
        return name
    pieces = re.split(f"([{re.escape(''.join(_LATEX_SIGNS))}])", re.sub(r"\s", " ", name))
    return "".join(_LATEX_SIGNS.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


TEXT = Notation(
    name=spelled,
    bar=" | ",
    times=" ",
    do="do(%s)",
    sum="sum_{%s} %s",
    brackets="[%s]",
    ratio="(%s) / (%s)",
    bracketed_ratios=True,
    for_any="%s, for any %s",
)
LATEX = Notation(
    name=_latex_name,
    bar=r" \mid ",
    times=r" \, ",
    do=r"\mathrm{do}(%s)",
    sum=r"\sum_{%s} %s",
    brackets=r"\left[%s\right]",
    ratio=r"\frac{%s}{%s}",
    bracketed_ratios=False,
    for_any=r"%s \quad \text{for any } %s",
)
