"""Follow a record: keep as much of an estimate as past ones earned, and allow for their errors.

Standard errors count chance alone. Real periods also drift in ways that no method sees without
labels, and on a steady table an estimate is mostly noise. The same rule serves the class shares
and the model's metric.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from shiftguard._core.arrays import Floats

#: In multiples of the past's usual error: a change begins to count as news, and counts in full.
#: About one untouched period in a hundred of the tuning streams passes the second.
NEWS, _FULL_NEWS = 3.0, 4.0
#: Past periods had less to learn from than the batch has, so their errors overstate its own. This
#: quantile of theirs covers about 95% of its errors on the tuning streams.
SHARES_QUANTILE = 0.955
#: A metric's errors have longer tails, so the same cover takes this quantile.
METRIC_QUANTILE = 0.99
#: An ordinary value lies within this many standard deviations of the mean: about 99 in 100.
_ORDINARY_DEVIATIONS = 2.5


class Scale(NamedTuple):
    """On its own scale, a figure errs about as much when it is small as when it is large."""

    to: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]


SHARE = Scale(
    lambda shares: np.arcsin(np.sqrt(np.clip(shares, 0, 1))),
    lambda angles: np.sin(np.clip(angles, 0, np.pi / 2)) ** 2,
)
#: The cube root, which makes a mean of losses about normal, and is defined where there are none.
LOSS = Scale(np.cbrt, lambda roots: np.maximum(roots, 0) ** 3)


@dataclass(frozen=True, eq=False)
class TrackRecord:
    """Arrays are periods by figures, oldest first. The batch comes last, and has no `actual`."""

    #: The figures in all periods before, as estimated without labels, and as they turned out.
    before: Floats
    estimated: Floats
    actual: Floats
    #: The variance of each error, if chance were its only cause.
    chance: Floats
    scale: Scale
    quantile: float = SHARES_QUANTILE

    @property
    def periods(self) -> int:
        return len(self.actual)

    @cached_property
    def _changes(self) -> Floats:
        return self.estimated - self.before

    @cached_property
    def earned_trust(self) -> float:
        """The share of the estimated changes that came true, shrunk where that share is unsure."""
        foreseen = self._changes[:-1]
        came = self.actual - self.before[:-1]
        total = (foreseen**2).sum() + 1e-300
        # The slope of what came on what was foreseen, and its variance by period.
        slope = (foreseen * came).sum() / total
        pulls = (foreseen * (came - slope * foreseen)).sum(axis=1) / total
        doubt = pulls @ pulls * self.periods / (self.periods - 1)
        sureness = slope**2 / (slope**2 + doubt + 1e-12)
        return float(np.clip(slope * sureness, 0, 1))

    @cached_property
    def news(self) -> float:
        """The batch's estimated change, in multiples of the error that such estimates make."""
        squares = ((self.estimated[:-1] - self.actual) ** 2).mean(axis=0)
        # A batch that is smaller than past periods errs by more.
        chance = self.chance.sum(axis=1)
        smaller = max(chance[-1] / (chance[:-1].mean() + 1e-300), 1)
        usual = np.maximum(smaller * squares, self.chance[-1]).sum() + 1e-300
        return float(np.sqrt((self._changes[-1] ** 2).sum() / usual))

    @property
    def trust(self) -> float:
        """A steady past must not hide a change that is far beyond its errors."""
        return float(np.interp(self.news, [NEWS, _FULL_NEWS], [self.earned_trust, 1.0]))

    def followed(self, trust: float) -> Floats:
        """The past's estimates, with this share of their changes."""
        return (self.before + trust * self._changes)[:-1]

    def errors(self, trust: float, actual: Floats | None = None) -> Floats:
        actual = self.actual if actual is None else actual
        return self.scale.to(actual) - self.scale.to(self.followed(trust))

    def interval(self, values: Floats, actual: Floats | None = None) -> tuple[Floats, Floats]:
        """About the batch's `values`: the past's errors beyond chance, and the batch's chance."""
        to, back = self.scale
        one_error_up = to(self.before + np.sqrt(self.chance))
        chance = (one_error_up - to(self.before)) ** 2
        squares = (self.errors(self.trust, actual) ** 2).mean(axis=0)
        # A few periods say little about one figure, so each borrows from the others.
        squares = (squares + squares.mean()) / 2
        drift = np.maximum(squares - chance[:-1].mean(axis=0), 0)
        reach = special.stdtrit(self.periods - 1, self.quantile) * np.sqrt(drift + chance[-1])
        low = back(to(values) - reach)
        high = back(to(values) + reach)
        return np.minimum(low, values), np.maximum(high, values)


def ordinary(values: Floats | list[float]) -> float:
    """The most that is ordinary for a figure that past periods had these values of."""
    return float(np.mean(values) + _ORDINARY_DEVIATIONS * np.std(values, ddof=1))
