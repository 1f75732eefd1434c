"""Files that could pass for something else."""

import pandas as pd
import pytest

WORDY = "u1,i1,member,video,rating\nu1,i2,guest,video,rating\nu2,i1,member,movie,play\n"
PAIRS = [["u1", "i1"], ["u1", "i2"], ["u2", "i1"]]


@pytest.mark.parametrize(
    "above", ["", "user_id,item_id,plan,kind,what\n", "Export\n\nuser_id,item_id,plan,kind,what\n"]
)
def test_values_that_are_also_usual_names_make_no_header(rows, above):
    assert rows(above + WORDY) == PAIRS


def test_an_unrecognised_header_is_not_replaced_by_such_a_row(rows, refusal):
    content = "account,asset,plan,kind,what\n" + WORDY
    assert "Its columns are: 'account', 'asset'" in refusal(content)
    assert rows(content, columns__user="account", columns__item="asset") == PAIRS


@pytest.mark.parametrize("between", ["", "u1,i2,x\n"])
def test_two_stray_quotes_swallow_no_rows(rows, refusal, between):
    content = f'user_id,item_id,title\nu1,i1,"Weird\n{between}u2,i3,Vinyl 12"\nu3,i1,x\n'
    assert "row 2" in refusal(content)
    assert len(rows(content, quoted=False)) == content.count("\n") - 1


def test_long_prose_with_commas_and_line_breaks_is_one_cell(rows):
    review = "Good, really.\nI loved it, yes, truly. " * 10_000
    assert rows(f'user_id,item_id,review\nu1,i1,"{review}"\nu1,i2,x\nu2,i1,x\n') == PAIRS


@pytest.mark.parametrize("names", ["order_date,time", "InvoiceDate,InvoiceTime", "order_date,order_time", None])
def test_a_time_of_day_beside_the_date_is_used(load, names):
    content = (f"user,item,{names}\n" if names else "") + "u1,i1,2020-09-21,14:47:00\nu1,i2,2020-09-21,09:05:00\n"
    assert load(content).events["timestamp"].tolist() == [pd.Timestamp(f"2020-09-21 {t}") for t in ("14:47", "09:05")]


def test_a_duration_is_no_time_of_day(load):
    events = load("user,item,date,watch_time\nu1,i1,2020-09-21,14:47\n").events
    assert events["timestamp"].tolist() == [pd.Timestamp("2020-09-21")]


@pytest.mark.parametrize(("dates", "form"), [(["12.2020", "01.2021"], "%m.%Y"), (["301220", "030421"], "%d%m%y")])
def test_dates_that_look_like_numbers_need_their_format(load, refusal, dates, form):
    content = "user,item,date\nu1,i1,{}\nu1,i2,{}\n".format(*dates)
    assert "time_format" in refusal(content)
    assert load(content, time_format=form).events["timestamp"].dt.year.tolist() == [2020, 2021]


def test_a_padded_counter_is_a_time(load):
    assert load("user,item,time\nu1,i1,000001\nu1,i2,010203\n").events["timestamp"].tolist() == [1, 10203]


def test_a_file_that_is_not_as_compressed_as_its_name_says(write, refusal):
    assert "events.csv.gz cannot be read" in refusal(write("events.csv.gz", "user,item\nu1,i1\n"))
