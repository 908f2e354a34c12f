import errno
import itertools
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from shiftguard import InputError, Report, SourceError
from shiftguard._core import files
from shiftguard._report.store import rows
from tests.report import reports

FILES = {"report.json", "report.html", "weights.parquet", "unsupported.parquet"}
ROWS = np.arange(200)


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "out [1]")
    return f"{request.getfixturevalue('s3_bucket')}/{uuid.uuid4().hex}/manual__2025-01-01T00:00+00"


def names(folder):
    return set(files.names_in(*files.filesystem(folder)))


def assert_same(loaded, report):
    assert loaded.to_dict(full=True) == report.to_dict(full=True)
    if report.weights is not None:
        pd.testing.assert_series_equal(loaded.weights.sample_weight, report.weights.sample_weight)
        pd.testing.assert_series_equal(loaded.support.unsupported, report.support.unsupported)


def test_a_saved_folder_loads_back_whole_and_is_judged_the_same(folder):
    report = reports.report()
    saved = report.save(folder)
    loaded = Report.load(folder)
    assert names(folder) == FILES
    assert saved["weights"] == f"{folder}/weights.parquet"
    assert_same(loaded, report)
    assert loaded.policy.decide(loaded) == report.verdict
    assert list(pd.read_parquet(saved["weights"]).columns) == ["row", "sample_weight"]
    assert Report.load(saved["report"]).verdict == report.verdict


def test_a_later_bad_batch_takes_the_old_weights_away_but_not_the_user_s_files(folder):
    reports.report().save(folder)
    files.write_bytes(f"{folder}/notes.txt", b"mine")
    saved = reports.bad_batch().save(folder)
    assert names(folder) == {"report.json", "report.html", "notes.txt"}
    assert saved["weights"] is None
    assert Report.load(folder).weights is None


def test_two_writers_and_a_reader_never_mix_their_files(folder):
    candidates = [reports.report(seed=1), reports.report(seed=2), reports.bad_batch()]
    candidates[0].save(folder)

    def read():
        loaded = Report.load(folder)
        same = [each for each in candidates if each.to_dict() == loaded.to_dict()]
        assert_same(loaded, *same)
        return loaded

    with ThreadPoolExecutor(3) as pool:
        for first, second in itertools.permutations(candidates, 2):
            tasks = [pool.submit(first.save, folder), pool.submit(second.save, folder)]
            for task in [*tasks, pool.submit(read)]:
                task.result()
            assert names(folder) == (FILES if read().weights else {"report.json", "report.html"})


KILLED_AT_EVERY_STEP = """
import itertools, os, signal, sys
from shiftguard import Report
from tests.report import reports

old, new = reports.report(seed=1), reports.report(seed=2)
for step in itertools.count():
    folder = f"{sys.argv[1]}/{step}"
    old.save(folder)
    if not (child := os.fork()):
        left = itertools.count(step, -1)
        def kill(event, arguments):
            touches = event in ("open", "os.rename", "os.remove") and folder in str(arguments[0])
            if touches and next(left) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        new.save(folder)
        os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
        break
"""


def test_a_kill_at_any_step_leaves_a_whole_report_and_the_retry_mends_it(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_AT_EVERY_STEP, tmp_path / "runs"], check=True)
    whole = []
    for seed in (1, 2):
        reports.report(seed=seed).save(tmp_path / str(seed))
        whole.append({name: (tmp_path / str(seed) / name).read_bytes() for name in FILES})
    states = set()
    for folder in (tmp_path / "runs").iterdir():
        visible = {name: (folder / name).read_bytes() for name in names(folder) & FILES}
        assert any(visible.items() <= files.items() for files in whole)
        loaded = Report.load(folder)
        seed = 1 if loaded.to_dict() == reports.report(seed=1).to_dict() else 2
        assert_same(loaded, reports.report(seed=seed))
        states.add((seed, "report.json" in visible))
        reports.report(seed=2).save(folder)
        assert {name: (folder / name).read_bytes() for name in names(folder)} == whole[1]
    assert states == {(1, True), (1, False), (2, True)}


