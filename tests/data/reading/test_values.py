from datetime import datetime

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


def table(column, *cells):
    return f"user;item;{column}\n" + "".join(f"a;i{place};{cell}\n" for place, cell in enumerate(cells))


@pytest.fixture
def read(rows):
    return lambda column, *cells, **settings: [row[2] for row in rows(table(column, *cells), **settings)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["4", "+.5", "-1e1"], [4, 0.5, -10]),
        (["4,5", "1,234"], [4.5, 1.234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1 000", "0,125"], [1234.5, 1000, 0.125]),
    ],
)
def test_numbers(read, cells, values):
    assert read("rating", *cells) == values


def test_a_comma_that_could_be_either_is_not_guessed_at(read, refusal):
    assert "dataset.decimal" in refusal(table("rating", "1,234", "5"))
    assert read("rating", "1,234", decimal=",") == [1.234]
    assert read("rating", "1,234", decimal=".") == read("rating", "1.234", decimal=",") == [1234]


@pytest.mark.parametrize("cell", ["five", "inf", "#DIV/0!", "4 stars", "4,5", "0x10"])
def test_a_number_that_cannot_be_read_names_file_row_and_column(refusal, cell):
    assert refusal(table("rating", "1.5", "2.5", cell)).startswith(f"events.csv, row 4, column 'rating': '{cell}'")


def test_a_row_without_a_rating_is_still_an_interaction(load, read, capsys):
    assert pd.isna(read("rating", "0", "", "n/a", "NULL")).tolist() == [False, True, True, True]
    assert "3 rows have no rating" in capsys.readouterr().err
    assert list(load("user,item,rating,time\na,b,,\n").events) == ["user_id", "item_id"]


@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000, 1_700_000_000_000_000_000, 1])
def test_epochs_keep_every_digit(read, start):
    assert read("time", start + 1, start) == read("time", f"{start + 1}.0", f"{start}.0") == [start + 1, start]


def test_fractions_of_a_second_keep_every_digit(read):
    assert read("time", "1700000000.25", "1700000000") == [1700000000.25, 1700000000]
    assert [time.value for time in read("time", "1700000000.000000002", "1700000000.1")] == [
        1700000000_000000002,
        1700000000_100000000,
    ]
    assert read("time", "2024-01-02T00:00:00.000000001")[0].nanosecond == 1


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(
        ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y"]
    ),
    st.sampled_from([" %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S UTC", " %H:%M:%S+00:00"]),
)
def test_written_dates_come_back(read, moments, date, clock):
    # The last leaves only one order of day, month and year.
    moments = [moment.replace(microsecond=0) for moment in moments] + [datetime(1999, 12, 31)]
    assert read("time", *(moment.strftime(date + clock) for moment in moments)) == moments


def test_zones_are_brought_to_utc(read):
    assert read("time", "2024-01-02T12:00:00+02:00", "2024-01-02T11:00Z") == [datetime(2024, 1, 2, h) for h in (10, 11)]


def test_day_and_month_are_never_guessed(read, refusal):
    cells = ("1/1/2024 8:26", "1/2/2024")
    message = refusal(table("time", *cells))
    assert "row 3" in message
    assert "dataset.date_order=dmy" in message
    assert read("time", *cells, date_order="dmy")[1] == datetime(2024, 2, 1)
    assert read("time", *cells, date_order="mdy")[1] == datetime(2024, 1, 2)
    assert "dataset.date_order=ymd" in refusal(table("time", "24/01/31"))
    assert read("time", "01022024", time_format="%d%m%Y") == [datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["2024-01-02", ""], "an empty cell"),
        (["2024-01-02", "today"], "not a time"),
        (["2024-01-02", "2024-13-01"], "not a time"),
        (["2024-01-02", "2024-02-30"], "not a time"),
        (["2024-01-02", "10:30"], "not a time"),
        (["2024-01-02", "5 Jan"], "not a time"),
        (["2024-01-02", "1700000000"], "not a time"),
        (["2024-01-02 10:00", "2024-01-02 10:00 EST"], "not a time"),
        (["31/01/2024", "01/31/2024"], "not a time"),
        (["2024-01-02T10:00Z", "2024-01-02T10:00"], "no time zone"),
        (["1700000000", "1700000000000", "1700000001"], "milliseconds"),
        (["1700000000", "soon", "1700000001"], "not a number"),
    ],
)
def test_a_time_that_cannot_be_put_in_order_stops_the_run(refusal, cells, cause):
    message = refusal(table("time", *cells))
    assert message.startswith("events.csv, row 3, column 'time'")
    assert cause in message


def test_digits_with_the_year_last_are_not_taken_for_a_count(refusal):
    assert "dataset.time_format" in refusal(table("time", "31012024", "01022024"))


def test_a_date_and_a_time_of_day_in_two_columns(rows):
    expected = [["a", "b", datetime(2024, 1, 31, 9, 5)]]
    assert rows("user,item,Time,Date\na,b,9:05,31.01.2024\n") == expected
    assert rows("user,item,day,hour\na,b,2024-01-31,09:05\n", columns__time="day+hour") == expected
