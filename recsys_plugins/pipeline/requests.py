"""From a request in the data's own ids and values to a query and its filters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeAlias, get_args

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.core.ranking import NO_ITEMS, ItemSets
from recsys_plugins.data.features import Feature
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.pipeline.events import event_times, in_time_order, once_each, read_event
from recsys_plugins.pipeline.filters import Eligible, holders
from recsys_plugins.pipeline.snapshot import DataSnapshot

Id: TypeAlias = str | int
# An item's id, a pair of an id and a rating, or a mapping with `item_id` and optionally `rating` and `time`.
Event: TypeAlias = Id | tuple[Id, float | None] | Mapping[str, Any]

Only: TypeAlias = Literal["new", "known"]


class RequestError(UserError):
    """A mistake in one argument of a request, which `argument` names."""

    def __init__(self, argument: str, reason: str) -> None:
        super().__init__(reason)
        self.argument = argument


@dataclass(frozen=True)
class Rules:
    """What a request's lists must keep to. `Pipeline.recommend` describes each."""

    exclude: Iterable[Id] = ()
    candidates: Iterable[Id] | None = None
    where: Mapping[str, Any] | None = None
    max_per: Mapping[str, int] | None = None
    only: Only | None = None


class RequestReader:
    """Reads one request, and collects what the snapshot does not know of it."""

    def __init__(self, snapshot: DataSnapshot) -> None:
        self.snapshot = snapshot
        self.unknown_items: dict[str, None] = {}  # a set that keeps its order
        self.unknown_features: dict[str, list[str]] = {}
        self.candidates = self._low_rated = NO_ITEMS.indices

    def query(self, user: Id | None, history: Iterable[Event] | None, features: Mapping[str, Any] | None) -> Query:
        """The user as stored, or else a visitor, with `history` and `features` added."""
        number = 0 if user is None else self.snapshot.user_ids.number(id_text(user))
        query = self.snapshot.query(np.array([number]))
        events = _as_list(() if history is None else history)
        if not events and not features:
            return query
        extended = self._extended(query.history, events) if events else query.history
        return Query(query.users, extended, query.features | self._codes(features or {}))

    def user_ids(self, users: Iterable[Id]) -> list[str]:
        """As text, each once."""
        return list(dict.fromkeys(map(id_text, _as_list(users))))

    def eligible(self, hidden: ItemSets, rules: Rules, available: np.ndarray | None) -> Eligible:
        """`available` is a mask by item number, or None if all items are."""
        allowed, exclude = available, _as_list(rules.exclude)
        narrowed = rules.candidates is not None or bool(rules.where)
        if narrowed or exclude or len(self._low_rated):
            size = self.snapshot.item_ids.size
            allowed = np.ones(size, bool) if available is None else available.copy()
            allowed[self._numbers(exclude)] = allowed[self._low_rated] = False
            if rules.candidates is not None:
                self.candidates = self._numbers(_as_list(rules.candidates))
                allowed &= np.bincount(self.candidates, minlength=size) > 0
            for name, values in (rules.where or {}).items():
                feature = self._item_feature("where", name)
                codes = [code for value in _as_list(values) for code in self._encoded(feature, value)]
                allowed &= holders(self.snapshot.item_values[feature.name], codes)
        return Eligible(hidden, allowed, exact=narrowed or bool(rules.max_per))

    def for_users(self, filters: Eligible, query: Query, user_ids: list[str], only: Only | None) -> Eligible:
        """`filters`, with what must not be listed to the query's users. With only="known" it takes a single user."""
        snapshot = self.snapshot
        if only not in (None, *get_args(Only)):
            raise RequestError("only", f"only must be 'new' or 'known', but got {only!r}.")
        hidden = snapshot.hidden(query, new_only=only == "new")
        if snapshot.exclude_self:
            selves = np.array([snapshot.item_ids.number(user_id) for user_id in user_ids])
            hidden = hidden.union(ItemSets(np.arange(len(selves) + 1), selves))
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

    def caps(self, rules: Rules) -> dict[str, int]:
        """`max_per`, under the features' own names."""
        for name, most in (rules.max_per or {}).items():
            if not isinstance(most, int | np.integer) or most < 1:
                raise RequestError("max_per", f"max_per of '{name}' must be a whole number from 1, but got {most!r}.")
        return {self._item_feature("max_per", name).name: most for name, most in (rules.max_per or {}).items()}

    def _numbers(self, item_ids: Sequence[Id]) -> np.ndarray:
        """Item numbers, with 0 for an unknown id."""
        texts = [item_id if type(item_id) is str else id_text(item_id) for item_id in item_ids]
        numbers = self.snapshot.item_ids.numbers(texts)
        if not numbers.all():
            for place in np.flatnonzero(numbers == 0):
                numbers[place] = self.snapshot.item_ids.number(texts[place])
            self.unknown_items |= dict.fromkeys(texts[place] for place in np.flatnonzero(numbers == 0))
        return numbers

    def _extended(self, stored: Histories, events: list[Any]) -> Histories:
        ratings, given, times = np.full(len(events), np.nan, np.float32), [None] * len(events), None
        try:
            if set(map(type, events)) != {str}:
                events, ratings[:], given = map(list, zip(*map(read_event, events), strict=True))
            timed = len(stored.items) or given.count(None) < len(given)
            if timed and (data_end := self.snapshot.last_time) is not None:
                times = event_times(given, data_end)
        except ValueError as mistake:
            raise RequestError("history", str(mistake)) from None
        items = self._numbers(events)
        if self.snapshot.min_rating is not None:
            low = ratings < self.snapshot.min_rating
            self._low_rated, items = items[low], items * ~low
        known = items > 0
        history = Histories.single(items[known], ratings[known], None if times is None else times[known])
        history = in_time_order(stored.followed_by(history) if len(stored.items) else history)
        if not self.snapshot.repeats:
            return once_each(history)
        self._low_rated = np.setdiff1d(self._low_rated, history.items) if len(self._low_rated) else self._low_rated
        return history

    def _codes(self, given: Mapping[str, Any]) -> Codes:
        codes = {}
        for name, value in given.items():
            feature = _named(self.snapshot.features, name) or _refuse("features", name, self.snapshot.features)
            if value is not None:
                codes[feature.name] = np.array([self._encoded(feature, value) or [0]], np.int64)
        return codes

    def _encoded(self, feature: Feature, value: Any) -> list[int]:
        codes, unseen = feature.encode_typed(value)
        if unseen:
            self.unknown_features.setdefault(feature.name, []).extend(unseen)
        return codes

    def _item_feature(self, argument: str, name: str) -> Feature:
        if not (features := self.snapshot.item_features):
            raise RequestError(
                argument,
                f"{argument} needs categorical features of the items, and there are none here. Name them under "
                "'items: categorical:' in the dataset's YAML, then run and export the model again.",
            )
        return _named(features, name) or _refuse(argument, name, features)


def _named(features: list[Feature], name: str) -> Feature | None:
    by_name = {feature.name.lower(): feature for feature in features} | {f.name: f for f in features}
    return by_name.get(name) or by_name.get(name.lower())


def _refuse(argument: str, name: str, features: list[Feature]) -> NoReturn:
    raise RequestError(argument, str(unknown("feature", name, [feature.name for feature in features])))


def _as_list(values: Any) -> list[Any]:
    """A single id or value stands for a list of one."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]


def id_text(id_: Any) -> str:
    # pandas turns whole numbers into floats wherever a row or column also holds a rating or a gap.
    return str(int(id_)) if isinstance(id_, float | np.floating) and id_.is_integer() else str(id_)
