"""Models on exactly the rows that a test gives them."""

from dataclasses import replace

import pandas as pd

from recsys_plugins.data.split import PARTS
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.models.registry import find_model
from tests.helpers import split_of


def fit(model, split, parts=("train",), **settings):
    spec = find_model(model)
    return ModelConfig(spec.model_class, spec.settings(settings), 0).fit(split, parts)[0]


def fit_on_all(model, rows, **settings):
    """Fit a model on rows of (user, item, rating), and return it with the split, which holds the ids."""
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "rating"]).astype({"rating": float}))
    return fit(model, split, PARTS, **settings), split


def with_titles(data, titles):
    return replace(data, items=replace(data.items, frame=data.items.frame.assign(title=titles)))


def valid_ndcg(model, split, **settings):
    stage = split.stage("valid")
    return mean_metrics(fit(model, split, **settings).lists(stage, stage.evaluated, 10), stage, [10])["ndcg@10"]
