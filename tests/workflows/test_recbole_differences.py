"""One YAML file, read by stock RecBole and by us."""

import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model
from ruamel.yaml import YAML

from recsys_plugins import UserError, register
from recsys_plugins.workflows.jobs import resolve_request, split_dataset
from tests.helpers import pairs, recsys

pytestmark = pytest.mark.filterwarnings("ignore")

LAST = {"split": {"LS": "valid_and_test"}, "order": "TO"}
BY_TIME = {"split": {"RS": [0.7, 0.1, 0.2]}, "order": "TO", "group_by": None}
INTER = ["user_id", "item_id", "rating", "timestamp", "shop"]
# Each key is left out of about half of the files.
CHOICES = {
    "rm_dup_inter": ["first", "last"],
    "val_interval": [
        {"rating": [2, 4]},
        {"rating": "(1,2];[4,inf)", "shop": ["north", "web"]},
        {"timestamp": [9, 500]},
    ],
    "user_inter_num_interval": ["[5,inf)", "[4,30)", [5, 25], None],
    "item_inter_num_interval": ["(1,inf)", "[2,9];[12,60]"],
    "threshold": [{"rating": 4}],
    "unused_col": [{"inter": ["timestamp"]}, {"inter": ["rating", "shop"]}],
    "filter_inter_by_user_or_item": [True, False],
    "repeatable": [True],
    "eval_args": [LAST, LAST, BY_TIME, BY_TIME, LAST | {"order": "RO"}, {"split": {"RS": [6, 2, 2]}}, {"order": "TO"}],
}
LOADED = [None, {"inter": INTER}, {"inter": "*", "item": ["item_id"]}, {"inter": INTER, "user": ["user_id", "age"]}]


@pytest.fixture(autouse=True)
def stock_recbole(monkeypatch):
    monkeypatch.setattr("sys.argv", ["recbole"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    register()


def write_shop(repeats, **keys):
    """Times are distinct, and some users and items are missing from their files."""
    rng = np.random.default_rng(0)
    columns = {
        "user_id:token": (rng.random(603) ** 2 * 40).astype(int),
        "item_id:token": (rng.random(603) ** 2 * 70).astype(int),
        "rating:float": rng.integers(1, 6, 603),
        "timestamp:float": rng.permutation(603),
        "shop:token": rng.choice(["north", "south", "web"], 603),
    }
    events = pd.DataFrame(columns) if repeats else pd.DataFrame(columns).drop_duplicates(list(columns)[:2])
    Path("shop").mkdir()
    events.to_csv("shop/shop.inter", sep="\t", index=False)
    Path("shop/shop.item").write_text(
        "item_id:token\tbrand:token\n" + "".join(f"{n}\tb{n % 3}\n" for n in range(3, 75))
    )
    Path("shop/shop.user").write_text("user_id:token\tage:token\n" + "".join(f"{n}\t{n % 4}\n" for n in range(2, 38)))
    YAML().dump({"dataset": "shop", "data_path": ".", **keys}, (file := Path("recbole.yaml")))
    return file


def stock_pairs(dataset, rows):
    columns = (dataset.id2token(field, np.asarray(rows[field])) for field in ("user_id", "item_id"))
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("seed", range(48))
def test_rows_and_test_items_equal_stock_recboles_or_the_file_is_refused(seed):
    draw = random.Random(seed)
    keys = {key: draw.choice(values) for key, values in CHOICES.items() if draw.random() < 0.5}
    keys |= {"load_col": draw.choice(LOADED), "train_neg_sample_args": None}
    model = draw.choice(["BPR", "BPR", "GRU4Rec"])
    arguments = keys.get("eval_args", LAST if model == "GRU4Rec" else {})
    by_time, repeatable = arguments.get("order") == "TO", model == "GRU4Rec" or "repeatable" in keys
    # Without either key, a repeated pair is one row here on purpose.
    file = write_shop(repeatable or "rm_dup_inter" in keys, **keys)
    try:
        request = resolve_request([model], configs=[file])
    except UserError as refusal:
        unordered_duplicates = arguments == LAST | {"order": "RO"} and "rm_dup_inter: with filters" in str(refusal)
        no_such_split = arguments == {"order": "TO"} or (model == "GRU4Rec" and arguments == BY_TIME)
        assert no_such_split or (repeatable and not by_time) or unordered_duplicates, refusal
        return
    try:
        split = split_dataset(request.dataset, request.protocol, request.settings)
    except UserError as error:
        assert "no interactions to split" in str(error)
        with pytest.raises(ValueError, match="is empty"):
            create_dataset(Config(model, config_file_list=[file]))
        return

    dataset = create_dataset(Config(model, config_file_list=[file]))
    rows = stock_pairs(dataset, dataset.inter_feat)
    assert pairs(split, "train", "valid", "test") == set(rows) and split.info.summary.interactions == len(rows) > 0
    *_, test = (stock_pairs(dataset, part.inter_feat) for part in dataset.build())
    ours = pairs(split, "test")
    if model == "GRU4Rec":
        # RecBole needs a user's first two rows to train a sequential model, so it does not test users with only two.
        counts = pd.Series([user for user, _ in rows]).value_counts()
        ours = {(user, item) for user, item in ours if counts[user] > 2}
    if by_time:
        assert ours == set(test)
    else:
        assert sorted(user for user, _ in ours) == sorted(user for user, _ in test)


@pytest.mark.parametrize("arguments", [LAST, BY_TIME])
def test_the_printed_settings_give_recboles_scores(arguments):
    file = write_shop(False, eval_args=arguments, load_col={"inter": INTER}, reg_weight=5.0)
    printed = recsys("run", "EASE", "--config", file, "--json")
    options = " ".join(re.findall(r"--set protocol\.\w+=\w+", printed.stderr)).split()
    ours = recsys("run", "EASE", "--config", file, *options, "--json").json["results"][0]["test"]["mrr@10"]
    assert ours != printed.json["results"][0]["test"]["mrr@10"]

    config = Config("EASE", config_file_list=[file])
    train, _, test = data_preparation(config, create_dataset(config))
    model, reciprocal_ranks = get_model("EASE")(config, train.dataset), []
    for users, seen, rows, targets in test:
        scores = model.full_sort_predict(users).view(len(users), -1).clone()
        is_trained = scores.any(dim=1)
        scores[:, 0] = scores[seen] = -torch.inf
        for row, items in enumerate(scores.topk(10).indices):
            hits = torch.isin(items, targets[rows == row]).nonzero()
            reciprocal_ranks.append(1 / (int(hits[0]) + 1) if len(hits) and is_trained[row] else 0)
    assert ours == pytest.approx(np.mean(reciprocal_ranks), abs=1e-4)
