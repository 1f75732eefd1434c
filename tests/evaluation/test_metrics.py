import ir_measures
import numpy as np
import pytest
import torch
from ir_measures import AP, RR, P, R, Success, nDCG
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct

import recsys_plugins as rp
import recsys_plugins.bridge  # It restores NumPy names that RecBole needs.
from recsys_plugins.core.ranking import rank
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import mean_metrics, per_user


@pytest.fixture(scope="module")
def graded(ml100k_ratio):
    """Noisy lists that hit often, for users with anything from one target to dozens."""
    stage = ml100k_ratio.stage("test")
    scores = np.random.default_rng(0).normal(size=stage.targets.shape) + 2 * stage.targets.toarray()
    lists = rank(scores, 20, stage.seen)
    lists.items[1:50, 3:] = 0
    return lists, stage


def test_the_metrics_equal_those_of_recboles_classes(graded):
    lists, stage = graded
    targets, items = stage.targets[stage.evaluated].toarray() > 0, lists.resized(30).items[stage.evaluated]
    outcomes = np.column_stack([np.take_along_axis(targets, items, axis=1), targets.sum(axis=1)])
    collected = DataStruct()
    collected.set("rec.topk", torch.from_numpy(outcomes))
    names = ["recall", "mrr", "ndcg", "hit", "precision", "map"]
    theirs = Evaluator({"metrics": names, "topk": [1, 10, 30], "metric_decimal_place": 10}).evaluate(collected)
    ours = mean_metrics(lists, stage, [1, 10, 30])
    assert [(name, value) for name, value in ours.items() if name in theirs] == list(theirs.items())


def test_an_unknown_valid_metric_is_refused_before_the_data_is_read(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'recall'"):
        rp.run("Pop", dataset=tmp_path / "absent.csv", settings={"protocol.valid_metric": "recal@10"}, out=tmp_path)


@pytest.mark.parametrize(
    ("name", "measure"), {"recall": R, "mrr": RR, "ndcg": nDCG, "hit": Success, "precision": P, "map": AP}.items()
)
def test_each_user_agrees_with_ir_measures(graded, name, measure):
    lists, stage = graded
    relevant = {str(user): {str(item): 1 for item in stage.targets[user].indices} for user in stage.evaluated}
    ranked = {user: {str(i): -float(place) for place, i in enumerate(lists.items[int(user)]) if i} for user in relevant}
    theirs = {row.query_id: row.value for row in ir_measures.iter_calc([measure @ 10], relevant, ranked)}
    expected = np.array([theirs[user] for user in relevant])
    if name == "map":
        # ir-measures divides by all relevant items, RecBole by at most K.
        counts = np.array([len(items) for items in relevant.values()])
        expected *= counts / np.minimum(counts, 10)
    assert expected.mean() > 0.05
    assert per_user(lists, stage, [10])[f"{name}@10"] == pytest.approx(expected)
