"""Reads an experiment for the report and the demo, and computes once what several sections need."""

from functools import cache, cached_property
from pathlib import Path

import pandas as pd

from recsys_plugins.backtesting.results import Backtest, saved_backtests
from recsys_plugins.core.ids import read_rows
from recsys_plugins.data.split_info import SplitInfo
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.tuning import Tuning, saved_tunings
from recsys_plugins.report.charts import colours
from recsys_plugins.report.commands import CommandBuilder, cold_start_out
from recsys_plugins.report.tables import metric_label
from recsys_plugins.store.experiment import Experiment, Run, experiments_in
from recsys_plugins.store.split_files import load_split_info
from recsys_plugins.store.studies import StudyResults, saved_studies
from recsys_plugins.store.trials import SavedSearch, saved_searches
from recsys_plugins.workflows.comparing import Comparison, compare
from recsys_plugins.workflows.sweeping import Sweep, saved_sweeps
from recsys_plugins.workflows.verdicts import best_first, ranking_figure


class ExperimentView:
    """A snapshot of an experiment's saved results.

    Attributes:
        runs: Each model's current run, with the best on validation first.
        hybrids: Those of `runs` that are hybrids.
        metric: The protocol's lead metric, such as "ndcg@10".
        k: The cut-off of that metric.
        colours: Maps each model's name to the colour that it has in every chart.
        commands: Builds command lines that work on this experiment.
        test_rows: Returns a run's top `k` for the evaluated test users, with one row for each listed item. The columns
            are `user`, `item`, `rank`, `hit`, and the `model` that contributed the item.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.split = experiment, experiment.split
        self.k, self.metric = self.split.protocol.lead_k, self.split.protocol.lead_metric
        self.metric_label = metric_label(self.metric)
        self.commands = CommandBuilder(experiment)
        current = experiment.current()
        figures = {name: ranking_figure(run, run.mean_metrics("valid"), self.metric) for name, run in current.items()}
        self.runs = [current[name] for name in best_first(current, figures)]
        self.hybrids = [run for run in self.runs if run.kind == "hybrid"]
        self.colours = colours(run.model for run in self.runs)
        self.test_rows = cache(self._read_test_rows)

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.experiment, self.runs)

    @cached_property
    def tunings(self) -> list[Tuning]:
        """The saved tunings of hybrids, oldest first."""
        return saved_tunings(self.experiment)

    @cached_property
    def newest_tunings(self) -> dict[str, Tuning]:
        """The newest tuning of each mixing method, keyed by the method's name."""
        return {tuning.tried[0].mixer.method: tuning for tuning in self.tunings}

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """The sweeps that have at least one finished run, oldest first."""
        return [sweep for sweep in saved_sweeps(self.experiment) if any(point.run for point in sweep.points)]

    @cached_property
    def searches(self) -> list[SavedSearch]:
        """The searches of `recsys tune` that have at least one successful trial."""
        return [s for s in saved_searches(self.experiment) if any(trial.error is None for trial in s.trials())]

    @cached_property
    def studies(self) -> list[StudyResults]:
        """The studies that include this experiment as one of their datasets."""
        return [
            study
            for study in saved_studies(self.experiment.path.parent)
            if any(Path(column.experiment or "").name == self.experiment.path.name for column in study.datasets)
        ]

    @cached_property
    def backtests(self) -> list[Backtest]:
        """The backtests that include this experiment as one of their periods."""
        return saved_backtests(self.experiment.path)

    @cached_property
    def cold_start_views(self) -> list["ExperimentView"]:
        """The other experiments on the same data that test new users or new items."""
        this, out = self.experiment.path, self.experiment.path.parent
        paths = {path.name: path for path in [*experiments_in(out), *experiments_in(cold_start_out(out))]}
        others = [path for name, path in paths.items() if name != this.name and _is_cold_test_of(path, self.split.info)]
        return [ExperimentView(Experiment(path)) for path in others]

    def runs_with(self, capability: str) -> list[Run]:
        """Return the runs whose model has a capability, which is a field of `Capabilities` such as "embeddings"."""
        return [run for run in self.runs if getattr(run.record.capabilities, capability)]

    def missing_models(self, *models: str) -> list[str]:
        """Return those of `models` that have no run in this experiment."""
        return [model for model in models if all(run.record.model != model for run in self.runs)]

    def commands_to_add(self, *models: str) -> list[str]:
        """Return a list with the command that runs the missing ones of `models`, or an empty list if none is missing.

        Models that already have a run are left out, because a new run would replace theirs.
        """
        return [self.commands.training("run", *missing)] if (missing := self.missing_models(*models)) else []

    def _read_test_rows(self, run: Run) -> pd.DataFrame:
        rows = read_rows(run.path / "test_topk.parquet", self.split.list_ids("test"), self.split.item_ids)
        rows = rows[(rows["rank"] <= self.k) & rows["user"].isin(self.split.stage("test").evaluated)]
        listed, targets = (pd.MultiIndex.from_frame(df[["user", "item"]]) for df in (rows, self.split.graded("test")))
        return rows.assign(hit=listed.isin(targets), model=rows.get("model", run.model))


def _is_cold_test_of(path: Path, info: SplitInfo) -> bool:
    """Return whether the experiment at `path` has a cold-start split of the dataset that `info` describes.

    The number of rows is compared as well as the name, because many datasets are simply called `events`.
    """
    try:
        other = load_split_info(path / "split")
    except (UserError, OSError):
        return False
    same = (other.dataset, other.summary.rows_read) == (info.dataset, info.summary.rows_read)
    return same and other.protocol.splitter.is_cold_start
