"""Decides which of the compared runs to ship, and whether its lead is more than chance.

The validation set names one candidate. The test set can confirm a hybrid's lead, but never puts another model forward.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import Stage, StageName
from recsys_plugins.evaluation.metrics import DECIMALS, METRICS, per_user
from recsys_plugins.evaluation.revenue import user_weights
from recsys_plugins.evaluation.statistics import (
    Difference,
    Interval,
    bootstrap_interval,
    differences_from,
    paired_difference,
)
from recsys_plugins.pipeline.sources import AcceptedInputs, Source
from recsys_plugins.store.experiment import Run


@dataclass(frozen=True)
class Verdict:
    """The model to ship, and how the other models did against it on the test set. Printing it gives sentences.

    Attributes:
        winner: The name of the model to ship.
        metric: The metric that was compared, such as "ndcg@10".
        test: The winner's value of that metric on the test set.
        reason: Why the winner was chosen. For a hybrid, it says whether validation or test showed its lead.
        better: The models that are significantly better than the winner on the test set.
        tied: The models whose difference from the winner is not significant.
        worse: The models that are significantly worse than the winner.
        caveat: Sentences that come first if most test users can only be given popularity. Otherwise it is empty.
        next_step: What to do if the test set contradicts the choice. Otherwise it is empty.
    """

    winner: str
    metric: str
    test: float
    reason: str
    better: list[str]
    tied: list[str]
    worse: list[str]
    caveat: str = ""
    next_step: str = ""

    @property
    def clear(self) -> bool:
        """Whether there are other models, and the winner is significantly better than each on the test set."""
        return bool(self.worse) and not (self.tied or self.better)

    def to_json(self) -> dict[str, Any]:
        """Return the `verdict` of a command's `--json` document."""
        return asdict(self) | {"clear": self.clear, "text": str(self)}

    def __str__(self) -> str:
        name, _, k = self.metric.partition("@")
        sentences = [f"Ship {self.winner}: {self.reason}.", f"Its test {METRICS[name]}@{k} is {self.test:.4f}."]
        if self.clear:
            sentences.append("Its lead is real: every other model is clearly worse on test.")
        if self.better:
            sentences.append(f"On the test set, these models did clearly better: {', '.join(self.better)}.")
        if self.tied:
            sentences.append(f"On test it is a tie with {', '.join(self.tied)}: the difference may be chance.")
        if self.worse and not self.clear:
            sentences.append(f"Clearly worse: {', '.join(self.worse)}.")
        return " ".join(filter(None, [self.caveat, *sentences, self.next_step]))


@dataclass(frozen=True)
class Choice:
    """The run to ship.

    Attributes:
        winner: The run's name.
        reason: Why it was chosen, as words that can follow "Ship ALS: ".
        planned: If a hybrid leads on validation, the pairs of it and each single model that it has to beat. Validation
            chose these comparisons before test was looked at, so their p-values need no correction.
    """

    winner: str
    reason: str
    planned: tuple[frozenset[str], ...] = ()


def user_means(seeds: Sequence[Lists], stage: Stage, metric: str) -> np.ndarray:
    """Return each evaluated user's value of a metric such as "ndcg@10", averaged over a model's `seeds`."""
    k = int(metric.partition("@")[2])
    return np.mean([per_user(lists, stage, [k])[metric] for lists in seeds], axis=0)


class PairedTests(ABC):
    """Tests of the differences between runs, which is all that a verdict needs to know of their users."""

    metric: str

    @abstractmethod
    def difference(self, name: str, baseline: str) -> Difference:
        """Return one run's paired difference from another, with a p-value that is not corrected."""

    @abstractmethod
    def differences(self, baseline: str, planned: Sequence[frozenset[str]] = ()) -> dict[str, Difference]:
        """Return each other run's difference from the baseline. Holm's method corrects all but the `planned` pairs."""

    def beats(self, name: str, rivals: Iterable[str]) -> bool:
        """Return whether a run is significantly better than each of the `rivals`."""
        return all(self.difference(name, rival).verdict == "better" for rival in rivals)


