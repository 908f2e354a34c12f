"""The parts of a summary, which every rendering knows how to show."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from shiftguard._core.phrases import number, percent
from shiftguard._core.results.evidence import Profile
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.wording.escaping import code

#: The links at the top of a page, as {label: a relative or web address, or None for no link}.
Links = Mapping[str, str | None]
#: In a table, the columns under these names hold a state, and sentences.
STATE_COLUMNS = ("Action", "State")
PROSE_COLUMNS = ("Why", "What changed", "Checked", "95% interval and limit")


@dataclass(frozen=True)
class Gauge:
    """An estimate and a mark to hold it against, on a scale from `low` to `high`."""

    estimate: Estimate
    #: None for a limit that is switched off.
    mark: float | None
    low: float
    high: float

    @classmethod
    def around(cls, estimate: Estimate, mark: float) -> Gauge:
        """On a scale of some width, so that a change in the third digit is not drawn as a cliff."""
        low, high = min(estimate.low, mark), max(estimate.high, mark)
        margin = max(high - low, abs(mark) / 10) / 3
        return cls(estimate, mark, low - margin, high + margin)


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str
    gauge: Gauge
    #: Whether the verdict rests on this figure.
    decisive: bool = False


@dataclass(frozen=True)
class Bars:
    """A bar chart, in which up to three series lie over each other."""

    title: str
    labels: Sequence[str]
    #: {name in the legend: a value for each label}. The first is drawn wide and grey, the second
    #: narrow and blue, and the third as a stroke. A series with no values is left out.
    series: Mapping[str, Sequence[float]]
    #: The places of the bars that show a fault.
    faulty: Sequence[int] = ()
    form: Callable[[float], str] = percent
    #: Upright bars share a few labels. Level ones each have a label and a figure.
    is_upright: bool = False

    @classmethod
    def of_column(cls, profile: Profile, *, marked: bool = False, weighted: bool = False) -> Bars:
        """Red bars belong only under the sentence that gives their share, so they are optional."""
        series = {
            "Reference": profile.reference,
            "Incoming": profile.incoming,
            "Reweighted": profile.reweighted if weighted else (),
        }
        is_upright = profile.ordered and len(profile.cells) > 4 and not profile.faulty
        faulty = profile.faulty if marked else ()
        return cls(code(profile.column), profile.cells, series, faulty, is_upright=is_upright)


@dataclass(frozen=True)
class Course:
    """One measure over periods, which a page draws as a line with a dot for each."""

    title: str
    periods: Sequence[str]
    #: None for a period that lacks the measure.
    estimates: Sequence[Estimate | None]
    #: Each dot's colour: an action, or "past" for a period that was not judged.
    actions: Sequence[str]
    #: The limit that each period was held to. None for a period that had none.
    limits: Sequence[float | None] = ()
    form: Callable[[float], str] = number
    #: The positions of the periods that begin on a new reference.
    breaks: Sequence[int] = ()


@dataclass(frozen=True)
class Choice:
    """One way to answer an open item."""

    label: str
    #: What it does to the training set.
    effect: str
    #: Ready to paste into a shell.
    command: str = ""


@dataclass(frozen=True)
class Card:
    """Something at a gate that a person can answer."""

    state: str
    #: The gate, and the periods at fault.
    title: str
    cause: str
    choices: Sequence[Choice] = ()
    links: Links = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """A few sentences, then a table, a list, or both."""

    name: str
    title: str
    sentences: Sequence[str] = ()
    header: Sequence[str] = ()
    #: The positions of the columns that hold numbers.
    numeric: Sequence[int] = ()
    rows: Sequence[Sequence[str]] = ()
    #: Each item is a few texts that make one line.
    items: Sequence[Sequence[str]] = ()
    footnote: str = ""
    #: A SQL condition that selects the rows which the table gives examples of.
    rule: str = ""
    #: Whether it is detail that the verdict does not rest on.
    is_folded: bool = False
    #: On a page, where each row's first cell leads, if anywhere.
    links: Sequence[str | None] = ()
    #: Only a page draws these.
    charts: Sequence[Bars | Course] = ()
    #: A page shows these in place of `items`.
    cards: Sequence[Card] = ()

    def has_text(self) -> bool:
        """False where it holds only charts, which no rendering but the page can show."""
        return bool(self.sentences or self.rows or self.items or self.rule)


@dataclass(frozen=True)
class Summary:
    #: An action, or the kind of page, such as "replay".
    badge: str
    headline: str
    scope: str
    reasons: Sequence[str]
    next_step: str
    #: How many of the reasons a page shows before it folds the rest.
    reasons_on_top: int = 3
    #: What else a reader must know before acting, as a label and a text for each.
    notices: Sequence[tuple[str, str]] = ()
    #: What to do in place of the next step, if the reader knows better.
    other_way: str = ""
    #: What it is about, as a label and a text for each fact.
    about: Sequence[tuple[str, str]] = ()
    #: The same for the tables and their versions, which go at the foot.
    sources: Sequence[tuple[str, str]] = ()
    figures: Sequence[Figure] = ()
    #: Small charts for a page's first screen.
    panels: Sequence[Section] = ()
    sections: Sequence[Section] = ()
    nav: Links = field(default_factory=dict)
    #: When the page was written, for a page whose copies go out of date.
    written: str = ""


@dataclass(frozen=True)
class RunStatus:
    """What has become of a report since its verdict, as its gate's history tells."""

    #: Such as allowed, rejected, superseded or waiting. Empty where nothing has happened.
    state: str = ""
    #: Who did that, when and why.
    text: str = ""
    #: What is still open.
    cards: Sequence[Card] = ()


def card_section(name: str, title: str, cards: Sequence[Card]) -> Section:
    """The cards, and the same as lines of text."""
    items: list[Sequence[str]] = []
    for card in cards:
        items.append((f"{card.state.upper()} {card.title}: ", card.cause))
        items += [
            (f"{each.label}: {each.effect}", each.command and code(f"  $ {each.command}", 2_000))
            for each in card.choices
        ]
    return Section(name, title, items=items, cards=cards)


def interval(estimate: Estimate, form: Callable[[float], str]) -> str:
    return f"{form(estimate.low)} to {form(estimate.high)}"


def more_in_json(total: int, shown: int) -> str:
    return f"report.json lists {total - shown:,} more." if total > shown else ""
