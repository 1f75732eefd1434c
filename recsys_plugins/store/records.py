"""What is kept of one run."""

from dataclasses import dataclass, field
from importlib.metadata import version
from platform import python_version
from typing import Any, Literal

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.evaluation.ratings import RatingReport
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.settings import Settings
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.migrations import version_2

HYBRID = "MixedHybrid"

# A model trained here, a mix of other runs' lists, or lists that another program made.
RunKind = Literal["model", "hybrid", "imported"]

_LIBRARIES = ("recsys-plugins", "recbole", "torch", "numpy", "pandas", "scipy")


class RunRecord(Settings):
    """The content of `run.json`."""

    model: str
    kind: RunKind
    source: str | None = None  # how the registry finds a model's class
    code: dict[str, str] | None = None  # of an outside plugin: the digest of each of its files
    implementation: str | None = None  # see `Job.implementation`
    settings: dict[str, Any]  # as asked for, with null where a setting follows the data
    resolved: dict[str, Any] | None = None  # as a model reported them after fitting; read `Run.resolved_settings`
    seed: int | None = None
    tuned: bool = False  # a search chose the settings
    valid: dict[str, float]
    test: dict[str, float]
    cross_fitted: dict[str, float] | None = None  # read `Run.cross_fitted`
    seconds: float
    capabilities: Capabilities = Capabilities()
    trained_on: tuple[str, ...] = ()  # the parts behind the saved weights and the test lists
    saw_validation_items: bool = False  # at test, in its history or by a refit
    fallback_users: int = 0  # test users who were given popularity
    best_epoch: int = 0
    curve: list[dict[str, float]] = []
    ratings: RatingReport | None = None  # for a model that predicts ratings
    notes: list[str] = []  # shown under the table
    versions: dict[str, str]


def is_hybrid_name(name: str) -> bool:
    """Whether a name is one that hybrids are saved under, so that another run of that name would hide one."""
    return name.partition("(")[0].strip().lower() == HYBRID.lower()


def library_versions() -> dict[str, str]:
    return {"python": python_version(), **{name: version(name) for name in _LIBRARIES}}


@dataclass(frozen=True, eq=False)
class RunOutput:
    """A finished run that is not saved yet."""

    record: RunRecord
    valid: Lists
    test: Lists
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def identity(self) -> str:
        """The same for two runs only if they have the same model, settings, seed and lists."""
        record = self.record
        settings = version_2.settings_for_identity(record.source, record.settings)
        return fingerprint(record.model, settings, record.seed, self.valid.items, self.test.items)
