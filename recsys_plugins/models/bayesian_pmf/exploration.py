"""Make lists that favour items with an uncertain rating, from which the model would learn most."""

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.models.bayesian_pmf.posterior import RatingPosterior

MAX_FACTOR = 1e6
# Only the best `k` items and this many more are considered, so that memory does not grow with the catalogue.
_SHORTLIST = 5000


def explore(
    posterior: RatingPosterior, query: Query, items: np.ndarray, k: int, factor: float
) -> dict[str, np.ndarray]:
    """Return one user's `k` best `items`, ranked by expected rating plus `factor` times its standard deviation."""
    if not 0 <= factor <= MAX_FACTOR:
        raise UserError(f"The factor for exploring must be between 0 and {MAX_FACTOR:,.0f}, such as 1.")
    likelihood, settings, user = posterior.likelihood, posterior.settings, posterior.users(query)

    def expected(numbers: np.ndarray) -> np.ndarray:
        return likelihood.expected(posterior.predictor(user, numbers).astype(np.float64))

    means, spreads = np.empty((2, len(items)))
    for block in posterior.blocks(np.arange(len(items))):
        values = expected(items[block])
        means[block], spreads[block] = values.mean(axis=1), values.std(axis=1)
    ratings = likelihood.clip(means)
    regrets = ratings.max(initial=-np.inf) - ratings
    factors = factor * (regrets >= settings.regret_threshold)

    # If two ratings are equal after clipping to the rating scale, the one that was higher before comes first.
    shortlist = np.lexsort((-means, -ratings - factors * spreads))[: k + _SHORTLIST]
    draws = np.empty((len(shortlist), user.shape[1]))
    for block in posterior.blocks(np.arange(len(shortlist))):
        draws[block] = expected(items[shortlist[block]])
    noise = likelihood.variance(draws, posterior.noise(query.users)).mean(axis=1)
    picks, uncertainty = pick_in_steps(draws, ratings[shortlist], noise, factors[shortlist], k, settings.lookahead)
    picks = shortlist[picks]
    return {
        "item": items[picks],
        "score": ratings[picks] + factors[picks] * uncertainty,
        **posterior.predict(query, np.zeros(len(picks), int), items[picks], INTERVAL_LEVEL),
        "uncertainty": uncertainty,
        "regret": regrets[picks],
        "promoted": ~np.isin(picks, np.argsort(-means, kind="stable")[:k]),
    }


def pick_in_steps(
    draws: np.ndarray,
    ratings: np.ndarray,
    noise: np.ndarray,
    factors: np.ndarray,
    k: int,
    lookahead: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Pick the `k` items with the highest rating + factor * uncertainty, one after another.

    Args:
        draws: Posterior draws of the expected rating, of shape (items, draws).
        ratings: Each item's predicted rating.
        noise: For each item, the variance of a rating around its expectation.
        factors: For each item, the weight of its uncertainty.
        k: The number of items to pick.
        lookahead: Whether each pick is treated as rated before the next is made. That lowers the uncertainty of similar
            items, by an amount that under a Normal approximation does not depend on the unknown rating. Predicted
            ratings do not change.

    Returns:
        The rows that were picked, and the uncertainty of each at the time when it was picked.
    """
    deviations = (draws - draws.mean(axis=1, keepdims=True)) / np.sqrt(draws.shape[1])
    picks, uncertainties = [], []
    taken = np.zeros(len(draws), bool)
    for _ in range(min(k, len(draws))):
        uncertainty = np.linalg.norm(deviations, axis=1)
        pick = int(np.argmax(np.where(taken, -np.inf, ratings + factors * uncertainty)))
        taken[pick] = True
        picks.append(pick)
        uncertainties.append(uncertainty[pick])
        if lookahead:
            # This is Potter's square-root form of the Kalman update.
            total = uncertainty[pick] ** 2 + noise[pick]
            gain = deviations @ deviations[pick] / (total + np.sqrt(total * noise[pick]))
            deviations -= np.outer(gain, deviations[pick])
    return np.array(picks, int), np.array(uncertainties)
