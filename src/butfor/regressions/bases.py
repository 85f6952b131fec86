"""The numbers that a regression reads of a unit's inputs: their lines, their curves, and products of those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from butfor.answers.labels import spell
from butfor.backend import NUMPY, Array, Backend
from butfor.regressions.kinds import Kind
from butfor.terms.layout import same_batch
from butfor.terms.term import FLOAT, Op, Shape, Term

_MOST_CURVE_COLUMNS = 240  # of all inputs together
_MOST_FREE_LABELS = 12
_MOST_PAIRS = 66
_CURVES_IN_PRODUCTS, CURVES_IN_SURFACES = 3, 4
_FEWEST_STEPS, _MOST_STEPS, _MOST_CODES = 6, 50, 150
_ROOM_FOR_GUESSES, _MOST_PRODUCTS = 120, 400  # columns of products: with guessed treatments, and with any one
_MOST_ROWS = 20_000  # that shape a curve


class Feature(NamedTuple):
    """One column of a basis. Those of a `group` share a prior scale, and the groups of a `family` another.

    With no family it is not shrunk. Otherwise `weight` is its share of the scale.
    """

    label: str
    inputs: frozenset[int] = frozenset()  # positions among the basis's arguments
    family: str = ""
    group: str = ""
    weight: float = 1.0


class Basis(Op):
    """`(*inputs)`: a vector of features. A regression reads them less `centre` and times `whitening`."""

    name = "features"
    calls_python = True  # its products with coefficients are BLAS's, so compiling would cost time and save none
    features: Sequence[Feature]
    extras: Sequence[Extra] = ()
    centre: np.ndarray | None = None
    whitening: np.ndarray | None = None

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (len(self.features),), FLOAT


@dataclass(frozen=True, eq=False)
class _Labels:
    """One column for each state, less its share, so that no label is the baseline."""

    states: np.ndarray
    shares: np.ndarray

    def columns(self, values: np.ndarray) -> np.ndarray:
        return 2.0 * ((values == self.states[:, None]) - self.shares[:, None])


@dataclass(frozen=True, eq=False)
class _Curve:
    """A line and some natural cubic splines, which go on straight beyond the outer knots."""

    centre: float
    spread: float
    knots: np.ndarray
    cubics: np.ndarray  # of shape (powers, columns, pieces), with the outer pieces

    def columns(self, values: np.ndarray) -> np.ndarray:
        line = (values - self.centre) / self.spread
        if not len(self.knots):
            return line[None]
        piece = np.searchsorted(self.knots, line)
        offset = line - self.knots[np.maximum(piece - 1, 0)]
        curves = np.take(self.cubics[0], piece, axis=1)
        for power in self.cubics[1:]:
            curves = curves * offset + np.take(power, piece, axis=1)
        return np.concatenate([line[None], curves])


def curve(values: np.ndarray, most: int) -> _Curve:
    """The splines are uncorrelated with the line and with one another, of unit size, and smoothest first."""
    values = np.sort(values.astype(float))
    centre, spread = values.mean(), (values[-1] - values[0]) / 2
    steps = np.flatnonzero(np.diff(values))
    spread = values.std() if len(steps) > 1 else spread or 1.0
    line = (values[:: len(values) // _MOST_ROWS + 1] - centre) / spread
    knots = np.unique(line)
    if len(knots) > most + 2:
        knots = np.unique(np.quantile(line, np.linspace(0, 1, most + 2), method="nearest"))
    if len(knots) < (most + 2) / 2 < len(np.unique(line)):  # most rows share one value
        knots = np.quantile(np.unique(line), np.linspace(0, 1, most + 2), method="nearest")
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6]
    if len(knots) < 3:
        return _Curve(centre, spread, np.zeros(0), np.zeros(0))
    cubics = _cardinal(knots)
    columns = _Curve(0.0, 1.0, knots, cubics).columns(line)[1:]
    # Polynomials in the knots' ranks order the curves by how often they bend, however skewed the values are.
    heights = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(knots)), len(knots) - 1)
    is_even = np.abs(np.corrcoef(knots, heights[:, 1])[0, 1]) > 0.9
    heights = np.column_stack([heights[:, 0], knots, heights[:, 2:] if is_even else heights[:, 1:-1]])
    triangle = np.linalg.qr(columns.T @ heights, mode="r") / np.sqrt(len(line))
    sound = np.cumprod(np.abs(np.diag(triangle)) > 1e-7).sum()
    mixing = heights[:, :sound] @ np.linalg.inv(triangle[:sound, :sound]) * np.sign(np.diag(triangle))[:sound]
    return _Curve(centre, spread, knots, np.einsum("kc,pks->pcs", mixing[:, 2:], cubics))


def _cardinal(knots: np.ndarray) -> np.ndarray:
    """The pieces of the natural splines that are 1 at one knot and 0 at the others, highest power first."""
    widths, heights = np.diff(knots), np.eye(len(knots))
    chords, bends = np.diff(heights) / widths, np.zeros_like(heights)
    system = np.diag(2 * (widths[:-1] + widths[1:])) + np.diag(widths[1:-1], 1) + np.diag(widths[1:-1], -1)
    bends[:, 1:-1] = np.linalg.solve(system, 6 * np.diff(chords).T).T
    slopes = chords - widths * (2 * bends[:, :-1] + bends[:, 1:]) / 6
    cubics = np.zeros((4, len(knots), len(knots) + 1))
    cubics[:, :, 1:-1] = np.diff(bends) / (6 * widths), bends[:, :-1] / 2, slopes, heights[:, :-1]
    cubics[2:, :, 0] = slopes[:, 0], heights[:, 0]
    cubics[2:, :, -1] = chords[:, -1] + widths[-1] * bends[:, -2] / 6, heights[:, -1]
    return cubics


class Input(NamedTuple):
    name: str
    kind: Kind
    observed: np.ndarray

    @property
    def is_number(self) -> bool:
        """Whether it is read as a line and curves, and not as a level for each label."""
        domain = self.kind.domain
        return len(domain.states or ()) <= 2 or (domain.ordered and not domain.labelled)


class Extra(NamedTuple):
    """Steps in one input, or the products of two inputs' lines and first `depth` curves."""

    names: frozenset[str]
    depth: int = 0


