"""Where a gate's periods, windows and final labels lie among the rows of its table.

Rows are found by their position, a whole number that rises with time. In a gate it counts the
microseconds on the gate's clock. A replay, whose periods may be runs of rows, counts rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from shiftguard._core.durations import Step, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._gate.calendar import Calendar, earlier_by, parse_length


@dataclass(eq=False)
class Schedule:
    calendar: Calendar
    #: None where every period is compared with one fixed reference, which lies before period 0.
    window: Step | None
    label_delay: Step | None

    def __post_init__(self) -> None:
        for name in ("start", "window_start", "final_until"):  # Each step asks for these again.
            setattr(self, name, cache(getattr(self, name)))

    def start(self, period: int) -> int:
        return self.position(self.moment(period).to_datetime64())

    def window_start(self, period: int) -> int:
        assert self.window is not None
        return self.position(earlier_by(self.moment(period), self.window))

    def final_until(self, period: int) -> int:
        """The labels of earlier rows are final when this period ends."""
        if self.label_delay is None:
            return self.start(period + 1)
        return self.position(earlier_by(self.moment(period + 1), self.label_delay))

    def first_in_window(self, period: int) -> int:
        return min(self.period_at(self.window_start(period)), period)

    def cuts(self, first: int, last: int) -> list[int]:
        """Each position in these periods at which a period starts, or labels stop being final."""
        cuts = {self.start(each) for each in range(first, last + 2)}
        as_of = first
        while self.final_until(as_of) < self.start(last + 1):
            cuts.add(self.final_until(as_of))
            as_of += 1
        return sorted(cuts)

    def moment(self, period: int) -> pd.Timestamp:
        """The period's start on the gate's clock, with no zone."""
        return self.calendar.grid.start(period)

    def position(self, moment: np.datetime64) -> int:
        return int(moment.astype("M8[us]").astype(np.int64))

    def period_at(self, position: int) -> int:
        return self.calendar.grid.number(np.datetime64(position, "us"))

    def name(self, period: int) -> str:
        return self.calendar.name(period)

    def span(self, period: int) -> tuple[pd.Timestamp, pd.Timestamp] | None:
        """Its start and its end, in the form of the table's times. None if it cannot be audited."""
        return self.calendar.bound(period), self.calendar.bound(period + 1)


def parse_label_delay(label_delay: object, window: Step | None, options: Options) -> Step | None:
    if label_delay in (None, 0, "0D", pd.Timedelta(0)):
        return None
    delay = parse_length("label_delay", label_delay)
    if options.target is None:
        raise InputError("label_delay= needs target=, the column of labels.")
    if window is not None and window[1] != "rows" and seconds_in(delay) >= seconds_in(window):
        raise InputError(
            f"label_delay={label_delay!r} leaves next to no final labels in the window. "
            "Make the window longer."
        )
    return delay
