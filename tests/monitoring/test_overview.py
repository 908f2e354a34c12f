import os
import re
import shutil
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote

import pytest

from shiftguard import Report, record_run
from shiftguard._core import files
from shiftguard._monitoring.overview import gate_timeline_html, overview_dict, read_gates
from shiftguard._monitoring.pruning import prune
from shiftguard._monitoring.site import write_overview
from tests.report import reports

NOW = datetime.now(UTC)
PASS, BLOCK = reports.passing(), reports.bad_batch("The column `age` is gone, S3CRET.")


def add_gate(root, name, *daily, days_ago=0, save=False):
    """Records the reports on days that follow each other, as the operators lay them out."""
    for age, report in enumerate(reversed(daily), days_ago):
        folder = f"{root}/{name}/runs/day {age}:00"
        if save:
            report.save(folder)
        when = NOW - timedelta(days=age)
        record_run(f"{root}/{name}/history", report, run_id=str(age), time=when, folder=folder)


def states(root, **options):
    return [(gate.name, gate.state) for gate in read_gates(root, **options)]


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "gates [1]")
    return f"{request.getfixturevalue('s3_bucket')}/{uuid.uuid4().hex}"


def test_gates_come_worst_first_and_a_corrupt_one_stops_nothing(root):
    add_gate(root, "a/fine", BLOCK, PASS)
    add_gate(root, "a/fine/tenant", PASS, BLOCK.allow("known", by="ana"))
    add_gate(root, "b/stopped", PASS, PASS, days_ago=9)
    add_gate(root, "c/corrupt", PASS, PASS)
    add_gate(root, "d/blocked", PASS, BLOCK)
    history = f"{root}/c/corrupt/history"
    files.write_bytes(f"{history}/{max(files.names_in(*files.filesystem(history)))}", b"{\0")
    assert states(root) == [
        ("d/blocked", "block"),
        ("c/corrupt", "unreadable"),
        ("b/stopped", "silent"),
        ("a/fine", "pass"),  # Its earlier block is still open.
        ("a/fine/tenant", "allowed"),
    ]
    causes = [gate["cause"] for gate in overview_dict(read_gates(root))["gates"]]
    for cause, words in zip(
        causes, ["`age` is gone", "JSON", "overdue", "still open", "by ana"], strict=True
    ):
        assert words in cause
    assert "S3CRET" not in str(overview_dict(read_gates(root), values=False))
    assert states(root, keep=lambda path: path[0] == "b") == [("b/stopped", "silent")]


@pytest.mark.parametrize("damage", [b"", b"[]", b"\xff", b'{"format_version": 1, "report": 3}'])
def test_damage_of_any_kind_is_named_on_both_pages(tmp_path, damage):
    add_gate(tmp_path, "gate", PASS, PASS)
    (tmp_path / f"gate/history/run-old-{'0' * 16}.json").write_bytes(damage)
    [gate] = read_gates(tmp_path)
    assert (gate.state, len(gate.runs)) == ("unreadable", 2)
    assert "run-old" in gate_timeline_html(gate.history, report_link=lambda *_: None)


@pytest.mark.parametrize(
    ("days", "asked_on", "is_silent"),
    [
        (range(20), 21.1, False),  # A run's time may be the start of its interval.
        (range(20), 22.5, True),
        ([day for day in range(26) if day % 7 < 5], 29.1, False),
        (range(0, 70, 7), 75, False),
        (range(0, 70, 7), 90, True),
        ([0], 20, False),
        ([0], 60, True),
    ],
)
def test_a_gate_is_silent_by_its_own_rhythm(tmp_path, days, asked_on, is_silent):
    for day in days:
        record_run(tmp_path, PASS, run_id=str(day), time=NOW + timedelta(days=day))
    assert read_gates(tmp_path, now=NOW + timedelta(days=asked_on))[0].is_silent == is_silent


def test_the_latest_runs_are_found_among_records_of_the_first_release(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/history-v1", tmp_path / "gate")
    (tmp_path / "gate/loop").symlink_to(tmp_path)
    for day in ("2025-02-01", "2025-02-02", "2025-04-01"):
        record_run(tmp_path / "gate", PASS, run_id=day, time=day)
    [gate] = read_gates(tmp_path, runs=2)
    assert [run.run_id for run in gate.runs] == ["2025-03-01", "2025-04-01"]
    assert gate.recorded == 4


def test_every_link_leads_to_a_file_after_the_outputs_have_moved(tmp_path):
    add_gate(tmp_path / "before", "dag/task", PASS, PASS, BLOCK, save=True)
    root = (tmp_path / "before").rename(tmp_path / "after")
    shutil.rmtree(root / "dag/task/runs/day 2:00")
    write_overview(read_gates(root), tmp_path / "site")
    links = {
        unquote(link)
        for page in (tmp_path / "site").iterdir()
        for link in re.findall(r'<a href="([^"]+)"', page.read_text(encoding="utf-8"))
    }
    assert len(links) == 4
    assert all((tmp_path / "site" / link).is_file() for link in links)


def test_pruning_keeps_the_history_the_latest_run_allowed_runs_and_other_files(root):
    add_gate(root, "gate", BLOCK, reports.report(), BLOCK.allow("known"), PASS, save=True)
    others = {"gate/runs/day 3:00/reference.csv": b"x\n1\n", "other/report.json": b"{}"}
    for name, content in others.items():
        files.write_bytes(f"{root}/{name}", content)
    system, path = files.filesystem(root)
    before = set(system.find(path))
    assert list(prune(root, older_than=timedelta(days=1))) == []
    soon = timedelta(minutes=-1)
    planned = list(prune(root, older_than=soon, dry_run=True))
    assert set(system.find(path)) == before
    assert list(prune(root, older_than=soon)) == planned
    system.invalidate_cache()
    assert {
        name.removeprefix(f"{path}/gate/runs/") for name in before - set(system.find(path))
    } == {
        *(f"day {age}:00/report.{form}" for age in (2, 3) for form in ("json", "html")),
        *(f"day 2:00/{name}.parquet" for name in ("weights", "unsupported")),
    }
    assert Report.load(f"{root}/gate/runs/day 1:00").holds()
    assert len(read_gates(root)[0].runs) == 4


def test_pruning_goes_by_age_and_follows_no_link_out_of_the_root(tmp_path):
    long_ago = time.time() - 100 * 86_400
    for name in ("root/old", "root/new", "elsewhere"):
        PASS.save(tmp_path / name)
        if name != "root/new":
            os.utime(tmp_path / name / "report.json", (long_ago, long_ago))
    (tmp_path / "root/link").symlink_to(tmp_path / "elsewhere")
    list(prune(tmp_path / "root", older_than=timedelta(days=90)))
    assert {each.name for each in (tmp_path / "root").iterdir()} == {"new", "link"}
    assert (tmp_path / "elsewhere/report.json").exists()
