"""Scores and lists from any model, under one set of rules."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import rank, rows_at_once
from recsys_plugins.data.split import Stage
from recsys_plugins.models.base import Scoring, as_array, export_is_current
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.sources import Source

_PAIRS_AT_ONCE = 1024
_SHARE_WORTH_ALL = 0.1  # of the items: with more candidates, scoring all at once is faster than scoring their pairs


class TrainedModel:
    """A model with the weights that it has now. Make a new one after more training."""

    def __init__(self, model: Any, dataset: TrainingSet) -> None:
        model.eval()
        self.model, self.dataset = model, dataset
        declared: Capabilities = getattr(model, "capabilities", Capabilities())
        # Embeddings under a `score` of the plugin's own are no longer what ranks the items.
        dot_product = declared.embeddings and export_is_current(model)
        self.capabilities = self._natural = declared.model_copy(update={"embeddings": dot_product})

    def keep_to(self, evaluated: Capabilities) -> None:
        """Score a saved model as it was evaluated, even if its class has since learnt to take a history."""
        self.capabilities = self._natural.model_copy(update=evaluated.model_dump(include={"history", "embeddings"}))

    @cached_property
    def exported(self) -> Scorer | None:
        """The model's plain form, if it has one that gives these scores."""
        faithful = isinstance(self.model, Scoring) and export_is_current(self.model)
        return self.model.export() if faithful and self.capabilities == self._natural else None

    @cached_property
    def fallback(self) -> Popularity:
        """For whoever the model cannot serve. A model that is a kind of popularity serves them itself."""
        own = None if self.capabilities.embeddings else self.exported
        return own if isinstance(own, Popularity) else self.dataset.popular_items(self.dataset.fallback_half_life)

    def as_model_sees(self, query: Query) -> Query:
        """Users without training rows lose their number, since nothing was learnt for it."""
        users = query.users if self.capabilities.anyone else self.dataset.trained_users[query.users]
        narrowed = self._natural.history and not self.capabilities.history
        return Query(users, self.dataset.histories.take(users) if narrowed else query.history, query.features)

    def sources(self, query: Query) -> np.ndarray:
        return self.capabilities.sources(self.as_model_sees(query))

    def scores(self, query: Query, wanted: np.ndarray | None = None) -> np.ndarray:
        """Users by item numbers. Whoever the model cannot serve gets popularity.

        Outside the mask `wanted` (one row, or one for each user), a score may be anything.
        """
        wanted = np.broadcast_to(True if wanted is None else wanted, (len(query), self.dataset.item_num))
        served = np.flatnonzero(self.sources(query) != Source.POPULARITY)
        query = self.as_model_sees(query)
        if len(served) == len(query):
            return self._model_scores(query, wanted)
        scores = self.fallback.scores(query)
        if len(served):
            scores[served] = self._model_scores(query.take(served), wanted[served])
        return scores

    def stage_query(self, stage: Stage, users: np.ndarray) -> Query:
        history = stage.history if self.capabilities.history else self.dataset.histories
        return Query.of_users(users, history, self.dataset.users.codes)

    def lists(self, stage: Stage, users: np.ndarray, depth: int) -> Lists:
        """Lists by user number, filled for `users`."""
        n_items = self.dataset.item_num
        lists, step = Lists.empty(self.dataset.user_num, min(depth, n_items)), rows_at_once(n_items)
        for start in range(0, len(users), step):
            block = users[start : start + step]
            allowed = stage.pool if stage.candidates is None else stage.candidates[block].toarray() > 0
            ranked = rank(self.scores(self.stage_query(stage, block), allowed), depth, stage.seen[block], allowed)
            lists.items[block], lists.scores[block] = ranked.items, ranked.scores
        return lists

    @cached_property
    def item_vectors(self) -> torch.Tensor:
        with torch.no_grad():
            return self.model.item_vectors().detach()

    @torch.no_grad()
    def user_vectors(self, query: Query) -> torch.Tensor:
        return self.model.user_vectors(self.as_model_sees(query)).detach()

    @torch.no_grad()
    def _model_scores(self, query: Query, wanted: np.ndarray) -> np.ndarray:
        scores: Any
        if self.capabilities.embeddings:  # as the model's `score` would, with the items encoded only once
            scores = self.user_vectors(query) @ self.item_vectors.T
        elif isinstance(self.model, Scoring):
            scores = self.model.score(query)
        else:
            scores = self._stock_scores(query, wanted)
        return as_array(scores).reshape(len(query), self.dataset.item_num)

    def _stock_scores(self, query: Query, wanted: np.ndarray) -> torch.Tensor:
        if hasattr(self.model, "query_inputs"):  # a sequential model
            users = self.model.query_inputs(query)
        else:
            users = Interaction({self.dataset.uid_field: torch.tensor(query.users)})
        users = users.to(device := self.dataset.config["device"])
        if getattr(self.model, "scores_all_items", False) and wanted.mean() > _SHARE_WORTH_ALL:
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
