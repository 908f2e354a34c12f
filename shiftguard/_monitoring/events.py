"""How a gate's history is stored: one file for each event, written once and never changed.

A file's name holds its run, its kind, its place in the order and a checksum of its content. So
writers need no lock, one listing shows which runs are open, and damage is always noticed.

A file is JSON. Its first line describes the event, and the long report follows on the second.
Earlier releases kept one record for each run, which is read here as a verdict.
"""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from shiftguard._core import files
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.phrases import counted
from shiftguard._report.report import Report
from shiftguard._report.store.encoding import plain, require_version
from shiftguard._report.timeline import cause

FORMAT_VERSION = 2

Kind = Literal["verdict", "error", "waiting", "rejected", "timed_out", "allowed", "promoted"]
#: The kinds that begin a try of a run. The others say what happened to that try.
TRIES = ("verdict", "error")

_EVENT = re.compile(
    r"event-(\d{8}T\d{6}Z)--.*-([0-9a-f]{16})--(\d+)\.([a-z_]+)(?:\.([a-z]+)-([0-9a-f]{4}))?"
    r"\.[0-9a-f]{8}\.json"
)
_RUN_RECORD = re.compile(r"run-(?:(\d{8}T\d{6}Z)--)?.*-([0-9a-f]{16})\.json")
#: The first release left the time out of the name. It stands within a record's first bytes.
_TIME_IN_HEAD = re.compile(rb'\n "time": "([^"]+)"')
_HEAD_BYTES = 1_024
#: The parts of a report that a timeline draws, beside a little of `shift` and `ordinary`.
_BRIEF = frozenset(
    {"format_version", "verdict", "policy", "override", "metadata", "has_values", "tables"}
    | {"reference_rows", "incoming_rows", "support", "performance", "quarantine"}
)
#: The keys of a report's metadata that say which gate it belongs to, and where it is shown.
_ABOUT = ("gate", "dag_id", "task_id", "url")


class Listed(NamedTuple):
    """What a file's name says of its event."""

    name: str
    #: The run's time, to the second, as in 20250301T060000Z. Empty if it cannot be told.
    stamp: str
    #: A digest of the run's id.
    run_key: str
    #: One more than the highest that its writer saw. 0 in a record of an earlier release.
    sequence: int
    kind: str
    #: "stopped" for a try that stopped its pipeline, "quarantine" if rows were set aside.
    flag: str | None = None
    #: Equal for tries that were flagged for the same findings.
    signature: str | None = None

    @property
    def time(self) -> datetime | None:
        with suppress(ValueError):
            return datetime.fromisoformat(self.stamp)
        return None

    def is_of(self, run_id: str | None) -> bool:
        return self.run_key == run_key(run_id)


@dataclass(frozen=True)
class Damage:
    """A record that cannot be read. Its name still tells its run, its time and its kind."""

    listed: Listed
    message: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Event:
    kind: Kind
    #: None where it belongs to no run, such as an error before the period was known.
    run_id: str | None
    #: The run's place on the timeline.
    time: datetime
    #: When the event happened.
    recorded: datetime
    by: str | None = None
    #: The person's reason, the error's message, or a verdict's cause in a line.
    reason: str = ""
    #: A web page for it, such as the task's log or the form of a waiting approval.
    link: str | None = None
    #: Whether an `allowed` makes its findings normal from now on.
    lasting: bool = False
    #: The writer's own facts, as JSON values.
    details: Mapping[str, Any] = field(default_factory=dict)
    #: The gate's name, and in Airflow its DAG and task.
    about: Mapping[str, str] = field(default_factory=dict)

    action: str | None = None
    flag: str | None = None
    #: What it was flagged for: the code and a column of each reason.
    findings: Sequence[str] = ()
    #: `reason`, for pages that may quote nothing from the data.
    reason_without_values: str | None = None
    #: The way from the history to the saved report's folder, or its URL in another store.
    saved_in: str | None = None
    #: The way from the history to the reference, if that is a file in the same store.
    reference: str | None = None

    #: The rest is set by reading or appending.
    history: Location = ""
    name: str = ""
    stored: bytes = field(default=b"", repr=False)

    @property
    def state(self) -> str:
        """A verdict's action, or else its kind in words."""
        return self.action or self.kind.replace("_", " ")

    @property
    def is_dated(self) -> bool:
        """False for a verdict of an earlier release, which did not note when it was recorded."""
        return not self.name.startswith("run-")

    @cached_property
    def report(self) -> Report:
        """A verdict's report: every column's measures, but no plots, rows or texts."""
        return self._decode(lambda report: report)

    @cached_property
    def brief(self) -> Report:
        """Only what a timeline draws of that report, which is several times quicker to decode."""
        return self._decode(_brief)

    @cached_property
    def folder(self) -> Location | None:
        """Where a verdict's whole report was saved. A later try may have been saved over it."""
        return None if self.saved_in is None else files.follow(self.history, self.saved_in)

    def _decode(self, part: Callable[[Any], Any]) -> Report:
        location = join(self.history, self.name)
        try:
            return Report.from_dict(part(files.parse_json(self.stored, location)["report"]))
        except InputError as error:
            raise InputError(f"Cannot read {shown(location)}. {error}") from None


