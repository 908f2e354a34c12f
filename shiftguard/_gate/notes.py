"""The words for what a gate knows and a single comparison cannot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.phrases import counted, listed, percent, quoted, sentence
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate.findings import Finding, unanswered
from shiftguard._gate.ledger import Change, Period
from shiftguard._report.report import Report

FIRST_CHECK = "This is the gate's first check, so the periods of its window were audited too."
NO_LABELS_YET = "No earlier period has labels that are final and sound, so no label was studied."
WHOLE_PERIOD_OUT = (
    "The rows that were set aside cannot be found again by a rule or a key, so this whole period "
    "stays out of references and of training. Give key= to lose only those rows."
)
NOT_AUDITED = Reason("not_checked", "The period could not be audited.")
REJECTED = Reason("rejected", "A person rejected this period, and it has not been mended since.")
REJECTED_NEXT_STEP = (
    "Allow the period if it is sound. If it was rejected for a fault that a check had found, it "
    "also returns once that is mended."
)
WINDOW_NEXT_STEP = (
    "Look at the periods that the notices name. Mend them, reject them, or allow them, as lasting "
    "where a change is here to stay. Then run this check again."
)


@dataclass
class Notes:
    """What is added to a comparison's report."""

    problems: list[Reason] = field(default_factory=list)
    notices: list[Reason] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The period at fault, for the reasons that are about another one, or about late labels.
    periods: dict[Reason, int] = field(default_factory=dict)
    #: What to do about some of the problems, where the policy's own advice would not fit.
    next_steps: dict[Reason, str] = field(default_factory=dict)

    def add(self, reason: Reason, period: int | None = None, next_step: str | None = None) -> None:
        told = self.notices if reason.action == Action.PASS else self.problems
        told += [] if reason in told else [reason]
        if period is not None:
            self.periods[reason] = period
        if next_step is not None:
            self.next_steps[reason] = next_step

    def added_to(self, report: Report, policy: Policy) -> Report:
        report = replace(report, warnings=(*self.warnings, *report.warnings))
        if self.problems:
            problems = (*report.problems, *self.problems)
            report = Report.from_findings(replace(report, problems=problems), policy)
        verdict = replace(
            report.verdict,
            notices=(*report.verdict.notices, *self.notices),
            next_step=self.next_steps.get(report.verdict.reasons[0], report.verdict.next_step),
        )
        return replace(report, verdict=verdict).with_metadata(**self.metadata)


def as_reason(finding: Finding) -> Reason:
    message = finding.message or sentence(finding.summary)
    return Reason(finding.code, message, finding.size, columns=finding.columns)


def of_changed_period(notice: Finding, period: str) -> Reason:
    reason = as_reason(notice)
    return replace(
        reason, message=f"In {period}, as it is now: {reason.message}", action=Action.PASS
    )


def of_matured_labels(reason: Reason, period: str) -> Reason:
    """Its rule and its chart would be taken for this period's."""
    message = f"In the labels of {period}, which are now final: {reason.message}"
    return replace(reason, message=message, rule=None, evidence=None)


def held_next_step(advice: str) -> str:
    """After its first sentence, a policy's advice is about a reference that a person renews."""
    first = advice.partition(". ")[0].removesuffix(".")
    return (
        f"{first}. This period stays out of training until a new check of it holds, or you allow "
        "it. If the change is here to stay, allow it as lasting."
    )


def labels_next_step(period: str, *, is_own: bool) -> str:
    step = (
        f"The labels of {period} stay out of training. Mend them upstream, or allow that period if "
        "they are right, or reject it. Then run this check again."
    )
    return step if is_own else f"{step} To go on without them, allow this run."


def matured_row(period: str, report: Report, action: str) -> dict[str, Any]:
    row = {"period": period, "rows": report.incoming_rows, "action": action}
    if (metric := report.performance) is None:
        return row | dict.fromkeys(("metric", "expected", "low", "high", "observed"))
    expected = {"expected": metric.expected.value, "low": metric.expected.low}
    observed = {"high": metric.expected.high, "observed": metric.observed}
    return row | {"metric": metric.metric} | expected | observed


