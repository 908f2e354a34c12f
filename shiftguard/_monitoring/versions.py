"""The folder beside a reference file that keeps its earlier versions, and why each was replaced."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any

from shiftguard._core import files
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import Location, join

FORMAT_VERSION = 1

_RECORD = re.compile(r"(?P<time>\d{4}-\d\d-\d\dT\d{6})-(?P<version>.+)\.json")


@dataclass(frozen=True)
class Promotion:
    reference: str
    #: Where the replaced reference is kept. None if there was none.
    previous: str | None
    rows: int
    reason: str
    #: None where the person is unknown.
    by: str | None
    time: str
    #: Columns that the old reference had and the new one lacks, such as the label.
    lost_columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        kept = (
            f" The old one is kept at {self.previous}."
            if self.previous
            else " No file was replaced."
        )
        lost = f" It no longer has: {', '.join(self.lost_columns)}." if self.lost_columns else ""
        return f"{self.reference} now holds the promoted batch, {self.rows:,} rows.{lost}{kept}"


def versions_folder(reference: Location) -> Location:
    # Not ".versions": SeaweedFS keeps that ending for itself, and hides such folders.
    if hasattr(reference, "with_name"):
        path: Any = reference
        return path.with_name(f"_{path.name}-versions")
    folder, slash, name = os.fspath(reference).rpartition("/")
    return f"{folder}{slash}_{name}-versions"


def write_promotion(versions: Location, version: str, promotion: Promotion) -> None:
    files.write_json(
        join(versions, f"{promotion.time[:19].replace(':', '')}-{version}.json"),
        {"format_version": FORMAT_VERSION, "promoted": version, **asdict(promotion)},
    )


def promotion_of(versions: Location, version: str) -> Promotion | None:
    """The latest promotion of this version."""
    return _latest(versions, [each for each in _records(versions) if each["version"] == version])


def promotion_since(reference: Location, time: datetime) -> Promotion | None:
    """The reference's latest promotion, if that came after a time in UTC and can be read."""
    versions, since = versions_folder(reference), f"{time:%Y-%m-%dT%H%M%S}"
    with suppress(ShiftguardError, KeyError, TypeError):
        return _latest(versions, [each for each in _records(versions) if each["time"] >= since])
    return None


def _records(versions: Location) -> list[re.Match[str]]:
    with files.reaching(versions, "read"):
        names = files.names_in(*files.filesystem(versions))
    return [found for name in names if (found := _RECORD.fullmatch(name))]


def _latest(versions: Location, records: list[re.Match[str]]) -> Promotion | None:
    if not records:
        return None
    content = files.read_json(join(versions, max(record[0] for record in records)))
    content["lost_columns"] = tuple(content["lost_columns"])
    return Promotion(**{each.name: content[each.name] for each in fields(Promotion)})
