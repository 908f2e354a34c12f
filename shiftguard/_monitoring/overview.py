"""Many gates at a glance, with what is open first: as a summary, as JSON, and as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from shiftguard._core.files import shown
from shiftguard._core.phrases import counted, quoted
from shiftguard._gate.items import OpenItem
from shiftguard._gate.log import as_utc
from shiftguard._gate.status import card_of, told
from shiftguard._monitoring.gate_status import GateStatus
from shiftguard._monitoring.timelines import GateTimeline, card_sections
from shiftguard._report.forms.page import render
from shiftguard._report.wording.escaping import code, printable
from shiftguard._report.wording.outline import Links, Section, Summary

FORMAT_VERSION = 1

_RUNS_IN_TEXT = 14
_LETTERS = {"rejected": "x", "broken labels": "l", "released": "a"}
_NEXT_STEPS = {
    "unreadable": "Restore the damaged records.",
    "silent": "Find out why the silent gates no longer run. Remove the history of a retired one.",
}


def summarise_gates(timelines: Sequence[GateTimeline]) -> Summary:
    gates = [each.gate for each in timelines]
    counts = Counter(gate.standing for gate in gates)
    urgent = sum(gate.needs_a_look for gate in gates)
    verb = "needs" if urgent == 1 else "need"
    cards = [card for each in timelines for card in each.cards(quoted(each.gate.name, 200) + ", ")]
    more = sum(len(gate.open) for gate in gates) - len(cards)
    steps = [step for state, step in _NEXT_STEPS.items() if state in counts]
    steps += [f"{more:,} more are open, and `shiftguard overview --json` lists all."] * bool(more)
    table = Section(
        "gates",
        "Gates",
        header=("Gate", "State", "Last run", "Recent runs", "Why"),
        rows=[
            (
                code(each.gate.name, 200),
                each.gate.standing,
                each.runs[-1].period if each.runs else "",
                "".join(_LETTERS.get(x.state, x.state[0]) for x in each.runs[-_RUNS_IN_TEXT:]),
                printable(_why(each), 1_000),
            )
            for each in timelines
        ],
        footnote="Recent runs end with the latest. Each is the first letter of its state, but x is "
        "rejected and l is broken labels.",
    )
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return Summary(
        badge="overview",
        headline=f"{counted(urgent, 'gate')} {verb} a look" if urgent else "No gate needs a look",
        scope=counted(len(gates), "gate") + (f": {tally}" if tally else ""),
        reasons=(),
        next_step=" ".join(steps),
        sections=[*card_sections(cards), *([table] if gates else [])],
        written=f"{as_utc(None):%Y-%m-%d %H:%M} UTC",
    )


def overview_html(
    timelines: Sequence[GateTimeline],
    timeline_link: Callable[[GateStatus], str | None],
    nav: Links | None = None,
) -> str:
    """One page with no script. `timeline_link` gives a relative or web address, or None."""
    return render(
        "overview.html.jinja",
        notebook=False,
        summary=replace(summarise_gates(timelines), nav=nav or {}),
        counts=Counter(each.gate.standing for each in timelines),
        gates=[(timeline_link(each.gate), each.runs) for each in timelines],
    )


def overview_dict(gates: Sequence[GateStatus], *, values: bool = True) -> dict[str, Any]:
    described = [
        {
            "gate": gate.name,
            "state": gate.state,
            "standing": gate.standing,
            "action": gate.runs[-1].last_try.action if gate.runs else None,
            "cause": _why(
                GateTimeline(replace(gate, runs=gate.runs[-1:]), values=values), is_alone=True
            ),
            "silent": gate.is_silent,
            "needs_a_look": gate.needs_a_look,
            "problems": list(gate.problems),
            "history": shown(gate.history),
            "open": [_item_dict(item, values) for item in gate.open],
            "runs": [
                {
                    "run_id": run.run_id,
                    "time": run.time.isoformat(),
                    "status": run.status,
                    "action": run.last_try.action,
                    "allowed": run.status == "allowed",
                    "folder": run.folder,
                }
                for run in gate.runs
            ],
        }
        for gate in gates
    ]
    written = as_utc(None).isoformat(timespec="seconds")
    return {"format_version": FORMAT_VERSION, "written": written, "gates": described}


def _why(timeline: GateTimeline, *, is_alone: bool = False) -> str:
    """Unless it stands alone, it repeats no cause that an open item gives."""
    gate, parts = timeline.gate, timeline.troubles()
    if is_alone:
        parts += [x.latest.cause(values=timeline.values) for x in gate.open if not x.latest.run]
    for last in gate.runs[-1:]:
        is_told = any(item.latest.run is last or last.status == "pass" for item in gate.open)
        if is_alone or not is_told:
            parts.append(timeline.runs[-1].text)
    for promoted in [each for each in gate.between_runs if each.kind == "promoted"][-1:]:
        if all(promoted.recorded >= run.last_try.recorded for run in gate.runs):
            parts.append(told(promoted, values=timeline.values))
    if gate.open:
        parts.append(f"{counted(len(gate.open), 'item')} still open.")
    return " ".join(filter(None, parts))


def _item_dict(item: OpenItem, values: bool) -> dict[str, Any]:
    card = card_of(item, item.open, values=values)
    return {
        "state": item.state,
        "since": item.cases[0].time.isoformat(),
        "runs": len(item.cases),
        "unanswered": len(item.open),
        "run_id": item.latest.event.run_id,
        "cause": card.cause,
        "commands": {each.label: each.command for each in card.choices if each.command},
    }