@dataclass(frozen=True, eq=False)
class Outcomes(PairedTests):
    """How several runs did on one stage.

    Attributes:
        stage: The validation or the test stage.
        metric: The metric of the values, such as "ndcg@10".
        values: For each run's name, the value of each evaluated user.
    """

    stage: Stage
    metric: str
    values: Mapping[str, np.ndarray]

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return user_weights(self.stage, self.metric)

    def interval(self, name: str) -> Interval:
        """Return the confidence interval of one run's metric."""
        return bootstrap_interval(self.values[name], self.stage.clusters, self._weights)

    def difference(self, name: str, baseline: str) -> Difference:
        return paired_difference(self.values[name], self.values[baseline], self.stage.clusters, self._weights)

    def differences(self, baseline: str, planned: Sequence[frozenset[str]] = ()) -> dict[str, Difference]:
        others = {name: values for name, values in self.values.items() if name != baseline}
        corrected = differences_from(self.values[baseline], others, self.stage.clusters, self._weights)
        return corrected | {name: self.difference(name, baseline) for name in others if {name, baseline} in planned}


def popularity_caveat(split: Split, runs: Iterable[Run]) -> str:
    """Return a warning if none of the runs can know anything about most test users, and otherwise an empty text."""
    stage = split.stage("test")
    inputs = AcceptedInputs(history=True, features=any(run.record.capabilities.features for run in runs))
    everyone = stage.query(split.users.codes)
    sources = inputs.user_sources(everyone, np.zeros(len(everyone), bool))[stage.evaluated]
    if (share := np.mean(sources == Source.POPULARITY)) <= 0.5:
        return ""
    fix = "--protocol next-click would grade them on each event after their first, from the events before it."
    if "known_items" in split.protocol.splitter.special_settings and not split.protocol.known_items:
        fix += " --set protocol.known_items=3 would show the models their latest items."
    return (
        f"{share:.0%} of the test users have no history, so they can only be given popularity, and these figures say "
        f"little about the models. {fix}"
    )


def identical_hybrids(runs: Mapping[str, Run], k: int) -> dict[str, str]:
    """Map each hybrid whose top `k` on validation equals that of a single model among `runs` to that model."""
    if not any(run.kind == "hybrid" for run in runs.values()):
        return {}
    lists = {name: run.lists("valid").items[:, :k] for name, run in runs.items() if run.record.valid}
    return {
        hybrid: single
        for hybrid in lists
        for single in lists
        if runs[hybrid].kind == "hybrid" != runs[single].kind and np.array_equal(lists[hybrid], lists[single])
    }


def ranking_figure(run: Run, valid: Mapping[str, float], metric: str) -> float | None:
    """Return the validation figure by which a run is ranked, or None if it has no validation lists.

    A hybrid that was tuned on the validation set scores too high there, so its cross-fitted figure is used if that is
    lower.
    """
    return min(valid[metric], run.cross_fitted.get(metric, np.inf)) if metric in valid else None


def best_first(runs: Mapping[str, Run], figures: Mapping[str, float | None]) -> list[str]:
    """Return the runs' names in the order of their `figures`, highest first.

    If two figures are equal, the simpler run comes first: a single model before a hybrid, and a model that needs no
    epochs before one that does.
    """

    def sort_key(name: str) -> tuple[float, bool, bool, bool, str]:
        run, figure = runs[name], figures[name]
        loss = np.inf if figure is None else -round(figure, DECIMALS)
        return loss, run.record.capabilities.random_order, run.kind == "hybrid", bool(run.record.curve), name

    return sorted(runs, key=sort_key)


