import inspect

import numpy as np
import pytest

from recsys_plugins.data.split import Split
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.registry import plugin_names
from recsys_plugins.pipeline.scorers.base import Contributions
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.testing import ModelContract
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples" / "plugins"
QUICK = {"TwoTower": {"epochs": 4, "train_batch_size": 256}, "BayesianPMF": {"epochs": 20, "draws": 8}}
# The planted data has neither trends nor repeats.
AT_CHANCE = {"Random", "Trending", "BuyAgain"}


class Registered(ModelContract):
    @pytest.fixture(autouse=True)
    def local_encoder(self, request):
        if self.model == "ContentBased":
            type(self).settings = {"text_encoder": request.getfixturevalue("tiny_encoder")}


for name in plugin_names():
    attributes = {"model": name, "settings": QUICK.get(name, {}), "learns": name not in AT_CHANCE}
    globals()[f"Test{name}"] = type(f"Test{name}", (Registered,), attributes)


class TestUserCosineCF(ModelContract):
    model = "CosineCF"
    settings = {"knn_method": "user", "k": 20}


class TestItemKNN(ModelContract):
    model = "ItemKNN"


class TestEASE(ModelContract):
    model = "EASE"


class TestSASRec(ModelContract):
    model = "SASRec"
    settings = {"epochs": 4, "learning_rate": 0.02, "hidden_size": 16, "inner_size": 16, "n_layers": 1}
    settings |= {"train_batch_size": 256, "MAX_ITEM_LIST_LENGTH": 5, "hidden_dropout_prob": 0.1}


class TestPureSVD(ModelContract):
    model = f"{EXAMPLES}/pure_svd.py:PureSVD"
    settings = {"embedding_size": 4}


class TestNextItem(ModelContract):
    model = f"{EXAMPLES}/next_item.py:NextItem"


class TestHistoryEncoder(ModelContract):
    model = f"{EXAMPLES}/history_encoder.py:HistoryEncoder"
    settings = {"epochs": 8, "train_batch_size": 256, "embedding_size": 8, "eval_step": 4}


class TestPlainMF(ModelContract):
    model = f"{EXAMPLES}/plain_mf.py:PlainMF"
    settings = {"epochs": 12, "learning_rate": 0.03, "eval_step": 4}


class Sound(FittedPlugin):
    def fit(self):
        pass

    def score(self, query):
        return np.tile(self.dataset.popularity, (len(query), 1))


class Unseeded(Sound):
    def score(self, query):
        return np.random.default_rng().random((len(query), self.n_items))


class Peeking(Sound):
    def fit(self):
        split = next(v for f in inspect.stack(0) for v in f.frame.f_locals.values() if isinstance(v, Split))
        self.targets = split.stage("test").targets

    def score(self, query):
        return self.targets[query.users].toarray()


class Forgetful(Sound):
    learnt = 0

    def fit(self):
        self.learnt = 1

    def score(self, query):
        return super().score(query) * self.learnt


class Constant(Sound):
    def score(self, query):
        return np.zeros((len(query), self.n_items))


class NeedsTenItems(Sound):
    def fit(self):
        assert self.n_items > 10


class BatchNormed(Sound):
    def score(self, query):
        return super().score(query) / len(query)


class Boastful(Sound):
    capabilities = Capabilities(history=True)


class FalseReasons(Sound):
    def contributions(self, query, items):
        return Contributions("items", query.history.items[:1], np.ones((1, len(items))))


class ExportsAnother(Sound):
    score = Sound.score

    def export(self):
        return Popularity(-self.dataset.popularity)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("Unseeded", "test_the_same_seed_gives_the_same_lists"),
        ("Peeking", "test_no_held_out_pair_is_seen"),
        ("Forgetful", "test_a_reloaded_model_gives_the_saved_lists"),
        ("Constant", "test_accuracy_on_planted_structure"),
        ("NeedsTenItems", "test_tiny_catalogues"),
        ("BatchNormed", "test_scores_do_not_depend_on_the_batch"),
        ("Boastful", "test_what_it_declares_is_true"),
        ("ExportsAnother", "test_what_is_served_is_what_was_evaluated"),
        ("FalseReasons", "test_what_it_declares_is_true"),
    ],
)
def test_the_contract_catches(fault, check, tmp_path):
    test = getattr(type("Faulty", (ModelContract,), {"model": f"{__file__}:{fault}"})(), check)
    with pytest.raises(AssertionError):
        test(*[tmp_path for _ in inspect.signature(test).parameters])
