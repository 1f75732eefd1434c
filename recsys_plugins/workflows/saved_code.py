"""Checks that an outside plugin is still the model that a saved run evaluated."""

from collections.abc import Callable, Mapping

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.errors import UserError
from recsys_plugins.store.experiment import Run

_SAMPLED_USERS = 64
_SAMPLED_RANKS = 10
_ROUNDING = 1e-3  # of a list's largest score


def changed_files(saved: Mapping[str, str], now: Mapping[str, str]) -> str:
    """The names of the files whose digests differ, or an empty text."""
    return ", ".join(sorted({name for name, _ in saved.items() ^ now.items()}))


def changed_model(run: Run, sign: str) -> UserError:
    return UserError(
        f"{run.model} is no longer the model that was evaluated: {sign}. Undo the change, or run the model again."
    )


def require_saved_lists(run: Run, lists_of: Callable[[np.ndarray], Lists]) -> None:
    """Compare some users' lists with the saved ones.

    This is the only check of a version 1 run, which has no digests. It also notices what digests cannot, such as a
    changed data file or a notebook's variable.
    """
    users = run.split.stage("test").users
    users = users[:: max(len(users) // _SAMPLED_USERS, 1)]
    fresh = lists_of(users).take(users, _SAMPLED_RANKS)
    if _agree(run.lists("test").take(users, _SAMPLED_RANKS), fresh):
        return
    # A model that draws its scores at random does not even agree with itself.
    if _agree(fresh, lists_of(users).take(users, _SAMPLED_RANKS)):
        raise changed_model(run, "it does not give its saved lists, so its code or something that it reads has changed")


def _agree(saved: Lists, fresh: Lists) -> bool:
    """Another machine may round differently, and so swap items whose scores are all but equal."""
    width = min(saved.items.shape[1], fresh.items.shape[1])
    saved, fresh = saved.take(slice(None), width), fresh.take(slice(None), width)
    old, new = (np.nan_to_num(np.where(own.items > 0, own.scores, 0), posinf=0, neginf=0) for own in (saved, fresh))
    slack = _ROUNDING * np.abs(old).max(axis=1, keepdims=True)
    tied = np.abs(np.diff(old, axis=1)) <= slack
    may_swap = np.pad(tied, ((0, 0), (1, 0))) | np.pad(tied, ((0, 0), (0, 1)), constant_values=True)
    return bool((np.abs(old - new) <= slack).all() and (may_swap | (saved.items == fresh.items)).all())
