"""The gates that a user of Airflow may see, with the failures that only Airflow knows of."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from airflow.models import TaskInstance as StoredTask
from airflow.utils.session import create_session
from sqlalchemy import func

from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import exists, reaching
from shiftguard._gate.items import Case, OpenItem
from shiftguard._gate.ledger import read_run
from shiftguard._gate.log import Event
from shiftguard._monitoring.gate_status import GateStatus, read_gates, worst_first
from shiftguard.airflow._discovery import MayRead, OutputDir, Task, output_dirs, pushed
from shiftguard.airflow._link import FOLDER_KEY, TaskInstance
from shiftguard.airflow._locations import in_storage

_UNRECORDED = (
    "The task failed before it could record why, as when its worker is killed or a template "
    "cannot be rendered. Its log may say more."
)

log = logging.getLogger(__name__)


def visible_gates(may_read: MayRead) -> list[GateStatus]:
    """Worst first."""
    places = output_dirs(may_read)
    by_root: dict[str, dict[Task, OutputDir]] = defaultdict(dict)
    for task, place in places.items():
        by_root[place.folder][task] = place
    gates = {gate.path: gate for root in by_root for gate in _gates_under(root, by_root[root])}
    for failed in _last_tries_that_failed(places):
        path = _gate_path(failed)
        gate = gates.get(path) or GateStatus(path, "")
        if not gate.problems and not _is_recorded(failed, gate):
            error = _as_event(failed, path)
            item = OpenItem((Case("error", error.time, (), True, error, None, None, None),))
            events = (*gate.between_runs, error)
            gates[path] = replace(gate, open=(item, *gate.open), between_runs=events)
    return worst_first(gates.values())


def _gates_under(root: str, tasks: Mapping[Task, OutputDir]) -> list[GateStatus]:
    wanted = {*tasks, *(task[:1] for task in tasks)}
    try:
        folder = in_storage(root)
        with reaching(folder, "read"):
            if not any(place.is_used for place in tasks.values()) and not exists(folder):
                return []
        found = read_gates(folder, keep=lambda path: path[:2] in wanted)
    except ShiftguardError as error:
        # One store that is down must not hide the gates in the others, nor go unmentioned.
        log.warning("Could not read the gates under a folder: %s", error)
        return [GateStatus(task, root, problems=(str(error),)) for task in tasks]
    return [gate for gate in found if gate.path[:2] in tasks]


def _last_tries_that_failed(tasks: Mapping[Task, OutputDir]) -> list[Any]:
    """Of each task, or each instance of a mapped one, the try that ended last, if it failed."""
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
        rows = session.query(ranked).filter(ranked.c.place == 1, ranked.c.state == "failed").all()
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
