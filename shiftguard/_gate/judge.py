"""The two ways to judge a period: compared with its window, or audited along with it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from shiftguard._api import audit, compare_with
from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.phrases import counted, percent, quoted
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate.baseline import options_for
from shiftguard._gate.figures import SAMPLE_ROWS, faulty_shares
from shiftguard._gate.findings import Effect, Finding, blocking, subjects_of
from shiftguard._gate.live import NEW_FORM, LivePeriod
from shiftguard._gate.memory import Judgement
from shiftguard._gate.notes import Notes
from shiftguard._gate.table import Stretch
from shiftguard._report.report import Report

#: What an audit found in each period.
Audited = dict[LivePeriod, list[Reason]]
#: Gives that for one period, and runs the audit only once it is called.
Audit = Callable[[LivePeriod], list[Reason]]

#: These reasons say that a period could not be compared, and not that it is broken.
_UNCOMPARED = ("too_few_rows", "too_few_groups", "not_checked")
#: Final labels are too few if under this part of the reference's share of rows have one.
_FEW_LABELS = 0.5
_NOT_AUDITED = Reason("not_checked", "The period could not be audited.")


def compare(period: LivePeriod, said: Notes, labels_as_of: int | None = None) -> Report:
    """The period against its sound window. Or those of its rows whose labels were then final."""
    table = period.table
    options = options_for(period)
    as_of = period.number if labels_as_of is None else labels_as_of
    reference = period.reference(as_of)
    if options.target is not None and table.count(reference, labelled=True) < LEAST_ROWS:
        options = options.without_labels()
        said.warn("No earlier period has labels that are final and sound, so no label was studied.")
    if labels_as_of is None:
        batch = table.batch(period.whole, [table.target] if period.has_late_labels else [])
    else:
        batch = table.batch(period.final(as_of))
    return compare_with(table.select(reference), batch, options, period.policy)


def compared_rows(
    period: LivePeriod, said: Notes, problems: Sequence[Reason] = ()
) -> tuple[Report, Judgement]:
    """A period's own report, with `problems` that only the gate can see, and its judgement."""
    report, rows = compare(period, said), period.rows
    problems = list(problems)
    reasons = blocking(report.verdict.reasons)
    audited: list[Reason] = []
    if rows and (report.shift is None or any(each.code in _UNCOMPARED for each in reasons)):
        # Its rows may be used once it is allowed, so they get the checks that can still run.
        audited = audit_alone(period, period.number)
        blamed = subjects_of(reasons)
        problems += [
            x for x in blocking(_of_rows(period, audited)) if not blamed & subjects_of([x])
        ]
    report = Notes(problems).added_to(report, period.policy)

    def is_about_period(reason: Reason) -> bool:
        """A small reference, or a table whose periods are all small, is no fault of it."""
        if reason.code != "too_few_rows":
            return reason.code not in _UNCOMPARED
        is_short = any(each.code == reason.code for each in audited)
        is_only_small = 0 < rows < period.policy.min_rows and not is_short
        return reason.observed == rows and not is_only_small

    faults = filter(is_about_period, blocking(report.verdict.reasons))
    judged = _judgement(period, period.number, [*faults, *report.verdict.notices])
    return report, _with_quarantine(period, judged, report, said)


def compared_labels(
    period: LivePeriod, as_of: int, said: Notes, audited: Audit
) -> tuple[Report, Judgement, list[Reason]]:
    """The report on a period's final labels, their judgement, and the reasons behind it."""
    report = compare(period, Notes(), as_of)
    reasons = [*blocking(report.verdict.reasons), *report.verdict.notices]
    # With a short past, a comparison takes broken labels for a changed relation. An audit also
    # has the later periods to go by.
    if report.performance is None or report.verdict.action.reaches("update"):
        reasons += audited(period)
    judged, reasons = judged_labels(period, as_of, reasons)
    if report.quarantine and _of_labels(period, report.quarantine.reasons):
        judged = _with_quarantine(period, judged, report, said)
        said.warn(
            f"{counted(report.quarantine.rows, 'row')} of {period.name} stay out of training: "
            "their final labels are faulty."
        )
    return report, judged, reasons


def audit_together(
    periods: Collection[LivePeriod], asked: LivePeriod, *, labels: bool = True
) -> Audited:
    """The faults and notices of these periods, in one pass over them and the sound ones near.

    A replay's periods that have no dates cannot be audited, and are taken as they are given.
    """
    table, schedule, changes = asked.table, asked.schedule, asked.ledger.changes
    if schedule.span(asked.number) is None:
        return {each: [] for each in periods}
    parts = _rows_to_audit(periods, asked)
    present = sorted(each for each in parts if table.count(parts[each]))
    found = {each: [_NOT_AUDITED] if each in present else [] for each in periods}
    # Periods are never held against those after a lasting change, nor across a change of type.
    cuts = [each.period for each in changes]
    new_forms = [each.period for each in changes if each.finding.code in NEW_FORM]
    for _, between_cuts in groupby(present, lambda each: bisect_right(cuts, each.number)):
        group = list(between_cuts)
        if found.keys().isdisjoint(group):
            continue
        last = group[-1].number
        first = max((x for x in new_forms if x <= last), default=present[0].number)
        rows = [part for each in present if first <= each.number <= last for part in parts[each]]
        options = replace(options_for(asked.at(last + 1)), span=schedule.span(last))
        if not labels:
            options = options.without_labels()
        verdicts = audit(table.select(rows), options, asked.policy)
        for each in found.keys() & group:
            verdict = verdicts.get(schedule.moment(each.number))
            if verdict is not None:
                # Too few rows in the periods that it was held against are no fault of its own.
                faults = blocking(verdict.reasons)
                own = [x for x in faults if x.code != "too_few_rows" or x.observed == each.rows]
                found[each] = [*own, *verdict.notices]
    return found


