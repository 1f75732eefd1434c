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
from recsys_plugins.pipeline.answers import Answer, Explanation, add_columns, item_entries
from recsys_plugins.pipeline.batches import ListTables
from recsys_plugins.pipeline.explanations import Explainer, exploration_reasons
from recsys_plugins.pipeline.filters import Caps, Eligible
from recsys_plugins.pipeline.listing import FALLBACK, Slots, capped_list, make_lists
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.context import Statistics
from recsys_plugins.pipeline.notes import cannot_score, unsold_item_notes, unused_input_notes
from recsys_plugins.pipeline.requests import Event, RequestError, RequestReader, id_text
from recsys_plugins.pipeline.rules import Id, ItemRules, Rules, check_names
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.settings import DEFAULT_K, as_list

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
        allows repeats. Under `protocol.target_events`, an item that was only viewed may be listed.

        Args:
            user: The id of a user in the data. An unknown user is treated as a visitor.
            history: A visitor's events or, together with `user`, that user's events since the data ends. Give the
                oldest first. Each is an item's id, a pair `(id, rating)`, or a dictionary
                `{"item_id": id, "rating": rating, "time": time, "event": "view"}` in which only the id is required.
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
        k, reader, members = self.length(k), RequestReader(self.snapshot), self._used_members
        query = reader.query(user, history, features)
        filters, caps = reader.eligible(NO_ITEMS, rules, self.available), reader.caps(rules)
        eligible = reader.for_users(filters, query, ["" if user is None else id_text(user)], rules)
        if explore is not None and self._can_explore(query, caps):
            entries = self._explore(query, k, eligible, explore, explain)
            source = Source(members[0].sources(query)[0])
        else:
            slots = self.lists(query, k, eligible, caps).row(0)
            entries = self._listed_items(query, slots, explain)
            # The list's source is the most personal one among its slots, which is the lowest `Source`.
            source = Source(min(slots.sources[0].tolist() or [member.sources(query)[0] for member in members]))
        notes = [*reader.notes(), *unused_input_notes(members, query, user, bool(features))]
        unknown_items = list(reader.unknown_items)
        if self.snapshot.n_unsold:
            unsold = self.snapshot.unsold_among(np.concatenate([query.history.items, reader.candidates]))
            unknown_items += self.snapshot.item_ids.text([i for i in unsold if not any(m.knows(i) for m in members)])
            notes += unsold_item_notes(members, self.snapshot, query, unsold)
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
            raise UserError(cannot_score(self.name, self.snapshot, [number]))

        def ask(length: int, eligible: Eligible) -> Slots:
            lists = similarity.best(number, length, eligible.within(member.n_items))
            return Slots.of_one(lists, np.array([Source.MODEL])).row(0, slice(np.count_nonzero(lists.scores > 0)))

        eligible = reader.eligible(ItemSets.single(np.array([number])), rules, self.available)
        slots = self._capped(ask, k, eligible, caps) if (caps := reader.caps(rules)) else ask(k, eligible)
        entries, notes = item_entries(self.snapshot.labels, slots.items[0], slots.scores[0]), reader.notes()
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
        """Yield the rows of `recommend_all` in blocks, so that they need not all be in memory. A progress bar is shown.

        Args:
            users: The users' ids, or None for all users in the data.
            k: The length of each list.
            rules: Restrictions on every list, as a dictionary of the keyword arguments that `recommend` takes.

        Yields:
            An Arrow table for each block of users, with the columns of `recommend_all`.
        """
        snapshot, reader, k = self.snapshot, RequestReader(self.snapshot), self.length(k)
        if users is None and not len(snapshot.user_ids):
            raise UserError("A bundle for sessions stores no users. Ask for one session's list with its history.")
        user_ids = sorted(snapshot.user_ids.index) if users is None else [*dict.fromkeys(map(id_text, as_list(users)))]
        filters, caps = reader.eligible(NO_ITEMS, rules, self.available), reader.caps(rules)
        for note in reader.notes():
            logger.warning(note)
        # Under only="known", each user has a different mask of allowed items, so users are handled one at a time.
        step = 1 if rules.get("only") == "known" else rows_at_once(max(k, self.depth))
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
        """Make lists from user and item numbers. `recommend` and `recommend_all` call this after translating the ids.

        Args:
            query: The users to make lists for.
            k: The length of each list.
            eligible: The items that each list may hold.
            caps: The rule `max_per`: for each item feature, the most items that may share one of its values.

        Returns:
            A list for each row of the query, with the member and the source behind each item.
        """
        ask = partial(make_lists, self._used_members, self.mixer, self.depth, self._statistics)
        if not caps:
            return ask(query, k, eligible)
        rows = np.arange(len(query))[:, None]
        return Slots.stacked([self._capped(partial(ask, query.take(r)), k, eligible.take(r), caps) for r in rows], k)

    def length(self, k: int) -> int:
        """Return the list length k, lowered to the size of the catalogue. Raise `RequestError` if it is below 1."""
        if k < 1:
            raise RequestError("k", f"k must be at least 1, but got {k}.")
        return min(k, len(self.snapshot.item_ids))

    def explain(self, query: Query, items: np.ndarray, filler: str) -> list[Explanation]:
        """Explain why items are listed for one user.

        Args:
            query: A query with a single row.
            items: The numbers of the items to explain.
            filler: The name of the member that listed them. With any other name, they are explained by popularity.

        Returns:
            An explanation for each item, as a dictionary with `kind`, `text` and `because`.
        """
        if member := next((member for member in self._used_members if member.name == filler), None):
            return Explainer(member, self.snapshot).explain(query, items)
        return self._used_members[0].fallback.reasons(query, items)

    def __repr__(self) -> str:
        users, items = len(self.snapshot.user_ids), len(self.snapshot.item_ids)
        return f"<{type(self).__name__} {self.name}: {users:,} users, {items:,} items>"

    @cached_property
    def tables(self) -> ListTables:
        """Converts this pipeline's lists into Arrow tables."""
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
        return capped_list(partial(ask, reach), k, eligible, counts, self.snapshot.item_ids.size)

    def _can_explore(self, query: Query, caps: Mapping[str, int]) -> bool:
        """Return whether to explore, which is False for a user who can only get popular items.

        Raise `RequestError` if the model has no uncertainty, or if the request also has the rule `max_per`.
        """
        if self.mixer or not self._used_members[0].scorer.can_explore:
            raise RequestError("explore", f"Exploring needs a model with uncertainty, and {self.name} has none here.")
        if caps:
            raise RequestError("explore", "Exploring picks its items together, so it cannot keep to max_per.")
        return self._used_members[0].sources(query)[0] != Source.POPULARITY

    def _explore(self, query: Query, k: int, eligible: Eligible, factor: float, explain: bool) -> list[dict[str, Any]]:
        """Return the answer's items, as the model picks them with a bonus for uncertainty."""
        (member,), hidden = self._used_members, ~eligible.mask(0, self.snapshot.item_ids.size)
        columns = member.scorer.explore(member.scorer_query(query), k, factor, np.flatnonzero(hidden[: member.n_items]))
        reasons = {"explanation": exploration_reasons(columns)} if explain else {}
        entries = item_entries(self.snapshot.labels, columns.pop("item"), columns.pop("score"))
        add_columns(entries, {**columns, **reasons})
        return entries

    def _listed_items(self, query: Query, slots: Slots, explain: bool) -> list[dict[str, Any]]:
        """Return the answer's items, each with its member or its predicted rating, and with a reason if asked."""
        items, fillers = slots.items[0], slots.fillers[0].tolist()
        entries = item_entries(self.snapshot.labels, items, slots.scores[0])
        for filler in set(fillers):
            places = [place for place in range(len(fillers)) if fillers[place] == filler]
            member, columns = self._used_members[filler], dict[str, Any]()
            name = Source.POPULARITY.label if filler == FALLBACK else member.name
            # Items get the key `model` only in a hybrid, or where popular items top up a single model's list.
            if self.mixer or (filler == FALLBACK and len(places) < len(items)):
                columns["model"] = [name] * len(places)
            elif filler != FALLBACK:
                columns |= member.scorer.details(member.scorer_query(query), items[places])
            if explain:
                columns["explanation"] = self.explain(query, items[places], name)
            add_columns([entries[place] for place in places], columns)
        return entries
