"""The distribution of a sum of two variables, tabulated by quadrature. It stands for causes that no question names."""

import functools

import numpy as np
from scipy.interpolate import make_interp_spline

from hunt.hard.quadrature import integrate

LEAST = 1e-60


class Sum:
    """Serves as the base of a `Law`. The terms have constant arguments, and no upper end."""

    def __init__(self, first, second, resolution):
        self.terms, self.resolution = (first, second), resolution
        self.origins = [term.loc + term.scale * term.base.origin for term in self.terms]
        self.low, self.origin = self.quantile(-np.inf), sum(self.origins)
        widths = [term.scale * term.base.spread for term in self.terms]
        self.spread, self.finest = sum(widths), min(widths)
        edge = max(self.quantile(-3.5) - self.low, 1e-6 * self.finest) if self.low > -np.inf else self.finest
        self.marks = [(self.quantile(0), self.spread), (self.origin, edge)]
        self.pdf, self.cdf, self.sf = (functools.partial(self.look_up, kind) for kind in ("pdf", "cdf", "sf"))
        self.table = functools.cache(self.table)

    def quantile(self, score):
        """Only a bound, which is all that the range of an integral needs."""
        return sum(term.loc + term.scale * term.base.quantile(score) for term in self.terms)

    def convolved(self, kind, totals):
        """Integrate over whichever term is the nearer to its origin, so that the other is found without cancelling."""
        half = (totals - self.origin) / 2
        found, corner = 0.0, 1.0
        for (own, other), origin in zip((self.terms, self.terms[::-1]), self.origins, strict=True):

            def rest(value, term=other):
                tail = getattr(term.base, kind)((value - term.loc) / term.scale)
                return tail / term.scale if kind == "pdf" else tail

            def function(row, x, dx, own=own, rest=rest):
                return (own.density({}, x) * rest(totals[row, None] - x) * dx)[None]

            mine, theirs = (np.array(term.base.marks) * term.scale + [term.loc, 0] for term in (own, other))
            centres = np.hstack([np.tile(mine[:, 0], (len(totals), 1)), totals[:, None] - theirs[:, 0]])
            widths = np.broadcast_to(np.concatenate([mine[:, 1], theirs[:, 1]]), centres.shape)
            low, high = (own.loc + own.scale * np.clip(own.base.quantile(z), -1e25, 1e25) for z in (-18, 18))
            low = np.where(half < 0, np.maximum(origin + half, low), low)
            high = np.where(half < 0, high, np.minimum(origin + half, high))
            found = found + integrate(function, centres, widths, low, high, self.resolution)[0]
            corner = corner * rest(origin + half, own)
        return found + {"pdf": 0, "sf": 1, "cdf": -1}[kind] * np.where(half < 0, -corner, corner)

    def coordinate(self, x):
        return np.log(x - self.low) if self.low > -np.inf else np.arcsinh((x - self.origin) / self.finest)

    def table(self, kind):
        """A spline of the logarithm, with knots added wherever it mispredicts."""

        def exact(u):
            x = self.low + np.exp(u) if self.low > -np.inf else self.origin + self.finest * np.sinh(u)
            return np.log(np.maximum(self.convolved(kind, x), 1e-3 * LEAST))

        ends = np.clip([self.quantile(-13), self.quantile(13)], -self.resolution.reach, self.resolution.reach)
        if self.low > -np.inf:
            ends[0] = max(ends[0], self.low + 1e-9 * self.low + 1e-13 * self.finest)
        knots = np.linspace(*self.coordinate(ends), 4 * self.resolution.nodes)
        values, is_rough = exact(knots), np.ones(len(knots) - 1, bool)
        for _ in range(9):
            is_kept = values > np.log(LEAST)
            spline = make_interp_spline(knots[is_kept], values[is_kept], k=5)
            at = np.flatnonzero(is_rough & (is_kept[1:] | is_kept[:-1]))
            if not len(at):
                break
            middles = (knots[at] + knots[at + 1]) / 2
            found = exact(middles)
            misses = np.abs(spline(middles) - found) * np.exp(
                np.minimum(found + 50, 0) / 4
            )  # the far tail matters less
            is_rough = np.zeros(len(knots) - 1, bool)
            is_rough[at] = misses > 0.2 * self.resolution.tolerance
            is_rough = np.insert(is_rough, at, is_rough[at])
            knots, values = np.insert(knots, at + 1, middles), np.insert(values, at + 1, found)
        is_kept = values > np.log(LEAST)
        return make_interp_spline(knots[is_kept], values[is_kept], k=5)

    def look_up(self, kind, x):
        spline = self.table(kind)
        u = np.nan_to_num(self.coordinate(x), nan=-np.inf)
        first, last = spline.t[0], spline.t[-1]
        found = np.exp(spline(np.clip(u, first, last)))
        return np.where(u < first, 1.0 * (kind == "sf"), np.where(u > last, 1.0 * (kind == "cdf"), found))