_NOT_IN_HEAD = ("history", "name", "stored")
_HEAD = tuple(name for name in Event.__dataclass_fields__ if name not in _NOT_IN_HEAD)


def append(history: Location, event: Event, report: Report | None = None) -> Event:
    """Write the event after all that the history holds now, and return it as stored."""
    sequence = 1 + max((each.sequence for each in list_events(history)), default=0)
    head = {name: getattr(event, name) for name in _HEAD}
    head |= {"time": event.time.isoformat(), "recorded": event.recorded.isoformat()}
    first = json.dumps({"format_version": FORMAT_VERSION, **plain(head)}, allow_nan=False)
    second = json.dumps(None if report is None else report.to_dict(full=True), allow_nan=False)
    stored = f'{first.removesuffix("}")},\n"report": {second}}}\n'.encode()

    label = re.sub(r"[^A-Za-z0-9_.]+", "-", event.run_id or "")[:80]
    signature = _checksum(json.dumps(sorted(event.findings)).encode())[:4]
    flag = f".{event.flag}-{signature}" if event.flag else ""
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
        listed = _dated(history, list(filter(None, map(_parsed, names))))
    # Writers that saw the same history take the same number. An answer then comes first, since
    # it cannot be meant for a try that its writer did not see.
    return sorted(listed, key=lambda each: (each.sequence, each.kind in TRIES, each.stamp, each))


def is_event(name: str) -> bool:
    return _parsed(name) is not None


def read_events(
    history: Location, listed: Sequence[Listed] | None = None
) -> tuple[list[Event], list[Damage]]:
    """The events in their order, by default all, and those that are damaged.

    No report is decoded until an event is asked for it.
    """
    if listed is None:
        listed = list_events(history)
    events, damage = [], []
    contents = files.read_many(history, [each.name for each in listed])
    for each, stored in zip(listed, contents, strict=True):
        try:
            events += _decoded(history, each, stored)
        except (InputError, SourceError) as error:
            damage.append(Damage(each, str(error)))
    return events, damage


def describe_verdict(report: Report, fail_on: str | None = None) -> dict[str, Any]:
    """The fields of a verdict's event that follow from its report."""
    fail_on = fail_on or report.metadata.get("fail_on") or "block"
    flag, reasons = None, []
    if report.verdict.action.reaches(fail_on):
        flag = "stopped"
        reasons = [each for each in report.verdict.reasons if each.action.reaches(fail_on)]
    elif report.quarantine is not None:
        flag, reasons = "quarantine", list(report.quarantine.reasons)
    findings = (f"{each.code} {name}" for each in reasons for name in each.columns or ("",))
    return {
        "action": str(report.verdict.action),
        "flag": flag,
        "findings": list(dict.fromkeys(findings)),
        "reason": verdict_in_a_line(report, values=True),
        "about": about_gate(report.metadata),
    }


def verdict_in_a_line(report: Report, *, values: bool) -> str:
    """Why a run did not simply pass, whether or not it was allowed."""
    why = cause(replace(report, override=None), values=values)
    if (quarantine := report.quarantine) is None or why:
        return why
    if not values:
        quarantine = report.without_values().quarantine or quarantine
    first = "".join(reason.message for reason in quarantine.reasons[:1])
    return f"{counted(quarantine.rows, 'row')} set aside. {first}"


