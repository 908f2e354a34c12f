"""How long the overview of many gates takes, from the start of the process to its end."""

from __future__ import annotations

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from sklearn.datasets import load_breast_cancer

import shiftguard as sg
from shiftguard._core.files import write_json
from shiftguard._gate.log import run_key, stamp

_WEB_PAGE = """
import sys
from shiftguard._monitoring.gate_status import read_gates
from shiftguard._monitoring.overview import overview_html
from shiftguard._monitoring.timelines import GateTimeline
timelines = [GateTimeline(gate, lambda *_: "r") for gate in read_gates(sys.argv[1])]
overview_html(timelines, lambda _: "t")
"""


def run(quick: bool) -> str:
    gates, days, repeats = (5, 60, 1) if quick else (50, 365, 3)
    sound, broken = _reports()
    histories: dict[str, Callable[[Path, int], object]] = {
        "all pass": lambda history, day: _record(history, day, sound),
        "every tenth run open": lambda history, day: _record(
            history, day, sound if day % 10 else broken
        ),
        "all pass, reports saved": lambda history, day: _record(history, day, sound, save=day < 14),
        "records of release 0.1": lambda history, day: _record_as_released(history, day, sound),
    }
    seconds: dict[str, list[str]] = defaultdict(list)
    for record in histories.values():
        with tempfile.TemporaryDirectory() as folder:
            root, command = Path(folder, "gates"), ["-m", "shiftguard", "overview"]
            _write_histories(root, gates, days, record)
            calls = {
                "`overview ROOT --json`": [*command, root, "--json"],
                "the page, as Airflow serves it": ["-c", _WEB_PAGE, root],
                "`overview ROOT --out DIR`, with every page": [*command, root, "--out", folder],
            }
            for name, call in calls.items():
                seconds[name].append(f"{_cpu_seconds(call, repeats):.2f}")
    return "\n".join(
        [
            "# The overview",
            "",
            f"{gates} gates with {days} daily runs each, on a local disk. Each run is a real "
            "comparison of 30 columns, with `time=`. CPU seconds of a new process, imports "
            f"included, as the median of {repeats}.",
            "",
            f"| what | {' | '.join(histories)} |",
            "|---|" + "--:|" * len(histories),
            *(f"| {name} | {' | '.join(row)} |" for name, row in seconds.items()),
        ]
    )


def _reports() -> tuple[sg.Report, sg.Report]:
    """A pass and a block."""
    tumours = load_breast_cancer(as_frame=True).frame
    tumours = tumours.sample(frac=1, random_state=0).assign(order=range(len(tumours)))
    reference, batch = tumours[:510], tumours[510:]
    sound, broken = (
        sg.compare(reference, each, target="target", time="order")
        for each in (batch, batch.assign(**{"mean area": -9999.0}))
    )
    assert sound.holds()
    assert not broken.holds()
    return sound, broken


def _record(history: Path, day: int, report: sg.Report, *, save: bool = False) -> None:
    time, folder = datetime.now(UTC) - timedelta(days=day), None
    if save:
        report.save(folder := history.parent / "runs" / str(day))
    sg.record_run(
        history, report, run_id=f"scheduled__{time.isoformat()}", time=time, folder=folder
    )


def _record_as_released(history: Path, day: int, report: sg.Report) -> None:
    time = datetime.now(UTC) - timedelta(days=day)
    stored = replace(report, profiles=()).to_dict(full=True)
    content = {"format_version": 1, "run_id": str(day), "time": time.isoformat(), "report": stored}
    write_json(history / f"run-{stamp(time)}--{day}-{run_key(str(day))}.json", content)


def _write_histories(
    root: Path, gates: int, days: int, record: Callable[[Path, int], object]
) -> None:
    """One gate is recorded run by run, and the others are copies of it."""
    first = root / "dag0" / "check" / "history"
    for day in reversed(range(days)):
        record(first, day)
    for gate in range(1, gates):
        shutil.copytree(first.parent, root / f"dag{gate}" / "check", copy_function=os.link)


def _cpu_seconds(arguments: list[object], repeats: int) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    seconds = []
    for _ in range(repeats):
        before = used()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        seconds.append(used() - before)
    return median(seconds)
