"""A check of an incoming batch against a fixed reference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shiftguard._core import files
from shiftguard._core.errors import InputError
from shiftguard._core.results.verdict import Action
from shiftguard.airflow._fingerprint import fingerprint
from shiftguard.airflow._locations import describe, is_path, resolve, reveal
from shiftguard.airflow._options import rendered_policy
from shiftguard.airflow._run import GateRun
from shiftguard.airflow._timing import RunTiming

if TYPE_CHECKING:
    from shiftguard._report.report import Report
    from shiftguard._sources.base import Source


@dataclass(frozen=True)
class Promotable:
    """A batch that was checked, and the reference that a person may have it replace."""

    reference: Any
    incoming: Any
    #: `incoming`, as it was read.
    rows: Source
    target: Any

    def lost_columns(self) -> list[str]:
        """Those that the reference would lose. `InputError` says why it cannot be replaced."""
        from shiftguard._monitoring.promotion import preview_promotion
        from shiftguard._sources.names import folded

        if not _is_one_file(self.reference):
            raise InputError("The reference is not one file.")
        if self.rows.is_sampled:
            raise InputError("Only a sample of the batch has left its database.")
        columns = self.rows.all_columns() or next(self.rows.chunks()).columns
        if self.target is not None and folded(self.target) not in map(folded, columns):
            raise InputError("The batch has no labels.")
        return list(preview_promotion(self._batch(), resolve(self.reference)))

    def promote(self, run: GateRun, report: Report, *, reason: str, by: str | None) -> Report:
        """Make the batch the reference, and save the report that says so."""
        from shiftguard._monitoring.promotion import promote

        reference = resolve(self.reference)
        promote(
            self._batch(), reference, reason=reason, by=by, history=run.history, run_id=run.run_id
        )
        report = _as_promoted(report, reference)
        report.save(run.folder, values=run.values)
        return report

    def _batch(self) -> Any:
        # A file is copied as it is. Anything else is written from the rows just checked.
        return resolve(self.incoming) if _is_one_file(self.incoming) else self.rows


def check_batch(
    run: GateRun, reference: Any, incoming: Any, options: Mapping[str, Any]
) -> tuple[Report, Promotable]:
    """Compare, save and record, as a gate on one table does. `options` are those of `compare`."""
    from shiftguard._api import compare
    from shiftguard._gate.recording import among_runs, record_verdict
    from shiftguard._gate.saved_runs import is_report_of
    from shiftguard._monitoring.promotion import last_promotion
    from shiftguard._report.reruns import promoted_since
    from shiftguard._sources.opening import open_source, opened

    if options.get("time") is not None and options.get("every") is None:
        options = {**options, "every": run.timing.every}
    this: dict[str, Any] = {"run_id": run.run_id, "time": run.timing.time, "folder": run.folder}
    with opened(resolve(reference)) as old:
        rows = open_source(resolve(incoming))  # It stays open, so that a query runs only once.
        # Taken first, so that a change during the comparison also fails the later check.
        # A table that is sampled in its database stays there, and so has none.
        is_ordered = options.get("key") is None
        mark = None if old.is_sampled else fingerprint(old.chunks(), ordered=is_ordered)
        report = compare(old, rows, **options).with_metadata(
            **run.metadata,
            reference=describe(reference),
            incoming=describe(incoming),
            reference_fingerprint=mark,
            reference_snapshot=old.pinned,
            promotion=last_promotion(resolve(reference)),
        )
        if earlier := promoted_since(report, run.folder):
            report = _as_promoted(earlier, old).with_metadata(**run.metadata)
        else:
            report = among_runs(
                run.history, report, fail_on=run.fail_on, interval=run.timing.interval, **this
            )
    recorded = run.recorded() if run.is_resumed else None
    if recorded and recorded.verdict and is_report_of(recorded.verdict, run.shown(report)):
        report.save(run.folder, values=run.values)  # The same try goes on, and is on record.
    else:
        record_verdict(run.history, report, save=True, values=run.values, **this)
    return report, Promotable(reference, incoming, rows, options.get("target"))


def run_check(
    reference: Any,
    incoming: Any,
    *,
    output_dir: Any,
    dag_id: str,
    task_id: str,
    run_id: str,
    interval: tuple[Any, Any] | None = None,
    label: str | None = None,
    policy: Any = None,
    fail_on: str = "block",
    values: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Do `ShiftCheckOperator`'s check in a Python environment that need not have Airflow.

    It compares a batch with a fixed reference, which it assumes to be sound. It never fails on a
    verdict: the caller must act on `refusal`.

    Args:
        interval: The start and end of the run's data interval, as datetimes or ISO 8601.
        label: What sets this check apart from the others of a mapped task, such as its tenant.

    The other arguments are the operator's, and the ids of the run that it would belong to.

    Returns:
        The operator's XCom, with `refusal`: None if the gate holds, and else why it does not.

    Examples:
        >>> import pandas as pd
        >>> reference = pd.DataFrame({"price": range(200)}) % 7
        >>> ids = {"dag_id": "orders", "task_id": "check", "run_id": "monday"}
        >>> summary = run_check(reference, reference[:5], output_dir="checks", **ids)
        >>> print(summary["refusal"])
        The action is block. The incoming batch has 5 rows; ...
    """
    from shiftguard._gate.log import as_utc

    ends = (as_utc(interval[0]), as_utc(interval[1])) if interval else None
    run = GateRun(
        output_dir=output_dir,
        dag_id=dag_id,
        task_id=task_id,
        run_id=run_id,
        label=label,
        timing=RunTiming(ends[0] if ends else as_utc(None), ends),
        fail_on=Action(fail_on),
        values=values,
    )
    with run.hiding_values(), run.recording_errors():
        options["policy"] = rendered_policy(policy)
        report, _ = check_batch(run, reference, incoming, options)
        return {**run.summary(report), "refusal": run.refusal(report)}


def _as_promoted(report: Report, reference: Any) -> Report:
    """The report, noting the reference that its batch became, for `training_rows`."""
    from shiftguard._sources.opening import open_source

    mark = fingerprint(open_source(reference).chunks(), ordered=False)
    return report.with_metadata(promoted_to=mark)


def _is_one_file(table: Any) -> bool:
    if not is_path(reveal(table)) or "#" in str(reveal(table)):  # A SQL URL ends in #table.
        return False
    system, path = files.filesystem(resolve(table))
    with files.reaching(path, "reach"):
        return bool(system.isfile(path))
