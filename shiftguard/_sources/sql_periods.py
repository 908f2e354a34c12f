"""Have a database count, hash and sample its rows between some times, and send nothing else.

The database must be able to compare the time column, and have a hash that is listed here: see
`can_tally`. Its sums mean nothing beside those of another engine.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import reduce
from operator import add
from typing import Any

import pandas as pd

from shiftguard._sources import statements
from shiftguard._sources.ranges import TimeRange
from shiftguard._sources.sql import SqlSource
from shiftguard._sources.statements import OpenTable

#: A hash of some cells, as a BIGINT of about 32 bits, so that sums of it are exact in any order.
_HASHES = {
    "postgresql": "CAST(hashtext(concat_ws('|', {})) AS BIGINT)",
    **dict.fromkeys(("mysql", "mariadb"), "crc32(concat_ws('|', {}))"),
    "duckdb": "CAST(hash({}) >> 32 AS BIGINT)",
    "sqlite": "shiftguard_hash({})",
    "snowflake": "bitshiftright(hash({}), 32)",
    "bigquery": "(farm_fingerprint(to_json_string(struct({}))) >> 32)",
    "databricks": "shiftright(xxhash64({}), 32)",
    **dict.fromkeys(("trino", "awsathena"), "crc32(to_utf8(json_format(CAST(ROW({}) AS JSON))))"),
}
#: A row's hash is the product of its sum's remainders by these primes. Unlike the sum itself,
#: that changes when two rows exchange a cell.
_PRIMES = (65_521, 65_519)


def can_tally(source: SqlSource, time: str) -> bool:
    """Whether the database can compare the column's times, and has a hash that is known here."""
    storage = source.ask(lambda table: source.time_column(time, table))[1]
    return storage is not None and source.dialect.name in _HASHES


@dataclass(frozen=True, eq=False)
class SqlPeriods:
    """A table's rows from the first of `bounds` to the last. Part 0 lies between the first two."""

    source: SqlSource
    time: str
    #: In UTC.
    bounds: Sequence[datetime]

    def examples(self) -> pd.DataFrame:
        """One row, with a value in each column that has any."""
        import sqlalchemy as sql

        def ask(table: OpenTable) -> pd.DataFrame:
            rows, names = self._rows(table), table.names()
            firsts = [rows.values(name, 1).scalar_subquery() for name in names]
            row = table.run(sql.select(*firsts)).one()
            return pd.DataFrame([tuple(row)], columns=names)

        return self.source.ask(ask)

    def tally(
        self, names: Sequence[str], key: str | None, target: str | None, only_nulls: Collection[str]
    ) -> dict[int, list[int]]:
        """For each part with rows: their number, those with a label, and then sums of hashes.

        Those are of each named column, of the whole row but for `target`, and of the whole row.
        The time and the key tie each cell to its row.
        """
        import sqlalchemy as sql

        def ask(table: OpenTable) -> Any:
            engine, quote = table.dialect.name, self.source.dialect.identifier
            if engine == "sqlite":  # It has no hash of its own.
                table.connection.connection.create_function("shiftguard_hash", -1, _hash)
            tie = [quote(self.source.time_column(self.time, table)[0])]
            tie += [quote(key)] if key in names and key else []
            hashes = []
            for place, name in enumerate(names):
                cell = quote(name)
                cell = f"CASE WHEN {cell} IS NOT NULL THEN 1 END" if name in only_nulls else cell
                hashed = _HASHES[engine].format(", ".join([*tie, cell]))
                hashes.append(sql.literal_column(hashed, sql.BigInteger).label(f"h{place}"))
            label: Any = sql.literal_column("1")  # With no target, every row counts as labelled.
            if target:
                label = sql.literal_column(quote(target) if target in names else "NULL")
            part = self._by_part(table, range(len(self.bounds) - 1), outside=-1)
            inner = self._rows(table).select(part.label("part"), label.label("label"), *hashes)
            part, label, *hashes = table.computed_once(inner).c
            features = [x for x, name in zip(hashes, names, strict=True) if name != target]
            totals: Any = [
                reduce(add, each, sql.literal_column("0")) for each in (features, hashes)
            ]
            primes: Any = [sql.literal_column(str(prime)) for prime in _PRIMES]
            hashes += [(total % primes[0]) * (total % primes[1]) for total in totals]
            counts = sql.func.count(), sql.func.count(label)
            outer = sql.select(part, *counts, *map(sql.func.sum, hashes)).group_by(part)
            return table.run(outer).all()

        found = self.source.ask(ask)
        return {int(part): list(map(int, sums)) for part, *sums in found if part >= 0}

    def drawn(self, chances: Sequence[float]) -> SqlSource:
        """Each row, with the chance that is given for its part."""

        def ask(table: OpenTable) -> Any:
            rows = self._rows(table)
            chance = self._by_part(table, [f"{x:.15f}" for x in chances], outside=0)
            return replace(rows.table, query=rows.drawn(chance), sample=False)

        return SqlSource(self.source.ask(ask), name=self.source.name)

    def _rows(self, table: OpenTable) -> OpenTable:
        span = TimeRange(self.time, self.bounds[0], self.bounds[-1])
        return self.source.in_range(span, table)

    def _by_part(self, table: OpenTable, values: Sequence[object], outside: object) -> Any:
        """Each row's part's value. It halves the parts at each step, since there may be many."""
        import sqlalchemy as sql

        name, storage = self.source.time_column(self.time, table)
        time = statements.exact_time(name, storage)
        leaves = [outside, *values, outside]

        def choose(low: int, high: int) -> Any:
            if low == high:
                return sql.literal_column(str(leaves[low]))
            middle = (low + high) // 2
            is_earlier = time < statements.exact_bound(self.bounds[middle], storage)
            return sql.case((is_earlier, choose(low, middle)), else_=choose(middle + 1, high))

        return choose(0, len(self.bounds))


def _hash(*cells: object) -> int:
    return zlib.crc32(repr(cells).encode())
