"""Whether the rows in a hole of the reference are flagged, and no others."""

from __future__ import annotations

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.shifts import COVERED, HOLES, Case, cases
from benchmarks.tables import groups

ROWS = 2000

METHOD = f"""
    {ROWS:,} rows a side. A hole removes from the reference a tail of one column, a gap inside its
    range, a box in two columns that neither shows alone (each 5 to 12% of the table), or a
    category (3 to 25%). F1 is the mean over cases. An interval covers if it holds the hole's
    share of the whole table, which is 0 for the covered cases: no shift, a tilt, an interaction,
    and a thin tail that the reference holds at a twelfth of its rate.
    """


def run(quick: bool) -> str:
    holes, covered, by_table = [], [], []
    for group, names in groups().items():
        found = pd.DataFrame(map(_judge, cases(HOLES + COVERED, names, 1 if quick else 8, ROWS)))
        holed, whole = found[found["kind"].isin(HOLES)], found[found["kind"].isin(COVERED)]
        f1, coverage, flagged = holed["f1"].mean(), holed["covers"].mean(), whole["flagged"].mean()
        holes.append(
            [
                group,
                len(holed),
                *(f"{value:.2f}" for value in holed.groupby("kind")["f1"].mean()[list(HOLES)]),
                f"{f1:.3f}, {met(f1 >= 0.9)}",
                f"{coverage:.1%}, {met(coverage >= 0.92)}",
            ]
        )
        covered.append(
            [
                group,
                len(whole),
                *(f"{v:.2%}" for v in whole.groupby("kind")["flagged"].mean()[list(COVERED)]),
                f"{flagged:.2%}, {met(flagged < 0.005)}",
                f"{whole['covers'].mean():.1%}, {met(whole['covers'].mean() >= 0.92)}",
            ]
        )
        by_table += [f"{name} {f1:.2f}" for name, f1 in holed.groupby("table")["f1"].mean().items()]
    interval = "interval covers (target 92%)"
    return section(
        "Missing support",
        METHOD,
        table(["tables", "cases", *HOLES, "F1 (target 0.90)", interval], holes),
        f"F1 by table: {', '.join(by_table)}.",
        "Rows flagged where the reference covers the batch:",
        table(["tables", "cases", *COVERED, "all (target under 0.5%)", interval], covered),
    )


def f1_score(flagged: np.ndarray, truth: np.ndarray) -> float:
    return 2 * (flagged & truth).sum() / max(flagged.sum() + truth.sum(), 1)


def _judge(case: Case) -> dict[str, object]:
    support = sg.measure_support(case.reference, case.incoming, n_jobs=1)
    flagged, share = support.unsupported.to_numpy(), support.unsupported_fraction
    return {
        "table": case.table,
        "kind": case.kind,
        "f1": f1_score(flagged, case.unsupported),
        "flagged": flagged.mean(),
        "covers": share.low <= case.hole_share <= share.high,
    }
