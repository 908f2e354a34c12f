"""Which incoming rows a verdict blames, as rules and as a mask over the whole batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._compare.policy.decide import counted_regions, decide
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.segment_rules import judged_segments, rows_of
from shiftguard._compare.read import Drawn
from shiftguard._core.arrays import Mask
from shiftguard._core.results.evidence import Selector
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._table.columns.selectors import select


@dataclass(frozen=True, eq=False)
class Blamed:
    """With a selector that has no conditions, every row is at fault."""

    selectors: tuple[Selector, ...]
    #: So are the unsupported rows, which no rule describes.
    has_unsupported: bool = False

    @property
    def is_whole_batch(self) -> bool:
        return () in self.selectors


def mark_of(reason: Reason, findings: Findings) -> Mark | None:
    subject = reason.code, "".join(reason.columns[:1]), reason.observed
    return next((x for x in findings.marks if (x.measure, x.column, x.value) == subject), None)


def blame(policy: Limits, findings: Findings, reasons: Sequence[Reason]) -> Blamed:
    selectors: list[Selector] = []
    has_unsupported = False
    for reason in (each for each in reasons if each.action == Action.BLOCK):
        if reason.code == "missing_support":
            regions = counted_regions(policy, findings, set())
            selectors += [region.rows for region in regions if region.rows]
            has_unsupported = not all(region.rows for region in regions)
        elif reason.code == "segment_changed":
            selectors += _in_segments(policy, findings)
        elif (mark := mark_of(reason, findings)) is not None and mark.rows:
            # One reason speaks for a column, which may hold two sentinels.
            twins = [
                x for x in findings.marks if (x.measure, x.column) == (mark.measure, mark.column)
            ]
            selectors += [each.rows or () for each in twins if each is mark or each.is_fault]
        elif reason.code != "missing_slice":  # There, the rows at fault are those that are gone.
            selectors.append(())
    return Blamed(tuple(dict.fromkeys(selectors)), has_unsupported)


def _in_segments(policy: Limits, findings: Findings) -> list[Selector]:
    selectors: list[Selector] = []
    for segment in judged_segments(policy, findings, decide):
        inside = rows_of(segment)
        found = blame(policy, segment, segment.verdict.reasons)
        selectors += [(inside, *each) for each in (*found.selectors, *[()] * found.has_unsupported)]
    return selectors


def mark_rows(blamed: Blamed, incoming: Drawn, unsupported: Any) -> tuple[Any, int]:
    """The mask and its count. `unsupported` is a mask over the same rows, or None."""
    rows = incoming.side.rows
    is_lazy = unsupported is not None and not isinstance(unsupported, pd.Series)
    if blamed.is_whole_batch or (blamed.has_unsupported and is_lazy):
        like = pd.Series(index=incoming.sample.index, dtype=float) if incoming.is_whole else None
        return same_flags(
            True, like if unsupported is None else unsupported, rows
        ), incoming.side.population
    if not blamed.selectors:
        flags = same_flags(False, unsupported, rows)
    elif incoming.is_whole:
        flags = pd.Series(select(blamed.selectors, incoming.sample), incoming.sample.index)
    else:
        scored = incoming.side.score("faulty", partial(_select_in_chunk, blamed.selectors), None)
        if is_lazy:
            return scored.values, int(scored.totals[0])
        flags = scored.values
    if is_lazy:
        return flags, 0
    if blamed.has_unsupported:
        flags = flags | unsupported.to_numpy()
    return flags.rename("faulty"), int(flags.sum())


def same_flags(flag: bool, like: Any, rows: int) -> Any:
    """A mask that is alike for all rows, in the form of another mask over them."""
    if like is None or isinstance(like, pd.Series):
        flags = (np.ones if flag else np.zeros)(rows if like is None else len(like), dtype=bool)
        return pd.Series(flags, None if like is None else like.index, name="faulty", copy=False)
    from pyspark.sql.functions import lit

    return like.drop("unsupported").withColumn("faulty", lit(flag))


def _select_in_chunk(selectors: Sequence[Selector], chunk: pd.DataFrame) -> tuple[Mask, Any]:
    flags = select(selectors, chunk)
    return flags, np.array([flags.sum()])
