"""Rows that the reference never covered, caught before any model is trained.

The reference holds no flat above 120 square metres. No weight can stand in for those, so the
action is `block`, and a rule says which rows to collect.
"""

import numpy as np
import pandas as pd

import shiftguard as sg

random = np.random.default_rng(0)


def flats(rows: int, largest: float) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "area": random.uniform(25, largest, rows).round(),
            "floor": random.integers(0, 12, rows),
            "heating": random.choice(["gas", "district", "electric"], rows),
        }
    )


reference, incoming = flats(3000, largest=120), flats(1500, largest=135)
report = sg.compare(reference, incoming)
flagged, too_large = report.support.unsupported, incoming["area"] > 120

print("action:", report.verdict.action)
print("rule:", report.support.regions[0].rule)
print("rows too large:", too_large.sum())
print("of them flagged:", (flagged & too_large).sum())
print("others flagged:", (flagged & ~too_large).sum())
print("next step:", report.verdict.next_step)
