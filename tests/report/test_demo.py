"""`recsys demo` in a process of its own, on loopback, clicked through in Chromium."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
import pandas as pd
import pytest
from playwright.sync_api import expect

from recsys_plugins import Experiment, Recommender
from tests.helpers import ROOT, clustered_events, recsys
from tests.report.looking import shadowed_sides, swipe_up
from tests.report.odd_shop import CATEGORIES, REGION, TITLES, succeed


@dataclass
class Demo:
    url: str
    out: Path
    home: Path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Starts with an empty --out, and an empty folder as home and working directory."""
    home, out = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("out")
    command = [sys.executable, "-m", "recsys_plugins", "demo", "--out", out, "--host", "127.0.0.1", "--port", "0"]
    environment = os.environ | {"HOME": str(home), "PYTHONPATH": str(ROOT)}
    log = tmp_path_factory.mktemp("log") / "demo.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=home, env=environment, stderr=file) as process:
        try:
            yield Demo(wait_until_up(process, log), out, home)
        finally:
            process.terminate()
    assert "Traceback" not in log.read_text()


@pytest.fixture
def demo(server):
    yield server
    for folder in server.out.iterdir():
        shutil.rmtree(folder)


def wait_until_up(process, log):
    while process.poll() is None:
        if url := re.search(r"http://127\.0\.0\.1:\d+(?=\. )", log.read_text()):
            with suppress(httpx.TransportError):
                httpx.get(f"{url[0]}/_stcore/health", trust_env=False).raise_for_status()
                return url[0]
        time.sleep(0.2)
    pytest.fail(log.read_text())


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def go_to(page, title):
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.get_by_role("heading", name=title, level=2)).to_be_visible()
    wait_until_drawn(page)


def wait_until_drawn(page):
    """While a page is redrawn, it can hold old elements beside their successors."""
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def type_and_enter(page, menu, typed):
    """Clear a menu and type into it key by key."""
    wait_until_drawn(page)
    box = page.get_by_role("combobox", name=menu)
    box.click()
    box.clear()
    box.press_sequentially(typed)
    expect(box).to_have_value(typed)
    box.press("Enter")
    box.blur()


def choose(page, menu, typed, option=None):
    wait_until_drawn(page)
    box = page.get_by_role("combobox", name=menu)
    box.click()
    box.fill(typed)
    page.get_by_role("option", name=option or typed, exact=True).click()
    box.blur()


def column(page, model):
    return page.locator(".rs-list").filter(has=page.get_by_role("heading", name=model, exact=True))


def expect_list(page, answer):
    expect(column(page, answer.model).locator(".rs-title")).to_have_text([item["title"] for item in answer.items])


def titles(rows):
    return [TITLES[item] for item in rows["item_id"]]


def test_every_page(demo, shop, page):
    page.goto(demo.url)
    expect(page.locator(".rs-commands code")).to_have_text(f"recsys run ItemKNN BPR TwoTower --out {demo.out}")
    shutil.copytree(shop.path.parent, demo.out, dirs_exist_ok=True)
    before = files_in(demo.out)
    user = known_user(page, shop)
    for visit in (new_user, similar_items, results_and_map):
        visit(page, shop)
    for visit in (hybrid, uncertainty):
        visit(page, shop, user)
    choices_outlast_pages_and_reloads(page, shop, user)
    assert files_in(demo.out) == before and not files_in(demo.home)


