"""Cut each period into slots, such as its days, and find the longest run of slots with no rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._checks.learner import Floats, Mask
from shiftguard._checks.scene import Scene, once
from shiftguard._core.durations import DAY, HOUR
from shiftguard._table.time.past import WEEK, Places

_MOST_SLOTS = 32
#: Periods that are no lengths of time, or shorter than a few hours, have this many.
_EQUAL_SLOTS = 12
#: A slot with under this share of its expected rows is empty: a few stragglers do not fill it.
_STRAGGLERS = 0.05


@dataclass(frozen=True, eq=False)
class Slots:
    #: The slot of each row of the scene within its period, or -1.
    of_row: Places
    #: Periods by slots by phases: 1 at the slot's weekday and hour, and none past a period's end.
    phases: Floats
    #: The start of each period, and a slot's length. None where periods are runs of rows.
    starts: Floats | None
    length: float

    def counts(self, periods: Places, codes: Places | int = 0, width: int = 1) -> Floats:
        """Periods by slots by codes. A row whose code is negative is left out."""
        shape = (*self.phases.shape[:2], width)
        places = (periods * shape[1] + self.of_row) * width + codes
        is_counted = (self.of_row >= 0) & (np.asarray(codes) >= 0)
        return (
            np.bincount(places[is_counted], minlength=np.prod(shape)).reshape(shape).astype(float)
        )

    def in_others(self, counts: Floats) -> Floats:
        """For each slot, the sum over the slots of that phase in the other past periods."""
        by_phase = self.phases.transpose(0, 2, 1) @ counts
        by_phase[-1] = 0
        return self.phases @ (by_phase.sum(axis=0) - by_phase)


@once
def slots_of(scene: Scene) -> Slots | None:
    """None without past periods, or for a batch that is longer than they are."""
    if (past := scene.past) is None or scene.times is None or past.periods.covered > 1:
        return None
    count = len(scene.rows)
    starts = past.calendar.starts
    alike = np.broadcast_to(np.eye(_EQUAL_SLOTS), (count, _EQUAL_SLOTS, _EQUAL_SLOTS))
    if past.periods.batch is None:
        return Slots((scene.progress * _EQUAL_SLOTS).astype(np.intp), alike, None, 0)
    lengths = np.append(past.periods.ends, past.periods.batch[1]) - starts
    length = lengths.max() / _EQUAL_SLOTS
    phases = alike
    if past.calendar.are_timestamps and lengths.max() >= 4 * HOUR:
        length = next(
            (x for x in (HOUR, 3 * HOUR, 6 * HOUR) if lengths.max() <= x * _MOST_SLOTS), DAY
        )
        offsets = np.arange(np.ceil(lengths.max() / length)) * length
        cycle = WEEK if lengths.max() > DAY else DAY
        phase = (starts[:, None] + offsets) % cycle // length
        phases = (phase[..., None] == np.arange(cycle // length)) * (offsets < lengths[:, None])[
            ..., None
        ]
    into = scene.times - starts[scene.periods]
    is_inside = (into >= 0) & (into < lengths[scene.periods])
    of_row = np.minimum(np.where(is_inside, into, 0) // length, phases.shape[1] - 1)
    return Slots(
        np.where(is_inside, of_row, -1).astype(np.intp), phases.astype(float), starts, length
    )


def empty_runs(observed: Floats, expected: Floats) -> Floats:
    """For each slot, the expected rows of the run of empty slots that ends with it."""
    is_empty: Mask = observed <= _STRAGGLERS * expected
    total = (expected * is_empty).cumsum(axis=1)
    return total - np.maximum.accumulate(np.where(is_empty, 0, total), axis=1)


def longest_run(runs: Floats) -> tuple[int, int]:
    """The first slot of the longest of one period's runs, and the slot after its last."""
    stop = int(runs.argmax()) + 1
    return int(np.flatnonzero(np.append(0, runs[:stop]) == 0)[-1]), stop


def run_chance(rows: Floats) -> Floats:
    """The variance of the longest run's share. Fifteen missing rows make five standard errors."""
    return np.where(rows > 0, 9 / np.maximum(rows, 1e-9) ** 2, np.nan)
