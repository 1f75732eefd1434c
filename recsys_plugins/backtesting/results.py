"""A backtest's results, saved beside its experiments so that reports can show them."""

from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from recsys_plugins.data.splitters.settings import Cut
from recsys_plugins.evaluation.statistics import Difference
from recsys_plugins.settings import Settings
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.workflows.verdicts import Verdict

_FOLDER = "backtests"


class Period(Settings):
    """One test period, which is one experiment.

    Attributes:
        valid_from: The start of its validation rows.
        start: The start of its test rows.
        until: The time from which rows are left out.
        experiment: The experiment's folder, or None if the rows could not be split there.
        protocol: The line that describes the experiment's split.
        notes: What a reader needs to know about that split.
    """

    valid_from: Cut
    start: Cut
    until: Cut
    experiment: str | None
    protocol: str | None
    notes: list[str]


class PeriodResult(Settings):
    """One model's metrics in one period. `period` is an index into the periods, and `path` is the run's folder."""

    model: str
    period: int
    test: dict[str, float]
    valid: dict[str, float]
    path: str


class PeriodFailure(Settings):
    """A model that has no result in a period, with the reason."""

    model: str
    period: int
    error: str


class Backtest(Settings):
    """What `backtest` returns. Each pair of a model and a period is either in `results` or in `failed`.

    Attributes:
        metric: The metric that was compared, such as "ndcg@10".
        periods: The test periods, the earliest first.
        models: The models' names, with the best mean on validation first.
        differences: For each other model that ran in every period, its mean on test minus the winner's.
        verdict: Which model to ship. Its test figure is the mean over the periods.
        settings: Each model's settings before any tuning, under the source from which the model is found.
        seed: The seed of the training.
        trials: The number of trials with which each model was tuned in each period.
        hybrid: The method of the hybrid, if there is one.
    """

    metric: str
    periods: list[Period]
    models: list[str]
    results: list[PeriodResult]
    failed: list[PeriodFailure]
    differences: dict[str, Difference]
    verdict: Verdict
    settings: dict[str, dict[str, Any]]
    seed: int
    trials: int
    hybrid: str | None

    def __repr__(self) -> str:
        return f"<Backtest of {len(self.models)} models in {len(self.periods)} periods. {self.verdict}>"

    def figures(self, model: str) -> list[float | None]:
        """Return a model's test metric in each period, with None where it failed."""
        found = {result.period: result.test[self.metric] for result in self.results if result.model == model}
        return [found.get(period) for period in range(len(self.periods))]

    def summary(self, model: str) -> dict[str, float | None]:
        """Return the `mean` and the `worst` of a model's test metric. Both are None if it failed where others ran."""
        figures = [figure for figure in self.figures(model) if figure is not None]
        if len(figures) < len({result.period for result in self.results}):
            return {"mean": None, "worst": None}
        return {"mean": mean(figures), "worst": min(figures)}

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `to_frame` as dictionaries."""
        return [
            {"model": result.model, "period": result.period, "from": period.start, "until": period.until, **result.test}
            for result in self.results
            for period in [self.periods[result.period]]
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each model in each period: `model`, `period`, `from`, `until` and the test metrics."""
        return pd.DataFrame(self.rows())

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys backtest --json` prints."""
        content = self.model_dump(mode="json")
        differences = content.pop("differences")
        return content | {
            "periods": [{"from": period.pop("start"), **period} for period in content["periods"]],
            "models": [{"model": m, **self.summary(m), "difference": differences.get(m)} for m in self.models],
            "verdict": self.verdict.to_json(),
        }

    def save(self, out: Path | str) -> None:
        """Save the results in `out`, in place of any earlier backtest of the same experiments."""
        name = fingerprint([Path(period.experiment or "").name for period in self.periods])
        write_document(Path(out) / _FOLDER / f"{name}.json", self.model_dump(mode="json"))


def saved_backtests(experiment: Path) -> list[Backtest]:
    """Return the saved backtests in which the experiment in this folder is one of the periods."""
    saved = [Backtest(**read_document(file)) for file in sorted(experiment.parent.glob(f"{_FOLDER}/*.json"))]
    return [one for one in saved if experiment.name in (Path(period.experiment or "").name for period in one.periods)]
