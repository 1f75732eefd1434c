"""A search on disk: a folder with a file for each finished trial, so that a kill loses none."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.settings import Settings
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.migrations import version_1, version_2


class Trial(Settings):
    number: int  # from 1, which is the defaults
    values: dict[str, Any]
    valid: dict[str, float] = {}  # empty if it failed
    seconds: float = 0
    curve: list[dict[str, float]] = []
    error: str | None = None
    transient: bool = False  # the machine was at fault, so resuming tries it again


class Plan(Settings):
    """All that decides a search's trials. Only a search with the same plan resumes it."""

    model: str
    code: str  # the job's `implementation`
    settings: dict[str, Any]
    seed: int
    space: SearchSpace
    metric: str
    batch: int

    def loss(self, trial: Trial) -> float:
        if trial.error is not None:
            return float("inf")
        return trial.valid[self.metric] * (1 if self.metric == "rmse" else -1)


@dataclass(frozen=True, eq=False)
class SavedSearch:
    path: Path
    plan: Plan

    @classmethod
    def open(cls, experiment: Experiment, plan: Plan) -> Self:
        content = plan.model_dump(mode="json")
        search = cls(experiment.path / "tuning" / f"{plan.model}-{fingerprint(content)}", plan)
        write_document(search.path / "plan.json", content)
        return search

    def trials(self) -> list[Trial]:
        return [Trial(**read_document(path)) for path in sorted(self.path.glob("trial-*.json"))]

    def add(self, trial: Trial) -> None:
        write_document(self.path / f"trial-{trial.number:05}.json", trial.model_dump(mode="json"))


def saved_searches(experiment: Experiment) -> list[SavedSearch]:
    """By model's name, finished or not."""
    files = sorted(experiment.path.glob("tuning/*/plan.json"))
    migrations = version_1.upgrade_plan, version_2.upgrade_plan
    return [SavedSearch(file.parent, Plan(**read_document(file, *migrations))) for file in files]
