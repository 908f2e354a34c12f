"""Rows that are read once and kept, so that any of them can be had again.

A table can come in any order, and a database gives no two passes the same rows. What does not fit
in a small budget of memory goes to a spool, which ends with the store.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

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


@dataclass(frozen=True, eq=False)
class _Piece:
    #: The rows themselves, or their number in the spool.
    content: pd.DataFrame | int
    rows: Numbers


class RowStore:
    """Rows are numbered in the order in which they are added. Use it in a `with` block."""

    def __init__(self) -> None:
        self._spool = Spool("the table")
        self._pieces: list[_Piece] = []
        self._bytes = 0.0
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._spool.close()

    def add(self, chunk: pd.DataFrame) -> Numbers:
        rows = self.rows + np.arange(len(chunk))
        self.rows += len(chunk)
        self._bytes += _row_bytes(chunk) * len(chunk)
        is_in_memory = self._bytes <= _BYTES_IN_MEMORY
        self._pieces.append(_Piece(chunk if is_in_memory else self._spool.add(chunk), rows))
        return rows

    def pieces(self) -> Iterator[tuple[pd.DataFrame, Numbers]]:
        """Each chunk as it was added, with the numbers of its rows."""
        return ((self._read(piece), piece.rows) for piece in self._pieces)

    def regroup(self, groups: NDArray[np.int64], since: int = 0) -> None:
        """Store each group apart from row `since` on, so that one can be read alone."""
        pieces = []
        for piece in self._pieces:
            is_on_disk = isinstance(piece.content, int) and (piece.rows >= since).all()
            members = (
                pd.Series(piece.rows).groupby(groups[piece.rows]).indices if is_on_disk else {}
            )
            if len(members) <= 1:
                pieces.append(piece)
                continue
            frame = self._read(piece)
            pieces += [
                _Piece(self._spool.add(frame.iloc[x]), piece.rows[x]) for x in members.values()
            ]
        self._pieces = pieces

    def select(
        self, rows: Numbers, like: pd.DataFrame, blanks: Mapping[str, Numbers] | None = None
    ) -> Selection:
        """These rows in the store's own order, with the columns of `like`.

        `blanks` gives, for some columns, the rows in which they are to be null.
        """
        is_chosen = np.zeros(self.rows, dtype=bool)
        is_chosen[rows] = True
        parts = [(piece, is_chosen[piece.rows]) for piece in self._pieces]
        return Selection(
            self, [part for part in parts if part[1].any()], like.head(0), blanks or {}
        )

    def _read(self, piece: _Piece) -> pd.DataFrame:
        return self._spool.read(piece.content) if isinstance(piece.content, int) else piece.content


@dataclass(eq=False, repr=False)
class Selection(Source):
    """Some of a store's rows, as a table that `compare` can stream."""

    name = "the replayed rows"

    store: RowStore
    parts: Sequence[tuple[_Piece, Mask]]
    empty: pd.DataFrame
    blanks: Mapping[str, Numbers]
    _untyped: dict[str, list[str]] = field(default_factory=dict)

    @property
    def rows(self) -> Numbers:
        """The number of each row, in the order in which they come."""
        return np.concatenate([np.zeros(0, np.intp), *(p.rows[chosen] for p, chosen in self.parts)])

    def read_as(self, origin: Source) -> Self:
        """Have the cells read as those of the source that they came from."""
        self.name, self.version, self.notes = origin.name, origin.version, origin.notes
        self.dialect = origin.dialect
        self.is_untyped, self.is_text_file = origin.is_untyped, origin.is_text_file
        self.is_ordered, self._untyped = origin.is_ordered, origin.untyped_columns()
        return self

    def untyped_columns(self) -> dict[str, list[str]]:
        return self._untyped

    def chunks(self) -> Chunks:
        return coalesced(self._frames() if self.parts else [self.empty])

    def whole(self) -> pd.DataFrame:
        return joined(list(self.chunks()))

    def _frames(self) -> Iterator[pd.DataFrame]:
        is_blank = {name: np.zeros(self.store.rows, dtype=bool) for name in self.blanks}
        for name, rows in self.blanks.items():
            is_blank[name][rows] = True
        for piece, chosen in self.parts:
            frame = self.store._read(piece)[chosen].reindex(columns=self.empty.columns)
            for name in is_blank.keys() & set(frame.columns):
                if (hidden := is_blank[name][piece.rows[chosen]]).any():
                    frame[name] = frame[name].mask(hidden).infer_objects()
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
