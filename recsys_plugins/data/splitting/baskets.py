"""Group each user's rows into baskets, whose rows are held out together."""

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import Histories
from recsys_plugins.data.protocols import Protocol


def basket_numbers(rows: pd.DataFrame, protocol: Protocol) -> np.ndarray:
    """Return an ascending number for each of the sorted rows, which all rows of one basket share.

    A basket is a user's rows with the same code in the column `basket`. Rows without a code (-1) form a basket with
    the user's rows of the same time. Baskets that overlap in time are merged, so that a target's history holds
    nothing from the target's time or later.
    """
    starts = Histories.of_users(rows, rows["user"].iloc[-1] + 1).instant_starts()
    if "basket" in rows:
        named = rows["basket"].to_numpy() >= 0
        if protocol.ties == "file":
            # The file tells which of two baskets of one instant came first.
            starts[1:] |= named[1:] | named[:-1]
        places = pd.Series(np.arange(len(rows)), rows.index)
        ends = places.groupby([rows["user"], rows["basket"]]).transform("max").where(named, places)
        starts[1:] &= ends.cummax().to_numpy()[:-1] < places.to_numpy()[1:]
    return np.cumsum(starts, dtype=np.int32)


def baskets_unlike_times(rows: pd.DataFrame, events: pd.DataFrame, protocol: Protocol) -> pd.DataFrame | None:
    """Return `Split.baskets`, given the events and their numbered rows in the same order."""
    shows_baskets = (protocol.repeats or protocol.splitter.holds_out_baskets) and not protocol.splitter.grades_clicks
    if "basket" not in events or not shows_baskets:
        return None
    # Unlike a code, a hash of the basket's id does not depend on the order of the rows.
    hashes = pd.util.hash_pandas_object(events["basket"], index=False).to_numpy()
    lines, named = rows[["user", "item", "timestamp"]].assign(basket=hashes), events["basket"].notna().to_numpy()
    # An order's lines mostly follow one another, so leaving out all but the first saves most of the work.
    differs = np.zeros(len(lines), bool)
    differs[0] = True
    for name in ("user", "timestamp", "basket"):
        differs[1:] |= (values := lines[name].to_numpy())[1:] != values[:-1]
    visits = lines[differs & named].drop_duplicates(["user", "timestamp", "basket"])
    users = visits["user"][visits.duplicated(["user", "basket"]) | visits.duplicated(["user", "timestamp"])]
    return lines[named & lines["user"].isin(users)].sort_values(list(lines), ignore_index=True) if len(users) else None


def target_steps(rows: pd.DataFrame, protocol: Protocol) -> np.ndarray:
    """Like `basket_numbers`, for a protocol with target events. Only a basket that holds a target starts a new number.

    Other events join the target before them, so they are known from the next target on. Those before a user's first
    target have a number of their own, so that a single purchase can be graded from the views that led to it.
    """
    baskets = rows["basket"].to_numpy() if "basket" in rows else np.arange(len(rows))
    graded = rows["target"].to_numpy(copy=True)
    if not protocol.repeats:
        graded[graded] = ~rows.loc[graded].duplicated(["user", "item"])
    starts = (np.diff(baskets, prepend=-1) > 0) & np.isin(baskets, baskets[graded])
    return np.cumsum(starts | (np.diff(rows["user"], prepend=0) > 0), dtype=np.int32)
