"""Hooks whose own engine would not connect, and the names that lineage gives to tables."""

import json

import pytest
import sqlalchemy

import shiftguard as sg
from shiftguard._table.reading.frames import read_frame
from shiftguard.airflow._connections import engine


def test_redshifts_extras_for_its_own_driver_do_not_reach_postgresqls(postgres_url, monkeypatch):
    pytest.importorskip("airflow.providers.amazon.aws.hooks.redshift_sql")
    url = sqlalchemy.engine.make_url(postgres_url)
    connection = {
        **{"conn_type": "redshift", "host": url.host, "port": url.port, "schema": url.database},
        **{"login": url.username, "password": url.password},
        "extra": {"region": "eu-west-1", "iam": False, "ssl": False, "application_name": "gate"},
    }
    monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", json.dumps(connection))
    query = "SELECT current_setting('application_name') AS name"
    assert list(read_frame(sg.Table(engine("cluster"), query=query))["name"]) == ["gate"]


def test_trino_is_reached_as_its_hook_would_reach_it(monkeypatch):
    pytest.importorskip("airflow.providers.trino")
    extra = {"catalog": "lake", "protocol": "https", "auth": "jwt", "jwt__token": "token"}
    connection = {"conn_type": "trino", "host": "127.0.0.1", "schema": "shop", "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(connection | {"port": 8443, "login": "a"}))
    # The driver sends nothing until there is a query, and SQLAlchemy's first is left out here.
    made = engine("lake").pool._creator()
    assert (made.catalog, made.schema, made.http_scheme) == ("lake", "shop", "https")
    assert made.auth.token == "token"


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("s3://b/events#version=7", ("s3://b", "events")),
        ("/lake/events#as_of=2025-06-01", ("file", "/lake/events")),
        ("iceberg://lake/shop.events#snapshot=3&schema=1", ("iceberg://lake", "shop.events")),
        ("postgresql://host:5432/shop#orders", ("postgres://host:5432", "shop.public.orders")),
    ],
)
def test_lineage_names_a_table_without_its_version(table, name):
    pytest.importorskip("airflow.providers.openlineage")
    from shiftguard.airflow._lineage import lineage

    (found,) = lineage("gate", None, table, None).inputs
    assert (found.namespace, found.name) == name
