"""`Gate`: checks on a user's table, with a folder that holds their log and their reports."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shiftguard._compare.policy.policy import as_policy
from shiftguard._core import files
from shiftguard._core.durations import DAY, Step, in_words, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, join, shown
from shiftguard._core.options import ARGUMENTS, LEAST_ROWS, Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Reason
from shiftguard._gate import judge, markers, recording, saved_runs
from shiftguard._gate.calendar import Calendar, parse_length, parse_start, zone_of
from shiftguard._gate.checker import is_current
from shiftguard._gate.choosing import newest_period
from shiftguard._gate.ledger import Ledger
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.log import OldRows
from shiftguard._gate.notes import Notes
from shiftguard._gate.recorded import SCHEDULED as SCHEDULED
from shiftguard._gate.recorded import RecordedChecker
from shiftguard._gate.sampled import SparkView, view_of
from shiftguard._gate.schedule import Schedule, parse_label_delay
from shiftguard._gate.training import rows_to_train_on
from shiftguard._gate.weights import needs_function, training_weights, with_training_weight
from shiftguard._report.privacy import errors_without_values
from shiftguard._report.report import Report
from shiftguard._sources.base import Source
from shiftguard._sources.opening import opened
from shiftguard._table.reading.time_range import newest_times
from shiftguard._table.time.periods import MAX_PERIODS

if TYPE_CHECKING:
    from shiftguard._monitoring.rehearsal.run import Rehearsal

Start = str | date | np.datetime64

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
        self._folder = folder
        self._history = join(folder, "history")
        self._step, self._window = parse_length("every", every), parse_length("window", window)
        self._options = Options(time=time, every=every, **options)  # type: ignore[arg-type]
        # Months differ in length by a tenth.
        if not 0.9 <= seconds_in(self._window) / seconds_in(self._step) <= MAX_PERIODS:
            raise InputError(
                f"window={window!r} must hold from 1 to {MAX_PERIODS:,} periods of every={every!r}."
            )
        self._delay = parse_label_delay(label_delay, self._window, self._options)
        self._policy = as_policy(policy)
        self._values = values
        self._hiding_values: Any = nullcontext if values else errors_without_values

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
            table: The whole table, named in any way that `compare` takes. It is read back only as
                far as the check needs, which is usually the period and its window.
            start: When the period begins. By default, the newest period that has ended.
            run_id: Names the run in the history. By default, the period's start.
            metadata: JSON values to keep in the report.

        Returns:
            The report, which is also saved in the folder under `runs`.

        Raises:
            InputError: The call is wrong, or does not fit the gate's first check.
            SourceError: The table or the folder could not be reached.
        """
        return self._check(table, _moment(start), run_id, dict(metadata or {}))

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

        with (
            self._hiding_values(),
            self._period(table, self._ledger().answers_alone(), _moment(start)) as last,
        ):
            return rehearse(last, periods, columns)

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

        Examples:
            >>> import tempfile, numpy as np, pandas as pd, shiftguard as sg
            >>> table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=900)})
            >>> table["day"] = pd.date_range("2025-03-01", periods=9).repeat(100)
            >>> table.loc[800:849, "x"] = -9999
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     gate = sg.Gate(folder, time="day", every="D", window="8D")
            ...     blocked = gate.check(table, "2025-03-09")
            ...     allowed = gate.allow("2025-03-09", reason="It marks a refund.")
            >>> blocked.holds(), allowed.holds()
            (False, True)
        """
        run = self._answer("allowed", start, reason, by=by, lasting=lasting, old_rows=old_rows)
        return run and saved_runs.whole_report(run)

    def reject(self, start: Start, reason: str, *, by: str | None = None) -> None:
        """Say that a period is broken. It stays out, and needs no further look.

        It returns if it is allowed. One that was blocked also returns once that fault is mended.

        Examples:
            >>> import tempfile, numpy as np, pandas as pd, shiftguard as sg
            >>> day = pd.date_range("2025-03-01", periods=9).repeat(100)
            >>> table = pd.DataFrame({"day": day, "x": np.random.default_rng(0).normal(size=900)})
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     gate = sg.Gate(folder, time="day", every="D", window="8D")
            ...     _ = gate.check(table, "2025-03-09")
            ...     gate.reject("2025-03-05", reason="These were test orders.")
            ...     len(gate.training_rows(table)[0])
            800
        """
        self._answer("rejected", start, reason, by=by)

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
        with self._holding(table, start) as (period, report):
            rows = period.table.training_frame(rows_to_train_on(period))
            if not rows.index.is_unique and not isinstance(table, pd.DataFrame):
                rows = rows.reset_index(drop=True)  # Each read of a file numbers its rows from 0.
            return rows, training_weights(report, rows, period.table.options.sample_weight)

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
        with self._holding(frame, start) as (period, report):
            assert isinstance(period.table, SparkView)
            rows = period.table.training_table(rows_to_train_on(period))
            return with_training_weight(report, rows, period.table.options.sample_weight)

    def __repr__(self) -> str:
        return f"<Gate at {shown(self._folder)}>"

    def _answer(self, kind: recording.Decision, start: Start, reason: str, **more: Any) -> Any:
        """Gives the period's run, if it has one."""
        self._ledger()  # Refuses a folder that was begun with other arguments.
        moment = parse_start(start)
        return recording.record_answer(self._history, kind, start=moment, reason=reason, **more)

    @contextmanager
    def _holding(self, table: Any, start: Start | None) -> Iterator[tuple[LivePeriod, Report]]:
        """A period whose check is up to date with the table, and its report, which holds."""
        ledger = self._ledger()
        if ledger.damage:
            raise InputError(" ".join(recording.damage_in(ledger)))
        calendar = recording.calendar_of(ledger, self._history)
        number = _latest(ledger) if start is None else calendar.period_starting(parse_start(start))
        name = calendar.name(number)
        run = ledger[number].run
        if run is None:
            raise InputError(f"The period {name} has no verdict. Check it first.")
        facts = {k: v for k, v in run.report.metadata.items() if k not in _OWN_METADATA}
        with self._hiding_values(), self._period(table, ledger, calendar.start(number)) as period:
            if is_current(period):
                report = saved_runs.whole_report(run)
            else:
                with self._recording_errors(facts, **recording.period_run(ledger, number)):
                    report = RecordedChecker(period, self._folder, facts, {}).check()
            if period.record.is_rejected:
                raise InputError(
                    f"The period {name} was rejected, so there are no rows as of then."
                )
            if not report.holds():
                raise InputError(
                    f"The check of {name} did not hold, so there are no rows to train on. "
                    f"{report.verdict.reasons[0].message} {report.verdict.next_step}"
                )
            if needs_function(report) and report.weights and report.weights.function is None:
                # It was pruned, or was never saved since it quotes the data.
                report = replace(report, weights=judge.compare(period, Notes()).weights)
            yield period, report

    def _check(
        self,
        table: Any,
        start: pd.Timestamp | None,
        run_id: str | None,
        facts: dict[str, Any],
        *,
        unless_current: bool = False,
    ) -> Report:
        # An error is recorded with the period's run as soon as that is known.
        with self._hiding_values(), self._recording_errors(facts, run_id=run_id) as run:
            ledger = self._ledger()
            if ledger.damage:
                return self._damaged(ledger, facts)
            if start is not None and ledger.calendar is not None:
                is_chosen_anew = ledger.is_provisional and facts.get(SCHEDULED)
                if is_chosen_anew and not ledger.calendar.is_start(start):
                    ledger.forget_periods()
                elif not _is_future(start):
                    number = ledger.calendar.period_starting(start)
                    run |= recording.period_run(ledger, number, run_id)
            with self._period(table, ledger, start) as period:
                number, latest = period.number, period.record.run
                if _is_future(period.schedule.moment(number)) and period.rows < LEAST_ROWS:
                    raise InputError(
                        f"The period {period.name} has not begun, and has next to no rows. "
                        "Is its start mistyped?"
                    )
                run |= recording.period_run(ledger, number, run_id)
                if unless_current and latest and latest.run_id == run_id and is_current(period):
                    return saved_runs.whole_report(latest)
                return RecordedChecker(period, self._folder, facts, {number: run_id}).check()

    def _start_for(
        self, start: datetime | None, moment: datetime, *, has_ended: bool, is_scheduled: bool
    ) -> pd.Timestamp:
        """For a scheduler: `start` if a period may begin there, or else a period found by `moment`.

        That is the last one that `has_ended` by then, or the one that holds it.
        """
        ledger = self._ledger()
        when = pd.Timestamp(moment)
        calendar = ledger.calendar
        if start is not None:
            wanted = pd.Timestamp(start)
            if calendar is not None and calendar.is_start(wanted):
                return wanted
            # A manual run's interval may begin at any second. Only a whole hour is worth following.
            is_whole_hour = wanted == wanted.replace(minute=0, second=0, microsecond=0)
            is_free = calendar is None or ledger.is_provisional
            if (calendar is None and is_whole_hour) or (is_scheduled and is_free):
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

    @contextmanager
    def _period(
        self, table: Any, ledger: Ledger, start: pd.Timestamp | None
    ) -> Iterator[LivePeriod]:
        """The period that begins at `start`, or the newest. No later one can be read from it."""
        time = ledger.time = str(self._options.time)
        with opened(table) as source:
            calendar = ledger.calendar = ledger.calendar or self._calendar(source, time, start)
            if start is None:
                number = newest_period(source, time, calendar, ledger.runs)
            else:
                number = calendar.period_starting(start)
            schedule = Schedule(calendar, self._window, self._delay)
            with closing(view_of(source, schedule, self._options, number)) as view:
                yield LivePeriod(number, view, ledger, self._policy, self._values)

    def _calendar(self, source: Source, time: str, start: pd.Timestamp | None) -> Calendar:
        """For the first check. The table's own zone shows in any one of its times."""
        length = timedelta(seconds=seconds_in(self._step))
        times = newest_times(source, time, 1, before=None if start is None else start + length)
        if times.empty:
            times = newest_times(source, time, 1)
        return Calendar.of(self._step, start, zone_of(times))

    def _recording_errors(self, facts: Mapping[str, Any], **run: Any) -> Any:
        link = facts.get("links", {}).get("Task") or facts.get("url")
        return recording.recording_errors(
            self._history, about=facts, link=link, values=self._values, **run
        )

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


def _moment(start: Start | None) -> pd.Timestamp | None:
    return None if start is None else parse_start(start)


def _latest(ledger: Ledger) -> int:
    """The latest period that was checked. Rejecting an empty one undoes a mistyped start."""
    checked = {number: each for number, each in ledger.periods.items() if each.run}
    meant = [number for number, each in checked.items() if each.judged_rows or not each.is_rejected]
    return max(meant or checked)


def _is_future(start: pd.Timestamp) -> bool:
    """In every time zone, where it has none."""
    tomorrow = pd.Timestamp.now("UTC") + timedelta(days=1)
    return start.tz_localize(None) > tomorrow.tz_localize(None)


def _in_one_unit(step: Step) -> Step:
    return (step[0] * 7 * int(DAY), "s") if step[1] == "W" else step
