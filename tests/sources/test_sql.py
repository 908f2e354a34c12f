import os
import resource
import sqlite3
import sys
import tempfile
import traceback
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from scipy import stats

import shiftguard as sg
from shiftguard._core.phrases import without_cells
from shiftguard._sources import spool
from shiftguard._sources.opening import open_source
from shiftguard._table.reading.frames import read_frame
from tests.services import POSTGRES_PASSWORD, running_postgres
from tests.sources.samples import assert_same_values

HOSTILE = 'x"; DROP TABLE batch; --'


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "mysql-connector", "duckdb"])
def url(request, tmp_path):
    url = f"{request.param}:///{tmp_path}/a.db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url")
    elif request.param == "duckdb":
        pytest.importorskip("duckdb_engine")
    elif request.param != "sqlite":
        url = request.getfixturevalue("mariadb_url")
        if request.param == "mysql-connector":
            pytest.importorskip("mysql.connector")
            url = url.replace("pymysql", "mysqlconnector")
    with connected(url) as connection:
        for name in ("batch", connection.dialect.identifier_preparer.quote(HOSTILE)):
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {name}")
            connection.exec_driver_sql(f"CREATE TABLE {name} AS SELECT 1 AS x UNION SELECT 2")
    return url


def connected(url):
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.pool.NullPool).begin()


def numbers(url, rows):
    """A query for 0, 1, 2 ... as `n`, through a join, which optimisers like to reorder."""
    with connected(url) as connection:
        connection.exec_driver_sql("DROP TABLE IF EXISTS digits")
        connection.exec_driver_sql("CREATE TABLE digits (d INTEGER)")
        connection.exec_driver_sql(
            "INSERT INTO digits VALUES " + ",".join(f"({d})" for d in range(200))
        )
    return f"SELECT 200 * a.d + b.d AS n FROM digits a, digits b WHERE a.d < {rows // 200}"


def everything_said(error):
    """All that a log could show of an error, hidden causes included."""
    chain = []
    while error is not None:
        chain += [repr(error), *traceback.format_exception(error)]
        error = error.__cause__ or error.__context__
    return "".join(chain)


def test_a_table_or_a_query_may_be_named_as_text(url):
    assert sorted(read_frame(f"{url}#batch").x) == [1, 2]
    query = "select x, ' :a # 5% @' as note from batch where x > 1"
    assert read_frame(f"{url}#{query}").to_numpy().tolist() == [[2, " :a # 5% @"]]


def test_a_table_name_and_parameters_stay_text(url):
    assert len(read_frame(sg.Table(url, table=HOSTILE))) == 2
    table = sg.Table(url, query="SELECT :word AS word FROM batch", params={"word": HOSTILE})
    assert read_frame(table).word.tolist() == [HOSTILE, HOSTILE]


def test_a_callers_connection_is_used_and_left_open(url):
    everything = sqlalchemy.select(sqlalchemy.text("*")).select_from(sqlalchemy.table("own"))
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.pool.NullPool).connect() as connection:
        connection.exec_driver_sql("CREATE TEMPORARY TABLE own AS SELECT 7 AS x")
        for query in (everything, everything.subquery()):
            assert read_frame(sg.Table(connection, query=query)).x.tolist() == [7]
        assert not connection.closed


def test_no_rows_still_have_their_columns(url):
    frame = read_frame(f"{url}#SELECT * FROM batch WHERE x < 0")
    assert (list(frame.columns), len(frame)) == (["x"], 0)


def test_a_missing_table_is_worth_a_retry_and_a_wrong_query_is_not(url):
    with pytest.raises(sg.SourceError, match="late"):
        read_frame(f"{url}#late")
    with pytest.raises(sg.InputError, match="unheard"):
        read_frame(f"{url}#SELECT unheard FROM batch")


def test_postgres_types_arrive_as_plain_values(postgres_url):
    query = "SELECT gen_random_uuid() AS key, 1.5::numeric AS x, ARRAY[1, 2] AS v"
    row = read_frame(f"{postgres_url.replace('+psycopg2', '')}#{query}").iloc[0]
    assert (len(row.key), row.x, row.v) == (36, 1.5, [1, 2])


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_missing_database_file_is_not_created(tmp_path, kind):
    with pytest.raises(sg.SourceError, match="no such file"):
        read_frame(f"{kind}:///{tmp_path}/gone.db#batch")
    assert not list(tmp_path.iterdir())


