"""`Gate`: the rules of `_gate` on a user's table, with a folder as their memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

import numpy as np
import pandas as pd

from shiftguard._core import files
from shiftguard._core.durations import DAY, Step, in_words, seconds_in
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.options import ARGUMENTS, Options
from shiftguard._core.phrases import counted, listed
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate.calendar import Calendar, parse_length, parse_start, zone_of
from shiftguard._gate.checker import Checker
from shiftguard._gate.memory import Judgement
from shiftguard._gate.newest import newest_ended
from shiftguard._gate.notes import Notes
from shiftguard._gate.sound import SoundRows
from shiftguard._gate.store import RowStore
from shiftguard._gate.table import Lengths, TablePeriods
from shiftguard._gate.weights import needs_function, training_weights
from shiftguard._monitoring import history
from shiftguard._monitoring.gate_records import Records, details, read_records
from shiftguard._monitoring.saved_runs import is_report_of
from shiftguard._policy.policy import as_policy
from shiftguard._report.privacy import errors_without_values
from shiftguard._report.report import Report
from shiftguard._report.signing import signed
from shiftguard._sources.base import Source
from shiftguard._sources.frames import PandasSource
from shiftguard._sources.opening import opened
from shiftguard._table.reading.frames import read_frame
from shiftguard._table.reading.time_range import newest_times
from shiftguard._table.time.periods import MAX_PERIODS

Start = str | date | np.datetime64

#: What a check adds to its report's metadata, and a later check of the same run works out anew.
_OWN_METADATA = ("matured_labels", "fault_since")
_MEND_HISTORY = (
    "Restore the file from a backup. Or remove it, check its period again, and repeat any answer "
    "that it held."
)


class Gate:
    """Checks each new period of one growing table, and hands over the rows to train on.

    A period that is blocked stays out of later references and of training, until a person allows
    it or a new check of it holds. The folder is the gate's whole memory, so another process with
    the same arguments carries on.

    Args:
        folder: A folder or URL, for this gate's history and reports.
        time: The column that dates the rows.
        every: The length of a period, such as "D", "7D" or "M".
        window: How far back the reference reaches, such as "52W".
        label_delay: How long a row's label takes to be final, such as "21D". Younger labels
            count as unknown, whatever they hold.
        policy: As in `compare`. With `max_faulty`, a few faulty rows are set aside.
        values: False keeps every value of the data out of the folder and the reports.
        **options: Any other option of `compare`, such as `target`.
    """

    def __init__(
        self,
        folder: Location,
        *,
        time: Hashable,
        every: str | timedelta,
        window: str | timedelta,
        label_delay: str | timedelta | None = None,
        policy: Any = None,
        values: bool = True,
        **options: Any,
    ) -> None:
        if unknown := [name for name in options if name not in ARGUMENTS]:
            raise InputError(f"Gate has no option {listed(unknown)}. Use: {', '.join(ARGUMENTS)}.")
        if time is None:
            raise InputError("A gate needs time=, the column that dates the rows.")
        files.filesystem(folder)  # Refuses what is neither a path nor a URL.
        self._folder, self._history = folder, join(folder, "history")
        self._step = parse_length("every", every)
        self._options = Options(time=time, every=every, **options)  # type: ignore[arg-type]
        self._lengths = _lengths(self._step, window, label_delay, self._options)
        self._policy, self._values = as_policy(policy), values

    def check(
        self,
        table: Any,
        start: Start | None = None,
        *,
        run_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Report:
        """Compare one period with the sound rows of the window before it, and remember the verdict.

        Earlier periods that were skipped, or have gained rows, are checked first. Labels that
        have just become final are judged too.

        Args:
            table: The whole table, named in any way that `compare` takes. Only the rows of the
                period and its window are read.
            start: When the period begins. By default, the newest period that has ended.
            run_id: Names the run in the history. By default, the period's start.
            metadata: JSON values to keep in the report.

        Returns:
            The report, which is also saved in the folder under `runs`.

        Raises:
            InputError: The call is wrong, or does not fit the gate's first check.
            SourceError: The table or the folder could not be reached.
        """
        moment, facts = None if start is None else parse_start(start), dict(metadata or {})
        run: dict[str, Any] = {"run_id": run_id, "time": None}
        with self._recording_errors(run, facts):
            records = self._records()
            if records.damage:
                return self._damaged(records, facts)
            if records.calendar is not None and moment is not None:
                run |= self._run(records, records.calendar.period_starting(moment), run_id)
            with opened(table) as source:
                calendar = records.calendar = records.calendar or self._calendar(source, moment)
                if moment is None:
                    period = self._newest(source, records)
                else:
                    period = calendar.period_starting(moment)
                run |= self._run(records, period, run_id)
                with self._checker(source, records, period) as checker:
                    return self._check(checker, records, period, run["run_id"], facts)

    def allow(
        self, start: Start, reason: str, *, lasting: bool = False, by: str | None = None
    ) -> Report | None:
        """Say that a period, or its labels, are sound after all.

        Args:
            start: When the period begins.
            reason: Kept in the history, for whoever looks into this later.
            lasting: Its findings are normal from now on. Later periods that show the same pass.
            by: Who decided. By default your login.

        Returns:
            The period's report, which now holds. None for a period from before the first check.
        """
        self._answer("allowed", start, reason, by, lasting=lasting)
        records = self._whole_records()
        period = _calendar_of(records, self._folder).period_starting(parse_start(start))
        return self._saved_report(records, period) if period in records.verdicts else None

    def reject(self, start: Start, reason: str, *, by: str | None = None) -> None:
        """Say that a period is broken. It stays out, and needs no further look.

        It comes back if it is allowed, or if its rows are mended and a check of it then holds.
        """
        self._answer("rejected", start, reason, by)

    def training_rows(
        self, table: Any, start: Start | None = None
    ) -> tuple[pd.DataFrame, pd.Series]:
        """The sound, labelled rows of a period and its window, and a weight for each.

        If the table has changed since the period's check, that check is run again first.

        Args:
            table: The whole table, as for `check`.
            start: When the period begins. By default, the latest that was checked.

        Raises:
            InputError: The period was not checked, or its check did not hold.
            SourceError: The table or the folder could not be reached.
        """
        records = self._whole_records()
        calendar = _calendar_of(records, self._folder)
        if start is None:
            period = max(records.verdicts)
        elif (period := calendar.period_starting(parse_start(start))) not in records.verdicts:
            raise InputError(f"The period {calendar.name(period)} has no verdict. Check it first.")
        with (
            nullcontext() if self._values else errors_without_values(),
            opened(table) as source,
            self._checker(source, records, period) as checker,
        ):
            report = self._saved_report(records, period)
            if not checker.is_current(period):
                facts = {k: v for k, v in report.metadata.items() if k not in _OWN_METADATA}
                run = self._run(records, period, None)
                with self._recording_errors(run, facts):
                    report = self._check(checker, records, period, run["run_id"], facts)
            _require_held(report, records, period)
            if needs_function(report) and report.weights and report.weights.function is None:
                report = replace(report, weights=checker.compare(period, Notes())[0].weights)
            rows = read_frame(checker.training_set(period))
            if rows.empty:
                raise InputError(
                    f"As of {calendar.name(period)} no row is sound and has a final label. Wait "
                    "for labels to mature, or allow the periods that are held back."
                )
            if not rows.index.is_unique and not isinstance(table, pd.DataFrame):
                rows = rows.reset_index(drop=True)  # Each read of a file numbers its rows from 0.
            return rows, training_weights(report, rows, checker.periods.options.sample_weight)

    def __repr__(self) -> str:
        return f"<Gate at {shown(self._folder)}>"

    def _last_ended(self, moment: datetime) -> pd.Timestamp:
        """For a scheduler with no data interval: the start of the last period ended by then."""
        when = parse_start(moment)
        calendar = self._records().calendar
        if calendar is None:
            midnight = Calendar.of(self._step, None, None)
            start = midnight.start(midnight.period_at(when.tz_localize(None)) - 1)
            return start if when.tzinfo is None else start.tz_localize(when.tzinfo)
        return calendar.start(calendar.period_at(when) - 1)

    def _run_id(self, start: Start) -> str:
        """The id of the period's latest run."""
        records = self._records()
        period = _calendar_of(records, self._folder).period_starting(parse_start(start))
        return self._run(records, period, None)["run_id"]

    def _can_last(self, start: Start) -> bool:
        """Whether allowing the period as lasting would make anything normal."""
        records = self._records()
        period = _calendar_of(records, self._folder).period_starting(parse_start(start))
        return bool(records.memory[period].findings_that_can_last)

    def _records(self) -> Records:
        records = read_records(self._history)
        if (calendar := records.calendar) is None:
            return records
        if records.time != self._options.time:
            was, now = f"time={records.time!r}", f"time={self._options.time!r}"
        elif _in_one_unit(calendar.grid.step) != _in_one_unit(self._step):
            was = f"periods of {in_words(calendar.grid.step)}"
            now = f"every={self._options.every!r}"
        else:
            return records
        raise InputError(
            f"The gate in {shown(self._folder)} was begun with {was}, and is now given {now}. "
            "Its memory would not fit: go back to that, or give this gate a new folder."
        )

    def _whole_records(self) -> Records:
        if (records := self._records()).damage:
            raise InputError(f"{_damage(records)} {_MEND_HISTORY}")
        return records

    def _calendar(self, source: Source, start: pd.Timestamp | None) -> Calendar:
        """For the first check. The table's own zone shows in any one of its times."""
        time, length = str(self._options.time), timedelta(seconds=seconds_in(self._step))
        times = newest_times(source, time, 1, before=None if start is None else start + length)
        if times.empty:
            times = newest_times(source, time, 1)
        return Calendar.of(self._step, start, zone_of(times))

    def _newest(self, source: Source, records: Records) -> int:
        calendar, now = _calendar_of(records, self._folder), pd.Timestamp.now("UTC")
        period = newest_ended(source, str(self._options.time), calendar, now)
        # A feed that has stopped must not pass each week on its last good period.
        checked = records.first_recorded.get(period)
        is_stalled = checked and (now - checked).total_seconds() > seconds_in(self._step) / 2
        return min(period + bool(is_stalled), calendar.period_at(now) - 1)

    def _run(self, records: Records, period: int, run_id: str | None) -> dict[str, Any]:
        """The run's id and its place on the timeline."""
        calendar, earlier = _calendar_of(records, self._folder), records.verdicts.get(period)
        own = calendar.name(period).replace(" ", "T").replace(":", "")
        time = calendar.start(period).to_pydatetime()
        return {"run_id": run_id or (earlier and earlier.run_id) or own, "time": time}

    @contextmanager
    def _recording_errors(self, run: dict[str, Any], facts: Mapping[str, Any]) -> Iterator[None]:
        """`run` is filled in as soon as the period is known."""
        with nullcontext() if self._values else errors_without_values():
            try:
                yield
            except Exception:
                link = facts.get("links", {}).get("Task") or facts.get("url")
                about = {"about": facts, "link": link, "values": self._values}
                with history.recording_errors(self._history, **run, **about):
                    raise

    @contextmanager
    def _checker(self, source: Source, records: Records, period: int) -> Iterator[Checker]:
        calendar = _calendar_of(records, self._folder)
        with RowStore() as store:
            periods = TablePeriods(source, store, calendar, self._lengths, self._options, period)
            yield Checker(SoundRows(periods, records.memory), self._policy, self._values)

    def _check(
        self, checker: Checker, records: Records, period: int, run_id: str, facts: dict[str, Any]
    ) -> Report:
        return checker.check(period, partial(self._record, records, {period: run_id}, facts))

    def _record(
        self,
        records: Records,
        run_ids: Mapping[int, str],
        facts: Mapping[str, Any],
        period: int,
        report: Report,
        learned: Sequence[Judgement],
    ) -> Report:
        """Save a period's report, and add its verdict to the history."""
        calendar, memory = _calendar_of(records, self._folder), records.memory
        run = self._run(records, period, run_ids.get(period))
        folder = join(self._folder, "runs", _folder_name(run["run_id"]))
        own = {
            "run_id": run["run_id"],
            "period_start": calendar.start(period).isoformat(),
            "period_end": calendar.start(period + 1).isoformat(),
            "window": in_words(self._lengths.window),
            "report_folder": shown(folder),
        }
        # The comparison was given stored rows, and could not see that they came from a frame.
        tables = {
            role: replace(table, name=None) if table.name == PandasSource.name else table
            for role, table in report.tables.items()
        }
        report = replace(report, tables=tables).with_metadata(**{**facts, **own})
        if report.verdict.action != Action.PASS:
            report = replace(report, override=records.override(period))
        if not self._values:
            report = report.without_values()
        stored = details(str(self._options.time), calendar, period, memory.first, learned)
        history.save_run(self._history, report, folder, **run, details=stored)
        return report

    def _damaged(self, records: Records, facts: Mapping[str, Any]) -> Report:
        """Nothing is compared, since the damaged record may be the one that holds a period back."""
        problems = (Reason("damaged_record", _damage(records)),)
        # The overview reads only recent runs, and would not see damage in an old one.
        error = InputError(problems[0].message)
        history.record_error(self._history, error, run_id=None, about=facts)
        findings = Findings(reference_rows=0, incoming_rows=0, problems=problems)
        report = Report.from_findings(findings, self._policy)
        verdict = replace(report.verdict, reasons=problems, next_step=_MEND_HISTORY)
        return replace(report, verdict=verdict).with_metadata(**facts)

    def _answer(
        self,
        kind: Literal["allowed", "rejected"],
        start: Start,
        reason: str,
        by: str | None,
        *,
        lasting: bool = False,
    ) -> None:
        records = self._whole_records()
        calendar = _calendar_of(records, self._folder)
        period = calendar.period_starting(parse_start(start))
        run, known = self._run(records, period, None), records.memory[period]
        reason, by, _ = signed(reason, by)
        answer: dict[str, Any] = {"reason": reason, "by": by, "lasting": lasting}
        answer["details"] = details(str(self._options.time), calendar, period)
        if period in records.verdicts:
            history.record_answer(self._history, kind, run_id=run["run_id"], **answer)
        elif kind == "rejected" or known.is_rejected or known.labels is not None:
            history.record_event(self._history, kind, **run, **answer)
        else:
            raise InputError(
                f"The period {calendar.name(period)} has no verdict to allow. Check it first."
            )

    def _saved_report(self, records: Records, period: int) -> Report:
        """The period's latest report, with its weight function if its files are still there."""
        verdict = records.verdicts[period]
        report = verdict.report
        with suppress(ShiftguardError):
            saved = Report.load(verdict.folder or "")
            report = saved if is_report_of(verdict, saved) else report
        return replace(report, override=records.override(period))


