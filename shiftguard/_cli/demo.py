"""Three batches cut from real data that comes with scikit-learn, one for each action."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from shiftguard._report.wording.outline import Summary

INTRODUCTION = (
    "A model learns to tell benign from malignant tumours by measurements of cell nuclei\n"
    "(Wisconsin Diagnostic Breast Cancer: Wolberg, Street and Mangasarian, 569 samples).\n"
    "Three batches arrive, without diagnoses. May the model be retrained for them?"
)
CLOSING = "For your own tables:  shiftguard compare REFERENCE INCOMING --target LABEL"
OPTIONS: dict[str, Any] = {"target": "diagnosis"}


@dataclass(frozen=True)
class DemoCase:
    name: str
    story: str
    reference: pd.DataFrame
    incoming: pd.DataFrame


def cases(seed: int = 0) -> list[DemoCase]:
    tumours = _tumours()
    order = np.random.default_rng(seed).permutation(len(tumours))
    reference, later = tumours.iloc[order[:300]], tumours.iloc[order[300:]]
    malignant = later["diagnosis"] == "malignant"
    referred = later[malignant | (np.arange(len(later)) % 5 == 0)]
    batch, referred = (rows.drop(columns="diagnosis") for rows in (later, referred))
    return [
        DemoCase("pass", "More patients from the same clinic.", reference, batch),
        DemoCase(
            "reweight", "A referral centre, where most tumours are malignant.", reference, referred
        ),
        DemoCase(
            "block",
            "The same clinic, but the reference was gathered on small nuclei only.",
            reference[reference["radius"] < 15],
            batch,
        ),
    ]


def brief(summary: Summary) -> Summary:
    """Only the sections that explain the action, so that each case fits on a screen."""
    wanted = {"reweight": ("columns", "priors"), "block": ("support",)}.get(summary.badge, ())
    return replace(summary, sections=[each for each in summary.sections if each.name in wanted])


def _tumours() -> pd.DataFrame:
    data = load_breast_cancer(as_frame=True)
    names = ["radius", "texture", "smoothness", "compactness", "concavity", "symmetry"]
    tumours = pd.DataFrame({name: data.data[f"mean {name}"] for name in names})
    return tumours.assign(diagnosis=data.target_names[data.target])
