"""Finds the hook that reads SQL from an Airflow connection."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from shiftguard._core.errors import InputError, SourceError
from shiftguard.airflow import _sdk

#: Connection types whose own hook has no SQL engine: {type: (provider, module, the SQL hook)}.
_SQL_HOOKS = {
    "databricks": ("databricks", "databricks.hooks.databricks_sql", "DatabricksSqlHook"),
    "google_cloud_platform": ("google", "google.cloud.hooks.bigquery", "BigQueryHook"),
}
#: The settings of a connection that PostgreSQL's drivers take.
_LIBPQ_SETTING = re.compile(
    r"host|port|user|password|dbname|options|application_name|client_encoding|connect_timeout"
    r"|keepalives\w*|ssl[a-z]+|context"
)


def connection_and_hook(conn_id: str) -> tuple[Any, Any]:
    try:
        connection = _sdk.BaseHook.get_connection(conn_id)
    except _sdk.AirflowNotFoundException:
        # Airflow says the same when a secrets backend is down, so this is worth a retry.
        raise SourceError(f"Airflow has no connection {conn_id!r}. Add it.") from None
    named = f"the connection {conn_id!r}, of type {connection.conn_type!r}"
    provider, module, name = _SQL_HOOKS.get(connection.conn_type, ("postgres", "", ""))
    try:
        if module:
            kind = getattr(import_module(f"airflow.providers.{module}"), name)
            hook = kind(**{kind.conn_name_attr: conn_id})
        else:
            hook = connection.get_hook()
    except (_sdk.AirflowException, ImportError) as error:
        raise InputError(
            f"No installed provider reads SQL from {named}: {error}. Install that database's "
            f"provider, such as apache-airflow-providers-{provider}."
        ) from None
    if not hasattr(hook, "get_sqlalchemy_engine"):
        raise InputError(
            f"{type(hook).__name__}, the hook of {named}, reads no SQL. Use a connection of a "
            "database's type, or name the table as a URL."
        )
    return connection, hook


def engine(conn_id: str) -> Any:
    from sqlalchemy import create_engine, event
    from sqlalchemy.exc import NoSuchModuleError
    from sqlalchemy.pool import NullPool

    connection, hook = connection_and_hook(conn_id)
    try:
        if connection.conn_type == "trino":
            # This hook's URL takes the schema for the catalog, and drops the protocol and a token.
            return create_engine("trino://", creator=hook.get_conn, poolclass=NullPool)
        found = hook.get_sqlalchemy_engine({"poolclass": NullPool})
        if connection.conn_type == "redshift" and found.dialect.name == "postgresql":
            event.listen(found, "do_connect", _keep_libpq_settings)
        return found
    except Exception as error:
        # BigQuery's hook raises an error of its own in place of this one.
        missing = error if isinstance(error, NoSuchModuleError) else error.__context__
        if not isinstance(missing, NoSuchModuleError):
            raise
        raise InputError(
            f"The connection {conn_id!r} needs its database's SQLAlchemy dialect, such as "
            f"databricks-sqlalchemy or sqlalchemy-bigquery. {missing}"
        ) from None


def _keep_libpq_settings(_: Any, __: Any, ___: Any, settings: dict[str, Any]) -> None:
    """Redshift's hook passes on extras that are meant for its own driver, such as `region`."""
    if settings.get("ssl"):
        settings.setdefault("sslmode", "require")
    if "database" in settings:
        settings["dbname"] = settings["database"]
    for name in [name for name in settings if not _LIBPQ_SETTING.fullmatch(name)]:
        del settings[name]
