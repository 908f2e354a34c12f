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
from shiftguard._core.files import exists, join, read_bytes, shown
from shiftguard._gate.ledger import Run, read_run
from shiftguard._gate.log import TRIES, Event
from shiftguard._monitoring import overview
from shiftguard._monitoring.timelines import PRUNED
from shiftguard._report.forms.page import render, report_html
from shiftguard._report.report import Report
from shiftguard._report.store.attachments import PAGE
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
from shiftguard.airflow._overview import visible_gates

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
    def named(gate: Any) -> dict[str, str]:
        return {"dag_id": gate.path[0], "gate": "/".join(gate.path[1:])}

    return Page(
        overview.overview_html(
            visible_gates(may_read),
            timeline_link=lambda gate: (
                page_path("timeline", **named(gate)) if gate.history else None
            ),
            report_link=lambda gate, run: page_path("run", **named(gate), run_id=run.run_id),
            nav={"Airflow": server_path("/")},
        )
    )


def _timeline(query: Query) -> Page:
    gate = {"dag_id": query["dag_id"], "gate": query["gate"]}

    def report_link(run: Run, name: str) -> str:
        earlier = {} if name == PAGE else {"page": name}
        return page_path("run", **gate, run_id=run.run_id, **earlier)

    nav = {"Overview": page_path("overview"), "DAG": dag_path(query["dag_id"])}
    history = join(_home(**gate), "history")
    return Page(overview.gate_timeline_html(history, report_link=report_link, nav=nav))


def _past_report(query: Query) -> Page:
    """A run's latest try, or the one whose page the timeline named."""
    gate = query["gate"]
    run = read_run(join(_home(query["dag_id"], gate), "history"), query["run_id"])
    task = TaskInstance(query["dag_id"], query["run_id"], gate.partition("/")[0])
    if run is None:
        return _notice(404, "No such run is recorded", nav=task.links(gate))
    verdicts = [each for each in run.events if each.kind == "verdict"]
    named = [each for each in verdicts if run.page(each) == query.get("page")]
    return _try_page(run, named[-1] if named else run.last_try, task, gate)


def _report(query: Query) -> Page:
    """The try that a task's link or an alert names, by default the latest."""
    task = _task(query)
    if folder := pushed(FOLDER_KEY, task):
        home = folder.rpartition("/runs/")[0]
        label = home.rpartition(f"/{task.dag_id}/{task.task_id}")[2]
        gate, history = task.task_id + label, in_storage(f"{home}/history")
    else:  # The task was cleared, or its run deleted.
        gate = query.get("gate", task.task_id)
        history = join(_home(task.dag_id, gate), "history")
    run = read_run(history, task.run_id)
    if run is None and not exists(history):
        raise SourceError(f"There is no folder {shown(history)}.")
    tries = [each for each in run.events if each.kind in TRIES] if run else []
    if number := query.get("try_number"):
        # A try from before numbers were recorded was its run's only one.
        tries = [each for each in tries if _try_number(each) in (number, None)]
    if run is None or not tries:
        return _notice(404, "This try wrote no report", "Its log says why.", task.links(gate))
    return _try_page(run, tries[-1], task, gate)


def _try_page(run: Run, event: Event, task: TaskInstance, gate: str) -> Page:
    nav: dict[str, str | None] = {**task.links(gate)}
    if event is not run.last_try:
        nav["Latest try"] = page_path("run", dag_id=task.dag_id, gate=gate, run_id=run.run_id)
    elif run.answer and run.answer.kind == "waiting":
        nav["Answer the approval"] = run.answer.link
    if event.kind != "verdict" or event.folder is None:
        nav["Task"] = event.link or nav["Task"]
        return _notice(200, "This try gave no verdict", event.reason, nav)
    # The report knows the instance of a mapped task, and which run caught up on a skipped period.
    nav["Task"] = about.links(event.report).get("Task", nav["Task"])
    folder, name = in_storage(shown(event.folder)), run.page(event)
    if not exists(join(folder, name)):
        return _notice(410, PRUNED.removesuffix("."), event.reason, nav)
    if name != PAGE:
        return Page(read_bytes(join(folder, name)))
    return Page(report_html(Report.load(folder, rows=False), nav=nav))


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
    "run": (_past_report, ("gate", "run_id")),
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


def _home(dag_id: str, gate: str) -> Any:
    """The folder of a gate, which is a task or one label of a mapped task."""
    path = (dag_id, *gate.split("/"))
    place = output_dirs(dag_id.__eq__).get((dag_id, path[1]))
    if place and len(path) <= 3 and not {"", ".", ".."} & set(path):
        home = in_storage("/".join((place.folder, *path)))
        if exists(join(home, "history")):
            return home
    raise SourceError("No run of this gate is recorded.")


def _task(query: Query) -> TaskInstance:
    index = query.get("map_index", "")
    map_index = int(index) if index.isdecimal() else -1
    return TaskInstance(query["dag_id"], query["run_id"], query["task_id"], map_index)


def _try_number(event: Event) -> str | None:
    """From the address that the try gave for itself."""
    return dict(parse_qsl(urlsplit(event.about.get("url", "")).query)).get("try_number")
