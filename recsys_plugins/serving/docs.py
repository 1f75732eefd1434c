"""Examples for the interactive docs that work on the bundle being served. They need no key, so they name no user."""

from copy import deepcopy
from typing import Any

from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.settings import DEFAULT_K

_NO_ONE = "a-new-user"


def with_examples(schema: dict[str, Any], snapshot: DataSnapshot) -> dict[str, Any]:
    """A copy of the OpenAPI document."""
    schema, items = deepcopy(schema), snapshot.item_ids.index[:2].tolist()
    request = {"history": items, "k": DEFAULT_K}
    bodies = {"RecommendRequest": request, "BatchRequest": {"requests": [request, {"user_id": _NO_ONE}]}}
    for name, body in bodies.items():
        schema["components"]["schemas"][name]["examples"] = [body]
    values = {"user_id": _NO_ONE, "item_id": items[0]}
    for route in ("/recommend", "/similar"):
        for parameter in schema["paths"][route]["get"]["parameters"]:
            if parameter["name"] in values:
                parameter["example"] = values[parameter["name"]]
    return schema
