"""Everyday incidents that no check was written for, and real shifts that are no fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.faults import LABEL_FAULTS, Broken, Fault, choose, in_rows
from benchmarks.stream_tables import Stream
from shiftguard._monitoring.rehearsal import faults as everyday

#: A slice is the rows of one category: about this share of the batch, and at least this many.
_SLICE_SHARE, _SLICE_ROWS = 0.15, 25
#: A shift draws this share of the batch, without replacement.
KEPT = 0.4


class NotApplicableError(Exception):
    """The stream has no column that this incident could strike."""


@dataclass(frozen=True)
class Planting:
    stream: Stream
    reference: pd.DataFrame
    batch: pd.DataFrame
    rng: Generator

    @cached_property
    def progress(self) -> pd.Series:
        """How far into the batch each row lies, from 0 to 1."""
        times = self.batch[self.stream.time]
        if (stop := times.max()) == times.min():
            raise NotApplicableError
        return (times - times.min()) / (stop - times.min())

    @cached_property
    def quantity(self) -> str:
        if not (names := choose(self.stream, self.batch, self.rng)):
            raise NotApplicableError
        return names[0]

    @cached_property
    def categories(self) -> list[str]:
        features = self.batch.drop(columns=self.stream.target)
        names = [name for name in features if pd.api.types.is_string_dtype(features[name].dropna())]
        if not (names := [name for name in names if 2 <= features[name].nunique() <= 120]):
            raise NotApplicableError
        return names

    @cached_property
    def slice(self) -> tuple[str, pd.Series]:
        """A column, and the rows of one of its values that every past period had."""
        periods, options = self.stream.periods[self.reference.index], []
        for name in self.categories:
            for value, rows in self.batch[name].value_counts().items():
                is_near = 0.5 < rows / len(self.batch) / _SLICE_SHARE < 2.4 and rows >= _SLICE_ROWS
                if is_near and (self.reference[name] == value).groupby(periods).any().all():
                    options.append((name, value))
        if not options:
            raise NotApplicableError
        name, value = options[self.rng.integers(len(options))]
        return name, (self.batch[name] == value).fillna(False)

    @cached_property
    def is_positive(self) -> pd.Series:
        """The rows of the rarest class."""
        labels = self.batch[self.stream.target]
        if self.stream.task != "classification" or labels.nunique() < 2:
            raise NotApplicableError
        return labels == labels.value_counts().index[-1]

    @cached_property
    def z(self) -> np.ndarray:
        values = self.batch[self.quantity]
        ranks = values.rank(pct=True).fillna(0.5).to_numpy()
        return (ranks - ranks.mean()) / ranks.std()

    def some(self, share: float) -> np.ndarray:
        return self.rng.random(len(self.batch)) < share

    def changed(self, name: str, values: object, *also: str, rows: object = None) -> Broken:
        marked = None if rows is None else np.asarray(rows)
        return Broken(self.batch.assign(**{name: values}), (name, *also), marked)

    def redrawn(self, weights: object) -> Broken:
        chances = np.asarray(weights, dtype=float) / np.sum(weights)
        if np.isnan(chances).any():  # The column is constant in this batch.
            raise NotApplicableError
        rows = self.rng.choice(len(chances), int(KEPT * len(chances)), replace=False, p=chances)
        return Broken(self.batch.iloc[np.sort(rows)], kept=KEPT)


def _planted(plant: Callable[[Planting], Broken]) -> Fault:
    def fault(*given: object) -> Broken | None:
        try:
            return plant(Planting(*given))
        except NotApplicableError:
            return None

    return fault


def _without_middle(p: Planting) -> Broken:
    kept = everyday.without_middle(p.batch, p.progress, 0.4)
    if len(kept) == len(p.batch):
        raise NotApplicableError
    return Broken(kept, (p.stream.time,))


def _repeated_slice(p: Planting) -> Broken:
    name, rows = p.slice
    return Broken(p.batch.iloc[np.repeat(np.arange(len(rows)), 1 + 3 * rows)], (name,))


def _larger_in_slice(p: Planting) -> Broken:
    (name, rows), values = p.slice, p.batch[p.quantity].astype(float)
    return p.changed(p.quantity, values.mask(rows, 7.5 * values), name, rows=rows)


def _hour_moved(p: Planting) -> Broken:
    if (name := next((n for n in ("hour", "hr") if n in p.batch), None)) is None:
        raise NotApplicableError
    return p.changed(name, (p.batch[name] + 6) % 24)


def _late_labels(p: Planting) -> Broken:
    labels = p.batch[p.stream.target]
    blank = labels.mode()[0] if p.stream.task == "classification" else 0
    return p.changed(p.stream.target, labels.mask(p.progress > 0.5, blank))


def _inverted(p: Planting) -> Broken:
    labels, is_continuous = p.batch[p.stream.target], p.stream.task == "regression"
    return p.changed(p.stream.target, everyday.inverted(labels, is_continuous=is_continuous))


def _in_slice(change: Callable[[pd.Series], object], *, has_rule: bool = True) -> Fault:
    def plant(p: Planting) -> Broken:
        (name, rows), values = p.slice, p.batch[p.quantity].astype(float)
        changed = values.mask(rows, change(values))
        return p.changed(p.quantity, changed, name, rows=rows if has_rule else None)

    return _planted(plant)


def _of_category(share: float, change: everyday.Change, *, has_rule: bool) -> Fault:
    def plant(p: Planting) -> Broken:
        values, rows = p.batch[name := p.slice[0]], p.some(share)
        changed = values.mask(rows & values.notna(), change(values, p.rng))
        return p.changed(name, changed, rows=rows & values.notna() if has_rule else None)

    return _planted(plant)


def _overwritten(p: Planting) -> Broken:
    if not (names := choose(p.stream, p.batch, p.rng, 2)):
        raise NotApplicableError
    return p.changed(names[0], p.batch[names[1]])


def _given_away(p: Planting) -> Broken:
    """The column keeps its values, but in the order of the labels."""
    order = p.batch[p.stream.target].rank(method="first").astype(int) - 1
    return p.changed(p.quantity, np.sort(p.batch[p.quantity])[order])


def _noisy(values: pd.Series, rng: Generator) -> pd.Series:
    return values + rng.normal(0, 2 * values.std(), len(values))


def _exchanged(p: Planting) -> Broken:
    values = p.batch[name := p.slice[0]]
    first, second = values.value_counts().index[:2]
    return p.changed(name, values.replace({first: second, second: first}))


def _frozen(p: Planting) -> Broken:
    return p.changed(p.quantity, p.batch[p.quantity].mask(p.progress > 2 / 3).ffill())


def _one_digit(values: pd.Series, _: Generator) -> pd.Series:
    return values.map(lambda value: float(f"{value:.1g}"))


def _cut_short(p: Planting) -> Broken:
    names = [name for name in p.categories if (p.batch[name].str.len() > 3).mean() > 0.3]
    if not names:
        raise NotApplicableError
    name = names[p.rng.integers(len(names))]
    return p.changed(name, p.batch[name].str[:3])


def _merged(p: Planting) -> Broken:
    name, rows = p.slice
    return p.changed(name, p.batch[name].mask(rows, p.batch[name][~rows].mode()[0]))


def _new_relation(p: Planting) -> Broken:
    """The labels keep their shares, and follow one column half as much as their old selves."""
    labels = p.batch[p.stream.target]
    old = labels.rank().to_numpy()
    z = p.z * -np.sign(p.z @ (old - old.mean()) or 1)
    score = (old - old.mean()) / (old.std() or 1) + 1.2 * z + p.rng.normal(0, 0.5, len(z))
    return Broken(p.batch.assign(**{p.stream.target: np.sort(labels)[score.argsort().argsort()]}))


def _label_shift(p: Planting) -> Broken:
    labels = p.batch[p.stream.target]
    is_raised = p.is_positive if p.stream.task == "classification" else labels > labels.median()
    return p.redrawn(1 + 5 * is_raised)


INCIDENTS: dict[str, Fault] = {
    "the middle 40% has no rows": _planted(_without_middle),
    "a slice is missing": _planted(lambda p: Broken(p.batch[~p.slice[1]], (p.slice[0],))),
    "a slice is there four times": _planted(_repeated_slice),
    "7.5 times as large in a slice": _planted(_larger_in_slice),
    "a quarter of the values become 0": in_rows(0.25, lambda values, rng: 0.0, has_rule=True),
    "the hour moves by 6": _planted(_hour_moved),
    "late labels": _planted(_late_labels),
    "null exactly where the label is 1": _planted(
        lambda p: p.changed(p.quantity, p.batch[p.quantity].mask(p.is_positive))
    ),
}
FURTHER: dict[str, Fault] = {
    **LABEL_FAULTS,
    "labels inverted": _planted(_inverted),
    "a column gives the label away": _planted(_given_away),
    "a slice stops early": _planted(
        lambda p: Broken(p.batch[~(p.slice[1] & (p.progress > 0.3))], (p.slice[0],))
    ),
    "null in a slice": _in_slice(lambda values: np.nan),
    "sentinel in 3%": in_rows(0.03, everyday.sentinel, has_rule=True),
    "new category in 10%": _of_category(0.1, everyday.new_value, has_rule=True),
    "category respelt in 4%": _of_category(0.04, everyday.respelt, has_rule=True),
    "default category in 50%": _of_category(0.5, lambda v, _: v.dropna().min(), has_rule=False),
    "overwritten by another column": _planted(_overwritten),
    "noise of two deviations": in_rows(1, _noisy),
}
SUBTLE: dict[str, Fault] = {
    "sign flipped in 30%": in_rows(0.3, lambda values, rng: -values),
    "capped at its 70th percentile": in_rows(1, lambda v, rng: v.clip(upper=v.quantile(0.7))),
    "two categories exchanged": _planted(_exchanged),
    "one column sorted by itself": in_rows(1, lambda values, rng: np.sort(values)),
    "frozen in the last third": _planted(_frozen),
    "rounded to one digit": in_rows(1, _one_digit),
}
#: Written down before the checks were, and run only once they were finished.
UNSEEN: dict[str, Fault] = {
    "a logarithm in place of the value": in_rows(1, lambda v, rng: np.sign(v) * np.log1p(v.abs())),
    "standardised by the batch's own mean": in_rows(1, lambda v, rng: (v - v.mean()) / v.std()),
    "a running total in place of the value": in_rows(1, lambda v, rng: v.cumsum()),
    "a digit typed twice in 15%": in_rows(0.15, lambda v, rng: 10 * v + v % 10),
    "categories cut to three characters": _planted(_cut_short),
    "a slice is booked under another": _planted(_merged),
}
SHIFTS: dict[str, Fault] = {
    "covariate shift along a number": _planted(lambda p: p.redrawn(np.exp(p.z))),
    "covariate shift towards a slice": _planted(lambda p: p.redrawn(1 + 4 * p.slice[1])),
    "label shift": _planted(_label_shift),
    "concept shift": _planted(_new_relation),
}
