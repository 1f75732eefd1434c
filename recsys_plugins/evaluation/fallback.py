"""Decide whether users whom a model cannot serve get recently popular items, or the most popular of all time."""

from dataclasses import replace

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ranking import best_of, rank, rows_at_once
from recsys_plugins.core.trends import TRENDING_DAYS, decayed_counts, in_time_unit
from recsys_plugins.data.split import Split
from recsys_plugins.evaluation.metrics import user_metrics
from recsys_plugins.evaluation.revenue import is_revenue
from recsys_plugins.evaluation.statistics import paired_difference

_MIN_NEW_USERS = 100
_MAX_USERS = 2000


def with_chosen_fallback(split: Split) -> Split:
    """Return the split with recent popularity as its fallback, if that is significantly better on validation.

    Recent popularity uses the default half-life of the model Trending. The comparison is made on the users without
    training events, since they get the fallback. If there are few of those, it is made on all validation users.
    """
    if not split.info.ordered or split.parts["train"].empty or split.parts["valid"].empty:
        return split
    train, n_items = split.histories("train"), split.item_ids.size
    users = np.unique(split.parts["valid"]["user"])
    new = users[train.lengths[users] == 0]
    # Users are numbered by a hash of their id, so the first ones are a fair sample.
    users = (new if len(new) >= _MIN_NEW_USERS else users)[:_MAX_USERS]
    half_life = in_time_unit(TRENDING_DAYS, train)
    recent, all_time = (_lead_metric(split, users, decayed_counts(train, n_items, h)) for h in (half_life, np.inf))
    if recent.mean() <= all_time.mean() or not paired_difference(recent, all_time).significant:
        return split
    return replace(split, info=split.info.model_copy(update={"fallback_half_life": half_life}))


def _lead_metric(split: Split, users: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each user's lead metric on validation, if the items are ranked by the same `scores` for everyone."""
    protocol, n_items = split.protocol, len(scores)
    valid = Histories.of_users(split.parts["valid"], split.user_ids.size)
    # On a sample of users, revenue would be decided by a few large orders.
    metric = f"ndcg@{protocol.lead_k}" if is_revenue(protocol.lead_metric) else protocol.lead_metric
    ranked = best_of(np.arange(1, n_items), scores[1:], n_items)[0]
    values, step = [], rows_at_once(n_items)
    for block in np.split(users, range(step, len(users), step)):
        seen = None if protocol.keeps_every_event else split.histories("train").take(block).matrix(n_items)
        # Only the items with the highest scores can be listed: k of them, and as many as a user has seen.
        top = np.append(0, np.sort(ranked[: protocol.lead_k + (0 if seen is None else seen.getnnz(axis=1).max())]))
        hidden = None if seen is None else seen[:, top]
        lists = rank(np.broadcast_to(scores[top], (len(block), len(top))), protocol.lead_k, hidden)
        values.append(user_metrics(top[lists.items], valid.take(block).matrix(n_items), [protocol.lead_k])[metric])
    return np.concatenate(values)
