"""An export is compared with the bundle that it replaces, and that bundle is kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recsys_plugins as rp
from recsys_plugins.retrieval import export as exporting
from recsys_plugins.serving.watching import WatchedBundle
from tests.helpers import ROOT, purchases, recsys
from tests.retrieval.shop import visits

LOG = purchases(users=80).assign(user_id=lambda rows: rows["user_id"].str.replace("u", "00"))
EARLIER = LOG[LOG["timestamp"] < "2024-02-20"]
ITEMS = LOG["item_id"].unique()
SHUFFLED = dict(zip(ITEMS, np.random.default_rng(0).permutation(ITEMS), strict=True))

BAD_WEEKS = {
    "ends at 2024-02-09T00:00:00, which is earlier than 2024-02-19": LOG[LOG["timestamp"] < "2024-02-10"],
    "far fewer rows": LOG[LOG["timestamp"] >= "2024-02-20"],
    "far fewer users: 10 in place of 80": LOG[: 10 * 18],
    "far fewer items": LOG[LOG["item_id"].isin(ITEMS[:20])],
    "No user is shared": LOG.assign(user_id=LOG["user_id"].str[2:]),
    "No item is shared": LOG.assign(item_id=LOG["item_id"].str.upper()),
    "plain numbers as times": LOG.assign(timestamp=LOG["timestamp"].dt.day_of_year),
    "of the earlier events": LOG.assign(item_id=LOG["item_id"].map(SHUFFLED)),
    "were not there before": pd.concat([LOG, LOG.assign(item_id=LOG["item_id"].map(SHUFFLED))]),
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture(scope="module", params=[False, True], ids=["first events", "repeats"])
def saved(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("weekly")
    return rp.run("Pop", EARLIER, "time", {"protocol.repeats": request.param}, out=out).runs[0]


@pytest.mark.parametrize("has_bundle", [True, False])
def test_a_bad_week_is_refused_before_any_training_and_changes_nothing(saved, has_bundle, monkeypatch):
    if has_bundle:
        rp.export(saved, "bundle")
    before = contents(".")
    monkeypatch.setattr(exporting, "refit_run", None)
    for message, week in BAD_WEEKS.items():
        with pytest.raises(rp.UserError, match=f"(?s){message}.*--force"):
            rp.export(saved, "bundle", dataset=week)
    assert contents(".") == before


def test_a_growing_log_a_sliding_window_and_another_time_zone_pass(saved):
    shifted = LOG.assign(timestamp=LOG["timestamp"] + pd.Timedelta(hours=5))
    for week in (EARLIER, LOG, LOG[LOG["timestamp"] >= "2024-01-15"], shifted):
        assert rp.export(saved, "bundle", dataset=week).users == week["user_id"].nunique()


def test_force_exports_and_rollback_restores_for_a_running_server(saved):
    rp.export(saved, "bundle")
    server, good = WatchedBundle("bundle"), rp.Bundle("bundle").recommend_all()
    assert "no earlier bundle" in recsys("rollback", "bundle").stderr
    LOG[: 10 * 18].to_csv("cut.csv", index=False)
    command = ["export", "Pop", "--to", "bundle", "--dataset", "cut.csv", "--experiment", saved.experiment.path]
    assert recsys(*command).code == 1
    forced = recsys(*command, "--force")
    assert "far fewer users" in forced.stderr and "from 2024-01-01T00:00:00 to 2024-02-2" in forced.stdout
    for users in (80, 10, 80):
        server.refresh()
        assert recsys("rollback", "bundle", "--json").json["users"] == users
        server.refresh()
        assert server.bundle.manifest.users == users
    pd.testing.assert_frame_equal(server.bundle.recommend_all(), good)


def test_the_last_experiment_must_be_of_the_same_dataset_and_protocol():
    EARLIER.to_csv("week1.csv", index=False)
    LOG.to_csv("week2.csv", index=False)
    other = purchases(users=80, seed=1).assign(user_id=LOG["user_id"])
    other.assign(timestamp=other["timestamp"] + pd.Timedelta(days=100)).to_csv("other.csv", index=False)
    rp.export(rp.run("Pop", "week1.csv").runs[0], "bundle")
    for dataset, protocol, message in [("other.csv", "loo", "another dataset"), ("week2.csv", "time", "name is time")]:
        rp.run("Pop", dataset, protocol)
        for newer in ([], ["--dataset", "week2.csv"]):
            outcome = recsys("export", "Pop", "--to", "bundle", *newer)
            assert outcome.code == 1 and message in outcome.stderr
    assert rp.export(rp.run("CosineCF", "week2.csv").runs[0], "bundle").model == "CosineCF"


def test_a_fitted_model_is_checked_too_also_without_times():
    events = LOG.drop(columns="timestamp")
    rp.export(rp.fit("Pop", events[:1200]), "bundle")
    rp.export(rp.fit("Pop", events), "bundle")
    shuffled = rp.fit("Pop", events.assign(item_id=events["item_id"].map(SHUFFLED)))
    with pytest.raises(rp.UserError, match="pairs of user and item"):
        rp.export(shuffled, "bundle")
    rp.export(shuffled, "bundle", force=True)


def test_ids_that_never_return_are_not_expected_to():
    guests = LOG.assign(user_id=LOG["user_id"] + LOG["timestamp"].astype(str))
    january = guests["timestamp"] < "2024-02-01"
    rp.export(rp.fit("Pop", guests[january]), "bundle")
    assert rp.export(rp.fit("Pop", guests[~january]), "bundle").first_event.startswith("2024-02-01")


def test_times_that_only_number_the_rows_may_end_earlier():
    events, settings = LOG.drop(columns="timestamp"), {"protocol.ties": "file"}
    rp.export(rp.fit("Pop", events, settings=settings), "bundle")
    rp.export(rp.fit("Pop", events[100:], settings=settings), "bundle")


def test_test_until_limits_the_test_and_not_the_bundle():
    LOG.to_csv("log.csv", index=False)
    settings = {"protocol.test_until": "2024-02-10", "protocol.repeats": True}
    (saved,) = rp.run("Pop", "log.csv", "time", settings).runs
    assert saved.split.info.summary.interactions == (LOG["timestamp"] < "2024-02-10").sum()
    assert rp.export(rp.fit("Pop", LOG, protocol="time", settings=settings), "fitted").interactions == len(LOG)
    Path("log.csv").rename("moved.csv")
    assert rp.export(saved, "bundle").interactions == len(LOG)
    # Release 0.2.0 did not store the later rows.
    Path("moved.csv").rename("log.csv")
    shutil.rmtree(next(saved.experiment.path.glob("uncut-*")))
    assert rp.export(saved, "bundle").interactions == len(LOG)


@pytest.mark.parametrize("version", [1, 2])
def test_a_bundle_of_an_earlier_format_is_checked_kept_and_restored(version):
    shutil.unpack_archive(ROOT / f"tests/formats/version-{version}.zip")
    saved, before = rp.Experiment.latest().run("Pop"), contents("bundle")
    for other, message in [
        (rp.fit("Pop", LOG), "No user is shared"),
        (rp.fit("Pop", LOG, protocol="next-basket"), "repeats"),
    ]:
        with pytest.raises(rp.UserError, match=message):
            rp.export(other, "bundle")
    rp.export(saved, "bundle")
    assert rp.rollback("bundle").model == rp.Bundle("bundle").manifest.model == "TwoTower"
    assert before.items() <= contents("bundle").items()


def test_damage_never_costs_the_bundle_that_is_whole():
    for model in ("Pop", "Random"):
        rp.export(rp.fit(model, LOG), "bundle")
    Path("bundle/bundle.json").write_text("{")
    with pytest.raises(rp.UserError, match="far fewer"):
        rp.export(rp.fit("Pop", LOG[:100]), "bundle")
    rp.export(rp.fit("CosineCF", LOG), "bundle")
    assert rp.rollback("bundle").model == "Pop"
    shutil.rmtree(Path("bundle", json.loads(Path("bundle/previous.json").read_text())["folder"]))
    with pytest.raises(rp.UserError, match="nothing was changed"):
        rp.rollback("bundle")
    assert rp.Bundle("bundle").manifest.model == "Pop"


def test_a_kill_at_any_rename_leaves_a_whole_bundle(monkeypatch):
    first, second, third = (rp.fit(model, LOG) for model in ("Pop", "Random", "CosineCF"))
    rp.export(first, "bundle")
    rp.export(second, "bundle")
    rename, states = Path.replace, []

    def copy_and_rename(path, target):
        states.append(shutil.copytree("bundle", f"killed-{len(states)}"))
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        rp.export(third, "bundle")
        rp.rollback("bundle")
    assert [rp.Bundle(state).manifest.model for state in states] == ["Random"] * 3 + ["CosineCF", "Random"]
    for state in states:
        rp.export(first, state)
        assert len(list(Path(state).glob("data-*"))) == 2 and rp.rollback(state).model != "Pop"


@pytest.mark.parametrize("with_times", [True, False])
def test_a_bundle_without_its_sessions_still_recognises_its_log(with_times):
    log = visits() if with_times else visits().drop(columns="timestamp")
    for week in (log[:1200], log[:1600], log[400:]):
        rp.export(
            rp.fit("Pop", week.assign(user_id=week["user_id"] + f"-{week.index[-1]}"), protocol="next-click"), "bundle"
        )
    mistakes = {"far fewer users": log[-400:], "earlier events|same items": log.assign(item_id=59 - log["item_id"])}
    for message, week in (mistakes | {"is earlier than": log[:1600]} if with_times else mistakes).items():
        with pytest.raises(rp.UserError, match=message):
            rp.export(rp.fit("Pop", week, protocol="next-click"), "bundle")
