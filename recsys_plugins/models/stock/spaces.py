"""What `recsys tune` searches for RecBole's own models, which declare nothing."""

from recsys_plugins.models.settings import Range, SearchSpace

_EMBEDDINGS: SearchSpace = {
    "embedding_size": [32, 64, 128, 256],
    "learning_rate": Range(low=3e-4, high=1e-2, log=True),
}

STOCK_SPACES: dict[str, SearchSpace] = {
    "BPR": _EMBEDDINGS | {"weight_decay": [0.0, 1e-7, 1e-6, 1e-5, 1e-4]},
    "ItemKNN": {"k": Range(low=5, high=1000, log=True), "shrink": [0.0, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0]},
    "EASE": {"reg_weight": Range(low=5.0, high=20_000.0, log=True)},
    "LightGCN": _EMBEDDINGS | {"n_layers": Range(low=1, high=4), "reg_weight": Range(low=1e-6, high=1e-1, log=True)},
}
