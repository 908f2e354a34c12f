"""The two ways to judge a period: compared with its window, or audited along with it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from shiftguard._api import audit, check_faults, compare_with
from shiftguard._compare.policy.policy import Policy
from shiftguard._core.options import LEAST_ROWS, Options
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate import notes
from shiftguard._gate.findings import Effect, Finding
from shiftguard._gate.ledger import Change
from shiftguard._gate.memory import Judgement
from shiftguard._gate.notes import Notes
from shiftguard._gate.sound import NEW_FORM, SoundRows
from shiftguard._gate.table import Stretch
from shiftguard._report.report import Report

#: These reasons say that a period could not be compared, and not that it is broken.
_UNCOMPARED = ("too_few_rows", "too_few_groups", "not_checked")
#: Final labels are too few if under this part of the reference's share of rows have one.
_FEW_LABELS = 0.5


@dataclass(eq=False)
class Judge:
    sound: SoundRows
    policy: Policy
    #: Whether what is remembered may quote the data.
    values: bool

    def compare(self, number: int, as_of: int, said: Notes, *, of_labels: bool = False) -> Report:
        """The period, or those of its rows whose labels are final, against its sound window."""
        sound, table = self.sound, self.sound.table
        reference, options = self.reference(number, as_of), sound.options(number)
        if options.target is not None:
            labelled = [each for each in reference if options.target not in each.blank]
            if table.count(labelled, labelled=True) < LEAST_ROWS:
                options = _without_labels(options)
                said.warnings.append(notes.NO_LABELS_YET)
        if of_labels:
            batch = table.batch(sound.final(number, as_of))
        else:
            hidden = [str(table.options.target)] if sound.has_late_labels else []
            batch = table.batch(sound.whole(number), hidden)
        return compare_with(table.select(reference), batch, options, self.policy)

    def rows(
        self, number: int, said: Notes, problems: Sequence[Reason]
    ) -> tuple[Report, Judgement]:
        """A period's own report, with `problems` that only the gate can see, and its judgement."""
        report = self.compare(number, number, said)
        rows, problems = self.sound.rows_in(number), list(problems)
        reasons = _blocking(report.verdict.reasons)
        audited: Sequence[Reason] = ()
        if rows and (report.shift is None or any(x.code in _UNCOMPARED for x in reasons)):
            # Its rows may be used once it is allowed, so they get the checks that can still run.
            audited = self.audit([number], number)[number]
            blamed = {name for each in reasons for name in each.columns or (each.code,)}
            unseen = [
                x for x in self._of_rows(audited) if blamed.isdisjoint(x.columns or (x.code,))
            ]
            problems += _blocking(unseen)
        report = Notes(problems=problems).added_to(report, self.policy)

        def is_about_period(reason: Reason) -> bool:
            """A small reference, or a table whose periods are all small, is no fault of it."""
            if reason.code != "too_few_rows":
                return reason.code not in _UNCOMPARED
            is_short = any(each.code == reason.code for each in audited)
            return reason.observed == rows and (is_short or not 0 < rows < self.policy.min_rows)

        reasons = list(filter(is_about_period, _blocking(report.verdict.reasons)))
        judged = self.judgement(number, number, [*reasons, *report.verdict.notices])
        return report, self._with_quarantine(judged, report, self.sound.whole(number), said)

    def labels(
        self, number: int, as_of: int, said: Notes
    ) -> tuple[Report, Judgement, list[Reason]]:
        """The report on a period's final labels, their judgement, and the reasons behind it."""
        report = self.compare(number, as_of, Notes(), of_labels=True)
        reasons = [*_blocking(report.verdict.reasons), *report.verdict.notices]
        if report.performance is None or _blocking(reasons):
            reasons += self.audit([number], as_of)[number]
        judged, reasons = self.judged_labels(number, as_of, reasons)
        if report.quarantine and self._of_labels(report.quarantine.reasons):
            judged = self._with_quarantine(judged, report, self.sound.final(number, as_of), said)
            name = self.sound.schedule.name(number)
            said.warnings.append(notes.labels_set_aside(name, report.quarantine.rows))
        return report, judged, reasons

    def audit(self, periods: Collection[int], as_of: int) -> dict[int, list[Reason]]:
        """The faults and notices of these periods, in one pass over them and the sound ones near.

        A replay's periods that have no dates cannot be audited, and are taken as they are given.
        """
        sound, schedule = self.sound, self.sound.schedule
        if schedule.span(as_of) is None:
            return {each: [] for each in periods}
        # After a lasting change, the old rows may have been converted in the window alone.
        is_converted = any(min(periods) < each.period for each in sound.ledger.changes)
        near = sorted(
            {*sound.window(as_of if is_converted else min(periods)), *sound.window(as_of)}
        )
        parts = {each: sound.stretches(each, as_of) for each in near}
        parts = {each: own for each, own in parts.items() if own and not sound.changed(each)}
        # The first period of a lasting change may be all that shows the new level.
        firsts = [
            x.period for x in sound.ledger.changes if x.period in near and x.period not in parts
        ]
        parts |= {each: self._as_it_stands(each, as_of) for each in (*periods, *firsts)}
        present = sorted(each for each in parts if sound.table.count(parts[each]))
        found = {each: [notes.NOT_AUDITED] if each in present else [] for each in periods}
        # Periods are never held against those after a lasting change, nor across a change of type.
        changes = sound.ledger.changes
        cuts = [each.period for each in changes]
        for _, group in groupby(present, lambda each: bisect_right(cuts, each)):
            numbers = list(group)
            if found.keys().isdisjoint(numbers):
                continue
            first, last = numbers[0], numbers[-1]
            forms = [x.period for x in changes if x.finding.code in NEW_FORM and x.period <= first]
            used = [each for each in present if max(forms, default=each) <= each <= last]
            table = sound.table.select([part for each in used for part in parts[each]])
            options = replace(sound.options(last + 1), span=schedule.span(last))
            verdicts = audit(table, options, self.policy)
            for each in found.keys() & numbers:
                if (verdict := verdicts.get(schedule.moment(each))) is not None:
                    rows, reasons = sound.rows_in(each), _blocking(verdict.reasons)
                    own = [x for x in reasons if x.code != "too_few_rows" or x.observed == rows]
                    found[each] = [*own, *verdict.notices]
        return found

    def audited_rows(self, number: int, as_of: int, reasons: Sequence[Reason]) -> Judgement:
        judged = self.judgement(number, as_of, self._of_rows(reasons))
        if self.policy.max_faulty and _blocking(reasons) and self.sound.reference(number, as_of):
            # An audit sets no rows aside. A comparison can tell whether the others are sound.
            report, compared = self.rows(number, Notes(), ())
            judged = replace(compared, as_of=as_of) if report.quarantine else judged
        return replace(judged, is_audit=True)

    def judged_labels(
        self, number: int, as_of: int, reasons: Iterable[Reason]
    ) -> tuple[Judgement, list[Reason]]:
        sound, table, target = self.sound, self.sound.table, str(self.sound.table.options.target)
        final, reasons = sound.final(number, as_of), self._of_labels(reasons)
        rows, labelled = table.count([final]), table.count([final], labelled=True)
        if rows >= LEAST_ROWS and labelled < _FEW_LABELS * rows:
            others = [each for each in self.reference(number, as_of) if target not in each.blank]
            usual = table.count(others, labelled=True) / max(table.count(others), 1)
            if not labelled and final == sound.whole(number):
                reasons = [notes.no_labels(target)]
            elif labelled < _FEW_LABELS * usual * rows:
                reasons.append(notes.few_labels(target, labelled / rows, usual))
        reasons = list({(each.code, each.columns): each for each in reversed(reasons)}.values())
        return self.judgement(number, as_of, reasons[::-1], of_labels=True), reasons[::-1]

    def judgement(
        self, number: int, as_of: int, reasons: Iterable[Reason], *, of_labels: bool = False
    ) -> Judgement:
        sound = self.sound
        rows = sound.table.count([sound.final(number, as_of) if of_labels else sound.whole(number)])
        judged = Judgement(
            period=number,
            of_labels=of_labels,
            as_of=as_of,
            rows=rows,
            digests=sound.digests(number, as_of if of_labels else None),
        )
        findings = (
            self._finding(judged, x, "stop" if _blocking([x]) else "notice") for x in reasons
        )
        return replace(judged, findings=tuple(findings))

    def is_mixed(self, change: Change, number: int) -> bool:
        """Whether a run's sound rows lie on both sides of a change, and were not converted."""
        sound, columns = self.sound, change.finding.places
        periods = sound.reference(number, number) | {number: sound.stretches(number, number)}
        old = [part for each in periods if each < change.period for part in periods[each]]
        new = [each for each in periods if each >= change.period and periods[each]]
        if not (old and new) or columns <= set(sound.table.options.ignore):
            return False
        if not change.is_touched:
            return True
        options = replace(sound.options(new[0]), since={}, episodes=())
        batch = sound.table.select(periods[new[0]])
        verdict = check_faults(sound.table.select(old), batch, options, self.policy)
        return any(columns.intersection(each.columns) for each in _blocking(verdict.reasons))

    def reference(self, number: int, as_of: int) -> list[Stretch]:
        sound = self.sound
        if sound.schedule.window is None:
            return [Stretch(0, sound.schedule.start(0))]
        periods = sound.reference(number, as_of).items()
        return [
            x for n, parts in periods for x in sound.without_old_values(n, parts, number, NEW_FORM)
        ]

    def _as_it_stands(self, number: int, as_of: int) -> list[Stretch]:
        """All of a period's rows, with the labels that are not final blank."""
        whole, final = self.sound.whole(number), self.sound.final(number, as_of)
        young = Stretch(
            final.end, whole.end, blank=frozenset({str(self.sound.table.options.target)})
        )
        return [final, young] if self.sound.has_late_labels else [whole]

    def _of_labels(self, reasons: Iterable[Reason]) -> list[Reason]:
        return [each for each in reasons if self.sound.table.options.target in each.columns]

    def _of_rows(self, reasons: Sequence[Reason]) -> list[Reason]:
        late = self._of_labels(reasons) if self.sound.has_late_labels else ()
        return [each for each in reasons if each not in late]

    def _finding(self, judged: Judgement, reason: Reason, effect: Effect) -> Finding:
        period = judged.period if judged.of_labels else None
        return Finding.of(reason, judged.rows, effect, period, values=self.values)

    def _with_quarantine(
        self, judged: Judgement, report: Report, batch: Stretch, said: Notes
    ) -> Judgement:
        if report.quarantine is None:
            return judged
        aside = self.sound.table.set_aside(batch, report, values=self.values)
        if not (aside.selectors or aside.keys):
            said.warnings.append(notes.WHOLE_PERIOD_OUT)
        found = [self._finding(judged, each, "aside") for each in report.quarantine.reasons]
        return replace(judged, findings=(*judged.findings, *found), set_aside=aside)


def _blocking(reasons: Iterable[Reason]) -> list[Reason]:
    return [each for each in reasons if each.action == Action.BLOCK]


def _without_labels(options: Options) -> Options:
    names = ("target", "prediction", "proba", "model", "task", "metric", "assume")
    unset: dict[str, Any] = dict.fromkeys(names)
    return replace(options, ignore=(*options.ignore, *options.label_columns), **unset)
