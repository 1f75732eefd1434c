"""Settings that many models share, under RecBole's names, and the ranges that tuning searches."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from recsys_plugins.settings import Settings

Probability = Annotated[float, Field(ge=0, lt=1)]


class ClipSettings(Settings):
    max_norm: PositiveFloat
    norm_type: PositiveFloat = 2


class GradientSettings(Settings):
    """What the trainer reads for a model that learns by gradient steps. The defaults are RecBole's."""

    epochs: PositiveInt = 300
    train_batch_size: PositiveInt = 2048
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"] = "adam"
    learning_rate: PositiveFloat = 0.001
    weight_decay: NonNegativeFloat = 0.0
    clip_grad_norm: ClipSettings | None = None
    eval_step: PositiveInt = 1  # epochs between validations
    stopping_step: NonNegativeInt = 10  # validations without a gain that are sat out


class NegativeSettings(Settings):
    distribution: Literal["uniform", "popularity"] = "uniform"
    sample_num: PositiveInt = 1
    alpha: NonNegativeFloat = 1.0  # the power of popularity


class TrainingSettings(GradientSettings):
    """Adds the sampled negatives of the standard batches."""

    train_neg_sample_args: NegativeSettings | None = NegativeSettings()


class Range(Settings):
    """Numbers to search. They are whole if both ends are."""

    low: int | float
    high: int | float
    log: bool = False


# For each setting, a range or a list of choices.
SearchSpace = dict[str, Range | list[Any]]
