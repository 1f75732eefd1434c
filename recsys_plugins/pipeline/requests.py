"""Translate a request, which holds the dataset's ids and feature values, into a query and its filters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, get_args

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.core.ranking import NO_ITEMS, ItemSets
from recsys_plugins.data.event_kinds import event_kind
from recsys_plugins.data.features import Feature
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.pipeline.events import (
    DISLIKE,
    event_times,
    in_time_order,
    once_each,
    read_event,
    weights_of_kinds,
    without_disliked,
)
from recsys_plugins.pipeline.filters import Eligible, has_any_value
from recsys_plugins.pipeline.rules import Id, ItemRules, Only, Rules
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.settings import as_list

# An item's id, a pair of an id and a rating, or a mapping with `item_id` and optionally `rating`, `time` and `event`.
Event: TypeAlias = Id | tuple[Id, float | None] | Mapping[str, Any]
# In a log of sessions that names no kinds of event, each of these counts as one click.
_SESSION_EVENTS = ["click", "view", "cart", "purchase"]


class RequestError(UserError):
    """A mistake in one argument of a request, which `argument` names."""

    def __init__(self, argument: str, reason: str) -> None:
        super().__init__(reason)
        self.argument = argument


class RequestReader:
    """Reads one request, and collects the ids and values in it that the data does not have.

    Attributes:
        unknown_items: The item ids that the catalogue lacks. The dictionary serves as a set that keeps its order.
        unknown_features: For each feature, the values that the data lacks.
        moved_times: The times in the history that were so far after the data that they were moved back.
        candidates: The item numbers of the rule `candidates`, once `eligible` has been called.
    """

    def __init__(self, snapshot: DataSnapshot) -> None:
        self.snapshot = snapshot
        self.unknown_items: dict[str, None] = {}
        self.unknown_features: dict[str, list[str]] = {}
        self.moved_times: list[Any] = []
        self.candidates = self._never_listed = NO_ITEMS.indices

    def query(self, user: Id | None, history: Iterable[Event] | None, features: Mapping[str, Any] | None) -> Query:
        """Return the query for a stored user, or for a visitor, with `history` and `features` added to it."""
        number = 0 if user is None else self.snapshot.user_ids.number(id_text(user))
        query = self.snapshot.query(np.array([number]))
        events: list[Any] = as_list(() if history is None else history)
        if not events and not features:
            return query
        extended = self._extended_history(query.history, events) if events else query.history
        return Query(query.users, extended, query.features | self._user_feature_codes(features or {}))

    def eligible(self, hidden: ItemSets, rules: ItemRules, available: np.ndarray | None) -> Eligible:
        """Apply the rules that are the same for every user. Call `query` first, if the request has a history.

        Args:
            hidden: The items that each row's list must not hold.
            rules: The request's rules.
            available: A mask by item number of the items that may be listed at all, or None for all items.
        """
        allowed, exclude = available, as_list(rules.get("exclude", []))
        candidates, where = rules.get("candidates"), rules.get("where") or {}
        narrowed = candidates is not None or bool(where)
        if narrowed or exclude or len(self._never_listed):
            size = self.snapshot.item_ids.size
            allowed = np.ones(size, bool) if available is None else available.copy()
            allowed[self._numbers(exclude)] = allowed[self._never_listed] = False
            if candidates is not None:
                self.candidates = self._numbers(as_list(candidates))
                allowed &= np.bincount(self.candidates, minlength=size) > 0
            for name, values in where.items():
                feature = self._item_feature("where", name)
                codes = [code for value in as_list(values) for code in self._value_codes(feature, value)]
                allowed &= has_any_value(self.snapshot.item_values[feature.name], codes)
        return Eligible(hidden, allowed, exact=narrowed or bool(rules.get("max_per")))

    def for_users(self, filters: Eligible, query: Query, user_ids: list[str], rules: Rules) -> Eligible:
        """Add to `filters` what depends on the query's users. Under only="known", the query must have a single row."""
        snapshot, only = self.snapshot, rules.get("only")
        if only is not None and only not in get_args(Only):
            raise RequestError("only", f"only must be 'new' or 'known', but got {only!r}.")
        hidden = snapshot.hidden(query, new_only=only == "new")
        if snapshot.exclude_self:
            users_as_items = np.array([snapshot.item_ids.number(user_id) for user_id in user_ids])
            hidden = hidden.union(ItemSets(np.arange(len(user_ids) + 1), users_as_items))
        if only != "known":
            return Eligible(hidden, filters.allowed, filters.exact)
        if not snapshot.repeats:
            raise RequestError(
                "only",
                "This model never lists a user's own items. For one that does, run it with --protocol next-basket "
                "or --set protocol.repeats=true.",
            )
        known = np.bincount(query.history.items, minlength=snapshot.item_ids.size) > 0
        return Eligible(hidden, known if filters.allowed is None else known & filters.allowed, exact=True)

    def caps(self, rules: ItemRules) -> dict[str, int]:
        """Check the rule `max_per`, and return it with the features' names spelt as in the data."""
        caps = {}
        for name, cap in (rules.get("max_per") or {}).items():
            if not isinstance(cap, int | np.integer) or cap < 1:
                raise RequestError("max_per", f"max_per of '{name}' must be a whole number from 1, but got {cap!r}.")
            caps[self._item_feature("max_per", name).name] = cap
        return caps

    def notes(self) -> list[str]:
        """Return sentences that tell the user which ids, values and times of the request were not usable."""
        notes = [f"Not in the catalogue, so left out: {', '.join(self.unknown_items)}."] if self.unknown_items else []
        for name, values in self.unknown_features.items():
            notes.append(f"Not among the data's values of {name}, so left out: {', '.join(map(repr, values))}.")
        if self.moved_times:
            shown = ", ".join(map(str, self.moved_times[:3])) + (", ..." if len(self.moved_times) > 3 else "")
            notes.append(f"Far later than the data, so taken to follow directly on the other events: {shown}.")
        return notes

    def _numbers(self, item_ids: Sequence[Id]) -> np.ndarray:
        """Return the items' numbers, with 0 for an unknown id, and record the unknown ids."""
        texts = [item_id if type(item_id) is str else id_text(item_id) for item_id in item_ids]
        numbers = self.snapshot.item_ids.numbers(texts)
        if not numbers.all():
            # Looking up a single id is slower, but also finds it if its accents are encoded in another Unicode form.
            for place in np.flatnonzero(numbers == 0):
                numbers[place] = self.snapshot.item_ids.number(texts[place])
            self.unknown_items |= dict.fromkeys(texts[place] for place in np.flatnonzero(numbers == 0))
        return numbers

    def _extended_history(self, stored: Histories, events: list[Any]) -> Histories:
        """Return a user's stored history with the request's events added, in order of time."""
        ratings, given_times, times = np.full(len(events), np.nan, np.float32), [None] * len(events), None
        kinds, weights = [None] * len(events), ratings.copy()
        try:
            if set(map(type, events)) != {str}:  # Plain ids are the usual case, and need no parsing.
                events, ratings[:], given_times, kinds = map(list, zip(*map(read_event, events), strict=True))
                known_kinds = self.snapshot.event_kinds or (_SESSION_EVENTS if self.snapshot.sessions else [])
                weights = weights_of_kinds(kinds, known_kinds, self.snapshot.event_weights)
            # A session's clicks were evaluated one after another, so they must not count as a single instant here.
            needs_times = self.snapshot.sessions or len(stored.items) or given_times.count(None) < len(given_times)
            data_start, data_end = self.snapshot.first_time, self.snapshot.last_time
            if needs_times and data_start is not None and data_end is not None:
                times, self.moved_times = event_times(given_times, data_start, data_end)
        except ValueError as mistake:
            raise RequestError("history", str(mistake)) from None
        if self.snapshot.event_weights:  # The data's ratings are the weights of its events.
            ratings = weights = np.where(np.isnan(ratings), weights, ratings)
        # As in training, an event weighted 0 is ignored. One below `min_rating` only hides its item.
        items, disliked, low = self._numbers(events), weights < 0, np.zeros(len(events), bool)
        if self.snapshot.min_rating is not None:
            low = (ratings < self.snapshot.min_rating) & ~(weights <= 0)
        kept = (items > 0) & ~low & (weights != 0)
        ratings[disliked] = DISLIKE
        history = Histories.single(items[kept], ratings[kept], None if times is None else times[kept])
        history = in_time_order(stored.followed_by(history) if len(stored.items) else history)
        if disliked.any():
            history = without_disliked(history)
        self._never_listed = items[low]
        if self.snapshot.repeats and low.any():
            # An item that the user also chose without a low rating may be listed again.
            self._never_listed = np.setdiff1d(self._never_listed, history.items)
        self._never_listed = np.append(self._never_listed, items[disliked | self._hiding(kinds)])
        return history if self.snapshot.repeats else once_each(history)

    def _hiding(self, kinds: list[Any]) -> np.ndarray | bool:
        """Mark the events of the snapshot's `hiding_events`. An event without a kind counts as one of those."""
        if not (hiding := set(map(event_kind, self.snapshot.hiding_events))):
            return False
        return np.array([kind is None or event_kind(str(kind)) in hiding for kind in kinds])

    def _user_feature_codes(self, given: Mapping[str, Any]) -> Codes:
        """Encode the request's user features for a query of one row. A feature whose value is None is skipped."""
        codes = {}
        for name, value in given.items():
            feature = _find_feature("features", name, self.snapshot.features)
            if value is not None:
                codes[feature.name] = np.array([self._value_codes(feature, value) or [0]], np.int64)
        return codes

    def _value_codes(self, feature: Feature, value: Any) -> list[int]:
        """Return the codes of a feature's value, and record the parts of it that the data lacks."""
        codes, unseen = feature.encode_typed(value)
        if unseen:
            self.unknown_features.setdefault(feature.name, []).extend(unseen)
        return codes

    def _item_feature(self, argument: str, name: str) -> Feature:
        """Return the categorical item feature with this name. An error names the request's `argument`."""
        if not (features := self.snapshot.item_features):
            raise RequestError(
                argument,
                f"{argument} needs categorical features of the items, and there are none here. Name them under "
                "'items: categorical:' in the dataset's YAML, then run and export the model again.",
            )
        return _find_feature(argument, name, features)


def _find_feature(argument: str, name: str, features: list[Feature]) -> Feature:
    """Return the feature with this name, in any case. If there is none, the error names the request's `argument`."""
    by_name = {feature.name.lower(): feature for feature in features} | {f.name: f for f in features}
    if feature := by_name.get(name) or by_name.get(name.lower()):
        return feature
    raise RequestError(argument, str(unknown("feature", name, [feature.name for feature in features])))


def id_text(id_: Any) -> str:
    """Return an id as text, so that 50, 50.0 and "50" name the same item."""
    # pandas turns whole numbers into floats wherever a row or column also holds a rating or a gap.
    return str(int(id_)) if isinstance(id_, float | np.floating) and id_.is_integer() else str(id_)
