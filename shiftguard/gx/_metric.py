"""The one GX metric: a whole comparison, shared by expectations that give the same options."""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from great_expectations.execution_engine import (
    PandasExecutionEngine,
    SparkDFExecutionEngine,
    SqlAlchemyExecutionEngine,
)
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider

from shiftguard._api import compare
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import redact
from shiftguard._core.options import OPTIONS
from shiftguard._report.report import Report
from shiftguard._sources.opening import open_source
from shiftguard._sources.table import Table
from shiftguard.gx._references import batch_source, reference_source, variables, window_options

METRIC = "table.shiftguard_comparison"


@dataclass(frozen=True)
class Comparison:
    report: Report
    #: The batch as a source, from which to fetch unexpected rows.
    batch: Any
    #: The report's packed page under each policy, for the expectations that share it.
    pages: dict[str, str] = field(default_factory=dict)


def exception_info(error: Exception, secrets: Mapping[str, str] | None = None) -> dict[str, Any]:
    """An error in the shape that GX reports one, with no credentials."""

    def cleaned(text: str) -> str:
        for name, value in (secrets or {}).items():
            # A shorter value is no secret, and replacing it would garble the message.
            text = text.replace(value, f"${{{name}}}") if len(value) > 3 else text
        return redact(text)

    trace = "" if isinstance(error, ShiftguardError) else "".join(traceback.format_exception(error))
    return {
        "raised_exception": True,
        "exception_message": cleaned(f"{type(error).__name__}: {error}"),
        "exception_traceback": cleaned(trace),
    }


def _compare(execution_engine: Any, **given: Any) -> Comparison | dict[str, Any]:
    engine, domain = execution_engine, given["metric_domain_kwargs"]
    values = given["metric_value_kwargs"]
    reference, secrets = values["reference"], {}
    options = {name: values[name] for name in OPTIONS if values[name] is not None}
    try:
        if isinstance(reference, str):
            secrets = variables(reference, engine, domain)
        batch = batch_source(engine, domain)
        # Opened here, so that the rows of its one execution outlive the comparison.
        batch = open_source(batch) if isinstance(batch, Table) else batch
        source = reference_source(reference, engine, domain)
        known = window_options(reference, engine, domain)
        if known.get("time") not in options.get("ignore", ()):
            options = known | options
        return Comparison(
            compare(source, batch, policy={"alpha": values["alpha"]}, **options), batch
        )
    except Exception as error:
        # Returned, since GX would run a metric that raises three times and show its text unescaped.
        return exception_info(error, secrets)


class ShiftguardComparison(TableMetricProvider):
    metric_name = METRIC
    value_keys = ("reference", "alpha", *OPTIONS)

    _pandas = metric_value(engine=PandasExecutionEngine)(_compare)
    _sql = metric_value(engine=SqlAlchemyExecutionEngine)(_compare)
    _spark = metric_value(engine=SparkDFExecutionEngine)(_compare)
