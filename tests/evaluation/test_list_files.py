import numpy as np
import pandas as pd

from recsys_plugins.core import ids, lists
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.lists import Lists, MixedLists


def test_lists_of_several_blocks_are_saved_and_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(ids, "_ROWS_AT_ONCE", 2000)
    monkeypatch.setattr(lists, "_SLOTS_AT_ONCE", 2000)
    users, items = (Ids.shuffled(pd.Series(range(count)).astype("str")) for count in (400, 50))
    rng = np.random.default_rng(0)
    # Later users have longer lists, so that the depth is not known from the first block.
    filled = np.arange(20) < np.arange(users.size)[:, None] // 20
    listed, scores = rng.integers(1, 51, filled.shape, np.int32) * filled, rng.random(filled.shape, np.float32) * filled
    mixed = MixedLists(listed, scores, listed % 2, ["even", "odd"])
    mixed.save(tmp_path / "lists.parquet", users, items)

    loaded = Lists.load(tmp_path / "lists.parquet", users, items)
    assert np.array_equal(loaded.items, listed) and np.array_equal(loaded.scores, scores)
    assert pd.read_parquet(tmp_path / "lists.parquet")["model"].tolist() == mixed.frame()["model"].tolist()


def test_a_file_does_not_repeat_all_ids_in_each_block(tmp_path, monkeypatch):
    users, items = Ids.shuffled(pd.Series(np.arange(5000).astype(str))), Ids.shuffled(pd.Series(["a"]))
    rows = pd.DataFrame({"user": np.arange(1, users.size, dtype=np.int32), "item": np.int32(1)})
    ids.write_rows(whole := tmp_path / "whole.parquet", [rows], users, items)
    monkeypatch.setattr(ids, "_ROWS_AT_ONCE", 500)
    ids.write_rows(cut := tmp_path / "cut.parquet", [rows[:2000], rows[2000:]], users, items)
    assert cut.stat().st_size < 1.5 * whole.stat().st_size
    assert ids.read_rows(cut, users, items).equals(rows)
