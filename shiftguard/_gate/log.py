"""How a gate's history is stored: one file for each event, written once and never changed.

A file's name holds its run, its kind, its place in the order and a checksum of its content. So
writers need no lock, one listing shows which runs are eventful, and damage is always noticed.

A file is JSON. Its first line describes the event, and the long report follows on the second.
"""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from shiftguard._core import files
from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, join, shown
from shiftguard._gate import migration
from shiftguard._gate.findings import Finding
from shiftguard._gate.memory import Memory
from shiftguard._report.report import Report
from shiftguard._report.store.encoding import plain, require_version

FORMAT_VERSION = 3

Kind = Literal["verdict", "error", "waiting", "rejected", "timed_out", "allowed", "promoted"]
OldRows = Literal["keep", "drop"]
#: The kinds that begin a try of a run, and those by which a person answers one.
TRIES, DECISIONS = ("verdict", "error"), ("allowed", "rejected")

_EVENT = re.compile(
    r"event-(\d{8}T\d{6}Z)--.*-([0-9a-f]{16})--(\d+)\.([a-z_]+)(?:\.([a-z]+)(?:-[0-9a-f]{4})?)?"
    r"\.[0-9a-f]{8}\.json"
)
_RUN_RECORD = re.compile(r"run-(?:(\d{8}T\d{6}Z)--)?.*-([0-9a-f]{16})\.json")
#: The first release left the time out of the name. It stands within a record's first bytes.
_TIME_IN_HEAD = re.compile(rb'\n "time": "([-+:.TZ0-9]+)"')
_HEAD_BYTES = 1_024


class Listed(NamedTuple):
    """What a file's name says of its event."""

    name: str
    #: The run's time, to the second, as in 20250301T060000Z. Empty if it cannot be told.
    stamp: str
    #: A digest of the run's id.
    run_key: str
    #: One more than the highest that its writer saw. 0 in a record of the first format.
    sequence: int
    kind: str
    flag: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Event:
    kind: Kind
    #: None where it belongs to no run, such as an error before the period was known.
    run_id: str | None
    #: The run's place on the timeline.
    time: datetime
    #: When the event happened.
    recorded: datetime = field(default_factory=lambda: as_utc(None))
    by: str | None = None
    #: The person's reason, the error's message, or a verdict's cause in a line.
    reason: str = ""
    #: `reason`, for pages that may quote nothing from the data.
    reason_without_values: str | None = None
    #: A web page for it, such as the task's log or the form of a waiting approval.
    link: str | None = None
    #: The writer's own facts, as JSON values.
    details: Mapping[str, Any] = field(default_factory=dict)
    #: The gate's name, and in Airflow its DAG and task.
    about: Mapping[str, str] = field(default_factory=dict)
    #: What a try found, or what a question or an answer showed. None where that was not recorded.
    findings: tuple[Finding, ...] | None = None
    #: In a gate on one table, the period of a verdict, or of an answer that names one.
    period: int | None = None

    #: Whether an `allowed` makes its findings normal from now on, and what becomes of older rows.
    lasting: bool = False
    old_rows: OldRows | None = None

    action: str | None = None
    #: "stopped", "quarantine" or "notice", or "revised" if it changed how other periods stand.
    flag: str | None = None
    memory: Memory | None = None
    #: The way from the history to the saved report's folder, or its URL in another store.
    saved_in: str | None = None
    #: The way from the history to the reference, if that is a file in the same store.
    reference: str | None = None

    #: The rest is set by reading or appending.
    history: Any = ""
    name: str = ""
    stored: bytes = field(default=b"", repr=False)

    @property
    def state(self) -> str:
        """A verdict's action, or else its kind in words."""
        return self.action or self.kind.replace("_", " ")

    @property
    def is_dated(self) -> bool:
        """False for a verdict of the first format, which did not note when it was recorded."""
        return not self.name.startswith("run-")

    def why(self, *, values: bool) -> str:
        return self.reason if values else self.reason_without_values or ""

    @cached_property
    def report(self) -> Report:
        """A verdict's report: every column's measures, but no plots, rows or texts."""
        try:
            return Report.from_dict(json.loads(self.stored)["report"])
        except InputError as error:
            raise InputError(
                f"Cannot read {shown(join(self.history, self.name))}. {error}"
            ) from None

    @cached_property
    def folder(self) -> Location | None:
        """Where a verdict's whole report was saved. A later try may have been saved over it."""
        return None if self.saved_in is None else files.follow(self.history, self.saved_in)


_NOT_IN_HEAD = ("history", "name", "stored")
_HEAD = tuple(name for name in Event.__dataclass_fields__ if name not in _NOT_IN_HEAD)


