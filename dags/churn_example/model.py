"""A logistic churn model that can go on learning, stored as its coefficients in JSON."""

import json

import numpy as np
import pandas as pd
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

import shiftguard as sg
from churn_example import WORK
from churn_example.customers import publish


def features(rows: pd.DataFrame) -> np.ndarray:
    return np.column_stack(
        [
            (rows.age - 45) / 12,
            (rows.tenure_months - 36) / 20,
            (rows.monthly_spend - 60) / 23,
            rows.plan == "basic",
            rows.plan == "premium",
        ]
    )


def is_held_out(rows: pd.DataFrame) -> pd.Series:
    """The same fifth of the customers in every run, so that no model has ever learnt from them."""
    return rows.customer_id % 5 == 0


def fit(rows: pd.DataFrame, sample_weight: pd.Series | None = None) -> SGDClassifier:
    return sg.fit_weighted(_untrained(), features(rows), rows.churned, sample_weight)


def losses(held_out: str, **models: SGDClassifier) -> dict[str, float]:
    """Each model's log loss on incoming rows that neither it nor the check has seen."""
    rows = pd.read_parquet(held_out)
    return {
        name: float(log_loss(rows.churned, model.predict_proba(features(rows))))
        for name, model in models.items()
    }


def save(model: SGDClassifier, name: str) -> None:
    coefficients = {"coef": model.coef_.tolist(), "intercept": model.intercept_.tolist()}
    publish(WORK / "models" / f"{name}.json", json.dumps(coefficients).encode())


def load(name: str) -> SGDClassifier | None:
    path = WORK / "models" / f"{name}.json"
    if not path.exists():
        return None
    coefficients = json.loads(path.read_text())
    model = _untrained()
    model.coef_ = np.array(coefficients["coef"])
    model.intercept_ = np.array(coefficients["intercept"])
    model.classes_ = np.array([0, 1])
    model.n_features_in_ = model.coef_.shape[1]
    return model


def _untrained() -> SGDClassifier:
    return SGDClassifier(loss="log_loss", learning_rate="adaptive", eta0=0.005, random_state=0)
