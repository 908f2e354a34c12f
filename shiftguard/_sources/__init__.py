"""Read tables where they live. Importing this package imports no numerical library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shiftguard._files import Location, atomic_writer
from shiftguard._options import Options
from shiftguard._sources.table import Table

if TYPE_CHECKING:
    import pandas as pd

    from shiftguard._sources.base import Source

__all__ = ["Table", "open_source", "read_frame", "read_pair", "write_frame"]


def open_source(table: Any) -> Source:
    """The source that a frame, a location or a `Table` names. Nothing is read yet."""
    from shiftguard._sources.opening import as_source

    return as_source(table)


def read_frame(table: Any) -> pd.DataFrame:
    """The whole table, on the index of its per-row results. A pandas frame is returned as is."""
    import pandas as pd

    from shiftguard._sources.matching import settle
    from shiftguard._sources.side import Side

    if isinstance(table, pd.DataFrame):
        return table
    side = Side(open_source(table))
    settle(side)
    return side.whole()


def read_pair(
    reference: Any, incoming: Any, options: Options
) -> tuple[pd.DataFrame, pd.DataFrame, Options]:
    """Both tables whole, rid of differences in how they were saved, and options to suit."""
    from shiftguard._sources.matching import reconcile
    from shiftguard._sources.side import Side

    sides = Side(open_source(reference)), Side(open_source(incoming))
    options, _ = reconcile(*sides, options)
    return sides[0].whole(), sides[1].whole(), options


def write_frame(frame: pd.DataFrame, location: Location) -> None:
    """Write Parquet that keeps the frame's dtypes and index, whole or not at all."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from shiftguard._errors import InputError

    try:
        table = pa.Table.from_pandas(frame.rename(columns=str), nthreads=1)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"The table cannot be saved as Parquet: {error.args[-1]}") from None
    with atomic_writer(location) as file:
        pq.write_table(table, file, write_page_checksum=True)
