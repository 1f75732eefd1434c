"""TwoTower's settings. One that is None follows the data."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.errors import UserError
from recsys_plugins.models.settings import GradientSettings, Probability
from recsys_plugins.models.text import DEFAULT_ENCODER
from recsys_plugins.settings import CommaList

# What comes next hangs on the latest items. Which items are missing hangs on all of them, and on popularity.
_ORDERED = {"history_length": 128, "popularity_prior": 0.0, "activity_power": 0.0}
_UNORDERED = {"history_length": 400, "popularity_prior": 0.3, "activity_power": 0.5}


class TwoTowerSettings(GradientSettings):
    embedding_size: int = Field(64, ge=2)
    hidden_size: PositiveInt = 128
    temperature: PositiveFloat | None = None

    use_ids: bool = True  # the user's
    use_item_ids: bool | None = None
    use_features: bool = True
    use_history: bool = True
    use_text: bool | None = None
    text_encoder: str = DEFAULT_ENCODER
    text_size: PositiveInt = 256

    history_size: PositiveInt = 64
    history_length: PositiveInt | None = None
    recent_windows: Annotated[list[PositiveInt], CommaList] = [1, 2, 6, 24]

    logq: bool = True
    sampled_negatives: NonNegativeInt = 0  # for each batch, beside its own items
    popularity_power: NonNegativeFloat = 0.5  # they are drawn by popularity to this power
    popularity_prior: NonNegativeFloat | None = None  # the weight of an item's log count in its score
    activity_power: NonNegativeFloat | None = None  # a row weighs its user's number of rows to minus this power

    dropout_prob: Probability | None = None
    id_dropout_prob: Probability | None = None
    history_dropout_prob: Probability = 0.1

    epochs: PositiveInt = 12
    train_batch_size: PositiveInt = 1024
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"] = "adamw"
    learning_rate: PositiveFloat = 0.005
    weight_decay: NonNegativeFloat = 0.05
    mixed_precision: bool = True  # bfloat16 in training, where the hardware has it

    @model_validator(mode="after")
    def _has_an_input(self) -> Self:
        if not (self.use_ids or self.use_features or self.use_history):
            raise ValueError("one of use_ids, use_features and use_history must be on")
        return self


class Resolved(TwoTowerSettings):
    """The settings on one training set, with nothing left open."""

    temperature: float
    use_item_ids: bool
    use_text: bool
    history_length: int
    popularity_prior: float
    activity_power: float
    dropout_prob: float
    id_dropout_prob: float

    @classmethod
    def of(cls, settings: TwoTowerSettings, dataset: TrainingSet) -> Self:
        if not (settings.use_ids or settings.use_history or dataset.users.features):
            raise UserError("This data has no user features, so TwoTower needs use_ids or use_history.")
        has_text = any(dataset.items.texts)
        if settings.use_text and not has_text:
            raise UserError("TwoTower.use_text needs item text. Declare it under 'items: text:' in a dataset YAML.")
        use_text = has_text and dataset.ranks_new_items if settings.use_text is None else settings.use_text
        described = use_text or (settings.use_features and bool(dataset.items.features))
        # Nothing was learnt for a new item's id, so where all are new the tower must do without ids.
        by_content = described and dataset.ranks_new_items
        item_ids = not by_content if settings.use_item_ids is None else settings.use_item_ids
        if not (item_ids or described):
            raise UserError("Without item features or text, TwoTower needs use_item_ids.")

        rows, items = len(dataset), np.count_nonzero(dataset.popularity)
        rows_per_user = rows / np.count_nonzero(dataset.trained_users)
        defaults = {
            # Softer where little is known of each item, but one among very many must still be able to stand out.
            "temperature": np.clip(1.15 * np.sqrt(items / rows), 0.05, np.clip(7 / np.sqrt(items), 0.1, 0.2)),
            # An id can learn a few targets by heart, and the history would then go untrained.
            "id_dropout_prob": np.clip(1 - rows_per_user / 200, 0.5, 0.95) if settings.use_history else 0,
            "use_text": use_text,
            "use_item_ids": item_ids,
            # Without ids, the tower would learn each item's text by heart.
            "dropout_prob": 0.1 if item_ids else 0.4,
            **(_ORDERED if dataset.ordered else _UNORDERED),
        }
        return cls.model_validate(defaults | settings.model_dump(exclude_none=True))
