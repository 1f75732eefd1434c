"""BayesianPMF's settings, and the priors that its PyMC declaration and its own fits share."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from recsys_plugins.settings import Settings

# Shape and rate of Gamma priors. The first three are on precisions, on the scale of the link.
NOISE_PRIOR = (1.0, 0.1)
ROW_PRIOR = (1.0, 0.1)
EFFECT_PRIOR = (1.0, 0.002)
USER_NOISE_PRIOR = (5.0, 4.0)  # on a user's precision relative to everyone's; the mean of its inverse is 1
EXPOSURE_PRIOR = (0.3, 1.0)
MEAN_PRIOR_SD = 1.0
START_SD = 0.1

_DEFAULT_EPOCHS = {"gibbs": 300, "advi": 200, "nuts": 1000}
_CLASSIC = {"likelihood": "poisson", "embedding_size": 2, "use_features": False, "taste_size": 0}


class BayesianSettings(Settings):
    preset: Literal["hierarchical", "classic"] = "hierarchical"
    likelihood: Literal["normal", "poisson", "negative-binomial"] = "normal"
    embedding_size: int = Field(10, ge=0, le=64)  # 0 leaves the biases alone
    use_features: bool = True
    taste_size: int = Field(32, ge=0, le=256)  # summaries of who chose what, which shift the priors

    inference: Literal["auto", "gibbs", "advi", "nuts"] = "auto"
    epochs: PositiveInt | None = None  # sweeps, passes over the ratings, or iterations of each chain
    train_batch_size: PositiveInt = 4096  # ADVI only
    learning_rate: PositiveFloat = 0.02  # ADVI only
    stopping_step: NonNegativeInt | None = None  # valid, as for other models, but no fit is cut short
    draws: int = Field(120, ge=2, le=10_000)
    draws_memory_mb: PositiveFloat = 256

    ranking: Literal["both", "exposure", "rating"] = "both"
    rating_weight: NonNegativeFloat = 0.5
    exposure_size: int = Field(40, ge=1, le=512)
    exposure_epochs: PositiveInt = 100
    exposure_inference: Literal["cavi", "advi"] = "cavi"

    regret_threshold: NonNegativeFloat = 0.0  # the regret from which an item gets the bonus for uncertainty
    lookahead: bool = True

    @model_validator(mode="before")
    @classmethod
    def _preset_defaults(cls, values: Any) -> Any:
        return _CLASSIC | values if isinstance(values, dict) and values.get("preset") == "classic" else values

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.inference == "gibbs" and not self._conjugate:
            raise ValueError("inference=gibbs needs the normal likelihood and the hierarchical preset; use advi")
        if self.preset == "classic" and (self.use_features or self.taste_size):
            raise ValueError("the classic priors take no features; set use_features=false and taste_size=0")
        return self

    @property
    def _conjugate(self) -> bool:
        return self.likelihood == "normal" and self.preset == "hierarchical"

    @property
    def method(self) -> str:
        if self.inference == "auto":
            return "gibbs" if self._conjugate else "advi"
        return self.inference

    @property
    def length(self) -> int:
        return self.epochs or _DEFAULT_EPOCHS[self.method]
