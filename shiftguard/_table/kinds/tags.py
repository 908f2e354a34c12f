"""Lists of varied length, such as tags: their length, their commonest items, and their rarest.

The order of a list's items is ignored, and the items are compared as text.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.phrases import percent, quoted
from shiftguard._table.kinds.base import Kind, Part, Values
from shiftguard._table.kinds.number import Boolean, Number
from shiftguard._table.values.cells import Cells, as_text

#: This many of the commonest tags have a feature each. As many as an embedding has components.
_OWN_FEATURES = 32
_CHECKED_TAGS = 4
_BRACKETED = re.compile(r"\s*(\[.*\]|\{.*\})\s*", re.DOTALL)
#: One item of a list as JSON, Python, NumPy or PostgreSQL writes it.
_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|\'((?:[^\'\\]|\\.)*)\'|([^,\s\[\]{}]+)')
_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_INSPECTED = 500


def are_written_lists(reference: Cells) -> bool:
    """Whether text holds lists: in brackets, or as a few tags that are joined in many ways."""
    sample = reference.some_labels(_INSPECTED)
    if all(map(_BRACKETED.fullmatch, sample)):
        return any(len(_tags(label)) > 1 for label in sample)
    if len(sample) < 30 or sum(map("".join(sample).count, ",;|")) < len(sample) / 2:
        return False
    return len({tag for label in sample for tag in _tags(label)}) < len(sample) / 2


@dataclass(frozen=True, eq=False)
class Tags(Kind):
    noun = "lists"

    #: Every tag of either batch, the commonest first.
    tags: pd.Index

    @classmethod
    def fit(cls, counts: tuple[Counter[str], Counter[str]]) -> Tags:
        pooled = counts[0] + counts[1]
        return cls(pd.Index(sorted(pooled, key=lambda tag: (-pooled[tag], tag)), dtype=object))

    @property
    def width(self) -> int:
        return min(len(self.tags), _OWN_FEATURES) + 3

    def parts(self) -> list[Part]:
        tags = range(min(self.width - 3, _CHECKED_TAGS))
        return [
            (self.width - 3, "its number of items", Number()),
            (self.width - 1, "the mean of its items", Number()),
            *((place, f"whether it holds {quoted(self.tags[place])}", Boolean()) for place in tags),
        ]

    def convert(self, cells: Cells) -> list[Values]:
        cells = _as_lists(cells)
        lists = list(map(_tags, cells.labels))
        lengths = np.array([len(tags) for tags in lists], dtype=np.intp)
        owners = np.repeat(np.arange(len(lists)), lengths)
        items = pd.Index([tag for tags in lists for tag in tags], dtype=object)
        ranks = self.tags.get_indexer(items) % (len(self.tags) + 1)  # An unseen tag is the rarest.
        own = self.width - 3
        features = np.zeros((self.width, len(lists)))
        features[ranks[ranks < own], owners[ranks < own]] = 1
        features[-3] = lengths
        np.maximum.at(features[-2], owners, ranks)
        # A list of numbers, such as a series of readings, has a size as well.
        numbers = np.nan_to_num(pd.to_numeric(items, errors="coerce"), posinf=0, neginf=0)
        sums = np.bincount(owners, np.clip(numbers, -1e30, 1e30), len(lists))
        features[-1] = sums / np.maximum(lengths, 1)
        return [cells.look_up(feature).astype(np.float32) for feature in features]


def count_tags(cells: Cells) -> Counter[str]:
    cells = _as_lists(cells)
    counts: Counter[str] = Counter()
    for label, repeats in zip(cells.labels, cells.label_counts.tolist(), strict=True):
        for tag in _tags(label):
            counts[tag] += repeats
    return counts


def new_tags(reference: Counter[str], incoming: Counter[str]) -> Iterator[str]:
    """Objects if most incoming tags are new, which no one feature shows where tags are many."""
    new = Counter({tag: incoming[tag] for tag in sorted(incoming) if tag not in reference})
    # The share of tags that occur once is the share of new ones to expect (Good and Turing).
    expected = sum(count == 1 for count in reference.values()) / max(reference.total(), 1)
    share = new.total() / max(incoming.total(), 1)
    if new.total() >= 10 and share > 0.5 + expected:
        yield (
            f"holds tags that the reference lacks, such as {quoted(new.most_common(1)[0][0])}: "
            f"{percent(share)} of the incoming ones"
        )


def _as_lists(cells: Cells) -> Cells:
    """Lists of numbers that happen to be of one length were read as vectors."""
    if cells.holds != "vector":
        return cells
    positions = np.where(cells.nulls, np.nan, np.arange(len(cells.values)))
    return Cells("nested", positions, cells.values)


def _tags(cell: Any) -> list[str]:
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return [as_text(item) for item in cell]
    text = as_text(cell)
    if not _BRACKETED.fullmatch(text):
        return [tag for tag in _SEPARATOR.split(text.strip()) if tag]
    return [_unescaped(double or single) or bare for double, single, bare in _ITEM.findall(text)]


def _unescaped(text: str) -> str:
    if "\\" not in text:
        return text
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text
