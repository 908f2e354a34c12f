"""`replay` and its result."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Self

import pandas as pd

from shiftguard._compare.policy.policy import Policy, as_policy
from shiftguard._core.durations import in_words
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import shown
from shiftguard._core.options import ARGUMENTS, Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.backtest import Backtest
from shiftguard._gate.checker import Checker
from shiftguard._gate.ledger import Ledger, Run
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.schedule import parse_label_delay
from shiftguard._gate.store import RowStore
from shiftguard._monitoring import suggestion
from shiftguard._monitoring.gate_status import read_whole_gate
from shiftguard._monitoring.replayed import parse_window, read_table
from shiftguard._monitoring.timelines import GateTimeline, labels
from shiftguard._monitoring.trend import FEWEST_PERIODS, Trend, find_trend
from shiftguard._report.forms.plain_text import plain_text
from shiftguard._report.report import Report
from shiftguard._report.store.encoding import plain
from shiftguard._report.timeline.page import timeline_page
from shiftguard._report.timeline.replay import entries_of, summarise_replay
from shiftguard._report.wording.about import promotions
from shiftguard._report.wording.outline import Summary
from shiftguard._sources.opening import opened

FORMAT_VERSION = 1

#: Among a report's metadata, the facts in which a gate names periods.
_DATED_FACTS = {
    *("fault_since", "matured_labels", "training"),
    *("period_start", "period_end", "run_id", "report_folder"),
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d[\d:]*\d(?:[+-]\d\d:\d\d)?)?")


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

    @classmethod
    def from_history(cls, folder: str | os.PathLike[str]) -> Replay:
        """The runs that a pipeline recorded in a history folder, each as one period.

        It assumes that they are the runs of one gate. `record_run` has an example.
        """
        gate = read_whole_gate(folder)
        if not gate.judged:
            failed = "".join(
                f" The last try failed: {x.latest.event.reason}" for x in gate.open[:1]
            )
            raise SourceError(f"No run is recorded in {shown(folder)} with a verdict.{failed}")
        return RecordedRuns.of(GateTimeline(gate))

    def to_frame(self) -> pd.DataFrame:
        """One row per period. A measure that a period lacks is NaN."""
        return pd.DataFrame(map(_row, self.periods, self.reports), columns=list(_COLUMNS))

    def suggest_policy(self, *, exclude: Iterable[str] = ()) -> Policy:
        """Limits that batches like these pass, and that a broken column does not.

        It assumes that the periods were ordinary, and cover the seasons that the limits will meet.

        Args:
            exclude: Labels from `periods` that were not ordinary, such as a known outage.

        Raises:
            InputError: Too few periods are left to learn from.

        Examples:
            >>> import numpy as np, pandas as pd, shiftguard as sg
            >>> rows = pd.DataFrame({"x": np.random.default_rng(0).normal(size=2200)})
            >>> policy = sg.replay(rows[:1000], rows[1000:], every=200).suggest_policy()
            >>> sg.compare(rows[:1000], rows[-200:] * 100, policy=policy).holds()
            False
        """
        excluded = {exclude} if isinstance(exclude, str) else set(exclude)
        if unknown := excluded.difference(self.periods):
            raise InputError(
                f"exclude names {listed(sorted(map(str, unknown)))}, which `periods` does not. "
                f"The periods are {listed(self.periods)}."
            )
        pairs = list(zip(self.periods, self.reports, strict=True))
        ordinary = _compared(x for x in pairs if x[0] not in excluded)
        since = _latest_reference(self)
        if since:
            recent = _compared(x for x in pairs[since:] if x[0] not in excluded)
            if len(recent) >= suggestion.FEWEST_PERIODS:
                ordinary = recent
                how = f"come from the {len(recent)} periods since"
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
        return self._shown(values)._page()

    def to_dict(self, *, values: bool = True) -> dict[str, Any]:
        """As JSON values. `values=False` leaves out all raw values."""
        return self._shown(values)._as_dict()

    def _repr_html_(self) -> str:
        return self._page(notebook=True)

    def __str__(self) -> str:
        return plain_text(self._summary())

    def _summary(self, *, is_page: bool = False) -> Summary:
        return summarise_replay(self, is_page=is_page)

    def _page(self, **context: Any) -> str:
        return timeline_page(self._summary(is_page=True), entries_of(self), **context)

    def _as_dict(self) -> dict[str, Any]:
        backtest = self.backtest and plain(self.backtest) | {"totals": plain(self.backtest.totals)}
        return {
            "format_version": FORMAT_VERSION,
            "trend": plain(self.trend),
            "skipped": plain(self.skipped),
            "promotions": [self.periods[place] for place in promotions(self.reports)],
            "backtest": backtest,
            "periods": [
                {"period": period, "report": report.to_dict()}
                for period, report in zip(self.periods, self.reports, strict=True)
            ],
        }

    def _shown(self, values: bool) -> Self:
        return self if values else self._without_values()

    def _without_values(self) -> Self:
        """A period's date is a value of the time column, so it is numbered wherever it stands."""
        names = {period: f"period {place}" for place, period in enumerate(self.periods, 1)}
        periods = tuple(names.values())
        trend = self.trend
        if trend and trend.period:
            name = names[trend.period]
            trend = replace(trend, period=name, evidence=trend.evidence.replace(trend.period, name))
        return replace(
            self,
            periods=periods,
            reports=tuple(_undated(each.without_values(), names) for each in self.reports),
            trend=trend,
            backtest=self.backtest and replace(self.backtest, periods=periods),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedRuns(Replay):
    """A `Replay` of a history, which also shows how its gate stands."""

    _timeline: GateTimeline = field(repr=False)

    @classmethod
    def of(cls, timeline: GateTimeline) -> RecordedRuns:
        return cls(**vars(replay_of_runs(timeline.gate.judged)), _timeline=timeline)

    def _summary(self, *, is_page: bool = False) -> Summary:
        return self._timeline.summary(self)

    def _page(self, **context: Any) -> str:
        return self._timeline.html({}, self, **context)

    def _as_dict(self) -> dict[str, Any]:
        return super()._as_dict() | self._timeline.to_dict()

    def _without_values(self) -> Self:
        return replace(super()._without_values(), _timeline=replace(self._timeline, values=False))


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
    with closing(RowStore()) as store:
        with opened(reference) as old, opened(history) as new:
            table, names, skipped = read_table(store, (old, new), settings, every, length, delay)
        origin = LivePeriod(0, table, Ledger(), as_policy(policy))
        return run_through(list(map(origin.at, names)), skipped, progress)


def run_through(
    periods: Sequence[LivePeriod],
    skipped: dict[str, str],
    progress: Callable[[str], None] | None = None,
) -> Replay:
    """Have a gate in memory check these periods in their order, and backtest its model on them."""
    length, backtester = periods[0].schedule.window, None
    window = length and in_words(length)
    if periods[0].table.options.model is not None:
        from shiftguard._monitoring.backtest import Backtester

        backtester = Backtester(periods[0])
    reports = []
    for place, period in enumerate(periods, 1):
        if progress is not None:
            progress(f"period {place} of {len(periods)}: {period.name}")
        report = Checker(period).check()
        if backtester is not None:
            backtester.score(period)
            if place < len(periods):
                backtester.retrain(period, periods[place], report)
        if window:  # A weight for every row of every window would outgrow the history.
            bare = report.weights and replace(
                report.weights, sample_weight=None, training_weight=None
            )
            report = replace(report, weights=bare, reference_keys=None)
            report = report.with_metadata(window=window)  # So none counts as promoted.
        reports.append(report)
    names = tuple(each.name for each in periods)
    blocks = sum(not x.holds() for x in reports)
    backtest = backtester.result(names, blocks) if backtester else None
    return _with_trend(Replay(names, tuple(reports), None, skipped, backtest, window))


def replay_of_runs(runs: Sequence[Run]) -> Replay:
    reports = tuple(run.report for run in runs)
    window = reports[-1].metadata.get("window") if reports else None
    return _with_trend(Replay(tuple(labels(runs)), reports, None, {}, window=window))


def _with_trend(replay: Replay) -> Replay:
    """And with a note on what its periods are too few for."""
    pairs = list(zip(replay.periods, replay.reports, strict=True))
    skipped = replay.skipped
    since = _latest_reference(replay)
    if since:  # A new reference is itself a step in every measure.
        skipped["periods before the last promotion"] = (
            "They were measured against another reference, so the trend leaves them out."
        )
    trend = find_trend(_full(pairs[since:]))
    if trend is None:
        count = len(_compared(pairs[since:]))
        skipped["trend"] = _too_few("Telling a break from drift", FEWEST_PERIODS, count)
    count = len(_compared(pairs))
    if count < suggestion.FEWEST_PERIODS:
        skipped["policy"] = _too_few("Suggesting limits", suggestion.FEWEST_PERIODS, count)
    return replace(replay, trend=trend)


def _latest_reference(replay: Replay) -> int:
    """The position of the first report on the latest reference."""
    return max(promotions(replay.reports), default=0)


def _full(periods: Iterable[tuple[str, Report]]) -> dict[str, Report]:
    """Those with at least half the usual rows: a short one differs more by chance alone."""
    reports = dict(periods)
    least = pd.Series([report.incoming_rows for report in reports.values()]).median() / 2
    return {period: report for period, report in reports.items() if report.incoming_rows >= least}


def _compared(periods: Iterable[tuple[str, Report]]) -> list[Report]:
    return [report for report in _full(periods).values() if report.shift is not None]


def _undated(report: Report, names: Mapping[str, str]) -> Report:
    """With these `names` in place of the periods that a gate has spoken of."""
    facts = {key: report.metadata[key] for key in _DATED_FACTS.intersection(report.metadata)}
    said = _DATE.sub(lambda date: names.get(date[0], "…"), json.dumps([report.warnings, facts]))
    cautions, facts = json.loads(said)
    return replace(report, warnings=tuple(cautions)).with_metadata(**facts)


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
    if shift := report.shift:
        row.update(auc=shift.auc.value, auc_low=shift.auc.low, auc_high=shift.auc.high)
        row["p_value"] = shift.p_value
        row["top_column"] = next((c for c, share in shift.importances.items() if share > 0), None)
    if report.support:
        row["unsupported"] = report.support.unsupported_fraction.value
    if report.weights:
        row["effective_rows"] = report.weights.effective_sample_size
    if metric := report.performance:
        row["expected"] = metric.expected.value
        if metric.observed is not None:
            row["observed"] = metric.observed
    return row
