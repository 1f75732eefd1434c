"""A model's fit and top-10 lists under `loo`, against the `implicit` library called directly.

python benchmarks/against_implicit.py DATASET [ALS] [CosineCF]

ALS has the same settings on both sides. CosineCF has its defaults, and its peer as many neighbours.
"""

import argparse
import warnings
from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from implicit.utils import ParameterWarning
from scipy import sparse
from threadpoolctl import threadpool_limits

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Split
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.models.als import ALS, ALSSettings
from recsys_plugins.models.cosine_cf import CosineCF, CosineCFSettings
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.settings import DEFAULT_K, DEFAULT_SEED
from recsys_plugins.workflows.jobs import split_dataset

ALS_SETTINGS = ALSSettings(alpha=2, regularization=40)
COSINE_SETTINGS = CosineCFSettings()


def implicit_als(seen: sparse.csr_matrix) -> Lists:
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            ALS_SETTINGS.embedding_size,
            ALS_SETTINGS.regularization,
            ALS_SETTINGS.alpha,
            iterations=ALS_SETTINGS.epochs,
            random_state=DEFAULT_SEED,
        )
        model.fit(seen, show_progress=False)
        return Lists(*model.recommend(range(seen.shape[0]), seen, DEFAULT_K))


def implicit_cosine(seen: sparse.csr_matrix) -> Lists:
    model, seen = CosineRecommender(COSINE_SETTINGS.k), seen.astype(np.float64)
    # It warns of a conversion of its own, and divides by the length of the padding column.
    with warnings.catch_warnings(action="ignore", category=ParameterWarning), np.errstate(all="ignore"):
        model.fit(seen, show_progress=False)
    items, scores = model.recommend(np.arange(seen.shape[0]), seen, DEFAULT_K)
    return Lists(items.clip(min=0), scores)


PAIRS = {
    "ALS": (implicit_als, ModelConfig(ALS, ALS_SETTINGS, DEFAULT_SEED)),
    "CosineCF": (implicit_cosine, ModelConfig(CosineCF, COSINE_SETTINGS, DEFAULT_SEED)),
}


def compare(split: Split, peer: Callable[[sparse.csr_matrix], Lists], model_config: ModelConfig, repeats: int) -> None:
    stage = split.stage("valid")
    sides = {
        "implicit": lambda: peer(stage.seen),
        "ours": lambda: model_config.fit(split, ("train",))[0].lists(stage, stage.users, DEFAULT_K),
    }
    seconds, accuracy = {side: [] for side in sides}, {}
    for side in list(sides) * repeats:
        started = perf_counter()
        lists = sides[side]()
        seconds[side].append(perf_counter() - started)
        accuracy[side] = mean_metrics(lists, stage, [DEFAULT_K])["ndcg@10"]
    for side, turns in seconds.items():
        times = f"{turns[0]:.2f} | {median(turns):.2f} | {median(turns) / median(seconds['implicit']):.2f}"
        print(f"| {model_config.model_class.__name__}, {side} | {times} | {accuracy[side]:.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="*", default=list(PAIRS))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    split = split_dataset(arguments.dataset, "loo", {"protocol.refit": False})
    print("| | First turn, seconds | Median seconds | Ratio | Validation NDCG@10 |\n|---|--:|--:|--:|--:|")
    for model in arguments.models:
        compare(split, *PAIRS[model], arguments.repeats)


if __name__ == "__main__":
    main()
