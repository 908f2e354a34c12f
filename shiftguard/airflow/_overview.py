"""The gates that a user of Airflow may see, with the failures that only Airflow knows of."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from airflow.models import TaskInstance as StoredTask
from airflow.utils.session import create_session
from sqlalchemy import func

from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import exists, shown
from shiftguard._gate.items import Case, OpenItem, open_items
from shiftguard._gate.ledger import read_run
from shiftguard._gate.log import Event
from shiftguard._monitoring.gate_status import GateStatus, read_gates, worst_first
from shiftguard.airflow._discovery import MayRead, Task, output_dirs, pushed
from shiftguard.airflow._link import FOLDER_KEY, TaskInstance
from shiftguard.airflow._locations import in_storage

_UNRECORDED = (
    "The task failed before it could record why, as when its worker is killed or a template "
    "cannot be rendered. Its log may say more."
)
#: The states of a task that waits for an answer, or is on its way to acting on one.
_UNFINISHED = ("awaiting_input", "deferred", "scheduled", "queued", "running", "up_for_retry")

log = logging.getLogger(__name__)


def visible_gates(may_read: MayRead) -> list[GateStatus]:
    """Worst first."""
    places = output_dirs(may_read)
    last_tries = _last_tries(places)
    succeeded = {(row.dag_id, row.task_id) for row in last_tries if row.state == "success"}
    gates: dict[tuple[str, ...], GateStatus] = {}
    for root in set(places.values()):
        tasks = {task for task in places if places[task] == root}
        gates |= {gate.path: gate for gate in _gates_under(root, tasks, succeeded)}
    for failed in (row for row in last_tries if row.state == "failed"):
        path = _gate_path(failed)
        gate = gates.get(path) or GateStatus(path, "")
        if not gate.problems and not _is_recorded(failed, gate):
            error = _as_event(failed, path)
            item = OpenItem((Case("error", error.time, (), True, error, None, None, None),))
            events = (*gate.between_runs, error)
            gates[path] = replace(gate, open=(item, *gate.open), between_runs=events)
    has_runs = {path[:2] for path in gates}
    gates |= {task: GateStatus(task, "") for task in places if task not in has_runs}
    return worst_first(map(with_ended_waits, gates.values()))


def with_ended_waits(gate: GateStatus) -> GateStatus:
    """A wait that is ended from outside, as by deleting its run, leaves no event in the history."""
    waits = [run for item in gate.open for run in item.waiting]
    if not waits:
        return gate
    task = {name: waits[0].last_try.about.get(name) for name in ("dag_id", "task_id")}
    with create_session() as session:
        rows = session.query(StoredTask.run_id).filter_by(**task)
        alive = {row.run_id for row in rows.filter(StoredTask.state.in_(_UNFINISHED))}
    for run in waits:
        if run.answer and run.run_id not in alive:
            gate.ledger.add(replace(run.answer, kind="timed_out", link=None))
    return replace(gate, open=tuple(open_items(gate.ledger)))


def _gates_under(root: str, tasks: set[Task], succeeded: set[Task]) -> list[GateStatus]:
    wanted = {*tasks, *(task[:1] for task in tasks)}
    try:
        folder = in_storage(root)
        if not exists(folder):  # Only a gate whose last try succeeded must have written there.
            problems = (f"There is no folder {shown(folder)}.",)
            return [GateStatus(task, root, problems=problems) for task in tasks & succeeded]
        found = read_gates(folder, keep=lambda path: path[:2] in wanted)
    except ShiftguardError as error:
        # One store that is down must not hide the gates in the others, nor go unmentioned.
        log.warning("Could not read the gates under a folder: %s", error)
        return [GateStatus(task, root, problems=(str(error),)) for task in tasks]
    return [gate for gate in found if gate.path[:2] in tasks]


def _last_tries(tasks: Collection[Task]) -> list[Any]:
    """Of each task, or each instance of a mapped one, the try that ended last."""
    stored = StoredTask
    instance = (stored.dag_id, stored.task_id, stored.map_index)
    newest = func.row_number().over(partition_by=instance, order_by=stored.end_date.desc())
    with create_session() as session:
        ended = session.query(
            *instance, stored.run_id, stored.state, stored.start_date, stored.end_date
        ).filter(
            stored.dag_id.in_({dag_id for dag_id, _ in tasks}),
            stored.task_id.in_({task_id for _, task_id in tasks}),
            stored.state.in_(("success", "failed")),
            stored.end_date.isnot(None),
        )
        ranked = ended.add_columns(newest.label("place")).subquery()
        rows = session.query(ranked).filter(ranked.c.place == 1).all()
    return [row for row in rows if (row.dag_id, row.task_id) in tasks]


def _gate_path(row: Any) -> tuple[str, ...]:
    """With a mapped instance's label, if the try got far enough to push its folder."""
    task = (row.dag_id, row.task_id)
    folder = pushed(FOLDER_KEY, TaskInstance.of(row)) if row.map_index >= 0 else None
    return (*task, folder.split("/")[-3]) if folder else task


def _is_recorded(row: Any, gate: GateStatus) -> bool:
    """Whether the history shows the failure, or that a person has answered it since."""
    run = read_run(gate.history, row.run_id) if gate.history else None
    if run is None:
        return False
    # Any event of the try will do. An earlier release's record does not say when it was written.
    began = row.start_date
    return began is None or any(not each.is_dated or each.recorded >= began for each in run.events)


def _as_event(row: Any, path: tuple[str, ...]) -> Event:
    name = f"{row.dag_id}.{row.task_id}" + "".join(f"[{label}]" for label in path[2:])
    return Event(
        kind="error",
        run_id=row.run_id,
        time=row.end_date,
        recorded=row.end_date,
        reason=_UNRECORDED,
        link=TaskInstance.of(row).airflow_path(),
        about={"gate": name, "dag_id": row.dag_id, "task_id": row.task_id},
    )
