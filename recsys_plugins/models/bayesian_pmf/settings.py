"""BayesianPMF's settings, and the priors that the PyMC declarations and the faster fits share."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from recsys_plugins.settings import Settings

# Each pair is the shape and rate of a Gamma prior. The first three are priors on precisions, on the scale of the linear
# predictor.
NOISE_PRIOR = (1.0, 0.1)
ROW_PRIOR = (1.0, 0.1)
EFFECT_PRIOR = (1.0, 0.002)
# This is the prior on a user's precision relative to the global one. The mean of its inverse is 1.
USER_NOISE_PRIOR = (5.0, 4.0)
EXPOSURE_PRIOR = (0.3, 1.0)
MEAN_PRIOR_SD = 1.0
START_SD = 0.1

_DEFAULT_EPOCHS = {"gibbs": 300, "advi": 200, "nuts": 1000}
# With fewer ratings than this for each user and item, the Gibbs chain mixes slowly, so it runs twice as long.
_SPARSE_RATINGS = 10
_CLASSIC = {"likelihood": "poisson", "embedding_size": 2, "use_features": False, "taste_size": 0}


class BayesianSettings(Settings):
    preset: Literal["hierarchical", "classic"] = Field(
        "hierarchical",
        description="`hierarchical` learns its priors. `classic` is a textbook Poisson model with two factors and no "
        "features. It has a Gamma(2, 0.5) prior on the mean rating, a variance of 1/sqrt(count) for each bias, and "
        "Half-Cauchy(1) priors on the factors' scales.",
    )
    likelihood: Literal["normal", "poisson", "negative-binomial"] = Field(
        "normal",
        description="How ratings scatter. Use `normal` for stars, since the others are for counts and give stars too "
        "wide intervals.",
    )
    embedding_size: int = Field(10, ge=0, le=64, description="The rating model's factors. With 0 it has biases only.")
    use_features: bool = Field(
        True, description="Whether the 1,000 commonest values of users' and items' features shift their priors."
    )
    taste_size: int = Field(
        32,
        ge=0,
        le=256,
        description="The dimensions of an SVD of who chose what, which also shifts the priors. It lets a visitor's "
        "history change their predicted ratings.",
    )

    inference: Literal["auto", "gibbs", "advi", "nuts"] = Field(
        "auto", description="How the rating model is fitted. `auto` is Gibbs where that applies, and otherwise ADVI."
    )
    epochs: PositiveInt | None = Field(
        None,
        description="The length of the fit. Gibbs makes 300 sweeps, or 600 with under 10 ratings for each user and "
        "item, and discards the first fifth. ADVI makes 200 passes of at least 20 steps. NUTS makes 1,000 steps in "
        "each of two chains, and tunes in the first half.",
    )
    train_batch_size: PositiveInt = Field(4096, description="Ratings in each step of ADVI.")
    learning_rate: PositiveFloat = Field(0.02, description="ADVI's step size.")
    draws: int = Field(120, ge=2, le=10_000, description="The posterior draws that are kept.")
    draws_memory_mb: PositiveFloat = Field(
        256,
        description="Fewer draws are kept if they would take more than this, and the run is refused if four do not "
        "fit. A draw takes 4 * (`embedding_size` + 1) bytes for each user and item with a rating. Ranking copies some "
        "draws under the same limit. The other factors take up to 1,300 more bytes for each item.",
    )

    ranking: Literal["both", "exposure", "rating"] = Field(
        "both",
        description="Rank by how likely an item is to be chosen (`exposure`), by its predicted `rating`, or by "
        "`both`. The rating alone usually loses to popularity.",
    )
    rating_weight: NonNegativeFloat = Field(
        0.5,
        description="What each standard deviation of the predicted rating, up to three, adds to the log exposure rate.",
    )
    neighbour_share: float = Field(
        0.65,
        ge=0,
        lt=1,
        description="The share of a user's exposure rate that goes to their items' neighbours, as CosineCF finds "
        "them. It was chosen on the validation sets of ML-100K and Book-Crossing. With 0, lists on sparse data are "
        "little better than popularity.",
    )
    exposure_size: int = Field(40, ge=1, le=512, description="The exposure model's factors.")
    exposure_epochs: PositiveInt = Field(100, description="The exposure model's passes over the interactions.")
    exposure_inference: Literal["cavi", "advi"] = Field(
        "cavi", description="How the exposure model is fitted: by coordinate ascent, or by PyMC's ADVI."
    )

    regret_threshold: NonNegativeFloat = Field(
        0.0,
        description="In exploring, an item gets the bonus for uncertainty once its regret reaches this. With 0, all "
        "get it.",
    )
    lookahead: bool = Field(True, description="In exploring, each pick counts as rated before the next is made.")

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
    def length(self) -> int:
        """The number of sweeps, passes or steps of the fit. It can be read once the settings are resolved."""
        return self.epochs or _DEFAULT_EPOCHS[self.inference]

    def resolved(self, ratings_per_row: float) -> Self:
        """Return the settings with `inference` and `epochs` filled in.

        Args:
            ratings_per_row: The number of ratings, divided by the number of users and items that have any.
        """
        automatic = "gibbs" if self._conjugate else "advi"
        inference = automatic if self.inference == "auto" else self.inference
        factor = 2 if inference == "gibbs" and ratings_per_row < _SPARSE_RATINGS else 1
        epochs = self.epochs or factor * _DEFAULT_EPOCHS[inference]
        return self.model_copy(update={"inference": inference, "epochs": epochs})