def append(history: Location, event: Event, report: Report | None = None) -> Event:
    """Write the event after all that the history holds now, and return it as stored."""
    sequence = 1 + max((each.sequence for each in list_events(history)), default=0)
    head = plain({name: getattr(event, name) for name in _HEAD})
    first = json.dumps({"format_version": FORMAT_VERSION, **head}, allow_nan=False)
    second = json.dumps(None if report is None else report.to_dict(full=True), allow_nan=False)
    stored = f'{first.removesuffix("}")},\n"report": {second}}}\n'.encode()

    label = re.sub(r"[^A-Za-z0-9_.]+", "-", event.run_id or "")[:80]
    flag = f".{event.flag}" if event.flag else ""
    name = (
        f"event-{stamp(event.time)}--{label}-{run_key(event.run_id)}"
        f"--{sequence:06}.{event.kind}{flag}.{_checksum(stored)}.json"
    )
    files.write_bytes(join(history, name), stored)
    return replace(event, history=history, name=name, stored=stored)


def list_events(history: Location, names: Iterable[str] | None = None) -> list[Listed]:
    """The history's events in their order, from the folder's `names`. Other files are ignored."""
    with files.reaching(history, "read the history in"):
        if names is None:
            names = files.names_in(*files.filesystem(history))
        listed = _dated(history, list(filter(None, map(parse_name, names))))
    # Writers that saw the same history take the same number. An answer then comes first, since
    # it cannot be meant for a try that its writer did not see.
    return sorted(listed, key=lambda each: (each.sequence, each.kind in TRIES, each.stamp, each))


def read_events(
    history: Location, listed: Sequence[Listed] | None = None
) -> tuple[list[Event], dict[str, str]]:
    """The events in their order, by default all, and {name: what is wrong} for the damaged ones.

    No report is decoded until an event is asked for it.
    """
    names = [each.name for each in (list_events(history) if listed is None else listed)]
    events, damage = [], {}
    for name, stored in zip(names, files.read_many(history, names), strict=True):
        location = join(history, name)
        if isinstance(stored, Exception):  # Storage that is out of reach is no damage.
            with files.reaching(location, "read"):
                raise stored
        try:
            source = {"history": history, "name": name, "stored": stored}
            heads = _heads(name, stored, location)
            events += [_adapter().validate_python(head | source) for head in heads]
        except InputError as error:
            damage[name] = f"Cannot read {shown(location)}. {error}"
        except (KeyError, TypeError, ValueError):
            damage[name] = f"{shown(location)} is damaged: it is not the JSON that was written."
    return migration.with_old_blocks_closed(events), damage


def parse_name(name: str) -> Listed | None:
    """None for a file that is no event."""
    if found := _EVENT.fullmatch(name):
        time, key, sequence, kind, flag = found.groups()
        return Listed(name, time, key, int(sequence), kind, flag)
    if found := _RUN_RECORD.fullmatch(name):
        return Listed(name, found[1] or "", found[2], 0, "verdict")
    return None


def as_utc(time: datetime | str | None) -> datetime:
    """The time in UTC, which is also assumed where it has no zone. None is now."""
    if time is None:
        return datetime.now(UTC)
    try:
        moment = datetime.fromisoformat(str(time))
    except ValueError:
        raise InputError(f"time={time!r} must be ISO 8601, such as 2025-03-01T06:00.") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def stamp(time: datetime) -> str:
    return f"{time.year:04}{time:%m%dT%H%M%SZ}"


def run_key(run_id: str | None) -> str:
    """Keeps apart ids that differ only in case, or in what a file name cannot hold."""
    return hashlib.sha256((run_id or "").encode(errors="replace")).hexdigest()[:16]


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def _dated(history: Location, listed: list[Listed]) -> list[Listed]:
    """With the time of each record whose name lacks it, if that can be read."""
    dated = [each for each in listed if each.stamp]
    undated = [each for each in listed if not each.stamp]
    heads = files.read_many(history, [each.name for each in undated], _HEAD_BYTES)
    for each, head in zip(undated, heads, strict=True):
        time = ""
        with suppress(InputError):
            if isinstance(head, bytes) and (found := _TIME_IN_HEAD.search(head)):
                time = stamp(as_utc(found[1].decode()))
        dated.append(each._replace(stamp=time))
    return dated


def _heads(name: str, stored: bytes, location: Location) -> list[dict[str, Any]]:
    """The fields of a file's events, in today's format."""
    if name.startswith("run-"):
        return migration.from_run_record(files.parse_json(stored, location))
    if not name.endswith(f".{_checksum(stored)}.json"):
        raise ValueError(name)
    head = files.parse_json(stored[: stored.find(b",\n")] + b"}", location)
    if head["format_version"] == 2:
        return [migration.from_second_format(head, stored)]
    require_version(head, FORMAT_VERSION, "event")
    return [head]


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Event)
