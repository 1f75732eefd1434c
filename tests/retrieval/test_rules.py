"""`where`, `max_per` and unavailable items, against a plain walk down the full list."""

from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_plugins import Bundle, Recommender, UserError, export
from recsys_plugins.retrieval.id_files import read_ids
from tests.helpers import recsys
from tests.retrieval.shop import HYBRID, ODD_ID, ids

VALUES = {"brand": ["Acme", "Birch", "Cove"], "colours": ["red", "green", "blue"]}
WHERE = st.fixed_dictionaries({}, optional={name: st.lists(st.sampled_from(known)) for name, known in VALUES.items()})
MAX_PER = st.fixed_dictionaries({}, optional=dict.fromkeys(VALUES, st.integers(1, 4)))


@pytest.fixture(scope="module")
def bundles(shop, bundle_of, tmp_path_factory):
    """Each bundle with the one that gives its exact order."""
    folder = tmp_path_factory.mktemp("rules") / "ivf"
    export(shop.run("ALS"), folder, refit=False, index="ivf")
    exact = [(Bundle(bundle_of(model)), Bundle(bundle_of(model))) for model in ("CosineCF", "Pop", "NeuMF")]
    return [(Bundle(folder), Bundle(bundle_of("ALS"))), *exact]


def values_of(shop, item, name):
    cell = shop.split.items.frame.at[item, name]
    return [] if pd.isna(cell) else cell.split("|")


def walk(shop, ranked, k, where, max_per, unavailable=()):
    kept, counts = [], Counter()
    for item in ranked:
        capped = [(name, value) for name in max_per for value in values_of(shop, item, name)]
        wanted = all(set(values_of(shop, item, name)) & set(values) for name, values in where.items())
        if wanted and item not in unavailable and all(counts[value] < max_per[value[0]] for value in capped):
            kept.append(item)
            counts.update(capped)
    return kept[:k]


@given(st.integers(0, 92), st.integers(1, 30), WHERE, MAX_PER, st.sets(st.integers(0, 119).map("i{}".format)))
def test_a_list_is_the_best_that_the_rules_allow(shop, bundles, user, k, where, max_per, unavailable):
    for bundle, exact in bundles[not (where or max_per) :]:
        bundle.set_unavailable(unavailable)
        listed = ids(bundle.for_user(f"u{user}", k, where=where, max_per=max_per))
        assert listed == walk(shop, ids(exact.for_user(f"u{user}", 1000)), k, where, max_per, unavailable)


@given(WHERE, MAX_PER)
def test_similar_items_keep_to_the_rules(shop, bundles, where, max_per):
    for bundle, exact in bundles[not (where or max_per) : 2]:
        bundle.set_unavailable(["i4"])
        listed = ids(bundle.similar("i1", 6, where=where, max_per=max_per))
        assert listed == walk(shop, ids(exact.similar("i1", 1000)), 6, where, max_per, ["i4"])


def test_a_keyword_that_is_not_a_rule_is_refused(bundle_of):
    bundle = Bundle(bundle_of("ALS"))
    with pytest.raises(TypeError, match="'exlude'"):
        bundle.recommend("u1", exlude=["i1"])
    with pytest.raises(TypeError, match="'wher'"):
        bundle.recommend_all(wher={})
    with pytest.raises(TypeError, match="'only'"):
        bundle.similar("i1", only="new")


def test_a_hybrid_keeps_to_the_caps_and_fills_its_list(shop, bundle_of):
    listed = ids(Bundle(bundle_of(HYBRID)).for_user("u1", 7, max_per={"brand": 2}))
    brands = Counter(value for item in listed for value in values_of(shop, item, "brand"))
    assert len(set(listed)) == 7 and max(brands.values()) == 2


def test_the_command_line_takes_the_same_rules(shop, bundle_of):
    bundle = Bundle(bundle_of("ALS"))
    first, second = ids(bundle.for_user("u1", 2, where={"brand": ["Acme", "Cove"]}))
    Path("gone.txt").write_text(f"{first}\n")
    options = ["--where", "Brand=acme,Cove,Nope", "--max-per", "colours=2", "--exclude", second, "--unavailable"]
    expected = bundle.for_user("u1", exclude=[first, second], where={"brand": ["Acme", "Cove"]}, max_per={"colours": 2})
    for source in (["ALS", "--experiment", shop.path], [bundle_of("ALS")]):
        answer = recsys("recommend", *source, "--user", "u1", *options, "gone.txt", "--json").json
        assert ids(answer) == ids(expected) and answer["unknown_features"] == {"brand": ["Nope"]}


@pytest.mark.parametrize("model", ["ALS", "CosineCF", "ItemKNN"])
def test_new_events_are_added_to_a_users_stored_history(shop, bundle_of, model):
    bundle, rows = Bundle(bundle_of(model)), shop.split.rows("train", "valid", "test")
    past = rows[rows["user"] == shop.split.user_ids.number("u1")]
    stored = list(zip(shop.split.item_ids.text(past["item"]), past["rating"], strict=True))
    assert ids(bundle.for_visitor(stored)) == ids(bundle.for_user("u1"))
    new = [(item, 5) for item in ids(bundle.for_user("u2", 4))]
    fresh = bundle.for_user("u1", history=new)
    assert fresh["source"] == "model" and ids(fresh) == ids(bundle.for_visitor(stored + new))
    assert ids(fresh) != ids(bundle.for_user("u1", exclude=[item for item, _ in new]))


def test_a_tower_knows_the_user_whose_events_it_is_given(shop, bundle_of):
    served = Bundle(bundle_of("TwoTower")).recommend("u1", history=["i3", "i9"])
    live = Recommender(shop.run("TwoTower")).recommend("u1", history=["i3", "i9"])
    assert served.to_frame()["score"].tolist() == pytest.approx(live.to_frame()["score"].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        f"i1\n{ODD_ID}\n",
        f'\ufeff i1 \r\n\r\n"{ODD_ID}"\r\n',
        f"Item ID\ni1\n{ODD_ID}",
        f"Sold out\n\nstock;product_id\n0;i1\n;\n0;{ODD_ID}\n",
    ],
)
def test_a_file_of_ids_is_read_as_people_save_it(shop, text):
    Path("ids.csv").write_bytes(text.encode())
    assert read_ids(Path("ids.csv"), "item", shop.split.item_ids) == ["i1", ODD_ID]


@pytest.mark.parametrize(("content", "message"), [(b"i1,0\ni2,0\n", "column 'item_id'"), (b"\xff\xfei\x00", "UTF-8")])
def test_a_file_of_ids_that_would_be_misread_is_refused(shop, content, message):
    Path("ids.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_ids(Path("ids.csv"), "item", shop.split.item_ids)
