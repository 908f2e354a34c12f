"""Compare each segment's rows by themselves, so that a small segment is not lost in the whole."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._checks.presence import presences_of
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.read import Drawn, Inputs
from shiftguard._compare.steps import encode, measure
from shiftguard._core.errors import InputError
from shiftguard._core.options import LEAST_ROWS, Options
from shiftguard._core.phrases import quoted
from shiftguard._core.results.findings import Findings, Segment
from shiftguard._core.results.labels import Label
from shiftguard._core.results.segments import segment_alpha
from shiftguard._table.reading.sampling import Sampler
from shiftguard._table.reading.segments import Name, positions_by_segment, split
from shiftguard._table.time.timing import Timing

#: Each segment costs one comparison, so this many take a minute or two.
MAX_SEGMENTS = 500


def check_segments(reference: pd.DataFrame, column: str | None) -> None:
    """Refuse too many segments, before any model is fitted."""
    if column is None or column not in reference:
        return
    if (count := len(positions_by_segment(reference[column]))) > MAX_SEGMENTS:
        raise InputError(
            f"segment={column!r} has {count:,} values in the reference; the limit is "
            f"{MAX_SEGMENTS:,}. Name a coarser column, or give the smallest segments one value."
        )


def measure_segments(
    inputs: Inputs, timing: Timing, findings: Findings, policy: Limits
) -> Findings:
    """The findings with each segment's own. The policy adds their verdicts."""
    options, column = inputs.options, inputs.options.segment
    if column is None or findings.shift is None:
        return findings
    if column not in inputs.incoming.sample:  # Only a column of labels can be missing by now.
        note = f"The batch lacks {quoted(column)}, so its segments were not judged."
        return replace(findings, warnings=(*findings.warnings, note))
    values = _values(inputs, column)
    (reference, reference_rows), (incoming, incoming_rows) = (
        split(drawn.side, drawn.sample, column, values, _sampler(inputs, drawn, role))
        for drawn, role in ((inputs.reference, "reference"), (inputs.incoming, "incoming"))
    )
    periods = timing.past.period_of_sample if timing.past else None
    counts = reference_rows, incoming_rows
    presences = presences_of(inputs.samples, options, list(values), counts, periods)
    policy = policy.with_limits(alpha=segment_alpha(policy.alpha, len(reference_rows)))
    segments = []
    options.announce(f"Judging {len(values):,} segments")
    for name, value in values.items():
        measured: dict[str, Any] = {}
        if min(len(reference.get(name, ())), len(incoming.get(name, ()))) >= LEAST_ROWS:
            own = _inputs_of_segment(
                Drawn.of_rows(reference[name], reference_rows[name]),
                Drawn.of_rows(incoming[name], incoming_rows[name]),
                options,
            )
            measured = _without_rows(measure(encode(own, timing), policy, is_segment=True)[0])
        measured.update(reference_rows=reference_rows[name], incoming_rows=incoming_rows[name])
        segments.append(Segment(**measured, column=column, value=value, presence=presences[name]))
    return replace(findings, by_segment=tuple(segments))


def _inputs_of_segment(reference: Drawn, incoming: Drawn, whole: Options) -> Inputs:
    unused = [
        name for name in (whole.segment, whole.key) if name not in (None, *whole.label_columns)
    ]
    options = replace(
        whole,
        segment=None,
        key=None,
        progress=None,
        group=None if whole.group == whole.segment else whole.group,
        ignore=(*whole.ignore, *map(str, unused)),
    )
    outputs = [name for name in whole.label_columns if name != whole.target]
    if any(
        name.startswith("(") and name not in x.sample
        for name in outputs
        for x in (reference, incoming)
    ):
        # The user's model scored only the table's sample, and this segment was drawn again.
        options = replace(options, prediction=None, proba=None, ignore=(*options.ignore, *outputs))
    return Inputs(reference, incoming, options, [])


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
    columns = tuple(name for name in drawn.side.columns if name not in options.ignore)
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
