"""The SQL that reads a `Table`: whole, in a range of time, counted, or sampled by the database.

The user's query is taken as it is, and wrapped in a subquery where rows are to be left out.
Names are quoted and values are bound.
"""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import replace
from datetime import date
from typing import Any, Literal

from pandas.api.types import is_list_like

from shiftguard._core.errors import InputError
from shiftguard._core.sql import STANDARD, Dialect
from shiftguard._sources.ranges import ZONE_MARGIN, Storage, TimeRange, as_stored
from shiftguard._sources.table import Table

#: SQLite has no type for times, and holds them as text.
TimeStorage = Storage | Literal["sqlite"]

#: A number drawn uniformly from 0 to 1, anew for each row. TABLESAMPLE would not do: most
#: databases allow it on no view or query, and some draw whole blocks of neighbouring rows.
_RANDOM = {
    **dict.fromkeys(("postgresql", "redshift", "duckdb", "trino", "awsathena"), "random()"),
    **dict.fromkeys(("mysql", "mariadb", "bigquery", "databricks"), "rand()"),
    "sqlite": "(random() / 18446744073709551616.0 + 0.5)",
    "snowflake": "uniform(0::float, 1::float, random())",
}
#: These dialects split "catalog.schema" themselves.
_SPLIT_SCHEMAS = ("snowflake", "mssql", "bigquery", "duckdb")
#: A limit that cuts no row off. Without one, these draw before a query's join or `unnest`, and so
#: take or leave all the rows of one parent together. Or they work out a hash for each use of it.
_NO_LIMIT = {"sqlite": -1, "duckdb": 2**61, "postgresql": 2**61}
_AFTER_IN = re.compile(r"(?i)\bin\s*(?::(?P<bare>\w+)|\(\s*:(?P<enclosed>\w+)\s*\))")
_ISO_DATE_GLOB = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*"


def rule_dialect(dialect: Any) -> Dialect:
    """SQLAlchemy's quoting for a live connection, which knows how its server reads a backslash."""
    import sqlalchemy as sql

    names = dialect.identifier_preparer
    # For some drivers it doubles each %. A rule is for the database itself.
    percent = names.quote_identifier("%")[1:-1]

    def quoted_text(text: str) -> str:
        written = sql.literal(text).compile(dialect=dialect, compile_kwargs={"literal_binds": True})
        return str(written).replace(percent, "%")

    def quoted_name(name: str) -> str:
        return str(names.quote_identifier(name)).replace(percent, "%")

    if dialect.name == "duckdb":  # Its dialect takes PostgreSQL's old backslashes for its own.
        return replace(STANDARD, name="duckdb")
    return Dialect(dialect.name, quoted_name, quoted_text, frozenset(names.reserved_words))


class OpenTable:
    """A table on a live connection, and the statements that read it."""

    def __init__(self, table: Table, connection: Any) -> None:
        self.table, self.connection, self.dialect = table, connection, connection.dialect
        self.params = _parameters(table)

    def run(self, statement: Any) -> Any:
        return self.connection.execute(statement, self.params)

    @property
    def can_be_wrapped(self) -> bool:
        """SQL Server refuses WITH and ORDER BY in a query that another selects from."""
        query = self.table.query
        is_text = self.dialect.name == "mssql" and isinstance(query, str)
        return not (is_text and re.search(r"(?i)\bwith\b(?!\s*\()|\border\s+by\b", query))

    def whole(self) -> Any:
        """The user's own query, with nothing around it."""
        import sqlalchemy as sql

        query = self.table.query
        if isinstance(query, str):
            return _text(self.table, query)
        return self.select() if query is None or isinstance(query, sql.sql.FromClause) else query

    def select(self, *columns: Any) -> Any:
        """These expressions of the table's rows, or else every column."""
        import sqlalchemy as sql

        rows = _rows_of(self.table, self.dialect)
        return sql.select(*columns or [sql.text("*")]).select_from(rows)

    def count(self) -> Any:
        import sqlalchemy as sql

        return self.select(sql.func.count())

    def names(self) -> list[str]:
        """The columns' names, at no cost where a database bills by the bytes that it reads."""
        import sqlalchemy as sql

        with closing(self.run(self.select().where(sql.text("1 = 0")))) as result:
            return list(result.keys())

    def values(self, name: str, most: int) -> Any:
        """So many values of a column that are not null."""
        import sqlalchemy as sql

        return self.select(sql.column(name)).where(sql.column(name).isnot(None)).limit(most)

    def in_range(self, span: TimeRange, storage: TimeStorage) -> Table:
        """The table, less rows that lie outside the range."""
        import sqlalchemy as sql

        column: Any = sql.column(span.column)
        inside = column.isnot(None)
        if storage == "sqlite":
            # Plain text can use an index. Only ISO dates sort by time, and a zone may follow them.
            for test, day in span.widened(2 * ZONE_MARGIN).limits("date").items():
                inside &= test(column, str(day))
            inside |= column.op("NOT GLOB")(_ISO_DATE_GLOB)
        else:
            for test, bound in span.limits(storage).items():
                inside &= test(column, exact_bound(bound, storage))
        rows = self.select().where(inside)
        return replace(self.table, table=None, query=rows, params=self.params)

    def drawn(self, chance: Any) -> Any:
        """Each row, with a chance that is a number or an expression."""
        import sqlalchemy as sql

        engine = self.dialect.name
        if engine not in _RANDOM:
            raise InputError(
                f"{self.table} cannot be sampled: shiftguard does not know how {engine} draws "
                "random numbers. Leave sample= out, and sample in the query, as with TABLESAMPLE."
            )
        is_drawn = sql.literal_column(_RANDOM[engine]) < chance
        rows = self.computed_once(self.select())
        return sql.select(sql.text("*")).select_from(rows).where(is_drawn)

    def computed_once(self, query: Any) -> Any:
        """A subquery that the database will not merge into the query around it."""
        import sqlalchemy as sql

        limit = _NO_LIMIT.get(self.dialect.name)
        return (query.limit(sql.literal_column(str(limit))) if limit else query).subquery()


