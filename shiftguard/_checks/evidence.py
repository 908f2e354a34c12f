"""Give a mark that became a reason its chart, its past and a few of its rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftguard._checks.feature import Feature
from shiftguard._checks.scene import Scene
from shiftguard._checks.watch import past_values
from shiftguard._core.results.evidence import Evidence, Profile
from shiftguard._core.results.faults import Mark
from shiftguard._shift.explaining.profiles import profile_of
from shiftguard._table.columns.selectors import select
from shiftguard._table.values.examples import example_rows

Samples = tuple[pd.DataFrame, pd.DataFrame]

#: These faults leave each column's own values as they were.
_UNCHARTED = ("relation", "new_link", "label_leak")
_BAR_LABELS = {"<": "under {}", ">": "over {}", "more decimals": "more decimals", "null": "null"}


def with_evidence(mark: Mark, scene: Scene, samples: Samples) -> Mark:
    past = mark.evidence.past if mark.evidence else None
    batch = samples[1]
    feature, profile = _feature_of(mark, scene), None
    if feature is not None and mark.measure not in _UNCHARTED:
        profile = _profile(mark, feature, scene, samples)
        if not past and scene.past and feature.column.kind.is_number:
            past = past_values("its median", feature.quantiles([0.5])[:, 0], are_shares=False)
    if past:
        past = replace(past, measure=mark.measure, column=mark.column)
    # Where rows are missing, those that are there show nothing.
    if (
        mark.column not in batch
        or mark.column == scene.options.time
        or mark.measure == "missing_slice"
    ):
        return replace(mark, evidence=Evidence(profile, past))
    named = [mark.column, mark.partner, *(each.column for each in mark.rows or ())]
    shown = [*named, scene.options.key, scene.options.time, *(each.name for each in scene.features)]
    rows = np.flatnonzero(select([mark.rows or ()], batch))
    found = example_rows(batch, rows, [name for name in shown if name and name in batch])
    return replace(mark, evidence=Evidence(profile, past, found))


def _feature_of(mark: Mark, scene: Scene) -> Feature | None:
    """Of a column with parts, the mark's words name the one at fault."""
    for each in scene.having("feature", "target", "output", "slow", "calendar"):
        if each.name == mark.column and (not each.part or each.part in mark.description):
            return each
    return None


def _profile(mark: Mark, feature: Feature, scene: Scene, samples: Samples) -> Profile:
    faulty = None
    is_incoming = np.arange(len(feature.sample)) >= scene.reference_rows
    # After a lasting change, the older rows hold values that the column no longer has.
    is_before = ~is_incoming
    is_before[: scene.reference_rows] = scene.timing.recent_rows().get(mark.column, True)
    if mark.rows and [each.column for each in mark.rows] == [mark.column]:
        (condition,) = mark.rows
        rows = np.concatenate([select([mark.rows], side) for side in samples])
        values = ", ".join(x if isinstance(x, str) else f"{x:g}" for x in condition.values[:3])
        faulty = _BAR_LABELS.get(condition.test, "{}").format(values), rows
    return profile_of(feature.column, feature.sample, [is_before, is_incoming], faulty)
