"""Tells the web server where each gate keeps its folder, so that nothing has to be configured.

A DAG that Airflow has stored names each check's `output_dir`, and that outlives any run. Only a
task can render a template, so each try also pushes its folder to XCom before it does anything else.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from airflow.models import xcom
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from sqlalchemy import func

from shiftguard.airflow._link import FOLDER_KEY, ReportLink, TaskInstance
from shiftguard.airflow._sdk import XCom, airflow_is

#: Whether the user may read a DAG, by its id.
MayRead = Callable[[str], bool]
#: The ids of a DAG and of a task in it.
Task = tuple[str, str]

_XCOMS: Any = xcom.XComModel if airflow_is(3) else XCom
#: More DAGs than one Airflow commonly holds. An entry is a few short strings.
_REMEMBERED_DAGS = 20_000


def output_dirs(may_read: MayRead) -> dict[Task, str]:
    """The `output_dir` of each check that the user may see."""
    found = _declared() | _last_written()
    readable = set(filter(may_read, {dag_id for dag_id, _ in found}))
    return {task: folder for task, folder in found.items() if task[0] in readable}


def pushed(key: str, task: TaskInstance) -> str | None:
    """One task's XCom. In Airflow 3 `XCom.get_one` works only inside a task."""
    with create_session() as session:
        row = session.query(_XCOMS.value).filter_by(key=key, **task._asdict()).first()
    return None if row is None else str(XCom.deserialize_value(row))


def _declared() -> dict[Task, str]:
    stored = SerializedDagModel
    with create_session() as session:
        versions = session.query(stored.dag_id, stored.dag_hash).order_by(stored.last_updated).all()
    latest = {version.dag_id: version.dag_hash for version in versions}
    return {
        (dag_id, task_id): folder
        for dag_id, dag_hash in latest.items()
        for task_id, folder in _declared_in(dag_id, dag_hash).items()
    }


@lru_cache(maxsize=_REMEMBERED_DAGS)
def _declared_in(dag_id: str, dag_hash: str) -> dict[str, str]:
    """{task: its `output_dir`} for the checks in one version of a DAG, where it is no template."""
    with create_session() as session:
        query = session.query(SerializedDagModel).filter_by(dag_id=dag_id, dag_hash=dag_hash)
        version = query.first()
        stored = version.data if version else None
    tasks = [each["__var"] for each in stored["dag"]["tasks"]] if stored else []
    folders = {}
    for task in tasks:
        # A mapped task keeps the arguments that its instances share apart from the others.
        folder = task.get("partial_kwargs", task).get("output_dir")
        if isinstance(folder, dict):  # An ObjectStoragePath
            folder = folder.get("path")
        is_check = ReportLink.__name__ in str(task.get("_operator_extra_links"))
        if is_check and isinstance(folder, str) and "{" not in folder:
            folders[task["task_id"]] = folder.rstrip("/")
    return folders


def _last_written() -> dict[Task, str]:
    task = (_XCOMS.dag_id, _XCOMS.task_id)
    with create_session() as session:
        folders = session.query(*task, _XCOMS.value).filter(_XCOMS.key == FOLDER_KEY)
        newest = func.row_number().over(partition_by=task, order_by=_XCOMS.timestamp.desc())
        ranked = folders.add_columns(newest.label("place")).subquery()
        rows = session.query(ranked).filter(ranked.c.place == 1).all()
    found = {}
    for row in rows:
        folder = str(XCom.deserialize_value(row))
        root, matched, _ = folder.rpartition(f"/{row.dag_id}/{row.task_id}/")
        if matched:
            found[row.dag_id, row.task_id] = root
    return found
