"""One list for one request."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

# `kind`, `text` and `because`: the items or users behind it, strongest first, each with its `weight`.
Explanation = dict[str, Any]

_ITEMS_SHOWN = 3


def explanation(kind: str, text: str, because: list[dict[str, Any]] | None = None) -> Explanation:
    return {"kind": kind, "text": text, "because": because or []}


@dataclass(frozen=True, repr=False)
class Answer:
    """A list, and what it rests on.

    Attributes:
        model: The name of the model or hybrid that was asked.
        items: Best first. Each has `item_id`, `title` and `score`, and more where the model or the request gives more.
        source: "model", "history", "features" or "popularity".
        basis: The same in words.
        unknown_items: Ids in the request that the catalogue lacks, or that the model cannot score. They were left out.
        notes: What the model could not do for this request.
        unknown_features: Values in the request that the data lacks, by feature. They count as missing.
    """

    model: str
    items: list[dict[str, Any]]
    source: str
    basis: str
    unknown_items: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unknown_features: dict[str, list[str]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def to_frame(self) -> pd.DataFrame:
        """A row for each item, with its `rank` from 1. An explanation is given by its text."""
        return items_frame(self.items)

    def __repr__(self) -> str:
        return f"<Answer of {self.model}, from {self.source}: {items_text(self.items)}>"


def items_frame(items: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(items, columns=None if items else ["item_id", "title", "score"])
    frame.insert(0, "rank", range(1, len(items) + 1))
    return frame.assign(explanation=[own["text"] for own in frame["explanation"]]) if "explanation" in frame else frame


def items_text(items: list[dict[str, Any]]) -> str:
    shown = ", ".join(repr(item["title"] or item["item_id"]) for item in items[:_ITEMS_SHOWN]) or "no items"
    return f"{shown} and {len(items) - _ITEMS_SHOWN:,} more" if len(items) > _ITEMS_SHOWN else shown
