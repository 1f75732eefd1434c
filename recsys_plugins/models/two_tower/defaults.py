"""The rules by which TwoTower's open settings follow the data and the protocol."""

from typing import Any, Self

import numpy as np

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.errors import UserError
from recsys_plugins.models.two_tower.settings import TwoTowerSettings

_SPARSE_ROWS_PER_ITEM = 20
_SPARSE_MIN_ITEMS = 2000
_ROWS_FOR_LONG_HORIZONS = 1_200_000  # over all epochs


class Resolved(TwoTowerSettings):
    """The settings on one training set, with nothing left open."""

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
        """Keep what `settings` sets, and choose the rest for `dataset`."""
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

        defaults = _for_any_task(settings, dataset) | _for_the_task(dataset) | {"use_text": use_text}
        if described and settings.use_item_ids is not False:
            # Where only new items are graded, the path without ids needs most of the practice.
            defaults["item_id_dropout_prob"] = 0.6 if dataset.ranks_new_items else 0.1
        if described and (dataset.ranks_new_items or settings.use_item_ids is False):
            defaults |= {"dropout_prob": 0.4, "epochs": 6}  # or the tower learns each item's text by heart
        if settings.use_item_ids is False or not settings.use_history:
            defaults |= {"share_item_table": False, "use_ids": True}
        return cls.model_validate(defaults | settings.model_dump(exclude_none=True))


def _for_any_task(settings: TwoTowerSettings, dataset: TrainingSet) -> dict[str, Any]:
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
        # Softer where little is known of each item, but one among very many must still be able to stand out.
        "temperature": np.clip(1.15 * np.sqrt(items / rows), 0.05, np.clip(7 / np.sqrt(items), 0.1, 0.2)),
        # An id can learn a few targets by heart, and the history would then go untrained.
        "id_dropout_prob": np.clip(1 - rows_per_user / 200, 0.5, 0.95) if settings.use_history else 0,
    }


def _for_the_task(dataset: TrainingSet) -> dict[str, Any]:
    task = dataset.task
    if dataset.ordered and task.grades == "event":
        values = _for_the_next_event(dataset)
    else:
        # A set of items hangs on the whole history and on popularity, and not on the latest few items.
        values = {"history_length": 400, "recent_windows": [], "popularity_prior": 0.3, "activity_power": 0.5}
    if task.grades in ("basket", "period"):
        # An id would learn the user's past, which says less about the weeks ahead than the history does.
        values |= {"use_ids": False, "epochs": int(np.clip(round(_ROWS_FOR_LONG_HORIZONS / len(dataset)), 3, 6))}
    if task.period:
        # With repeats, a user's own items must not be drowned out by what sells now.
        values |= {"horizon": task.period, "half_life": 2 * task.period, "trend_weight": 0.5 if task.repeats else 2}
    if task.repeats:
        # With one table, an item in the history raises its own score, and more so the more often it is there.
        values |= {"share_item_table": True, "embedding_size": 128}
    return values


def _for_the_next_event(dataset: TrainingSet) -> dict[str, Any]:
    values = {"history_length": 128, "recent_windows": [1, 2, 6, 24], "popularity_prior": 0, "activity_power": 0}
    items, lengths = np.count_nonzero(dataset.popularity), dataset.histories.lengths
    if items < _SPARSE_MIN_ITEMS or len(dataset) >= _SPARSE_ROWS_PER_ITEM * items:
        return values
    # A few rows for each item cannot fill three tables. One wide table can keep which items met in a history.
    return values | {
        "share_item_table": True,
        "embedding_size": 256,
        "use_ids": False,
        "dropout_prob": 0.4,
        "epochs": 6,
        "history_length": int(np.clip(np.quantile(lengths[lengths > 0], 0.95), 32, 128)),
        "recent_windows": [1, 2, 6],
    }
