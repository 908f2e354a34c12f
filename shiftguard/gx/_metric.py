"""The one GX metric: a whole comparison, shared by expectations that give the same options."""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from shiftguard.gx._arguments import VARIABLE, is_window
from shiftguard.gx._references import batch_source, named_in_context, variables, window_options

METRIC = "table.shiftguard_comparison"


@dataclass(frozen=True)
class Comparison:
    report: Report
    #: The batch as a source, from which to fetch unexpected rows.
    batch: Any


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
    domain, values = given["metric_domain_kwargs"], given["metric_value_kwargs"]
    reference, secrets = values["reference"], {}
    options = {name: values[name] for name in OPTIONS if values[name] is not None}
    try:
        incoming = execution_engine.batch_manager.batch_cache[domain["batch_id"]]
        batch = batch_source(execution_engine, domain)
        # Opened here, so that the rows of its one execution outlive the comparison.
        batch = open_source(batch) if isinstance(batch, Table) else batch
        if isinstance(reference, str):
            secrets = variables(reference, incoming)
            source = VARIABLE.sub(lambda found: secrets[found[1]], reference)
        else:
            source = named_in_context(reference, incoming, domain)
        known = window_options(incoming) if is_window(reference) else {}
        if known.get("time") not in options.get("ignore", ()):
            options = known | options
        report = compare(source, batch, policy={"alpha": values["alpha"]}, **options)
        if secrets:  # A result names the reference as the suite does, without their values.
            named = replace(report.tables["reference"], name=reference)
            report = replace(report, tables={**report.tables, "reference": named})
        return Comparison(report, batch)
    except Exception as error:
        # Returned, since GX would run a metric that raises three times and show its text unescaped.
        return exception_info(error, secrets)


class ShiftguardComparison(TableMetricProvider):
    metric_name = METRIC
    value_keys = ("reference", "alpha", *OPTIONS)

    _pandas = metric_value(engine=PandasExecutionEngine)(_compare)
    _sql = metric_value(engine=SqlAlchemyExecutionEngine)(_compare)
    _spark = metric_value(engine=SparkDFExecutionEngine)(_compare)
