import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy

import shiftguard as sg
from shiftguard._sources.opening import open_source
from shiftguard._sources.ranges import TimeRange
from shiftguard._table.reading.frames import read_frame
from shiftguard._table.reading.time_range import newest_times
from tests.sources.stores import KINDS, in_range, read_range, stored

HOURS = pd.Series(pd.date_range("2024-01-01", "2024-04-30", freq="5h")).dt.as_unit("us")
ZONED = HOURS.dt.tz_localize("UTC").dt.tz_convert("Pacific/Auckland")
DAYS = HOURS.dt.floor("D")
#: Within days, across a change of the clocks, and on days that could be months.
START, END = pd.Timestamp("2024-03-02 07:00"), pd.Timestamp("2024-04-08 13:00:00.5")
#: {name: (the column as it is stored, its times in UTC)}
TIMES = {
    "naive": (HOURS, HOURS),
    "zoned": (ZONED, HOURS),
    "date": (HOURS.dt.date, DAYS),
    "iso text": (ZONED.map(pd.Timestamp.isoformat), HOURS),
    "day first": (HOURS.dt.strftime("%d/%m/%Y"), DAYS),
    "digits": (HOURS.dt.strftime("%Y%m%d").astype(int), DAYS),
    "milliseconds": (HOURS.astype("int64") // 1000, HOURS),
}
TYPED = ["naive", "zoned", "date"]


def events(form="naive"):
    ids = np.arange(len(HOURS))
    return pd.DataFrame({"id": ids, "Seen At": TIMES[form][0], "kind": ids % 2})


def assert_reads_the_range(table, form):
    moments = TIMES[form][1]
    wanted = moments[(moments >= START) & (moments < END)]
    rows, times = read_range(table, "Seen At", START, END.tz_localize("UTC").tz_convert("EST"))
    assert sorted(rows["id"]) == list(wanted.index)
    assert list(pd.to_datetime(times, utc=True).dt.tz_localize(None)) == list(wanted[rows["id"]])
    newest = pd.to_datetime(newest_times(table, "Seen At", 30, before=END), utc=True)
    assert list(newest.dt.tz_localize(None)) == list(wanted.tail(30))


def rows_fetched(table, column="Seen At"):
    with open_source(table) as whole, whole.narrowed(TimeRange(column, START, END)) as source:
        return sum(map(len, source.chunks()))


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"s3", "arrow stream"}))
def test_every_container_gives_the_same_rows(kind, tmp_path, request):
    assert_reads_the_range(
        stored(events(), kind, tmp_path / "events", request.getfixturevalue), "naive"
    )


@pytest.mark.parametrize("form", TIMES)
@pytest.mark.parametrize("kind", ["pandas", "parquet", "csv", "sqlite", "postgres"])
def test_every_form_of_time_gives_the_same_rows(kind, form, tmp_path, request):
    table = events(form)
    if kind != "pandas":
        table = stored(table, kind, tmp_path / "events", request.getfixturevalue)
    assert_reads_the_range(table, form)
    if kind == "postgres" and form in TYPED:
        assert rows_fetched(table) == len(read_range(table, "Seen At", START, END)[0])


@pytest.mark.parametrize("form", ["naive", "date"])
@pytest.mark.parametrize("server", ["postgres_url", "mariadb_url"])
def test_a_query_takes_the_range_as_bound_parameters(server, form, request):
    engine = sqlalchemy.create_engine(request.getfixturevalue(server))
    events(form).to_sql("events", engine, index=False, if_exists="replace")
    sent = []
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *call: sent.append(call[2]))
    query = "SELECT * FROM events WHERE id >= :least; "
    assert_reads_the_range(sg.Table(engine, query=query, params={"least": 3}), form)
    engine.dispose()
    assert any(" < %(param_" in statement for statement in sent)
    assert not any("2024" in statement for statement in sent)


def test_a_sample_is_drawn_from_the_range(tmp_path):
    url = stored(events(), "sqlite", tmp_path / "events", None).replace("#", "#sample:")
    with in_range(url, "Seen At", START, END) as source:
        sample = source.sampled(100)
        rows = read_frame(sample)
    assert 40 < len(rows) < 140
    assert 150 < sample.population < 210
    assert HOURS[rows["id"]].between(START, END).all()


def test_sqlite_skips_only_iso_text_that_is_surely_outside(tmp_path):
    inside = ["2024-03-01T23:30:00-10:00", "2024-04-09 01:00+13:00", "25/03/2024", "2024-03-05"]
    outside = ["2023-01-01", "2024-03-02T08:00+02:00", "25/01/2024", "soon", None]
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        pd.DataFrame({"at": inside + outside}).to_sql("events", connection, index=False)
    table = f"sqlite:///{tmp_path}/a.db#events"
    with in_range(table, "at", START, END) as source:
        assert list(read_frame(source)["at"]) == inside
        assert "1 row of" in source.notes[0]
    assert rows_fetched(table, "at") == 7


