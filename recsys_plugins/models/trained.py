"""A trained model of any kind, behind the interface that a pipeline uses."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.histories import Histories
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import ItemSets, rows_at_once
from recsys_plugins.data.stage import Stage
from recsys_plugins.models.base import Scoring, as_array, export_matches_score
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.base import Contributions, ItemColumns, Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.scorers.vectors import ItemVectors
from recsys_plugins.pipeline.sources import Source

_PAIRS_AT_ONCE = 1024
# If a larger share of the items is wanted, scoring all of them at once is faster than scoring the wanted pairs.
_MIN_SHARE_TO_SCORE_ALL = 0.1


class TrainedModel(Scorer):
    """A scorer that asks the model itself. It caches results, so make a new one after more training.

    Attributes:
        model: The RecBole model.
        dataset: The rows that it was trained on.
        capabilities: What it can do.
    """

    def __init__(self, model: Any, dataset: TrainingSet) -> None:
        model.eval()
        self.model, self.dataset = model, dataset
        declared: Capabilities = getattr(model, "capabilities", Capabilities())
        # If a plugin replaces `score`, its embeddings are no longer what ranks the items.
        dot_product = declared.embeddings and export_matches_score(model)
        self.capabilities = declared.model_copy(update={"embeddings": dot_product})

    @cached_property
    def exported(self) -> Scorer | None:
        """The model as a scorer that needs no torch, if it has such a form that gives the same scores."""
        return self.model.export() if isinstance(self.model, Scoring) and export_matches_score(self.model) else None

    @property
    def notes(self) -> list[str]:
        """What the model says about its fit, such as that it has not converged."""
        return getattr(self.model, "notes", [])

    def user_sources(self, histories: Histories) -> np.ndarray:
        """Return the `Source` of each user's list, for `histories` that are indexed by user number."""
        all_users = Query(np.arange(self.dataset.user_num), histories, self.dataset.users.codes)
        return self.capabilities.user_sources(all_users, self.dataset.histories.lengths > 0)

    def member(self, histories: Histories) -> Member:
        """Return the model as a member of a pipeline that stores these `histories`.

        Evaluation gets its lists from this member too, so that it measures what is served.
        """
        # A model with embeddings is not exported here, so that validation after each epoch does not copy them from the
        # GPU.
        scorer, dataset = self if self.capabilities.embeddings else self.exported or self, self.dataset
        # A model that is itself a kind of popularity needs no other as its fallback.
        fallback = scorer if isinstance(scorer, Popularity) else dataset.popular_items(dataset.fallback_half_life)
        return Member(dataset.config["model"], scorer, self.capabilities, self.user_sources(histories), fallback, None)

    def stage_query(self, stage: Stage, users: np.ndarray) -> Query:
        """Return what the model is told about these users at validation or at test."""
        if self.capabilities.history:
            return stage.query(self.dataset.users.codes, users)
        return self.dataset.query(stage.user_numbers(users))

    def lists(self, stage: Stage, users: np.ndarray, depth: int) -> Lists:
        """Return a stage's lists, with a row for each user number. Only the rows of `users` are filled."""
        n_items, member = self.dataset.item_num, self.member(self.dataset.histories)
        lists = Lists.empty(len(stage.history), min(depth, n_items))
        step = rows_at_once(depth if stage.candidates is None else n_items)
        for start in range(0, len(users), step):
            block = users[start : start + step]
            seen = stage.seen[block]
            allowed = stage.pool if stage.candidates is None else stage.candidates[block].toarray() > 0
            eligible = Eligible(ItemSets(seen.indptr, seen.indices), allowed)
            best, sources = member.best(self.stage_query(stage, block), depth, eligible)
            best, kept = (
                best.resized(lists.items.shape[1]),
                (sources != Source.POPULARITY) | self.dataset.grades_fallback,
            )
            lists.items[block[kept]], lists.scores[block[kept]] = best.items[kept], best.scores[kept]
        return lists

    @property
    def needs_dense_rows(self) -> bool:
        return self._searched_vectors is None

    @torch.no_grad()
    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        if self._searched_vectors:
            return self._searched_vectors.best(as_array(self.model.user_vectors(query)), k, eligible)
        return eligible.best(self.scores(query, eligible.allowed), k)

    @torch.no_grad()
    def scores(self, query: Query, wanted: np.ndarray | None = None) -> np.ndarray:
        """Return scores of shape (rows, item numbers). Those outside the mask `wanted` may have any value."""
        shape = len(query), self.dataset.item_num
        scores: Any
        if self.capabilities.embeddings:
            # This is what the model's `score` does, but the items are encoded only once.
            scores = self.model.user_vectors(query) @ self.item_vectors.T
        elif isinstance(self.model, Scoring):
            scores = self.model.score(query)
        else:
            scores = self._stock_scores(query, np.broadcast_to(True if wanted is None else wanted, shape))
        return as_array(scores).reshape(shape)

    @cached_property
    def item_vectors(self) -> torch.Tensor:
        with torch.no_grad():
            return self.model.item_vectors().detach()

    @cached_property
    def _searched_vectors(self) -> ItemVectors | None:
        """The embeddings, if a search among them is faster than a product with all of them, as on a GPU it is not."""
        if not (self.capabilities.embeddings and self.item_vectors.is_cpu and self.item_vectors.dtype == torch.float32):
            return None
        items = ItemVectors(as_array(self.item_vectors))
        return items if items.fills_tiles else None

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        return self.model.contributions(query, items) if isinstance(self.model, Scoring) else None

    def details(self, query: Query, items: np.ndarray) -> ItemColumns:
        return self.model.predict_ratings(query, np.zeros(len(items), int), items) if self.capabilities.ratings else {}

    @property
    def can_explore(self) -> bool:
        return self.capabilities.uncertainty

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray) -> ItemColumns:
        return self.model.explore(query, k, factor, hidden)

    def _stock_scores(self, query: Query, wanted: np.ndarray) -> torch.Tensor:
        """Score with the methods of a RecBole model: `full_sort_predict` if it has that, and otherwise `predict`."""
        if hasattr(self.model, "query_inputs"):  # Sequential models have this method.
            users = self.model.query_inputs(query)
        else:
            users = Interaction({self.dataset.uid_field: torch.tensor(query.users)})
        users = users.to(device := self.dataset.config["device"])
        if getattr(self.model, "scores_all_items", False) and wanted.mean() > _MIN_SHARE_TO_SCORE_ALL:
            return self.model.all_item_scores(users[self.dataset.uid_field])
        try:
            return self.model.full_sort_predict(users)
        except NotImplementedError:
            # Such a model runs a network for each pair, so only the pairs that can be listed are scored.
            scores = torch.zeros(wanted.shape, device=device)
            for pairs in torch.tensor(np.argwhere(wanted), device=device).split(_PAIRS_AT_ONCE):
                rows, items = pairs.T
                block = Interaction({name: users[name][rows] for name in users} | {self.dataset.iid_field: items})
                scores[rows, items] = self.model.predict(block).reshape(-1).float()
            return scores
