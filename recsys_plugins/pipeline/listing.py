"""The steps from a query to its lists: each member's scorer under the filters, the mixer, the fallback, the caps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import ItemSets
from recsys_plugins.pipeline.filters import Caps, Eligible
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.context import Context, Statistics
from recsys_plugins.pipeline.sources import Source

# In `Slots.fillers`: popularity filled the slot, and no member is named for it.
FALLBACK = -1


@dataclass(frozen=True, eq=False)
class Slots:
    """Lists with the origin of each slot. All arrays have the shape (rows, slots), and item 0 is padding.

    Attributes:
        fillers: The place, among the members that were asked, of the one that filled the slot, or `FALLBACK`.
        sources: What that member's list rested on, as a `Source`.
    """

    items: np.ndarray
    scores: np.ndarray
    fillers: np.ndarray
    sources: np.ndarray

    @classmethod
    def of_one(cls, lists: Lists, sources: np.ndarray) -> "Slots":
        """One member's lists, from the `Source` of each row."""
        by_slot = sources[:, None].repeat(lists.items.shape[1], axis=1)
        return cls(lists.items, lists.scores, _FILLER_OF_SOURCE[by_slot], by_slot)

    @classmethod
    def of_mix(cls, mixed: MixedLists, sources: Mapping[str, np.ndarray]) -> "Slots":
        """A member that could offer a user only popularity is not named for the slots that it filled."""
        by_slot = np.take_along_axis(np.column_stack([sources[name] for name in mixed.members]), mixed.sources, axis=1)
        return cls(mixed.items, mixed.scores, np.where(by_slot == Source.POPULARITY, FALLBACK, mixed.sources), by_slot)

    def row(self, row: int, places: np.ndarray | slice | None = None) -> "Slots":
        """These slots of one row, by default the filled ones."""
        places = slice(np.count_nonzero(self.items[row])) if places is None else places
        return Slots(*(array[row, None][:, places] for array in vars(self).values()))

    def followed_by(self, more: "Slots") -> "Slots":
        """Of single rows without padding. No later score is left higher, so that sorting by score keeps the order."""
        items, scores, fillers, sources = map(np.hstack, zip(vars(self).values(), vars(more).values(), strict=True))
        return Slots(items, np.minimum.accumulate(scores, axis=1), fillers, sources)

    @classmethod
    def stacked(cls, rows: list["Slots"], k: int) -> "Slots":
        """Single rows of up to k slots, one below the other."""
        arrays = [np.zeros((len(rows), k), array.dtype) for array in vars(rows[0]).values()]
        for row, slots in enumerate(rows):
            for array, own in zip(arrays, vars(slots).values(), strict=True):
                array[row, : own.size] = own
        return cls(*arrays)


_FILLER_OF_SOURCE = np.array([FALLBACK if source == Source.POPULARITY else 0 for source in Source])


def make_lists(
    members: list[Member],
    mixer: Mixer | None,
    depth: int,
    statistics: Statistics,
    query: Query,
    k: int,
    eligible: Eligible,
) -> Slots:
    """Exactly min(k, eligible) items for each row. A mixer reads its `members`' lists down to `depth` at most."""
    if mixer is None:
        slots = Slots.of_one(*members[0].best(query, k, eligible))
    else:
        reach = max(k, mixer.depth if mixer.method == "boosted" else depth)
        offers = {member.name: member.best(query, reach, eligible) for member in members}
        context = Context(query, {name: sources for name, (_, sources) in offers.items()}, statistics)
        mixed = mixer.mix({name: lists.resized(reach) for name, (lists, _) in offers.items()}, k, context)
        slots = Slots.of_mix(mixed, context.sources)
    if slots.items.shape[1] == k and np.count_nonzero(slots.items[:, -1]) == len(query):
        return slots
    rows = np.arange(len(query))[:, None]
    return Slots.stacked([_filled(slots.row(r[0]), members[0], query.take(r), k, eligible.take(r)) for r in rows], k)


def _filled(slots: Slots, member: Member, query: Query, k: int, eligible: Eligible) -> Slots:
    """Popular items follow where a stored list has run out, and repeat its last score."""
    if slots.items.size == k:
        return slots
    rest = replace(eligible, hidden=eligible.hidden.union(ItemSets.single(slots.items[0])))
    more = member.fallback.best(query, k - slots.items.size, rest)
    if slots.items.size:
        more = Lists(more.items, np.full_like(more.scores, slots.scores[0, -1]))
    return slots.followed_by(Slots.of_one(more, np.array([Source.POPULARITY])).row(0))


def capped(ask: Callable[[Eligible], Slots], k: int, eligible: Eligible, caps: Caps, n_items: int) -> Slots:
    """One row: going down the lists that `ask` gives, the first k items that keep within `caps`."""
    mask, kept = eligible.mask(0, n_items), None
    while True:
        offered = ask(replace(eligible, allowed=mask)).row(0)
        places, room = list[int](), k - (kept.items.size if kept else 0)
        for place, item in enumerate(offered.items[0].tolist()):
            if len(places) < room and caps.admit(item):
                places.append(place)
        admitted = offered.row(0, np.array(places, int))
        kept = kept.followed_by(admitted) if kept else admitted
        if len(places) in (0, room):
            return kept
        # Asking again without the values that are full reaches the next admissible items at once.
        mask[offered.items[0]] = False
        caps.close(mask)
