"""Whether each of RecBole's models learns: ML-100K under `loo`, ranked among sampled negatives.

python benchmarks/all_models.py [MODEL or FAMILY...] [--out DIR]

A model that --out already holds with the same settings is not trained again.
"""

import argparse

from recsys_plugins import run
from recsys_plugins.models.registry import find_model
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows.jobs import describe_values, plan_jobs, prepare_experiment

PROTOCOL = {"protocol.negatives": 99}

# These take from seconds to minutes for an epoch on a CPU, so they get fewer and larger steps.
SHORTENED = {
    "ConvNCF": {"epochs": 8, "learning_rate": 0.03},
    "DGCF": {"epochs": 3, "learning_rate": 0.02},
    "DMF": {"epochs": 10},
    "FISM": {"epochs": 2, "learning_rate": 0.003, "reg_weights": [0, 0]},
    "GCMC": {"epochs": 12, "learning_rate": 0.01},
    "LightGCN": {"epochs": 15, "learning_rate": 0.01},
    "NAIS": {"epochs": 1, "learning_rate": 0.01},
    "NCL": {"epochs": 8, "learning_rate": 0.01},
    "NGCF": {"epochs": 8, "learning_rate": 0.005},
    "NNCF": {"epochs": 3, "learning_rate": 0.003},
    "SGL": {"epochs": 5, "learning_rate": 0.01},
    "SimpleX": {"epochs": 6, "learning_rate": 0.01},
    "SpectralCF": {"epochs": 10, "learning_rate": 0.01},
}

# A smaller job, for the two larger families: the users with the fewest ratings, short sequences and small networks.
SMALL_DATA = {"dataset.user_counts": "[20,60]", "dataset.item_counts": "[5,inf)", "protocol.negatives": 49}
SMALL_SETTINGS = {
    "sequential": {
        **{"epochs": 4, "eval_step": 2, "learning_rate": 0.005, "train_batch_size": 256, "MAX_ITEM_LIST_LENGTH": 6},
        **{"embedding_size": 32, "hidden_size": 32, "inner_size": 32, "mlp_hidden_size": [32], "block_num": 1},
    },
    "context_aware": {
        **{"epochs": 12, "eval_step": 4, "learning_rate": 0.01, "train_batch_size": 1024},
        **{"mlp_hidden_size": [32, 32], "cin_layer_size": [8, 8]},
    },
}


def small_settings(model: str, family: str) -> dict[str, object]:
    known = find_model(model).schema.model_fields
    return {key: value for key, value in SMALL_SETTINGS[family].items() if key in known}


def table(models: dict[str, dict[str, object]], data: dict[str, object], out: str) -> None:
    """Run each model with its settings, beside the two baselines that show what learning nothing, or little, gives."""
    data = data | {"protocol.refit": False}
    experiment = prepare_experiment("ml-100k", "loo", data, out)
    print(f"\n{experiment.split.describe()}\n")
    print("| Model | Validation | Test | Best epoch | Settings other than the defaults |\n|---|--:|--:|--:|---|")
    for model, changes in ({"Random": {}, "Pop": {}} | models).items():
        settings = {f"{model}.{key}": value for key, value in changes.items()}
        (job,), saved = plan_jobs([model], settings, DEFAULT_SEED), experiment.current().get(model)
        if saved is None or saved.record.settings != job.settings:
            results = run(model, settings=data | settings, out=out)
            if results.failed:
                print(f"| {model} | | | | failed: {results.failed[model]} |", flush=True)
                continue
            (saved,) = results.runs
        record = saved.record
        figures = " | ".join(f"{metrics['ndcg@10']:.3f}" for metrics in (record.valid, record.test))
        print(f"| {model} | {figures} | {record.best_epoch or ''} | {describe_values(changes)} |", flush=True)


def main(names: list[str], out: str) -> None:
    def chosen(family: str) -> list[str]:
        return [model for model in stock.model_names(family) if family in names or model in names]

    if general := chosen("general"):
        table({model: SHORTENED.get(model, {}) for model in general}, PROTOCOL, out)
    if others := {model: small_settings(model, family) for family in SMALL_SETTINGS for model in chosen(family)}:
        table(others, SMALL_DATA, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choices = [*stock.FAMILIES, *stock.model_names()]
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"models or families: {', '.join(stock.FAMILIES)}")
    parser.add_argument("--out", default=DEFAULT_OUT)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(choices):
        parser.error(f"unknown: {', '.join(unknown)}")
    main(arguments.names or list(stock.FAMILIES), arguments.out)
