"""Explain why a model listed an item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.answers import Explanation, explanation
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.base import Contributions, ItemColumns
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source

_CAUSES_SHOWN = 3
_MAX_REMOVALS = 128
_MIN_WEIGHT = 1e-9


@dataclass(frozen=True, eq=False)
class Explainer:
    """Explains the items that one member of a pipeline listed.

    An explanation has a `text`, the causes in `because`, and one of these values as its `kind`:

    - `history` names the history's items whose terms add most to the score. ALS, ContentBased and item-to-item models
      give it.
    - `neighbours` names the similar users whose terms add most.
    - `removal` names the items, of the latest 128, without which the score falls most. TwoTower and other models that
      take a history give it.
    - `nearness` names the history's items that are nearest to the listed one. All other models give it. It shows a
      resemblance and not a cause, and the text says so.
    - `features`, `popularity` and `exploration` say that the list is based on that alone, and `none` that there is no
      reason to give.

    In a hybrid, each item also names the member that chose it.
    """

    member: Member
    snapshot: DataSnapshot

    def explain(self, query: Query, items: np.ndarray) -> list[Explanation]:
        """Return an explanation for each of the item numbers, for the query's single user.

        The most direct method that the scorer supports is used. In order, these are the scorer's ready-made reasons,
        the terms that add up to the score, the effect of removing each history item, and similarity to the history.
        """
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
                return self._name_top_causes(terms, "neighbours", "Chosen by the similar users {}.")
            return self._name_top_causes(terms, "history", "Because of {}.")
        if member.inputs.history and len(query.history.items):
            return self._by_removal(replace(query, stored=None), items)
        return self._by_similarity(query.history.items, items)

    def _by_removal(self, query: Query, items: np.ndarray) -> list[Explanation]:
        """Name the history items whose removal lowers an item's score most. Only the latest items are tried."""
        scorer, history = self.member.scorer, query.history
        length = len(history.items)
        removed = np.arange(length)[-_MAX_REMOVALS:]
        # Row r of the new query is the history without the item at position removed[r].
        kept = np.nonzero(removed[:, None] != np.arange(length))[1]
        shorter = history.regrouped(np.arange(len(removed) + 1) * (length - 1), kept)
        without = replace(query.take(np.zeros(len(removed), int)), history=shorter)
        if (self.member.sources(without) == Source.POPULARITY).any():
            only = Contributions("items", history.items, np.ones((1, len(items))))
            return self._name_top_causes(only, "history", "Because of {}, the whole history.")
        drops = scorer.scores(query)[:, items] - scorer.scores(without)[:, items]
        among = f", of the latest {len(removed)} items" if len(removed) < length else ""
        evidence = Contributions("items", history.items[removed], drops)
        return self._name_top_causes(evidence, "removal", f"Its score falls most without {{}}{among}.")

    def _by_similarity(self, history: np.ndarray, items: np.ndarray) -> list[Explanation]:
        """Name the history items that are most similar to an item. They need not be what caused its score."""
        if (similarity := self.member.similarity) is None:
            return [explanation("none", "The model gives no reason.") for _ in items]
        nearness = Contributions("items", history, np.column_stack([similarity.to(item)[history] for item in items]))
        return self._name_top_causes(nearness, "nearness", f"Like {{}}. Resemblance only, by {similarity.basis}.")

    def _name_top_causes(self, evidence: Contributions, kind: str, sentence: str) -> list[Explanation]:
        """Return an explanation of each listed item, with the names of its strongest causes at `{}` in `sentence`."""
        explanations = []
        for weights in evidence.terms.T:
            rows = [row for row in np.argsort(-weights, kind="stable")[:_CAUSES_SHOWN] if weights[row] > _MIN_WEIGHT]
            because = [self._cause(evidence, row) | {"weight": float(weights[row])} for row in rows]
            if names := "; ".join(str(c.get("title") or c.get("item_id") or c["user_id"]) for c in because):
                explanations.append(explanation(kind, sentence.replace("{}", names), because))
            else:
                explanations.append(explanation("none", "Nothing in the history speaks for it."))
        return explanations

    def _cause(self, evidence: Contributions, row: int) -> dict[str, Any]:
        """Return the id of the user, or the id and title of the item, that this row of the evidence stands for."""
        number = evidence.numbers[row]
        if evidence.of == "users":
            user_ids = self.snapshot.user_ids  # A bundle stores no ids of sessions.
            return {"user_id": user_ids.text([number])[0] if len(user_ids) else f"session {number}"}
        return dict(zip(("item_id", "title"), self.snapshot.labels[number], strict=True))


def exploration_reasons(explored: ItemColumns) -> list[Explanation]:
    """Explain each item of an exploring list by its expected rating and its bonus for uncertainty."""
    pairs = zip(explored["rating"], explored["score"] - explored["rating"], strict=True)
    text = "An expected rating of {:.2f}, and a bonus of {:.2f} for uncertainty."
    return [explanation("exploration", text.format(*pair)) for pair in pairs]
