"""A check of an incoming batch against a fixed reference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
class BatchCheck:
    """A comparison that is made, but not yet saved."""

    run: GateRun
    report: Report
    reference: Any
    incoming: Any
    #: `incoming`, as it was read.
    batch: Source
    target: Any

    def save(self, report: Report, *, is_resumed: bool = False) -> None:
        """Write the outputs and the history's events."""
        from shiftguard._gate.ledger import read_run
        from shiftguard._gate.recording import record_verdict
        from shiftguard._gate.saved_runs import is_report_of

        run = self.run
        earlier = read_run(run.history, run.run_id) if is_resumed else None
        verdict = earlier.verdict if earlier and (earlier.override or not report.override) else None
        if verdict and is_report_of(verdict, run.shown(report)):
            run.shown(report).save(run.folder)  # The same try goes on, and is on record already.
        else:
            fields: dict[str, Any] = {
                "run_id": run.run_id,
                "time": run.timing.time,
                "values": run.values,
            }
            record_verdict(run.history, report, folder=run.folder, save=True, **fields)

    def lost_by_promotion(self) -> list[str]:
        """The columns that the reference would lose. `InputError` says why it cannot be done."""
        from shiftguard._monitoring.promotion import preview_promotion
        from shiftguard._sources.names import folded

        if not _is_one_file(self.reference):
            raise InputError("The reference is not one file.")
        if self.batch.is_sampled:
            raise InputError("Only a sample of the batch has left its database.")
        columns = self.batch.all_columns() or next(self.batch.chunks()).columns
        if self.target is not None and folded(self.target) not in map(folded, columns):
            raise InputError("The batch has no labels.")
        return list(preview_promotion(self._to_promote(), resolve(self.reference)))

    def promote(self, *, reason: str, by: str | None) -> Report:
        """Make the batch the reference, and return the report that says so."""
        from shiftguard._monitoring.promotion import promote

        reference, run = resolve(self.reference), self.run
        on_record = {"history": run.history, "run_id": run.run_id}
        promote(self._to_promote(), reference, reason=reason, by=by, **on_record)
        return _as_promoted(self.report, reference)

    def _to_promote(self) -> Any:
        # A file is copied as it is. Anything else is written from the rows just checked.
        return resolve(self.incoming) if _is_one_file(self.incoming) else self.batch


@contextmanager
def check_batch(
    run: GateRun, reference: Any, incoming: Any, policy: Any, options: Mapping[str, Any]
) -> Iterator[BatchCheck]:
    """The batch stays readable inside the block."""
    from shiftguard._api import compare
    from shiftguard._gate.recording import among_runs
    from shiftguard._monitoring.promotion import last_promotion
    from shiftguard._report.reruns import promoted_since
    from shiftguard._sources.opening import opened

    if options.get("time") is not None and options.get("every") is None:
        options = {**options, "every": run.timing.every}
    with opened(resolve(reference)) as old, opened(resolve(incoming)) as new:
        # Taken first, so that a change during the comparison also fails the later check.
        # A table that is sampled in its database stays there, and so has none.
        ordered = options.get("key") is None
        mark = None if old.is_sampled else fingerprint(old.chunks(), ordered=ordered)
        report = compare(old, new, policy=policy, **options).with_metadata(
            **run.metadata,
            reference=describe(reference),
            incoming=describe(incoming),
            reference_fingerprint=mark,
            reference_snapshot=old.pinned,
            promotion=last_promotion(resolve(reference)),
        )
        if (earlier := promoted_since(report, run.folder)) is not None:
            report = _as_promoted(earlier, old).with_metadata(**run.metadata)
        else:
            report = among_runs(
                run.history,
                report,
                run_id=run.run_id,
                time=run.timing.time,
                folder=run.folder,
                fail_on=run.fail_on,
                interval=run.timing.interval,
            )
        yield BatchCheck(run, report, reference, incoming, new, options.get("target"))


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

    Args:
        interval: The start and end of the run's data interval, as datetimes or ISO 8601.
        label: What sets this check apart from the others of a mapped task, such as its tenant.

    The other arguments are the operator's, and the ids of the run that it would belong to.

    Returns:
        The operator's XCom, with `refusal`: None if the gate holds, and else why it does not.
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
    with (
        run.hiding_values(),
        run.recording_errors(),
        check_batch(run, reference, incoming, rendered_policy(policy), options) as check,
    ):
        check.save(check.report)
        return {**run.summary(check.report), "refusal": run.refusal(check.report)}


def _as_promoted(report: Report, reference: Any) -> Report:
    """The report, noting the reference that its batch became, for `training_rows`."""
    from shiftguard._sources.opening import open_source

    mark = fingerprint(open_source(reference).chunks(), ordered=False)
    return report.with_metadata(promoted_to=mark)


def _is_one_file(table: Any) -> bool:
    location = resolve(table) if is_path(reveal(table)) else None
    if location is None or "#" in str(location):  # A SQL URL ends in #table.
        return False
    system, path = files.filesystem(location)
    with files.reaching(location, "reach"):
        return bool(system.isfile(path))
