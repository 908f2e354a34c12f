"""QuaPy and NannyML on our cases. As a script it runs in the peer's own environment.

Each case is a file of arrays, and its answer is kept beside it under the cache folder.
"""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


def ask(peer: str, cases: list[Arrays]) -> list[dict]:
    """The peer's answer to each case: `labels`, and `reference` and `incoming` probabilities."""
    from benchmarks.peers import CACHE, REQUIREMENTS, environment, python_of

    folder = CACHE / "answers" / f"{peer}-on-labels"
    folder.mkdir(parents=True, exist_ok=True)
    answers, jobs = [], []
    for case in cases:
        content = b"".join(array.tobytes() for array in case.values())
        name = hashlib.sha256(repr(REQUIREMENTS[peer]).encode() + content).hexdigest()[:32]
        answers.append(folder / f"{name}.json")
        if not answers[-1].exists():
            jobs.append(folder / f"{name}.npz")
            np.savez(jobs[-1], **case)
    if jobs:
        command = [python_of(peer), "-P", __file__, peer, *dict.fromkeys(jobs)]
        subprocess.run(command, env=environment(), stdout=subprocess.DEVNULL, check=True)
    return [json.loads(answer.read_bytes()) for answer in answers]


def quapy(labels: np.ndarray, reference: np.ndarray, incoming: np.ndarray) -> dict:
    from quapy.method.aggregative import ACC, EMQ, PACC, KDEyML
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Given(ClassifierMixin, BaseEstimator):
        """A classifier whose input is already its probabilities."""

        def fit(self, rows, labels):
            self.classes_ = np.unique(labels)
            return self

        def predict_proba(self, rows):
            clipped = np.clip(rows, 1e-6, 1)
            return clipped / clipped.sum(axis=1, keepdims=True)

        def predict(self, rows):
            return rows.argmax(axis=1)

    model = Given().fit(reference, labels)
    given = {"fit_classifier": False, "val_split": (reference, labels)}
    methods = {
        "ACC": ACC(model, **given),
        "PACC": PACC(model, **given),
        "EMQ with BCTS": EMQ(
            model, exact_train_prev=False, calib="bcts", on_calib_error="backup", **given
        ),
        "KDEy": KDEyML(model, random_state=0, **given),
    }
    return {
        name: method.fit(reference, labels).predict(incoming).tolist()
        for name, method in methods.items()
    }


def nannyml(labels: np.ndarray, reference: np.ndarray, incoming: np.ndarray) -> dict:
    import pandas as pd
    from nannyml import CBPE

    names = {f"class {code}": f"p{code}" for code in range(reference.shape[1])}
    is_binary = len(names) == 2
    classes = np.array([0, 1] if is_binary else list(names))
    before, after = (
        pd.DataFrame(scores, columns=list(names.values())).assign(call=classes[scores.argmax(1)])
        for scores in (reference, incoming)
    )
    estimator = CBPE(
        metrics=["accuracy", "roc_auc"],
        y_pred_proba="p1" if is_binary else names,
        y_pred="call",
        y_true="truth",
        problem_type=f"classification_{'binary' if is_binary else 'multiclass'}",
        chunk_number=1,
    ).fit(before.assign(truth=classes[labels]))
    chunk = estimator.estimate(after).filter(period="analysis").to_df().iloc[0]
    return {metric: float(chunk[metric, "value"]) for metric in ("accuracy", "roc_auc")}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in map(Path, sys.argv[2:]):
        answer = {"quapy": quapy, "nannyml": nannyml}[sys.argv[1]](**np.load(job))
        job.write_text(json.dumps(answer))
        job.replace(job.with_suffix(".json"))
