"""Whether a fit has converged. Factors rotate freely, so it is predictions that are watched."""

import numpy as np

from recsys_plugins.models.bayesian_pmf.problem import Draw, Problem, predictor

MAX_R_HAT = 1.1
_PROBES = 200
_MIN_LENGTH = 20
# Among hundreds of estimates from one short chain, the very worst is mostly chance.
_WORST_SHARE = 0.95
_SETTLED_GAIN = 0.005  # nats for each row


class Probes:
    """A sample of the rated pairs."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        chosen = rng.choice(len(problem.observed), min(_PROBES, len(problem.observed)), replace=False)
        self.users, self.items = (side.index[chosen] for side in problem.sides.values())

    def __call__(self, draw: Draw) -> np.ndarray:
        return draw["mean"] + predictor(draw["user_rows"][self.users], draw["item_rows"][self.items])


def split_r_hat(chain: np.ndarray) -> np.ndarray:
    """For each column, how far the chain's halves disagree. This spares the default fit ArviZ's import."""
    length = len(chain) // 2
    halves = np.stack([chain[:length], chain[-length:]])
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def chain_failures(predictions: np.ndarray) -> list[str]:
    """From draws by probes, the convergence checks that failed."""
    if len(predictions) < _MIN_LENGTH:
        return [f"{len(predictions)} draws are too few to check"]
    return r_hat_failures(split_r_hat(predictions))


def r_hat_failures(r_hats: np.ndarray) -> list[str]:
    r_hat = np.quantile(r_hats, _WORST_SHARE)
    return [] if r_hat <= MAX_R_HAT else [f"R-hat of its predictions is {r_hat:.2f}, above {MAX_R_HAT}"]


def bound_failures(losses: np.ndarray) -> list[str]:
    """From ADVI's loss for each row at a steady learning rate: whether it still fell, by more than its noise."""
    length = len(losses) // 5
    if length < _MIN_LENGTH:
        return ["its steps are too few to check"]
    gains = losses[-2 * length : -length] - losses[-length:]
    still_gaining = gains.mean() > _SETTLED_GAIN + 2 * gains.std() / np.sqrt(length)
    return ["its evidence bound was still rising"] if still_gaining else []
