"""Markers beside a gate's runs, by which a history or an answer that has gone missing shows.

A marker is written after its event, and read before it. So a run that is killed between the two,
or that overlaps another, never looks like damage. The next check writes the marker that it lacks.
"""

from __future__ import annotations

from shiftguard._core import files
from shiftguard._core.files import Location, shown
from shiftguard._gate.ledger import Ledger, read_ledger
from shiftguard._gate.log import DECISIONS, list_events

FOLDER = "gate.markers"
_ENDING = ".marker"
#: Stands for every verdict. The loss of a single one is no damage: its period is judged again.
_HISTORY = "history"


def read_whole_ledger(history: Location) -> Ledger:
    """The ledger of all that a history holds, with what it should hold and lacks as damage."""
    marked = _marked(history)
    listed = list_events(history)
    ledger = read_ledger(history, listed)
    present = {_HISTORY if each.kind == "verdict" else each.name for each in listed}
    for name in sorted(marked - present - ledger.lost, reverse=True):
        lost = "every verdict" if name == _HISTORY else f"the answer {name}"
        ledger.damage[name] = f"{shown(history)} lacks {lost}, which it once held."
    return ledger


def mark(history: Location, ledger: Ledger) -> None:
    """Only a table's history is marked. The loss of any other lets nothing through."""
    if ledger.calendar is None:
        return
    events = [*ledger.others, *(each for run in ledger.by_id.values() for each in run.events)]
    names = {_HISTORY, *(each.name for each in events if each.kind in DECISIONS)}
    for name in names - _marked(history):
        note = b"The gate's history holds this. Its checks block if that is lost.\n"
        files.write_bytes(files.follow(history, f"../{FOLDER}/{name}{_ENDING}"), note)


def _marked(history: Location) -> set[str]:
    folder = files.follow(history, f"../{FOLDER}")
    with files.reaching(folder, "list"):
        names = files.names_in(*files.filesystem(folder))
    return {name.removesuffix(_ENDING) for name in names if name.endswith(_ENDING)}
