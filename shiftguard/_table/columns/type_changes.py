"""The faults of a column that leave nothing to compare: it is empty, or of another type.

The reference is taken to be right. A side that holds only nulls has no type, and so agrees with
any.
"""

from __future__ import annotations

import pandas as pd

from shiftguard._core.phrases import quoted
from shiftguard._core.results.verdict import Reason
from shiftguard._table.values.cells import Cells

_TYPE_WORDS = {
    "number": "numbers",
    "boolean": "booleans",
    "time": "dates",
    "nested": "nested values",
}


def all_null(name: str, sides: tuple[Cells, Cells]) -> Reason | None:
    if sides[1].holds != "empty":
        return None
    nulls = float(sides[0].nulls.mean())
    # A column that is nearly always null may be wholly null in a batch by chance.
    if nulls ** len(sides[1].values) >= 1e-3 or nulls >= 0.95:
        return None
    message = f"{quoted(name)} is null in every incoming row."
    return Reason("all_null", message, observed=1.0, columns=(name,))


def type_change(
    name: str, sides: tuple[Cells, Cells], stray_cell: str | None, *, is_nested: bool = False
) -> Reason | None:
    """`stray_cell` is a word among the batch's numbers, which its sample may lack."""
    reference, incoming = sides
    if stray_cell is not None and reference.holds == "number":
        now = f"text (such as {quoted(stray_cell)})"
    elif _are_alike(*sides) or (is_nested and incoming.holds in ("text", "nested", "vector")):
        return None
    else:
        now = _describe(incoming)
    message = (
        f"{quoted(name)} holds {_describe(reference)} in the reference but {now} in the incoming "
        "batch. Mend its type upstream"
    )
    if stray_cell is not None or {reference.holds, incoming.holds} == {"number", "text"}:
        message += ", or declare it categorical if its values are labels"
    return Reason("type_changed", message + ".", columns=(name,))


def _are_alike(reference: Cells, incoming: Cells) -> bool:
    types = {reference.holds, incoming.holds}
    if types == {"vector"}:
        return reference.values.shape[1] == incoming.values.shape[1]
    return len(types - {"empty"}) <= 1 or types == {"number", "boolean"}


def _describe(cells: Cells) -> str:
    if cells.holds == "vector":
        return f"vectors of {cells.values.shape[1]:,} numbers"
    if cells.holds != "text":
        return _TYPE_WORDS[cells.holds]
    # The value that does not parse is the one that turned the column into text.
    unparsed = cells.labels[pd.isna(pd.to_numeric(cells.labels, errors="coerce"))]
    return f"text (such as {quoted(min(unparsed if len(unparsed) else cells.labels))})"
