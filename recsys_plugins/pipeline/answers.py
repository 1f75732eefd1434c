"""The answer to a request: a list of items, with what is known about how it was made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

# Why an item is listed. `kind` names the method of explaining, and `text` is a sentence for people. `because` lists the
# items or users that contributed most, the strongest first, each with its `weight`.
Explanation = dict[str, Any]

_ITEMS_SHOWN = 3


def explanation(kind: str, text: str, because: list[dict[str, Any]] | None = None) -> Explanation:
    """Return an `Explanation` with these values."""
    return {"kind": kind, "text": text, "because": because or []}


@dataclass(frozen=True, repr=False)
class Answer:
    """A list of recommended or similar items, as `recommend` and `similar` return it.

    Attributes:
        model: The name of the model or hybrid that was asked.
        items: A dictionary for each item, the best first, with `item_id`, `title` and `score`. A hybrid adds `model`,
            the member that chose the item. A model that predicts ratings adds `rating`, and `explain=True` adds
            `explanation`.
        source: What the list is based on. It is "model" for a user whom the model was trained on, "history" or
            "features" if the list was made from those, and "popularity" if the model could use nothing.
        basis: The source as a phrase, such as "the history". For similar items, it describes the measure of similarity.
        unknown_items: The ids in the request that the catalogue lacks or the model cannot score. They were ignored.
        notes: Sentences about the parts of the request that could not be met.
        unknown_features: For each feature, the values in the request that the data lacks. They count as missing.
    """

    model: str
    items: list[dict[str, Any]]
    source: str
    basis: str
    unknown_items: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unknown_features: dict[str, list[str]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return all attributes as a dictionary, which is what `recsys recommend --json` prints."""
        return asdict(self)

    def to_frame(self) -> pd.DataFrame:
        """Return the items as a table.

        Returns:
            A row for each item, with its `rank` from 1 and a column for each of its keys. The column `explanation`, if
            there is one, holds only the explanation's text.
        """
        return items_frame(self.items)

    def __repr__(self) -> str:
        return f"<Answer of {self.model}, from {self.source}: {items_text(self.items)}>"


def item_entries(labels: list[tuple[str, str]], items: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
    """Turn item numbers and their scores into the items of an answer. `labels` holds each item's id and title."""
    pairs = zip(items.tolist(), scores.tolist(), strict=True)
    return [{"item_id": labels[item][0], "title": labels[item][1], "score": score} for item, score in pairs]


def add_columns(entries: list[dict[str, Any]], columns: Mapping[str, Any]) -> None:
    """Add a key to the items of an answer for each column. A column has one value for each item."""
    for name, values in columns.items():
        for entry, value in zip(entries, values.tolist() if isinstance(values, np.ndarray) else values, strict=True):
            entry[name] = value


def items_frame(items: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the items of an answer as a table, as `Answer.to_frame` describes it."""
    frame = pd.DataFrame(items, columns=None if items else ["item_id", "title", "score"])
    frame.insert(0, "rank", range(1, len(items) + 1))
    return frame.assign(explanation=[why["text"] for why in frame["explanation"]]) if "explanation" in frame else frame


def items_text(items: list[dict[str, Any]]) -> str:
    """Name the first few items of an answer and count the rest, for use in a `repr`."""
    shown = ", ".join(repr(item["title"] or item["item_id"]) for item in items[:_ITEMS_SHOWN]) or "no items"
    return f"{shown} and {len(items) - _ITEMS_SHOWN:,} more" if len(items) > _ITEMS_SHOWN else shown
