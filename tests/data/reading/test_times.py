"""Times as shops' systems write them, including those of wrong clocks."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_plugins.data.stray_times import stray_times
from recsys_plugins.pipeline.events import event_times
from tests.helpers import split_of

MOMENTS = pd.Series(pd.date_range("2024-01-01 08:00", periods=200, freq="17h"))
SECONDS = (MOMENTS - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
STRAY = "time far outside all the others"


def log(times, name="timestamp"):
    return f"user,item,{name}\n" + "".join(f"u{n % 11},i{n % 47},{time}\n" for n, time in enumerate(times))


@pytest.mark.parametrize(
    ("times", "strays"),
    [
        (MOMENTS, ["2042-03-05 10:00:00"]),
        (MOMENTS, ["2025-01-05", "9999-12-31", "0001-01-01", "1970-01-01"]),
        (SECONDS, [0]),
        ([1_000_000_000 + n // 10 * 31_536_000 for n in range(200)], [0]),
        (SECONDS, [-1, 2**31 - 1, 253402300799]),
        (SECONDS, [1704097380000]),
        (SECONDS * 1000, [0, 1704097380]),
        (MOMENTS.dt.strftime("%Y%m%d"), [0, 99991231]),
        (MOMENTS.dt.strftime("%Y%m%d%H%M"), [0, 204203051000]),
        (range(200), [1704097380]),
    ],
)
def test_a_few_stray_times_change_nothing_and_are_named(load, capsys, times, strays):
    clean, data = load(log(times)), load(log([*times, *strays]))
    assert (clean.dropped, data.dropped) == ({}, {STRAY: len(strays)})
    assert "events.csv, row 202: " in capsys.readouterr().err
    pd.testing.assert_frame_equal(data.events, clean.events)
    assert split_of(data).histories("train").times.dtype.kind == ("i" if isinstance(times, range) else "M")


def test_stray_times_are_judged_across_files_and_can_be_kept(write, load, capsys):
    write("logs/1.csv", log(SECONDS))
    write("logs/2.csv", log([0]))
    assert load(Path("logs/*.csv")).dropped == {STRAY: 1}
    assert "2.csv, row 2: 0" in capsys.readouterr().err
    assert len(load(Path("logs/*.csv"), check_plausibility=False).events) == 201


def test_many_stray_times_are_not_dropped_unasked(load, refusal):
    content = log([*SECONDS, *[0] * 50])
    assert all(part in refusal(content) for part in ("50 of 250 rows", "row 202: 0", "dataset.filters"))
    for bound in (1, "2020-01-01"):
        assert load(content, filters__timestamp__min=bound).events["timestamp"].tolist() == SECONDS.tolist()


def test_a_filter_by_date_is_not_misled_by_a_stray_number(load):
    data = load(log([*SECONDS, 253402300799]), filters__timestamp__max="2024-01-31")
    assert data.events["timestamp"].tolist() == SECONDS[MOMENTS < "2024-02-01"].tolist()


@pytest.mark.parametrize("seed", range(10))
def test_thin_tails_pauses_and_yearly_dates_are_no_strays(seed):
    rng = np.random.default_rng(seed)
    tail = rng.exponential(100, 5000)
    reopened = np.append(rng.uniform(0, 200, 900), rng.uniform(600, 630, 100))
    yearly = np.repeat(np.arange(6) * 365, [300, 300, 300, 300, 300, 2])
    for days in (tail, -5 * tail, reopened, yearly):
        assert not stray_times((1.5e9 + days * 86_400).astype(np.int64)).any()
    assert not stray_times(rng.geometric(0.05, 5000)).any()


@pytest.mark.parametrize("form", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_without_punctuation(load, refusal, form):
    digits = MOMENTS.dt.strftime(form)
    assert load(log(digits)).events["timestamp"].tolist() == MOMENTS.tolist()
    assert load(log(digits), time_format="number").events["timestamp"].tolist() == list(map(int, digits))
    assert "row 202" in refusal(log([*digits, digits[0].replace("202401", "202413")]))


def test_unix_times_that_begin_like_a_year_stay_unix_times(load):
    seconds = range(2_024_010_100, 2_024_010_100 + 200 * 977, 977)
    assert load(log(seconds)).events["timestamp"].tolist() == list(seconds)


def test_a_spreadsheets_day_numbers(load, capsys):
    serials, dates = [45292, 45654.75], [datetime(2024, 1, 1), datetime(2024, 12, 28, 18)]
    assert load(log(serials, "order_date")).events["timestamp"].tolist() == dates
    assert load(log(serials, "order_date"), time_format="number").events["timestamp"].tolist() == serials
    assert load(log(serials)).events["timestamp"].tolist() == serials
    assert "dataset.time_format=excel" in capsys.readouterr().err
    assert load(log(serials), time_format="excel").events["timestamp"].tolist() == dates
    assert load(log([45292.3493055556])).events["timestamp"].tolist() == [datetime(2024, 1, 1, 8, 23)]


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-01 10:00:00 UTC+01:00",
        "2024-03-01 04:00:00 GMT-0500",
        "2024-03-01 04:00:00 UTC\u221205:00",
        "2024-03-01 10:00 utc+1",
        "2024-03-01 14:30 GMT+5:30",
        "2024-03-01 10:00 (UTC+01:00)",
        "2024-03-01 10:00:00 +0100 CET",
        "2024-03-01 09:00:00 +0000 UTC",
        "2024-03-01T10:00:00+01:00[Europe/Paris]",
        "2024/03/01 7:00:00 PM GMT+10",
        "Fri Mar 01 2024 04:00:00 GMT-0500 (Eastern Standard Time)",
        "Fri Mar 01 10:00:00 GMT+01:00 2024",
    ],
)
def test_a_zone_east_of_greenwich_is_ahead_of_utc(load, written):
    assert load(log([written])).events["timestamp"].tolist() == [datetime(2024, 3, 1, 9)]


def test_times_with_and_without_a_zone_need_the_missing_zone(write, load, refusal):
    till, web = "2024-05-01 09:00:00", "2024-05-01 15:00:00 +1000"
    write("zones/till.csv", log([till]))
    write("zones/web.csv", log([web]))
    write("both.jsonl", "".join(f'{{"user": 1, "item": 2, "ts": "{t}"}}\n' for t in (till, "2024-05-01T05:00:00Z")))
    for source in (Path("zones/*.csv"), log([till, web]), Path("both.jsonl")):
        assert all(part in refusal(source) for part in (till, "dataset.time_zone"))
        times = load(source, time_zone="Australia/Sydney").events["timestamp"].tolist()
        assert times == [datetime(2024, 4, 30, 23), datetime(2024, 5, 1, 5)]
    assert "Europe/Berlin" in refusal(log([till]), time_zone="Mars")


def test_a_named_zone_with_a_format_and_with_a_placeholder(load):
    data = load(log(["10:00-01-02-2024"]), time_format="%H:%M-%d-%m-%Y", time_zone="Asia/Tokyo")
    assert data.events["timestamp"].tolist() == [datetime(2024, 2, 1, 1)]
    assert load(log([*MOMENTS, "9999-12-31 23:59"]), time_zone="America/New_York").dropped == {STRAY: 1}


def test_a_requests_times_in_any_notation():
    start, end = np.array(["2024-01-01", "2024-03-01"], "datetime64[us]")
    given = ["2024-03-02T01:00+01:00", 1709337600, "1709337600000", 1709337600e6, 20240302, 202403020000]
    times, moved = event_times(given, start, end)
    assert (times.tolist(), moved) == ([datetime(2024, 3, 2)] * len(given), [])


def test_a_long_gap_in_a_request_is_closed_and_the_order_kept():
    start, end = np.array(["2024-01-01", "2024-03-01"], "datetime64[s]")
    times, moved = event_times(["2042-01-03", "2024-03-11", "2042-01-01", "2001-01-01"], start, end)
    assert np.datetime_as_string(times, "D").tolist() == ["2024-03-13", "2024-03-11", "2024-03-11", "2001-01-01"]
    assert times[2] > times[1] and moved == ["2042-01-03", "2042-01-01"]
    times, moved = event_times([1e300, 150, None], np.int64(1), np.int64(100))
    assert (times.tolist(), moved) == ([151, 150, 152], [1e300])
