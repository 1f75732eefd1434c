"""What a bundle records about the sessions that it does not store."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys_plugins.core.histories import Histories

_SAMPLED_CLICKS = 1000


@dataclass(frozen=True, eq=False)
class ClickSample:
    """Enough about a log of sessions to recognise it again. It does not say which clicks shared a session.

    Attributes:
        n_sessions: The number of sessions.
        items: The item numbers of a sample of clicks, evenly spaced from the first click to the last.
        times: The times of those clicks.
    """

    n_sessions: int
    items: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, sessions: Histories) -> Self:
        """Take the sample from `sessions`, whose first row is padding."""
        assert sessions.times is not None
        places = np.unique(np.linspace(0, len(sessions.items) - 1, _SAMPLED_CLICKS).astype(int))
        sample = np.lexsort((sessions.items, sessions.times))[places]
        return cls(len(sessions) - 1, sessions.items[sample], sessions.times[sample])