def audit_alone(period: LivePeriod, as_of: int) -> list[Reason]:
    return audit_together([period], period.at(as_of))[period]


def audited_rows(period: LivePeriod, as_of: int, reasons: Sequence[Reason]) -> Judgement:
    """The judgement of a period in which an audit has found these reasons."""
    if period.policy.max_faulty and blocking(reasons) and period.sound_window(as_of):
        # An audit sets no rows aside. A comparison can tell whether the others are sound.
        report, compared = compared_rows(period, Notes())
        if report.quarantine:
            return replace(compared, as_of=as_of)
    return _judgement(period, as_of, _of_rows(period, reasons))


def judged_labels(
    period: LivePeriod, as_of: int, reasons: Iterable[Reason]
) -> tuple[Judgement, list[Reason]]:
    """By those of the reasons that are about the labels, and by how many rows have one."""
    table, final, target = period.table, period.final(as_of), period.table.target
    reasons = _of_labels(period, reasons)
    rows = table.count([final])
    labelled = table.count([final], labelled=True)
    if rows >= LEAST_ROWS and labelled < _FEW_LABELS * rows:
        before = table.showing_labels(period.reference(as_of))
        share = labelled / rows
        usual = table.count(before, labelled=True) / max(table.count(before), 1)
        if not labelled and final == period.whole:
            message = f"{quoted(target)} is null in every row."
            reasons = [Reason("all_null", message, 1.0, columns=(target,))]
        elif share < _FEW_LABELS * usual:
            said = (
                f"Only {percent(share)} of the rows have a label, against {percent(usual)} before."
            )
            few = Reason("few_labels", said, 1 - share, action=Action.PASS, columns=(target,))
            reasons.append(few)
    # A comparison and an audit may have found the same.
    first_of_kind: dict[object, Reason] = {}
    for each in reasons:
        first_of_kind.setdefault((each.code, each.columns), each)
    reasons = list(first_of_kind.values())
    return _judgement(period, as_of, reasons, of_labels=True), reasons


def _rows_to_audit(
    periods: Collection[LivePeriod], asked: LivePeriod
) -> dict[LivePeriod, list[Stretch]]:
    """All rows of these periods, and the sound rows near them that are as they were judged."""
    as_of, oldest = asked.number, min(periods)
    changes = [each.period for each in asked.ledger.changes]
    # After a lasting change, the old rows may have been converted in the window alone.
    may_be_converted = any(oldest.number < each for each in changes)
    near = sorted({*asked.window, *(() if may_be_converted else oldest.window)})
    parts = {x: x.sound_rows(as_of) for x in near if x.sound_rows(as_of) and not x.changed}
    # The first period of a lasting change may be all that shows the new level.
    firsts = [each for each in near if each.number in changes and each not in parts]
    for each in (*periods, *firsts):
        final = each.final(as_of)
        young = Stretch(final.end, each.whole.end, blank={each.table.target})
        parts[each] = [final, young] if each.has_late_labels else [each.whole]
    return parts


def _judgement(
    period: LivePeriod, as_of: int, reasons: Iterable[Reason], *, of_labels: bool = False
) -> Judgement:
    judged = Judgement(
        period=period.number,
        of_labels=of_labels,
        as_of=as_of,
        rows=period.table.count([period.final(as_of)]) if of_labels else period.rows,
        digests=period.label_digests(as_of) if of_labels else period.digests,
    )
    return _with_findings(period, judged, reasons)


def _with_findings(
    period: LivePeriod, judged: Judgement, reasons: Iterable[Reason], effect: Effect | None = None
) -> Judgement:
    at_fault = period.number if judged.of_labels else None
    findings = list(judged.findings)
    for each in reasons:
        own = effect or ("stop" if each.action == Action.BLOCK else "notice")
        found = Finding.of(each, judged.rows, own, at_fault, values=period.values)
        if own == "stop" and each.columns and judged.rows:
            sample = period.table.sample([_judged_rows(period, judged)], SAMPLE_ROWS)
            found = replace(found, shares=faulty_shares(sample.filter(each.columns)))
        findings.append(found)
    return replace(judged, findings=tuple(findings))


def _judged_rows(period: LivePeriod, judged: Judgement) -> Stretch:
    return period.final(judged.as_of) if judged.of_labels else period.whole


def _with_quarantine(
    period: LivePeriod, judged: Judgement, report: Report, said: Notes
) -> Judgement:
    if report.quarantine is None:
        return judged
    aside = period.table.set_aside(_judged_rows(period, judged), report, values=period.values)
    if not (aside.selectors or aside.keys):
        said.warn(
            "The rows that were set aside cannot be found again by a rule or a key, so this whole "
            "period stays out of references and of training. Give key= to lose only those rows."
        )
    judged = replace(judged, set_aside=aside)
    return _with_findings(period, judged, report.quarantine.reasons, "aside")


def _of_labels(period: LivePeriod, reasons: Iterable[Reason]) -> list[Reason]:
    return [each for each in reasons if period.table.target in each.columns]


def _of_rows(period: LivePeriod, reasons: Sequence[Reason]) -> list[Reason]:
    """Late labels are judged apart from their rows."""
    late = _of_labels(period, reasons) if period.has_late_labels else ()
    return [each for each in reasons if each not in late]
