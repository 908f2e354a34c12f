import uuid
from datetime import datetime

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftguard as sg
from shiftguard._core.phrases import without_cells
from shiftguard._table.reading.frames import read_frame
from tests.sources.samples import customers

TABLE = customers(120, seed=1)
PARQUET, CSV = TABLE.to_parquet(index=False), TABLE.to_csv(index=False).encode()


def holding(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize(
    ("first", "second", "content"),
    [
        ("a.csv", "licenses.csv", CSV),
        ("a.csv", "readme_scores.csv", CSV),
        ("a.csv", "000000_0", CSV),
        ("a.parquet", "b.parquet.snappy", PARQUET),
        ("a.parquet", "b.parquet.gzip", PARQUET),
        ("000000_0", "000001_0", PARQUET),
        ("license_type=A/a.parquet", "license_type=B/a.parquet", PARQUET),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_part_is_read_whatever_its_name(tmp_path, first, second, content):
    assert len(read_frame(holding(tmp_path, {first: content, second: content}))) == 240


def test_a_file_that_may_hold_rows_in_another_format_is_refused(tmp_path):
    holding(tmp_path, {"a.parquet": PARQUET, "b.orc": b"ORC", "c.parquet.bak": PARQUET})
    with pytest.raises(sg.InputError, match=r"`b\.orc` and `c\.parquet\.bak`"):
        read_frame(tmp_path)
    assert len(read_frame(f"{tmp_path}/*.parquet")) == 120


def test_every_skipped_file_is_named_unless_it_is_a_known_marker(tmp_path):
    markers = dict.fromkeys(["_SUCCESS", ".a.parquet.crc", "_committed_123", "_metadata"], b"x")
    holding(tmp_path, {"a.parquet": PARQUET, **markers})
    assert not any("skipped" in warning for warning in sg.compare(TABLE, tmp_path).warnings)
    others = ["LICENSE", "README.md", "_old/b.parquet", "plot.png"]
    report = sg.compare(TABLE, holding(tmp_path, dict.fromkeys(others, PARQUET)))
    (note,) = [warning for warning in report.warnings if "skipped" in warning]
    assert all(name in note for name in others)
    assert report.incoming_rows == 120


@pytest.mark.parametrize("pattern", ["", "/*.parquet", "/**/*.parquet"])
def test_a_folder_that_is_still_being_written_is_worth_a_retry(tmp_path, pattern):
    (holding(tmp_path, {"a.parquet": PARQUET}) / "_temporary" / "0").mkdir(parents=True)
    with pytest.raises(sg.SourceError, match="still being written"):
        read_frame(f"{tmp_path}{pattern}")


@pytest.mark.parametrize(
    "marker", ["", "/", "/day=1", "/day=1/", "/day=1_$folder$", "_$folder$", "/manifest"]
)
def test_markers_on_object_storage_are_not_parts(s3_bucket, marker):
    store, key = fsspec.filesystem("s3"), uuid.uuid4().hex
    body = b'{"entries": []}' if marker == "/manifest" else b""
    store.call_s3("put_object", Bucket="tests", Key=key + marker, Body=body)
    if marker:
        with pytest.raises(sg.SourceError):
            read_frame(f"{s3_bucket}/{key}")
    store.pipe(f"tests/{key}/day=1/0000_part_00", PARQUET)
    for slash in ("", "/"):
        assert read_frame(f"{s3_bucket}/{key}{slash}").day.tolist() == [1] * 120


@pytest.mark.parametrize("sign", [".hoodie/hoodie.properties", "snapshot/LATEST"])
@pytest.mark.parametrize("below", ["", "/t", "/t/day=1", "/t/**/*.parquet"])
def test_another_table_format_is_refused_however_its_files_are_named(tmp_path, sign, below):
    holding(tmp_path, {f"t/{sign}": b"1", "t/day=1/a.parquet": PARQUET})
    with pytest.raises(sg.InputError, match=r"(Hudi|Paimon) table.*Spark"):
        read_frame(f"{tmp_path}{below}")


def test_the_last_day_that_spark_writes_is_not_read_as_1816(tmp_path):
    days = [datetime(9999, 12, 31), datetime(2020, 1, 1)] * 60
    rows = pa.table(TABLE).append_column("until", pa.array(days))
    pq.write_table(rows, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert read_frame(tmp_path / "a.parquet").until.dt.year.max() == 9999
    assert sg.compare(tmp_path, tmp_path).shift is not None


SALES = pd.DataFrame(
    {
        "shop": np.resize(["North", "South", "Total Wine"], 60),
        "units": np.arange(60) % 7,
        "profit": np.random.default_rng(0).normal(300, 900, 60).round(2),
    }
)


def with_totals(label, after=60):
    totals = pd.DataFrame([[label, SALES.units[:after].sum(), SALES.profit[:after].sum().round(2)]])
    return pd.concat([SALES[:after], totals.set_axis(SALES.columns, axis=1), SALES[after:]])


@pytest.mark.parametrize(
    "text",
    [
        with_totals("Subtotal").to_csv(index=False),
        with_totals("North subtotal", after=20).to_csv(index=False),
        with_totals("All shops").to_csv(index=False),
        with_totals(None).to_csv(index=False) + ",,\n",
        with_totals(None)[["profit", "units"]].to_csv(index=False),
        with_totals(None).drop(columns="units").to_csv(index=False, sep=";", decimal=","),
        with_totals(None).drop(columns="units").to_csv(index=False, float_format="${:,.2f}".format),
    ],
    ids=range(7),
)
def test_a_row_of_totals_is_refused_with_or_without_a_label(tmp_path, text):
    with pytest.raises(sg.InputError, match="holds totals"):
        read_frame(holding(tmp_path, {"a.csv": text.encode()}))


@given(seed=st.integers(0, 10**6), rows=st.integers(3, 400))
def test_ordinary_rows_are_not_taken_for_totals(tmp_path_factory, seed, rows):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "shop": random.choice(["North", "Total Wine"], rows),
            "id": np.arange(rows) + 1,
            "rare": random.random(rows) < 0.02,
            "sign": random.choice([-1, 1], rows),
            "count": random.poisson(0.5, rows),
        }
    ).astype({"rare": int})
    folder = holding(tmp_path_factory.mktemp("csv"), {"a.csv": frame.to_csv(index=False).encode()})
    assert len(read_frame(folder)) == rows


@pytest.mark.parametrize("stray", [b"1,\xff,x\n", b"\xff\n", b'1,"a\x80"\n'])
def test_a_stray_byte_in_a_late_row_gives_one_message_with_its_line(tmp_path, stray, capfd):
    holding(tmp_path, {"a.csv": b"n,word\n" + b"1,a\n" * 5000 + stray + b"2,b\n"})
    with pytest.raises(sg.InputError, match="not UTF-8 text: line 5,002 holds the byte"):
        sg.compare(TABLE, tmp_path / "a.csv")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "text",
    [
        "ana@example,Paris,Paris,34\nbo@example,Rome,Oslo,51\n",
        "ana@example,Paris,gold\nbo@example,Paris,tin\ncy@example,Rome,gold\n",
        "ana@example,ana@example\nbo,cy\n",
        "ana@example,34,50000,Paris,x\nbo@example,51,61000,Rome,y\n",
    ],
)
def test_a_first_row_of_values_never_becomes_names_that_a_report_would_show(tmp_path, text):
    with pytest.raises(sg.InputError) as caught:
        read_frame(holding(tmp_path, {"a.csv": text.encode()}))
    assert "ana@" not in without_cells(str(caught.value))


@pytest.mark.parametrize(
    "text",
    [
        "country,code,2021,2020\nPeru,PE,3,4\n",
        "smoker,city\nsmoker,Paris\nnon-smoker,Rome\n",
        "age,city,4711,13\n34,Paris,1,0\n",
        "a,b\nx,y\na,b\nx,z\n",
    ],
)
def test_a_header_may_hold_numbers_or_a_value_of_its_column(tmp_path, text):
    frame = read_frame(holding(tmp_path, {"a.csv": text.encode()}))
    assert list(frame.columns) == text.split()[0].split(",")
