"""A cut of one feature's encoded values, and the cut that best isolates incoming rows.

Values are float32, as the classifier sees them. A cut's gain is its incoming rows less a price for
each reference row in it, so the best cut holds next to no reference rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from shiftguard._core.arrays import Counts, Mask, Places
from shiftguard._table.kinds.base import Values

#: How thin the reference is beside an edge is judged over this many of its rows, near and far.
_NEIGHBOURS = (7, 20)
#: A gap narrower than this share of the reference's range is a sliver.
_SLIVER = 0.05


@dataclass(frozen=True)
class Cut:
    """Is null, is one of `members`, or lies strictly between `above` and `below`."""

    feature: int
    is_null: bool = False
    members: tuple[float, ...] = ()
    above: float | None = None
    below: float | None = None

    @property
    def edges(self) -> int:
        return (self.above is not None) + (self.below is not None)

    def holds(self, values: Values) -> Mask:
        if self.is_null:
            return np.isnan(values)
        if self.members:
            return np.isin(values, np.array(self.members, dtype=np.float32))
        inside = ~np.isnan(values)
        if self.above is not None:
            inside &= values > np.float32(self.above)
        if self.below is not None:
            inside &= values < np.float32(self.below)
        return inside


@dataclass(frozen=True)
class Candidate:
    """A cut that might mark a hole."""

    cut: Cut
    #: Incoming rows selected, less the price of the reference rows selected with them.
    gain: float
    #: Log of the number of cuts that could have been picked in its place.
    search: float
    #: Incoming rows per reference row just outside it, on its thinner side.
    odds_nearby: float = 0.0


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """How often each of a feature's sorted values occurs on each side, among some rows."""

    feature: int
    distinct: Values
    reference: Counts
    incoming: Counts
    reference_nulls: int
    incoming_nulls: int
    #: Where in `distinct` an interval may start or stop, both ends included. None for anywhere.
    cuts: Places | None = None

    def best_null(self, price: float) -> Candidate:
        gain = self.incoming_nulls - price * self.reference_nulls
        odds = self.incoming.sum() / max(self.reference.sum(), 1)
        return Candidate(Cut(self.feature, is_null=True), gain, 0.0, odds)

    def best_labels(self, price: float, least_rows: float) -> Candidate:
        gains = self.incoming - price * self.reference
        chosen = np.flatnonzero(gains >= least_rows)
        chosen = chosen[np.argsort(-gains[chosen], kind="stable")]
        members = tuple(self.distinct[chosen].tolist())
        search = len(chosen) * math.log(max(len(self.distinct), 1) / max(len(chosen), 1) + 1)
        others = gains < least_rows
        odds = self.incoming[others].sum() / max(self.reference[others].sum(), 1)
        cut = Cut(self.feature, members=members)
        return Candidate(cut, float(gains[chosen].sum()), search, float(odds))

    def best_interval(self, price: float) -> Candidate:
        """The run of values with the greatest gain (Kadane's algorithm)."""
        running = np.zeros(len(self.distinct) + 1)
        np.cumsum(self.incoming - price * self.reference, out=running[1:])
        allowed = running if self.cuts is None else running[self.cuts]
        stop = int((allowed - np.minimum.accumulate(allowed)).argmax())
        if stop == 0:
            return Candidate(Cut(self.feature), 0.0, 0.0)
        start = int(allowed[:stop].argmin())
        if self.cuts is not None:
            start, stop = int(self.cuts[start]), int(self.cuts[stop])
        values, odds = self.distinct, [0.0]
        above = below = None
        if start > 0:
            above = _round_between(values[start - 1], values[start])
            odds.append(self._odds_beside(slice(start - 1, None, -1)))
        if stop < len(values):
            below = _round_between(values[stop], values[stop - 1])
            odds.append(self._odds_beside(slice(stop, None)))
        cut = Cut(self.feature, above=above, below=below)
        search = math.log(2 + (cut.edges == 2) * min(len(values), self.reference.sum()))
        if cut.edges == 2 and stop - start > 1:
            search += _narrowness(float(values[stop]) - float(values[start - 1]), self)
        if stop - start == 1 and cut.edges == 2 and _is_short(values[start]):
            cut = Cut(self.feature, members=(float(values[start]),))
        return Candidate(cut, float(running[stop] - running[start]), search, max(odds))

    def _odds_beside(self, outwards: slice) -> float:
        reference = self.reference[outwards][:100_000].cumsum()
        ends = np.minimum(np.searchsorted(reference, _NEIGHBOURS), len(reference) - 1)
        incoming = self.incoming[outwards][: ends[-1] + 1].cumsum()
        # The added row leans against noise, which taking the greater of two would reward.
        return float(np.max(incoming[ends] / (reference[ends] + 1)))


def _narrowness(gap: float, counts: ValueCounts) -> float:
    """Further evidence that a sliver needs: the reference's rows beside it all but speak for it."""
    seen = counts.distinct[(counts.reference > 0) & np.isfinite(counts.distinct)]
    sliver = _SLIVER * (float(seen[-1]) - float(seen[0])) if len(seen) else 0
    return math.log(sliver / gap) if 0 < gap < sliver else 0.0


def _is_short(value: np.float32) -> bool:
    """Whether equality with it, as printed, would hold for the user's float64 too."""
    return bool(np.float32(f"{value:.5g}") == value)


def _round_between(outside: np.float32, inside: np.float32) -> float:
    """The roundest bound that keeps `inside` in and `outside` out."""
    largest = float(np.finfo(np.float32).max)
    low, high = sorted((float(outside), float(inside)))
    if math.isinf(low):
        low = max(min(high, largest) - 10 * abs(min(high, largest)) - 10, -largest)
    if math.isinf(high):
        high = min(low + 10 * abs(low) + 10, largest)
    if high - low == 1 and low.is_integer():
        return float(outside)
    if low < 0 < high:
        return 0.0
    for digits in range(9):
        bound = float(f"{(low + high) / 2:.{digits}e}")
        if low < bound < high and low < np.float32(bound) < high:
            return bound
    return float(outside) if math.isfinite(outside) else math.copysign(largest, outside)
