"""Export a saved model's item embeddings, check the index against the model, and time single queries."""

import numpy as np

from recsys_plugins.console import say
from recsys_plugins.core.ranking import rank
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Source
from recsys_plugins.retrieval.calibration import ROUNDING, sample
from recsys_plugins.retrieval.index import ItemIndex
from recsys_plugins.retrieval.settings import INDEX_FOLDER
from recsys_plugins.retrieval.timing import Latency, time_each
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.training import reopen


class IndexReport(Latency):
    model: str
    path: str  # row r of this index is row r of the run's item_ids.parquet
    items: int
    dimensions: int
    users_checked: int
    identical_lists: int  # the rest differ only between scores that are equal but for rounding


def export_and_check(run: Run) -> IndexReport | None:
    """None if the model cannot be opened, or could serve none of the test users."""
    try:
        scorer, split = reopen(run), run.experiment.split
    except UserError as mistake:
        say(f"No FAISS index for {run.model}: {mistake}")
        return None
    stage, k = split.stage("test"), split.protocol.lead_k
    served = stage.users[scorer.sources(scorer.stage_query(stage, stage.users)) != Source.POPULARITY]
    if not len(served):
        return None
    users = sample(served)
    index = ItemIndex.build(scorer.item_vectors.cpu().numpy())

    def search(user: int) -> np.ndarray:
        vector = scorer.user_vectors(scorer.stage_query(stage, np.array([user]))).cpu().numpy()[0]
        seen = stage.seen.indices[stage.seen.indptr[user] : stage.seen.indptr[user + 1]]
        return index.search(vector, k, seen)[0]

    identical = 0
    for user in users:
        scores = scorer.scores(scorer.stage_query(stage, np.array([user])))
        items, own = search(user), np.trim_zeros(rank(scores, k, stage.seen[[user]]).items[0])
        identical += np.array_equal(items, own)
        tolerance = ROUNDING * np.abs(scores).max()
        if len(items) != len(own) or not np.allclose(scores[0, items], scores[0, own], 0, tolerance):
            raise UserError(f"FAISS and {run.model} disagree on the list of user {split.user_ids.text([user])[0]}.")

    path = run.experiment.path / INDEX_FOLDER / f"{run.path.name}.faiss"
    with atomic_file(path) as draft:
        index.save(draft)
    return IndexReport(
        model=run.model,
        path=str(path),
        items=index.size,
        dimensions=index.index.d,
        users_checked=len(users),
        identical_lists=identical,
        **Latency.of(time_each(search, users.tolist())).model_dump(),
    )
