"""The notes that tell a user which parts of a request a model could not use.

An unsold item is one that the catalogue describes, but that has no interactions. Most models cannot score it.
"""

from collections.abc import Iterator

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source


def unused_input_notes(members: list[Member], query: Query, user: object, has_features: bool) -> Iterator[str]:
    """Yield a note if the request's `user` is unknown, or a member cannot use the user, the history or the features."""
    number = query.users[0]
    if user is not None and not number:
        yield f"User '{user}' is not in the data."
    for member in members:
        if query.stored is None and len(query.history.items) and not member.inputs.history:
            yield f"{member.name} cannot score a history. 'recsys models' shows which models can."
        if has_features and not member.inputs.features:
            yield f"{member.name} cannot use a visitor's features. 'recsys models' shows which models can."
        if number and member.user_sources[number] == Source.POPULARITY.value:
            yield f"{member.name} was not trained on user '{user}'."


def unsold_item_notes(members: list[Member], snapshot: DataSnapshot, query: Query, unsold: list[int]) -> Iterator[str]:
    """Yield notes on how each member treats the `unsold` items that the request names."""
    for member in members:
        if unknown := [item for item in unsold if not member.knows(item)]:
            yield cannot_score(member.name, snapshot, unknown)
        elif member.substitutes is not None and member.inputs.history:
            for item in snapshot.unsold_among(query.history.items):
                item_id, substitute = (snapshot.labels[number][0] for number in (item, member.substitutes[item]))
                treatment = f"reads it as the most similar item, {substitute}" if substitute else "leaves it out"
                yield f"{item_id} has no interactions, so {member.name} {treatment}."


def cannot_score(model: str, snapshot: DataSnapshot, items: list[int]) -> str:
    """Return the message that a model cannot score these unsold items."""
    ids = ", ".join(snapshot.item_ids.text(items))
    return f"{model} cannot score items without interactions: {ids}. ContentBased can, from their text."
