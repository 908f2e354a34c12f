"""Seconds for one comparison, beside each peer on the same rows."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.tables import features, load

CLASSIFIER_PEERS = ("alibi", "deepchecks", "nannyml")
#: Deepchecks learns from at most this many rows a side.
DEEPCHECKS_ROWS = 10_000
EVERY_ROW = 100_000
TARGETS = ("what", "measured", "target", "")


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def machine() -> str:
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({platform.machine()}), Python {platform.python_version()}"


def flights(rows: int, repeat: int) -> peers.Pair:
    """Two disjoint samples, the second with more long flights, so that every step has work."""
    shuffled = features("nyc_flights").sample(frac=1, random_state=1000 * SCOPE.seed + repeat)
    rest = shuffled.iloc[rows:]
    later = rest.iloc[: min(len(rest), 2 * rows)]
    is_long = later["distance"] > later["distance"].median()
    kept = later[is_long | (later.index % 2 == 0)]
    return shuffled.iloc[:rows].reset_index(drop=True), kept.iloc[:rows].reset_index(drop=True)


def half_years(rows: int, repeat: int) -> peers.Pair:
    """A natural shift in many columns and their interactions, which is our slowest kind."""
    shuffled = features("nyc_flights").sample(frac=1, random_state=1000 * SCOPE.seed + repeat)
    is_early = shuffled["month"] <= 6
    early, late = (shuffled[half].drop(columns="month") for half in (is_early, ~is_early))
    return early.iloc[:rows].reset_index(drop=True), late.iloc[:rows].reset_index(drop=True)


def run(quick: bool) -> str:
    repeats = {1_000: 1} if quick else {1_000: 5, 10_000: 3, EVERY_ROW: 3}
    return section(
        "Speed",
        f"""
        {features("nyc_flights").shape[1]} columns of `nyc_flights`. Median wall time from frames in
        memory to the result, after one warm-up, each tool with its defaults and every core.
        Deepchecks samples {DEEPCHECKS_ROWS:,} rows a side; the others use every row.
        Measured on {machine()}.
        """,
        "With long flights made more common in the incoming batch:",
        *_race(flights, repeats),
        "The first half of the year against the second, a shift in many columns at once:",
        *_race(half_years, repeats),
        table(TARGETS, [_with_target(1 if quick else 5), _start_up(1 if quick else 5)]),
    )


def _race(draw: Callable[[int, int], peers.Pair], repeats: dict[int, int]) -> list[str]:
    cases = [(rows, draw(rows, n)) for rows, count in repeats.items() for n in range(count)]
    pairs = [draw(1_000, 99), *(pair for _, pair in cases)]
    timed = {
        f"`{call.__name__}`": [seconds(partial(call, *pair)) for pair in pairs]
        for call in (sg.measure_shift, sg.compare)
    }
    for peer in (*CLASSIFIER_PEERS, "evidently") if SCOPE.peers else ():
        timed[peer] = [d.seconds for d in peers.detect(peer, pairs, threads=None, cached=False)]
    medians = {
        name: {
            rows: median(t for (size, _), t in zip(cases, times[1:], strict=True) if size == rows)
            for rows in repeats
        }
        for name, times in timed.items()
    }
    times = table(
        ["seconds", *(f"{rows:,} rows a side" for rows in repeats)],
        (
            [peers.NAMES.get(name, name), *(f"{value:.3f}" for value in by_rows.values())]
            for name, by_rows in medians.items()
        ),
    )
    targets = [row for rows in repeats if SCOPE.peers for row in _targets(medians, rows)]
    return [times, table(TARGETS, targets)]


def _with_target(repeats: int) -> list[str]:
    rows = load("adult").drop(columns="split").sample(20_000, random_state=SCOPE.seed)
    call = partial(sg.compare, rows[:10_000], rows[10_000:], target="income")
    taken = median([seconds(call) for _ in range(repeats + 1)][1:])
    what = "`compare` with a target, `adult`, 10,000 rows a side by 15 columns"
    return [what, f"{taken:.2f} s", "about 3 s", met(taken <= 3)]


def _targets(medians: dict[str, dict[int, float]], rows: int) -> list[list[str]]:
    rivals = [p for p in CLASSIFIER_PEERS if p != "deepchecks" or rows <= DEEPCHECKS_ROWS]
    fastest = min(rivals, key=lambda peer: medians[peer][rows])
    targets = []
    for ours, peer, wanted in (
        ("`measure_shift`", fastest, 3 if rows == EVERY_ROW else 2),
        ("`compare`", "evidently", 1),
    ):
        ratio = medians[peer][rows] / medians[ours][rows]
        what = f"{ours} against {peers.NAMES[peer]}, {rows:,} rows"
        targets.append([what, f"{ratio:.1f} times as fast", f"{wanted}", met(ratio >= wanted)])
    return targets


def _start_up(repeats: int) -> list[str]:
    def launch(*command: object) -> float:
        call = partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
        return median([seconds(call) for _ in range(repeats + 1)][1:])

    ours = launch(Path(sys.executable).with_name("shiftguard"), "--help")
    theirs = launch(sys.executable, "-c", "import sklearn")
    measured = f"{ours:.3f} s against {theirs:.3f} s"
    return [
        "`shiftguard --help` against `import sklearn`",
        measured,
        "a third",
        met(3 * ours <= theirs),
    ]
