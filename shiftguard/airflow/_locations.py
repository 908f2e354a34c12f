"""Turns the ways in which Airflow names tables and folders into ones that the core opens."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Required, TypedDict

from shiftguard._core.errors import InputError
from shiftguard._core.files import redact, shown
from shiftguard.airflow import _sdk
from shiftguard.airflow._connections import engine

_STORES = "file|s3[an]?|gs|gcs|abfss?|adl|az"
# Azure's own URLs have an @ too, after the container, in each of its clouds and in OneLake.
_AZURE_HOST = r"[^/]*\.(?:dfs|blob)\.(?:core|fabric|storage)\."
_WITH_CONN_ID = re.compile(rf"((?:{_STORES})://)[^/:@]+@(?!{_AZURE_HOST})", re.IGNORECASE)
_STORED = re.compile(rf"({_STORES})://|(?![\w+.-]+:)")


class SqlTable(TypedDict, total=False):
    """A `table` or a `query` behind an Airflow connection. Every value may be a template.

    `query` is SQL, or the name of a `.sql` file, with `:name` for each of `params`.
    `sample` draws the rows in the database, as it does for `shiftguard.Table`. It assumes that
    the workers have the provider of that connection's database.

    Examples:
        >>> SqlTable(conn_id="warehouse", table="sales.orders")
        {'conn_id': 'warehouse', 'table': 'sales.orders'}
    """

    conn_id: Required[str]
    table: str
    query: str
    params: Mapping[str, Any]
    sample: bool


@dataclass(frozen=True, repr=False)
class SecretUrl:
    """A URL with a password, which Airflow stores and shows only as its `repr`."""

    url: str

    def __repr__(self) -> str:
        return redact(self.url)


def hide(location: Any) -> Any:
    has_secret = isinstance(location, str) and redact(location) != location
    return SecretUrl(location) if has_secret else location


def reveal(location: Any) -> Any:
    return location.url if isinstance(location, SecretUrl) else location


def resolve(location: Any) -> Any:
    """The table or folder with its Airflow connection, if it names one, looked up."""
    location = reveal(location)
    if is_sql_table(location):
        return _sql_table(location)
    if isinstance(location, str) and _WITH_CONN_ID.match(location):
        return _sdk.ObjectStoragePath(location)
    return location


def describe(location: Any) -> str | dict[str, Any] | None:
    """JSON from which `resolve` finds the table again. None for a frame or a secret URL."""
    if is_sql_table(location):
        return json.loads(json.dumps(dict(location), default=_as_json))
    if is_path(location):
        return str(location) if redact(str(location)) == str(location) else None
    return None


def without_conn_id(folder: str) -> str:
    """The folder as a program outside Airflow names it."""
    return _WITH_CONN_ID.sub(r"\1", folder, count=1)


def in_storage(location: str) -> Any:
    """A location that a task named, for the web server. No task may make it fetch a URL."""
    if not _STORED.match(location) or re.search(r"::|[?#]", location):
        raise InputError(f"{shown(location)} is neither a path nor on object storage.")
    return resolve(location)


def is_path(location: Any) -> bool:
    """Whether it is text or a path, local or on object storage, as opposed to a frame."""
    return isinstance(location, str | os.PathLike) or hasattr(type(location), "joinpath")


def is_sql_table(location: Any) -> bool:
    return isinstance(location, Mapping) and not location.keys().isdisjoint(
        ("conn_id", "table", "query")
    )


def _as_json(parameter: Any) -> Any:
    """A set or an array after `IN` must come back as a list, and NumPy's numbers as numbers."""
    if hasattr(parameter, "tolist"):
        return parameter.tolist()
    return list(parameter) if isinstance(parameter, Collection) else str(parameter)


def _sql_table(table: Mapping[str, Any]) -> Any:
    from shiftguard._sources.table import Table

    details = dict(table)
    conn_id = details.pop("conn_id", None)
    if not conn_id or not details.keys() <= SqlTable.__annotations__.keys():
        raise InputError(
            f"A SqlTable takes conn_id, table or query, params and sample, not {list(table)}."
        )
    return Table(engine(conn_id), **details)
