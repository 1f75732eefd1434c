"""The rules that choose TwoTower's settings from the data and the protocol, where the user has not set them."""

from typing import Any, Self

import numpy as np

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.errors import UserError
from recsys_plugins.models.two_tower.settings import TwoTowerSettings

_SPARSE_ROWS_PER_ITEM = 20
_SPARSE_MIN_ITEMS = 2000
# Where baskets or periods are evaluated, the number of epochs is chosen to train on about this many rows in all.
_ROW_BUDGET = 1_200_000


class ResolvedSettings(TwoTowerSettings):
    """TwoTower's settings for one training set, in which each setting that was None has been given a value."""

    embedding_size: int
    temperature: float
    use_ids: bool
    use_item_ids: bool
    use_text: bool
    history_length: int
    recent_windows: list[int]
    share_item_table: bool
    horizon: float
    half_life: float
    trend_weight: float
    popularity_prior: float
    activity_power: float
    dropout_prob: float
    id_dropout_prob: float
    item_id_dropout_prob: float
    epochs: int

    @property
    def ranks_new_items(self) -> bool:
        return not self.use_item_ids or self.item_id_dropout_prob > 0

    @classmethod
    def of(cls, settings: TwoTowerSettings, dataset: TrainingSet) -> Self:
        """Return `settings` with a value chosen from `dataset` for each setting that is None."""
        if settings.use_ids is False and not (settings.use_history or dataset.users.features):
            raise UserError("This data has no user features, so TwoTower needs use_ids or use_history.")
        if settings.encoder == "attention" and not dataset.ordered:
            raise UserError(
                "TwoTower.encoder=attention reads the order of events, and this split has none. "
                "Use data with times under the loo or time protocol, or encoder=pools."
            )
        has_text = any(dataset.items.texts)
        if settings.use_text and not has_text:
            raise UserError("TwoTower.use_text needs item text. Declare it under 'items: text:' in a dataset YAML.")
        use_text = has_text and dataset.ranks_new_items if settings.use_text is None else settings.use_text
        described = use_text or (settings.use_features and bool(dataset.items.features))
        if not described and (settings.use_item_ids is False or settings.item_id_dropout_prob):
            raise UserError("Without item features or text, TwoTower needs use_item_ids, and no item_id_dropout_prob.")

        defaults = _general_defaults(settings, dataset) | _task_defaults(dataset) | {"use_text": use_text}
        if described and settings.use_item_ids is not False:
            # If only new items are evaluated, most training examples should show an item without its id.
            defaults["item_id_dropout_prob"] = 0.6 if dataset.ranks_new_items else 0.1
        if described and (dataset.ranks_new_items or settings.use_item_ids is False):
            # With less dropout or more epochs, the item tower would memorise each item's text.
            defaults |= {"dropout_prob": 0.4, "epochs": 6}
        if settings.use_item_ids is False or not settings.use_history:
            defaults |= {"share_item_table": False, "use_ids": True}
        return cls.model_validate(defaults | settings.model_dump(exclude_none=True))


def _general_defaults(settings: TwoTowerSettings, dataset: TrainingSet) -> dict[str, Any]:
    rows, items = len(dataset), np.count_nonzero(dataset.popularity)
    rows_per_user = rows / np.count_nonzero(dataset.trained_users)
    return {
        "embedding_size": 64,
        "epochs": 12,
        "use_ids": True,
        "use_item_ids": True,
        "share_item_table": False,
        "horizon": 0,
        "half_life": 0,
        "trend_weight": 0,
        "dropout_prob": 0.1,
        "item_id_dropout_prob": 0,
        # The temperature is higher when items have few rows each. It is capped for large catalogues, so that the
        # softmax can still single out one item.
        "temperature": np.clip(1.15 * np.sqrt(items / rows), 0.05, np.clip(7 / np.sqrt(items), 0.1, 0.2)),
        # The embedding of a user with few rows can memorise their targets, and the history encoder would then learn
        # nothing. So ids are hidden more often when users have few rows.
        "id_dropout_prob": np.clip(1 - rows_per_user / 200, 0.5, 0.95) if settings.use_history else 0,
    }


def _task_defaults(dataset: TrainingSet) -> dict[str, Any]:
    task = dataset.task
    if dataset.ordered and task.grades == "event":
        values = _next_event_defaults(dataset)
    else:
        # When a set of items is predicted, the whole history and popularity matter more than the latest few items.
        values = {"history_length": 400, "recent_windows": [], "popularity_prior": 0.3, "activity_power": 0.5}
    if task.grades in ("basket", "period"):
        # An id would learn the user's past, which says less about the weeks ahead than the history does.
        values |= {"use_ids": False, "epochs": int(np.clip(round(_ROW_BUDGET / len(dataset)), 3, 6))}
    if task.sessions:
        values["use_ids"] = False  # No session comes back, so an embedding of its id would never be used.
    if task.period:
        # With repeats, the trend weighs less, so that current best sellers do not outrank what a user buys regularly.
        values |= {"horizon": task.period, "half_life": 2 * task.period, "trend_weight": 0.5 if task.repeats else 2}
    if task.repeats:
        # With one table for histories and items, an item scores higher the more often it occurs in the history.
        values |= {"share_item_table": True, "embedding_size": 128}
    return values


def _next_event_defaults(dataset: TrainingSet) -> dict[str, Any]:
    values = {"history_length": 128, "recent_windows": [1, 2, 6, 24], "popularity_prior": 0, "activity_power": 0}
    items, lengths = np.count_nonzero(dataset.popularity), dataset.histories.lengths
    if items < _SPARSE_MIN_ITEMS or len(dataset) >= _SPARSE_ROWS_PER_ITEM * items:
        return values
    # With few rows for each item, three embedding tables cannot be trained well. One wide table can still learn which
    # items occur together.
    return values | {
        "share_item_table": True,
        "embedding_size": 256,
        "use_ids": False,
        "dropout_prob": 0.4,
        "epochs": 6,
        "history_length": int(np.clip(np.quantile(lengths[lengths > 0], 0.95), 32, 128)),
        "recent_windows": [1, 2, 6],
    }
