"""Finds labels that look like another label of their column, typed differently."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Mapping

from butfor.utils.name_matching import folded

_NOISE = re.compile(r"""[\u0300-\u036f]|(?<=[^\W\d_])[-_ .'\u2019]+(?=[^\W\d_])|^["\s]+|[.,;:!?"\s]+$""")
_MARKUP = re.compile(r"</?[a-z]+ ?/?>|&nbsp;|\x1b\[[\d;]*m|\*\*")  # of HTML, terminals and Markdown
_ROMAN = re.compile("[ivx]+")
_FEWEST_ROWS = 10  # of a label, before a single row that is spelt almost like it counts as a slip
_ROWS_PER_SLIP = 30  # a spelling that recurs may be a label of its own, so it must be rarer still


def stray(counts: Mapping[str, int]) -> tuple[str, str] | None:
    """A label that may be a slip, and the commoner one that it resembles."""
    labels = sorted(counts, key=lambda label: -counts[label])
    keys = {label: _NOISE.sub("", unicodedata.normalize("NFD", _MARKUP.sub("", folded(label)))) for label in labels}
    alleles = {keys[label] for label in labels if _is_heterozygous(label)}
    if len(set(keys.values())) == 1 and len(keys[labels[0]]) == 1:  # A and a are all that there is to tell apart
        return None
    for usual, other in itertools.combinations(labels, 2):
        if keys[usual] == keys[other]:
            if keys[usual] and keys[usual] not in alleles:
                return other, usual
        elif counts[usual] >= (_FEWEST_ROWS if counts[other] == 1 else _ROWS_PER_SLIP * counts[other]):
            if _is_typo(other, usual):
                return other, usual
    return None


def _is_heterozygous(label: str) -> bool:
    """Aa, A/a or AaBb, in which the case is the meaning."""
    letters = re.sub("[/| ]", "", label)
    firsts, seconds = letters[::2], letters[1::2]
    return letters.isalpha() and firsts != seconds and firsts.lower() == seconds.lower()


def _is_typo(text: str, usual: str) -> bool:
    """A word's initial for the word, or one letter added, dropped, changed or swapped, other than a word's first."""
    one, other = folded(text), folded(usual)
    if len(one) == 1 and other.isalpha() and other.isascii() and not usual.isupper() and not _ROMAN.fullmatch(other):
        return other.startswith(one)
    words = [text.split() for text in (one, other)]
    unlike = [(a, b) for a, b in zip(*words, strict=False) if a != b]
    if len(words[0]) != len(words[1]) or len(unlike) != 1:
        return False
    one, other = unlike[0]
    is_code = len(other) < (5 if usual.isupper() else 3) or _ROMAN.fullmatch(other)
    if is_code or one[0] != other[0] or abs(len(one) - len(other)) > 1:
        return False
    start = _shared(one, other)
    end = _shared(one[start:][::-1], other[start:][::-1])
    one, other = one[start : len(one) - end], other[start : len(other) - end]
    is_one_edit = max(len(one), len(other)) == 1 or (len(one) == 2 and one == other[::-1])
    return is_one_edit and bool(re.fullmatch("[a-z]+", one + other))


def _shared(one: str, other: str) -> int:
    """The length of their common beginning."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
