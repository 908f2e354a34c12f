"""A gate in memory: check one period, after whatever in its window has not been judged as it is.

It reads a table and a ledger, and writes nothing. `Gate` gives it a way to record each run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.errors import InputError
from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate import notes, watch, window_notes
from shiftguard._gate.findings import Finding, findings_of, places_of, unanswered
from shiftguard._gate.judge import Judge
from shiftguard._gate.ledger import Change, Ledger, Standing, leaves_old_rows
from shiftguard._gate.memory import Judgement, changed_columns
from shiftguard._gate.notes import Notes
from shiftguard._gate.sound import SoundRows
from shiftguard._gate.table import Stretch, TableView
from shiftguard._report.report import Report

#: Keeps a period's report, with what it shows and what was judged on the way to it. The last
#: argument says whether that changed how a period with findings stands. Gives the report as kept.
Record = Callable[[int, Report, Sequence[Finding], Sequence[Judgement], bool], Report]
Audited = Callable[[], dict[int, list[Reason]]]


class Checker:
    def __init__(
        self,
        table: TableView,
        ledger: Ledger,
        policy: Policy,
        *,
        values: bool = True,
        fail_on: str | None = None,
        record: Record | None = None,
    ) -> None:
        self.table, self.schedule, self.ledger, self.policy = table, table.schedule, ledger, policy
        self.sound = SoundRows(table, ledger, int(max(policy.min_rows, LEAST_ROWS)))
        self.judge = Judge(self.sound, policy, values)
        self._fail_on, self._record = fail_on, record
        self._unrecorded: list[Judgement] = []
        self._has_revised = False

    def check(self, number: int) -> Report:
        said, is_first = Notes(), not any(x.rows.judged for x in self.ledger.periods.values())
        self.ledger.begin(number)
        problems = watch.altered_columns(self.sound, number)
        self.ledger.watch(self.ledger.figures, [x for each in problems for x in each.columns])
        self._settle(number, said, problems)
        if is_first and self._record:
            said.warnings.insert(0, notes.FIRST_CHECK)
        return self._run(number, number, said, problems)

    def is_current(self, number: int) -> bool:
        """Whether the period's latest run still covers all that would be trained on as of then."""
        sound, period, run = self.sound, self.ledger[number], self.ledger[number].run
        altered = {name for each in watch.altered_columns(sound, number) for name in each.columns}
        if altered != self.ledger.altered or sound.changed(number) or self._due(number):
            return False
        if run is None or run.last_try.kind == "error":
            return False
        if sound.are_labels_due(number, number):
            return False
        # A run is also stopped by what lies in other periods, which may have changed since.
        said = Notes()
        window_notes.say_broken_labels(sound, number, said)
        window_notes.say_held_back(sound, number, said)
        standing, shown = {x.code for x in said.problems}, {x.code for x in run.findings}
        stopping = {each.code for each in unanswered(run.findings, period.allowed)}
        others = stopping - {each.code for each in period.faults}
        is_blocked_by_others = run.last_try.action == Action.BLOCK and bool(others)
        is_released = is_blocked_by_others and others.isdisjoint({*standing, "too_few_rows"})
        return standing <= shown and not is_released

    def training(self, number: int) -> list[Stretch]:
        """The rows to train on as of a period that was checked. Raises if two units would mix."""
        for change in self._mixed(number):
            if change.answer.old_rows is None:
                raise InputError(
                    notes.mixed_units(change, self.schedule.name(change.period)).message
                )
        return [each for parts in self.sound.training(number, number).values() for each in parts]

    def _due(self, number: int) -> list[int]:
        sound = self.sound
        window = sound.window(number)
        return [each for each in window if sound.is_due(each) or sound.are_labels_due(each, number)]

    def _settle(self, number: int, said: Notes, problems: Sequence[Reason]) -> None:
        """Judge all that is due in the window, in time order. That may make older periods due."""
        sound, holds, changed = self.sound, {}, []
        # Every try of a run judges the labels that become final with it, to come to its action.
        again = {each for each in sound.window(number) if self._matures(each, number)}
        while due := sorted({*self._due(number), *again}):
            # Periods with a known fault get a run, and would make it look ordinary in the audit.
            known = [x for x in due if self.ledger[x].run and self._needs_run(x)]
            audited = cache(partial(self.judge.audit, set(due).difference(known), number))
            for each in due:
                standing = self.ledger[each].rows
                judged = standing.judged
                if sound.is_due(each):
                    if judged and changed_columns(judged.digests, sound.digests(each)):
                        changed += (
                            [self.schedule.name(each)] if judged.digests and judged.rows else []
                        )
                    if self._needs_run(each):
                        holds[self.schedule.name(each)] = self._catch_up(each, number, problems)
                    else:
                        found = self.judge.audited_rows(each, number, audited()[each])
                        self._learn_audit(_merged(standing, found, sound.changed(each)), said)
                if sound.are_labels_due(each, number) or each in again:
                    alone = partial(self.judge.audit, [each], number)
                    self._judge_labels(each, number, said, alone if each in known else audited)
            again.clear()
        said.warnings += [notes.caught_up(holds)] if holds else []
        said.warnings += [notes.judged_again(changed)] if changed else []

    def _needs_run(self, number: int) -> bool:
        """Whether it takes a whole comparison and a verdict of its own, and not just the audit."""
        period = self.ledger[number]
        if not self.sound.rows_in(number):
            return False
        if period.run is not None:
            # Only a comparison can tell whether what a comparison found is still there.
            found = [each for each in period.rows.findings if each.effect != "notice"]
            return bool(places_of(found) & self.sound.changed(number))
        window = range(self.schedule.first_in_window(number), number)
        judged = sum(self.ledger[each].judged_rows > 0 for each in window)
        was_skipped = self.ledger.first is not None and number >= self.ledger.first
        return was_skipped and judged >= min(FEWEST_PERIODS, len(window))

    def _catch_up(self, number: int, asked: int, problems: Sequence[Reason]) -> bool:
        """Give an earlier period its run, and say whether that holds."""
        name = self.schedule.name(number)
        self.table.options.announce(f"Checking {name} first")
        try:
            return self._run(number, asked, Notes(), problems).holds()
        except InputError as error:
            raise InputError(
                f"The earlier period {name} has unchecked rows, and its check failed: {error} "
                "To leave that period out, reject it."
            ) from None

    def _matures(self, number: int, as_of: int) -> bool:
        """Whether some of its labels become final with the period `as_of`."""
        final_end = partial(self.schedule.final_end, number)
        return self.sound.has_late_labels and final_end(as_of) > final_end(as_of - 1)

    def _judge_labels(self, number: int, as_of: int, said: Notes, audited: Audited) -> None:
        sound, standing = self.sound, self.ledger[number].labels
        final = sound.final(number, as_of)
        least = 1 if final == sound.whole(number) else sound.least_labels
        if self.ledger[number].is_held or self.table.count([final]) < least:
            return
        # Labels that became final since the gate began, and were never looked at, stop this run.
        seen = standing.judged.as_of if standing.judged else (self.ledger.first or as_of) - 1
        is_new = final.end > self.schedule.final_end(number, min(seen, as_of - 1))
        name = self.schedule.name(number)
        if not is_new:
            changed = sound.changed_labels(number, as_of)
            # As for rows, it takes a comparison to tell whether what was found is still there.
            if places_of(each for each in standing.findings if each.effect != "notice") & changed:
                judged = self.judge.labels(number, as_of, said)[1]
            else:
                judged, _ = self.judge.judged_labels(number, as_of, audited()[number])
            self._learn(replace(_merged(standing, judged, changed), is_audit=True))
            return
        self.table.options.announce(f"Judging the labels of {name}")
        report, judged, reasons = self.judge.labels(number, as_of, said)
        self._learn(judged)
        is_broken = bool(unanswered(judged.findings))
        updates = [x for x in report.verdict.reasons if x.action == Action.UPDATE and not is_broken]
        said.problems += [notes.of_matured_labels(each, name) for each in updates]
        action = "update" if updates else "pass" if report.performance else "not judged"
        row = notes.matured_row(name, report, "block" if is_broken else action)
        said.metadata.setdefault("matured_labels", []).append(row)
        for reason, finding in zip(reasons, judged.findings, strict=False):
            if unanswered([finding], self.ledger[number].allowed, finding.effect):
                said.add(notes.of_matured_labels(reason, name), period=number)

    def _run(self, number: int, asked: int, said: Notes, problems: Sequence[Reason]) -> Report:
        """A period's own verdict, which may be needed on the way to that of the period `asked`."""
        period, is_asked = self.ledger[number], number == asked
        own, judged = self.judge.rows(number, said, problems)
        self._learn(replace(judged, as_of=asked))
        if unanswered(judged.findings):
            worst = own.verdict.reasons[0]
            said.next_steps[worst] = notes.held_next_step(own.verdict.next_step)
            window_notes.say_since(self.sound, number, said)
        elif period.is_rejected:
            said.add(notes.REJECTED, next_step=notes.REJECTED_NEXT_STEP)
        if any(each.code == "too_few_rows" for each in judged.findings):
            undated = self.table.count_undated()
            said.warnings += [notes.undated(undated, self.table.options.time)] if undated else []
        if is_asked:
            if self._matures(number, number):
                self._judge_labels(
                    number, number, said, partial(self.judge.audit, [number], number)
                )
            window_notes.say_broken_labels(self.sound, number, said)
            window_notes.say_held_back(self.sound, number, said)
            self._about_changes(number, said)
        if is_asked and self._record:
            watch.take_figures(self.sound, number)
            said.metadata["training"] = window_notes.in_and_out(self.sound, number)
        report = said.added_to(own, self.policy)
        learned, has_revised = self._unrecorded, self._has_revised
        self._unrecorded, self._has_revised = [], False
        if self._record is None:
            return report
        shown = findings_of(report, self._fail_on, said.periods, values=self.judge.values)
        return self._record(number, report, shown, learned, has_revised)

    def _learn(self, judged: Judgement) -> None:
        period = self.ledger[judged.period]
        self._has_revised |= bool(judged.findings or period.rows.findings or period.labels.findings)
        self.ledger.learn(judged)
        self._unrecorded.append(judged)

    def _learn_audit(self, judged: Judgement, said: Notes) -> None:
        """A notice that a rewritten period has gained is told with the run that saw it."""
        standing, name = self.ledger[judged.period].rows, self.schedule.name(judged.period)
        if standing.judged is not None and standing.judged.digests:
            for each in unanswered(judged.findings, standing.findings, "notice"):
                said.add(notes.of_changed_period(each, name), judged.period)
        self._learn(judged)

    def _mixed(self, number: int) -> list[Change]:
        changes = [
            x for x in self.ledger.changes if x.period <= number and leaves_old_rows(x.finding)
        ]
        return [
            x for x in changes if x.answer.old_rows != "drop" and self.judge.is_mixed(x, number)
        ]

    def _about_changes(self, number: int, said: Notes) -> None:
        for change in self._mixed(number):
            name = self.schedule.name(change.period)
            if change.answer.old_rows is None or change.answer.details:
                said.add(notes.mixed_units(change, name), change.period)
            else:
                said.warnings.append(notes.old_rows_kept(change, name))


def _merged(standing: Standing, judged: Judgement, changed: set[str]) -> Judgement:
    """An audit speaks only of the columns that changed. In the others, what was found stands."""
    if standing.judged is None:
        return judged
    kept = [each for each in standing.findings if not each.places & changed]
    new = [each for each in judged.findings if each.places & changed]
    aside = standing.judged.set_aside if unanswered(kept, effect="aside") else None
    if aside is not None and judged.set_aside is not None:  # Two quarantines cannot be one rule.
        aside = replace(aside, selectors=(), keys=())
    return replace(judged, findings=(*kept, *new), set_aside=aside or judged.set_aside)
