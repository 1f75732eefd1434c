"""The demo's pages in Streamlit's test runner, without a browser."""

import re
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import recsys_plugins as rp
from recsys_plugins import Experiment, Recommender
from recsys_plugins.hybrid.tuning import tune_hybrid
from recsys_plugins.report.demo import menus, navigation
from recsys_plugins.report.demo.view import saved_state
from recsys_plugins.report.item_names import ItemNames, shortened
from recsys_plugins.store.split_files import split_fingerprint
from tests.helpers import ROOT, clicks, clustered_events, purchases, split_of
from tests.report.odd_shop import succeed
from tests.workflows.made_up import add_run, experiment_in


def one_page(out, title):
    import streamlit as st

    from recsys_plugins.report.demo import navigation

    navigation._show_page(st.session_state.get("page", title), [], out, None)


def run_page(experiment, title, **address):
    app = AppTest.from_function(one_page, args=(experiment.path.parent, title), default_timeout=300)
    app.query_params.update({"experiment": experiment.path.name, **address})
    assert not app.run().exception
    return app


def text_of(app):
    assert not app.exception
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", " ".join(html.proto.body for html in app.get("html")))).split())


def listed(app):
    """The titles in the models' lists."""
    (lists,) = [html.proto.body for html in app.get("html") if "rs-lists" in html.proto.body]
    return [unescape(title) for title in re.findall(r'class="rs-title">(.*?)</span>', lists)]


def with_a_run(events, protocol, **settings):
    experiment = Experiment.create(split_of(events, protocol, **settings))
    add_run(experiment, "Imported", 1, 0)
    return experiment


@pytest.mark.parametrize("title", navigation.PAGES)
def test_pages_cope_without_titles_features_or_capable_models(title, tmp_path):
    experiment = experiment_in(tmp_path, users=30, protocol="ncf", negatives=12)
    add_run(experiment, "Imported", 1, 0)
    assert len(run_page(experiment, title).get("html")) > 1


def test_a_large_catalogue_is_searched_on_the_server(monkeypatch):
    monkeypatch.setattr(menus, "MENU_LENGTH", 3)
    succeed("run", "CosineCF", "--dataset", ROOT / "examples/shop")
    app = run_page(Experiment.latest(), "New user")
    app.text_input[0].input("KETTLE goose").run()
    assert app.multiselect[0].options == ["Gooseneck kettle · P04"]
    app.multiselect[0].select("Gooseneck kettle · P04").run()
    app.text_input[0].input("no such thing").run()
    assert app.multiselect[0].value == ["Gooseneck kettle · P04"] and not app.exception

    app = run_page(Experiment.latest(), "Similar items")
    assert "No item matches 'no such thing'" in text_of(app.text_input[0].input("no such thing").run())
    assert "No item matches" not in text_of(app.text_input[0].input("kéttle gooseneck").run())
    similar = Recommender(Experiment.latest().run("CosineCF")).similar("P04")
    assert listed(app) == [item["title"] for item in similar.items]


def test_a_search_ignores_accents_case_punctuation_and_the_order_of_words():
    titles = ["Electric chair", "Éclair au chocolat", "Aliens", "Alien 3", "Alien", "Smørrebrød", "Straße, Die", "7 up"]
    names = ItemNames({str(number): title for number, title in enumerate([*titles, "北京烤鸭"])})
    expected = {
        **dict.fromkeys(["eclair", "CHOCOLAT éclair", "e\u0301clair", "choc ecl"], "1"),
        **{"alien": "432", "smorrebrod": "5", "die strasse": "6", "3": "3", "烤鸭": "8", "eclairs": "", "?": ""},
    }
    assert {typed: "".join(names.ids[label] for label in names.search(typed)) for typed in expected} == expected


