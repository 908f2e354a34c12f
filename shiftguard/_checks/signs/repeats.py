"""Rows that were loaded more than once, and old rows or values that were sent again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from shiftguard._checks.learner import Family, as_share, of_shares
from shiftguard._checks.scene import Scene
from shiftguard._checks.signs import volume
from shiftguard._checks.slices import has_slices
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.arrays import Array, Floats, Hashes, Mask, Places
from shiftguard._core.durations import DAY
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark
from shiftguard._table.values.hashing import hash_rows

#: With fewer distinct rows, their counts could share a factor by chance.
_LEAST_DISTINCT = 20
_MOST_LOADS = 10
#: The least share of distinct rows that a partial second load must have doubled.
_LEAST_DOUBLED = 0.2
#: The least share of the batch that the copies of one row must fill.
_LEAST_RETRIED = 0.02
#: A period was sent again if this share of its rows is in the batch, and far less of the others'.
#: The second share is enough where past periods held no such rows.
_MOST_ROWS, _SOME_ROWS = 0.9, 0.15
#: Where rows recur in more than this share anyway, only a whole period that is sent again shows.
_BY_CHANCE = 0.01
#: The least rise in the groups that repeat their values, on the scale of `of_shares`: from none to
#: half of them.
_LEAST_STALE = 0.78


def watches(scene: Scene) -> Iterator[Watch]:
    if scene.census is not None:
        yield Watch(_copies, also=scene.judged)
    if scene.past is not None and scene.having("feature"):
        yield _old_rows(scene)
    if scene.past is not None and scene.groups is not None:
        is_back = _in_previous_period(scene, scene.groups)
        returning = np.bincount(scene.periods, is_back)
        for feature in scene.having("feature"):
            is_same = _in_previous_period(scene, hash_rows([scene.groups, feature.values], 0))
            counts = np.bincount(scene.periods, is_same & ~np.isnan(feature.values))
            family = of_shares(counts, returning, _LEAST_STALE, direction=1, since=feature.since)
            yield Watch(_not_renewed, feature, family)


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


def _copies(look: Look) -> Iterator[Sign]:
    """In the whole period, or else in the largest slice or day of it. It needs no history."""
    scene, own = look.scene, look.scene.judged[look.period]
    assert scene.census is not None
    hashes = scene.census.hashes
    batch = scene.census.batch_hashes if look.period == scene.batch else hashes[own]
    if pd.Index(batch).is_unique:
        return
    before = np.arange(scene.reference_rows)
    if len(scene.judged) > 1:  # The reference holds the other periods that are being judged.
        before = scene.sample_rows(look.baseline)
    found, name = None, ""
    whole = loaded_twice(hashes[before], batch)
    slices = sorted(_repeated_slices(scene, own), key=lambda each: -each[0][own].sum())
    for rows, column, where in slices:
        others = hashes[own[~rows[own]]]
        is_local = whole is None or (len(others) >= _LEAST_DISTINCT and not _are_repeated(others))
        local = loaded_twice(hashes[before[rows[before]]], hashes[own[rows[own]]])
        if is_local and local:
            found = local[0], f"Each row {where} is there {local[1]}: a join that multiplied them?"
            name = column
            break
    if found is None and whole is not None:
        rows_are = f"{percent(whole[0])} of the batch's distinct rows are there {whole[1]}"
        found = whole[0], f"{rows_are}: was it loaded more than once?"
    found = found or _retried_row(hashes[before], batch)
    if found is not None:
        yield Sign(Mark("loaded_twice", name, *found, is_fault=True, is_certain=True))


def _retried_row(reference: Hashes, batch: Hashes) -> tuple[float, str] | None:
    """One row with far more copies than any other has, in the batch or in the reference."""
    copies = np.sort(np.unique(batch, return_counts=True)[1])
    if len(copies) < _LEAST_DISTINCT:  # Its columns are stuck, which another check says better.
        return None
    most = copies[-1]
    usual = np.unique(reference, return_counts=True)[1].max(initial=2)
    if most <= max(_MOST_LOADS * max(usual, copies[-2]), _LEAST_RETRIED * len(batch)):
        return None
    return float(most / len(batch)), f"One row is there {most:,} times"


def _are_repeated(hashes: Hashes) -> bool:
    return len(pd.unique(hashes)) < 0.6 * len(hashes)


def _repeated_slices(scene: Scene, own: Places) -> Iterator[tuple[Array, str, str]]:
    """The slices in which each of these rows has a copy: their rows, column and words."""
    assert scene.census is not None
    timing = scene.timing
    is_single = ~pd.Index(scene.census.hashes[own]).duplicated(keep=False)
    if (~is_single).sum() < 2 * _LEAST_DISTINCT:
        return
    columns: list[tuple[str, Array, Callable[[float], str]]]
    columns = [(x.name, x.sample, x.show) for x in scene.having("feature") if has_slices(x)]
    if timing.dates is not None and timing.dates.are_timestamps:
        days = np.append(timing.reference, timing.batch) // DAY * DAY
        columns.append((str(scene.options.time), days, scene.shown_time))
    for name, values, show in columns:
        codes, distinct = pd.factorize(values[own])
        rows, singles = (np.bincount(codes + 1, x)[1:] for x in (None, is_single))
        for value in distinct[(rows >= 2 * _LEAST_DISTINCT) & (singles < 0.05 * rows)]:
            yield values == value, name, f"where {quoted(name)} is {quoted(show(value))}"


def _old_rows(scene: Scene) -> Watch:
    """Periods by periods: the share of an earlier one's rows that a later one holds again."""
    features = scene.having("feature")
    sizes = volume.sizes(scene)
    hashes = pd.Index(hash_rows([each.values for each in features], 0))
    copies, rates = np.zeros((2, len(sizes), len(sizes)))
    for period, size in enumerate(sizes):
        own = hash_rows([scene.values_in(each, period) for each in features], 0)
        copies[period] = np.bincount(scene.periods, hashes.isin(own))
        rates[period] = size / len(own) / scene.rows
    shares = copies * rates
    # Rows of few values recur in every period. Only what one period has beyond that counts.
    usual = np.median(shares, axis=1, keepdims=True)
    shares = np.tril(shares * (usual < shares / 3) * (copies >= _LEAST_DISTINCT), -1)
    most = shares.max(axis=1, keepdims=True)
    most[usual > _BY_CHANCE] = np.nan
    chance = most * rates.max(axis=1, keepdims=True)
    family = Family(most, chance, _SOME_ROWS, direction=1)
    return Watch(partial(_sent_again, shares), family=family, also=scene.judged)


