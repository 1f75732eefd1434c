"""`register` and stock RecBole's own entry points. The contract suite runs every plugin there too."""

import numpy as np
import pytest
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model

from recsys_plugins import FittedPlugin, UserError, register
from tests.helpers import ROOT, clustered_events, python

pytestmark = pytest.mark.filterwarnings("ignore")
EVENTS = clustered_events()


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["recbole"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (folder := tmp_path / "dataset" / "shop").mkdir(parents=True)
    header = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    EVENTS.to_csv(folder / "shop.inter", sep="\t", index=False, header=header)
    rows = [f"i{n}\tThing {n}\t{'a b' if n else ''}\t{n or ''}\n" for n in range(48)]
    (folder / "shop.item").write_text("item_id:token\ttitle:token_seq\ttags:token_seq\tprice:float\n" + "".join(rows))


def prepared(model, **settings):
    register()
    config = Config(model, "shop", config_dict={"gpu_id": "", **settings})
    dataset = create_dataset(config)
    return config, dataset


def test_quick_start_runs_plugins_by_name_and_stock_models_as_ever():
    script = f"""
import recsys_plugins
recsys_plugins.register("{ROOT}/examples/plugins/pure_svd.py:PureSVD")
from recbole.quick_start import run_recbole
settings = dict(epochs=2, show_progress=False, metrics=["NDCG", "MRR", "ItemCoverage", "GiniIndex"])
for name, extra in [("TwoTower", {{}}), ("PureSVD", dict(embedding_size=3)), ("LightGCN", {{}})]:
    print(run_recbole(name, "shop", config_dict=settings | extra)["test_result"]["ndcg@10"])
"""
    outcome = python("-c", script)
    assert outcome.code == 0, outcome.stderr
    scores = list(map(float, outcome.stdout.split()))
    assert len(scores) == 3 and scores[1] > 0.3


def test_settings_are_the_users_or_else_the_plugins_own():
    config, dataset = prepared("TwoTower", embedding_size=8)
    config["weight_decay"] = 0.25
    model = get_model("TwoTower")(config, data_preparation(config, dataset)[0].dataset)
    assert (model.settings.embedding_size, model.settings.weight_decay) == (8, 0.25)
    assert model.settings.learner == config["learner"] == "adamw"


def test_features_are_the_loaded_columns_under_recboles_numbers():
    for load_col, numeric in [(None, ["price"]), ({"inter": "*", "item": ["item_id", "title"]}, [])]:
        config, dataset = prepared("TwoTower", **({"load_col": load_col} if load_col else {}))
        items = get_model("TwoTower")(config, data_preparation(config, dataset)[0].dataset).dataset.items
        assert items.titles[dataset.token2id("item_id", "i7")] == "Thing 7"
        assert items.columns.numeric == numeric


def test_a_plugin_sees_training_rows_only_whichever_dataset_it_is_given():
    class Counts(FittedPlugin):
        def fit(self):
            pass

    config, dataset = prepared(Counts)
    assert get_model("Counts") is Counts
    with pytest.raises(UserError, match="not split yet"):
        Counts(config, dataset)
    train = data_preparation(config, dataset)[0].dataset
    for given in (train, dataset):
        assert np.array_equal(Counts(config, given).dataset.inter_matrix().toarray(), train.inter_matrix().toarray())
    assert len(train) < len(dataset)


def test_ratings_and_times_keep_their_scale_when_recbole_rescales_them():
    config, dataset = prepared("Pop", normalize_all=True)
    train = data_preparation(config, dataset)[0].dataset
    histories = get_model("Pop")(config, train).dataset.histories
    assert train.inter_feat["rating"].max() == 1 and set(histories.ratings) == {1, 2, 3, 4, 5}
    assert set(histories.times.astype("datetime64[s]").astype(int)) < set(EVENTS["timestamp"])
