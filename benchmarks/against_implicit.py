"""ALS's fit and top-10 lists under `loo`, against the `implicit` library called directly with the same settings.

python benchmarks/against_implicit.py DATASET
"""

import sys
from statistics import median
from time import perf_counter

from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from recsys_plugins.core.lists import Lists
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.models.als import ALS, ALSSettings
from recsys_plugins.models.fitting import Recipe
from recsys_plugins.settings import DEFAULT_K, DEFAULT_SEED
from recsys_plugins.workflows.jobs import split_dataset

SETTINGS = ALSSettings(alpha=2, regularization=40)
REPEATS = 3


def main(dataset: str) -> None:
    split = split_dataset(dataset, "loo", {})
    stage = split.stage("valid")

    def direct() -> Lists:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                SETTINGS.embedding_size,
                SETTINGS.regularization,
                SETTINGS.alpha,
                iterations=SETTINGS.epochs,
                random_state=DEFAULT_SEED,
            )
            model.fit(stage.seen, show_progress=False)
            return Lists(*model.recommend(range(split.user_ids.size), stage.seen, DEFAULT_K))

    def ours() -> Lists:
        scorer, _ = Recipe(ALS, SETTINGS, DEFAULT_SEED).fit(split, ("train",))
        return scorer.lists(stage, stage.users, DEFAULT_K)

    seconds, accuracy = {direct: [], ours: []}, {}
    for side in [direct, ours] * REPEATS:
        started = perf_counter()
        lists = side()
        seconds[side].append(perf_counter() - started)
        accuracy[side] = mean_metrics(lists, stage, [DEFAULT_K])["ndcg@10"]
    print("| | Median seconds | Ratio | Validation NDCG@10 |\n|---|--:|--:|--:|")
    for side, own in seconds.items():
        ratio = median(own) / median(seconds[direct])
        print(f"| {side.__name__} | {median(own):.2f} | {ratio:.2f} | {accuracy[side]:.4f} |")


if __name__ == "__main__":
    main(sys.argv[1])
