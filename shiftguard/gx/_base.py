"""What the four expectations share: their arguments, their comparison, and failing on error.

GX's models are pydantic 1 models, whichever pydantic is installed.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar

from great_expectations.compatibility import pydantic
from great_expectations.core.suite_parameters import SuiteParameterDict, is_suite_parameter
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.expectation_configuration import parse_result_format
from great_expectations.expectations.model_field_types import ConditionParser
from great_expectations.expectations.row_conditions import RowConditionType
from great_expectations.render import LegacyDiagnosticRendererType, LegacyRendererType
from great_expectations.render.renderer.renderer import renderer
from great_expectations.validator.metric_configuration import MetricConfiguration

from shiftguard._compare.policy.policy import Policy, as_policy
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.options import OPTIONS, Options
from shiftguard._core.results.verdict import Reason
from shiftguard._report.forms.page import report_html
from shiftguard._report.report import Report
from shiftguard._report.store.encoding import plain
from shiftguard.gx import _docs
from shiftguard.gx._arguments import storable_location, storable_reference
from shiftguard.gx._metric import METRIC, Comparison, exception_info

#: While `run_checkpoint` runs: {each comparison's report: the same under its suite's policy}.
REPORTS: ContextVar[dict[Report, Report] | None] = ContextVar("reports", default=None)
#: {the code of a failure: the limit behind it}, for the limits that an expectation can override.
_LIMITS = {
    "shift": "max_auc",
    "missing_support": "max_unsupported",
    "prior_change": "max_prior_change",
}


@dataclass(frozen=True)
class Outcome:
    """One expectation's reading of the report. It fails if there are any `failures`."""

    observed_value: float | str | None
    #: The observed value with its interval and limit, in words.
    summary: str
    failures: list[Reason] = field(default_factory=list)


#: How a suite stores each form of option.
_STORED_AS: dict[str, Any] = {
    "column": str,
    "columns": list[str] | str,
    "class columns": dict[str, Any] | str,
    "word": str,
    "integer": int,
    "period": pydantic.StrictInt | pydantic.StrictFloat | str,
}
_OPTION_FIELDS: dict[str, Any] = {
    name: (_STORED_AS[option.form] | SuiteParameterDict | None, None)
    for name, option in OPTIONS.items()
}
_WithOptions: Any = pydantic.create_model("Options", __base__=BatchExpectation, **_OPTION_FIELDS)


def is_known(argument: Any) -> bool:
    """False for an argument that was not given, or is a parameter that each run gives."""
    return argument is not None and not is_suite_parameter(argument)


