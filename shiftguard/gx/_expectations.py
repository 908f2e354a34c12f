"""The four expectations: three read one finding each, and one reads the whole verdict.

All take `reference`, `policy`, `row_condition` and the options of `compare`. All fail on a batch
that is broken or cannot be compared.
"""

from __future__ import annotations

from typing import Any

from great_expectations.compatibility import pydantic
from great_expectations.core.suite_parameters import SuiteParameterDict, is_suite_parameter

from shiftguard._compare.policy.decide import is_fault
from shiftguard._core.phrases import p_value, percent, quoted
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._report.report import Report
from shiftguard.gx._arguments import storable_location
from shiftguard.gx._base import Outcome, ReferenceExpectation, is_known
from shiftguard.gx._metric import Comparison
from shiftguard.gx._unexpected import unexpected_fields


class ExpectBatchToMatchReference(ReferenceExpectation):
    """Expect a classifier to be unable to tell the batch from the reference.

    Fails when the shift is significant and its AUC is above `max_auc`, which is the policy's
    unless given. The observed value is the AUC. The test assumes that rows are independent: give
    `group` where they are not.

    Examples:
        >>> import shiftguard.gx as sgx
        >>> sgx.ExpectBatchToMatchReference(reference={"window": "52W"}, max_auc=0.6).max_auc
        0.6
    """

    max_auc: float | SuiteParameterDict | None = None

    limit_name = "max_auc"
    success_keys = (*ReferenceExpectation.success_keys, limit_name)
    sections = ("shift",)
    sentence = (
        "The batch must match {reference}: a classifier must not tell them apart with a "
        "significant AUC above {limit}."
    )

    def _judge(self, report: Report) -> Outcome:
        if (shift := report.shift) is None:
            return _not_checked(report, "shift")
        # This is the AUC test alone, whatever the shift is expected to cost a model.
        by_size = Report.from_findings(report, report.policy.with_limits(max_expected_loss=None))
        auc = shift.auc
        failures = _faults(report) + _reasons(by_size, "shift")
        summary = f"AUC {auc.value:.3f} ({auc.low:.3f} to {auc.high:.3f}), {p_value(shift.p_value)}"
        return Outcome(auc.value, summary, failures)


class ExpectBatchToBeSupportedByReference(ReferenceExpectation):
    """Expect the reference to hold rows like those of the batch.

    Fails when the unsupported share is above `max_unsupported`, which is the policy's unless
    given. The observed value is that share, and the unsupported rows are the unexpected ones.
    It assumes that the reference is large enough to show the rare kinds of row that are normal.

    Examples:
        >>> import shiftguard.gx as sgx
        >>> sgx.ExpectBatchToBeSupportedByReference(reference={"previous": 1}).reference
        {'previous': 1}
    """

    max_unsupported: float | SuiteParameterDict | None = None

    limit_name = "max_unsupported"
    success_keys = (*ReferenceExpectation.success_keys, limit_name)
    sections = ("support",)
    sentence = "At most {limit} of the batch may lie where {reference} has next to no rows."

    def _judge(self, report: Report) -> Outcome:
        if report.support is None:
            return _not_checked(report, "support")
        share = report.support.unsupported_fraction
        summary = (
            f"{percent(share.value)} unsupported ({percent(share.low)} to {percent(share.high)})"
        )
        return Outcome(share.value, summary, _faults(report) + _reasons(report, "missing_support"))

    def _extra_results(
        self, comparison: Comparison, report: Report, result_format: Any
    ) -> dict[str, Any]:
        if report.support is None:
            return {}
        flags, rows = report.support.unsupported, report.incoming_rows
        return unexpected_fields(comparison.batch, flags, rows, self.key, result_format)


