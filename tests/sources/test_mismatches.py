"""Where a store, a driver or a dialect means something other than what it seems to say."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy
from fsspec.implementations.memory import MemoryFileSystem
from sqlalchemy.dialects import mssql

import shiftguard as sg
from shiftguard._core import files
from shiftguard._sources import delta, formats, statements
from shiftguard._sources.ranges import TimeRange
from shiftguard._table.reading.frames import read_frame
from tests.report import reports
from tests.sources.stores import read_range

MOMENTS = pd.Series(pd.date_range("2024-03-20", periods=20 * 24, freq="h", tz="UTC"))


def as_spark_writes(folder):
    """A file for each day, with INT96 times whose zone and range only the log holds."""
    (folder / "_delta_log").mkdir(parents=True)
    fields = [{"name": "at", "type": "timestamp", "nullable": True, "metadata": {}}]
    table = {"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    table |= {"schemaString": json.dumps({"type": "struct", "fields": fields}), "configuration": {}}
    actions = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": table}]
    for day, times in MOMENTS.groupby(MOMENTS.dt.date):
        rows, path = pa.table({"at": times}), folder / f"{day}.parquet"
        pq.write_table(rows, path, use_deprecated_int96_timestamps=True, store_schema=False)
        low, high = ({"at": f"{at:%FT%T}.000Z"} for at in (times.min(), times.max()))
        known = {"numRecords": 24, "minValues": low, "maxValues": high, "nullCount": {"at": 0}}
        file = {"path": path.name, "size": path.stat().st_size, "modificationTime": 1}
        file |= {"partitionValues": {}, "dataChange": True, "stats": json.dumps(known)}
        actions.append({"add": file})
    (folder / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    return folder


@pytest.mark.parametrize("has_extra", [True, False])
def test_a_delta_table_keeps_the_zone_and_the_ranges_of_its_log(tmp_path, monkeypatch, has_extra):
    if has_extra:
        pytest.importorskip("deltalake")
    else:
        monkeypatch.setattr(delta, "find_spec", lambda name: None)
    opened, read = [], formats.parquet_rows
    monkeypatch.setattr(formats, "parquet_rows", lambda file: opened.append(1) or read(file))
    start = pd.Timestamp("2024-03-25", tz="America/Los_Angeles")
    _, times = read_range(as_spark_writes(tmp_path), "at", start, start + pd.Timedelta("1D"))
    assert str(times.dt.tz) == "UTC"
    assert list(times) == list(pd.date_range(start, periods=24, freq="h"))
    assert len(opened) <= 4  # Two files, and one look at the columns of each.


@pytest.mark.slow
def test_a_parquet_file_that_spark_wrote_keeps_its_zone(spark, tmp_path):
    spark.sql("SELECT TIMESTAMP '2024-03-25 00:00:00Z' AS at").write.parquet(f"{tmp_path}/t")
    assert list(read_frame(tmp_path / "t")["at"]) == [pd.Timestamp("2024-03-25", tz="UTC")]


@pytest.mark.slow
@pytest.mark.parametrize("end", ["2024-03-25", "2024-04-09"], ids=["winter", "across the change"])
def test_postgres_times_come_in_utc_whatever_the_sessions_zone(postgres_url, end):
    engine = sqlalchemy.create_engine(
        postgres_url,
        connect_args={"options": "-c TimeZone=Europe/Berlin"},
        poolclass=sqlalchemy.pool.NullPool,
    )
    query = "SELECT generate_series('2024-03-20 00:00Z'::timestamptz, '2024-04-08 23:00Z', '1h') at"
    _, times = read_range(sg.Table(engine, query=query), "at", "2024-03-20", end)
    assert str(times.dt.tz) == "UTC"
    assert list(times) == list(MOMENTS[pd.Timestamp(end, tz="UTC") > MOMENTS])


def on_sql_server(**what):
    return statements.OpenTable(sg.Table("x://", **what), SimpleNamespace(dialect=mssql.dialect()))


def test_a_zoned_bound_is_sent_as_a_timestamp():
    span = TimeRange("at", pd.Timestamp("2024-03-25"))
    query = on_sql_server(table="t").in_range(span, "zoned").query
    assert {type(each.type) for each in query.compile().binds.values()} == {sqlalchemy.TIMESTAMP}


@pytest.mark.parametrize("ids", [{1, 2}, np.array([1, 2]), pd.Series([1, 2])], ids=type)
def test_a_range_of_a_query_takes_any_collection_after_in(tmp_path, ids):
    rows = "SELECT 1 AS n, '2024-03-21' AS at UNION SELECT 3, '2024-03-21'"
    query = f"SELECT * FROM ({rows}) WHERE n IN :ids"
    table = sg.Table(sqlalchemy.create_engine("sqlite://"), query=query, params={"ids": ids})
    assert list(read_range(table, "at", "2024-03-20", "2024-03-22")[0]["n"]) == [1]


@pytest.mark.parametrize(
    ("query", "can"),
    [
        ("WITH a AS (SELECT 1 AS x) SELECT * FROM a", False),
        ("SELECT * FROM a ORDER BY x", False),
        ("SELECT * FROM a WITH (NOLOCK)", True),
    ],
)
def test_sql_server_is_not_asked_to_select_from_a_query_that_it_would_refuse(query, can):
    assert on_sql_server(query=query).can_be_wrapped == can


def test_a_busy_store_is_worth_a_retry_and_a_missing_file_is_not(monkeypatch):
    files.write_bytes("memory://busy/a", b"a")
    found, missing = files.read_many("memory://busy", ["a", "b"])
    assert found == b"a" and isinstance(missing, FileNotFoundError)
    busy = [OSError("503 Slow Down")]
    monkeypatch.setattr(MemoryFileSystem, "cat_ranges", lambda *_, **__: busy)
    with pytest.raises(sg.SourceError, match="503"):
        files.read_many("memory://busy", ["a"])


@pytest.mark.slow
def test_new_files_on_object_storage_need_no_right_to_delete(s3_bucket, monkeypatch):
    system, asked = files.filesystem(s3_bucket)[0], []
    call = system._call_s3

    async def recorded(method, *arguments, **options):
        asked.append(method)
        return await call(method, *arguments, **options)

    monkeypatch.setattr(system, "_call_s3", recorded)
    for content in (b"old", b"new"):
        files.write_bytes(f"{s3_bucket}/no-delete/a", content)
    reports.report().save(f"{s3_bucket}/no-delete/report")
    assert "put_object" in asked and not [x for x in asked if x.startswith(("delete", "copy"))]
    assert files.read_bytes(f"{s3_bucket}/no-delete/a") == b"new"


@pytest.mark.parametrize("in_file", [False, True])
def test_half_of_a_character_is_refused_where_it_comes_in(in_file, tmp_path):
    whole = pd.DataFrame(
        {"x": range(40), "word": pd.Series(["a", "\U0001f600"] * 20, dtype=object)}
    )

    def given(frame):
        lines = map(json.dumps, frame.to_dict("records"))
        (tmp_path / "a.jsonl").write_text("\n".join(lines))
        return tmp_path / "a.jsonl" if in_file else frame

    assert sg.compare(whole, given(whole)).incoming_rows == 40
    halved = whole.assign(word=pd.Series(["a", "\ud83d"] * 20, dtype=object))
    with pytest.raises(sg.InputError, match=r"not UTF-8|not valid Unicode"):
        sg.compare(whole, given(halved))
