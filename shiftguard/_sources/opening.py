"""Tell what kind of table an argument names, importing only the library that it needs.

A table is known by its class's name or by what the class offers, so that Spark, Polars and the
lakehouse libraries need not be installed.
"""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.errors import InputError
from shiftguard._sources.base import Source
from shiftguard._sources.frames import ArrowSource, PandasSource
from shiftguard._sources.table import Table, parse_table


def opened(table: Any) -> AbstractContextManager[Source]:
    """The table's source, closed when the block ends unless the caller had opened it."""
    return nullcontext(table) if isinstance(table, Source) else open_source(table)


def open_source(table: Any) -> Source:
    if isinstance(table, Source):
        return table
    if isinstance(table, pd.DataFrame):
        return PandasSource(table)
    if isinstance(table, pd.Series):
        return PandasSource(table.to_frame())
    if isinstance(table, np.ndarray):
        if table.ndim not in (1, 2):
            raise InputError(f"An array of shape {table.shape} is not rows by columns. Reshape it.")
        return PandasSource(pd.DataFrame(table, copy=False))
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(table).__mro__}
    if ("deltalake", "DeltaTable") in kinds:
        from shiftguard._sources import delta

        return delta.open_object(table)
    if ("pyiceberg", "Table") in kinds or (
        isinstance(table, str) and table.startswith("iceberg://")
    ):
        from shiftguard._sources import iceberg

        return iceberg.open_named(table)
    if isinstance(table, str) and names_database(table):
        table = parse_table(table)
    if isinstance(table, Table):
        from shiftguard._sources.sql import SqlSource

        return SqlSource(table)
    # Frames answer to their columns' names, so only the type is asked what it can do.
    offers = set(dir(type(table)))
    if "mapInArrow" in offers:
        from shiftguard._sources.spark import SparkSource

        return SparkSource(table)
    if offers & {"__arrow_c_stream__", "to_batches", "collect_schema"}:
        return ArrowSource(table)
    if isinstance(table, str | os.PathLike) or {"fs", "path"} <= offers:
        from shiftguard._sources.places import open_place

        return open_place(table)
    raise InputError(
        f"A {type(table).__name__} is not a table. Give a pandas, Polars, Arrow or Spark frame, a "
        "NumPy array, a path or URL, or shiftguard.Table(database, table=...) for SQL."
    )


def names_database(text: str) -> bool:
    scheme = re.match(r"([\w+]+)://", text)
    if scheme is None or scheme[1] == "iceberg":
        return False
    import fsspec

    return scheme[1] not in {*fsspec.available_protocols(), *fsspec.registry}
