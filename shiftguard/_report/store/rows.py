"""Per-row results as Parquet: the key column or the row's position, then the results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shiftguard._sources.spark import backticked, no_rows, on_executors

POSITION = "row"
_KEY_METADATA = b"shiftguard"
_GROUP_ROWS = 1 << 19


def write_columns(file: IO[bytes], columns: Mapping[str, Any], keys: Any) -> None:
    """Write {name: a Series, or a Spark frame that holds it}, never copying any whole."""
    key, label = key_names(columns, keys)
    if is_on_spark(columns):
        groups = _spark_groups(spark_results(columns, key, label))
    else:
        groups = _pandas_groups(columns, keys, label)
    writer, start = None, 0
    for group in groups:
        if key is None:
            group = group.add_column(0, POSITION, [np.arange(start, start + len(group))])
            start += len(group)
        if writer is None:
            described = {**(group.schema.metadata or {}), _KEY_METADATA: json.dumps({"key": key})}
            writer = pq.ParquetWriter(
                file,
                group.schema.with_metadata(described),
                use_dictionary=False,
                column_encoding={POSITION: "DELTA_BINARY_PACKED"} if key is None else None,
            )
        try:
            writer.write_table(group.cast(writer.schema))
        except BaseException:
            writer.is_open = False  # Else its finalizer writes a footer to the failed file.
            raise
    assert writer is not None
    writer.close()


def read_columns(data: bytes) -> tuple[dict[str, pd.Series], pd.Series | None]:
    """The results by name and their keys, on the index that they were saved with."""
    file = pq.ParquetFile(pa.BufferReader(data))
    key = json.loads(file.schema_arrow.metadata[_KEY_METADATA])["key"]
    columns = dict(file.read(use_pandas_metadata=True).to_pandas().items())
    first = columns.pop(next(iter(columns)))
    return columns, None if key is None else first.rename(key)


def key_names(columns: Mapping[str, Any], keys: Any) -> tuple[str | None, str]:
    """The key's own name, and that of the first column as it is stored."""
    if keys is None:
        return None, POSITION
    key = str(keys.name if isinstance(keys, pd.Series) else keys.columns[0])
    return key, "key" if key in columns else key


def is_on_spark(columns: Mapping[str, Any]) -> bool:
    return any(hasattr(type(values), "mapInArrow") for values in columns.values())


def spark_results(columns: Mapping[str, Any], key: str | None, label: str) -> Any:
    """A Spark frame of just the key, if there is one, and the results."""
    names = {name: name for name in columns}
    names = names if key is None else {label: key, **names}
    return next(iter(columns.values())).select(*map(backticked, names.values())).toDF(*names)


def _pandas_groups(columns: Mapping[str, pd.Series], keys: Any, label: str) -> Iterator[pa.Table]:
    arrays = {} if keys is None else {label: _storable(keys).array}
    frame = pd.DataFrame(arrays | {n: values.array for n, values in columns.items()}, copy=False)
    index = next(iter(columns.values())).index
    if not isinstance(index, pd.RangeIndex):
        levels = [_storable(index.get_level_values(level)) for level in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    frame.index = index.set_names([None if each is None else str(each) for each in index.names])
    if keys is None and POSITION in frame.index.names:
        # With the name taken by a column, Arrow stores the index under one of its own.
        frame.insert(0, POSITION, False)
        table = pa.Table.from_pandas(frame, nthreads=1).drop_columns(POSITION)
    else:
        table = pa.Table.from_pandas(frame, nthreads=1)
    for start in range(0, max(len(table), 1), _GROUP_ROWS):
        yield table.slice(start, _GROUP_ROWS)


def _storable(labels: Any) -> Any:
    """Labels of several types, which no Parquet column can hold, become text."""
    mixed = labels.dtype == object and pd.api.types.infer_dtype(labels) in (
        "mixed",
        "mixed-integer",
    )
    return labels.map(str, na_action="ignore") if mixed else labels


def _spark_groups(frame: Any) -> Iterator[pa.Table]:
    """Stream through the driver, which may reach storage that the executors cannot."""
    yield no_rows(frame)
    yield from on_executors(frame, lambda batch: pa.table(batch), is_large=True)
