"""Per-row results that Spark's executors write themselves, so that none passes the driver.

Each save writes into a new subfolder, which a small file among the report's own then lists. The
earlier subfolder is removed only after that, so a failed save leaves the earlier report whole.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from shiftguard._core import files
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import Location, join, shown

if TYPE_CHECKING:
    import pandas as pd

LISTING = "parts.json"

_SUBFOLDER = re.compile(r"parts-[0-9a-f]{32}/\w+")


class Parts:
    """Spans one save. Where `wanted` is False, it only clears away an earlier save's parts."""

    def __init__(self, folder: Location, *, wanted: bool) -> None:
        self._folder, self._wanted = folder, wanted
        self._system, root = files.filesystem(folder)
        self._root, self._own = root.rstrip("/"), f"parts-{uuid.uuid4().hex}"
        #: {the single file that the parts stand for: where and what they are}
        self.listing: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self._earlier = _listed_folders(self._system, self._root)
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if self._wanted or self._earlier:
            with suppress(Exception):
                kept = _listed_folders(self._system, self._root)
                _remove(self._system, self._root, (self._earlier | {self._own}) - kept)

    def write(self, name: str, columns: Mapping[str, Any], keys: Any) -> bool:
        """Have the executors write these results. False if they are to go in a single file."""
        from shiftguard._report.store.rows import is_on_spark, key_names, spark_results

        columns = {column: values for column, values in columns.items() if values is not None}
        if not (self._wanted and is_on_spark(columns)):
            return False
        key, label = key_names(columns, keys)
        if key is None:
            raise InputError("Parts keep no row order. Compare with key=, or save without parts=.")
        below = f"{self._own}/{name.removesuffix('.parquet')}"
        path = f"{self._root}/{below}"
        # Spark would take a bare path for one on the cluster's own file system.
        url = f"file://{path}" if files.is_local(self._system) else str(join(self._folder, below))
        spark_results(columns, key, label).write.parquet(url)
        sizes = _sizes(self._system, path)
        rows = sum(_row_count(self._system, f"{path}/{part}") for part in sizes)
        if not rows or rows != keys.count():
            raise SourceError(
                f"Not all the parts that Spark wrote are in {shown(self._folder)}. Save to "
                "storage that the driver and the executors share."
            )
        self.listing[name] = {"folder": below, "key": key, "sizes": sizes}
        return True

    def location(self, name: str) -> str:
        return shown(join(self._folder, self.listing[name]["folder"]))


def read_parts(system: Any, root: str, entry: Any) -> tuple[dict[str, pd.Series], pd.Series]:
    """The results by name and their keys, all in memory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = f"{root}/{entry['folder']}"
    if not _SUBFOLDER.fullmatch(entry["folder"]) or _sizes(system, path) != entry["sizes"]:
        raise SourceError(
            f"The parts in {shown(path)} are not those that were saved. Run the comparison "
            "again, or load with rows=False."
        )
    stored = (pa.BufferReader(system.cat_file(f"{path}/{part}")) for part in entry["sizes"])
    tables = [pq.ParquetFile(data).read() for data in stored]
    columns = dict(pa.concat_tables(tables).to_pandas().items())
    keys = columns.pop(next(iter(columns)))
    return columns, keys.rename(entry["key"])


def remove_parts(system: Any, root: str) -> None:
    _remove(system, root, _listed_folders(system, root))


def _listed_folders(system: Any, root: str) -> set[str]:
    """Those that the folder's report needs, or that a report which was set aside does."""
    found = set()
    for path in files.copies(system, root, LISTING):
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            folders = (entry["folder"] for entry in json.loads(system.cat_file(path)).values())
            found |= {each.partition("/")[0] for each in folders if _SUBFOLDER.fullmatch(each)}
    return found


def _remove(system: Any, root: str, folders: set[str]) -> None:
    for folder in folders.intersection(files.names_in(system, root)):
        # `rm` would read brackets in the root's name as a pattern.
        found = system.find(f"{root}/{folder}", withdirs=True, detail=True)
        for path, info in sorted(found.items(), reverse=True):
            if info["type"] != "directory":
                system.rm_file(path)
            elif not system.async_impl:
                system.rmdir(path)


def _sizes(system: Any, path: str) -> dict[str, int]:
    system.invalidate_cache()
    found = sorted(system.find(path, detail=True).items())
    return {p.rpartition("/")[2]: info["size"] for p, info in found if p.endswith(".parquet")}


def _row_count(system: Any, path: str) -> int:
    import pyarrow.parquet as pq

    with system.open(path, "rb", cache_type="none") as file:
        return int(pq.read_metadata(file).num_rows)
