"""Name a SQL table or query. DAG files import this, so it stays light."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from shiftguard._core.errors import InputError

# The `#` of a password comes before the URL's path, and is not the one that names the table.
_AS_TEXT = re.compile(r"([\w+]+://[^/\s]*/[^#]*|[^#]*)#(sample:)?(.*)", re.DOTALL)
_QUERY = re.compile(r"\s*(?:(?:select|with|values|table)(?:[\s(]|\*)|\(|--|/\*)", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A SQL table or query. As text, `URL#table` or `URL#SELECT ...` names the same.

    It is run once, and its rows are kept in a temporary file while they are compared.

    Attributes:
        database: A SQLAlchemy URL, engine or connection. Yours is used and left open.
        table: "name", "schema.name" or "catalog.schema.name", or those parts as a tuple. It is
            quoted, never run as SQL.
        query: SQL text, or a SQLAlchemy selectable.
        params: Values for the query's `:name` placeholders.
        sample: Have the database count the rows and send only about `max_rows` of them. Checks
            and per-row results then cover that sample alone. A gate also has each period counted
            and hashed there. As text, `URL#sample:table`.

    Examples:
        >>> import shiftguard as sg
        >>> sg.Table("postgresql://ana:secret@db/shop", table="sales.orders")
        Table('postgresql://db/shop#sales.orders')
    """

    database: Any
    _: KW_ONLY
    table: str | tuple[str, ...] | None = None
    query: Any = None
    params: Mapping[str, Any] | None = None
    sample: bool = False

    def __post_init__(self) -> None:
        if (self.table is None) == (self.query is None):
            raise InputError("Give a Table either table= or query=.")
        if self.params and self.query is None:
            raise InputError("params= fills the placeholders of a query=, and none was given.")
        if not isinstance(self.sample, bool):
            raise InputError(
                f"sample={self.sample!r} must be True or False. max_rows= sets the sample's size."
            )
        if isinstance(self.table, str) and not self.table.strip():
            raise InputError("The table's name is empty.")

    def __str__(self) -> str:
        engine = getattr(self.database, "engine", None)
        url = str(self.database if engine is None else engine.url)
        # Drivers take secrets in the query string too, under any name.
        place = re.sub(r"://(?!/).*@", "://", url, flags=re.DOTALL).partition("?")[0]
        if "://" not in place:
            place = "database"
        if self.table is None:
            return f"{place}#(query)"
        return f"{place}#{self.table if isinstance(self.table, str) else '.'.join(self.table)}"

    def __repr__(self) -> str:
        return f"Table({str(self)!r})"


def parse_table(text: str) -> Table:
    match = _AS_TEXT.fullmatch(text)
    if match is None or ("@" in match[3] and not _QUERY.match(match[3])):
        raise InputError(
            f"A {text.partition('://')[0]}:// URL is not file storage, and names no SQL table. "
            "End it with #table or #SELECT ..., and percent-encode its password."
        )
    url, sample, what = match.groups()
    if _QUERY.match(what):
        return Table(url, query=what, sample=bool(sample))
    return Table(url, table=what, sample=bool(sample))
