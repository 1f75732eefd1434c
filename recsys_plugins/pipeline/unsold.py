"""What an answer says when its request names items that have no interactions."""

from collections.abc import Iterator

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.directory import Directory
from recsys_plugins.pipeline.members import Member


def cannot_score(name: str, directory: Directory, items: list[int]) -> str:
    ids = ", ".join(directory.item_ids.text(items))
    return f"{name} cannot score items without interactions: {ids}. ContentBased can, from their text."


def left_out(members: list[Member], directory: Directory, query: Query, candidates: np.ndarray) -> list[str]:
    """The ids of those in the history or among the candidates that no member can score."""
    named = directory.unsold_among(np.concatenate([query.history.items, candidates]))
    return directory.item_ids.text([item for item in named if not any(member.knows(item) for member in members)])


def notes(members: list[Member], directory: Directory, query: Query, candidates: np.ndarray) -> Iterator[str]:
    named = directory.unsold_among(np.concatenate([query.history.items, candidates]))
    for member in members:
        if unknown := [item for item in named if not member.knows(item)]:
            yield cannot_score(member.name, directory, unknown)
        elif member.stand_ins is not None and member.audience.history:
            for item in directory.unsold_among(query.history.items):
                own, other = (directory.labels[number][0] for number in (item, member.stand_ins[item]))
                reading = f"reads it as the most similar item, {other}" if other else "leaves it out"
                yield f"{own} has no interactions, so {member.name} {reading}."
