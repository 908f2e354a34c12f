"""What a gate's first check costs, and how much its audit holds back of untouched streams."""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import shiftguard as sg
from benchmarks.closed_loop import dated
from benchmarks.markdown import met, section, table
from benchmarks.speed import machine
from benchmarks.stream_tables import MONTH, Stream, streams
from shiftguard._gate.items import open_items
from shiftguard._gate.ledger import read_ledger, that_can_last

RELEASED = "2592eeb"
ROOT = Path(__file__).parents[1]
MOST_FOR_FIRST, MOST_FOR_LATER, MOST_HELD = 3, 1.2, 0.07
#: Held-back periods in a row count as one lasting change from this many on.
LASTING = 3

#: Prints the CPU seconds of a first check and of later ones. It runs under either release.
_TIMING = """
import json, sys, tempfile, time
import numpy as np, pandas as pd, shiftguard as sg

random, count = np.random.default_rng(0), 56 * 2000
rows = pd.DataFrame(random.normal(size=(count, 8)).round(3), columns=list("abcdefgh"))
rows["shop"] = random.choice(["north", "south", "web"], count)
rows["label"] = rows["a"] + random.normal(size=count) > 0
rows["id"], monday = np.arange(count), pd.Timestamp("2024-01-01")
rows["at"] = monday + pd.to_timedelta(np.arange(count) * 302.4, "s")

def seconds(gate, week):
    began = time.process_time()
    assert gate.check(rows, monday + pd.Timedelta(weeks=week)).holds()
    return time.process_time() - began

def gate(window):
    options = {"target": "label", "key": "id", "n_jobs": 1}
    return sg.Gate(tempfile.mkdtemp(dir="."), time="at", every="7D", window=window, **options)

seconds(gate("8W"), 8)  # Loads every library.
gates = [gate("52W") for _ in range(2)]
first = min(seconds(each, 52) for each in gates)
print(json.dumps([first, min(seconds(gates[0], week) for week in (53, 54, 55))]))
"""


def run(quick: bool) -> str:
    return _cost() + "\n\n" + _held_back(streams()[:: 4 if quick else 1])


def _cost() -> str:
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASED, "shiftguard"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(Path(folder, "released"), filter="data")
        # That release draws its charts with a library that today's code does not need.
        install = ["uv", "pip", "install", "--quiet", "--target", "released", "leather"]
        subprocess.run(install, cwd=folder, check=True)
        (first, later), released = (_timed(x, folder) for x in (ROOT, Path(folder, "released")))
    rows = [
        ["today", f"{first:.2f} s", f"{later:.2f} s"],
        [RELEASED, *(f"{x:.2f} s" for x in released)],
    ]
    return section(
        "A gate's first check",
        f"""
        A generated table has 2,000 rows a week in 12 columns, and the window is 52 weeks. The
        first check audits them all. A later one finds that none has changed. Each figure is the
        least CPU time of two or three checks, on {machine()}.
        """,
        table(["code", "first check", "a later one"], rows),
        f"The first costs {first / later:.1f} times a later one. Target at most {MOST_FOR_FIRST}: "
        f"{met(first <= MOST_FOR_FIRST * later)}. A later one costs {later / released[1]:.2f} "
        f"times what it did in {RELEASED}. Target at most {MOST_FOR_LATER}: "
        f"{met(later <= MOST_FOR_LATER * released[1])}.",
    )


def _timed(package: Path, folder: str) -> list[float]:
    environment = os.environ | {"PYTHONPATH": str(package)}
    command = [sys.executable, "-c", _TIMING]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def _held_back(chosen: list[Stream]) -> str:
    counts = pd.DataFrame([_audited(each) for each in chosen])
    rows = [
        [f"`{stream.name}`" + " (held out)" * stream.is_held_out, *row]
        for stream, row in zip(chosen, counts.to_numpy().tolist(), strict=True)
    ]
    periods, _, _, held = counts.sum()
    header = ["stream", "periods", "held back at first", "lasting answers", "still held back"]
    return "\n\n".join(
        [
            "## What the audit holds back",
            "A gate's first check takes each untouched stream's last full period, with the "
            f"stream's usual window. Wherever {LASTING} or more periods in a row are held back for "
            "one fault, the first is allowed as lasting and the check is repeated. Real events "
            "were not taken out.",
            table(header, [*rows, ["**all**", *counts.sum()]]),
            f"{held / periods:.1%} of the periods stay held back. Target at most {MOST_HELD:.0%}: "
            f"{met(held <= MOST_HELD * periods)}.",
        ]
    )


def _audited(stream: Stream) -> tuple[int, int, int, int]:
    """The window's periods, those held back at first, the lasting answers, and those still held."""
    rows, first, length = dated(stream, stream.rows)
    period = stream.later_periods()[-1]
    start, lengths = first + period * length, {"every": length, "window": length * stream.window}
    if stream.length == MONTH:
        start = first.replace(day=1) + pd.DateOffset(months=period)
        lengths = {"every": "M", "window": f"{stream.window}M"}
    held: list[int] = []
    with TemporaryDirectory() as folder:
        gate = sg.Gate(folder, **lengths, **stream.options, n_jobs=1)
        while True:
            window = gate.check(rows, start).metadata["training"][:-1]
            held.append(sum(each["why"].startswith("held back") for each in window))
            items = open_items(read_ledger(Path(folder, "history")))
            firsts = [each.open[0] for each in items if len(each.open) >= LASTING]
            lasting = [each for each in firsts if that_can_last(each.findings, each.period)]
            if not lasting:
                return sum(each["rows"] > 0 for each in window), held[0], len(held) - 1, held[-1]
            gate.allow(lasting[-1].name, "A real change.", lasting=True, old_rows="keep")
