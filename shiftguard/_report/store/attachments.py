"""The files that are saved beside report.json, and how each is written and read back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

from shiftguard._core.files import json_bytes
from shiftguard._report.data import AnyReport, ReportData
from shiftguard._report.forms.page import report_html
from shiftguard._report.store.parts import LISTING, Parts

PAGE = "report.html"
WEIGHTS = "weights.parquet"
UNSUPPORTED = "unsupported.parquet"
FAULTY = "faulty.parquet"
FUNCTION = "weight_function.json"
#: Every file that a save may write. It removes those that it has no content for.
NAMES = (PAGE, WEIGHTS, UNSUPPORTED, FAULTY, FUNCTION, LISTING)
_WEIGHT_COLUMNS = ("sample_weight", "training_weight")


def writers(report: ReportData, parts: Parts) -> Iterator[tuple[str, Callable[[IO[bytes]], Any]]]:
    """The name of each file that this report has, and what writes it. Writes any parts."""
    from shiftguard._report.store.rows import write_columns
    from shiftguard._report.store.saved_function import function_bytes

    page, weights, support = report_html(report).encode(), report.weights, report.support
    yield PAGE, lambda file: file.write(page)
    if support is not None and support.unsupported is not None:
        flags = {"unsupported": support.unsupported}
        if not parts.write(UNSUPPORTED, flags, report.incoming_keys):
            yield UNSUPPORTED, lambda file: write_columns(file, flags, report.incoming_keys)
    if report.faulty is not None and 0 < (report.faulty_rows or 0) < report.incoming_rows:
        marked = {"faulty": report.faulty}
        if not parts.write(FAULTY, marked, report.incoming_keys):
            yield FAULTY, lambda file: write_columns(file, marked, report.incoming_keys)
    if weights is not None and weights.sample_weight is not None:
        columns = {name: getattr(weights, name) for name in _WEIGHT_COLUMNS}
        if not parts.write(WEIGHTS, columns, report.reference_keys):
            yield WEIGHTS, lambda file: write_columns(file, columns, report.reference_keys)
    if weights is not None and (function := weights.function) is not None:
        yield FUNCTION, lambda file: file.write(function_bytes(function))
    if parts.listing:
        yield LISTING, lambda file: file.write(json_bytes(parts.listing))


def attach(
    report: AnyReport, read: Callable[[str], bytes | None], read_parts: Callable[[Any], Any]
) -> AnyReport:
    """The report with its per-row results. `read` gives None for a file that was not saved."""
    from shiftguard._compare.faulty import same_flags
    from shiftguard._report.store.rows import read_columns
    from shiftguard._report.store.saved_function import with_saved_function

    in_parts = json.loads(read(LISTING) or "{}")

    def per_row(name: str) -> Any:
        if name in in_parts:
            return read_parts(in_parts[name])
        return (data := read(name)) and read_columns(data)

    if report.weights is not None and (found := per_row(WEIGHTS)):
        columns, keys = found
        stored: dict[str, Any] = {name: columns.get(name) for name in _WEIGHT_COLUMNS}
        weights = replace(report.weights, **stored)
        report = replace(report, weights=weights, reference_keys=keys)
    if report.weights is not None and (data := read(FUNCTION)):
        report = replace(report, weights=with_saved_function(report.weights, data))
    if report.support is not None and (found := per_row(UNSUPPORTED)):
        columns, keys = found
        support = replace(report.support, unsupported=columns["unsupported"])
        report = replace(report, support=support, incoming_keys=keys)
    if found := per_row(FAULTY):
        report = replace(report, faulty=found[0]["faulty"])
    elif report.faulty_rows in (0, report.incoming_rows):  # Such a mask needs no file.
        like = report.support and report.support.unsupported
        flags = same_flags(bool(report.faulty_rows), like, report.incoming_rows)
        report = replace(report, faulty=flags)
    return report