def choose_winner(
    runs: Mapping[str, Run],
    figures: Mapping[str, float | None],
    metric: str,
    test: PairedTests,
    validation: Callable[..., PairedTests] | None = None,
) -> Choice:
    """Choose the run to ship.

    The candidate is the best run on validation. A single model gives way to the best popularity model if none clearly
    beats that on validation. A hybrid ships only if its lead is clear on validation, or is confirmed on test.

    Args:
        runs: The runs to choose from, by name.
        figures: Each run's `ranking_figure`.
        metric: The metric of those figures.
        test: How the runs did on the test set. It is read only to confirm the lead of a hybrid.
        validation: Returns how the runs with the given names did on validation. By default, their saved lists say.
    """
    order = best_first(runs, figures)
    # A model that lists items at random can lead by luck, but it is never the one to ship.
    candidates = [name for name in order if not runs[name].record.capabilities.random_order] or order
    leader = candidates[0]
    if len(order) == 1:
        return Choice(leader, "there is no other model to choose")
    if figures[leader] is None:
        return Choice(leader, "it is first by name, since there are no validation lists to choose by")
    reason = "it is best on validation"
    if leader != order[0]:
        reason += f" after {order[0]}, which leads by luck"
    elif equals := [name for name in order[1:] if figures[name] == figures[leader]]:
        reason = f"it ties with {', '.join(equals)} on validation, and is at least as simple"
    if not (singles := [name for name in candidates if runs[name].kind != "hybrid" and runs[name].record.valid]):
        return Choice(leader, reason)

    def on_validation(*names: str) -> PairedTests:
        if validation:
            return validation(*names)
        return validation_outcomes({name: runs[name] for name in names}, figures, metric)

    single = best_single = singles[0]
    popular = next((name for name in singles if runs[name].record.capabilities.popularity), single)
    if popular != single:
        gaps = on_validation(*singles).differences(popular)
        if not any(gap.verdict == "better" for gap in gaps.values()):
            single, reason = popular, f"no model clearly beats it on validation, and it is simpler than {best_single}"
    if leader == best_single:
        return Choice(single, reason)

    rivals = list(dict.fromkeys([best_single, single]))
    planned, lead = tuple(frozenset([leader, rival]) for rival in rivals), f"its lead over {' and '.join(rivals)}"
    if on_validation(leader, *rivals).beats(leader, rivals):
        return Choice(leader, f"it is best on validation, and {lead} is clear there", planned)
    if test.beats(leader, rivals):
        return Choice(leader, f"it is best on validation, and {lead} is confirmed on test", planned)
    reason = "it is the best single model on validation" if single == best_single else reason
    return Choice(single, f"{reason}. The lead of {leader} there may be chance, and test does not confirm it", planned)


def stage_outcomes(runs: Mapping[str, Run], stage_name: StageName, metric: str) -> Outcomes:
    """Return each user's value of `metric` at one stage, from the saved lists of runs that share a split."""
    stage = next(iter(runs.values())).split.stage(stage_name)
    values = {name: user_means([run.lists(stage_name)], stage, metric) for name, run in runs.items()}
    return Outcomes(stage, metric, values)


def validation_outcomes(runs: Mapping[str, Run], figures: Mapping[str, float | None], metric: str) -> Outcomes:
    """Return how the runs did on validation.

    A hybrid's values are shifted so that their mean is its cross-fitted figure. That removes the advantage that it has
    from being tuned on these users.
    """
    stage, values = next(iter(runs.values())).split.stage("valid"), {}
    for name, run in runs.items():
        values[name] = user_means([seed.lists("valid") for seed in run.seed_runs()], stage, metric)
        if run.kind == "hybrid":
            values[name] += (figures[name] or 0) - values[name].mean()
    return Outcomes(stage, metric, values)


def reach_verdict(choice: Choice, runs: Mapping[str, Run], test: PairedTests, figure: float, baseline: str) -> Verdict:
    """Say how the other runs did against the chosen one on the test set.

    Args:
        choice: The result of `choose_winner`.
        runs: The runs that it chose from.
        test: How the runs did on the test set.
        figure: The winner's metric on the test set.
        baseline: The baseline of the table of differences that is shown with the verdict.
    """
    winner, split = choice.winner, runs[choice.winner].split
    gaps = test.differences(winner, choice.planned)
    if baseline != winner:
        # The table has this pair too, so its p-value is used here.
        gaps[baseline] = replace(gaps[baseline], p_value=test.differences(baseline, choice.planned)[winner].p_value)
    better, tied, worse = (
        [name for name in runs if name != winner and gaps[name].verdict == kind]
        for kind in ("better", "unclear", "worse")
    )
    next_step = _next_step(split, winner, better) if better else ""
    caveat = popularity_caveat(split, runs.values())
    return Verdict(winner, test.metric, figure, choice.reason, better, tied, worse, caveat, next_step)


def _next_step(split: Split, winner: str, better: list[str]) -> str:
    """Return what to do when the models in `better` beat the winner on the test set."""
    if "timestamp" in split.parts["train"] and not split.info.times_are_positions:
        check = "compare them over several periods with 'recsys backtest'"
    else:
        check = f"run them on another split with --set protocol.seed={split.protocol.seed + 1}"
    return (
        f"One test set cannot settle this. Before you replace {winner} with {' or '.join(better)}, {check}, and ship "
        "the one that holds up."
    )
