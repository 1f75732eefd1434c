"""One list for one request. Imports no torch, so that the server can mix by the same rule."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.models.capabilities import Source
from recsys_plugins.pipeline.mixers import Mixer

# `kind`, `text` and `because`: the items or users behind it, strongest first, each with its `weight`.
Explanation = dict[str, Any]


def explanation(kind: str, text: str, because: list[dict[str, Any]] | None = None) -> Explanation:
    return {"kind": kind, "text": text, "because": because or []}


@dataclass(frozen=True)
class Answer:
    """Each of `items` has `item_id`, `title` and `score`, and more where the model or the request gives more."""

    model: str
    items: list[dict[str, Any]]
    source: str  # a label of `Source`
    basis: str  # the same in words
    unknown_items: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def mix_members(
    mixer: Mixer, lists: Mapping[str, Lists], sources: Mapping[str, Source], k: int
) -> tuple[MixedLists, Source]:
    """One user's mixed list. Its source is the most personal one among the members that filled a slot."""
    mixed = mixer.mix(lists, k)
    fillers = [mixed.members[place] for place in mixed.sources[mixed.items > 0]]
    return mixed, min(sources[model] for model in fillers or mixer.members)
