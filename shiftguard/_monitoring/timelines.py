"""A gate's timeline: how the gate stands, what is open, and every try with its answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from shiftguard._core.phrases import counted, quoted, without_cells
from shiftguard._gate.ledger import Run
from shiftguard._gate.log import TRIES, Event
from shiftguard._gate.status import QUIET, card_of, state_of, told
from shiftguard._monitoring.gate_status import GateStatus
from shiftguard._monitoring.run_names import labels, short_time
from shiftguard._report.timeline.page import PERIODS_LISTED, timeline_page
from shiftguard._report.timeline.replay import PERIODS_IN_TEXT, trend_of
from shiftguard._report.timeline.runs import Entry, sections_of, tally
from shiftguard._report.wording.outline import Card, Links, Section, Summary, card_section

#: The address of a verdict's page. None where it has none, and PRUNED where that is gone.
PageLink = Callable[[Run, Event], str | None]

PRUNED = "Its report has been pruned or moved."
#: So that one gate with a long backlog does not push all else off the screen.
_CARDS_PER_GATE = 5


class GateTimeline:
    def __init__(
        self, gate: GateStatus, link: PageLink = lambda *_: None, *, values: bool = True
    ) -> None:
        self.gate, self._link, self.values = gate, link, values
        names = labels(gate.runs) if values else [f"period {n + 1}" for n in range(len(gate.runs))]
        self._named = list(zip(gate.runs, names, strict=True))
        #: Where each run stands, oldest first.
        self.runs = [self._entry(run, name, run.last_try) for run, name in self._named]

    def cards(self, gate: str = "") -> list[Card]:
        """The gravest open items. Each leads to the try that found it."""
        cards = []
        for item in self.gate.open[:_CARDS_PER_GATE]:
            address, note = self._address(item.run, item.event)
            links = {"Log" if item.state == "error" else "Report": address}
            card = card_of(item, item.open, values=self.values, gate=gate, links=links)
            cards.append(replace(card, cause=f"{card.cause} {note}".rstrip()))
        return cards

    def troubles(self) -> list[str]:
        """What is wrong with the gate itself."""
        said = ["Its next run is overdue."] if self.gate.is_silent else []
        for problem in self.gate.problems[:1]:
            more = len(self.gate.problems) - 1
            said.append(problem if self.values else without_cells(problem))
            said += [f"And {counted(more, 'more file')}."] if more else []
        return said

    def lines(self) -> list[Entry]:
        """Every try, and the events that belong to no run, oldest first."""
        timed = []
        for (run, name), last in zip(self._named, self._with_reports, strict=True):
            tries = [each for each in run.events if each.kind in TRIES]
            timed += [(run.time, self._entry(run, name, each)) for each in tries[:-1]]
            timed.append((run.time, last))
        for event in self.gate.between_runs:
            name = f"{short_time(event.time)} (no run)" if self.values else "no run"
            text = told(event, values=self.values)
            timed.append((event.time, Entry(name, event.state, text, event.link)))
        return [entry for _, entry in sorted(timed, key=lambda line: line[0])]

    def summary(self, replay: Any = None, most: int = PERIODS_IN_TEXT) -> Summary:
        """With the `replay` of its runs, it also tells of their trend."""
        gate, cards, runs = self.gate, self.cards(), self._with_reports
        headline = "has no runs yet"
        for last in runs[-1:]:
            headline = f"has nothing open; the run of {last.period} is the latest"
        if gate.open:
            headline = f"has {counted(len(gate.open), 'open item')}"
        elif gate.needs_a_look:
            headline = "needs a look"
        reasons = [card.cause for card in cards[:1]] or [run.text for run in runs[-1:] if run.text]
        earlier = gate.recorded - len(runs)
        rest = f". `shiftguard history` also shows the {earlier:,} before" if earlier > 0 else ""
        # Commands name periods, which are dates of the data.
        sections = list(card_sections(cards if self.values else []))
        return Summary(
            badge=gate.standing,
            headline=f"{quoted(gate.name, 120)} {headline}",
            scope=tally(runs) + rest,
            reasons=[*self.troubles(), *reasons, *self._trend(replay)],
            next_step="",
            about=[("Gate", quoted(gate.name, 120))],
            sections=[*sections, *sections_of(runs, self.lines(), most, newest_first=True)],
        )

    def html(self, nav: Links | None = None, replay: Any = None, *, notebook: bool = False) -> str:
        nav = dict(nav or {})
        for last in self.runs[-1:]:
            nav["Latest log" if last.state == "error" else "Latest report"] = last.link
        summary = replace(self.summary(replay, PERIODS_LISTED), nav=nav)
        return timeline_page(summary, self._with_reports, notebook=notebook)

    def to_dict(self) -> dict[str, Any]:
        events = [{k: v for k, v in vars(each).items() if k != "report"} for each in self.lines()]
        return {"gate": self.gate.name, "events": events}

    @cached_property
    def _with_reports(self) -> list[Entry]:
        """Decoding a report is most of a timeline's cost, so the overview goes without."""
        return [
            replace(entry, report=run.brief if run.last_try is run.verdict else None)
            for (run, _), entry in zip(self._named, self.runs, strict=True)
        ]

    def _entry(self, run: Run, name: str, tried: Event) -> Entry:
        """A try with what followed it. The answer that stands is told once, on the last try."""
        is_last, later = tried is run.last_try, run.events[run.events.index(tried) + 1 :]
        standing = [x for x in run.events if x.kind == "promoted"]
        standing += [run.answer] if run.answer else []
        followed = takewhile(lambda each: each.kind not in TRIES, later)
        answers = [x for x in followed if x.kind != "waiting" and x not in standing]
        answers += standing if is_last else []
        events = [tried, *sorted(answers, key=lambda each: each.recorded)]
        address, note = self._address(run, tried)
        text = " ".join(filter(None, [*(told(x, values=self.values) for x in events), note]))
        is_retried = tried is not run.events[0] or not is_last
        at = f"{tried.recorded:%Y-%m-%d %H:%M}" if is_retried and tried.is_dated else ""
        state = state_of(run, self.gate.open) if is_last else tried.state
        return Entry(name, state, text, address, at)

    def _address(self, run: Run | None, tried: Event) -> tuple[str | None, str]:
        """Where a try leads, and a note if its report is gone."""
        address = self._link(run, tried) if run and tried.kind == "verdict" else tried.link
        return (None, PRUNED) if address == PRUNED else (address, "")

    def _trend(self, replay: Any) -> list[str]:
        """None is told of columns that the gate has since been told to ignore."""
        if replay is None or replay.trend is None or replay.trend.kind == "stable":
            return []
        shifts = [each.shift for each in replay.reports if each.shift]
        if not set(replay.trend.columns) <= set(shifts[-1].importances):
            return []
        return ["{}. {}".format(*trend_of(replay, self.values))]


def card_sections(cards: Sequence[Card]) -> Iterator[Section]:
    """What stops a pipeline, and below it what does not."""
    by_gravity = sorted(cards, key=lambda card: card.state in QUIET)
    for is_quiet, alike in groupby(by_gravity, lambda card: card.state in QUIET):
        heading = ("notices", "Notices, and rows that stay out") if is_quiet else ("open", "Open")
        yield card_section(*heading, list(alike))
