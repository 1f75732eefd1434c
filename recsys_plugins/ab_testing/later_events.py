"""Read the events that followed the served lists, and look up what a user did after a given time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.core.ids import Ids
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.event_kinds import purchase_events
from recsys_plugins.data.loading import DatasetSource, load_data
from recsys_plugins.data.ordering import pair_keys
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.data.splitting.evidence import row_meanings
from recsys_plugins.data.splitting.retractions import NEVER, undone_rows
from recsys_plugins.errors import UserError
from recsys_plugins.settings import merge
from recsys_plugins.workflows.jobs import scopes

# These settings choose data that is fit for training. Here they would drop the users with few events, who are most.
_KEEP_ALL_ROWS = {
    "min_user_interactions": 1,
    "min_item_interactions": 1,
    "user_counts": None,
    "item_counts": None,
    "check_plausibility": False,
}


@dataclass(frozen=True, eq=False)
class LaterEvents:
    """The events by which the arms are measured.

    Attributes:
        user_ids: The users in the data.
        item_ids: The items in the data.
        rows: The numbers of each event's `user` and `item`, its `timestamp` in UTC, and whether it is `counted`. If the
            data has prices, `revenue` is what it earned.
        notes: Sentences about what is counted.
    """

    user_ids: Ids
    item_ids: Ids
    rows: pd.DataFrame
    notes: list[str]

    @cached_property
    def start(self) -> pd.Timestamp:
        return self.rows["timestamp"].min()

    @cached_property
    def end(self) -> pd.Timestamp:
        return self.rows["timestamp"].max()

    def chosen_after(self, lists: pd.DataFrame) -> pd.Series:
        """Return whether each list's user chose one of its items later. `lists` has `user_id`, `time` and `items`."""
        slots = lists.assign(user=self.user_ids.numbers(lists["user_id"])).query("user > 0").explode("items")
        slots["item"] = self.item_ids.numbers(slots["items"])
        chosen = self._latest_of_pair.reindex(pair_keys(slots)).to_numpy() >= slots["time"].to_numpy()
        return pd.Series(lists.index.isin(slots.index[chosen]), lists.index)

    def totals_after(self, user_ids: pd.Series, times: pd.Series) -> pd.DataFrame:
        """Return each user's number of `events` from their time on and, if there are prices, their `revenue`."""
        users = pd.DataFrame({"user": self.user_ids.numbers(user_ids), "since": times, "place": user_ids.index})
        rows = self.rows.rename(columns={"counted": "events"}).merge(users, on="user")
        later = rows[rows["timestamp"] >= rows["since"]].filter(["place", "events", "revenue"])
        return later.groupby("place").sum().reindex(user_ids.index, fill_value=0).astype(float)

    @cached_property
    def _latest_of_pair(self) -> pd.Series:
        """The time of the latest counted event of each user and item, by the pair's key."""
        counted = self.rows[self.rows["counted"]]
        return counted["timestamp"].groupby(pair_keys(counted)).max()


def read_later_events(dataset: DatasetSource, settings: Mapping[str, Any]) -> LaterEvents:
    """Read a dataset with dates. A purchase that it shows to be returned counts neither as an event nor as revenue."""
    by_scope = scopes(settings)
    for key in settings:
        if not key.lower().startswith("dataset.") and key.lower() != "protocol.target_events":
            raise UserError(f"'{key}' has no meaning in an A/B test. Set only dataset.* or protocol.target_events.")
    protocol = load_protocol("time", by_scope.get("protocol", {}))
    data = load_data(dataset, merge(_KEEP_ALL_ROWS, by_scope.get("dataset", {})), protocol)
    events, dates = data.events, _dates(data)
    user_ids, item_ids = Ids.shuffled(events["user_id"]), Ids.shuffled(events["item_id"])

    def numbered(table: pd.DataFrame) -> pd.DataFrame:
        """Return the table as `undone_rows` takes it. There is no split, so all rows are in the same part."""
        numbers = {"user": user_ids.numbers(table["user_id"]), "item": item_ids.numbers(table["item_id"])}
        return table.filter(["timestamp", "returned"]).assign(**numbers, part=0)

    rows = numbered(events).assign(**row_meanings(events, protocol, with_returns=True))
    undone, units_back = undone_rows(rows, rows[:0] if data.retractions is None else numbered(data.retractions))
    kept = undone == NEVER
    found = rows[["user", "item"]].assign(timestamp=dates, counted=kept & rows.get("target", True))
    if "value" in rows:
        # Only purchases have units. A view may have a price too, but earns nothing.
        kept_share = ((rows["units"] - units_back) / rows["units"]).where(kept & (rows["units"] > 0), 0)
        if "event" in events and not purchase_events(events["event"].dropna().unique()):
            kept_share = kept_share.where(found["counted"], 0)
        found["revenue"] = (rows["value"] * kept_share).fillna(0)
    return LaterEvents(user_ids, item_ids, found, _notes(events, dates, protocol.target_events))


def _dates(data: Data) -> pd.Series:
    """Return the time of each event as a date in UTC, or raise a `UserError` if the data has none."""
    if data.events.empty:
        raise UserError(f"{data.name} has no events left. 'recsys data' shows which rows were dropped, and why.")
    if "timestamp" not in data.events or (dates := as_dates(data.events["timestamp"])) is None:
        raise UserError(
            f"{data.name} has no dates, so it does not show which events followed a list. Name a column of dates or "
            "Unix times with --set dataset.columns.time=NAME."
        )
    return dates


def _notes(events: pd.DataFrame, dates: pd.Series, target_events: list[str]) -> list[str]:
    """Return sentences about what the data lets the measures count."""
    notes = []
    if "event" in events and not target_events and events["event"].nunique() > 1:
        notes.append("All kinds of event count. To count only one kind, add --set protocol.target_events=KIND.")
    if "price" not in events:
        notes.append("Revenue needs prices. Name their column with --set dataset.columns.price=NAME.")
    elif without_price := int(np.isnan(events["price"]).sum()):
        notes.append(f"Events without a price, which add no revenue: {without_price:,}.")
    if (dates == dates.dt.normalize()).all():
        notes.append("The data has days but no times of day, so an event on the day of a list counts as before it.")
    return notes
