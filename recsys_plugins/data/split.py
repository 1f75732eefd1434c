"""The split into training, validation and test rows that all models of an experiment share."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.clicks import LONGEST_HISTORY, Clicks
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.ordering import instant_keys, order_of_instants, share_an_instant, user_groups
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split_info import SplitInfo
from recsys_plugins.data.splitters.base import PARTS
from recsys_plugins.data.stage import STAGES, Stage, StageName
from recsys_plugins.data.task import Task


@dataclass(frozen=True, eq=False)
class Split:
    """A dataset that has been divided into training, validation and test rows.

    Attributes:
        info: The protocol and other facts about the split.
        user_ids: The map between user ids and user numbers.
        item_ids: The map between item ids and item numbers.
        users: The features of the users.
        items: The features of the items.
        parts: The rows of each part, under the names in `PARTS`. They have `user` and `item` numbers, and `rating` and
            `timestamp` if the dataset has those. They are sorted by user, oldest first. Under next-click, each user
            is one session, and each part holds whole sessions.
        negatives: For each stage, the `user` and `item` of the sampled negatives. Empty under full ranking.
        low_rated: The pairs that `min_rating` dropped. Evaluation ignores them, but they are never recommended.
        unsold: The features of the items without any event. They can be recommended, but are not evaluated.
        known_after: For "valid" and "test", all rows as they stand at the end of that part, each with the number of its
            `part`. An entry exists only if these are not simply the rows of the parts so far: a rating was raised, a
            purchase was returned, or some events are not graded. `rows` and `histories` take it into account.
        hidden_after: For "train", "valid" and "test", further pairs that are not listed from the end of that part on:
            dislikes and, under `protocol.target_events` without repeats, the pairs that have had a target event.
        line_values: If the data has prices: for "valid" and "test", the `user`, `item` and `value` of each line of a
            graded kind from that part's time, repeats included. The value is price times the quantity not returned.
        baskets: The `user`, `item`, `timestamp` and `basket` of the rows of those users whose baskets are not simply
            their rows of equal time, or None if there are none. It is only for display, and `basket` is a hash.
    """

    TABLES_BY_PART: ClassVar = ("known_after", "hidden_after", "line_values")

    info: SplitInfo
    user_ids: Ids
    item_ids: Ids
    users: FeatureTable
    items: FeatureTable
    parts: dict[str, pd.DataFrame]
    negatives: dict[str, pd.DataFrame]
    low_rated: pd.DataFrame
    unsold: FeatureTable = field(default_factory=FeatureTable)
    known_after: dict[str, pd.DataFrame] = field(default_factory=dict)
    hidden_after: dict[str, pd.DataFrame] = field(default_factory=dict)
    line_values: dict[str, pd.DataFrame] = field(default_factory=dict)
    baskets: pd.DataFrame | None = None
    _histories: dict[tuple[str, ...], Histories] = field(default_factory=dict, init=False, repr=False)
    _clicks: dict[str, Clicks] = field(default_factory=dict, init=False, repr=False)
    _stages: dict[StageName, Stage] = field(default_factory=dict, init=False, repr=False)

    @property
    def protocol(self) -> Protocol:
        """The settings that made the split."""
        return self.info.protocol

    @property
    def valid_in_history(self) -> bool:
        """Whether a model that takes a history is given the validation items at test."""
        protocol = self.protocol
        return (protocol.splitter.valid_in_history and protocol.valid_in_history) or protocol.refits(takes_history=True)

    @property
    def grades_clicks(self) -> bool:
        """Whether each user is one session, and each held-out click gets a list of its own."""
        return self.protocol.splitter.grades_clicks

    @property
    def user_noun(self) -> str:
        """What tables and messages call one of the split's users."""
        return "session" if self.grades_clicks else "user"

    def clicks(self, stage: str) -> Clicks:
        """Return the graded clicks of "valid" or "test", for a split that `grades_clicks`."""
        if stage not in self._clicks:
            last_only = self.protocol.last_click_only
            self._clicks[stage] = Clicks.of(self.parts[stage], self.histories(stage), self.user_ids, last_only)
        return self._clicks[stage]

    def list_ids(self, stage: str) -> Ids:
        """Return the ids of the rows of a stage and of its lists: those of the users, or of the graded clicks."""
        return self.clicks(stage).ids if self.grades_clicks else self.user_ids

    def graded(self, stage: str) -> pd.DataFrame:
        """Return the rows that are the targets of "valid" or "test". The column `user` holds numbers of `list_ids`."""
        return self.clicks(stage).rows if self.grades_clicks else self.parts[stage]

    def rows(self, *parts: str) -> pd.DataFrame:
        """Return the rows of one or more parts as one table, sorted by user and oldest first.

        With "train" among the parts, these are all rows as they stand at the end of the last one.

        Args:
            *parts: Names such as "train" and "valid". A part that this split does not have is skipped.
        """
        frames = self._tables(parts)
        if len(frames) == 1:
            return frames[0]
        rows = pd.concat(frames, ignore_index=True)
        keys = ["user", "timestamp"] if "timestamp" in rows and not self.info.ordered else ["user"]
        return rows.sort_values(keys, kind="stable", ignore_index=True)

    def histories(self, *parts: str) -> Histories:
        """Return the rows of one or more parts as histories, in which the row is the user's number.

        Args:
            *parts: Names such as "train" and "valid". A part that this split does not have is skipped.

        Returns:
            The events in the same order as `rows` gives them. All callers share the arrays, so they are read-only.
        """
        present = tuple(part for part in PARTS if part in parts and part in self.parts)
        if present not in self._histories:
            tables = self._tables(present)
            if len(tables) > 1 and ("train",) in self._histories and present[0] == "train":
                # Converting the training rows again would hold their times and ratings twice.
                histories = self._joined([self.histories("train"), *map(self._histories_of, tables[1:])])
            else:
                histories = self._joined([self._histories_of(rows) for rows in tables])
            for array in (histories.items, histories.ratings, histories.times):
                if array is not None:
                    array.flags.writeable = False
            self._histories[present] = histories
        return self._histories[present]

    def _tables(self, parts: tuple[str, ...]) -> list[pd.DataFrame]:
        """Return the tables that together hold the rows of these parts, the earliest first."""
        present = [part for part in PARTS if part in parts and part in self.parts]
        if "train" not in present or (known := self.known_after.get(present[-1])) is None:
            return [self.parts[part] for part in present]
        wanted = known["part"].isin([PARTS.index(part) for part in present])
        return [(known if wanted.all() else known[wanted].reset_index(drop=True)).drop(columns="part")]

    def _histories_of(self, rows: pd.DataFrame) -> Histories:
        """Return the histories of a single table, with times as dates where they stand for dates."""
        if "timestamp" in rows:
            rows = rows.assign(timestamp=self.calendar(rows["timestamp"]))
        return Histories.of_users(rows, self.user_ids.size, self.protocol.ties == "file")

    def _joined(self, parts: list[Histories]) -> Histories:
        """Join the histories of several parts into one history for each user, oldest first."""
        # Joining from the last part backwards copies the large training part only once.
        joined = reduce(lambda later, earlier: earlier.followed_by(later), reversed(parts))
        if len(parts) > 1 and joined.times is not None and not self.info.ordered:
            users = np.repeat(np.arange(len(joined), dtype=np.int32), joined.lengths)
            for group in user_groups(users):
                order = group[order_of_instants(instant_keys(users[group], joined.times[group]))]
                for array in (joined.items, joined.ratings, joined.times):
                    if array.flags.writeable:  # Ratings that are all missing are read-only, and need no sorting.
                        array[group] = array[order]
        return joined

    def calendar(self, times: pd.Series) -> pd.Series:
        """Convert times of this split to dates. If the split's times do not stand for dates, return them unchanged."""
        if self._has_dates and times.empty:
            return times if times.dtype.kind == "M" else times.astype("datetime64[s]")
        dates = as_dates(times) if self._has_dates else None
        return times if dates is None else dates

    @cached_property
    def _has_dates(self) -> bool:
        """Whether the times stand for dates. It is decided for the whole split, so that all parts agree."""
        ends = [rows["timestamp"].agg(end) for rows in self.parts.values() if len(rows) for end in ("min", "max")]
        return all(as_dates(pd.Series([end])) is not None for end in ends)

    @cached_property
    def task(self) -> Task:
        """The facts about the evaluation that a model may use in training."""
        return self.protocol.splitter.task(self.parts, self.calendar) if self.info.ordered else Task(grades="sample")

    @cached_property
    def tied_share(self) -> float | None:
        """The share of test rows that have the same time as a row in their user's history, or None without times."""
        test = self.parts["test"]
        if "timestamp" not in test or test.empty:
            return None
        earlier = [self.parts[part] for part in ("train", "known", "valid") if part in self.parts]
        return float(share_an_instant(test, earlier).mean())

    def notes(self) -> list[str]:
        """Return sentences that a reader needs in order to interpret any figure from this split."""
        notes = []
        if self.info.ordered and self.tied_share:
            meaning = (
                "predicting the file's next row, which is the next event only if the file is in the order of events"
                if self.protocol.ties == "file"
                else "completing a basket or a visit, not predicting a later one"
            )
            share = f"{self.tied_share:.1%} of the test targets have the same time as part of their user's history"
            notes.append(f"{share}. For them, the figures measure {meaning}.")
        if self.grades_clicks and (tied := self.clicks("test").n_tied):
            notes.append(
                f"{tied:,} test clicks have the same time as their session's first, and went ungraded. If the file has "
                "them in their real order, --set protocol.ties=file grades them."
            )
        for stage, name in zip(STAGES, ("validation", "test"), strict=True) if self.grades_clicks else ():
            sizes = np.bincount(self.clicks(stage).sessions[1:], minlength=1)
            if sizes.max() > max(LONGEST_HISTORY, sizes.sum() / 10):
                notes.append(
                    f"One session has {sizes.max():,} of the {sizes.sum():,} {name} clicks, and weighs as much in the "
                    "figures. If it is a bot's, drop it with dataset.filters."
                )
        if round(self.info.ungraded_share or 0, 3):
            notes.append(
                f"{self.info.ungraded_share:.1%} of the held-out events repeat an item that their user had before, "
                "and went ungraded. --set protocol.repeats=true grades repeats of items from before the held-out part, "
                "and --protocol next-click those within a session."
            )
        if half_life := self.info.fallback_half_life:
            unit = " days" if self._has_dates else ""
            notes.append(
                f"The popularity that personalised models fall back to has a half-life of {half_life:g}"
                f"{unit}, as in Trending. That did better on validation than all-time counts."
            )
        return notes

    def stage(self, name: StageName) -> Stage:
        """Return the users, targets and histories with which to evaluate a model.

        Args:
            name: "valid" or "test".
        """
        if name not in self._stages:
            self._stages[name] = self._build_stage(name)
        return self._stages[name]

    def _build_stage(self, name: StageName) -> Stage:
        """Compute what `stage` returns."""
        if self.grades_clicks:
            clicks, n_items = self.clicks(name), self.item_ids.size
            targets = Histories.of_users(clicks.rows, clicks.ids.size).matrix(n_items)
            had, seen = clicks.histories.matrix(n_items), sparse.csr_matrix(targets.shape, dtype=targets.dtype)
            rows, values = np.arange(1, clicks.ids.size), self._target_values(name)
            return Stage(name, rows, targets, clicks.histories, had, seen, None, None, clicks.sessions, values)
        earlier = self._histories_before(name)
        history = earlier if self.valid_in_history else self.histories("train", "known")
        targets = self._matrix(self.parts[name])
        candidates = targets + self._matrix(self.negatives[name]) if self.negatives else None
        only_evaluated = candidates is not None or self.protocol.splitter.tests_new_users
        users = np.unique(self.parts[name]["user"]) if only_evaluated else np.arange(1, self.user_ids.size)
        pool = targets.getnnz(axis=0) > 0 if self.protocol.splitter.tests_new_items else None
        had = earlier.matrix(self.item_ids.size)
        return Stage(
            name, users, targets, history, had, self.seen(name, had), candidates, pool, None, self._target_values(name)
        )

    def _target_values(self, name: StageName) -> sparse.csr_matrix | None:
        """Return the summed value of each target's lines. A graded click has the mean of its item's in the session."""
        if (lines := self.line_values.get(name)) is None:
            return None
        by_pair = lines["value"].astype(float).fillna(0).clip(lower=0).groupby([lines["user"], lines["item"]])
        targets = self.graded(name)[["user", "item"]].drop_duplicates()
        rows, items = targets["user"].to_numpy(), targets["item"].to_numpy()
        users, totals = (
            (self.clicks(name).sessions[rows], by_pair.mean()) if self.grades_clicks else (rows, by_pair.sum())
        )
        values = totals.reindex(pd.MultiIndex.from_arrays([users, items]), fill_value=0).to_numpy()
        return sparse.csr_matrix((values, (rows, items)), (self.list_ids(name).size, self.item_ids.size))

    def _histories_before(self, name: StageName) -> Histories:
        return self.histories("train", "known", "valid") if name == "test" else self.histories("train", "known")

    def seen(self, name: StageName, had: sparse.csr_matrix | None = None) -> sparse.csr_matrix:
        """Return a matrix of users by items that marks what must not be listed at a stage.

        These are the user's earlier items, unless histories keep every event; the pairs in `hidden_after`; and, under
        `protocol.exclude_self`, the item that has the user's id.

        Args:
            name: "valid" or "test".
            had: The matrix of the users' earlier items, if the caller has it already.
        """
        if self.protocol.keeps_every_event:
            seen = sparse.csr_matrix((self.user_ids.size, self.item_ids.size), dtype=np.float32)
        else:
            seen = self._histories_before(name).matrix(self.item_ids.size) if had is None else had
        if (hidden := self.hidden_after.get("valid" if name == "test" else "train")) is not None:
            seen = seen.maximum(self._matrix(hidden))
        return self._with_self_pairs(seen)

    def _with_self_pairs(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        """Under `protocol.exclude_self`, add to a matrix of users by items each pair that shares an id."""
        if not self.protocol.exclude_self:
            return matrix
        as_items = np.append(0, self.item_ids.numbers(self.user_ids.index.tolist()))
        return matrix + self._matrix(pd.DataFrame({"user": np.flatnonzero(as_items), "item": as_items[as_items > 0]}))

    def rating_text(self, rating: float) -> str:
        """Describe a rating in words, such as "rated 3", or return an empty string for NaN.

        If the ratings are the weights of events, the result is the event's name, such as "purchase".
        """
        events = [name for name, weight in self.info.event_weights.items() if np.float32(weight) == np.float32(rating)]
        return " or ".join(events) or ("" if np.isnan(rating) else f"rated {rating:g}")

    def _matrix(self, rows: pd.DataFrame) -> sparse.csr_matrix:
        """Return a matrix of users by items with a 1 for each pair in `rows`, which are sorted by user."""
        return Histories.of_users(rows, self.user_ids.size).matrix(self.item_ids.size)

    def describe(self) -> str:
        """Return one line that names the dataset and the protocol. It is shown with every table of results."""
        protocol, splitter = self.protocol, self.protocol.splitter
        facts = ["given test set" if self.info.given else f"{protocol.split} split"]
        if protocol.hold_out == "highest-rated":
            facts.append("highest-rated item held out")
        elif splitter.holds_out_baskets:
            facts.append(f"last {'basket' if protocol.hold_out == 'last-basket' else 'instant'} held out")
        facts += [f"{key.replace('_', ' ')} {cut}" for key, cut in protocol.cuts.items()]
        if protocol.target_events:
            facts.append(f"only {' and '.join(protocol.target_events)} events graded")
        if protocol.repeats:
            facts.append("repeats graded")
        if protocol.exclude_self:
            facts.append("nobody listed to themself")
        if "timestamp" not in self.parts["train"]:
            if splitter.cuts_each_history:
                facts.append("no times, so seeded random order")
        elif protocol.ties == "file":
            facts.append("ties in file order")
        facts += splitter.facts()
        if protocol.min_rating is not None and "rating" in self.parts["train"]:
            facts.append(f"ratings from {protocol.min_rating:g}")
        if self.negatives:
            most = self.negatives["test"]["user"].value_counts().max()
            facts.append(f"sampled ranking among up to {most} negatives")
        else:
            facts.append("ranking of new items only" if splitter.tests_new_items else "full ranking")
        if protocol.refits(takes_history=True):
            facts.append("refitted on train + validation")
        elif protocol.refits(takes_history=False):
            facts.append("validation rows known at test, as history or by a refit")
        elif not protocol.valid_in_history:
            facts.append("validation rows unknown at test")
        if not protocol.fallback:
            facts.append("no popularity for new users")
        return f"{self.info.dataset}, protocol {protocol.name} ({'; '.join(facts)}). {self.info.caveat}".strip()
