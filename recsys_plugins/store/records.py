"""What is saved about one run."""

from dataclasses import dataclass, field
from importlib.metadata import version
from platform import python_version
from typing import Any, Literal

import numpy as np
from pydantic import Field

from recsys_plugins.core.lists import Lists
from recsys_plugins.evaluation.ratings import RatingReport
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.settings import Settings
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.migrations import version_2

HYBRID = "MixedHybrid"
MAX_NAME = 100

# A run holds a model that was trained here, a mix of other runs' lists, or lists that another program made.
RunKind = Literal["model", "hybrid", "imported"]

_LIBRARIES = ("recsys-plugins", "recbole", "torch", "numpy", "pandas", "scipy")


def library_versions() -> dict[str, str]:
    """Return the installed versions of Python and of the libraries that can change a result."""
    return {"python": python_version(), **{name: version(name) for name in _LIBRARIES}}


class RunRecord(Settings):
    """The content of `run.json`.

    Attributes:
        model: The name under which the run appears in tables.
        source: What the registry needs to find the model's class: a name, `module:Class` or `file.py:Class`.
        code: For a plugin from outside this package, the digest of each of its files.
        implementation: A digest of all code that decides the result, including the libraries' versions.
        settings: The settings as they were asked for. One that the model derives from the data is `null`.
        resolved: The settings with those derived values. Older runs lack them, so use `Run.resolved_settings`.
        tuned: Whether a search chose the settings.
        valid: The metrics on the validation set.
        test: The metrics on the test set.
        cross_fitted: See `Run.cross_fitted`, which also works for older runs.
        seconds: How long training and evaluation took.
        trained_on: The parts of the split on which the saved weights were trained.
        saw_validation_items: Whether the model knew the validation rows when it was tested, either as part of the
            users' histories or because it was trained again with them.
        fallback_users: How many test users, or sessions, got popular items because the model could not serve them.
        best_epoch: The epoch with the best result on the validation set.
        curve: The loss, validation result and time of each epoch.
        ratings: How accurate the predicted ratings are, for a model that predicts them.
        notes: Remarks that are shown under the results table.
        versions: The versions of Python and the main libraries.
    """

    model: str
    kind: RunKind
    source: str | None = None
    code: dict[str, str] | None = None
    implementation: str | None = None
    settings: dict[str, Any]
    resolved: dict[str, Any] | None = None
    seed: int | None = None
    tuned: bool = False
    valid: dict[str, float]
    test: dict[str, float]
    cross_fitted: dict[str, float] | None = None
    seconds: float
    capabilities: Capabilities = Capabilities()
    trained_on: tuple[str, ...] = ()
    saw_validation_items: bool = False
    fallback_users: int = 0
    best_epoch: int = 0
    curve: list[dict[str, float]] = []
    ratings: RatingReport | None = None
    notes: list[str] = []
    versions: dict[str, str] = Field(default_factory=library_versions)


def is_hybrid_name(name: str) -> bool:
    """Return whether hybrids are saved under this name. No other run may take it, since it would hide them."""
    return name.partition("(")[0].strip().lower() == HYBRID.lower()


def is_usable_name(name: str) -> bool:
    """Return whether a user may give a run this name, so that tables can show it and commands can find it."""
    return 0 < len(name) <= MAX_NAME and name.isprintable() and not is_hybrid_name(name) and ".py:" not in name


@dataclass(frozen=True, eq=False)
class RunOutput:
    """A finished run that is not saved yet."""

    record: RunRecord
    valid: Lists
    test: Lists
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def identity(self) -> str:
        """A digest that two runs share only if they have the same model, settings, seed and lists."""
        record = self.record
        settings = version_2.settings_for_identity(record.source, record.settings)
        return fingerprint(record.model, settings, record.seed, self.valid.items, self.test.items)
