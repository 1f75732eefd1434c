"""The kinds of event, such as view and purchase: their usual names, and their default weights."""

from collections.abc import Iterable

from recsys_plugins.data.names import plain

# An event weighted 0 is ignored. One weighted below 0 keeps its item out of its user's lists.
DEFAULT_EVENT_WEIGHTS = {"view": 1.0, "cart": 2.0, "purchase": 3.0, "like": 4.0}
NON_POSITIVE_WEIGHTS = {"impression": 0.0, "dislike": -1.0, "return": -1.0}
EVENT_SYNONYMS = {"addtocart": "cart", "transaction": "purchase", "refund": "return"}
EVENT_SYNONYMS |= {"clicks": "view", "carts": "cart", "orders": "purchase"}  # These are the names in OTTO's files.
_PURCHASES = {"purchase", "purchases", "purchased", "buy", "bought", "order", "ordered", "sale"}


def event_kind(name: str) -> str:
    """Normalise an event's name, so that `Add to cart`, `add_to_cart` and `cart` all become `cart`."""
    return EVENT_SYNONYMS.get(plain(name), plain(name) or name)


def named_events(wanted: str, names: Iterable[str]) -> list[str]:
    """Return those of a dataset's event `names` that stand for the same kind as `wanted`."""
    return [name for name in names if event_kind(name) == event_kind(wanted)]


def purchase_events(names: Iterable[str]) -> list[str]:
    """Return those of a dataset's event `names` that stand for a purchase."""
    return [name for name in names if event_kind(name) in _PURCHASES]
