"""A column whose values are spread as in no past period: a shift, or a fault if it moved alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.followers import others_follow
from shiftguard._checks.search.learner import Finding, Floats, as_share, of_shares
from shiftguard._checks.search.scene import Feature, Scene, history, kept_periods, once
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.verdict import Action
from shiftguard._table.time.past import Places

#: The least change that is a shift, on the scale of `of_shares`: from 50% to 58%.
_LEAST_SHIFT = 0.08
#: Whether others follow is a less sure sign. So a fault moves this share of the rows, and lies
#: this many times as far out as a shift must.
_LEAST_FAULT, _SURE = 0.2, 1.5
#: A shift stops nothing, so it needs less of a score than a fault does: a little more than any past
#: period's, if the column's own test is significant. Still less can explain a weaker relation.
_SHIFTED, _SIGNIFICANT, _MOVED = 0.75, 0.001, 0.5
#: Numbers are cut at these quantiles. Categories keep this many of their commonest values.
_CUTS = np.array([0.03, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.97])
_CATEGORIES = 12
#: A column is seasonal if its periods differ by this many times the variance of chance.
_SEASONAL = 3


@once
def shares_findings(scene: Scene) -> dict[Feature, Finding]:
    return scene.search(
        {
            each: of_shares(
                _cell_counts(each),
                each.present,
                _LEAST_SHIFT,
                since=each.since,
                is_pooled=not each.is_discrete,
            )
            for each in (scene.having("feature", "target") if scene.past else ())
            if each.counts.size
        }
    )


def seasonal_columns(scene: Scene) -> tuple[str, ...]:
    found = shares_findings(scene).items()
    return tuple(
        dict.fromkeys(
            x.name for x, each in found if each.dispersion > _SEASONAL and x.role == "feature"
        )
    )


def is_followed(scene: Scene, feature: Feature) -> bool | None:
    """Whether the other columns moved with this one's shares."""
    if not feature.counts.size:
        return None
    shares = _cell_counts(feature) / np.maximum(feature.present, 1)[:, None]
    finding, levels = shares_findings(scene).get(feature), _levels(feature)
    change = shares[-1] - (shares[0] if finding is None else as_share(finding.expected))
    by_level = np.zeros(feature.counts.shape[1])
    by_level[levels] = change
    if not feature.is_discrete:
        by_level = by_level[::-1].cumsum()[::-1]
    sign = np.append(by_level, np.nan)[feature.levels[1]]
    return others_follow(scene, feature, sign, kept_periods(feature, finding) if finding else None)


def has_shifted(scene: Scene, feature: Feature | None) -> bool:
    """Whether it is spread as in no past period, and the others moved with it."""
    finding = shares_findings(scene).get(feature) if feature else None
    return bool(feature and finding and finding.is_unusual and is_followed(scene, feature))


def may_have_shifted(scene: Scene, feature: Feature | None) -> bool:
    """Whether it has moved somewhat, and the others did not clearly stay behind."""
    finding = shares_findings(scene).get(feature) if feature else None
    has_moved = finding is not None and finding.score > _MOVED
    return bool(feature and has_moved and is_followed(scene, feature) is not False)


def shifts(scene: Scene) -> Iterator[Mark]:
    found = sorted(shares_findings(scene).items(), key=lambda each: -round(each[1].score, 3))
    for feature, finding in found:
        change = scene.changes.get(feature.name)
        is_significant = change is not None and change.p_value < _SIGNIFICANT
        if finding.is_unusual or (is_significant and finding.score > _SHIFTED):
            yield _mark(feature, finding, "")


def lone_moves(scene: Scene) -> Iterator[Mark]:
    found = sorted(shares_findings(scene).items(), key=lambda each: -round(each[1].score, 3))
    for feature, finding in found:
        # A column that jumped before will jump again.
        if finding.score > _SURE and feature.role == "feature" and not finding.broken.any():
            mark = _mark(feature, finding, ", and the columns that go with it did not move")
            is_large = mark.value * feature.present[-1] > _LEAST_FAULT * scene.rows[-1]
            if is_large and is_followed(scene, feature) is False:
                yield mark


def _mark(feature: Feature, finding: Finding, more: str) -> Mark:
    shares = _cell_counts(feature)[:, finding.place] / np.maximum(feature.present, 1)
    usual = float(as_share(finding.expected[finding.place]))
    value = quoted(feature.show(feature.levels[0][_levels(feature)[finding.place]]))
    if not feature.is_discrete and shares[-1] < usual:
        shares, usual, value = 1 - shares, 1 - usual, f"over {value}"
    elif not feature.is_discrete:
        value = f"at most {value}"
    words = (
        f"it is {value} in {percent(shares[-1])} of rows, against a usual {percent(usual)}{more}"
    )
    evidence = history(f"rows in which it is {value}", shares)
    return feature.mark(abs(shares[-1] - usual), words, is_fault=True, evidence=evidence)


def _levels(feature: Feature) -> Places:
    if feature.is_discrete:
        return np.argsort(-feature.counts.sum(axis=0), kind="stable")[:_CATEGORIES]
    below = feature.counts.sum(axis=0).cumsum()
    return np.unique(np.searchsorted(below, _CUTS * below[-1]).clip(max=len(below) - 2))


def _cell_counts(feature: Feature) -> Floats:
    """Periods by cells: the rows that hold each category, or that lie at or below each cut."""
    counts = feature.counts if feature.is_discrete else feature.counts.cumsum(axis=1)
    return counts[:, _levels(feature)]


MOVED_ALONE = Check(
    "moved_alone",
    "it changed, and the columns that go with it did not",
    lone_moves,
    is_indirect=True,
)
SHIFT = Check("shift", "its values are spread as in no past period", shifts, action=Action.REWEIGHT)
