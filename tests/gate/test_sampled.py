"""A table that stays on Spark or in its database is gated by counts, digests and samples."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

import shiftguard as sg
from shiftguard._sources import sql
from tests.gate.weeks import gate_in, inverted, orders, recorded, start, week_of, with_sentinel

ROWS, MAX_ROWS = 1_500, 1_200
TABLE = orders(9, rows=ROWS)
WEEK = week_of(TABLE)
TABLE["loaded"] = TABLE["created"].where(TABLE["id"] % 3 > 0)
LENIENT = sg.Policy(max_faulty=0.05)


def gate(folder, **options):
    return gate_in(folder, max_rows=MAX_ROWS, **options)


def ids(rows):
    return sorted(rows["id"] if isinstance(rows, pd.DataFrame) else rows.toPandas()["id"])


class Database:
    def __init__(self, url):
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.pool.NullPool)

    def holding(self, rows):
        if self.engine.dialect.name == "duckdb":  # It is slow to insert rows one by one.
            with self.engine.begin() as connection:
                connection.exec_driver_sql("register", ("given", rows.astype({"shop": object})))
                connection.exec_driver_sql("CREATE OR REPLACE TABLE sampled AS FROM given")
        else:
            rows.to_sql("sampled", self.engine, index=False, if_exists="replace")
        return sg.Table(self.engine, table="sampled", sample=True)


@pytest.fixture(
    params=[
        "sqlite",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("duckdb", "postgres", "mariadb")),
    ]
)
def database(request, tmp_path):
    if request.param == "duckdb":
        pytest.importorskip("duckdb_engine")
    if request.param in ("sqlite", "duckdb"):
        return Database(f"{request.param}:///{tmp_path}/a.db")
    return Database(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture
def sqlite(tmp_path):
    return Database(f"sqlite:///{tmp_path}/a.db")


@pytest.mark.slow
def test_a_database_counts_exactly_sends_a_sample_and_shows_what_changed(
    database, tmp_path, monkeypatch
):
    sent, as_frame = [], sql._as_frame
    monkeypatch.setattr(
        sql, "_as_frame", lambda *given: sent.append(len(given[0])) or as_frame(*given)
    )
    uneven = TABLE[(TABLE["id"] % 50 >= WEEK)]
    weeks, orders_gate = week_of(uneven), gate(tmp_path / "gate")
    report = orders_gate.check(database.holding(uneven), start(8))
    assert report.holds() and sum(sent) <= 3 * MAX_ROWS
    assert (report.reference_rows, report.incoming_rows) == ((weeks < 8).sum(), (weeks == 8).sum())
    assert [each["kept"] for each in report.metadata["training"]] == list(np.bincount(weeks))

    reloaded = uneven.assign(loaded=uneven["loaded"] + pd.Timedelta(days=9), returned=0)
    rows, _ = orders_gate.training_rows(database.holding(reloaded.sample(frac=1, random_state=0)))
    assert ids(rows) == ids(uneven) and len(recorded(tmp_path / "gate")) == 1

    rows, _ = orders_gate.training_rows(database.holding(with_sentinel(uneven, [3], every=2)))
    assert ids(rows) == ids(uneven[weeks != 3])


def test_one_changed_cell_that_no_sample_holds_has_its_period_judged_again(sqlite, tmp_path):
    gate(tmp_path).check(sqlite.holding(TABLE), start(8))
    changed = TABLE.assign(price=TABLE["price"] + 0.01 * (TABLE["id"] == 2 * ROWS))
    report = gate(tmp_path).check(sqlite.holding(changed), start(8))
    assert report.holds() and any(str(start(2).date()) in each for each in report.warnings)


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.slow
def test_a_quarantine_covers_the_rows_that_were_not_drawn(sqlite, tmp_path, values):
    broken = with_sentinel(TABLE, [8], every=33)
    table, orders_gate = sqlite.holding(broken), gate(tmp_path, policy=LENIENT, values=values)
    assert orders_gate.check(table, start(8)).quarantine is not None
    sound = broken["price"] != -9999 if values else WEEK < 8
    assert ids(orders_gate.training_rows(table)[0]) == ids(broken[sound])


def test_rows_that_change_while_they_are_read_are_not_handed_over(sqlite, tmp_path):
    table, orders_gate = sqlite.holding(TABLE), gate(tmp_path)
    orders_gate.check(table, start(8))

    @sqlalchemy.event.listens_for(sqlite.engine, "before_cursor_execute")
    def meddle(connection, cursor, statement, *_):
        if statement.startswith("SELECT *") and not ("random" in statement or "1 = 0" in statement):
            cursor.connection.executescript("UPDATE sampled SET price = -9999 WHERE id < 900")

    with pytest.raises(sg.SourceError, match="has changed"):
        orders_gate.training_rows(table)


@pytest.mark.slow
def test_late_labels_are_judged_from_the_sample(sqlite, tmp_path):
    options = {"target": "returned", "label_delay": "10D"}
    report = gate(tmp_path / "sound", **options).check(sqlite.holding(TABLE), start(8))
    final = TABLE["created"] < start(9) - pd.Timedelta(days=10)
    assert report.holds() and sum(x["kept"] for x in report.metadata["training"]) == final.sum()
    broken = sqlite.holding(inverted(TABLE, [6, 7]))
    assert not gate(tmp_path / "broken", **options).check(broken, start(8)).holds()


def test_periods_are_cut_on_the_gates_clock(sqlite, tmp_path):
    first = start(8).tz_localize("America/Los_Angeles")
    times = TABLE["created"].dt.tz_localize("UTC")
    report = gate(tmp_path).check(sqlite.holding(TABLE), first - pd.Timedelta(weeks=1))
    assert report.incoming_rows == times.between(first - pd.Timedelta(weeks=1), first).sum()


def test_only_spark_has_a_training_table(tmp_path):
    with pytest.raises(sg.InputError, match="training_rows"):
        gate(tmp_path).training_table(TABLE)


@pytest.mark.slow
def test_spark_marks_every_row_and_hands_over_a_lazy_table(spark, tmp_path):
    def on_spark(rows):
        rows.to_parquet(tmp_path / "t.parquet", coerce_timestamps="us")
        return spark.read.parquet(str(tmp_path / "t.parquet"))

    rows = with_sentinel(with_sentinel(TABLE, [3], every=2), [8], every=33)
    rows = rows.assign(size=rows["size"] + 0.4 * (WEEK == 8), weight=1.0 + rows["id"] % 2)
    options = {"policy": LENIENT, "sample_weight": "weight", "values": False}
    frame, orders_gate = on_spark(rows), gate(tmp_path / "gate", **options)
    report = orders_gate.check(frame, start(8))
    assert report.quarantine.rows == ((rows["price"] == -9999) & (WEEK == 8)).sum()
    assert (report.reference_rows, report.incoming_rows) == (7 * ROWS, ROWS)

    table = orders_gate.training_table(frame)
    found = table.toPandas().sort_values("id")
    expected, weights = orders_gate.training_rows(tmp_path / "t.parquet")
    assert len(recorded(tmp_path / "gate")) == 1  # Spark's digests are those of any other source.
    assert ids(found) == ids(expected) == ids(rows[(rows["price"] != -9999) & (WEEK != 3)])
    assert list(found.columns) == [*rows.columns, "training_weight"]
    # Without values no weight function is kept, so each call fits its own.
    assert (
        np.corrcoef(found["training_weight"] / found["weight"], weights / expected["weight"])[0, 1]
        > 0.9
    )
    assert found["training_weight"].sum() == pytest.approx(found["weight"].sum())


@pytest.mark.slow
def test_a_training_table_fails_once_its_table_has_changed(spark, tmp_path):
    def added(batches):
        for batch in batches:
            yield batch.assign(price=batch["price"] + (tmp_path / "changed").exists())

    frame = spark.createDataFrame(TABLE.drop(columns="loaded")[WEEK > 5]).coalesce(1)
    frame, orders_gate = (
        frame.mapInPandas(added, frame.schema),
        gate_in(tmp_path / "gate", window="2W"),
    )
    orders_gate.check(frame, start(8))
    table = orders_gate.training_table(frame)
    assert table.count() == 3 * ROWS
    (tmp_path / "changed").touch()
    with pytest.raises(Exception, match="has changed since"):
        table.select("id").count()
