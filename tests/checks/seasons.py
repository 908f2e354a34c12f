"""A generated stream with seasons, a calendar and rare rain."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")


def weather(seed, weeks=40, per_day=24):
    rng = np.random.default_rng(seed)
    rows = weeks * 7 * per_day
    time = START + pd.to_timedelta(np.arange(rows) * 86_400 // per_day, unit="s")
    day = np.arange(rows) // per_day
    spell = np.convolve(rng.normal(size=weeks * 7 + 3), np.ones(4) / 2, "valid")[day]
    daytime = -np.cos(2 * np.pi * time.hour.to_numpy() / 24)
    temp = 12 - 12 * np.cos(2 * np.pi * day / 365) + 2 * spell + 4 * daytime + rng.normal(size=rows)
    is_wet = (rng.random(weeks) < 0.6)[day // 7] & (rng.random(rows) < 0.1)
    frame = pd.DataFrame(
        {
            "time": time,
            "month": time.month,
            "hour": time.hour,
            "temp": temp.round(1),
            "dew": (temp - rng.gamma(4, 1, rows)).round(1),
            "wind": (rng.gamma(6, 1, rows) + daytime + 1).round(1),
            "rain": (is_wet * rng.exponential(2, rows)).round(1),
            "site": rng.choice(["north", "south", "east"], rows),
        }
    )
    demand = 200 + 5 * temp + 40 * daytime - 8 * frame.wind + rng.normal(0, 10, rows)
    return frame.assign(demand=demand.round())


def week(stream, number, window=16):
    """The weeks before, and that week."""
    place = (stream.time - START).dt.days // 7
    return stream[(place < number) & (place >= number - window)], stream[place == number]


def blocks(report):
    """The first blocking reason of each code."""
    return {each.code: each for each in report.verdict.reasons[::-1] if each.action == "block"}


def blamed(report):
    return {name for r in report.verdict.reasons if r.action == "block" for name in r.columns}
