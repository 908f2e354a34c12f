"""Decide how both tables are read, so that how each was saved never looks like a shift.

A type that a source declares is trusted. Text gives way only against a CSV or Excel file, which
cannot say whether 007 is a code or a number, or whether NA is a value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import pandas as pd

from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import cell, listed, quoted
from shiftguard._table.reading.date_columns import settle_day_order, stray_times
from shiftguard._table.reading.names import is_unnamed, respelled, with_spelling
from shiftguard._table.reading.side import Side
from shiftguard._table.reading.stray_words import keep_numbers
from shiftguard._table.values.spellings import (
    NULL_WORDS,
    NUMBERS,
    SPELLINGS,
    Contents,
    Reading,
    inspect,
)

_BLANK = frozenset({""})


@dataclass
class _Survey:
    """What a pass over one table found."""

    side: Side
    contents: dict[str, Contents] = field(default_factory=lambda: defaultdict(Contents))
    empty_rows: int = 0
    #: The untyped columns of a typed source.
    loose: Collection[str] = ()

    def is_untyped(self, name: str) -> bool:
        return self.side.source.is_untyped or name in self.loose

    def spelling(self, name: str, other: Contents) -> str | None:
        """The spelling that fits every cell of a column, if one does."""
        contents = self.contents[name]
        if contents.types - {"text"}:
            return None
        fitting = contents.spellings - (set() if other.types == {"boolean"} else {"letter"})
        if fitting >= {"point", "comma"} and contents.ambiguous is not None:
            return self._decimal_mark(name, contents.ambiguous, other)
        return next((spelling for spelling in SPELLINGS if spelling in fitting), None)

    def reading(self, name: str, nulls_in_text: frozenset[str]) -> Reading:
        """Of a column that has no other to be held against. Padded digits stay text."""
        spelling = None if self.contents[name].is_padded else self.spelling(name, Contents())
        return Reading(spelling, NULL_WORDS if spelling else nulls_in_text)

    def _decimal_mark(self, name: str, ambiguous: str, other: Contents) -> str:
        marks = {contents.spellings & NUMBERS for contents in self.contents.values()}
        proven = [mark for mark in ("point", "comma") if frozenset({mark}) in marks]
        if len(proven) == 1:
            return proven[0]
        is_whole = other.types == {"integer"} or (other.is_text and "whole" in other.spellings)
        if "," not in ambiguous and not is_whole:
            return "point"
        raise InputError(
            f"Column {quoted(name)} of {self.side.source.name} holds {cell(ambiguous)}, and "
            "nothing in the file shows whether that mark is a decimal point or divides thousands. "
            "Save numbers with no thousands mark and a decimal point, or leave the column out with "
            "ignore=."
        )


def settle(side: Side) -> None:
    """Decide how a table is read on its own, keeping any text that may be a value."""
    if side.source.is_untyped:
        survey = _survey(side, side.columns)
        side.keep([name for name in side.columns if not is_unnamed(name)])
        side.recipe.drops_empty_rows = len(side.columns) > 1 and survey.empty_rows > 0
    else:
        side.recipe.readings = _vector_readings(side, side.columns)
        survey = _quick_survey(side, _untyped_columns(side))
    for name in filter(survey.is_untyped, side.columns):
        side.recipe.readings[name] = survey.reading(name, _BLANK)


def reconcile(reference: Side, incoming: Side, options: Options) -> tuple[Options, list[str]]:
    """Set both sides' recipes. Gives the options in the reference's spelling, and cautions."""
    sides = reference, incoming
    options = _match_names(reference, incoming, options)
    read = [name for name in reference.columns if name not in options.ignore]
    cautions, mixed = [], []
    if any(side.source.is_untyped for side in sides):
        surveys = _survey(reference, read), _survey(incoming, read)
        cautions += _drop_empty_rows(*surveys)
        mixed = _choose_readings(*surveys, read, options)
    else:
        edited = read if any(side.source.is_text_file for side in sides) else []
        for side in sides:
            tidy = {name: Reading(None, frozenset()) for name in edited if name != options.key}
            side.recipe.readings = tidy | _vector_readings(side, read)
        loose = _untyped_columns(reference) | _untyped_columns(incoming)
        names = [name for name in read if name in loose]
        if names:
            surveys = _quick_survey(reference, names), _quick_survey(incoming, names)
            _choose_readings(*surveys, names, options)
    for side in sides:
        side.keep(set(side.columns) - (_saved_indexes(side) - options.columns))
    shared = set(reference.columns) & set(incoming.columns)
    numbers = keep_numbers(reference, incoming, sorted(shared - options.columns))
    cautions += filter(None, numbers.values())
    settle_day_order(reference, incoming, shared - (options.columns - {options.time}))
    if options.time is not None:
        cautions += stray_times(reference, options.time)
    mixed = [name for name in mixed if name not in numbers]
    if mixed:
        cautions.append(
            f"Some cells of {listed(mixed)} in the reference are not numbers, though the incoming "
            "ones are. If they should be, mend the reference."
        )
    return options, cautions


def _saved_indexes(side: Side) -> set[str]:
    """pandas saves row numbers with no name in files, and as "index" in SQL."""
    names = [name for name in side.columns if is_unnamed(name) or name == "index"]
    head = side.recipe(side.head) if names else side.head
    return {name for name in names if _is_saved_index(name, head[name].dropna())}


def _is_saved_index(name: str, head: pd.Series) -> bool:
    if name == "index":
        return head.dtype.kind == "i" and head.is_unique
    # An index may hold labels or dates too, but not measurements.
    return head.dtype.kind != "f" or bool((head % 1 == 0).all())


def _match_names(reference: Side, incoming: Side, options: Options) -> Options:
    for side, other in ((reference, incoming), (incoming, reference)):
        wanted = {*other.columns, *options.columns}
        for level in side.head.index.names:
            if isinstance(level, str) and (level in wanted or respelled([level], wanted)):
                side.recipe.columns.setdefault(level, level)
    spelling = respelled(incoming.columns, reference.columns)
    incoming.recipe.columns = {name: spelling.get(name, name) for name in incoming.columns}
    return with_spelling(options, {*reference.columns, *incoming.columns})


def _inspect_chunk(chunk: pd.DataFrame, names: Collection[str]) -> tuple[dict[str, Contents], int]:
    empty = chunk.isna().all(axis="columns").sum()
    return {name: inspect(chunk[name]) for name in names if len(chunk)}, int(empty)


def _untyped_columns(side: Side) -> dict[str, Collection[str]]:
    """{name: its distinct values} for the columns that folder names hold."""
    named = side.source.untyped_columns()
    return {side.recipe.columns.get(name, name): values for name, values in named.items()}


def _quick_survey(side: Side, names: Collection[str]) -> _Survey:
    """Of a typed source. Only its text takes a pass, and not the text of folder names."""
    loose = _untyped_columns(side)
    head = side.recipe(side.head)
    known = {name: head[name] for name in names if name in head and head[name].dtype.kind != "O"}
    known |= {name: pd.Series(list(values), dtype=object) for name, values in loose.items()}
    survey = _survey(side, set(names) - set(known))
    survey.contents |= {name: inspect(column) for name, column in known.items()}
    return survey


def _survey(side: Side, names: Collection[str]) -> _Survey:
    survey = _Survey(side, loose=_untyped_columns(side))
    present = set(names) & set(side.columns)
    if not present:
        return survey
    for contents, empty_rows in side.map(partial(_inspect_chunk, names=present)):
        survey.empty_rows += empty_rows
        for name in contents:
            survey.contents[name] |= contents[name]
    return survey


def _vector_readings(side: Side, names: Collection[str]) -> dict[str, Reading]:
    """For vectors held as text, by a source that has no type for them."""
    head = side.recipe(side.head)
    texts = [name for name, dtype in head.dtypes.items() if dtype.kind in "OU" and name in names]
    likely = [
        name
        for name in texts
        if _opens_with_bracket(head[name]) and _spells_vectors(inspect(head[name]))
    ]
    contents = _survey(side, likely).contents
    return {name: Reading("vector") for name in contents if _spells_vectors(contents[name])}


def _opens_with_bracket(column: pd.Series) -> bool:
    texts = (cell.strip() for cell in column.tolist() if isinstance(cell, str))
    return next((text for text in texts if text not in NULL_WORDS), "").startswith(("[", "{"))


def _spells_vectors(contents: Contents) -> bool:
    return contents.is_text and "vector" in contents.spellings


def _drop_empty_rows(*surveys: _Survey) -> list[str]:
    """Empty rows are layout, unless a typed table shows that the data has rows of nulls."""
    if any(survey.empty_rows and not survey.side.source.is_untyped for survey in surveys):
        return []
    cautions = []
    for survey, role in zip(surveys, ("reference", "incoming batch"), strict=True):
        if survey.empty_rows and len(survey.side.columns) > 1:
            survey.side.recipe.drops_empty_rows = True
            cautions.append(f"Empty rows of the {role} are skipped: {survey.empty_rows:,}.")
    return cautions


def _choose_readings(
    reference: _Survey, incoming: _Survey, names: list[str], options: Options
) -> list[str]:
    """Gives the columns that hold text in the reference and only numbers in the batch."""
    mixed = []
    for name in names:
        holders = [survey for survey in (reference, incoming) if name in survey.side.columns]
        if name == options.key or len(holders) == 1:
            for survey in holders:
                if survey.is_untyped(name):
                    survey.side.recipe.readings[name] = _read_alone(survey, name, options)
            continue
        ours, theirs = reference.contents[name], incoming.contents[name]
        spellings = [reference.spelling(name, theirs), incoming.spelling(name, ours)]
        if ours.is_text and spellings[0] is None:
            spellings[1] = None
            if reference.is_untyped(name) and _are_numbers(theirs):
                mixed.append(name)  # Codes, of which this batch has only numeric ones.
        elif _are_codes(ours, theirs, is_declared=not reference.is_untyped(name)):
            spellings = [None, None]
        # A word such as NA is a value where both tables hold it as one.
        values = (ours.null_words & theirs.null_words) - _BLANK
        if reference.is_untyped(name) and incoming.is_untyped(name):
            values &= {"None"}
        if values and set(spellings) == {"whole"}:
            spellings = [None, None]
        for survey, spelling in zip(holders, spellings, strict=True):
            nulls = NULL_WORDS if any(spellings) else NULL_WORDS - values
            survey.side.recipe.readings[name] = Reading(spelling, nulls)
    return mixed


def _read_alone(survey: _Survey, name: str, options: Options) -> Reading:
    contents = survey.contents[name]
    if name == options.key:  # A key must come back as it was written.
        is_number = "whole" in contents.spellings and not contents.is_padded
        return Reading("whole" if is_number else None, _BLANK)
    return survey.reading(name, NULL_WORDS - {"None"})


def _are_numbers(contents: Contents) -> bool:
    if contents.is_text:
        return bool(contents.spellings & NUMBERS)
    return bool(contents.types) and contents.types <= {"integer", "floating", "decimal"}


def _are_codes(reference: Contents, incoming: Contents, *, is_declared: bool) -> bool:
    """Whether digits are labels. Zeros that only one side kept were lost in saving."""
    if any(kind.startswith("mixed") for kind in reference.types) and "whole" in incoming.spellings:
        return True
    if not reference.is_text or "whole" not in reference.spellings or incoming.types - {"text"}:
        return False
    if not (reference.is_padded or is_declared):
        return False
    is_alike = "whole" in incoming.spellings and incoming.is_padded == reference.is_padded
    return is_alike or not incoming.types or not incoming.spellings & NUMBERS
