"""A slice, or a class of labels, that every past period had: gone, or stopped on a date."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.labels import MEND_LABELS
from shiftguard._checks.search.check import Check
from shiftguard._checks.search.followers import others_follow
from shiftguard._checks.search.learner import Family, Floats, lean
from shiftguard._checks.search.scene import Feature, Role, Scene, history
from shiftguard._checks.search.slices import MOST_CODES, has_slices
from shiftguard._checks.search.slots import Slots, empty_runs, longest_run, run_chance, slots_of
from shiftguard._core.phrases import counted, quoted
from shiftguard._core.results.faults import Mark

#: The least share of its expected rows that a slice must lose in one stretch.
_LEAST_LOST = 0.3
#: A slice holds at least this share of the rows.
_LEAST_SHARE = 0.01
#: A slice's share at one weekday and hour leans on its overall share as on this many rows.
_PRIOR_ROWS = 10
_BEYOND_ITS_LOSS = 3


def measure(scene: Scene, *, role: Role) -> Iterator[Mark]:
    if (slots := slots_of(scene)) is None:
        return
    families, tallies = {}, {}
    for feature in filter(has_slices, scene.having(role)):
        if (tally := _tally(scene, slots, feature)) is not None:
            _, observed, expected = tallies[feature] = tally
            rows = expected.sum(axis=1)
            lost = empty_runs(observed, expected).max(axis=1) / np.maximum(rows, 1e-9)
            # Only the rows that even a lean period would have had can be missed.
            had = observed.sum(axis=1) / np.maximum(rows, 1e-9)
            rates = np.tile(lean(np.where(rows > 0, had, 1)[feature.since : -1]), (len(rows), 1))
            # Where the slice is there for part of a period, that part shows its rate.
            rates = np.where(had > 0, np.minimum(had / np.maximum(1 - lost, 1e-9), rates), rates)
            families[feature] = Family(
                lost, run_chance(rows * rates.clip(max=1)), _LEAST_LOST, 1, feature.since
            )
    marks = []
    for feature, finding in scene.search(families).items():
        if finding.is_unusual:
            levels, observed, expected = tallies[feature]
            missed = np.nan_to_num(families[feature].values[-1]) * expected[-1].sum(axis=0)
            at = int((missed * (finding.scores > 1)).argmax())
            value = feature.levels[0][levels[at]]
            # A shift can empty a small slice. Then the others move by more than its loss explains.
            lacks = np.where(np.isnan(feature.values), np.nan, feature.values != value)
            if role == "feature" and others_follow(
                scene, feature, lacks, share_needed=_BEYOND_ITS_LOSS
            ):
                continue
            marks.append(
                (
                    missed[at],
                    _mark(scene, slots, feature, value, observed[..., at], expected[..., at]),
                )
            )
    # A slice takes smaller ones with it, as a country does its cities.
    yield from (mark for _, mark in sorted(marks, key=lambda each: -round(each[0], 3)))


def _tally(
    scene: Scene, slots: Slots, feature: Feature
) -> tuple[np.ndarray, Floats, Floats] | None:
    """The levels that are slices. Then periods by slots by slices: rows, and expected rows."""
    if not feature.counts.size:
        return None
    usual = feature.counts[feature.since : -1].sum(axis=0)
    usual /= max(usual.sum(), 1)
    levels = np.argsort(-usual, kind="stable")[:MOST_CODES]
    if len(levels := levels[usual[levels] >= _LEAST_SHARE]) == 0:
        return None
    codes = np.append(np.full(len(usual), len(levels)), -1)
    codes[levels] = np.arange(len(levels))
    counts = slots.counts(scene.periods, codes[feature.levels[1]], len(levels) + 1)
    others = slots.in_others(counts * (np.arange(len(counts)) >= feature.since)[:, None, None])
    shares = others[..., :-1] + _PRIOR_ROWS * usual[levels]
    shares /= others.sum(axis=2, keepdims=True) + _PRIOR_ROWS
    return levels, counts[..., :-1], shares * counts.sum(axis=2, keepdims=True)


def _mark(
    scene: Scene, slots: Slots, feature: Feature, value: float, observed: Floats, expected: Floats
) -> Mark:
    runs = empty_runs(observed, expected)[-1]
    first, stop = longest_run(runs)
    lost, when, rows = runs.max() / expected[-1].sum(), "", None
    if observed[-1, :first].any() or observed[-1, stop:].any():
        when = " for much of the period"
        if slots.start is not None:
            start, end = (slots.start + slot * slots.length for slot in (first, stop))
            when = f" from {scene.shown_time(start)} until {scene.shown_time(end)}"
            if feature.role == "target":  # Missing rows cannot be marked, but wrong labels can.
                rows = scene.time_condition("from", start), scene.time_condition("before", end)
    shown, missed = quoted(feature.show(value)), runs.max() * scene.batch_rows / scene.rows[-1]
    words = f"no row holds {shown}{when}, where past periods would give {counted(missed, 'row')}"
    shares = observed.sum(axis=1) / np.maximum(feature.present, 1)
    evidence = history(f"rows that hold {shown}", shares)
    return feature.mark(lost, words, is_fault=True, rows=rows, evidence=evidence)


MISSING_SLICE = Check(
    "missing_slice",
    "a value that every past period had is missing",
    partial(measure, role="feature"),
    "Find out upstream where those rows went, then run the check again.",
    is_indirect=True,
)
LABELS_STOPPED = Check(
    "labels_stopped",
    "one class of labels has stopped",
    partial(measure, role="target"),
    MEND_LABELS,
)
