"""Fit the interactive docs to the served bundles. Anyone can read the docs without a key, so they name no real user."""

import re
from copy import deepcopy
from typing import Any

from recsys_plugins.data.features import Feature
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.settings import DEFAULT_K

_UNKNOWN_USER = "a-new-user"
_ITEMS_TRIED = 20


def for_bundles(schema: dict[str, Any], bundles: dict[str, Bundle]) -> dict[str, Any]:
    """Return a copy of the OpenAPI document that names the bundles and their features, and whose examples work.

    Args:
        schema: The document that FastAPI made.
        bundles: The served bundles by name, the default one first.
    """
    schema, (default, *_) = deepcopy(schema), bundles.values()
    bodies = schema["components"]["schemas"]
    request = {"history": default.pipeline.snapshot.item_ids.index[:2].tolist(), "k": DEFAULT_K}
    bodies["RecommendRequest"]["examples"] = [request]
    bodies["BatchRequest"]["examples"] = [{"requests": [request, {"user_id": _UNKNOWN_USER}]}]

    recommend, similar = (
        {field["name"]: field for field in schema["paths"][route]["get"]["parameters"]}
        for route in ("/recommend", "/similar")
    )
    recommend["user_id"]["example"] = _UNKNOWN_USER
    if example := _similar_example(bundles):
        similar["item_id"]["example"] = example[1]
        if len(bundles) > 1:
            similar["bundle"]["example"] = example[0]
    else:
        route = schema["paths"]["/similar"]["get"]
        route["summary"] = "Not offered: no model on this server knows similar items"
        route["description"] += " This needs the bundle of a model that learns tastes, such as ALS."

    snapshots = [bundle.pipeline.snapshot for bundle in bundles.values()]
    item_features = _feature_sentence([f for snapshot in snapshots for f in snapshot.item_features], "items")
    additions = {
        "bundle": f"The bundles are {', '.join(map(_code, bundles))}.",
        "where": item_features,
        "max_per": item_features,
        "features": _feature_sentence([f for snapshot in snapshots for f in snapshot.features], "users"),
    }
    for fields in (recommend, similar, bodies["RecommendRequest"]["properties"]):
        for name in additions.keys() & fields.keys():
            fields[name]["description"] += f" {additions[name]}"
    return schema


def _similar_example(bundles: dict[str, Bundle]) -> tuple[str, str] | None:
    """Return the name of a bundle and the id of an item that has similar items in it, or None if there is none."""
    for name, bundle in bundles.items():
        members = [member for member in bundle.pipeline.members if member.similarity]
        for number, item_id in enumerate(bundle.pipeline.snapshot.item_ids.index[:_ITEMS_TRIED], start=1):
            if any(member.knows(number) for member in members) and bundle.similar(item_id)["items"]:
                return name, item_id
    return None


def _feature_sentence(features: list[Feature], side: str) -> str:
    """Return a sentence that names the features of "items" or "users". Only an item's feature gets an example value."""
    described = {
        feature.name: _code(feature.name)
        + (f" (such as {_code(feature.values[0])})" if side == "items" and feature.values else "")
        for feature in features
    }
    if not described:
        return f"The {side} on this server have no features."
    return f"The {side}' features are {', '.join(described.values())}."


def _code(text: str) -> str:
    """Return a user's text as a code span of Markdown, in which no character has a special meaning."""
    text = " ".join(text.split())
    if backticks := re.findall("`+", text):
        fence = max(backticks, key=len) + "`"
        return f"{fence} {text} {fence}"
    return f"`{text}`"
