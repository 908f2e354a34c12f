import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftguard import InputError, Replay, Report, SourceError
from shiftguard._core import files
from shiftguard._core.phrases import cell
from shiftguard._gate.ledger import read_run
from shiftguard._gate.log import Event, append, as_utc, list_events, read_events
from shiftguard._gate.recording import (
    previous_run,
    record_answer,
    record_error,
    record_event,
    record_run,
    recording_errors,
)
from tests.monitoring.gates import BLOCK, PASS, blocked_for, read_history, save_run
from tests.report import reports
from tests.test_fixtures import assert_holds


def test_runs_recorded_side_by_side_come_back_in_the_order_of_their_times(tmp_path):
    ids = ["a/b", "a:b", "A/b", "../up", "é" * 300]

    def add(day):
        record_run(tmp_path, reports.report(), run_id=ids[day], time=f"2025-01-0{9 - day}")

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(add, range(5)))
    (tmp_path / "policy.json").write_text("{}")
    assert [run.run_id for run in read_history(tmp_path)] == ids[::-1]


def test_a_run_gives_the_report_of_its_last_try(s3_bucket):
    history = f"{s3_bucket}/history-of-a-retry"
    record_run(history, reports.report(), run_id="r")
    record_run(history, reports.report().allow("expected"), run_id="r")
    [run] = read_history(history)
    assert run.report.override.reason == "expected"


def test_a_record_has_every_column_s_measures_but_no_rows(tmp_path):
    report = reports.report(names=tuple(f"c{place}" for place in range(300)))
    record_run(tmp_path, report, run_id="r", time="2025-01-01T09:00+09:00")
    [run] = read_history(tmp_path)
    assert run.report.shift == report.shift
    assert run.report.support.regions[0].examples == ()
    assert run.time.isoformat() == "2025-01-01T00:00:00+00:00"


def test_an_empty_or_damaged_history_is_named(tmp_path):
    with pytest.raises(SourceError, match="No run is recorded"):
        Replay.from_history(tmp_path)
    record_run(tmp_path, reports.report(), run_id="r")
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        Replay.from_history(tmp_path)
    file = file.rename(tmp_path / f"run-r-{'0' * 16}.json")
    file.write_text(json.dumps({"format_version": 9}))
    with pytest.raises(InputError, match=f"{file.name}.*Upgrade"):
        Replay.from_history(tmp_path)


