"""Which of the compared runs to ship, and whether its lead is real.

Validation chooses. Test only says how sure the choice is.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recsys_plugins.evaluation.metrics import DECIMALS, METRICS, per_user
from recsys_plugins.evaluation.statistics import Difference, paired_difference
from recsys_plugins.store.experiment import Run

# Where this baseline leads, it is by luck.
_CHANCE = "Random"


@dataclass(frozen=True)
class Verdict:
    """The `winner`, and its rivals by how they did against it on test. Print it for the same in words."""

    winner: str
    metric: str
    test: float  # the winner's figure
    reason: str  # why validation chose it
    better: list[str]
    tied: list[str]  # not clearly different
    worse: list[str]

    @property
    def clear(self) -> bool:
        """Whether the winner has rivals, and is significantly better than each on test."""
        return bool(self.worse) and not (self.tied or self.better)

    def __str__(self) -> str:
        name, _, k = self.metric.partition("@")
        sentences = [f"Ship {self.winner}: {self.reason}.", f"Its test {METRICS[name]}@{k} is {self.test:.4f}."]
        if self.clear:
            sentences.append("Its lead is real: every other model is clearly worse on test.")
        if self.better:
            sentences.append(f"Test does not bear the choice out. Clearly better there: {', '.join(self.better)}.")
        if self.tied:
            sentences.append(f"On test it is a tie with {', '.join(self.tied)}: the difference may be chance.")
        if self.worse and not self.clear:
            sentences.append(f"Clearly worse: {', '.join(self.worse)}.")
        return " ".join(sentences)


def copies(runs: Mapping[str, Run], k: int) -> dict[str, str]:
    """The hybrids whose validation lists are just those of a single model among `runs`, with that model."""
    if not any(run.kind == "hybrid" for run in runs.values()):
        return {}
    lists = {name: run.lists("valid").items[:, :k] for name, run in runs.items() if run.record.valid}
    return {
        hybrid: single
        for hybrid in lists
        for single in lists
        if runs[hybrid].kind == "hybrid" != runs[single].kind and np.array_equal(lists[hybrid], lists[single])
    }


def fair_figure(run: Run, valid: Mapping[str, float], metric: str) -> float | None:
    """The validation figure to rank by. A tuned hybrid's own flatters it, so its cross-fitted one counts."""
    return min(valid[metric], run.cross_fitted.get(metric, np.inf)) if metric in valid else None


def best_first(runs: Mapping[str, Run], figures: Mapping[str, float | None]) -> list[str]:
    """Of equal figures, the simpler comes first: a single model before a mix, and one without epochs before others."""

    def key(name: str) -> tuple[float, bool, bool, bool, str]:
        run, figure = runs[name], figures[name]
        loss = np.inf if figure is None else -round(figure, DECIMALS)
        return loss, run.record.source == _CHANCE, run.kind == "hybrid", bool(run.record.curve), name

    return sorted(runs, key=key)


def choose_winner(runs: Mapping[str, Run], figures: Mapping[str, float | None], metric: str) -> tuple[str, str]:
    """The best on validation, and the reason. A hybrid has to beat the best single model there by more than chance."""
    order = best_first(runs, figures)
    candidates = [name for name in order if runs[name].record.source != _CHANCE] or order
    leader = candidates[0]
    if len(order) == 1:
        return leader, "there is no other model to choose"
    if (figure := figures[leader]) is None:
        return leader, "it is first by name, since there are no validation lists to choose by"
    single = next((name for name in candidates if runs[name].kind != "hybrid" and runs[name].record.valid), leader)
    if single != leader and _gain(runs[leader], figure, runs[single], metric).verdict != "better":
        return single, f"it is simpler than {leader}, whose lead on validation may be chance"
    if leader != order[0]:
        return leader, f"it is best on validation after {order[0]}, which leads by luck"
    if level := [name for name in order[1:] if figures[name] == figure]:
        return leader, f"it ties with {', '.join(level)} on validation, and is at least as simple"
    return leader, "it is best on validation"


def give_verdict(winner: str, reason: str, metric: str, test: float, gaps: Mapping[str, Difference]) -> Verdict:
    """`gaps` holds each rival's difference from the winner on test."""
    better, tied, worse = (
        [name for name, gap in gaps.items() if gap.verdict == outcome] for outcome in ("better", "unclear", "worse")
    )
    return Verdict(winner, metric, test, reason, better, tied, worse)


def _gain(hybrid: Run, figure: float, single: Run, metric: str) -> Difference:
    """On validation, with the hybrid's mean brought down to its fair `figure`."""
    stage, k = hybrid.split.stage("valid"), int(metric.partition("@")[2])
    mixed, alone = (per_user(run.lists("valid"), stage, [k])[metric] for run in (hybrid, single))
    return paired_difference(mixed - mixed.mean() + figure, alone)
