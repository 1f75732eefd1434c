"""Chooses the evaluation protocol that is closest to how a model of this data would be used live."""

from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.event_kinds import purchase_events
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, load_protocol
from recsys_plugins.data.split import STAGES, Split
from recsys_plugins.data.splitting.making import make_split

# A split by time needs this many returning users to tell models apart. In small data, a quarter of all users is enough.
FEWEST_RETURNING_USERS = 50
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
    """Choose a split by time if the data allows it, and otherwise leave-one-out. Turn repeats on if they are common.

    `overrides` holds the protocol settings that the user gave, without the prefix `protocol.`.
    """
    name, why = DEFAULT_PROTOCOL, "the data has no times, so a random item of each user is held out"
    if "part" in data.events:
        return ChosenProtocol(name, False, f"Protocol {name}: the data brings its own test set.")
    if data.times_are_positions or ("timestamp" not in data.events and overrides.get("ties") == "file"):
        why = "the data has an order but no times, so each user's last item is held out"
    elif "timestamp" in data.events:
        name, why = "time", "the data has times, so models learn from the past and are evaluated on what came next"
    split = make_split(data, load_protocol(name, overrides))
    returning = _returning_users(split)
    if name == "time" and not split.protocol.cuts and returning < min(FEWEST_RETURNING_USERS, len(split.user_ids) / 4):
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


def _returning_users(split: Split) -> int:
    """Count the users with both a history and a held-out item, in validation or in test, whichever has fewer."""
    return min(int(np.count_nonzero(stage.history.lengths[stage.evaluated])) for stage in map(split.stage, STAGES))
