"""Seeded hyperopt TPE, one suggestion at a time, so that the caller decides where and when trials run."""

import logging
from collections.abc import Mapping
from math import log
from typing import Any

import numpy as np

from recsys_plugins.models.settings import Range, SearchSpace

# Enough to tell values apart, and few enough to read and type.
_DIGITS = 3
_REDRAWS = 100

# A value for each setting of a space.
Values = dict[str, Any]


class Search:
    """The same seed and the same results, told in the same order, give the same suggestions."""

    def __init__(self, space: SearchSpace, seed: int, random_trials: int) -> None:
        from hyperopt import Domain, Trials

        logging.getLogger("hyperopt").setLevel(logging.WARNING)
        self._space, self._random_trials = space, random_trials
        self._rng = np.random.default_rng(seed)
        self._domain = Domain(None, {key: _prior(key, values) for key, values in space.items()})
        self._trials = Trials()
        self._seen: list[Values] = []

    def ask(self) -> Values | None:
        """A point that was neither suggested before nor excluded. None when there seem to be no more."""
        from hyperopt import rand, tpe

        for attempt in range(_REDRAWS):
            arguments = [len(self._trials)], self._domain, self._trials, int(self._rng.integers(2**31))
            # TPE keeps returning to its favourite, so a repeat is replaced at random.
            (trial,) = (
                rand.suggest(*arguments) if attempt else tpe.suggest(*arguments, n_startup_jobs=self._random_trials)
            )
            point = {key: _value(values, trial["misc"]["vals"][key][0]) for key, values in self._space.items()}
            if point not in self._seen:
                self.exclude(point)
                return point
        return None

    def exclude(self, point: Values) -> None:
        self._seen.append(point)

    def tell(self, point: Mapping[str, Any], loss: float) -> None:
        """A point outside the space is left out of the model. Give a failed trial an infinite loss."""
        from hyperopt import JOB_STATE_DONE, STATUS_OK

        drawn = {key: _drawn(values, point[key]) for key, values in self._space.items()}
        if None in drawn.values():
            return
        number = len(self._trials)
        vals = {key: [value] for key, value in drawn.items()}
        misc = {"tid": number, "cmd": self._domain.cmd, "idxs": {key: [number] for key in vals}, "vals": vals}
        (trial,) = self._trials.new_trial_docs([number], [None], [{"status": STATUS_OK, "loss": loss}], [misc])
        self._trials.insert_trial_doc(trial | {"state": JOB_STATE_DONE})
        self._trials.refresh()


def _whole(values: Range) -> bool:
    return isinstance(values.low, int) and isinstance(values.high, int)


def _prior(key: str, values: Range | list[Any]) -> Any:
    from hyperopt import hp

    if isinstance(values, list):
        return hp.randint(key, len(values))
    # Without the margin, rounding would give each end half the chance of the numbers between.
    margin = 0.5 * _whole(values)
    low, high = values.low - margin, values.high + margin
    return hp.loguniform(key, log(low), log(high)) if values.log else hp.uniform(key, low, high)


def _value(values: Range | list[Any], drawn: Any) -> Any:
    if isinstance(values, list):
        return values[drawn]
    rounded = round(float(drawn)) if _whole(values) else float(f"{drawn:.{_DIGITS}g}")
    return min(max(rounded, values.low), values.high)


def _drawn(values: Range | list[Any], value: Any) -> float | None:
    if isinstance(values, list):
        return values.index(value) if value in values else None
    return value if isinstance(value, int | float) and values.low <= value <= values.high else None
