"""Whether a rehearsal says what a real gate does, and how long it takes."""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import STREAMS, Stream
from shiftguard._monitoring.rehearsal.drill import Planted
from shiftguard._monitoring.rehearsal.faults import FAULTS, Site

#: {a stream: its period, its window, and how many periods are rehearsed}
GATES = {
    "hotel_bookings": ("7D", "26W", 26),
    "bike_hourly": ("14D", "24W", 12),
    "madison_crashes": ("M", "24M", 12),
}
LATER, CASES = 5, 30
METHOD = f"""
    Each gate is rehearsed up to {LATER + 1} periods before its table ends, with the drill on every
    column. A real gate then checks the same periods, and its action, reasons and notices must be
    the same. It goes on through the {LATER} later periods. {CASES} cells of the drill's grid, half
    of them small, are each planted in one of those, and checked by a copy of the gate's folder.
    A later period that is blocked even untouched takes no faults. "Foretold" counts the cases
    with the drill's very outcome: block, notice or missed. Times are CPU seconds on one thread.
    """


def said(report: sg.Report) -> set[tuple]:
    verdict = report.verdict
    return {(x.action, x.code, x.columns) for x in (*verdict.reasons, *verdict.notices)}


def planted(stream: Stream, start: pd.Timestamp, end: pd.Timestamp, trial: Planted) -> pd.DataFrame:
    """The table up to the end of a period, with that fault in the period."""
    rows, times = stream.rows, stream.rows[stream.time]
    before, batch = rows[times < start], rows[(times >= start) & (times < end)]
    batch, column = batch.reset_index(drop=True), trial.column or stream.time
    is_class = column == stream.target and stream.task == "classification"
    sorts = frozenset(["number"] if rows[column].dtype.kind in "if" and not is_class else [])
    rng = generator("rehearsal", stream.name, column, trial.fault)
    fault = next(each for each in FAULTS if each.name == trial.fault)
    broken = fault.plant(Site(before, batch, batch[stream.time], column, sorts, rng), fault.amount)
    return pd.concat([before, broken], ignore_index=True)


def outcome(report: sg.Report, untouched: sg.Report) -> str:
    if not report.holds():
        return "block"
    known = {(each.code, each.columns) for each in untouched.verdict.notices}
    is_new = any((each.code, each.columns) not in known for each in report.verdict.notices)
    return "notice" if is_new else "missed"


def drawn(stream: Stream, trials: tuple[Planted, ...], count: int) -> Iterator[Planted]:
    rng = generator("rehearsal", stream.name)
    for size in ("small", "large"):
        cells = [each for each in trials if each.size == size]
        yield from (cells[at] for at in rng.choice(len(cells), count // 2, replace=False))


def measure(stream: Stream, folder: Path, quick: bool) -> dict:
    every, window, periods = GATES[stream.name]
    periods, count = (3, 6) if quick else (periods, CASES)

    def gate(name: str) -> sg.Gate:
        return sg.Gate(folder / name, every=every, window=window, n_jobs=1, **stream.options)

    times = stream.rows[stream.time]
    starts = pd.date_range(times.min().normalize(), times.max(), freq=every.replace("M", "MS"))
    starts, began = starts[-LATER - 2 :], time.process_time()
    found = gate("real").rehearse(stream.rows, periods, start=starts[0])
    seconds = time.process_time() - began
    pairs = zip(found.periods, found.reports, strict=True)
    same = sum(said(gate("real").check(stream.rows, at)) == said(report) for at, report in pairs)

    later = []
    for start, end in pairwise(starts[1:]):
        shutil.copytree(folder / "real", folder / str(start.date()))
        untouched = gate("real").check(stream.rows, start)
        later += [(start, end, untouched)] if untouched.holds() else []
    cases = []
    for place, trial in enumerate(drawn(stream, found.drill.trials, count) if later else ()):
        start, end, untouched = later[place % len(later)]
        shutil.copytree(folder / str(start.date()), folder / f"case {place}")
        report = gate(f"case {place}").check(planted(stream, start, end, trial), start)
        cases.append((trial, outcome(report, untouched)))
    return {"found": found, "seconds": seconds, "same": same, "later": len(later), "cases": cases}


def run(quick: bool) -> str:
    results = {}
    for stream in (each for each in STREAMS if each.name in GATES):
        with TemporaryDirectory() as folder:
            results[stream.name] = measure(stream, Path(folder), quick)
    return written(results)


def written(results: dict[str, dict]) -> str:
    def foretold(cases: list[tuple[Planted, str]], size: str) -> str:
        hits = [trial.outcome == real for trial, real in cases if trial.size == size]
        return f"{sum(hits)} of {len(hits)}"

    rows = [
        (
            name,
            f"{each['same']} of {len(each['found'].periods)}",
            len(each["found"].questions),
            len(each["found"].drill.trials),
            each["later"],
            *(foretold(each["cases"], size) for size in ("small", "large")),
            f"{each['seconds']:.0f}",
        )
        for name, each in results.items()
    ]
    header = ("stream", "same verdicts", "questions", "cells", "sound later periods")
    cases = [case for each in results.values() for case in each["cases"]]
    share = np.mean([trial.outcome == real for trial, real in cases])
    counts, outcomes = (
        Counter((x.outcome, real) for x, real in cases),
        ("block", "notice", "missed"),
    )
    are_same = all(each["same"] == len(each["found"].periods) for each in results.values())
    seconds = results["hotel_bookings"]["seconds"]
    return section(
        "A rehearsal against a real gate",
        METHOD,
        table((*header, "foretold, small", "foretold, large", "seconds"), rows),
        table(
            ("the drill said", *(f"the gate: {each}" for each in outcomes)),
            [(told, *(counts[told, real] for real in outcomes)) for told in outcomes],
        ),
        f"- Every verdict is the real gate's: {met(are_same)}.\n"
        f"- The drill foretells {share:.0%} of the outcomes. Target 85%: {met(share >= 0.85)}.\n"
        f"- `hotel_bookings` takes {seconds:.0f} s. Target 300: {met(seconds < 300)}.",
    )
