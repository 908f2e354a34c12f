"""Rows that are read once and kept, so that any of them can be had again.

A table can come in any order, and a database gives no two passes the same rows. What does not fit
in a small budget of memory goes to a spool, which ends with the store.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._core.arrays import Mask, Places
from shiftguard._sources.base import Chunks, Source, chunk_rows, joined
from shiftguard._sources.spool import Spool

#: Rows' numbers in a store.
Numbers = Places

#: Tables that take less than this never touch the disk.
_BYTES_IN_MEMORY = 64 << 20
#: A chunk's size is estimated from this many of its rows.
_ROWS_MEASURED = 100
_OF_THE_ORIGIN = (
    *("name", "version", "notes", "dialect"),
    *("is_untyped", "is_text_file", "is_ordered", "untyped_columns"),
)


class _Piece(NamedTuple):
    #: The rows themselves, or their number in the spool.
    content: pd.DataFrame | int
    rows: Numbers


class RowStore:
    """Rows are numbered in the order in which they are added. Close it after use."""

    def __init__(self) -> None:
        self._spool = Spool("the table")
        self._pieces: list[_Piece] = []
        self._bytes = 0.0
        self.rows = 0

    def close(self) -> None:
        self._spool.close()
        self._pieces = []

    def add(self, chunk: pd.DataFrame) -> Numbers:
        rows = self.rows + np.arange(len(chunk))
        self.rows += len(chunk)
        self._bytes += _row_bytes(chunk) * len(chunk)
        is_in_memory = self._bytes <= _BYTES_IN_MEMORY
        self._pieces.append(_Piece(chunk if is_in_memory else self._spool.add(chunk), rows))
        return rows

    def mask(self, rows: Numbers) -> Mask:
        is_chosen = np.zeros(self.rows, dtype=bool)
        is_chosen[rows] = True
        return is_chosen

    def pieces(self, is_chosen: Mask) -> Iterator[tuple[pd.DataFrame, Numbers]]:
        """The chosen rows, in the chunks in which they are kept, and with their numbers."""
        for content, numbers in self._pieces:
            chosen = is_chosen[numbers]
            if chosen.any():
                yield self._read(content)[chosen], numbers[chosen]

    def regroup(self, groups: NDArray[np.int64], since: int = 0) -> None:
        """Store each group apart from row `since` on, so that one can be read alone."""
        pieces = []
        for content, rows in self._pieces:
            is_new_on_disk = isinstance(content, int) and (rows >= since).all()
            if not is_new_on_disk or len(np.unique(groups[rows])) <= 1:
                pieces.append(_Piece(content, rows))
                continue
            frame = self._read(content)
            for members in pd.Series(rows).groupby(groups[rows]).indices.values():
                pieces.append(_Piece(self._spool.add(frame.iloc[members]), rows[members]))
        self._pieces = pieces

    def _read(self, content: pd.DataFrame | int) -> pd.DataFrame:
        return self._spool.read(content) if isinstance(content, int) else content


@dataclass(eq=False, repr=False)
class Selection(Source):
    """Some of a store's rows, in the store's own order, as a table that `compare` can stream."""

    name = "the replayed rows"

    store: RowStore
    rows: Numbers
    #: A frame with no rows, which has the columns.
    empty: pd.DataFrame
    #: For some columns, the rows in which they are to be null.
    blanks: Mapping[str, Numbers]
    #: The source that the rows came from, whose way of reading cells holds here too.
    origin: Source | None

    def __post_init__(self) -> None:
        for name in _OF_THE_ORIGIN if self.origin else ():
            setattr(self, name, getattr(self.origin, name))

    def chunks(self) -> Chunks:
        return coalesced(self._frames() if len(self.rows) else [self.empty])

    def whole(self) -> pd.DataFrame:
        return joined(list(self.chunks()))

    def _frames(self) -> Iterator[pd.DataFrame]:
        blanks = {name: self.store.mask(rows) for name, rows in self.blanks.items()}
        for piece, numbers in self.store.pieces(self.store.mask(self.rows)):
            frame = piece.reindex(columns=self.empty.columns)
            for name, is_blank in blanks.items():
                if name in frame.columns and is_blank[numbers].any():
                    frame[name] = frame[name].mask(is_blank[numbers]).infer_objects()
            yield frame


def coalesced(chunks: Iterable[pd.DataFrame]) -> Chunks:
    """Small chunks joined into full ones, since every step costs each chunk some milliseconds."""
    waiting: list[pd.DataFrame] = []
    rows, enough = 0, 0
    for chunk in chunks:
        waiting.append(chunk)
        if len(chunk):
            enough = enough or chunk_rows(_row_bytes(chunk))
            rows += len(chunk)
        if rows >= enough > 0:
            yield joined(waiting)
            waiting, rows = [], 0
    if waiting:
        yield joined(waiting)


def _row_bytes(chunk: pd.DataFrame) -> float:
    head = chunk.head(_ROWS_MEASURED)
    return float(head.memory_usage(deep=True).sum()) / max(len(head), 1)
