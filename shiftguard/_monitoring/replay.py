"""`replay` and its result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import pandas as pd

from shiftguard._compare.policy.policy import Policy, as_policy
from shiftguard._core.durations import in_words
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import shown
from shiftguard._core.options import ARGUMENTS, Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.backtest import Backtest
from shiftguard._gate.checker import Checker
from shiftguard._gate.ledger import Ledger, Run, read_ledger
from shiftguard._gate.schedule import parse_label_delay
from shiftguard._gate.store import RowStore
from shiftguard._monitoring import suggestion
from shiftguard._monitoring.gate_status import GateStatus, read_gate
from shiftguard._monitoring.replayed import parse_window, read_table
from shiftguard._monitoring.run_names import labels
from shiftguard._monitoring.timelines import GateTimeline
from shiftguard._monitoring.trend import FEWEST_PERIODS, Trend, find_trend
from shiftguard._report.forms.plain_text import plain_text
from shiftguard._report.report import Report
from shiftguard._report.timeline import timeline_html, timeline_text
from shiftguard._report.wording.about import promotions
from shiftguard._sources.opening import opened


@dataclass(frozen=True, eq=False)
class Replay:
    """One report per period, oldest first, and what they show together.

    >>> import numpy as np, pandas as pd, shiftguard as sg
    >>> rows = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, 1100)})
    >>> len(sg.replay(rows[:500], rows[500:], every=200).reports)
    3
    """

    #: One label per report: when the period starts, or its rows.
    periods: tuple[str, ...]
    reports: tuple[Report, ...] = field(repr=False)
    #: None where there are too few periods to judge.
    trend: Trend | None
    #: {what was not done or was left out: why}. Quotes no values.
    skipped: dict[str, str]
    #: With `model=`, the model's loss under each way of deciding when to retrain.
    backtest: Backtest | None = None
    #: The length of a rolling reference, in words. None for a fixed one.
    window: str | None = None
    #: The gate's name, where the periods are the runs of a history.
    gate: str | None = None
    #: How that gate stands, which its timeline then shows.
    _status: GateStatus | None = field(default=None, repr=False)

    @classmethod
    def from_history(cls, folder: str | os.PathLike[str]) -> Replay:
        """The runs that a pipeline recorded in a history folder, each as one period."""
        gate = read_gate(folder, runs=0)
        if gate.judged and not gate.problems:
            return replace(replay_of_runs(gate.judged), _status=gate)
        ledger = read_ledger(folder)
        if ledger.damage:
            raise InputError(next(iter(ledger.damage.values())))
        failed = [each.reason for each in (*ledger.failures, *(x.last_try for x in ledger.runs))]
        ending = f" with a verdict. The last try failed: {failed[-1]}" if failed else "."
        raise SourceError(f"No run is recorded in {shown(folder)}{ending}")

    def to_frame(self) -> pd.DataFrame:
        """One row per period. A measure that a period lacks is NaN."""
        rows = [_row(*pair) for pair in zip(self.periods, self.reports, strict=True)]
        return pd.DataFrame(rows, columns=list(_COLUMNS))

    def suggest_policy(self, *, exclude: Iterable[str] = ()) -> Policy:
        """Limits that batches like these pass, and that a broken column does not.

        Args:
            exclude: Labels from `periods` that were not ordinary, such as a known outage.

        Raises:
            InputError: Too few periods are left to learn from.
        """
        excluded = {exclude} if isinstance(exclude, str) else set(exclude)
        if unknown := excluded.difference(self.periods):
            raise InputError(
                f"exclude names {listed(sorted(map(str, unknown)))}, which `periods` does not. "
                f"The periods are {listed(self.periods)}."
            )
        pairs = zip(self.periods, self.reports, strict=True)
        kept = [None if period in excluded else report for period, report in pairs]
        ordinary = _full_periods([report for report in kept if report], compared=True)
        if since := _since_promotion(self.reports):
            recent = _full_periods([report for report in kept[since:] if report], compared=True)
            if len(recent) >= suggestion.FEWEST_PERIODS:
                ordinary, how = recent, f"come from the {len(recent)} periods since"
            else:
                how = "pool periods measured against different references. Suggest them again later"
            warnings.warn(
                f"The reference was replaced at {self.periods[since]}, so the limits {how}.",
                stacklevel=2,
            )
        if len(ordinary) < suggestion.FEWEST_PERIODS:
            raise InputError(
                _too_few("Suggesting limits", suggestion.FEWEST_PERIODS, len(ordinary))
            )
        if self.trend is not None and self.trend.kind == "sudden" and not excluded:
            warnings.warn(
                f"{self.trend.evidence} The suggested limits may take both sides of that break as "
                "ordinary. If one side was a fault, pass its periods as exclude=.",
                stacklevel=2,
            )
        return suggestion.suggest(ordinary)

    def to_html(self, *, values: bool = True) -> str:
        """The timeline as one self-contained page. `values=False` leaves out all raw values."""
        if self._status:
            return GateTimeline(self._status, values=values).html({}, self)
        return timeline_html(self, values=values)

    def _repr_html_(self) -> str:
        if self._status:
            return GateTimeline(self._status).html({}, self, notebook=True)
        return timeline_html(self, notebook=True)

    def __str__(self) -> str:
        if self._status:
            return plain_text(GateTimeline(self._status).summary(self))
        return timeline_text(self)


def replay(
    reference: Any,
    history: Any,
    *,
    time: Hashable | None = None,
    every: str | int | timedelta,
    window: str | int | timedelta | None = None,
    label_delay: str | timedelta | None = None,
    model: Any = None,
    policy: Any = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Replay:
    """Go through a history as a gate would, with nobody to answer a block, and write nothing.

    Args:
        reference: As in `compare`. Where it has the `time` column, each comparison learns what
            is ordinary from its past periods.
        history: The later rows, in any order, named in any way that `compare` takes.
        time: The history's column of dates or times. It is not compared. With `every` a number
            of rows it may hold numbers, or be left out to keep the rows' own order.
        every: A period such as "7D", "12h", "W", "M", "Q" or "Y", or a number of rows.
        window: Makes the reference roll: each period is compared with the rows of so long before
            it, written as for `every`, or with so many rows before it.
        label_delay: How long a row's label takes to be final, as in `Gate`.
        model: An unfitted estimator or pipeline, as in `compare`. The result then has a
            `backtest`: its loss when retrained never, always, or as the gate says.
        policy: As in `compare`; it gives each period's verdict.
        progress: Called with a few words as each period starts.
        **options: Any other option of `compare`.

    Raises:
        InputError: The call is wrong, or the history has no rows with a time.
        SourceError: A table could not be reached.

    Examples:
        >>> import numpy as np, pandas as pd, shiftguard as sg
        >>> rows = pd.DataFrame({"x": np.random.default_rng(0).normal(size=600)})
        >>> rows.loc[500:, "x"] = -9999
        >>> sg.replay(rows[:400], rows[400:], every=100).to_frame()["action"].tolist()
        ['pass', 'block']
    """
    if unknown := [name for name in options if name not in ARGUMENTS]:
        raise InputError(f"replay has no option {listed(unknown)}. Use: {', '.join(ARGUMENTS)}.")
    settings = Options(time=time, model=model, **options)  # type: ignore[arg-type]
    if model is not None:
        from shiftguard._compare.model import with_model_task

        settings = with_model_task(settings)
    length = None if window is None else parse_window(window)
    delay = parse_label_delay(label_delay, length, settings)
    with RowStore() as store:
        with opened(reference) as old, opened(history) as new:
            table, names, skipped = read_table(store, (old, new), settings, every, length, delay)
        return run_through(Checker(table, Ledger(), as_policy(policy)), names, skipped, progress)


def run_through(
    checker: Checker,
    names: Mapping[int, str],
    skipped: dict[str, str],
    progress: Callable[[str], None] | None = None,
) -> Replay:
    """Have a gate in memory check these periods in their order, and backtest its model on them."""
    numbers, window, backtester = list(names), checker.schedule.window, None
    if checker.table.options.model is not None:
        from shiftguard._monitoring.backtest import Backtester

        backtester = Backtester(checker.sound, numbers[0])
    reports = []
    for place, number in enumerate(numbers, 1):
        if progress is not None:
            progress(f"period {place} of {len(numbers)}: {names[number]}")
        report = checker.check(number)
        if backtester is not None:
            backtester.score(number)
            if place < len(numbers):
                backtester.retrain(number, numbers[place], report)
        if window is not None:  # A weight for every row of every window would outgrow the history.
            bare = report.weights and replace(
                report.weights, sample_weight=None, training_weight=None
            )
            report = replace(report, weights=bare, reference_keys=None)
            report = report.with_metadata(window=in_words(window))  # So none counts as promoted.
        reports.append(report)
    periods, blocks = list(names.values()), sum(not report.holds() for report in reports)
    result = _summarise(
        periods, reports, skipped, backtester.result(periods, blocks) if backtester else None
    )
    return replace(result, window=window and in_words(window))


def replay_of_runs(runs: Sequence[Run]) -> Replay:
    result = _summarise(labels(runs), [run.report for run in runs], {})
    facts = runs[-1].report.metadata if runs else {}
    return replace(result, gate=str(facts.get("gate", "")), window=facts.get("window"))


def _summarise(
    periods: Sequence[str],
    reports: list[Report],
    skipped: dict[str, str],
    backtest: Backtest | None = None,
) -> Replay:
    # A new reference is itself a step in every measure.
    if since := _since_promotion(reports):
        skipped["periods before the last promotion"] = (
            "They were measured against another reference, so the trend leaves them out."
        )
    full = _full_periods(reports[since:])
    period_of = {id(report): period for period, report in zip(periods, reports, strict=True)}
    trend = find_trend([period_of[id(report)] for report in full], full)
    if trend is None:
        compared = sum(report.shift is not None for report in full)
        skipped["trend"] = _too_few("Telling a break from drift", FEWEST_PERIODS, compared)
    if (compared := len(_full_periods(reports, compared=True))) < suggestion.FEWEST_PERIODS:
        skipped["policy"] = _too_few("Suggesting limits", suggestion.FEWEST_PERIODS, compared)
    return Replay(tuple(periods), tuple(reports), trend, skipped, backtest)


def _since_promotion(reports: Sequence[Report]) -> int:
    """The position of the first report on the latest reference."""
    return (promotions(reports) or [0])[-1]


def _full_periods(reports: list[Report], *, compared: bool = False) -> list[Report]:
    """Those with at least half the usual rows: a short one differs more by chance alone."""
    least = pd.Series([report.incoming_rows for report in reports]).median() / 2
    return [
        report
        for report in reports
        if report.incoming_rows >= least and (report.shift is not None or not compared)
    ]


def _too_few(task: str, needed: int, found: int) -> str:
    return (
        f"{task} takes at least {needed} full periods that could be compared, and this has "
        f"{found}. Give a longer history, or choose another length of period."
    )


_COLUMNS = (
    *("period", "rows", "action", "kind", "auc", "auc_low", "auc_high", "p_value"),
    *("unsupported", "effective_rows", "top_column", "expected", "observed", "reasons"),
)


def _row(period: str, report: Report) -> dict[str, Any]:
    row: dict[str, Any] = {
        "period": period,
        "rows": report.incoming_rows,
        "action": str(report.verdict.action),
        "kind": report.kind,
        "reasons": ", ".join(dict.fromkeys(reason.code for reason in report.verdict.reasons)),
    }
    if (shift := report.shift) is not None:
        row.update(auc=shift.auc.value, auc_low=shift.auc.low, auc_high=shift.auc.high)
        row["p_value"] = shift.p_value
        row["top_column"] = next((c for c, share in shift.importances.items() if share > 0), None)
    if report.support is not None:
        row["unsupported"] = report.support.unsupported_fraction.value
    if report.weights is not None:
        row["effective_rows"] = report.weights.effective_sample_size
    if report.performance is not None:
        row["expected"] = report.performance.expected.value
        if report.performance.observed is not None:
            row["observed"] = report.performance.observed
    return row
