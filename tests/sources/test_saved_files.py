import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import unicodedata

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftguard as sg
from shiftguard._sources import grids
from shiftguard._table.reading.frames import read_frame
from tests.sources.samples import as_read, assert_same_values, customers
from tests.sources.stores import write_frame

TABLE = customers(120, seed=1)
CLEAN = TABLE.to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")
GROUPED = TABLE.assign(amount=TABLE.amount.map("{:,.2f}".format))


def german(frame):
    amounts = frame.amount.str.translate(str.maketrans(",.", ".,"))
    return frame.assign(amount=amounts).to_csv(index=False, sep=";", decimal=",")


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "thousands commas": GROUPED.to_csv(index=False),
    "thousands points": german(GROUPED),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": "\ufeff" + TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "a title": "Customers, 2024\n\n" + CLEAN,
    "a title in a cell": "Customers,,,,,,,,\n,,,,,,,,\n" + CLEAN,
    "a separator hint": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "empty rows": f"{HEADER}\n\n,,,,,,,,\n   \n{BODY},,,,,,,,\n\n",
    "a saved index": TABLE.to_csv(),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "capitals in the header": f"{HEADER.upper()}\n{BODY}",
    "spaces after separators": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "NA for nulls": TABLE.to_csv(index=False, na_rep="NA"),
    "capital booleans": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
}


