"""What a gate knows and a single comparison cannot, on its way into that comparison's report."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._report.report import Report


@dataclass
class Notes:
    problems: list[Reason] = field(default_factory=list)
    notices: list[Reason] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The period at fault, for the reasons that are about another one, or about late labels.
    periods: dict[Reason, int] = field(default_factory=dict)
    #: What to do about some of the problems, where the policy's own advice would not fit.
    next_steps: dict[Reason, str] = field(default_factory=dict)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def add(self, reason: Reason, period: int | None = None, next_step: str | None = None) -> None:
        told = self.notices if reason.action == Action.PASS else self.problems
        if reason not in told:
            told.append(reason)
        if period is not None:
            self.periods[reason] = period
        if next_step is not None:
            self.next_steps[reason] = next_step

    def add_matured(self, period: str, report: Report, action: str) -> None:
        """The observed and the expected metric of labels that have become final."""
        row = {"period": period, "rows": report.incoming_rows, "action": action}
        row |= dict.fromkeys(("metric", "expected", "low", "high", "observed"))
        if metric := report.performance:
            expected = metric.expected
            row.update(metric=metric.metric, observed=metric.observed)
            row.update(expected=expected.value, low=expected.low, high=expected.high)
        self.metadata.setdefault("matured_labels", []).append(row)

    def added_to(self, report: Report, policy: Policy) -> Report:
        report = replace(report, warnings=(*self.warnings, *report.warnings))
        if self.problems:
            problems = (*report.problems, *self.problems)
            report = Report.from_findings(replace(report, problems=problems), policy)
        verdict = report.verdict
        next_step = self.next_steps.get(verdict.reasons[0], verdict.next_step)
        verdict = replace(verdict, notices=(*verdict.notices, *self.notices), next_step=next_step)
        return replace(report, verdict=verdict).with_metadata(**self.metadata)


def of_matured_labels(reason: Reason, period: str) -> Reason:
    """Without its rule and its chart, which would be taken for those of the run's own period."""
    message = f"In the labels of {period}, which are now final: {reason.message}"
    return replace(reason, message=message, rule=None, evidence=None)
