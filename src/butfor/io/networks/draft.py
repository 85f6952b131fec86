"""A network as a reader found it, before anything is checked."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from butfor.io.networks import network_limits
from butfor.io.networks.network_source import NetworkSource
from butfor.utils.errors import ButforError, Place, suggest

_PIECE_LENGTH = 2**20  # characters, which split into about 10 MB of strings
_PIECE = re.compile(rf".{{1,{_PIECE_LENGTH}}}\S*", re.DOTALL)


class Numbers(NamedTuple):
    """A run of numbers. One from a file keeps its text, so that a faulty number can be traced to its line."""

    values: NDArray[np.float64]
    source: NetworkSource | None = None
    line: int = 1
    text: str = ""

    def place(self, index: int = 0) -> Place | None:
        if self.source is None:
            return None
        for offset, line in enumerate(self.text.split("\n")):
            index -= sum(len(piece[0].split()) for piece in _PIECE.finditer(line))
            if index < 0:
                return self.source.place(self.line + offset)
        return self.source.place(self.line)


class DraftVariable(NamedTuple):
    name: str
    states: tuple[Hashable, ...]
    place: Place | None


class Row(NamedTuple):
    """The distribution for one state of each parent. A row without labels is the default for those not listed."""

    labels: tuple[Hashable, ...] | None
    numbers: Numbers


@dataclass
class DraftTable:
    """A conditional table: labelled `rows`, or a `whole` run of numbers in which the last parent varies fastest."""

    child: str
    parents: tuple[str, ...]
    place: Place | None
    rows: list[Row] = field(default_factory=list)
    whole: list[Numbers] = field(default_factory=list)
    child_slowest: bool = False
    holds_weights: bool = False


@dataclass
class Draft:
    variables: list[DraftVariable] = field(default_factory=list)
    tables: list[DraftTable] = field(default_factory=list)
    place: Place | None = None


def read_numbers(text: str, source: NetworkSource, line: int) -> Numbers:
    """The numbers in `text`, which starts on `line` and separates them by white space."""
    runs: list[NDArray[np.float64]] = []
    # Splitting piece by piece keeps the temporary strings, ten times the size of the text, few.
    for piece in [text] if len(text) <= _PIECE_LENGTH else (match[0] for match in _PIECE.finditer(text)):
        try:
            runs.append(_floats(piece))
        except ValueError:
            index, word = next((index, word) for index, word in enumerate(piece.split()) if not _is_number(word))
            raise ButforError(
                f"{word[:40]!r} is not a number.",
                "Write probabilities like 0.25 or 1e-4, and check for missing punctuation before this.",
                Numbers(np.empty(0), source, line, text).place(sum(map(len, runs)) + index),
            ) from None
        source.spend("numbers", len(runs[-1]))
    return Numbers(runs[0] if len(runs) == 1 else np.concatenate(runs), source, line, text)


def _floats(text: str) -> NDArray[np.float64]:
    if "_" in text:
        raise ValueError("Python would read 0_5 as 5")
    return np.array(text.split(), dtype=np.float64)


def _is_number(word: str) -> bool:
    try:
        _floats(word)
    except ValueError:
        return False
    return True


def certainties(
    results: Sequence[str], positions: Mapping[str, int], variable: DraftVariable, source: NetworkSource, line: int
) -> Numbers:
    """The table of a deterministic node, which lists one state for each row."""
    for result in results:
        if result not in positions:
            problem = f"{result!r} is not a state of {variable.name!r}."
            raise ButforError(problem, suggest(result, variable.states, "states"), source.place(line))
    source.spend("numbers", len(results) * len(variable.states))
    values = np.zeros((len(results), len(variable.states)))
    values[range(len(results)), [positions[result] for result in results]] = 1
    return Numbers(values.ravel(), source, line)


def unsupported(what: str, place: Place | None, remedy: str = "") -> ButforError:
    """The refusal of something that a network of finite chance variables cannot express."""
    return ButforError(
        f"{what}, and only finite chance variables with probability tables can be loaded.",
        remedy or "Remove it or make it a discrete chance node, or write the model as a Python function.",
        place,
    )


def too_large(name: str, size: int, place: Place | None) -> ButforError:
    return ButforError(
        f"The table of {name!r} is too large: its {size:,} probabilities "
        f"take the network over the limit of {network_limits.MAX_PROBABILITIES:,}.",
        "Give it fewer parents or states, for instance by combining parents in intermediate variables.",
        place,
    )
