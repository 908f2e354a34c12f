"""A slice, or a class of labels, that past periods had: gone, or stopped on a date."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Family, Floats
from shiftguard._checks.scene import Scene
from shiftguard._checks.slices import MOST_CODES, has_slices
from shiftguard._checks.slots import Slots, empty_runs, longest_run, run_chance, slots_of
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import counted, listed
from shiftguard._table.time.past import Places

#: The least share of its expected rows that a slice must lose in one stretch.
_LEAST_LOST = 0.3
#: A slice holds at least this share of the rows.
_LEAST_SHARE = 0.005
#: A slice's share at one weekday and hour leans on its overall share as on this many rows.
_PRIOR_ROWS = 10
#: A slice is steady if even a lean period has this share of its usual rows.
_STEADY = 0.25
#: Fewer independent draws than this can be missing on any odd day.
_LEAST_DRAWS = 8


def watches(scene: Scene) -> Iterator[Watch]:
    slots = slots_of(scene)
    if slots is None:
        return
    for feature in filter(has_slices, scene.having("feature", "target")):
        slices = _Slices.of(scene, slots, feature)
        if len(slices.levels):
            yield Watch(slices.describe, feature, slices.family(feature))


@dataclass(frozen=True, eq=False)
class _Slices:
    slots: Slots
    levels: Places
    #: Periods by slots by slices: the rows that each has, and those that it should have.
    observed: Floats
    expected: Floats

    @classmethod
    def of(cls, scene: Scene, slots: Slots, feature: Feature) -> _Slices:
        levels = feature.commonest(MOST_CODES)
        is_counted = np.arange(len(scene.rows)) >= feature.since
        usual = feature.counts_of(levels)[is_counted][:-1].sum(axis=0)
        usual /= max(feature.present[is_counted][:-1].sum(), 1)
        levels, usual = levels[usual >= _LEAST_SHARE], usual[usual >= _LEAST_SHARE]
        codes = np.append(np.full(len(feature.totals), len(levels)), -1)
        codes[levels] = np.arange(len(levels))
        counts = slots.counts(scene.periods, codes[feature.levels[1]], len(levels) + 1)
        others = slots.in_others(counts * is_counted[:, None, None])
        shares = others[..., :-1] + _PRIOR_ROWS * usual
        shares /= others.sum(axis=2, keepdims=True) + _PRIOR_ROWS
        return cls(slots, levels, counts[..., :-1], shares * counts.sum(axis=2, keepdims=True))

    @property
    def rates(self) -> Floats:
        """Periods by slices: the rows that each has, as a multiple of those expected."""
        return self.observed.sum(axis=1) / self.expected.sum(axis=1)

    def family(self, feature: Feature) -> Family:
        """The share of each slice's expected rows that lie in its longest stretch with none."""
        rows = self.expected.sum(axis=1)
        rates = self.rates
        lost = empty_runs(self.observed, self.expected).max(axis=1) / rows
        # A slice cannot be missed before it first appears.
        has_begun = np.maximum.accumulate(rates > 0, axis=0)
        # Only the rows that even a lean period would have had can be missed.
        lean = [np.quantile(each[each > 0], 0.125) if (each > 0).any() else 0 for each in rates.T]
        # Where the slice is there for part of a period, that part shows its rate.
        rates = np.where(rates > 0, np.minimum(rates / np.maximum(1 - lost, 1e-9), lean), lean)
        chance = run_chance(rows * rates.clip(max=1))
        return Family(np.where(has_begun, lost, np.nan), chance, _LEAST_LOST, 1, feature.since)

    def describe(self, look: Look) -> Iterator[Sign]:
        scene, feature, period = look.scene, look.feature, look.period
        assert look.standing is not None
        runs = empty_runs(self.observed, self.expected)[period]
        missed = runs.max(axis=0) * (look.standing.scores > 1)
        lost = runs.max(axis=0) / self.expected[period].sum(axis=0)
        largest = int(missed.argmax())
        # Slices too small to be missed by themselves are named with one that is.
        is_steady = self.rates[look.baseline].min(axis=0) > _STEADY
        is_named = (missed > 0) | (is_steady & (lost >= lost[largest] - 0.01))
        values = feature.levels[0][self.levels[is_named]]

        first, stop = longest_run(runs[:, largest])
        observed, when, rows = self.observed[period, :, largest], "", None
        if observed[:first].any() or observed[stop:].any():
            when = " for much of the period"
            if self.slots.starts is not None:
                start, end = self.slots.starts[period] + np.array([first, stop]) * self.slots.length
                when = f" from {scene.shown_time(start)} until {scene.shown_time(end)}"
                if feature.role == "target":  # Missing rows cannot be marked, but wrong labels can.
                    rows = scene.time_condition("from", start), scene.time_condition("before", end)
        shown = tuple(map(feature.show, values))
        share = runs.max(axis=0)[is_named].sum() / scene.rows[period]
        words = (
            f"no row holds {listed(shown, most=len(shown)).replace('` and `', '` or `')}{when}, "
            f"where past periods would give {counted(share * len(look.values), 'row')}"
        )
        shares = self.observed[..., is_named].sum(axis=(1, 2)) / feature.present
        is_label = feature.role == "target"
        # A load is plainly incomplete only if it lacks many draws of what every past period had.
        is_plain = missed[is_steady].sum() > _LEAST_DRAWS * feature.rows_per_draw
        mark = look.mark(
            "labels_stopped" if is_label else "missing_slice",
            lost[largest],
            words,
            is_harmless=not (is_label or is_plain),
            rows=rows,
            values=shown,
            evidence=look.history(f"rows that hold {listed(shown, most=3)}", shares),
        )
        # A slice takes smaller ones with it, as a country does its cities.
        yield Sign(mark, weight=share * (1 + 1 / len(values)))
