"""Give a mark that became a reason its chart and a few of its rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftguard._checks.scene import Scene
from shiftguard._core.results.evidence import Evidence, Profile
from shiftguard._core.results.faults import Mark
from shiftguard._shift.profiles import profile_of
from shiftguard._table.examples import example_rows
from shiftguard._table.selectors import select


def with_evidence(mark: Mark, scene: Scene, samples: tuple[pd.DataFrame, pd.DataFrame]) -> Mark:
    evidence, batch = mark.evidence or Evidence(), samples[1]
    if evidence.past is not None:
        evidence = replace(
            evidence, past=replace(evidence.past, measure=mark.measure, column=mark.column)
        )
    if mark.column not in batch or mark.column == scene.options.time:
        return replace(mark, evidence=evidence)
    named = [mark.column, mark.partner, *(each.column for each in mark.rows or ())]
    shown = [*named, scene.options.key, scene.options.time, *scene.changes]
    rows = np.flatnonzero(select([mark.rows or ()], batch))
    examples = example_rows(batch, rows, [name for name in shown if name in batch])
    profile = _profile(mark, scene, samples)
    return replace(mark, evidence=replace(evidence, profile=profile, examples=examples))


def _profile(
    mark: Mark, scene: Scene, samples: tuple[pd.DataFrame, pd.DataFrame]
) -> Profile | None:
    features = [
        each for each in scene.features if each.name == mark.column and len(each.column.distinct)
    ]
    # Of a column with parts, the words name the one at fault.
    feature = next(
        (x for x in features if mark.description.startswith(f"in {x.part}" if x.part else "")), None
    )
    if feature is None or feature.role == "presence" or mark.measure in ("relation", "new_link"):
        return None
    table, faulty = scene.table, None
    if mark.rows and [each.column for each in mark.rows] == [mark.column]:
        (condition,) = mark.rows
        rows = np.concatenate([select([mark.rows], side) for side in samples])[table.positions]
        label = ", ".join(x if isinstance(x, str) else f"{x:g}" for x in condition.values[:3])
        words = {"<": "under {}", ">": "over {}", "more decimals": "more decimals", "null": "null"}
        faulty = words.get(condition.test, "{}").format(label), rows
    is_counted = np.isin(feature.sample, feature.column.distinct) | np.isnan(feature.sample)
    masses = [(side & is_counted)[is_counted] for side in (~table.is_incoming, table.is_incoming)]
    faulty = faulty and (faulty[0], faulty[1][is_counted])
    return profile_of(feature.column, feature.sample[is_counted], masses, faulty)
