"""One check in memory: of a period, after whatever in its window has not been judged as it is.

It reads a table and adds to a ledger, and writes nothing.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import counted, listed
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate import judge, training, watch, window_notes
from shiftguard._gate.findings import WHOLE_ROW, blocking, places_of, subjects_of, unanswered
from shiftguard._gate.judge import Audit
from shiftguard._gate.ledger import Standing
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.memory import Judgement, changed_columns
from shiftguard._gate.notes import Notes, of_matured_labels
from shiftguard._report.report import Report

_REJECTED = Reason("rejected", "A person rejected this period, and it has not been mended since.")
_AFTER_REJECTION = (
    "Allow the period if it is sound. If it was rejected for a fault that a check had found, it "
    "also returns once that is mended."
)
_AFTER_FAULT = (
    "This period stays out of training until a new check of it holds, or you allow it. If the "
    "change is here to stay, allow it as lasting."
)
#: These findings may name the labels alone, though a feature is at fault.
_MISFITS = ("labels_reversed", "relation")


class Checker:
    def __init__(self, asked: LivePeriod) -> None:
        self.asked, self.as_of = asked, asked.number
        #: What the report of the period that was asked for will say of the others.
        self.said = Notes()

    def check(self) -> Report:
        asked, ledger = self.asked, self.asked.ledger
        ledger.begin(self.as_of)
        self._altered = watch.altered_columns(asked)
        ledger.watch(ledger.figures, [name for each in self._altered for name in each.columns])
        self._look_back_for_sentinels()
        self._settle_window()
        report = self._judge_rows(asked, self.said)
        if asked.matures(self.as_of):
            self._judge_labels(asked, _audit_of([asked], asked))
        window_notes.say_what_stays_out(asked, self.said)
        training.say_mixed_units(asked, self.said)
        training.say_undated(asked, self.said)
        return self._finish(asked, report, self.said)

    def _finish(self, period: LivePeriod, report: Report, said: Notes) -> Report:
        """End a run: that of the period that was asked for, or of one on the way to it."""
        return said.added_to(report, period.policy)

    def _learn(self, judged: Judgement) -> None:
        self.asked.ledger.learn(judged)

    def _look_back_for_sentinels(self) -> None:
        """A young table's periods had little or no past, so their sentinels show only later.

        Any other difference could as well be a fault of the later period.
        """
        asked = self.asked
        if sum(each.is_usable for each in asked.ledger.periods.values()) >= FEWEST_PERIODS:
            return
        oldest = [each for each in asked.window if each.record.is_usable and not each.changed]
        if not oldest:
            return
        found = judge.audit_together([*oldest, asked], asked, labels=False)
        for each in oldest:
            standing = each.record.rows
            known = places_of(x for x in standing.findings if x.effect != "notice")
            sentinels = [x for x in blocking(found[each]) if x.code == "sentinel"]
            if columns := subjects_of(sentinels) - known:
                judged = judge.audited_rows(each, self.as_of, sentinels)
                self._learn(_merged(standing, judged, columns))

    def _settle_window(self) -> None:
        """Judge all that is due in the window, in time order. That may make older periods due."""
        asked, as_of = self.asked, self.as_of
        caught_up: dict[str, Report] = {}
        rewritten = []
        # Every try of a run judges the labels that become final with it, to come to its action.
        maturing = {each for each in asked.window if each.matures(as_of)}
        while due := sorted(maturing.union(due_in_window(asked))):
            audit = _audit_of(due, asked)
            if witnesses := _witnesses(due[0], audit):
                due = witnesses + due
                audit = _audit_of(due, asked)
            for each in due:
                if each.is_due:
                    if _was_rewritten(each):
                        rewritten.append(each.name)
                    if _needs_run(each):
                        caught_up[each.name] = self._catch_up(each)
                    else:
                        self._learn_audit(each, audit(each))
                if each.are_labels_due(as_of) or each in maturing:
                    self._judge_labels(each, audit)
            maturing.clear()
        if caught_up:
            blocked = [name for name, report in caught_up.items() if not report.holds()]
            self.said.warn(
                f"{counted(len(caught_up), 'earlier period')} had unchecked rows, and got a check "
                "first." + (f" Blocked: {listed(blocked, show=str)}." if blocked else "")
            )
        if rewritten:
            self.said.warn(
                f"{counted(len(rewritten), 'earlier period')} changed, and got a new judgement: "
                f"{listed(rewritten, show=str)}."
            )

    def _catch_up(self, period: LivePeriod) -> Report:
        """Give an earlier period a run of its own."""
        period.table.options.announce(f"Checking {period.name} first")
        said = Notes()
        try:
            return self._finish(period, self._judge_rows(period, said), said)
        except InputError as error:
            raise InputError(
                f"The earlier period {period.name} has unchecked rows, and its check failed: "
                f"{error} To leave that period out, reject it."
            ) from None

    def _judge_rows(self, period: LivePeriod, said: Notes) -> Report:
        report, judged = judge.compared_rows(period, said, self._altered)
        self._learn(replace(judged, as_of=self.as_of))
        if unanswered(judged.findings):
            # After its first sentence, a policy's advice is about a reference that a person renews.
            advice = report.verdict.next_step.partition(". ")[0].removesuffix(".")
            said.next_steps[report.verdict.reasons[0]] = f"{advice}. {_AFTER_FAULT}"
            window_notes.say_since(period, said)
            if period.record.allowed and period.record.faults:
                said.warn(
                    "This period was allowed before, but has more at fault now. Look at all of "
                    f"{listed(sorted(subjects_of(period.record.faults)))} again."
                )
        elif period.record.is_rejected:
            said.add(_REJECTED, next_step=_AFTER_REJECTION)
        return report

    def _learn_audit(self, period: LivePeriod, reasons: list[Reason]) -> None:
        standing = period.record.rows
        judged = _merged(standing, judge.audited_rows(period, self.as_of, reasons), period.changed)
        if standing.digests:  # A notice that a rewritten period has gained is told with this run.
            for each in unanswered(judged.findings, standing.findings, "notice"):
                notice = each.as_reason(f"In {period.name}, as it is now: ")
                self.said.add(replace(notice, action=Action.PASS), period.number)
        self._learn(judged)

    def _judge_labels(self, period: LivePeriod, audit: Audit) -> None:
        as_of, standing = self.as_of, period.record.labels
        if not period.has_labels_to_judge(as_of):
            return
        # Labels that became final since the gate began, and were never looked at, stop this run.
        first = as_of if period.ledger.first is None else period.ledger.first
        seen = standing.judged.as_of if standing.judged else first - 1
        if period.final(as_of) != period.final(min(seen, as_of - 1)):
            self._judge_new_labels(period, audit)
            return
        changed = period.changed_labels(as_of)
        if _needs_comparison(standing, changed):
            judged = judge.compared_labels(period, as_of, self.said, audit)[1]
        else:
            judged = judge.judged_labels(period, as_of, audit(period))[0]
        self._learn(_merged(standing, judged, changed))

    def _judge_new_labels(self, period: LivePeriod, audit: Audit) -> None:
        said, name = self.said, period.name
        period.table.options.announce(f"Judging the labels of {name}")
        report, judged, reasons = judge.compared_labels(period, self.as_of, said, audit)
        self._learn(judged)
        updates = [each for each in report.verdict.reasons if each.action == Action.UPDATE]
        action = "pass" if report.performance else "not judged"
        if unanswered(judged.findings):
            action = "block"
        elif updates:
            action = "update"
            said.problems += [of_matured_labels(each, name) for each in updates]
        said.add_matured(name, report, action)
        for reason, finding in zip(reasons, judged.findings, strict=False):
            if unanswered([finding], period.record.allowed, finding.effect):
                said.add(of_matured_labels(reason, name), period.number)


def is_current(period: LivePeriod) -> bool:
    """Whether the period's latest run still covers all that would be trained on as of then."""
    record, run = period.record, period.record.run
    altered = {name for each in watch.altered_columns(period) for name in each.columns}
    if run is None or run.last_try.kind == "error" or altered != period.ledger.altered:
        return False
    if not altered <= places_of(run.findings):  # A later run found that they were rewritten.
        return False
    if period.changed or period.are_labels_due(period.number) or due_in_window(period):
        return False
    # A run is also stopped by what lies in other periods, which may have changed since.
    said = Notes()
    window_notes.say_what_stays_out(period, said)
    stopping_now = {each.code for each in said.problems}
    if not stopping_now <= {each.code for each in run.findings}:
        return False
    stopped_by = {each.code for each in unanswered(run.findings, record.allowed)}
    stopped_by -= {each.code for each in record.faults}
    is_blocked_by_others = run.last_try.action == Action.BLOCK and bool(stopped_by)
    # A reference that was too small is as it was, since nothing in the window is due.
    return not is_blocked_by_others or bool(stopped_by & {*stopping_now, "too_few_rows"})


