"""Remove the finished sessions from a pipeline. They never ask for a list again, so a bundle does not store them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.core.ids import Ids
from recsys_plugins.pipeline.click_sample import ClickSample
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.mixers.boosted import Boosted
from recsys_plugins.pipeline.mixers.context import Statistics
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.baselines import Shuffled
from recsys_plugins.pipeline.scorers.neighbours import Neighbours
from recsys_plugins.pipeline.similarity import InteractionSimilarity, MatrixSimilarity

# Where similar items would be computed from the sessions, this many are stored for each item instead.
_SIMILAR_ITEMS = 200


def without_sessions(pipeline: Pipeline) -> Pipeline:
    """Return a pipeline that has no users, and gives visitors the same lists.

    A model that scores from the sessions themselves, such as CosineCF with similar users, keeps them without their ids.
    """
    snapshot, nobody = pipeline.snapshot, np.zeros(1, int)
    statistics = Statistics(snapshot)
    snapshot = replace(
        snapshot,
        user_ids=Ids(pd.Index([], dtype=object)),
        histories=snapshot.histories.take(nobody),
        codes={name: codes[nobody] for name, codes in snapshot.codes.items()},
        low_rated=snapshot.low_rated.take(nobody),
        clicks=ClickSample.of(snapshot.histories),
        # The statistics of pairs of items are large, and only boosted trees read more than the items' counts.
        statistics=statistics.computed() if isinstance(pipeline.mixer, Boosted) else {"counts": statistics.counts},
    )
    return replace(pipeline, snapshot=snapshot, members=list(map(_for_visitors, pipeline.members)))


def _for_visitors(member: Member) -> Member:
    """Return the member without what it holds for each session."""
    scorer, similarity = member.scorer, member.similarity
    if isinstance(scorer, Shuffled):
        scorer = replace(scorer, last_items=scorer.last_items[:1])
    if isinstance(similarity, InteractionSimilarity):
        items = Neighbours(similarity.interactions.T.tocsr(), _SIMILAR_ITEMS, similarity.shrink)
        matrix = sparse.vstack(list(items.blocks(items.rows, np.arange(items.rows.shape[0]))), "csr")
        similarity = MatrixSimilarity(similarity.basis, matrix)
    return replace(member, scorer=scorer, item_similarity=similarity, user_sources=member.user_sources[:1])
