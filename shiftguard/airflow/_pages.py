"""The pages that Airflow's web server shows, whichever framework it runs on.

A user sees a DAG's pages if they may read its XComs.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from shiftguard._core.errors import ShiftguardError, SourceError
from shiftguard._core.files import exists, read_bytes, shown
from shiftguard._gate.ledger import Run
from shiftguard._gate.log import TRIES, Event
from shiftguard._gate.saved_runs import page_of
from shiftguard._monitoring.gate_status import GateStatus, read_gate
from shiftguard._monitoring.overview import overview_html
from shiftguard._monitoring.timelines import PRUNED, GateTimeline
from shiftguard._report.forms.page import render
from shiftguard._report.wording import about
from shiftguard._report.wording.outline import Links, Summary
from shiftguard.airflow._discovery import MayRead, output_dirs, pushed
from shiftguard.airflow._link import (
    DATA_DOCS_KEY,
    FOLDER_KEY,
    TaskInstance,
    dag_path,
    page_path,
    server_path,
)
from shiftguard.airflow._locations import in_storage
from shiftguard.airflow._overview import visible_gates, with_ended_waits

Query = Mapping[str, str]

# No page runs a script or sends a form. It keeps its origin, so that its links carry the login.
_OURS = "sandbox allow-same-origin; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# GX takes its style sheets and icons from other sites, so its pages get an origin of their own.
_DATA_DOCS = (
    "sandbox; default-src 'none'; font-src https:; style-src https: 'unsafe-inline'; img-src data:"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Page:
    body: bytes | str
    status: int = 200
    security_policy: str = _OURS

    @property
    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": "text/html; charset=utf-8",
            "Content-Security-Policy": self.security_policy,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }


def page(name: str, query: Query, may_read: MayRead) -> Page:
    if name in ("", "overview"):
        return _overview(may_read)
    if name not in _OF_ONE_DAG:
        return _notice(404, "There is no such page")
    show, needed = _OF_ONE_DAG[name]
    if missing := [each for each in ("dag_id", *needed) if not query.get(each)]:
        return _notice(400, f"The address lacks {', '.join(missing)}")
    if not may_read(query["dag_id"]):
        return _notice(403, "You may not read this DAG's XComs, and so not its reports")
    try:
        return show(query)
    except ShiftguardError as error:
        log.warning("Could not serve a page: %s", error)
        advice = "The outputs must be in storage that both the workers and the web server reach."
        return _notice(404, "Airflow's web server cannot show this page", f"{error} {advice}")


def _overview(may_read: MayRead) -> Page:
    def timeline_link(gate: GateStatus) -> str | None:
        return page_path("timeline", **_named(gate)) if gate.history else None

    timelines = list(map(_timeline_of, visible_gates(may_read)))
    return Page(overview_html(timelines, timeline_link, {"Airflow": server_path("/")}))


def _timeline(query: Query) -> Page:
    from shiftguard._monitoring.replay import replay_of_runs

    gate = _gate(query["dag_id"], query["gate"])
    nav = {"Overview": page_path("overview"), "DAG": dag_path(query["dag_id"])}
    return Page(_timeline_of(gate).html(nav, replay_of_runs(gate.judged)))


def _timeline_of(gate: GateStatus) -> GateTimeline:
    def link(run: Run, verdict: Event) -> str:
        earlier = {} if verdict is run.verdict else {"page": run.page(verdict)}
        return page_path("run", **_named(gate), run_id=run.run_id, **earlier)

    return GateTimeline(gate, link)


def _named(gate: GateStatus) -> dict[str, str]:
    return {"dag_id": gate.path[0], "gate": "/".join(gate.path[1:])}


def _gate(dag_id: str, name: str, history: Any = None) -> GateStatus:
    """All that is recorded of a gate, which is a task or one label of a mapped task."""
    path = (dag_id, *name.split("/"))
    if history is None:
        root = output_dirs(dag_id.__eq__).get((dag_id, path[1]))
        if root is None or len(path) > 3 or {"", ".", ".."} & set(path):
            raise SourceError("No run of this gate is recorded.")
        history = in_storage("/".join((root, *path, "history")))
    if not exists(history):
        raise SourceError(f"There is no folder {shown(history)}.")
    return with_ended_waits(read_gate(history, path, runs=0))


def _report(query: Query) -> Page:
    """A run's latest try, or the one that a task's link, an alert or a timeline names."""
    task = _task(query)
    if folder := pushed(FOLDER_KEY, task):
        home = folder.rpartition("/runs/")[0]
        label = home.rpartition(f"/{task.dag_id}/{task.task_id}")[2]
        gate = _gate(task.dag_id, task.task_id + label, in_storage(f"{home}/history"))
    else:  # The task was cleared, its run was deleted, or the address has no index.
        gate = _gate(task.dag_id, query.get("gate", task.task_id))
    nav: dict[str, str | None] = {**task.links(_named(gate)["gate"])}
    run = gate.ledger.by_id.get(task.run_id)
    tries = [each for each in run.events if _is_named(run, each, query)] if run else []
    if run is None or not tries:
        return _notice(404, "This try wrote no report", "Its log says why.", nav)
    event = tries[-1]
    if event is not run.last_try:
        nav["Latest try"] = page_path("run", **_named(gate), run_id=run.run_id)
    elif run.answer and run.answer.kind == "waiting":
        nav["Answer the approval"] = run.answer.link
    if event.kind != "verdict" or event.folder is None:
        nav["Task"] = event.link or nav["Task"]
        return _notice(200, "This try gave no verdict", event.reason, nav)
    # The report knows the instance of a mapped task, and which run caught up on a skipped period.
    nav["Task"] = about.links(event.report).get("Task", nav["Task"])
    body = page_of(run, event, gate.open, nav, values=True)
    return Page(body) if body else _notice(410, PRUNED.removesuffix("."), event.reason, nav)


def _is_named(run: Run, event: Event, query: Query) -> bool:
    """Whether it is a try that the address may mean. A timeline names one by its page."""
    if "page" in query:
        return event.kind == "verdict" and run.page(event) == query["page"]
    # A try gave its own number in the address that it recorded for itself.
    number = dict(parse_qsl(urlsplit(event.about.get("url", "")).query)).get("try_number")
    return event.kind in TRIES and number in (None, query.get("try_number", number))


def _data_docs(query: Query) -> Page:
    url = pushed(DATA_DOCS_KEY, _task(query))
    if url is None or not url.endswith(".html"):
        why = "Give its Checkpoint UpdateDataDocsAction."
        return _notice(404, "This task wrote no Data Docs", why)
    return Page(read_bytes(in_storage(unquote(urlsplit(url).path))), security_policy=_DATA_DOCS)


#: {page: (what shows it, what its address must give beside dag_id)}
_OF_ONE_DAG: dict[str, tuple[Callable[[Query], Page], tuple[str, ...]]] = {
    "report": (_report, ("run_id", "task_id")),
    "data-docs": (_data_docs, ("run_id", "task_id")),
    "timeline": (_timeline, ("gate",)),
    "run": (_report, ("gate", "run_id")),
}


def _notice(status: int, headline: str, why: str = "", nav: Links | None = None) -> Page:
    """A page in place of a report, which still leads on."""
    summary = Summary(
        badge="error",
        headline=headline,
        scope="",
        reasons=[why] if why else [],
        next_step="",
        nav=nav or {"Overview": page_path("overview")},
    )
    return Page(render("base.html.jinja", notebook=False, summary=summary), status)


def _task(query: Query) -> TaskInstance:
    index = query.get("map_index", "")
    map_index = int(index) if index.isdecimal() else -1
    task_id = query.get("task_id") or query["gate"].partition("/")[0]
    return TaskInstance(query["dag_id"], query["run_id"], task_id, map_index)
