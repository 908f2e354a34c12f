"""Rules on rows, in standard SQL. Names and values are quoted, so they stay text."""

from __future__ import annotations

import re
from collections.abc import Sequence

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


def rule_of(selectors: Sequence[Selector]) -> str:
    """A condition that holds for the rows that any of the selectors describes."""
    rules = list(dict.fromkeys(" AND ".join(map(_written, each)) for each in selectors))
    return " OR ".join(f"({rule})" if len(rules) > 1 else rule for rule in rules)


def _written(condition: Condition) -> str:
    name, literals = identifier(condition.column), [literal(x) for x in condition.values]
    if condition.test == "null":
        return f"{name} IS NULL"
    if condition.test == "in":
        return membership(condition.column, literals)
    if condition.test == "more decimals":
        return f"{name} <> ROUND(CAST({name} AS DECIMAL(30, 10)), {literals[0]})"
    operator = {"before": "<", "from": ">="}.get(condition.test, condition.test)
    return f"{name} {operator} {literals[0]}"


def membership(name: str, literals: list[str]) -> str:
    if len(literals) == 1:
        return f"{identifier(name)} = {literals[0]}"
    return f"{identifier(name)} IN ({', '.join(literals)})"


def identifier(name: str) -> str:
    if re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _RESERVED:
        return name
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0")
    return sql_text(str(value))


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
