"""How far estimated weights lie from a known density ratio."""

from __future__ import annotations

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.shifts import RATIOS, Case, cases
from benchmarks.tables import groups

ROWS = 2000
KINDS = (*RATIOS, "none")
REPEATS = 3

METHOD = f"""
    {ROWS:,} rows a side. Incoming rows are drawn with a known density ratio: a tilt along one
    column, three columns or a category; a bump inside a column's range; an interaction of two
    columns. Figures are mean absolute distances from the true weights, both scaled to mean 1.
    SKADA gets standardised numbers and one-hot categories, and its discriminator is inverted,
    since it returns the reciprocal of the ratio. Where it gives no finite weights, they count
    as uniform. Its kernel mean matching is left out: the default solver is too slow for these
    sizes. The discriminator is run as shipped, a logistic regression, and with boosted trees.
    """


def run(quick: bool) -> str:
    parts = []
    for group, names in groups().items():
        planted = list(cases(KINDS, names, 1 if quick else REPEATS, ROWS))
        distances = pd.DataFrame(
            [_distances(case, found) for case, found in zip(planted, _all(planted), strict=True)]
        )
        kinds = pd.Series([case.kind for case in planted])
        shifted = distances[kinds != "none"]
        summary = distances.groupby(kinds).mean().reindex(KINDS).T
        summary.insert(len(RATIOS), "all shifts", shifted.mean())
        rows = [[name, *(f"{value:.3f}" for value in row)] for name, row in summary.iterrows()]
        by_table = shifted["shiftguard"].groupby(pd.Series([case.table for case in planted])).mean()
        parts += [
            f"On the {group} tables ({len(shifted)} shifted cases, {(kinds == 'none').sum()} not):",
            table(["weights", *RATIOS, "all shifts", "no shift"], rows),
            "By table: " + ", ".join(f"{name} {mean:.3f}" for name, mean in by_table.items()) + ".",
            _targets(summary),
        ]
    return section("Weights", METHOD, *parts)


def _all(planted: list[Case]) -> list[dict[str, np.ndarray]]:
    found = []
    for case in planted:
        ours = sg.estimate_weights(case.reference, case.incoming, n_jobs=1).sample_weight
        found.append({"shiftguard": ours.to_numpy(), "uniform": np.ones(ROWS)})
    if SCOPE.peers:
        answers = peers.ask("skada", [(case.reference, case.incoming) for case in planted])
        for weights, answer in zip(found, answers, strict=True):
            weights.update({f"SKADA {name}": theirs for name, theirs in answer["weights"].items()})
    return found


def _distances(case: Case, found: dict[str, np.ndarray]) -> dict[str, float]:
    return {
        name: np.abs((weights if np.isfinite(weights).all() else 1) - case.weights).mean()
        for name, weights in found.items()
    }


def _targets(summary: pd.DataFrame) -> str:
    ours = summary.loc["shiftguard"]
    text = f"Target under 0.01 with no shift: {met(ours['none'] < 0.01)}."
    if SCOPE.peers:
        ratio = ours["all shifts"] / summary["all shifts"].filter(like="SKADA").min()
        text += f" The distance is {ratio:.2f} of SKADA's best. Target 0.25: {met(ratio <= 0.25)}."
    return text
