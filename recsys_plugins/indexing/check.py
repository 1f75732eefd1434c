"""Put a saved model's item embeddings in FAISS, check its lists against the model's, and time single requests."""

from dataclasses import replace

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.core.lists import Lists
from recsys_plugins.errors import UserError
from recsys_plugins.indexing.timing import Latency, time_each
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.vectors import ItemVectors, VectorScorer
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.processes import in_child_process
from recsys_plugins.retrieval.calibration import ROUNDING, sample
from recsys_plugins.retrieval.settings import INDEX_FOLDER
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import Run


class IndexReport(Latency):
    model: str
    path: str  # row r of this index is row r of the run's item_ids.parquet
    items: int
    dimensions: int
    users_checked: int
    identical_lists: int  # the rest differ only between scores that are equal but for rounding


def export_and_check(run: Run) -> IndexReport | None:
    """Known users through the pipeline, as a bundle serves them. None if the model has no vectors for test users."""
    from recsys_plugins.retrieval.portable import StoredUsers  # these import torch
    from recsys_plugins.workflows.saved_models import reopen

    try:
        trained, split = reopen(run), run.experiment.split
    except UserError as mistake:
        logger.info(f"No FAISS index for {run.model}: {mistake}")
        return None
    snapshot, k = DataSnapshot.of(split), split.protocol.lead_k
    member = replace(trained.member(snapshot.histories), scorer=trained.exported or trained)
    stored = StoredUsers(member, snapshot)
    users = sample(np.intersect1d(stored.served, split.stage("test").users))
    if not isinstance(member.scorer, VectorScorer) or not len(users):
        return None
    items = ItemVectors(member.scorer.items.vectors, "flat")
    served = replace(member, scorer=VectorScorer(items, None, stored.vectors(users)), item_similarity=None)
    found, latency, index = in_child_process(_serve, Pipeline(run.model, snapshot, [served], None, k), users, k)

    identical = 0
    for user, listed in zip(users, found.items, strict=True):
        query = snapshot.query(np.array([user]))
        scores = trained.scores(query)
        own = Eligible(snapshot.hidden(query)).best(scores, k).resized(len(listed)).items[0]
        identical += np.array_equal(listed, own)
        if not np.allclose(scores[0, listed], scores[0, own], 0, ROUNDING * np.abs(scores).max()):
            raise UserError(f"FAISS and {run.model} disagree on the list of user {split.user_ids.text([user])[0]}.")

    path = run.experiment.path / INDEX_FOLDER / f"{run.path.name}.faiss"
    with atomic_file(path) as draft:
        index.tofile(draft)
    return IndexReport(
        model=run.model,
        path=str(path),
        items=len(split.item_ids),
        dimensions=items.vectors.shape[1],
        users_checked=len(users),
        identical_lists=identical,
        **latency.model_dump(),
    )


def _serve(pipeline: Pipeline, users: np.ndarray, k: int) -> tuple[Lists, Latency, np.ndarray]:
    """The users' lists, the time that one takes, and the bytes of the index file."""
    snapshot, scorer = pipeline.snapshot, pipeline.members[0].scorer
    assert isinstance(scorer, VectorScorer)
    user_ids, found = snapshot.user_ids.text(users), Lists.empty(len(users), k)
    for row, user_id in enumerate(user_ids):
        listed = [item["item_id"] for item in pipeline.recommend(user_id, k=k).items]
        found.items[row, : len(listed)] = snapshot.item_ids.numbers(listed)
    seconds = time_each(lambda user_id: pipeline.recommend(user_id, k=k), user_ids)
    return found, Latency.of(seconds), scorer.items.index.serialise()
