"""The clicks of held-out sessions that the protocol next-click grades. Each one gets a list, as a user would."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids

# A click's history holds at most this many of the clicks before it. Without a limit, the histories of a bot's session
# would take time and memory that grow with the square of its length.
LONGEST_HISTORY = 200


@dataclass(frozen=True, eq=False)
class Clicks:
    """The graded clicks of the validation or the test set. Like users, they are numbered from 1 by a hash of their id.

    Attributes:
        ids: The clicks' ids. `17#3` is the third click of the session `17`.
        rows: A row for each click, with its number in the column `user`, and with its `session_id` and `position`.
        sessions: For each click number, the user number of its session.
        events: The whole sessions, indexed by user number.
        history_ends: For each click number, the position in `events` just after the last click of its history.
    """

    ids: Ids
    rows: pd.DataFrame
    sessions: np.ndarray
    events: Histories
    history_ends: np.ndarray

    @classmethod
    def of(cls, rows: pd.DataFrame, events: Histories, session_ids: Ids, last_only: bool = False) -> Self:
        """Find the clicks that come after the first of their session.

        Clicks of equal time do not count as earlier than one another, unless the file gives their order.

        Args:
            rows: All clicks of the held-out sessions, sorted by session and oldest first. If there is a column
                `target`, only the clicks that it marks are graded.
            events: The same clicks as histories.
            session_ids: The ids of the user numbers in `rows`.
            last_only: Whether to grade only the last click of each session.
        """
        places, sessions = np.arange(len(rows)), rows["user"].to_numpy()
        ends = places if events.ties_ordered else np.maximum.accumulate(places * events.instant_starts())
        is_target = rows["target"].to_numpy() if "target" in rows else True
        if last_only:
            is_target = is_target & (places == events.offsets[sessions + 1] - 1)
        graded = np.flatnonzero((ends > events.offsets[sessions]) & is_target)
        clicks = (
            rows.iloc[graded]
            .drop(columns="target", errors="ignore")
            .assign(
                session_id=pd.array(session_ids.text(sessions[graded]), "str"),
                position=graded - events.offsets[sessions[graded]] + 1,
            )
        )
        names = clicks["session_id"] + "#" + clicks["position"].astype("str")
        ids = Ids.shuffled(names)
        order = np.argsort(numbers := ids.numbers(names.tolist()))
        clicks = clicks.assign(user=numbers).iloc[order].reset_index(drop=True)
        return cls(ids, clicks, np.append(0, sessions[graded[order]]), events, np.append(0, ends[graded[order]]))

    @property
    def n_tied(self) -> int:
        """The number of clicks that are not graded because they have the same time as their session's first."""
        if self.events.ties_ordered:
            return 0
        instants = np.cumsum(self.events.instant_starts())
        firsts = self.events.offsets[:-1][self.events.lengths > 0]
        return int(np.bincount(instants)[instants[firsts]].sum()) - len(firsts)

    @cached_property
    def histories(self) -> Histories:
        """For each click number, the clicks before it in its session."""
        starts = np.maximum(self.events.offsets[self.sessions], self.history_ends - LONGEST_HISTORY)
        return self.events.between(starts, self.history_ends)