def test_a_write_that_runs_out_of_room_leaves_the_earlier_report(tmp_path):
    resource = pytest.importorskip("resource")
    earlier, large = reports.report(), reports.report(rows=100_000)
    earlier.save(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(SourceError, match=os.strerror(errno.EFBIG)):
            large.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path) == FILES
    assert_same(Report.load(tmp_path), earlier)


def test_weights_from_another_run_are_refused(tmp_path):
    reports.report(seed=1).save(tmp_path / "a")
    reports.report(seed=2).save(tmp_path / "b")
    (tmp_path / "b/weights.parquet").replace(tmp_path / "a/weights.parquet")
    for folder in ("a", "b"):
        with pytest.raises(SourceError, match=r"weights\.parquet"):
            Report.load(tmp_path / folder)
    assert Report.load(tmp_path / "a", rows=False).weights.sample_weight is None


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(400, 0, -2, name="n"),
        pd.Index(ROWS % 7),
        pd.Index(ROWS[::-1] ** 2, name="row"),
        pd.Index([f"c{row}" for row in ROWS], name="sample_weight"),
        pd.DatetimeIndex(pd.date_range("2025-01-01", periods=200, tz="Asia/Tokyo"), freq=None),
        pd.MultiIndex.from_arrays([ROWS // 2, ROWS.astype(str)], names=["id", None]),
    ],
    ids=["range", "repeated", "named row", "named as the result", "times", "two levels"],
)
@pytest.mark.parametrize("key", [None, "id", "sample_weight"])
def test_the_index_and_the_key_come_back(tmp_path, monkeypatch, index, key):
    monkeypatch.setattr(rows, "_GROUP_ROWS", 64)
    keys = None if key is None else pd.Series(ROWS + 1_000, name=key)
    report = reports.with_rows(reports.report(), index=index, keys=keys)
    report.save(tmp_path)
    loaded = Report.load(tmp_path)
    assert_same(loaded, report)
    stored = pd.read_parquet(tmp_path / "unsupported.parquet")
    if key is None:
        assert stored["row"].tolist() == ROWS.tolist()
    else:
        assert stored[key].tolist() == keys.tolist()
        pd.testing.assert_series_equal(loaded.reference_keys, report.reference_keys)


@pytest.mark.parametrize(
    "keys",
    [[1, "a", None, 2.5], [uuid.UUID(int=n) for n in range(4)], [Decimal(n) for n in range(4)]],
    ids=["mixed", "uuid", "decimal"],
)
def test_keys_of_unusual_types_can_still_be_matched(tmp_path, keys):
    given = pd.Series(keys * 50, name="id", dtype=object)
    reports.with_rows(reports.report(), keys=given).save(tmp_path)
    back = Report.load(tmp_path).reference_keys
    assert back.dropna().map(str).tolist() == given.dropna().map(str).tolist()


def test_spark_results_are_saved_as_the_same_single_files(tmp_path, spark):
    frame = spark.range(200, numPartitions=2).selectExpr(
        "id as `a.b`", "'x' as other", "id / 100 as sample_weight", "id < 5 as unsupported"
    )
    base = reports.report()
    replace(
        base,
        weights=replace(base.weights, sample_weight=frame),
        support=replace(base.support, unsupported=frame),
        reference_keys=frame.select("`a.b`"),
    ).save(tmp_path)
    loaded = Report.load(tmp_path)
    assert loaded.reference_keys.name == "a.b"
    assert (loaded.weights.sample_weight == loaded.reference_keys / 100).all()
    assert loaded.support.unsupported.tolist() == (ROWS < 5).tolist()


def test_wrong_places_are_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        reports.report().save(tmp_path / "file")
    with pytest.raises(SourceError, match="no finished report"):
        Report.load(tmp_path / "nowhere")
    (tmp_path / "report.json").write_text(json.dumps({"another": "tool"}))
    with pytest.raises(InputError, match="not a shiftguard report"):
        Report.load(tmp_path)
