"""The search spaces of RecBole's models for `recsys tune`. RecBole itself declares none."""

from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.settings import Settings

_RATE: SearchSpace = {"learning_rate": Range(low=3e-4, high=1e-2, log=True)}
_EMBEDDINGS: SearchSpace = {"embedding_size": [32, 64, 128, 256], **_RATE}
_DROPOUT = Range(low=0.0, high=0.6)
_NEIGHBOURS = Range(low=5, high=1000, log=True)
_TRANSFORMER: SearchSpace = {
    "hidden_size": [32, 64, 128],
    **_RATE,
    "n_layers": Range(low=1, high=3),
    "hidden_dropout_prob": _DROPOUT,
    "attn_dropout_prob": _DROPOUT,
}
_AUTOENCODER: SearchSpace = {
    **_RATE,
    "latent_dimension": [32, 64, 128, 256],
    "dropout_prob": Range(low=0.1, high=0.8),
    # A batch here counts users, so RecBole's default of 2,048 is often all of them.
    "train_batch_size": [64, 256, 1024],
}
_DEFAULT_SPACE: SearchSpace = {
    **_RATE,
    "dropout_prob": _DROPOUT,
    "hidden_dropout_prob": _DROPOUT,
    "weight_decay": [0.0, 1e-6, 1e-4],
}

_SPACES: dict[str, SearchSpace] = {
    "ADMMSLIM": {"lambda1": Range(low=0.1, high=50.0, log=True), "lambda2": Range(low=5.0, high=5000.0, log=True)},
    "AsymKNN": {"k": _NEIGHBOURS, "alpha": Range(low=0.0, high=1.0)},
    "BERT4Rec": _TRANSFORMER | {"mask_ratio": Range(low=0.15, high=0.6)},
    "BPR": _EMBEDDINGS | {"weight_decay": [0.0, 1e-7, 1e-6, 1e-5, 1e-4]},
    "EASE": {"reg_weight": Range(low=5.0, high=20_000.0, log=True)},
    "GRU4Rec": {"embedding_size": [32, 64, 128], "hidden_size": [64, 128, 256], **_RATE, "dropout_prob": _DROPOUT},
    "ItemKNN": {"k": _NEIGHBOURS, "shrink": [0.0, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0]},
    "LightGCN": _EMBEDDINGS | {"n_layers": Range(low=1, high=4), "reg_weight": Range(low=1e-6, high=1e-1, log=True)},
    "MultiDAE": _AUTOENCODER,
    "MultiVAE": _AUTOENCODER | {"anneal_cap": Range(low=0.0, high=1.0), "total_anneal_steps": [200, 2000, 200_000]},
    "NCEPLRec": {"rank": Range(low=16, high=600, log=True), "reg_weight": Range(low=1.0, high=1e5, log=True)},
    "NeuMF": {"mf_embedding_size": [16, 32, 64], "mlp_embedding_size": [16, 32, 64], **_RATE, "dropout_prob": _DROPOUT},
    "SASRec": _TRANSFORMER,
    "SLIMElastic": {"alpha": Range(low=1e-3, high=1.0, log=True), "l1_ratio": Range(low=1e-3, high=0.5, log=True)},
}


def stock_space(name: str, schema: type[Settings]) -> SearchSpace:
    """Return the search space of a stock model, keeping only the settings that `schema` has.

    A model without an entry in `_SPACES` searches its learning rate, dropout and weight decay.
    """
    if not name:
        return {}
    return {key: values for key, values in _SPACES.get(name, _DEFAULT_SPACE).items() if key in schema.model_fields}