def test_a_corrupt_sqlite_file_is_refused_by_name(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE batch AS SELECT zeroblob(50000) AS x")
    (tmp_path / "a.db").write_bytes((tmp_path / "a.db").read_bytes()[:9000])
    with pytest.raises(sg.InputError, match=r"a\.db.*malformed"):
        read_frame(f"sqlite:///{tmp_path}/a.db#batch")


def test_an_outage_is_worth_a_retry_and_shows_no_password():
    with running_postgres() as server:
        stop = "SELECT pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 9)"
        for interrupt_then_refuse in (lambda: None, server.stop):
            interrupt_then_refuse()
            with pytest.raises(sg.SourceError) as caught:
                read_frame(f"{server.url}#{stop}")
            assert POSTGRES_PASSWORD not in everything_said(caught.value)


@pytest.mark.parametrize("password", ["wr0ng", "wr0ng#b4d", "wr0ng@b4d", "wr0ng/#b4d", "wr0ng?b4d"])
def test_a_wrong_password_is_never_shown(postgres_url, password):
    url = postgres_url.replace(POSTGRES_PASSWORD, password)
    for table in (f"{url}#batch", sg.Table(url, table="batch")):
        with pytest.raises(sg.ShiftguardError) as caught:
            read_frame(table)
        said = everything_said(caught.value)
        assert "wr0ng" not in said
        assert "b4d" not in said


def test_a_table_prints_without_its_secrets():
    table = sg.Table("postgresql://me:s3cret@127.0.0.1/shop?sslpassword=s3cret", table="a.b")
    assert repr(table) == "Table('postgresql://127.0.0.1/shop#a.b')"


def test_a_database_url_alone_is_told_what_it_lacks():
    with pytest.raises(sg.InputError, match="End it with #table"):
        read_frame("sqlite:///a.db")


def test_a_table_may_be_named_with_its_catalog(postgres_url, tmp_path):
    assert "tester" in set(read_frame(f"{postgres_url}#postgres.pg_catalog.pg_user").usename)
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect(tmp_path / "Shop.db") as database:
        database.execute('CREATE SCHEMA "a b"; CREATE TABLE "a b".t AS SELECT 7 AS x')
    table = sg.Table(f"duckdb:///{tmp_path}/Shop.db", table=("Shop", "a b", "t"))
    assert read_frame(table).x.tolist() == [7]


@pytest.mark.parametrize("driver", ["pymysql", "mysqlconnector"])
def test_a_query_that_timed_out_is_worth_a_retry(mariadb_url, driver):
    pytest.importorskip("mysql.connector" if driver == "mysqlconnector" else driver)
    query = (
        "SET STATEMENT max_statement_time=0.01 FOR SELECT SUM(SIN(seq)) FROM seq_1_to_9999999999"
    )
    with pytest.raises(sg.SourceError, match="max_statement_time"):
        read_frame(sg.Table(mariadb_url.replace("pymysql", driver), query=query))


@pytest.mark.parametrize(
    ("url", "module", "package"),
    [
        ("mysql://127.0.0.1/a", "MySQLdb", "mysqlclient"),
        ("bigquery://a/b", "x", "sqlalchemy-bigquery"),
    ],
)
def test_a_missing_driver_is_named_by_its_package(url, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setitem(sys.modules, "sqlalchemy_bigquery", None)
    with pytest.raises(sg.InputError, match=f"pip install {package}"):
        read_frame(f"{url}#t")


def test_a_cell_in_the_database_s_message_can_be_hidden(postgres_url):
    with pytest.raises(sg.InputError, match="ana@example") as caught:
        read_frame(sg.Table(postgres_url, query="SELECT CAST('ana@example' AS integer)"))
    assert "ana@example" not in without_cells(str(caught.value))


def test_a_query_runs_once_however_many_passes_and_calls_read_it(postgres_url):
    with connected(postgres_url) as connection:
        connection.exec_driver_sql("CREATE SEQUENCE runs")
    query = (
        "WITH run AS MATERIALIZED (SELECT nextval('runs')) SELECT n, random() AS x "
        "FROM run, generate_series(1, 6000) AS n WHERE random() < 0.5"
    )
    batch = pd.DataFrame({"n": range(900), "x": np.random.default_rng(0).beta(2, 1, 900)})
    with open_source(sg.Table(postgres_url, query=query)) as source:
        reports = [sg.compare(source, batch, key="n", max_rows=1000, seed=s) for s in (0, 1)]
        rows = read_frame(source)
    assert read_frame(f"{postgres_url}#runs").last_value[0] == 1
    for report in reports:
        assert report.reference_keys.tolist() == rows.n.tolist()
        assert stats.spearmanr(report.weights.sample_weight, rows.x).statistic > 0.8


CELLS = {
    "text": ["é", None, ""],
    "money": [Decimal("1.10"), None, Decimal("-12345678901234567890.5")],
    "day": [date(9999, 12, 31), None, date(2020, 1, 1)],
    "clock": [time(9, 30), None, time(0)],
    "moment": [datetime(2020, 1, 1, tzinfo=UTC), None, datetime(2021, 1, 1, tzinfo=UTC)],
    "flag": [True, None, False],
    "mixed": [1, "one", 1.5],
    "huge": [2**70, None, 1],
    "document": [{"a": 1}, {"b": [2]}, None],
    "list": [[1, 2], None, [0.5]],
    "bytes": [b"\xff", None, b""],
    "nothing": [None, None, None],
}


def test_kept_rows_come_back_as_they_were_fetched():
    frame = pd.DataFrame(CELLS)
    kept, parts = spool.Spool("the query"), (part for part in (frame[:0], frame[1:2], frame))
    for _ in range(2):
        *_, last = kept.chunks(lambda: parts)
        assert_same_values(last, frame)
        assert last.index.tolist() == [1, 2, 3]


def test_kept_rows_have_no_name_on_disk_and_are_freed_after_a_failure(url, tmp_path, monkeypatch):
    made = []
    real = tempfile.TemporaryFile
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 1)
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **given: made.append(real(**given)) or made[-1]
    )

    def fail_late(step):
        if made:
            assert os.fstat(made[0].fileno()).st_nlink == 0
            raise KeyboardInterrupt

    batch = pd.DataFrame({"n": range(200)})
    with pytest.raises(KeyboardInterrupt) as caught:
        sg.compare(f"{url}#{numbers(url, 400)}", batch, progress=fail_late)
    assert caught.traceback
    assert [file.closed for file in made] == [True]


