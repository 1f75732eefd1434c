"""What an answer says when its request names items that have no interactions."""

from collections.abc import Iterator

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.snapshot import DataSnapshot


def cannot_score(name: str, snapshot: DataSnapshot, items: list[int]) -> str:
    ids = ", ".join(snapshot.item_ids.text(items))
    return f"{name} cannot score items without interactions: {ids}. ContentBased can, from their text."


def left_out(members: list[Member], snapshot: DataSnapshot, query: Query, candidates: np.ndarray) -> list[str]:
    """The ids of those in the history or among the candidates that no member can score."""
    named = snapshot.unsold_among(np.concatenate([query.history.items, candidates]))
    return snapshot.item_ids.text([item for item in named if not any(member.knows(item) for member in members)])


def notes(members: list[Member], snapshot: DataSnapshot, query: Query, candidates: np.ndarray) -> Iterator[str]:
    named = snapshot.unsold_among(np.concatenate([query.history.items, candidates]))
    for member in members:
        if unknown := [item for item in named if not member.knows(item)]:
            yield cannot_score(member.name, snapshot, unknown)
        elif member.substitutes is not None and member.inputs.history:
            for item in snapshot.unsold_among(query.history.items):
                own, other = (snapshot.labels[number][0] for number in (item, member.substitutes[item]))
                reading = f"reads it as the most similar item, {other}" if other else "leaves it out"
                yield f"{own} has no interactions, so {member.name} {reading}."
