"""The distributions of a rating, given its linear predictor.

Throughout, `noise` is the distribution's dispersion parameter, with one value for each posterior draw.
"""

import numpy as np
import scipy
from scipy import special

from recsys_plugins.errors import UserError

_COUNT_STEPS = (1, 0.5, 0.25, 0.1)


class Likelihood:
    """The base of the distributions of a rating.

    Attributes:
        origin: What is subtracted from a rating before it is fitted.
        unit: What the rating is then divided by.
        centre: The typical value of the linear predictor.
        spread: The standard deviation of the ratings on the scale of the linear predictor.
    """

    origin = 0.0
    unit: float
    centre: float
    spread: float

    def __init__(self, ratings: np.ndarray) -> None:
        self.lowest, self.highest = float(ratings.min()), float(ratings.max())

    def observed(self, ratings: np.ndarray) -> np.ndarray:
        """Convert ratings to the units in which they are fitted."""
        raise NotImplementedError

    def expected(self, predictor: np.ndarray) -> np.ndarray:
        """Return the expected rating for each value of the linear predictor."""
        raise NotImplementedError

    def variance(self, expected: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the variance of a rating around its expectation."""
        raise NotImplementedError

    def as_normal(self, ratings: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Approximate ratings as Normal observations of the predictor. Return values, and precisions by draw."""
        raise NotImplementedError

    def _quantile(self, mean: np.ndarray, variance: np.ndarray, share: float) -> np.ndarray:
        raise NotImplementedError

    def clip(self, ratings: np.ndarray) -> np.ndarray:
        return np.clip(ratings, self.lowest, self.highest)

    def summarise(self, predictor: np.ndarray, noise: np.ndarray, level: float) -> dict[str, np.ndarray]:
        """Return each pair's mean rating and central interval, from predictors of shape (pairs, draws).

        The interval is that of a distribution with the same mean and variance as the posterior predictive.
        """
        expected = self.expected(predictor.astype(np.float64))
        mean = expected.mean(axis=1)
        variance = expected.var(axis=1) + self.variance(expected, noise).mean(axis=1)
        low, high = (self._quantile(mean, variance, (1 + sign * level) / 2) for sign in (-1, 1))
        # The mean of a very skewed count can lie outside its central interval.
        columns = {"rating": mean, "low": np.minimum(low, mean), "high": np.maximum(high, mean)}
        return {name: self.clip(values) for name, values in columns.items()}


class Normal(Likelihood):
    """The Normal likelihood, whose `noise` is a variance. Ratings are standardised, so the priors suit any scale."""

    centre, spread = 0.0, 1.0

    def __init__(self, ratings: np.ndarray) -> None:
        super().__init__(ratings)
        self.origin, self.unit = float(ratings.mean()), float(ratings.std()) or 1.0

    def observed(self, ratings: np.ndarray) -> np.ndarray:
        return (ratings - self.origin) / self.unit

    def expected(self, predictor: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * predictor

    def variance(self, expected: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.broadcast_to(noise.astype(np.float64) * self.unit**2, expected.shape)

    def as_normal(self, ratings: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.observed(ratings), np.tile(1 / noise, (len(ratings), 1))

    def _quantile(self, mean: np.ndarray, variance: np.ndarray, share: float) -> np.ndarray:
        return mean + special.ndtri(share) * np.sqrt(variance)


class Counts(Likelihood):
    """The Poisson or negative binomial likelihood, with a log link.

    `noise` is the overdispersion, which is 0 for Poisson. Fractional ratings are counted in their smallest step, such
    as half stars.
    """

    def __init__(self, ratings: np.ndarray) -> None:
        super().__init__(ratings)
        distinct = np.unique(ratings)
        steps = [s for s in _COUNT_STEPS if np.allclose(distinct / s, np.rint(distinct / s), rtol=0, atol=1e-3)]
        if self.lowest < 0 or not steps:
            raise UserError(
                "A count likelihood needs ratings from 0 up, in whole numbers, halves, quarters or tenths. "
                "These ratings are not, so use --set BayesianPMF.likelihood=normal."
            )
        self.unit = steps[0]
        counts = self.observed(ratings)
        self.centre = float(np.log(counts.mean() or 1))
        self.spread = float(np.log(counts + 0.5).std()) if len(distinct) > 1 else 1.0

    def observed(self, ratings: np.ndarray) -> np.ndarray:
        return np.rint(ratings / self.unit)

    def expected(self, predictor: np.ndarray) -> np.ndarray:
        # The predictor is capped, because under a log link one extreme draw would otherwise dominate the mean.
        return self.unit * np.exp(np.minimum(predictor, np.log1p(2 * self.highest / self.unit)))

    def variance(self, expected: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self.unit * expected + noise * expected**2

    def as_normal(self, ratings: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.maximum(self.observed(ratings), 0.5)
        return np.log(counts), 1 / (1 / counts[:, None] + noise)

    def _quantile(self, mean: np.ndarray, variance: np.ndarray, share: float) -> np.ndarray:
        counts = np.maximum(mean / self.unit, 1e-9)
        success = np.minimum(counts / np.maximum(variance / self.unit**2, counts), 1 - 1e-6)
        return self.unit * scipy.stats.nbinom.ppf(share, counts * success / (1 - success), success)


def likelihood_of(name: str, ratings: np.ndarray) -> Likelihood:
    return (Normal if name == "normal" else Counts)(ratings)
