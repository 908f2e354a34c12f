"""The pages that Airflow's web server shows, whichever framework it runs on.

Tasks say in XCom where they wrote, so nothing has to be configured. A user sees a DAG's pages
if they may read its XComs.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from shiftguard._core.errors import ShiftguardError, SourceError
from shiftguard._core.files import exists, join, read_bytes
from shiftguard._monitoring import overview
from shiftguard.airflow._discovery import MayRead, output_dirs, pushed
from shiftguard.airflow._gate import run_folder
from shiftguard.airflow._link import DATA_DOCS_KEY, FOLDER_KEY, page_path
from shiftguard.airflow._locations import in_storage

Query = Mapping[str, str]

# No page runs a script. One whose file a task chose also gets an origin of its own.
_STORED = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# A link from a page with its own origin would be followed without the login cookie.
_RENDERED = _STORED.replace("sandbox", "sandbox allow-same-origin")
# GX takes its style sheets and icons from other sites.
_DATA_DOCS = _STORED.replace("style-src", "font-src https:; style-src https:")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Page:
    body: bytes | str
    status: int = 200
    security_policy: str = _STORED

    @property
    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": f"text/{'html' if self.status == 200 else 'plain'}; charset=utf-8",
            "Content-Security-Policy": self.security_policy,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }


def page(name: str, query: Query, may_read: MayRead) -> Page:
    if name in ("", "overview"):
        return _overview(may_read)
    if name not in _OF_ONE_DAG:
        return Page("There is no such page.", 404)
    show, needed = _OF_ONE_DAG[name]
    if missing := [each for each in ("dag_id", *needed) if not query.get(each)]:
        return Page(f"The address lacks {', '.join(missing)}.", 400)
    if not may_read(query["dag_id"]):
        return Page("You may not read this DAG's XComs, and so not its reports.", 403)
    try:
        return show(query)
    except ShiftguardError as error:
        log.warning("Could not serve a page: %s", error)
        advice = "The outputs must be in storage that both the workers and the web server reach."
        return Page(f"Airflow's web server cannot show this page. {error} {advice}", 404)


def _report(query: Query) -> Page:
    if (folder := _pushed(FOLDER_KEY, query)) is None:
        return Page("This task has written no report. Its log says why.", 404)
    return Page(read_bytes(join(in_storage(folder), "report.html")))


def _data_docs(query: Query) -> Page:
    url = _pushed(DATA_DOCS_KEY, query)
    if url is None or not url.endswith(".html"):
        return Page("This task wrote no Data Docs. Give its Checkpoint UpdateDataDocsAction.", 404)
    return Page(read_bytes(in_storage(unquote(urlsplit(url).path))), security_policy=_DATA_DOCS)


def _past_report(query: Query) -> Page:
    return Page(read_bytes(join(run_folder(_home(query), query["run_id"]), "report.html")))


def _timeline(query: Query) -> Page:
    gate = {"dag_id": query["dag_id"], "gate": query["gate"]}
    html = overview.gate_timeline_html(
        join(_home(query), "history"),
        report_link=lambda run: page_path("run", **gate, run_id=run.run_id),
    )
    return Page(html, security_policy=_RENDERED)


def _overview(may_read: MayRead) -> Page:
    def named(gate: Any) -> dict[str, str]:
        return {"dag_id": gate.path[0], "gate": "/".join(gate.path[1:])}

    html = overview.overview_html(
        overview.worst_first(_gates(may_read)),
        timeline_link=lambda gate: page_path("timeline", **named(gate)),
        report_link=lambda gate, run: page_path("run", **named(gate), run_id=run.run_id),
    )
    return Page(html, security_policy=_RENDERED)


#: {page: (what shows it, what its address must give beside dag_id)}
_OF_ONE_DAG: dict[str, tuple[Callable[[Query], Page], tuple[str, ...]]] = {
    "report": (_report, ("run_id", "task_id")),
    "data-docs": (_data_docs, ("run_id", "task_id")),
    "timeline": (_timeline, ("gate",)),
    "run": (_past_report, ("gate", "run_id")),
}


def _gates(may_read: MayRead) -> list[Any]:
    gates = []
    for root, tasks in _tasks_by_root(may_read).items():
        wanted = tasks | {task[:1] for task in tasks}
        try:
            found = overview.read_gates(in_storage(root), keep=lambda path: path[:2] in wanted)  # noqa: B023
        except ShiftguardError as error:
            # One store that is down must not hide the gates in the others, nor go unmentioned.
            log.warning("Could not read the gates under a folder: %s", error)
            found = [overview.Gate(task, root, problems=(str(error),)) for task in sorted(tasks)]
        gates += [gate for gate in found if gate.path[:2] in tasks]
    return gates


def _home(query: Query) -> Any:
    """The folder of the gate that the address names: a task, or one label of a mapped task."""
    path = (query["dag_id"], *query["gate"].split("/"))
    if len(path) <= 3 and not {"", ".", ".."} & set(path):
        for root, tasks in _tasks_by_root(path[0].__eq__).items():
            if path[:2] in tasks:
                home = in_storage("/".join((root, *path)))
                if exists(join(home, "history")):
                    return home
    raise SourceError("No run of this gate is recorded.")


def _tasks_by_root(may_read: MayRead) -> dict[str, set[tuple[str, ...]]]:
    found: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for task, root in output_dirs(may_read).items():
        found[root].add(task)
    return found


def _pushed(key: str, query: Query) -> str | None:
    task: dict[str, Any] = {name: query[name] for name in ("dag_id", "run_id", "task_id")}
    index = query.get("map_index", "")
    return pushed(key, **task, map_index=int(index) if index.isdecimal() else -1)
