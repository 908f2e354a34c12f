"""A check of one period of a growing table. `shiftguard.Gate` does the work."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from shiftguard._core import files
from shiftguard._core.durations import parse_every, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.options import OPTIONS, Options
from shiftguard.airflow._locations import describe, resolve, without_conn_id
from shiftguard.airflow._run import GateRun

if TYPE_CHECKING:
    import pandas as pd

    from shiftguard._report.report import Report

#: The key of a report's metadata from which a later task makes the same gate.
GATE_ARGUMENTS = "gate_arguments"
#: The key of a digest of what names a mapped instance's table.
MAPPED_TO = "mapped_to"


def check_table(run: GateRun, table: Any, arguments: Mapping[str, Any]) -> Report:
    """`arguments` are those of `Gate`, but `every` may be left to the run's data interval.

    It records its own errors. A task that resumes after its wait checks again only if its verdict
    no longer stands.
    """
    from shiftguard._gate.gate import SCHEDULED, Gate

    timing = run.timing
    with run.recording_errors():
        every = arguments["every"] or timing.every
        if every is None:
            raise InputError(
                "This run's data interval has no length, so give every=, the length of a period, "
                "such as every='7D'."
            )
        arguments = {**arguments, "every": every, "values": run.values}
        gate = Gate(run.home, **arguments)
        source = resolve(table)
        if isinstance(run.label, int):
            _require_same_table(run)
        is_period = timing.every and _seconds(timing.every) == _seconds(every)
        start = gate._start_for(
            timing.interval[0] if timing.interval and is_period and not timing.within else None,
            timing.within or timing.end,
            has_ended=timing.within is None,
            is_scheduled=timing.is_scheduled,
        )
        facts = {"table": describe(table), GATE_ARGUMENTS: _as_json(arguments)}
    # The gate records its own errors. It also checks skipped periods, which have other intervals.
    metadata = {**run.metadata, **facts, "interval": None, SCHEDULED: timing.is_scheduled}
    report = gate._check(source, start, run.run_id, metadata, unless_current=run.is_resumed)
    if "report_folder" not in report.metadata:  # No form can stand in for a damaged memory.
        folder = shlex.quote(without_conn_id(files.shown(run.home)))
        raise InputError(
            f"{report.verdict.reasons[0].message} {report.verdict.next_step} For that, run "
            f"`shiftguard allow {folder} --reason '...'`."
        )
    return report


def rows_of_table(report: Report, folder: Any, table: Any) -> tuple[pd.DataFrame, pd.Series]:
    """The training rows as of the period whose report is saved in `folder`."""
    from shiftguard._gate.gate import Gate

    arguments = dict(report.metadata[GATE_ARGUMENTS])
    if isinstance(arguments.get("proba"), list):
        arguments["proba"] = dict(arguments["proba"])
    gate = Gate(files.follow(folder, "../.."), policy=report.policy, **arguments)
    return gate.training_rows(resolve(table), report.metadata["period_start"])


def _require_same_table(run: GateRun) -> None:
    """An index stands for another table once the mapped list changes, but keeps its answers."""
    from shiftguard._gate.ledger import read_ledger

    checked = [each for each in read_ledger(run.history).runs if each.verdict]
    if checked and checked[-1].report.metadata.get(MAPPED_TO) not in (None, run.facts[MAPPED_TO]):
        raise InputError(
            f"The gate {run.name} goes by its index, and holds the answers of another table. "
            "Give the task a map_index_template that names each table, and rename each index's "
            "folder to its table's name."
        )


def _seconds(length: Any) -> float:
    return seconds_in(parse_every(length))


def _as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments but the policy, estimators and callbacks, as a report can hold them."""
    # `Options` gives each one form, whether columns came as a list, an Index or a dict's keys.
    options = Options(**{name: arguments[name] for name in OPTIONS})
    kept: dict[str, Any] = {}
    for name, given in arguments.items():
        value = getattr(options, name, given)
        if isinstance(value, timedelta):
            kept[name] = f"{value.total_seconds():.0f}s" if value else None
        elif isinstance(value, Mapping):  # JSON would turn the classes into text.
            kept[name] = list(value.items())
        elif isinstance(value, str | int | tuple):
            kept[name] = value
    return kept
