"""What the usual nightly call costs, beside two peers."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.speed import half_years, machine
from benchmarks.stream_tables import STREAMS

REPEATS = 3
HOTEL = STREAMS[0]
METHOD = f"""
    CPU seconds on one thread, from frames in memory to the result. Each figure is the median of
    {REPEATS} runs after a warm-up. On `hotel_bookings` shiftguard has `time=` and `target=`, and
    the peer the features alone. Deepchecks learns from at most 10,000 rows a side. The halves are
    the first and the second six months of `nyc_flights`. [Speed](speed.md) has wall times, and more
    peers.
    """


def run(quick: bool) -> str:
    times = HOTEL.rows[HOTEL.time]
    year = HOTEL.rows[times.between("2016-03-07", "2017-03-05")]
    week = HOTEL.rows[times.between("2017-03-06", "2017-03-12")]
    nightly = partial(sg.compare, **HOTEL.options)
    cases = [
        ("a week of `hotel_bookings` against its year", nightly, (year, week), "deepchecks", 1.5),
        (
            "`measure_shift`, halves of 10,000 rows",
            sg.measure_shift,
            half_years(10_000, 0),
            "deepchecks",
            0.2,
        ),
        ("`compare`, halves of 100,000 rows", sg.compare, half_years(100_000, 0), "evidently", 0.2),
    ]
    rows = []
    for title, call, pair, peer, most in cases[: 1 if quick else None]:
        ours, cells = _seconds(partial(call, *pair, n_jobs=1)), ["", "", ""]
        if SCOPE.peers:
            roles = [HOTEL.time, HOTEL.target]
            plain = tuple(
                x.drop(columns=roles, errors="ignore").reset_index(drop=True) for x in pair
            )
            found = peers.detect(peer, [plain] * (REPEATS + 1), cached=False)
            theirs = median(each.cpu_seconds for each in found[1:])
            ratio = ours / theirs
            cells = [
                f"{peers.NAMES[peer]}, {theirs:.2f}",
                f"{ratio:.2f}",
                f"{most}: {met(ratio <= most)}",
            ]
        rows.append([title, f"{ours:.2f}", *cells])
    header = ["call", "shiftguard", "peer", "ratio", "target"]
    return section("The daily check", METHOD, table(header, rows), _segments())


def _segments() -> str:
    rows = HOTEL.rows[HOTEL.rows[HOTEL.time].between("2016-01-04", "2016-07-03")]
    shops = np.random.default_rng(0).integers(15, size=10_000)
    rows = rows.sample(len(shops), random_state=0).assign(shop=shops)
    is_last = rows[HOTEL.time] >= "2016-06-20"
    call = partial(sg.compare, rows[~is_last], rows[is_last], **HOTEL.options, n_jobs=1)
    whole, split = (_seconds(partial(call, **{role: "shop"})) for role in ("ignore", "segment"))
    return (
        f"10,000 rows of `hotel_bookings` over 26 weeks, the last two as the batch, take "
        f"{whole:.2f}, and {split:.2f} with 15 segments. Measured on {machine()}."
    )


def _seconds(call: Callable[[], object]) -> float:
    taken = []
    for _ in range(REPEATS + 1):
        started = time.process_time()
        call()
        taken.append(time.process_time() - started)
    return median(taken[1:])
