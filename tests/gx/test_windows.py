"""References that span many batches: a window, and a date that is only partly named."""

from datetime import timedelta
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import shiftguard as sg
import shiftguard.gx as sgx
from tests.gx.batches import add_checkpoint, customers, validate

A_DAY = 60
DAYS = pd.date_range("2024-12-20", "2025-01-10")
BATCH = {"year": 2025, "month": 1, "day": 9}


def orders(broken=None):
    """The first and the last row of each day lie on its edges."""
    minutes = pd.to_timedelta(np.linspace(0, 1439, A_DAY).round(), "min")
    times = pd.Series([day + minute for day in DAYS for minute in minutes])
    amount = np.random.default_rng(0).normal(50, 5, len(times)).round(2)
    amount[(times.dt.normalize() == broken) & (times.index % 3 == 0)] = -9999
    return pd.DataFrame({"placed": times, "amount": amount})


def in_sql(context, url, rows, column_type=sa.DateTime):
    columns = sa.Column("placed", column_type), sa.Column("amount", sa.Float)
    table, engine = sa.Table("gx_orders", sa.MetaData(), *columns), sa.create_engine(url)
    with engine.begin() as connection:
        table.drop(connection, checkfirst=True)
        table.create(connection)
        records = [{"placed": time.to_pydatetime(), "amount": x} for time, x in rows.to_numpy()]
        connection.execute(table.insert(), records)
    engine.dispose()
    add = context.data_sources.add_sqlite if "sqlite" in url else context.data_sources.add_postgres
    asset = add("shop", connection_string=url).add_table_asset("orders", table_name="gx_orders")
    return asset.add_batch_definition_daily("daily", column="placed")


def in_files(context, folder, rows):
    for day, part in rows.groupby(rows["placed"].dt.date):
        part[["amount"]].to_csv(folder / f"{day}.csv", index=False)
    source = context.data_sources.add_pandas_filesystem("files", base_directory=folder)
    regex = r"(?P<year>\d{4})-(?P<month>\d{2})-(?P<day>\d{2})\.csv"
    return source.add_csv_asset("orders").add_batch_definition_daily("daily", regex=regex)


def check(definition, reference, **options):
    is_file = not hasattr(definition.partitioner, "column_name")
    batch = definition.get_batch({"path": "2025-01-09.csv"} if is_file else BATCH)
    return batch.validate(sgx.ExpectBatchToPassShiftPolicy(reference=reference, **options))


def sizes(result):
    assert "details" in result.result, result.exception_info
    return [result.result["details"][f"{side}_rows"] / A_DAY for side in ("reference", "incoming")]


def error(result):
    assert not result.success
    return result.exception_info["exception_message"]


@pytest.fixture(params=["sql", "files"])
def daily(request, context, tmp_path):
    if request.param == "sql":
        return in_sql(context, f"sqlite:///{tmp_path}/shop.db", orders())
    return in_files(context, tmp_path, orders())


def test_a_window_holds_exactly_the_days_before_the_batch(daily):
    for window, days in (("2W", 14), (timedelta(days=3), 3), ("9999Y", 20)):
        assert sizes(check(daily, {"window": window})) == [days, 1]


def test_part_of_a_date_gives_that_whole_span_or_an_error(daily):
    for named in ({"year": 2024}, {"year": 2024, "month": 12}):
        assert sizes(check(daily, {"batch_parameters": named})) == [12, 1]
    for named, cause in [
        ({"month": 12}, "name a month but no year"),
        ({"year": 2024, "day": 25}, "name a day but no month"),
        ({"year": 2024, "month": 13}, "name no date"),
        ({"year": 2024, "mnth": 12}, "no parameters ['mnth']"),
        ({"year": 2025}, "holds the batch itself"),
    ]:
        assert cause in error(check(daily, {"batch_parameters": named}))
    assert not check(daily, {"batch_parameters": {"year": 1999}}).success


def test_a_saved_checkpoint_learns_from_its_window_and_blocks_only_the_broken_day(
    project, tmp_path
):
    definition = in_sql(project, f"sqlite:///{tmp_path}/shop.db", orders(broken="2025-01-10"))
    add_checkpoint(
        project, [sgx.ExpectBatchToPassShiftPolicy(reference={"window": "3W"})], definition
    )
    sound = sgx.run_checkpoint(tmp_path, "gate", batch_parameters=BATCH)
    (suite,) = sound.result.run_results.values()
    assert sound.success and suite.results[0].result["details"]["ordinary"]["periods"] >= 19
    latest = sgx.run_checkpoint(tmp_path, "gate")
    assert not latest.success and "`amount`" in latest.to_text()
    with pytest.raises(sg.InputError, match="also needs the month and the day"):
        sgx.run_checkpoint(tmp_path, "gate", batch_parameters={"year": 2025})


def test_a_window_shares_no_row_with_its_batch_in_a_database_far_from_utc(
    context, postgres_url, monkeypatch
):
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    definition = in_sql(context, postgres_url, orders(), sa.DateTime(timezone=True))
    result = check(definition, {"window": "1Y"})
    assert sizes(result) == [20, 1]
    assert result.success


@pytest.mark.skipif(not find_spec("pyspark"), reason="needs the spark extra")
def test_a_spark_folder_gives_its_window(context, tmp_path, spark):
    orders().to_parquet(tmp_path / "orders.parquet", coerce_timestamps="us")
    source = context.data_sources.add_spark_filesystem("lake", base_directory=tmp_path)
    asset = source.add_directory_parquet_asset("orders", data_directory=tmp_path)
    definition = asset.add_batch_definition_daily("daily", column="placed")
    assert sizes(check(definition, {"window": "2W"})) == [14, 1]


def test_a_window_that_cannot_be_cut_is_refused_with_its_cause(context):
    for reference in ({"window": 52}, {"window": "12h"}, {"window": "soon"}, {"window": None}):
        with pytest.raises(ValueError, match="must be whole days"):
            sgx.ExpectBatchToMatchReference(reference=reference)
    with pytest.raises(ValueError, match="stands alone"):
        sgx.ExpectBatchToMatchReference(reference={"window": "1W", "previous": 1})
    expectation = sgx.ExpectBatchToMatchReference(reference={"window": "1W"})
    assert "needs a yearly, monthly or daily" in error(validate(context, customers(1), expectation))
