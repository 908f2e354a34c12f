"""Tell a wrong query from a failure that may pass. Drivers do not agree on exception types.

So their codes are asked first: SQLSTATE, MySQL's and SQLite's own, and HTTP's for hosted
warehouses. What nothing marks as wrong is worth a retry.
"""

from __future__ import annotations

import re
from typing import Any

#: SQLSTATE classes: not supported, too many values, bad data, bad syntax or access.
_WRONG_STATES = ("0A", "21", "22", "42")
_MISSING_TABLE_STATES = ("42P01", "42S02")
#: How SQLite, DuckDB, Trino, Databricks, Oracle and SQL Server name a missing table or schema.
_MISSING_TABLE = re.compile(
    r"no such table|(Table|Schema) with name .* does not exist|(TABLE|SCHEMA)_NOT_FOUND|ORA-00942"
    r"|Invalid object name"
)
#: BigQuery gives these passing failures the status of a wrong request.
_BUSY = re.compile(r"(?i)rate ?limit|backendError|internalError|concurrent")
#: Full disk or memory, too many connections, shutdown, missing database or table, network,
#: lock wait, deadlock, and killed or timed-out queries. The client's own codes are 2000 to 2999.
_PASSING_MYSQL_CODES = {
    *(1021, 1037, 1038, 1040, 1041, 1049, 1053, 1114, 1146, 1158, 1159, 1160, 1161),
    *(1205, 1213, 1317, 1927, 1969, 3024, 4031, *range(2000, 3000)),
}
_WRONG_SQLITE_CODES = ("SQLITE_ERROR", "SQLITE_NOTADB", "SQLITE_CORRUPT")
_WRONG_TYPES = {"ProgrammingError", "DataError", "NotSupportedError", "IntegrityError"}

#: The package to install, by the module or the dialect that is missing.
PACKAGES = {
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
    "mysql": "mysql-connector-python",
    "duckdb": "duckdb-engine",
    "bigquery": "sqlalchemy-bigquery",
    "snowflake": "snowflake-sqlalchemy",
    "databricks": "databricks-sqlalchemy",
    "redshift": "sqlalchemy-redshift",
    "trino": "trino[sqlalchemy]",
}


def is_wrong(error: Any, dialect: str | None) -> bool:
    """Whether a retry would fail in the same way. `dialect` is None until there is a connection.

    Like a missing file, a missing table may only be late.
    """
    original = getattr(error, "orig", None) or error
    detail = next(iter(original.args), None)
    if _MISSING_TABLE.search(str(original)):
        return False
    if code := getattr(original, "sqlite_errorname", None):
        return code in _WRONG_SQLITE_CODES
    if dialect is None or getattr(error, "connection_invalidated", False):
        return False
    if dialect in ("mysql", "mariadb") and isinstance(detail, int) and detail >= 1000:
        return detail not in _PASSING_MYSQL_CODES
    if state := _sqlstate(original, detail):
        return state.startswith(_WRONG_STATES) and state not in _MISSING_TABLE_STATES
    # BigQuery's driver wraps the API's error, except while it fetches a later page.
    status = getattr(detail, "code", None) or getattr(original, "code", None)
    if isinstance(status, int) and 400 <= status < 600:
        reasons = getattr(detail, "errors", None) or getattr(original, "errors", None)
        return status in (400, 401, 403) and not _BUSY.search(f"{original} {reasons}")
    if any(kind.__name__ in _WRONG_TYPES for kind in type(original).__mro__):
        return True
    package = type(original).__module__.partition(".")[0]
    return package in ("sqlalchemy", "builtins") and not isinstance(original, OSError)


def _sqlstate(error: Exception, detail: object) -> str | None:
    if isinstance(detail, dict):  # Redshift's driver and pg8000 pass the server's fields on.
        return detail.get("C")
    state = getattr(error, "pgcode", None) or getattr(error, "sqlstate", None)
    in_text = re.search(r"SQLSTATE: (\w{5})", str(error))  # Databricks
    return state or (in_text[1] if in_text else None)