def test_items_with_equal_or_long_titles_can_be_told_apart():
    long = "Organic cotton T-shirt with a round neck and short sleeves, in navy blue, size "
    titles = {"i0": "Mug", "i1": "mug ", "i2": long + "S", "i3": long + "M", "i4": ""}
    names = ItemNames(titles)
    assert list(map(names.name, titles)) == ["Mug · i0", "mug  · i1", long + "S", long + "M", "Item i4"]
    assert names.label("i2").endswith("size S · i2") and len(names.label("i2")) < len(long)
    assert shortened(long + "S", 50).endswith("size S") and len(shortened(long + "S", 50)) == 50

    pd.DataFrame({"item_id": [f"i{item}" for item in range(48)], "title": "Mug"}).to_csv("items.csv", index=False)
    (run,) = rp.run("CosineCF", clustered_events(), settings={"dataset.items": "items.csv"}).runs
    for title in ("Known user", "New user", "Similar items"):
        app = run_page(run.experiment, title)
        assert len(set(listed(app))) == 10 and not re.search(r"Mug(?! · i\d)", text_of(app))
    assert "Because of Mug · i" in text_of(run_page(run.experiment, "Known user"))


def test_any_user_of_many_can_be_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(menus, "MENU_LENGTH", 3)
    experiment = experiment_in(tmp_path, users=30)
    add_run(experiment, "Imported", 1, 0)
    in_menu = [option.strip() for option in run_page(experiment, "Known user").selectbox("user menu").options]
    outsider = next(f"u{n}" for n in range(30) if f"u{n}" not in in_menu)
    assert run_page(experiment, "Known user", user=outsider).selectbox("user menu").value == outsider
    assert "'nobody' is not in this data" in text_of(run_page(experiment, "Known user", user="nobody"))


def test_the_user_that_the_demo_chooses_has_a_list_in_every_experiment_and_on_every_page():
    experiments = [with_a_run(clustered_events(), protocol) for protocol in ("loo", "time", "cold-users")]
    add_run(experiments[-1], "Other", 1, 1)
    app = run_page(experiments[0], "Known user")
    first = app.selectbox("user menu").value
    for experiment in experiments[1:]:
        assert len(listed(app.selectbox("experiment menu").select(experiment.path.name).run())) >= 10
    app.session_state["page"] = "Hybrid"
    assert len(listed(app.run())) == 10
    assert "does not test this user" in text_of(run_page(experiments[-1], "Known user", user=first))


def orders():
    """Four baskets of four lines for each customer. The lines of a basket are seconds apart."""
    rows = [
        (f"u{user}", f"i{(user + day + 3 * line) % 20}", pd.Timestamp(2024, 1, 1 + day, 9, 0, 5 * line), f"o{day}")
        for user in range(6)
        for day in range(4)
        for line in range(4)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "basket"]).astype({"basket": "category"})


def test_baskets_follow_the_basket_column():
    page = text_of(run_page(with_a_run(orders(), "next-basket"), "Known user"))
    assert "History (12 events in 3 baskets)" in page and "Held out for test (4 events in 1 basket)" in page
    assert re.findall(r"2024-01-0(\d) 09:00:00", page) == ["3", "2", "1", "4"]

    # Two orders a day, with dates as times.
    dated = orders().assign(timestamp=lambda rows: rows["timestamp"].dt.floor("2D"))
    cuts = {"repeats": True, "valid_from": "2024-01-01", "test_from": "2024-01-03"}
    page = text_of(run_page(with_a_run(dated, "time", **cuts), "Known user"))
    assert "History (12 events in 3 baskets)" in page and "Held out for test (4 events in 1 basket)" in page


def test_baskets_are_stored_only_where_times_do_not_tell_them():
    split = split_of(orders(), "next-basket")
    assert split_fingerprint(split) == split_fingerprint(split_of(orders()[::-1], "next-basket"))
    assert split_fingerprint(split) == split_fingerprint(Experiment(Experiment.create(split).path).split)
    experiment = with_a_run(orders().assign(timestamp=lambda rows: rows["timestamp"].dt.floor("min")), "next-basket")
    assert not (experiment.path / "split/baskets.parquet").exists()
    assert "(4 events in 1 basket)" in text_of(run_page(experiment, "Known user"))


