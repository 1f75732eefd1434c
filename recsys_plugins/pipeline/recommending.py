"""The one way from a request to a list, for Python, the command line, the demo and the server."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_plugins.console import logger, track
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import NO_ITEMS, ItemSets, rows_at_once
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline import unsold
from recsys_plugins.pipeline.answers import Answer, Explanation
from recsys_plugins.pipeline.batches import ListTables
from recsys_plugins.pipeline.explanations import Explainer, exploration_reasons
from recsys_plugins.pipeline.filters import Caps, Eligible
from recsys_plugins.pipeline.listing import FALLBACK, Slots, capped, make_lists
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.context import Statistics
from recsys_plugins.pipeline.requests import Event, Id, Only, RequestError, RequestReader, Rules, id_text
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.settings import DEFAULT_K

_BASES = {
    Source.MODEL: "the trained model",
    Source.HISTORY: "the history",
    Source.FEATURES: "the user's features",
    Source.POPULARITY: "popularity alone",
}


@dataclass(eq=False, repr=False)
class Pipeline:
    """A model or hybrid, ready to answer. Ids are the data's own; numbers are taken as their text.

    Attributes:
        name: The model's or the hybrid's.
        members: One model, or those that `mixer` mixes.
        depth: How far down the members' lists a mixer reads.
        available: By item number, whether any list may hold the item. `set_unavailable` sets it.
    """

    name: str
    snapshot: DataSnapshot
    members: list[Member]
    mixer: Mixer | None
    depth: int
    available: np.ndarray | None = None

    def recommend(
        self,
        user: Id | None = None,
        history: Iterable[Event] | None = None,
        features: Mapping[str, Any] | None = None,
        k: int = DEFAULT_K,
        explain: bool = False,
        explore: float | None = None,
        *,
        exclude: Iterable[Id] = (),
        candidates: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        only: Only | None = None,
    ) -> Answer:
        """A list of min(k, eligible) items.

        Nothing that the user has touched is listed, held-out rows included, unless the protocol allows repeats.

        Args:
            user: A user in the data. An unknown one counts as a visitor.
            history: A visitor's events or, with `user`, their events since the data ends. Oldest first, each an
                item's id, a pair `(id, rating)` or `{"item_id": id, "rating": rating, "time": time}`.
                The rating and the time are optional.
            features: Values of the dataset's user features, such as `{"age": 30}`.
            k: The length of the list.
            explain: Give each item an `explanation`.
            explore: Rank by expected rating plus this many times its uncertainty, for a model that has any.
            exclude: More items never to list.
            candidates: List only from these items.
            where: List only items with one of these values of each categorical feature: `{"genre": ["Drama"]}`.
            max_per: The most items with any one value of a categorical feature: `{"brand": 2}`.
            only: Where the protocol allows repeats, list only items that are "new" to the user, or "known" ones.
        """
        if user is None and history is None and features is None:
            raise UserError("Give a user (--user), a --history, a --feature, or several of them.")
        k, reader, rules = self.length(k), RequestReader(self.snapshot), Rules(exclude, candidates, where, max_per)
        query = reader.query(user, history, features)
        filters, caps = reader.eligible(NO_ITEMS, rules, self.available), reader.caps(rules)
        eligible = reader.for_users(filters, query, ["" if user is None else id_text(user)], only)
        if explore is not None and self._can_explore(query, caps):
            entries, source = self._explored(query, k, eligible, explore, explain), self._asked[0].sources(query)[0]
        else:
            slots = self.lists(query, k, eligible, caps).row(0)
            entries = self._described(query, slots, explain)
            source = min(slots.sources[0].tolist() or [member.sources(query)[0] for member in self._asked])
        source, notes = Source(source), [*_unknown_notes(reader), *self._notes(query, user, bool(features))]
        unknown_items = list(reader.unknown_items)
        if self.snapshot.n_unsold:
            unknown_items += unsold.left_out(self._asked, self.snapshot, query, reader.candidates)
            notes += unsold.notes(self._asked, self.snapshot, query, reader.candidates)
        if len(entries) < k:
            notes.append(f"Only {len(entries):,} items are left to recommend.")
        return Answer(self.name, entries, source.label, _BASES[source], unknown_items, notes, reader.unknown_features)

    def similar(
        self,
        item: Id,
        k: int = DEFAULT_K,
        *,
        exclude: Iterable[Id] = (),
        candidates: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> Answer:
        """Up to k items that are like `item`. A hybrid asks the first of its members that has a measure of that.

        The other arguments are those of `recommend`.
        """
        if not any(member.similarity for member in self.members):
            raise UserError(f"{self.name} has no notion of similar items. Ask a model that learns tastes, like ALS.")
        k, number, reader = self.length(k), self.snapshot.item(id_text(item)), RequestReader(self.snapshot)
        member = next((member for member in self.members if member.knows(number) and member.similarity), None)
        if member is None or (similarity := member.similarity) is None:
            raise UserError(unsold.cannot_score(self.name, self.snapshot, [number]))

        def ask(length: int, eligible: Eligible) -> Slots:
            lists = similarity.best(number, length, eligible.within(member.n_items))
            return Slots.of_one(lists, np.array([Source.MODEL])).row(0, slice(np.count_nonzero(lists.scores > 0)))

        rules = Rules(exclude, candidates, where, max_per)
        eligible = reader.eligible(ItemSets.single(np.array([number])), rules, self.available)
        slots = self._capped(ask, k, eligible, caps) if (caps := reader.caps(rules)) else ask(k, eligible)
        entries, notes = self._entries(slots.items[0], slots.scores[0]), list(_unknown_notes(reader))
        notes += [f"These come from the member {member.name}."] if self.mixer else []
        if not entries:
            notes.append(f"{member.name} knows no item like it. It may lack training interactions or text.")
        unknown = list(reader.unknown_items)
        return Answer(self.name, entries, Source.MODEL.label, similarity.basis, unknown, notes, reader.unknown_features)

    def recommend_all(self, users: Iterable[Id] | None = None, k: int = DEFAULT_K, **rules: Any) -> pd.DataFrame:
        """Many users' lists, each as `recommend` gives it.

        Args:
            users: By default, all in the data. An unknown one gets popularity.
            k: The length of each list.
            **rules: `exclude`, `candidates`, `where`, `max_per` and `only`, as for `recommend`.

        Returns:
            A row for each slot: `user_id`, `item_id`, `rank` (from 1), `score`, the slot's `source`
            and, if the items have titles, `title`.
        """
        return pa.concat_tables([self.tables.schema.empty_table(), *self.blocks(users, k, Rules(**rules))]).to_pandas()

    def blocks(self, users: Iterable[Id] | None, k: int, rules: Rules) -> Iterator[pa.Table]:
        """The rows of `recommend_all` for a few users at a time, under a progress bar."""
        snapshot, reader, k = self.snapshot, RequestReader(self.snapshot), self.length(k)
        user_ids = sorted(snapshot.user_ids.index) if users is None else reader.user_ids(users)
        filters, caps = reader.eligible(NO_ITEMS, rules, self.available), reader.caps(rules)
        for note in _unknown_notes(reader):
            logger.info(note)
        step = 1 if rules.only == "known" else rows_at_once(snapshot.item_ids.size)
        for start in track(range(0, len(user_ids), step), "Lists"):
            block = user_ids[start : start + step]
            query = snapshot.query(np.array([snapshot.user_ids.number(user_id) for user_id in block]))
            yield self.tables.of(block, self.lists(query, k, reader.for_users(filters, query, block, rules.only), caps))

    def set_unavailable(self, items: Iterable[Id]) -> list[str]:
        """Keep these items, and no earlier ones, out of every list. Returns the ids that the catalogue lacks."""
        reader = RequestReader(self.snapshot)
        self.available = reader.eligible(NO_ITEMS, Rules(exclude=items), None).allowed
        return list(reader.unknown_items)

    def lists(self, query: Query, k: int, eligible: Eligible, caps: Mapping[str, int]) -> Slots:
        """The lists of a query's rows, in item numbers."""
        ask = partial(make_lists, self._asked, self.mixer, self.depth, self._statistics)
        if not caps:
            return ask(query, k, eligible)
        rows = np.arange(len(query))[:, None]
        return Slots.stacked([self._capped(partial(ask, query.take(r)), k, eligible.take(r), caps) for r in rows], k)

    def length(self, k: int) -> int:
        if k < 1:
            raise RequestError("k", f"k must be at least 1, but got {k}.")
        return min(k, len(self.snapshot.item_ids))

    def explain(self, query: Query, items: np.ndarray, filler: str) -> list[Explanation]:
        """Why the member named `filler`, or else popularity, lists these item numbers for the query's one user."""
        if member := next((member for member in self._asked if member.name == filler), None):
            return Explainer(member, self.snapshot).explain(query, items)
        return self._asked[0].fallback.reasons(query, items)

    def __repr__(self) -> str:
        users, items = len(self.snapshot.user_ids), len(self.snapshot.item_ids)
        return f"<{type(self).__name__} {self.name}: {users:,} users, {items:,} items>"

    @cached_property
    def tables(self) -> ListTables:
        return ListTables(self.snapshot)

    @cached_property
    def _asked(self) -> list[Member]:
        by_name = {member.name: member for member in self.members}
        return [by_name[name] for name in self.mixer.members] if self.mixer else self.members

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self.snapshot)

    def _capped(
        self, ask: Callable[[int, Eligible], Slots], k: int, eligible: Eligible, caps: Mapping[str, int]
    ) -> Slots:
        counts, reach = Caps(self.snapshot.item_values, caps), self.length(max(k, self.depth))
        return capped(partial(ask, reach), k, eligible, counts, self.snapshot.item_ids.size)

    def _can_explore(self, query: Query, caps: Mapping[str, int]) -> bool:
        if self.mixer or not self._asked[0].scorer.can_explore:
            raise RequestError("explore", f"Exploring needs a model with uncertainty, and {self.name} has none here.")
        if caps:
            raise RequestError("explore", "Exploring picks its items together, so it cannot keep to max_per.")
        return self._asked[0].sources(query)[0] != Source.POPULARITY

    def _explored(self, query: Query, k: int, eligible: Eligible, factor: float, explain: bool) -> list[dict[str, Any]]:
        (member,), hidden = self._asked, ~eligible.mask(0, self.snapshot.item_ids.size)
        columns = member.scorer.explore(
            member.as_scorer_sees(query), k, factor, np.flatnonzero(hidden[: member.n_items])
        )
        reasons = {"explanation": exploration_reasons(columns)} if explain else {}
        entries = self._entries(columns.pop("item"), columns.pop("score"))
        _add_columns(entries, {**columns, **reasons})
        return entries

    def _described(self, query: Query, slots: Slots, explain: bool) -> list[dict[str, Any]]:
        items, fillers = slots.items[0], slots.fillers[0].tolist()
        entries = self._entries(items, slots.scores[0])
        for filler in set(fillers):
            places = [place for place, own in enumerate(fillers) if own == filler]
            member, more = self._asked[filler], dict[str, Any]()
            name = Source.POPULARITY.label if filler == FALLBACK else member.name
            # A single model's own slots need no name, and neither does a list that is all popularity.
            if self.mixer or (filler == FALLBACK and len(places) < len(items)):
                more["model"] = [name] * len(places)
            elif filler != FALLBACK:
                more |= member.scorer.details(member.as_scorer_sees(query), items[places])
            if explain:
                more["explanation"] = self.explain(query, items[places], name)
            _add_columns([entries[place] for place in places], more)
        return entries

    def _entries(self, items: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
        labels = self.snapshot.labels
        return [
            {"item_id": labels[item][0], "title": labels[item][1], "score": score}
            for item, score in zip(items.tolist(), scores.tolist(), strict=True)
        ]

    def _notes(self, query: Query, user: Id | None, described: bool) -> Iterator[str]:
        number = query.users[0]
        if user is not None and not number:
            yield f"User '{user}' is not in the data."
        for member in self._asked:
            if query.stored is None and len(query.history.items) and not member.inputs.history:
                yield f"{member.name} cannot score a history. 'recsys models' shows which models can."
            if described and not member.inputs.features:
                yield f"{member.name} cannot use a visitor's features. 'recsys models' shows which models can."
            if number and member.user_sources[number] == Source.POPULARITY.value:
                yield f"{member.name} was not trained on user '{user}'."


def _add_columns(entries: list[dict[str, Any]], columns: Mapping[str, Any]) -> None:
    for name, values in columns.items():
        for entry, value in zip(entries, values.tolist() if isinstance(values, np.ndarray) else values, strict=True):
            entry[name] = value


def _unknown_notes(reader: RequestReader) -> Iterator[str]:
    if reader.unknown_items:
        yield f"Not in the catalogue, so left out: {', '.join(reader.unknown_items)}."
    for name, values in reader.unknown_features.items():
        yield f"Not among the data's values of {name}, so left out: {', '.join(map(repr, values))}."
