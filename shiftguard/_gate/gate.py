"""`Gate`: a checker on a user's table, with a folder that holds its log and its reports."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shiftguard._compare.policy.policy import as_policy
from shiftguard._core import files
from shiftguard._core.durations import DAY, Step, in_words, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.options import ARGUMENTS, Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Reason
from shiftguard._gate import markers, recording, saved_runs
from shiftguard._gate.calendar import Calendar, parse_length, parse_start, zone_of
from shiftguard._gate.checker import Checker
from shiftguard._gate.findings import Finding
from shiftguard._gate.folders import run_folder
from shiftguard._gate.ledger import CAUGHT_UP, Ledger, Run
from shiftguard._gate.log import OldRows
from shiftguard._gate.memory import Judgement, Memory
from shiftguard._gate.newest import newest_ended
from shiftguard._gate.notes import Notes
from shiftguard._gate.sampled import SparkView, view_of
from shiftguard._gate.schedule import Schedule, parse_label_delay
from shiftguard._gate.store import RowStore
from shiftguard._gate.weights import needs_function, training_weights, with_training_weight
from shiftguard._report.privacy import errors_without_values
from shiftguard._report.report import Report
from shiftguard._sources.base import Source
from shiftguard._sources.frames import PandasSource
from shiftguard._sources.opening import opened
from shiftguard._table.reading.time_range import newest_times
from shiftguard._table.time.periods import MAX_PERIODS

if TYPE_CHECKING:
    from shiftguard._monitoring.rehearsal.run import Rehearsal

Start = str | date | np.datetime64

#: Among a report's metadata, false for a run that a scheduler did not begin by the clock.
SCHEDULED = "is_scheduled"
#: What a check adds to its report's metadata, and a later check of the same run works out anew.
_OWN_METADATA = ("matured_labels", "fault_since", "training")


class Gate:
    """Checks each new period of one growing table, and hands over the rows to train on.

    A row is handed over only if its period, as it is now, was judged and held, or a person allowed
    what was found in it. The folder is the gate's whole memory, so another process with the same
    arguments carries on.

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

    Examples:
        >>> import tempfile, numpy as np, pandas as pd, shiftguard as sg
        >>> day = pd.date_range("2025-03-01", periods=9).repeat(100)
        >>> table = pd.DataFrame({"day": day, "x": np.random.default_rng(0).normal(size=900)})
        >>> table.loc[300:349, "x"] = -9999
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gate = sg.Gate(folder, time="day", every="D", window="8D")
        ...     report = gate.check(table, "2025-03-09")
        ...     rows, weights = gate.training_rows(table)
        >>> report.holds(), report.verdict.notices[0].code, len(rows)
        (True, 'held_back', 800)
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
        self._step, self._window = parse_length("every", every), parse_length("window", window)
        self._options = Options(time=time, every=every, **options)  # type: ignore[arg-type]
        # Months differ in length by a tenth.
        if not 0.9 <= seconds_in(self._window) / seconds_in(self._step) <= MAX_PERIODS:
            raise InputError(
                f"window={window!r} must hold from 1 to {MAX_PERIODS:,} periods of every={every!r}."
            )
        self._delay = parse_label_delay(label_delay, self._window, self._options)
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

        Whatever in the window has not been judged as it now is, is judged first: all of it in a
        first check, and later any period that was skipped or has changed, and labels that have
        become final.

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
        moment = None if start is None else parse_start(start)
        return self._check(table, moment, run_id, dict(metadata or {}))

    def rehearse(
        self,
        table: Any,
        periods: int = 26,
        *,
        start: Start | None = None,
        columns: Iterable[Hashable] | None = None,
    ) -> Rehearsal:
        """Show how often this gate would have blocked, and which planted faults it would catch.

        It goes through the latest periods with nobody to answer a block, and writes nothing.
        Answers that the gate already has still hold. The drill assumes that later periods will be
        like the recent sound ones.

        Args:
            table: The whole table, as for `check`.
            periods: How many periods to go through.
            start: When the last of them begins. By default, the newest period that has ended.
            columns: Those to plant faults in. By default all, or a sample of over 30.

        Returns:
            A `Replay` that also has the `drill`, the `questions` asked, and `advice`.

        Raises:
            InputError: The call is wrong, or the table has rows in only one period.
            SourceError: The table or the folder could not be reached.

        Examples:
            >>> import numpy as np, pandas as pd, shiftguard as sg
            >>> day = pd.date_range("2025-03-01", periods=12).repeat(200)
            >>> table = pd.DataFrame({"day": day, "x": np.random.default_rng(0).normal(size=2400)})
            >>> gate = sg.Gate("checks/x", time="day", every="D", window="8D")
            >>> drill = gate.rehearse(table, periods=2).drill.to_frame()
            >>> drill.set_index("fault").loc["sentinel in 25%", ["column", "outcome"]].tolist()
            ['x', 'block']
        """
        from shiftguard._monitoring.rehearsal.run import rehearse  # A replay is built on the gate.

        moment = None if start is None else parse_start(start)
        with self._hiding_values(), opened(table) as source:
            ledger = self._ledger().answers_alone()
            calendar = ledger.calendar = ledger.calendar or self._calendar(source, moment)
            last = (
                self._newest(source, ledger) if moment is None else calendar.period_starting(moment)
            )
            with self._checker(source, ledger, last) as checker:
                return rehearse(checker, last, periods, columns, values=self._values)

    def allow(
        self,
        start: Start,
        reason: str,
        *,
        lasting: bool = False,
        old_rows: OldRows | None = None,
        by: str | None = None,
    ) -> Report | None:
        """Say that what was found in a period, or in its labels, is sound after all.

        The answer covers those findings at about that size. A larger or another one asks again.
        While the gate's memory is damaged it answers only that, and the window is audited anew.

        Args:
            start: When the period begins.
            reason: Kept in the history, for whoever looks into this later.
            lasting: The baseline of its columns moves to this period. No check is switched off.
            old_rows: After a lasting change of unit, type or code: "drop" trains on no earlier
                row, and "keep" on all as they are. Without it, they must be converted.
            by: Who decided. By default your login.

        Returns:
            The period's report, which now holds. None for a period that has no run of its own.
        """
        answer: dict[str, Any] = {"reason": reason, "by": by, "start": parse_start(start)}
        is_damaged = bool(self._ledger().damage)
        ledger = recording.record_answer(
            self._history, "allowed", lasting=lasting, old_rows=old_rows, **answer
        )
        if is_damaged:
            return None
        run = ledger[self._calendar_of(ledger).period_starting(answer["start"])].run
        return saved_runs.whole_report(run) if run else None

    def reject(self, start: Start, reason: str, *, by: str | None = None) -> None:
        """Say that a period is broken. It stays out, and needs no further look.

        It returns if it is allowed. One that was blocked also returns once that fault is mended.
        """
        self._ledger()
        answer: dict[str, Any] = {"reason": reason, "by": by, "start": parse_start(start)}
        recording.record_answer(self._history, "rejected", **answer)

    def training_rows(
        self, table: Any, start: Start | None = None
    ) -> tuple[pd.DataFrame, pd.Series]:
        """The sound, labelled rows of a period and its window, and a weight for each.

        If the table has changed since the period's check, that check is run again first.

        Args:
            table: The whole table, as for `check`.
            start: When the period begins. By default, the latest that was checked.

        Raises:
            InputError: The period was not checked, its check did not hold, or a lasting change
                would mix two units.
            SourceError: The table or the folder could not be reached.
        """
        with self._training(table, start) as (checker, period, report):
            rows = checker.table.training_frame(checker.training(period))
            if rows.empty:
                raise _no_rows(checker.schedule.name(period))
            if not rows.index.is_unique and not isinstance(table, pd.DataFrame):
                rows = rows.reset_index(drop=True)  # Each read of a file numbers its rows from 0.
            return rows, training_weights(report, rows, checker.table.options.sample_weight)

    def training_table(self, frame: Any, start: Start | None = None) -> Any:
        """`training_rows` for Spark: a lazy frame of those rows, with a `training_weight` column.

        The rows stay on the executors. An action on the result fails if the table has changed
        since this call, so it never gives rows that were not judged.

        Args:
            frame: The whole table, as a Spark frame.
            start: When the period begins. By default, the latest that was checked.

        Raises:
            InputError: As `training_rows` does, or the table is no Spark frame.

        Examples:
            >>> gate.training_table(spark.table("orders")).write.saveAsTable("training")
            ... # doctest: +SKIP
        """
        if not hasattr(type(frame), "mapInArrow"):
            raise InputError("training_table takes a Spark frame. For others, use training_rows.")
        with self._training(frame, start) as (checker, period, report):
            table, stretches = checker.table, checker.training(period)
            assert isinstance(table, SparkView)
            if not table.count(stretches, labelled=True):
                raise _no_rows(checker.schedule.name(period))
            rows = table.training_table(stretches)
            return with_training_weight(report, rows, table.options.sample_weight)

    def __repr__(self) -> str:
        return f"<Gate at {shown(self._folder)}>"

    @contextmanager
    def _training(self, table: Any, start: Start | None) -> Iterator[tuple[Checker, int, Report]]:
        """A checker that is up to date with the table, its period, and a report that holds."""
        ledger = self._ledger()
        if ledger.damage:
            raise InputError(" ".join(recording.damage_in(ledger)))
        calendar = self._calendar_of(ledger)
        period = _latest(ledger) if start is None else calendar.period_starting(parse_start(start))
        name = calendar.name(period)
        if (run := ledger[period].run) is None:
            raise InputError(f"The period {name} has no verdict. Check it first.")
        facts = {k: v for k, v in run.report.metadata.items() if k not in _OWN_METADATA}
        with (
            self._hiding_values(),
            opened(table) as source,
            self._checker(source, ledger, period, {}, facts) as checker,
        ):
            if checker.is_current(period):
                report = saved_runs.whole_report(run)
            else:
                with self._recording_errors(recording.period_run(ledger, period), facts):
                    report = checker.check(period)
            if ledger[period].is_rejected:
                raise InputError(
                    f"The period {name} was rejected, so there are no rows as of then."
                )
            if not report.holds():
                raise InputError(
                    f"The check of {name} did not hold, so there are no rows to train on. "
                    f"{report.verdict.reasons[0].message} {report.verdict.next_step}"
                )
            if needs_function(report) and report.weights and report.weights.function is None:
                weights = checker.judge.compare(period, period, Notes()).weights
                report = replace(report, weights=weights)
            yield checker, period, report

    def _check(
        self,
        table: Any,
        start: pd.Timestamp | None,
        run_id: str | None,
        facts: dict[str, Any],
        *,
        unless_current: bool = False,
    ) -> Report:
        run: dict[str, Any] = {"run_id": run_id, "time": None}
        with self._hiding_values(), self._recording_errors(run, facts):
            ledger = self._ledger()
            if ledger.damage:
                return self._damaged(ledger, facts)
            if start is not None and facts.get(SCHEDULED) and _is_off(ledger, start):
                ledger.forget_periods()
            if ledger.calendar is not None and start is not None and not _is_future(start):
                run |= recording.period_run(ledger, ledger.calendar.period_starting(start), run_id)
            with opened(table) as source:
                calendar = ledger.calendar = ledger.calendar or self._calendar(source, start)
                if start is None:
                    period = self._newest(source, ledger)
                else:
                    period = calendar.period_starting(start)
                with self._checker(source, ledger, period, {period: run_id}, facts) as checker:
                    if _is_future(calendar.start(period)) and not checker.sound.rows_in(period):
                        raise InputError(
                            f"The period {calendar.name(period)} has not begun, and has no rows. "
                            "Is its start mistyped?"
                        )
                    run |= recording.period_run(ledger, period, run_id)
                    earlier = ledger.by_id.get(run["run_id"])
                    is_latest = earlier is not None and earlier is ledger[period].run
                    if earlier and is_latest and unless_current and checker.is_current(period):
                        return saved_runs.whole_report(earlier)
                    return checker.check(period)

    def _start_for(
        self, start: datetime | None, moment: datetime, *, has_ended: bool, is_scheduled: bool
    ) -> pd.Timestamp:
        """For a scheduler: `start` if a period may begin there, or else a period found by `moment`.

        That is the last one that `has_ended` by then, or the one that holds it.
        """
        ledger, when = self._ledger(), pd.Timestamp(moment)
        calendar = ledger.calendar
        if start is not None:
            wanted = pd.Timestamp(start)
            if calendar is not None and calendar.is_start(wanted):
                return wanted
            # A manual run's interval may begin at any second. Only a whole hour is worth following.
            is_first = calendar is None and wanted == wanted.replace(
                minute=0, second=0, microsecond=0
            )
            if is_first or (is_scheduled and (calendar is None or ledger.is_provisional)):
                return wanted
        if calendar is not None:
            return calendar.start(calendar.period_at(when) - has_ended)
        midnight = Calendar.of(self._step, None, None)
        first = midnight.start(midnight.period_at(when.tz_localize(None)) - has_ended)
        return first.tz_localize(when.tzinfo)

    def _ledger(self) -> Ledger:
        ledger = markers.read_whole_ledger(self._history)
        if (calendar := ledger.calendar) is None:
            return ledger
        if ledger.time != self._options.time:
            was, now = f"time={ledger.time!r}", f"time={self._options.time!r}"
        elif _in_one_unit(calendar.grid.step) != _in_one_unit(self._step):
            was = f"periods of {in_words(calendar.grid.step)}"
            now = f"every={self._options.every!r}"
        else:
            return ledger
        raise InputError(
            f"The gate in {shown(self._folder)} was begun with {was}, and is now given {now}. "
            "Its memory would not fit: go back to that, or give this gate a new folder."
        )

    def _calendar_of(self, ledger: Ledger) -> Calendar:
        if ledger.calendar is None:
            raise InputError(
                f"The gate in {shown(self._folder)} has checked no period yet. Run a check first."
            )
        return ledger.calendar

    def _calendar(self, source: Source, start: pd.Timestamp | None) -> Calendar:
        """For the first check. The table's own zone shows in any one of its times."""
        time, length = str(self._options.time), timedelta(seconds=seconds_in(self._step))
        times = newest_times(source, time, 1, before=None if start is None else start + length)
        if times.empty:
            times = newest_times(source, time, 1)
        return Calendar.of(self._step, start, zone_of(times))

    def _newest(self, source: Source, ledger: Ledger) -> int:
        calendar, now = self._calendar_of(ledger), pd.Timestamp.now("UTC")
        period = newest_ended(source, str(self._options.time), calendar, now)
        # A feed that has stopped must not pass each week on its last good period.
        tries = [x for run in ledger.runs if run.period == period for x in run.events if x.action]
        checked = min((each.recorded for each in tries), default=now)
        is_stalled = (now - checked).total_seconds() > seconds_in(self._step) / 2
        return min(period + is_stalled, calendar.period_at(now) - 1)

    def _hiding_values(self) -> Any:
        return nullcontext() if self._values else errors_without_values()

    @contextmanager
    def _recording_errors(self, run: dict[str, Any], facts: Mapping[str, Any]) -> Iterator[None]:
        """`run` is filled in as soon as the period is known."""
        try:
            yield
        except Exception:
            link = facts.get("links", {}).get("Task") or facts.get("url")
            about = {"about": facts, "link": link, "values": self._values}
            with recording.recording_errors(self._history, **run, **about):
                raise

    @contextmanager
    def _checker(
        self,
        source: Source,
        ledger: Ledger,
        last: int,
        run_ids: Mapping[int, str | None] | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> Iterator[Checker]:
        """On the periods up to `last`. Without `facts` for its reports, it writes nothing."""
        schedule = Schedule(self._calendar_of(ledger), self._window, self._delay)
        record, fail_on = None, None
        if facts is not None:
            record = partial(self._record, ledger, schedule, run_ids or {}, facts)
            fail_on = facts.get("fail_on")
        with RowStore() as store:
            table = view_of(source, store, schedule, self._options, last)
            yield Checker(
                table, ledger, self._policy, values=self._values, fail_on=fail_on, record=record
            )

    def _record(
        self,
        ledger: Ledger,
        schedule: Schedule,
        run_ids: Mapping[int, str | None],
        facts: Mapping[str, Any],
        period: int,
        report: Report,
        findings: Sequence[Finding],
        learned: Sequence[Judgement],
        has_revised: bool,
    ) -> Report:
        """Save a period's report, and add its verdict to the history in one atomic write."""
        calendar, run = schedule.calendar, recording.period_run(ledger, period, run_ids.get(period))
        folder = run_folder(self._folder, run["run_id"])
        own = {
            "run_id": run["run_id"],
            "period_start": calendar.start(period).isoformat(),
            "period_end": calendar.start(period + 1).isoformat(),
            "window": in_words(self._window),
            "report_folder": shown(folder),
        }
        # The comparison was given stored rows, and could not see that they came from a frame.
        tables = {
            role: replace(table, name=None) if table.name == PandasSource.name else table
            for role, table in report.tables.items()
        }
        name = files.filesystem(self._folder)[1].rstrip("/").rpartition("/")[2]
        report = replace(report, tables=tables).with_metadata(**{"gate": name, **facts, **own})
        subject = Run(run["run_id"], ledger[period])
        report = replace(report, override=recording.standing_override(subject, findings))
        if not self._values:  # A key may be an e-mail address, and the gate joins nothing by it.
            report = replace(report, reference_keys=None, incoming_keys=None).without_values()
        memory = Memory(
            time=str(self._options.time),
            step=calendar.grid.step,
            origin=calendar.grid.start(0).isoformat(),
            zone=calendar.zone,
            column_zone=calendar.column_zone,
            is_provisional=not facts.get(SCHEDULED, True),
            oldest=schedule.first_in_window(period),
            judgements=tuple(learned),
            figures=ledger.figures,
            altered=tuple(sorted(ledger.altered)),
        )
        fields: dict[str, Any] = {"period": period, "memory": memory, "findings": findings}
        fields["details"] = {} if period in run_ids else {CAUGHT_UP: True}
        if has_revised and not findings:
            fields["flag"] = "revised"
        recording.record_verdict(self._history, report, folder=folder, save=True, **run, **fields)
        markers.mark(self._history, ledger)
        return report

    def _damaged(self, ledger: Ledger, facts: Mapping[str, Any]) -> Report:
        """Nothing is compared, since the damaged record may be the one that holds a period back."""
        damage, way_on = recording.damage_in(ledger)
        problems = (Reason("damaged_record", damage),)
        # The overview reads only eventful runs, and would not see damage in another.
        recording.record_error(self._history, InputError(damage), run_id=None, about=facts)
        findings = Findings(reference_rows=0, incoming_rows=0, problems=problems)
        report = Report.from_findings(findings, self._policy)
        verdict = replace(report.verdict, reasons=problems, next_step=way_on)
        return replace(report, verdict=verdict).with_metadata(**facts)


def _no_rows(period: str) -> InputError:
    return InputError(
        f"As of {period} no row is sound and has a final label. Wait for labels to mature, or "
        "allow the periods that are held back."
    )


def _latest(ledger: Ledger) -> int:
    """The latest period that was checked. Rejecting an empty one undoes a mistyped start."""

    def counts(number: int) -> bool:
        return not ledger[number].is_rejected or ledger[number].judged_rows > 0

    checked = [number for number, period in ledger.periods.items() if period.run]
    return max(checked, key=lambda number: (counts(number), number))


def _is_off(ledger: Ledger, start: pd.Timestamp) -> bool:
    """Whether a schedule's period does not fit a calendar that only manual runs have used."""
    calendar = ledger.calendar
    return calendar is not None and ledger.is_provisional and not calendar.is_start(start)


def _is_future(start: pd.Timestamp) -> bool:
    """In every time zone, where it has none."""
    return start.tz_localize(None) > pd.Timestamp.now("UTC").tz_localize(None) + pd.Timedelta(
        days=1
    )


def _in_one_unit(step: Step) -> Step:
    return (step[0] * 7 * int(DAY), "s") if step[1] == "W" else step
