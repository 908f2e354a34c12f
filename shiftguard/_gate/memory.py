"""What a check of a growing table adds to its verdict's event, for later checks to build on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shiftguard._core.results.evidence import Selector
from shiftguard._gate.findings import WHOLE_ROW, Finding

if TYPE_CHECKING:
    from shiftguard._gate.calendar import Calendar

#: {column: a digest of its cells}, with one of the whole rows under `WHOLE_ROW`.
Digests = Mapping[str, str]


@dataclass(frozen=True)
class SetAside:
    """How a period's quarantined rows are found again. With neither way, all its rows stay out."""

    selectors: tuple[Selector, ...] = ()
    #: Hashes of their keys.
    keys: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What was found in one period's rows, or in its late labels, as they then were."""

    period: int
    of_labels: bool = False
    #: The period whose run judged it. Its end decides which labels were final.
    as_of: int
    #: Whether it was judged along with the window, so that what it found stopped no run.
    is_audit: bool = False
    rows: int = 0
    #: Empty where an earlier release judged it.
    digests: Digests = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    set_aside: SetAside | None = None


@dataclass(frozen=True)
class Figures:
    """A column over a whole window. A rewrite of every period shows only against these."""

    #: The shares of rows that are null, that hold the commonest value, and that lie far out.
    #: At 1, no rise can be found.
    nulls: float = 1.0
    commonest: float = 1.0
    far: float = 1.0
    #: Its strongest correlation, and the two features that it is between.
    relation: float = 0.0
    pair: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Memory:
    #: The column that dates the rows, and the gate's calendar.
    time: str
    step: tuple[int, str]
    origin: str
    zone: str | None
    column_zone: str | None
    #: Whether a run that a person began chose that calendar, so that the schedule may choose again.
    is_provisional: bool = False
    #: The oldest period of the run's window.
    oldest: int | None = None
    judgements: tuple[Judgement, ...] = ()
    figures: Mapping[str, Figures] = field(default_factory=dict)
    #: The columns that are gone or rewritten. They keep their figures until that is answered.
    altered: tuple[str, ...] = ()

    @property
    def calendar(self) -> Calendar:
        # An overview of gates with fixed references needs no numerical library.
        from shiftguard._gate.calendar import Calendar
        from shiftguard._table.time.periods import Grid

        return Calendar(Grid.starting_at(self.step, self.origin), self.zone, self.column_zone)


def changed_columns(before: Digests, now: Digests) -> set[str]:
    changed = {name for name in {*before, *now} if before.get(name) != now.get(name)}
    # Cells that changed places among rows of one time leave each column's digest as it was.
    return set(now) if changed == {WHOLE_ROW} else changed
