"""Time and memory as rows, columns and neighbours grow, and agreement between sources."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.speed import machine
from benchmarks.tables import features
from tests.services import running_postgres
from tests.sources.stores import KINDS, by_key, stored

MEMORY_LIMIT = 1.5e9
_GROUP_ROWS = 1_000_000
_WORDS = pa.array([f"value {number}" for number in range(12)])


def run(quick: bool) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [
            *by_rows(folder, 1_500_000 if quick else 20_000_000),
            *_columns(100 if quick else 1_000),
            _side_by_side(folder, 20_000 if quick else 100_000),
            _sources(folder, 500 if quick else 5_000),
        ]
    return section(
        "Scale",
        f"""
        The Parquet tables are generated: a key, 12 real, 4 whole and 4 text columns, with one
        column shifted. Each is compared in a fresh process that also saves the report, the
        weights and the flags. Time is the median of three such runs, with the two sizes taken in
        turn, and memory the highest resident size that any reached.
        No peer weights rows that do not fit in memory.
        The wide tables are normal numbers with one column shifted.
        The sources hold a sample of `nyc_flights`, of which half is drawn to learn from.
        Measured on {machine()}.
        """,
        table(["what", "measured", "target", ""], rows),
    )


def write_pair(folder: Path, rows: int) -> list[Path]:
    paths = [folder / f"{side}.parquet" for side in ("reference", "incoming")]
    for side, path in enumerate(paths):
        random = np.random.default_rng([SCOPE.seed, side])
        with pq.ParquetWriter(
            path, _group(random, 0, 0, 0).schema, use_dictionary=[f"text{n}" for n in range(4)]
        ) as writer:
            for start in range(0, rows, _GROUP_ROWS):
                size = min(_GROUP_ROWS, rows - start)
                writer.write_table(_group(random, side * rows + start, size, 0.4 * side))
    return paths


def _group(random: np.random.Generator, first_id: int, rows: int, shift: float) -> pa.Table:
    columns: dict[str, Any] = {"id": np.arange(first_id, first_id + rows)}
    columns |= {f"real{n}": random.normal(shift * (n == 0), size=rows) for n in range(12)}
    columns |= {f"whole{n}": random.integers(0, 10 * 4**n, rows) for n in range(4)}
    columns |= {f"text{n}": _WORDS.take(random.integers(0, 3 * n + 3, rows)) for n in range(4)}
    return pa.table(columns)


def measure(paths: list[Path], copies: int = 1) -> list[dict[str, Any]]:
    """Compare the files in that many processes at once."""
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.scale_worker", *paths, paths[0].parent / f"out{n}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=peers.environment(threads=None),
        )
        for n in range(copies)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    return [json.loads(worker.communicate()[0]) for worker in workers]


def _median_seconds(paths: list[Path], copies: int) -> float:
    """Of three runs, each as long as its slowest copy."""
    return median(max(done["seconds"] for done in measure(paths, copies)) for _ in range(3))


def by_rows(folder: Path, rows: int, repeats: int = 3) -> list[list[str]]:
    pairs = []
    for size in (rows // 10, rows):
        (folder / str(size)).mkdir()
        pairs.append(write_pair(folder / str(size), size))
    small, large = zip(*([measure(pair)[0] for pair in pairs] for _ in range(repeats)), strict=True)
    tenth, whole = (median(run["cpu"] for run in runs) for runs in (small, large))
    memory = max(run["bytes"] for run in large)
    written = pq.read_metadata(folder / str(rows) / "out0" / "weights.parquet").num_rows
    return [
        [
            f"{rows:,} rows a side by 20 columns",
            f"{memory / 1e9:.2f} GB; `{large[0]['action']}`, {written:,} weights written",
            "under 1.5 GB",
            met(memory < MEMORY_LIMIT and written == rows),
        ],
        [
            "against a tenth of the rows",
            f"{whole:.1f} against {tenth:.1f} CPU seconds: {whole / tenth:.1f} times",
            "at most 10",
            met(whole <= 10 * tenth),
        ],
    ]


def _columns(most: int) -> list[list[str]]:
    def wide(columns: int) -> peers.Pair:
        values = np.random.default_rng(SCOPE.seed).normal(size=(2, 10_000, columns))
        values[1, :, 0] += 0.4
        reference, incoming = (pd.DataFrame(side).add_prefix("x") for side in values)
        return reference, incoming

    sg.compare(*wide(2))
    widths = most // 10, most // 2, most
    times = [seconds(partial(sg.compare, *wide(width))) for width in widths]
    power = np.log(times[-1] / times[0]) / np.log(10)
    rows = [
        [
            f"`compare` on {' / '.join(f'{width:,}' for width in widths)} columns by 10,000 rows",
            f"{' / '.join(f'{time:.1f}' for time in times)} s: as columns to the power {power:.2f}",
            "about 1 (at most 1.15)",
            met(power <= 1.15),
        ]
    ]
    if SCOPE.peers:
        _, peer = peers.detect("evidently", [wide(2), wide(widths[0])], threads=None, cached=False)
        rows.append([f"Evidently on {widths[0]:,} of them", f"{peer.seconds:.1f} s", "", ""])
    return rows


def _side_by_side(folder: Path, rows: int) -> list[str]:
    paths = write_pair(folder, rows)
    alone, together = (_median_seconds(paths, copies) for copies in (1, 2))
    return [
        f"two comparisons at once, {rows:,} rows a side",
        f"{together:.2f} s against {alone:.2f} s alone: {together / alone:.1f} times",
        "at most 2.5",
        met(together <= 2.5 * alone),
    ]


def _sources(folder: Path, rows: int) -> list[str]:
    pair = [frame.reset_index(names="flight_id") for frame in flights(rows, 0)]
    compare = partial(sg.compare, key="flight_id", max_rows=rows // 2)
    expected = compare(*pair)
    kinds = [kind for kind in KINDS if kind != "s3"]
    with running_postgres() as server:
        store = partial(stored, server=lambda _: server.url)
        reports = [
            compare(*(store(frame, kind, folder / f"t{k}_{n}") for n, frame in enumerate(pair)))
            for k, kind in enumerate(kinds)
        ]
    same = sum(report.verdict.action == expected.verdict.action for report in reports)
    gap = max((by_key(report) - by_key(expected)).abs().max() for report in reports)
    return [
        f"pandas against {', '.join(kinds)}",
        f"the same action in {same} of {len(kinds)}; weights differ by at most {gap:.1g}",
        "the same action, and weights within 0.01",
        met(same == len(kinds) and gap < 0.01),
    ]


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def flights(rows: int, repeat: int) -> peers.Pair:
    """Two disjoint samples, the second with more long flights, so that every step has work."""
    shuffled = features("nyc_flights").sample(frac=1, random_state=1000 * SCOPE.seed + repeat)
    rest = shuffled.iloc[rows:]
    later = rest.iloc[: min(len(rest), 2 * rows)]
    is_long = later["distance"] > later["distance"].median()
    kept = later[is_long | (later.index % 2 == 0)]
    return shuffled.iloc[:rows].reset_index(drop=True), kept.iloc[:rows].reset_index(drop=True)
