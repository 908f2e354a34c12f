"""Two columns of numbers that have changed places: the one that was the larger no longer is."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Floats, as_share, of_shares
from shiftguard._checks.scene import Scene
from shiftguard._checks.terms import in_blocks
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import percent, quoted

#: The least change, on the scale of `of_shares`: from 15% of the rows to 85%, or from none to half.
_LEAST_CHANGE = 0.78
#: A swap keeps the size of the difference between the two, within this factor.
_KEPT = 3


def watches(scene: Scene) -> Iterator[Watch]:
    numbers = scene.numbers("feature") if scene.past else []
    for block in in_blocks([x for x in numbers if not (x.is_discrete or x.part or x.since)]):
        levels = {each: each.quantiles([0.2, 0.5, 0.8]).mean(axis=1) for each in block}
        for first, second in combinations(block, 2):
            lead = levels[first] - levels[second]
            if (lead > 0).any() and (lead < 0).any():
                ours, theirs = (x.column.kind.original(x.values) for x in (first, second))
                above = np.bincount(scene.periods, ours > theirs)
                differing = above + np.bincount(scene.periods, ours < theirs)
                shared = min(first.rows_per_draw, second.rows_per_draw)
                describe = partial(_describe, second, np.stack([levels[first], levels[second]]))
                yield Watch(
                    describe, first, of_shares(above / shared, differing / shared, _LEAST_CHANGE)
                )


def _describe(other: Feature, levels: Floats, look: Look) -> Iterator[Sign]:
    assert look.watch.family is not None
    if not _have_traded_places(levels, look):
        return
    shares = as_share(look.watch.family.values[:, 0])
    usual = float(as_share(look.expected))
    words = (
        f"it is larger than {quoted(other.name)} in {percent(shares[look.period])} of rows, "
        f"against a usual {percent(usual)}: have the two changed places?"
    )
    evidence = look.history(f"rows in which it is larger than {quoted(other.name)}", shares)
    size = abs(shares[look.period] - usual)
    yield Sign(look.mark("swapped_columns", size, words, partner=other.name, evidence=evidence))


def _have_traded_places(levels: Floats, look: Look) -> bool:
    """Whether both moved, each to the other's level. One that moved past the other is no swap."""
    before = levels[:, look.baseline & np.isfinite(levels).all(axis=0)]
    if before.shape[1] < 2:
        return False
    now = levels[:, look.period]
    latest = np.median(before[:, -3:], axis=1)
    leads, lead_now = before[0] - before[1], now[0] - now[1]
    lead = np.median(leads)
    # Columns that overtake each other anyway, as two prices do, show nothing by their order.
    if (leads * lead <= 0).any() or not 1 / _KEPT < -lead_now / lead < _KEPT:
        return False
    # Where a season moves both by more than lies between them, only that difference can tell.
    common_move = np.abs(np.diff(before.mean(axis=0))).mean()
    if common_move > abs(lead) / _KEPT > leads.std():
        return bool(abs(lead_now + lead) < abs(lead) / 2)
    return bool((np.abs(now - latest[::-1]) < np.abs(now - latest)).all())
