"""The description of one training, which can be sent to another process or machine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from recsys_plugins.settings import merge, nest, validate


@dataclass(frozen=True)
class Job:
    """One training, in plain values. `settings` is complete, so no file can change it later."""

    model: str
    source: str
    settings: dict[str, Any]
    seed: int
    code: dict[str, str] | None = None  # of an outside plugin: the digest of each of its files
    implementation: str = ""  # a digest of all code that decides the result, libraries' versions included

    def setting(self, key: str) -> Any:
        """The value of a key such as `clip_grad_norm.max_norm`, or None if its parent is off."""
        value: Any = self.settings
        for part in key.split("."):
            value = value and value.get(part)
        return value

    def with_settings(self, changes: Mapping[str, Any]) -> "Job":
        from recsys_plugins.models.registry import find_model  # imports torch

        settings = validate(find_model(self.source).schema, merge(self.settings, nest(changes)), self.model)
        return replace(self, settings=settings.model_dump(mode="json", by_alias=True))
