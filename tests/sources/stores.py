"""One frame, held in each kind of source."""

import json
import sqlite3
from contextlib import closing

import polars as pl
import pyarrow as pa
import pyarrow.dataset
import sqlalchemy
from sqlalchemy.dialects import postgresql

import shiftguard as sg
from shiftguard._core.files import atomic_writer
from shiftguard._table.reading.frames import read_frame, write_parquet
from shiftguard._table.reading.time_range import timed_range


def write_frame(frame, location):
    with atomic_writer(location) as file:
        write_parquet(frame, file)


def in_range(*arguments, **options):
    return timed_range(*arguments, **options)[0]


def read_range(*arguments, **options):
    source, times_of = timed_range(*arguments, **options)
    with source:
        rows = source.frame if hasattr(source, "require_unicode") else read_frame(source)
    return rows, times_of(rows)


def vectors_as_text(frame):
    if "vector" not in frame:
        return frame
    return frame.assign(vector=[json.dumps(cell.tolist()) for cell in frame.vector])


def in_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        vectors_as_text(frame).to_sql("batch", connection)
    return f"sqlite:///{path}#batch"


def in_postgres(frame, name, url):
    types = {}
    if "vector" in frame:
        frame = frame.assign(vector=[cell.tolist() for cell in frame.vector])
        types = {"vector": postgresql.ARRAY(postgresql.REAL)}
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.pool.NullPool)
    frame.to_sql(name, engine, index=False, if_exists="replace", dtype=types)
    return sg.Table(url, table=name)


def stored(frame, kind, path, server):
    """`server` gives the value of a fixture of `tests.services` by its name."""
    file = f"{path}.{kind}"
    match kind:
        case "polars":
            return pl.from_pandas(frame)
        case "lazy polars":
            return pl.from_pandas(frame).lazy()
        case "arrow":
            return pa.table(frame)
        case "arrow stream":
            return pa.table(frame).to_reader(100)
        case "arrow dataset":
            return pyarrow.dataset.dataset(pa.table(frame).to_batches(100))
        case "sqlite":
            return in_sqlite(frame, file)
        case "postgres":
            return in_postgres(frame, path.name, server("postgres_url"))
        case "s3":
            file = f"{server('s3_bucket')}/{path.parent.name}/{path.name}"
            write_frame(frame.iloc[:100], f"{file}/a.parquet")
            write_frame(frame.iloc[100:], f"{file}/b.parquet")
        case "parquet":
            frame.to_parquet(file, row_group_size=250)
        case "partitions":
            few = [name for name in frame if name != "vector" and frame[name].nunique() <= 3]
            frame.to_parquet(file, partition_cols=few, index=False)
        case "glob":
            for half in (0, 1):
                vectors_as_text(frame).iloc[half::2].to_csv(f"{path}-{half}.csv")
            return f"{path}-*.csv"
        case "csv" | "tsv.gz":
            vectors_as_text(frame).to_csv(file, sep="," if kind == "csv" else "\t", index=False)
        case "jsonl":
            frame.to_json(file, orient="records", lines=True, date_format="iso")
        case "xlsx":
            vectors_as_text(frame).to_excel(file, index=False)
    return file


KINDS = [
    *("polars", "lazy polars", "arrow", "arrow stream", "arrow dataset", "parquet", "partitions"),
    *("glob", "csv", "tsv.gz", "jsonl", "xlsx", "sqlite", "postgres", "s3"),
]


def by_key(report):
    return report.weights.sample_weight.set_axis(report.reference_keys).sort_index()