def no_labels(target: str) -> Reason:
    return Reason("all_null", f"{quoted(target)} is null in every row.", 1.0, columns=(target,))


def few_labels(target: str, share: float, usual: float) -> Reason:
    message = f"Only {percent(share)} of the rows have a label, against {percent(usual)} before."
    return Reason("few_labels", message, 1 - share, action=Action.PASS, columns=(target,))


def lost_columns(names: Sequence[str]) -> Reason:
    message = f"The table no longer has {listed(names)}, which it had at an earlier check."
    return Reason("missing_column", message, len(names), columns=tuple(names))


def held_back(first: str, last: str, periods: int, fault: Finding) -> Reason:
    which = f"the period {first}" if periods == 1 else f"the {periods} periods {first} to {last}"
    what = "rows" if fault.period is None else "labels"
    message = (
        f"The {what} of {which} stay out of training until they are mended, allowed or rejected. "
        + as_reason(fault).message
    )
    return Reason("held_back", message, periods, action=Action.PASS, columns=fault.columns)


def window_held_back(held: int, periods: int) -> Reason:
    message = f"{held} of the window's {periods} periods look faulty, so none can be trusted."
    return Reason("window_held_back", message, held / periods)


def mixed_units(change: Change, period: str) -> Reason:
    columns = change.finding.columns
    state = "They are trained on as they are" if change.answer.old_rows else "Nothing is trained on"
    message = (
        f"{listed(columns)} changed for good on {period}, and earlier rows are in the old unit, "
        f"type or code. {state} until you convert them in the table, or allow {period} as lasting "
        'with old_rows="drop" or old_rows="keep".'
    )
    return Reason("mixed_units", message, action=Action.PASS, columns=columns)


def old_rows_kept(change: Change, period: str) -> str:
    return (
        f"{listed(change.finding.columns)} changed for good on {period}. As was answered, earlier "
        "rows are trained on as they are."
    )


def why_out(period: Period, is_used: bool, is_final: bool, is_cut: bool) -> str:
    """In a few words that quote no data, why some of a period's rows are not trained on."""
    aside = unanswered((*period.rows.findings, *period.labels.findings), period.allowed, "aside")
    found = {"held back": period.faults, "broken labels": period.label_faults, "set aside": aside}
    causes = {
        "rejected": period.is_rejected,
        **{f"{what}: {each[0].summary}": True for what, each in found.items() if each},
        "from before a lasting change": not is_used,
        "labels not final": not is_final,
        "partly before the window": is_cut,
    }
    return next(filter(causes.get, causes), "no label")


def judged_again(periods: Sequence[str]) -> str:
    said = f"{counted(len(periods), 'earlier period')} changed, and got a new judgement"
    return f"{said}: {listed(periods, show=str)}."


def undated(rows: int, time: str | None) -> str:
    return (
        f"{counted(rows, 'row')} of the table have no time in {quoted(time)}, and are in no period."
    )


def lasted(since: str, periods: int, *, labels: bool) -> str:
    subject = "The fault in the labels" if labels else "This fault"
    return f"{subject} has been there since {since}: {periods} periods in a row."


def caught_up(holds: Mapping[str, bool]) -> str:
    said = f"{counted(len(holds), 'earlier period')} had unchecked rows, and got a check first."
    blocked = [period for period in holds if not holds[period]]
    return f"{said} Blocked: {listed(blocked, show=str)}." if blocked else said


def reached_back(period: str) -> str:
    return f"Too few periods of the window are sound, so the reference reaches back to {period}."


def labels_set_aside(period: str, rows: int) -> str:
    return (
        f"{counted(rows, 'row')} of {period} stay out of training: their final labels are faulty."
    )
