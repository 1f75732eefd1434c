"""A saved model or hybrid, opened once and asked many times."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import rank
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.choice import Choice
from recsys_plugins.models.capabilities import Source
from recsys_plugins.pipeline.answers import Answer, explanation, mix_members
from recsys_plugins.pipeline.directory import Directory
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.settings import DEFAULT_K, validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.records import HYBRID

if TYPE_CHECKING:
    from recsys_plugins.models.trained import TrainedModel

_BASES = {
    Source.MODEL: "the trained model",
    Source.HISTORY: "the history",
    Source.FEATURES: "the user's features",
    Source.POPULARITY: "popularity alone",
}
_TITLES_SUGGESTED = 3

Columns = dict[str, Any]  # each as long as the list; `item` holds item numbers


class Recommender:
    """Needs only the experiment's folder. Ids are the data's own; numbers are taken as their text."""

    def __init__(self, run: Run) -> None:
        from recsys_plugins.retrieval.explaining import Explainer  # these import torch
        from recsys_plugins.retrieval.likeness import Likeness
        from recsys_plugins.workflows.training import reopen

        self.run, self.split = run, run.experiment.split
        self.directory = Directory.of(self.split)
        self.mixer, members = saved_members(run)
        self.scorers = {member.model: reopen(member) for member in members}
        self._explainers = {model: Explainer(Likeness(scorer), self.split) for model, scorer in self.scorers.items()}

    @classmethod
    def open(cls, model: str, out: Path | str = DEFAULT_OUT, experiment: Path | str | None = None) -> Self:
        """The model's newest run in `experiment`, or else in the experiment last run in `out`."""
        return cls((Experiment(experiment) if experiment else Experiment.latest(out)).run(model))

    def recommend(
        self,
        user: str | int | None = None,
        history: Sequence[str | int] | None = None,
        features: Mapping[str, Any] | None = None,
        k: int = DEFAULT_K,
        explain: bool = False,
        explore: float | None = None,
    ) -> Answer:
        """A list for a known `user`, or for a visitor's `history` (oldest first), `features` or both.

        Nothing that the user has touched is listed, held-out rows included. `explore` is the weight of
        uncertainty, for a model that has any.
        """
        k = self._length(k)
        query, strangers = self._query(user, history, features)
        if explore is not None and (self.mixer or not self.scorers[self.run.model].capabilities.uncertainty):
            raise UserError(f"Exploring needs a model with uncertainty, and {self.run.model} has none here.")
        sources = {model: Source(scorer.sources(query)[0]) for model, scorer in self.scorers.items()}
        if self.mixer:
            columns, source = self._mixed(self.mixer, query, sources, k)
        else:
            source = sources[self.run.model]
            columns = self._own(query, source, k, explore)
        if explain:
            columns["explanation"] = self._explanations(query, columns, explore)
        notes = list(self._notes(query, user, strangers, sources))
        if len(columns["item"]) < k:
            notes.append(f"Only {len(columns['item']):,} items are left to recommend.")
        return Answer(self.run.model, self._rows(columns), source.label, _BASES[source], strangers, notes)

    def similar(self, item: str | int, k: int = DEFAULT_K) -> Answer:
        """The items most like `item`. A hybrid asks the first of its members that has a notion of likeness."""
        k, number = self._length(k), self._item_number(str(item))
        for model, explainer in self._explainers.items():
            if alike := explainer.likeness.of(number):
                columns = _columns(rank(alike.scores[None], k, allowed=alike.scores > 0))
                notes = [f"These come from the member {model}."] if self.mixer else []
                if not len(columns["item"]):
                    notes.append(f"{model} knows no item like it. It may lack training interactions or text.")
                return Answer(self.run.model, self._rows(columns), Source.MODEL.label, alike.basis, notes=notes)
        raise UserError(f"{self.run.model} has no notion of similar items. Ask a model that learns tastes, like ALS.")

    def _length(self, k: int) -> int:
        if k < 1:
            raise UserError(f"k must be at least 1, but got {k}.")
        return min(k, len(self.split.item_ids))

    def _query(
        self, user: str | int | None, history: Sequence[str | int] | None, features: Mapping[str, Any] | None
    ) -> tuple[Query, list[str]]:
        if (user is None) == (history is None and features is None):
            raise UserError("Give either a user (--user), or a visitor's --history, --feature or both.")
        if user is not None:
            return self.directory.user(str(user)), []
        items = [history] if isinstance(history, str) else () if history is None else history
        return self.directory.visitor([str(item) for item in items], features or {})

    def _item_number(self, item_id: str) -> int:
        if number := self.split.item_ids.numbers([item_id])[0]:
            return int(number)
        titles, wanted = self.split.items.titles, item_id.strip().casefold()
        matches = (number for number, title in enumerate(titles) if wanted and wanted in title.casefold())
        named = [f"{self.split.item_ids.text([n])[0]} is {titles[n]}" for n in islice(matches, _TITLES_SUGGESTED)]
        hint = "; ".join(named) or f"one of them is {self.split.item_ids.text([1])[0]}"
        raise UserError(f"Unknown item '{item_id}'. Give an id from the experiment's catalogue: {hint}.")

    def _ranked(self, scorer: "TrainedModel", query: Query, k: int) -> Lists:
        hidden = Histories.single(self.directory.hidden(query)).matrix(self.split.item_ids.size)
        return rank(scorer.scores(query), k, hidden)

    def _own(self, query: Query, source: Source, k: int, explore: float | None) -> Columns:
        scorer = self.scorers[self.run.model]
        personal = source != Source.POPULARITY
        if explore is not None and personal:
            return scorer.model.explore(scorer.as_model_sees(query), k, explore, self.directory.hidden(query))
        columns = _columns(self._ranked(scorer, query, k))
        if scorer.capabilities.ratings and personal and len(items := columns["item"]):
            columns |= scorer.model.predict_ratings(scorer.as_model_sees(query), np.zeros(len(items), int), items)
        return columns

    def _mixed(self, mixer: Mixer, query: Query, sources: dict[str, Source], k: int) -> tuple[Columns, Source]:
        depth = max(k, self.split.protocol.list_depth)
        lists = {model: self._ranked(scorer, query, depth) for model, scorer in self.scorers.items()}
        mixed, source = mix_members(mixer, lists, sources, k)
        return _columns(mixed) | {"model": np.array(mixed.members)[mixed.sources[mixed.items > 0]]}, source

    def _explanations(self, query: Query, columns: Columns, explore: float | None) -> np.ndarray:
        if "uncertainty" in columns and explore is not None:
            pairs = zip(columns["rating"], columns["score"] - columns["rating"], strict=True)
            text = "An expected rating of {:.2f}, and a bonus of {:.2f} for uncertainty."
            return np.array([explanation("exploration", text.format(*pair)) for pair in pairs])
        items = columns["item"]
        fillers, explanations = columns.get("model", np.full(len(items), self.run.model)), np.empty(len(items), object)
        for model in set(fillers):
            explanations[fillers == model] = self._explainers[model].explain(query, items[fillers == model])
        return explanations

    def _notes(
        self, query: Query, user: str | int | None, strangers: list[str], sources: dict[str, Source]
    ) -> Iterator[str]:
        if strangers:
            yield f"Not in the catalogue, so left out of the history: {', '.join(strangers)}."
        if user is not None and not query.users[0]:
            yield f"User '{user}' is not in the data."
            return
        described = any(codes.any() for codes in query.features.values())
        for model, source in sources.items():
            can = self.scorers[model].capabilities
            if user is None and len(query.history.items) and not can.history:
                yield f"{model} cannot score a history. 'recsys models' shows which models can."
            if user is None and described and not can.features:
                yield f"{model} cannot use a visitor's features. 'recsys models' shows which models can."
            if user is not None and source == Source.POPULARITY:
                yield f"{model} was not trained on user '{user}'."
            if self.mixer and source == Source.POPULARITY:
                yield f"{model} offers the popular items instead."

    def _rows(self, columns: Columns) -> list[dict[str, Any]]:
        items = columns["item"]
        shown = {
            "item_id": self.split.item_ids.text(items),
            "title": [self.split.items.titles[item] for item in items],
            **{name: values.tolist() for name, values in columns.items() if name != "item"},
        }
        return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]


def saved_members(run: Run) -> tuple[Mixer | None, list[Run]]:
    """A hybrid's mixer and the exact runs that it mixed, or None and the run itself."""
    if run.record.source or not run.model.startswith(HYBRID):
        return None, [run]
    choice = validate(Choice, run.record.settings, run.model)
    by_identity = {member.identity: member for member in run.experiment.runs()}
    if lost := [model for model, identity in choice.runs.items() if identity not in by_identity]:
        raise UserError(
            f"The runs of {', '.join(lost)} that {run.model} mixes are gone. "
            "Run them again, then 'recsys tune-hybrid' and 'recsys run-hybrid'."
        )
    return choice.mixer, [by_identity[choice.runs[model]] for model in choice.mixer.members]


def _columns(lists: Lists) -> Columns:
    filled = lists.items > 0
    return {"item": lists.items[filled], "score": lists.scores[filled]}