def test_a_new_tuning_moves_every_slider(tmp_path):
    experiment = experiment_in(tmp_path, users=60)
    for seed, (name, skill) in enumerate({"Good": 2, "Fair": 1, "Blind": 0}.items()):
        add_run(experiment, name, skill, seed)
    app = run_page(experiment, "Hybrid")
    for members in (["Good", "Fair"], ["Good", "Blind"]):
        for slider in app.slider:
            slider.set_value(7)
        app.run()
        shares = tune_hybrid(experiment, members, keep_mix=True).choice.mixer.shares
        assert {slider.label: slider.value for slider in app.run().slider if slider.value} == {
            model: share for model, share in shares.items() if share
        }


@pytest.mark.parametrize("name", ["2024-best", "best"])
def test_a_renamed_run_folder_gives_no_traceback(name):
    experiment = with_a_run(clustered_events(users=30), "loo")
    run = add_run(experiment, "Renamed", 1, 1)
    app = run_page(experiment, "Known user")
    run.path.rename(run.path.with_name(name))
    assert "Imported" in text_of(app.run())
    # This name sorts last, so the run is taken for the newest.
    shutil.copytree(run.path.with_name(name), run.path.with_name(f"9-{name}"))
    assert "Renamed" in text_of(app.run())


def test_a_session_shows_its_clicks_so_far():
    events = clicks(sessions=60)
    app = run_page(with_a_run(events, "next-click"), "Known user", user="s59#3")
    first, second, third = events.query("user_id == 's59'")["item_id"][:3]
    assert f"Session so far (2 clicks) Item {second}; Item {first} Next click (1 click) Item {third} " in text_of(app)


def test_target_events_are_named_and_can_be_entered():
    events = clustered_events().drop(columns="rating")
    events["event"] = np.where(np.arange(len(events)) % 3, "view", "purchase")
    (run,) = rp.run("CosineCF", events, settings={"protocol.target_events": "purchase"}).runs
    page = text_of(run_page(run.experiment, "Known user"))
    assert "Only a held-out purchase counts as a hit" in page and re.search(r"Item i\d+ view", page)
    app = run_page(run.experiment, "New user")
    app.multiselect[0].set_value(["i3", "i6", "i7"]).run()
    lists = []
    for kind in ("purchase", "view"):
        app.selectbox[1].select(kind).run()
        history = [{"item_id": "i3", "event": kind}, *({"item_id": i, "event": "purchase"} for i in ("i6", "i7"))]
        lists.append([f"Item {item['item_id']}" for item in Recommender(run).recommend(history=history).items])
        assert listed(app) == lists[-1]
    assert lists[0] != lists[1]


def test_revenue_is_shown_for_a_user_a_mix_and_the_comparison():
    events = purchases().assign(price=lambda rows: rows["item_id"].str[1:].astype(float) + 1)
    experiment = with_a_run(events, "next-basket")
    other = add_run(experiment, "Other", 2, 1)
    last = events.query("user_id == 'u3'").pipe(lambda rows: rows[rows["timestamp"] == rows["timestamp"].max()])
    top = pd.read_parquet(other.path / "test_topk.parquet").query("user_id == 'u3' and rank <= 10")["item_id"]
    worth = last["price"][last["item_id"].isin(top)].sum()
    page = text_of(run_page(experiment, "Known user", user="u3"))
    assert worth and f"worth {worth:.2f} of the {last['price'].sum():.2f} held out" in page
    assert f"{other.record.valid['revenue@10']:.4f}" in text_of(run_page(experiment, "Hybrid"))
    page = text_of(run_page(experiment, "Results").toggle[0].set_value(True).run())
    assert str(rp.compare(experiment, metric="revenue").verdict) in page
    assert f"{other.record.test['revenue@10']:.4f}" in page


def test_a_backtest_is_shown_and_its_periods_are_told_apart():
    result = rp.backtest(["Pop"], purchases(), periods=2)
    experiment = Experiment.latest()
    app = run_page(experiment, "Results")
    assert "in each period" in text_of(app) and str(result.verdict) in text_of(app)
    labels = app.selectbox("experiment menu").options
    assert all(any(f"tests from {period.start}" in label for label in labels) for period in result.periods)
    state = saved_state(experiment.path)
    shutil.rmtree(Path("saved/backtests"))
    assert saved_state(experiment.path) != state
