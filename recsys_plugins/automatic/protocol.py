"""Chooses the evaluation protocol that is closest to how a model of this data would be used live."""

from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.event_kinds import purchase_events
from recsys_plugins.data.profile import repeat_share
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, load_protocol
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitters.base import TEST
from recsys_plugins.data.splitters.by_time import ByTime
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.data.stage import STAGES
from recsys_plugins.errors import UserError

# A protocol must grade this many users to tell models apart. In small data, a quarter of all users is enough.
FEWEST_USERS = 50
# Repeats are evaluated if at least this share of the held-out events are of an item that the user had before.
REPEATS_MATTER_FROM = 0.05


@dataclass(frozen=True)
class ChosenProtocol:
    """The protocol that `auto` uses when the user names none.

    Attributes:
        name: The name of a preset, such as "time".
        repeats: Whether `protocol.repeats` is to be turned on.
        reason: A sentence that explains the choice to the user.
    """

    name: str
    repeats: bool
    reason: str


def choose_protocol(data: Data, overrides: Mapping[str, Any]) -> ChosenProtocol:
    """Choose next-click for a clickstream, a split by time if the data allows it, and otherwise leave-one-out.

    Repeats are turned on if they are common.
    `overrides` holds the protocol settings that the user gave, without the prefix `protocol.`.
    """
    if clickstream := _why_next_click(data, overrides):
        return ChosenProtocol("next-click", False, _next_click_reason(data, overrides, clickstream))
    name, why = DEFAULT_PROTOCOL, "the data has no times, so a random item of each user is held out"
    if "part" in data.events:
        return ChosenProtocol(name, False, f"Protocol {name}: the data brings its own test set.")
    if data.times_are_positions or ("timestamp" not in data.events and overrides.get("ties") == "file"):
        why = "the data has an order but no times, so each user's last item is held out"
    elif "timestamp" in data.events:
        name, why = "time", "the data has times, so models learn from the past and are evaluated on what came next"
    split = make_split(data, load_protocol(name, overrides))
    returning = _returning_users(split)
    if name == "time" and not split.protocol.cuts and returning < min(FEWEST_USERS, len(split.user_ids) / 4):
        name = DEFAULT_PROTOCOL
        why = f"a split by time would evaluate only {returning} returning users, so each user's last item is held out"
        split = make_split(data, load_protocol(name, overrides))
    share = split.info.ungraded_share or 0
    if share < REPEATS_MATTER_FROM or "repeats" in overrides:
        return ChosenProtocol(name, False, f"Protocol {name}: {why}.")
    repeated = f"{share:.0%} of the held-out events are of an item that their user had before"
    return ChosenProtocol(name, True, f"Protocol {name} with repeats: {why}, and {repeated}.")


def graded_events(split: Split) -> str:
    """Return sentences on which events are graded and how to change that, if the data has purchases among others."""
    kinds, targets = split.info.event_kinds, split.protocol.target_events
    if targets:
        return (
            f"Only {' and '.join(targets)} events are graded, and all events are evidence. To grade every event, "
            "leave out protocol.target_events."
        )
    if not 0 < len(purchases := purchase_events(kinds)) < len(kinds):
        return ""
    return (
        f"Every kind of event is graded ({', '.join(kinds)}). To grade only purchases, with the others as evidence, "
        f"add --set {quote('protocol.target_events=' + ','.join(purchases))}."
    )


def _why_next_click(data: Data, overrides: Mapping[str, Any]) -> str | None:
    """Return why the data is a clickstream, as part of a sentence, or None if it is not one."""
    events, timed = data.events, "timestamp" in data.events and not data.times_are_positions
    if events.empty or data.candidates is not None:
        return None
    try:
        protocol = load_protocol("next-click", overrides)
    except UserError:
        return None  # The settings are meant for another protocol, or that protocol will name the mistake.
    if protocol.negatives or not protocol.splitter.grades_clicks:
        return None
    if data.session_gap is not None:
        return "the dataset has a session_gap"
    times = events["timestamp"] if timed else pd.Series(np.arange(len(events)), events.index)
    if "part" in events:
        held_out = (events["part"] == "test").to_numpy()
    elif timed or "session" in events:
        held_out = ByTime(protocol).choose_parts(times.to_frame("timestamp"), np.random.default_rng(0), True) == TEST
    else:
        return None
    by_user = times[held_out].groupby(events["user_id"][held_out], observed=True)
    # Events of equal time, such as the lines of one order, cannot be predicted from one another.
    steps = by_user.size() if protocol.ties == "file" else by_user.nunique()
    returns = steps.index.isin(events["user_id"][~held_out].unique())
    returning, new = int(returns.sum()), int((steps[~returns] > 1).sum())
    # People who rate items do so in bulk when they join, which says little about browsing.
    rated = "rating" in events and not data.event_weights
    # No protocol can grade a new user with a single event, so those count only against a handful of the others.
    if new <= returning or new < min(FEWEST_USERS, len(steps) / 4) or (rated and returning >= FEWEST_USERS):
        return None
    return f"{new:,} of the {len(steps):,} held-out users are new and have several events, and {returning:,} return"


def _next_click_reason(data: Data, overrides: Mapping[str, Any], why: str) -> str:
    """Return the sentences that explain the choice of next-click, with the share of repeats among the test clicks."""
    reason = f"Protocol next-click: {why}, so each click is predicted from its session so far."
    share = repeat_share(make_split(data, load_protocol("next-click", overrides)))
    return f"{reason} {share:.0%} of the test clicks repeat an item of their session." if share else reason


def _returning_users(split: Split) -> int:
    """Count the users with both a history and a held-out item, in validation or in test, whichever has fewer."""
    return min(int(np.count_nonzero(stage.history.lengths[stage.evaluated])) for stage in map(split.stage, STAGES))
