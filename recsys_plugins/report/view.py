"""One experiment as the report and the demo read it. What several sections need is worked out once."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from recsys_plugins.core.ids import read_rows
from recsys_plugins.data.split import SplitInfo
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.tuning import Tuning, saved_tunings
from recsys_plugins.report.charts import colours
from recsys_plugins.report.commands import CommandLines, cold_start_out
from recsys_plugins.report.tables import Table, comparison_tables, metric_label
from recsys_plugins.store.experiment import Experiment, Run, experiments_in
from recsys_plugins.store.split_files import load_split_info
from recsys_plugins.store.studies import StudyResults, saved_studies
from recsys_plugins.store.trials import SavedSearch, saved_searches
from recsys_plugins.workflows.comparing import Comparison, compare
from recsys_plugins.workflows.sweeping import Sweep, saved_sweeps
from recsys_plugins.workflows.verdicts import best_first, ranking_figure

COLD_SPLITS = ("cold-users", "cold-items")


class ExperimentView:
    """What an experiment holds at one moment.

    Attributes:
        runs: Each model's current run, best on validation first.
        metric: The protocol's lead metric, such as "ndcg@10", and `k` its cut-off.
        colours: Each run's colour in every chart, by name.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.split = experiment, experiment.split
        self.k, self.metric = self.split.protocol.lead_k, self.split.protocol.lead_metric
        self.metric_label = metric_label(self.metric)
        self.commands = CommandLines(experiment)
        current = experiment.current()
        figures = {name: ranking_figure(run, run.mean_metrics("valid"), self.metric) for name, run in current.items()}
        self.runs = [current[name] for name in best_first(current, figures)]
        self.hybrids = [run for run in self.runs if run.kind == "hybrid"]
        self.colours = colours(run.model for run in self.runs)
        self._test_rows: dict[Path, pd.DataFrame] = {}

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.experiment, self.runs)

    @cached_property
    def tables(self) -> list[Table]:
        """Those of `recsys compare`. The first is accuracy."""
        return comparison_tables(self.comparison)

    @cached_property
    def tunings(self) -> list[Tuning]:
        """Of hybrids, oldest first."""
        return saved_tunings(self.experiment)

    @cached_property
    def newest_tunings(self) -> dict[str, Tuning]:
        """By method."""
        return {tuning.tried[0].mixer.method: tuning for tuning in self.tunings}

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """Those with a finished run, oldest first."""
        return [sweep for sweep in saved_sweeps(self.experiment) if any(point.run for point in sweep.points)]

    @cached_property
    def searches(self) -> list[SavedSearch]:
        """Those with a trial that succeeded."""
        return [own for own in saved_searches(self.experiment) if any(trial.error is None for trial in own.trials())]

    @cached_property
    def studies(self) -> list[StudyResults]:
        """Those in which this experiment is a column."""
        return [
            study
            for study in saved_studies(self.experiment.path.parent)
            if any(Path(column.experiment or "").name == self.experiment.path.name for column in study.datasets)
        ]

    @cached_property
    def cold_siblings(self) -> list["ExperimentView"]:
        """The other experiments on the same data that test new users or new items."""
        own, out = self.experiment.path, self.experiment.path.parent
        paths = {path.name: path for path in [*experiments_in(out), *experiments_in(cold_start_out(out))]}
        others = [path for name, path in paths.items() if name != own.name and _is_cold_on(path, self.split.info)]
        return [ExperimentView(Experiment(path)) for path in others]

    def runs_with(self, capability: str) -> list[Run]:
        """`capability` is a field of `Capabilities`, such as "embeddings"."""
        return [run for run in self.runs if getattr(run.record.capabilities, capability)]

    def absent(self, *models: str) -> list[str]:
        return [model for model in models if all(run.record.model != model for run in self.runs)]

    def adding(self, *models: str) -> list[str]:
        """The command, if any, that runs those models which are absent. Running the others would replace them."""
        return [self.commands.training("run", *absent)] if (absent := self.absent(*models)) else []

    def test_rows(self, run: Run) -> pd.DataFrame:
        """The graded slots of a run's test lists: `user`, `item`, `rank`, `hit`, and the `model` that filled each."""
        if run.path not in self._test_rows:
            stage = self.split.stage("test")
            rows = read_rows(run.path / "test_topk.parquet", self.split.user_ids, self.split.item_ids)
            rows = rows[(rows["rank"] <= self.k) & rows["user"].isin(stage.evaluated)]
            pairs, targets = (
                pd.MultiIndex.from_frame(own[["user", "item"]]) for own in (rows, self.split.rows("test"))
            )
            self._test_rows[run.path] = rows.assign(hit=pairs.isin(targets), model=rows.get("model", run.model))
        return self._test_rows[run.path]


def _is_cold_on(path: Path, info: SplitInfo) -> bool:
    """Names alone do not tell whether the data is the same: many files are called `events`."""
    try:
        other = load_split_info(path / "split")
    except (UserError, OSError):
        return False
    same = (other.dataset, other.summary.rows_read) == (info.dataset, info.summary.rows_read)
    return same and other.protocol.split in COLD_SPLITS
