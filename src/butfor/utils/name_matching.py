"""Matches names to columns, ignoring differences in how they were typed."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from butfor.utils.errors import ButforError, listing

_INVISIBLE = re.compile("[\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\u200e\u200f\N{WORD JOINER}\ufeff]")


def tidy(text: str) -> str:
    """The text as a reader sees it: with composed accents, single spaces, and nothing that is invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def folded(text: str) -> str:
    """The same for texts that differ only in letter case, spacing or Unicode form."""
    return tidy(unicodedata.normalize("NFKC", text).casefold())


def respelled(
    given: Sequence[str], names: Iterable[str], reserved: Collection[str] = (), plural: str = "columns"
) -> list[str]:
    """The `given` texts, with each that stands for one of the `names` spelt as that name is.

    Exact matches come first, then those that look the same, then those in another letter case. A text that is exactly
    one of the `reserved` names stands for no other. `X[0]` stands for `x[0]` as `X` does for `x`.
    """
    spelt, known = list(given), dict.fromkeys(names)
    loose = [at for at, text in enumerate(given) if text not in known and text not in reserved]
    if not loose:
        return spelt
    known |= dict.fromkeys(_elements([given[at] for at in loose], known))
    for key in (tidy, folded):
        taken, claims, meanings = set(spelt), defaultdict(list), defaultdict(list)
        loose = [at for at in loose if spelt[at] not in known]
        for at in loose:
            claims[key(given[at])].append(at)
        for name in known:
            if name not in taken and (form := key(name)) in claims:
                meanings[form].append(name)
        for form, meant in meanings.items():
            if len(meant) > 1 or len(claims[form]) > 1:
                raise _ambiguous([given[at] for at in claims[form]], meant, plural)
            spelt[claims[form][0]] = meant[0]
    return spelt


def _elements(texts: list[str], names: Iterable[str]) -> list[str]:
    indices = defaultdict(list)
    for stem, bracket, rest in (text.partition("[") for text in texts):
        if bracket:
            indices[folded(stem)].append(bracket + rest.rstrip())
    return [name + index for name in names for index in indices.get(folded(name), ())] if indices else []


def _ambiguous(texts: list[str], names: list[str], plural: str) -> ButforError:
    if len(texts) == 1:
        problem = f"Among the {plural}, {texts[0]!r} could stand for any of {listing(names)}."
    else:
        problem = f"The {plural} {listing(texts)} could each stand for {' or '.join(map(repr, names))}."
    return ButforError(f"{problem} They differ only in case, spaces or Unicode form.", "Spell it exactly as is meant.")
