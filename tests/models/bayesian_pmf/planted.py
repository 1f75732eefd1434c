"""Ratings drawn from a known model, and a short way to fit them."""

import numpy as np
import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.models.bayesian_pmf.model import BayesianPMF
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.models.fitting import ModelConfig

NOISE = 0.5


def planted_events(users=150, items=60, per_user=25, seed=0):
    """Two factors, biases, and a step of 2 between odd and even users, and between odd and even items."""
    rng = np.random.default_rng(seed)
    user_rows, item_rows = (rng.normal(0, [0.3, 0.8, 0.8], (count, 3)) for count in (users, items))
    user = np.repeat(np.arange(users), per_user)
    item = np.concatenate([rng.choice(items, per_user, replace=False) for _ in range(users)])
    truth = 10 + 2 * (user % 2) + 2 * (item % 2) + user_rows[user, 0] + item_rows[item, 0]
    truth += (user_rows[user, 1:] * item_rows[item, 1:]).sum(axis=1)
    ids = {"user_id": [f"u{n}" for n in user], "item_id": [f"i{n}" for n in item]}
    return pd.DataFrame({**ids, "rating": rng.normal(truth, NOISE)})


def with_parity(events, modulus=2):
    """Gives users and items the feature `kind`: their number's remainder."""

    def table(ids):
        frame = pd.DataFrame({"kind": [str(int(name[1:]) % modulus) for name in ids]}, index=ids)
        return FeatureTable(FeatureColumns(categorical=["kind"]), frame)

    return Data("test", events, table(events["user_id"].unique()), table(events["item_id"].unique()))


def fitted(split, seed=0, **settings):
    return ModelConfig(BayesianPMF, BayesianSettings(**settings), seed).fit(split, ("train",))[0]
