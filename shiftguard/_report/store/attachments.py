"""The files that are saved beside report.json: what each holds, and how it is read back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from shiftguard._core.files import Folder
from shiftguard._report.data import AnyReport, ReportData
from shiftguard._report.store.parts import LISTING, read_parts

PAGE = "report.html"
WEIGHTS = "weights.parquet"
UNSUPPORTED = "unsupported.parquet"
FAULTY = "faulty.parquet"
FUNCTION = "weight_function.json"
#: Every file that a save may write. It removes those that it has no content for.
NAMES = (PAGE, WEIGHTS, UNSUPPORTED, FAULTY, FUNCTION, LISTING)


def per_row_results(report: ReportData) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """For each Parquet file that this report has: its name, its columns and their keys."""
    weights, support = report.weights, report.support
    if support and support.unsupported is not None:
        yield UNSUPPORTED, {"unsupported": support.unsupported}, report.incoming_keys
    if report.faulty is not None and 0 < (report.faulty_rows or 0) < report.incoming_rows:
        yield FAULTY, {"faulty": report.faulty}, report.incoming_keys
    if weights and weights.sample_weight is not None:
        columns = {"sample_weight": weights.sample_weight}
        if weights.training_weight is not None:
            columns["training_weight"] = weights.training_weight
        yield WEIGHTS, columns, report.reference_keys


def attach(report: AnyReport, folder: Folder, read: Callable[[str], bytes | None]) -> AnyReport:
    """The report with its per-row results. `read` gives None for a file that was not saved."""
    from shiftguard._compare.faulty import same_flags
    from shiftguard._report.store.rows import read_columns
    from shiftguard._report.store.saved_function import with_saved_function

    in_parts = json.loads(read(LISTING) or "{}")

    def per_row(name: str) -> Any:
        if name in in_parts:
            return read_parts(folder, in_parts[name])
        data = read(name)
        return data and read_columns(data)

    # Each column is named for the field that it fills.
    if report.weights and (found := per_row(WEIGHTS)):
        columns, keys = found
        report = replace(report, weights=replace(report.weights, **columns), reference_keys=keys)
    if report.weights and (data := read(FUNCTION)):
        report = replace(report, weights=with_saved_function(report.weights, data))
    if report.support and (found := per_row(UNSUPPORTED)):
        columns, keys = found
        report = replace(report, support=replace(report.support, **columns), incoming_keys=keys)
    if found := per_row(FAULTY):
        columns, keys = found
        report = replace(report, **columns, incoming_keys=keys)
    elif report.faulty_rows in (0, report.incoming_rows):  # Such a mask needs no file.
        like = report.support and report.support.unsupported
        flags = same_flags(bool(report.faulty_rows), like, report.incoming_rows)
        report = replace(report, faulty=flags)
    return report
