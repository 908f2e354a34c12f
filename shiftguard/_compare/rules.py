"""Give each condition its SQL, for the incoming table as its engine stores it.

A condition speaks of the values that were compared. The table may spell the column's name in
another way, or hold those numbers as text, or those times as dates.
"""

from __future__ import annotations

import copy
import re
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from shiftguard._compare.policy.segment_rules import rows_of
from shiftguard._core.results.evidence import Condition, Selector
from shiftguard._core.results.findings import Findings
from shiftguard._core.sql import STANDARD, rule_of, sql_of
from shiftguard._table.columns.selectors import select, time_bound
from shiftguard._table.reading.side import Recipe, Side
from shiftguard._table.values.cells import Cells, read_cells

AnyFindings = TypeVar("AnyFindings", bound=Findings)

#: Oracle takes no longer list, and no reader would.
_MOST_LISTED = 1000
#: A column with more different cells is not searched for those to list, which bounds the memory.
_MOST_DISTINCT = 100_000
#: Dates and times that, as text, sort in the order of time.
_SORTABLE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*)?|\d\d:\d\d:[\d.]+")
_HOLDS: dict[type, str] = {bool: "boolean", str: "text"}


def with_rules(findings: AnyFindings, table: Side) -> AnyFindings:
    """The findings with SQL in the conditions of their marks, regions and segments."""
    names = {compared: stored for stored, compared in table.recipe.columns.items()}
    column = cache(lambda name: _StoredColumn(table, names[name], name))

    def sql(condition: Condition) -> str:
        return column(condition.column).sql(condition) if condition.column in names else ""

    def written(rows: Selector | None) -> Selector | None:
        return rows and tuple(replace(each, sql=sql(each)) for each in rows)

    def amended(found: Any) -> Any:
        if (support := found.support) is not None:
            regions = [replace(each, rows=written(each.rows)) for each in support.regions]
            regions = [replace(x, rule=rule_of([x.rows]) if x.rows else None) for x in regions]
            support = replace(support, regions=tuple(regions))
        segments = tuple(replace(amended(x), sql=sql(rows_of(x))) for x in found.by_segment)
        marks = tuple(replace(mark, rows=written(mark.rows)) for mark in found.marks)
        return replace(found, marks=marks, support=support, by_segment=segments)

    return amended(findings)


class _StoredColumn:
    """One column as its table holds it, before it was read."""

    def __init__(self, table: Side, name: str, compared: str) -> None:
        self._name = name
        self._dialect = table.source.dialect
        self._table = copy.copy(table)
        reading = table.recipe.readings.get(compared)
        # A file of text has no types of its own, so its rule is for the values as they were read.
        is_read = table.source.is_untyped and reading is not None
        self._table.recipe = Recipe({name: compared}, table.recipe.readings if is_read else {})
        self._reading = None if is_read else reading
        self._head = self._table.recipe(table.head)[compared]
        if self._head.isna().all():
            heads = self._table.map(lambda rows: rows[compared].dropna().head(100))
            self._head = next(filter(len, heads), self._head)
        self._cells = read_cells(self._head)

    def sql(self, condition: Condition) -> str:
        head, holds, values = self._head, self._cells.holds, condition.values
        if condition.test != "in" and any(isinstance(value, str) for value in values):
            is_as_stored = head.dtype.kind == "M" or (holds != "number" and _is_sortable(head))
            values = (_time_as_stored(condition, head),) if is_as_stored else values
        elif pd.api.types.infer_dtype(head) in ("string", "categorical", "mixed", "mixed-integer"):
            is_as_stored = self._reading is None and all(isinstance(x, str) for x in values)
        else:
            is_as_stored = all(_HOLDS.get(type(value), "number") == holds for value in values)
        if not is_as_stored:
            return self._listed(condition)
        return sql_of(
            replace(condition, column=self._name, values=values),
            self._dialect,
            has_fractions=holds in ("number", "empty") and head.dtype.kind not in "ium",
            is_float32=self._dialect != STANDARD or _may_be_float32(self._cells),
        )

    def _listed(self, condition: Condition) -> str:
        """Where no short rule is true of the cells as they are stored, they are listed."""
        stored, read = self._distinct
        chosen = stored[select([(condition,)], read)]
        listed = tuple(sorted(chosen.dropna().tolist(), key=str))
        if len(listed) > _MOST_LISTED or len(stored) > _MOST_DISTINCT:
            return ""
        parts = [Condition(self._name, "null")] if chosen.hasnans else []
        if listed:
            parts.append(Condition(self._name, "in", listed))
        rules = [sql_of(each, self._dialect) for each in parts]
        if not all(rules):
            return ""
        either = " OR ".join(rules)
        return f"({either})" if len(rules) > 1 else either

    @cached_property
    def _distinct(self) -> tuple[pd.Series, pd.DataFrame]:
        """Its different cells, as they are stored and as they were compared."""
        stored = self._head[:0]
        for cells in self._table.map(lambda rows: rows.iloc[:, 0].drop_duplicates()):
            stored = pd.concat([stored, cells]).drop_duplicates().head(_MOST_DISTINCT + 1)
        return stored, (self._reading(stored) if self._reading else stored).to_frame(stored.name)


def _may_be_float32(cells: Cells) -> bool:
    """Only a frame's values show this. A driver may round a float32 to its shortest digits."""
    with np.errstate(over="ignore"):
        return not cells.is_whole and bool((cells.finite.astype(np.float32) == cells.finite).all())


def _is_sortable(head: pd.Series) -> bool:
    """Typed dates and times of day print in this form too. Python's zoned times print a zone."""
    return all(_SORTABLE.fullmatch(str(cell)) for cell in head.dropna())


def _time_as_stored(condition: Condition, head: pd.Series) -> str:
    """The bound, in a form that compares rightly with the column as dates, as times or as text."""
    if condition.test in ("<", ">"):  # A time of day.
        return str(condition.values[0])
    bound = time_bound(str(condition.values[0]), getattr(head.dtype, "tz", None))
    example = str(head.dropna().iloc[0])
    if bound.tzinfo is None and (bound == bound.normalize() or len(example) == len("2024-01-31")):
        return str(bound.ceil("D").date())
    written = bound.isoformat("T" if example[10:11] == "T" else " ")
    return written if head.dtype.kind == "M" else written[: len(example)]
