"""ALS: matrix factorisation for implicit feedback (Hu, Koren and Volinsky, 2008), by the `implicit` library."""

from typing import ClassVar

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from pydantic import Field, PositiveFloat, PositiveInt
from threadpoolctl import threadpool_limits

from recsys_plugins.models.fold_in import FoldIn
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.settings import Settings


class ALSSettings(Settings):
    embedding_size: PositiveInt = Field(128, description="The dimensions of a user's or item's vector.")
    epochs: PositiveInt = Field(10, description="Rounds of solving for all users and then all items.")
    # No fixed values of `alpha` and `regularization` suit both dense and sparse data, so `fit` chooses them.
    alpha: float | None = Field(
        None,
        ge=1,
        description="The weight of an event, where a missing pair has 1. By default it is 0.45 / sqrt(density), kept "
        "between 2 and 40.",
    )
    regularization: PositiveFloat | None = Field(
        None,
        description="The ridge penalty on the vectors. By default it is 0.9 sqrt(`alpha`) times the largest singular "
        "value that chance would give.",
    )


class ALS(FoldIn):
    """Matrix factorisation by alternating least squares."""

    Settings = ALSSettings
    settings: ALSSettings
    item_columns = ()
    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(low=1.0, high=50.0, log=True),
        "regularization": Range(low=1.0, high=200.0, log=True),
        "embedding_size": [32, 64, 128, 256],
    }

    def fit(self) -> None:
        """Derive the settings that were left open from the data's density, and factorise the interaction matrix."""
        settings, matrix = self.settings, self.dataset.histories.counts(self.n_items)
        users, items = (np.count_nonzero(matrix.getnnz(axis)) for axis in (1, 0))
        # In sparser data a missing pair is weaker evidence, so observed pairs weigh more.
        alpha = settings.alpha or np.clip(0.45 * np.sqrt(users * items / matrix.nnz), 2, 40)
        # This is the largest singular value of a random matrix of this density. The penalty removes weaker patterns.
        noise = np.sqrt(matrix.nnz / users) + np.sqrt(matrix.nnz / items)
        regularization = settings.regularization or 0.9 * np.sqrt(alpha) * noise
        self.settings = settings.model_copy(update={"alpha": float(alpha), "regularization": float(regularization)})
        # `implicit` starts its own threads, which would compete with those of BLAS.
        with threadpool_limits(1, "blas"):
            solver = AlternatingLeastSquares(
                factors=settings.embedding_size,
                regularization=float(regularization),
                alpha=float(alpha),
                iterations=settings.epochs,
                random_state=self.config["seed"],
            )
            solver.fit(matrix, show_progress=False)
        self.use_factors(solver.item_factors, regularization, alpha)
