"""A relation that the batch has lost.

A broken join leaves each column's values as they were, but beside the wrong rows. Relations are
measured on ranks within each period, so a season that moves both columns does not touch them.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shiftguard._checks.distribution import has_shifted, may_have_shifted
from shiftguard._checks.labels import lost_labels
from shiftguard._checks.search.check import Check
from shiftguard._checks.search.correlations import Correlations, correlations
from shiftguard._checks.search.learner import Family
from shiftguard._checks.search.scene import Scene, history
from shiftguard._core.phrases import quoted
from shiftguard._core.results.faults import FEWEST_PERIODS, Mark

#: The least share of a relation that must be lost. A shift can weaken one by a third.
_LEAST_LOST = 0.4
#: With more of it lost, a relation is gone. Only a clear shift can excuse that.
_GONE = 0.7
#: A weaker pattern, as a sum of squared correlations, counts only together with the others.
_LEAST_STRENGTH = 0.1
#: Chance alone gives a pattern of up to this much, divided by the reference's rows.
_BY_CHANCE = 50


def measure(scene: Scene) -> Iterator[Mark]:
    marks = [mark for block in correlations(scene) for mark in _lost_in(scene, block)]
    # The column that broke loses all of its relations, and its partners only one each.
    yield from (mark for *_, mark in sorted(marks, key=lambda each: each[:2], reverse=True))
    yield from lost_labels(scene, is_reversed=False)


def _lost_in(scene: Scene, block: Correlations) -> Iterator[tuple[bool, float, Mark]]:
    (usual, shown), variables = block.patterns, block.variables
    families, partners, severed = {}, {}, {}
    for own in block.holding("values"):
        others = [
            other
            for other in block.holding("values", "time")
            if variables[other].name != variables[own].name
            and variables[other].since <= variables[own].since
        ]
        others.sort(key=lambda other: -round(usual[-1, own, other], 6))
        if not others or usual[-1, own, others[0]] == 0:
            continue
        partners[own] = [others[0], *(x for x in others if usual[-1, own, x] > _LEAST_STRENGTH)]
        severed[own] = _severed(block, own, others)
        pattern, kept = (
            np.column_stack([x[:, own, others].sum(axis=1), x[:, own, partners[own][1:]]])
            for x in (usual, shown)
        )
        pattern[pattern == 0] = np.nan
        chance = 1 / (block.rows[:, own, partners[own]] * pattern)
        families[own] = Family(kept / pattern, chance, _LEAST_LOST, -1, variables[own].since)
    found = scene.search(families)
    for own, family in families.items():
        clearly_lost = np.nan_to_num(1 - family.values - 3 * np.sqrt(family.chance))[-1, 0]
        is_real = _is_beyond_chance(block, own, partners[own][0])
        clearly_lost *= is_real
        # A flag that is seldom set, such as a holiday, has shown too little of its relations.
        is_known = np.isfinite(family.values[:-1, 0]).sum() >= FEWEST_PERIODS - 1
        is_fault = is_real and bool(is_known) and own in found and found[own].is_unusual
        if is_fault:  # A shift narrows a column's range, which weakens its relations too.
            pair = variables[own], variables[partners[own][found[own].place]]
            is_gone = 1 - family.values[-1, found[own].place] > _GONE
            excuses = has_shifted if is_gone else may_have_shifted
            is_fault = not any(excuses(scene, each.feature) for each in pair)
        lost, other = severed[own]
        if is_fault:
            place = found[own].place
            lost, other = 1 - family.values[-1, place], partners[own][place]
        feature = variables[own].feature
        if lost > 0 and feature and (is_fault or not feature.is_sparse):
            partner = variables[other].name
            change = "is reversed" if lost > 1.3 else "is gone" if lost > _GONE else "has weakened"
            words = f"its relation with {quoted(partner)} {change}: a broken join, or other values?"
            title = f"its relation with {quoted(partner)}, beside the usual"
            evidence = history(title, family.values[:, place]) if is_fault else None
            mark = feature.mark(lost, words, is_fault=is_fault, partner=partner, evidence=evidence)
            yield is_fault, round(float(clearly_lost), 4), mark


def _is_beyond_chance(block: Correlations, own: int, other: int) -> bool:
    """Whether the reference shows a relation between the two at all."""
    usual, _ = block.patterns
    return bool(usual[-1, own, other] * block.rows[:-1, own, other].sum() > _BY_CHANCE)


def _severed(block: Correlations, own: int, others: list[int]) -> tuple[float, int]:
    """The measure for a user's limit, and the strongest partner that it is about.

    It has no past periods to show how far a season moves a relation. A season puts a new relation
    in an old one's place, and a broken join leaves none. So any relation counts as kept.
    """
    usual, shown = (each[-1, own] for each in block.patterns)
    # Columns that came through the same join keep their relations with each other.
    stands = (usual > _LEAST_STRENGTH) & (shown > (1 - _LEAST_LOST) * usual)
    changed = [other for other in others if not stands[other]]
    whole, first = usual[changed].sum(), (changed or others)[0]
    if whole <= _LEAST_STRENGTH or not _is_beyond_chance(block, own, first):
        return 0.0, first
    left = np.sqrt(max(block.strength[-1, own, changed].sum(), 0) / whole)
    return float(1 - left - 3 / np.sqrt(block.rows[-1, own, first] * whole)), first


CHECK = Check("relation", "it no longer goes with the other columns", measure, is_indirect=True)
