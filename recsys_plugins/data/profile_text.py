"""Format the result of `profile` as labelled lines for the terminal and the report."""

from collections.abc import Iterator
from typing import Any


def row_counts(facts: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield a label and a count for the rows that were read, dropped, kept, and put in each part."""
    yield "read", facts["rows_read"]
    yield from ((f"dropped: {reason}", rows) for reason, rows in facts["dropped"].items())
    yield "kept", facts["interactions"]
    yield from ((f"  {part}", rows) for part, rows in facts["parts"].items())
    if ungraded := facts["interactions"] - sum(facts["parts"].values()):
        yield "  held out as evidence only", ungraded


def interaction_facts(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each statistic about users, items, ratings, times and features."""
    user = "session" if facts["sessions"] else "user"
    yield f"{user}s", f"{facts['users']:,}"
    yield f"{user}s evaluated", _counts(facts["evaluated_users"])
    yield "items", f"{facts['items']:,}"
    if unsold := facts["items_without_interactions"]:
        yield "items without interactions", f"{unsold:,}: not evaluated, but served by models that can score them"
    yield "sparsity", f"{facts['sparsity']:.3%}"
    yield f"per {user}", _spread(facts["per_user"])
    yield "per item", _spread(facts["per_item"])
    yield from [("events", _counts(facts["events"]))] if facts["events"] else _rating_facts(facts["ratings"])
    times = facts["span"]
    yield "times", _span(times) if times else "none"
    yield from ((f"  {part}", _span(span)) for part, span in facts["spans"].items())
    if facts["cuts"]:
        yield "cuts", "; ".join(f"{key}: {_time(cut)}" for key, cut in facts["cuts"].items())
    if facts["repeat_share"] is not None:
        targets = "test clicks" if facts["sessions"] else "returning users' test targets"
        yield "repeats", f"{facts['repeat_share']:.1%} of the {targets}"
    for side, known in facts["features"].items():
        yield f"{side} with features", _counts(known) or "none"


def _rating_facts(ratings: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    yield "ratings", f"{_spread(ratings)}, standard deviation {ratings['std']:.2f}" if ratings else "none"
    if ratings and ratings["counts"]:
        yield "by rating", _counts(ratings["counts"])
    if ratings and ratings["unrated"]:
        yield "without a rating", f"{ratings['unrated']:,}"


def _span(span: dict[str, Any]) -> str:
    return f"{_time(span['first'])} to {_time(span['last'])}"


def _time(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def _spread(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {round(values[name], 2):,.10g}" for name in ("min", "median", "mean", "max"))


def _counts(counts: dict[str, int]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in counts.items())
