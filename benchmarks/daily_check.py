"""What the usual nightly call costs, beside the first release and beside two peers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.speed import machine, seconds
from benchmarks.stream_tables import STREAMS
from benchmarks.tables import DATA

RELEASED = "01c6fe5"
REPEATS = 3
HOTEL = STREAMS[0]
#: Each call, and how many times as fast as the release it should be.
TARGETS = {"`time=` and `target=`": 1.5, "15 segments too": 3, "200 columns, undated": 1.5}


def cpu_seconds() -> dict[str, float]:
    """Of whichever shiftguard is first on the path."""
    rng = np.random.default_rng(0)
    rows = HOTEL.rows[HOTEL.rows[HOTEL.time].between("2016-01-04", "2016-07-03")]
    rows = rows.sample(10_000, random_state=0).assign(shop=rng.integers(15, size=10_000))
    is_last = rows[HOTEL.time] >= "2016-06-20"
    wide = [pd.DataFrame(rng.normal(size=(5000, 200))) for _ in range(2)]
    calls = (
        lambda: sg.compare(rows[~is_last], rows[is_last], ignore="shop", **HOTEL.options),
        lambda: sg.compare(rows[~is_last], rows[is_last], segment="shop", **HOTEL.options),
        lambda: sg.compare(*wide),
    )
    calls[0]()

    def taken(call: object) -> float:
        started = time.process_time()
        call()
        return time.process_time() - started

    return {
        name: median(taken(call) for _ in range(REPEATS))
        for name, call in zip(TARGETS, calls, strict=True)
    }


def run(quick: bool) -> str:
    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASED, "shiftguard"], cwd=root)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        before, now = (_measured_in(first, root) for first in (Path(folder), root))
    rows = [
        [
            name,
            f"{before[name]:.2f}",
            f"{now[name]:.2f}",
            f"{(x := before[name] / now[name]):.1f}",
            f"{wanted}: {met(x >= wanted)}",
        ]
        for name, wanted in TARGETS.items()
    ]
    return section(
        "The daily check",
        f"""
        10,000 rows of `hotel_bookings` over 26 weeks, the last two as the batch; and 5,000 random
        rows a side of 200 columns. Each figure is the median of {REPEATS} runs after a warm-up,
        beside commit {RELEASED}. Then one week of `hotel_bookings` against its year, in wall time:
        ours with `time=` and `target=`, the peers on the features alone. Measured on {machine()}.
        """,
        table(["CPU seconds", "released", "now", "times as fast", "target"], rows),
        table(["a week against its year", "seconds"], _week_against_year()),
    )


def _measured_in(first: Path, root: Path) -> dict[str, float]:
    program = "import json, benchmarks.daily_check as it; print(json.dumps(it.cpu_seconds()))"
    paths = {"PYTHONPATH": f"{first}{os.pathsep}{root}", "SHIFTGUARD_BENCHMARK_DATA": str(DATA)}
    command = [sys.executable, "-c", program]
    return json.loads(subprocess.check_output(command, cwd=first, env=os.environ | paths))


def _week_against_year() -> list[list[str]]:
    times = HOTEL.rows[HOTEL.time]
    year = HOTEL.rows[times.between("2016-03-07", "2017-03-05")]
    week = HOTEL.rows[times.between("2017-03-06", "2017-03-12")]
    runs = range(REPEATS + 1)
    timed = {"shiftguard": [seconds(lambda: sg.compare(year, week, **HOTEL.options)) for _ in runs]}
    pair = tuple(
        x.drop(columns=[HOTEL.time, HOTEL.target]).reset_index(drop=True) for x in (year, week)
    )
    for peer in ("evidently", "deepchecks") if SCOPE.peers else ():
        found = peers.detect(peer, [pair for _ in runs], threads=None, cached=False)
        timed[peers.NAMES[peer]] = [each.seconds for each in found]
    return [[name, f"{median(each[1:]):.2f}"] for name, each in timed.items()]