class ReferenceExpectation(_WithOptions, ABC):
    """Base of the expectations that compare the batch with a reference."""

    reference: str | dict[str, Any]
    policy: str | dict[str, Any] | None = None
    row_condition: RowConditionType = None
    condition_parser: ConditionParser | None = None

    domain_keys: ClassVar[tuple[str, ...]] = ("batch_id", "row_condition", "condition_parser")
    metric_dependencies: ClassVar[tuple[str, ...]] = (METRIC,)
    success_keys: ClassVar[tuple[str, ...]] = ("reference", "policy", *OPTIONS)
    #: The policy limit that is also an argument, so that it can be a suite parameter.
    limit_name: ClassVar[str] = ""
    #: The parts of `Report.to_dict()` that go into `details`. None is all of it.
    sections: ClassVar[tuple[str, ...] | None] = None
    #: Data Docs' sentence, with {reference}, {limit} and any argument as fields.
    sentence: ClassVar[str]

    class Config:
        validate_assignment = True  # Or a password could be assigned, and then saved.

    @pydantic.validator("reference", pre=True)
    def _store_reference(cls, value: Any) -> Any:
        return value if is_suite_parameter(value) else storable_reference(value)

    @pydantic.validator("policy", pre=True)
    def _store_policy(cls, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return storable_location("policy", value)
        if not is_known(value):
            return value
        policy = as_policy(value)
        return dict(value) if isinstance(value, Mapping) else policy.to_dict()

    @pydantic.validator(*OPTIONS, pre=True)
    def _store_as_json(cls, value: Any) -> Any:
        # GX refuses to run a suite that differs from its stored form.
        if isinstance(value, timedelta):
            return f"{value.total_seconds():.0f}s"
        return {str(k): v for k, v in value.items()} if isinstance(value, Mapping) else value

    @pydantic.root_validator(skip_on_failure=True)
    def _check_options(cls, values: Any) -> Any:
        given = {}
        for name, option in OPTIONS.items():
            if is_known(values[name]):
                given[name] = values[name]
            elif values[name] and option.form == "column":
                # Options are checked against each other, so a parameter gets a stand-in.
                given[name] = name
        Options(**given)
        if is_known(values.get(cls.limit_name)):
            Policy.from_dict({cls.limit_name: values[cls.limit_name]})
        return values

    @abstractmethod
    def _judge(self, report: Report) -> Outcome:
        """Read a report whose verdict follows this expectation's policy."""

    def _extra_results(
        self, comparison: Comparison, report: Report, result_format: Any
    ) -> dict[str, Any]:
        return {}

    def _policy(self) -> Policy:
        policy = as_policy(self.policy)
        limit = getattr(self, self.limit_name, None)
        return policy if limit is None else policy.with_limits(**{self.limit_name: limit})

    def _limits_used(self, report: Report, failures: list[Reason]) -> dict[str, str]:
        """Each with its source, since two expectations may hold one figure to two limits."""
        names = [self.limit_name] if self.limit_name else [_LIMITS.get(x.code) for x in failures]
        in_force = report.policy.in_force(report)
        used = {}
        for name in filter(None, names):
            source = "learned from past periods" if name in in_force.chosen else "the default"
            if name in report.policy.chosen:
                is_own = getattr(self, name, None) is not None
                source = "set on this expectation" if is_own else "from this expectation's policy"
            used[name] = f"{getattr(in_force, name):.3g}, {source}"
        return used

    def get_validation_dependencies(
        self, execution_engine: Any = None, runtime_configuration: Any = None
    ) -> Any:
        dependencies = super().get_validation_dependencies(execution_engine, runtime_configuration)
        metric = dependencies.metric_configurations[METRIC]
        try:
            alpha = self._policy().alpha
        except ShiftguardError:
            alpha = Policy.alpha  # `_validate` meets the same error, and can report it.
        # Alpha is the one limit that a comparison depends on; the others may differ and share it.
        values = {**metric.metric_value_kwargs, "alpha": alpha}
        for name, option in OPTIONS.items():
            if option.form == "columns":
                values[name] = sorted(getattr(Options(**{name: values[name]}), name))
        shared = MetricConfiguration(METRIC, metric.metric_domain_kwargs, values)
        dependencies.set_metric_configuration(METRIC, shared)
        return dependencies

    def _validate(
        self, metrics: Any, runtime_configuration: Any = None, execution_engine: Any = None
    ) -> dict[str, Any]:
        comparison = metrics[METRIC]
        if not isinstance(comparison, Comparison):
            return {"success": False, "exception_info": dict(comparison)}
        try:
            report = Report.from_findings(comparison.report, self._policy())
            outcome = self._judge(report)
            result_format = parse_result_format(self._get_result_format(runtime_configuration))
            extra = self._extra_results(comparison, report, result_format)
            page = _docs.packed(report_html(report, can_be_allowed=False))
        except Exception as error:
            return {"success": False, "exception_info": exception_info(error)}
        reports = REPORTS.get()
        # The expectation that reads the whole verdict has the last word on the policy.
        if reports is not None and (self.sections is None or comparison.report not in reports):
            reports[comparison.report] = report
        summary = report.to_dict()
        details = {
            **{name: summary[name] for name in self.sections or summary},
            "summary": outcome.summary,
            "failures": plain(outcome.failures),
            "limits": self._limits_used(report, outcome.failures),
            "notices": summary["verdict"]["notices"],
            "page": page,
        }
        result = {"observed_value": outcome.observed_value, "details": details, **extra}
        return {"success": not outcome.failures, "result": result}

    @classmethod
    @renderer(renderer_type=LegacyRendererType.PRESCRIPTIVE)
    def _prescriptive_renderer(cls, configuration: Any = None, result: Any = None, **_: Any) -> Any:
        arguments = (configuration or result.expectation_config).kwargs
        return [_docs.sentence(cls.sentence, cls.limit_name, arguments)]

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.OBSERVED_VALUE)
    def _diagnostic_observed_value_renderer(cls, result: Any = None, **_: Any) -> Any:
        return _docs.observed_value(result)

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.UNEXPECTED_STATEMENT)
    def _diagnostic_unexpected_statement_renderer(cls, result: Any = None, **_: Any) -> Any:
        return _docs.causes(result)

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.UNEXPECTED_TABLE)
    def _diagnostic_unexpected_table_renderer(cls, result: Any = None, **_: Any) -> Any:
        return _docs.full_report(result)
