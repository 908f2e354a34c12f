"""A check of one period of a growing table. `shiftguard.Gate` does the work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from shiftguard._core import files
from shiftguard._core.durations import parse_every, seconds_in
from shiftguard._core.errors import InputError
from shiftguard.airflow._locations import describe, resolve
from shiftguard.airflow._run import GateRun

if TYPE_CHECKING:
    import pandas as pd

    from shiftguard._monitoring.gate import Gate
    from shiftguard._report.report import Report

#: The key of a report's metadata from which a later task makes the same gate.
GATE_ARGUMENTS = "gate_arguments"


@dataclass(frozen=True)
class TableCheck:
    """A check that the gate has made and recorded."""

    run: GateRun
    report: Report
    gate: Gate

    def save(self, report: Report, *, is_resumed: bool = False) -> dict[str, Any]:
        """Record an override that the gate does not know of, and return the summary for XCom."""
        from shiftguard._monitoring.history import record_answer

        if report.override is not None and self.report.override is None:
            answer: dict[str, Any] = {"reason": report.override.reason, "by": report.override.by}
            record_answer(self.run.history, "allowed", run_id=self.run.run_id, **answer)
        return self.run.summary(report, _outputs(self.run.folder))

    def can_last(self) -> bool:
        """Whether there are findings of this period that could be normal from now on."""
        return self.gate._can_last(self.report.metadata["period_start"])


def check_table(run: GateRun, table: Any, policy: Any, arguments: Mapping[str, Any]) -> TableCheck:
    """`arguments` are those of `Gate`, but `every` may be left to the run's data interval."""
    from shiftguard._monitoring.gate import Gate

    with run.recording_errors():
        arguments = {**arguments, "every": _every(run, arguments["every"]), "values": run.values}
        gate = Gate(run.home, policy=policy, **arguments)
        source, start = resolve(table), _start(run, gate, arguments["every"])
        facts = {"table": describe(table), GATE_ARGUMENTS: _as_json(arguments)}
    # The gate records its own errors. It also checks skipped periods, which have other intervals.
    metadata = {**run.metadata, **facts, "interval": None}
    report = gate.check(source, start, run_id=run.run_id, metadata=metadata)
    if "report_folder" not in report.metadata:  # No answer can stand in for a damaged memory.
        with run.recording_errors():
            raise InputError(f"{report.verdict.reasons[0].message} {report.verdict.next_step}")
    return TableCheck(run, report, gate)


def rows_of_table(report: Report, folder: Any, table: Any) -> tuple[pd.DataFrame, pd.Series]:
    """The training rows as of the period whose report is saved in `folder`."""
    from shiftguard._monitoring.gate import Gate

    arguments = dict(report.metadata[GATE_ARGUMENTS])
    if isinstance(arguments.get("proba"), list):
        arguments["proba"] = dict(arguments["proba"])
    gate = Gate(files.follow(folder, "../.."), policy=report.policy, **arguments)
    return gate.training_rows(resolve(table), report.metadata["period_start"])


def _outputs(folder: Any) -> dict[str, str | None]:
    """The locations that `Report.save` returned to the gate."""
    from shiftguard._report.store.attachments import PAGE, UNSUPPORTED, WEIGHTS
    from shiftguard._report.store.storage import REPORT

    with files.reaching(folder, "list"):
        saved = files.names_in(*files.filesystem(folder))
    outputs: dict[str, str | None] = {"folder": files.shown(folder)}
    names = {"report": REPORT, "html": PAGE, "weights": WEIGHTS, "unsupported": UNSUPPORTED}
    for role, name in names.items():
        outputs[role] = files.shown(files.join(folder, name)) if name in saved else None
    return outputs


def _every(run: GateRun, every: Any) -> Any:
    if every is None and (every := run.period()) is None:
        raise InputError(
            "This run's data interval has no length, so give every=, the length of a period, "
            "such as every='7D'."
        )
    return every


def _start(run: GateRun, gate: Gate, every: Any) -> Any:
    """The run's data interval if it is one period long, or else the last period ended by then."""
    if run.interval is None:
        return gate._last_ended(run.time)
    length = run.period()
    is_period = length and seconds_in(parse_every(length)) == seconds_in(parse_every(every))
    return run.interval[0] if is_period else gate._last_ended(run.interval[1])


def _as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments but estimators and callbacks, which no report can hold."""
    kept: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, timedelta):
            kept[name] = f"{value.total_seconds():.0f}s" if value else None
        elif isinstance(value, Mapping):  # JSON would turn the classes into text.
            kept[name] = [list(pair) for pair in value.items()]
        elif isinstance(value, list | tuple | set | frozenset):
            kept[name] = [str(column) for column in value]
        elif isinstance(value, str | int):
            kept[name] = value
    return kept
