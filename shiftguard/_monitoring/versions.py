"""The folder beside a reference file that keeps its earlier versions, and why each was replaced."""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass, fields
from typing import Any

from shiftguard._core import files
from shiftguard._core.files import Location, join

FORMAT_VERSION = 1

_RECORD = re.compile(r"\d{4}-\d\d-\d\dT\d{6}-(?P<version>.+)\.json")


@dataclass(frozen=True)
class Promotion:
    """What `promote` did. Printed, it says so in a sentence."""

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
        join(versions, f"{_as_name(promotion.time)}-{version}.json"),
        {"format_version": FORMAT_VERSION, "promoted": version, **asdict(promotion)},
    )


def latest_promotion(reference: Location, version: str = "", since: str = "") -> Promotion | None:
    """Of any version or just this one, and not before `since`, a time in ISO 8601 and UTC."""
    versions = versions_folder(reference)
    with files.reaching(versions, "read"):
        names = files.names_in(*files.filesystem(versions))
    records = [x for x in map(_RECORD.fullmatch, names) if x and version in ("", x["version"])]
    latest = max((each[0] for each in records), default="")
    if not latest or latest < _as_name(since):
        return None
    content = files.read_json(join(versions, latest))
    content["lost_columns"] = tuple(content["lost_columns"])
    return Promotion(**{each.name: content[each.name] for each in fields(Promotion)})


def _as_name(time: str) -> str:
    return time[:19].replace(":", "")
