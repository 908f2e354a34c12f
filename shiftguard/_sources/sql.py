"""Run a SQL table or query once, through SQLAlchemy 1.4 or 2, and keep its rows for every pass.

Errors are raised anew, outside their handlers, so that no password is left in their chain.
"""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from shiftguard._core.errors import InputError, ShiftguardError, SourceError
from shiftguard._core.files import redact
from shiftguard._core.phrases import cell
from shiftguard._sources import sql_errors, statements
from shiftguard._sources.base import EXACT_IN_FLOAT, Chunks, Source, check_names, import_extra
from shiftguard._sources.frames import PandasSource
from shiftguard._sources.ranges import TimeRange, storage_of
from shiftguard._sources.spool import Spool
from shiftguard._sources.statements import OpenTable
from shiftguard._sources.table import Table

T = TypeVar("T")

#: Python objects are far larger than their values, and one cell may be a long vector.
_FIRST_ROWS = 500
_CHUNK_VALUES = 500_000
#: A cluster of one node refuses to fetch more at once.
_REDSHIFT_FETCH_ROWS = 1000


class SqlSource(Source):
    is_ordered = False

    def __init__(self, table: Table, most: int | None = None, name: str | None = None) -> None:
        """With `most`, the database draws about that many rows, and sends no others."""
        self.name = name or str(table)
        self.is_sampled = table.sample
        self._sql = import_extra("sqlalchemy", "sql", f"Reading {self.name}")
        self._table, self._most = table, most
        self._password: str | None = None
        self._time_columns: dict[str, tuple[str, object]] = {}
        self._samples: dict[int, SqlSource] = {}
        self.spool = Spool(self.name)

    def chunks(self) -> Chunks:
        return self.spool.chunks(partial(self._run, self._read))

    def sampled(self, most: int) -> Source:
        if not self.is_sampled or self._most is not None:
            return self
        return self._samples.setdefault(most, SqlSource(self._table, most, self.name))

    def close(self) -> None:
        for source in (self, *self._samples.values()):
            source.spool.close()

    def narrowed(self, span: TimeRange) -> Source:
        def ask(table: OpenTable) -> Source:
            name, storage = self.time_column(span.column, table)
            if storage is None:
                return self
            source = SqlSource(table.in_range(replace(span, column=name), storage), name=self.name)
            source.has_typed_times = storage != "sqlite"
            return source

        return self.ask(ask)

    def newest(self, span: TimeRange, rows: int) -> Source:
        def ask(table: OpenTable) -> Source:
            name, storage = self.time_column(span.column, table)
            if storage is None:
                return self
            time = statements.exact_time(name, storage)
            query = self.in_range(span, table).values(name, rows).order_by(time.desc())
            if span.end is not None:
                query = query.where(time < statements.exact_bound(span.end, storage))
            return PandasSource(_as_frame(table.run(query).all(), [name]))

        return self.ask(ask)

    def count_nulls(self, column: str) -> int:
        def ask(table: OpenTable) -> int:
            if not table.can_be_wrapped:
                return Source.count_nulls(self, column)
            is_null = self._sql.column(self.time_column(column, table)[0]).is_(None)
            return int(table.run(table.count().where(is_null)).scalar())

        return self.ask(ask)

    def in_range(self, span: TimeRange, table: OpenTable) -> OpenTable:
        """For a table whose times the database can compare."""
        name, storage = self.time_column(span.column, table)
        return OpenTable(table.in_range(replace(span, column=name), storage), table.connection)

    def time_column(self, time: str, table: OpenTable) -> tuple[str, Any]:
        """Its name and its storage, or None for times that the database cannot compare.

        A query has no declared types, but its values show them.
        """
        if time not in self._time_columns and table.can_be_wrapped:
            name = TimeRange(time).column_among(table.names(), self.name)
            value = table.run(table.values(name, 1)).scalar()
            is_text = table.dialect.name == "sqlite" and re.match(r"\d{4}-\d\d-\d\d", str(value))
            self._time_columns[time] = name, "sqlite" if is_text else storage_of(value)
        return self._time_columns.get(time, (time, None))

    def ask(self, question: Callable[[OpenTable], T]) -> T:
        """Call a function with the table on a connection, and explain its failure."""
        (answer,) = self._run(lambda table, _: [question(table)])
        return answer

    def _read(self, table: OpenTable, stack: ExitStack) -> Chunks:
        cursor, names = _execute(table, self._statement(table), stack)
        check_names(names, self.name)
        fetch = partial(_in_steps, cursor) if _is_redshift(table.dialect) else cursor.fetchmany
        # The first rows show how many will fill a chunk.
        rows = list(fetch(_FIRST_ROWS))
        size = max(_FIRST_ROWS, _CHUNK_VALUES // max(map(_values_in, rows), default=1))
        rows += fetch(size)
        yield _as_frame(rows, names)
        while rows := fetch(size):
            yield _as_frame(rows, names)

    def _run(self, work: Callable[[OpenTable, ExitStack], Iterable[T]]) -> Generator[T, None, None]:
        """Do some work on a connection, and explain its failure."""
        dialect = None
        try:
            with ExitStack() as stack:
                table = OpenTable(self._table, self._connect(stack))
                self.dialect = statements.rule_dialect(table.dialect)
                dialect = self.dialect.name
                yield from work(table, stack)
            return
        except (ShiftguardError, MemoryError):
            raise
        except Exception as error:
            failure = self._explain(error, dialect)
        raise failure

    def _connect(self, stack: ExitStack) -> Any:
        database = self._table.database
        if not hasattr(database, "engine"):
            url = self._url(database)
            database = self._sql.create_engine(url, poolclass=self._sql.pool.NullPool)
            if url.get_backend_name() == "duckdb" and _names_file(url):
                self._sql.event.listen(database, "do_connect", _open_read_only)
            stack.callback(database.dispose)
        self._password = database.engine.url.password
        if isinstance(database, self._sql.engine.Engine):
            return stack.enter_context(database.connect())
        return database

    def _url(self, text: Any) -> Any:
        url = self._sql.engine.make_url(text)
        self._password = url.password
        if "@" in (url.host or ""):
            raise InputError(f"The password for {self.name} holds an @. Write it as %40.")
        if url.drivername in ("postgres", "postgresql"):
            driver = "psycopg" if find_spec("psycopg") and not find_spec("psycopg2") else "psycopg2"
            url = url.set(drivername=f"postgresql+{driver}")
        if _names_file(url) and not Path(url.database or "").is_file():
            raise SourceError(f"Cannot read {self.name}: no such file.")  # They would create it.
        return url

    def _statement(self, table: OpenTable) -> Any:
        if self._most is not None:
            rows = int(table.run(table.count()).scalar())
            if rows > self._most:
                self.population = rows
                # Four standard deviations short, so that the draw need not be drawn from again.
                wanted = max(self._most - 4 * math.sqrt(self._most), 0.9 * self._most)
                return table.drawn(self._sql.text(f"{wanted / rows:.15f}"))
        return table.whole()

    def _explain(self, error: Exception, dialect: str | None) -> ShiftguardError:
        errors = self._sql.exc
        scheme = self.name.partition("://")[0].partition("+")[0]
        package = None
        if isinstance(error, ImportError):
            package = sql_errors.PACKAGES.get(str(error.name), error.name)
        elif isinstance(error, errors.NoSuchModuleError) and scheme != "mysql":
            package = sql_errors.PACKAGES.get(scheme)
        if package:
            return InputError(f"Reading {self.name} needs a driver: pip install {package}")
        if dialect is None and isinstance(error, errors.ArgumentError | ValueError):
            return InputError(
                f"{self.name} is not a SQLAlchemy URL, or its dialect is not installed. The form "
                "is dialect://user:password@host:port/database, with the password percent-encoded."
            )
        original = getattr(error, "orig", None) or error
        cause = redact(str(original).strip().partition("\n")[0] or type(original).__name__)
        if self._password:
            cause = cause.replace(str(self._password), "***")
        # A database that is running a query may quote a row in its message.
        cause = cause.rstrip(".") if dialect is None else cell(cause.rstrip("."), 300)
        kind = InputError if sql_errors.is_wrong(error, dialect) else SourceError
        return kind(f"Cannot read {self.name}: {cause}.")


def _execute(table: OpenTable, statement: Any, stack: ExitStack) -> tuple[Any, list[str]]:
    """A cursor over the statement's rows, and their columns' names."""
    raw = table.connection.connection
    if table.dialect.driver == "mysqlconnector":
        # SQLAlchemy has this driver hold a whole result in memory, whatever it is asked.
        cursor = raw.cursor(buffered=False)
        cursor.execute(*_for_driver(statement, table.params, table.connection))
        return cursor, [column[0] for column in cursor.description]
    # A server-side cursor needs a transaction, which a caller's connection may not allow.
    streams = getattr(raw, "autocommit", False) is not True
    result = table.run(statement.execution_options(stream_results=streams))
    stack.callback(result.close)
    return result, list(result.keys())


def _for_driver(statement: Any, params: dict[str, Any], connection: Any) -> tuple[str, Any]:
    """The text and the values that SQLAlchemy would hand to the driver."""
    compiled = statement.compile(connection)
    if hasattr(compiled, "construct_expanded_state"):  # From SQLAlchemy 2.
        state = compiled.construct_expanded_state(params)
        text, values, order = state.statement, state.parameters, state.positiontup
    else:
        whole = {"render_postcompile": True}
        compiled = statement.params(params).compile(connection, compile_kwargs=whole)
        text = str(compiled)
        values = compiled.params
        order = compiled.positiontup
    return text, [values[name] for name in order] if compiled.positional else values


def _names_file(url: Any) -> bool:
    if url.get_backend_name() == "duckdb":
        return bool(url.database) and not url.database.startswith(
            (":memory:", "md:", "motherduck:")
        )
    return url.get_backend_name() == "sqlite" and "uri" not in url.query


def _open_read_only(dialect: Any, _: Any, given: list[Any], named: dict[str, Any]) -> Any:
    """DuckDB lets many processes read a file, unless one has opened it to write."""
    try:
        return dialect.connect(*given, **deepcopy(named) | {"read_only": True})
    except Exception as error:
        if "different configuration" not in str(error):
            raise
    return None  # This process has it open to write, so SQLAlchemy connects in the same way.


def _is_redshift(dialect: Any) -> bool:
    """Through PostgreSQL's dialect, Redshift says that it is version 8."""
    is_old = dialect.name == "postgresql" and (dialect.server_version_info or (9,)) < (9,)
    return is_old or dialect.name == "redshift"


def _in_steps(cursor: Any, count: int) -> list[Any]:
    rows: list[Any] = []
    while len(rows) < count and (more := cursor.fetchmany(_REDSHIFT_FETCH_ROWS)):
        rows += more
    return rows


def _values_in(row: Any) -> int:
    return sum(1 + len(each) // 4 if isinstance(each, list | str | bytes) else 1 for each in row)


def _as_frame(rows: list[Any], names: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame.from_records(list(map(tuple, rows)), columns=names)
    for place in np.flatnonzero(frame.dtypes == "float64").tolist():
        # Nulls have made floats of any integers, which rounds long ids.
        if frame.iloc[:, place].abs().max() >= EXACT_IN_FLOAT:
            cells = [row[place] for row in rows]
            if all(cell is None or (isinstance(cell, int) and cell < 2**63) for cell in cells):
                frame[names[place]] = pd.array(cells, "Int64")
    for name in frame.select_dtypes(exclude="number").columns:
        first = frame[name].first_valid_index()
        example = None if first is None else frame[name][first]
        if isinstance(example, uuid.UUID | memoryview | bytearray):
            plain = str if isinstance(example, uuid.UUID) else bytes
            frame[name] = frame[name].map(plain, na_action="ignore")
        elif storage_of(example) == "zoned":
            # Drivers give the session's zone or its offset of the day, and neither is the column's.
            frame[name] = pd.to_datetime(frame[name], utc=True, errors="coerce")
    return frame
