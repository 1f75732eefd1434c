"""A bundle gives the lists that the model gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_plugins import run
from recsys_plugins.errors import UserError
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.export import export
from recsys_plugins.testing import check_serving
from recsys_plugins.workflows.recommender import Recommender
from recsys_plugins.workflows.saved_models import refit_on_everything, reopen
from tests.helpers import clustered_events, pairs, query_of, recsys
from tests.retrieval.shop import HYBRID, ODD_ID, ids

MODELS = ["TwoTower", "BPR", "ALS", "ItemKNN", "CosineCF", "Pop", "Random", "NeuMF", HYBRID]
VISITORS = [
    {"history": ["i3"]},
    {"history": ["i1", "i4", "nothing", "i1", ODD_ID]},
    {"history": [f"i{number}" for number in range(115)]},
    {"history": ["nothing"]},
    {"features": {"country": "jp", "age": 30}},
    {"features": {"tags": "a|b|c|d|a"}, "history": ["i2", "i5"]},
]

PLUGIN = """
import torch
from recsys_plugins.models.base import Embeddings, FittedPlugin
from recsys_plugins.models.capabilities import Capabilities

class Biased(Embeddings, FittedPlugin):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users, self.items = (torch.nn.Parameter(torch.randn(n, 4)) for n in (self.n_users, self.n_items))

    def fit(self):
        pass

    def user_vectors(self, query):
        return torch.column_stack([self.users[query.users], torch.ones(len(query))])

    def item_vectors(self):
        return torch.column_stack([self.items, torch.tensor(self.dataset.popularity)])

class Diverged(Biased):
    def item_vectors(self):
        return super().item_vectors().index_fill(0, torch.tensor([0]), torch.inf)

class OwnScore(Biased):
    def score(self, query):
        return -super().score(query)

class Towerless(Biased):
    capabilities = Capabilities(embeddings=True, history=True)

class Tower(torch.nn.Module):
    history_length = 4

    def forward(self, user, history):
        return history[:, -1:].float().expand(-1, 5)

class Mismatched(Towerless):
    feature_names, tower = [], Tower

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.user_side = self.tower()

class BranchingTower(Tower):
    def forward(self, user, history):
        return history.float() if history.any() else -history.float()

class Branching(Mismatched):
    tower = BranchingTower
