"""Run a saved Checkpoint as a gate: it passes only if every stored expectation really ran."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import great_expectations as gx
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.datasource.fluent.interfaces import TestConnectionError
from great_expectations.exceptions.exceptions import DataContextError, NoAvailableBatchesError

from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import redact
from shiftguard._report.report import Report
from shiftguard._report.wording.escaping import printable
from shiftguard.gx._base import REPORTS
from shiftguard.gx._docs import details_of, error_of, limits_used
from shiftguard.gx._guard import is_guard
from shiftguard.gx._spans import missing_parts

FORMAT_VERSION = 1

_SEVERITIES = ("info", "warning", "critical")
_MAX_LISTED = 50
_MAX_MESSAGE_CHARACTERS = 600


@dataclass(frozen=True, eq=False)
class CheckpointRun:
    """The outcome of `run_checkpoint`. It is true where the run passed.

    It assumes that every stored expectation ran, since `run_checkpoint` raises otherwise.

    Examples:
        >>> import great_expectations as gx, pandas as pd, shiftguard.gx as sgx
        >>> context = gx.get_context(mode="ephemeral")
        >>> asset = context.data_sources.add_pandas("frames").add_dataframe_asset("orders")
        >>> data = asset.add_batch_definition_whole_dataframe("whole")
        >>> check = gx.expectations.ExpectTableRowCountToEqual(value=3)
        >>> suite = context.suites.add(gx.ExpectationSuite("size", [check]))
        >>> definition = gx.ValidationDefinition(name="orders", data=data, suite=suite)
        >>> definition = context.validation_definitions.add(definition)
        >>> checkpoint = gx.Checkpoint(name="daily", validation_definitions=[definition])
        >>> _ = context.checkpoints.add(checkpoint)
        >>> batch = {"dataframe": pd.DataFrame({"price": [5, 7]})}
        >>> run = sgx.run_checkpoint(context, "daily", batch_parameters=batch)
        >>> bool(run), run.to_dict()["failed"]
        (False, 1)
    """

    #: False if an expectation of severity `fail_on` or worse failed, or any raised an exception.
    success: bool
    fail_on: str
    #: GX's own `CheckpointResult`.
    result: Any = field(repr=False)
    #: The URL of the Data Docs page of the first failed validation, or else of the first one.
    #: None if the Checkpoint wrote no page.
    data_docs: str | None = None
    #: The report of each comparison that the expectations made, with its weights and priors.
    reports: tuple[Report, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.success

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, small enough for XCom: up to 50 expectations, failures first."""
        outcomes = sorted(_outcomes(self.result), key=lambda outcome: outcome["success"])
        notices = dict.fromkeys(
            notice["message"][:_MAX_MESSAGE_CHARACTERS]
            for suite in self.result.run_results.values()
            for each in suite.results
            for notice in details_of(each).get("notices", ())
        )
        return {
            "format_version": FORMAT_VERSION,
            "checkpoint": self.result.name,
            "success": self.success,
            "fail_on": self.fail_on,
            "evaluated": len(outcomes),
            "failed": sum(not outcome["success"] for outcome in outcomes),
            "expectations": outcomes[:_MAX_LISTED],
            "notices": list(notices)[:_MAX_LISTED],
        }

    def to_text(self) -> str:
        run = self.to_dict()
        lines = [
            f"Checkpoint {run['checkpoint']} {'passed' if self.success else 'FAILED'}: "
            f"{run['evaluated'] - run['failed']} of {run['evaluated']} expectations met."
        ]
        for each in run["expectations"]:
            status = "met" if each["success"] else "error" if each["error"] else each["severity"]
            column = f"({each['column']})" if each["column"] else ""
            lines.append(f"  {status:8} {each['type']}{column}: {each['message']}".rstrip(": "))
        lines += [f"  notice   {message}" for message in run["notices"]]
        # Names and values come from the data, and must not steer a terminal or forge a line.
        return "\n".join(map(printable, lines))


