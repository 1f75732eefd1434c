"""Whether each of RecBole's models learns: ML-100K under `loo`, ranked among 99 negatives.

python benchmarks/all_models.py [MODEL...] [--out DIR]

A model that --out already holds with the same settings is not trained again.
"""

import argparse

from recsys_plugins import run
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows.jobs import describe_values, plan_jobs, prepare_experiment

PROTOCOL = {"protocol.negatives": 99}

# These take from seconds to minutes for an epoch on a CPU, so they get fewer and larger steps.
SHORTENED = {
    "BERT4Rec": {"epochs": 2, "learning_rate": 0.003, "train_batch_size": 256, "MAX_ITEM_LIST_LENGTH": 10},
    "ConvNCF": {"epochs": 8, "learning_rate": 0.03},
    "DGCF": {"epochs": 3, "learning_rate": 0.02},
    "DMF": {"epochs": 10},
    "FISM": {"epochs": 2, "learning_rate": 0.003, "reg_weights": [0, 0]},
    "GCMC": {"epochs": 12, "learning_rate": 0.01},
    "GRU4Rec": {"epochs": 3, "learning_rate": 0.003, "train_batch_size": 256, "MAX_ITEM_LIST_LENGTH": 10},
    "LightGCN": {"epochs": 15, "learning_rate": 0.01},
    "NAIS": {"epochs": 1, "learning_rate": 0.01},
    "NCL": {"epochs": 8, "learning_rate": 0.01},
    "NGCF": {"epochs": 8, "learning_rate": 0.005},
    "NNCF": {"epochs": 3, "learning_rate": 0.003},
    "SASRec": {"epochs": 2, "learning_rate": 0.003, "train_batch_size": 256, "MAX_ITEM_LIST_LENGTH": 10},
    "SGL": {"epochs": 5, "learning_rate": 0.01},
    "SimpleX": {"epochs": 6, "learning_rate": 0.01},
    "SpectralCF": {"epochs": 10, "learning_rate": 0.01},
}


def main(models: list[str], out: str) -> None:
    experiment = prepare_experiment("ml-100k", "loo", PROTOCOL, out)
    print("| Model | Validation | Test | Best epoch | Settings other than the defaults |\n|---|--:|--:|--:|---|")
    for model in models:
        own = SHORTENED.get(model, {})
        settings = {f"{model}.{key}": value for key, value in own.items()}
        (job,), saved = plan_jobs([model], settings, DEFAULT_SEED), experiment.current().get(model)
        if saved is None or saved.record.settings != job.settings:
            (saved,) = run(model, settings=PROTOCOL | settings, out=out).runs
        record = saved.record
        figures = " | ".join(f"{metrics['ndcg@10']:.3f}" for metrics in (record.valid, record.test))
        print(f"| {model} | {figures} | {record.best_epoch or ''} | {describe_values(own)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=sorted({"Random", *stock.model_names()}, key=str.lower))
    parser.add_argument("--out", default=DEFAULT_OUT)
    arguments = parser.parse_args()
    main(arguments.models, arguments.out)
