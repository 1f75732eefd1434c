"""The input and the output that all methods of fitting the rating model share."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys_plugins.errors import UserError
from recsys_plugins.models.bayesian_pmf.likelihoods import Likelihood
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings

SIDES = ("user", "item")
MIN_DRAWS = 4

# One posterior draw holds the global `mean`, the global `noise`, and each user's multiple of that, `user_noise`. For
# users and for items it also holds `_rows` (a bias, then the factors), the `_effects` of the covariates on their prior
# mean, and the standard deviations of their prior, `_scales`.
Draw = dict[str, np.ndarray]
DRAWN = ("mean", "noise", "user_noise", *(f"{side}_{part}" for side in SIDES for part in ("rows", "effects", "scales")))


@dataclass(frozen=True, eq=False)
class RatedRows:
    """The users, or the items, that have ratings. The others add nothing to the posterior.

    Attributes:
        index: For each rating, the row of its user or item.
        covariates: The covariates of each row.
        widths: The number of columns in each group of covariates.
    """

    index: np.ndarray
    covariates: sparse.csr_matrix
    widths: list[int]

    def __len__(self) -> int:
        return self.covariates.shape[0]


@dataclass(frozen=True, eq=False)
class RatingProblem:
    sides: dict[str, RatedRows]
    observed: np.ndarray
    likelihood: Likelihood
    settings: BayesianSettings

    @property
    def width(self) -> int:
        return 1 + self.settings.embedding_size

    def affordable_draws(self) -> int:
        """Return the number of draws to keep: the setting `draws`, or fewer if those exceed `draws_memory_mb`."""
        rows = sum(len(side) + side.covariates.shape[1] + 2 for side in self.sides.values())
        megabytes = (rows * self.width + len(self.sides["user"]) + 2) * np.float32().nbytes / 1e6
        if self.settings.draws_memory_mb < MIN_DRAWS * megabytes:
            raise UserError(
                f"One posterior draw takes {megabytes:.3g} MB, and {MIN_DRAWS} must fit in "
                f"{self.settings.draws_memory_mb:g} MB. Raise BayesianPMF.draws_memory_mb or lower embedding_size."
            )
        return min(self.settings.draws, int(self.settings.draws_memory_mb / megabytes))


class DrawStore:
    """A store that keeps an evenly spaced subset of the `offered` draws. Matrices become (rows, draws, columns)."""

    def __init__(self, problem: RatingProblem, offered: int) -> None:
        self.size = min(problem.affordable_draws(), offered)
        self.slots = {(slot + 1) * offered // self.size - 1: slot for slot in range(self.size)}
        self.arrays: dict[str, np.ndarray] = {}

    def offer(self, number: int, draw: Draw) -> None:
        if number not in self.slots:
            return
        for name, values in draw.items():
            axis = int(np.ndim(values) == 2)
            if name not in self.arrays:
                self.arrays[name] = np.empty(np.insert(np.array(values.shape, int), axis, self.size), np.float32)
            np.moveaxis(self.arrays[name], axis, 0)[self.slots[number]] = values


def predictor(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return both biases plus the dot product of the factors, for paired rows. The global mean is not included."""
    return users[..., 0] + items[..., 0] + np.einsum("...d,...d->...", users[..., 1:], items[..., 1:])
