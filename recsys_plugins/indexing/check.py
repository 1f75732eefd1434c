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
    """The result of checking a model's FAISS index, with the latency of single requests.

    Attributes:
        model: The model's name.
        path: The index file. Its rows are in the order of the run's `item_ids.parquet`.
        items: The number of items in the index.
        dimensions: The length of each vector.
        users_checked: The number of users whose lists were compared with the model's.
        identical_lists: How many of those lists were identical. The others differ only in items with nearly equal
            scores.
    """

    model: str
    path: str
    items: int
    dimensions: int
    users_checked: int
    identical_lists: int


def export_and_check(run: Run) -> IndexReport | None:
    """Write a flat FAISS index of the run's item vectors, after checking that it gives the model's lists.

    The lists are requested for a sample of test users, in the way that a bundle serves them. The result is None if the
    model has no vectors for any test user.
    """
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
    stage = split.stage("test")
    users = sample(np.intersect1d(stored.served, stage.user_numbers(stage.users)))
    if not isinstance(member.scorer, VectorScorer) or not len(users):
        return None
    items = ItemVectors(member.scorer.items.vectors, "flat")
    served = replace(member, scorer=VectorScorer(items, None, stored.vectors(users)), item_similarity=None)
    pipeline = Pipeline(run.model, snapshot, [served], None, k)
    found, latency, index = in_child_process(_timed_lists, pipeline, users, k)

    identical = 0
    for user, listed in zip(users, found.items, strict=True):
        query = snapshot.query(np.array([user]))
        scores = trained.scores(query)
        expected = Eligible(snapshot.hidden(query)).best(scores, k).resized(len(listed)).items[0]
        identical += np.array_equal(listed, expected)
        if not np.allclose(scores[0, listed], scores[0, expected], 0, ROUNDING * np.abs(scores).max()):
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


def _timed_lists(pipeline: Pipeline, users: np.ndarray, k: int) -> tuple[Lists, Latency, np.ndarray]:
    """Request each user's list. Return the lists, the latency of a request and the bytes of the index file."""
    snapshot, scorer = pipeline.snapshot, pipeline.members[0].scorer
    assert isinstance(scorer, VectorScorer)
    user_ids, found = snapshot.user_ids.text(users), Lists.empty(len(users), k)
    for row, user_id in enumerate(user_ids):
        listed = [item["item_id"] for item in pipeline.recommend(user_id, k=k).items]
        found.items[row, : len(listed)] = snapshot.item_ids.numbers(listed)
    seconds = time_each(lambda user_id: pipeline.recommend(user_id, k=k), user_ids)
    return found, Latency.of(seconds), scorer.items.index.serialise()
