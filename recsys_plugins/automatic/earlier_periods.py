"""Checks whether a tuned model or a mix also leads in the two periods before the validation set.

Tuning can learn what is particular to one period, such as a holiday. The check therefore keeps the chosen settings, or
the chosen mixer, and tries them on other periods. Those are the validation and test sets of one more experiment, whose
data ends where the main validation set begins.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_plugins.backtesting.periods import period_settings
from recsys_plugins.backtesting.verdict import pool_periods
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.loading import DatasetSource, as_known_at_cut, load_data
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import require_all_stages
from recsys_plugins.data.stage import STAGES
from recsys_plugins.evaluation.statistics import corrected
from recsys_plugins.store.auto_record import AUTO_FOLDER, PeriodCheck
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.workflows.jobs import scopes, split_dataset
from recsys_plugins.workflows.verdicts import stage_outcomes


@dataclass(frozen=True, eq=False)
class ExperimentSource:
    """The `dataset`, `protocol` and `settings` from which the main experiment was made."""

    dataset: DatasetSource
    protocol: str | Path
    settings: Mapping[str, Any]


def has_periods(split: Split) -> bool:
    """Return whether the validation set is a period of time, so that there may be earlier ones."""
    has_times = "timestamp" in split.parts["valid"] and not split.info.times_are_positions
    return split.protocol.splitter.cuts_by_time and has_times and not split.info.given


def earlier_experiment(main: Experiment, source: ExperimentSource) -> Experiment:
    """Make the experiment of the two earlier periods. It lies inside `main`, so that no command opens it by default.

    Raises:
        UserError: If the rows before the validation set cannot be cut into training rows and two periods.
    """
    dataset, dataset_keys = source.dataset, scopes(source.settings).get("dataset", {})
    data = load_data(dataset, dataset_keys, main.split.protocol)
    protocol = _protocol_until_validation(main.split, data)
    (cuts,) = period_settings(data, protocol, 1)
    data = as_known_at_cut(data, dataset, dataset_keys, protocol)
    split = split_dataset(dataset, source.protocol, {**source.settings, **cuts}, data)
    require_all_stages(split)
    return Experiment.create(split, main.path / AUTO_FOLDER / "earlier")


def _protocol_until_validation(split: Split, data: Data) -> Protocol:
    """Return a protocol whose test set ends where the split's validation set begins, and has about as many rows."""
    valid, times = split.parts["valid"]["timestamp"], data.events["timestamp"]
    start = split.calendar(valid.nsmallest(1)).tolist()[0]
    share = times.between(valid.min(), valid.max()).sum() / max((times < valid.min()).sum(), 1)
    cuts = {"valid_from": None, "test_from": None, "test_until": split.protocol.valid_from or start}
    return Protocol(**split.protocol.model_dump() | cuts | {"test_fraction": min(share, 0.5)})


def check_periods(candidate: Run, rival: Run, rival_name: str) -> PeriodCheck:
    """Compare two runs of the earlier experiment in both of its periods, by the tests of a backtest."""
    split, runs = candidate.split, {"candidate": candidate, "rival": rival}
    periods = [stage_outcomes(runs, stage, split.protocol.lead_metric) for stage in STAGES]
    by_period = corrected({period.stage.name: period.difference(*runs) for period in periods})
    return PeriodCheck(
        rival=rival_name,
        starts=[split.protocol.valid_from, split.protocol.test_from],
        by_period=list(by_period.values()),
        overall=pool_periods(periods, [runs] * len(periods)).difference(*runs),
    )
