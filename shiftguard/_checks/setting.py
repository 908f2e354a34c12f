"""Lay both tables out as the scene that the checks are given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._checks.feature import Feature, Role
from shiftguard._checks.scene import Scene
from shiftguard._core.options import Options
from shiftguard._table.columns.prepare import Prepared
from shiftguard._table.columns.row_clusters import hash_groups
from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.kinds.category import Category
from shiftguard._table.kinds.column import counted_column
from shiftguard._table.kinds.nulls import Nulls
from shiftguard._table.kinds.number import Number
from shiftguard._table.time.past import Places
from shiftguard._table.time.timing import Past, Timing
from shiftguard._table.values.cells import read_as_text, read_cells
from shiftguard._table.values.hashing import hash_rows, mix

Samples = tuple[pd.DataFrame, pd.DataFrame]

#: The scene holds this many rows of the batch, and of a reference that has no periods.
_ROWS = 2000
#: A lasting change may have begun in the middle of its period. This last share of that period's
#: rows shows the new level.
_LATEST = 1 / 3


def lay_out(
    samples: Samples,
    prepared: Prepared,
    timing: Timing,
    options: Options,
    *,
    has_continuous_target: bool,
    judges_all: bool = False,
    **settings: Any,
) -> Scene:
    """`settings` are the scene's other fields."""
    past = timing.past
    reference_rows = len(samples[0])
    judged_sides = samples if judges_all else samples[1:]
    labels = [
        x
        for x in options.label_columns
        if x in samples[1] and any(side[x].notna().any() for side in judged_sides)
    ]
    columns = list(_columns(samples, prepared, labels, options, has_continuous_target))
    all_rows = np.arange(reference_rows + len(samples[1]))
    # Rows are drawn by their contents, so that their order never matters.
    plain = [values[place] for _, kind, values in columns for place, _, _ in kind.parts()[:1]]
    keys = mix(hash_rows(plain, options.seed)) if plain else all_rows
    before, batch = (_drawn(keys, side) for side in np.split(all_rows, [reference_rows]))

    places: Places | None = before
    periods = np.zeros(len(before), np.intp)
    times = None
    if past is not None:
        past = past if judges_all else _after_lasting_change(past, timing)
        periods, places = past.period_of_row, past.positions
        times = np.append(past.times, timing.batch[batch - reference_rows])
    periods = np.append(periods, np.full(len(batch), periods[-1] + 1))

    features = []
    binned = {each.name: each for each in prepared.table.columns} if prepared.table else {}
    for name, kind, sampled in columns:
        drawn = kind.read(past.rows[name]) if past and places is None else None
        role = _role(name, kind, timing, options)
        since = timing.first_period(name)
        for place, part, part_kind in kind.parts():
            sample, column = sampled[place], binned.get(name)
            values = np.append(sample[places] if drawn is None else drawn[place], sample[batch])
            if column is None or column.kind is not part_kind:
                column = counted_column(name, part_kind, *np.split(sample, [reference_rows]))
            features.append(Feature(column, sample, values, periods, role, part, since))

    groups = None
    if options.group is not None and all(options.group in side for side in samples):
        older = past.rows if past else samples[0].iloc[before]
        sides = older, samples[1].iloc[batch - reference_rows]
        groups = np.concatenate([hash_groups(side[options.group]) for side in sides])
    judged = {int(periods[-1]): all_rows[reference_rows:]}
    if past is not None and judges_all:
        of_row = past.periods.of(timing.reference)
        judged |= {period: np.flatnonzero(of_row == period) for period in range(len(past.periods))}
    return Scene(
        features, periods, times, groups, judged, reference_rows, timing, options, **settings
    )


def _drawn(keys: Any, rows: Places) -> Places:
    if len(rows) > _ROWS:
        rows = rows[keys[rows] <= np.partition(keys[rows], _ROWS - 1)[_ROWS - 1]]
    return rows[np.argsort(keys[rows], kind="stable")[:_ROWS]]


def _after_lasting_change(past: Past, timing: Timing) -> Past:
    """While only one past period has such a change, just its latest rows stand for it."""
    last = len(past.periods) - 1
    if last not in map(timing.first_period, timing.since):
        return past
    is_last = past.period_of_row == last
    kept = ~is_last | (past.times >= np.quantile(past.times[is_last], 1 - _LATEST))
    return replace(
        past,
        rows=past.rows[kept],
        period_of_row=past.period_of_row[kept],
        times=past.times[kept],
        positions=None if past.positions is None else past.positions[kept],
    )


def _columns(
    samples: Samples,
    prepared: Prepared,
    labels: list[str],
    options: Options,
    has_continuous_target: bool,
) -> Iterator[tuple[str, Kind, list[Values]]]:
    """Each column's kind, and its features on both samples."""
    kinds: dict[str, Kind] = {}
    for each in prepared.aligned:
        # Both sides were rounded alike for the classifier, but extra decimals are a sign.
        is_rounded = isinstance(each.kind, Number) and each.kind.decimals is not None
        if each.withheld or is_rounded:
            kinds[each.name] = each.withheld or each.kind  # type: ignore[assignment]
        elif each.kind is not None:
            yield each.name, each.kind, each.features
    chances = (options.proba or {}).values()
    for name in labels:
        is_continuous = has_continuous_target or name in chances
        kinds[name] = _label_kind(samples[0][name], samples[1][name], is_continuous)
    for name, kind in kinds.items():
        kind = replace(kind, decimals=None) if isinstance(kind, Number) else kind
        sides = zip(*(kind.read(side[name]) for side in samples), strict=True)
        yield name, kind, [np.concatenate(pair) for pair in sides]


def _label_kind(reference: pd.Series, incoming: pd.Series, is_continuous: bool) -> Kind:
    cells = read_cells(reference), read_cells(incoming)
    holds = {side.holds for side in cells}
    if holds <= {"number", "boolean", "empty"} and (is_continuous or "boolean" in holds):
        return Number.fit(cells)
    sides = read_as_text(reference), read_as_text(incoming)
    return Category.fit(sides, is_numeric=holds <= {"number", "empty"})


def _role(name: str, kind: Kind, timing: Timing, options: Options) -> Role:
    if name in options.label_columns:
        return "target" if name == options.target else "output"
    if isinstance(kind, Nulls):
        return "presence"
    return timing.past.slow.get(name, "feature") if timing.past else "feature"
