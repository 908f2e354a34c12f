"""A gate on one growing table, whose labels take two weeks to be final.

One week's labels are inverted. The gate finds that when they mature, and keeps them out of
training. A model that is trained on every row learns from them.
"""

import tempfile

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import shiftguard as sg

random = np.random.default_rng(0)
mondays = pd.date_range("2025-01-06", periods=14, freq="7D")
features = ["tenure", "calls"]


def customers(monday: pd.Timestamp, rows: int = 400) -> pd.DataFrame:
    tenure, calls = random.gamma(4, 6, rows).round(1), random.poisson(3, rows)
    odds = np.exp(1.2 * calls - 0.15 * tenure)
    created = monday + pd.to_timedelta(random.integers(0, 7, rows), "D")
    churned = random.random(rows) < odds / (1 + odds)
    return pd.DataFrame({"created": created, "tenure": tenure, "calls": calls, "churned": churned})


weeks = [customers(monday) for monday in mondays]
weeks[10]["churned"] = ~weeks[10]["churned"]
table, future = pd.concat(weeks, ignore_index=True), customers(mondays[-1], 5000)

with tempfile.TemporaryDirectory() as folder:
    gate = sg.Gate(
        folder, time="created", every="7D", window="10W", label_delay="14D", target="churned"
    )
    for monday in mondays[10:]:
        print(f"{monday.date()}:", gate.check(table, monday).verdict.action)
    rows, weights = gate.training_rows(table)

every_row = pd.concat(weeks[3:12])
gated = LogisticRegression().fit(rows[features], rows["churned"], weights)
ungated = LogisticRegression().fit(every_row[features], every_row["churned"])
for name, model in (("with the gate", gated), ("without it", ungated)):
    print(f"loss {name}: {log_loss(future['churned'], model.predict_proba(future[features])):.3f}")
