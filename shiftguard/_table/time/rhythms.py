"""Which periods are alike by the calendar, so that a Sunday is held against Sundays."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftguard._core.arrays import Mask
from shiftguard._core.durations import DAY
from shiftguard._table.time.past import WEEK, Floats, Periods, Places, as_moments
from shiftguard._table.values.dates import YEAR

Peers = Mask


@dataclass(frozen=True, eq=False)
class Rhythms:
    """The past periods, oldest first, and then the batch's."""

    starts: Floats
    length: float
    are_timestamps: bool

    @classmethod
    def of(cls, periods: Periods, batch_start: float, *, are_timestamps: bool) -> Rhythms:
        start = batch_start if periods.batch is None else periods.batch[0]
        length = float(np.median(periods.ends - periods.starts))
        return cls(np.append(periods.starts, start), length, are_timestamps and bool(periods.batch))

    @classmethod
    def of_sequence(cls, periods: int) -> Rhythms:
        """Past periods of which nothing is known but their order."""
        return cls(np.arange(periods + 1.0), 1.0, are_timestamps=False)

    def take(self, chosen: Places) -> Rhythms:
        return Rhythms(self.starts[[*chosen, -1]], self.length, self.are_timestamps)

    @cached_property
    def phases(self) -> list[Floats]:
        """For each cycle that is longer than a period: where in it each period lies."""
        if not self.are_timestamps:
            return []
        days = as_moments(self.starts).astype("M8[D]")
        month = days.astype("M8[M]")
        is_last_day = (days + np.timedelta64(1, "D")).astype("M8[M]") > month
        cycles = [
            (DAY / 2, self.starts % DAY),
            (WEEK / 2, self.starts // DAY % 7),
            (DAY / 2, self.starts % WEEK),
            (DAY, (days - month).astype(float)),
            (DAY, is_last_day.astype(float)),
        ]
        return [phase for longest, phase in cycles if self.length <= longest and np.ptp(phase)]

    @cached_property
    def rhythms(self) -> list[Peers]:
        """For each cycle, periods by periods: which others share a period's place in it."""
        apart = ~np.eye(len(self.starts), dtype=bool)
        return [(phase[:, None] == phase) & apart for phase in self.phases]

    def anniversaries(self, period: int) -> Peers:
        """The periods that lie at this one's time of year, in other years."""
        years = np.abs(self.starts[period] - self.starts) / YEAR
        is_near = np.abs(years - np.rint(years)) * YEAR < max(1.5 * self.length, 2 * DAY)
        return is_near & (years > 0.5) & self.are_timestamps

    def precedents(self, period: int) -> Peers:
        """The periods that alone can show what recurs at this one's place in the calendar."""
        lone = [peers[period] for peers in self.rhythms if peers[period].sum() == 1]
        return np.any([self.anniversaries(period), *lone], axis=0)

    def most_telling(self, count: int) -> Places:
        """The latest periods, those most like the batch's, and others from all over the past."""
        total = len(self.starts) - 1
        nearest = np.argsort(np.abs(self.starts[:-1] - self.starts[-1]), kind="stable")
        alike = [self.anniversaries(-1), *(phase == phase[-1] for phase in self.phases)]
        peers = [place for each in alike for place in nearest[each[nearest]][: count // 6]]
        # Steps of the golden ratio fall in with no weekly or yearly cycle.
        spread = (np.arange(2 * count) * (np.sqrt(5) - 1) / 2 % 1 * total).astype(np.intp)
        wanted = dict.fromkeys([*nearest[: count // 2], *peers, *spread, *nearest])
        return np.sort(list(wanted)[:count])
