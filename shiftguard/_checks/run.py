"""Judge every period of a scene in time order, the batch being only the last.

For each period, the learner says which watches are unusual. Their checks describe what they see,
and one decision tells the shifts among those signs from the faults. A fault then stays out of the
baselines of the periods after it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftguard._checks import CHECKS
from shiftguard._checks.learner import Learner, Mask, Scores
from shiftguard._checks.scene import Scene
from shiftguard._checks.shift_or_fault import settle
from shiftguard._checks.signs import (
    absence,
    categories,
    distribution,
    extremes,
    gaps,
    labels,
    new_link,
    nulls,
    piles,
    relation,
    repeats,
    swaps,
    units,
    volume,
    wild_labels,
)
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.results.faults import Mark

Finder = Callable[[Scene], Iterable[Watch]]

#: These explain a whole column by one mistake, which the test for a shift wants to know.
EXPLAINING: tuple[Finder, ...] = (units.whole_columns, categories.watches)
ALL: tuple[Finder, ...] = (
    *EXPLAINING,
    *(absence.watches, distribution.watches, extremes.sentinels, extremes.tails, gaps.watches),
    *(labels.watches, new_link.watches, nulls.watches, piles.watches, relation.watches),
    *(repeats.watches, swaps.watches, units.parts, volume.watches, wild_labels.watches),
)


@dataclass(frozen=True, eq=False)
class Judged:
    """What was found in one period."""

    signs: list[Sign]
    #: How a judged period stood in each watch. Empty for the others.
    standings: dict[Watch, Scores]

    @property
    def marks(self) -> tuple[Mark, ...]:
        return tuple(each.mark for each in self.signs if each.mark.measure in CHECKS)


@np.errstate(all="ignore")  # Values may be as large as a float can be, or infinite.
def run_checks(scene: Scene, finders: Sequence[Finder] = ALL) -> list[Judged]:
    """One entry for each period."""
    watches = list(_watches(scene, finders))
    learned = [each for each in watches if each.family and scene.past]
    learner = None
    if scene.past is not None and learned:
        families = [each.family for each in learned if each.family]
        learner = Learner(
            scene.past.calendar, families, scene.tests, trusts_past=scene.options.episodes is None
        )
    asked = _by_period(scene, watches)
    faults = _Faults(scene)

    found = []
    for period in range(len(scene.rows)):
        is_unusual = np.zeros(0, dtype=bool)
        standings = {}
        if learner is not None:
            ruling = learner.judge(period)
            is_unusual = ruling.scores > 1
            faults.carry_on(period, [learned[at] for at in np.flatnonzero(ruling.carries_on)])
            wanted = np.flatnonzero(is_unusual | (period in scene.judged))
            standings = {learned[at]: ruling.of(at) for at in wanted.tolist()}
        unusual = [learned[at] for at in np.flatnonzero(is_unusual)]
        looks = [
            Look(scene, each, period, standings.get(each), faults.baseline(each, period))
            for each in dict.fromkeys([*unusual, *asked[period]])
        ]
        seen = settle([(look, sign) for look in looks for sign in look.watch.describe(look)])
        faulty = faults.add(period, seen)
        if learner is not None:
            is_aside = is_unusual.copy()
            is_aside[is_unusual] = [_subject(each) in faulty for each in unusual]
            learner.set_aside(period, is_aside)
        signs = sorted((sign for _, sign in seen), key=_rank)
        found.append(Judged(signs, standings if period in scene.judged else {}))
    return found


class _Faults:
    """The periods in which each column held a fault, and so says nothing of what is ordinary."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.broken: dict[object, Mask] = defaultdict(lambda: np.zeros(len(scene.rows), bool))
        #: (column, period), where the period only carries on what the two before it began.
        self._accepted: set[tuple[object, int]] = set()

    def carry_on(self, period: int, watches: list[Watch]) -> None:
        self._accepted.update((_subject(each), period) for each in watches)

    def add(self, period: int, seen: list[tuple[Look, Sign]]) -> set[object]:
        """Returns what holds a fault in this period, or has a notice."""
        faulty = set()
        for look, sign in seen:
            if sign.mark.is_fault and sign.mark.measure != "shift":
                faulty.add(_subject(look.watch))
                self.broken[_subject(look.watch)][period] |= not sign.mark.is_harmless
        return faulty

    def baseline(self, watch: Watch, period: int) -> Mask:
        order = np.arange(len(self._scene.rows))
        subject = _subject(watch)
        is_before = self._scene.before[period] > 0
        since = watch.feature.since if watch.feature else 0
        if since and period > since:
            is_before &= order >= min(since + 1, period - 1)
        is_sound = is_before & ~self.broken[subject]
        if (subject, period) in self._accepted:
            # The change's own values count now. Old categories stay known, but not an old unit.
            keeps_old = watch.feature is not None and watch.feature.column.is_category
            return (is_sound & keeps_old) | (order == period - 1)
        return is_sound if is_sound.any() else is_before


def _watches(scene: Scene, finders: Sequence[Finder]) -> Iterator[Watch]:
    # Copies in the batch make its statistics less sure.
    copies = np.append(np.ones(scene.batch), scene.more_copies)[:, None]
    for check, find in enumerate(finders):
        for each in find(scene):
            family = each.family and replace(
                each.family, chance=each.family.chance * copies, check=check
            )
            yield replace(each, family=family)


def _by_period(scene: Scene, watches: list[Watch]) -> dict[int, list[Watch]]:
    asked = defaultdict(list)
    for watch in watches:
        for period in scene.judged.keys() & set(watch.also):
            asked[period].append(watch)
    return asked


def _subject(watch: Watch) -> object:
    return watch if watch.feature is None else watch.feature


def _rank(sign: Sign) -> tuple[bool, float, str]:
    """Among one check's marks, what blocks comes first, and then the clearest."""
    return sign.mark.is_harmless, -round(sign.weight or sign.mark.value, 3), sign.mark.column
