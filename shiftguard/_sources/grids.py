"""Read files that are a grid of cells, CSV and Excel, as text below their header.

Types are decided later, from every row and with the other table in view.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from shiftguard._core.errors import InputError
from shiftguard._core.options import MAX_CELL_CHARACTERS
from shiftguard._core.phrases import cell, listed
from shiftguard._sources.base import Chunks, check_names, import_extra, numbered
from shiftguard._sources.formats import File

#: A tie goes to the earlier one: commas also occur inside numbers and text.
_SEPARATORS = "\t;|,"
_HEAD_ROWS = 60
_BLOCK_BYTES = 8 * MAX_CELL_CHARACTERS
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def read_delimited(file: File) -> Chunks:
    return _as_chunks(_delimited_rows(file))


def read_workbook(file: File) -> Chunks:
    return _as_chunks(_workbook_rows(file))


def _delimited_rows(file: File) -> Iterable[pa.Table]:
    with file.open() as stream:
        head = stream.read(_BLOCK_BYTES)
    is_whole = len(head) < _BLOCK_BYTES
    lines = head.splitlines(keepends=True)
    if not is_whole and len(lines) < 3:
        raise _too_long(file)
    if not is_whole:
        lines.pop()  # It may be cut short.
    lines = lines[: 20 * _HEAD_ROWS]  # A row may take several lines.
    text = [_decoded(line, number, file) for number, line in enumerate(lines, 1)]
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    grids = {separator: _split(text, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda each: _regularity(grids[each].values()))
    if not grids[separator]:
        yield pa.table({})
        return
    if _regularity(grids[separator].values()) == 0:
        separator = ","
    ends, rows = zip(*grids[separator].items(), strict=True)
    header = _find_header(rows)
    names = _column_names(rows[header:], file)
    yield pa.table({name: pa.array([], pa.string()) for name in names})
    start = sum(map(len, lines[: ends[header]]))
    yield from _body(file, start, separator, names)


def _blocks(stream: IO[bytes], separator: str, file: File) -> Iterator[bytes]:
    """Runs of whole rows.

    Arrow's own streaming reader calls into Python from a thread that outlives an error, which
    can hang or abort the process as it exits.
    """
    inside_field = rf"[^{separator}\r\n]"
    quoted = rf'(?<!{inside_field})"[^"]*+(?:""[^"]*+)*"(?!")'
    row = rf'(?>(?:[^"\r\n]++|{quoted}|(?<={inside_field})")*)[\r\n]'
    whole_rows = re.compile(f"(?:{row})*".encode())
    rest = b""
    # A last row with no line end is given one.
    while data := stream.read(_BLOCK_BYTES) or (b"\n" if rest else b""):
        is_last, data = data == b"\n", rest + data
        if b'"' in data and (match := whole_rows.match(data)):
            end = match.end()
        else:
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        rest = data[end:]
        if len(rest) > _BLOCK_BYTES:
            raise _too_long(file)
        if rest and is_last:
            raise ValueError("a quote is never closed")
        if not data[:end].isspace() and end:
            yield data[:end]


def _body(file: File, start: int, separator: str, names: list[str]) -> Iterator[pa.Table]:
    ragged = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.replace(separator, "").strip(" \t\x1a"):
            return "skip"
        ragged.append(row)
        return "error"

    options = (
        pyarrow.csv.ReadOptions(column_names=names, block_size=3 * _BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    done = 0
    with file.open() as stream:
        line = 1 + stream.read(start).count(b"\n")
        for block in _blocks(stream, separator, file):
            _decoded(block, line, file)  # Arrow cannot even report a row that is not UTF-8.
            line += block.count(b"\n")
            copy = pa.BufferOutputStream()  # Arrow's threads must hold no Python object.
            copy.write(block)
            try:
                rows = pyarrow.csv.read_csv(pa.BufferReader(copy.getvalue()), *options)
            except pa.ArrowInvalid:
                if not ragged:
                    raise
                raise InputError(
                    f"Row {done + ragged[0].number:,} below the header of {file.name} has "
                    f"{ragged[0].actual_columns:,} fields, not {len(names):,}. The file is cut "
                    f"short, holds a line that is not data, or has {separator!r} or a quote in a "
                    "value that is not quoted."
                ) from None
            done += len(rows)
            yield rows


def _decoded(data: bytes, first_line: int, file: File) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{file.name} is not UTF-8 text: line {line:,} holds the byte "
            f"0x{error.object[error.start]:02X}. Mend that line, or save the file as UTF-8."
        ) from None


def _too_long(file: File) -> InputError:
    return InputError(
        f"{file.name} has a row of several megabytes, or a quote that is never closed. The limit "
        f"for a cell is {MAX_CELL_CHARACTERS:,} characters."
    )


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The first rows that are not blank, by the number of the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    filled = ((reader.line_num, row) for row in reader if "".join(row).strip())
    return dict(islice(filled, _HEAD_ROWS))


def _usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the most common number of fields, and that number."""
    widths = Counter(map(len, rows))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _regularity(rows: Collection[Sequence[str]]) -> float:
    """A share, since the wrong separator breaks a cell of several lines into more rows."""
    count, width = _usual_width(rows)
    return count / len(rows) if width > 1 else 0


