from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from recsys_plugins import run
from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.errors import UserError
from recsys_plugins.models.registry import find_model
from recsys_plugins.models.two_tower import layers
from recsys_plugins.models.two_tower.layers import feature_width
from recsys_plugins.models.two_tower.loss import SampledSoftmax
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.testing import planted_data
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.saved_models import reopen
from recsys_plugins.workflows.training import train_and_test
from tests.helpers import ROOT, clustered_events, purchases, recsys, split_of
from tests.models.fitting import fit, valid_ndcg


def record_of(split, model="TwoTower", **settings):
    (job,) = plan_jobs([model], {f"{model}.{key}": value for key, value in settings.items()}, 0)
    return train_and_test(split, job).record


def described(events):
    """Features that give away each user's and item's cluster."""

    def clusters(ids):
        frame = pd.DataFrame({"kind": [f"k{int(id_[1:]) % 3}" for id_ in ids]}, index=ids)
        return FeatureTable(FeatureColumns(categorical=["kind"]), frame)

    return Data("test", events, clusters(events["user_id"].unique()), clusters(events["item_id"].unique()))


VARIANTS = {
    "pools": {},
    "shared": {"share_item_table": True},
    "attention": {"encoder": "attention", "attention_length": 20, "attention_size": 8},
}


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request):
    settings = {"epochs": 1, "history_length": 20, "mixed_precision": False, "history_dropout_prob": 0}
    return fit(
        "TwoTower", split_of(clustered_events(users=10, items=60, per_user=40)), **settings | VARIANTS[request.param]
    )


def untrained(split, **settings):
    spec = find_model("TwoTower")
    config = Config(spec.model_class, spec.settings(settings), 0)
    return spec.model_class(config, TrainingSet(config, split, ("train",)))


def targets_with_their_histories(batch, steps):
    for item, slot in zip(batch["item_id"].tolist(), batch["slot"].tolist(), strict=True):
        stretch, step = divmod(slot, steps)
        row = batch["history"][stretch].tolist()
        yield int(batch["user_id"][stretch]), item, [i for i in row[: len(row) - (steps - 1) + step] if i]


def epoch_of(model, seed=0):
    batches = model.batches(np.random.default_rng(seed))
    return [target for batch in batches for target in targets_with_their_histories(batch, model.steps)]


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=45), min_size=1, max_size=4),
    st.sampled_from(["loo", "ratio", "next-basket", "time"]),
    st.sampled_from([0, 0.6]),
)
def test_each_row_is_a_target_once_and_sees_only_what_its_protocol_allows(days, protocol, dropout):
    days = [*days, list(range(13))]
    rows = [(f"u{user}", f"i{user}-{place}", day) for user, when in enumerate(days) for place, day in enumerate(when)]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), protocol)
    assume(len(split.parts["train"]) and len(split.parts["valid"]))
    model, train = untrained(split, history_dropout_prob=dropout), split.parts["train"]
    period = split.task.period
    found, day_of = epoch_of(model), dict(zip(train["item"], train["timestamp"], strict=True))
    assert sorted([user, item] for user, item, _ in found) == sorted(train[["user", "item"]].to_numpy().tolist())
    for user, item, history in found:
        user_items = set(train["item"][train["user"] == user])
        earlier = {other for other in user_items if day_of[other] < day_of[item]}
        assert len(history) == len(set(history)) and set(history) <= user_items - {item}
        if protocol != "ratio":
            assert [day_of[i] for i in [*history, item]] == sorted(day_of[i] for i in [*history, item])
        since_first_visit = day_of[item] - min(map(day_of.get, user_items))
        if protocol in ("next-basket", "time") and since_first_visit > (period or 0):
            assert set(history) <= earlier
        if protocol in ("loo", "next-basket") and not dropout:
            assert set(history) >= earlier