"""


def assert_same(reply, answer):
    assert reply["source"] == answer.source and reply["unknown_items"] == answer.unknown_items
    assert ids(reply) == ids(answer.to_json())
    for served, expected in zip(reply["items"], answer.items, strict=True):
        assert served["score"] == pytest.approx(expected["score"], rel=1e-4, abs=1e-5)
        assert (served["title"] or "", served.get("model")) == (expected["title"], expected.get("model"))


@pytest.mark.parametrize("model", MODELS)
def test_known_and_unknown_users_get_what_recommend_gives(shop, bundle_of, model):
    bundle, recommender = Bundle(bundle_of(model)), Recommender(shop.run(model))
    for user in [*shop.split.user_ids.index[:25], ODD_ID, "nobody"]:
        assert_same(bundle.for_user(user), recommender.recommend(user))
    assert bundle.for_user("nobody")["source"] == ("model" if model == "Random" else "popularity")


@pytest.mark.parametrize("model", MODELS)
def test_visitors_get_what_recommend_gives(shop, bundle_of, model):
    bundle, recommender = Bundle(bundle_of(model)), Recommender(shop.run(model))
    for visitor in VISITORS:
        assert_same(bundle.for_visitor(**visitor), recommender.recommend(**visitor))


@pytest.mark.parametrize(
    ("model", "sources"),
    [("TwoTower", ["history", "features"]), ("ALS", ["history", "popularity"]), ("BPR", ["popularity"] * 2)],
)
def test_a_reply_says_what_it_rests_on(bundle_of, model, sources):
    bundle = Bundle(bundle_of(model))
    assert [bundle.for_visitor(["i3"])["source"], bundle.for_visitor(features={"age": 20})["source"]] == sources
    assert set(bundle.manifest.members[0].sources) == {"model", "popularity", *sources}


@pytest.mark.parametrize("model", ["TwoTower", "BPR", "ALS", "CosineCF", "ItemKNN", HYBRID])
def test_similar_items_are_those_of_recsys_similar(shop, bundle_of, model):
    bundle, recommender = Bundle(bundle_of(model)), Recommender(shop.run(model))
    for item in shop.split.item_ids.index[:12]:
        assert_same(bundle.similar(item, 5), recommender.similar(item, 5))


@pytest.fixture(scope="module")
def varied_bundles(shop, bundle_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    export(shop.run("NeuMF"), folder / "shallow", depth=5)
    for kind in ("ivf", "hnsw"):
        export(shop.run("ALS"), folder / kind, index=kind)
    return [Bundle(path) for path in [*sorted(folder.iterdir()), bundle_of("TwoTower"), bundle_of(HYBRID)]]


SOME_ITEMS = st.lists(st.integers(0, 125).map("i{}".format), max_size=150)


@given(user=st.integers(0, 95), k=st.integers(1, 130), exclude=SOME_ITEMS, candidates=st.none() | SOME_ITEMS)
def test_every_list_has_exactly_as_many_eligible_items_as_it_can(shop, varied_bundles, user, k, exclude, candidates):
    catalogue = set(shop.split.item_ids.index)
    seen = [item for owner, item in pairs(shop.split, "train", "valid", "test") if owner == f"u{user}"]
    eligible = (catalogue if candidates is None else catalogue & set(candidates)) - {*seen, *exclude}
    for bundle in varied_bundles:
        replies = [
            bundle.for_user(f"u{user}", k, exclude=exclude, candidates=candidates),
            bundle.for_visitor(seen, {}, k, exclude=exclude, candidates=candidates),
        ]
        for reply in replies:
            assert len(set(ids(reply))) == len(reply["items"]) == min(k, len(eligible))
            assert set(ids(reply)) <= eligible
            assert set(reply["unknown_items"]) == {*exclude, *(candidates or [])} - catalogue
            scores = [item["score"] for item in reply["items"]]
            assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("model", ["TwoTower", "CosineCF", "Pop"])
def test_excluding_and_choosing_keep_the_order_of_the_full_list(bundle_of, model):
    bundle = Bundle(bundle_of(model))
    full = ids(bundle.for_user("u1", 100))
    assert ids(bundle.for_user("u1", 5, exclude=full[:4:2])) == [full[1], *full[3:7]]
    assert ids(bundle.for_user("u1", 5, candidates=full[::-9])) == full[::-9][::-1][:5]


def test_where_a_stored_list_runs_out_popular_items_follow_and_are_marked(shop, tmp_path, capsys):
    export(shop.run("NeuMF"), tmp_path / "bundle", depth=5)
    assert "stores each known user's best 5 items" in capsys.readouterr().err
    bundle = Bundle(tmp_path / "bundle")
    reply = bundle.for_user("u1", 8)
    assert reply["source"] == "model"
    assert [item.get("model") for item in reply["items"]] == [None] * 5 + ["popularity"] * 3
    rest = bundle.for_user("u1", 3, exclude=ids(reply)[:5])
    assert rest["source"] == "popularity" and ids(rest) == ids(reply)[5:]


def test_by_default_the_model_is_refitted_on_everything(shop, bundle_of):
    summary = recsys("export", "bpr", "--to", "bundle", "--experiment", shop.path, "--json").json
    assert summary["refit"] and summary["members"][0]["index"] == "flat"
    bundle, query = Bundle("bundle"), query_of(shop.split, "u1")
    reply = bundle.for_user("u1")
    items, served = shop.split.item_ids.numbers(ids(reply)), [item["score"] for item in reply["items"]]
    assert served == pytest.approx(refit_on_everything(shop.run("BPR")).scores(query)[0, items], rel=1e-4)
    assert served != pytest.approx(reopen(shop.run("BPR")).scores(query)[0, items], rel=1e-4)
    counts = clustered_events(users=90, items=120, per_user=14)["item_id"].value_counts()
    assert [item["score"] for item in bundle.for_user("nobody")["items"]] == counts[:10].tolist()


def test_users_without_training_rows_are_served_from_their_history_or_by_popularity(tmp_path):
    settings = {"protocol.known_items": 3, "BPR.epochs": 1}
    results = run(["ALS", "BPR"], clustered_events(), "cold-users", settings, out=tmp_path)
    cold = next(iter(pairs(results.experiment.split, "test")))[0]
    for saved, source in zip(results.runs, ["history", "popularity"], strict=True):
        export(saved, tmp_path / saved.model, refit=False)
        reply = Bundle(tmp_path / saved.model).for_user(cold)
        assert reply["source"] == source
        assert_same(reply, Recommender(saved).recommend(cold))


def test_items_rated_too_low_for_the_split_stay_hidden(tmp_path):
    events = clustered_events(per_user=16)
    results = run(["ALS", "ItemKNN"], events, "ratio", out=tmp_path)
    disliked = events[events["rating"] < 3].iloc[0]
    for saved in results.runs:
        export(saved, tmp_path / saved.model)
        reply = Bundle(tmp_path / saved.model).for_user(disliked["user_id"], 100)
        touched = events["item_id"][events["user_id"] == disliked["user_id"]]
        assert set(ids(reply)) == set(results.experiment.split.item_ids.index) - set(touched)
        assert not any("model" in item for item in reply["items"])


def plugin_run(tmp_path, name):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return run(f"{tmp_path / 'mine.py'}:{name}", clustered_events(), out=tmp_path / "saved").runs[0]


def test_an_outside_plugin_with_a_bias_is_served_without_its_file(tmp_path):
    saved = plugin_run(tmp_path, "Biased")
    export(saved, "bundle", refit=False)
    answer = Recommender(saved).recommend("u3")
    (tmp_path / "mine.py").unlink()
    assert_same(Bundle("bundle").for_user("u3"), answer)
    assert np.mean([item["score"] for item in answer.items]) > 5  # the bias is in it


def test_a_plugin_without_a_tower_does_not_claim_to_use_a_history(tmp_path, capsys):
    export(plugin_run(tmp_path, "Towerless"), "bundle")
    assert "known users only" in capsys.readouterr().err
    assert Bundle("bundle").for_visitor(["i1"])["source"] == "popularity"


@pytest.mark.parametrize(
    ("plugin", "message"), [("Mismatched", "other vectors than the model"), ("Branching", "cannot be turned into ONNX")]
)
def test_a_tower_that_onnx_does_not_reproduce_is_not_exported(tmp_path, plugin, message):
    with pytest.raises(UserError, match=message):
        export(plugin_run(tmp_path, plugin), "bundle")
    assert not (tmp_path / "bundle").exists()


def test_a_vector_that_is_not_finite_is_an_error_rather_than_a_missing_item(tmp_path):
    with pytest.raises(UserError, match="not finite"):
        export(plugin_run(tmp_path, "Diverged"), "bundle")


def test_the_own_score_of_an_embeddings_plugin_is_what_is_evaluated_and_served(tmp_path):
    saved = plugin_run(tmp_path, "OwnScore")
    assert not saved.record.capabilities.embeddings
    counts = pd.read_parquet(saved.experiment.path / "split/train.parquet")["item_id"].value_counts()
    first = pd.read_parquet(saved.path / "test_topk.parquet").query("rank == 1")["item_id"]
    assert counts.reindex(first, fill_value=0).mean() < counts.median()
    check_serving(saved, tmp_path / "bundle")
