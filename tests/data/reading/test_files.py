import csv
import gzip
import io
from datetime import date, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

CLEAN = "user,item,rating,note\n007,NA,4.5,a\n7,null,3,b\n[PAD],034545104X,1,c\n"
ROWS = [["007", "NA", 4.5], ["7", "null", 3.0], ["[PAD]", "034545104X", 1.0]]
SEMICOLONS = CLEAN.replace(",", ";")
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons and a decimal comma": SEMICOLONS.replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "double colons": CLEAN.replace(",", "::"),
    "runs of spaces": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "BOM": "\ufeff" + CLEAN,
    "BOM before a quote": "\ufeff" + CLEAN.replace("user", '"user"'),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("a\n", "a\n\n  \n,,,\n") + ",,,\n\n",
    "title": "Ratings, March 2024\nDate;2024-04-01\n\n" + SEMICOLONS,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "quoted line break": CLEAN.replace(",a", ',"one, ""two""\r\nthree"'),
    "inch mark": CLEAN.replace(",a", ',12" pan'),
    "padded with NUL": CLEAN.replace("null", "null\0\0"),
    "short row": CLEAN.replace(",b", ""),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no header": "007,NA,4.5\n7,null,3\n[PAD],034545104X,1\n",
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, rows, content):
    assert rows(content) == ROWS
    assert load(content).dropped == {}


@pytest.mark.parametrize("name", ["events", "events.DAT", "events.log", "events.csv.gz"])
def test_the_extension_does_not_matter(write, rows, name):
    assert rows(write(name, gzip.compress(CLEAN.encode()) if name.endswith("gz") else CLEAN)) == ROWS


id_text = st.text("aZ07é[]'\",;| \t", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(id_text, id_text), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_comes_back(rows, pairs, separator, line_end, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(
        [("user", "item"), *pairs]
    )
    assert rows(text.getvalue()) == [list(pair) for pair in pairs]


def test_rows_keep_their_numbers_after_empty_rows_and_quotes(refusal):
    content = "user,item,rating\n" + "a,b,1\n\n" * 10 + 'a,"b",1\n' * 10 + "a,b,five\n"
    assert refusal(content).startswith("events.csv, row 32, column 'rating': 'five' is not a number")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "events.csv is empty"),
        ("user,item\n", "no rows"),
        ("user,item,rating\na,b,4\na,c,4,5\n", "row 3: 4 values, but the table has 3"),
        ('user,item,note\na,b,"open\na,c,x\n', "row 2: a value that opens with a quote"),
        ('user,item,note\na,b,"open\na,c,"again\n', "row 2: a value that opens with a quote"),
        ('user,item\na,"b\nc,d"\n', "stray quote"),
        ("user,item\na,1.23457E+12\n", "rounded"),
        ("user,item\nJosé,b\n".encode("cp1252"), "--set dataset.encoding="),
        ("user,item\na,b\n".encode("utf-16"), "--set dataset.encoding="),
        ("user,item\na,b\n".encode("utf-16-le"), "--set dataset.encoding="),
        ("user~item\na~b\n", "--set dataset.separator="),
        ("user,101,102\n1,5,3\n2,4,4\n", "No item column"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(refusal, content, cause):
    assert cause in refusal(content)


def test_the_settings_that_messages_offer_work(rows, refusal):
    for encoding in ("cp1252", "utf-16"):
        assert rows("user,item\nJosé,b\n".encode(encoding), encoding=encoding) == [["José", "b"]]
    assert rows("user~item\na~b\n", separator="~") == [["a", "b"]]
    assert rows('user\titem\na\t"b\nc\td\n', quoted="false", separator="tab") == [["a", '"b'], ["c", "d"]]
    assert rows('user,item\na,"b\\"c"\n', escape="\\") == [["a", 'b"c']]
    assert "dataset.encoding" in refusal(CLEAN, encoding="klingon")


@pytest.mark.parametrize(
    ("name", "cause"), [("a.parquet", "Parquet"), ("a.xlsx", "spreadsheet"), ("a.zip", "Unpack"), ("a.json", "JSON")]
)
def test_a_file_that_is_not_what_its_name_says(write, refusal, name, cause):
    assert cause in refusal(write(name, CLEAN))


def test_parquet_keeps_long_ids_beside_a_gap(load, rows):
    table = {"userId": [2**60 + 1, None], "itemId": ["007", "7"], "date": [date(2024, 1, 2)] * 2}
    pq.write_table(pa.table(table), "a.parquet")
    assert rows(Path("a.parquet")) == [[str(2**60 + 1), "007", datetime(2024, 1, 2)]]
    assert load(Path("a.parquet")).dropped == {"no user": 1}


def test_excel_with_a_title_numbers_as_ids_and_other_sheets(rows, refusal):
    sales = pd.DataFrame(
        {"CustomerID": [17850, "007"], "StockCode": [71053, "85123A"], "Date": datetime(2024, 2, 1, 8, 5)}
    )
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"About": ["this book"]}).to_excel(book, sheet_name="notes", index=False)
        sales.to_excel(book, sheet_name="2024", index=False, startrow=2)
        book.sheets["2024"]["A1"] = "Sales"
    expected = [["17850", "71053", datetime(2024, 2, 1, 8, 5)], ["007", "85123A", datetime(2024, 2, 1, 8, 5)]]
    assert rows(Path("a.xlsx")) == expected
    with pd.ExcelWriter("a.xlsx", mode="a") as book:
        sales[:1].to_excel(book, sheet_name="2025", index=False)
    assert "--set dataset.sheet=" in refusal(Path("a.xlsx"))
    assert rows(Path("a.xlsx"), sheet="2025") == expected[:1]


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: f.convert_dtypes(dtype_backend="pyarrow"), "categories"])
def test_a_dataframe_is_read_like_a_file_and_left_alone(rows, convert):
    when = pd.Timestamp("2024-01-02 12:00:00.000000001", tz="Europe/Paris")
    frame = pd.DataFrame(
        {"User ID": [1, None, 2], "sku": ["NA", "b", " c"], "stars": [5, 4, 3], "time": when}, [9, 9, 4]
    )
    frame = frame.astype("category") if convert == "categories" else convert(frame)
    before, in_utc = frame.copy(), pd.Timestamp("2024-01-02 11:00:00.000000001")
    assert rows(frame) == rows(frame.set_index("sku")) == [["1", "NA", 5, in_utc], ["2", "c", 3, in_utc]]
    pd.testing.assert_frame_equal(frame, before)


def test_ids_that_a_dataframe_has_damaged_or_nested_are_refused(refusal):
    assert "lost digits" in refusal(pd.DataFrame({"user": [2**60 + 1, None], "item": "a"}))
    assert "holds lists" in refusal(pd.DataFrame({"user": ["a"], "item": [["b", "c"]]}))


def test_ids_written_as_floats_meet_the_same_ids_in_another_file(write, rows):
    test = write("test.csv", "user,item\n12,2.0\n12,2\n")
    assert rows("user,item\n12.0,1\n,1\n", test=test) == [
        ["12", "1", "train"],
        ["12", "2.0", "test"],
        ["12", "2", "test"],
    ]
