"""A column that is null more often than it was, or that has started to be filled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.followers import others_follow
from shiftguard._checks.search.learner import Finding, as_share, of_shares
from shiftguard._checks.search.scene import Feature, Scene, history, kept_periods, once
from shiftguard._checks.search.slices import slice_holding
from shiftguard._core.phrases import percent
from shiftguard._core.results.faults import Mark, null_marks

#: The least change, on the scale of `of_shares`: from none to 4%, or from 50% to 69%.
_LEAST_CHANGE = 0.2


@once
def _findings(scene: Scene) -> dict[Feature, Finding]:
    return scene.search(
        {
            each: of_shares(
                _nulls(scene, each)[:, None], scene.rows, _LEAST_CHANGE, since=each.since
            )
            for each in scene.features
            if each.role != "target" and scene.past is not None
        }
    )


def null_limits(scene: Scene) -> dict[str, float]:
    """For each column, the largest ordinary rise over the reference's share of nulls."""
    limits: dict[str, float] = {}
    for feature, finding in _findings(scene).items():
        largest = float(as_share(finding.expected[0] + finding.reach[0]))
        if feature not in _faults(scene):
            largest = max(largest, np.isnan(scene.in_batch(feature)).mean())
        rise = largest - _reference_nulls(feature)
        limits[feature.name] = max(limits.get(feature.name, 0), rise)
    return limits


@once
def _faults(scene: Scene) -> dict[Feature, Finding]:
    """A shift may bring more of the rows in which a column is always null. That is no fault."""
    return {
        feature: finding
        for feature, finding in _findings(scene).items()
        if finding.is_unusual
        and not others_follow(
            scene, feature, np.isnan(feature.values), kept_periods(feature, finding)
        )
    }


def rises(scene: Scene) -> Iterator[Mark]:
    learned = list(_changes(scene, has_risen=True))
    yield from learned
    named = {mark.column for mark in learned}
    yield from (x for x in null_marks(list(scene.changes.values())) if x.column not in named)


def _changes(scene: Scene, *, has_risen: bool) -> Iterator[Mark]:
    for feature, finding in _faults(scene).items():
        shares, usual = _nulls(scene, feature) / scene.rows, float(as_share(finding.expected[0]))
        if (shares[-1] > usual) != has_risen:
            continue
        is_null = np.isnan(scene.in_batch(feature))
        where = slice_holding(scene, is_null, feature.name) if has_risen else None
        words = (
            f"it is null in {percent(is_null.mean())} of rows{where.words if where else ''}, "
            f"against a usual {percent(round(usual, 3))}"
        )
        yield feature.mark(
            abs(is_null.mean() - _reference_nulls(feature)),
            words,
            is_fault=True,
            rows=feature.where("null") if has_risen else None,
            evidence=history("rows that are null", shares),
        )


def _nulls(scene: Scene, feature: Feature) -> np.ndarray:
    return np.bincount(scene.periods, np.isnan(feature.values))


def _reference_nulls(feature: Feature) -> float:
    return float(1 - feature.column.reference_counts.sum() / feature.reference_rows)


RISE = Check(
    "null_rise",
    "it is null in more rows than it was",
    rises,
    "Find out why the column is no longer filled, then run the check again.",
)
FALL = Check(
    "null_fall", "it is filled in rows where it was null", lambda x: _changes(x, has_risen=False)
)
