"""TwoTower's settings."""

from typing import Annotated, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from recsys_plugins.models.settings import GradientSettings, Probability
from recsys_plugins.models.text import DEFAULT_ENCODER
from recsys_plugins.settings import CommaList


class TwoTowerSettings(GradientSettings):
    embedding_size: PositiveInt = 64
    hidden_size: PositiveInt = 128
    temperature: PositiveFloat = 0.08

    use_ids: bool = True  # the user's
    use_item_ids: bool | None = None  # by default, unless only new items are ranked
    use_text: bool | None = None  # by default, if only new items are ranked
    text_encoder: str = DEFAULT_ENCODER
    text_size: PositiveInt = 128
    use_features: bool = True
    use_history: bool = True
    logq: bool = True

    history_size: PositiveInt = 64
    tie: bool = False
    popularity_prior: NonNegativeFloat = 0.3
    activity_power: NonNegativeFloat = 0.5
    history_length: PositiveInt = 128
    recent_windows: Annotated[list[PositiveInt], CommaList] = [1, 2, 6, 24]

    sampled_negatives: NonNegativeInt = 0  # for each batch, beside its own items
    popularity_power: NonNegativeFloat = 0.5  # they are drawn by popularity to this power

    dropout_prob: Probability = 0.1
    id_dropout_prob: Probability = 0.5
    history_dropout_prob: Probability = 0.1

    epochs: PositiveInt = 16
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
