"""A generated stream of orders, with a chosen number of rows on each day."""

import numpy as np
import pandas as pd

import shiftguard as sg

START = pd.Timestamp("2024-01-01")  # a Monday


def orders(days, seed=0, rows=lambda day: 60):
    rng = np.random.default_rng(seed)
    dates = pd.date_range(START, periods=days)
    day = np.repeat(dates, [rng.poisson(rows(each)) for each in dates])
    count = len(day)
    size = rng.normal(size=count)
    frame = pd.DataFrame(
        {
            "time": day + pd.to_timedelta(rng.integers(86_400, size=count), unit="s"),
            "country": rng.choice(["DE", "FR", "US", "CA"], count, p=[0.4, 0.25, 0.2, 0.15]),
            "amount": np.exp(3 + 0.4 * size).round(2),
            "weight": (50 + 10 * (0.8 * size + 0.6 * rng.normal(size=count))).round(1),
            "age": rng.integers(18, 80, count),
            "score": rng.normal(size=count),
        }
    )
    chance = 1 / (1 + np.exp(0.5 - 2 * frame.score))
    frame["paid"] = (rng.random(count) < chance).astype(int)
    return frame.sort_values("time", ignore_index=True)


def last(table, days=7):
    """The rows before the last days, and those of the last days."""
    is_last = table.time >= table.time.max().normalize() - pd.Timedelta(days=days - 1)
    return table[~is_last], table[is_last]


def check(reference, batch, **options):
    return sg.compare(reference, batch, **{"time": "time", "ignore": "paid", **options})


def some(batch, share, **values):
    chosen = np.random.default_rng(1).random(len(batch)) < share
    return where(batch, chosen, **values)


def where(batch, rows, **values):
    return batch.assign(**{name: batch[name].mask(rows, x) for name, x in values.items()})


def blocking(report):
    return [each for each in report.verdict.reasons if each.action == "block"]


def codes(report):
    return [each.code for each in blocking(report)]
