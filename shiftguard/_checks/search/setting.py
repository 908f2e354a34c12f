"""Lay both tables out as the scene that the checks are given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd

from shiftguard._checks.search.learner import Floats
from shiftguard._checks.search.scene import Feature, Role
from shiftguard._core.options import Options
from shiftguard._table.columns.prepare import Prepared
from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.kinds.category import Category
from shiftguard._table.kinds.column import counted_column
from shiftguard._table.kinds.number import Number
from shiftguard._table.kinds.presence import Presence
from shiftguard._table.time.past import Places
from shiftguard._table.time.timing import Timing
from shiftguard._table.values.cells import read_as_text, read_cells

#: The scene holds this many rows of the batch, and of a reference that has no periods.
_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Layout:
    features: list[Feature]
    periods: Places
    times: Floats | None


def lay_out(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    prepared: Prepared,
    timing: Timing,
    options: Options,
    *,
    has_continuous_target: bool,
) -> Layout:
    table, past = prepared.table, timing.past
    assert table is not None
    # The table's rows are in a random order, so its first rows are a sample.
    before, batch = (
        np.flatnonzero(side)[:_ROWS] for side in (~table.is_incoming, table.is_incoming)
    )
    periods, times = np.zeros(len(before), np.intp), None
    if past is not None:
        periods = past.period_of_row
        times = np.append(past.times, timing.batch[table.positions[batch] - table.reference_rows])
        if past.positions is not None:
            before = table.in_input_order(np.arange(table.rows))[past.positions]
    periods = np.append(periods, np.full(len(batch), periods[-1] + 1))

    features, recent = [], timing.recent_rows()
    for name, kind, sampled, first in _columns(
        samples, prepared, timing, options, has_continuous_target
    ):
        drawn = kind.read(past.rows[name]) if past and past.positions is None else None
        role = _role(name, kind, timing, options)
        is_baseline = ~table.is_incoming
        if name in recent:
            is_baseline = np.append(recent[name], np.zeros(table.incoming_rows, bool))[
                table.positions
            ]
        since, rows = timing.first_period(name), int(is_baseline.sum())
        for place, part, part_kind in kind.parts():
            sample = sampled[place]
            values = np.append(sample[before] if drawn is None else drawn[place], sample[batch])
            if first is not None and part_kind is kind:
                column = table.columns[first]
            else:
                column = counted_column(
                    name, part_kind, sample[is_baseline], sample[table.is_incoming]
                )
            features.append(Feature(column, sample, values, periods, role, part, since, rows))
    return Layout(features, periods, times)


def _columns(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    prepared: Prepared,
    timing: Timing,
    options: Options,
    has_continuous_target: bool,
) -> Iterator[tuple[str, Kind, list[Values], int | None]]:
    """Each column's kind and features, and its place in the table if the classifier saw it so."""
    table, kinds = prepared.table, dict(prepared.withheld)
    assert table is not None
    for name, group in groupby(range(len(table.columns)), lambda j: table.columns[j].name):
        places = list(group)
        kind = table.columns[places[0]].kind
        if isinstance(kind, Number) and kind.decimals is not None:
            # Both sides were rounded alike for the classifier, but extra decimals are a sign.
            kinds[name] = kind
        elif name not in kinds:
            yield name, kind, [table.values[j] for j in places], places[0]
    if (target := options.target) in samples[1].columns and samples[1][target].notna().any():
        kinds[str(target)] = _label_kind(
            samples[0][target], samples[1][target], has_continuous_target
        )
    for name, kind in kinds.items():
        kind = replace(kind, decimals=None) if isinstance(kind, Number) else kind
        sides = zip(*(kind.read(side[name]) for side in samples), strict=True)
        yield name, kind, [np.concatenate(pair)[table.positions] for pair in sides], None


def _label_kind(reference: pd.Series, incoming: pd.Series, is_continuous: bool) -> Kind:
    cells = read_cells(reference), read_cells(incoming)
    holds = {side.holds for side in cells}
    if holds <= {"number", "boolean", "empty"} and (is_continuous or "boolean" in holds):
        return Number.fit(cells)
    sides = read_as_text(reference), read_as_text(incoming)
    return Category.fit(sides, is_numeric=holds <= {"number", "empty"})


def _role(name: str, kind: Kind, timing: Timing, options: Options) -> Role:
    if name == options.target:
        return "target"
    if isinstance(kind, Presence):
        return "presence"
    return timing.past.slow.get(name, "feature") if timing.past else "feature"
