"""One layout for every answer, rendered as text for a terminal and as HTML for a notebook."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from butfor.utils.misuse import Public

GAP = "..."
MOST_ROWS = 24  # about one screen of a terminal
MOST_COLUMNS = 8  # each can be a value with its error, so more would wrap

_METHODS = {"sample": "sampled", "posterior": "over the posterior", "smc": "sequential Monte Carlo"}


def measured(value: float, stderr: float = 0.0) -> str:
    """The error to two significant digits and the value to the same place; six digits where there is no error."""
    if not math.isfinite(value) or stderr == 0:
        return f"{value + 0.0:.6g}"
    if not math.isfinite(stderr):
        return f"{value:.3g} ± {stderr}"
    last_place = _exponent(stderr, digits=2) - 1
    magnitude = _exponent(max(abs(value), stderr), digits=15)
    if magnitude - last_place > 12:  # the error is rounding noise
        return f"{value:.12g} ± {stderr:.1e}"
    value, stderr = round(value, -last_place), round(stderr, -last_place)
    if -5 <= magnitude < 9:
        decimals = max(-last_place, 0)
        return f"{value:z.{decimals}f} ± {stderr:.{decimals}f}"
    decimals, unit = max(magnitude - last_place, 0), 10.0 ** max(magnitude, -323)
    return f"({value / unit:z.{decimals}f} ± {stderr / unit:.{decimals}f})e{magnitude:+03d}"


def _exponent(number: float, digits: int) -> int:
    return int(f"{number:.{digits - 1}e}".partition("e")[2])


def provenance(method: str, samples: int = 0) -> str:
    """How an answer was got."""
    how = _METHODS.get(method, method)
    return f"{how}, {samples:,} samples" if samples and method != "exact" else how


def abridged(count: int, most: int) -> list[int | None]:
    """The positions to show out of `count`, with None where the middle is left out."""
    if count <= most:
        return list(range(count))
    end = min(most // 2 - 1, 6)
    return [*range(end), None, *range(count - end, count)]


class Sheet(NamedTuple):
    """A title, an optional grid whose first row is its header, and notes. The first `stubs` columns hold labels."""

    title: str
    how: str
    grid: Sequence[Sequence[str]] = ()
    stubs: int = 1
    notes: Sequence[str] = ()
    lines: Sequence[str] = ()  # sentences that follow the grid

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.grid, strict=True)]
        lines = [f"{self.title}  ({self.how})"]
        for row in self.grid:
            lines.append("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
        lines += [f"  {line}" for line in self.lines]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def html(self) -> str:
        rows = [
            "".join(_cell(cell, heading=number == 0 or at < self.stubs) for at, cell in enumerate(row))
            for number, row in enumerate(self.grid)
        ]
        parts = [f'<div><b>{escape(self.title)}</b> <span style="opacity: 0.65">({escape(self.how)})</span></div>']
        if rows:
            body = "".join(f"<tr>{row}</tr>" for row in rows[1:])
            parts.append(
                f'<table style="margin-left: 0"><thead><tr>{rows[0]}</tr></thead><tbody>{body}</tbody></table>'
            )
        parts += [f"<div>{escape(line)}</div>" for line in self.lines]
        parts += [f"<div><small>Note: {escape(note)}</small></div>" for note in self.notes]
        # The classes stop MathJax from reading dollar signs in names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _cell(text: str, heading: bool) -> str:
    tag = "th" if heading else "td"
    return f'<{tag} style="text-align: left">{escape(text)}</{tag}>'


class Printable(Public):
    """An answer that shows itself the same way everywhere."""

    __slots__ = ()

    def _sheet(self) -> Sheet:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._sheet().text()

    def _repr_html_(self) -> str:
        return self._sheet().html()


def to_spread(value: float, spread: float) -> str:
    """The value to the place of the spread's third digit."""
    if not (math.isfinite(value) and 1e-12 * abs(value) < spread < math.inf):
        return f"{value:z.6g}"
    place = math.floor(math.log10(spread)) - 2
    if -9 <= place < 7:
        return f"{value:z.{max(-place, 0)}f}"
    return f"{value:z.{max(math.floor(math.log10(max(abs(value), spread))) - place, 0)}e}"
