"""Answer a request with a list. Python, the command line, the demo and the server all use this code."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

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
from recsys_plugins.pipeline.requests import Event, RequestError, RequestReader, as_list, id_text
from recsys_plugins.pipeline.rules import Id, ItemRules, Rules, check_names
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.settings import DEFAULT_K

_BASIS_OF_SOURCE = {
    Source.MODEL: "the trained model",
    Source.HISTORY: "the history",
    Source.FEATURES: "the user's features",
    Source.POPULARITY: "popularity alone",
}


@dataclass(eq=False, repr=False)
class Pipeline:
    """A model or a hybrid that is ready to answer requests.

    Users and items are named by their ids in the dataset. An id that is given as a number is read as its text.

    Attributes:
        name: The name of the model or the hybrid.
        snapshot: The users, items, histories and features that requests refer to.
        members: A single model, or the models that `mixer` mixes.
        mixer: Combines the members' lists into one. It is None for a single model.
        depth: How many items of each member's list the mixer reads.
        available: A mask by item number of the items that may be listed, or None for all. `set_unavailable` sets it.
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
        **rules: Unpack[Rules],
    ) -> Answer:
        """Recommend items to a known user or to a visitor.

        No item that the user has interacted with is listed, even if that interaction was held out, unless the protocol
        allows repeats.

        Args:
            user: The id of a user in the data. An unknown user is treated as a visitor.
            history: A visitor's events or, together with `user`, that user's events since the data ends. Give the
                oldest first. Each is an item's id, a pair `(id, rating)`, or a dictionary
                `{"item_id": id, "rating": rating, "time": time}` in which the rating and the time are optional.
            features: Values of the dataset's user features, such as `{"age": 30}`.
            k: The length of the list.
            explain: Whether to give each item an `explanation`.
            explore: Rank items by their expected rating plus this many times its uncertainty. It needs a model that
                estimates its uncertainty, such as BayesianPMF.
            **rules: Restrictions on the list, which `Rules` describes. Examples are `exclude=["50"]`,
                `candidates=["50", "181"]`, `where={"genre": ["Drama"]}`, `max_per={"brand": 2}` and `only="new"`.

        Returns:
            The best k items, or all eligible items if there are fewer, with the list's source and any notes.
        """
        check_names(rules, Rules)
        if user is None and history is None and features is None:
            raise UserError("Give a user (--user), a --history, a --feature, or several of them.")
        k, reader = self.length(k), RequestReader(self.snapshot)
        query = reader.query(user, history, features)
        filters, caps = reader.eligible(NO_ITEMS, rules, self.available), reader.caps(rules)
        eligible = reader.for_users(filters, query, ["" if user is None else id_text(user)], rules)
        if explore is not None and self._can_explore(query, caps):
            entries = self._explored(query, k, eligible, explore, explain)
            source = self._used_members[0].sources(query)[0]
        else:
            slots = self.lists(query, k, eligible, caps).row(0)
            entries = self._described(query, slots, explain)
            # The list's source is the most personal one among its slots, which is the lowest `Source`.
            source = min(slots.sources[0].tolist() or [member.sources(query)[0] for member in self._used_members])
        source, notes = Source(source), [*reader.notes(), *self._notes(query, user, bool(features))]
        unknown_items = list(reader.unknown_items)
        if self.snapshot.n_unsold:
            unknown_items += unsold.left_out(self._used_members, self.snapshot, query, reader.candidates)
            notes += unsold.notes(self._used_members, self.snapshot, query, reader.candidates)
        if len(entries) < k:
            notes.append(f"Only {len(entries):,} items are left to recommend.")
        basis = _BASIS_OF_SOURCE[source]
        return Answer(self.name, entries, source.label, basis, unknown_items, notes, reader.unknown_features)

    def similar(self, item: Id, k: int = DEFAULT_K, **rules: Unpack[ItemRules]) -> Answer:
        """Find the items that are most similar to one item.

        A hybrid asks its first member that knows the item and has a measure of similarity.

        Args:
            item: The id of an item in the data.
            k: The greatest length of the list.
            **rules: Restrictions on the list, as for `recommend`, except `only`.

        Returns:
            Up to k items, the most similar first. Items whose similarity is not above zero are left out.
        """
        check_names(rules, ItemRules)
        if not any(member.similarity for member in self.members):
            raise UserError(f"{self.name} has no notion of similar items. Ask a model that learns tastes, like ALS.")
        k, number, reader = self.length(k), self.snapshot.item(id_text(item)), RequestReader(self.snapshot)
        member = next((member for member in self.members if member.knows(number) and member.similarity), None)
        if member is None or (similarity := member.similarity) is None:
            raise UserError(unsold.cannot_score(self.name, self.snapshot, [number]))

        def ask(length: int, eligible: Eligible) -> Slots:
            lists = similarity.best(number, length, eligible.within(member.n_items))
            return Slots.of_one(lists, np.array([Source.MODEL])).row(0, slice(np.count_nonzero(lists.scores > 0)))

        eligible = reader.eligible(ItemSets.single(np.array([number])), rules, self.available)
        slots = self._capped(ask, k, eligible, caps) if (caps := reader.caps(rules)) else ask(k, eligible)
        entries, notes = self._entries(slots.items[0], slots.scores[0]), reader.notes()
        if self.mixer:
            notes.append(f"These come from the member {member.name}.")
        if not entries:
            notes.append(f"{member.name} knows no item like it. It may lack training interactions or text.")
        unknown = list(reader.unknown_items)
        return Answer(self.name, entries, Source.MODEL.label, similarity.basis, unknown, notes, reader.unknown_features)

    def recommend_all(
        self, users: Iterable[Id] | None = None, k: int = DEFAULT_K, **rules: Unpack[Rules]
    ) -> pd.DataFrame:
        """Recommend items to many users at once. Each list is the one that `recommend` gives.

        Args:
            users: The users' ids. The default is all users in the data. An unknown user gets the most popular items.
            k: The length of each list.
            **rules: Restrictions on every list, as for `recommend`.

        Returns:
            A table with a row for each listed item. Its columns are `user_id`, `item_id`, `rank` (from 1), `score`,
            `source` and, if the items have titles, `title`.
        """
        check_names(rules, Rules)
        return pa.concat_tables([self.tables.schema.empty_table(), *self.blocks(users, k, rules)]).to_pandas()

    def blocks(self, users: Iterable[Id] | None, k: int, rules: Rules) -> Iterator[pa.Table]:
        """Yield the rows of `recommend_all` for a block of users at a time, under a progress bar."""
        snapshot, reader, k = self.snapshot, RequestReader(self.snapshot), self.length(k)
        user_ids = sorted(snapshot.user_ids.index) if users is None else [*dict.fromkeys(map(id_text, as_list(users)))]
        filters, caps = reader.eligible(NO_ITEMS, rules, self.available), reader.caps(rules)
        for note in reader.notes():
            logger.warning(note)
        step = 1 if rules.get("only") == "known" else rows_at_once(snapshot.item_ids.size)
        for start in track(range(0, len(user_ids), step), "Lists"):
            block = user_ids[start : start + step]
            query = snapshot.query(np.array([snapshot.user_ids.number(user_id) for user_id in block]))
            yield self.tables.of(block, self.lists(query, k, reader.for_users(filters, query, block, rules), caps))

    def set_unavailable(self, items: Iterable[Id]) -> list[str]:
        """Keep items out of every list from now on, for example because they are sold out.

        Args:
            items: The ids of all unavailable items. They replace those of an earlier call.

        Returns:
            The ids among `items` that the catalogue lacks.
        """
        reader = RequestReader(self.snapshot)
        self.available = reader.eligible(NO_ITEMS, Rules(exclude=items), None).allowed
        return list(reader.unknown_items)

    def lists(self, query: Query, k: int, eligible: Eligible, caps: Mapping[str, int]) -> Slots:
        """Return a list of item numbers for each row of the query. `caps` is the rule `max_per`."""
        ask = partial(make_lists, self._used_members, self.mixer, self.depth, self._statistics)
        if not caps:
            return ask(query, k, eligible)
        rows = np.arange(len(query))[:, None]
        return Slots.stacked([self._capped(partial(ask, query.take(r)), k, eligible.take(r), caps) for r in rows], k)

    def length(self, k: int) -> int:
        """Check a requested list length, and limit it to the size of the catalogue."""
        if k < 1:
            raise RequestError("k", f"k must be at least 1, but got {k}.")
        return min(k, len(self.snapshot.item_ids))

    def explain(self, query: Query, items: np.ndarray, filler: str) -> list[Explanation]:
        """Explain why these item numbers are listed for the query's single user.

        `filler` names the member that listed them. If no member has that name, they are explained by popularity.
        """
        if member := next((member for member in self._used_members if member.name == filler), None):
            return Explainer(member, self.snapshot).explain(query, items)
        return self._used_members[0].fallback.reasons(query, items)

    def __repr__(self) -> str:
        users, items = len(self.snapshot.user_ids), len(self.snapshot.item_ids)
        return f"<{type(self).__name__} {self.name}: {users:,} users, {items:,} items>"

    @cached_property
    def tables(self) -> ListTables:
        return ListTables(self.snapshot)

    @cached_property
    def _used_members(self) -> list[Member]:
        """The members that are asked for lists, in the order in which the mixer names them."""
        by_name = {member.name: member for member in self.members}
        return [by_name[name] for name in self.mixer.members] if self.mixer else self.members

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self.snapshot)

    def _capped(
        self, ask: Callable[[int, Eligible], Slots], k: int, eligible: Eligible, caps: Mapping[str, int]
    ) -> Slots:
        """Make one list that keeps within `caps`. `ask` gives the best eligible items, up to a given length."""
        counts, reach = Caps(self.snapshot.item_values, caps), self.length(max(k, self.depth))
        return capped(partial(ask, reach), k, eligible, counts, self.snapshot.item_ids.size)

    def _can_explore(self, query: Query, caps: Mapping[str, int]) -> bool:
        """Refuse a request that cannot explore. Return False if the user gets popular items instead."""
        if self.mixer or not self._used_members[0].scorer.can_explore:
            raise RequestError("explore", f"Exploring needs a model with uncertainty, and {self.name} has none here.")
        if caps:
            raise RequestError("explore", "Exploring picks its items together, so it cannot keep to max_per.")
        return self._used_members[0].sources(query)[0] != Source.POPULARITY

    def _explored(self, query: Query, k: int, eligible: Eligible, factor: float, explain: bool) -> list[dict[str, Any]]:
        """Return the answer's items, as the model picks them with a bonus for uncertainty."""
        (member,), hidden = self._used_members, ~eligible.mask(0, self.snapshot.item_ids.size)
        columns = member.scorer.explore(member.scorer_query(query), k, factor, np.flatnonzero(hidden[: member.n_items]))
        reasons = {"explanation": exploration_reasons(columns)} if explain else {}
        entries = self._entries(columns.pop("item"), columns.pop("score"))
        _add_columns(entries, {**columns, **reasons})
        return entries

    def _described(self, query: Query, slots: Slots, explain: bool) -> list[dict[str, Any]]:
        """Return the answer's items, each with its member or its predicted rating, and with a reason if asked."""
        items, fillers = slots.items[0], slots.fillers[0].tolist()
        entries = self._entries(items, slots.scores[0])
        for filler in set(fillers):
            places = [place for place in range(len(fillers)) if fillers[place] == filler]
            member, columns = self._used_members[filler], dict[str, Any]()
            name = Source.POPULARITY.label if filler == FALLBACK else member.name
            # An item names what listed it only in a hybrid, or where popular items complete a model's list.
            if self.mixer or (filler == FALLBACK and len(places) < len(items)):
                columns["model"] = [name] * len(places)
            elif filler != FALLBACK:
                columns |= member.scorer.details(member.scorer_query(query), items[places])
            if explain:
                columns["explanation"] = self.explain(query, items[places], name)
            _add_columns([entries[place] for place in places], columns)
        return entries

    def _entries(self, items: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
        labels = self.snapshot.labels
        return [
            {"item_id": labels[item][0], "title": labels[item][1], "score": score}
            for item, score in zip(items.tolist(), scores.tolist(), strict=True)
        ]

    def _notes(self, query: Query, user: Id | None, has_features: bool) -> Iterator[str]:
        """Yield a sentence for each part of the request that a member could not use."""
        number = query.users[0]
        if user is not None and not number:
            yield f"User '{user}' is not in the data."
        for member in self._used_members:
            if query.stored is None and len(query.history.items) and not member.inputs.history:
                yield f"{member.name} cannot score a history. 'recsys models' shows which models can."
            if has_features and not member.inputs.features:
                yield f"{member.name} cannot use a visitor's features. 'recsys models' shows which models can."
            if number and member.user_sources[number] == Source.POPULARITY.value:
                yield f"{member.name} was not trained on user '{user}'."


def _add_columns(entries: list[dict[str, Any]], columns: Mapping[str, Any]) -> None:
    for name, values in columns.items():
        for entry, value in zip(entries, values.tolist() if isinstance(values, np.ndarray) else values, strict=True):
            entry[name] = value
