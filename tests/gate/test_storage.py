"""A gate's folder is its whole memory, whatever happens to the processes that write it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shiftguard as sg
from tests.gate.weeks import (
    codes,
    gate_in,
    open_items,
    orders,
    recorded,
    start,
    week_of,
    weeks_in,
    with_sentinel,
)

TABLE = with_sentinel(orders(13), [9])
SOUND = [2, 3, 4, 5, 6, 7, 8, 10]
ROOT = Path(__file__).parents[2]

#: Checks one week. With a third argument, it dies as it is about to publish that many files.
CHECK = """
import os, sys
from tests.gate.test_storage import TABLE, gate_in, start

folder, week, *fatal = sys.argv[1:]
replace, calls = os.replace, []

def dying(*paths):
    calls.append(paths)
    if fatal and fatal[0] in os.path.basename(paths[1]) and "2024-03-04" in paths[1]:
        os._exit(9)
    replace(*paths)

os.replace = dying
print("ready", flush=True)
sys.stdin.read()
gate_in(folder).check(TABLE, start(int(week)))
"""


def run_together(*arguments):
    """The exit status of each process. They begin their checks at the same moment."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    runs = [subprocess.Popen([sys.executable, "-c", CHECK, *each], **pipes) for each in arguments]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.close()
    return [run.wait(timeout=120) for run in runs]


@pytest.mark.slow
def test_first_runs_at_once_leave_one_whole_memory(tmp_path):
    assert run_together(*([tmp_path, week] for week in ("8", "9", "10"))) == [0, 0, 0]
    assert weeks_in(gate_in(tmp_path).training_rows(TABLE)[0]) == SOUND


@pytest.mark.slow
@pytest.mark.parametrize("file", ["report.json", "event-"])
def test_a_kill_in_the_middle_of_a_write_lets_no_unchecked_row_in(tmp_path, file):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(8))
    assert run_together([tmp_path, "9", file]) == [9]
    assert gate.check(TABLE, start(10)).holds()
    assert weeks_in(gate.training_rows(TABLE)[0]) == SOUND


@pytest.mark.parametrize(
    "damaged", [lambda data: data[:100], lambda data: data.replace(b'"stop"', b'"notice"')]
)
def test_a_damaged_record_blocks_and_names_its_file(tmp_path, damaged):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(8))
    gate.check(TABLE, start(10))
    (record,) = (tmp_path / "history").glob("*2024-03-04*")
    record.write_bytes(damaged(record.read_bytes()))
    report = gate.check(TABLE, start(11))
    assert (report.holds(), codes(report)) == (False, ["damaged_record"])
    assert record.name in str(report)
    assert recorded(tmp_path, "error") == [None]
    assert "backup" in report.to_html()
    with pytest.raises(sg.InputError, match="damaged"):
        gate.training_rows(TABLE, start(10))

    record.unlink()
    assert weeks_in(gate.training_rows(TABLE, start(10))[0]) == SOUND


def test_a_moved_folder_carries_on_without_its_reports(tmp_path):
    gate_in(tmp_path / "old").check(TABLE, start(8))
    gate_in(tmp_path / "old").check(TABLE, start(10))
    shutil.move(tmp_path / "old" / "history", tmp_path / "history")
    assert weeks_in(gate_in(tmp_path).training_rows(TABLE)[0]) == SOUND
    assert len(recorded(tmp_path)) == 3


def test_a_check_that_fails_is_on_record_as_an_error_of_its_period(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(8))
    with pytest.raises(sg.SourceError):
        gate.check(tmp_path / "gone.parquet", start(9))
    assert recorded(tmp_path, "error") == ["2024-03-04"]
    with pytest.raises(sg.InputError, match="no verdict"):
        gate.allow(start(9), reason="In a hurry.")
    with pytest.raises(sg.InputError, match="no verdict"):
        gate.training_rows(TABLE, start(9))


def test_a_gate_on_object_storage_remembers(s3_bucket):
    folder = f"{s3_bucket}/gate-memory"
    assert not gate_in(folder).check(TABLE, start(9)).holds()
    gate_in(folder).check(TABLE, start(10))
    assert weeks_in(gate_in(folder).training_rows(TABLE)[0]) == SOUND


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": 200}, "every=200 must be a length of time"),
        ({"window": "soon"}, "window='soon'"),
        ({"window": "3D"}, "from 1 to 10,000 periods"),
        ({"label_delay": "7D"}, "needs target="),
        ({"label_delay": "8W", "target": "returned"}, "Make the window longer"),
        ({"targte": "returned"}, "no option `targte`"),
        ({"time": None}, "needs time="),
    ],
)
def test_a_wrong_argument_names_its_cause(tmp_path, options, cause):
    with pytest.raises(sg.InputError, match=cause):
        gate_in(tmp_path, **options)


@pytest.mark.slow
def test_the_first_stored_memory_is_read_whole(tmp_path):
    """Never save this fixture again. Its rows are made up, and its reports were pruned."""
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "gate-memory-v1", tmp_path / "gate")
    table, verdicts = folder / "orders.parquet", recorded(folder)
    options = {"target": "returned", "label_delay": "14D", "window": "10W"}
    gate = gate_in(folder, policy=sg.Policy(max_faulty=0.05), **options)
    rows, _ = gate.training_rows(table)
    # Week 5 was rejected, 8 blocked, 9 had a quarantine, 10 inverted labels, and 11 was allowed.
    assert week_of(rows).value_counts().to_dict() == {
        3: 120,
        4: 120,
        6: 120,
        7: 120,
        9: 116,
        11: 120,
    }
    assert recorded(folder)[: len(verdicts)] == verdicts
    report = gate.check(table, start(14))
    assert report.holds()
    assert any("`size` changed for good on 2024-03-18" in x.message for x in report.verdict.notices)


def test_a_ledger_as_it_was_first_stored_carries_on_with_nothing_judged_again(tmp_path):
    """Never save this fixture again. Its rows are made up, and its reports were pruned."""
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "gate-ledger-v3", tmp_path / "gate")
    options = {"target": "returned", "label_delay": "14D", "window": "12W"}
    gate, verdicts = gate_in(folder, policy=sg.Policy(max_faulty=0.05), **options), recorded(folder)
    rows, _ = gate.training_rows(folder / "orders.parquet")
    # Week 4 failed the audit, 5 was rejected, 8 blocked, 9 had a quarantine, 10 inverted labels.
    expected = dict.fromkeys((1, 2, 3, 6, 7, 11), 120) | {9: 116}
    assert (week_of(rows).value_counts().to_dict(), recorded(folder)) == (expected, verdicts)
    assert open_items(folder) == [("block", "2024-02-26", 1), ("held back", "2024-01-29", 1)]
