"""Examples for the interactive docs. Anyone can read the docs without a key, so the examples name no real user."""

from copy import deepcopy
from typing import Any

from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.settings import DEFAULT_K

_UNKNOWN_USER = "a-new-user"


def with_examples(schema: dict[str, Any], snapshot: DataSnapshot) -> dict[str, Any]:
    """Return a copy of the OpenAPI document with example requests that use the ids of the served bundle's items."""
    schema, items = deepcopy(schema), snapshot.item_ids.index[:2].tolist()
    request = {"history": items, "k": DEFAULT_K}
    bodies = {"RecommendRequest": request, "BatchRequest": {"requests": [request, {"user_id": _UNKNOWN_USER}]}}
    for name, body in bodies.items():
        schema["components"]["schemas"][name]["examples"] = [body]
    for route, example in {"/recommend": _UNKNOWN_USER, "/similar": items[0]}.items():
        # The id is the only parameter that a GET route requires.
        (id_parameter,) = (field for field in schema["paths"][route]["get"]["parameters"] if field["required"])
        id_parameter["example"] = example
    return schema
