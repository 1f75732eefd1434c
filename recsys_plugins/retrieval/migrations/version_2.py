"""Convert the pipeline of a bundle of format version 2 to version 3."""

from typing import Any

from recsys_plugins.pipeline.snapshot import DataSnapshot

# For each tag, the fields that have a new name.
_RENAMED_FIELDS = {
    "Pipeline": {"directory": "snapshot"},
    "Member": {"audience": "inputs", "measure": "item_similarity", "stand_ins": "substitutes"},
}


def known_protocol(snapshot: DataSnapshot, version: int) -> dict[str, Any]:
    """Return the protocol's settings that a bundle's data shows. Version 1 did not save `min_rating`."""
    settings = {"repeats": snapshot.repeats, "exclude_self": snapshot.exclude_self, "target_events": []}
    return settings if version == 1 else settings | {"min_rating": snapshot.min_rating}


def upgrade_node(node: dict[str, Any]) -> dict[str, Any]:
    """Return one JSON object of `pipeline.json` as version 3 writes it."""
    match node:
        case {"type": "BayesianSettings", "settings": dict(values)}:
            return node | {"settings": {name: value for name, value in values.items() if name != "stopping_step"}}
        case {"type": str(tag), "fields": dict(fields)} if tag in _RENAMED_FIELDS:
            return node | {"fields": {_RENAMED_FIELDS[tag].get(name, name): value for name, value in fields.items()}}
    return node