def test_a_retry_follows_a_record_of_the_first_release(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/history-v1", tmp_path, dirs_exist_ok=True)
    [old] = read_history(tmp_path)
    assert previous_run(tmp_path, before="2025-03-02", run_id="next").run_id == old.run_id
    record_run(tmp_path, reports.bad_batch(), run_id=old.run_id, time="2025-03-05")
    [run] = read_history(tmp_path)
    assert run.report.shift is None
    assert run.events[0].report.shift == old.report.shift


def test_the_previous_run_is_neither_a_later_one_nor_an_earlier_try(tmp_path):
    assert previous_run(tmp_path / "none", before=None, run_id="a") is None
    for run_id, time in {"c": "00:00:00.1", "b": "00:00:00.5", "a": "09:00"}.items():
        record_run(tmp_path, reports.report(), run_id=run_id, time=f"2025-01-01T{time}")
    assert previous_run(tmp_path, before=None, run_id="a").run_id == "b"
    assert previous_run(tmp_path, before="2025-01-01T00:00:00.3", run_id="new").run_id == "c"


@pytest.mark.parametrize(
    ("version", "overlap", "is_kept"), [("v2", 1.0, True), ("v2", 0.0, False), ("v1", 1.0, False)]
)
def test_only_a_retry_against_its_own_batch_leaves_the_record(tmp_path, version, overlap, is_kept):
    record_run(tmp_path, reports.bad_batch().with_metadata(reference_fingerprint="v1"), run_id="r")
    retry = replace(reports.report(), overlap=overlap).with_metadata(reference_fingerprint=version)
    record_run(tmp_path, retry, run_id="r")
    [run] = read_history(tmp_path)
    assert (run.report.shift is None) == is_kept


def test_writers_side_by_side_lose_no_event_and_readers_agree_on_the_order(root):
    def write(writer):
        for step in range(4):
            record_event(root, "waiting", run_id="r", time="2025-01-01", reason=f"{writer}{step}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    order = [event.reason for event in read_events(root)[0]]
    for writer in "abcd":
        assert [each for each in order if each[0] == writer] == [f"{writer}{n}" for n in range(4)]
    shuffled = sorted(files.names_in(*files.filesystem(root)), reverse=True)
    assert list_events(root, shuffled) == list_events(root)


def test_the_order_does_not_rest_on_the_writers_clocks(tmp_path):
    record_run(tmp_path, BLOCK, run_id="r")
    slow = as_utc("2001-01-01")
    append(tmp_path, Event(kind="rejected", run_id="r", time=slow, recorded=slow))
    assert read_run(tmp_path, "r").status == "rejected"


def test_an_answer_written_beside_a_new_try_does_not_answer_it(tmp_path):
    record_run(first := tmp_path / "first", BLOCK, run_id="r", time="2025-01-01")
    second = shutil.copytree(first, tmp_path / "second")
    record_answer(first, "allowed", run_id="r", reason="seen")
    record_run(second, blocked_for("plan"), run_id="r", time="2025-01-01")
    shutil.copytree(second, first, dirs_exist_ok=True)
    assert read_run(first, "r").status == "block"


@given(st.data())
def test_any_damage_is_noticed(tmp_path_factory, data):
    history = tmp_path_factory.mktemp("history")
    file = Path(record_run(history, BLOCK, run_id="r", time="2025-01-01"))
    stored = file.read_bytes()
    place = data.draw(st.integers(0, len(stored) - 1))
    ending = data.draw(st.sampled_from([b"", b"\0" + stored[place + 1 :]]))
    file.write_bytes(stored[:place] + ending)
    events, damage = read_events(history)
    assert (events, list(damage)) == ([], [file.name])


def test_a_new_try_needs_a_new_answer_and_the_old_one_stays_on_record(tmp_path):
    record_run(tmp_path, BLOCK, run_id="r")
    record_answer(tmp_path, "allowed", run_id="r", reason="known", by="ana")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    record_run(tmp_path, blocked_for("plan"), run_id="r")
    [run] = read_history(tmp_path)
    assert not run.report.holds()
    assert [(each.kind, each.by) for each in run.events][1] == ("allowed", "ana")
    assert all(file.read_bytes() == stored for file, stored in before.items())


def test_a_wait_that_times_out_does_not_undo_an_answer(tmp_path):
    record_run(tmp_path, BLOCK, run_id="r")
    record_event(tmp_path, "waiting", run_id="r")
    record_answer(tmp_path, "allowed", run_id="r", reason="known")
    record_event(tmp_path, "timed_out", run_id="r")
    assert read_run(tmp_path, "r").status == "allowed"


def test_a_rejection_takes_an_override_off_the_saved_report(root):
    save_run(f"{root}/history", BLOCK, f"{root}/runs/r", run_id="r")
    record_answer(f"{root}/history", "allowed", run_id="r", reason="known")
    assert Report.load(f"{root}/runs/r").holds()
    record_answer(f"{root}/history", "rejected", run_id="r", reason="it was broken after all")
    assert not Report.load(f"{root}/runs/r").holds()


def test_an_error_cannot_be_allowed_and_keeps_no_password(tmp_path):
    with pytest.raises(OSError, match="hunter2"), recording_errors(tmp_path, run_id="r"):
        raise OSError("postgresql://ana:hunter2@db/orders is down")
    assert "hunter2" not in "".join(each.read_text() for each in tmp_path.iterdir())
    with pytest.raises(InputError, match=r"ended in an error.*is down"):
        record_answer(tmp_path, "allowed", run_id="r", reason="fine")


def test_a_history_out_of_reach_does_not_hide_the_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(KeyError) as raised, recording_errors(tmp_path / "file", run_id="r"):
        raise KeyError("first")
    assert "will not show this error" in raised.value.__notes__[0]


@pytest.mark.parametrize("error", [InputError(f"It holds {cell('S3CRET')}."), KeyError("S3CRET")])
def test_without_values_an_error_s_event_quotes_nothing(tmp_path, error):
    for values in (True, False):
        event = record_error(tmp_path, error, run_id="r", values=values)
        assert (b"S3CRET" in event.stored) == values


def test_a_retry_without_values_keeps_no_earlier_page_that_has_them(tmp_path):
    for report in (reports.report(value="S3CRET"), PASS.without_values()):
        save_run(tmp_path / "history", report, tmp_path / "out", run_id="r")
    [kept] = (tmp_path / "out").glob("report-try-*.html")
    assert "BLOCK" in kept.read_text(encoding="utf-8")
    assert "S3CRET" not in kept.read_text(encoding="utf-8")


def test_the_events_that_this_format_first_stored_open_whole():
    history = Path(__file__).parents[1] / "fixtures/history-v2"
    events, damage = read_events(history)
    kinds = "error verdict waiting timed_out rejected verdict allowed promoted"
    assert ([event.kind for event in events], damage) == (kinds.split(), {})
    assert (events[2].link, events[5].details) == ("https://airflow.example/form", {"period": 7})
    assert events[6].lasting
    first, second = read_history(history)
    assert (first.status, first.answer.by, first.report.holds()) == ("rejected", "ana", False)
    assert second.report.override.reason == "age is retired"
    assert_holds(first.report.to_dict(full=True), json.loads(first.verdict.stored)["report"])
