import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from shiftguard import InputError, SourceError
from shiftguard._monitoring.history import previous_run, read_history, record_run
from tests.report import reports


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
        read_history(tmp_path)
    record_run(tmp_path, reports.report(), run_id="r")
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        read_history(tmp_path)
    file = file.rename(tmp_path / f"run-r-{'0' * 16}.json")
    file.write_text(json.dumps({"format_version": 9}))
    with pytest.raises(InputError, match=f"{file.name}.*Upgrade"):
        read_history(tmp_path)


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
