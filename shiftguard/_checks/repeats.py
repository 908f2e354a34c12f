"""Rows that were loaded more than once, and a past period that was sent again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.scene import Scene
from shiftguard._checks.search.slices import has_slices
from shiftguard._core.durations import DAY
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark
from shiftguard._table.values.hashing import hash_rows

Hashes = NDArray[np.uint64]

#: With fewer distinct rows, their counts could share a factor by chance.
_LEAST_DISTINCT = 20
_MOST_LOADS = 10
#: The least share of distinct rows that a partial second load must have doubled.
_LEAST_DOUBLED = 0.2
#: The least share of the batch that the copies of one row must fill.
_LEAST_RETRIED = 0.02
#: A period was sent again if this share of its rows is in the batch, and far less of the others'.
_MOST_ROWS = 0.9


def loaded_twice(reference: Hashes, incoming: Hashes) -> tuple[float, str] | None:
    """The share of distinct rows that are repeated, and how often, in words.

    Resampling draws some rows twice, some three times and so on. A second load only doubles.
    """
    copies = np.unique(incoming, return_counts=True)[1]
    if len(copies) < _LEAST_DISTINCT or copies.max() == 1:
        return None
    before = np.unique(reference, return_counts=True)[1] if len(reference) else np.ones(1)
    for loads in range(_MOST_LOADS, 1, -1):
        share = float(np.mean(copies % loads == 0))
        if share > 0.9 and np.mean(before % loads == 0) < 0.7:
            return share, "twice" if loads == 2 else f"{loads} times"
    once, twice, thrice = (int((copies == count).sum()) for count in (1, 2, 3))
    doubled = twice / len(copies) - float(np.mean(before == 2))
    # Poisson counts give this many rows three times.
    by_resampling = 2 * twice**2 / (3 * max(once, 1))
    if doubled > _LEAST_DOUBLED and by_resampling > 20 and thrice < min(by_resampling, twice) / 5:
        return twice / len(copies), "twice"
    return None


def repeats(scene: Scene) -> Iterator[Mark]:
    """In the whole batch, or else in the largest slice or day of it. It needs no history."""
    hashes, is_incoming = scene.census.hashes, scene.table.is_incoming
    slices = list(_repeated_slices(scene))
    whole = loaded_twice(hashes[~is_incoming], scene.census.batch_hashes)
    for rows, name, where in sorted(slices, key=lambda each: -(each[0] & is_incoming).sum()):
        others = hashes[is_incoming & ~rows]
        is_local = whole is None or (len(others) >= _LEAST_DISTINCT and not _are_repeated(others))
        if is_local and (
            found := loaded_twice(hashes[rows & ~is_incoming], hashes[rows & is_incoming])
        ):
            words = f"Each row {where} is there {found[1]}: a join that multiplied them?"
            yield Mark("", name, found[0], words, is_fault=True)
            return
    if whole is None:
        yield from _retried_row(scene)
    else:
        words = (
            f"{percent(whole[0])} of the batch's distinct rows are there {whole[1]}: was it loaded "
            "more than once?"
        )
        yield Mark("", "", whole[0], words, is_fault=True)


def _retried_row(scene: Scene) -> Iterator[Mark]:
    """One row with far more copies than any other has, in the batch or in the reference."""
    batch, reference = scene.census.batch_hashes, scene.census.hashes[~scene.table.is_incoming]
    copies = np.sort(np.unique(batch, return_counts=True)[1])
    if len(copies) < _LEAST_DISTINCT:  # Its columns are stuck, which another check says better.
        return
    most, usual = copies[-1], max(np.unique(reference, return_counts=True)[1].max(), copies[-2], 2)
    if most > max(_MOST_LOADS * usual, _LEAST_RETRIED * len(batch)):
        yield Mark("", "", most / len(batch), f"One row is there {most:,} times", is_fault=True)


def _are_repeated(hashes: Hashes) -> bool:
    return len(pd.unique(hashes)) < 0.6 * len(hashes)


def _repeated_slices(scene: Scene) -> Iterator[tuple[NDArray[np.bool_], str, str]]:
    """The slices in which every row of the batch has a copy: their rows, column and words."""
    table, timing = scene.table, scene.timing
    is_single = ~pd.Index(scene.census.hashes[table.is_incoming]).duplicated(keep=False)
    if (~is_single).sum() < 2 * _LEAST_DISTINCT:
        return
    columns: list[tuple[str, NDArray[Any], Callable[[float], str]]]
    columns = [(x.name, x.sample, x.show) for x in scene.having("feature") if has_slices(x)]
    if timing.dates is not None and timing.dates.are_timestamps:
        days = np.append(timing.reference, timing.batch)[table.positions] // DAY * DAY
        columns.append((str(scene.options.time), days, scene.shown_time))
    for name, values, show in columns:
        codes, distinct = pd.factorize(values[table.is_incoming])
        rows, singles = (np.bincount(codes + 1, x)[1:] for x in (None, is_single))
        for value in distinct[(rows >= 2 * _LEAST_DISTINCT) & (singles < 0.05 * rows)]:
            yield values == value, name, f"where {quoted(name)} is {quoted(show(value))}"


def sent_again(scene: Scene) -> Iterator[Mark]:
    """Under its own dates or new ones."""
    features = scene.having("feature")
    if scene.past is None or not features:
        return
    batch = pd.Index(hash_rows([scene.in_batch(each) for each in features], 0))
    is_copy = pd.Index(hash_rows([each.values for each in features], 0)).isin(batch)
    copies = np.bincount(scene.periods, is_copy)[:-1]
    shares = copies / scene.rows[:-1] * scene.batch_rows / len(batch)
    is_one_period = np.median(shares) < shares.max() / 3 and copies.max() >= _LEAST_DISTINCT
    if shares.max() > _MOST_ROWS and is_one_period:
        start = scene.shown_time(scene.past.periods.starts[shares.argmax()])
        words = f"The batch holds the reference's own rows from the period that began {start}"
        yield Mark("", "", min(shares.max(), 1), words, is_fault=True)


LOADED_TWICE = Check(
    "loaded_twice",
    "rows are there more than once",
    repeats,
    "Remove the second load upstream, then run the check again.",
    is_of_batch=True,
)
STALE = Check(
    "stale",
    "the batch is an old one",
    sent_again,
    "Find out why the batch was not renewed. If it is always late, allow it a lag in the policy.",
    is_of_batch=True,
)
