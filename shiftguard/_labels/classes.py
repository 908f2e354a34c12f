"""A target's classes: its labels, or quantile bins where it is continuous.

Assumes that a label is the same class however it is stored, and that a blank one has not arrived.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Floats, Mask, Places
from shiftguard._core.errors import InputError
from shiftguard._core.options import MAX_CLASSES
from shiftguard._core.results.labels import Label

#: Codes that are no class of the reference.
NULL, UNSEEN = -1, -2
_BINS = 5


@dataclass(frozen=True)
class Classes:
    """Sorted labels. For a continuous target they name the bins between `edges`."""

    labels: tuple[Label, ...]
    edges: tuple[float, ...] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def of_labels(cls, target: pd.Series) -> Classes:
        found = distinct_labels(target)
        if len(found) > MAX_CLASSES:
            raise InputError(
                f"The labels hold {len(found):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Merge rare classes, or pass task='regression' for a continuous target."
            )
        return cls(found)

    @classmethod
    def of_quantiles(cls, target: pd.Series) -> Classes:
        values = numbers(target)
        values = values[~np.isnan(values)]
        cuts = np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower")
        edges = np.unique(cuts[cuts < values.max()])
        if not len(edges):
            edges = np.unique(values)[-2:-1]
        bounds = [values.min(), *edges, values.max()]
        digits = 6
        while len({f"{bound:.{digits}g}" for bound in bounds}) < len(set(bounds)):
            digits += 1
        names = [f"{edge:.{digits}g}" for edge in edges] or [f"{values[0]:g}"]
        inner = [f"{low} to {high}" for low, high in pairwise(names)]
        labels = [f"up to {names[0]}", *inner, f"above {names[-1]}"]
        return cls(tuple(labels[: len(edges) + 1]), tuple(edges.tolist()))

    def codes(self, target: pd.Series) -> Places:
        """Each row's class number, NULL or UNSEEN."""
        if self.edges is not None:
            values = numbers(target)
            return np.where(np.isnan(values), NULL, np.searchsorted(self.edges, values))
        rows, found = factorised(target)
        codes = np.array([*self.positions(found), NULL])
        codes[[row for row, label in enumerate(found) if _is_blank(label)]] = NULL
        return codes[rows]

    def positions(self, names: Iterable[Any]) -> list[int]:
        """Class numbers by name, or UNSEEN. 1, 1.0, True and "1" name one class, as in JSON."""
        known = {_spelling(label): code for code, label in enumerate(self.labels)}
        loose = {_loose_spelling(label): code for code, label in enumerate(self.labels)}
        return [
            known.get(_spelling(name), loose.get(_loose_spelling(name), UNSEEN))
            if isinstance(name, str)
            else known.get(_spelling(name), UNSEEN)
            for name in map(plain, names)
        ]


@dataclass(frozen=True)
class LabelWeigher:
    """Gives p(y)/q(y) for reference labels, and 1 for a null or an unknown one."""

    classes: Classes
    class_weights: tuple[float, ...]

    def __call__(self, target: pd.Series) -> Floats:
        return np.array([*self.class_weights, 1.0, 1.0])[self.classes.codes(target)]


@dataclass(frozen=True)
class UnseenLabels:
    """Flags incoming labels that the reference lacks. `labels` lists those that were met."""

    classes: Classes
    labels: tuple[Label, ...]

    def __call__(self, target: pd.Series) -> Mask:
        return self.classes.codes(target) == UNSEEN


def factorised(column: pd.Series) -> tuple[Places, list[Label]]:
    """Each row's position among the column's distinct labels, -1 for a null, and those labels."""
    try:
        rows, found = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise InputError(
            f"Column {column.name!r} must hold one label per row, not lists."
        ) from None
    return rows, [plain(label) for label in found]


def distinct_labels(column: pd.Series) -> tuple[Label, ...]:
    """The column's labels, sorted, with one for all the spellings of each."""
    found = _sorted(label for label in factorised(column)[1] if not _is_blank(label))
    labels = {_spelling(label): label for label in found[::-1]}
    return tuple(_sorted(labels.values()))


def numbers(column: pd.Series) -> Floats:
    """The column as floats, with NaN for whatever is not a finite number."""
    if not pd.api.types.is_numeric_dtype(column.dtype):
        column = pd.to_numeric(column.astype(object), errors="coerce")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def plain(label: Any) -> Label:
    """The label as a built-in type that JSON can hold. Whole floats become integers."""
    if isinstance(label, np.floating):
        label = float(str(label))
    elif isinstance(label, np.bool_ | np.integer | np.str_):
        label = label.item()
    if isinstance(label, bool | int):
        return label
    if isinstance(label, Real | Decimal) and np.isfinite(float(label)):
        number = float(label)
        return int(number) if number.is_integer() else number
    return str(label)


def _is_blank(label: Label) -> bool:
    """An empty cell is how a label that has not arrived is often stored."""
    return isinstance(label, str) and not label.strip()


def _sorted(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _spelling(label: Label) -> Hashable:
    if isinstance(label, str):
        return label
    return str(int(label)) if isinstance(label, int) else f"{label:.7g}"


def _loose_spelling(label: Label) -> Hashable:
    """Text may spell a number or a boolean in several ways. Other text stays as it is."""
    if not isinstance(label, str):
        return float(label)
    try:
        return float({"true": "1", "false": "0"}.get(label.lower(), label))
    except ValueError:
        return label
