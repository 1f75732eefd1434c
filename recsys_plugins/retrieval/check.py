"""Export a saved model's item embeddings, check the index against the model, and time single queries."""

from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.ranking import rank
from recsys_plugins.experiments.store import Run
from recsys_plugins.experiments.training import reopen
from recsys_plugins.models.capabilities import Source
from recsys_plugins.retrieval.index import ItemIndex
from recsys_plugins.settings import Settings
from recsys_plugins.storage import atomic_file

QUERIES = 1000
_WARM_UP = 20
# FAISS and torch add up a dot product in different orders, so near ties may swap.
_ROUNDING = 1e-5


class IndexReport(Settings):
    model: str
    path: str
    items: int
    dimensions: int
    users_checked: int
    identical_lists: int  # the rest differ only between scores that are equal but for rounding
    p50_ms: float
    p95_ms: float
    p99_ms: float


def export_and_check(run: Run) -> IndexReport | None:
    """None if the model could serve none of the test users."""
    scorer, split = reopen(run), run.experiment.split
    stage, k = split.stage("test"), split.protocol.lead_k
    served = stage.users[scorer.sources(scorer.stage_query(stage, stage.users)) != Source.POPULARITY]
    if not len(served):
        return None
    users = np.random.default_rng(0).permutation(served)[:QUERIES]
    index = ItemIndex(scorer.item_vectors.cpu().numpy())

    found, seconds = {}, []
    with threadpool_limits(1):
        for user in np.resize(users, _WARM_UP + QUERIES):
            started = perf_counter()
            vector = scorer.user_vectors(scorer.stage_query(stage, np.array([user]))).cpu().numpy()
            seen = stage.seen.indices[stage.seen.indptr[user] : stage.seen.indptr[user + 1]]
            found[user] = index.search(vector, k, seen).items[0]
            seconds.append(perf_counter() - started)

    identical = 0
    for user, items in found.items():
        scores = scorer.scores(scorer.stage_query(stage, np.array([user])))
        own = rank(scores, k, stage.seen[[user]]).items[0]
        own = own[own > 0]
        identical += np.array_equal(items, own)
        if len(items) != len(own) or not np.allclose(scores[0, items], scores[0, own], _ROUNDING, _ROUNDING):
            raise UserError(f"FAISS and {run.model} disagree on the list of user {split.user_ids.text([user])[0]}.")

    path = run.experiment.path / "indexes" / f"{run.path.name}.faiss"
    with atomic_file(path) as draft:
        index.save(draft)
    p50, p95, p99 = np.percentile(seconds[_WARM_UP:], [50, 95, 99]) * 1000
    return IndexReport(
        model=run.model,
        path=str(path),
        items=index.index.ntotal,
        dimensions=index.index.d,
        users_checked=len(found),
        identical_lists=identical,
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
    )
