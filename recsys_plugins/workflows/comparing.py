"""Compares saved runs on the test set. It reads their saved lists or weights, and trains nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from recsys_plugins.data.protocols import Protocol
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.beyond_accuracy import Catalogue
from recsys_plugins.evaluation.breakdowns import Group, by_activity, by_popularity, by_repetition
from recsys_plugins.evaluation.metrics import METRICS, mean_metrics
from recsys_plugins.evaluation.revenue import require_prices, revenue_notes
from recsys_plugins.evaluation.statistics import Difference, Interval
from recsys_plugins.pipeline.rules import Rules, check_names
from recsys_plugins.store.experiment import Experiment, Run, summarise
from recsys_plugins.workflows.rule_grading import RuledFigures, grade_under_rules
from recsys_plugins.workflows.stage_lists import RuledLists
from recsys_plugins.workflows.sweeping import point_name
from recsys_plugins.workflows.verdicts import (
    Outcomes,
    Verdict,
    best_first,
    choose_winner,
    identical_hybrids,
    ranking_figure,
    reach_verdict,
    user_means,
)

_NO_MODEL = "{}: is not graded under the rules, because imported lists have no model that could refill them."


@dataclass(frozen=True, eq=False)
class Standing:
    """One run's figures in a comparison. If the run has several seeds, each figure is the mean over them.

    Attributes:
        name: The model's name, with the settings of a sweep's point. If two runs have the same, it is the folder's.
        run: The saved run.
        valid: The validation metrics. It is empty for imported lists that came without validation lists.
        ranking_figure: The validation figure by which the runs are ordered. For a tuned hybrid it is cross-fitted.
        test: The test metrics that the run saved, and all metrics at the compared cut-off.
        ci: The bootstrap confidence interval of the compared metric on the test set.
        difference: The difference from the baseline on the test set, or None for the baseline itself.
        beyond_accuracy: Measures of the lists, such as "coverage" and "novelty".
        breakdowns: The compared metric by kind of group ("activity", "items" or "repeats") and then by group.
        caveats: Notes that only this comparison reveals, in addition to the run's saved notes.
        with_rules: The figures under the comparison's rules. It is None without rules, and for imported lists.
    """

    name: str
    run: Run
    valid: dict[str, float]
    ranking_figure: float | None
    test: dict[str, float]
    ci: Interval
    difference: Difference | None
    beyond_accuracy: dict[str, float | None]
    breakdowns: dict[str, dict[str, float]]
    caveats: list[str]
    with_rules: RuledFigures | None

    def to_json(self) -> dict[str, Any]:
        """Return this run's entry in the `results` of `recsys compare --json`."""
        difference = self.difference
        return self.run.result() | {
            "valid": self.valid,
            "ranking_figure": self.ranking_figure,
            "test": self.test,
            "ci": list(self.ci),
            "p_value": difference and difference.p_value,
            "difference": difference and difference.to_json(),
            "beyond_accuracy": self.beyond_accuracy,
            "breakdowns": self.breakdowns,
            "notes": self.run.record.notes + self.caveats,
            "with_rules": self.with_rules and self.with_rules.to_json(),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        experiment: The experiment whose runs were compared.
        metric: The metric that was compared, such as "ndcg@10".
        k: The metric's cut-off.
        baseline: The name of the run from which the differences are taken.
        standings: Each run's figures, with the best run on validation first.
        groups: The number of users, or of sessions, in each group of the standings' `breakdowns`.
        ranked_by: The metric of each `ranking_figure`. It equals `metric`, unless a hybrid has no cross-fitted figure
            for that. Then it is the protocol's lead metric.
        verdict: Which model to ship, and whether its lead on the test set is more than chance.
        uncorrected: The runs whose difference from the baseline is the one test that validation called for, between a
            leading hybrid and a single model. Their p-values are not corrected.
        rules: The rules under which the standings' `with_rules` were graded. It is empty if none were given.
        rule_notes: Sentences on what the rules name that the data lacks, and on runs that could not be graded.
    """

    experiment: Experiment
    metric: str
    k: int
    baseline: str
    standings: list[Standing]
    groups: dict[str, dict[str, int]]
    ranked_by: str
    verdict: Verdict
    uncorrected: list[str]
    rules: Rules
    rule_notes: list[str]

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.standings)} models on {self.experiment.path.name}. {self.verdict}>"

    @property
    def winner(self) -> Standing:
        """The figures of the model that the verdict says to ship."""
        return next(standing for standing in self.standings if standing.name == self.verdict.winner)

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `to_frame` as dictionaries."""
        return [
            {"model": s.name, **s.test, f"valid_{self.ranked_by}": s.ranking_figure}
            | {"ci_low": s.ci[0], "ci_high": s.ci[1]}
            | {"difference": s.difference and s.difference.mean, "p_value": s.difference and s.difference.p_value}
            | {"verdict": s.difference and s.difference.verdict, **s.beyond_accuracy}
            | {f"with_rules_{name}": value for name, value in (s.with_rules.test if s.with_rules else {}).items()}
            for s in self.standings
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each model, with its test metrics, its interval and its difference from the baseline."""
        return pd.DataFrame(self.rows())

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys compare --json` prints."""
        split = self.experiment.split
        return {
            "experiment": str(self.experiment.path),
            "protocol": split.describe(),
            "metric": self.metric,
            "baseline": self.baseline,
            "verdict": self.verdict.to_json(),
            "users": split.stage("test").count_users(split.stage("test").evaluated),
            "groups": self.groups,
            "notes": split.notes() + revenue_notes(split) + self.rule_notes,
            "rules": self.rules,
            "results": [standing.to_json() for standing in self.standings],
        }


def compare(
    experiment: Experiment,
    models: Sequence[str | Run] = (),
    baseline: str | Run | None = None,
    metric: str | None = None,
    k: int | None = None,
    **rules: Unpack[Rules],
) -> Comparison:
    """Compare saved runs on the test set, user by user, as `recsys compare` does.

    If a model was run with several seeds, each user's figure is the mean over the seeds.

    Args:
        experiment: The experiment whose runs are compared, such as `Experiment.latest()`.
        models: One model or several, each given as a name, a run's folder or a `Run`. By default, the newest run of
            every model is compared.
        baseline: The model from which differences are taken. By default, it is the model to ship.
        metric: The metric to compare, such as "recall" or "recall@20". By default, it is the protocol's lead metric.
        k: The cut-off. It can be any number up to the length of the saved lists.
        **rules: Restrictions as for `recommend`, such as `where={"genre": ["Drama"]}`, `max_per={"brand": 2}` or
            `only="new"`. Each model is then also graded on the lists that it would serve under them.

    Returns:
        Each model's figures, and the verdict on which model to ship.

    Raises:
        UserError: If a model or the metric is unknown, if revenue lacks prices, or if the experiment has no runs.
    """
    check_names(rules, Rules)
    rules = cast(Rules, {name: value for name, value in rules.items() if value is not None})
    split, stage = experiment.split, experiment.split.stage("test")
    metric, k = choose_metric(split.protocol, metric, k)
    require_prices(split, metric)
    reference = _find_run(experiment, baseline) if baseline else None
    chosen = [_find_run(experiment, model) for model in models] or list(experiment.current().values())
    runs = _by_name([*chosen, reference] if reference else chosen)
    if not runs:
        raise UserError(f"{experiment.path} has no runs yet. Add some: recsys run ItemKNN BPR")

    ruled = RuledLists(split, rules) if rules else None
    valid = {name: _validation_metrics(run, metric, k) for name, run in runs.items()}
    # Cross-fitted figures exist only for the protocol's cut-offs, and cannot be computed from the saved lists.
    all_cross_fitted = all(metric in run.cross_fitted for run in runs.values() if run.cross_fitted)
    ranked_by = metric if all_cross_fitted else split.protocol.lead_metric
    figures = {name: ranking_figure(run, valid[name], ranked_by) for name, run in runs.items()}
    same_as = identical_hybrids(runs, max(k, split.protocol.lead_k))
    figures |= {hybrid: figures[single] for hybrid, single in same_as.items()}
    order = best_first(runs, figures)

    lists = {name: [run.lists("test").resized(k) for run in runs[name].seed_runs()] for name in order}
    test = Outcomes(stage, metric, {name: user_means(lists[name], stage, metric) for name in order})
    tests = {
        name: runs[name].mean_metrics("test")
        | summarise([mean_metrics(seed, stage, [k]) for seed in lists[name]], mean)
        for name in order
    }
    contenders = {name: runs[name] for name in order if name not in same_as}
    choice = choose_winner(contenders, figures, ranked_by, test)
    base = next(name for name in order if runs[name].path == reference.path) if reference else choice.winner
    from_baseline = test.differences(base, choice.planned)
    verdict = reach_verdict(choice, contenders, test, tests[choice.winner][metric], base)

    catalogue = Catalogue(split)
    groups: dict[str, list[Group]] = {"activity": by_activity(stage), "items": by_popularity(stage, catalogue.head)}
    if split.protocol.keeps_every_event:
        groups["repeats"] = by_repetition(stage)
    lengths = {name: np.count_nonzero(lists[name][0].items[stage.evaluated], axis=1) for name in order}
    longest = np.max(list(lengths.values()), axis=0)
    with_rules = grade_under_rules(ruled, runs, test, base, catalogue) if ruled else {}
    rule_notes = [*ruled.notes, *(_NO_MODEL.format(name) for name in order if name not in with_rules)] if ruled else []
    standings = [
        Standing(
            name=name,
            run=runs[name],
            valid=valid[name],
            ranking_figure=figures[name],
            test=tests[name],
            ci=test.interval(name),
            difference=from_baseline.get(name),
            beyond_accuracy=catalogue.mean_measures([seed.items[stage.evaluated] for seed in lists[name]]),
            breakdowns={
                kind: {
                    group.name: mean(group.mean(seed, stage, metric, k) for seed in lists[name]) for group in members
                }
                for kind, members in groups.items()
            },
            caveats=_caveats(
                runs[name], stage.count_users(stage.evaluated[lengths[name] < longest]), same_as.get(name)
            ),
            with_rules=with_rules.get(name),
        )
        for name in order
    ]
    sizes = {kind: {group.name: stage.count_users(group.users) for group in groups[kind]} for kind in groups}
    uncorrected = [name for name in order if {name, base} in choice.planned]
    return Comparison(experiment, metric, k, base, standings, sizes, ranked_by, verdict, uncorrected, rules, rule_notes)


def choose_metric(protocol: Protocol, metric: str | None, k: int | None) -> tuple[str, int]:
    """Return a metric's full name, such as "ndcg@10", and its cut-off. The lead metric fills in any None."""
    name, at, cutoff = (metric or protocol.lead_metric.partition("@")[0]).lower().partition("@")
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    if at and (not cutoff.isdecimal() or k not in (None, int(cutoff))):
        raise UserError(f"Give one cut-off, as in {name}@20 or -k 20.")
    k = int(cutoff) if at else protocol.lead_k if k is None else k
    if not 1 <= k <= protocol.list_depth:
        raise UserError(
            f"The saved lists are {protocol.list_depth} deep, so the cut-off must be from 1 to that. "
            "For deeper ones, run the models with --set protocol.depth=N."
        )
    return f"{name}@{k}", k


def _find_run(experiment: Experiment, model: str | Run) -> Run:
    """Return the experiment's run for a `Run`, the path of a run's folder, or a model's name."""
    if isinstance(model, Run):
        return experiment.open_run(model.path).named(model.model)
    if (Path(model) / "run.json").is_file():
        return experiment.open_run(Path(model).resolve())
    return experiment.run(model)


def _by_name(runs: list[Run]) -> dict[str, Run]:
    """Key the runs by model name, which for a sweep's point includes its settings. Folders tell equal names apart."""
    distinct = [run.named(name) if (name := point_name(run)) else run for run in {r.path: r for r in runs}.values()]
    counts = Counter(run.model for run in distinct)
    return {run.model if counts[run.model] == 1 else run.path.name: run for run in distinct}


def _validation_metrics(run: Run, metric: str, k: int) -> dict[str, float]:
    """Return the run's saved validation metrics, and those at the cut-off `k` if it has not saved `metric`."""
    saved = run.mean_metrics("valid")
    if not saved or metric in saved:
        return saved
    stage = run.experiment.split.stage("valid")
    return saved | summarise([mean_metrics(seed.lists("valid"), stage, [k]) for seed in run.seed_runs()], mean)


def _caveats(run: Run, short_lists: int, same_as: str | None) -> list[str]:
    """Return notes on a run, each written to follow the run's name.

    Args:
        run: The run that the notes are about.
        short_lists: The number of users for whom another run has a longer list.
        same_as: The single model whose lists this hybrid repeats, if there is one.
    """
    caveats = [f"is {same_as} alone."] if same_as else []
    if short_lists:
        users = f"{short_lists:,} {run.split.user_noun}{'' if short_lists == 1 else 's'}"
        caveats.append(f"has a shorter list than another model for {users}; an empty slot is a miss.")
    if run.kind == "hybrid":
        current = {member.identity for member in run.experiment.current().values()}
        if changed := [model for model, identity in run.record.settings["runs"].items() if identity not in current]:
            caveats.append(f"was mixed from earlier runs of {', '.join(changed)}.")
    return caveats