def partitioned(frame, folders, path):
    keys = {"dt": folders.dt.strftime("%Y-%m-%d")}
    if path.name == "year_month_day":
        keys = {name: getattr(folders.dt, name) for name in ("year", "month", "day")}
    frame.assign(**keys).to_parquet(path, partition_cols=list(keys), index=False)
    return path


@pytest.mark.parametrize("layout", ["year_month_day", "date"])
def test_files_of_earlier_folders_are_not_needed(layout, tmp_path):
    local_days = ZONED.dt.tz_localize(None)
    path = partitioned(events("zoned"), local_days, tmp_path / layout)
    for file in [*path.glob("dt=2024-01-*/*"), *path.glob("*/month=1/*/*")]:
        file.write_bytes(b"damaged")
    assert_reads_the_range(path, "zoned")
    assert rows_fetched(path) < 190


@pytest.mark.parametrize("days", [-40, 40])
def test_folders_that_tell_another_time_lose_no_row(days, tmp_path):
    step = 50 if days > 0 else 1  # A few rows were loaded late, or all were booked ahead.
    loaded = HOURS + pd.to_timedelta(np.where(HOURS.index % step == 0, days, 0), "D")
    assert_reads_the_range(partitioned(events(), loaded, tmp_path / "date"), "naive")


@pytest.mark.parametrize("form", ["date", "digits"])
def test_a_folder_may_hold_the_time_column_itself(form, tmp_path):
    for day, rows in events(form).groupby("Seen At"):
        (folder := tmp_path / f"Seen At={day}").mkdir()
        rows.drop(columns="Seen At").to_csv(folder / "part.csv", index=False)
    assert_reads_the_range(tmp_path, form)
    assert rows_fetched(tmp_path) < 210


def test_row_groups_outside_the_range_are_skipped(tmp_path):
    events().to_parquet(path := tmp_path / "a.parquet", row_group_size=20)
    assert rows_fetched(path) <= 220


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize("kind", ["delta", "scanned delta", "iceberg"])
def test_lakehouses_skip_files(kind, form, tmp_path):
    frame = events(form)
    if form == "zoned":
        frame["Seen At"] = frame["Seen At"].dt.tz_convert("UTC")
    parts = [pa.table(frame).slice(start, 100) for start in range(0, len(frame), 100)]
    if kind == "iceberg":
        pytest.importorskip("sqlalchemy", "2", reason="pyiceberg's SQL catalog needs SQLAlchemy 2")
        catalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog(
            "local", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri()
        )
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.events", parts[0].schema)
        for part in parts:
            table.append(part)
    else:
        deltalake, table = pytest.importorskip("deltalake"), tmp_path
        if kind != "delta" and not hasattr(deltalake.DeltaTable, "scan"):
            pytest.skip("this deltalake has no engine of its own")
        settings = {} if kind == "delta" else {"delta.enableDeletionVectors": "true"}
        for part in parts:
            deltalake.write_deltalake(table, part, mode="append", configuration=settings)
    assert_reads_the_range(table, form)
    assert rows_fetched(table) <= 300


@pytest.mark.parametrize("form", ["zoned", "date", "day first"])
def test_spark_filters_on_its_executors(form, spark, tmp_path):
    events(form).to_parquet(path := tmp_path / "a.parquet")
    frame = spark.read.parquet(str(path))
    assert_reads_the_range(frame, form)
    plan = in_range(frame, "Seen At", START, END).frame._jdf.queryExecution().toString()
    assert ("GreaterThanOrEqual(" in plan) == (form in TYPED)


@pytest.mark.parametrize("kind", ["parquet", "sqlite", "csv"])
def test_an_empty_range_keeps_the_columns_and_a_wrong_name_is_refused(kind, tmp_path):
    table = stored(events(), kind, tmp_path / "events", None)
    rows, times = read_range(table, "seen at", date(2030, 1, 1))
    assert {"id", "Seen At"} <= set(rows.columns)
    assert len(rows) == len(times) == 0
    with pytest.raises(sg.InputError, match="time='at' is not a column"):
        read_range(table, "at", START, END)
    with pytest.raises(sg.InputError, match="not a date"):
        read_range(table, "id", START, END)


def test_a_frame_keeps_its_labels_and_may_be_dated_by_its_index():
    rows, _ = read_range(events().set_index("Seen At"), "Seen At", START, END)
    assert list(rows.index) == list(HOURS[HOURS.between(START, END)])


def test_compare_takes_a_range_as_it_would_take_its_rows(tmp_path):
    frame = events().assign(amount=np.random.default_rng(0).normal(size=len(HOURS)))
    table = stored(frame, "csv", tmp_path / "events", None)
    with in_range(table, "Seen At", end=START) as old, in_range(table, "Seen At", START) as new:
        report = sg.compare(old, new)
    is_old = HOURS < START
    assert report.shift.auc == sg.compare(frame[is_old], frame[~is_old]).shift.auc
