"""A small table that grows by the week, and the ways in which its weeks break."""

import numpy as np
import pandas as pd

import shiftguard as sg
from shiftguard._gate import items
from shiftguard._gate.ledger import read_ledger
from shiftguard._gate.log import read_events

ROWS = 200
MONDAY = pd.Timestamp("2024-01-01")


def start(week):
    return MONDAY + pd.Timedelta(weeks=week)


def orders(weeks, rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    count = weeks * rows
    seconds = (np.arange(count) + random.random(count)) * (7 * 86_400 / rows)
    price, size = random.normal(50, 10, count).round(2), random.normal(size=count).round(3)
    odds = np.exp(2.5 * size + (price - 50) / 10)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "created": MONDAY + pd.to_timedelta(seconds.astype(int), "s"),
            "price": price,
            "size": size,
            "shop": random.choice(["north", "south", "web"], count),
            "returned": (random.random(count) < odds / (1 + odds)).astype(int),
        }
    )


def week_of(rows):
    return (pd.to_datetime(rows["created"]).dt.tz_localize(None) - MONDAY).dt.days // 7


def weeks_in(rows):
    return sorted(set(week_of(rows)))


def with_sentinel(table, weeks, every=4):
    is_broken = week_of(table).isin(weeks) & (table["id"] % every == 0)
    return table.assign(price=table["price"].mask(is_broken, -9999))


def inverted(table, weeks):
    is_broken = week_of(table).isin(weeks)
    return table.assign(returned=table["returned"].mask(is_broken, 1 - table["returned"]))


def gate_in(folder, **options):
    """With no target unless one is given, since studying labels takes most of a check's time."""
    labels = {} if "target" in options else {"ignore": "returned"}
    given = {"time": "created", "every": "7D", "window": "8W", "key": "id", "n_jobs": 1}
    return sg.Gate(folder, **(given | labels | options))


def codes(report):
    return [reason.code for reason in report.verdict.reasons]


def recorded(folder, kind="verdict"):
    """The run of each event of that kind, in order."""
    return [event.run_id for event in read_events(folder / "history")[0] if event.kind == kind]


def from_week(table, week, **changes):
    is_later = week_of(table) >= week
    return table.assign(**{n: table[n].mask(is_later, new) for n, new in changes.items()})


def with_rows(table, week, rows):
    """With only so many of that week's rows, from all over it."""
    own = table.index[week_of(table) == week]
    return table.drop(index=own.difference(own[:: len(own) // rows][:rows]))


def trained(gate, table):
    return weeks_in(gate.training_rows(table)[0])


def open_items(folder):
    """Each open item's state, its first unanswered period, and how many periods it has."""
    found = items.open_items(read_ledger(folder / "history"))
    return [(item.state, item.open[0].name, len(item.cases)) for item in found]
