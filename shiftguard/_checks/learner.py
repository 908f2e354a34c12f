"""The one learner of what is ordinary. It walks through the periods in time order.

It is given statistics with a value in every period, and knows nothing of what they measure. The
batch is only the last period.

1. A period's expected value comes from its baseline: the earlier periods that held no fault. It
   is their mean, their recent level or their trend, whichever foretold them clearly best.
2. Its score is its distance from that value: both in standard errors, and in multiples of the
   smallest change that matters. The smaller of the two counts.
3. Statistics come in families, such as the shares of one column's values. A period is unusual in
   a family if its best score is over 1, and well over that of any period in its baseline.
4. Where a check has often scored high in other columns, its errors have heavy tails. The limit
   then rises to well over the third highest of those scores.

The oldest periods have no past, so they are held against the median of those after them. The
constants were chosen on the tuning streams of the benchmarks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._table.time.rhythms import Rhythms

#: A score of 1 takes this many standard errors, and more where many statistics are searched.
_STANDARD_ERRORS = 3.3
#: A period must score this many times as much as any in its baseline.
_MARGIN = 1.5
#: A rhythm, a recent level or a trend is followed if it leaves this share of the squared errors.
_CLEARLY_BETTER = 0.7
#: The oldest periods are held against this many. A median of so few gives only a rough spread,
#: so they must also score this many times as much as the typical one among them.
CONTEXT, _ROUGH_MARGIN = 13, 4
#: So many periods in a row show a level, even if one of them is odd.
_STRETCH = 3
#: What a trusted past holds in this many separate episodes is one of its habits. So is anything
#: that comes in one period of this many.
_HABIT = 3
#: A change has lasted, or a fault has crept, after this many periods in a row.
_LASTED = 2
#: A statistic that moves by under this share of its smallest change that matters holds still.
_LEANING = 0.25
#: Heavy tails widen a limit by this factor at most, so that a gross fault is always found.
_WIDEST = 3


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
    #: A slow move is a season or growth. Otherwise it may be a fault that creeps.
    may_drift: bool = False
    #: Its faults are faults however often they come, as sentinels and broken labels are.
    is_certain: bool = False
    #: The families of one check have one number, and share one false alarm.
    check: int = 0


@dataclass(frozen=True, eq=False)
class Scores:
    """How one period stands in one family."""

    #: Its score in each statistic, as a multiple of the limit.
    scores: Floats
    expected: Floats
    #: How far each statistic may move before the period is unusual.
    reach: Floats

    @property
    def place(self) -> int:
        """The statistic in which the period stands out most. Rounding keeps ties in order."""
        return int(self.scores.round(4).argmax())

    @property
    def score(self) -> float:
        return float(self.scores.max())

    @property
    def is_unusual(self) -> bool:
        return self.score > 1


@dataclass(frozen=True, eq=False)
class Ruling:
    """How one period stands in all families. The fields of `whole` run over all statistics."""

    whole: Scores
    #: Where each family's statistics begin, and where the last one's end.
    bounds: Places
    #: The families in which the period only carries on a change that the past has accepted.
    carries_on: Mask

    @property
    def scores(self) -> Floats:
        """For each family. Over 1, the period is unusual."""
        return np.maximum.reduceat(self.whole.scores, self.bounds[:-1])

    def of(self, family: int) -> Scores:
        own = slice(*self.bounds[family : family + 2])
        return Scores(self.whole.scores[own], self.whole.expected[own], self.whole.reach[own])


class Learner:
    """For each period in turn, call `judge`, and then `set_aside` for the faults that it held.

    `tests` is how many such searches share one false alarm, as segments do.
    With `trusts_past`, nobody answers for the past periods, so a change that has lasted in them,
    or keeps coming back, is ordinary.
    """

    def __init__(
        self, calendar: Rhythms, families: Sequence[Family], tests: float = 1, *, trusts_past: bool
    ) -> None:
        widths = [family.values.shape[1] for family in families]
        self._calendar, self._trusts_past = calendar, trusts_past
        self._bounds = np.cumsum([0, *widths])
        self._owners = np.repeat(np.arange(len(widths)), widths)

        def of_statistics(field: str) -> Array:
            settings = [getattr(family, field) for family in families]
            return np.concatenate(list(map(np.full, widths, settings)))

        self._least, self._direction = of_statistics("least"), of_statistics("direction")
        self._is_pooled, self._may_drift = of_statistics("is_pooled"), of_statistics("may_drift")
        self._checks = np.array([each.check for each in families])
        searched = tests * np.bincount(self._checks, widths)[of_statistics("check")]
        self._errors = np.sqrt(_STANDARD_ERRORS**2 + 2 * np.log(searched))
        self._is_certain = np.array([each.is_certain for each in families])
        self._has_habits = trusts_past & ~self._is_certain
        self._given = np.hstack([family.values for family in families])
        levelled, chance = map(np.hstack, zip(*map(_across_change, families), strict=True))
        self._is_known = np.isfinite(levelled) & np.isfinite(chance)
        self._chance = np.where(self._is_known, chance, 0)
        self._values = without_rhythms(calendar, np.where(self._is_known, levelled, np.nan))
        self._steps = (calendar.starts - calendar.starts[-1]) / calendar.length

        periods, statistics = self._values.shape
        #: Periods by families.
        self._is_aside = np.zeros((periods, len(families)), dtype=bool)
        self._past_scores = np.zeros((periods, len(families)))
        #: How far each value lay from the mean, the recent level and the trend that foretold it.
        self._misses = np.zeros((3, periods, statistics))
        #: How many periods in a row each statistic has leaned towards a fault.
        self._leaning = np.zeros(statistics, dtype=np.intp)

    def judge(self, period: int) -> Ruling:
        miss, reach = self._distances(period)
        scores = self._towards_fault(miss) / reach
        if self._trusts_past and period >= FEWEST_PERIODS:
            was_unusual = self._by_family(scores) > 1
            scores = self._accepting_what_lasted(period, scores, reach)
            self._is_aside[period] = was_unusual & (self._by_family(scores) <= 1)
        self._past_scores[period] = self._by_family(scores)
        wider = self._allowance_for_tails(period)[self._owners]
        whole = Scores(scores / wider, self._given[period] - miss, reach * wider)
        return Ruling(whole, self._bounds, carries_on=self._is_aside[period].copy())

    def set_aside(self, period: int, families: Mask) -> None:
        """Keep the period out of these families' baselines."""
        self._is_aside[period] |= families
        if period == FEWEST_PERIODS - 1:
            self._start_from_the_oldest()

    def _distances(self, period: int) -> tuple[Floats, Floats]:
        """How far each statistic lies from its expected value, and how far it may."""
        misses, reaches = self._among_the_oldest
        if period < FEWEST_PERIODS:
            return misses[period], reaches[period]
        miss, reach = self._against_earlier(period)
        if period >= len(misses):
            return miss, reach
        # A fault that filled the oldest periods has left no baseline, and must not become one.
        has_no_baseline = self._baseline(period).sum(axis=0) < 2
        is_lost = has_no_baseline & self._is_aside[period - 1, self._owners]
        return np.where(is_lost, misses[period], miss), np.where(is_lost, reaches[period], reach)

    @cached_property
    def _among_the_oldest(self) -> tuple[Floats, Floats]:
        """The distances of the first periods, each held against all of them."""
        context = slice(min(CONTEXT, len(self._values) - 1))
        is_known = self._is_known[context]
        misses = (self._values[context] - _medians(self._values[context], is_known)) * is_known
        spread = 1.48 * _medians(np.abs(misses), is_known)  # That of a normal, from a median.
        error = np.sqrt(np.maximum(spread**2, self._chance[context]))
        units = np.maximum(_MARGIN * self._errors * error, self._least)
        scores = self._by_family(self._towards_fault(misses) / units)
        limit = np.maximum(_ROUGH_MARGIN * np.quantile(scores, 0.5, axis=0, method="lower"), 1)
        return (misses - self._sound_level(misses)) * is_known, units * limit[self._owners]

    def _sound_level(self, misses: Floats) -> Floats:
        """Where a fault fills most of those periods, their median is the fault's own level.

        A fault that only adds, as nulls do, is therefore measured from the first stretch of
        periods if that is lower. A certain one, as a sentinel is, from the lowest stretch of all.
        """
        levels = np.median(sliding_window_view(misses, _STRETCH, axis=0), axis=2)
        lowest = np.where(self._is_certain[self._owners], levels.min(axis=0), levels[0])
        only_adds = (self._direction > 0) & ~self._may_drift
        return np.minimum(lowest, 0) * only_adds

    def _start_from_the_oldest(self) -> None:
        """Each of them is foretold by the others, as if they had come before it."""
        is_sound = self._baseline(FEWEST_PERIODS)
        for period in range(FEWEST_PERIODS):
            others = is_sound.copy()
            others[period] = False
            self._record_misses(period, others)

    def _against_earlier(self, period: int) -> tuple[Floats, Floats]:
        baseline = self._baseline(period)
        # A fault that creeps must not move its own baseline, so its run-up is left out.
        run_up = np.where(self._may_drift | (self._leaning < _LASTED), 0, self._leaning)
        baseline &= np.arange(period)[:, None] < period - run_up
        widening = self._record_misses(period, baseline)
        count = baseline.sum(axis=0)

        past = self._misses[:, :period] * widening[:, None]
        squares = np.einsum("fps,fps,ps->fs", past, past, baseline.astype(float))
        squares[2, self._direction != 0] = np.inf  # Growth is a trend. A fault's way is none.
        best = (squares / _CLEARLY_BETTER ** np.arange(3)[:, None]).argmin(axis=0)
        each = np.arange(len(best))
        misses = self._misses[best, : period + 1, each].T * widening[best, each]
        # A few periods may understate the spread, which Student's t allows for in the same way.
        variance = squares[best, each] * (count + 1) / np.maximum(count - 1, 1) ** 2
        usual_chance = (self._chance[:period] * baseline).sum(axis=0) / np.maximum(count, 1)
        excess = np.maximum(variance - usual_chance, 0)
        pooled = np.add.reduceat(excess, self._bounds[:-1]) / np.diff(self._bounds)
        excess = np.maximum(excess, pooled[self._owners] * self._is_pooled)
        error = np.sqrt(excess + self._chance[period])
        unit = np.maximum(self._errors * error, self._least)

        miss = misses[-1] * (count > 1)
        is_leaning = self._towards_fault(miss) > np.maximum(error, _LEANING * self._least)
        self._leaning = np.where(is_leaning, self._leaning + 1, 0)
        precedent = self._precedent(self._towards_fault(misses[:-1]) / unit, baseline)
        return miss, unit * np.maximum(_MARGIN * precedent, 1)[self._owners]

    def _precedent(self, scores: Floats, baseline: Mask) -> Floats:
        """For each family, the best score of an earlier period that counts as ordinary."""
        period = len(scores)
        counts = baseline | self._calendar.precedents(period)[:period, None]
        best = self._by_family((scores * counts).max(axis=0))
        episodes = _peaks_of_runs(np.where(self._is_aside[:period, self._owners], scores, 0))
        episodes = np.sort(self._by_family(episodes), axis=0)
        rank = np.where(self._has_habits, _HABIT, max(_HABIT + 1, period // _HABIT))
        return np.maximum(best, episodes[-rank, np.arange(len(rank))])

    def _allowance_for_tails(self, period: int) -> Floats:
        """For each family: how much wider its limit must be, going by its check's other columns.

        One column's past is too short to show how heavy its tails are, but a check's columns show
        it together. Each counts with its worst period alone, so a restless one blinds no other.
        """
        wider = np.ones(len(self._checks))
        if period < FEWEST_PERIODS:
            return wider
        scores = self._past_scores[:period]
        worst = np.zeros((period, self._checks.max() + 1))
        np.maximum.at(worst, (scores.argmax(axis=0), self._checks), scores.max(axis=0))
        usual = np.sort(worst, axis=0)[-_HABIT, self._checks]
        return np.where(self._is_certain, wider, np.clip(_MARGIN * usual, 1, _WIDEST))

    def _record_misses(self, period: int, baseline: Mask) -> Floats:
        """Foretell the period in three ways. Returns by how much its distance widens each.

        A level wanders off with the root of time, so misses are recorded as for one step ahead.
        """
        values = self._values[: len(baseline)]
        steps = self._steps[: len(baseline), None]
        away = np.abs(steps - self._steps[period])
        nearest = np.where(baseline, away, np.inf).min(axis=0)
        even = baseline / np.maximum(baseline.sum(axis=0), 1)
        near = baseline * 0.5 ** np.maximum(away - nearest, 0)
        near /= np.maximum(near.sum(axis=0), 1)
        centred = (steps - (even * steps).sum(axis=0)) * even
        slope = (centred * values).sum(axis=0) / np.maximum((centred * steps).sum(axis=0), 1e-9)
        recent = (near * values).sum(axis=0)
        trend = recent + slope * (self._steps[period] - (near * steps).sum(axis=0))
        foretold = np.stack([(even * values).sum(axis=0), recent, trend])

        widening = np.ones_like(foretold)
        widening[1:] = np.sqrt(np.where(np.isfinite(nearest), np.maximum(nearest, 1), 1))
        is_told = self._is_known[period] & baseline.any(axis=0)
        self._misses[:, period] = (self._values[period] - foretold) * is_told / widening
        return widening

    def _accepting_what_lasted(self, period: int, scores: Floats, reach: Floats) -> Floats:
        """After two periods that were set aside, one that is like the latest of them is no news.

        That holds for a change that came as a step. One that crept up must have stopped rising.
        """
        values, is_unusual = self._values, scores > 1
        lasted = self._is_aside[:period][::-1].cumprod(axis=0).sum(axis=0)
        run_up = self._by_family(self._leaning * ~self._may_drift * is_unusual) - lasted
        first = values[period - lasted[self._owners], np.arange(len(self._owners))]
        rise = self._towards_fault(values[period] - first) / self._least
        has_stopped = self._by_family(rise * is_unusual) < _LEANING
        has_lasted = (lasted >= _LASTED) & ((run_up <= _LASTED) | has_stopped)

        step = (values[period] - values[period - 1]) * self._is_known[period]
        against_latest = self._towards_fault(step) / reach
        return np.where(has_lasted[self._owners], np.minimum(scores, against_latest), scores)

    def _baseline(self, period: int) -> Mask:
        return self._is_known[:period] & ~self._is_aside[:period, self._owners]

    def _towards_fault(self, misses: Floats) -> Floats:
        return np.maximum(np.where(self._direction, misses * self._direction, np.abs(misses)), 0)

    def _by_family(self, scores: np.ndarray) -> Floats:
        return np.maximum.reduceat(scores, self._bounds[:-1], axis=-1)


def next_limit(values: Sequence[float] | Floats, least: float, share: float = 1) -> float:
    """`limit_after`, for a fixed limit. That cannot follow a season, so order must not count."""
    return limit_after(np.random.default_rng(0).permutation(np.sort(values)), least, share)


def limit_after(values: Floats, least: float, share: float) -> float:
    """The largest value that would not be unusual after these, or a `share` of the way to it."""
    padded = np.resize(values, max(len(values), FEWEST_PERIODS))
    family = Family(np.append(padded, np.median(padded))[:, None], 0.0, least, 1, may_drift=True)
    learner = Learner(Rhythms.of_sequence(len(padded)), [family], trusts_past=True)
    for period in range(len(family.values)):
        ruling = learner.judge(period)
        learner.set_aside(period, ruling.scores > _WIDEST)
    return float(ruling.whole.expected[0] + share * ruling.whole.reach[0])


def without_rhythms(calendar: Rhythms, values: Floats) -> Floats:
    """Take out the weekday, the hour or the day of the month, where they clearly foretell the past.

    A holiday week must not hide the weekends. So an odd period has little say in what its peers
    expect, and errors are not squared. NaN becomes 0.
    """
    is_past = np.isfinite(values).astype(float)
    is_past[-1] = 0
    values = np.nan_to_num(values, posinf=0, neginf=0)
    level = (values * is_past).sum(axis=0) / np.maximum(is_past.sum(axis=0), 1)
    left = values - level

    def less_peers(peers: Mask, weights: Floats) -> Floats:
        return left - peers @ (left * weights) / np.maximum(peers @ weights, 1e-9)

    for peers in calendar.rhythms:
        errors = np.abs(less_peers(peers, is_past)) * is_past
        oddness = errors / np.maximum(errors.mean(axis=0), 1e-9)
        rest = less_peers(peers, is_past / (1 + oddness**2))
        before, after = ((np.abs(each) * is_past).sum(axis=0) for each in (left, rest))
        left = np.where(after**2 < _CLEARLY_BETTER * before**2, rest, left)
    return left + level


def of_shares(counts: Array, rows: Array, least: float, **more: Any) -> Family:
    """Shares, as the arcsine of their root. On that scale chance is alike for any share."""
    rows = np.where(rows > 0, rows, np.nan).reshape(len(counts), -1)
    shares = counts.reshape(len(counts), -1) / rows
    return Family(np.arcsin(np.sqrt(shares.clip(0, 1))), 0.25 / rows, least, **more)


def as_share(angle: Floats | float) -> Floats:
    return np.sin(np.clip(angle, 0, np.pi / 2)) ** 2


def _medians(values: Floats, is_known: Mask) -> Floats:
    """Of each statistic's known values, or 0 where it has none. Of two in the middle, the lower."""
    ordered = np.sort(np.where(is_known, values, np.inf), axis=0)
    count = is_known.sum(axis=0)
    return np.where(count > 0, ordered[(count - 1) // 2, np.arange(len(count))], 0)


def _peaks_of_runs(scores: Floats) -> Floats:
    """A fault that lasts is one episode. Its first period takes its best score, and the rest 0."""
    peaks = np.where(scores > 1, scores, 0)
    for period in np.flatnonzero(peaks[1:].any(axis=1))[::-1]:
        goes_on = (peaks[period] > 0) & (peaks[period + 1] > 0)
        peaks[period, goes_on] = peaks[period : period + 2, goes_on].max(axis=0)
        peaks[period + 1, goes_on] = 0
    return peaks


def _across_change(family: Family) -> tuple[Floats, Floats]:
    """Its values and their chance. Those before a lasting change are moved to the level after it.

    The change may have come in the middle of its first period, so that one sets the level only
    while there is no other.
    """
    values, since = family.values, family.since
    chance = np.broadcast_to(family.chance, values.shape).astype(float)
    if since == 0:
        return values, chance
    first = min(since + 1, len(values) - 2)
    after = slice(first, min(first + _STRETCH, len(values) - 1))
    old, new = values[:since], values[after]
    old_level, new_level = (_medians(each, np.isfinite(each)) for each in (old, new))
    moved = old + np.where(np.isfinite(new).any(axis=0), new_level - old_level, np.nan)
    # So few periods give only a rough level.
    chance[after.stop :] += _medians(chance[after], np.isfinite(new)) / len(new)
    return np.vstack([moved, np.full_like(values[since:first], np.nan), values[first:]]), chance
