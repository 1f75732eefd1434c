"""Why a model listed an item, from the strongest evidence that it can give."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.data.split import Split
from recsys_plugins.models.base import Scoring
from recsys_plugins.models.capabilities import Source
from recsys_plugins.models.evidence import Contributions
from recsys_plugins.pipeline.answers import Explanation, explanation
from recsys_plugins.retrieval.likeness import Likeness

_CAUSES_SHOWN = 3
_ITEMS_REMOVED = 128
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Explainer:
    likeness: Likeness
    split: Split

    def explain(self, query: Query, items: np.ndarray) -> list[Explanation]:
        """One explanation for each of `items`, for the query's one user."""
        scorer = self.likeness.scorer
        source, scores, popularity = scorer.sources(query)[0], scorer.scores(query)[0], scorer.dataset.popularity
        if source == Source.POPULARITY or np.array_equal(scores, popularity):
            return [explanation("popularity", f"Popular: chosen by {n:,.0f} users.") for n in popularity[items]]
        if source == Source.FEATURES:
            given = ", ".join(name for name, codes in query.features.items() if codes.any())
            return [explanation("features", f"Scored from the user's features alone: {given}.") for _ in items]
        if isinstance(scorer.model, Scoring) and (
            terms := scorer.model.contributions(scorer.as_model_sees(query), items)
        ):
            if terms.of == "users":
                return self._strongest(terms, "neighbours", "Chosen by the similar users {}.")
            return self._strongest(terms, "history", "Because of {}.")
        if scorer.capabilities.history and len(query.history.items):
            return self._by_removal(query, items, scores[items])
        return self._by_nearness(query, items)

    def _by_removal(self, query: Query, items: np.ndarray, scores: np.ndarray) -> list[Explanation]:
        """Score again without each history item in turn."""
        scorer, history = self.likeness.scorer, query.history
        length = len(history.items)
        removed = np.arange(length)[-_ITEMS_REMOVED:]
        kept = np.nonzero(removed[:, None] != np.arange(length))[1]
        shorter = Histories(np.arange(len(removed) + 1) * (length - 1), history.items[kept], history.ratings[kept])
        without = replace(query.take(np.zeros(len(removed), int)), history=shorter)
        if (scorer.sources(without) == Source.POPULARITY).any():
            only = Contributions("items", history.items, np.ones((1, len(items))))
            return self._strongest(only, "history", "Because of {}, the whole history.")
        drops = Contributions("items", history.items[removed], scores - scorer.scores(without)[:, items])
        among = f", of the latest {len(removed)} items" if len(removed) < length else ""
        return self._strongest(drops, "removal", f"Its score falls most without {{}}{among}.")

    def _by_nearness(self, query: Query, items: np.ndarray) -> list[Explanation]:
        trained = self.likeness.scorer.dataset.query(query.users).history.items
        explanations = []
        for item in items:
            if (alike := self.likeness.of(item)) is None:
                explanations.append(explanation("none", "The model gives no reason."))
            else:
                nearness = Contributions("items", trained, alike.scores[trained, None])
                explanations += self._strongest(nearness, "nearness", f"Like {{}}. Resemblance only, by {alike.basis}.")
        return explanations

    def _strongest(self, evidence: Contributions, kind: str, sentence: str) -> list[Explanation]:
        explanations = []
        for weights in evidence.terms.T:
            rows = [row for row in np.argsort(-weights, kind="stable")[:_CAUSES_SHOWN] if weights[row] > _NEGLIGIBLE]
            because = [self._cause(evidence, row) | {"weight": float(weights[row])} for row in rows]
            if names := "; ".join(str(c.get("title") or c.get("item_id") or c["user_id"]) for c in because):
                explanations.append(explanation(kind, sentence.replace("{}", names), because))
            else:
                explanations.append(explanation("none", "Nothing in the history speaks for it."))
        return explanations

    def _cause(self, evidence: Contributions, row: int) -> dict[str, Any]:
        number = evidence.numbers[row]
        if evidence.of == "users":
            return {"user_id": self.split.user_ids.text([number])[0]}
        return {"item_id": self.split.item_ids.text([number])[0], "title": self.split.items.titles[number]}
