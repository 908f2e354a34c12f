"""The words for what a gate knows and a single comparison cannot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shiftguard._core.phrases import counted, listed, quoted
from shiftguard._core.results.verdict import Reason
from shiftguard._policy.policy import Policy
from shiftguard._report.report import Report

NO_LABELS_YET = "No earlier period has labels that are final and sound, so no label was studied."
WHOLE_PERIOD_OUT = (
    "The rows that were set aside cannot be found again by a rule or a key, so this whole period "
    "stays out of references and of training. Give key= to lose only those rows."
)


@dataclass
class Notes:
    """What is added to a comparison's report."""

    problems: list[Reason] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    #: What to do about some of the problems, where the policy's own advice would not fit.
    next_steps: dict[Reason, str] = field(default_factory=dict)

    def add(self, problem: Reason, next_step: str | None = None) -> None:
        self.problems.append(problem)
        if next_step is not None:
            self.next_steps[problem] = next_step

    def added_to(self, report: Report, policy: Policy) -> Report:
        report = replace(report, warnings=(*self.warnings, *report.warnings))
        if self.problems:
            problems = (*report.problems, *self.problems)
            report = Report.from_findings(replace(report, problems=problems), policy)
        if step := self.next_steps.get(report.verdict.reasons[0]):
            report = replace(report, verdict=replace(report.verdict, next_step=step))
        return report.with_metadata(**self.metadata)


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


def lost_columns(names: Sequence[str], period: str) -> Reason:
    message = f"The table no longer has {listed(names)}, which it had at the check of {period}."
    return Reason("missing_column", message, len(names), columns=tuple(names))


def rejected() -> tuple[Reason, str]:
    reason = Reason("rejected", "A person rejected this period, and it has not been mended since.")
    return reason, "Mend its rows and run the check again, or allow the period if it is sound."


def lasted(since: str, periods: int, *, labels: bool) -> str:
    subject = "The fault in the labels" if labels else "This fault"
    return f"{subject} has been there since {since}: {periods} periods in a row."


def caught_up(actions: Mapping[str, str]) -> str:
    said = f"{counted(len(actions), 'earlier period')} had unchecked rows, and got a check first."
    blocked = [period for period, action in actions.items() if action == "block"]
    return f"{said} Blocked: {listed(blocked, show=str)}." if blocked else said


def reached_back(period: str) -> str:
    return f"Too few periods of the window are sound, so the reference reaches back to {period}."


def old_rows_remain(columns: Sequence[str], period: str, rows: int) -> str:
    return (
        f"{listed(columns)} changed for good on {period}, and {counted(rows, 'row')} of the window "
        "came before that. If the change is one of units or meaning, convert those rows before "
        "training on them."
    )


def labels_set_aside(period: str, rows: int) -> str:
    return (
        f"{counted(rows, 'row')} of {period} stay out of training: their final labels are faulty."
    )
