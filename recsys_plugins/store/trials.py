"""A search on disk. Each finished trial gets a file at once, so an interrupted search loses none."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.settings import Settings
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment, folder_name
from recsys_plugins.store.migrations import version_1, version_2


class Trial(Settings):
    """One training of a search: the `values` of the searched settings, and how they did on the validation set."""

    number: int  # Trials count from 1, and the first has the default settings.
    values: dict[str, Any]
    valid: dict[str, float] = {}  # The validation metrics, which are empty if the trial failed.
    seconds: float = 0
    curve: list[dict[str, float]] = []
    error: str | None = None
    transient: bool = False  # The machine caused the error, so a resumed search tries this trial again.


class Plan(Settings):
    """Everything that decides which trials a search makes. A saved search is resumed only if its plan is equal."""

    model: str
    code: str  # A digest of the code: see `Job.implementation`.
    settings: dict[str, Any]
    seed: int
    space: SearchSpace
    metric: str
    batch: int

    def loss(self, trial: Trial) -> float:
        """Return the number that the search minimises. It is infinite for a failed trial."""
        if trial.error is not None:
            return float("inf")
        return trial.valid[self.metric] * (1 if self.metric == "rmse" else -1)


@dataclass(frozen=True, eq=False)
class SavedSearch:
    """The folder of one search, which holds its plan and its finished trials."""

    path: Path
    plan: Plan

    @classmethod
    def open(cls, experiment: Experiment, plan: Plan) -> Self:
        """Return the search that has this plan, and create its folder if it is new."""
        content = plan.model_dump(mode="json")
        search = cls(experiment.path / "tuning" / folder_name(plan.model, fingerprint(content)), plan)
        write_document(search.path / "plan.json", content)
        return search

    def trials(self) -> list[Trial]:
        return [Trial(**read_document(path)) for path in sorted(self.path.glob("trial-*.json"))]

    def add(self, trial: Trial) -> None:
        write_document(self.path / f"trial-{trial.number:05}.json", trial.model_dump(mode="json"))


def saved_searches(experiment: Experiment) -> list[SavedSearch]:
    """Return the experiment's searches, finished or not, sorted by the model's name."""
    files = sorted(experiment.path.glob("tuning/*/plan.json"))
    migrations = version_1.upgrade_plan, version_2.upgrade_plan
    return [SavedSearch(file.parent, Plan(**read_document(file, *migrations))) for file in files]
