import ir_measures
import numpy as np
import pytest
from ir_measures import AP, RR, P, R, Success, nDCG

from recsys_plugins.bridge.metrics import grade
from recsys_plugins.core.ranking import rank
from recsys_plugins.evaluation.metrics import mean_metrics, per_user


@pytest.fixture(scope="module")
def graded(ml100k_ratio):
    """Noisy lists that hit often, for users with anything from one target to dozens."""
    stage = ml100k_ratio.stage("test")
    scores = np.random.default_rng(0).normal(size=stage.targets.shape) + 2 * stage.targets.toarray()
    lists = rank(scores, 20, stage.seen)
    lists.items[1:50, 3:] = 0
    return lists, stage


def test_recboles_classes_and_the_vectorised_metrics_agree(graded):
    assert mean_metrics(*graded, [1, 10, 30]) == pytest.approx(grade(*graded, [1, 10, 30]), abs=1e-9)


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
