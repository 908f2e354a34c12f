"""How many rows the batch has, against periods like its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.learner import Family, Floats, search
from shiftguard._checks.search.scene import Scene, history, once
from shiftguard._core.phrases import number
from shiftguard._core.results.faults import Mark

#: The least factors, down and up, that are a fault. A busy week is likelier than a second load.
LEAST_SHORTFALL, _LEAST_SURPLUS = 1.6, 2.0


@dataclass(frozen=True, eq=False)
class Volume:
    #: The rows of the scene's periods, the batch last.
    sizes: Floats
    expected: float
    #: By how many times the batch may differ from that.
    factor: float


@once
def volume(scene: Scene) -> Volume | None:
    if (past := scene.past) is None:
        return None
    calendar, covered = past.sizes_calendar, past.periods.covered
    sizes = np.append(past.sizes, scene.batch_rows / covered)[:, None]
    changed = scene.timing.since.get(str(scene.options.time), -np.inf)
    since = int(np.searchsorted(calendar.starts[1:-1], changed, side="right"))
    family = Family(np.log(sizes), 1 / sizes, np.log(LEAST_SHORTFALL), since=since)
    (finding,) = search(calendar, [family], scene.tests)
    places = np.searchsorted(calendar.starts[:-1], past.periods.starts)
    shown = np.append(past.sizes[np.minimum(places, len(past.sizes) - 1)], scene.batch_rows)
    expected, factor = np.exp(finding.expected[0]) * covered, np.exp(min(finding.reach[0], 30))
    return Volume(shown, float(expected), float(factor))


def surplus(scene: Scene) -> Iterator[Mark]:
    if (found := volume(scene)) is not None and (factor := scene.batch_rows / found.expected) > 1:
        words = f"The batch has {number(factor, 2)} times the rows of periods like it"
        is_fault = factor > max(found.factor, _LEAST_SURPLUS)
        evidence = history("rows", found.sizes, are_shares=False) if is_fault else None
        yield Mark("", str(scene.options.time), factor, words, is_fault, evidence=evidence)


CHECK = Check(
    "surplus",
    "the batch has far more rows than its period usually does",
    surplus,
    "Look upstream for a second load, or for a join that multiplied the rows.",
    is_indirect=True,
    is_of_batch=True,
)
