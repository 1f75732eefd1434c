"""A member of a pipeline, fitted to a snapshot that also holds items without any interaction."""

from dataclasses import replace

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.core.ranking import rows_at_once
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import Embeddings, as_array, require_finite
from recsys_plugins.models.exporting import embedding_similarity, unit_embeddings
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.baselines import Shuffled
from recsys_plugins.pipeline.scorers.ridge import Ridge
from recsys_plugins.pipeline.scorers.vectors import ItemVectors, VectorScorer
from recsys_plugins.pipeline.similarity import unit_vectors


def with_unsold(member: Member, trained: TrainedModel, unsold: FeatureTable) -> Member:
    """The member, extended to the `unsold` items if its model can score them, and else kept away from them."""
    scorer, n_sold, n_unsold = member.scorer, trained.dataset.item_num, len(unsold.frame)
    if not n_unsold:
        return member
    if isinstance(scorer, Shuffled):
        return replace(member, scorer=replace(scorer, n_items=n_sold + n_unsold))
    if not isinstance(scorer, VectorScorer) or (new := _new_vectors(member.name, trained, unsold)) is None:
        return replace(member, n_items=n_sold, stand_ins=np.pad(np.arange(n_sold, dtype=np.int32), (0, n_unsold)))

    vectors, encoder, stand_ins = np.vstack([scorer.items.vectors, new]), scorer.encoder, None
    sold_units, new_units = unit_embeddings(trained), unit_vectors(new)
    if isinstance(encoder, Ridge):
        encoder = replace(encoder, item_factors=vectors)
    else:
        stand_ins = np.concatenate([np.arange(n_sold), _nearest(new_units, sold_units)]).astype(np.int32)
    similarity = embedding_similarity(trained.model, np.vstack([sold_units, new_units]))
    return replace(member, scorer=VectorScorer(ItemVectors(vectors), encoder), measure=similarity, stand_ins=stand_ins)


def _new_vectors(name: str, trained: TrainedModel, unsold: FeatureTable) -> np.ndarray | None:
    if not (isinstance(trained.model, Embeddings) and trained.capabilities.new_items):
        return None
    try:
        vectors = trained.model.new_item_vectors(unsold)
    except UserError as mistake:
        # Such as a missing text encoder, without which a saved model still serves all other items.
        logger.info(f"{name} leaves out the items without interactions. {mistake}")
        return None
    return None if vectors is None else require_finite(as_array(vectors).astype(np.float32))


def _nearest(units: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each unit vector, the row of `among` that is most like it. That is row 0, all zeros, if none is."""
    step = rows_at_once(len(among))
    return np.concatenate([(units[at : at + step] @ among.T).argmax(axis=1) for at in range(0, len(units), step)])
