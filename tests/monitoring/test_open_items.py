import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftguard import SourceError, record_run
from shiftguard._core import files
from shiftguard._gate.recording import record_answer, record_error, record_event
from shiftguard._monitoring.gate_status import read_gate
from tests.monitoring.gates import BLOCK, PASS, add_gate, blocked_for, days_ago, quarantined

AGE, PLAN = blocked_for("age"), blocked_for("plan")


def opened(history, **options):
    """Each open item's state, the age of its first run, and its runs in all and unanswered."""
    items = read_gate(history, **options).open
    return [
        (i.state, (days_ago(0) - i.cases[0].time).days, len(i.cases), len(i.open)) for i in items
    ]


def test_a_lasting_fault_is_one_item_from_its_first_day_answered_or_not(tmp_path):
    history = add_gate(tmp_path, "g", PASS, *[AGE] * 5, blocked_for("plan", "age"), *[AGE] * 4)
    record_answer(history, "rejected", run_id="9", reason="broken")
    assert opened(history, runs=2) == [("block", 9, 10, 9)]


def test_another_fault_or_a_pass_between_begins_another_item(tmp_path):
    history = add_gate(tmp_path, "g", AGE, PASS, AGE, AGE, PLAN)
    assert opened(history) == [("block", 0, 1, 1), ("block", 2, 2, 2), ("block", 4, 1, 1)]


def test_an_error_does_not_end_a_fault_and_each_day_s_missing_file_is_one_error(tmp_path):
    history = add_gate(tmp_path, "g", AGE, AGE, AGE, AGE)
    for age in (2, 1):
        error = SourceError(f"There is no file day-{age}.csv.")
        record_error(history, error, run_id=str(age), time=days_ago(age))
    assert opened(history) == [("block", 3, 2, 2), ("error", 2, 2, 2)]


def test_an_old_block_stays_open_and_the_runs_that_passed_stay_unread(tmp_path, monkeypatch):
    history, read, read_many = (
        add_gate(tmp_path, "g", *[AGE] * 20, *[PASS] * 20),
        [],
        files.read_many,
    )
    monkeypatch.setattr(files, "read_many", lambda *a: read.extend(a[1]) or read_many(*a))
    assert opened(history, runs=2) == [("block", 39, 20, 20)]
    assert len(read) == 20 + 1 + 4


def test_an_error_with_no_run_is_closed_by_the_next_verdict(tmp_path):
    record_error(tmp_path, SourceError("There is no table."), run_id=None)
    assert (read_gate(tmp_path).state, len(opened(tmp_path))) == ("error", 1)
    record_run(tmp_path, PASS, run_id="next")
    assert (read_gate(tmp_path).state, opened(tmp_path)) == ("pass", [])


@pytest.mark.parametrize(
    ("days", "runs"),
    [("a", 0), ("aa", 2), ("a.a.a.", 3), ("aa...", 0), ("a...a", 0), ("ab", 0), ("aab", 2)],
)
def test_a_quarantine_is_open_while_it_recurs(tmp_path, days, runs):
    history = add_gate(tmp_path, "g", *(PASS if day == "." else quarantined(day) for day in days))
    assert [(state, count) for state, _, count, _ in opened(history)] == (
        [("quarantine", runs)] if runs else []
    )


def test_an_answer_closes_a_recurring_quarantine(tmp_path):
    history = add_gate(tmp_path, "g", *[quarantined("age")] * 3)
    record_answer(history, "allowed", run_id="0", reason="a new code")
    assert opened(history) == []


def test_a_block_that_an_earlier_release_recorded_is_open_until_a_pass(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/history-v1", tmp_path, dirs_exist_ok=True)
    [record] = tmp_path.iterdir()
    record.write_text(record.read_text().replace('"override": {', '"override": null, "was": {'))
    assert (read_gate(tmp_path).state, len(opened(tmp_path))) == ("block", 1)
    record_run(tmp_path, PASS, run_id="next", time="2025-03-02")
    assert opened(tmp_path) == []


STEPS = ("pass", "block", "error", "waiting", "timed_out", "allowed", "rejected")


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(STEPS)), min_size=6, max_size=16))
def test_a_run_is_open_just_when_its_last_try_stopped_it_and_nobody_decided(
    tmp_path_factory, steps
):
    history = tmp_path_factory.mktemp("history")
    is_open, has_verdict, allowed = {}, {}, set()
    for age, step in steps:
        run = {"run_id": str(age), "time": days_ago(age)}
        if step in ("pass", "block"):
            record_run(history, PASS if step == "pass" else BLOCK, **run)
            # A new try that finds what was allowed does not ask again.
            is_open[age], has_verdict[age] = step == "block" and age not in allowed, True
        elif step == "error":
            record_error(history, SourceError("No table."), **run)
            is_open[age], has_verdict[age] = True, False
        elif is_open.get(age) and (has_verdict[age] or step != "allowed"):
            record_event(history, step, **run)
            is_open[age] = step in ("waiting", "timed_out")
            if step == "allowed":
                allowed.add(age)
    assert sum(item[3] for item in opened(history, runs=1)) == sum(is_open.values())
