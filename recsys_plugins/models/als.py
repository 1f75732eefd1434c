"""ALS: matrix factorisation for implicit feedback (Hu, Koren and Volinsky, 2008), by the `implicit` library."""

from typing import ClassVar

from implicit.cpu.als import AlternatingLeastSquares
from pydantic import Field, PositiveFloat, PositiveInt
from threadpoolctl import threadpool_limits

from recsys_plugins.models.fold_in import FoldIn
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.settings import Settings


class ALSSettings(Settings):
    embedding_size: PositiveInt = 64
    epochs: PositiveInt = 15
    alpha: float = Field(2, ge=1)
    regularization: PositiveFloat = 20


class ALS(FoldIn):
    """Matrix factorisation by alternating least squares."""

    Settings = ALSSettings
    search_space: ClassVar[SearchSpace] = {"alpha": Range(low=1.0, high=100.0, log=True)}

    def fit(self) -> None:
        settings = self.settings
        # The library has threads of its own, which those of BLAS would slow down.
        with threadpool_limits(1, "blas"):
            solver = AlternatingLeastSquares(
                settings.embedding_size,
                settings.regularization,
                settings.alpha,
                iterations=settings.epochs,
                random_state=self.config["seed"],
            )
            solver.fit(self.dataset.histories.matrix(self.n_items), show_progress=False)
        self.use_factors(solver.item_factors, settings.regularization, settings.alpha)
