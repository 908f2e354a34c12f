import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from shiftguard import record_run
from shiftguard._core import files
from shiftguard._monitoring.gate_status import read_gates
from shiftguard._monitoring.overview import overview_dict
from shiftguard._monitoring.site import write_overview
from shiftguard._monitoring.timelines import GateTimeline
from tests.monitoring.gates import BLOCK, NOW, PASS, add_gate


def states(root, **options):
    return [(gate.name, gate.state) for gate in read_gates(root, **options)]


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
    assert "run-old" in GateTimeline(gate).html()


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


@pytest.mark.parametrize("values", [True, False])
def test_a_site_can_be_moved_alone_and_every_page_leads_back(tmp_path, values):
    add_gate(tmp_path / "before", "dag/task", PASS, PASS, BLOCK, PASS, save=True)
    root = (tmp_path / "before").rename(tmp_path / "after")
    shutil.rmtree(root / "dag/task/runs/day 3:00")
    write_overview(read_gates(root), tmp_path / "site", values=values)
    shutil.rmtree(root)
    site = (tmp_path / "site").rename(tmp_path / "published")
    pages = {page.name: page.read_text(encoding="utf-8") for page in site.iterdir()}
    links = {name: set(re.findall(r'<a href="([^"]+)"', page)) for name, page in pages.items()}
    assert set().union(*links.values()) == set(pages) and len(pages) == 5
    assert all("index.html" in links[name] for name in pages.keys() - {"index.html"})
    assert all("dag/task" in page for page in pages.values())
    assert any("S3CRET" in page for page in pages.values()) == values
