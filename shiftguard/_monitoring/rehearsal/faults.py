"""Everyday faults, and how to plant them in a batch. The drill and the benchmarks share these.

No function here changes the rows that it is given.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from shiftguard._core.arrays import Mask

#: Gives what a column's values become where a fault strikes: one value, or one for each row.
Change = Callable[[pd.Series, Generator], object]

#: A category stands for a slice of some share if its own share is within this factor of that.
_NEAR = 2.5


def null(values: pd.Series, rng: Generator) -> object:
    return np.nan


def sentinel(values: pd.Series, rng: Generator) -> object:
    return -9999.0


def new_value(values: pd.Series, rng: Generator) -> object:
    return "UNKNOWN"


def respelt(values: pd.Series, rng: Generator) -> object:
    return values.str.swapcase()


def default(values: pd.Series, rng: Generator) -> object:
    """The value that a job fills in when it has none: the median, or else the commonest."""
    if values.dtype.kind == "f":
        return values.quantile(0.5, "lower")
    return next(iter(values.value_counts().index), np.nan)


def shuffled(values: pd.Series, rng: Generator) -> object:
    return rng.permutation(values.to_numpy())


def inverted(labels: pd.Series, *, is_continuous: bool) -> pd.Series:
    """The highest label takes the place of the lowest, and so on."""
    labels = labels.dropna()
    if is_continuous:
        return pd.Series(np.sort(labels)[::-1][labels.rank().astype(int) - 1], labels.index)
    order = np.sort(labels.unique())
    return labels.map(dict(zip(order, order[::-1], strict=True)))


def in_some_rows(
    values: pd.Series, share: float, change: Change, rng: Generator
) -> tuple[pd.Series, Mask]:
    """The column with about that share of its rows changed, and which rows those are."""
    rows = rng.random(len(values)) < share
    return values.mask(rows, change(values, rng)), rows


def loaded_twice(batch: pd.DataFrame, share: float) -> pd.DataFrame:
    return pd.concat([batch, batch.iloc[: int(share * len(batch))]])


def cut_short(batch: pd.DataFrame, share: float) -> pd.DataFrame:
    return batch.iloc[: int((1 - share) * len(batch))]


def without_middle(batch: pd.DataFrame, times: pd.Series, share: float) -> pd.DataFrame:
    """Without the rows in that share of the time from its first row to its last."""
    progress = (times - times.min()) / (times.max() - times.min())
    return batch[~progress.between(0.5 - share / 2, 0.5 + share / 2)]


@dataclass(frozen=True, eq=False)
class Site:
    """Where the drill plants a fault."""

    #: Both are in time order, with their rows numbered from 0.
    reference: pd.DataFrame
    batch: pd.DataFrame
    times: pd.Series
    #: For a fault of the whole batch, the column that dates the rows.
    column: str
    #: The sorts of column that it belongs to. See `FAULTS`.
    sorts: frozenset[str]
    rng: Generator

    def changed(self, share: float, change: Change) -> pd.DataFrame:
        # A column of whole numbers, truth values or categories has no room for a fault's values.
        values = self.batch[self.column].astype(float if "number" in self.sorts else object)
        batch = self.batch.copy()
        batch[self.column] = in_some_rows(values, share, change, self.rng)[0].infer_objects()
        return batch


Plant = Callable[[Site, float], pd.DataFrame]


@dataclass(frozen=True)
class Fault:
    kind: str
    size: str
    #: Its name, which says what was done.
    name: str
    strikes: str
    plant: Plant
    #: A share of the rows, or a factor.
    amount: float


def _sizes(
    kind: str, strikes: str, plant: Plant, small: float, large: float, name: str = ""
) -> list[Fault]:
    name = name or kind + " in {:.0%}"
    return [
        Fault(kind, size, name.format(amount), strikes, plant, amount)
        for size, amount in (("small", small), ("large", large))
    ]


def _rows(change: Change) -> Plant:
    return lambda site, share: site.changed(share, change)


def _in_other_units(site: Site, factor: float) -> pd.DataFrame:
    return site.changed(1, lambda values, rng: values * factor)


def _with_inverted_labels(site: Site, share: float) -> pd.DataFrame:
    is_continuous = "number" in site.sorts
    return site.changed(share, lambda labels, rng: inverted(labels, is_continuous=is_continuous))


def _without_slice(site: Site, share: float) -> pd.DataFrame:
    shares = site.reference[site.column].astype(object).value_counts() / len(site.reference)
    distances = np.log(shares / share).abs()
    near = distances[distances < np.log(_NEAR)].nsmallest(1).index
    return site.batch[~site.batch[site.column].isin(near)]


def _sent_again(site: Site, share: float) -> pd.DataFrame:
    """The batch's first rows are the reference's latest, under new dates."""
    count = min(int(share * len(site.batch)), len(site.reference))
    old = site.reference.tail(count).reindex(columns=site.batch.columns)
    batch = pd.concat([old, site.batch.iloc[count:]], ignore_index=True)
    batch[site.column] = site.batch[site.column]
    return batch


def _thinned(site: Site, share: float) -> pd.DataFrame:
    return site.batch[site.rng.random(len(site.batch)) >= share]


def _of_batch(change: Callable[[pd.DataFrame, float], pd.DataFrame]) -> Plant:
    return lambda site, share: change(site.batch, share)


def _gap(site: Site, share: float) -> pd.DataFrame:
    return without_middle(site.batch, site.times, share)


#: A large fault is about the size that the benchmarks plant, and a small one is a fraction of it.
#: The factors turn miles into kilometres, and dollars into cents.
FAULTS = (
    *_sizes("nulls", "feature", _rows(null), 0.03, 0.3),
    *_sizes("stuck", "plain", _rows(default), 0.15, 1),
    *_sizes("shuffled", "related", _rows(shuffled), 0.25, 1),
    *_sizes("sentinel", "number", _rows(sentinel), 0.03, 0.25),
    *_sizes("other units", "number", _in_other_units, 1.609, 100, "other units, times {:g}"),
    *_sizes("new value", "text", _rows(new_value), 0.03, 0.25),
    *_sizes("respelt", "text", _rows(respelt), 0.03, 1),
    *_sizes("slice gone", "slices", _without_slice, 0.04, 0.3, "a slice of about {:.0%} gone"),
    *_sizes("inverted", "label", _with_inverted_labels, 0.15, 1),
    *_sizes("loaded twice", "batch", _of_batch(loaded_twice), 0.1, 1, "{:.0%} loaded twice"),
    *_sizes("sent again", "batch", _sent_again, 0.25, 1, "{:.0%} old rows sent again"),
    *_sizes("cut short", "batch", _of_batch(cut_short), 0.15, 2 / 3, "cut short by {:.0%}"),
    *_sizes("gap", "batch", _gap, 0.15, 0.4, "a gap of {:.0%}"),
    *_sizes("rows lost", "batch", _thinned, 0.2, 0.6, "{:.0%} of rows lost at random"),
)
