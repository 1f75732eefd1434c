"""Check that two computations of the same lists agree, apart from rounding."""

import numpy as np

from recsys_plugins.core.lists import Lists


def lists_agree(first: Lists, second: Lists, rounding: float = 1e-3) -> bool:
    """Return whether each row has the same items with the same scores in both.

    Another machine or library may round differently. So scores may differ by the share `rounding` of a list's largest
    score, and items whose scores are that close may swap places. The last item may have swapped with an unlisted one.
    """
    width = max(first.items.shape[1], second.items.shape[1])
    first, second = first.resized(width), second.resized(width)
    scores, other_scores = (
        np.nan_to_num(np.where(lists.items > 0, lists.scores, 0), posinf=0, neginf=0) for lists in (first, second)
    )
    slack = rounding * np.abs(scores).max(axis=1, keepdims=True, initial=0)
    tied = np.abs(np.diff(scores, axis=1)) <= slack
    may_swap = np.pad(tied, ((0, 0), (1, 0))) | np.pad(tied, ((0, 0), (0, 1)), constant_values=True)
    return bool((np.abs(scores - other_scores) <= slack).all() and (may_swap | (first.items == second.items)).all())