def known_user(page, shop):
    lists = pd.read_parquet(shop.run("ALS").path / "test_topk.parquet").query("rank <= 10")
    hit = lists.merge(pd.read_parquet(shop.path / "split/test.parquet"), on=["user_id", "item_id"]).iloc[-1]
    choose(page, "User", user := hit["user_id"])
    for model in shop.current():
        expect(column(page, model).locator("li").nth(2)).to_be_in_viewport(ratio=0.9)
    for model, run in shop.current().items():
        saved = pd.read_parquet(run.path / "test_topk.parquet").query("rank <= 10 and user_id == @user")
        expect(column(page, model).locator(".rs-title")).to_have_text(titles(saved))
    expect(column(page, "ALS").locator(".rs-hit .rs-title")).to_have_text([TITLES[hit["item_id"]]])
    past = pd.concat(pd.read_parquet(shop.path / f"split/{part}.parquet") for part in ("train", "valid"))
    history = titles(past.query("user_id == @user").sort_values("timestamp", ascending=False))
    expect(page.locator(".rs-person .rs-list").first.locator(".rs-title")).to_have_text(history)
    wait_until_drawn(page)
    reasons = column(page, "ALS").locator("small").all_inner_texts()
    assert any(title in reasons[0] for title in history)
    assert not any(TITLES[hit["item_id"]] in re.split(r"Because of |; |\.$", reason) for reason in reasons)
    expect(column(page, "MixedHybrid(1:2)").locator("small").first).to_contain_text("ItemKNN: ")
    return user


def new_user(page, shop):
    go_to(page, "New user")
    expect(column(page, "ALS")).to_contain_text("From popularity alone")
    expect(page.get_by_test_id("stWidgetLabel").filter(has_text="region")).to_have_text(REGION)
    choose(page, "region", CATEGORIES[1])
    expect_list(page, Recommender(shop.run("TwoTower")).recommend(features={REGION: CATEGORIES[1]}))
    choose(page, "Items that you liked", "no. 44", f"{TITLES['i44']} · i44")
    expect_list(page, Recommender(shop.run("ALS")).recommend(history=["i44"]))


def similar_items(page, shop):
    go_to(page, "Similar items")
    choose(page, "Item", "no. 45", f"{TITLES['i45']} · i45")
    expect_list(page, Recommender(shop.run("ALS")).similar("i45"))
    expect(column(page, "Random")).to_have_count(0)


def results_and_map(page, shop):
    go_to(page, "Results")
    expect(page.locator(".rs-table-accuracy")).to_contain_text(f"{shop.run('ALS').record.test['ndcg@10']:.4f}")
    expect(page.locator(".js-plotly-plot")).to_have_count(3)
    go_to(page, "Item map")
    expect(page.locator(".rs-caption")).to_contain_text("'category' was")
    expect(page.locator(".legendtext")).to_have_count(3)
    assert set(page.locator(".legendtext").all_text_contents()) == set(CATEGORIES)


def hybrid(page, shop, user):
    go_to(page, "Hybrid")
    # Given a list, `expect` waits for the right elements. Given one text, it fails at once if it finds two.
    mine = page.locator(".rs-table-mix tr", has_text="Your shares")
    expect(mine).to_contain_text([f"{shop.run('MixedHybrid').record.valid['ndcg@10']:.4f}"])
    page.get_by_role("slider", name="Random").press("End")
    expect(page.get_by_text("the last shares go unused")).to_have_count(1)
    for model in ("ItemKNN", "ALS", "BayesianPMF"):
        page.get_by_role("slider", name=model).press("Home")
    expect(page.locator(".rs-commands code")).to_contain_text(["--shares Random=10 "])
    expect(mine).to_contain_text([f"{shop.run('Random').record.valid['ndcg@10']:.4f}"])
    saved = pd.read_parquet(shop.run("Random").path / "valid_topk.parquet").query("rank <= 10 and user_id == @user")
    expect(page.locator(".rs-title")).to_have_text(titles(saved))


def uncertainty(page, shop, user):
    go_to(page, "Uncertainty")
    for key, factor in {"Home": 0, "End": 5}.items():
        page.get_by_role("slider", name="Exploration factor").press(key)
        items = Recommender(shop.run("BayesianPMF")).recommend(user, explore=factor).items
        expect(page.locator(".rs-table-explored td:first-child")).to_have_text([item["title"] for item in items])
        expect(page.locator(".rs-table-explored td:last-child")).to_have_text([f"{i['score']:.2f}" for i in items])
    expect(page.locator(".ytick").first).to_contain_text(items[0]["title"][:20])


