"""With `time=`: read when the rows lie, and gather some rows of each past period."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Mask
from shiftguard._core.durations import parse_every
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import quoted
from shiftguard._core.results.faults import FEWEST_PERIODS, Dates, Lag
from shiftguard._core.results.verdict import Reason
from shiftguard._sources.base import joined
from shiftguard._table.reading.side import Side
from shiftguard._table.time.past import (
    Floats,
    Periods,
    Places,
    clock_time,
    cut_past,
    extent,
    on_clock,
    tick_of,
)
from shiftguard._table.time.rhythms import Rhythms
from shiftguard._table.time.slow_columns import Pace, slow_columns
from shiftguard._table.values.dates import read_times
from shiftguard._table.values.hashing import fingerprints, mix

#: These bound the cost of `time=`, however many periods and rows the reference holds.
MOST_PERIODS = 26
_MOST_COUNTED_PERIODS = 800
_ROWS_PER_PERIOD = 1000
#: A period with fewer rows says nothing about what is ordinary in a column.
_LEAST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Past:
    """The periods whose rows are looked at, oldest first."""

    periods: Periods
    calendar: Rhythms
    #: Some rows of each period, in a random order within it, with the period and time of each.
    rows: pd.DataFrame
    period_of_row: Places
    times: Floats
    #: Where those rows stand in the reference's sample, if that is the whole table.
    positions: Places | None
    #: The true number of rows in many more periods, and their calendar.
    sizes: Floats
    sizes_calendar: Rhythms
    #: The period of each row of the reference's sample, among all of its periods. -1 is none.
    period_of_sample: Places
    slow: dict[str, Pace] = field(default_factory=dict)
    #: Columns that are mostly null, or wholly null in some periods. The search judges their nulls.
    may_be_null: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Timing:
    """What the time column shows. `past` is None with too few periods."""

    #: The time of each row of both samples, on the column's own clock.
    reference: Floats = field(default_factory=lambda: np.zeros(0))
    batch: Floats = field(default_factory=lambda: np.zeros(0))
    periods: Periods | None = None
    past: Past | None = None
    dates: Dates | None = None
    zone: tzinfo | None = None
    #: {column: the time at which it changed for good}.
    since: dict[str, float] = field(default_factory=dict)
    lags: tuple[Lag, ...] = ()
    problems: tuple[Reason, ...] = ()
    cautions: tuple[str, ...] = ()

    def first_period(self, column: str) -> int:
        """The past period in which a column changed for good, or 0."""
        if self.past is None or column not in self.since:
            return 0
        return int(np.searchsorted(self.past.periods.ends[:-1], self.since[column], side="right"))

    def recent_rows(self) -> dict[str, Mask]:
        """For each such column, the rows of the reference's sample since it changed."""
        return {column: self.reference >= time for column, time in self.since.items()}


def look_back(
    sides: tuple[Side, Side],
    samples: tuple[pd.DataFrame, pd.DataFrame],
    options: Options,
    whole: Timing | None = None,
) -> Timing:
    """A segment takes the periods of the `whole` table, whose dates have been checked."""
    name, (reference, incoming) = options.time, samples
    if name is None or not (len(reference) and len(incoming)):
        return Timing()  # `prepare` says what is wrong with an empty table.
    if name not in incoming.columns:
        message = f"The incoming batch lacks {quoted(name)}, which dates its rows."
        return Timing(problems=(Reason("missing_column", message, 1, columns=(name,)),))
    before, are_timestamps = read_times(reference[name], like=incoming[name] if whole else None)
    if np.isnan(before).all() and whole is None:
        raise InputError(f"time={name!r} has no value in the reference. Name a column of dates.")
    try:
        now, are_alike = read_times(incoming[name], like=reference[name])
    except InputError as error:
        return Timing(problems=(Reason("type_changed", str(error), columns=(name,)),))
    if np.isnan(now).all() or np.isnan(before).all() or are_alike != are_timestamps:
        message = f"{quoted(name)} does not hold times like the reference's in the incoming batch."
        return Timing(problems=(Reason("type_changed", message, columns=(name,)),))

    zone = options.span[0].tzinfo if options.span else getattr(reference[name].dtype, "tz", None)
    tick = tick_of(before, now)
    (first, last) = extent(now, tick)
    begins = extent(before, tick)[0]
    timing = Timing(
        reference=on_clock(before, zone),
        batch=on_clock(now, zone),
        zone=zone,
        dates=Dates(first, last + tick, are_timestamps, last),
        lags=(Lag("reference", begins - last, are_timestamps),) if last < begins else (),
    )
    changes = {column: clock_time(moment) for column, moment in options.since.items()}
    since = {column: at for column, at in changes.items() if (timing.reference >= at).any()}
    if whole is not None:
        timing = replace(timing, periods=whole.periods, since=since, lags=())
    else:
        timing = _with_periods(replace(timing, since=since), sides, options, are_timestamps)
    past = _gather(timing, sides[0], reference, options, zone, are_timestamps)
    if past is not None and whole is not None and whole.past is not None:
        past = replace(past, slow=whole.past.slow, may_be_null=whole.past.may_be_null)
    elif past is not None:
        past = _with_habits(past, incoming, timing.batch, options, are_timestamps)
    return replace(timing, past=past)


