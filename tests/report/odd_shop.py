"""A made-up shop whose every title, category and user id looks like markup."""

import pandas as pd

from tests.helpers import clustered_events, recsys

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
    return folder / "shop.yaml"


def succeed(*arguments):
    outcome = recsys(*arguments)
    assert outcome.code == 0, outcome.stderr
    return outcome


def fill(folder):
    """Everything that a report can show, in `folder / "out"`."""
    out, config = ["--out", folder / "out"], ["--config", folder / "hybrid.yaml"]
    data = ["--dataset", write_dataset(folder), "--set", "dataset.min_item_interactions=2", *out]
    succeed("run", "Pop", "ALS", "--protocol", "cold-users", "--set", "protocol.known_items=2", *data)
    data += ["--set", "protocol.depth=20"]
    succeed("sweep", "ALS", "--over", "embedding_size=2,4", *data)
    succeed("tune", "ALS", "--trials", 3, *data)
    quick = ["--set", "TwoTower.epochs=3", "--set", "BayesianPMF.epochs=40", "--set", "BayesianPMF.exposure_size=4"]
    succeed("run", "ItemKNN", "TwoTower", "BayesianPMF", "--seed", 7, *quick, *data)
    succeed("run", "Random", "--seeds", 2, *data)
    succeed("tune-hybrid", "ItemKNN", "ALS", "BayesianPMF", *config, *out)
    succeed("run-hybrid", *config, *out)
    succeed("run-hybrid", "--shares", "ItemKNN=1,BayesianPMF=2", *out)
    succeed("bench-index", "ALS", "--sizes", 1000, *out)
