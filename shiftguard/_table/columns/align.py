"""Decide from the reference how one column is checked, and read both of its sides that way.

A guess about a column changes how it is checked, never whether.
docs/reference/columns.md has the rules.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Hashes
from shiftguard._core.options import Options
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.verdict import Reason
from shiftguard._core.threads import map_threads
from shiftguard._table.columns import forms
from shiftguard._table.columns.identifiers import (
    DATES,
    IDS,
    ROW_NUMBERS,
    Marker,
    find_marker,
)
from shiftguard._table.columns.row_clusters import hash_groups
from shiftguard._table.columns.type_changes import all_null, type_change
from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.kinds.category import Category
from shiftguard._table.kinds.clock import Clock, are_times_of_day
from shiftguard._table.kinds.nulls import Nulls
from shiftguard._table.kinds.number import (
    EXACT_UP_TO,
    Number,
    as_numbers,
    one_is_float32,
    written_unit,
)
from shiftguard._table.kinds.record import Fields, are_records, common_fields, field_columns
from shiftguard._table.kinds.tags import Tags, are_written_lists, count_tags, new_tags
from shiftguard._table.kinds.text import Text, is_prose
from shiftguard._table.kinds.vector import Vector
from shiftguard._table.time.slow_columns import Pace
from shiftguard._table.values.cells import Cells, as_booleans, read_as_text, read_cells
from shiftguard._table.values.dates import date_unit
from shiftguard._table.values.hashing import fingerprints

Sides = tuple[Cells, Cells]

#: Records are opened to this depth. Deeper ones are read as lists of what they print as.
_DEEPEST = 4
#: A key or a group with fewer values than this is a label, of no particular form.
_LEAST_IDS = 30
#: Every row should have a key. Rows in no group, such as those of guests, come and go.
_NULL_RISE = {"key": 0.1, "group": 0.5}
_HAVE_A_FORM = ("number", "text", "time")


@dataclass(frozen=True, eq=False)
class Context:
    """What the reading of every column shares."""

    reference: pd.DataFrame
    incoming: pd.DataFrame
    options: Options
    stray_cells: Mapping[str, str]
    slow: Mapping[str, Pace]
    #: {column that changed for good: the rows of the reference since then}.
    recent: Mapping[str, np.ndarray]
    may_be_null: Collection[str]
    threads: int

    @cached_property
    def groups(self) -> Hashes | None:
        """A hash of each reference row's group and then of each incoming row's."""
        sides, name = (self.reference, self.incoming), self.options.group
        if name is None or name not in self.incoming:
            return None
        return np.concatenate([hash_groups(side[name]) for side in sides])

    def since_change(self, name: str) -> Context:
        return replace(self, reference=self.reference[self.recent[name]], recent={})

    def repeats(
        self, tallies: forms.Tallies, incoming: Cells, *, is_key: bool = False
    ) -> Iterator[str]:
        """`forms.repeats` of a column, which has to tell copies of a row from different rows."""

        def distinct_rows() -> int:
            if self.options.time is not None and is_key:
                return tallies[1].rows  # Nobody resamples a dated table that has a key.
            names = [name for name in self.incoming if name not in self.options.ignore]
            return len(pd.unique(fingerprints(self.incoming, names)[~incoming.nulls]))

        return forms.repeats(tallies, distinct_rows)


@dataclass(frozen=True, eq=False)
class Aligned:
    """What became of one column. Each of `features` holds reference rows, then incoming rows."""

    name: str
    #: How it was checked, in words that follow "checked".
    check: str
    kind: Kind | None = None
    features: list[Values] = field(default_factory=list)
    #: Why its values are kept from the classifier.
    left_out: str | None = None
    #: Why the batches cannot be compared.
    problem: Reason | None = None
    #: What is wrong with its form. The other columns can still be compared.
    flaw: str | None = None
    #: An id or a date, which may mark rows that belong together.
    is_marker: bool = False
    #: How the checks for faults read a column that is kept from the classifier.
    withheld: Kind | None = None

    @property
    def fault(self) -> Reason | None:
        if self.flaw is None:
            return None
        return Reason("changed_form", f"{quoted(self.name)} {self.flaw}.", columns=(self.name,))


def align(name: str, context: Context) -> Aligned:
    """A feature, or the column that `time` names."""
    options = context.options
    if name in context.recent:
        # Its older rows would tell every batch from the reference.
        found = align(name, context.since_change(name))
        why = "changed for good, so it is held only against the rows since"
        return replace(
            found, kind=None, features=[], left_out=why, withheld=found.withheld or found.kind
        )
    series = context.reference[name], context.incoming[name]
    sides = read_cells(series[0]), read_cells(series[1])
    problem = None if name in context.may_be_null else all_null(name, sides)
    if problem:
        return Aligned(name, "for nulls", problem=problem)
    if name == options.time:
        return _align_time(name, sides)
    if name in options.text:
        return _align_prose(name, (read_as_text(series[0]), read_as_text(series[1])), context)
    if name in options.categorical or name == options.segment:
        is_numeric = {side.holds for side in sides} - {"empty"} == {"number"}
        return _align_labels(name, series, is_numeric=is_numeric)
    return _infer(name, series, sides, context)


def align_role(name: str, context: Context) -> Aligned:
    """The `key` or the `group`. Neither gives a feature. A key may repeat only if it used to."""
    context = context.since_change(name) if name in context.recent else context
    sides = read_cells(context.reference[name]), read_cells(context.incoming[name])
    role = "group" if name == context.options.group else "key"
    flaw = next(_role_flaws(role, sides, context), None)
    return Aligned(name, f"by its form, as the {role}", flaw=flaw)


def _infer(
    name: str, series: tuple[pd.Series, pd.Series], sides: Sides, context: Context, depth: int = 0
) -> Aligned:
    """For a column that no option describes. The first reading that fits is taken."""
    if {side.holds for side in sides} == {"boolean", "text"}:
        sides = as_booleans(sides[0]), as_booleans(sides[1])
        if sides[0].holds == "text":
            sides = sides[0], read_as_text(series[1])
    # Of a column that the reference never fills, only the batch can tell anything.
    known = sides[1] if sides[0].holds == "empty" else sides[0]
    if known.holds == "empty":
        return Aligned(name, "as a constant", left_out="null on both sides")
    is_written = known.holds == "text"
    is_record = (is_written or known.holds == "nested") and depth < _DEEPEST and are_records(known)
    is_nested = is_record or known.holds == "nested" or (is_written and are_written_lists(known))
    problem = type_change(name, sides, context.stray_cells.get(name), is_nested=is_nested)
    if problem:
        return Aligned(name, "for its type", problem=problem)
    pace = context.slow.get(name)
    if pace:
        found = _infer(name, series, sides, replace(context, slow={}), depth)
        if found.is_marker and pace == "slow":
            return found
        what = "follows the calendar" if pace == "calendar" else "changes only with the date"
        withheld = _nulls_only(name, sides, what, f"for nulls and wild values, as it {what}")
        return replace(withheld, withheld=found.kind or (None if is_written else Number.fit(sides)))
    if is_record:
        return _align_record(name, sides, common_fields(known), context, depth)
    if is_nested:
        counts = count_tags(sides[0]), count_tags(sides[1])
        return replace(_read(name, Tags.fit(counts), sides), flaw=next(new_tags(*counts), None))
    if is_written and are_times_of_day(known):
        return _read(name, Clock(), sides)
    if is_written and _has_words(known) and is_prose(known):
        return _align_prose(name, sides, context)
    marker = find_marker(name, known, sides[1])
    if marker:
        # Amounts such as 70.5 kg seldom repeat either, and so look like ids at first.
        unit = written_unit(known) if is_written else None
        if unit is not None:
            numbers = as_numbers(sides[0], unit), as_numbers(sides[1], unit)
            found = _infer(name, series, numbers, context, depth)
            if not isinstance(found.kind, Number):
                return found
            kind = replace(found.kind, is_written=True, written_unit=unit)
            flaw = None
            if sides[0].holds == sides[1].holds:
                flaw = next(forms.other_units(forms.tally(sides), unit), None)
            check = "as numbers, with other units as nulls"
            return replace(found, kind=kind, check=check, flaw=flaw)
        return _align_marker(name, marker, sides, context)
    if is_written:
        return _read(name, Category.fit(sides), sides)
    if known.holds == "vector":
        return _read(name, Vector.fit(sides), sides)
    number = Number.fit(sides)
    if _are_long_codes(sides, number):
        return _align_labels(name, series, is_numeric=True)
    return _read(name, number, sides)


def _align_labels(name: str, series: tuple[pd.Series, pd.Series], *, is_numeric: bool) -> Aligned:
    sides = read_as_text(series[0]), read_as_text(series[1])
    return _read(name, Category.fit(sides, is_numeric=is_numeric), sides)


def _align_prose(name: str, sides: Sides, context: Context) -> Aligned:
    if not any(len(side.finite) for side in sides):
        return Aligned(name, "as a constant", left_out="null on both sides")
    aligned = _read(name, Text.fit(sides, context.groups), sides, context.threads)
    if not all(len(side.finite) for side in sides):
        return aligned
    return replace(aligned, flaw=next(forms.pile(forms.tally(sides)), None))


def _align_time(name: str, sides: Sides) -> Aligned:
    problem = type_change(name, sides, None)
    if problem:
        return Aligned(name, "for its type", problem=problem)
    marker = DATES if sides[0].holds == "time" else IDS
    if sides[0].holds == "number":
        unit = date_unit(sides[0].finite)
        marker = replace(DATES, unit=unit) if unit else ROW_NUMBERS
    return _align_marker(name, marker, sides, None)


def _align_marker(name: str, marker: Marker, sides: Sides, context: Context | None) -> Aligned:
    """With no `context` the column holds periods, which may repeat or fill a whole batch."""
    aligned = _nulls_only(name, sides, marker.what, f"by its form, as {marker.what}")
    flaw = None
    if all(side.holds in _HAVE_A_FORM for side in sides):
        tallies = forms.tally(sides)
        flaw = next(forms.flaws(tallies, marker, are_periods=context is None), None)
        if flaw is None and context is not None and not marker.is_time:
            flaw = next(context.repeats(tallies, sides[1]), None)
    return replace(aligned, flaw=flaw, is_marker=True)


def _align_record(
    name: str, sides: Sides, names: list[str], context: Context, depth: int
) -> Aligned:
    columns = field_columns(sides[0], names), field_columns(sides[1], names)
    fields = []
    for each in names:
        series = columns[0][each], columns[1][each]
        cells = read_cells(series[0]), read_cells(series[1])
        problem = all_null(each, cells)
        if problem:
            fields.append(Aligned(each, "for nulls", problem=problem))
        else:
            bare = replace(context, stray_cells={}, slow={})
            fields.append(_infer(each, series, cells, bare, depth + 1))
    reasons = list(filter(None, (each.problem or each.fault for each in fields)))
    flaw = f"has a field at fault: {reasons[0].message.removesuffix('.')}" if reasons else None
    kind = Fields({each.name: each.kind for each in fields if each.kind})
    features = [values for each in fields for values in each.features]
    if not features:
        return Aligned(name, "field by field", left_out="its fields are ids or constant", flaw=flaw)
    return Aligned(name, "field by field", kind, features, flaw=flaw)


def _role_flaws(role: str, sides: Sides, context: Context) -> Iterator[str]:
    before, after = (side.nulls.mean() for side in sides)
    if after > before + _NULL_RISE[role]:
        yield f"is null in {percent(after)} of the incoming rows, against {percent(before)}"
    holds = sides[0].holds
    if holds != sides[1].holds or holds not in _HAVE_A_FORM:
        return
    tallies = forms.tally(sides)
    marker = DATES if holds == "time" else IDS
    if len(tallies[0].values) >= _LEAST_IDS:
        yield from forms.flaws(tallies, marker, are_periods=role == "group")
    if role == "key" and not marker.is_time:
        yield from context.repeats(tallies, sides[1], is_key=True)


def _has_words(cells: Cells) -> bool:
    """Spares a column of plain codes the closer look that prose takes."""
    text = "".join(cells.labels)
    return not text.isascii() or len(text.split(maxsplit=1)) > 1


def _are_long_codes(sides: Sides, number: Number) -> bool:
    """Whether a few large whole numbers recur, which `number` would run together."""
    reference = sides[0].finite
    if not (EXACT_UP_TO < sides[0].largest <= 2**64 and sides[0].is_whole):
        return False
    if sides[0].exact is not None and sides[1].exact is not None:
        return len(pd.unique(sides[0].exact)) < len(reference) / 2
    finite = [side.finite for side in sides]
    distinct = pd.unique(np.concatenate(finite))
    if len(distinct) > len(reference) / 2:
        return False
    (features,) = number.convert(Cells("number", distinct))
    return len(pd.unique(features)) < len(distinct) and not one_is_float32(finite)


def _nulls_only(name: str, sides: Sides, why: str, check: str) -> Aligned:
    if not any(side.nulls.any() for side in sides):
        return Aligned(name, check, left_out=why)
    return replace(_read(name, Nulls(), sides), check=check, left_out=why)


def _read(name: str, kind: Kind, sides: Sides, threads: int = 1) -> Aligned:
    halves = zip(*map_threads(kind.convert, sides, threads), strict=True)
    features = [np.concatenate(pair) for pair in halves]
    if not any(map(_varies, features)):
        return Aligned(name, "as a constant", left_out="the same in every row")
    return Aligned(name, f"as {kind.noun}", kind, features)


def _varies(values: Values) -> bool:
    return bool((values != values[0]).any() and not np.isnan(values).all())
