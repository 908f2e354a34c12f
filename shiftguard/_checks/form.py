"""Ids, dates and texts that are no longer written as they were.

Their values are expected to be new, so `_table.forms` looks at their form while it reads them.
"""

from __future__ import annotations

from collections.abc import Iterator

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.scene import Scene
from shiftguard._core.results.faults import Mark


def measure(scene: Scene) -> Iterator[Mark]:
    return map(Mark.of_problem, scene.flaws)


CHECK = Check(
    "changed_form",
    "it is no longer written as it was",
    measure,
    "Look at how the column is written upstream. If the change is meant, allow it.",
    is_of_batch=True,
)
