"""Make an accepted batch the new reference, keeping the old one and the reason.

Both versions go into a folder beside the reference, named by their checksums, before the
reference is replaced in one step. So a kill, a retry or a second promotion loses nothing.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import IO, Any

from shiftguard._core import files
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.phrases import counted, listed
from shiftguard._gate.recording import record_event
from shiftguard._monitoring.versions import (
    Promotion,
    latest_promotion,
    versions_folder,
    write_promotion,
)
from shiftguard._report.signing import signed
from shiftguard._sources.names import folded
from shiftguard._sources.opening import open_source
from shiftguard._table.reading.frames import read_frame, write_parquet

_PARQUET = (".parquet", ".pq")
#: A rarely filled column can be empty in a small batch. Below this chance, it is not an accident.
_CHANCE_OF_EMPTY = 0.001
#: Writes a table's file.
Write = Callable[[IO[bytes]], None]


def promote(
    batch: Any,
    reference: Location,
    *,
    reason: str,
    by: str | None = None,
    force: bool = False,
    history: Location | None = None,
    run_id: str | None = None,
) -> Promotion:
    """Replace the `reference` file with `batch`. To undo it, promote the kept file.

    `batch` is any table if the reference is a Parquet file, and else a file of the same type.
    A batch that no later comparison could use is refused, unless `force` is set: one with too
    few rows, or with no value in a column that the reference fills.

    With `history`, the promotion is recorded there too, as an event of the run `run_id` if given.

    Examples:
        >>> import tempfile, pandas as pd, shiftguard as sg
        >>> batch = pd.DataFrame({"x": range(100)})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     sg.promote(batch, f"{folder}/reference.parquet", reason="A new shop.").rows
        100
    """
    reason, by, time = signed(reason, by)
    if run_id is not None and history is None:
        raise InputError(f"run_id={run_id!r} names a run of a history. Give history= too.")
    write, rows, lost = _plan(batch, reference, force=force)
    versions, suffix = versions_folder(reference), _suffix(reference)
    new = _keep(write, versions, suffix)
    old = None
    if files.exists(reference):
        old = _keep(partial(files.copy, reference), versions, suffix)
    previous = None if old in (None, new) else shown(join(versions, str(old)))
    promotion = Promotion(shown(reference), previous, rows, reason, by, time, lost)
    if old == new:  # A retry reports the first promotion again.
        promotion = latest_promotion(reference, new) or promotion
    else:
        write_promotion(versions, new, promotion)
        with files.atomic_writer(reference) as file:
            files.copy(join(versions, new), file)
    if history is not None:
        record_event(history, "promoted", run_id=run_id, by=by, reason=reason)
    return promotion


def preview_promotion(batch: Any, reference: Location) -> tuple[str, ...]:
    """The columns that `promote` would drop from the reference. Raises what it would raise."""
    return _plan(batch, reference, force=False)[2]


def last_promotion(reference: Any) -> dict[str, Any] | None:
    """The `reason`, `by` and `time` of the promotion that made this table what it is, if any."""
    if not _is_location(reference) or str(reference).startswith(("http://", "https://")):
        return None
    # This only adds a note to a timeline, so a folder that cannot be read must not fail a check.
    with suppress(ShiftguardError, KeyError), files.reaching(reference, "read"):
        if files.exists(versions_folder(reference)):
            current = files.checksum(*files.filesystem(reference))[:16] + _suffix(reference)
            if done := latest_promotion(reference, current):
                return {"reason": done.reason, "by": done.by, "time": done.time}
    return None


def _plan(batch: Any, reference: Location, *, force: bool) -> tuple[Write, int, tuple[str, ...]]:
    """How the new reference is written, its rows, and the old one's columns that it lacks."""
    system, path = files.filesystem(reference)
    with files.reaching(reference, "reach"):
        if "*" in path or system.isdir(path):
            raise InputError(f"{shown(reference)} is a folder or a pattern. Give a single file.")
    if _is_file_of_type(batch, _suffix(reference)):
        (rows, new) = _survey(open_source(batch).chunks())
        write = partial(files.copy, batch)
    elif _suffix(reference).endswith(_PARQUET):
        frame = read_frame(batch)
        (rows, new) = _survey([frame])
        write = partial(write_parquet, frame)
    else:
        raise InputError(
            f"{shown(reference)} can be replaced only by a file of the same type. "
            "To promote any table, keep the reference as a .parquet file."
        )
    if not rows:
        raise InputError("The batch has no rows, so it cannot be the reference.")
    old: dict[str, float] = {}
    if files.exists(reference):
        with suppress(InputError):  # A damaged reference is a good reason to replace it.
            old = _survey(open_source(reference).chunks())[1]
    fault = None if force else _unusable(rows, new, old)
    if fault:
        raise InputError(
            f"The batch {fault}, so no later comparison could use it as the reference. "
            "To promote it anyway, pass force=True or --force."
        )
    kept = set(map(folded, new))
    return write, rows, tuple(name for name in old if folded(name) not in kept)


def _suffix(file: Location) -> str:
    """The ending that says how the file is read, with that of its compression."""
    from fsspec.utils import infer_compression

    name = str(file).rpartition("/")[2]
    parts = name.lower().split(".")[1:]
    return "".join(f".{part}" for part in parts[-2 if infer_compression(name) else -1 :])


def _is_location(table: Any) -> bool:
    """Whether it names a path or a URL, as a frame and a table in a database do not."""
    is_named = isinstance(table, str | os.PathLike) or hasattr(type(table), "joinpath")
    return is_named and "#" not in str(table)


def _is_file_of_type(batch: Any, suffix: str) -> bool:
    if not _is_location(batch) or _suffix(batch) != suffix:
        return False
    system, path = files.filesystem(batch)
    with files.reaching(batch, "read"):
        return bool(system.isfile(path))


def _survey(chunks: Iterable[Any]) -> tuple[int, dict[str, float]]:
    """A table's rows, and the share of them in which each column has a value."""
    filled: Counter[str] = Counter()
    rows = 0
    for chunk in chunks:
        rows += len(chunk)
        filled.update(chunk.count().to_dict())
    return rows, {str(name): count / max(rows, 1) for name, count in filled.items()}


def _unusable(rows: int, new: dict[str, float], old: dict[str, float]) -> str | None:
    usable = {folded(name) for name in new if new[name]}
    if rows < LEAST_ROWS:
        return f"has only {counted(rows, 'row')}, where a comparison needs {LEAST_ROWS}"
    if not usable:
        return "has no value in any column"
    if old and usable.isdisjoint(map(folded, old)):
        return f"has values in none of the reference's columns ({listed(old)})"
    empty = set(map(folded, new)) - usable
    emptied = [x for x in old if folded(x) in empty and (1 - old[x]) ** rows < _CHANCE_OF_EMPTY]
    return f"has no value in {listed(emptied)}, which the reference fills" if emptied else None


def _keep(write: Write, versions: Location, suffix: str) -> str:
    """Write a file among the versions, and return its name there."""
    system, folder = files.filesystem(versions)
    with files.reaching(versions, "write to"), files.Drafts(system, folder) as drafts:
        with drafts.open("version") as file:
            write(file)
        name = drafts.checksum("version")[:16] + suffix
        drafts.publish("version", name)
    return name
