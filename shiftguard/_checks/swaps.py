"""Two columns of numbers that have changed places: the one that was the larger no longer is."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.learner import of_shares
from shiftguard._checks.search.scene import Scene, history
from shiftguard._checks.search.terms import BLOCK
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark

#: The least change, on the scale of `of_shares`: from 15% of the rows to 85%, or from none to half.
_LEAST_CHANGE = 0.78
#: The batch's first rows show which pairs are worth a search.
_FIRST_ROWS = 200


def measure(scene: Scene) -> Iterator[Mark]:
    numbers = [
        each
        for each in (scene.having("feature") if scene.past else ())
        if each.column.kind.is_number and not (each.is_discrete or each.part or each.since)
    ]
    families = {}
    for start in range(0, len(numbers), BLOCK):
        block = numbers[start : start + BLOCK]
        values = np.stack([each.column.kind.original(each.values) for each in block])
        past = values[:, : scene.slices[-1].start]
        sides = (
            past[:, :: past.shape[1] // _FIRST_ROWS + 1],
            values[:, scene.slices[-1]][:, :_FIRST_ROWS],
        )
        before, after = ((side[:, None] > side).mean(axis=2) for side in sides)
        for first, second in combinations(range(len(block)), 2):
            pair = [first, second]
            if np.abs(after - before)[pair, pair[::-1]].min() > 0.3 and _fit_swapped(sides, pair):
                above, below = values[first] > values[second], values[first] < values[second]
                counts, rows = (np.bincount(scene.periods, x) for x in (above, above | below))
                families[block[first], block[second]] = of_shares(
                    counts[:, None], rows, _LEAST_CHANGE
                )
    for (feature, other), finding in scene.search(families).items():
        if finding.is_unusual:
            shares = np.sin(families[feature, other].values[:, 0]) ** 2
            usual = np.nanmedian(shares[:-1])
            words = (
                f"it is larger than {quoted(other.name)} in {percent(shares[-1])} of rows, against "
                f"a usual {percent(usual)}: have the two changed places?"
            )
            evidence = history(f"rows in which it is larger than {quoted(other.name)}", shares)
            size = abs(shares[-1] - usual)
            yield feature.mark(size, words, is_fault=True, partner=other.name, evidence=evidence)


def _fit_swapped(sides: tuple[np.ndarray, np.ndarray], pair: list[int]) -> bool:
    """Whether the difference between the two has about turned its sign, and kept its size."""
    with np.errstate(all="ignore"):
        before, after = (side[pair[0]] - side[pair[1]] for side in sides)
        before, after = (x[np.isfinite(x)] for x in (before, after))
        return bool(
            len(before) and len(after) and 1 / 3 < -np.median(after) / np.median(before) < 3
        )


CHECK = Check("swapped_columns", "it has changed places with another column", measure)