class ExpectLabelPriorsToMatchReference(ReferenceExpectation):
    """Expect the class shares of `target` to be as in the reference. The batch needs no labels.

    Fails when a share changed significantly and by more than `max_prior_change`, which is the
    policy's unless given, or when the shares cannot be estimated. The observed value is the
    largest change. Without labels, the estimate assumes label shift or covariate shift: the label
    must still relate to the features as it did.

    Examples:
        >>> import shiftguard.gx as sgx
        >>> sgx.ExpectLabelPriorsToMatchReference(reference="train.parquet", target="churn").target
        'churn'
    """

    target: str | SuiteParameterDict
    max_prior_change: float | SuiteParameterDict | None = None

    limit_name = "max_prior_change"
    success_keys = (*ReferenceExpectation.success_keys, limit_name)
    sections = ("priors",)
    sentence = (
        "The share of each class of {target} must be within {limit} of its share in {reference}."
    )

    def _judge(self, report: Report) -> Outcome:
        priors = report.priors
        if priors is None:
            return _not_checked(report, "priors")
        change = priors.largest_change
        policy = report.policy.in_force(report)
        failures = _faults(report)
        if not priors.identifiable:
            message = (
                "The data cannot tell what the batch's class shares are. Give the batch's labels, "
                "or a better model's proba columns."
            )
            return Outcome(None, "not checked", [*failures, Reason("not_checked", message)])
        old = priors.reference
        label, new = max(priors.incoming.items(), key=lambda p: abs(p[1].value - old.get(p[0], 0)))
        summary = (
            f"{quoted(label)} from {percent(old.get(label, 0))} to {percent(new.value)}, "
            f"{p_value(priors.p_value)}"
        )
        if priors.p_value < policy.alpha and change > (limit := policy.max_prior_change):
            message = f"Class shares changed by more than {100 * limit:g} points: {summary}."
            failures.append(Reason("prior_change", message, change, limit, Action.REWEIGHT))
        return Outcome(change, summary, failures)


class ExpectBatchToPassShiftPolicy(ReferenceExpectation):
    """Expect the policy's action to be milder than `fail_on`. The observed value is the action.

    With `output_dir`, every run saves its report there, with the row weights and the priors. It
    assumes that the reference is sound: unlike a `Gate`, it remembers no earlier verdict.

    Examples:
        >>> import shiftguard.gx as sgx
        >>> sgx.ExpectBatchToPassShiftPolicy(reference="train.parquet", fail_on="update").fail_on
        'update'
    """

    fail_on: str | SuiteParameterDict = "block"
    output_dir: str | SuiteParameterDict | None = None

    success_keys = (
        *ReferenceExpectation.success_keys,
        "fail_on",
        "output_dir",
    )
    sentence = "Compared with {reference}, the batch must call for an action milder than {fail_on}."

    @pydantic.validator("fail_on")
    def _check_action(cls, value: Any) -> Any:
        return value if is_suite_parameter(value) else Action(value).value

    @pydantic.validator("output_dir", pre=True)
    def _store_folder(cls, value: Any) -> Any:
        return storable_location("output_dir", value) if is_known(value) else value

    def _extra_results(
        self, comparison: Comparison, report: Report, result_format: Any
    ) -> dict[str, Any]:
        return {"outputs": report.save(str(self.output_dir))} if self.output_dir else {}

    def _judge(self, report: Report) -> Outcome:
        action, reasons = report.verdict.action, report.verdict.reasons
        failures = [reason for reason in reasons if reason.action.reaches(str(self.fail_on))]
        return Outcome(action.value, action.value, failures)


def _reasons(report: Report, code: str) -> list[Reason]:
    """The reasons with this code that call for some action."""
    return [x for x in report.verdict.reasons if x.code == code and x.action != Action.PASS]


def _faults(report: Report) -> list[Reason]:
    """What makes any finding on this batch untrustworthy."""
    return [reason for reason in report.verdict.reasons if is_fault(reason, report)]


def _not_checked(report: Report, step: str) -> Outcome:
    why = report.skipped.get(step) or "the step did not run"
    return Outcome(None, "not checked", _faults(report) or [Reason("not_checked", why)])
