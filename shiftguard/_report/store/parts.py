"""Per-row results that Spark's executors write themselves, so that none passes the driver.

Each save writes into a new subfolder, which a small file among the report's own then lists. The
earlier subfolder is removed only after that, so a failed save leaves the earlier report whole.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import Folder, Location, filesystem, is_local, join, shown

if TYPE_CHECKING:
    import pandas as pd

LISTING = "parts.json"

_SUBFOLDER = re.compile(r"parts-[0-9a-f]{32}/\w+")


@contextmanager
def new_subfolder(folder: Folder) -> Iterator[str]:
    """A name for one save's parts. Afterwards, those that no report needs are removed."""
    own = f"parts-{uuid.uuid4().hex}"
    earlier = listed_subfolders(folder)
    try:
        yield own
    finally:
        with suppress(Exception):
            remove_subfolders(folder, {own, *earlier} - listed_subfolders(folder))


def write_parts(location: Location, below: str, columns: Mapping[str, Any], keys: Any) -> Any:
    """Have the executors write these results below a folder. Gives their entry in the listing."""
    import pyarrow.parquet as pq

    from shiftguard._report.store.rows import key_names, spark_results

    key, label = key_names(columns, keys)
    if key is None:
        raise InputError("Parts keep no row order. Compare with key=, or save without parts=.")
    parts = Folder(*filesystem(join(location, below)))
    # Spark would take a bare path for one on the cluster's own file system.
    url = f"file://{parts.root}" if is_local(parts.system) else str(join(location, below))
    spark_results(columns, key, label).write.parquet(url)
    sizes, rows = _sizes(parts), 0
    for name in sizes:
        with parts.system.open(parts.path(name), "rb", cache_type="none") as file:
            rows += pq.read_metadata(file).num_rows
    if not rows or rows != keys.count():
        raise SourceError(
            f"Not all the parts that Spark wrote are in {shown(location)}. Save to storage that "
            "the driver and the executors share."
        )
    return {"folder": below, "key": key, "sizes": sizes}


def read_parts(folder: Folder, entry: Any) -> tuple[dict[str, pd.Series], pd.Series]:
    """The results by name and their keys, all in memory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    parts = Folder(folder.system, folder.path(entry["folder"]))
    if not _SUBFOLDER.fullmatch(entry["folder"]) or _sizes(parts) != entry["sizes"]:
        raise SourceError(
            f"The parts in {shown(parts.root)} are not those that were saved. Run the comparison "
            "again, or load with rows=False."
        )
    tables = [pq.ParquetFile(pa.BufferReader(parts.read(name))).read() for name in entry["sizes"]]
    columns = dict(pa.concat_tables(tables).to_pandas().items())
    keys = columns.pop(next(iter(columns)))
    return columns, keys.rename(entry["key"])


def listed_subfolders(folder: Folder) -> set[str]:
    """Those that the folder's report needs, or that a report which was set aside does."""
    found = set()
    for name in folder.copies(LISTING):
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            paths = (entry["folder"] for entry in json.loads(folder.read(name)).values())
            found |= {path.partition("/")[0] for path in paths if _SUBFOLDER.fullmatch(path)}
    return found


def remove_subfolders(folder: Folder, names: set[str]) -> None:
    system = folder.system
    for name in names.intersection(folder.names()):
        # `rm` would read brackets in the root's name as a pattern.
        found = system.find(folder.path(name), withdirs=True, detail=True)
        for path, info in sorted(found.items(), reverse=True):
            if info["type"] != "directory":
                system.rm_file(path)
            elif not system.async_impl:
                system.rmdir(path)


def _sizes(parts: Folder) -> dict[str, int]:
    parts.system.invalidate_cache()
    found = sorted(parts.system.find(parts.root, detail=True).items())
    return {p.rpartition("/")[2]: info["size"] for p, info in found if p.endswith(".parquet")}
