"""Say in a few words how a column changed.

This only describes: the tests have said whether the column changed, and the checks whether that is
a fault. Several accounts of the change compete, and the two that cover the most rows are told.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._core.arrays import Floats, Mask
from shiftguard._core.phrases import listed, number, numbers, percent, quoted
from shiftguard._core.results.features import ColumnChange
from shiftguard._shift.classifier.design import Design
from shiftguard._table.kinds.column import Column

#: The share of rows that a change accounts for, its kind, and its words.
Account = tuple[float, str, str]

_UNCHANGED = "no clear change"
#: The size of an account that no other can outrank.
_CERTAIN = 2.0


class _Shares:
    """A column's values, nulls apart, as shares of each side."""

    def __init__(self, column: Column) -> None:
        self.column, self.values = column, column.kind.original(column.distinct)
        self.reference = column.reference_counts / max(column.reference_counts.sum(), 1)
        self.incoming = column.incoming_counts / max(column.incoming_counts.sum(), 1)
        self.change = self.incoming - self.reference
        #: Between the distribution functions. Positive where the incoming values are the larger.
        self.gap = -self.change.cumsum()

    def shown(self, first: float, second: float) -> tuple[str, str]:
        kind = self.column.kind
        return numbers(first, second) if kind.is_number else (kind.show(first), kind.show(second))

    def median(self, shares: Floats) -> float:
        return self.values[np.searchsorted(shares.cumsum(), 0.5)]


@dataclass(frozen=True)
class Explanation:
    """One mistake that accounts for all that happened to a column, as the checks found it."""

    kind: str
    words: str
    #: No season could have looked like it.
    is_exact: bool


def describe_column(
    design: Design,
    feature: int,
    *,
    share: float,
    p_value: float,
    nulls_p_value: float,
    residual: float,
    swapped: float,
    partner: int | None,
    explanation: Explanation | None,
) -> ColumnChange:
    table = design.table
    column = table.columns[feature]
    sides = _Shares(column)
    incoming_nulls = 1 - int(column.incoming_counts.sum()) / table.incoming_rows
    reference_nulls = 1 - int(column.reference_counts.sum()) / table.reference_rows
    on_both_sides = max(reference_nulls, incoming_nulls) < 1
    if not on_both_sides:
        distance = 1.0
    elif column.is_category:
        distance = np.abs(sides.change).sum() / 2
    else:
        distance = np.abs(sides.gap).max()

    other = None if partner is None else table.columns[partner].name
    other = None if other == column.name or explanation else other
    accounts: list[Account] = (
        [(_CERTAIN, explanation.kind, explanation.words)] if explanation else []
    )
    if share > 0 or p_value < 0.001:
        if nulls_p_value < 0.01 or not on_both_sides:
            words = f"nulls {percent(reference_nulls)} to {percent(incoming_nulls)}"
            # Nulls have no sampling noise to speak of, unlike the distances they compete with.
            accounts.append((2 * abs(incoming_nulls - reference_nulls), "nulls", words))
        if other is not None:
            accounts.append((_CERTAIN, "relation", f"its relation with {quoted(other)} changed"))
        elif not explanation and on_both_sides and len(column.distinct) > 1:
            noise = 1.3 * np.sqrt(1 / table.reference_rows + 1 / table.incoming_rows)
            found = _accounts(sides, float(distance), noise, is_explained=bool(accounts))
            present = 1 - max(reference_nulls, incoming_nulls)
            accounts += [(size * present, kind, words) for size, kind, words in found]
    accounts.sort(key=lambda account: -account[0])
    accounts = [account for account in accounts if account[0] >= accounts[0][0] / 4]
    return ColumnChange(
        name=column.name,
        share=share,
        kind=accounts[0][1] if accounts else "none",
        description="; ".join(words for *_, words in accounts[:2]) or _UNCHANGED,
        p_value=p_value,
        distance=float(min(distance, 1)),
        outside=float(column.incoming_counts @ ~_is_covered(column) / table.incoming_rows),
        reference_nulls=float(reference_nulls),
        incoming_nulls=float(incoming_nulls),
        nulls_p_value=nulls_p_value,
        partner=other,
        unseen=_unseen_share(column),
        residual=residual,
        swapped=swapped,
        is_likely_fault=explanation is not None,
        is_exact_conversion=explanation is not None and explanation.is_exact,
    )


def _is_covered(column: Column) -> Mask:
    """For each value: whether it is one of the reference's labels, or lies within its range."""
    is_seen = column.reference_counts > 0
    if column.is_category:
        return is_seen
    return np.maximum.accumulate(is_seen) & np.maximum.accumulate(is_seen[::-1])[::-1]


def _unseen_share(column: Column) -> float:
    """Share of incoming values that the reference lacks. Zero, alike in any unit, sits out."""
    counts = column.incoming_counts * ((column.distinct != 0) | column.is_category)
    return float(counts @ (column.reference_counts == 0) / max(counts.sum(), 1))


