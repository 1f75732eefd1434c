"""The description of one training, which can be sent to another process or machine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from recsys_plugins.settings import merge, nest, validate

if TYPE_CHECKING:
    from recsys_plugins.models.registry import ModelSpec


@dataclass(frozen=True)
class Job:
    """One training, described in plain values.

    Attributes:
        model: The name under which its runs are saved. It is the model's, unless a study names a variant.
        source: What the registry needs to find its class: a name, `module:Class` or `file.py:Class`.
        settings: All of its settings, including defaults, so that editing a settings file cannot change a planned job.
        seed: The seed of the training.
        code: For a plugin from outside this package, the digest of each of its files.
        implementation: A digest of all code that decides the result, including the libraries' versions.
    """

    model: str
    source: str
    settings: dict[str, Any]
    seed: int
    code: dict[str, str] | None = None
    implementation: str = ""

    def spec(self) -> "ModelSpec":
        """Return the registry's entry for this job's model."""
        from recsys_plugins.models.registry import find_model  # imports torch

        return find_model(self.source)

    def setting(self, key: str) -> Any:
        """Return the value of a key such as `clip_grad_norm.max_norm`, or None if `clip_grad_norm` is None."""
        value: Any = self.settings
        for part in key.split("."):
            value = value and value.get(part)
        return value

    def with_settings(self, changes: Mapping[str, Any]) -> "Job":
        """Return a copy with these changes, whose keys may be dotted. An invalid one raises a `UserError`."""
        settings = validate(self.spec().schema, merge(self.settings, nest(changes)), self.model)
        return replace(self, settings=settings.model_dump(mode="json", by_alias=True))
