"""Why a model listed an item, from the strongest evidence that its scorer can give."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.answers import Explanation, explanation
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.base import Columns, Contributions
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source

_CAUSES_SHOWN = 3
_ITEMS_REMOVED = 128
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Explainer:
    member: Member
    snapshot: DataSnapshot

    def explain(self, query: Query, items: np.ndarray) -> list[Explanation]:
        """One explanation for each of `items`, for the query's one user."""
        member, source = self.member, self.member.sources(query)[0]
        query = member.scorer_query(query)
        scorer = member.fallback if source == Source.POPULARITY else member.scorer
        if (reasons := scorer.reasons(query, items)) is not None:
            return reasons
        if source == Source.FEATURES:
            given = ", ".join(name for name, codes in query.features.items() if codes.any())
            return [explanation("features", f"Scored from the user's features alone: {given}.") for _ in items]
        if terms := scorer.contributions(query, items):
            if terms.of == "users":
                return self._strongest(terms, "neighbours", "Chosen by the similar users {}.")
            return self._strongest(terms, "history", "Because of {}.")
        if member.inputs.history and len(query.history.items):
            return self._by_removal(replace(query, stored=None), items)
        return self._by_nearness(query.history.items, items)

    def _by_removal(self, query: Query, items: np.ndarray) -> list[Explanation]:
        """Score again without each history item in turn."""
        scorer, history = self.member.scorer, query.history
        length = len(history.items)
        removed = np.arange(length)[-_ITEMS_REMOVED:]
        kept = np.nonzero(removed[:, None] != np.arange(length))[1]
        shorter = history.regrouped(np.arange(len(removed) + 1) * (length - 1), kept)
        without = replace(query.take(np.zeros(len(removed), int)), history=shorter)
        if (self.member.sources(without) == Source.POPULARITY).any():
            only = Contributions("items", history.items, np.ones((1, len(items))))
            return self._strongest(only, "history", "Because of {}, the whole history.")
        drops = scorer.scores(query)[:, items] - scorer.scores(without)[:, items]
        among = f", of the latest {len(removed)} items" if len(removed) < length else ""
        evidence = Contributions("items", history.items[removed], drops)
        return self._strongest(evidence, "removal", f"Its score falls most without {{}}{among}.")

    def _by_nearness(self, history: np.ndarray, items: np.ndarray) -> list[Explanation]:
        if (similarity := self.member.similarity) is None:
            return [explanation("none", "The model gives no reason.") for _ in items]
        nearness = Contributions("items", history, np.column_stack([similarity.to(item)[history] for item in items]))
        return self._strongest(nearness, "nearness", f"Like {{}}. Resemblance only, by {similarity.basis}.")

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
            return {"user_id": self.snapshot.user_ids.text([number])[0]}
        return dict(zip(("item_id", "title"), self.snapshot.labels[number], strict=True))


def exploration_reasons(explored: Columns) -> list[Explanation]:
    pairs = zip(explored["rating"], explored["score"] - explored["rating"], strict=True)
    text = "An expected rating of {:.2f}, and a bonus of {:.2f} for uncertainty."
    return [explanation("exploration", text.format(*pair)) for pair in pairs]
