"""A seasonal change in class shares, corrected with no new labels and no retraining.

Flu looks the same all year, but is far more common in winter. A model from the summer therefore
misses many winter cases until its probabilities are moved to the new shares.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import shiftguard as sg

random = np.random.default_rng(0)


def patients(rows: int, flu_share: float) -> pd.DataFrame:
    flu = random.random(rows) < flu_share
    return pd.DataFrame(
        {
            "temperature": random.normal(37.4 + 0.7 * flu, 0.6),
            "days_ill": random.gamma(4, np.where(flu, 0.6, 1.0)),
            "diagnosis": np.where(flu, "flu", "cold"),
        }
    )


summer, winter = patients(4000, flu_share=0.1), patients(2000, flu_share=0.6)
truth = winter.pop("diagnosis")  # Only for the final score.
model = LogisticRegression().fit(summer[winter.columns], summer["diagnosis"])

report = sg.compare(summer, winter, target="diagnosis")
adjusted = sg.adjust_probabilities(
    model.predict_proba(winter), report.priors, classes=model.classes_
)

print("action:", report.verdict.action)
print("kind:", report.kind)
print(f"flu share estimated: {report.priors.incoming['flu'].value:.3f}")
print(f"flu share true: {(truth == 'flu').mean():.3f}")
print(f"accuracy before: {model.score(winter, truth):.3f}")
print(f"accuracy after: {(model.classes_[adjusted.argmax(axis=1)] == truth).mean():.3f}")
