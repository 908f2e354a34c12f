"""Go through a history a period at a time, comparing each with the reference as it then stood."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from shiftguard._api import compare_with
from shiftguard._core.durations import Step
from shiftguard._core.options import Options
from shiftguard._core.results.backtest import Backtest
from shiftguard._gate.checker import Checker
from shiftguard._gate.memory import Memory
from shiftguard._gate.sound import SoundRows
from shiftguard._gate.store import RowStore
from shiftguard._monitoring.replayed import ReplayedPeriods, read_periods
from shiftguard._policy.policy import Policy
from shiftguard._report.report import Report
from shiftguard._sources.opening import opened

Progress = Callable[[str], None] | None


@dataclass(frozen=True, eq=False)
class Walked:
    reports: dict[str, Report]
    skipped: dict[str, str]
    backtest: Backtest | None = None


def walk(
    tables: tuple[Any, Any],
    options: Options,
    every: str | int | timedelta,
    window: Step | None,
    policy: Policy,
    progress: Progress,
) -> Walked:
    with RowStore() as store:
        with opened(tables[0]) as reference, opened(tables[1]) as history:
            periods = read_periods(store, (reference, history), options, every, window)
        go_through = _compare_each if options.model is None else _run_gate
        return go_through(periods, policy, progress)


def _compare_each(periods: ReplayedPeriods, policy: Policy, progress: Progress) -> Walked:
    """With no model nothing is trained, so a rolling reference takes in every period."""
    reports = {}
    for number, name in _announced(periods, progress):
        reference = periods.select(periods.rows_before(0 if periods.window is None else number))
        batch, _ = periods.batch(periods.rows_in(number))
        reports[name] = _kept(compare_with(reference, batch, periods.options, policy), periods)
    return Walked(reports, periods.skipped)


def _run_gate(periods: ReplayedPeriods, policy: Policy, progress: Progress) -> Walked:
    """The rules of `Gate`, with a memory that is not stored and nobody to answer a block."""
    from shiftguard._monitoring.backtest import Backtester

    sound = SoundRows(periods, Memory())
    checker, reports = Checker(sound, policy), {}
    backtester = Backtester(periods.options, periods.select(periods.rows_before(0)))
    for number, name in _announced(periods, progress):
        report = checker.check(number, record=lambda _period, report, _learned: report)
        reports[name] = _kept(report, periods)
        sound_rows = sound.rows(number)
        scored, _ = periods.batch(sound_rows if len(sound_rows) else periods.rows_in(number))
        backtester.score(scored, is_sound=len(sound_rows) > 0)
        if number + 1 == len(periods.periods):
            break
        # Both models learn from the window before the next period, so that the contest is fair.
        every_row = periods.select(periods.rows_before(number + 1))
        trusted = sound.labelled(sound.reference(number + 1, number + 1), number)
        backtester.retrain(every_row, periods.select(trusted), report)
    blocks = sum(not report.holds() for report in reports.values())
    return Walked(reports, periods.skipped, backtester.result(list(reports), blocks))


def _announced(periods: ReplayedPeriods, progress: Progress) -> Iterator[tuple[int, str]]:
    for number, name in enumerate(periods.periods):
        if progress is not None:
            progress(f"period {number + 1} of {len(periods.periods)}: {name}")
        yield number, name


def _kept(report: Report, periods: ReplayedPeriods) -> Report:
    """A weight for every row of every period's window would outgrow the history itself."""
    if periods.window is None:
        return report
    weights = report.weights and replace(report.weights, sample_weight=None, training_weight=None)
    return replace(report, weights=weights, reference_keys=None)
