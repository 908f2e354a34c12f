import os
import shutil
import time
from datetime import timedelta

import pytest

from shiftguard import Report, record_run
from shiftguard._core import files
from shiftguard._gate.recording import record_event
from shiftguard._gate.saved_runs import NOTE, page_of
from shiftguard._monitoring.gate_status import read_gates
from shiftguard._monitoring.pruning import prune
from tests.gate import weeks
from tests.monitoring.gates import BLOCK, PASS, add_gate, save_run
from tests.report import reports


def prune_all(root):
    list(prune(root, older_than=timedelta(minutes=-1)))


def saved(root):
    return sorted(each.parent.name for each in root.rglob("report.json"))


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
        *(f"day {age}:00/{NOTE}" for age in (2, 3)),
        *(f"day 2:00/{name}.parquet" for name in ("weights", "unsupported")),
    }
    assert Report.load(f"{root}/gate/runs/day 1:00").holds()
    [gate] = read_gates(root)
    assert len(gate.runs) == 4
    gone = [run for run in gate.runs if not page_of(run, run.verdict, gate.open, {}, values=True)]
    assert {run.run_id for run in gone} == {"2", "3"}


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


@pytest.mark.parametrize("has_notes", [True, False])
def test_the_latest_report_stays_when_its_record_is_damaged(tmp_path, has_notes):
    add_gate(tmp_path, "gate", PASS, PASS, PASS, save=True)
    max((tmp_path / "gate/history").iterdir()).write_bytes(b"")
    for note in () if has_notes else list(tmp_path.rglob(NOTE)):
        note.unlink()
    prune_all(tmp_path)
    assert saved(tmp_path) == ["day 0:00", "day 1:00"]


@pytest.mark.parametrize(("history", "has_notes"), [("far/away", True), ("history", False)])
def test_the_latest_report_stays_when_its_history_is_outside_the_root(tmp_path, history, has_notes):
    for day in ("2025-01-01", "2025-01-02"):
        PASS.save(folder := tmp_path / "reports" / day)
        record_run(tmp_path / history, PASS, run_id=day, time=day, folder=folder)
        if not has_notes:
            (folder / NOTE).unlink()
    prune_all(tmp_path / "reports")
    assert saved(tmp_path) == ["2025-01-02"]


def test_a_file_that_is_not_the_one_that_was_saved_stays(tmp_path):
    reports.report().save(tmp_path / "old")
    (tmp_path / "old/weights.parquet").write_bytes(b"the user's own")
    prune_all(tmp_path)
    assert [each.name for each in (tmp_path / "old").iterdir()] == ["weights.parquet"]


def test_a_waiting_report_stays_and_the_pages_of_earlier_tries_go(tmp_path):
    history = tmp_path / "history"
    for day, report in enumerate([BLOCK, BLOCK, PASS], 1):
        for _ in range(2):
            save_run(history, report, tmp_path / f"runs/{day}", run_id=str(day))
    record_event(history, "waiting", run_id="2")
    prune_all(tmp_path)
    assert sorted(each.name for each in (tmp_path / "runs").iterdir()) == ["2", "3"]


def test_a_gate_remembers_as_much_after_pruning(tmp_path):
    table, gate = weeks.with_sentinel(weeks.orders(12), [10]), weeks.gate_in(tmp_path / "gate")
    for week in (9, 10, 11):
        gate.check(table, weeks.start(week))
    shutil.copytree(tmp_path / "gate", tmp_path / "unpruned")
    prune_all(tmp_path / "gate")
    assert len(saved(tmp_path / "gate")) == 1
    for week in (9, 11):
        rows, weights = gate.training_rows(table, weeks.start(week))
        before = weeks.gate_in(tmp_path / "unpruned").training_rows(table, weeks.start(week))
        assert rows.equals(before[0])
        assert weights.equals(before[1])
    assert 10 not in weeks.weeks_in(rows)
