"""One value that has taken over many rows, as a default or a stuck sensor does."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.feature import Feature, shares_of
from shiftguard._checks.learner import Floats, Mask, as_share
from shiftguard._checks.scene import Scene
from shiftguard._checks.slices import all_where
from shiftguard._checks.watch import Look, Sign, Watch, if_it_stands_out
from shiftguard._core.phrases import percent, quoted
from shiftguard._table.kinds.column import Column
from shiftguard._table.time.past import Places

#: The least rise, in the arcsine of a share's root: from none to 7%, or from 20% to 44%.
_LEAST_RISE = 0.26
#: Fewer equal values than this come about in any spell of steady weather or trade.
_LEAST_ROWS = 10
#: Such a spell can also take this share of a period, so a smaller pile is only doubtful. A pile on
#: zero is not.
_SPELL = 0.2
#: A period that is worth fewer independent draws than this is always piled up on something.
_LEAST_DRAWS = 15
#: A constant column is a fault only if so many independent rows should have differed. A value
#: that is merely rare is absent from that many by chance about once in 400,000 batches.
_SHOULD_DIFFER = 13
#: A value's neighbours are the nearest values that hold this share of the reference's rows.
_NEIGHBOURS = 0.05
#: No shift lifts one value this many times as much as its neighbours.
_SPIKE = 4
#: A value lies at an end if under this share of the rows lie beyond it.
_END = 0.02


def watches(scene: Scene) -> Iterator[Watch]:
    for feature in scene.having("feature", "target", "output"):
        measured = if_it_stands_out(scene, feature)
        is_constant = np.bincount(feature.cells[0], minlength=len(scene.rows)) == 1
        yield Watch(_stuck, feature, also=[*measured, *np.flatnonzero(is_constant)])
        yield Watch(_largest_rises, feature, also=measured)
        if scene.past is None or feature.is_discrete:
            continue
        has_draws = np.median(feature.present) > _LEAST_DRAWS * feature.rows_per_draw
        for levels in _suspects(feature) if has_draws else ():
            family = feature.family_of(feature.counts_of(levels), _LEAST_RISE, direction=1)
            yield Watch(partial(_pile, levels), feature, family)


def _suspects(feature: Feature) -> Iterator[Places]:
    """The values that stand out most in some period, in groups that excuse each other.

    A season piles rows up on a floor or a cap. That must not excuse a pile anywhere else. Zero is
    the commonest default, so it too is held against its own past alone.
    """
    periods, levels, rows = feature.cells
    usual = feature.totals[levels] / feature.totals.sum()
    rises = np.sqrt(rows / feature.present[periods]) - np.sqrt(usual)
    large = np.flatnonzero(rows >= _LEAST_ROWS)
    large = large[np.argsort(-rises[large], kind="stable")]
    _, firsts = np.unique(periods[large], return_index=True)
    chosen = np.unique(levels[large[firsts]])

    is_zero = feature.column.kind.original(feature.levels[0][chosen]) == 0
    recurs = np.count_nonzero(feature.counts_of(chosen), axis=0) > len(feature.present) / 4
    is_floor = _is_end(feature.totals)[chosen] & recurs & ~is_zero
    groups = is_zero, is_floor, ~is_zero & ~is_floor
    return (chosen[group] for group in groups if group.any())


def _pile(levels: Places, look: Look) -> Iterator[Sign]:
    column, value = look.column, look.feature.levels[0][levels[look.place]]
    place = np.searchsorted(column.distinct, value)
    (before, now) = shares_of(column)
    # Where most periods have some other value piled as high, the pile has only moved on.
    assert look.watch.family is not None
    others = np.delete(as_share(look.watch.family.values), look.place, axis=1)
    usual = np.nanmedian(others[look.scene.before[look.period] > 0].max(axis=1, initial=0))
    is_large = (look.values == value).sum() >= _LEAST_ROWS and now[place] > 2 * usual
    if is_large and not _is_smooth(column, int(place)):
        code = "end_pile" if _is_end(before)[place] else "pile"
        taken = (now[place] - before[place]) / max(1 - before[place], 0.5)
        yield _sign(look, code, int(place), taken, "a default value?", is_fault=True)


def _largest_rises(look: Look) -> Iterator[Sign]:
    """For a user's limit: the share of the other rows that one value took, beyond chance."""
    before, now = shares_of(look.column)
    is_end = _is_end(before) & (not look.feature.is_discrete)
    for code, among in (("pile", ~is_end), ("end_pile", is_end)):
        rises = np.where(among, now - before, 0)
        place = int(rises.argmax())
        chance = 2 * np.sqrt(now[place] * (1 - now[place]) / look.column.incoming_counts.sum())
        if rises[place] > chance:
            taken = (rises[place] - chance) / max(1 - before[place], 0.5)
            yield _sign(look, code, place, taken, "a default value?", is_fault=False)


