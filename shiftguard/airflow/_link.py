"""The addresses of Airflow's pages and of ours, and the links from a task to ours."""

from __future__ import annotations

from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

from shiftguard.airflow._sdk import BaseOperatorLink, airflow_is, conf

URL_PREFIX = "/shiftguard"
#: The XCom key of the folder that holds the task's report.
FOLDER_KEY = "shiftguard_folder"
#: The XCom key of the Data Docs page of the task's validation.
DATA_DOCS_KEY = "shiftguard_data_docs"


def server_path(path: str, **query: Any) -> str:
    """An address without a host, which holds under whatever name the server is reached."""
    return f"{urlsplit(_base_url()).path}{path}?{urlencode(query)}".rstrip("?")


def whole_url(path: str) -> str:
    """The address with the server's host, if that is configured, for use outside the web page."""
    return urljoin(_base_url(), path)


def page_path(page: str, /, **query: Any) -> str:
    return server_path(f"{URL_PREFIX}/{page}", **query)


def dag_path(dag_id: str) -> str:
    """Airflow's own page of a DAG."""
    return server_path(f"/dags/{quote(dag_id)}" + ("" if airflow_is(3) else "/grid"))


class TaskInstance(NamedTuple):
    """One task in one run of a DAG."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1

    @classmethod
    def of(cls, ti: Any) -> TaskInstance:
        return cls(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    def page_path(self, page: str, **query: Any) -> str:
        return page_path(page, **self._asdict(), **query)

    def airflow_path(self) -> str:
        """Airflow's own page of it, which opens on its log."""
        dag = dag_path(self.dag_id)
        is_mapped = self.map_index >= 0
        if airflow_is(3):
            path = f"{dag}/runs/{quote(self.run_id, safe='')}/tasks/{quote(self.task_id)}"
            return f"{path}/mapped/{self.map_index}" if is_mapped else path
        query = {"dag_run_id": self.run_id, "task_id": self.task_id, "tab": "logs"}
        return f"{dag}?{urlencode(query | ({'map_index': self.map_index} if is_mapped else {}))}"

    def approval_path(self) -> str:
        """The form in which a person answers it."""
        return f"{self.airflow_path()}/required_actions"

    def links(self, gate: str) -> dict[str, str]:
        """Where its report leads. `gate` is the way to the gate's folder from the DAG's."""
        return {
            "Overview": page_path("overview"),
            "Timeline": page_path("timeline", dag_id=self.dag_id, gate=gate),
            "DAG": dag_path(self.dag_id),
            "Task": self.airflow_path(),
        }


class ReportLink(BaseOperatorLink):
    name = "Shift report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return TaskInstance.of(ti_key).page_path("report", try_number=ti_key.try_number)


class DataDocsLink(BaseOperatorLink):
    name = "Data Docs"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return TaskInstance.of(ti_key).page_path("data-docs")


def _base_url() -> str:
    return conf.get("api" if airflow_is(3) else "webserver", "base_url", fallback="").rstrip("/")
