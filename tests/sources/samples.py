"""A small table with a column of each common type, and ways to save it."""

import numpy as np
import pandas as pd

from shiftguard._core.options import Options
from shiftguard._sources.opening import opened
from shiftguard._table.reading.matching import reconcile
from shiftguard._table.reading.side import Side


def customers(rows, seed, older=0):
    random = np.random.default_rng(seed)
    seconds = pd.to_timedelta(random.integers(0, 70_000_000, rows), "s")
    return pd.DataFrame(
        {
            "customer": np.arange(rows) + seed * 1_000_000,
            "amount": random.lognormal(7, 1, rows).round(2),
            "age": (18 + 62 * random.beta(1 + older, 1, rows)).astype(int),
            "score": random.normal(size=rows).round(3),
            "gap": np.where(random.random(rows) < 0.1, np.nan, random.random(rows).round(2)),
            "city": random.choice(["Paris", "New York", "Zürich"], rows),
            "zip": random.choice(["007", "012", "345"], rows),
            "member": random.random(rows) < 0.4,
            "seen": pd.Timestamp("2020-01-01") + seconds,
        }
    )


def as_read(reference, incoming, **options):
    """Both tables as the comparison gets them."""
    with opened(reference) as first, opened(incoming) as second:
        sides = Side(first), Side(second)
        reconcile(*sides, Options(**options))
        return sides[0].whole(), sides[1].whole()


def assert_same_values(found, expected):
    def cells(frame):
        return frame.astype(object).where(frame.notna(), None).to_dict("list")

    assert cells(found) == cells(expected)