def _stuck(look: Look) -> Iterator[Sign]:
    """Its size is how many times fewer rows differ from the commonest value than should."""
    scene, feature, counts = look.scene, look.feature, look.column.incoming_counts
    before, now = shares_of(look.column)
    top, rows = int(counts.argmax()), counts.sum()
    factor = (rows * (1 - before[top]) + 1) / (rows - counts[top] + 1)
    should_differ = factor / scene.rows_per_cluster
    if scene.past is not None:  # No more than in a past period with few.
        periods, _, cell_rows = feature.cells
        most = np.zeros(len(scene.rows))
        np.maximum.at(most, periods, cell_rows)
        differing = (1 - most / feature.present)[look.baseline & (feature.present > 0)]
        lean = np.quantile(differing, 0.125, method="lower") if len(differing) else 0
        should_differ = min(should_differ, rows * lean / feature.rows_per_draw)
    is_fault = now[top] == 1 > before.max() and should_differ > _SHOULD_DIFFER + np.log(scene.tests)
    if factor > 1 and before.any():
        yield _sign(look, "constancy", top, factor, "stuck?", is_fault=bool(is_fault))


def _is_smooth(column: Column, place: int) -> bool:
    """A shift lifts a value's neighbours with it. A default takes from them as from all others."""
    before, now = shares_of(column)
    below = np.append(0, before.cumsum())
    low = max(np.searchsorted(below, below[place] - _NEIGHBOURS, side="right") - 1, 0)
    high = np.searchsorted(below, below[place + 1] + _NEIGHBOURS)
    sides = slice(low, place), slice(place + 1, high)
    # How many times their usual rows each has: the value, its neighbours, and all the others.
    own = now[place] / max(before[place], 1e-9)
    near = max(now[side].sum() / max(before[side].sum(), _NEIGHBOURS / 5) for side in sides)
    rest = 1 - now[low:high].sum() + _NEIGHBOURS * near
    rest /= 1 - before[low:high].sum() + _NEIGHBOURS
    # On a smooth curve the neighbours' ratio lies well on the way from the others' to its own.
    return bool(near**2 > own * rest and own < _SPIKE * near)


def _is_end(counts: Floats) -> Mask:
    below = counts.cumsum() / max(counts.sum(), 1e-9)
    return (np.append(0, below[:-1]) < _END) | (below > 1 - _END)


def _sign(look: Look, code: str, place: int, size: float, guess: str, *, is_fault: bool) -> Sign:
    feature, value = look.feature, look.column.distinct[place]
    (before, now) = shares_of(look.column)
    shown = feature.show(value)
    where = all_where(look, look.values == value) if is_fault else ""
    words = (
        f"it is {quoted(shown)} in {percent(now[place])} of rows{where}, against "
        f"{percent(before[place])} of the reference's: {guess}"
    )
    if now[place] == 1:
        words = f"it is stuck on {quoted(shown)} in every row, though it varied in the reference"
    if not is_fault:
        return Sign(look.mark(code, size, words, is_fault=False, rows=feature.where("in", value)))
    shares = feature.rows_where(feature.levels[0] == value) / feature.present
    mark = look.mark(
        code,
        size,
        words,
        is_fault=True,
        is_harmless=code != "constancy" and size < _SPELL and shown != "0",
        rows=feature.where("in", value),
        values=(shown,),
        evidence=look.history(f"rows that hold {quoted(shown)}", shares),
    )
    if code == "constancy" and look.scene.past is not None:
        return Sign(mark)  # Only one reference leaves it open whether the batch is a subgroup.
    return Sign(mark, feature.holding(value), between=(feature,))
