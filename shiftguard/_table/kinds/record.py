"""Records, such as structs or JSON objects: each field is read as a column of its own.

The reference decides which fields there are. A field that is absent and one that is null are the
same thing.
"""

from __future__ import annotations

import ast
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from shiftguard._core.phrases import quoted
from shiftguard._table.kinds.base import Kind, Part, Values
from shiftguard._table.values.cells import Cells

#: Only the commonest fields are read, so that a map with a key for each row stays small.
_MOST_FIELDS = 50
_LEAST_SHARE = 0.01
#: Stands beside the fields for how many of them a record fills.
_SIZE = "number of fields"


def are_records(reference: Cells) -> bool:
    sample = reference.some_labels(20)
    return sum(_record(cell) is not None for cell in sample) > 0.8 * len(sample)


def common_fields(reference: Cells) -> list[str]:
    counts: Counter[str] = Counter()
    for cell, rows in zip(reference.labels, reference.label_counts.tolist(), strict=True):
        counts.update(dict.fromkeys(_record(cell) or (), rows))
    names = sorted(counts, key=lambda name: (-counts[name], name))[:_MOST_FIELDS]
    return [
        _SIZE,
        *(name for name in names if counts[name] >= _LEAST_SHARE * len(reference.finite)),
    ]


def field_columns(cells: Cells, names: list[str]) -> dict[str, pd.Series]:
    records = [_record(cell) or {} for cell in cells.labels]
    # The last entry serves the nulls.
    records = [{_SIZE: len(record)} | record for record in records] + [{}]
    columns = {}
    for name in names:
        by_label = pd.Series([record.get(name) for record in records], dtype=object, name=name)
        columns[name] = by_label.take(cells.places).infer_objects()
    return columns


@dataclass(frozen=True, eq=False)
class Fields(Kind):
    noun = "records"

    fields: dict[str, Kind]

    @property
    def width(self) -> int:
        return sum(kind.width for kind in self.fields.values())

    def parts(self) -> list[Part]:
        found, first = [], 0
        for name, kind in self.fields.items():
            field = f"its {_SIZE}" if name == _SIZE else f"its field {quoted(name)}"
            found += [(first + place, field, inner) for place, _, inner in kind.parts()]
            first += kind.width
        return found

    def convert(self, cells: Cells) -> list[Values]:
        columns = field_columns(cells, list(self.fields))
        return [values for name, kind in self.fields.items() for values in kind.read(columns[name])]


def _record(cell: Any) -> dict[str, Any] | None:
    """The fields that are filled, from a dict or from its text in JSON or Python."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        for parse in (json.loads, ast.literal_eval):
            try:
                cell = parse(cell.strip())
                break
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
    if not isinstance(cell, dict):
        return None
    return {str(name): value for name, value in cell.items() if value is not None}