def _accounts(
    sides: _Shares, distance: float, noise: float, *, is_explained: bool
) -> list[Account]:
    """What stands clear of noise, or else the likeliest account if nothing explains the change."""
    column = sides.column
    if not column.kind.is_plain:
        noun = column.kind.noun
        is_news = distance > noise or not is_explained
        return [(distance, noun, f"its {noun} changed")] if is_news else []
    accounts = _single_values(sides)
    if column.is_category or len(column.distinct) <= 2:
        return accounts or ([] if is_explained else [_value_share(sides, sides.change.argmax())])
    explained = sum(size for size, *_ in accounts)
    tail = _tail(sides)
    in_range = sides.incoming * _is_covered(column)
    rest = distance
    if tail and in_range.any():
        accounts.append(tail)
        # The distance that is left once the tail's rows are taken away.
        rest = np.abs((in_range / in_range.sum() - sides.reference).cumsum()).max()
    if rest - explained > noise or not (accounts or is_explained):
        accounts.append(_bulk(sides, distance))
    return accounts


def _single_values(sides: _Shares) -> list[Account]:
    """Values whose own share changed: new, gone, stuck or infinite."""
    column = sides.column
    n, m = column.reference_counts.sum(), column.incoming_counts.sum()
    z = sides.change / np.sqrt(column.counts / (n + m) * (1 / n + 1 / m))
    is_clear = np.abs(z) > np.sqrt(2 * np.log(len(z)) + 6)
    if column.is_category:
        new = np.flatnonzero(column.reference_counts == 0)
        new_share = sides.incoming[new].sum()
        # A fresh row has a new label as often as a reference row has a unique one (Good-Turing).
        new_by_chance = m * (column.reference_counts == 1).sum() / n
        if is_clear[new].any() or new_share * m > 10 + 3 * new_by_chance:
            new = new[np.argsort(-sides.incoming[new], kind="stable")]
            names = listed(map(column.kind.show, column.distinct[new]), most=3)
            words = f"new value{'s' * (len(new) > 1)} {names} in {percent(new_share)} of rows"
            return [(new_share, "new_value", words)]
    elif len(z) > 2:
        # In a column of few values every share moves with the bulk; only a jump is news.
        is_clear &= np.abs(sides.change) > 0.6 * np.abs(sides.gap).max()
        is_clear |= np.isinf(column.distinct) & (np.abs(z) > 3)
    clear = np.flatnonzero(is_clear)
    clear = clear[np.lexsort((-z[clear], -np.abs(sides.change[clear]).round(9)))]
    # Of two labels, the second only mirrors the first.
    most = 2 if column.is_category and len(z) > 2 else 1
    return [_value_share(sides, at) for at in clear[:most]]


def _value_share(sides: _Shares, at: np.intp) -> Account:
    value = sides.column.distinct[at]
    move = f"{percent(sides.reference[at])} to {percent(sides.incoming[at])}"
    if np.isinf(value):
        return abs(sides.change[at]), "infinities", f"infinities {move}"
    words = f"{quoted(sides.column.kind.show(value))} from {move} of rows"
    return abs(sides.change[at]), "value_share", words


def _tail(sides: _Shares) -> Account | None:
    column = sides.column
    seen = np.flatnonzero(column.reference_counts)
    finite = sides.incoming * np.isfinite(column.distinct)
    below = finite[: seen[0]].sum()
    above = finite[seen[-1] + 1 :].sum()
    share = max(below, above)
    if share * min(column.reference_counts.sum(), column.incoming_counts.sum()) < 10 or share > 0.3:
        return None
    side = "above the reference's greatest" if above > below else "below the reference's least"
    value = sides.values[seen[-1 if above > below else 0]]
    shown = number(value, 4) if column.kind.is_number else column.kind.show(value)
    words = f"{percent(share)} of rows {side} value, {shown}"
    return share, "shape", words


def _bulk(sides: _Shares, distance: float) -> Account:
    """A move, a change of spread, or else the stretch of values that gained or lost most."""
    up = max(sides.gap.max(), 0)
    down = max(-sides.gap.min(), 0)
    before, after = sides.median(sides.reference), sides.median(sides.incoming)
    middle = np.searchsorted(sides.values, before)
    if min(up, down) < 0.4 * distance:
        if before != after and abs(sides.gap[middle]) > 0.4 * distance:
            return distance, "location", "median {} to {}".format(*sides.shown(before, after))
        if sides.column.kind.is_number and np.isfinite(sides.values).all():
            means = numbers(*np.dot([sides.reference, sides.incoming], sides.values))
            return distance, "location", "mean {} to {}".format(*means)
    gap = np.append(0, sides.gap)
    start, stop = sorted((int(gap.argmax()), int(gap.argmin())))
    stop = max(stop, start + 1)
    shares = sides.reference[start:stop].sum(), sides.incoming[start:stop].sum()
    low, high = sides.shown(*sides.values[[start, stop - 1]])
    words = f"rows between {low} and {high} from {percent(shares[0])} to {percent(shares[1])}"
    return distance, "spread" if start <= middle < stop and min(shares) > 0.2 else "shape", words
