"""Errors of hosted warehouses, built as their drivers' source builds them."""

import pytest

from shiftguard._sources.sql_errors import is_wrong


def error(kind, *arguments, **fields):
    return type(kind, (Exception,), fields)(*arguments)


def google(code, message="", reason=None):
    return error("GoogleAPICallError", message, code=code, errors=[{"reason": reason}])


@pytest.mark.parametrize(
    ("dialect", "raised", "expected"),
    [
        ("bigquery", error("DatabaseError", google(400, "Unrecognized name: x")), True),
        ("bigquery", error("DatabaseError", google(403, "Access Denied")), True),
        ("bigquery", error("DatabaseError", google(403, "Exceeded rate limits")), False),
        ("bigquery", error("DatabaseError", google(404, "Not found: Table")), False),
        ("bigquery", error("DatabaseError", google(503)), False),
        ("bigquery", google(500), False),
        ("snowflake", error("ProgrammingError", "invalid identifier", sqlstate="42000"), True),
        ("snowflake", error("ProgrammingError", "does not exist", sqlstate="42S02"), False),
        ("snowflake", error("ProgrammingError", "timeout", sqlstate="57014"), False),
        ("snowflake", error("ServiceUnavailableError", "503", sqlstate=None), False),
        ("databricks", error("ServerOperationError", "[UNRESOLVED] SQLSTATE: 42703"), True),
        ("databricks", error("ServerOperationError", "[NOT_FOUND] SQLSTATE: 42P01"), False),
        ("databricks", error("RequestError", "Error during request to server"), False),
        ("redshift", error("ProgrammingError", {"C": "42703"}), True),
        ("redshift", error("ProgrammingError", {"C": "57014"}), False),
        ("trino", error("ProgrammingError", "name=COLUMN_NOT_FOUND"), True),
        ("trino", error("ProgrammingError", "name=TABLE_NOT_FOUND"), False),
        ("trino", error("ProgrammingError", "name=SCHEMA_NOT_FOUND"), False),
        ("mssql", error("ProgrammingError", "42S02", "[42S02] Invalid object name 'a'."), False),
        ("mssql", error("ProgrammingError", 208, b"Invalid object name 'a'."), False),
        ("mssql", error("ProgrammingError", 207, b"Invalid column name 'a'."), True),
        ("bigquery", error("DatabaseError", google(400, reason="jobBackendError")), False),
        ("bigquery", error("DatabaseError", google(403, "Quota for concurrent queries")), False),
        ("bigquery", google(400, "Unrecognized name: x", reason="invalidQuery"), True),
        ("trino", error("Http503Error", "error 503"), False),
    ],
)
def test_only_an_error_that_would_recur_is_a_wrong_call(dialect, raised, expected):
    assert is_wrong(raised, dialect) is expected
