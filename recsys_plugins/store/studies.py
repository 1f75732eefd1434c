"""A study's results, saved beside its experiments so that reports can show them."""

from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.settings import Settings
from recsys_plugins.store.documents import read_document, write_document

_FOLDER = "studies"


class MetricTest(Settings):
    """How a model compares with the best one in one metric. The fields mean what they do in `Cell`."""

    best: bool
    p_value: float | None


class Cell(Settings):
    """One cell of a study's table: the result of one model on one dataset.

    Attributes:
        test: The test metrics, as means over the seeds.
        sd: Their standard deviations over the seeds. Each is None if there is only one seed.
        valid: The validation metrics, as means over the seeds.
        best: Whether no other model has a higher mean of the column's `metric`.
        p_value: The p-value of a paired test against the best model, corrected for the number of models. It is None for
            the best model itself.
        further_metrics: The same two for each of the column's `further_metrics`.
        trials: How many trials of its search were finished, or 0 if the model was not tuned.
        settings: The settings that it ran with.
        path: The folder of the first seed's run.
    """

    dataset: str
    model: str
    test: dict[str, float]
    sd: dict[str, float | None]
    valid: dict[str, float]
    best: bool
    p_value: float | None
    further_metrics: dict[str, MetricTest] = {}
    trials: int
    settings: dict[str, Any]
    path: str


class FailedCell(Settings):
    """A model that has no result on a dataset, with the reason."""

    dataset: str
    model: str
    error: str


class Column(Settings):
    """One column of a study's table: a dataset under its protocol. If it could not be read, only `name` is set."""

    name: str
    experiment: str | None = None
    protocol: str | None = None
    metric: str | None = None  # The first metric that the table shows.
    further_metrics: list[str] = []
    notes: list[str] = []


class StudyResults(Settings):
    """What `study` returns. Each pair of a dataset and a model is either in `results` or in `failed`."""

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
        """Return a row for each result: `dataset`, `model`, metrics, their `sd_`, `best`, `p_value` and `trials`."""
        return pd.DataFrame(
            {"dataset": cell.dataset, "model": cell.model, **cell.test}
            | {f"sd_{name}": value for name, value in cell.sd.items()}
            | {"best": cell.best, "p_value": cell.p_value, "trials": cell.trials}
            for cell in self.results
        )

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys study --json` prints."""
        return self.model_dump(mode="json")

    def save(self, out: Path | str) -> None:
        write_document(Path(out) / _FOLDER / f"{self.name}.json", self.to_json())


def saved_studies(out: Path | str) -> list[StudyResults]:
    """Return the latest results of each study in `out`, sorted by name."""
    return [StudyResults(**read_document(file)) for file in sorted(Path(out).glob(f"{_FOLDER}/*.json"))]
