"""Reaches the verdict of `compare` over several periods together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import mean

import numpy as np
import pandas as pd

from recsys_plugins.evaluation.statistics import Difference, corrected, paired_difference
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.verdicts import (
    Choice,
    Outcomes,
    PairedTests,
    Verdict,
    best_first,
    choose_winner,
    identical_hybrids,
    ranking_figure,
    reach_verdict,
    stage_outcomes,
    validation_outcomes,
)


@dataclass(frozen=True, eq=False)
class PooledOutcomes(PairedTests):
    """How several models did in all periods together.

    Attributes:
        metric: The metric of the values, such as "ndcg@10".
        values: For each model, a value for each user in each period, whose mean is the mean of the periods' figures.
        users: A number for the user of each value. It is the same in every period.
    """

    metric: str
    values: Mapping[str, np.ndarray]
    users: np.ndarray

    @classmethod
    def of(cls, metric: str, values: Sequence[Mapping[str, np.ndarray]], ids: Sequence[np.ndarray]) -> "PooledOutcomes":
        """Join each period's values of each model, given the user's id for each value. All periods count equally."""
        average_size = mean(map(len, ids))
        joined = {
            name: np.concatenate([period[name] * average_size / len(period[name]) for period in values])
            for name in values[0]
        }
        return cls(metric, joined, pd.factorize(np.concatenate(ids))[0])

    def difference(self, name: str, baseline: str) -> Difference:
        # A model that suits a user in one period tends to in the next, so all values of a user are one observation.
        return paired_difference(self.values[name], self.values[baseline], self.users)

    def differences(self, baseline: str, planned: Sequence[frozenset[str]] = ()) -> dict[str, Difference]:
        # One period's test rows are the next one's validation rows, so the choice of the baseline depends on them.
        # Holm's correction therefore covers all pairs of models, and not only those with the baseline.
        pairs = combinations([baseline, *(name for name in self.values if name != baseline)], 2)
        raw = {(first, second): self.difference(second, first) for first, second in pairs}
        return {
            name: raw[first, name] if {first, name} in planned else gap
            for (first, name), gap in corrected(raw).items()
            if first == baseline
        }


def verdict_over_periods(periods: Mapping[str, Mapping[str, Run]]) -> tuple[Verdict, list[str], dict[str, Difference]]:
    """Choose a model by its mean on validation, and say how the others did against it on the test sets.

    Args:
        periods: Maps the start of each period, the earliest first, to the runs of the same models by name.

    Returns:
        The verdict, the models with the best on validation first, and each other model's difference from the winner.
    """
    by_period = list(periods.values())
    latest = by_period[-1]
    protocol = next(iter(latest.values())).split.protocol
    metric = protocol.lead_metric
    copies = [identical_hybrids(runs, protocol.lead_k) for runs in by_period]
    figures = [
        {name: ranking_figure(runs[same.get(name, name)], run.record.valid, metric) for name, run in runs.items()}
        for runs, same in zip(by_period, copies, strict=True)
    ]
    means = {name: mean(period[name] or 0 for period in figures) for name in latest}
    tests = [stage_outcomes(runs, "test", metric) for runs in by_period]
    test = pool_periods(tests, by_period)

    def on_validation(*names: str) -> PooledOutcomes:
        chosen = [{name: runs[name] for name in names} for runs in by_period]
        return pool_periods(
            [validation_outcomes(*period, metric) for period in zip(chosen, figures, strict=True)], chosen
        )

    # A hybrid whose tuning kept a single model in every period adds nothing to choose from.
    contenders = {name: run for name, run in latest.items() if not all(name in same for same in copies)}
    choice = choose_winner(contenders, means, metric, test, on_validation)
    rivals = [name for pair in choice.planned for name in pair if name != choice.winner]
    if latest[choice.winner].kind == "hybrid" and any(test.beats(rival, [choice.winner]) for rival in rivals):
        # Cross-fitting leaves out users, not periods. Only the test periods show that a mix has learnt a season.
        singles = {name: run for name, run in contenders.items() if run.kind != "hybrid"}
        single = choose_winner(singles, means, metric, test, on_validation).winner
        reason = f"{choice.winner} leads on validation, but its lead does not hold in the periods that follow"
        choice = Choice(single, reason, choice.planned)

    figure = mean(runs[choice.winner].record.test[metric] for runs in by_period)
    verdict = reach_verdict(choice, contenders, test, figure, choice.winner)
    next_step = _next_step(verdict, dict(zip(periods, tests, strict=True)))
    return (
        replace(verdict, next_step=next_step),
        best_first(latest, means),
        test.differences(verdict.winner, choice.planned),
    )


def pool_periods(outcomes: Sequence[Outcomes], by_period: Sequence[Mapping[str, Run]]) -> PooledOutcomes:
    """Join the periods' outcomes. Users are matched by their ids, since each split numbers them anew."""
    ids = [
        np.asarray(next(iter(runs.values())).split.user_ids.text(stage.user_numbers(stage.evaluated)), object)
        for stage, runs in zip((period.stage for period in outcomes), by_period, strict=True)
    ]
    return PooledOutcomes.of(outcomes[0].metric, [period.values for period in outcomes], ids)


def _next_step(verdict: Verdict, tests: Mapping[str, Outcomes]) -> str:
    """Return what to do if another model clearly beats the winner, over all periods or in a single one."""
    if verdict.better:
        return (
            f"That is over all periods, so validation may have misled. Serve {' or '.join(verdict.better)} beside "
            f"{verdict.winner} in a live test, or repeat the backtest when there is another period."
        )
    rivals = [*verdict.tied, *verdict.worse]
    gaps = {(start, name): test.difference(name, verdict.winner) for start, test in tests.items() for name in rivals}
    losses = [f"{name} from {start}" for (start, name), gap in corrected(gaps).items() if gap.verdict == "better"]
    if not losses:
        return ""
    return f"In single periods, others did clearly better: {', '.join(losses)}. Look at what set those periods apart."
