"""Runs inside a peer's environment, so it imports nothing of ours.

Takes the peer's name as its argument, and on standard input a JSON list of
[reference file, incoming file, answer file].
"""

from __future__ import annotations

import json
import logging
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd


def _text_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude=["number", "bool"]))


def evidently(reference: pd.DataFrame, incoming: pd.DataFrame) -> dict:
    from evidently import DataDefinition, Dataset, Report
    from evidently.presets import DataDriftPreset

    text = _text_columns(reference)
    definition = DataDefinition(
        numerical_columns=[name for name in reference if name not in text], categorical_columns=text
    )
    current, before = (Dataset.from_pandas(frame, definition) for frame in (incoming, reference))
    share = Report([DataDriftPreset()]).run(current, before).dict()["metrics"][0]["value"]["share"]
    return {"alarm": bool(share >= 0.5), "score": float(share)}


def nannyml(reference: pd.DataFrame, incoming: pd.DataFrame) -> dict:
    from nannyml import DomainClassifierCalculator

    calculator = DomainClassifierCalculator(feature_column_names=list(reference), chunk_number=1)
    result = calculator.fit(reference).calculate(incoming).filter(period="analysis").to_df()
    chunk = result["domain_classifier_auroc"].iloc[0]
    return {"alarm": bool(chunk["alert"]), "score": float(chunk["value"])}


def deepchecks(reference: pd.DataFrame, incoming: pd.DataFrame) -> dict:
    from deepchecks.tabular import Dataset
    from deepchecks.tabular.checks import MultivariateDrift

    sides = (Dataset(frame, cat_features=_text_columns(frame)) for frame in (reference, incoming))
    check = MultivariateDrift().add_condition_overall_drift_value_less_than()
    result = check.run(*sides, with_display=False)
    score = float(result.value["domain_classifier_auc"])
    return {"alarm": not result.passed_conditions(), "score": score}


def alibi(reference: pd.DataFrame, incoming: pd.DataFrame) -> dict:
    from alibi_detect.cd import ClassifierDrift
    from sklearn.ensemble import HistGradientBoostingClassifier

    both = pd.concat([reference, incoming], ignore_index=True)
    for name in _text_columns(both):
        both[name] = pd.factorize(both[name], sort=True)[0]
    rows = both.to_numpy(dtype=float)
    model = HistGradientBoostingClassifier(random_state=0)
    detector = ClassifierDrift(rows[: len(reference)], model, backend="sklearn", n_folds=5)
    found = detector.predict(rows[len(reference) :])["data"]
    return {"alarm": bool(found["is_drift"]), "score": -float(found["p_val"])}


def bonferroni(reference: pd.DataFrame, incoming: pd.DataFrame) -> dict:
    """Kolmogorov-Smirnov for numbers; chi-squared for categories, with null as one of them."""
    from scipy.stats import chi2_contingency, ks_2samp

    side = np.repeat([0, 1], [len(reference), len(incoming)])
    text, p_values = _text_columns(reference), []
    for name in reference:
        if name in text:
            codes = pd.factorize(pd.concat([reference[name], incoming[name]]))[0]
            p_values.append(chi2_contingency(pd.crosstab(side, codes)).pvalue)
        else:
            p_values.append(ks_2samp(reference[name].dropna(), incoming[name].dropna()).pvalue)
    adjusted = float(np.nanmin(p_values) * len(p_values))
    return {"alarm": adjusted < 0.05, "score": -adjusted}


def skada(reference: pd.DataFrame, incoming: pd.DataFrame) -> dict:
    """Each reweighter's weights, from standardised numbers and one-hot categories."""
    import skada as adapters
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.preprocessing import OneHotEncoder, scale

    both, text = pd.concat([reference, incoming], ignore_index=True), _text_columns(reference)
    rows = np.nan_to_num(scale(both.drop(columns=text).astype(float)))
    if text:
        encoder = OneHotEncoder(min_frequency=0.02, sparse_output=False)
        rows = np.hstack([rows, encoder.fit_transform(both[text].astype(str))])
    domain = np.repeat([1, -1], [len(reference), len(incoming)])
    trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    reweighters = {
        "discriminator": adapters.DiscriminatorReweightAdapter(),
        "discriminator with boosted trees": adapters.DiscriminatorReweightAdapter(trees),
        "Gaussian": adapters.GaussianReweightAdapter(),
        "KLIEP": adapters.KLIEPReweightAdapter(gamma="scale", random_state=0),
        "kernel density": adapters.DensityReweightAdapter(),
        "nearest neighbour": adapters.NearestNeighborReweightAdapter(laplace_smoothing=True),
    }
    found = {}
    for name, adapter in reweighters.items():
        weights = adapter.fit_transform(rows, sample_domain=domain)[1]["sample_weight"][domain > 0]
        if name.startswith("discriminator"):
            weights = 1 / weights  # It returns q/p.
        found[name] = np.round(weights / weights.mean(), 4).tolist()
    return {"weights": found}


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    peer = globals()[sys.argv[1]]
    for *files, destination in json.load(sys.stdin):
        frames = [pd.read_parquet(file) for file in files]
        wall, cpu = time.perf_counter(), time.process_time()
        answer = peer(*frames)
        answer.update(seconds=time.perf_counter() - wall, cpu_seconds=time.process_time() - cpu)
        partial = Path(destination).with_suffix(".partial")
        partial.write_text(json.dumps(answer))
        partial.replace(destination)


if __name__ == "__main__":
    main()
