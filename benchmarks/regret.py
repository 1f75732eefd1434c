"""Cumulative regret of greedy, exploring and Thompson lists, replayed on users whom the model has never seen.

python benchmarks/regret.py [--dataset NAME] [--plot FILE]

Each round a policy picks a list from the items that the user really rated, and is told those ratings. Regret is
the sum of the user's best ratings, as many as were shown so far, less the sum of those shown. The factor for
exploring is chosen on the validation users.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from recsys_plugins.core.histories import Histories
from recsys_plugins.data.loading import DEFAULT_DATASET
from recsys_plugins.data.split import PARTS
from recsys_plugins.models.bayesian_pmf.exploration import explore
from recsys_plugins.models.bayesian_pmf.model import BayesianPMF
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.workflows.jobs import split_dataset

LIST_LENGTH = 5
MIN_RATINGS = 80
FACTORS = (0.25, 0.5, 1, 2)
# The policy chooses the history here, so it says nothing about the user's taste.
SETTINGS = BayesianSettings(ranking="rating", taste_size=0)


def with_bonus(factor, lookahead, posterior, query, items):
    posterior.settings = SETTINGS.model_copy(update={"lookahead": lookahead})
    return explore(posterior, query, items, LIST_LENGTH, factor)["item"]


def thompson(rng, posterior, query, items):
    draws = posterior.predictor(posterior.users(query), items)
    return items[np.argsort(-draws[:, rng.integers(draws.shape[1])])[:LIST_LENGTH]]


def replay(policy, trained, histories, users, rounds):
    """Users by rounds."""
    regrets = np.empty((len(users), rounds))
    for place, user in enumerate(users):
        rated, newcomer = histories.take(np.array([user])), trained.dataset.query(np.array([user]))
        best, shown = np.sort(rated.ratings)[::-1].cumsum(), np.zeros(len(rated.items), bool)
        for turn in range(rounds):
            told = Histories(np.array([0, shown.sum()]), rated.items[shown], rated.ratings[shown])
            picks = policy(
                trained.model.scorer.posterior, replace(newcomer, history=told), np.sort(rated.items[~shown])
            )
            shown |= np.isin(rated.items, picks)
            regrets[place, turn] = best[shown.sum() - 1] - rated.ratings[shown].sum()
    return regrets


def margin(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def plot(regrets, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    total, relative = figure.subplots(1, 2)
    for name, values in regrets.items():
        rounds, extra = np.arange(1, values.shape[1] + 1), values - regrets["greedy"]
        total.plot(rounds, values.mean(axis=0), label=name)
        relative.errorbar(rounds, extra.mean(axis=0), margin(extra), capsize=2)
    total.set(xlabel=f"lists of {LIST_LENGTH}", ylabel="cumulative regret (stars)")
    relative.set(xlabel=f"lists of {LIST_LENGTH}", ylabel="more than greedy, with 95% interval")
    total.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", default=DEFAULT_DATASET)
    parser.add_argument("--rounds", type=int, default=8, choices=range(1, MIN_RATINGS // LIST_LENGTH + 1))
    parser.add_argument("--plot", help="an image file to write")
    arguments = parser.parse_args()

    split = split_dataset(arguments.dataset, "cold-users", {"protocol.test_fraction": 0.3})
    trained, _ = ModelConfig(BayesianPMF, SETTINGS, DEFAULT_SEED).fit(split, ("train",))
    histories = Histories.of_users(split.rows(*PARTS).dropna(subset="rating"), split.user_ids.size)

    def run(policy, part):
        users = np.intersect1d(split.parts[part]["user"], np.flatnonzero(histories.lengths >= MIN_RATINGS))
        return replay(policy, trained, histories, users, arguments.rounds)

    factor = min(FACTORS, key=lambda factor: run(partial(with_bonus, factor, True), "valid")[:, -1].mean())
    policies = {
        "greedy": partial(with_bonus, 0, False),
        f"explore {factor}": partial(with_bonus, factor, True),
        f"explore {factor}, no lookahead": partial(with_bonus, factor, False),
        "Thompson sampling": partial(thompson, np.random.default_rng(DEFAULT_SEED)),
    }
    regrets = {name: run(policy, "test") for name, policy in policies.items()}
    print(f"{len(regrets['greedy'])} test users, {arguments.rounds} lists of {LIST_LENGTH} each.\n")
    print("| policy | cumulative regret | more than greedy (95% interval) |\n|---|---|---|")
    for name, values in regrets.items():
        extra = (values - regrets["greedy"])[:, -1]
        print(f"| {name} | {values[:, -1].mean():.2f} | {extra.mean():+.2f} ± {margin(extra):.2f} |")
    if arguments.plot:
        plot(regrets, arguments.plot)


if __name__ == "__main__":
    main()