def choices_outlast_pages_and_reloads(page, shop, user):
    go_to(page, "New user")
    expect_list(page, Recommender(shop.run("ALS")).recommend(history=["i44"]))
    go_to(page, "Hybrid")
    expect(page.locator(".rs-commands code")).to_contain_text(["--shares Random=10 "])
    menu = page.get_by_role("combobox", name="Experiment")
    menu.click()
    page.get_by_role("option", name=re.compile(r"odd shop · cold-users · 60 users, 48 items · 20\d\d-")).click()
    expect(page).to_have_url(re.compile("/hybrid.*experiment=[^&]*cold-users"))
    go_to(page, "Known user")
    expect(page).to_have_url(re.compile(f"(?=.*experiment=[^&]*cold-users).*user={quote(user)}"))
    page.goto(page.url.replace("/?", "/known-user?"))
    expect(page.locator(".rs-note").first).to_contain_text("protocol cold-users")
    expect(page.get_by_role("combobox", name="User")).to_have_value(re.compile(rf"^{re.escape(user)}\s?$"))
    expect(page.get_by_text("Page not found")).to_have_count(0)


def test_the_open_page_follows_what_is_saved_and_deleted(demo, page):
    names = ["Aliens", "Alien 3", "Alien", "Titanic", "Éclair au chocolat", "Electric chair"]
    names += [f"Tale {n} of the Italian Atlantic, told at such length that only its end is {n}" for n in range(42)]
    ids = {f"i{n}": f"i{n}" if name != "Alien" else "a-long-id" for n, name in enumerate(names)}
    events = clustered_events().replace({"item_id": ids})
    events.to_csv("events.csv", index=False)
    pd.DataFrame({"item_id": ids.values(), "title": names}).to_csv("items.csv", index=False)
    data = ["--dataset", "events.csv", "--set", "dataset.items=items.csv", "--out", demo.out]
    succeed("run", "Pop", "CosineCF", *data)
    experiment = Experiment.latest(demo.out)
    page.goto(f"{demo.url}/new-user")
    items_are_found_as_typed(page, Recommender(experiment.run("CosineCF")))
    users_are_typed_and_back_takes_one_press(page)
    a_reason_opens_by_keyboard(page)

    expect(page.locator(".rs-lists h3")).to_have_count(2)
    succeed("run", "Random", "--seeds", 3, *data)
    expect(column(page, "Random")).to_have_count(1)
    go_to(page, "Results")
    expect(page.locator(".rs-table-seeds td").nth(1)).to_have_text("3")
    shutil.rmtree(experiment.run("Random").seed_runs()[-1].path)
    expect(page.locator(".rs-table-seeds td").nth(1)).to_have_text("2")
    go_to(page, "Hybrid")
    expect(page.locator(".rs-table-mix td:first-child")).to_have_text(["Your shares", "Best single model: CosineCF"])
    succeed("tune-hybrid", "--out", demo.out)
    expect(page.locator(".rs-table-mix")).to_contain_text(["Tuned"])
    shutil.rmtree(experiment.run("Pop").path)
    go_to(page, "Known user")
    expect(page.locator(".rs-lists h3")).to_have_text(["CosineCF", "Random"])


def items_are_found_as_typed(page, model):
    history = []
    for typed, item in {"Titanic": "i3", "Alien": "a-long-id", "chocolat eclair": "i4", "is 7 tale": "i13"}.items():
        type_and_enter(page, "Items that you liked", typed)
        history.append(item)
        expect_list(page, model.recommend(history=history))
    title = page.locator("[data-tag] span").last
    expect(title).to_contain_text("its end is 7 · i13")
    assert title.evaluate("title => title.scrollWidth <= title.clientWidth")
    go_to(page, "Similar items")
    expect(page.locator(".rs-lists h3")).to_have_text(["CosineCF"])
    type_and_enter(page, "Item", "eclaix")
    expect(page.get_by_text("No item matches 'eclaix'")).to_have_count(1)
    type_and_enter(page, "Item", "eclair")
    expect(page.locator(".rs-text")).to_have_text(["Similar to Éclair au chocolat"])
    expect_list(page, model.similar("i4"))