def _sent_again(shares: Floats, look: Look) -> Iterator[Sign]:
    """An earlier period's rows, under their own dates or new ones."""
    scene = look.scene
    source = shares[look.period].argmax()
    assert scene.past is not None
    share = float(min(shares[look.period, source], 1))
    if share > _MOST_ROWS or look.is_unusual:
        start = scene.shown_time(scene.past.periods.starts[source])
        words = f"The batch holds {percent(share)} of the rows of the period that began {start}"
        yield Sign(Mark("stale", "", share, words, is_fault=True, is_certain=share > _MOST_ROWS))


def _in_previous_period(scene: Scene, hashes: Hashes) -> Mask:
    """For each row, whether a row of the period before has the same hash."""
    periods = scene.periods.astype(np.uint64)
    return pd.Index(hashes + periods).isin(hashes + periods + np.uint64(1))


def _not_renewed(look: Look) -> Iterator[Sign]:
    """A column whose groups all have the values that they had in the period before."""
    assert look.watch.family is not None
    shares = as_share(look.watch.family.values[:, 0])
    usual = float(as_share(look.expected))
    share, feature = shares[look.period], look.feature
    if np.count_nonzero(look.column.incoming_counts) > 1:  # A stuck column has a check of its own.
        words = (
            f"{quoted(feature.name)} was not renewed: in {percent(share)} of rows it holds what "
            f"the same group had in the period before, against a usual {percent(usual)}"
        )
        evidence = look.history("rows that repeat their group's value", shares)
        yield Sign(look.mark("stale", share, words, is_certain=True, evidence=evidence))
