"""Shifts of known truth, planted in real tables.

`plant(kind, table, repeat)` draws two disjoint sets of rows and plants one shift in columns chosen
at random. Rows are drawn without replacement unless the table is too small for the shift.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.stats import norm
from scipy.stats.contingency import association

from benchmarks.scope import SCOPE
from benchmarks.tables import features

MILD = ("rank_tilt", "shuffled", "stuck", "nulls")
RATIOS = ("tilt", "tilt_of_three", "category_tilt", "bump", "interaction")
HOLES = ("tail", "gap", "box", "new_category")
COVERED = ("none", "tilt", "interaction", "thin")
HOLE_SHARE = (0.05, 0.12)
UNIT_FACTORS = (0.001, 0.3048, 1.609, 2.2, 100)


@dataclass(frozen=True, eq=False)
class Case:
    table: str
    kind: str
    reference: pd.DataFrame
    incoming: pd.DataFrame
    #: Where the shift was planted.
    columns: tuple[str, ...]
    #: The true p(x)/q(x) of each reference row, scaled to mean 1; meaningless for faults.
    weights: np.ndarray
    #: Whether each incoming row lies in the reference's hole.
    unsupported: np.ndarray
    #: The hole's share of the distribution that the incoming rows are drawn from.
    hole_share: float


@dataclass(frozen=True, eq=False)
class _Plan:
    """Each side's relative chance of taking each row of the table, and a fault to apply after."""

    columns: tuple[str, ...] = ()
    reference: np.ndarray | float = 1.0
    incoming: np.ndarray | float = 1.0
    fault: Callable[[pd.Series], pd.Series] | None = None


def generator(*names: object) -> Generator:
    """Random numbers that depend only on the names and on the run's seed."""
    return np.random.default_rng([SCOPE.seed, zlib.crc32(repr(names).encode())])


def cases(
    kinds: tuple[str, ...], tables: tuple[str, ...], repeats: int, rows: int
) -> Iterator[Case]:
    """Every kind in every table that has the columns for it."""
    for table in tables:
        for kind in kinds:
            if kind not in ("category_tilt", "new_category") or _removable_categories(table):
                yield from (plant(kind, table, repeat, rows) for repeat in range(repeats))


def plant(
    kind: str, table: str, repeat: int, rows: int = 2000, incoming_rows: int | None = None
) -> Case:
    rng = generator(kind, table, repeat, rows, incoming_rows)
    frame = features(table)
    plan = _PLANS[kind](table, rng)
    q, p = (np.broadcast_to(chance, len(frame)) for chance in (plan.reference, plan.incoming))
    order = rng.permutation(len(frame))
    kept = np.flatnonzero(rng.random(len(order)) * q.max() < q[order])[:rows]
    if len(kept) < rows or kept[-1] + 1 == len(order):
        raise ValueError(f"{table} is too small for {kind} with {rows} reference rows")
    first = order[kept]
    second = _draw(order[kept[-1] + 1 :], p, incoming_rows or rows, rng)
    reference, incoming = (frame.iloc[side].reset_index(drop=True) for side in (first, second))
    if plan.fault is not None:
        incoming[plan.columns[0]] = plan.fault(incoming[plan.columns[0]])
    ratio, hole = p[first] / q[first], q == 0
    truth = (ratio / ratio.mean(), hole[second], np.average(hole, weights=p))
    return Case(table, kind, reference, incoming, plan.columns, *truth)