def users_are_typed_and_back_takes_one_press(page):
    def expect_page(title, user=None):
        expect(page.get_by_role("heading", level=2)).to_have_text([title])
        if user:
            expect(page).to_have_url(re.compile(f"user={user}$"))
            expect(page.get_by_role("combobox", name="User")).to_have_value(re.compile(rf"^{user}\s?$"))
        wait_until_drawn(page)

    go_to(page, "Known user")
    for user in ("u1", "u19"):
        type_and_enter(page, "User", user)
        expect_page("Known user", user)
    go_to(page, "Hybrid")
    expect_page("Hybrid", "u19")
    for earlier in [("Known user", "u19"), ("Known user", "u1"), ("Known user",), ("Similar items",)]:
        page.go_back()
        expect_page(*earlier)
    go_to(page, "Known user")


def a_reason_opens_by_keyboard(page):
    first, second = (column(page, "CosineCF").locator("li").nth(place) for place in (0, 1))
    expect(second.locator("small")).to_have_css("-webkit-line-clamp", "2")
    first.focus()
    page.keyboard.press("Tab")
    expect(second.locator("small")).to_have_css("-webkit-line-clamp", "none")


def test_baskets_and_repeats_on_a_phone(demo, baskets, phone):
    shutil.copytree(baskets.path.parent, demo.out, dirs_exist_ok=True)
    phone.goto(f"{demo.url}/known-user?user=u7")
    past = pd.concat(pd.read_parquet(baskets.path / f"split/{part}.parquet") for part in ("train", "valid"))
    past = past.query("user_id == 'u7'")
    saved = pd.read_parquet(baskets.run("Pop").path / "test_topk.parquet").query("rank <= 10 and user_id == 'u7'")
    repeats = [f"Item {item}" for item in saved["item_id"] if item in set(past["item_id"])]
    assert 0 < len(repeats) < 10
    expect(column(phone, "Pop").locator("li:has(.rs-repeat) .rs-title")).to_have_text(repeats)
    assert shadowed_sides(phone.locator(".rs-lists")) == {"right"}
    history = phone.locator(".rs-person .rs-list").first
    days = sorted(set(pd.to_datetime(past["timestamp"], unit="s").dt.strftime("%Y-%m-%d")), reverse=True)
    expect(history.locator(".rs-basket")).to_have_text(days)
    expect(history.locator("li").last).to_be_hidden()
    history.get_by_text(f"{len(past) - 12} more").click()
    expect(history.locator("li").last).to_be_visible()
    phone.goto(f"{demo.url}/hybrid")
    expect(phone.locator(".rs-table-mix")).to_contain_text("Tuned boosted, cross-fitted")
    expect(phone.locator(".rs-caption", has_text="features that matter")).to_be_visible()
    phone.goto(f"{demo.url}/results")
    expect(phone.locator(".rs-table-study")).to_contain_text("BuyAgain")
    expect(phone.locator(".rs-caption", has_text="Repeat and new items")).to_be_visible()
    assert swipe_up(phone, phone.locator(".js-plotly-plot").first) > 50


def test_mistakes(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in recsys("demo", "--port", taken.getsockname()[1]).stderr
    assert "--host is empty" in recsys("demo", "--host", "").stderr
    assert "not an experiment" in recsys("demo", "--experiment", ".").stderr
    monkeypatch.setitem(sys.modules, "streamlit", None)
    assert "pip install -e '.[demo]'" in recsys("demo").stderr