def _with_periods(
    timing: Timing, sides: tuple[Side, Side], options: Options, are_timestamps: bool
) -> Timing:
    step = None if options.every is None else parse_every(options.every)
    cautions: tuple[str, ...] = ()
    if step is not None and step[1] != "rows" and not are_timestamps:
        cautions = (
            f"{quoted(options.time)} holds numbers and not dates, so the length of a period was "
            "taken from this batch, and not from every=.",
        )
    periods = cut_past(
        timing.reference,
        timing.batch,
        step=step,
        start=clock_time(options.span[0]) if options.span else None,
        are_timestamps=are_timestamps,
        batch_rows=sides[1].population,
        drawn_share=len(timing.reference) / sides[0].population,
    )
    return replace(timing, periods=periods, cautions=cautions)


def _gather(
    timing: Timing,
    side: Side,
    sample: pd.DataFrame,
    options: Options,
    zone: tzinfo | None,
    are_timestamps: bool,
) -> Past | None:
    if (every := timing.periods) is None or len(every) < FEWEST_PERIODS:
        return None
    period_of_sample = every.of(timing.reference)
    sampled = np.bincount(period_of_sample + 1, minlength=len(every) + 1)[1:]
    expected = sampled * (side.rows / len(sample))
    if len(usable := np.flatnonzero(expected >= _LEAST_ROWS)) < FEWEST_PERIODS:
        return None
    calendar = Rhythms.of(every, float(np.nanmin(timing.batch)), are_timestamps=are_timestamps)
    chosen = usable[calendar.take(usable).most_telling(MOST_PERIODS)]
    rates = np.zeros(len(every) + 1)
    rates[chosen] = _ROWS_PER_PERIOD / expected[chosen]
    ignored = set(options.ignore) - {options.time, options.target}
    used = [name for name in sample.columns if name not in ignored]
    draw = partial(_draw, used, every, rates, options.seed)
    is_whole = not side.needs_scoring(sample)
    if is_whole:
        parts = [draw(sample, timing.reference)]
    else:  # A sample of a long history holds too few rows of any one period, so a pass gets more.
        parts = list(side.map(partial(_draw_from_chunk, draw, str(options.time), zone)))
    rows, positions, times, ranks, counts = zip(*parts, strict=True)
    period_of_row = np.searchsorted(chosen, every.of(np.concatenate(times)))
    order = np.lexsort((np.concatenate(ranks), period_of_row))
    sizes = np.sum(counts, axis=0) * (side.population / side.rows)
    counted = np.flatnonzero(sizes)[-_MOST_COUNTED_PERIODS:]
    return Past(
        periods=every.take(chosen),
        calendar=calendar.take(chosen),
        rows=joined(rows).iloc[order],
        period_of_row=period_of_row[order],
        times=np.concatenate(times)[order],
        positions=positions[0][order] if is_whole else None,
        sizes=sizes[counted],
        sizes_calendar=calendar.take(counted),
        period_of_sample=period_of_sample,
    )


_Drawn = tuple[pd.DataFrame, Places, Floats, Floats, NDArray[np.intp]]


def _draw_from_chunk(
    draw: partial[_Drawn], name: str, zone: tzinfo | None, chunk: pd.DataFrame
) -> _Drawn:
    times = read_times(chunk[name])[0] if len(chunk) else np.zeros(0)
    return draw(chunk, on_clock(times, zone))


def _draw(
    used: list[str], periods: Periods, rates: Floats, seed: int, chunk: pd.DataFrame, times: Floats
) -> _Drawn:
    """The drawn rows with their positions, times and random ranks. Then each period's count."""
    places = periods.of(times)
    inside = np.flatnonzero(rates[places] > 0)
    rows = chunk[used].iloc[inside]
    ranks = mix(fingerprints(rows, used), seed + 1) / 2.0**64
    is_drawn = ranks < rates[places[inside]]
    counts = np.bincount(places + 1, minlength=len(periods) + 1)[1:]
    return rows[is_drawn], inside[is_drawn], times[inside[is_drawn]], ranks[is_drawn], counts


def _with_habits(
    past: Past, batch: pd.DataFrame, batch_times: Floats, options: Options, are_timestamps: bool
) -> Past:
    named = options.columns - {*options.categorical, options.segment}
    features = past.rows[[name for name in past.rows if name not in named and name in batch]]
    times = np.append(past.times, batch_times)
    nulls = features.isna().groupby(past.period_of_row).mean()
    return replace(
        past,
        slow=slow_columns(features, past.period_of_row, batch, times, are_timestamps),
        may_be_null=list(features.columns[((nulls == 1).sum() >= 2) | (nulls.median() > 0.5)]),
    )