def cuts(values: np.ndarray) -> np.ndarray:
    """Where a number's steps would be: between its values if they repeat enough, or else among its quantiles."""
    distinct = np.unique(values).astype(float)
    between = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) > min(_MOST_CODES, len(values) // 5):
        levels = np.linspace(0, 1, min(_MOST_STEPS, len(values) // 20) + 1)[1:-1]
        ends = np.quantile(values.astype(float), levels, method="lower")
        between = between[np.unique(np.searchsorted(between, ends[ends < distinct[-1]]))]
    return between if len(between) >= _FEWEST_STEPS else between[:0]


class Smooth(Basis):
    """The default basis. `treatments` are positions among the inputs, likeliest first, of which `certain` are sure."""

    def __init__(
        self, inputs: Sequence[Input], rows: int, treatments: Sequence[int], certain: int, extras: Sequence[Extra] = ()
    ) -> None:
        self.extras = extras
        curved = sum(not one.kind.domain.states or len(one.kind.domain.states) > 2 for one in inputs)
        most = int(np.clip(rows ** (1 / 3) - 1, 1, 10))
        most = min(most, max(_MOST_CURVE_COLUMNS // max(curved, 1), 3))
        self._readers: list[_Labels | _Curve] = []
        self._singles = [Feature("1")]
        self._lines: list[list[int]] = []
        self._curves: list[list[int]] = []
        for position, one in enumerate(inputs):
            self._read(position, one, most)
        columns = {(0, at): feature for at, feature in enumerate(self._singles)}
        room = 0
        for rank, treatment in enumerate(treatments):
            products = self._with_treatment(inputs, treatment, with_curves=rank < max(certain, 1))
            if rank == max(certain, 1):
                room = len(columns) + _ROOM_FOR_GUESSES
            if not room or len(columns) + len(products) <= room:
                columns = products | columns
        pairs = [self._products(a, b, "pairs") for a, b in itertools.combinations(self._lines, 2)]
        if sum(map(len, pairs)) <= _MOST_PAIRS:
            columns = {key: feature for products in pairs for key, feature in products.items()} | columns
        self._steps: list[tuple[int, np.ndarray, _Labels]] = []
        for extra in extras:
            columns = self._extra(inputs, extra) | columns
        self._columns = frozenset(columns)
        ordered = sorted(columns, key=lambda key: (columns[key].family, columns[key].group, key))
        self._left, self._right = np.array(ordered).T
        self.features = [columns[key] for key in ordered]

    def _read(self, position: int, one: Input, most: int) -> None:
        domain, own, start = one.kind.domain, frozenset([position]), len(self._singles)
        states = domain.states or ()
        if not one.is_number:
            held = domain.held(states)
            self._readers.append(_Labels(held, np.array([np.mean(one.observed == state) for state in held])))
            family = "labels" * (len(states) > _MOST_FREE_LABELS)
            labels = [f"{one.name}={spell(state)}" for state in states]
            self._singles += [Feature(label, own, family, one.name if family else "") for label in labels]
            self._lines.append(list(range(start, len(self._singles))))
            self._curves.append([])
            return
        self._readers.append(own_curve := curve(one.observed, most))
        self._singles.append(Feature(f"{one.name}={spell(states[1])}" if len(states) == 2 else one.name, own))
        for number in range(1, own_curve.cubics.shape[1] + 1 if len(own_curve.knots) else 0):
            self._singles.append(Feature(f"curve {number} of {one.name}", own, "curves", one.name, 1 / number))
        self._lines.append([start])
        self._curves.append(list(range(start + 1, len(self._singles))))

    def own_columns(self, position: int, depth: int) -> list[int]:
        """Where an input's lines and first curves are among the `singles`."""
        return self._lines[position] + self._curves[position][:depth]

    def has_products(self, first: int, second: int, depth: int) -> bool:
        """Whether those of two inputs' lines and first curves are all features. The first comes before the second."""
        return self._columns.issuperset(itertools.product(*(self.own_columns(at, depth) for at in (first, second))))

    def _extra(self, inputs: Sequence[Input], extra: Extra) -> dict[tuple[int, int], Feature]:
        at, *others = (at for at, one in enumerate(inputs) if one.name in extra.names)
        if others:
            left, right = (self.own_columns(one, extra.depth) for one in (at, *others))
            return self._products(left, right, "surfaces" if extra.depth else "pairs")
        name, own, start = inputs[at].name, cuts(inputs[at].observed), len(self._singles)
        counts = np.bincount(np.searchsorted(own, inputs[at].observed))
        self._steps.append((at, own, _Labels(np.arange(len(counts)), counts / counts.sum())))
        self._singles += [
            Feature(f"step {n + 1} of {name}", frozenset([at]), "steps", name) for n in range(len(counts))
        ]
        return {(0, place): self._singles[place] for place in range(start, len(self._singles))}

    def _with_treatment(self, inputs: Sequence[Input], at: int, with_curves: bool) -> dict[tuple[int, int], Feature]:
        name = inputs[at].name
        found: dict[tuple[int, int], Feature] = {}
        curved: dict[tuple[int, int], Feature] = {}
        for other, lines in enumerate(self._lines):
            if other != at:
                found |= self._products(self._lines[at], lines, f"{name} by lines")
                curved |= self._products(
                    self._lines[at], self._curves[other][:_CURVES_IN_PRODUCTS], f"{name} by curves"
                )
                curved |= self._products(self._curves[at][:2], lines, f"curves of {name} by lines")
        if len(found) > 2 * _MOST_PRODUCTS:
            return {}
        return found | curved if with_curves and len(found) + len(curved) <= _MOST_PRODUCTS else found

    def _products(self, left: list[int], right: list[int], family: str) -> dict[tuple[int, int], Feature]:
        found = {}
        for pair in itertools.product(left, right):
            first, second = (self._singles[at] for at in pair)
            inputs, label = first.inputs | second.inputs, f"{first.label} x {second.label}"
            found[min(pair), max(pair)] = Feature(
                label, inputs, family, str(sorted(inputs)), first.weight * second.weight
            )
        return found

    def singles(self, *arrays: Array) -> np.ndarray:
        """The features that read at most one input, of which the others are products."""
        parts = [reader.columns(values).T for reader, values in zip(self._readers, arrays, strict=True)]
        parts += [levels.columns(np.searchsorted(own, arrays[at])).T for at, own, levels in self._steps]
        # Features run down the first axis here, so that each is written in one stretch of memory.
        return np.concatenate([part.T for part in same_batch(NUMPY, np.ones((1, 1)), *parts)])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        singles = self.singles(*arrays)
        result = singles[self._right]
        for row, left in zip(result, self._left, strict=True):
            if left:
                row *= singles[left]
        return result.T
