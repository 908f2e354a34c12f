"""The one learner of what is ordinary, and the search for whatever lies far outside it.

It is given statistics, each with a value in every past period and then in the batch, and knows
nothing of what they measure. The batch is treated exactly as each past period is:

1. A period's expected value is the mean of the others. It follows the weekday, the hour, the day
   of the month or the recent level, wherever that foretells the past clearly better.
2. Its score is its distance from that value: both in standard errors, and in multiples of the
   smallest change that matters. The smaller of the two counts.
3. Statistics come in families, such as the shares of one column's values. The batch is unusual
   in a family if its best score is over 1, and well over that of any ordinary past period.

The constants were chosen on the tuning streams of the benchmarks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftguard._table.time.rhythms import Calendar, Peers

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

#: A score of 1 takes this many standard errors, and more where many statistics are searched.
_STANDARD_ERRORS = 3.7
#: The batch must score this many times as much as any ordinary past period.
_MARGIN = 1.5
#: A past period that scores this many times as much as the others was a fault itself. It is set
#: aside, so that it excuses no repeat. At most one period in `_ONE_BROKEN_IN` is.
_BROKEN = 3.0
_ONE_BROKEN_IN = 8
#: A rhythm is followed if it leaves at most this share of the squared errors.
_CLEARLY_BETTER = 0.7


@dataclass(frozen=True, eq=False)
class Family:
    """Statistics that are judged together. Arrays are periods by statistics, the batch last."""

    #: NaN where a period cannot tell.
    values: Floats
    #: The variance that chance alone gives each value.
    chance: Floats | float
    #: The smallest change that matters.
    least: float
    #: 1 if only a rise counts, and -1 if only a fall. It may differ by statistic.
    direction: Floats | int = 0
    #: The first period after a lasting change. Earlier ones show the spread, but not the level.
    since: int = 0
    #: The statistics are neighbours, such as a column's quantiles. What moves one may move any.
    is_pooled: bool = False


@dataclass(frozen=True, eq=False)
class Finding:
    """How the batch stands in one family."""

    #: Its score in each statistic, as a multiple of the limit.
    scores: Floats
    expected: Floats
    #: How far each statistic may move before the batch is unusual.
    reach: Floats
    #: The past periods that were set aside.
    broken: Mask
    #: The past's typical variance, as a multiple of what chance gives.
    dispersion: float

    @property
    def place(self) -> int:
        """The statistic in which the batch stands out most. Rounding keeps ties in order."""
        return int(self.scores.round(4).argmax())

    @property
    def score(self) -> float:
        return float(self.scores.max())

    @property
    def is_unusual(self) -> bool:
        return self.score > 1


def search(calendar: Calendar, families: Sequence[Family], tests: float = 1) -> list[Finding]:
    """One finding for each family. `tests` is how many such searches share one false alarm."""
    if not families:
        return []
    widths = [family.values.shape[1] for family in families]
    starts, owners = np.cumsum([0, *widths[:-1]]), np.repeat(np.arange(len(widths)), widths)
    values = np.hstack([family.values for family in families])
    chance = np.hstack([np.broadcast_to(each.chance, each.values.shape) for each in families])
    direction = np.hstack([np.broadcast_to(x.direction, x.values.shape[1]) for x in families])
    least, since = (np.array([getattr(x, n) for x in families])[owners] for n in ("least", "since"))
    is_pooled = np.array([family.is_pooled for family in families])
    errors = math.sqrt(_STANDARD_ERRORS**2 + 2 * math.log(tests * len(owners)))
    is_known = np.isfinite(values) & np.isfinite(chance)
    is_past = is_known & (np.arange(len(values)) < len(values) - 1)[:, None]
    chance = np.where(is_known, chance, 0)
    levelled = _across_changes(np.where(is_known, values, 0), is_past, since, least)
    is_past &= np.isfinite(levelled)
    levelled = np.nan_to_num(levelled)

    def score(rhythms: list[Peers], kept: Mask, trimmed: int) -> tuple[Floats, Floats, Floats]:
        found = _residuals(levelled, kept, rhythms) * is_known
        if trimmed:  # A broken period drags the mean along, and would hide behind it.
            found = (found - _medians(found, kept)) * is_known
        excess = _excess_variances(found, kept, chance, trimmed)
        pooled = (np.add.reduceat(excess, starts, axis=-1) / widths * is_pooled)[..., owners]
        unit = np.maximum(errors * np.sqrt(np.maximum(excess, pooled) + chance), least)
        moves = np.where(direction == 0, np.abs(found), found * direction)
        return np.maximum(moves, 0) / unit, found, unit

    most_broken = math.ceil((len(values) - 1) / _ONE_BROKEN_IN)
    rough = score(calendar.rhythms, is_past, most_broken)[0] * is_past
    rough = np.maximum.reduceat(rough, starts, axis=1)
    usual = np.sort(rough, axis=0)[-most_broken - 1]
    broken = (rough > np.maximum(_BROKEN * usual, 1)) & ~calendar.precedents[:, None]

    kept = is_past & ~broken[:, owners]
    scores, found, unit = score([*calendar.rhythms, calendar.recent], kept, 0)
    limits = np.maximum(_MARGIN * np.maximum.reduceat((scores * kept).max(axis=0), starts), 1)
    scores = scores[-1] * (kept.sum(axis=0) > 1) / limits[owners]
    expected, reach = values[-1] - found[-1], unit[-1] * limits[owners]
    spread = (_residuals(levelled, kept, []) ** 2 * kept).sum(axis=0)
    spread, by_chance = (np.add.reduceat(x, starts) for x in (spread, (chance * kept).sum(axis=0)))
    return [
        Finding(
            scores[at], expected[at], reach[at], broken[:-1, j], spread[j] / (by_chance[j] or 1)
        )
        for j, at in enumerate(map(slice, starts, starts + widths))
    ]


def residuals(calendar: Calendar, values: Floats, kept: Mask) -> Floats:
    """Periods by statistics: how far each value lies from what the `kept` periods foretell."""
    kept = np.broadcast_to(np.append(kept, False)[:, None], values.shape)
    return _residuals(values, kept, [*calendar.rhythms, calendar.recent])


def of_shares(counts: NDArray[Any], rows: NDArray[Any], least: float, **more: Any) -> Family:
    """Shares, as the arcsine of their root. On that scale chance is alike for any share."""
    rows = np.where(rows > 0, rows, np.nan).reshape(len(counts), -1)
    return Family(np.arcsin(np.sqrt(np.clip(counts / rows, 0, 1))), 0.25 / rows, least, **more)


def lean(per_period: Floats) -> Floats:
    """The least value of any period, but for the few that may have been broken."""
    return np.sort(per_period, axis=0)[(len(per_period) + 1) // _ONE_BROKEN_IN]


def as_share(angle: Floats | float) -> Floats:
    return np.sin(np.clip(angle, 0, np.pi / 2)) ** 2


def _residuals(values: Floats, kept: Mask, rhythms: list[Peers]) -> Floats:
    weights = kept.astype(np.float64)
    found = values - (values * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1)
    for peers in rhythms:
        others = peers @ weights
        left = found - peers @ (found * weights) / np.maximum(others, 1)
        before, after = (np.einsum("ij,ij,ij->j", x, x, weights) for x in (found, left))
        is_better = (after < _CLEARLY_BETTER * before) & (others[-1] > 0)
        found = np.where(is_better, left, found)
    return found


def _medians(values: Floats, kept: Mask) -> Floats:
    """Of each statistic's kept periods, or 0 where it has none."""
    ordered, count = np.sort(np.where(kept, values, np.inf), axis=0), kept.sum(axis=0)
    middle = np.take_along_axis(ordered, np.stack([(count - 1) // 2, count // 2]), axis=0)
    return np.where(count > 0, middle.mean(axis=0), 0)


def _excess_variances(found: Floats, kept: Mask, chance: Floats, trimmed: int) -> Floats:
    """For each value, how much more variance than chance the other periods show."""
    squares, count = found**2 * kept, kept.sum(axis=0)
    if trimmed:
        total, count = np.sort(squares, axis=0)[:-trimmed].sum(axis=0), count - trimmed
    else:
        total, count = squares.sum(axis=0) - squares, count - kept
    usual_chance = (chance * kept).sum(axis=0) / np.maximum(kept.sum(axis=0), 1)
    # A few periods may understate the spread, which Student's t allows for in the same way.
    spread = total * (count + 1) / np.maximum(count - 2, 1) ** 2
    return np.maximum(spread - usual_chance, 0)


def _across_changes(
    values: Floats, is_past: Mask, since: NDArray[np.intp], least: Floats
) -> Floats:
    """Move the periods before a lasting change to the level of those after it.

    The change may have come in the middle of its first period, which is therefore left out, as
    NaN. While there is no other, the batch may lie anywhere in the direction of the change.
    """
    values = values.copy()
    for first in np.unique(since[since > 0]):
        at = np.flatnonzero(since == first)
        known, part = is_past[:, at], values[:, at]
        settled = slice(min(first + 1, len(values) - 2), -1)
        old, new = (
            (part[rows] * known[rows]).sum(axis=0) / np.maximum(known[rows].sum(axis=0), 1)
            for rows in (slice(first), settled)
        )
        if first == len(values) - 2:
            has_moved = np.abs(new - old) > least[at] / 2
            new = np.where(has_moved & ((part[-1] - old) * (new - old) >= 0), part[-1], new)
        part[:first] += np.where(known[settled].any(axis=0), new - old, np.nan)
        part[first] = np.nan
        values[:, at] = part
    return values
