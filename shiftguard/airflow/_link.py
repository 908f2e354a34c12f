"""The links from a task in Airflow's web page to the pages that `_plugin` serves."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from shiftguard.airflow._sdk import BaseOperatorLink, airflow_is, conf

URL_PREFIX = "/shiftguard"
#: The XCom key of the folder that holds the task's report.
FOLDER_KEY = "shiftguard_folder"
#: The XCom key of the Data Docs page of the task's validation.
DATA_DOCS_KEY = "shiftguard_data_docs"


def base_url() -> str:
    """The web server's address, as far as the configuration gives it."""
    return conf.get("api" if airflow_is(3) else "webserver", "base_url", fallback="").rstrip("/")


def server_path(path: str, **query: Any) -> str:
    """An address without a host, which holds under whatever name the server is reached."""
    return f"{urlsplit(base_url()).path}{path}?{urlencode(query)}".rstrip("?")


def page_path(page: str, **query: Any) -> str:
    return server_path(f"{URL_PREFIX}/{page}", **query)


def dag_path(dag_id: str) -> str:
    """Airflow's own page of a DAG."""
    return server_path(f"/dags/{quote(dag_id)}" + ("" if airflow_is(3) else "/grid"))


def task_path(dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> str:
    """Airflow's own page of one task in one run, which opens on its log."""
    if not airflow_is(3):
        mapped = {"map_index": map_index} if map_index >= 0 else {}
        chosen = {"dag_run_id": run_id, "task_id": task_id, **mapped, "tab": "logs"}
        return f"{dag_path(dag_id)}?{urlencode(chosen)}"
    path = f"{dag_path(dag_id)}/runs/{quote(run_id, safe='')}/tasks/{quote(task_id)}"
    return path if map_index < 0 else f"{path}/mapped/{map_index}"


def approval_path(dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> str:
    """The form in which a person answers a task that waits."""
    return f"{task_path(dag_id, run_id, task_id, map_index)}/required_actions"


def report_url(ti: Any) -> str:
    """The whole address of a task's report, for use outside the web page."""
    return f"{base_url()}{URL_PREFIX}/report?{urlencode(_task(ti))}"


def _task(ti: Any) -> dict[str, Any]:
    map_index = -1 if ti.map_index is None else ti.map_index
    return {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id, "map_index": map_index}


class ReportLink(BaseOperatorLink):
    name = "Shift report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return page_path("report", **_task(ti_key))


class DataDocsLink(BaseOperatorLink):
    name = "Data Docs"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return page_path("data-docs", **_task(ti_key))
