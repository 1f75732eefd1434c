"""One experiment as both views read it. What several sections need is worked out once."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from recsys_plugins.core.ids import read_rows
from recsys_plugins.hybrid.tuning import Tuning, saved_tunings
from recsys_plugins.report.charts import colours
from recsys_plugins.report.commands import CommandLines
from recsys_plugins.report.tables import Table, comparison_tables, metric_label
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.workflows.comparing import Comparison, compare


class Study:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.split = experiment, experiment.split
        self.k, self.metric = self.split.protocol.lead_k, self.split.protocol.lead_metric
        self.metric_label = metric_label(self.metric)
        self.commands = CommandLines(experiment)
        # Each model's newest run, best on validation first.
        self.runs = sorted(experiment.current().values(), key=lambda r: (-r.record.valid.get(self.metric, -1), r.model))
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
        return saved_tunings(self.experiment)

    def able(self, capability: str) -> list[Run]:
        return [run for run in self.runs if getattr(run.record.capabilities, capability)]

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
