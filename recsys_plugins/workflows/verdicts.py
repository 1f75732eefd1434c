"""Decides which of the compared runs to ship, and whether its lead is more than chance.

The winner is chosen on the validation set. The test set only tells how certain its lead is.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from recsys_plugins.data.split import Split
from recsys_plugins.evaluation.metrics import DECIMALS, METRICS, per_user
from recsys_plugins.evaluation.statistics import Difference, paired_difference
from recsys_plugins.pipeline.sources import AcceptedInputs, Source
from recsys_plugins.store.experiment import Run


@dataclass(frozen=True)
class Verdict:
    """The model to ship, and how the other models did against it on the test set. Printing it gives sentences.

    Attributes:
        winner: The name of the model to ship.
        metric: The metric that was compared, such as "ndcg@10".
        test: The winner's value of that metric on the test set.
        reason: Why the winner was chosen on the validation set.
        better: The models that are significantly better than the winner on the test set.
        tied: The models whose difference from the winner is not significant.
        worse: The models that are significantly worse than the winner.
        caveat: Sentences that come first if most test users can only be given popularity. Otherwise it is empty.
    """

    winner: str
    metric: str
    test: float
    reason: str
    better: list[str]
    tied: list[str]
    worse: list[str]
    caveat: str = ""

    @property
    def clear(self) -> bool:
        """Whether there are other models, and the winner is significantly better than each on the test set."""
        return bool(self.worse) and not (self.tied or self.better)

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
        return " ".join([self.caveat, *sentences] if self.caveat else sentences)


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


def choose_winner(runs: Mapping[str, Run], figures: Mapping[str, float | None], metric: str) -> tuple[str, str]:
    """Return the name of the run to ship and the reason for choosing it.

    The winner is the best run on the validation set. A hybrid wins only if it is significantly better there than the
    best single model.
    """
    order = best_first(runs, figures)
    # A model that lists items at random can lead by luck, but it is never the one to ship.
    candidates = [name for name in order if not runs[name].record.capabilities.random_order] or order
    leader = candidates[0]
    if len(order) == 1:
        return leader, "there is no other model to choose"
    if (figure := figures[leader]) is None:
        return leader, "it is first by name, since there are no validation lists to choose by"
    single = next((name for name in candidates if runs[name].kind != "hybrid" and runs[name].record.valid), leader)
    if single != leader and _hybrid_gain(runs[leader], figure, runs[single], metric).verdict != "better":
        return single, f"it is simpler than {leader}, whose lead on validation may be chance"
    if leader != order[0]:
        return leader, f"it is best on validation after {order[0]}, which leads by luck"
    if equals := [name for name in order[1:] if figures[name] == figure]:
        return leader, f"it ties with {', '.join(equals)} on validation, and is at least as simple"
    return leader, "it is best on validation"


def _hybrid_gain(hybrid: Run, figure: float, single: Run, metric: str) -> Difference:
    """Return the paired difference between a hybrid and a single model on the validation set.

    The hybrid's values are first shifted so that their mean is `figure`, its cross-fitted metric. That removes the
    advantage that it has from being tuned on these users.
    """
    stage, k = hybrid.split.stage("valid"), int(metric.partition("@")[2])
    mixed, alone = (per_user(run.lists("valid"), stage, [k])[metric] for run in (hybrid, single))
    return paired_difference(mixed - mixed.mean() + figure, alone, stage.clusters)
