"""What a run keeps of the report that an earlier try of it saved."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace

from shiftguard._core.errors import InputError
from shiftguard._core.files import Location
from shiftguard._report.report import Report
from shiftguard._report.store.storage import is_saved
from shiftguard._report.wording.about import has_new_reference

#: With this share of its rows in the reference, a batch is being compared with itself. It is
#: short of 1 because the overlap of a large table is estimated from a sample.
_SAME_ROWS = 0.8


def findings_digest(report: Report) -> str:
    """Equal for equal findings and verdicts, whether or not values are hidden or rows loaded."""
    # Reading it back gives each number the type that it has in a loaded report.
    bare = Report.from_dict(report.to_dict(full=True)).without_values()
    content = replace(bare, override=None, metadata={}).to_dict(full=True)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def promoted_since(report: Report, folder: Location) -> Report | None:
    """The saved report of this run, if its batch has become the reference since."""
    saved = earlier_try(report, folder)
    return Report.load(folder) if saved and is_after_own_promotion(saved, report) else None


def is_after_own_promotion(earlier: Report, later: Report) -> bool:
    """Whether a later try of a run met its own batch as the reference, and so says nothing."""
    # Rows with few distinct values are equal by chance, so `overlap` does not count them as copies.
    is_alike = later.shift is not None and later.shift.p_value >= later.policy.alpha
    is_twin = is_alike and later.reference_rows == later.incoming_rows == earlier.incoming_rows
    return has_new_reference(earlier, later) and (later.overlap >= _SAME_ROWS or is_twin)


def earlier_try(report: Report, folder: Location) -> Report | None:
    run_id = report.metadata.get("run_id")
    if run_id is None or not is_saved(folder):
        return None
    try:
        saved = Report.load(folder, rows=False)
    except InputError:  # A damaged file allows nothing, and is about to be replaced.
        return None
    return saved if saved.metadata.get("run_id") == run_id else None
