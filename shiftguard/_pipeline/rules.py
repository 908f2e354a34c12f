"""Give each condition its SQL, for the incoming table as its engine stores it.

A condition speaks of the values that were compared. The table may spell the column's name in
another way, or hold those numbers as text, or those times as dates.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from shiftguard._core.results.evidence import Condition, Selector
from shiftguard._core.results.findings import Findings
from shiftguard._core.sql import STANDARD, rule_of, sql_of
from shiftguard._policy.segment_rules import rows_of
from shiftguard._table.columns.selectors import select, time_bound
from shiftguard._table.reading.side import Recipe, Side
from shiftguard._table.values.cells import Cells, read_cells

AnyFindings = TypeVar("AnyFindings", bound=Findings)

#: Oracle takes no longer list, and no reader would.
_MOST_LISTED = 1000
#: Dates and times that, as text, sort in the order of time.
_SORTABLE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*)?|\d\d:\d\d:[\d.]+")
_HOLDS: dict[type, str] = {bool: "boolean", str: "text"}


def with_rules(findings: AnyFindings, table: Side) -> AnyFindings:
    """The findings with SQL in the conditions of their marks, regions and segments."""

    def written(rows: Selector | None) -> Selector | None:
        return rows and tuple(replace(each, sql=_sql(each, table)) for each in rows)

    if (support := findings.support) is not None:
        regions = [replace(each, rows=written(each.rows)) for each in support.regions]
        regions = [replace(x, rule=rule_of([x.rows]) if x.rows else None) for x in regions]
        support = replace(support, regions=tuple(regions))
    segments = [
        replace(with_rules(each, table), sql=_sql(rows_of(each), table))
        for each in findings.by_segment
    ]
    marks = tuple(replace(mark, rows=written(mark.rows)) for mark in findings.marks)
    return replace(findings, marks=marks, support=support, by_segment=tuple(segments))


def _sql(condition: Condition, table: Side) -> str:
    names = {compared: stored for stored, compared in table.recipe.columns.items()}
    if (name := names.get(condition.column)) is None:
        return ""
    dialect, stored = table.source.dialect, copy.copy(table)
    reading = table.recipe.readings.get(condition.column)
    # A file of text has no types of its own, so its rule is for the values as they were read.
    readings = table.recipe.readings if table.source.is_untyped else {}
    stored.recipe = Recipe({name: condition.column}, readings)
    head = stored.recipe(table.head)[condition.column]
    if head.isna().all():
        heads = stored.map(lambda rows: rows.dropna().head(100))
        head = next(filter(len, heads), head.to_frame())[condition.column]
    cells, values = read_cells(head), condition.values
    holds = cells.holds
    reading = None if readings else reading

    if condition.test != "in" and any(isinstance(value, str) for value in values):
        is_as_stored = head.dtype.kind == "M" or (holds != "number" and _is_sortable(head))
        values = (_time_as_stored(condition, head),) if is_as_stored else values
    elif pd.api.types.infer_dtype(head) in ("string", "categorical", "mixed", "mixed-integer"):
        is_as_stored = reading is None and all(isinstance(value, str) for value in values)
    else:
        is_as_stored = all(_HOLDS.get(type(value), "number") == holds for value in values)
    if is_as_stored:
        return sql_of(
            replace(condition, column=name, values=values),
            dialect,
            has_fractions=holds in ("number", "empty") and head.dtype.kind not in "ium",
            is_float32=dialect != STANDARD or _may_be_float32(cells),
        )

    # No short rule is true of the cells as they are stored, so those that are meant are listed.
    chosen = pd.concat(stored.map(partial(_cells_meant, condition, reading))).drop_duplicates()
    listed = tuple(chosen.dropna().sort_values(key=lambda cells: cells.astype(str)).tolist())
    parts = [Condition(name, "null")] * bool(chosen.hasnans)
    parts += [Condition(name, "in", listed)] * bool(listed)
    rules = [sql_of(each, dialect) for each in parts]
    if len(chosen) > _MOST_LISTED or not all(rules):
        return ""
    return f"({' OR '.join(rules)})" if rules[1:] else "".join(rules)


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


def _cells_meant(
    condition: Condition, reading: Callable[[pd.Series], Any] | None, rows: pd.DataFrame
) -> pd.Series:
    cells = rows[condition.column].drop_duplicates()
    compared = reading(cells) if reading else cells
    return cells[select([(condition,)], compared.to_frame(condition.column))].head(_MOST_LISTED + 1)
