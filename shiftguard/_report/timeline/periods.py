"""What a timeline is made from, and how its periods are named."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from shiftguard._core.results.backtest import Backtest
from shiftguard._report.report import Report

PERIODS_DRAWN = 1_000


class Periods(Protocol):
    """What is shown of a `Replay`."""

    @property
    def reports(self) -> Sequence[Report]: ...
    @property
    def periods(self) -> Sequence[str]: ...
    @property
    def trend(self) -> Any: ...
    @property
    def skipped(self) -> dict[str, str]: ...
    @property
    def backtest(self) -> Backtest | None: ...
    @property
    def window(self) -> str | None: ...
    @property
    def gate(self) -> str | None: ...


@dataclass(frozen=True)
class Timeline:
    """A gate's latest runs, in which no trend was looked for."""

    periods: Sequence[str]
    reports: Sequence[Report]
    gate: str
    skipped: dict[str, str]
    trend: None = None
    backtest: None = None
    window: None = None


def labels_of(replay: Periods, values: bool) -> dict[str, str]:
    """A period's label is a value of the time column, so it too can be left out."""
    return {
        period: period if values else f"period {place}"
        for place, period in enumerate(replay.periods, 1)
    }


def trend_evidence(replay: Periods, labels: dict[str, str]) -> str:
    evidence, period = str(replay.trend.evidence), replay.trend.period
    return evidence if period is None else evidence.replace(period, labels[period])


def with_or_without_values(report: Report, values: bool) -> Report:
    return report if values else report.without_values()
