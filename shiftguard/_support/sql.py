"""Write a box as a standard SQL condition."""

from __future__ import annotations

from collections.abc import Sequence

from shiftguard._core.results import evidence
from shiftguard._core.results.evidence import Selector, Test
from shiftguard._core.sql import identifier, membership
from shiftguard._support.conditions import Condition
from shiftguard._table.columns.selectors import condition_on
from shiftguard._table.kinds.category import UNSEEN
from shiftguard._table.kinds.column import Column


def as_sql(condition: Condition, column: Column) -> str | None:
    """None where no short condition exists: on an embedding, or on very many labels."""
    name, kind = identifier(column.name), column.kind
    if condition.is_null:
        return f"{name} IS NULL"
    if not kind.is_plain or (UNSEEN in condition.members and kind.is_category):
        return None
    if condition.members:
        return membership(column.name, [kind.literal(value) for value in condition.members])
    if kind.is_boolean and condition.edges:
        return f"{name} = {'TRUE' if condition.below is None else 'FALSE'}"
    bounds = [
        f"{name} {operator} {kind.literal(bound)}"
        for operator, bound in ((">", condition.above), ("<", condition.below))
        if bound is not None
    ]
    return " AND ".join(bounds) or f"{name} IS NOT NULL"


def as_selector(conditions: Sequence[Condition], columns: Sequence[Column]) -> Selector | None:
    """The same rows as a rule that can be stored. None where no short one exists."""
    found: list[evidence.Condition] = []
    for each in conditions:
        if each.feature >= len(columns) or not as_sql(each, column := columns[each.feature]):
            return None
        tests: list[tuple[Test, Sequence[float]]] = [("null", ())] if each.is_null else []
        tests += [("in", each.members)] if each.members else []
        tests += [(">", [each.above])] if each.above is not None else []
        tests += [("<", [each.below])] if each.below is not None else []
        for test, values in tests:
            if (condition := condition_on(column, test, values)) is None:
                return None
            found.append(condition)
    return tuple(found) or None
