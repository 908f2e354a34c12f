"""A gate's history as the lines of a timeline: every try and every answer, with its link."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from shiftguard._core import files
from shiftguard._core.errors import SourceError
from shiftguard._core.files import Location, shown
from shiftguard._core.phrases import sentence, without_cells
from shiftguard._gate.ledger import Run
from shiftguard._gate.log import Event
from shiftguard._monitoring.gate_status import GateStatus, read_gate
from shiftguard._monitoring.run_names import labels, short_time
from shiftguard._report.timeline import Timeline, timeline_html
from shiftguard._report.wording.outline import Entry, Links

#: The address of a try's report, from its run and the name of its page in the run's folder.
PageLink = Callable[[Run, str], str | None]

PRUNED = "Its report has been pruned or moved."
_HAPPENED = {
    "waiting": "Waiting for approval",
    "timed_out": "The wait for approval timed out",
    "rejected": "Rejected",
    "allowed": "Allowed",
    "promoted": "A batch was promoted",
}


def told(event: Event, *, values: bool) -> str:
    """The event in a sentence or two. A pass needs none."""
    if event.kind in ("verdict", "error"):
        return event.reason if values else event.reason_without_values or ""
    happened = "Allowed from now on" if event.lasting else _HAPPENED.get(event.kind, event.kind)
    by = f" by {event.by}" if event.by else ""
    at = "since" if event.kind == "waiting" else "at"
    reason = f": {event.reason}" if event.reason else ""
    text = sentence(f"{happened}{by} {at} {event.recorded:%Y-%m-%d %H:%M} UTC{reason}")
    return text if values else without_cells(text)


def missing_pages(runs: Sequence[Run]) -> set[Event]:
    """The verdicts whose saved page is gone. One in another store is not looked for."""
    by_parent = defaultdict(list)
    for run in runs:
        for verdict in run.events:
            if verdict.saved_in is not None and "://" not in verdict.saved_in:
                parent, name = posixpath.split(verdict.saved_in)
                by_parent[parent].append((verdict, f"{name}/{run.page(verdict)}"))
    missing = set()
    for parent, pages in by_parent.items():
        folder = files.follow(pages[0][0].history, parent or ".")
        found = files.read_many(folder, [page for _, page in pages], 1)
        pairs = zip(pages, found, strict=True)
        missing |= {verdict for (verdict, _), got in pairs if isinstance(got, FileNotFoundError)}
    return missing


def entries(gate: GateStatus, report_link: PageLink, *, values: bool) -> list[Entry]:
    """Oldest first. The runs that have a verdict are named as the periods of a replay of them."""
    missing = missing_pages(gate.runs)
    lines = []
    for run, name in zip(gate.runs, _names(gate.runs, values), strict=True):
        for event in run.events:
            link = event.link
            text = told(event, values=values)
            if event.kind == "verdict":
                page = None if event in missing else report_link(run, run.page(event))
                link = page or (None if event in missing else link)
                text = f"{text} {PRUNED}".lstrip() if event in missing else text
            elif event.kind == "waiting" and event is not run.answer:
                link = None
            is_retry = event.kind in ("verdict", "error") and len(run.events) > 1
            at = f"{event.recorded:%Y-%m-%d %H:%M}" if is_retry and event.is_dated else ""
            lines.append((run.time, Entry(name, event.state, text, link, at)))
    lines += [(event.time, entry) for event, entry in _between_runs(gate, values)]
    return [entry for _, entry in sorted(lines, key=lambda line: line[0])]


def gate_timeline_html(
    history: Location, *, report_link: PageLink, nav: Links | None = None
) -> str:
    """The timeline of a whole history. Damaged records are named on it, and do not stop it."""
    from shiftguard._monitoring.replay import replay_of_runs

    gate = read_gate(history, runs=0)
    if not (gate.runs or gate.between_runs):
        raise SourceError(" ".join(gate.problems[:1]) or f"No run is recorded in {shown(history)}.")
    replay = replay_of_runs(gate.judged)
    replay.skipped.update(_damage(gate))
    events = entries(gate, report_link, values=True)
    return timeline_html(replay, gate=gate.name, events=events, nav=nav)


def recent_timeline_html(
    gate: GateStatus, *, report_link: PageLink, nav: Links, values: bool
) -> str:
    """The timeline of the runs that an overview has read, with no search for a trend."""
    skipped = _damage(gate)
    if (earlier := gate.recorded - len(gate.runs)) > 0:
        skipped["earlier runs"] = (
            f"{earlier:,} are not shown. `shiftguard history` shows them all, with their "
            f"trend, from `{shown(gate.history)}`."
        )
    reports = [run.brief for run in gate.judged]
    timeline = Timeline(labels(gate.judged), reports, gate.name, skipped)
    events = entries(gate, report_link, values=values)
    return timeline_html(timeline, values=values, events=events, nav=nav)


def _names(runs: Sequence[Run], values: bool) -> list[str]:
    judged = [run for run in runs if run.verdict]
    shown_as = labels(judged) if values else [f"period {n}" for n in range(1, len(judged) + 1)]
    names = {run.run_id: name for run, name in zip(judged, shown_as, strict=True)}
    others = labels(runs) if values else [f"run {n}" for n in range(1, len(runs) + 1)]
    return [names.get(run.run_id, other) for run, other in zip(runs, others, strict=True)]


def _between_runs(gate: GateStatus, values: bool) -> Iterator[tuple[Event, Entry]]:
    for event in gate.between_runs:
        name = f"{short_time(event.time)} (no run)"
        yield event, Entry(name, event.state, told(event, values=values), event.link)


def _damage(gate: GateStatus) -> dict[str, str]:
    return {f"{len(gate.problems):,} of the records": gate.problems[0]} if gate.problems else {}
