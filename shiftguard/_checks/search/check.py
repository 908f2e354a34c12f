"""What a check is: it measures the batch against its baseline, and yields marks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shiftguard._checks.search.scene import Scene
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.verdict import Action

LOOK_UPSTREAM = "Look at the column upstream. If the change is real, allow it."
CHECK_LOAD = "Check that the upstream load finished, then run the check again."


@dataclass(frozen=True)
class Check:
    #: The code of its reasons, and the name of its limit in `column_limits`.
    code: str
    #: What its marks say, in words that quote no values.
    summary: str
    #: Yields a `Mark` for each sign that it finds, whether or not that is past a limit.
    measure: Callable[[Scene], Iterable[Mark]]
    next_step: str = LOOK_UPSTREAM
    #: Other faults leave this sign too, so it is a reason only where nothing else explains it.
    is_indirect: bool = False
    #: Its marks' words are whole sentences. Otherwise they follow "`column` looks broken:".
    is_of_batch: bool = False
    action: Action = Action.BLOCK