def widened(case: Case, columns: int, rng: Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both sides, with unshifted columns added from other rows of the table until they fit."""
    frame, rows = features(case.table), len(case.reference)
    both = [pd.concat([case.reference, case.incoming], ignore_index=True)]
    for copy in range(2, math.ceil(columns / frame.shape[1]) + 1):
        others = frame.sample(len(both[0]), random_state=rng, ignore_index=True)
        both.append(others.add_suffix(f"_{copy}"))
    wide = pd.concat(both, axis=1).iloc[:, :columns]
    return wide.iloc[:rows], wide.iloc[rows:]


def _draw(pool: np.ndarray, chance: np.ndarray, rows: int, rng: Generator) -> np.ndarray:
    # Rejection keeps the ratio exact; weighted draws without replacement would flatten it.
    kept = pool[rng.random(len(pool)) * chance.max() < chance[pool]]
    if len(kept) >= rows:
        return kept[:rows]
    return rng.choice(pool, rows, p=chance[pool] / chance[pool].sum())


@cache
def graded_columns(table: str) -> list[str]:
    """Numeric columns with at least 15 values, none of which fills half the rows."""
    numbers = features(table).select_dtypes("number")
    shares = {name: numbers[name].value_counts(normalize=True) for name in numbers}
    return [name for name, share in shares.items() if len(share) >= 15 and share.iloc[0] < 0.5]


@cache
def _rank(table: str, column: str) -> np.ndarray:
    """From 0 to 1; ties share a rank, so that it is a function of the value."""
    return features(table)[column].rank(pct=True).fillna(0.5).to_numpy()


@cache
def _score(table: str, column: str) -> np.ndarray:
    return np.clip(norm.ppf(_rank(table, column)), -2, 2)


@cache
def _correlations(table: str) -> pd.DataFrame:
    return features(table).select_dtypes("number").corr("spearman").abs()


@cache
def _related_pairs(table: str) -> list[tuple[str, str]]:
    """The three most correlated pairs past 0.5, or else the three most associated categories."""
    correlations = _correlations(table)
    strength = {(a, b): correlations.loc[a, b] for a, b in combinations(correlations, 2)}
    strength = {pair: value for pair, value in strength.items() if value >= 0.5}
    if not strength:
        frame = features(table).sample(5000, random_state=0)
        few = [name for name in frame if 2 <= frame[name].value_counts().gt(50).sum() <= 16]
        strength = {
            (a, b): association(pd.crosstab(frame[a], frame[b]).to_numpy())
            for a, b in combinations([name for name in few if frame[name].nunique() <= 16], 2)
        }
    return sorted(strength, key=strength.__getitem__, reverse=True)[:3]


@cache
def _removable_categories(table: str) -> list[tuple[str, str]]:
    text = features(table).select_dtypes(exclude="number")
    return [
        (name, value)
        for name in text
        for value, share in (text[name].value_counts() / len(text)).items()
        if 0.03 <= share <= 0.25
    ]


def _pick(options: list, rng: Generator):
    return options[rng.integers(len(options))]


def _graded(table: str, rng: Generator, count: int = 1) -> tuple[str, ...]:
    return tuple(rng.choice(graded_columns(table), count, replace=False).tolist())


def _loose_pair(table: str, rng: Generator) -> tuple[str, str]:
    """Two columns loosely enough related that a shift in both is not a shift in one."""
    pairs = combinations(graded_columns(table), 2)
    return _pick([(a, b) for a, b in pairs if _correlations(table).loc[a, b] < 0.5], rng)


def _some_rows(column: pd.Series, share: float, rng: Generator) -> np.ndarray:
    return rng.permutation(len(column)) < round(share * len(column))


def _rank_tilt(table: str, rng: Generator) -> _Plan:
    columns = _graded(table, rng)
    return _Plan(columns, incoming=0.38 + 0.24 * _rank(table, columns[0]))


def _shuffled(table: str, rng: Generator) -> _Plan:
    def shuffle(column: pd.Series) -> pd.Series:
        order, chosen = np.arange(len(column)), _some_rows(column, 0.2, rng)
        order[chosen] = rng.permutation(order[chosen])
        return column.iloc[order].set_axis(column.index)

    return _Plan(tuple(rng.permutation(_pick(_related_pairs(table), rng)).tolist()), fault=shuffle)


def _stuck(table: str, rng: Generator) -> _Plan:
    columns = _graded(table, rng)
    value = features(table)[columns[0]].quantile(rng.uniform(0.25, 0.75), "nearest")
    return _Plan(columns, fault=lambda column: column.mask(_some_rows(column, 0.05, rng), value))


def _nulls(table: str, rng: Generator) -> _Plan:
    nulls = features(table).head(20_000).isna().mean()
    name = _pick(list(nulls.index[nulls < 0.1]), rng)
    return _Plan((name,), fault=lambda column: column.mask(_some_rows(column, 0.03, rng)))


def _other_units(table: str, rng: Generator) -> _Plan:
    factor = rng.choice(UNIT_FACTORS)
    return _Plan(_graded(table, rng), fault=lambda column: column * factor)


def _offset(table: str, rng: Generator) -> _Plan:
    return _Plan(_graded(table, rng), fault=lambda column: column + column.std() / 4)


def _tilt(table: str, rng: Generator, count: int = 1) -> _Plan:
    columns = _graded(table, rng, count)
    direction = sum(rng.choice([-1, 1]) * _score(table, name) for name in columns)
    return _Plan(columns, incoming=np.exp(0.6 * np.clip(direction / np.std(direction), -2, 2)))


def _category_tilt(table: str, rng: Generator) -> _Plan:
    name = _pick(sorted({name for name, _ in _removable_categories(table)}), rng)
    codes, values = pd.factorize(features(table)[name], use_na_sentinel=False)
    return _Plan((name,), incoming=np.exp(rng.uniform(-1, 1, len(values)))[codes])


def _bump(table: str, rng: Generator) -> _Plan:
    columns = _graded(table, rng)
    distance = (_score(table, columns[0]) - rng.uniform(-0.8, 0.8)) / 0.35
    return _Plan(columns, incoming=1 + 3 * np.exp(-0.5 * distance**2))


def _interaction(table: str, rng: Generator) -> _Plan:
    a, b = _loose_pair(table, rng)
    product = np.clip(_score(table, a) * _score(table, b), -1.5, 1.5)
    return _Plan((a, b), incoming=np.exp(rng.choice([-0.8, 0.8]) * product))


def _band(table: str, name: str, start: float, width: float) -> np.ndarray:
    rank = _rank(table, name)
    return (rank > start) & (rank <= start + width) & features(table)[name].notna().to_numpy()


def _hole(propose: Callable[[], tuple[tuple[str, ...], np.ndarray]]) -> _Plan:
    """The first proposal of about the intended size; ties make some far larger or smaller."""
    while True:
        columns, inside = propose()
        if HOLE_SHARE[0] <= inside.mean() <= HOLE_SHARE[1]:
            return _Plan(columns, reference=1.0 - inside)


def _tail(table: str, rng: Generator) -> _Plan:
    def propose() -> tuple[tuple[str, ...], np.ndarray]:
        columns, width = _graded(table, rng), rng.uniform(*HOLE_SHARE)
        return columns, _band(table, columns[0], rng.choice([0, 1 - width]), width + 1e-9)

    return _hole(propose)


def _gap(table: str, rng: Generator) -> _Plan:
    def propose() -> tuple[tuple[str, ...], np.ndarray]:
        columns = _graded(table, rng)
        return columns, _band(table, columns[0], rng.uniform(0.15, 0.73), rng.uniform(*HOLE_SHARE))

    return _hole(propose)


def _box(table: str, rng: Generator) -> _Plan:
    def propose() -> tuple[tuple[str, ...], np.ndarray]:
        pair, widths = _loose_pair(table, rng), rng.uniform(0.2, 0.4, 2)
        a, b = (
            _band(table, name, rng.uniform(0, 1 - width), width)
            for name, width in zip(pair, widths, strict=True)
        )
        # Neither column alone may show the hole.
        return pair, a & b & ((a & b).sum() < 0.6 * min(a.sum(), b.sum()))

    return _hole(propose)


def _new_category(table: str, rng: Generator) -> _Plan:
    name, value = _pick(_removable_categories(table), rng)
    return _Plan((name,), reference=1.0 - features(table)[name].isin([value]).to_numpy())


def _thin(table: str, rng: Generator) -> _Plan:
    """A tail that the reference holds at a twelfth of its rate: a ratio of 11, yet covered."""
    tail = _tail(table, rng)
    return replace(tail, reference=np.maximum(tail.reference, 1 / 12))


_PLANS: dict[str, Callable[[str, Generator], _Plan]] = {
    "none": lambda table, rng: _Plan(),
    "rank_tilt": _rank_tilt,
    "shuffled": _shuffled,
    "stuck": _stuck,
    "nulls": _nulls,
    "other_units": _other_units,
    "offset": _offset,
    "tilt": _tilt,
    "tilt_of_three": lambda table, rng: _tilt(table, rng, 3),
    "category_tilt": _category_tilt,
    "bump": _bump,
    "interaction": _interaction,
    "tail": _tail,
    "gap": _gap,
    "box": _box,
    "new_category": _new_category,
    "thin": _thin,
}