def due_in_window(asked: LivePeriod) -> list[LivePeriod]:
    return [each for each in asked.window if each.is_due or each.are_labels_due(asked.number)]


def _audit_of(due: list[LivePeriod], asked: LivePeriod) -> Audit:
    """One audit serves all these periods, and runs only once it is asked for."""
    # Periods with a known fault get a run, and would make that fault look ordinary in the others.
    others = [each for each in due if not (each.record.run and _needs_run(each))]
    together = cache(partial(judge.audit_together, others, asked))
    return lambda x: together()[x] if x in others else judge.audit_alone(x, asked.number)


def _witnesses(oldest: LivePeriod, audit: Audit) -> list[LivePeriod]:
    """The periods before the window, where its oldest one fails an audit and has no past.

    It was then only outvoted by later periods, which may all share one fault. The earlier ones
    tell which side has changed.
    """
    if oldest.ledger.has_judged_before(oldest.number) or not blocking(audit(oldest)):
        return []
    before = map(oldest.at, range(oldest.number - FEWEST_PERIODS, oldest.number))
    return [each for each in before if each.rows and each.is_due]


def _needs_run(period: LivePeriod) -> bool:
    """Whether it takes a whole comparison and a verdict of its own, and not just the audit."""
    if not period.rows:
        return False
    if period.record.run is not None:
        return _needs_comparison(period.record.rows, period.changed)
    judged = sum(each.record.judged_rows > 0 for each in period.usual_window)
    has_a_past = judged >= min(FEWEST_PERIODS, len(period.usual_window))
    return has_a_past and not period.ledger.is_before_first(period.number)


