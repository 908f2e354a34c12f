"""Slow drift, seen by replaying a history week by week.

A sensor reads a little higher each week. No week differs much from the one before, so only the
comparison with a fixed reference shows it, and the trend tells it from a sudden break.
"""

import numpy as np
import pandas as pd

import shiftguard as sg

random = np.random.default_rng(0)


def readings(rows: int, offset: float) -> pd.DataFrame:
    return pd.DataFrame(
        {"pressure": random.normal(5 + offset, 1, rows), "flow": random.gamma(9, 2, rows)}
    )


mondays = pd.date_range("2025-01-06", periods=16, freq="7D")
history = pd.concat(readings(500, 0.05 * week).assign(day=day) for week, day in enumerate(mondays))
replay = sg.replay(readings(3000, 0), history, time="day", every="7D")
weeks = replay.to_frame()

print(weeks[["period", "action", "auc"]].round(3).to_string(index=False))
print("first week:", weeks["action"].iloc[0])
print("last week:", weeks["action"].iloc[-1])
print("column at fault:", weeks["top_column"].iloc[-1])
print("trend:", replay.trend.kind)
print(replay.trend.evidence)
