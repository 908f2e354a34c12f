"""A stretch of the batch's period that has no rows, and rows that are dated outside it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.search.check import CHECK_LOAD, Check
from shiftguard._checks.search.learner import Family, search
from shiftguard._checks.search.scene import Scene, history, once
from shiftguard._checks.search.slices import slice_holding
from shiftguard._checks.search.slots import empty_runs, longest_run, run_chance, slots_of
from shiftguard._core.durations import DAY
from shiftguard._core.phrases import percent
from shiftguard._core.results.faults import Mark
from shiftguard._table.time.past import extent, tick_of

#: The least share of a period's rows that a gap must lack: less than one day of a week.
_LEAST_GAP = 0.1
#: Fewer rows than this share may be stragglers from earlier periods.
_LEAST_MISDATED = 0.05


@once
def _gap(scene: Scene) -> tuple[bool, Mark] | None:
    """Whether the batch's longest gap lies at an end of its period, and its mark."""
    if (slots := slots_of(scene)) is None or slots.start is None or scene.past is None:
        return None
    observed = slots.counts(scene.periods)[..., 0]
    shares = observed / np.maximum(observed.sum(axis=1, keepdims=True), 1)
    seen = slots.in_others(np.ones_like(shares)[..., None])
    expected = (slots.in_others(shares[..., None]) / np.maximum(seen, 1))[..., 0]
    filled = np.flatnonzero(observed[-1])
    if len(filled) == 0:
        return None
    if scene.options.every is None:  # The period was taken from the batch, whose ends are unknown.
        expected[-1, : filled[0]] = expected[-1, filled[-1] :] = 0
    expected /= np.maximum(expected.sum(axis=1, keepdims=True), 1e-9)
    runs = empty_runs(observed, expected * scene.rows[:, None]) / scene.rows[:, None]
    lost, least = runs.max(axis=1), _LEAST_GAP
    if lost[-1] == 0:
        return None
    if scene.past.calendar.are_timestamps and scene.past.calendar.length > DAY:
        weekdays = np.unique(scene.times[: scene.slices[-1].start] // DAY % 7)  # type: ignore[index]
        if len(weekdays) < 7:  # What closes on some weekdays also closes for a holiday.
            least += 7 * DAY / scene.past.calendar.length / len(weekdays)
    since = scene.timing.first_period(str(scene.options.time))
    family = Family(lost[:, None], run_chance(scene.rows)[:, None], least, 1, since)
    (finding,) = search(scene.past.calendar, [family], scene.tests)
    first, stop = longest_run(runs[-1])
    start, end = (scene.shown_time(slots.start + x * slots.length) for x in (first, stop))
    words = (
        f"The batch has no rows from {start} until {end}. That stretch usually holds "
        f"{percent(lost[-1])} of a period's rows"
    )
    evidence = history("the longest stretch with no rows", lost) if finding.is_unusual else None
    mark = Mark("", str(scene.options.time), lost[-1], words, finding.is_unusual, evidence=evidence)
    return not filled[0] < first < filled[-1], mark


def gaps(scene: Scene, *, at_an_end: bool) -> Iterator[Mark]:
    if (found := _gap(scene)) is not None and found[0] == at_an_end:
        yield found[1]


def misdated(scene: Scene) -> Iterator[Mark]:
    timing, name = scene.timing, str(scene.options.time)
    if timing.periods is None or timing.periods.batch is None or scene.past is None:
        return
    if not scene.past.calendar.are_timestamps:
        return
    first, last = extent(timing.batch, tick_of(timing.batch) or DAY)
    start, end = min(first, timing.periods.batch[0]), max(last + 1, timing.periods.batch[1])
    times = timing.batch[scene.table.positions[scene.table.is_incoming] - len(timing.reference)]
    for test, bound, rows in (("before", start, times < start), ("from", end, times >= end)):
        if rows.any():
            where = slice_holding(scene, rows)
            words = (
                f"{percent(rows.mean())} of the batch's rows are dated well outside its period, "
                f"around {scene.shown_time(np.median(times[rows]))}{where.words if where else ''}"
            )
            is_fault, selector = rows.mean() > _LEAST_MISDATED, (scene.time_condition(test, bound),)  # type: ignore[arg-type]
            partner = where.feature.name if where else None
            yield Mark("", name, rows.mean(), words, bool(is_fault), partner, rows=selector)


CUT_SHORT = Check(
    "cut_short",
    "the batch covers only part of its period",
    partial(gaps, at_an_end=True),
    CHECK_LOAD,
    is_of_batch=True,
)
GAP = Check(
    "gap",
    "a stretch of the period has no rows",
    partial(gaps, at_an_end=False),
    CHECK_LOAD,
    is_of_batch=True,
)
MISDATED = Check(
    "misdated",
    "some rows are dated far outside the batch's period",
    misdated,
    "Find out upstream why those rows have such dates, then run the check again.",
    is_of_batch=True,
)