def run_checkpoint(
    context: Any,
    name: str,
    *,
    batch_parameters: Mapping[str, Any] | None = None,
    expectation_parameters: Mapping[str, Any] | None = None,
    fail_on: str = "critical",
) -> CheckpointRun:
    """Run a saved Checkpoint, with its actions, and verify that nothing was left out.

    It assumes that the Checkpoint and its suites are saved in the context, as in GX's own files.

    Args:
        context: A GX context, or the path of a project: its `gx` folder or the one above.
        name: The Checkpoint's name.
        batch_parameters: As for `Checkpoint.run`, such as {"year": 2024, "month": 5}.
        expectation_parameters: The values of the suites' parameters.
        fail_on: The mildest severity that fails the run: critical, warning or info.

    Raises:
        InputError: The call or the project is wrong, or a stored expectation did not run.
        SourceError: A batch or a reference could not be reached. A retry may succeed.

    Examples:
        >>> import great_expectations as gx, pandas as pd, shiftguard.gx as sgx
        >>> rows = pd.DataFrame({"price": range(200)}) % 7
        >>> rows.to_parquet("memory://gx/reference.parquet")
        >>> context = gx.get_context(mode="ephemeral")
        >>> asset = context.data_sources.add_pandas("frames").add_dataframe_asset("orders")
        >>> data = asset.add_batch_definition_whole_dataframe("whole")
        >>> check = sgx.ExpectBatchToPassShiftPolicy(reference="memory://gx/reference.parquet")
        >>> suite = context.suites.add(gx.ExpectationSuite("shift", [check]))
        >>> definition = gx.ValidationDefinition(name="orders", data=data, suite=suite)
        >>> definition = context.validation_definitions.add(definition)
        >>> checkpoint = gx.Checkpoint(name="daily", validation_definitions=[definition])
        >>> _ = context.checkpoints.add(checkpoint)
        >>> run = sgx.run_checkpoint(context, "daily", batch_parameters={"dataframe": rows[:99]})
        >>> run.success, len(run.reports[0].weights.training_weight)
        (True, 200)
    """
    if (level := str(fail_on).lower()) not in _SEVERITIES:
        raise InputError(f"fail_on={fail_on!r} is not one of: {', '.join(_SEVERITIES)}.")
    reports: dict[Report, Report] = {}
    collecting = REPORTS.set(reports)
    try:
        if isinstance(context, str | os.PathLike):
            context = _open_project(Path(context))
        checkpoint = context.checkpoints.get(name)
        definitions = checkpoint.validation_definitions
        for each in definitions:
            _require_all_loaded(context, each.suite)
            _require_whole_date(each.data, batch_parameters or {})
        result = checkpoint.run(dict(batch_parameters or {}), dict(expectation_parameters or {}))
    except Exception as error:
        kind = SourceError if _is_unreachable(error) else InputError
        hint = _known_checkpoints(context, name) if isinstance(error, DataContextError) else ""
        # The original is left out of the chain: a traceback could print a connection string.
        raise kind(redact(f"Cannot run checkpoint {name!r}: {error}{hint}")) from None
    finally:
        REPORTS.reset(collecting)

    ran = {suite.meta["validation_id"]: len(suite.results) for suite in result.run_results.values()}
    for each in definitions:
        count = ran.get(each.id, 0)
        stored = len(each.suite.expectations)
        if count != stored:
            raise InputError(
                f"GX reported on {count} of the {stored} expectations of validation definition "
                f"{each.name!r}. Give each definition of a Checkpoint its own suite or its own "
                "batch."
            )
    outcomes = _outcomes(result)
    gating = _SEVERITIES[_SEVERITIES.index(level) :]
    errors = [each["message"] for each in outcomes if each["error"]]
    has_finding = any(
        not (each["success"] or each["error"]) and each["severity"] in gating for each in outcomes
    )
    # A finding stands whatever a retry would bring, so it comes before an unreachable source.
    for message in errors:
        if message.startswith("SourceError: ") and not has_finding:
            raise SourceError(message.removeprefix("SourceError: "))
    success = not (has_finding or errors)
    return CheckpointRun(
        success, level, result, _data_docs(context, result), tuple(reports.values())
    )


