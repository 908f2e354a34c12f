"""The limits on a whole batch that its past periods teach, and what the report shows of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import ndtr

from shiftguard._checks.learner import Floats, as_share, next_limit, of_shares
from shiftguard._checks.run import Judged
from shiftguard._checks.scene import Scene
from shiftguard._checks.signs import nulls, volume
from shiftguard._checks.signs.categories import new_rows
from shiftguard._checks.signs.distribution import SHIFTED, cells_of
from shiftguard._checks.terms import in_blocks, terms_of
from shiftguard._core.durations import DAY
from shiftguard._core.linear import gram_of, solve_ridge
from shiftguard._core.results.evidence import PastValues
from shiftguard._core.results.faults import Ordinary

#: However large a shift is, it is no fault. The checks and the support say what blocks.
NO_LIMITS_ON_WEIGHTS = {"max_residual_auc": 1.0, "min_effective_rows": 0.0}
#: Keeps the covariance of terms that repeat each other invertible.
_PENALTY = 0.1
#: A column is seasonal if its periods differ by this many times the variance of chance.
_SEASONAL = 3


def limits_on_faults(scene: Scene, found: list[Judged], period: int, least_rise: float) -> Ordinary:
    """What the learner allowed one judged period: its fewest rows, and its most nulls."""
    assert scene.past is not None
    limits: dict[str, float] = {}
    by_column: dict[str, float] = {}
    failed = {(x.measure, x.column) for x in found[period].marks if x.is_fault}
    for watch, standing in found[period].standings.items():
        assert watch.family is not None
        if watch.describe is volume.describe:
            room = standing.expected[0] - standing.reach[0] - watch.family.values[period, 0]
            room = room if standing.is_unusual else min(room, 0)
            limits["min_rows"] = int(volume.sizes(scene)[period] * np.exp(room))
        elif watch.describe is nulls.describe_rise and watch.feature is not None:
            name = watch.feature.name
            most = as_share(standing.expected[0] + standing.reach[0])
            if ("null_rise", name) not in failed:  # A shift may have excused more.
                most = max(most, np.isnan(scene.values_in(watch.feature, period)).mean())
            rise = float(most) - nulls.reference_share(scene, watch.feature)
            by_column[name] = max(by_column.get(name, least_rise), rise)
    broken = Counter(x.column for each in found[:period] for x in each.marks if x.is_certain)
    return Ordinary(
        periods=len(scene.past.periods),
        every=scene.past.periods.every,
        limits=limits,
        column_limits={name: {"null_rise": rounded_up(x)} for name, x in by_column.items()},
        calendar=tuple(name for name, pace in scene.past.slow.items() if pace == "calendar"),
        broken_periods=dict(broken),
        starts=tuple(map(scene.shown_time, scene.past.periods.starts)),
    )


def limits_on_drift(
    scene: Scene, auc: float, learned: Mapping[str, float], defaults: Mapping[str, float]
) -> tuple[dict[str, float], tuple[PastValues, ...]]:
    """With the past that the report draws. `learned` holds what the steps on labels found."""
    aucs = _past_aucs(scene)
    sizes = volume.sizes(scene)
    limits = {"max_auc": drift_limit(aucs, defaults["max_auc"]), **NO_LIMITS_ON_WEIGHTS}
    limits |= {name: min(max(limit, defaults[name]), 1.0) for name, limit in learned.items()}
    return limits, (
        PastValues("auc", None, tuple(aucs.round(4).tolist()), auc, "the AUC"),
        PastValues("rows", None, tuple(sizes[:-1].round(4).tolist()), scene.batch_rows, "rows"),
    )


def drift_limit(values: Iterable[float], least: float) -> float:
    """Passing such a limit only reweights or updates, so it stays closer to the past."""
    seen = list(values)
    return max(rounded_up(min(next_limit(seen, 1e-3, SHIFTED), 1.0)), least) if seen else least


def rounded_up(value: float) -> float:
    return math.ceil(round(1000 * value, 6)) / 1000


@np.errstate(all="ignore")
def restless_columns(scene: Scene) -> tuple[str, ...]:
    """Those that bring rows which the reference lacks as a matter of course.

    They follow a season, gain new values in most periods, or have one value a day.
    """
    assert scene.past is not None and scene.times is not None
    _, firsts, days = np.unique(scene.times // DAY, return_index=True, return_inverse=True)
    has_days = scene.past.calendar.are_timestamps and 2 * len(firsts) <= len(days)
    names = []
    for each in scene.having("feature"):
        shares = of_shares(cells_of(scene, each)[1][:-1], each.present[:-1], 0)
        spread = np.ma.masked_invalid(shares.values).var(axis=0).mean()
        is_seasonal = spread > _SEASONAL * np.ma.masked_invalid(shares.chance).mean()
        is_renewed = each.column.is_category and np.median(new_rows(each)[1:-1, 0]) > 0
        is_daily = np.array_equal(each.values, each.values[firsts][days], equal_nan=True)
        varied_before = np.count_nonzero(each.column.reference_counts) > 1
        if is_seasonal or is_renewed or (has_days and is_daily and varied_before):
            names.append(each.name)
    return tuple(dict.fromkeys(names))


def _past_aucs(scene: Scene) -> Floats:
    """About how well a classifier would tell each past period from the others: a linear one's."""
    features = [each for each in scene.having("feature") if not each.since]
    periods, sizes = scene.slices[:-1], scene.rows[:-1]
    others = _longer_sides(sizes)
    squared = np.zeros(len(periods))
    for block in in_blocks(features):
        is_null = np.isnan([each.values for each in block])
        terms = np.vstack([*map(terms_of, block), is_null[is_null.any(axis=1)]])
        terms = terms[:, : periods[-1].stop]
        terms -= terms.mean(axis=1, keepdims=True)
        terms /= np.maximum(terms.std(axis=1, keepdims=True), 0.05)
        sums = np.array([terms[:, rows].sum(axis=1) for rows in periods], dtype=float)
        means = sums / sizes[:, None]
        within = (gram_of(terms) - means.T @ sums) / sizes.sum()
        gaps = means - _longer_sides(sums) / others[:, None]
        solved = solve_ridge(within, np.hstack([gaps.T, within]), _PENALTY)
        by_chance = np.trace(solved[:, len(gaps) :]) * (1 / sizes + 1 / others)
        squared += (solved[:, : len(gaps)].T * gaps).sum(axis=1) - by_chance
    return ndtr(np.sqrt(np.maximum(squared, 0) / 2))


def _longer_sides(per_period: Floats) -> Floats:
    """For each period, the sum over the periods before it, or after it if they are more.

    A batch lies beyond the end of its reference. Held against one side only, so does each period.
    """
    before = per_period.cumsum(axis=0) - per_period
    early = len(per_period) // 2
    before[:early] = per_period.sum(axis=0) - before[:early] - per_period[:early]
    return before