def test_a_full_disk_is_named_and_a_later_pass_starts_afresh(postgres_url, monkeypatch):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 1)
    source = open_source(f"{postgres_url}#SELECT random() AS x FROM generate_series(1, 50000)")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(sg.SourceError, match="TMPDIR"):
            read_frame(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(read_frame(source)) == 50_000


def test_the_database_draws_rows_one_by_one_and_sends_no_others(url):
    with open_source(f"{url}#sample:{numbers(url, 40_000)}; ") as source:
        sample = source.sampled(2000)
        drawn = pd.concat(sample.chunks()).n
        assert len(read_frame(source)) == sample.population == 40_000
    # The database's seed is not ours. Each bound is more than six standard deviations out.
    assert 1550 < len(drawn) < 2100
    assert drawn.is_unique
    assert stats.kstest(drawn / 40_000, "uniform").pvalue > 1e-9
    assert min((drawn // 200).nunique(), (drawn % 200).nunique()) > 190


def test_a_sampled_table_that_is_small_enough_is_read_whole(url):
    query = "SELECT x FROM batch WHERE x >= :least -- all of it"
    for table in (
        f"{url}#sample:batch",
        sg.Table(url, query=query, params={"least": 1}, sample=True),
    ):
        assert sorted(pd.concat(open_source(table).sampled(100).chunks()).x) == [1, 2]


def test_a_report_on_a_sample_says_so_and_can_weight_the_whole_table(postgres_url):
    query = "SELECT n, (n * 0.618034) % 1 AS x FROM generate_series(1, 20000) AS n"
    table = sg.Table(postgres_url, query=query, sample=True)
    batch = pd.DataFrame({"n": range(900), "x": np.random.default_rng(0).beta(2, 1, 900)})
    report = sg.compare(table, batch, key="n", max_rows=2000)
    assert report.reference_rows == 20_000
    assert len(report.weights.sample_weight) < 2100
    assert any("sample" in warning for warning in report.warnings)
    assert len(report.weights.for_rows(table)) == 20_000
