"""Choose the negatives for sampled ranking.

They are drawn once for all models, without replacement, from the items that could have been the target.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import STAGES, StageName
from recsys_plugins.errors import UserError


def with_negatives(split: Split, candidates: pd.DataFrame | None, rng: np.random.Generator) -> Split:
    """Return the split with its negatives: the dataset's `candidates` for test, or `protocol.negatives` drawn items."""
    count = split.protocol.negatives
    if split.grades_clicks and (count or candidates is not None):
        raise UserError(
            "Protocol next-click ranks all items. Remove protocol.negatives and the dataset's 'candidates'."
        )
    if candidates is not None:
        if split.protocol.splitter.tests_new_items:
            raise UserError(
                "Protocol cold-items ranks new items among themselves. Remove 'candidates' from the dataset."
            )
        given = _numbered_candidates(split, candidates)
        # Validation is sampled too, so that its figures are of the same kind as test's.
        count = int(given["user"].value_counts().median())
        return replace(split, negatives={"valid": _draw(split, "valid", count, rng), "test": given})
    if count:
        return replace(split, negatives={stage: _draw(split, stage, count, rng) for stage in STAGES})
    return split


def _draw(split: Split, stage: StageName, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draw up to `count` distinct items for each user who has a target in `stage`."""
    only_new_items = split.protocol.splitter.tests_new_items
    pool = np.unique(split.parts[stage]["item"]) if only_new_items else np.arange(1, split.item_ids.size)
    # With repeats, a user's earlier items may be negatives. Otherwise a repeated target would be easy to spot, as the
    # only candidate in the user's history.
    parts = [stage] if split.protocol.keeps_every_event else split.parts
    excluded = sum((split.histories(part).matrix(split.item_ids.size) for part in parts), split.seen(stage))
    excluded = excluded[:, pool].sorted_indices()
    users, drawn = np.unique(split.parts[stage]["user"]), []
    for user in users:
        taken = excluded.indices[excluded.indptr[user] : excluded.indptr[user + 1]]
        free = len(pool) - len(taken)
        places = np.sort(rng.choice(free, min(count, free), replace=False))
        # `places` count only the free items. To get positions in `pool`, add the number of taken items before each.
        drawn.append(pool[places + np.searchsorted(taken - np.arange(len(taken)), places, "right")])
    row_users = np.repeat(users, [len(items) for items in drawn])
    return pd.DataFrame({"user": row_users, "item": np.concatenate(drawn)}, dtype=np.int32)


def _numbered_candidates(split: Split, candidates: pd.DataFrame) -> pd.DataFrame:
    """Number the dataset's candidates, and check that every test user has some."""
    users, items = split.user_ids.numbers(candidates["user_id"]), split.item_ids.numbers(candidates["item_id"])
    tested = np.unique(split.parts["test"]["user"])
    if n_unknown := int((items == 0).sum()):
        example = candidates["item_id"].iloc[int(np.argmin(items))]
        logger.warning(f"Left out {n_unknown} candidates whose item is not in the catalogue, such as '{example}'.")
    given = pd.DataFrame({"user": users, "item": items})[np.isin(users, tested) & (items > 0)]
    if len(without := np.setdiff1d(tested, given["user"])):
        raise UserError(
            f"{len(without)} test users have no candidates, such as '{split.user_ids.text(without[:1])[0]}', "
            "and would count as certain hits. Add their negatives, or remove 'candidates' from the dataset."
        )
    return given.drop_duplicates().sort_values(["user", "item"], ignore_index=True)