def _lengths(step: Step, window: object, label_delay: object, options: Options) -> Lengths:
    length = parse_length("window", window)
    is_none = label_delay in (None, 0, "0D", timedelta(0))
    delay = None if is_none else parse_length("label_delay", label_delay)
    periods = seconds_in(length) / seconds_in(step)
    if not 0.9 <= periods <= MAX_PERIODS:  # Months differ in length by a tenth.
        raise InputError(
            f"window={window!r} must hold from 1 to {MAX_PERIODS:,} periods of "
            f"every={options.every!r}."
        )
    if delay is not None and options.target is None:
        raise InputError("label_delay= needs target=, the column of labels.")
    if delay is not None and seconds_in(delay) >= seconds_in(length):
        raise InputError(
            f"label_delay={label_delay!r} leaves next to no final labels in window={window!r}. "
            "Make the window longer."
        )
    return Lengths(length, delay)


def _in_one_unit(step: Step) -> Step:
    return (step[0] * 7 * int(DAY), "s") if step[1] == "W" else step


def _calendar_of(records: Records, folder: Location) -> Calendar:
    if records.calendar is None:
        raise InputError(
            f"The gate in {shown(folder)} has checked no period yet. Run a check first."
        )
    return records.calendar


def _folder_name(run_id: str) -> str:
    """Safe as one name in a path. fsspec reads a double colon as a chain of URLs."""
    name = quote(run_id, safe=":+").replace("::", "%3A%3A")
    return name if name.strip(".") else name.replace(".", "%2E")


def _damage(records: Records) -> str:
    more = len(records.damage) - 1
    others = f" And {counted(more, 'more record')}." if more else ""
    return (
        f"The gate's memory is damaged, so it cannot tell which rows are sound. "
        f"{records.damage[0]}{others}"
    )


def _require_held(report: Report, records: Records, period: int) -> None:
    name = _calendar_of(records, "").name(period)
    if records.memory[period].is_rejected:
        raise InputError(f"The period {name} was rejected, so there are no rows as of then.")
    if not report.holds():
        raise InputError(
            f"The check of {name} did not hold, so there are no rows to train on. "
            f"{report.verdict.reasons[0].message} {report.verdict.next_step}"
        )
