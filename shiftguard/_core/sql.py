"""Write conditions on rows as SQL, for the engine that holds the table.

Names and values are quoted by that engine's own library. Where there is no engine, as for a file,
the SQL is the standard's, and holds nothing that another engine could read as code.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number

from shiftguard._core.results.evidence import Condition, Selector

# Words that PostgreSQL, SQLite, DuckDB or the standard would not read as a bare column name.
_RESERVED = frozenset(
    """add all alter analyse analyze and anti any array as asc asof asymmetric at authorization
    autoincrement between binary both by case cast check collate collation column columns commit
    concurrently constraint create cross current_catalog current_date current_role
    current_schema current_time current_timestamp current_user default deferrable delete desc
    describe distinct do drop else end escape except exists false fetch for foreign freeze from
    full generated glob grant group having ilike in index initially inner insert intersect
    interval into is isnull join key lambda lateral leading left like limit localtime
    localtimestamp map natural not nothing notnull null offset on only or order outer overlaps
    pivot pivot_longer pivot_wider placing positional primary qualify raise range rank
    references returning right row rows select semi session_user set show similar some struct
    summarize symmetric system_user table tablesample then to trailing transaction true try_cast
    tuple union unique unpack unpivot update user using values variadic verbose when where
    window with""".split()  # noqa: SIM905
)
#: These engines tell NaN from null, and most take it for the greatest number. To us it is a null.
_IS_NAN = {
    **dict.fromkeys(("postgresql", "redshift", "snowflake"), "CAST({} AS FLOAT) = 'NaN'"),
    **dict.fromkeys(("duckdb", "spark", "databricks"), "isnan({})"),
    **dict.fromkeys(("bigquery", "trino", "awsathena"), "is_nan({})"),
}
#: By default these take 'CA', 'ca' and 'ca ' for one value.
_EXACT_TEXT = {
    **dict.fromkeys(("mysql", "mariadb"), "CAST(CONVERT({} USING utf8mb4) AS BINARY)"),
    "mssql": "{} COLLATE Latin1_General_BIN2",
}
_SIGNS = {"before": "<", "from": ">="}
#: A number with more decimals is further than this from a rounded one, as a share of its size.
#: Storing it as float32 moves it by a fifth of that.
ROUNDING_ERROR = 3e-7


def _standard_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _standard_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Dialect:
    """How one engine reads SQL."""

    #: As SQLAlchemy names it, or "spark".
    name: str = "standard"
    quoted_name: Callable[[str], str] = _standard_name
    quoted_text: Callable[[str], str] = _standard_text
    reserved: frozenset[str] = _RESERVED

    def identifier(self, name: str) -> str:
        is_plain = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in self.reserved
        return name if is_plain else self.quoted_name(name)

    def literal(self, value: object) -> str:
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, Number):
            return str(value).removesuffix(".0")
        return self.quoted_text(str(value))


STANDARD = Dialect()


def rule_of(selectors: Sequence[Selector]) -> str | None:
    """A condition that holds for the rows that any of the selectors describes, if SQL can say."""
    parts = [[sql_of(x) if x.sql is None else x.sql for x in each] for each in selectors]
    if not all(map(all, parts)):
        return None
    rules = list(dict.fromkeys(map(" AND ".join, parts)))
    return " OR ".join(f"({rule})" if len(rules) > 1 else rule for rule in rules)


def sql_of(
    condition: Condition,
    dialect: Dialect = STANDARD,
    *,
    has_fractions: bool = False,
    is_float32: bool = False,
) -> str:
    """Empty where it cannot be written safely. The keywords say how the column may be stored."""
    name = dialect.identifier(condition.column)
    test = condition.test
    values = condition.values
    literals = [dialect.literal(value) for value in values]
    is_nan = _IS_NAN.get(dialect.name, "").format(name) if has_fractions else ""
    cells = [_float32_cell(value, is_float32) for value in values] if has_fractions else []
    if test == "null":
        rule = f"({name} IS NULL OR {is_nan})" if is_nan else f"{name} IS NULL"
    elif test == "not null":
        rule = f"{name} IS NOT NULL"
    elif test == "more decimals":
        scaled = f"{name} * 1e{literals[0]}"
        rounded = f"ROUND({scaled}{', 0' * (dialect.name == 'mssql')})"
        rule = f"ABS({scaled} - {rounded}) > {ROUNDING_ERROR} * ABS({scaled})"
    elif test == "between":
        rule = f"{name} BETWEEN {literals[0]} AND {literals[1]}"
    elif test != "in":
        bound = cells[0][test == ">"] if any(cells) else literals[0]
        rule = f"{name} {_SIGNS.get(test, test)} {bound}"
    elif any(cells):
        ends = [cell or (literal, literal) for cell, literal in zip(cells, literals, strict=True)]
        rule = "(" + " OR ".join(f"{name} BETWEEN {low} AND {high}" for low, high in ends) + ")"
    else:
        if isinstance(values[0], str):
            name = _EXACT_TEXT.get(dialect.name, "{}").format(name)
        rule = f"{name} IN ({', '.join(literals)})" if values[1:] else f"{name} = {literals[0]}"
    if is_nan and test not in ("null", "in", "between", "<"):
        rule += f" AND NOT {is_nan}"
    # To some engines a backslash escapes the closing quote, and to others it does not.
    is_unsafe = "\0" in rule or (dialect == STANDARD and "\\" in rule)
    return "" if is_unsafe else rule


def _float32_cell(value: object, is_float32: bool) -> tuple[str, ...]:
    """The ends of the range of numbers that we take for this one. None where `=` finds them all.

    Numbers are compared as float32. To SQL, a `real` column's -999.9 is not -999.9, and nor is
    23.456789123 equal to the 23.456789 that a report shows.
    """
    if not isinstance(value, float) or 2**24 <= abs(value) <= 2**53 or abs(value) > 3e38:
        return ()
    (bits,) = struct.unpack("i", struct.pack("f", abs(value)))
    below, single, above = struct.unpack("3f", struct.pack("3i", bits - 1, bits, bits + 1))
    is_short = float(f"{value:.5g}") == value
    if single == abs(value) or (is_short and not is_float32):
        return ()
    ends = [f"{'-' * (value < 0)}{(single + other) / 2:.10g}" for other in (below, above)]
    return tuple(sorted(ends, key=float))
