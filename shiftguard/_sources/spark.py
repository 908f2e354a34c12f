"""Spark frames, and running a function on their executors.

The executors are assumed to have shiftguard installed. A type that Arrow cannot carry is recast on
the way in, and restored in the results.
"""

from __future__ import annotations

import copy
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa

from shiftguard._core.errors import InputError
from shiftguard._core.sql import Dialect
from shiftguard._sources.base import Chunks, Source, check_names, numbered, to_frame
from shiftguard._sources.frames import ArrowSource
from shiftguard._sources.ranges import Storage, TimeRange

T = TypeVar("T")
Batches = Iterator[pa.RecordBatch]

#: Arrow carries intervals of days and seconds, but not those that count months.
_MONTHS = re.compile(r"(^|[<:,])interval( year| month|[>,]|$)")
#: Arrow carries a variant as its raw bytes, so it is read as JSON.
_VARIANT = re.compile(r"(^|[<:,])variant([>,]|$)")
_STORAGES: dict[str, Storage] = {"date": "date", "timestamp": "zoned", "timestamp_ntz": "naive"}


def backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _quoted_text(text: str) -> str:
    """As Spark's `Literal.sql`, which PySpark offers only from version 4.

    Spark also fills in ${...} before it parses a query, even inside quotes.
    """
    return "'" + re.sub(r"[\\']|(?<=\$)\{", r"\\\g<0>", text) + "'"


class SparkSource(Source):
    name = "the Spark frame"
    dialect = Dialect("spark", backticked, _quoted_text)

    def __init__(self, frame: Any) -> None:
        if frame.isStreaming:
            raise InputError("A streaming Spark frame has no end. Compare inside foreachBatch.")
        check_names(frame.columns, self.name)
        #: {column: its own type}, for those that `frame` holds in another.
        self.recast: dict[str, Any] = {}
        for column in frame.schema:
            values = frame[backticked(column.name)]
            kind = type(column.dataType).__name__
            if kind == "VectorUDT":
                from pyspark.ml.functions import vector_to_array

                frame = frame.withColumn(column.name, vector_to_array(values))
            elif kind == "YearMonthIntervalType":
                frame = frame.withColumn(column.name, values.cast("long"))
                self.recast[column.name] = column.dataType
            elif _VARIANT.search(column.dataType.simpleString()):
                from pyspark.sql.functions import to_json

                frame = frame.withColumn(column.name, to_json(values))
                self.recast[column.name] = column.dataType
            elif _MONTHS.search(column.dataType.simpleString()):
                frame = frame.withColumn(column.name, values.cast("string"))
        self.frame = frame

    def restored(self, frame: Any) -> Any:
        """A frame made from this one, with the recast columns in their own types again."""
        from pyspark.sql.functions import from_json

        for name, kind in self.recast.items():
            values = frame[backticked(name)]
            is_json = _VARIANT.search(kind.simpleString())
            frame = frame.withColumn(
                name, from_json(values, kind) if is_json else values.cast(kind)
            )
        return frame

    def chunks(self) -> Chunks:
        """Every row, through the driver a partition at a time. A comparison never asks."""
        yield to_frame(no_rows(self.frame))
        yield from numbered(on_executors(self.frame, to_frame, is_large=True))

    def narrowed(self, span: TimeRange) -> SparkSource:
        from pyspark.sql.functions import lit

        name = span.column_among(self.frame.columns, self.name)
        kind = self.frame.schema[name].dataType
        storage = _STORAGES.get(kind.typeName())
        if storage is None:
            return self
        frame = self.frame
        for test, bound in span.limits(storage).items():
            # Given as text, a time is not moved into the zone of Python's process.
            frame = frame.where(test(frame[backticked(name)], lit(bound.isoformat()).cast(kind)))
        return self.holding(frame)

    def newest(self, span: TimeRange, rows: int) -> Source:
        source = self.narrowed(span)
        if source is self:
            return self
        times = source.frame[backticked(span.column_among(self.frame.columns, self.name))]
        newest = source.frame.select(times).where(times.isNotNull()).orderBy(times.desc())
        return ArrowSource(collected(newest.limit(rows)))

    def count_nulls(self, column: str) -> int:
        name = TimeRange(column).column_among(self.frame.columns, self.name)
        return int(self.frame.where(self.frame[backticked(name)].isNull()).count())

    def holding(self, frame: Any) -> SparkSource:
        """The same source, for a frame that was made from its own."""
        source = copy.copy(self)
        source.frame = frame
        return source


def no_rows(frame: Any) -> pa.Table:
    from pyspark.sql.pandas.types import to_arrow_schema

    if hasattr(type(frame), "toArrow"):  # From Spark 4, whose `to_arrow_schema` keeps changing.
        return frame.limit(0).toArrow()
    return to_arrow_schema(frame.schema).empty_table()


def collected(frame: Any) -> pa.Table:
    """A small frame's rows, on the driver. Spark 3.5 has no `toArrow`."""
    batches = list(on_executors(frame, lambda batch: batch))
    return pa.Table.from_batches(batches) if batches else no_rows(frame)


def on_executors(
    frame: Any,
    function: Callable[[pa.RecordBatch], T],
    *,
    is_large: bool = False,
    combine: Callable[[Iterator[T]], T] | None = None,
) -> Iterator[T]:
    """The function's result for each batch of rows. Large ones come a partition at a time.

    With `combine`, each partition sends one result for all its batches. Results travel pickled,
    as Spark's own closures do.
    """

    def packed(batches: Batches) -> Batches:
        results = map(function, batches)
        for result in [combine(results)] if combine else results:
            yield pa.record_batch({"result": [pickle.dumps(result)]})

    results = map_batches(frame, packed, "result binary")
    rows = results.toLocalIterator() if is_large else results.collect()
    return (pickle.loads(row[0]) for row in rows)


def map_batches(frame: Any, function: Callable[[Batches], Batches], schema: Any) -> Any:
    """`mapInArrow`, which by itself takes a dot in a name for a field of a struct."""
    names = frame.columns
    plain = frame.toDF(*(f"c{position}" for position in range(len(names))))
    return plain.mapInArrow(lambda bs: function(b.rename_columns(names) for b in bs), schema)
