"""A check that is kept: each of its runs gets a saved report, and one event in the history."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shiftguard._core import files
from shiftguard._core.durations import in_words
from shiftguard._core.files import Location, join, shown
from shiftguard._gate import markers, recording, training, watch
from shiftguard._gate.checker import Checker
from shiftguard._gate.findings import findings_of
from shiftguard._gate.folders import run_folder
from shiftguard._gate.ledger import CAUGHT_UP
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.memory import Judgement, Memory
from shiftguard._gate.notes import Notes
from shiftguard._report.report import Report
from shiftguard._sources.frames import PandasSource

#: Among a report's metadata, false for a run that a scheduler did not begin by the clock.
SCHEDULED = "is_scheduled"


class RecordedChecker(Checker):
    """`facts` go into each report's metadata. `run_ids` has the period that a caller asked for."""

    def __init__(
        self,
        asked: LivePeriod,
        folder: Location,
        facts: Mapping[str, Any],
        run_ids: Mapping[int, str | None],
    ) -> None:
        super().__init__(asked)
        self._folder, self._facts, self._run_ids = folder, facts, run_ids
        #: What has been judged since the last event, and whether any of it has or had findings.
        self._learned: list[Judgement] = []
        self._is_eventful = False
        if not any(each.rows.judged for each in asked.ledger.periods.values()):
            self.said.warn(
                "This is the gate's first check, so the periods of its window were audited too."
            )

    def _learn(self, judged: Judgement) -> None:
        self._is_eventful |= bool(judged.findings or self.asked.ledger[judged.period].findings)
        self._learned.append(judged)
        super()._learn(judged)

    def _finish(self, period: LivePeriod, report: Report, said: Notes) -> Report:
        if period is self.asked:
            watch.take_figures(period)
            said.metadata["training"] = training.in_and_out(period)
        report = super()._finish(period, report, said)
        number = period.number
        findings = findings_of(report, self._facts.get("fail_on"), said.periods, period.values)
        # The judgement's own findings know more than the report's, and an answer is bound to that.
        judged = {each: each for each in period.record.findings}
        findings = tuple(judged.get(each, each) for each in findings)
        run = recording.period_run(period.ledger, number, self._run_ids.get(number))
        folder = run_folder(self._folder, run["run_id"])
        history = join(self._folder, "history")
        report = self._as_kept(period, report).with_metadata(
            run_id=run["run_id"], report_folder=shown(folder)
        )
        report = replace(report, override=period.record.override_of(findings))
        if self._is_eventful and not findings:
            run["flag"] = "revised"
        recording.record_verdict(
            history,
            report,
            folder=folder,
            save=True,
            findings=findings,
            period=number,
            memory=self._memory(period),
            details={} if number in self._run_ids else {CAUGHT_UP: True},
            **run,
        )
        markers.mark(history, period.ledger)
        self._learned, self._is_eventful = [], False
        return report

    def _as_kept(self, period: LivePeriod, report: Report) -> Report:
        calendar, window = period.schedule.calendar, period.schedule.window
        # The comparison was given stored rows, and could not see that they came from a frame.
        tables = {
            role: replace(table, name=None) if table.name == PandasSource.name else table
            for role, table in report.tables.items()
        }
        facts = {
            "gate": files.filesystem(self._folder)[1].rstrip("/").rpartition("/")[2],
            **self._facts,
            "period_start": calendar.start(period.number).isoformat(),
            "period_end": calendar.start(period.number + 1).isoformat(),
            "window": window and in_words(window),
        }
        report = replace(report, tables=tables).with_metadata(**facts)
        if period.values:
            return report
        # A key may be an e-mail address, and the gate joins nothing by it.
        return replace(report, reference_keys=None, incoming_keys=None).without_values()

    def _memory(self, period: LivePeriod) -> Memory:
        calendar, ledger = period.schedule.calendar, period.ledger
        return Memory(
            time=str(ledger.time),
            step=calendar.grid.step,
            origin=calendar.grid.start(0).isoformat(),
            zone=calendar.zone,
            column_zone=calendar.column_zone,
            is_provisional=not self._facts.get(SCHEDULED, True),
            oldest=period.schedule.first_in_window(period.number),
            judgements=tuple(self._learned),
            figures=ledger.figures,
            altered=tuple(sorted(ledger.altered)),
        )
