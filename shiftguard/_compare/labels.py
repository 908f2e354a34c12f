"""Hand the steps on labels what the steps on features found.

`_labels` loads scikit-learn, which takes a second, so it is imported only where there is a target.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.results.features import Shift
from shiftguard._core.results.findings import Findings
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.support.support import Holes
from shiftguard._table.time.past import shown_time
from shiftguard._table.time.timing import Timing

if TYPE_CHECKING:
    from shiftguard._labels.analysis import LabelFindings

LABEL_RESULTS = ("priors", "performance", "concept")


def check_labels(reference: pd.DataFrame, options: Options) -> None:
    """Refuse options on labels that do not fit the reference, before any model is fitted."""
    if len(reference.columns) and (options.label_columns or options.assume):
        from shiftguard._labels.target import check_options

        check_options(reference, options)


def study_labels(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    domain: Domain,
    options: Options,
    *,
    shift: Shift,
    holes: Holes,
    timing: Timing,
    alpha: float,
) -> LabelFindings | None:
    if options.target is None:
        return None
    from shiftguard._labels.analysis import analyse

    options.announce("Studying the labels")
    periods, starts = None, []
    if timing.past and timing.periods and timing.dates:
        periods, are_dates = timing.past.period_of_sample, timing.dates.are_timestamps
        starts = [shown_time(start, is_timestamp=are_dates) for start in timing.periods.starts]
    return analyse(samples, domain, options, shift, holes.masks, periods, starts, alpha)


def with_labels(
    findings: Findings, labels: LabelFindings | None, shift: Shift, alpha: float
) -> Findings:
    if labels is not None:
        shared = (*LABEL_RESULTS, "kind", "kind_evidence", "skipped", "problems")
        return replace(findings, **{name: getattr(labels, name) for name in shared})
    skipped = dict.fromkeys(LABEL_RESULTS, "no target column was given")
    if shift.p_value >= alpha:
        evidence = "No significant shift in the features."
        return replace(findings, kind="none", kind_evidence=evidence, skipped=skipped)
    evidence = (
        "The features shifted. With no target column, label shift cannot be told from covariate "
        "shift, and covariate shift is assumed."
    )
    return replace(findings, kind="covariate", kind_evidence=evidence, skipped=skipped)
