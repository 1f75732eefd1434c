"""TwoTower's settings. Those that are None are chosen from the data, by the rules in `defaults.py`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from recsys_plugins.models.settings import GradientSettings, Probability
from recsys_plugins.models.text import DEFAULT_ENCODER
from recsys_plugins.settings import CommaList


def _follows_data(description: str, **limits: Any) -> Any:
    return Field(None, description=f"{description} By default it follows the data.", **limits)


def _with_default(name: str, default: Any) -> Any:
    """Return the field `name` of `GradientSettings` with another default."""
    return Field(default, description=GradientSettings.model_fields[name].description)


class TwoTowerSettings(GradientSettings):
    embedding_size: int | None = _follows_data("The length of the users' and items' vectors.", ge=2)
    hidden_size: PositiveInt = Field(128, description="The hidden units of each tower's MLP.")
    temperature: PositiveFloat | None = Field(
        None,
        description="Scores are divided by this in training. By default it is 1.15 / sqrt(rows for each item), kept "
        "between 0.05 and 0.2. The upper end falls to 0.1 as the catalogue grows to 5,000 items.",
    )

    use_ids: bool | None = _follows_data("Whether the user tower learns an embedding for each user.")
    use_item_ids: bool | None = _follows_data("Whether the item tower learns an embedding for each item.")
    use_features: bool = Field(True, description="Whether the towers read the users' and items' features.")
    use_history: bool = Field(True, description="Whether the user tower reads the history.")
    use_text: bool | None = _follows_data("Whether the item tower reads the items' text, through `text_encoder`.")
    text_encoder: str = Field(DEFAULT_ENCODER, description="A model on the Hugging Face Hub, or a model's folder.")
    text_size: PositiveInt = Field(256, description="The main directions of the text vectors that are kept.")

    encoder: Literal["pools", "attention"] = Field(
        "pools", description="How the latest items are read: summed over `recent_windows`, or by causal attention."
    )
    history_length: PositiveInt | None = Field(
        None,
        description="How many of a history's latest items are read. By default it follows the data, and on sparse "
        "data it covers 95% of the users.",
    )
    history_size: PositiveInt = Field(64, description="The width of a pool, unless `share_item_table` is on.")
    recent_windows: Annotated[list[PositiveInt], CommaList] | None = _follows_data(
        "For each of these numbers, that many of the latest items are pooled apart from the whole history."
    )
    share_item_table: bool | None = _follows_data(
        "Whether the pools sum the item tower's id embeddings, and that tower has no MLP. This suits data with "
        "repeats, or with few rows for each item."
    )
    attention_length: int = Field(64, ge=1, le=1024, description="How many of the latest items attention reads.")
    attention_size: int = Field(128, ge=2, multiple_of=2, description="The width of the attention layers.")
    attention_layers: PositiveInt = Field(2, description="The number of attention layers.")

    horizon: NonNegativeFloat | None = Field(
        None,
        description="The days (or units of a time counter) over which a list is meant to hold. 0 trains for the very "
        "next event. The default is the length of the validation period under `time`, and otherwise 0.",
    )
    half_life: NonNegativeFloat | None = Field(
        None,
        description="The age, in the unit of `horizon`, at which a training row counts half. No row counts less than "
        "0.03, and 0 counts all alike. The default is two validation periods under `time`, and otherwise 0.",
    )
    trend_weight: NonNegativeFloat | None = Field(
        None,
        description="The weight in an item's score of its recent log count, with a half-life of a quarter `horizon`. "
        "It needs a `popularity_prior` above 0. Under `time`, the default is 2, or 0.5 with repeats.",
    )
    logq: bool = Field(True, description="Whether training corrects for popular items being negatives more often.")
    sampled_negatives: NonNegativeInt = Field(0, description="Negatives for each batch, beside its own items.")
    popularity_power: NonNegativeFloat = Field(0.5, description="Those are drawn by popularity to this power.")
    popularity_prior: NonNegativeFloat | None = _follows_data("The weight of an item's log count in its score.")
    activity_power: NonNegativeFloat | None = _follows_data("A row weighs its user's row count to minus this power.")

    dropout_prob: Probability | None = _follows_data("The dropout of the user tower's inputs and of the text.")
    id_dropout_prob: Probability | None = Field(
        None,
        description="The share of users that training shows without their id. The default is 0.5, and rises to 0.95 "
        "as users have fewer than 100 rows. It is 0 without `use_history`.",
    )
    item_id_dropout_prob: Probability | None = Field(
        None,
        description="The share of items that training shows without their id. Above 0, the model can rank new items. "
        "Where items have features or text, the default is 0.1, or 0.6 under `cold-items`.",
    )
    history_dropout_prob: Probability = Field(
        0.1, description="The share of users that training shows as new, with a short history or none."
    )

    epochs: PositiveInt | None = _follows_data(
        "The passes over the training rows. The learning rate warms up and then falls until the last one, so this "
        "changes the whole run. Baskets and periods get fewer on larger data."
    )  # type: ignore[assignment]
    train_batch_size: PositiveInt = _with_default("train_batch_size", 1024)
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"] = _with_default("learner", "adamw")
    learning_rate: PositiveFloat = _with_default("learning_rate", 0.005)
    weight_decay: NonNegativeFloat = _with_default("weight_decay", 0.05)
    mixed_precision: bool = Field(True, description="Whether training uses bfloat16, where the hardware has it.")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.use_ids is False and not (self.use_features or self.use_history):
            raise ValueError("one of use_ids, use_features and use_history must be on")
        if self.share_item_table and (self.use_item_ids is False or not self.use_history):
            raise ValueError("share_item_table needs use_item_ids and use_history")
        if self.encoder == "attention" and not self.use_history:
            raise ValueError("encoder=attention needs use_history")
        return self