def exact_time(name: str, storage: TimeStorage) -> Any:
    """The time column, to compare with an `exact_bound`. SQLite's text may end in any zone."""
    import sqlalchemy as sql

    return sql.func.datetime(sql.column(name)) if storage == "sqlite" else sql.column(name)


def exact_bound(moment: date, storage: TimeStorage) -> Any:
    """A bound parameter in the column's own type, so that its engine need convert neither."""
    import sqlalchemy as sql

    if storage == "sqlite":
        return sql.literal(str(as_stored(moment, "naive")))
    # BigQuery takes any DateTime for its DATETIME, which it will not compare with a TIMESTAMP.
    kinds: Any = {"date": sql.Date(), "naive": sql.DateTime(), "zoned": sql.TIMESTAMP(True)}
    return sql.literal(as_stored(moment, storage), kinds[storage])


def _rows_of(table: Table, dialect: Any) -> Any:
    """The table or the query, as something to select from."""
    import sqlalchemy as sql

    query = table.query
    if isinstance(query, str):
        # The new line ends any comment.
        query = _text(table, query.rstrip("; \t\r\n") + "\n")
    if isinstance(query, sql.sql.expression.TextClause):
        query = query.columns()
    if query is not None:
        return query if isinstance(query, sql.sql.FromClause) else query.subquery()
    *outer, name = table.table.split(".") if isinstance(table.table, str) else table.table or ()
    schema = ".".join(part or "" for part in outer)
    if len(outer) > 1 and dialect.name not in _SPLIT_SCHEMAS:
        quoted = map(dialect.identifier_preparer.quote, outer)
        schema = sql.sql.quoted_name(".".join(quoted), quote=False)
    return sql.table(name, schema=schema or None)


def _parameters(table: Table) -> dict[str, Any]:
    """The values of the query's placeholders. Drivers take no set, array or Series."""
    given = dict(table.params or {})
    for name in _listed_after_in(table):
        values = given[name]
        given[name] = values.tolist() if hasattr(values, "tolist") else list(values)
    return given


def _listed_after_in(table: Table) -> set[str]:
    """The placeholders that stand for several values, as in `id IN :ids`."""
    found = _AFTER_IN.finditer(table.query) if isinstance(table.query, str) else ()
    names = {match["bare"] or match["enclosed"] for match in found}
    return {name for name in names if is_list_like((table.params or {}).get(name))}


def _text(table: Table, query: str) -> Any:
    import sqlalchemy as sql

    if not table.params:
        return sql.text(query.replace(":", "\\:"))
    lists = _listed_after_in(table)
    for name in table.params:
        # SQLAlchemy sees no placeholder where a cast follows at once, as in :start::date.
        query = re.sub(rf"(?<![:\w\\])(:{re.escape(name)})(?=::)", r"\1 ", query)
    for name in lists:  # It writes a list's brackets itself.
        query = re.sub(rf"(\b(?i:in))\s*\(\s*(:{name})\s*\)", r"\1 \2", query)
    return sql.text(query).bindparams(*(sql.bindparam(name, expanding=True) for name in lists))
