"""Write the overview and the gates' timelines as files that link to each other."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from urllib.parse import quote

from shiftguard._core import files
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._gate.ledger import Run
from shiftguard._monitoring.gate_status import GateStatus
from shiftguard._monitoring.overview import overview_html
from shiftguard._monitoring.timelines import PageLink, recent_timeline_html
from shiftguard._report.store.attachments import PAGE

_INDEX = "index.html"
_COPY = re.compile(r"report-[0-9a-f]{16}\.html")
_TOP_OF_PAGE = re.compile(rb"<main>\s*(?:<nav>.*?</nav>)?", re.DOTALL)


def write_overview(gates: Sequence[GateStatus], out: Location, *, values: bool = True) -> str:
    """Write index.html, and a timeline of each gate's latest runs. Returns the page's location."""
    links: dict[int, PageLink] = {}
    copies: set[str] = set()
    for gate in gates:
        if gate.runs or gate.between_runs:
            name = _timeline_name(gate)
            nav = {"Overview": _INDEX, "Timeline": name}
            links[id(gate)] = link = page_links(gate, out, nav if values else {}, copies)
            page = recent_timeline_html(
                gate, report_link=link, nav={"Overview": _INDEX}, values=values
            )
            files.write_bytes(join(out, name), page.encode())
    index = overview_html(
        gates,
        timeline_link=_timeline_name,
        report_link=lambda gate, run: links[id(gate)](run, PAGE),
        values=values,
    )
    files.write_bytes(join(out, _INDEX), index.encode())
    system, root = files.filesystem(out)
    with files.reaching(out, "write to"):
        for name in set(filter(_COPY.fullmatch, files.names_in(system, root))) - copies:
            system.rm_file(f"{root}/{name}")
    return shown(join(out, _INDEX))


def page_links(gate: GateStatus, out: Location, nav: dict[str, str], copies: set[str]) -> PageLink:
    """What gives the links from a page in `out` to a gate's reports.

    A saved report cannot know of the pages that will lead to it. So those of the latest run and
    of open runs are copied to `out` with the links in `nav`, and their names are added to `copies`.
    """
    open_runs = [item.run for item in gate.open if item.run]
    wanted = {run.run_id for run in (*open_runs, *gate.runs[-1:])} if nav else set()
    # A folder that several runs were saved to holds the report of the last.
    saved = sorted((run.verdict for run in gate.runs if run.verdict), key=lambda e: e.recorded)
    holders = {verdict.saved_in: verdict.run_id for verdict in saved}
    store = shown(out).rpartition("://")[0]

    @cache
    def link(run: Run, page: str) -> str | None:
        if (verdict := run.verdict) is None:
            return None
        if verdict.folder is None:
            return _web_address(verdict.about.get("url"))
        if page == PAGE and holders.get(verdict.saved_in, run.run_id) != run.run_id:
            return None
        # A record must not be able to send the reader's machine to another store.
        is_near = shown(verdict.folder).rpartition("://")[0] in ("", "file", store)
        if not is_near or (way := files.relative(verdict.folder, out)) is None:
            return _web_address(verdict.about.get("url"))
        if page == PAGE and run.run_id in wanted:
            with suppress(ShiftguardError):
                copies.add(name := _copy_with_links(join(verdict.folder, page), out, nav))
                return name
        return "./" + quote(f"{way}/{page}")

    return link


def _copy_with_links(page: Location, out: Location, nav: dict[str, str]) -> str:
    links = " ".join(f'<a href="{address}">{label}</a>' for label, address in nav.items())
    html = _TOP_OF_PAGE.sub(f"<main><nav>{links}</nav>".encode(), files.read_bytes(page), count=1)
    name = f"report-{_digest(shown(page))[:16]}.html"
    files.write_bytes(join(out, name), html)
    return name


def _web_address(address: str | None) -> str | None:
    return address if address and address.startswith("http") else None


def _timeline_name(gate: GateStatus) -> str:
    path = "/".join((*gate.path, str(shown(gate.history).endswith("/history"))))
    return f"timeline-{re.sub(r'[^A-Za-z0-9_]+', '-', gate.name)[:80]}-{_digest(path)[:8]}.html"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
