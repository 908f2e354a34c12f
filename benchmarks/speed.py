"""CPU seconds for one comparison, beside each peer on the same rows."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.stream_tables import STREAMS
from benchmarks.tables import features, load

PEERS = ("alibi", "deepchecks", "nannyml", "evidently")
#: Deepchecks learns from at most this many rows a side.
DEEPCHECKS_ROWS = 10_000
EVERY_ROW = 100_000
REPEATS = 3
TARGETS = ("what", "measured", "target", "")
TARGET = "arr_delay"
HOTEL = STREAMS[0]

#: Seconds by tool, then by rows.
Medians = dict[str, dict[int, float]]


def machine() -> str:
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({platform.machine()}), Python {platform.python_version()}"


def half_years(rows: int, repeat: int, *, with_target: bool = False) -> peers.Pair:
    """A natural shift in many columns and their interactions, which is our slowest kind."""
    shuffled = features("nyc_flights").sample(frac=1, random_state=1000 * SCOPE.seed + repeat)
    if with_target:
        shuffled = shuffled.join(load("nyc_flights")[TARGET])
    is_early = shuffled["month"] <= 6
    early, late = (shuffled[half].drop(columns="month") for half in (is_early, ~is_early))
    return early.iloc[:rows].reset_index(drop=True), late.iloc[:rows].reset_index(drop=True)


def run(quick: bool) -> str:
    sizes = (1_000,) if quick else (1_000, 10_000, EVERY_ROW)
    medians = _race(sizes)
    times = table(
        ["CPU seconds", *(f"{rows:,} rows a side" for rows in sizes)],
        (
            [peers.NAMES.get(name, name), *(f"{value:.2f}" for value in by_rows.values())]
            for name, by_rows in medians.items()
        ),
    )
    targets = [row for rows in sizes if SCOPE.peers for row in _targets(medians, rows)]
    targets += [_with_target(medians, sizes[-1]), _nightly()]
    return section(
        "Speed",
        f"""
        CPU seconds on one thread, from frames in memory to the result, each tool with its defaults.
        A figure is the median of {REPEATS} runs after a warm-up. The two sides are the first and
        the second half of the year in `nyc_flights`: a shift in many columns at once, which is
        shiftguard's slowest kind. Deepchecks samples {DEEPCHECKS_ROWS:,} rows a side, and the
        others use every row. On `hotel_bookings` shiftguard has `time=` and `target=`, and the
        peer the features alone. Measured on {machine()}.
        """,
        times,
        table(TARGETS, targets),
        _segments(),
    )


def _cpu_seconds(call: Callable[..., object], pairs: list[peers.Pair]) -> list[float]:
    taken = []
    for pair in pairs:
        started = time.process_time()
        call(*pair, n_jobs=1)
        taken.append(time.process_time() - started)
    return taken


def _peer_seconds(peer: str, pairs: list[peers.Pair]) -> list[float]:
    return [each.cpu_seconds for each in peers.detect(peer, pairs, cached=False)]


def _typical(call: Callable[..., object], pair: peers.Pair) -> float:
    return median(_cpu_seconds(call, [pair] * (REPEATS + 1))[1:])


def _race(sizes: tuple[int, ...]) -> Medians:
    """Each peer gets all cases in one process, since its imports take longer than most of them."""
    warm_up = half_years(1_000, 99)
    pairs = [warm_up, *(half_years(rows, repeat) for rows in sizes for repeat in range(REPEATS))]
    timed = {f"`{x.__name__}`": _cpu_seconds(x, pairs) for x in (sg.measure_shift, sg.compare)}
    for peer in PEERS if SCOPE.peers else ():
        timed[peer] = _peer_seconds(peer, pairs)
    return {
        name: dict(zip(sizes, np.median(np.reshape(times[1:], (-1, REPEATS)), axis=1), strict=True))
        for name, times in timed.items()
    }


def _targets(medians: Medians, rows: int) -> list[list[str]]:
    rivals = [peer for peer in PEERS if peer != "deepchecks" or rows <= DEEPCHECKS_ROWS]
    fastest = min(rivals, key=lambda peer: medians[peer][rows])
    targets = []
    for ours, peer, wanted in (
        ("`measure_shift`", fastest, 3 if rows == EVERY_ROW else 5),
        ("`compare`", "evidently", 5 if rows == EVERY_ROW else 1),
    ):
        ratio = medians[peer][rows] / medians[ours][rows]
        what = f"{ours} against {peers.NAMES[peer]}, {rows:,} rows"
        targets.append([what, f"{ratio:.1f} times as fast", f"{wanted}", met(ratio >= wanted)])
    return targets


def _with_target(medians: Medians, rows: int) -> list[str]:
    ours = _typical(partial(sg.compare, target=TARGET), half_years(rows, 0, with_target=True))
    what = f"`compare` with `{TARGET}` as the target, {rows:,} rows"
    if not SCOPE.peers:
        return [what, f"{ours:.2f} s", "", ""]
    theirs = medians["evidently"][rows]
    return [what, f"{ours:.2f} s", f"Evidently's {theirs:.2f} s with none", met(ours <= theirs)]


def _nightly() -> list[str]:
    times = HOTEL.rows[HOTEL.time]
    year = HOTEL.rows[times.between("2016-03-07", "2017-03-05")]
    week = HOTEL.rows[times.between("2017-03-06", "2017-03-12")]
    ours = _typical(partial(sg.compare, **HOTEL.options), (year, week))
    what = "a week of `hotel_bookings` against its year"
    if not SCOPE.peers:
        return [what, f"{ours:.2f} s", "", ""]
    roles = [HOTEL.time, HOTEL.target]
    plain = tuple(side.drop(columns=roles).reset_index(drop=True) for side in (year, week))
    theirs = median(_peer_seconds("deepchecks", [plain] * (REPEATS + 1))[1:])
    measured = f"{ours:.2f} s, or {ours / theirs:.1f} times Deepchecks' {theirs:.2f} s"
    return [what, measured, "at most 1.5 times", met(ours <= 1.5 * theirs)]


def _segments() -> str:
    rows = HOTEL.rows[HOTEL.rows[HOTEL.time].between("2016-01-04", "2016-07-03")]
    shops = np.random.default_rng(0).integers(15, size=10_000)
    rows = rows.sample(len(shops), random_state=0).assign(shop=shops)
    is_last = rows[HOTEL.time] >= "2016-06-20"
    whole, split = (
        _typical(partial(sg.compare, **HOTEL.options, **role), (rows[~is_last], rows[is_last]))
        for role in ({"ignore": "shop"}, {"segment": "shop"})
    )
    return (
        f"10,000 rows of `hotel_bookings` over 26 weeks, the last two as the batch, take "
        f"{whole:.1f} s, and {split:.1f} s with 15 segments."
    )
