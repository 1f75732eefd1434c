"""Measures what rules such as `max_per` cost, by grading the lists that each run would have served under them."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import mean
from typing import Any

from recsys_plugins.evaluation.beyond_accuracy import Catalogue
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.evaluation.statistics import Difference, Interval
from recsys_plugins.store.experiment import Run, summarise
from recsys_plugins.workflows.stage_lists import RuledLists, has_models
from recsys_plugins.workflows.verdicts import Outcomes, user_means


@dataclass(frozen=True, eq=False)
class RuledFigures:
    """One run's test figures under the rules. If the run has several seeds, each figure is the mean over them.

    Attributes:
        test: All metrics at the compared cut-off.
        ci: The confidence interval of the compared metric.
        change: The compared metric under the rules, minus the same run's without them.
        difference: The difference from the baseline, both under the rules. It is None for the baseline, and if the
            baseline could not be graded under them.
        beyond_accuracy: Measures of the lists, such as "coverage".
        short_lists: The number of users for whom the rules leave too few items to fill a list.
    """

    test: dict[str, float]
    ci: Interval
    change: Difference
    difference: Difference | None
    beyond_accuracy: dict[str, float | None]
    short_lists: int

    def to_json(self) -> dict[str, Any]:
        """Return the value of `with_rules` in a result of `recsys compare --json`."""
        return vars(self) | {
            "change": self.change.to_json(),
            "difference": self.difference and self.difference.to_json(),
        }


def grade_under_rules(
    ruled: RuledLists, runs: Mapping[str, Run], plain: Outcomes, baseline: str, catalogue: Catalogue
) -> dict[str, RuledFigures]:
    """Grade each run that has a model behind it under the rules. Imported lists are left out.

    Args:
        ruled: Makes the lists under the rules.
        runs: The runs, by name.
        plain: How the runs did on the test set without rules.
        baseline: The name of the run from which differences are taken.
        catalogue: Measures the lists beyond accuracy.
    """
    stage, metric, k = plain.stage, plain.metric, int(plain.metric.partition("@")[2])
    lists = {name: [ruled.of(seed, k) for seed in run.seed_runs()] for name, run in runs.items() if has_models(run)}
    outcomes = Outcomes(stage, metric, {name: user_means(seeds, stage, metric) for name, seeds in lists.items()})
    differences = outcomes.differences(baseline) if baseline in lists else {}
    figures = {}
    for name, seeds in lists.items():
        both = Outcomes(stage, metric, {"with": outcomes.values[name], "without": plain.values[name]})
        figures[name] = RuledFigures(
            test=summarise([mean_metrics(seed, stage, [k]) for seed in seeds], mean),
            ci=outcomes.interval(name),
            change=both.difference("with", "without"),
            difference=differences.get(name),
            beyond_accuracy=catalogue.mean_measures([seed.items[stage.evaluated] for seed in seeds]),
            short_lists=stage.count_users(stage.evaluated[seeds[0].items[stage.evaluated, -1] == 0]),
        )
    return figures