@pytest.mark.parametrize(("ties", "same"), [("seeded", False), ("file", True)])
def test_tied_events_come_in_a_new_order_each_epoch_unless_their_order_is_real(ties, same):
    model = untrained(split_of(clustered_events(users=5).assign(timestamp=1), ties=ties), history_dropout_prob=0)
    assert (sorted(epoch_of(model, 0)) == sorted(epoch_of(model, 1))) == same


def test_training_and_serving_read_a_history_alike(trained):
    model, compared = trained.model, 0
    for batch in model.batches(np.random.default_rng(0)):
        inputs = model.user_side.inputs(batch["user_id"], batch["history"], [], model.steps)
        in_training = model.user_side.head(inputs.flatten(0, 1)[batch["slot"]]).detach()
        targets = targets_with_their_histories(batch, model.steps)
        for vector, slot, (user, _, history) in zip(in_training, batch["slot"], targets, strict=True):
            # In training, attention reads no further back than its stretch.
            if model.settings.encoder == "pools" or len(history) <= slot % model.steps + 1:
                query = Query(np.array([user]), Histories.single(np.array(history, int)), {})
                assert torch.allclose(trained.model.user_vectors(query)[0], vector, atol=1e-5)
                compared += 1
    assert compared > 50


def test_neither_a_repeated_nor_a_seen_item_is_a_negative(trained):
    model = trained.model
    batch = next(model.batches(np.random.default_rng(0)))
    candidates, labels, log_chances = model._candidates(batch["item_id"])
    real = log_chances.isfinite()
    assert candidates[real].tolist() == sorted(set(batch["item_id"].tolist()))
    assert len(candidates[real]) < len(labels)
    assert torch.equal(candidates[labels], batch["item_id"])
    hidden = model._already_seen(batch["history"], batch["slot"], candidates)
    for row, (_, _, history) in zip(hidden, targets_with_their_histories(batch, model.steps), strict=True):
        assert set(candidates[row & real].tolist()) == set(history) & set(candidates.tolist())


def test_the_written_out_gradient_is_autograds():
    torch.manual_seed(0)
    queries, items = torch.randn(5, 3, requires_grad=True), torch.randn(7, 3, requires_grad=True)
    log_chances, labels, weights = torch.randn(7), torch.arange(5), torch.rand(5)
    hidden = torch.ones(5, 7, dtype=torch.bool).triu(3)
    logits = (queries @ items.T - log_chances).masked_fill(hidden, -torch.inf)
    expected = functional.cross_entropy(logits, labels, reduction="none") @ weights / weights.sum()
    ours = SampledSoftmax.apply(queries, items, log_chances, hidden, labels, weights)
    assert ours.item() == pytest.approx(expected.item())
    for our, their in zip(*(torch.autograd.grad(loss, [queries, items]) for loss in (ours, expected)), strict=True):
        assert torch.allclose(our, their, atol=1e-6)


def test_vectors_have_unit_length_and_order_matters(trained):
    query = trained.dataset.query(np.arange(1, 4))
    users = trained.model.user_vectors(query)
    for vectors in (users, trained.item_vectors[1:]):
        assert vectors.shape[1] == 64
        assert torch.allclose(vectors.norm(dim=1), torch.ones(1), atol=1e-5)
    swapped = query.history.items.copy()
    swapped[[-1, -2]] = swapped[[-2, -1]]
    assert not torch.allclose(
        trained.model.user_vectors(replace(query, history=replace(query.history, items=swapped))), users
    )


def test_movielens_features_get_their_widths(ml100k_loo):
    widths = {feature.name: feature_width(feature) for feature in ml100k_loo.users.features}
    assert widths == {"gender": 2, "age": 4, "occupation": 8}


def test_learns_what_comes_next():
    rows = [(f"u{user}", f"i{(user + step) % 60}", step) for user in range(120) for step in range(8)]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]))
    assert (
        record_of(split, epochs=6).test["mrr@10"] > 0.9 > record_of(split, epochs=6, use_history=False).test["mrr@10"]
    )


