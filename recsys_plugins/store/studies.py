"""A study's figures, kept beside its experiments so that reports can show them."""

from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.settings import Settings
from recsys_plugins.store.documents import read_document, write_document

_FOLDER = "studies"


class Cell(Settings):
    """One model on one dataset. Metrics are means over the seeds."""

    dataset: str
    model: str
    test: dict[str, float]
    sd: dict[str, float | None]  # of the test metrics over the seeds; None with one seed
    valid: dict[str, float]
    best: bool  # no model has a higher mean on this dataset
    p_value: float | None  # against the best, corrected for the dataset's number of models; None for that one
    trials: int  # that were finished; 0 for a model that ran with its defaults
    settings: dict[str, Any]
    path: str  # of the first seed's run


class FailedCell(Settings):
    dataset: str
    model: str
    error: str


class Column(Settings):
    """One dataset under its protocol. It has only a name if it could not be read."""

    name: str
    experiment: str | None = None
    protocol: str | None = None
    metric: str | None = None
    notes: list[str] = []


class StudyResults(Settings):
    """What `study` returns: a `Cell` in `results`, or a reason in `failed`, for each dataset and model."""

    name: str
    datasets: list[Column]
    models: list[str]
    trials: int
    seeds: list[int]
    results: list[Cell]
    failed: list[FailedCell]

    def __repr__(self) -> str:
        size = f"{len(self.models)} models on {len(self.datasets)} datasets"
        return f"<Study {self.name}: {size}, {len(self.seeds)} seeds, {len(self.failed)} failed>"

    def to_frame(self) -> pd.DataFrame:
        """One row for each result: `dataset`, `model`, metrics as `ndcg@10` and `sd_ndcg@10`, `best` and `p_value`."""
        return pd.DataFrame(
            {"dataset": cell.dataset, "model": cell.model, **cell.test}
            | {f"sd_{name}": value for name, value in cell.sd.items()}
            | {"best": cell.best, "p_value": cell.p_value, "trials": cell.trials}
            for cell in self.results
        )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def save(self, out: Path | str) -> None:
        write_document(Path(out) / _FOLDER / f"{self.name}.json", self.to_json())


def saved_studies(out: Path | str) -> list[StudyResults]:
    """The latest results of each study, by name."""
    return [StudyResults(**read_document(file)) for file in sorted(Path(out).glob(f"{_FOLDER}/*.json"))]
