"""A relation between columns that a period has lost.

A broken join leaves each column's values as they were, but beside the wrong rows. Relations are
measured on ranks within each period, so a season that moves both columns does not touch them.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.correlations import Correlations, correlations
from shiftguard._checks.learner import Family
from shiftguard._checks.scene import Scene
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import quoted

#: The least share of a relation that must be lost. A shift can weaken one by a third.
_LEAST_LOST = 0.4
#: With more of it lost, a relation is gone. With more than the second, it is reversed.
_GONE, _REVERSED = 0.7, 1.3
#: A weaker pattern, as a sum of squared correlations, counts only together with the others.
_LEAST_STRENGTH = 0.1
#: A pattern is real if it is this many times what chance gives.
BEYOND_CHANCE = 5
#: Above this share, what is kept is taken on a logarithmic scale. The second is all of it there.
_WEAK = 0.5
_WHOLE = np.arcsinh(1 / _WEAK)


def watches(scene: Scene) -> Iterator[Watch]:
    for block in correlations(scene):
        usual, variables = block.patterns[0][-1], block.variables
        for own in block.holding("values"):
            others = [
                other
                for other in block.holding("values", "time")
                if variables[other].name != variables[own].name
                and variables[other].since <= variables[own].since
            ]
            others.sort(key=lambda other: -round(usual[own, other], 6))
            if not others:
                continue
            strong = [other for other in others if usual[own, other] > _LEAST_STRENGTH]
            family = _family(block, own, others, strong)
            describe = partial(_describe, block, own, others, [others[0], *strong])
            yield Watch(describe, variables[own].feature, family, also=[scene.batch])


def _family(block: Correlations, own: int, others: list[int], strong: list[int]) -> Family:
    """The share of the earlier pattern that is kept: with all others, and with each strong one."""
    usual, shown, noise = (
        np.column_stack([each[:, own, others].sum(axis=1), each[:, own, strong]])
        for each in (*block.patterns, block.noise)
    )
    real = np.where(usual > BEYOND_CHANCE * noise, usual - noise, np.nan)
    chance = 1 / (block.rows[:, own, [others[0], *strong]] * real)
    kept = shown / real
    # A relation may double or halve from period to period, and still be far from none.
    scaled = np.arcsinh(kept / _WEAK)
    chance = chance / (kept**2 + _WEAK**2)
    least = _WHOLE - np.arcsinh((1 - _LEAST_LOST) / _WEAK)
    return Family(scaled, chance, least, -1, block.variables[own].since, may_drift=True)


def _describe(
    block: Correlations, own: int, others: list[int], partners: list[int], look: Look
) -> Iterator[Sign]:
    family = look.watch.family
    assert family is not None
    kept = _WEAK * np.sinh(family.values[:, look.place])
    if look.is_unusual:
        lost = 1 - kept[look.period]
        other = partners[look.place]
    else:
        lost, other = _severed(block, own, others)
    if lost <= _LEAST_LOST * look.is_unusual or (look.feature.is_sparse and not look.is_unusual):
        return
    partner = block.variables[other]
    change = "is reversed" if lost > _REVERSED else "is gone" if lost > _GONE else "has weakened"
    words = f"its relation with {quoted(partner.name)} {change}: a broken join, or other values?"
    title = f"its relation with {quoted(partner.name)}, beside the usual"
    evidence = look.history(title, kept)
    mark = look.mark("relation", lost, words, partner=partner.name, evidence=evidence)
    # The column that broke loses all of its relations, and its partners only one each.
    clearly_lost = np.nan_to_num(_WHOLE - family.values - 3 * np.sqrt(family.chance))[
        look.period, 0
    ]
    yield Sign(mark, between=(look.feature, partner.feature), weight=float(clearly_lost))


def _severed(block: Correlations, own: int, others: list[int]) -> tuple[float, int]:
    """The batch's measure for a user's limit, and the strongest partner that it is about.

    It has no past periods to show how far a season moves a relation. A season puts a new relation
    in an old one's place, and a broken join leaves none. So any relation counts as kept.
    """
    usual, shown = (each[-1, own] for each in block.patterns)
    # Columns that came through the same join keep their relations with each other.
    stands = (usual > _LEAST_STRENGTH) & (shown > (1 - _LEAST_LOST) * usual)
    changed = [other for other in others if not stands[other]]
    whole = usual[changed].sum()
    first = (changed or others)[0]
    if whole <= _LEAST_STRENGTH or usual[first] < BEYOND_CHANCE * block.noise[-1, own, first]:
        return 0.0, first
    left = np.sqrt(max(block.strength[-1, own, changed].sum(), 0) / whole)
    return float(1 - left - 3 / np.sqrt(block.rows[-1, own, first] * whole)), first
