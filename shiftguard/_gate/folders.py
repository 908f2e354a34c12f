"""Where a gate keeps each run's report. It loads nothing heavy, since operators import it."""

from __future__ import annotations

from urllib.parse import quote

from shiftguard._core.files import Location, join


def run_folder(gate: Location, run_id: str) -> Location:
    """The id is made safe as one name in a path. fsspec reads a double colon as a chain of URLs."""
    name = quote(run_id, safe=":+").replace("::", "%3A%3A")
    return join(gate, "runs", name if name.strip(".") else name.replace(".", "%2E"))
