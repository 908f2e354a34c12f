"""Why the default domain classifier is our own: it beside the selectable ones."""

from __future__ import annotations

import time

import numpy as np

import shiftguard as sg
from benchmarks.markdown import section, table
from benchmarks.shifts import RATIOS, cases
from benchmarks.tables import features, groups

ROWS = 2000
CLASSIFIERS = {"default": None, "trees": "trees", "logistic": "logistic"}

METHOD = f"""
    {ROWS:,} rows a side. Weights are scored as in the section on weights, on one case of each
    kind. For the AUC, rows are drawn from the first and the second half of each table as it is
    stored, a natural shift with no known truth: higher means that more of it was found. `trees`
    is scikit-learn's histogram boosting. Seconds are of CPU, on one thread, for `estimate_weights`.
    """


def run(quick: bool) -> str:
    rows = []
    for group, names in groups().items():
        names = names[:2] if quick else names
        planted = list(cases(RATIOS, names, 1, ROWS))
        for label, classifier in CLASSIFIERS.items():
            options = {"classifier": classifier, "n_jobs": 1}
            started = time.process_time()
            found = [sg.estimate_weights(c.reference, c.incoming, **options) for c in planted]
            seconds = (time.process_time() - started) / len(planted)
            pairs = zip(found, planted, strict=True)
            distance = np.mean([np.abs(w.sample_weight - c.weights).mean() for w, c in pairs])
            aucs = [sg.measure_shift(*_halves(name), **options).auc.value for name in names]
            shown = ", ".join(f"{auc:.2f}" for auc in aucs)
            rows.append([group, label, f"{distance:.3f}", f"{seconds:.2f}", shown])
    header = ["tables", "classifier", "distance from true weights", "seconds", "AUC by table"]
    return section("Domain classifiers", METHOD, table(header, rows))


def _halves(name: str) -> list:
    frame = features(name)
    middle = len(frame) // 2
    return [half.sample(ROWS, random_state=0) for half in (frame[:middle], frame[middle:])]
