"""Many gates at a glance, with what is open first: as a summary, as JSON, and as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from shiftguard._core.files import shown
from shiftguard._core.phrases import counted, without_cells
from shiftguard._gate.items import OpenItem
from shiftguard._gate.ledger import Run
from shiftguard._gate.log import as_utc
from shiftguard._monitoring.gate_status import GateStatus, read_gates, worst_first
from shiftguard._monitoring.run_names import short_time
from shiftguard._monitoring.timelines import PRUNED, gate_timeline_html, missing_pages, told
from shiftguard._report.forms.page import render
from shiftguard._report.wording.escaping import code, printable
from shiftguard._report.wording.outline import Links, Section, Summary

__all__ = [
    "GateStatus",
    "gate_timeline_html",
    "overview_dict",
    "overview_html",
    "read_gates",
    "summarise_gates",
    "worst_first",
]

FORMAT_VERSION = 1

_RUNS_IN_TEXT = 14
#: So that one gate with a long backlog does not push the others off the screen.
_OPEN_PER_GATE = 5
_WHY_CHARACTERS = 600
_NEXT_STEPS = {
    "waiting": "Answer each waiting approval.",
    "error": "Mend the cause of each error, and run it again.",
    "stopped": "For each stopped run, mend the batch and run it again, or allow it, or reject it.",
    "quarantine": "Mend the source of a recurring quarantine, or allow it as a lasting change.",
    "unreadable": "Restore or remove the damaged records.",
    "silent": "Find out why the silent gates no longer run. Remove the history of a retired one.",
}


def summarise_gates(gates: Sequence[GateStatus], *, values: bool = True) -> Summary:
    tally = Counter(map(_standing, gates))
    counts = ", ".join(f"{count:,} {state}" for state, count in tally.items())
    urgent = sum(gate.needs_a_look for gate in gates)
    verb = "needs" if urgent == 1 else "need"
    sections = [_open_section(gates, values), _gates_section(gates, values)]
    return Summary(
        badge="overview",
        headline=f"{counted(urgent, 'gate')} {verb} a look" if urgent else "No gate needs a look",
        scope=counted(len(gates), "gate") + (f": {counts}" if counts else ""),
        reasons=(),
        next_step=_next_steps(gates),
        sections=[section for section in sections if section.rows],
        written=f"{as_utc(None):%Y-%m-%d %H:%M} UTC",
    )


def overview_dict(gates: Sequence[GateStatus], *, values: bool = True) -> dict[str, Any]:
    described = [
        {
            "gate": gate.name,
            "state": gate.state,
            "action": gate.runs[-1].last_try.action if gate.runs else None,
            "cause": _why(gate, values),
            "silent": gate.is_silent,
            "needs_a_look": gate.needs_a_look,
            "problems": list(gate.problems),
            "history": shown(gate.history),
            "open": [_item_dict(item, values) for item in gate.open],
            "runs": [_run_dict(run) for run in gate.runs],
        }
        for gate in gates
    ]
    written = as_utc(None).isoformat(timespec="seconds")
    return {"format_version": FORMAT_VERSION, "written": written, "gates": described}


def overview_html(
    gates: Sequence[GateStatus],
    *,
    timeline_link: Callable[[GateStatus], str | None],
    report_link: Callable[[GateStatus, Run], str | None],
    nav: Links | None = None,
    values: bool = True,
) -> str:
    """One page with no script. Each function gives a relative or web address, or None."""
    summary = replace(summarise_gates(gates, values=values), nav=nav or {})
    drawn: dict[str, list[dict[str, Any]]] = {"open": [], "gates": []}
    for gate in gates:
        items = gate.open[:_OPEN_PER_GATE]
        missing = missing_pages([*gate.runs, *(item.run for item in items if item.run)])
        pages = {
            run.run_id: run.last_try.link if run.last_try.action is None else report_link(gate, run)
            for run in (*gate.runs, *(item.run for item in items if item.run))
            if run.last_try not in missing
        }
        timeline = timeline_link(gate) if gate.runs or gate.between_runs else None
        for item in items:
            note = PRUNED if item.event in missing else ""
            drawn["open"].append({"timeline": timeline, "links": _links(item, pages), "note": note})
        strip = [(short_time(run.time), run.status, pages.get(run.run_id)) for run in gate.runs]
        note = PRUNED if gate.runs and gate.runs[-1].last_try in missing else ""
        drawn["gates"].append({"timeline": timeline, "strip": strip, "note": note})
    return render("overview.html.jinja", notebook=False, summary=summary, drawn=drawn)


def _links(item: OpenItem, pages: dict[str, str | None]) -> list[tuple[str, str | None]]:
    """Where to see an open item, and where to answer it."""
    page = pages.get(item.run.run_id) if item.run else item.event.link
    links = [("Log" if item.state == "error" else "Report", page)]
    for run in item.waiting:
        label = "Answer" if len(item.waiting) == 1 else f"Answer {short_time(run.time)}"
        links.append((label, run.answer.link if run.answer else None))
    return links


def _open_section(gates: Sequence[GateStatus], values: bool) -> Section:
    rows = [
        (
            code(gate.name, 120),
            item.state,
            short_time(item.since),
            _count(item),
            _why_open(item, values),
        )
        for gate in gates
        for item in gate.open[:_OPEN_PER_GATE]
    ]
    more = sum(len(gate.open) for gate in gates) - len(rows)
    return Section(
        "open",
        "Open",
        header=("Gate", "State", "Since (UTC)", "Runs", "Why"),
        rows=rows,
        footnote=f"And {more:,} earlier. `shiftguard overview --json` lists all." if more else "",
    )


def _gates_section(gates: Sequence[GateStatus], values: bool) -> Section:
    rows = [
        (
            code(gate.name, 120),
            _standing(gate),
            short_time(gate.runs[-1].time) if gate.runs else "",
            "".join(_letter(run.status) for run in gate.runs[-_RUNS_IN_TEXT:]),
            _why(gate, values),
        )
        for gate in gates
    ]
    return Section(
        "gates",
        "Gates",
        header=("Gate", "State", "Last run (UTC)", "Recent runs", "Why"),
        rows=rows,
        footnote="Recent runs end with the latest: pass, reweight, update, block, allowed, "
        "error, waiting, timed out, or x for rejected.",
    )


def _standing(gate: GateStatus) -> str:
    """Its state, or what has become of the run that gave it that state."""
    last = gate.runs[-1] if gate.runs else None
    return last.status if last and last.last_try.state == gate.state else gate.state


def _letter(status: str) -> str:
    return "x" if status == "rejected" else status[0]


def _count(item: OpenItem) -> str:
    return f"{len(item.cases):,}" + (
        "" if len(item.open) == len(item.cases) else f", {len(item.open)} open"
    )


def _next_steps(gates: Sequence[GateStatus]) -> str:
    states = {item.state for gate in gates for item in gate.open}
    needed = {state if state in _NEXT_STEPS else "stopped" for state in states}
    needed |= {"unreadable" for gate in gates if gate.problems}
    needed |= {"silent" for gate in gates if gate.is_silent}
    return " ".join(step for state, step in _NEXT_STEPS.items() if state in needed)


def _why_open(item: OpenItem, values: bool) -> str:
    answer = item.run and item.run.answer
    return _line([item.cause(values=values), told(answer, values=values) if answer else ""])


def _why(gate: GateStatus, values: bool) -> str:
    parts = ["Its next run is overdue."] if gate.is_silent else []
    if gate.problems:
        more = len(gate.problems) - 1
        problem = gate.problems[0] if values else without_cells(gate.problems[0])
        parts.append(problem + (f" And {counted(more, 'more file')}." if more else ""))
    last = gate.runs[-1] if gate.runs else None
    events = [item.event for item in gate.open if item.run is None]
    if last is not None and not events:
        events = [last.last_try, *([last.answer] if last.answer else [])]
    events += [gate.promotion] if gate.promotion else []
    parts += [told(event, values=values) for event in events]
    if earlier := sum(len(item.open) for item in gate.open if item.run not in (None, last)):
        parts.append(f"{counted(earlier, 'earlier run')} still open.")
    return _line(parts)


def _line(parts: Sequence[str]) -> str:
    """Each part is cut by itself, so that a long cause does not hide the answer after it."""
    return " ".join(printable(part, _WHY_CHARACTERS) for part in parts if part)


def _item_dict(item: OpenItem, values: bool) -> dict[str, Any]:
    return {
        "state": item.state,
        "since": item.since.isoformat(),
        "runs": len(item.cases),
        "unanswered": len(item.open),
        "run_id": item.event.run_id,
        "cause": _why_open(item, values),
    }


def _run_dict(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.run_id,
        "time": run.time.isoformat(),
        "status": run.status,
        "action": run.last_try.action,
        "allowed": run.status == "allowed",
        "folder": run.folder,
    }
