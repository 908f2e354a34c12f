import subprocess
import sys

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

import shiftguard as sg
from shiftguard._table.reading.frames import read_frame
from tests.sources.samples import as_read, assert_same_values, customers
from tests.sources.stores import KINDS, by_key, stored, write_frame

REFERENCE, INCOMING = customers(1500, seed=1), customers(1200, seed=2, older=0.6)


@pytest.fixture(scope="module")
def expected():
    return {n: sg.compare(REFERENCE, INCOMING, key="customer", max_rows=n) for n in (800, 5000)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_source_gives_the_same_action_and_weights(kind, tmp_path, request, expected):
    shuffled = REFERENCE.sample(frac=1, random_state=0, ignore_index=True)
    for max_rows, wanted in expected.items():
        reference = stored(
            shuffled, kind, tmp_path / f"reference{max_rows}", request.getfixturevalue
        )
        incoming = stored(INCOMING, kind, tmp_path / f"incoming{max_rows}", request.getfixturevalue)
        report = sg.compare(reference, incoming, key="customer", max_rows=max_rows)
        assert report.verdict.action == wanted.verdict.action == "reweight"
        np.testing.assert_allclose(by_key(report), by_key(wanted), rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_vectors_survive_each_source(kind, tmp_path, request):
    vectors = np.random.default_rng(0).normal(size=(120, 5)).astype(np.float32)
    frame = REFERENCE.head(120).assign(vector=list(vectors))
    found = as_read(frame, stored(frame, kind, tmp_path / "vectors", request.getfixturevalue))[1]
    np.testing.assert_allclose(np.stack(found.sort_values("customer").vector), vectors, atol=1e-6)


def test_arrays_are_tables_with_numbered_columns():
    reference, incoming = (frame[["score", "age"]].to_numpy() for frame in (REFERENCE, INCOMING))
    assert next(iter(sg.measure_shift(reference, incoming).importances)) == "1"
    assert list(sg.measure_shift(reference, incoming, ignore=[1]).importances) == ["0"]


@pytest.mark.parametrize("index", [range(500, 3500, 2), np.arange(1500)[::-1] // 2])
@pytest.mark.parametrize("max_rows", [500, 5000])
def test_weights_of_a_parquet_file_line_up_with_what_pandas_reads(tmp_path, index, max_rows):
    frame = REFERENCE.set_axis(index)
    frame.to_parquet(tmp_path / "reference.parquet", row_group_size=400)
    weights = sg.estimate_weights(tmp_path / "reference.parquet", INCOMING, max_rows=max_rows)
    assert weights.sample_weight.index.equals(frame.index)
    assert np.corrcoef(weights.sample_weight, frame.age)[0, 1] > 0.7


def test_an_index_that_the_other_table_holds_as_a_column_is_a_column(tmp_path):
    INCOMING.set_index("customer").to_parquet(tmp_path / "incoming.parquet")
    assert_same_values(as_read(INCOMING, tmp_path / "incoming.parquet")[1], INCOMING)


def test_a_column_that_early_files_lack_is_null_in_their_rows(tmp_path):
    REFERENCE.head(1000).drop(columns="gap").to_parquet(tmp_path / "a.parquet")
    REFERENCE.tail(500).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    report = sg.compare(tmp_path, INCOMING, max_rows=300)
    assert report.shift.columns[0].name == "gap"
    assert report.shift.columns[0].reference_nulls > 0.6


def test_padded_folder_names_are_numbers_or_codes_as_the_other_table_has_them(tmp_path):
    months = REFERENCE.assign(month=REFERENCE.age % 2 + 9)
    padded = months.assign(month=months.month.map("{:02}".format))
    padded.to_parquet(tmp_path, partition_cols=["month"])
    for other in (months, padded):
        assert set(as_read(other, tmp_path)[1].month) == set(other.month)


def test_a_folder_of_mixed_formats_is_refused(tmp_path):
    REFERENCE.to_parquet(tmp_path / "a.parquet")
    REFERENCE.to_csv(tmp_path / "b.csv")
    with pytest.raises(sg.InputError, match="CSV and Parquet"):
        read_frame(tmp_path)


def test_brackets_in_a_name_are_not_a_pattern(tmp_path):
    write_frame(REFERENCE, tmp_path / "batch [1].parquet")
    pd.testing.assert_frame_equal(read_frame(tmp_path / "batch [1].parquet"), REFERENCE)


def test_a_lazy_frame_on_a_missing_file_is_worth_a_retry(tmp_path):
    with pytest.raises(sg.SourceError, match=r"gone\.parquet"):
        sg.compare(REFERENCE, pl.scan_parquet(tmp_path / "gone.parquet"))


def test_a_path_object_is_read_through_its_own_file_system():
    folder = pytest.importorskip("upath").UPath("memory://lake")
    write_frame(REFERENCE, folder / "a.parquet")
    assert_same_values(read_frame(folder), REFERENCE)


def test_a_missing_object_is_worth_a_retry(s3_bucket):
    with pytest.raises(sg.SourceError, match=r"gone\.csv"):
        read_frame(f"{s3_bucket}/gone.csv")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_storage_that_fails_to_read_is_not_taken_for_a_corrupt_file(name, monkeypatch):
    with fsspec.open(f"memory://{name}", "wb") as file:
        (REFERENCE.to_csv if name == "a.csv" else REFERENCE.to_parquet)(file)

    def read(self, size):
        raise ConnectionResetError("reset by peer")

    monkeypatch.setattr(type(file), "read", read)
    with pytest.raises(sg.SourceError, match="reset by peer"):
        read_frame(f"memory://{name}")


@pytest.mark.parametrize(
    ("module", "table", "extra"),
    [
        ("python_calamine", "a.xlsx", "excel"),
        ("sqlalchemy", "sqlite:///a.db#batch", "sql"),
        ("s3fs", "s3://tests/a.csv", "s3"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(module, table, extra, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "a.xlsx").touch()
    with pytest.raises(sg.InputError, match=rf"pip install '\.\[{extra}\]'"):
        read_frame(table)


@pytest.mark.parametrize(
    "wrong", [None, 3, [1, 2], np.zeros((2, 2, 2)), pl.Series([1])], ids=range(5)
)
def test_what_is_not_a_table_is_a_wrong_call(wrong):
    with pytest.raises(sg.InputError, match=r"a table|not rows by columns"):
        sg.compare(REFERENCE, wrong)


@pytest.mark.parametrize("step", ["measure_shift", "measure_support", "estimate_weights"])
def test_a_single_step_raises_with_every_fault_of_a_bad_batch(step):
    broken = INCOMING.drop(columns="city").assign(score="high")
    with pytest.raises(sg.InputError, match=r"(?=.*city)(?=.*score)"):
        getattr(sg, step)(REFERENCE, broken)


def test_naming_a_table_imports_no_numerical_library():
    code = "import sys, shiftguard; shiftguard.Table('x://', table='a'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "pyarrow", "sqlalchemy"} & set(imported)
