"""What the gate's rules need to know of a table: its rows, period by period."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.options import Options
from shiftguard._gate.store import Numbers, Selection


class Periods(ABC):
    """Periods are known by consecutive numbers, and rows by their numbers in a store."""

    #: For each comparison, naming the columns as the table spells them.
    options: Options
    #: Whether labels take time to be final, so that a period is checked without its own.
    has_label_delay = False

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @abstractmethod
    def rows_in(self, period: int) -> Numbers:
        """In time order."""

    @abstractmethod
    def first_in_window(self, period: int) -> int:
        """The oldest period that the window before this one reaches into."""

    @abstractmethod
    def in_window(self, rows: Numbers, period: int) -> Numbers:
        """Those of these earlier rows that the window holds."""

    @abstractmethod
    def name(self, period: int) -> str: ...

    @abstractmethod
    def span(self, period: int) -> tuple[pd.Timestamp, pd.Timestamp] | None:
        """Its start and its end, in the form of the table's times. None if those are no dates."""

    @abstractmethod
    def select(self, rows: Numbers, blanks: Mapping[str, Numbers] | None = None) -> Selection:
        """These rows as a table, with the cells in `blanks` made null."""

    @abstractmethod
    def batch(self, rows: Numbers, *, with_labels: bool) -> tuple[Any, Numbers]:
        """A period's rows as the incoming side of a comparison, and their order there."""

    @abstractmethod
    def labelled(self, rows: Numbers) -> Numbers:
        """Those of the rows whose target is not null."""

    def prepare(self, first: int) -> None:  # noqa: B027
        """Say that the periods from `first` on will be needed, so that one read can get them."""

    def compared_with(self, sound: Numbers) -> Numbers:
        """The reference, given the sound rows that the model learns from."""
        return sound

    def final(self, rows: Numbers, as_of: int) -> Numbers:
        """Those of the rows whose labels are final when the period `as_of` ends."""
        return rows

    def has_matured(self, period: int, as_of: int) -> bool:
        """Whether all of the period's labels are final when the period `as_of` ends."""
        return period <= as_of

    def label_digest(self, rows: Numbers) -> str:
        """Changes when one of these rows gets another label."""
        return ""


def together(parts: Iterable[Numbers]) -> Numbers:
    return np.concatenate([np.zeros(0, np.intp), *parts])
