"""Suggests settings with hyperopt's TPE algorithm, one at a time, so that the caller decides how trials are run."""

import logging
from collections.abc import Mapping
from math import log
from typing import Any

import numpy as np

from recsys_plugins.models.settings import Range, SearchSpace

# Suggestions are rounded to this many significant digits, so that they are easy to read and type.
_DIGITS = 3
# A space counts as exhausted after this many draws in a row that repeat an earlier point.
_REDRAWS = 100

# A point of a search space, which has a value for each setting.
Values = dict[str, Any]


class Search:
    """Suggests points of a space through `ask`, and learns from their results through `tell`.

    The same seed and the same results in the same order give the same suggestions. The first `random_trials` points are
    drawn at random.
    """

    def __init__(self, space: SearchSpace, seed: int, random_trials: int) -> None:
        from hyperopt import Domain, Trials

        logging.getLogger("hyperopt").setLevel(logging.WARNING)
        self._space, self._random_trials = space, random_trials
        self._rng = np.random.default_rng(seed)
        self._domain = Domain(None, {key: _prior(key, values) for key, values in space.items()})
        self._trials = Trials()
        self._seen: list[Values] = []

    def ask(self) -> Values | None:
        """Return a point that has not been suggested or excluded before, or None if none can be found."""
        from hyperopt import rand, tpe

        for attempt in range(_REDRAWS):
            arguments = [len(self._trials)], self._domain, self._trials, int(self._rng.integers(2**31))
            # TPE tends to suggest its best point again, so a repeated point is replaced by a random one.
            (trial,) = (
                rand.suggest(*arguments) if attempt else tpe.suggest(*arguments, n_startup_jobs=self._random_trials)
            )
            point = {key: _from_hyperopt(values, trial["misc"]["vals"][key][0]) for key, values in self._space.items()}
            if point not in self._seen:
                self.exclude(point)
                return point
        return None

    def exclude(self, point: Values) -> None:
        """Keep `ask` from suggesting this point."""
        self._seen.append(point)

    def tell(self, point: Mapping[str, Any], loss: float) -> None:
        """Record a point's loss, which should be infinite for a failed trial. A point outside the space is ignored."""
        from hyperopt import JOB_STATE_DONE, STATUS_OK

        drawn = {key: _to_hyperopt(values, point[key]) for key, values in self._space.items()}
        if None in drawn.values():
            return
        number = len(self._trials)
        vals = {key: [value] for key, value in drawn.items()}
        misc = {"tid": number, "cmd": self._domain.cmd, "idxs": {key: [number] for key in vals}, "vals": vals}
        (trial,) = self._trials.new_trial_docs([number], [None], [{"status": STATUS_OK, "loss": loss}], [misc])
        self._trials.insert_trial_doc(trial | {"state": JOB_STATE_DONE})
        self._trials.refresh()


def _is_integer_range(values: Range) -> bool:
    return isinstance(values.low, int) and isinstance(values.high, int)


def _prior(key: str, values: Range | list[Any]) -> Any:
    """Return the distribution that hyperopt draws from. For a list of choices, it draws an index."""
    from hyperopt import hp

    if isinstance(values, list):
        return hp.randint(key, len(values))
    # Without this margin, rounding would make the lowest and highest integers half as likely as the others.
    margin = 0.5 * _is_integer_range(values)
    low, high = values.low - margin, values.high + margin
    return hp.loguniform(key, log(low), log(high)) if values.log else hp.uniform(key, low, high)


def _from_hyperopt(values: Range | list[Any], drawn: Any) -> Any:
    """Return the setting's value for a number that hyperopt drew."""
    if isinstance(values, list):
        return values[drawn]
    rounded = round(float(drawn)) if _is_integer_range(values) else float(f"{drawn:.{_DIGITS}g}")
    return min(max(rounded, values.low), values.high)


def _to_hyperopt(values: Range | list[Any], value: Any) -> float | None:
    """Return the number that stands for a setting's value in hyperopt, or None if it is outside the space."""
    if isinstance(values, list):
        return values.index(value) if value in values else None
    return value if isinstance(value, int | float) and values.low <= value <= values.high else None
