"""A rehearsal from end to end, and its result."""

from __future__ import annotations

import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from shiftguard._core.durations import DAY, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import counted, listed
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.table import TableView
from shiftguard._monitoring.rehearsal import advice, wording
from shiftguard._monitoring.rehearsal.advice import Advice, Question
from shiftguard._monitoring.rehearsal.drill import Drill, run_drill
from shiftguard._monitoring.replay import Replay, run_through
from shiftguard._report.store.encoding import plain
from shiftguard._report.wording.outline import Summary
from shiftguard._table.reading.names import is_unnamed
from shiftguard._table.time.periods import MAX_PERIODS

#: A check's cost grows with the table's width, so the columns that are drilled times that width
#: stay under this. It covers every column of a table of 30, in a few minutes.
_COLUMNS_TIMES_WIDTH = 900
_FEWEST_COLUMNS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Rehearsal(Replay):
    """A `Replay` of a gate's latest periods, with its drill. See `Gate.rehearse`."""

    drill: Drill = field(repr=False)
    questions: tuple[Question, ...]
    #: At the rate of these periods.
    questions_a_year: float
    advice: tuple[Advice, ...] = field(repr=False)

    def _summary(self, *, is_page: bool = False) -> Summary:
        return wording.summarise(self, is_page=is_page)

    def _page(self, **context: Any) -> str:
        return super()._page(**context, **wording.on_page(self.drill.trials))

    def _as_dict(self) -> dict[str, Any]:
        own = ("drill", "questions", "advice", "questions_a_year")
        return super()._as_dict() | {name: plain(getattr(self, name)) for name in own}

    def _without_values(self) -> Self:
        drill = replace(self.drill, periods=("…",) * len(self.drill.periods))
        return replace(super()._without_values(), drill=drill)


def rehearse(last: LivePeriod, periods: int, columns: Any) -> Rehearsal:
    """Have a gate in memory check so many periods up to `last`, and then drill it."""
    if not isinstance(periods, Integral) or not 1 <= periods <= MAX_PERIODS:
        raise InputError(f"periods={periods!r} must be a whole number from 1 to {MAX_PERIODS:,}.")
    table, skipped = last.table, {}
    listener = table.options.progress
    table.options = replace(table.options, progress=None)  # Each check's own steps are too many.
    numbers = _with_a_past(last, last.number - periods + 1)
    if len(numbers) < periods:
        skipped[counted(periods - len(numbers), "earlier period")] = (
            "The table does not reach far enough back to give each of them a past."
        )
    chosen = _drilled(table, columns, skipped)
    sampled = skipped.get("columns") if columns is None else None
    if sampled and listener:
        listener(sampled)

    def warn(step: str) -> None:
        """A drill of a wide table takes minutes, so it speaks once even if nobody listens."""
        if step.startswith("drill 2 "):
            warnings.warn(f"{sampled} Now at {step}.", stacklevel=2)

    announce = listener or (warn if sampled else lambda step: None)
    past = run_through(list(map(last.at, numbers)), skipped, _with_time_left(announce))
    drill = run_drill(last, chosen, skipped, _with_time_left(announce))
    questions = advice.questions_in(past.reports)
    years = len(numbers) * seconds_in(last.schedule.calendar.grid.step) / (365.25 * DAY)
    return Rehearsal(
        **vars(past),
        drill=drill,
        questions=questions,
        questions_a_year=len(questions) / years,
        advice=(*advice.on_noise(questions, len(numbers)), *advice.on_blind_spots(drill.trials)),
    )._shown(last.values)


def _with_a_past(last: LivePeriod, first: int) -> range:
    """Without the table's first periods, from which a gate that starts today would only learn."""
    oldest = last.schedule.first_in_window(first)
    filled = [number for number in range(oldest, last.number) if last.at(number).rows]
    if not filled:
        raise InputError(
            f"The table has no rows in the window before {last.name}, so there "
            "is nothing to rehearse. Give a longer history, or a shorter every=."
        )
    needed = min(FEWEST_PERIODS, first - oldest, len(filled))
    return range(max(first, filled[needed - 1] + 1), last.number + 1)


def _drilled(table: TableView, asked: Any, skipped: dict[str, str]) -> list[str]:
    """The columns to drill, in the table's order. Of many, the label and a sample."""
    options = table.options
    unchecked = (options.time, *options.ignore)
    names = [name for name in table.columns if name not in unchecked and not is_unnamed(name)]
    if asked is None:
        count = max(_COLUMNS_TIMES_WIDTH // max(len(names), 1), _FEWEST_COLUMNS)
        shuffled = np.random.default_rng(options.seed).permutation(names)
        asked = sorted(shuffled, key=lambda name: name != options.target)[:count]
    asked = [asked] if isinstance(asked, str) else list(map(str, asked))
    if unknown := [name for name in asked if name not in names]:
        raise InputError(
            f"columns= names {listed(unknown)}, which the gate does not check. "
            f"Use: {listed(names, most=12)}."
        )
    chosen = [name for name in names if name in asked]
    if len(chosen) < len(names):
        skipped["columns"] = (
            f"The drill takes {len(chosen)} of {len(names):,} columns: {listed(chosen, most=30)}. "
            "Name others with `columns=`."
        )
    return chosen


def _with_time_left(announce: Callable[[str], None]) -> Callable[[str], None]:
    """Adds an estimate to each step such as "period 3 of 26"."""
    starts: list[float] = []

    def progress(step: str) -> None:
        starts.append(time.monotonic())
        count = re.search(r"(\d+) of (\d+)", step)
        if count and len(starts) > 1:
            # A median, since the first period also audits its window.
            seconds = np.median(np.diff(starts)) * (int(count[2]) - int(count[1]) + 1)
            left = f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
            step = f"{step[: count.end()]}, about {left} left"
        announce(step)

    return progress
