"""Convert a member of a pipeline to a form that needs neither torch nor a plugin's code."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from recsys_plugins.console import logger, track
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import rows_at_once
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import TorchEncoder, require_finite
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.stored_lists import StoredLists
from recsys_plugins.pipeline.scorers.vectors import Encoder, ItemVectors, VectorScorer
from recsys_plugins.pipeline.similarity import Similarity, VectorSimilarity
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.retrieval.calibration import PROBES, Probe, indexed, sample
from recsys_plugins.retrieval.onnx_export import to_onnx
from recsys_plugins.retrieval.pipeline_files import can_hold
from recsys_plugins.retrieval.settings import IndexChoice


@dataclass(frozen=True, eq=False)
class StoredUsers:
    """Computes a member's vectors or lists for the known users in advance, so that a bundle can store them."""

    member: Member
    snapshot: DataSnapshot

    @property
    def served(self) -> np.ndarray:
        """The numbers of the users whom the model serves itself, without falling back to popular items."""
        return np.flatnonzero(self.member.user_sources != Source.POPULARITY)

    def vectors(self, users: np.ndarray) -> np.ndarray:
        """Return a vector for each user number. Only the rows of `users` are filled."""
        scorer = self.member.scorer
        assert isinstance(scorer, VectorScorer)
        table = np.zeros((self.snapshot.user_ids.size, scorer.items.vectors.shape[1]), np.float32)
        for block in self._blocks(users, table.shape[1]):
            table[block] = scorer.vectors(self.member.scorer_query(self.snapshot.query(block)))
        return require_finite(table)

    def probes(self, count: int = PROBES) -> list[Probe]:
        """Return test queries for an index, made from a sample of the served users."""
        users = sample(self.served, count)
        vectors, hidden = self.vectors(users), self.snapshot.hidden(self.snapshot.query(users))
        return [Probe(vectors[user].copy(), hidden.row(row)) for row, user in enumerate(users)]

    def lists(self, depth: int) -> Lists:
        """Return a list for each user number."""
        depth = min(depth, len(self.snapshot.item_ids))
        lists = Lists.empty(self.snapshot.user_ids.size, depth)
        for block in track(self._blocks(self.served, depth), "Lists"):
            query = self.snapshot.query(block)
            best = self.member.best(query, depth, Eligible(self.snapshot.hidden(query)))[0].resized(depth)
            lists.items[block], lists.scores[block] = best.items, best.scores
        return lists

    def _blocks(self, users: np.ndarray, width: int) -> list[np.ndarray]:
        step = rows_at_once(width)
        return [users[start : start + step] for start in range(0, len(users), step)]


def portable(member: Member, snapshot: DataSnapshot, index: IndexChoice, depth: int) -> tuple[Member, float | None]:
    """Return the member as a bundle holds it, and the recall of its index if it has one."""
    users, recall, serves_visitors = StoredUsers(member, snapshot), None, True
    scorer: Scorer = member.scorer
    if snapshot.sessions and not (member.inputs.history or member.inputs.features or member.inputs.anyone):
        scorer = member.fallback  # Every session is new to such a model, so this is all that was evaluated.
    if type(scorer) is VectorScorer:
        items, recall = indexed(scorer.items.vectors, users.probes, index)
        stored = None if snapshot.sessions else users.vectors(users.served)
        scorer = VectorScorer(items, _encoder(member, scorer.encoder, snapshot), stored)
        serves_visitors = scorer.encoder is not None
    elif not can_hold(scorer) and snapshot.sessions:
        serves_visitors = False
    elif not can_hold(scorer):
        scorer, serves_visitors = StoredLists(users.lists(depth)), False
        logger.warning(
            f"{member.name} exports no scorer that is made of this package's classes alone, so the bundle stores each "
            f"known user's best {depth} items. Other candidates then come in order of popularity. docs/plugins.md "
            "shows how a model exports itself."
        )
    if snapshot.sessions and not serves_visitors:
        raise UserError(
            f"A bundle of {member.name} could serve known users only, and every session is new. Export another model, "
            "such as GRU4Rec or SASRec. docs/plugins.md shows how a model exports itself."
        )
    inputs = member.inputs
    if not serves_visitors and (inputs.history or inputs.features):
        logger.warning(f"In a bundle, {member.name} serves known users only. It offers visitors the popular items.")
        inputs = inputs.model_copy(update={"history": False, "features": False})
    return replace(member, scorer=scorer, inputs=inputs, item_similarity=_similarity(member, scorer, index)), recall


def _encoder(member: Member, encoder: Encoder | None, snapshot: DataSnapshot) -> Encoder | None:
    """Return the encoder of histories and features in a form that a bundle can store, or None if there is none."""
    if isinstance(encoder, TorchEncoder) and encoder.network is not None:
        try:
            return to_onnx(member, encoder, snapshot)
        except UserError as error:
            if not getattr(encoder.network, "optional", False) or find_spec("onnxscript") is None:
                raise
            logger.warning(str(error))
    return encoder if can_hold(encoder) else None


def _similarity(member: Member, scorer: Scorer, index: IndexChoice) -> Similarity | None:
    """Return the member's item similarity in a form that a bundle can store, or None if there is none."""
    if not isinstance(similarity := member.similarity, VectorSimilarity):
        return similarity if can_hold(similarity) else None
    units = similarity.units.vectors
    # If the scorer's item vectors already have unit length, one index serves both purposes.
    if isinstance(scorer, VectorScorer) and _same_vectors(units, scorer.items):
        return VectorSimilarity(similarity.basis, scorer.items)

    def probes() -> list[Probe]:
        return [Probe(units[item], np.array([item])) for item in sample(np.arange(1, len(units)))]

    return VectorSimilarity(similarity.basis, indexed(units, probes, index)[0])


def _same_vectors(units: np.ndarray, items: ItemVectors) -> bool:
    return units.shape == items.vectors.shape and np.allclose(units[1:], items.vectors[1:])
