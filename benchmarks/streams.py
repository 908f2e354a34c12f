"""Whether the gate stays quiet on real streams, and still blocks the faults planted in them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.faults import FAULTS, Broken, Fault
from benchmarks.incidents import FURTHER, INCIDENTS, SHIFTS, UNSEEN
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import Stream, streams
from benchmarks.tables import load

UNTOUCHED, OF_EACH_FAULT, REPLAYED = 16, 2, 12
#: Each group of planted kinds, with its targets overall and for each kind.
GROUPS = {
    "faults that the first checks were written for": (FAULTS, 0.95, None),
    "everyday incidents": (INCIDENTS, 0.92, 0.75),
    "further faults": (FURTHER, None, None),
    "unseen faults": (UNSEEN, 0.85, None),
}

METHOD = f"""
    Each batch is held against the periods just before it, in time order (`stream_tables.py`), with
    `time=`, `target=` and its labels. Up to {UNTOUCHED} untouched periods are spread over each
    stream, and no real fault was taken out of them. Each kind of `faults.py` and `incidents.py` is
    planted {OF_EACH_FAULT} times in each stream that has the columns for it, and is given `every=`.
    A fault counts as blocked only if a blocking reason names its column or its slice.

    The search's constants were chosen on the seven tuning streams, with other draws. The unseen
    faults were written down before the search was, and took no part in its tuning.
    """


@dataclass(frozen=True)
class Case:
    stream: Stream
    period: int
    #: None for an untouched period.
    fault: str | None
    broken: Broken


def cases(
    stream: Stream, untouched: int, of_each_fault: int, kinds: Mapping[str, Fault] = FAULTS
) -> Iterator[Case]:
    rng, later = generator("streams", stream.name), stream.later_periods()[REPLAYED:]
    for place in np.unique((np.arange(untouched) + rng.random()) * len(later) // (untouched or 1)):
        period = later[int(place)]
        yield Case(stream, period, None, Broken(stream.pair(period)[1]))
    for name, plant in kinds.items():
        rng = generator("streams", stream.name, name)
        for period in rng.choice(later, of_each_fault).tolist():
            if (broken := plant(stream, *stream.pair(period), rng)) is not None:
                yield Case(stream, period, name, broken)


def compare(
    case: Case, window: int | None = None, *, dated: bool = True, labelled: bool = False
) -> sg.Report:
    stream = case.stream
    reference, batch = stream.pair(case.period, window)[0], case.broken.batch
    every = stream.every if case.fault == "cut short" or (case.fault and stream.has_dates) else None
    if labelled:
        return sg.compare(reference, batch, every=every, **stream.options)
    reference, batch = (side.drop(columns=stream.target) for side in (reference, batch))
    if not dated:
        return sg.compare(reference, batch, ignore=stream.time)
    return sg.compare(reference, batch, time=stream.time, every=every)


def is_blocked(case: Case, verdict: object) -> bool:
    blocking = [reason for reason in verdict.reasons if reason.action == "block"]
    wanted = set(case.broken.columns)
    return any(not wanted or wanted & set(reason.columns) for reason in blocking)


def outcome(case: Case) -> dict[str, object]:
    report = compare(case, labelled=True)
    blocking = [reason for reason in report.verdict.reasons if reason.action == "block"]
    touched, truth, f1 = {*case.broken.columns, case.stream.time}, case.broken.rows, np.nan
    if truth is not None and blocking:
        found = report.faulty.to_numpy()
        f1 = 2 * (found & truth).sum() / (found.sum() + truth.sum())
    strays = [each for each in blocking if each.columns and touched.isdisjoint(each.columns)]
    return {
        "stream": _named(case.stream),
        "held_out": case.stream.is_held_out,
        "period": case.period,
        "kind": case.fault or "untouched",
        "action": str(report.verdict.action),
        "blocked": is_blocked(case, report.verdict),
        "corrected": report.verdict.action in ("reweight", "update"),
        "f1": f1,
        "blames_another": bool(strays) if blocking and case.broken.columns else np.nan,
        "why": report.verdict.reasons[0].message,
    }


def run(quick: bool) -> str:
    kinds = SHIFTS | {name: x for group, *_ in GROUPS.values() for name, x in group.items()}
    counts = (4, 1) if quick else (UNTOUCHED, OF_EACH_FAULT)
    found = [outcome(case) for stream in streams() for case in cases(stream, *counts, kinds)]
    return summary(pd.DataFrame(found))


def summary(found: pd.DataFrame) -> str:
    quiet, header = found[found["kind"] == "untouched"], ["cases", "tuning", "held out", "all"]
    by_stream = [_row(name, rows, "blocked") for name, rows in quiet.groupby("stream", sort=False)]
    parts = [
        table(
            ["untouched periods blocked", *header, "target"],
            [*by_stream, _row("**all**", quiet, "blocked", most=0.03)],
        ),
        table(
            ["untouched period that was blocked", "why"],
            [(f"{x.stream}, {x.period}", x.why) for x in quiet[quiet["blocked"]].itertuples()],
        ),
    ]
    groups = {f"{title}: blocked": (*rest, "blocked") for title, rest in GROUPS.items()}
    groups["real shifts: `reweight` or `update`"] = (SHIFTS, 0.9, None, "corrected")
    for title, (kinds, overall, of_each, measure) in groups.items():
        chosen = found[found["kind"].isin(kinds)]
        rows = [_row(k, x, measure, least=of_each) for k, x in chosen.groupby("kind", sort=False)]
        rows.append(_row("**all**", chosen, measure, least=overall))
        parts.append(table([title, *header, "target"], rows))
    shifts = found[found["kind"].isin(SHIFTS)]
    quality = [
        _row("F1 of `report.faulty`, where a rule can tell the rows", found, "f1", least=0.95),
        _row("blocks with a reason on an untouched column", found, "blames_another", most=0.05),
        _row("real shifts that were blocked", shifts, "blocked"),
    ]
    return section(
        "Real streams: seasons and faults",
        METHOD,
        *parts,
        table(["what a block says", *header, "target"], quality),
        table(["real novelty, with `time=`", "periods learned from", "action"], list(_novelty())),
        table(["cost of `time=`", "periods", "CPU seconds", "plain", "times"], list(_costs())),
    )


def _row(
    name: str, rows: pd.DataFrame, measure: str, *, least: float | None = None, most: float = 0
) -> list[object]:
    rows = rows.dropna(subset=measure)
    values = rows[measure].astype(float)
    shares = values[~rows["held_out"]].mean(), values[rows["held_out"]].mean(), values.mean()
    holds = shares[2] <= most if most else shares[2] >= (least or 0)
    target = f"{least or most:.0%}: {met(holds)}" if least or most else ""
    return [name, len(rows), *("" if np.isnan(x) else f"{x:.1%}" for x in shares), target]


def _named(stream: Stream) -> str:
    return f"`{stream.name}`" + " (held out)" * stream.is_held_out


def _novelty() -> Iterator[list[object]]:
    bank = load("bank_marketing").drop(columns="duration")
    year = pd.to_datetime(bank["month_start"]).dt.year
    wine = load("wine_quality").sort_values("colour", ascending=False, kind="stable")
    wine = wine.assign(row=np.arange(len(wine)))
    white, red = (wine[wine["colour"] == each].drop(columns="colour") for each in ("white", "red"))
    hotel = streams()[0]
    before, batch = hotel.pair(hotel.later_periods()[0])
    batch = batch.assign(meal=batch["meal"].mask(np.arange(len(batch)) % 10 == 0, "AI"))
    by_month = {"time": "month_start", "every": "M"}
    for name, reference, incoming, options in (
        ("`bank_marketing`, 2008 against 2010", bank[year == 2008], bank[year == 2010], by_month),
        ("white against red wine, in file order", white, red[:500], {"time": "row"}),
        ("a new category in 10% of `hotel_bookings`", before, batch, {"time": hotel.time}),
    ):
        report = sg.compare(reference, incoming, **options)
        yield [name, report.ordinary.periods, f"`{report.verdict.action}`"]


def _costs() -> Iterator[list[object]]:
    by_name = {stream.name: stream for stream in streams()}
    for name, window in (
        ("noaa_weather", 16),
        ("noaa_weather", 200),
        ("bike_hourly", 50),
        ("nyc_flights", 180),
    ):
        stream = by_name[name]
        period = stream.later_periods()[-1]
        case, seconds = Case(stream, period, None, Broken(stream.pair(period)[1])), []
        for dated in (True, False) * 3:
            started = time.process_time()
            compare(case, window, dated=dated)
            seconds.append(time.process_time() - started)
        with_time, plain = np.median(np.reshape(seconds, (3, 2)), axis=0)
        yield [f"`{name}`", window, f"{with_time:.2f}", f"{plain:.2f}", f"{with_time / plain:.1f}"]
