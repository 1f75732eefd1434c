import numpy as np
import pandas as pd

from recsys_plugins.core.ids import Ids
from recsys_plugins.core.lists import Lists, MixedLists


def test_lists_of_several_blocks_are_saved_and_read_whole(tmp_path):
    users, items = (Ids.shuffled(pd.Series(range(count)).astype("str")) for count in (4000, 50))
    rng = np.random.default_rng(0)
    # Later users have longer lists, so that the depth is not known from the first block.
    filled = np.arange(200) < np.arange(users.size)[:, None] // 20
    listed, scores = rng.integers(1, 51, filled.shape, np.int32) * filled, rng.random(filled.shape, np.float32) * filled
    mixed = MixedLists(listed, scores, listed % 2, ["even", "odd"])
    mixed.save(tmp_path / "lists.parquet", users, items)

    loaded = Lists.load(tmp_path / "lists.parquet", users, items)
    assert np.array_equal(loaded.items, listed) and np.array_equal(loaded.scores, scores)
    assert pd.read_parquet(tmp_path / "lists.parquet")["model"].tolist() == mixed.frame()["model"].tolist()
