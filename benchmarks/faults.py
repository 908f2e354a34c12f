"""Faults that pipelines really have, planted in one batch of a stream.

Those that a rehearsal's drill plants too come from the package.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.stream_tables import Stream
from shiftguard._monitoring.rehearsal import faults as everyday

#: Feet and metres, miles and kilometres, inches, minutes, cents, thousands.
FACTORS = (0.3048, 1.609, 2.54, 60, 0.01, 100, 0.001, 1000)
#: Numbers that name a row or a date, which no one would convert to other units.
_NOT_QUANTITIES = {"instant", "flight", "patient_nbr", "day", "hr", "hour", "minute"}


@dataclass(frozen=True)
class Broken:
    batch: pd.DataFrame
    #: A reason must name one of these. Empty where the fault is the whole batch's.
    columns: tuple[str, ...] = ()
    #: The rows that were broken, where a rule on their values can tell them.
    rows: np.ndarray | None = None
    #: The share of its rows that the batch kept. The reference is then thinned alike.
    kept: float = 1.0


#: Gives None where the stream has no column that such a fault could strike.
Fault = Callable[[Stream, pd.DataFrame, pd.DataFrame, Generator], Broken | None]


@cache
def quantities(stream: Stream) -> list[str]:
    """The numeric features with at least 15 values."""
    numbers = stream.rows.drop(columns=[stream.time, stream.target]).select_dtypes("number")
    names = [name for name in numbers if name not in _NOT_QUANTITIES and not name.endswith("_id")]
    return [name for name in names if numbers[name].nunique() >= 15]


def choose(stream: Stream, batch: pd.DataFrame, rng: Generator, count: int = 1) -> list[str]:
    """Columns in which a fault would change most rows: zero is the same in any unit."""
    names = [name for name in quantities(stream) if (batch[name].fillna(0) != 0).mean() > 0.5]
    return rng.choice(names, count, replace=False).tolist() if len(names) >= count else []


def in_rows(share: float, change: everyday.Change, *, has_rule: bool = False) -> Fault:
    def plant(
        stream: Stream, _: pd.DataFrame, batch: pd.DataFrame, rng: Generator
    ) -> Broken | None:
        if not (names := choose(stream, batch, rng)):
            return None
        (name,) = names
        changed, rows = everyday.in_some_rows(batch[name].astype(float), share, change, rng)
        return Broken(batch.assign(**{name: changed}), (name,), rows if has_rule else None)

    return plant


def _converted(values: pd.Series, rng: Generator) -> pd.Series:
    return values * rng.choice(FACTORS)


def _swapped(stream: Stream, _: pd.DataFrame, batch: pd.DataFrame, rng: Generator) -> Broken | None:
    if not (names := choose(stream, batch, rng, 2)):
        return None
    first, second = names
    return Broken(batch.assign(**{first: batch[second], second: batch[first]}), (first, second))


def _misjoined(stream: Stream, _: pd.DataFrame, batch: pd.DataFrame, rng: Generator) -> Broken:
    """Half of the features come from other rows, as from a table joined on the wrong key."""
    features = batch.columns.drop([stream.time, stream.target])
    names = rng.choice(features, len(features) // 2, replace=False).tolist()
    others = batch[names].iloc[rng.permutation(len(batch))].set_axis(batch.index)
    return Broken(batch.assign(**others), tuple(names))


def _stale(stream: Stream, reference: pd.DataFrame, batch: pd.DataFrame, _: Generator) -> Broken:
    """The oldest rows of the reference again, dated to before it begins."""
    old, times = reference.iloc[: len(batch)], reference[stream.time]
    return Broken(old.assign(**{stream.time: old[stream.time] - (times.max() - times.min())}))


def of_labels(change: everyday.Change) -> Fault:
    def plant(stream: Stream, _: pd.DataFrame, batch: pd.DataFrame, rng: Generator) -> Broken:
        changed = change(batch[stream.target], rng)
        return Broken(batch.assign(**{stream.target: changed}), (stream.target,))

    return plant


FAULTS: dict[str, Fault] = {
    "sentinel in 25%": in_rows(0.25, everyday.sentinel, has_rule=True),
    "other units in 25%": in_rows(0.25, _converted),
    "other units in all": in_rows(1, _converted),
    "stuck": in_rows(1, lambda values, rng: values.dropna().iloc[0]),
    "default in 40%": in_rows(0.4, everyday.default),
    "nulls in 30%": in_rows(0.3, everyday.null, has_rule=True),
    "swapped": _swapped,
    "broken join": _misjoined,
    "loaded twice": lambda stream, _, batch, rng: Broken(everyday.loaded_twice(batch, 1)),
    "cut short": lambda stream, _, batch, rng: Broken(everyday.cut_short(batch, 2 / 3)),
    "stale": _stale,
}
LABEL_FAULTS: dict[str, Fault] = {
    "labels shuffled": of_labels(everyday.shuffled),
    "labels stuck": of_labels(lambda labels, rng: labels.iloc[0]),
}
