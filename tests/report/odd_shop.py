"""A made-up shop whose every title, category and user id looks like markup."""

from contextlib import chdir

import pandas as pd

from tests.helpers import clustered_events, purchases, recsys

MARKUP = [
    "<script>alert(1)</script>",
    "**x** [a](b)",
    '<a href="x">link</a> <b>bold</b> &amp;',
    "<img src=x onerror=alert(1)> :smile: $a_1$ %{x} {{ 7*7 }}",
]
TITLES = {f"i{item}": f"{MARKUP[item % len(MARKUP)]} no. {item}" for item in range(48)}
CATEGORIES = MARKUP[:3]
REGION = "*region* [r](s)"
DATASET = "<i>odd shop"


def write_dataset(folder):
    events = clustered_events()
    events["user_id"] = "<u>" + events["user_id"]
    events.to_csv(folder / "events.csv", index=False)
    items = {"item_id": list(TITLES), "name": list(TITLES.values()), "category": CATEGORIES * 16}
    pd.DataFrame(items).to_csv(folder / "items.csv", index=False)
    users = {"user_id": [f"<u>u{user}" for user in range(60)], REGION: CATEGORIES * 20, "age": range(20, 80)}
    pd.DataFrame(users).to_csv(folder / "users.csv", index=False)
    (folder / "shop.yaml").write_text(
        f"name: '{DATASET}'\n"
        "interactions: events.csv\n"
        "items: {file: items.csv, text: [name], categorical: [category]}\n"
        f"users: {{file: users.csv, categorical: ['{REGION}'], numeric: [age]}}\n"
    )


def succeed(*arguments):
    outcome = recsys(*arguments)
    assert outcome.code == 0, outcome.stderr
    return outcome


def fill(folder):
    """Everything that a report can show of one dataset, in `folder / "out"`."""
    write_dataset(folder)
    (folder / "configs/models").mkdir(parents=True)
    (folder / "configs/models/ItemKNN.yaml").write_text("k: 3")
    (folder / "configs/models/ALS.yaml").write_text("embedding_size: 6")
    (folder / "space.yaml").write_text("embedding_size: [2, 4, 8]")
    out = ["--out", "out"]
    data = ["--dataset", "shop.yaml", "--set", "dataset.min_item_interactions=2", *out]
    with chdir(folder):
        succeed("run", "Pop", "ALS", "--protocol", "cold-users", "--set", "protocol.known_items=2", *data)
        data += ["--set", "protocol.depth=20"]
        succeed("sweep", "ALS", "--over", "embedding_size=2,4", *data)
        succeed("tune", "ALS", "--trials", 3, "--space", "space.yaml", *data)
        quick = ["--set", "TwoTower.epochs=3", "--set", "BayesianPMF.epochs=40", "--set", "BayesianPMF.exposure_size=4"]
        succeed("run", "ItemKNN", "TwoTower", "BayesianPMF", "--seed", 7, *quick, *data)
        succeed("run", "Random", "--seeds", 2, *data)
        succeed("tune-hybrid", "ItemKNN", "ALS", "BayesianPMF", "--keep-mix", *out)
        succeed("tune-hybrid", "ItemKNN", "ALS", "--method", "fusion", "--trials", 3, "--config", "fusion.yaml", *out)
        succeed("run-hybrid", *out)
        succeed("run-hybrid", "--shares", "ItemKNN=1,BayesianPMF=2", *out)
        succeed("bench-index", "ALS", "--sizes", 1000, *out)
        succeed("report", *out)


def fill_with_baskets(folder):
    """A study on repeat purchases, and a boosted hybrid of its models, in `folder / "out"`."""
    events = purchases(users=80)
    events.assign(timestamp=(events["timestamp"] - pd.Timestamp(0)) // pd.Timedelta(seconds=1)).to_csv(
        folder / "orders.csv", index=False
    )
    plan = "datasets: [orders.csv]\nprotocol: next-basket\nmodels: [Pop, BuyAgain, CosineCF]\ntrials: 2\nseeds: 2\n"
    (folder / "paper.yaml").write_text(plan)
    with chdir(folder):
        succeed("study", "paper.yaml", "--out", "out")
        succeed("tune-hybrid", "--method", "boosted", "--keep-mix", "--out", "out")
        succeed("run-hybrid", "--out", "out")
        succeed("report", "--out", "out")