def _find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as any: titles and notes leave most cells empty."""
    filled = [sum(bool(text.strip()) for text in row) for row in rows]
    width = _usual_width(rows)[1]
    most = max(count for count, row in zip(filled, rows, strict=True) if len(row) == width)
    for position, (count, row) in enumerate(zip(filled, rows, strict=True)):
        saved_index = count == most - 1 and not row[0].strip()
        is_comment = len(row) != width and row[0].startswith(("#", "sep="))
        if (count > 2 * most / 3 or saved_index) and not is_comment:
            return position
    return 0


def _column_names(rows: Sequence[Sequence[str]], file: File) -> list[str]:
    """From the first of the rows."""
    names = [text.strip() or f"Unnamed: {position}" for position, text in enumerate(rows[0])]
    if _is_data(names, [row for row in rows[1:] if len(row) == len(names) and row != rows[0]]):
        raise InputError(f"{file.name} begins with values, not column names. Add a header row.")
    check_names(names, file.name, cell)
    return names


def _is_data(names: list[str], body: list[Sequence[str]]) -> bool:
    """Whether the first row looks like those below it."""
    values = [float(name.replace(",", ".")) for name in names if _NUMBER.fullmatch(name)]
    # Numbered columns, years and wavelengths rise from left to right; a row of data does not.
    rises = values == sorted(values)
    if 2 * len(values) > len(names):
        return not rises
    recurring = 0
    for name, cells in zip(names, zip(*body, strict=True), strict=False):
        filled = [text.strip() for text in cells if text.strip()]
        is_named = not _NUMBER.fullmatch(name) and not name.startswith("Unnamed: ")
        if is_named and filled and all(map(_NUMBER.fullmatch, filled)):
            return False
        recurring += is_named and name in filled
    are_labels = all(value in range(1900, 2101) or value in range(13) for value in values)
    is_series = len(values) > 2 and (rises or values == sorted(values, reverse=True))
    return recurring > 1 or not (are_labels or is_series)


def _workbook_rows(file: File) -> Iterable[pa.Table]:
    calamine = import_extra("python_calamine", "excel", f"Reading {file.name}")
    with file.open() as stream:
        data = stream.read()
    try:
        cells: Any = (
            data and _choose_sheet(calamine.load_workbook(io.BytesIO(data)), file).to_python()
        )
    except calamine.CalamineError as error:
        raise ValueError(str(error)) from None
    if not cells:
        yield pa.table({})
        return
    head = [list(map(_cell_text, row)) for row in cells[:_HEAD_ROWS]]
    header = _find_header(head)
    names = _column_names(head[header:], file)
    body = cells[header + 1 :]
    yield pa.table(
        {
            name: pa.array([_cell_text(row[position]) or None for row in body], pa.string())
            for position, name in enumerate(names)
        }
    )


def _choose_sheet(workbook: Any, file: File) -> Any:
    names = workbook.sheet_names
    if file.sheet in names:
        return workbook.get_sheet_by_name(file.sheet)
    if file.sheet is None:
        sheets = sorted(map(workbook.get_sheet_by_name, names), key=lambda s: s.height * s.width)
        # Beside the one table there may be notes, which are far smaller.
        sizes = [sheet.height * sheet.width for sheet in sheets]
        if len(sheets) == 1 or sizes[-1] >= 10 * sizes[-2]:
            return sheets[-1]
    raise InputError(f"{file.name} has the sheets {listed(names)}. Name one, as FILE#{names[0]}.")


def _cell_text(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _as_chunks(batches: Iterable[pa.Table]) -> Chunks:
    return numbered(
        batch.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False) for batch in batches
    )
