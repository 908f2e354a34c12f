"""A stretch of a period that has no rows, and rows that are dated outside the batch's period."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.learner import Family, Floats
from shiftguard._checks.scene import Scene
from shiftguard._checks.slices import slice_holding
from shiftguard._checks.slots import Slots, empty_runs, longest_run, run_chance, slots_of
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.durations import DAY
from shiftguard._core.phrases import percent
from shiftguard._core.results.faults import Mark
from shiftguard._table.time.past import extent, tick_of

#: The least share of a period's rows that a gap must lack: less than one day of a week.
_LEAST_GAP = 0.1
#: Fewer rows than this share may be stragglers from earlier periods.
_LEAST_MISDATED = 0.05


def watches(scene: Scene) -> Iterator[Watch]:
    if scene.past is None or scene.times is None or scene.past.periods.batch is None:
        return
    calendar = scene.past.calendar
    slots = slots_of(scene)
    if calendar.are_timestamps:
        yield Watch(_misdated, also=[scene.batch])
    if slots is None:
        return
    runs = _empty_stretches(scene, slots)
    least = _LEAST_GAP
    if calendar.are_timestamps and calendar.length > DAY:
        weekdays = np.unique(scene.times[: scene.slices[-1].start] // DAY % 7)
        if len(weekdays) < 7:  # What closes on some weekdays also closes for a holiday.
            least += 7 * DAY / calendar.length / len(weekdays)
    since = scene.timing.first_period(str(scene.options.time))
    family = Family(runs.max(axis=1)[:, None], run_chance(scene.rows)[:, None], least, 1, since)
    yield Watch(partial(_gap, slots, runs), family=family, also=[scene.batch])


def _empty_stretches(scene: Scene, slots: Slots) -> Floats:
    """Periods by slots: the share of a period's usual rows in the empty stretch that ends there."""
    observed = slots.counts(scene.periods)[..., 0]
    shares = observed / np.maximum(observed.sum(axis=1, keepdims=True), 1)
    seen = slots.in_others(np.ones_like(shares)[..., None])
    expected = (slots.in_others(shares[..., None]) / np.maximum(seen, 1))[..., 0]
    filled = np.flatnonzero(observed[-1])
    if len(filled) == 0:
        expected[-1] = 0
    elif (
        scene.options.every is None
    ):  # The period was taken from the batch, whose ends are unknown.
        expected[-1, : filled[0]] = expected[-1, filled[-1] :] = 0
    expected /= np.maximum(expected.sum(axis=1, keepdims=True), 1e-9)
    return empty_runs(observed, expected * scene.rows[:, None]) / scene.rows[:, None]


def _gap(slots: Slots, runs: Floats, look: Look) -> Iterator[Sign]:
    scene = look.scene
    period = look.period
    lost = runs.max(axis=1)
    if lost[period] == 0 or slots.starts is None:
        return
    first, stop = longest_run(runs[period])
    start, end = (scene.shown_time(slots.starts[period] + x * slots.length) for x in (first, stop))
    words = (
        f"The batch has no rows from {start} until {end}. That stretch usually holds "
        f"{percent(lost[period])} of a period's rows"
    )
    filled = slots.of_row[scene.slices[period]]
    code = "gap" if filled[filled >= 0].min() < first < filled.max() else "cut_short"
    evidence = look.history("the longest stretch with no rows", lost)
    name = str(scene.options.time)
    yield Sign(Mark(code, name, float(lost[period]), words, look.is_unusual, evidence=evidence))


def _misdated(look: Look) -> Iterator[Sign]:
    scene, times = look.scene, look.scene.timing.batch
    assert scene.past is not None and scene.past.periods.batch is not None
    first, last = extent(times, tick_of(times) or DAY)
    start = min(first, scene.past.periods.batch[0])
    end = max(last + 1, scene.past.periods.batch[1])
    early, late = scene.time_condition("before", start), scene.time_condition("from", end)
    for condition, rows in ((early, times < start), (late, times >= end)):
        if rows.any():
            where = slice_holding(look, rows)
            share = float(rows.mean())
            words = (
                f"{percent(share)} of the batch's rows are dated well outside its period, "
                f"around {scene.shown_time(np.median(times[rows]))}{where.words if where else ''}"
            )
            partner = where.feature.name if where else None
            is_fault = share > _LEAST_MISDATED
            name = condition.column
            yield Sign(Mark("misdated", name, share, words, is_fault, partner, (condition,)))
