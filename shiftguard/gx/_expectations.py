"""The four expectations: three read one finding each, and one reads the whole verdict.

All take `reference`, `policy`, `row_condition` and the options of `compare`. All fail on a batch
that is broken or cannot be compared.
"""

from __future__ import annotations

from typing import Any, ClassVar

from great_expectations.compatibility import pydantic
from great_expectations.core.suite_parameters import SuiteParameterDict, is_suite_parameter

from shiftguard._core.phrases import p_value, percent, quoted
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._policy.decide import is_fault
from shiftguard._report.report import Report
from shiftguard.gx._base import Judgement, ReferenceExpectation
from shiftguard.gx._metric import Comparison
from shiftguard.gx._unexpected import unexpected_fields


class ExpectBatchToMatchReference(ReferenceExpectation):
    """Expect a classifier to be unable to tell the batch from the reference.

    Fails when the shift is significant and its AUC is above `max_auc`, which is the policy's
    unless given. The observed value is the AUC.
    """

    max_auc: float | SuiteParameterDict | None = None

    limit_name: ClassVar[str] = "max_auc"
    success_keys: ClassVar[tuple[str, ...]] = (*ReferenceExpectation.success_keys, limit_name)
    sections: ClassVar[tuple[str, ...]] = ("shift",)
    sentence: ClassVar[str] = (
        "The batch must match {reference}: a classifier must not tell them apart with a "
        "significant AUC above {limit}."
    )

    def _judge(self, report: Report) -> Judgement:
        if (shift := report.shift) is None:
            return _not_checked(report, "shift")
        # This is the AUC test alone, whatever the shift is expected to cost a model.
        by_size = Report.from_findings(report, report.policy.with_limits(max_expected_loss=None))
        auc, failures = shift.auc, _faults(report) + _reasons(by_size, "shift")
        summary = f"AUC {auc.value:.3f} ({auc.low:.3f} to {auc.high:.3f}), {p_value(shift.p_value)}"
        return Judgement(auc.value, summary, failures)


class ExpectBatchToBeSupportedByReference(ReferenceExpectation):
    """Expect the reference to hold rows like those of the batch.

    Fails when the unsupported share is above `max_unsupported`, which is the policy's unless
    given. The observed value is that share, and the unsupported rows are the unexpected ones.
    """

    max_unsupported: float | SuiteParameterDict | None = None

    limit_name: ClassVar[str] = "max_unsupported"
    success_keys: ClassVar[tuple[str, ...]] = (*ReferenceExpectation.success_keys, limit_name)
    sections: ClassVar[tuple[str, ...]] = ("support",)
    sentence: ClassVar[str] = (
        "At most {limit} of the batch may lie where {reference} has next to no rows."
    )

    def _judge(self, report: Report) -> Judgement:
        if report.support is None:
            return _not_checked(report, "support")
        share = report.support.unsupported_fraction
        summary = (
            f"{percent(share.value)} unsupported ({percent(share.low)} to {percent(share.high)})"
        )
        return Judgement(
            share.value, summary, _faults(report) + _reasons(report, "missing_support")
        )

    def _extra_results(self, comparison: Comparison, result_format: Any) -> dict[str, Any]:
        report = comparison.report
        if report.support is None:
            return {}
        flags, rows = report.support.unsupported, report.incoming_rows
        key = None if self.key is None else str(self.key)
        return unexpected_fields(comparison.batch, flags, rows, key, result_format)


class ExpectLabelPriorsToMatchReference(ReferenceExpectation):
    """Expect the class shares of `target` to be as in the reference. The batch needs no labels.

    Fails when a share changed significantly and by more than `max_prior_change`, which is the
    policy's unless given, or when the shares cannot be estimated. The observed value is the
    largest change.
    """

    target: str | SuiteParameterDict
    max_prior_change: float | SuiteParameterDict | None = None

    limit_name: ClassVar[str] = "max_prior_change"
    success_keys: ClassVar[tuple[str, ...]] = (*ReferenceExpectation.success_keys, limit_name)
    sections: ClassVar[tuple[str, ...]] = ("priors",)
    sentence: ClassVar[str] = (
        "The share of each class of {target} must be within {limit} of its share in {reference}."
    )

    def _judge(self, report: Report) -> Judgement:
        if (priors := report.priors) is None:
            return _not_checked(report, "priors")
        if not priors.identifiable:
            message = (
                "The features do not tell the classes apart well enough to estimate their shares. "
                "Give the batch's labels, or a better model's proba columns."
            )
            return Judgement(
                None, "not checked", [*_faults(report), Reason("not_checked", message)]
            )
        change, policy, failures = (
            priors.largest_change,
            report.policy.in_force(report),
            _faults(report),
        )
        old = priors.reference
        label, new = max(priors.incoming.items(), key=lambda p: abs(p[1].value - old.get(p[0], 0)))
        summary = (
            f"{quoted(label)} from {percent(old.get(label, 0))} to {percent(new.value)}, "
            f"{p_value(priors.p_value)}"
        )
        if priors.p_value < policy.alpha and change > (limit := policy.max_prior_change):
            message = f"Class shares changed by more than {100 * limit:g} points: {summary}."
            failures.append(Reason("prior_change", message, change, limit, Action.REWEIGHT))
        return Judgement(change, summary, failures)


class ExpectBatchToPassShiftPolicy(ReferenceExpectation):
    """Expect the policy's action to be milder than `fail_on`. The observed value is the action."""

    fail_on: str | SuiteParameterDict = "block"

    success_keys: ClassVar[tuple[str, ...]] = (*ReferenceExpectation.success_keys, "fail_on")
    sentence: ClassVar[str] = (
        "Compared with {reference}, the batch must call for an action milder than {fail_on}."
    )

    @pydantic.validator("fail_on")
    def _check_action(cls, value: Any) -> Any:
        return value if is_suite_parameter(value) else Action(value).value

    def _judge(self, report: Report) -> Judgement:
        action, reasons = report.verdict.action, report.verdict.reasons
        failures = [reason for reason in reasons if reason.action.reaches(str(self.fail_on))]
        return Judgement(action.value, action.value, failures)


def _reasons(report: Report, *codes: str) -> list[Reason]:
    """The reasons with these codes that call for some action."""
    reasons = report.verdict.reasons
    return [each for each in reasons if each.code in codes and each.action != Action.PASS]


def _faults(report: Report) -> list[Reason]:
    """What makes any finding on this batch untrustworthy."""
    return [reason for reason in report.verdict.reasons if is_fault(reason, report)]


def _not_checked(report: Report, step: str) -> Judgement:
    why = report.skipped.get(step) or report.skipped.get("labels", "the step did not run")
    return Judgement(None, "not checked", _faults(report) or [Reason("not_checked", why)])