def _needs_comparison(standing: Standing, changed: set[str]) -> bool:
    """Only a comparison can tell whether what a comparison found is still there."""
    return bool(changed & places_of(x for x in standing.findings if x.effect != "notice"))


def _was_rewritten(period: LivePeriod) -> bool:
    """Whether it had rows, and they are no longer those that were judged."""
    before = period.record.rows.digests
    return bool(before and period.record.judged_rows and changed_columns(before, period.digests))


def _merged(standing: Standing, judged: Judgement, changed: set[str]) -> Judgement:
    """An audit speaks only of the columns that changed. In the others, what was found stands."""
    judged = replace(judged, is_audit=True)
    if standing.judged is None:
        return judged
    kept = [each for each in standing.findings if not each.places & changed]
    new = [each for each in judged.findings if each.places & changed]
    # A broken feature may show only in labels that no longer fit. Either may then be mended.
    if suspects := sorted(changed - {WHOLE_ROW}):
        for each in unanswered(judged.findings):
            if each.code in _MISFITS and not each.places & (changed | places_of(kept)):
                new.append(replace(each, columns=(*each.columns, *suspects)))
    aside = standing.judged.set_aside if unanswered(kept, effect="aside") else None
    if aside is not None and judged.set_aside is not None:  # Two quarantines cannot be one rule.
        aside = replace(aside, selectors=(), keys=())
    return replace(judged, findings=(*kept, *new), set_aside=aside or judged.set_aside)
