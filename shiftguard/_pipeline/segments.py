"""Compare each segment's rows by themselves, so that a small segment is not lost in the whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.errors import InputError
from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.results.findings import Findings, Segment
from shiftguard._core.results.labels import Label
from shiftguard._core.results.segments import Presence, segment_alpha
from shiftguard._pipeline.read import Drawn, Inputs
from shiftguard._table.sampling import Sampler
from shiftguard._table.segments import Name, positions_by_segment, split

#: Each segment costs one comparison, so this many take a minute or two.
MAX_SEGMENTS = 500

#: Compares a segment's reference rows and incoming rows at a level of significance.
Compare = Callable[[pd.DataFrame, pd.DataFrame, float], Findings]


def check_segments(inputs: Inputs) -> None:
    """Refuse too many segments, before any model is fitted."""
    column, reference = inputs.options.segment, inputs.reference.sample
    if column is None or column not in reference:
        return
    if (count := len(positions_by_segment(reference[column]))) > MAX_SEGMENTS:
        raise InputError(
            f"segment={column!r} has {count:,} values in the reference; the limit is "
            f"{MAX_SEGMENTS:,}. Name a coarser column, or give the smallest segments one value."
        )


def judge_segments(inputs: Inputs, findings: Findings, compare: Compare) -> Findings:
    """The findings with each segment's own. The policy adds their verdicts."""
    options, column = inputs.options, inputs.options.segment
    if column is None or findings.shift is None:
        return findings
    values = _values(inputs, column)
    (reference, reference_rows), (incoming, incoming_rows) = (
        split(drawn.side, drawn.sample, column, values, _sampler(inputs, drawn, role))
        for drawn, role in ((inputs.reference, "reference"), (inputs.incoming, "incoming"))
    )
    presences = _presences(inputs, column, list(values), reference_rows, incoming_rows)
    alpha, segments = segment_alpha(inputs.alpha, len(reference_rows)), []
    options.announce(f"Judging {len(values):,} segments")
    for name, value in values.items():
        measured: dict[str, Any] = {}
        if min(len(reference.get(name, ())), len(incoming.get(name, ()))) >= LEAST_ROWS:
            measured = _without_rows(compare(reference[name], incoming[name], alpha))
        measured.update(reference_rows=reference_rows[name], incoming_rows=incoming_rows[name])
        segments.append(Segment(**measured, column=column, value=value, presence=presences[name]))
    return replace(findings, by_segment=tuple(segments))


def _values(inputs: Inputs, column: str) -> dict[Name, Label | None]:
    """The reference's segments, then the batch's largest new ones, each as the user typed it."""
    values: dict[Name, Label | None] = {}
    for sample in inputs.samples:
        positions = positions_by_segment(sample[column])
        by_size = sorted(positions, key=lambda name: (-len(positions[name]), str(name)))
        for name in [name for name in by_size if name not in values][: MAX_SEGMENTS - len(values)]:
            cell = sample[column].iloc[positions[name][0]]
            values[name] = None if name is None else _typed(cell, name)
    return values


def _typed(cell: Any, name: str) -> Label:
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | float | np.number) and np.isfinite(cell):
        return int(cell) if cell == int(cell) else float(name)
    return name


def _sampler(inputs: Inputs, drawn: Drawn, role: str) -> Sampler:
    options = inputs.options
    columns = tuple(name for name in drawn.sample.columns if name not in options.ignore)
    columns = tuple(dict.fromkeys([*columns, str(options.segment)]))
    return Sampler(options.max_rows, columns, f"{role} {options.seed}")


def _without_rows(findings: Findings) -> dict[str, Any]:
    """The fields of the findings, less what is per row or only drawn: the whole has those."""
    support = findings.support and replace(findings.support, unsupported=None)
    if weights := findings.weights:
        unshown: dict[str, Any] = {f.name: f.default for f in fields(weights) if not f.repr}
        weights = replace(weights, **unshown)
    bare = replace(
        findings,
        support=support,
        weights=weights,
        profiles=(),
        reference_keys=None,
        incoming_keys=None,
    )
    return {each.name: getattr(bare, each.name) for each in fields(Findings)}


def _presences(
    inputs: Inputs,
    column: str,
    names: list[Name],
    reference_rows: Counter[Name],
    incoming_rows: Counter[Name],
) -> dict[Name, Presence]:
    from scipy.stats import hypergeom

    rows = np.array([[side[name] for name in names] for side in (reference_rows, incoming_rows)])
    odds = _usual_odds(*rows)
    # What counts as one draw: a row, or else a group, since its rows come and go together.
    draws, totals = rows, np.array([rows[0].sum(), round(odds * rows[0].sum())])
    if (group := inputs.options.group) not in (None, column):
        draws = np.array([_groups_holding(s, column, group, names) for s in inputs.samples])
        totals = np.array([sample[group].nunique(dropna=False) for sample in inputs.samples])
    in_either = np.minimum(draws.sum(axis=0), totals.sum())
    p_values = np.nan_to_num(hypergeom.cdf(draws[1], totals.sum(), in_either, totals[1]), nan=1)
    fewest = _fewest_past_rows(inputs, column, names, rows[0] * odds)
    return {
        name: Presence(float(rows[0, j] * odds), float(p_values[j]), fewest[j])
        for j, name in enumerate(names)
    }


def _usual_odds(reference: NDArray[np.intp], incoming: NDArray[np.intp]) -> float:
    """Incoming rows for each reference row. One segment that booms must not dwarf the rest."""
    overall = float(incoming[reference > 0].sum() / reference.sum())
    telling = (reference >= LEAST_ROWS) & (incoming > 0)
    if not telling.any():
        return overall
    typical = np.quantile(incoming[telling] / reference[telling], 0.5, method="higher")
    return min(overall, float(typical))


def _groups_holding(sample: pd.DataFrame, column: str, group: str, names: list[Name]) -> list[int]:
    positions = positions_by_segment(sample[column])
    return [sample[group].take(positions.get(name, [])).nunique(dropna=False) for name in names]


def _fewest_past_rows(
    inputs: Inputs, column: str, names: list[Name], expected: NDArray[np.float64]
) -> list[float | None]:
    """`expected`, scaled to each segment's lowest share of a period since it first appeared."""
    if (periods := inputs.periods) is None:
        return [None] * len(names)
    positions = positions_by_segment(inputs.reference.sample[column])
    sizes = np.bincount(periods + 1)[1:]
    fewest: list[float | None] = []
    for name, rows in zip(names, expected, strict=True):
        counts = np.bincount(periods[positions.get(name, [])] + 1, minlength=len(sizes) + 1)[1:]
        since = (counts.cumsum() > 0) & (sizes > 0)
        if since.any():
            lowest = (counts[since] / sizes[since]).min()
            fewest.append(float(rows * lowest * sizes.sum() / counts.sum()))
        else:
            fewest.append(None)
    return fewest