def test_attention_learns_what_comes_next_and_is_served_alike():
    rows = [(f"u{user}", f"i{(user + step) % 30}", step) for user in range(60) for step in range(8)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    given = VARIANTS["attention"] | {"attention_size": 32, "epochs": 8}
    saved = run("TwoTower", events, settings={f"TwoTower.{key}": value for key, value in given.items()}).runs[0]
    assert saved.record.test["mrr@10"] > 0.9
    assert recsys("export", "TwoTower", "--to", "bundle").code == 0
    assert Bundle("bundle").for_visitor(["i3", "i4", "i5"], {})["items"][0]["item_id"] == "i6"


def test_a_large_sparse_catalogue_gets_one_wide_table_unless_settings_rule_it_out():
    rows = [(f"u{n // 8}", f"i{n % 2501}", n) for n in range(8000)]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]).sample(frac=0.9, random_state=0))
    assert [
        table.weight.shape[1] for table in untrained(split).modules() if isinstance(table, layers.EmbeddingTable)
    ] == [256]
    assert untrained(split, use_history=False).settings.use_ids


def test_attention_needs_an_order():
    with pytest.raises(UserError, match="reads the order of events"):
        untrained(split_of(clustered_events(), "ratio"), encoder="attention")


def test_with_repeats_it_learns_what_a_user_buys_again():
    split = split_of(purchases(users=80, baskets=8), "next-basket")
    assert valid_ndcg("TwoTower", split, epochs=6) > 2 * valid_ndcg("Pop", split)


def test_under_the_time_protocol_recent_events_count_more():
    rng = np.random.default_rng(0)
    # Ten items sell for 50 days, and ten others from then on.
    rows = [
        (f"u{day}-{n}", f"i{10 * (day >= 50) + i}", day)
        for day in range(100)
        for n in range(2)
        for i in rng.permutation(10)[:5]
    ]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), "time")
    visitor = Query(np.array([0]), Histories.single(np.array([], int)), {})

    def recent_among_best(**settings):
        scores = fit("TwoTower", split, epochs=4, **settings).model.score(visitor)[0, 1:].detach().numpy()
        return sum(int(item[1:]) >= 10 for item in split.item_ids.text(np.argsort(-scores)[:10] + 1))

    assert recent_among_best(trend_weight=0) >= 8 and recent_among_best(half_life=0) >= 8
    assert recent_among_best(half_life=0, trend_weight=0) <= 2


def test_updating_only_the_rows_that_were_read_learns_as_well(monkeypatch):
    split = split_of(clustered_events(users=150))
    dense = valid_ndcg("TwoTower", split, epochs=3)
    monkeypatch.setattr(layers, "_LARGE_TABLE", 0)
    model = untrained(split)
    model.calculate_loss(next(model.batches(np.random.default_rng(0)))).backward()
    assert all(table.weight.grad.is_sparse for table in model.modules() if isinstance(table, layers.EmbeddingTable))
    assert valid_ndcg("TwoTower", split, epochs=3) == pytest.approx(dense, rel=0.1)


def test_an_item_is_the_mean_of_its_tags_and_none_is_padded():
    tags = {"i0": "|".join(f"t{n}" for n in range(2000)), "i1": "t1|t7", "i2": "t7", "i3": None}
    items = FeatureTable(FeatureColumns(multi_valued={"tags": "|"}), pd.Series(tags).to_frame("tags"))
    split = split_of(Data("test", clustered_events(), items=items))
    model = untrained(split)
    assert len(model.item_bags[0].codes) == 2003 and "codes" not in vars(split.items)
    numbers = torch.tensor(split.item_ids.numbers(pd.Series(list(tags))))
    table, values = model.item_side.features.tables[0].weight, split.items.features[0].values
    for mean, text in zip(model.item_side.features(numbers, model.item_bags)[0], tags.values(), strict=True):
        rows = table[[values.index(tag) + 1 for tag in text.split("|")]] if text else 0 * table
        assert torch.allclose(mean, rows.mean(dim=0), atol=1e-6)