def saved(folder, content, name="batch.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("other", ["frame", "csv"])
def test_a_csv_gives_the_same_values_however_it_was_saved(tmp_path, way, other):
    reference = TABLE if other == "frame" else saved(tmp_path, CLEAN, "clean.csv")
    for frame in as_read(reference, saved(tmp_path, SAVED[way])):
        assert_same_values(frame, TABLE)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_a_compressed_file_is_read_whole_or_refused_by_name(tmp_path, suffix, pack):
    packed = pack(CLEAN.encode())
    assert_same_values(read_frame(saved(tmp_path, packed, f"A.CSV.{suffix}")), TABLE)
    with pytest.raises(sg.InputError, match=f"cut.csv.{suffix} is cut short"):
        read_frame(saved(tmp_path, packed[:-40], f"cut.csv.{suffix}"))


def test_a_zipped_csv_is_read(tmp_path):
    TABLE.to_csv(tmp_path / "batch.csv.zip", index=False)
    assert_same_values(read_frame(tmp_path / "batch.csv.zip"), TABLE)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"batch.{suffix}"
    {
        "csv": lambda: TABLE.to_csv(path),
        "jsonl": lambda: TABLE.to_json(path, orient="records", lines=True, date_format="iso"),
        "parquet": lambda: TABLE.to_parquet(path),
        "xlsx": lambda: TABLE.to_excel(path),
    }[suffix]()
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(sg.InputError, match=f"batch.{suffix}.*cut short"):
        read_frame(path)


def test_damage_inside_a_parquet_file_is_not_taken_for_an_outage(tmp_path):
    write_frame(TABLE, tmp_path / "batch.parquet")
    data = (tmp_path / "batch.parquet").read_bytes()
    with pytest.raises(sg.InputError, match=r"batch\.parquet is cut short, corrupt"):
        read_frame(saved(tmp_path, data[:200] + bytes(300) + data[500:], "batch.parquet"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "Total,5,6,,,,,,\n", "holds totals"),
        ("a,b\n" + '"1,234",x\n"5,678",y\n', "holds “1,234”.*decimal point or divides thousands"),
        ("5.1,3.5,1.4\n4.9,3.0,1.4\n", "Add a header row"),
        ("a,b,a\n1,2,3\n", "named “a”"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Row 2 below the header .* has 3 fields, not 2"),
        (",".join(f"c{n}" for n in range(5001)), "5,001 columns.*limit is 5,000"),
        ('a,b\n1,"x"\n2,"y', "cut short.*quote is never closed"),
        ("a,b\n1," + "x" * 9_000_000, "limit for a cell"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_safely_gets_a_message_with_the_cause(tmp_path, content, cause):
    with pytest.raises(sg.InputError, match=cause):
        read_frame(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "name"),
    [("", "a.csv"), (HEADER, "a.csv"), (HEADER + "\n", "a.csv"), ("", "a.jsonl"), ("", "a.xlsx")],
)
def test_a_file_with_no_rows_is_an_empty_batch(tmp_path, content, name):
    report = sg.compare(TABLE, saved(tmp_path, content, name))
    assert (report.verdict.action, report.incoming_rows) == ("block", 0)


@pytest.mark.parametrize("name", ["gone.csv", "gone.parquet", "gone", "gone/*.csv", "."])
def test_a_missing_file_is_worth_a_retry(tmp_path, name):
    with pytest.raises(sg.SourceError, match="Cannot read"):
        read_frame(tmp_path / name)


@pytest.mark.parametrize("text", ["NA", "None", "null", "007"])
@pytest.mark.parametrize("flipped", [False, True])
def test_text_in_a_typed_table_is_the_same_text_in_its_csv(tmp_path, text, flipped):
    frame = pd.DataFrame({"code": [text, "12", None], "x": [1, 2, 3]})
    tables = [frame, saved(tmp_path, frame.to_csv(index=False))]
    for found in as_read(*(tables[::-1] if flipped else tables)):
        assert_same_values(found, frame)


def test_a_csv_agrees_with_what_pandas_makes_of_it(tmp_path):
    path = saved(tmp_path, ",code,result\n0,007,None\n1,012,high\n")
    assert_same_values(*as_read(pd.read_csv(path), path))


def test_durations_survive_a_csv(tmp_path):
    frame = pd.DataFrame({"wait": pd.to_timedelta([90, -5, None], "s"), "x": 1})
    assert_same_values(as_read(frame, saved(tmp_path, frame.to_csv(index=False)))[1], frame)


def test_a_csv_of_several_blocks_is_typed_by_all_its_rows(tmp_path):
    rows = f'1,"{"a" * 500}\n{"b" * 500}"\n' * 9000
    frame = read_frame(saved(tmp_path, f"x;note\n{rows.replace(',', ';')}2,5;c\n"))
    assert (len(frame), frame.index[-1], frame.x.sum()) == (9001, 9000, 9002.5)


def test_a_fault_early_in_a_large_csv_lets_the_process_exit_cleanly(tmp_path):
    rows = b"1,2\n" * 10_000_000
    path = saved(tmp_path, gzip.compress(b"a,b\n1,2\n3\n" + rows, 1), "a.csv.gz")
    code = "import sys; from shiftguard._table.reading.frames import read_frame; "
    code += "read_frame(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, timeout=120)
    assert done.returncode == 1
    assert b"InputError: Row 2" in done.stderr


@given(cells=st.lists(st.text(alphabet='a,"\r\n', max_size=5), min_size=1, max_size=20))
def test_blocks_never_end_inside_a_quoted_cell(cells):
    rows = ['5" pipe,1\n', *(f'x,"{cell.replace(chr(34), 2 * chr(34))}"\r\n' for cell in cells)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grids, "_BLOCK_BYTES", 19)
        blocks = list(grids._blocks(io.BytesIO("".join(rows).encode()), ",", None))
    parsed = [row for b in blocks for row in csv.reader(io.StringIO(b.decode(), newline="")) if row]
    assert parsed == [['5" pipe', "1"], *(["x", cell] for cell in cells)]


def test_zeros_that_a_spreadsheet_dropped_are_not_a_shift(tmp_path):
    stripped = saved(tmp_path, TABLE.astype({"zip": int}).to_csv(index=False))
    assert_same_values(*as_read(TABLE, stripped))


def test_codes_stay_text_in_a_batch_where_all_look_like_numbers(tmp_path):
    reference = pd.DataFrame({"code": ["250.10", "V57"]})
    assert as_read(reference, saved(tmp_path, "code\n250.10\n"))[1].code.tolist() == ["250.10"]


def test_rows_of_nulls_are_kept_where_the_typed_table_has_them_too(tmp_path):
    frame = pd.DataFrame({"x": [1.5, None, 2.5], "y": [None, None, 1.5]})
    assert_same_values(as_read(frame, saved(tmp_path, frame.to_csv(index=False)))[1], frame)


def test_skipped_rows_leave_the_others_where_pandas_puts_them(tmp_path):
    path = saved(tmp_path, SAVED["empty rows"])
    report = sg.compare(path, TABLE, key="customer")
    assert report.reference_keys.to_dict() == pd.read_csv(path).customer.dropna().to_dict()
    assert "Empty rows of the reference are skipped: 2." in report.warnings


@pytest.mark.parametrize("max_rows", [100, 5000])
def test_a_word_among_numbers_blocks_and_is_quoted_even_if_not_drawn(tmp_path, max_rows):
    dirty = customers(3000, seed=2).astype({"amount": object})
    dirty.loc[100, "amount"] = "about 12"
    verdict = sg.compare(TABLE, saved(tmp_path, dirty.to_csv()), max_rows=max_rows).verdict
    assert verdict.action == "block"
    assert "about 12" in verdict.reasons[0].message


def test_a_row_of_units_in_the_reference_does_not_hide_its_columns(tmp_path):
    reference = saved(tmp_path, f"{HEADER}\n,EUR,,,,,,,\n{BODY}", "reference.csv")
    report = sg.compare(reference, saved(tmp_path, CLEAN))
    assert any("is compared as numbers" in warning for warning in report.warnings)
    assert sg.compare(reference, TABLE.assign(amount=TABLE.amount * 1000)).verdict.action == "block"


def test_json_lines_with_separate_accents_hold_the_same_text(tmp_path):
    path = saved(tmp_path, '{"city": "Zu\\u0308rich"}\n', "a.jsonl")
    assert as_read(TABLE, path)[1].city.tolist() == ["Zürich"]


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y"])
def test_another_date_spelling_is_not_a_shift(tmp_path, spelling):
    path = saved(tmp_path, customers(120, seed=2).to_csv(index=False, date_format=spelling))
    assert sg.compare(TABLE, path).verdict.action == "pass"


def test_options_may_name_columns_in_another_case(tmp_path):
    path = saved(tmp_path, SAVED["capitals in the header"])
    report = sg.compare(path, TABLE, target="member", key="Customer", ignore=["amount"])
    assert report.reference_keys.name == "CUSTOMER"
    assert set(report.shift.importances) == {"AGE", "SCORE", "GAP", "CITY", "ZIP"}


def test_columns_that_differ_only_in_case_stay_apart(tmp_path):
    frame = pd.DataFrame({"x": [1], "X": [2]})
    assert_same_values(as_read(frame, saved(tmp_path, "X,x\n2,1\n"))[1], frame)


@pytest.mark.parametrize("keys", [["007", "1"], ["1.10", "1.1"], ["9" * 25, "NA"]])
def test_a_key_comes_back_as_it_was_written(tmp_path, keys):
    path = saved(tmp_path, pd.DataFrame({"k": keys, "x": 1}).to_csv(index=False))
    assert as_read(path, path, key="k")[0].k.tolist() == keys


def test_cells_of_several_lines_do_not_outvote_the_separator(tmp_path):
    frame = pd.DataFrame({"x": [1, 2], "word": 'a|\n"|z'})
    assert_same_values(read_frame(saved(tmp_path, frame.to_csv(index=False))), frame)


def test_a_workbook_is_read_below_its_title_and_beside_its_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["Sent on Monday"]}).to_excel(book, sheet_name="notes", index=False)
        TABLE.to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False)
        book.sheets["data"]["A1"] = "Customers"
    assert_same_values(read_frame(tmp_path / "book.xlsx"), TABLE)


def test_a_workbook_of_several_tables_needs_its_sheet_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        TABLE.to_excel(book, sheet_name="May")
        TABLE.head(50).to_excel(book, sheet_name="June")
    with pytest.raises(sg.InputError, match="`May` and `June`"):
        read_frame(tmp_path / "book.xlsx")
    assert len(read_frame(f"{tmp_path}/book.xlsx#June")) == 50


@given(
    numbers=st.lists(st.floats(allow_nan=False), min_size=1, max_size=8),
    words=st.text(alphabet='ab,;|"\n\té', max_size=6),
    separator=st.sampled_from(",;\t|"),
)
def test_any_numbers_and_text_survive_a_csv(tmp_path_factory, numbers, words, separator):
    frame = pd.DataFrame({"x": numbers, "word": f"a{words}z", "half": 0.5})
    path = saved(tmp_path_factory.mktemp("csv"), frame.to_csv(index=False, sep=separator))
    assert_same_values(read_frame(path), frame)
