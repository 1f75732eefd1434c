"""Check whether a fit has converged. The checks use predictions, since factors are determined only up to a rotation."""

import numpy as np

from recsys_plugins.models.bayesian_pmf.problem import Draw, RatingProblem, predictor

MAX_R_HAT = 1.1
_PROBES = 200
_MIN_LENGTH = 20
# This quantile of the R-hats is checked and not their maximum, which in a short chain is mostly due to chance.
_R_HAT_QUANTILE = 0.95
# ADVI has converged when its loss falls by less than this, in nats for each row.
_ELBO_TOLERANCE = 0.005


class Probes:
    """A random sample of the rated pairs. Calling it with a draw returns that draw's predictions for them."""

    def __init__(self, problem: RatingProblem, rng: np.random.Generator) -> None:
        chosen = rng.choice(len(problem.observed), min(_PROBES, len(problem.observed)), replace=False)
        self.users, self.items = (side.index[chosen] for side in problem.sides.values())

    def __call__(self, draw: Draw) -> np.ndarray:
        return draw["mean"] + predictor(draw["user_rows"][self.users], draw["item_rows"][self.items])


def split_r_hat(chain: np.ndarray) -> np.ndarray:
    """Return each column's split R-hat, which is near 1 if the two halves of the chain agree.

    ArviZ has this too, but importing it would slow down the default fit.
    """
    length = len(chain) // 2
    halves = np.stack([chain[:length], chain[-length:]])
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def chain_failures(predictions: np.ndarray) -> list[str]:
    """Return a message for each convergence check that predictions of shape (draws, probes) fail."""
    if len(predictions) < _MIN_LENGTH:
        return [f"{len(predictions)} draws are too few to check"]
    return r_hat_failures(split_r_hat(predictions))


def r_hat_failures(r_hats: np.ndarray) -> list[str]:
    r_hat = np.quantile(r_hats, _R_HAT_QUANTILE)
    return [] if r_hat <= MAX_R_HAT else [f"R-hat of its predictions is {r_hat:.2f}, above {MAX_R_HAT}"]


def bound_failures(losses: np.ndarray) -> list[str]:
    """Return a message if ADVI's loss was still falling by more than its noise, or had too few steps to tell.

    `losses` holds the loss per row at each step, before the learning rate began to fall.
    """
    length = len(losses) // 5
    if length < _MIN_LENGTH:
        return ["its steps are too few to check"]
    gains = losses[-2 * length : -length] - losses[-length:]
    still_gaining = gains.mean() > _ELBO_TOLERANCE + 2 * gains.std() / np.sqrt(length)
    return ["its evidence bound was still rising"] if still_gaining else []