def test_logq_undoes_the_bias_against_popular_items(ml100k_ratio):
    quick = {"epochs": 3, "use_history": False, "popularity_prior": 0}
    corrected, plain = (record_of(ml100k_ratio, logq=logq, **quick).valid["ndcg@10"] for logq in (True, False))
    assert corrected > 1.2 * max(plain, record_of(ml100k_ratio, "Pop").valid["ndcg@10"])


@pytest.mark.parametrize(("known_items", "features"), [(0, True), (4, False)])
def test_serves_new_users_from_features_or_a_few_items(known_items, features):
    split = split_of(described(clustered_events(users=300, items=60)), "cold-users", known_items=known_items)
    record = record_of(split, epochs=4, use_features=features, sampled_negatives=8)
    assert record.fallback_users == 0
    assert record.test["hit@10"] > 1.5 * record_of(split, "Pop").test["hit@10"]


def test_ranks_new_items_by_their_features():
    split = split_of(described(clustered_events(users=150, items=150)), "cold-items")
    record = record_of(split, epochs=4)
    assert record.capabilities.new_items
    assert record.test["ndcg@10"] > 1.4 * record_of(split, "Random").test["ndcg@10"]


def test_the_tower_for_known_items_also_places_new_ones():
    split = split_of(described(clustered_events(users=150, items=60)))
    trained = fit("TwoTower", split, epochs=4)
    assert trained.capabilities.new_items and trained.model.settings.use_item_ids
    unsold = FeatureTable(split.items.columns, pd.DataFrame({"kind": ["k0", "k1", "k2", "unheard of"]}))
    users = np.arange(1, split.user_ids.size)
    scores = (
        trained.model.user_vectors(trained.dataset.query(users)) @ trained.model.new_item_vectors(unsold).detach().T
    )
    clusters = [int(user[1:]) % 3 for user in split.user_ids.text(users)]
    assert np.mean(scores[:, :3].argmax(dim=1).numpy() == clusters) > 0.9


def test_an_item_outside_the_catalogue_gets_the_vector_of_its_untrained_twin(tiny_encoder):
    split = split_of(planted_data(), "cold-items")
    trained = fit("TwoTower", split, epochs=1, text_encoder=tiny_encoder, text_size=8)
    new = np.flatnonzero(trained.dataset.popularity == 0)[1:]
    twins = FeatureTable(split.items.columns, split.items.frame.iloc[new - 1])
    assert torch.allclose(trained.model.new_item_vectors(twins), trained.item_vectors[new], atol=1e-4)


def test_reads_text_for_new_items_and_reopens_without_the_encoder(monkeypatch):
    results = run("TwoTower", ROOT / "examples" / "shop", "cold-items", {"TwoTower.epochs": 1})
    monkeypatch.setattr("recsys_plugins.models.two_tower.model.text_vectors", None)
    trained, stage = reopen(results.runs[0]), results.experiment.split.stage("test")
    assert trained.model.item_side.text[1:].any(dim=1).all()
    saved = results.runs[0].lists("test").items
    assert np.array_equal(trained.lists(stage, stage.users, saved.shape[1]).items, saved)


@pytest.mark.parametrize("width", [1, 5, 64])
def test_the_bfloat16_lookup_gives_autograds_values_and_gradients(width):
    torch.manual_seed(0)
    table, numbers = layers.EmbeddingTable(7, width), torch.randint(6, (4, 30))
    with torch.autocast("cpu", torch.bfloat16):
        ours = table.unmasked(numbers, for_product=True)
    expected, upstream = table.weight[numbers].bfloat16(), torch.randn(4, width, 30).bfloat16().mT
    assert ours.dtype == torch.bfloat16 and torch.equal(ours, expected)
    assert torch.allclose(*(torch.autograd.grad(rows, table.weight, upstream)[0] for rows in (ours, expected)))
