"""The limits on a whole batch that its past periods teach, and what the report shows of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import ndtr

from shiftguard._checks.categories import renewing_columns
from shiftguard._checks.distribution import seasonal_columns
from shiftguard._checks.extremes import tail_findings
from shiftguard._checks.nulls import null_limits
from shiftguard._checks.search.learner import Floats
from shiftguard._checks.search.scene import Scene
from shiftguard._checks.search.terms import BLOCK, terms_of
from shiftguard._checks.volume import volume
from shiftguard._core.durations import DAY
from shiftguard._core.linear import gram_of, solve_ridge
from shiftguard._core.results.evidence import PastValues
from shiftguard._core.results.faults import FEWEST_PERIODS, Ordinary

NO_LIMITS_ON_WEIGHTS = {"max_residual_auc": 1.0, "min_effective_rows": 0.0}
#: Keeps the covariance of terms that repeat each other invertible.
_PENALTY = 0.1


def learn_ordinary(
    scene: Scene, auc: float, learned: Mapping[str, float], defaults: Mapping[str, float]
) -> Ordinary | None:
    """`auc` is the batch's, and `learned` holds the limits that the steps on labels found."""
    periods, past, rows = scene.timing.periods, scene.past, volume(scene)
    if periods is None:
        return None
    if past is None or rows is None:
        return Ordinary(len(periods) if len(periods) < FEWEST_PERIODS else 0, periods.every)
    aucs = _past_aucs(scene)
    # However large a shift is, it is no fault. The checks and the support say what blocks.
    limits = {"max_auc": just_above(aucs, defaults["max_auc"]), **NO_LIMITS_ON_WEIGHTS}
    limits["min_rows"] = int(rows.expected / rows.factor)
    limits |= {name: min(max(limit, defaults[name]), 1.0) for name, limit in learned.items()}
    broken: Counter[str] = Counter()
    for feature, finding in tail_findings(scene).items():
        broken[feature.name] = max(broken[feature.name], int(finding.broken.sum()))
    seasonal = [*seasonal_columns(scene), *renewing_columns(scene), *_daily_columns(scene)]
    return Ordinary(
        periods=len(past.periods),
        every=periods.every,
        limits=limits,
        column_limits={
            name: {"null_rise": rounded_up(min(max(limit, defaults["max_null_rise"]), 1))}
            for name, limit in null_limits(scene).items()
        },
        past=(
            PastValues("auc", None, tuple(aucs.round(4).tolist()), auc),
            PastValues("rows", None, tuple(rows.sizes[:-1].round(4).tolist()), scene.batch_rows),
        ),
        calendar=tuple(name for name, pace in past.slow.items() if pace == "calendar"),
        broken_periods=dict(+broken),
        starts=tuple(map(scene.shown_time, past.periods.starts)),
        seasonal=tuple(dict.fromkeys(seasonal)),
    )


def just_above(values: Iterable[float], least: float) -> float:
    """For limits on drift. Passing one only reweights or updates, so it stays close to the past."""
    ordered = np.sort(list(values))
    if len(ordered) == 0:
        return least
    usual = ordered[: max(len(ordered) - math.ceil(len(ordered) / 8), 1)]
    ordinary = ordered[ordered <= usual[-1] + 4 * usual.std()]
    return max(rounded_up(min(ordinary.max() + ordinary.std(), 1.0)), least)


def rounded_up(value: float) -> float:
    return math.ceil(round(1000 * value, 6)) / 1000


def _daily_columns(scene: Scene) -> list[str]:
    """Those with one value a day, such as a holiday. Any day may bring a new combination."""
    if scene.times is None or scene.past is None or not scene.past.calendar.are_timestamps:
        return []
    _, firsts, days = np.unique(scene.times // DAY, return_index=True, return_inverse=True)
    if 2 * len(firsts) > len(days):
        return []
    return [
        each.name
        for each in scene.having("feature")
        if np.array_equal(each.values, each.values[firsts][days], equal_nan=True)
        and each.counts[:-1].any(axis=0).sum() > 1
    ]


def _past_aucs(scene: Scene) -> Floats:
    """About how well a classifier would tell each past period from the others: a linear one's."""
    features = [each for each in scene.having("feature") if each.counts.size and not each.since]
    periods, sizes = scene.slices[:-1], scene.rows[:-1]
    others, squared = _longer_sides(sizes), np.zeros(len(periods))
    for start in range(0, len(features), BLOCK):
        block = features[start : start + BLOCK]
        nulls = [rows[None] for each in block if (rows := np.isnan(each.values)).any()]
        terms = np.vstack([*map(terms_of, block), *nulls])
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
