"""The settings that many models share, under RecBole's names, and the ranges that tuning searches."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from recsys_plugins.settings import Settings

Probability = Annotated[float, Field(ge=0, lt=1)]


class ClipSettings(Settings):
    """The limit on the size of each step's gradients, which is passed to torch's `clip_grad_norm_`."""

    max_norm: PositiveFloat = Field(description="Gradients whose joint norm is larger are scaled down to this.")
    norm_type: PositiveFloat = Field(2, description="The order of that norm: 2 is the Euclidean.")


class GradientSettings(Settings):
    """The settings that the trainer reads for a model that learns by gradient steps. The defaults are RecBole's.

    Derive a plugin's settings from this class if the plugin makes its batches itself.
    """

    epochs: PositiveInt = Field(300, description="The most passes over the training rows.")
    train_batch_size: PositiveInt = Field(2048, description="Training rows in each gradient step.")
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"] = Field("adam", description="The optimiser.")
    learning_rate: PositiveFloat = Field(0.001, description="The optimiser's step size.")
    weight_decay: NonNegativeFloat = Field(0.0, description="How strongly each step pulls the weights towards zero.")
    clip_grad_norm: ClipSettings | None = Field(None, description="A limit on each step's gradients, if any.")
    eval_step: PositiveInt = Field(1, description="Epochs between validations.")
    stopping_step: NonNegativeInt = Field(
        10, description="Training stops after more than this many validations in a row without a gain."
    )


class NegativeSettings(Settings):
    """How the standard batches draw negatives, which are items that the user has not interacted with."""

    distribution: Literal["uniform", "popularity"] = Field(
        "uniform", description="How negatives are drawn from the items that the user has no training row with."
    )
    sample_num: PositiveInt = Field(1, description="Negatives for each training row.")
    alpha: NonNegativeFloat = Field(1.0, description="Under `popularity`, an item's count is raised to this power.")


class TrainingSettings(GradientSettings):
    """The gradient settings and those of negative sampling. Derive from this if a plugin uses the standard batches."""

    train_neg_sample_args: NegativeSettings | None = Field(
        NegativeSettings(), description="The negatives that are drawn for training, or null for none."
    )


class Range(Settings):
    """A range of numbers that tuning searches. If both ends are integers, only integers are tried.

    Attributes:
        low: The smallest value.
        high: The largest value.
        log: Whether to search evenly on a log scale, as suits rates and penalties.
    """

    low: int | float = Field(description="The smallest value.")
    high: int | float = Field(description="The largest value.")
    log: bool = Field(False, description="Search evenly on a log scale, as suits rates and penalties.")


# A search space maps the name of a setting to a range or to a list of choices.
SearchSpace = dict[str, Range | list[Any]]
