"""The faster ways that large data takes give the results of the plain ones."""

import numpy as np
import pandas as pd
import pytest

from recsys_plugins.core import histories
from recsys_plugins.core.histories import Histories
from recsys_plugins.data import stray_times
from recsys_plugins.data.dates import UNITS_PER_SECOND, as_dates
from recsys_plugins.data.ordering import instant_keys, order_of_instants


@pytest.mark.parametrize("step", [1, 2**29, 2**40])
@pytest.mark.parametrize("kind", ["int64", "float64", "datetime64[ms]"])
def test_instants_sort_by_user_then_time_then_position(kind, step):
    rng = np.random.default_rng(0)
    users, times = rng.choice(np.int32([1, 2, 2**31 - 1]), 500), (rng.integers(-4, 4, 500) * step).astype(kind)
    assert np.array_equal(order_of_instants(instant_keys(users, times)), np.lexsort((times, users)))


@pytest.mark.parametrize("events_at_once", [1, 7, 100, 10**6])
def test_counts_are_the_same_in_blocks_of_any_size(events_at_once, monkeypatch):
    monkeypatch.setattr(histories, "_EVENTS_AT_ONCE", events_at_once)
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 0, *rng.choice([0, 1, 30], 40), 30, 0])
    events = Histories(offsets.copy(), items := rng.integers(1, 20, offsets[-1], np.int32), np.zeros(offsets[-1]))
    expected, before = np.zeros((len(events), 20)), items.copy()
    np.add.at(expected, (events.owners, items), 1)
    counts = events.counts(20)
    assert np.array_equal(counts.toarray(), expected) and counts.nnz == np.count_nonzero(expected)
    assert np.array_equal(events.items, before) and np.array_equal(events.offsets, offsets)


@pytest.mark.parametrize("unit", UNITS_PER_SECOND)
def test_whole_unix_times_become_the_dates_that_pandas_gives(unit):
    times = pd.Series([1_700_000_000, 900_000_001], [5, 2], name="timestamp") * UNITS_PER_SECOND[unit]
    pd.testing.assert_series_equal(as_dates(times), pd.to_datetime(times, unit=unit))


@pytest.mark.parametrize("kind", ["int64", "datetime64[s]"])
@pytest.mark.parametrize("odd_time", [1_700_000_001, 1_750_000_000, 1_000_000_000, 0])
def test_a_stray_time_outside_the_sample_is_found(odd_time, kind, monkeypatch):
    monkeypatch.setattr(stray_times, "_SAMPLE", 50)
    times = np.random.default_rng(0).integers(1_700_000_000, 1_710_000_000, 1000)
    times[1] = odd_time
    assert np.flatnonzero(stray_times.stray_times(times.astype(kind))).tolist() == [1] * (odd_time != 1_700_000_001)
