"""Whether the gate stays quiet on real streams, and still blocks the faults planted in them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.faults import FAULTS, Broken, Fault
from benchmarks.incidents import FURTHER, INCIDENTS, SHIFTS, SUBTLE, UNSEEN
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import Stream, streams
from benchmarks.tables import load

UNTOUCHED, OF_EACH_FAULT, REPLAYED = 24, 1, 12
#: Each group of planted kinds, with its targets for blocks, and for blocks or notices.
GROUPS = {
    "everyday faults and incidents": (FAULTS | INCIDENTS, None, 0.92),
    "further faults": (FURTHER | SUBTLE, None, None),
    "unseen faults": (UNSEEN, 0.8, 0.9),
}
#: These codes claim one particular fault. For any other planted kind, they name the wrong one.
_CLAIMS = {
    "swapped_columns": ("swapped",),
    "loaded_twice": ("loaded twice", "a slice is there four times"),
    "stale": ("stale",),
    "labels_reversed": ("labels inverted",),
    "label_leak": ("a column gives the label away", "null exactly where the label is 1"),
}
METHOD = f"""
    Each batch is held against all the periods in the window before it (`stream_tables.py`), with
    `time=`, `every=`, `target=` and its labels. {UNTOUCHED} consecutive periods of each stream are
    left untouched, and no real fault was taken out of them or of their references. Each kind of
    `faults.py` and `incidents.py` is planted once in each stream that has the columns for it.
    A fault counts only if a reason or a notice names its column or its slice. A shift draws 40% of
    a period without replacement, against a reference that is thinned alike.

    The checks' constants were chosen on the 17 tuning streams. The five held-out streams and the
    unseen faults were first run once the design was settled. That run blocked 23% of the untouched
    held-out periods, most of them in `hospital_billing`. The handling of slow real changes was
    mended for that, so the held-out figures here are no longer blind.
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
    later = stream.later_periods()
    first = generator("streams", stream.name).integers(max(len(later) - untouched, 0) + 1)
    for period in later[first : first + untouched]:
        yield Case(stream, period, None, Broken(stream.pair(period)[1]))
    later = later[min(REPLAYED, len(later) // 2) :]
    for name, plant in kinds.items():
        rng = generator("streams", stream.name, name)
        for period in rng.choice(later, of_each_fault).tolist():
            if (broken := plant(stream, *stream.pair(period), rng)) is not None:
                yield Case(stream, period, name, broken)


def arguments(case: Case, window: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame, dict]:
    """The reference, the batch, and the options of a dated comparison with labels."""
    stream, kept = case.stream, case.broken.kept
    reference = stream.pair(case.period, window)[0]
    reference = reference[generator("thin", stream.name).random(len(reference)) < kept]
    every = stream.every if stream.has_dates or case.fault == "cut short" else None
    return reference, case.broken.batch, stream.options | {"every": every}


def compare(
    case: Case, window: int | None = None, *, dated: bool = True, labelled: bool = False
) -> sg.Report:
    *sides, options = arguments(case, window)
    if labelled:
        return sg.compare(*sides, **options)
    sides = [side.drop(columns=case.stream.target) for side in sides]
    if not dated:
        return sg.compare(*sides, ignore=case.stream.time)
    return sg.compare(*sides, time=case.stream.time, every=options["every"])


def is_named(case: Case, reasons: Iterable[sg.Reason]) -> bool:
    wanted = set(case.broken.columns)
    return any(not wanted or wanted & set(reason.columns) for reason in reasons)


def is_blocked(case: Case, verdict: sg.Verdict) -> bool:
    return is_named(case, [reason for reason in verdict.reasons if reason.action == "block"])


def outcome(case: Case, report: sg.Report) -> dict[str, object]:
    verdict, truth, f1, is_wrong = report.verdict, case.broken.rows, np.nan, np.nan
    first = verdict.reasons[0]
    if verdict.action == "block" and truth is not None:
        found = report.faulty.to_numpy()
        f1 = 2 * (found & truth).sum() / (found.sum() + truth.sum())
    if verdict.action == "block" and case.fault not in (None, *SHIFTS):
        touched = case.broken.columns
        is_elsewhere = bool(touched and first.columns) and first.columns[0] not in touched
        is_wrong = is_elsewhere or case.fault not in _CLAIMS.get(first.code, [case.fault])
    return {
        "stream": _named(case.stream),
        "held_out": case.stream.is_held_out,
        "period": case.period,
        "kind": case.fault or "untouched",
        "blocked": is_blocked(case, verdict),
        "told": is_blocked(case, verdict) or is_named(case, verdict.notices),
        "corrected": verdict.action in ("reweight", "update"),
        "f1": f1,
        "is_wrong": is_wrong,
        "why": first.message,
    }


def all_cases(chosen: Iterable[Stream], quick: bool) -> Iterator[Case]:
    kinds = SHIFTS | {name: x for group, *_ in GROUPS.values() for name, x in group.items()}
    for stream in chosen:
        yield from cases(stream, 4 if quick else UNTOUCHED, OF_EACH_FAULT, kinds)


def run(quick: bool) -> str:
    found = [outcome(case, compare(case, labelled=True)) for case in all_cases(streams(), quick)]
    return summary(pd.DataFrame(found))


def summary(found: pd.DataFrame) -> str:
    quiet, header = found[found["kind"] == "untouched"], ["cases", "tuning", "held out", "all"]
    shifts = found[found["kind"].isin(SHIFTS)]
    picked = shifts[shifts["kind"] != "concept shift"]
    overall = [
        _row("untouched periods blocked", quiet, "blocked", most=0.07),
        _row("untouched periods blocked or noticed", quiet, "told", most=0.15),
    ]
    for title, (kinds, blocked, told) in GROUPS.items():
        chosen = found[found["kind"].isin(kinds)]
        overall.append(_row(f"{title} blocked", chosen, "blocked", least=blocked))
        overall.append(_row(f"{title} blocked or noticed", chosen, "told", least=told))
    overall += [
        _row("covariate and label shifts blocked", picked, "blocked", most=0.05),
        _row("shifts that give `reweight` or `update`", shifts, "corrected"),
        _row(
            "first reason on an untouched column, or the wrong fault", found, "is_wrong", most=0.05
        ),
        _row("F1 of `report.faulty`, where a rule can tell the rows", found, "f1"),
    ]
    return section(
        "Real streams: seasons and faults",
        METHOD,
        table(["what", *header, "target"], overall),
        shares("untouched periods", quiet, "stream"),
        blocked_periods(quiet),
        shares("planted", found[found["kind"] != "untouched"], "kind"),
        table(["real novelty, with `time=`", "periods learned from", "action"], list(_novelty())),
    )


def blocked_periods(quiet: pd.DataFrame) -> str:
    rows = [(f"{x.stream}, {x.period}", x.why) for x in quiet[quiet["blocked"]].itertuples()]
    return table(["untouched period that was blocked", "why"], rows)


def shares(title: str, found: pd.DataFrame, by: str) -> str:
    rows = [
        [name, len(each), f"{each['blocked'].mean():.0%}", f"{each['told'].mean():.0%}"]
        for name, each in found.groupby(by, sort=False)
    ]
    return table([title, "cases", "blocked", "blocked or noticed"], rows)


def _row(
    name: str, rows: pd.DataFrame, measure: str, *, least: float | None = None, most: float = 0
) -> list[object]:
    rows = rows.dropna(subset=measure)
    values = rows[measure].astype(float)
    means = values[~rows["held_out"]].mean(), values[rows["held_out"]].mean(), values.mean()
    holds = means[2] <= most if most else means[2] >= (least or 0)
    target = f"{least or most:.0%}: {met(holds)}" if least or most else ""
    return [name, len(rows), *("" if np.isnan(x) else f"{x:.1%}" for x in means), target]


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
