"""Make the lists for a query: ask each member, mix their lists, top up with popular items, and apply the caps."""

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

# This value in `Slots.fillers` means that the item was chosen by popularity, and not by a member's model.
FALLBACK = -1


@dataclass(frozen=True, eq=False)
class Slots:
    """Lists that record where each item came from. A slot is one position in one list.

    All arrays have the shape (rows, slots).

    Attributes:
        items: The item numbers, the best first. A list that is too short is padded with 0.
        scores: The items' scores.
        fillers: The index of the member that filled each slot, among the members that were asked, or `FALLBACK`.
        sources: The `Source` of that member's list.
    """

    items: np.ndarray
    scores: np.ndarray
    fillers: np.ndarray
    sources: np.ndarray

    @classmethod
    def of_one(cls, lists: Lists, sources: np.ndarray) -> "Slots":
        """Return the slots of a single member's lists. `sources` holds the `Source` of each row."""
        by_slot = sources[:, None].repeat(lists.items.shape[1], axis=1)
        return cls(lists.items, lists.scores, _FILLER_OF_SOURCE[by_slot], by_slot)

    @classmethod
    def of_mix(cls, mixed: MixedLists, sources: Mapping[str, np.ndarray]) -> "Slots":
        """Return the slots of a hybrid's lists. `sources` holds the `Source` of each row, by member.

        If a member could offer a user only popular items, the slots that it filled are marked as `FALLBACK`.
        """
        by_slot = np.take_along_axis(np.column_stack([sources[name] for name in mixed.members]), mixed.sources, axis=1)
        return cls(mixed.items, mixed.scores, np.where(by_slot == Source.POPULARITY, FALLBACK, mixed.sources), by_slot)

    def row(self, row: int, places: np.ndarray | slice | None = None) -> "Slots":
        """Return one row, reduced to the slots at `places`. By default, these are all slots that are not padding."""
        places = slice(np.count_nonzero(self.items[row])) if places is None else places
        return Slots(*(array[row, None][:, places] for array in vars(self).values()))

    def followed_by(self, more: "Slots") -> "Slots":
        """Join two single lists that have no padding.

        A score that is higher than an earlier one is lowered to it, so that sorting by score keeps the order.
        """
        items, scores, fillers, sources = map(np.hstack, zip(vars(self).values(), vars(more).values(), strict=True))
        return Slots(items, np.minimum.accumulate(scores, axis=1), fillers, sources)

    @classmethod
    def stacked(cls, rows: list["Slots"], k: int) -> "Slots":
        """Combine single lists into one `Slots` with a row for each, padded to k slots."""
        arrays = [np.zeros((len(rows), k), array.dtype) for array in vars(rows[0]).values()]
        for row, slots in enumerate(rows):
            for array, values in zip(arrays, vars(slots).values(), strict=True):
                array[row, : values.size] = values
        return cls(*arrays)


# For a single member, the value of `Slots.fillers` that goes with each `Source`.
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
    """Make a list for each row of a query.

    Args:
        members: A single model, or the models that the mixer mixes, in the mixer's order.
        mixer: Combines the members' lists. It is None for a single model.
        depth: How many items of each member's list the mixer reads, unless k is larger or the mixer sets a depth.
        statistics: Facts about users and items that a learned mixer takes as features.
        query: The users to make lists for.
        k: The length of each list.
        eligible: The items that each list may hold.

    Returns:
        Lists of exactly k items, or of all eligible items where there are fewer.
    """
    if mixer is None:
        slots = Slots.of_one(*members[0].best(query, k, eligible))
    else:
        reach = max(k, mixer.serving_depth(depth))
        offers = {member.name: member.best(query, reach, eligible) for member in members}
        context = Context(query, {name: sources for name, (_, sources) in offers.items()}, statistics)
        mixed = mixer.mix({name: lists.resized(reach) for name, (lists, _) in offers.items()}, k, context)
        slots = Slots.of_mix(mixed, context.sources)
    if slots.items.shape[1] == k and np.count_nonzero(slots.items[:, -1]) == len(query):
        return slots
    rows = np.arange(len(query))[:, None]
    return Slots.stacked([_topped_up(slots.row(r[0]), members[0], query.take(r), k, eligible.take(r)) for r in rows], k)


def _topped_up(slots: Slots, member: Member, query: Query, k: int, eligible: Eligible) -> Slots:
    """Extend a single list to k items with popular items, which all get the list's last score.

    This is needed when a model exports only finished lists, and the filters leave too few of their items.
    """
    if slots.items.size == k:
        return slots
    rest = replace(eligible, hidden=eligible.hidden.union(ItemSets.single(slots.items[0])))
    more = member.fallback.best(query, k - slots.items.size, rest)
    if slots.items.size:
        more = Lists(more.items, np.full_like(more.scores, slots.scores[0, -1]))
    return slots.followed_by(Slots.of_one(more, np.array([Source.POPULARITY])).row(0))


def capped_list(ask: Callable[[Eligible], Slots], k: int, eligible: Eligible, caps: Caps, n_items: int) -> Slots:
    """Make a single list of up to k items, skipping each item that would exceed a cap.

    Args:
        ask: Returns a list of the best items that the given filters allow. It may be called several times.
        k: The length of the list.
        eligible: The items that the list may hold.
        caps: Counts the feature values of the items that are listed. It must be unused so far.
        n_items: The number of item numbers, including padding.
    """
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
        # Ask again without the items already seen, and without those that a cap would now refuse.
        mask[offered.items[0]] = False
        caps.exclude_full(mask)
