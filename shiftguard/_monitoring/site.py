"""Write the overview, the timelines and their reports as one folder that can be moved whole."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from shiftguard._core import files
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import Location, join, shown
from shiftguard._gate.ledger import Run
from shiftguard._gate.log import Event
from shiftguard._gate.saved_runs import page_of
from shiftguard._monitoring.gate_status import GateStatus
from shiftguard._monitoring.overview import overview_html
from shiftguard._monitoring.timelines import PRUNED, GateTimeline, PageLink
from shiftguard._report.wording.outline import Links

_INDEX = "index.html"
_COPY = re.compile(r"report-[0-9a-f]{16}\.html")


def write_overview(gates: Sequence[GateStatus], out: Location, *, values: bool = True) -> str:
    """Write index.html, and a timeline of each gate's latest runs. Returns the page's location."""
    timelines: list[GateTimeline] = []
    copies: set[str] = set()
    for gate in gates:
        name = _timeline_name(gate)
        nav = {"Overview": _INDEX, f"Timeline of {gate.name}": name}
        link = copying(gate, out, nav, "report", copies, values=values)
        timelines.append(GateTimeline(gate, link, values=values))
        files.write_bytes(join(out, name), timelines[-1].html({"Overview": _INDEX}).encode())
    files.write_bytes(join(out, _INDEX), overview_html(timelines, _timeline_name).encode())
    system, root = files.filesystem(out)
    with files.reaching(out, "write to"):
        for name in set(filter(_COPY.fullmatch, files.names_in(system, root))) - copies:
            system.rm_file(f"{root}/{name}")
    return shown(join(out, _INDEX))


def copying(
    gate: GateStatus, out: Location, nav: Links, prefix: str, copies: set[str], *, values: bool
) -> PageLink:
    """What links to a report by copying it to `out`, with `nav`. It adds the name to `copies`."""
    stores = ("", "file", *(shown(each).rpartition("://")[0] for each in (out, gate.history)))
    system, root = files.filesystem(out)
    with files.reaching(out, "write to"):
        files.make_folder(system, root)
    # A folder that several runs were saved to holds the report of the last.
    saved = sorted((run.verdict for run in gate.runs if run.verdict), key=lambda e: e.recorded)
    holders = {verdict.saved_in: verdict.run_id for verdict in saved}

    @cache
    def link(run: Run, verdict: Event) -> str | None:
        # A record must not be able to make this read from another store.
        if verdict.folder is None or shown(verdict.folder).rpartition("://")[0] not in stores:
            address = verdict.about.get("url", "")
            return address if address.startswith("http") else None
        if verdict is run.verdict and holders.get(verdict.saved_in, run.run_id) != run.run_id:
            return None
        page = None
        with suppress(ShiftguardError):
            page = page_of(run, verdict, gate.open, nav, values=values)
        if page is None:
            return PRUNED
        name = f"{prefix}-{_digest(shown(gate.history) + verdict.name)[:16]}.html"
        with files.reaching(out, "write to"):  # A copy is not worth waiting for the disk.
            system.pipe_file(f"{root}/{name}", page.encode())
        copies.add(name)
        return name

    return link


def _timeline_name(gate: GateStatus) -> str:
    path = "/".join((*gate.path, str(shown(gate.history).endswith("/history"))))
    return f"timeline-{re.sub(r'[^A-Za-z0-9_]+', '-', gate.name)[:80]}-{_digest(path)[:8]}.html"


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()
