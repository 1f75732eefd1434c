"""One small experiment and its bundles, made once for the tests of retrieval and serving."""

from functools import cache

import numpy as np
import pandas as pd

from recsys_plugins import run
from recsys_plugins.hybrid.running import run_fixed_shares
from recsys_plugins.retrieval.export import export
from tests.helpers import clustered_events

HYBRID = "MixedHybrid(2:1:1)"
ODD_ID, ODD_TITLE = "a/b &é?", '<script>"x"</script>'


@cache
def experiment_in(folder):
    events = clustered_events(users=90, items=120, per_user=14).replace({"i7": ODD_ID, "u7": ODD_ID})
    users, items = events["user_id"].unique(), events["item_id"].unique()
    rng = np.random.default_rng(0)
    people = {
        "id": users,
        "country": rng.choice(["FR", "JP", "PE"], len(users)),
        "age": rng.integers(18, 70, len(users)),
        "tags": rng.choice(["a", "a|b", "b|c|d", None], len(users)),
    }
    products = {
        "id": items,
        "name": [ODD_TITLE if item == ODD_ID else f"Name of {item}" for item in items],
        "brand": rng.choice(["Acme", "Birch", "Cove", None], len(items), p=[0.6, 0.2, 0.15, 0.05]),
        "colours": rng.choice(["red", "red|blue", "green|blue", None], len(items)),
    }
    settings = {
        "dataset.users": {
            "file": pd.DataFrame(people),
            "id": "id",
            "categorical": ["country"],
            "numeric": ["age"],
            "multi_valued": {"tags": "|"},
        },
        "dataset.items": {
            "file": pd.DataFrame(products),
            "id": "id",
            "text": ["name"],
            "categorical": ["brand"],
            "multi_valued": {"colours": "|"},
        },
        "TwoTower.epochs": 2,
        "BPR.epochs": 3,
        "NeuMF.epochs": 1,
    }
    models = ["TwoTower", "BPR", "ALS", "ItemKNN", "CosineCF", "Pop", "Random", "NeuMF"]
    results = run(models, events, settings=settings, out=folder / "shop")
    assert not results.failed, results.failed
    run_fixed_shares(results.experiment, {"ALS": 2, "ItemKNN": 1, "BPR": 1})
    return results.experiment


@cache
def bundle_in(folder, model):
    """With the evaluated weights, which `recsys recommend` uses too."""
    export(experiment_in(folder).run(model), folder / "bundles" / model, refit=False)
    return folder / "bundles" / model


def as_in_python(reply):
    """A server's reply without the two fields that only a server gives."""
    assert reply["request_id"] and reply["bundle"]
    return {key: value for key, value in reply.items() if key not in ("request_id", "bundle")}


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def visits(sessions=500, length=4):
    """One session an hour. It starts at a mostly low item number, and goes up by one or two with each click."""
    rng = np.random.default_rng(0)
    items = rng.geometric(0.12, (sessions, 1)) + rng.integers(1, 3, (sessions, length)).cumsum(axis=1)
    session, click = np.divmod(np.arange(sessions * length), length)
    times = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(session * 60 + click, "min")
    return pd.DataFrame({"user_id": [f"s{n}" for n in session], "item_id": items.ravel() % 60, "timestamp": times})
