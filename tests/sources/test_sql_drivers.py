"""Where a database or its driver does not behave as SQLAlchemy would have it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy

import shiftguard as sg
from shiftguard._sources.opening import open_source
from shiftguard._table.reading.frames import read_frame
from tests.sources.stores import read_range


@pytest.fixture
def duckdb():
    pytest.importorskip("duckdb_engine")
    return pytest.importorskip("duckdb")


@pytest.fixture
def duck_file(duckdb, tmp_path):
    with duckdb.connect(path := str(tmp_path / "a.duckdb")) as connection:
        connection.execute(
            "CREATE TABLE parents AS SELECT range AS id, DATE '2024-01-01' + range::INT AS day "
            "FROM range(100)"
        )
    return path


def test_a_duckdb_file_is_read_while_another_process_reads_it(duck_file):
    hold = (
        "import duckdb, sys; held = duckdb.connect(sys.argv[1], True); print(flush=True); input()"
    )
    command = [sys.executable, "-c", hold, duck_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        rows, _ = read_range(f"duckdb:///{duck_file}#parents", "day", "2024-01-02", "2024-01-04")
        other.communicate(b"\n")
    assert list(rows["id"]) == [1, 2]


def test_a_duckdb_file_is_read_while_this_process_may_write_it(duck_file):
    engine = sqlalchemy.create_engine(f"duckdb:///{duck_file}")
    with engine.connect():
        assert len(read_frame(f"duckdb:///{duck_file}#parents")) == 100
    engine.dispose()


def test_duckdb_draws_each_unnested_row_on_its_own(duck_file):
    query = "SELECT id, unnest(range(200)) AS child FROM parents"
    with open_source(f"duckdb:///{duck_file}#sample:{query}") as source:
        assert read_frame(source.sampled(2000))["id"].nunique() > 95


def test_a_placeholder_may_be_cast(postgres_url):
    query = "SELECT :start::date + 1 AS day, '1:2'::text AS clock"
    rows = read_frame(sg.Table(postgres_url, query=query, params={"start": "2024-02-28"}))
    assert [str(cell) for cell in rows.iloc[0]] == ["2024-02-29", "1:2"]


@pytest.mark.parametrize("driver", ["psycopg2", "pymysql", "mysqlconnector"])
@pytest.mark.parametrize(
    ("condition", "ids"),
    [("IN :ids", [1, 3]), ("in ( :ids )", {1, 3}), ("IN :ids", np.array([1, 3]))],
)
def test_a_list_fills_an_in(driver, condition, ids, request):
    url = request.getfixturevalue("postgres_url" if driver == "psycopg2" else "mariadb_url")
    query = f"SELECT * FROM (SELECT 1 AS n UNION SELECT 2 UNION SELECT 3) t WHERE n {condition}"
    table = sg.Table(url.replace("pymysql", driver), query=query, params={"ids": ids}, sample=True)
    with open_source(table) as source:
        assert sorted(read_frame(source.sampled(10))["n"]) == [1, 3]


def test_long_integers_stay_exact_beside_nulls(postgres_url):
    ids = [2**60 + 1, None, 2**60 + 2]
    query = f"SELECT * FROM (VALUES ({ids[0]}, 1e30::float), (NULL, NULL), ({ids[2]}, 1)) t(id, x)"
    for table in (sg.Table(postgres_url, query=query), pa.table({"id": ids})):
        assert read_frame(table)["id"].dropna().tolist() == [ids[0], ids[2]]


def test_redshift_is_asked_for_no_more_rows_than_one_node_gives(postgres_url):
    from psycopg2.extensions import cursor

    class OneNode(cursor):
        def fetchmany(self, size):
            assert size <= 1000
            return super().fetchmany(size)

    engine = sqlalchemy.create_engine(postgres_url, connect_args={"cursor_factory": OneNode})
    engine.connect().close()
    engine.dialect.server_version_info = (8, 0, 2)
    rows = read_frame(sg.Table(engine, query="SELECT generate_series(1, 4321) AS n"))
    engine.dispose()
    pd.testing.assert_series_equal(rows["n"], pd.Series(range(1, 4322), name="n"))