def _require_whole_date(definition: Any, parameters: Mapping[str, Any]) -> None:
    if missing := missing_parts(parameters, definition):
        raise InputError(
            f"batch definition {definition.name!r} also needs the {' and the '.join(missing)}, or "
            "GX would check only the last batch that matches. Name the whole date, or use a "
            "batch definition of longer periods."
        )


def _data_docs(context: Any, result: Any) -> str | None:
    failed_first = sorted(result.run_results, key=lambda key: result.run_results[key].success)
    sites = context.get_docs_sites_urls(resource_identifier=failed_first[0])
    return next((site["site_url"] for site in sites if site["site_url"]), None)


def _open_project(path: Path) -> Any:
    # Given any other folder, GX would start a new, empty project there.
    for root in (path, path / "gx", path / "great_expectations"):
        if (root / "great_expectations.yml").is_file():
            context = gx.get_context(mode="file", context_root_dir=root)
            context.variables.progress_bars = ProgressBarsConfig(globally=False)  # They flood logs.
            return context
    raise InputError(f"{path} is not a GX project: it holds no gx/great_expectations.yml.")


def _require_all_loaded(context: Any, suite: Any) -> None:
    """GX drops an expectation whose type it does not know, with only a line in its log."""
    store = context.expectations_store
    saved = store.get(store.get_key(name=suite.name, id=suite.id))["expectations"]
    types = [each["type"] for each in saved if not is_guard(each)]
    if not types:
        raise InputError(f"suite {suite.name!r} is empty, so it could never fail.")
    if len(types) != len(suite.expectations):
        dropped = set(types) - {each.expectation_type for each in suite.expectations}
        raise InputError(
            f"GX could not load all of suite {suite.name!r}: {', '.join(sorted(dropped))}. "
            "Import the module that defines them first, or upgrade it."
        )


def _known_checkpoints(context: Any, name: str) -> str:
    if not hasattr(context, "checkpoint_store"):
        return ""
    names = sorted(key.to_tuple()[0] for key in context.checkpoint_store.list_keys())
    return "" if name in names else f" The project has: {', '.join(names) or 'none'}."


def _is_unreachable(error: BaseException | None) -> bool:
    if error is None:
        return False
    # By name, as every database driver has an OperationalError of its own.
    is_database = type(error).__name__ in ("OperationalError", "InterfaceError")
    if is_database or isinstance(error, OSError | TestConnectionError | NoAvailableBatchesError):
        return True
    return _is_unreachable(error.__cause__ or error.__context__)


def _outcomes(result: Any) -> list[dict[str, Any]]:
    return [
        {
            "suite": suite.suite_name,
            "type": each.expectation_config.type,
            "column": each.expectation_config.kwargs.get("column"),
            "success": bool(each.success),
            "severity": str(each.expectation_config.to_json_dict()["severity"]),
            "error": error_of(each) is not None,
            "message": _message(each)[:_MAX_MESSAGE_CHARACTERS],
        }
        for suite in result.run_results.values()
        for each in suite.results
    ]


def _message(result: Any) -> str:
    if error := error_of(result):
        return error
    details = details_of(result)
    values = result.result or {}
    if "summary" in details:
        causes = [reason["message"] for reason in details["failures"]]
        if "verdict" in details or not causes:
            causes.insert(0, f"{details['summary']}.")
        return " ".join([*causes, *limits_used(details)])
    if "unexpected_count" in values:
        return f"{values['unexpected_count']} unexpected rows."
    return f"observed {values['observed_value']}" if "observed_value" in values else ""
