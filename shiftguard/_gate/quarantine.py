"""Remember which rows a check set aside, and find them again in a later read of the table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._gate.memory import AnyJudgement, Judgement, findings_of
from shiftguard._gate.periods import Periods
from shiftguard._gate.store import Numbers
from shiftguard._report.report import Report
from shiftguard._table.columns.selectors import select
from shiftguard._table.reading.frames import read_frame
from shiftguard._table.values.hashing import fingerprints

#: Every check reads the whole history, so one record stays under about 200 kB of keys.
_MOST_KEYS = 10_000


def with_quarantine(
    judgement: AnyJudgement, report: Report, periods: Periods, rows: Numbers, *, values: bool
) -> AnyJudgement:
    """The judgement, with a way to find the report's quarantined rows if there is one.

    `rows` are the batch's, in its order. Without `values`, no rule that quotes the data is kept.
    """
    if (quarantine := report.quarantine) is None:
        return judgement
    judgement = replace(judgement, quarantined=findings_of(quarantine.reasons))
    frame, order = _frame(periods, rows)
    is_faulty = np.isin(order, rows[np.asarray(report.faulty, dtype=bool)])
    selectors, key = quarantine.selectors or (), periods.options.key
    quotes_values = any(each.values for selector in selectors for each in selector)
    if selectors and (values or not quotes_values) and select(selectors, frame)[is_faulty].all():
        return replace(judgement, selectors=selectors)
    if key is not None and is_faulty.sum() <= _MOST_KEYS:
        return replace(judgement, keys=tuple(np.unique(_hashes(frame, key)[is_faulty]).tolist()))
    return judgement


def without_quarantined(judgement: Judgement, periods: Periods, rows: Numbers) -> Numbers:
    """Those of the period's rows that are known not to have been set aside."""
    if not judgement.quarantined or not len(rows):
        return rows
    needed = {each.column for selector in judgement.selectors for each in selector}
    key = periods.options.key
    if judgement.selectors and needed <= set(periods.columns):
        frame, order = _frame(periods, rows)
        is_faulty = select(judgement.selectors, frame)
    elif judgement.keys and key is not None:
        frame, order = _frame(periods, rows)
        is_faulty = np.isin(_hashes(frame, key), judgement.keys)
        if is_faulty.sum() < len(judgement.keys):  # The keys were changed, or are another column's.
            return rows[:0]
    else:
        return rows[:0]
    return rows[~np.isin(rows, order[is_faulty])]


def _frame(periods: Periods, rows: Numbers) -> tuple[pd.DataFrame, Numbers]:
    selection = periods.select(rows)
    return read_frame(selection), selection.rows


def _hashes(frame: pd.DataFrame, key: str) -> NDArray[np.str_]:
    return np.char.mod("%x", fingerprints(frame, [key]))
