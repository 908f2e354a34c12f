"""Numbers that lie far outside the reference's, and one such value that stands for "unknown"."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.feature import MANY_VALUES, Feature, Role, shares_of
from shiftguard._checks.learner import Family, Floats, Mask, of_shares
from shiftguard._checks.scene import Scene, once
from shiftguard._checks.slices import slice_holding
from shiftguard._checks.watch import Look, Sign, Watch, if_it_stands_out
from shiftguard._core.phrases import percent, quoted
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Column

#: The least move of a tail, as the inverse sinh of the column's usual ranges: about one range.
_LEAST_MOVE = 0.8
#: Values within this share of the reference's range beyond it are only a new record.
_NEAR = 0.3
#: A calendar field wraps round, as from week 52 to week 1, and a sparse column comes in bursts.
#: Only a wild value lies this many ranges out.
WILD_RANGES = 20
#: Values that programs write for "unknown": -1, 0, 99, -999, 9999.9 and the like.
_NINES = [10**digits - last for digits in range(2, 8) for last in (1, 0.1, 0.01)]
_USUAL = np.array([-1, 0, -9, *_NINES, *np.negative(_NINES)], dtype=np.float32)
#: A sentinel is a fault above this share of the rows. Any other value needs the second.
_LEAST_SENTINEL, _LEAST_OF_OTHERS = 0.01, 0.04
#: The rest of a column begins past this share of its rows, which may be strays.
_STRAYS = 0.002

_ROLES: tuple[Role, ...] = ("feature", "target", "output", "slow", "calendar")


def sentinels(scene: Scene) -> Iterator[Watch]:
    for feature in scene.numbers(*_ROLES):
        for value in lone_values(scene, feature):
            rows = feature.rows_where(feature.levels[0] == value)
            # A code for "unknown" that most periods hold comes and goes as nulls do.
            is_routine = np.median((rows / scene.rows)[:-1]) > 2 * _LEAST_SENTINEL
            if is_routine and feature.column.kind.original(value) == 0:
                continue  # Then it is a floor, and `piles.py` watches it.
            least = np.arcsin(np.sqrt(_LEAST_SENTINEL)) * (2 if is_routine else 1)
            family = of_shares(
                rows, scene.rows, least, direction=1, since=feature.since, is_certain=True
            )
            also = [scene.batch, *np.flatnonzero(rows > _LEAST_SENTINEL * scene.rows)]
            yield Watch(partial(_sentinel, value), feature, family, also)


@once
def lone_values(scene: Scene, feature: Feature) -> list[float]:
    """The values that fill several rows, and stand well apart from all the others."""
    column = feature.column
    distinct = column.kind.original(column.distinct)
    counts = column.counts
    is_usual = np.isin(distinct.astype(np.float32), _USUAL)
    is_suspect = is_usual.copy()
    is_suspect[[0, -1, (column.incoming_counts * (column.reference_counts == 0)).argmax()]] = True
    rest = counts * np.isfinite(distinct) * ~(is_usual & (np.abs(distinct) > 90))
    found = []
    for place in np.flatnonzero(is_suspect & (counts > 1) & np.isfinite(distinct)):
        others = np.flatnonzero(rest * (np.arange(len(rest)) != place))
        if len(others) == 0:
            continue
        below = rest[others].cumsum()
        strays = min(counts[place] / 4, _STRAYS * below[-1])
        if not _stands_alone(distinct[place], distinct[others], below, strays, is_usual[place]):
            continue
        value = column.distinct[place]
        rows = feature.rows_where(feature.levels[0] == value)
        is_common = rows > np.maximum(_LEAST_OF_OTHERS * scene.rows, 2 * feature.rows_per_draw)
        if is_usual[place] or is_common.any():
            found.append(value)
    return found


def _stands_alone(
    value: float, others: Floats, below: Floats, strays: float, is_usual: bool
) -> bool:
    """`others` are the column's other values, and `below` its rows up to each of them."""
    inner = others[
        np.searchsorted(below, strays, "right") : np.searchsorted(below, below[-1] - strays) + 1
    ]
    gap = max(inner[0] - value, value - inner[-1])
    if gap <= 0:
        return False
    # -1 is a sentinel among counts and prices, but not among falling temperatures.
    if is_usual and value < 0 <= others[0]:
        return True
    if len(others) < MANY_VALUES:
        return bool(is_usual and abs(value) > 90 and gap > np.ptp(others))
    if value == 0:  # A quantity that can be zero comes near it too.
        return bool(others[0] > np.ptp(others[: MANY_VALUES // 3]) or gap > np.ptp(inner) / 4)
    low, lower, upper, high = others[
        np.searchsorted(below, below[-1] * np.array([0.01, 0.25, 0.75, 0.99]))
    ]
    return bool(
        gap > (upper - lower or high - low) if is_usual else lower < upper and gap > high - low
    )


def _sentinel(value: float, look: Look) -> Iterator[Sign]:
    feature, column = look.feature, look.column
    rows = (look.values == value).sum()
    present = column.incoming_counts.sum()
    is_new = not column.reference_counts[column.distinct == value].any()
    # A small reference may lack a rare but real value, such as a cap of 99999.
    surprise = rows * np.log1p(column.reference_counts.sum() / present)
    if rows < 2 or not (look.is_unusual or (is_new and surprise >= 2 + np.log(look.scene.tests))):
        return
    share = rows / present
    shown = feature.show(value)
    if share == 1 and shown == "0":
        return  # "Stuck" says that better.
    words = (
        f"{percent(share)} of its rows hold {quoted(shown)}, far from its other values: a sentinel "
        "for unknown?"
    )
    shares = feature.rows_where(feature.levels[0] == value) / look.scene.rows
    mark = look.mark(
        "sentinel",
        share,
        words,
        is_fault=bool(share > _LEAST_SENTINEL),
        is_certain=True,
        rows=feature.where("in", value),
        values=(shown,),
        evidence=look.history(f"rows that hold {quoted(shown)}", shares),
    )
    # A code that the past holds too may have come with a kind of row that has grown.
    yield Sign(mark, None if is_new else feature.holding(value))


def tails(scene: Scene) -> Iterator[Watch]:
    for feature in scene.numbers(*_ROLES):
        family = _tail_family(scene, feature) if scene.past else None
        yield Watch(far, feature, family, if_it_stands_out(scene, feature))


def _tail_family(scene: Scene, feature: Feature) -> Family:
    """How far each period's tails lie from its column's usual middle, in its usual ranges."""
    is_measured = ~np.isin(feature.levels[0], lone_values(scene, feature))
    quantiles = feature.quantiles([0.02, 0.5, 0.98], is_measured)
    ends = _tails(feature, is_measured)
    distances = np.zeros_like(ends)
    # Before a lasting change, a column may have had another unit.
    for era in filter(len, np.split(np.arange(len(ends)), [feature.since])):
        known = quantiles[era][np.isfinite(quantiles[era]).all(axis=1)]
        low, middle, high = np.median(known, axis=0) if len(known) else (0, 0, 0)
        seasons = np.ptp(np.quantile(known[:, 1], [0.25, 0.75])) if len(known) else 0
        width = max(high - low, seasons) or max(abs(middle), 1)
        if feature.role in ("slow", "calendar"):
            width = WILD_RANGES * max(width, 1)
        distances[era] = np.arcsinh(np.clip((ends[era] - middle) / width, -1e12, 1e12))
    chance = 1 / np.maximum(feature.present[:, None], 1)
    return Family(distances, chance, _LEAST_MOVE, np.array([-1, 1]), feature.since, may_drift=True)


def _tails(feature: Feature, among: Mask | None = None) -> Floats:
    """Periods by two: the values that 1% of the rows, and at least three, lie below and above."""
    tail = np.clip(2.5 / np.maximum(feature.present, 1), 0.01, 0.5)
    return feature.quantiles(np.stack([tail, 1 - tail], axis=1), among)


def far(look: Look) -> Iterator[Sign]:
    """Its size is how far the outermost 1% of rows lie beyond the reference, in its ranges."""
    feature, column = look.feature, look.column
    seen = np.flatnonzero(column.reference_counts * np.isfinite(column.distinct))
    if not (len(seen) and column.incoming_counts.any()):
        return
    edges = column.distinct[seen[[0, -1]]]
    reached = _outermost(column)
    (low, high), ends = column.kind.original(edges), column.kind.original(reached)
    beyond = np.nan_to_num([low - ends[0], ends[1] - high] / np.abs(high - low or high or 1))
    side = look.place if look.is_unusual else int(beyond.argmax())
    if beyond[side] <= 0:
        return
    is_fault = look.is_unusual and beyond[side] > WILD_RANGES * feature.is_sparse
    outside = look.values > edges[1] if side else look.values < edges[0]
    where = slice_holding(look, outside) if is_fault else None
    end = ("smallest", "largest")[side]
    words = (
        f"its values reach {quoted(feature.show(reached[side]))}{where.words if where else ''}, "
        f"where the {end} sound one before was {quoted(feature.show(edges[side]))}"
    )
    rows = feature.where(">" if side else "<", edges[side])
    if where is not None and len(np.unique(look.values[outside])) > 1:
        rows = where.feature.where("in", where.value)  # Its other values are as wrong.
    evidence = look.history(f"its {end} values", _tails(feature)[:, side], are_shares=False)
    is_burst = feature.is_sparse and beyond[side] < WILD_RANGES**2
    has_same_sign = ends[side] * (low, high)[side] > 0
    is_harmless = is_burst or (beyond[side] < _NEAR and has_same_sign)
    more = {"is_fault": is_fault, "is_harmless": is_harmless, "rows": rows, "evidence": evidence}
    yield Sign(look.mark("far", beyond[side], words, **more))


def _outermost(column: Column) -> Values:
    below = shares_of(column)[1].cumsum()
    rows = column.incoming_counts.sum()
    tail = min(max(0.01, 2.5 / rows), 0.5)
    return column.distinct[np.searchsorted(below, [tail, 1 - tail])]
