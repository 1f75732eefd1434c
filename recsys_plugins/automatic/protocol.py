"""The protocol that is closest to live use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, load_protocol
from recsys_plugins.data.split import STAGES, Split
from recsys_plugins.data.splitting.making import make_split

# Fewer returning users than this cannot tell models apart. In small data, a quarter of all users will do.
FEWEST_RETURNING_USERS = 50
# From this share of the held-out events on, a list without repeats misses much of what users do.
REPEATS_MATTER_FROM = 0.05


@dataclass(frozen=True)
class ChosenProtocol:
    """A preset's `name`, whether to turn `repeats` on, and the `reason` as a sentence."""

    name: str
    repeats: bool
    reason: str


def choose_protocol(data: Data, overrides: Mapping[str, Any]) -> ChosenProtocol:
    """By time where the data has times, and with repeats where they matter. `overrides` are the user's own keys."""
    name, why = DEFAULT_PROTOCOL, "the data has no times, so a random item of each user is held out"
    if "part" in data.events:
        return ChosenProtocol(name, False, f"Protocol {name}: the data brings its own test set.")
    if data.times_are_positions or ("timestamp" not in data.events and overrides.get("ties") == "file"):
        why = "the data has an order but no times, so each user's last item is held out"
    elif "timestamp" in data.events:
        name, why = "time", "the data has times, so models learn from the past and are graded on what came next"
    split = make_split(data, load_protocol(name, overrides))
    returning = _returning_users(split)
    if name == "time" and not split.protocol.cuts and returning < min(FEWEST_RETURNING_USERS, len(split.user_ids) / 4):
        name = DEFAULT_PROTOCOL
        why = f"a split by time would grade only {returning} returning users, so each user's last item is held out"
        split = make_split(data, load_protocol(name, overrides))
    share = split.info.ungraded_share or 0
    if share < REPEATS_MATTER_FROM or "repeats" in overrides:
        return ChosenProtocol(name, False, f"Protocol {name}: {why}.")
    again = f"{share:.0%} of the held-out events are of an item that their user had before"
    return ChosenProtocol(name, True, f"Protocol {name} with repeats: {why}, and {again}.")


def _returning_users(split: Split) -> int:
    """Those with both a target and earlier rows, in the stage that has fewer."""
    return min(int(np.count_nonzero(stage.history.lengths[stage.evaluated])) for stage in map(split.stage, STAGES))
