"""What a reader should know about the rows before trusting the figures."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.phrases import percent, quoted
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.dependence import dependence_warning
from shiftguard._table.columns.prepare import Prepared
from shiftguard._table.values.cells import read_cells
from shiftguard._table.values.dates import date_unit

#: Fewer copies of reference rows than this share of the batch barely dilute a shift.
_NOTABLE_OVERLAP = 0.05


def cautions(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    options: Options,
    prepared: Prepared,
    domain: Domain,
    *,
    overlap: float,
    has_past: bool,
) -> Iterator[str]:
    reference = samples[0]
    if options.time is None and (dated := _date_column(reference, prepared)):
        yield (
            f"{quoted(dated)} holds dates. Name it as `time`, and the limits will be learned from "
            "the reference's own past periods, so that a season is not taken for a fault."
        )
    # Limits from past periods already allow for rows that resemble their neighbours.
    if (
        options.group is None
        and not has_past
        and (dependence := dependence_warning(domain.design, reference, prepared.markers))
    ):
        yield dependence
    keys = [sample[options.key] for sample in samples if options.key is not None]
    if any(key.hasnans or not key.is_unique for key in keys):
        yield (
            "The `key` column has nulls or repeats, so weights and flags cannot be joined back by "
            "it. If it marks rows that belong together, give it as `group`."
        )
    if overlap >= _NOTABLE_OVERLAP:
        yield (
            f"About {percent(overlap)} of the incoming rows are copies of reference rows. They "
            "make any shift in the other rows look smaller."
        )


def _date_column(reference: pd.DataFrame, prepared: Prepared) -> str | None:
    for name in prepared.markers:
        cells = read_cells(reference[name].dropna().iloc[:100])
        if cells.holds == "time" or (cells.holds == "number" and date_unit(cells.values)):
            return name
    return None
