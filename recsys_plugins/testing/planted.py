"""Made-up data with structure that any kind of model can find."""

import numpy as np
import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable

TOPICS = ("cooking", "football", "astronomy", "music")
_FORMS = ("guide", "history", "story", "lessons", "handbook")
_OFF_TOPIC_WEIGHT = 0.02  # The chance of picking an item of another topic, relative to one of the user's topic.


def planted_data(users: int = 160, items: int = 120, per_user: int = 10, seed: int = 0) -> Data:
    """Make up a dataset in which each user prefers one topic, and some items are more popular than others.

    Users mostly choose items of their topic, and rate those higher. User `u5` and item `i5` both have the topic
    `TOPICS[5 % 4]`. It appears in the user feature `interest`, in the item feature `topic` and in the item's title.

    Args:
        users: The number of users.
        items: The number of items.
        per_user: The number of different items that each user has.
        seed: The seed of the random choices.

    Returns:
        The events, with ratings and times, and the tables of user and item features.
    """
    rng = np.random.default_rng(seed)
    user_topics, item_topics = (np.array(TOPICS)[np.arange(count) % len(TOPICS)] for count in (users, items))
    appeal = 1 / (2 + np.arange(items) // len(TOPICS))
    rows = []
    for user, topic in enumerate(user_topics):
        liked = item_topics == topic
        weights = appeal * np.where(liked, 1, _OFF_TOPIC_WEIGHT)
        for item in rng.choice(items, per_user, replace=False, p=weights / weights.sum()):
            rows.append((f"u{user}", f"i{item}", float(rng.integers(4, 6) if liked[item] else rng.integers(1, 4))))
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])
    titles = [f"{topic} {_FORMS[item % len(_FORMS)]}" for item, topic in enumerate(item_topics)]
    people = pd.DataFrame({"interest": user_topics}, [f"u{user}" for user in range(users)])
    catalogue = pd.DataFrame({"title": titles, "topic": item_topics}, [f"i{item}" for item in range(items)])
    return Data(
        "planted",
        events.assign(timestamp=rng.permutation(len(events))),
        FeatureTable(FeatureColumns(categorical=["interest"]), people),
        FeatureTable(FeatureColumns(text=["title"], categorical=["topic"]), catalogue),
    )
