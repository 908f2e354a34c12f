"""A gate's timeline: how the gate stands, what is open, and every try with its answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile
from typing import Any

from shiftguard._core.phrases import counted, quoted, without_cells
from shiftguard._gate.items import QUIET
from shiftguard._gate.ledger import Run
from shiftguard._gate.log import TRIES, Event
from shiftguard._gate.status import card_of, state_of, told
from shiftguard._monitoring.gate_status import GateStatus
from shiftguard._report.timeline.page import timeline_page
from shiftguard._report.timeline.replay import trend_of
from shiftguard._report.timeline.runs import Entry, sections_of, tally
from shiftguard._report.wording.outline import Card, Links, Section, Summary, card_section

#: The address of a verdict's page. None where it has none, and PRUNED where that is gone.
PageLink = Callable[[Run, Event], str | None]

PRUNED = "Its report has been pruned or moved."
#: So that one gate with a long backlog does not push all else off the screen.
_CARDS_PER_GATE = 5


@dataclass
class GateTimeline:
    gate: GateStatus
    link: PageLink | None = None
    values: bool = True

    def __post_init__(self) -> None:
        runs = self.gate.runs
        names = labels(runs) if self.values else [f"period {n + 1}" for n in range(len(runs))]
        self._names = dict(zip(runs, names, strict=True))
        #: Where each run stands, oldest first.
        self.runs = [self._entry(run, run.last_try) for run in runs]

    def cards(self, gate: str = "") -> Iterator[Card]:
        """The gravest open items. Each leads to the try that found it."""
        for item in self.gate.open[:_CARDS_PER_GATE]:
            address, note = self._address(item.latest.run, item.latest.event)
            card = card_of(item, item.open, values=self.values)
            yield replace(
                card,
                title=gate + card.title,
                cause=f"{card.cause} {note}".rstrip(),
                links={"Log" if item.state == "error" else "Report": address, **card.links},
            )

    def troubles(self) -> list[str]:
        """What is wrong with the gate itself."""
        said = ["Its next run is overdue."] if self.gate.is_silent else []
        for problem in self.gate.problems[:1]:
            more = len(self.gate.problems) - 1
            said.append(problem if self.values else without_cells(problem))
            said += [f"And {counted(more, 'more file')}."] if more else []
        return said

    def summary(self, replay: Any = None, *, is_page: bool = False) -> Summary:
        """With the `replay` of its runs, it also tells of their trend."""
        gate = self.gate
        cards = list(self.cards())
        runs = self._with_reports()
        if gate.open:
            headline = f"has {counted(len(gate.open), 'open item')}"
        elif gate.needs_a_look:
            headline = "needs a look"
        elif runs:
            headline = f"has nothing open; the run of {runs[-1].period} is the latest"
        else:
            headline = "has no runs yet"
        reasons = [card.cause for card in cards[:1]] or [run.text for run in runs[-1:] if run.text]
        earlier = gate.recorded - len(runs)
        rest = f". `shiftguard history` also shows the {earlier:,} before" if earlier > 0 else ""
        return Summary(
            badge=gate.standing,
            headline=f"{quoted(gate.name, 120)} {headline}",
            scope=tally(runs) + rest,
            reasons=[*self.troubles(), *reasons, *_lasting_change(replay)],
            next_step="",
            about=[("Gate", quoted(gate.name, 120))],
            sections=[
                # Commands name periods, which are dates of the data.
                *card_sections(cards if self.values else []),
                *sections_of(runs, self._lines(runs), is_page=is_page, newest_first=True),
            ],
        )

    def html(self, nav: Links | None = None, replay: Any = None, *, notebook: bool = False) -> str:
        nav = dict(nav or {})
        for last in self.runs[-1:]:
            nav["Latest log" if last.state == "error" else "Latest report"] = last.link
        summary = replace(self.summary(replay, is_page=True), nav=nav)
        return timeline_page(summary, self._with_reports(), notebook=notebook)

    def to_dict(self) -> dict[str, Any]:
        lines = map(vars, self._lines(self.runs))
        events = [{k: v for k, v in each.items() if k != "report"} for each in lines]
        return {"gate": self.gate.name, "events": events}

    def _with_reports(self) -> list[Entry]:
        """Decoding a report is most of a timeline's cost, so the overview goes without."""
        return [
            replace(entry, report=run.report if run.last_try is run.verdict else None)
            for run, entry in zip(self.gate.runs, self.runs, strict=True)
        ]

    def _lines(self, last_tries: Sequence[Entry]) -> list[Entry]:
        """Every try, and the events that belong to no run, oldest first."""
        timed = []
        for run, last in zip(self.gate.runs, last_tries, strict=True):
            tries = [each for each in run.events if each.kind in TRIES]
            timed += [(run.time, self._entry(run, each)) for each in tries[:-1]]
            timed.append((run.time, last))
        for event in self.gate.between_runs:
            name = f"{_short(event.time)} (no run)" if self.values else "no run"
            text = told(event, values=self.values)
            timed.append((event.time, Entry(name, event.state, text, event.link)))
        return [entry for _, entry in sorted(timed, key=lambda line: line[0])]

    def _entry(self, run: Run, tried: Event) -> Entry:
        """A try with what followed it. The answer that stands is told once, on the last try."""
        is_last = tried is run.last_try
        later = run.events[run.events.index(tried) + 1 :]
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
        return Entry(self._names[run], state, text, address, at)

    def _address(self, run: Run | None, tried: Event) -> tuple[str | None, str]:
        """Where a try leads, and a note if its report is gone."""
        address = self.link(run, tried) if self.link and run and tried.action else tried.link
        return (None, PRUNED) if address == PRUNED else (address, "")


def labels(runs: Sequence[Run]) -> list[str]:
    """Each run's time, and its id where runs share a minute."""
    counts = Counter(_short(run.time) for run in runs)
    return [_short(x.time) + f" {x.run_id}" * (counts[_short(x.time)] > 1) for x in runs]


def card_sections(cards: Sequence[Card]) -> Iterator[Section]:
    """What stops a pipeline, and below it what does not."""
    stopping = [card for card in cards if card.state not in QUIET]
    quiet = [card for card in cards if card.state in QUIET]
    if stopping:
        yield card_section("open", "Open", stopping)
    if quiet:
        yield card_section("notices", "Notices, and rows that stay out", quiet)


def _short(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _lasting_change(replay: Any) -> list[str]:
    """None is told of columns that the gate has since been told to ignore."""
    if replay is None or replay.trend is None or replay.trend.kind == "stable":
        return []
    shifts = [each.shift for each in replay.reports if each.shift]
    is_still_checked = set(replay.trend.columns) <= set(shifts[-1].importances)
    return [". ".join(trend_of(replay))] if is_still_checked else []
