"""A uniform sample without replacement that does not depend on the order of the rows.

This is bottom-k sampling. The j-th copy of a row gets the rank hash(row, j, salt), and the lowest
ranks are chosen. Copies thus enter one by one, and the result is a function of the table's contents
alone. The sides have different salts, so a row that both hold is drawn for each independently.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Hashes
from shiftguard._sources.base import joined
from shiftguard._table.values.hashing import digest, fingerprints, mix

#: Distinct fingerprints, and how many rows have each.
Census = tuple[Hashes, NDArray[np.int64]]

_BLOCK = 1 << 19


@dataclass(frozen=True)
class Sampler:
    size: int
    #: The columns that tell rows apart. Rows that agree on them are interchangeable.
    columns: tuple[str, ...]
    salt: str

    def fingerprints(self, chunk: pd.DataFrame) -> Hashes:
        return fingerprints(chunk, self.columns)

    def ranks(self, prints: Hashes, copies: Any = 0) -> Hashes:
        """`copies` numbers each row among those that are equal to it, from 0."""
        salted = mix(prints ^ digest(self.salt.encode()))
        return mix(salted + copies)

    def choose(self, censuses: Iterable[Census]) -> tuple[Hashes, Hashes]:
        """The fingerprint and the rank of each chosen copy, lowest rank first."""
        prints = ranks = np.empty(0, dtype=np.uint64)
        for more_prints, more_ranks in self._all_ranks(censuses):
            prints = np.concatenate([prints, more_prints])
            ranks = np.concatenate([ranks, more_ranks])
            if len(ranks) > self.size:
                lowest = np.argpartition(ranks, self.size)[: self.size]
                prints, ranks = prints[lowest], ranks[lowest]
        order = np.argsort(ranks)
        return prints[order], ranks[order]

    def _all_ranks(self, censuses: Iterable[Census]) -> Iterator[tuple[Hashes, Hashes]]:
        for prints, counts in censuses:
            ends = np.cumsum(counts)
            total = int(counts.sum())
            for start in range(0, total, _BLOCK):
                rows = np.arange(start, min(start + _BLOCK, total))
                owner = np.searchsorted(ends, rows, side="right")
                copies = (ends[owner] - 1 - rows).astype(np.uint64)
                yield prints[owner], self.ranks(prints[owner], copies)


def draw(
    chunks: Callable[[], Iterable[pd.DataFrame]], sampler: Sampler
) -> tuple[pd.DataFrame, int]:
    """The sample and the table's row count, at 8 bytes a row.

    One pass counts every row and keeps those whose first copy may be chosen. A second pass is
    needed only where a row is chosen by a later copy. The sample is short if that pass misses it.
    """
    every = bytearray()
    candidates = _Candidates(sampler)
    for chunk in chunks():
        prints = sampler.fingerprints(chunk)
        every += prints.data
        candidates.offer(chunk, prints)
    ordered = np.frombuffer(every, dtype=np.uint64)
    ordered.sort()
    chosen, _ = sampler.choose(_censuses(ordered))
    found = [candidates.rows()]
    missing = pd.Index(chosen).difference(found[0].index)
    if len(missing):
        for chunk in chunks():
            found.append(rows_with(missing, chunk, sampler))
            missing = missing.difference(found[-1].index)
            if missing.empty:
                break
    return in_order(chosen, joined(found)), len(ordered)


def rows_with(wanted: pd.Index, chunk: pd.DataFrame, sampler: Sampler) -> pd.DataFrame:
    """One row for each wanted fingerprint that the chunk holds, labelled by it."""
    rows = chunk.set_axis(pd.Index(sampler.fingerprints(chunk)))
    return _distinct(rows[wanted.get_indexer(rows.index) >= 0])


def in_order(chosen: Hashes, rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each chosen fingerprint that `rows`, which are labelled by theirs, hold."""
    rows = _distinct(rows)
    positions = rows.index.get_indexer(chosen)
    return rows.take(positions[positions >= 0]).reset_index(drop=True)


def _distinct(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows.index.duplicated()]


def _censuses(ordered: Hashes) -> Iterator[Census]:
    start = 0
    while start < len(ordered):
        last = ordered[min(start + _BLOCK, len(ordered)) - 1]
        stop = int(np.searchsorted(ordered, last, side="right"))
        yield np.unique(ordered[start:stop], return_counts=True)
        start = stop


class _Candidates:
    """The distinct rows whose first copies hold the lowest ranks so far."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._parts: list[pd.DataFrame] = []
        self._count = 0
        self._cutoff = np.uint64(np.iinfo(np.uint64).max)

    def offer(self, chunk: pd.DataFrame, prints: Hashes) -> None:
        low = np.flatnonzero(self._sampler.ranks(prints) <= self._cutoff)
        if len(low) or not self._parts:
            self._parts.append(chunk.take(low).set_axis(pd.Index(prints[low])))
            self._count += len(low)
        if self._count > 1.5 * self._sampler.size:
            self._parts = [self.rows()]
            self._count = len(self._parts[0])

    def rows(self) -> pd.DataFrame:
        rows = _distinct(joined(self._parts))
        size = self._sampler.size
        if len(rows) <= size:
            return rows
        ranks = self._sampler.ranks(rows.index.to_numpy())
        self._cutoff = np.partition(ranks, size - 1)[size - 1]
        return rows[ranks <= self._cutoff]