def about_gate(facts: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(facts[name]) for name in _ABOUT if facts.get(name)}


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


def _parsed(name: str) -> Listed | None:
    if found := _EVENT.fullmatch(name):
        time, key, sequence, kind, flag, signature = found.groups()
        return Listed(name, time, key, int(sequence), kind, flag, signature)
    if found := _RUN_RECORD.fullmatch(name):
        return Listed(name, found[1] or "", found[2], 0, "verdict")
    return None


def _dated(history: Location, listed: list[Listed]) -> list[Listed]:
    """With the time of each record whose name lacks it, if that can be read."""
    dated = [each for each in listed if each.stamp]
    if not (undated := [each for each in listed if not each.stamp]):
        return dated
    heads = files.read_many(history, [each.name for each in undated], _HEAD_BYTES)
    for each, head in zip(undated, heads, strict=True):
        time = ""
        with suppress(InputError):
            if isinstance(head, bytes) and (found := _TIME_IN_HEAD.search(head)):
                time = stamp(as_utc(found[1].decode(errors="replace")))
            elif events := read_events(history, [each])[0]:
                time = stamp(events[0].time)
        dated.append(each._replace(stamp=time))
    return dated


def _decoded(history: Location, listed: Listed, stored: bytes | Exception) -> list[Event]:
    location = join(history, listed.name)
    if isinstance(stored, Exception):
        with files.reaching(location, "read"):
            raise stored
    if listed.name.startswith("run-"):
        content, decode = files.parse_json(stored, location), _from_run_record
    elif listed.name.endswith(f".{_checksum(stored)}.json"):
        head = stored[: stored.find(b",\n")] + b"}"
        content, decode = files.parse_json(head, location), _from_head
    else:
        raise InputError(f"{shown(location)} is damaged: it is not the JSON that was written.")
    try:
        return decode(content, {"history": history, "name": listed.name, "stored": stored})
    except (InputError, KeyError) as error:
        fault = f"It has no {error}." if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {shown(location)}. {fault}") from None


def _from_head(content: Any, source: dict[str, Any]) -> list[Event]:
    require_version(content, FORMAT_VERSION, "event")
    head = {name: content[name] for name in _HEAD if name in content}
    head |= {name: as_utc(str(content[name])) for name in ("time", "recorded")}
    return [Event(**head, **source)]


def _from_run_record(content: Any, source: dict[str, Any]) -> list[Event]:
    """An earlier release's record of a run: its last verdict, and who allowed it."""
    require_version(content, 1, "run record")
    report = Report.from_dict(_brief(content["report"]))
    run_id, time = str(content["run_id"]), as_utc(str(content["time"]))
    way = content.get("folder")
    if "folder" not in content and "dag_id" in report.metadata:
        # Where the first release's operators saved their reports.
        way = "../runs/" + quote(run_id, safe=":+").replace("::", "%3A%3A")
    run = {"run_id": run_id, "time": time, **source}
    saved_in = way if isinstance(way, str) else None
    verdict = Event(
        kind="verdict", recorded=time, saved_in=saved_in, **run, **describe_verdict(report)
    )
    vars(verdict)["brief"] = report  # Fills the cached property.
    if (override := report.override) is None:
        return [verdict]
    when = as_utc(override.time)
    allowed = Event(kind="allowed", recorded=when, by=override.by, reason=override.reason, **run)
    return [verdict, allowed]


def _brief(report: Any) -> Any:
    with suppress(TypeError, AttributeError, KeyError):  # Decoding the whole names the damage.
        brief = {name: value for name, value in report.items() if name in _BRIEF}
        if ordinary := report.get("ordinary"):
            brief["ordinary"] = {name: ordinary[name] for name in ("periods", "every", "limits")}
        if shift := report["shift"]:
            named = report["verdict"]["reasons"][0]["columns"]
            columns = [column for column in shift["columns"] if column["name"] in named]
            brief["shift"] = {**shift, "importances": {}, "columns": columns}
        return brief
    return report
