"""Prepare a trained model for a pipeline that serves, whose catalogue also holds items without any interaction."""

from dataclasses import replace
from functools import partial

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.core.ranking import rows_at_once
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import Embeddings, as_array, require_finite
from recsys_plugins.models.item_similarity import embedding_similarity, similarity_of, unit_embeddings
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.baselines import Shuffled
from recsys_plugins.pipeline.scorers.ridge import Ridge
from recsys_plugins.pipeline.scorers.vectors import ItemVectors, VectorScorer
from recsys_plugins.pipeline.similarity import unit_vectors
from recsys_plugins.pipeline.snapshot import DataSnapshot


def serving_member(name: str, trained: TrainedModel, snapshot: DataSnapshot, unsold: FeatureTable) -> Member:
    """Return the model as a member that also finds similar items, and that scores the `unsold` items if it can."""
    member = trained.member(snapshot.histories)
    member = replace(
        member, name=name, scorer=trained.exported or trained, item_similarity=partial(similarity_of, trained)
    )
    scorer, n_sold, n_unsold = member.scorer, trained.dataset.item_num, len(unsold.frame)
    if not n_unsold:
        return member
    if isinstance(scorer, Shuffled):
        return replace(member, scorer=replace(scorer, n_items=n_sold + n_unsold))
    if not isinstance(scorer, VectorScorer) or (new := _new_vectors(member.name, trained, unsold)) is None:
        return replace(member, n_items=n_sold, substitutes=np.pad(np.arange(n_sold, dtype=np.int32), (0, n_unsold)))

    vectors, encoder, substitutes = np.vstack([scorer.items.vectors, new]), scorer.encoder, None
    sold_units, new_units = unit_embeddings(trained), unit_vectors(new)
    if isinstance(encoder, Ridge):
        encoder = replace(encoder, item_factors=vectors)
    else:
        substitutes = np.concatenate([np.arange(n_sold), _nearest(new_units, sold_units)]).astype(np.int32)
    similarity = embedding_similarity(trained.model, np.vstack([sold_units, new_units]))
    return replace(
        member, scorer=VectorScorer(ItemVectors(vectors), encoder), item_similarity=similarity, substitutes=substitutes
    )


def _new_vectors(name: str, trained: TrainedModel, unsold: FeatureTable) -> np.ndarray | None:
    """Return vectors for the `unsold` items from their features, or None if the model cannot make them."""
    if not (isinstance(trained.model, Embeddings) and trained.capabilities.new_items):
        return None
    try:
        vectors = trained.model.new_item_vectors(unsold)
    except UserError as mistake:
        # The text encoder may be missing, for example. A saved model can still serve all other items.
        logger.warning(f"{name} leaves out the items without interactions. {mistake}")
        return None
    return None if vectors is None else require_finite(as_array(vectors).astype(np.float32))


def _nearest(units: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each unit vector, return the most similar row of `among`, or the padding row 0 if none is similar."""
    step = rows_at_once(len(among))
    return np.concatenate([(units[at : at + step] @ among.T).argmax(axis=1) for at in range(0, len(units), step)])
