"""The one split that all models of an experiment share."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.ordering import instant_keys, share_an_instant, user_groups
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.splitters.base import PARTS
from recsys_plugins.data.task import Task
from recsys_plugins.settings import Settings

StageName = Literal["valid", "test"]
STAGES: tuple[StageName, ...] = ("valid", "test")


class Summary(Settings):
    """`rows_read` is `interactions` plus all that were dropped."""

    rows_read: int
    interactions: int
    users: int
    items: int
    dropped: dict[str, int]


class SplitInfo(Settings):
    dataset: str
    caveat: str
    protocol: Protocol
    summary: Summary
    given: bool  # the test rows came from the user
    ordered: bool  # times are known, and no user has a training row after a held-out one
    ungraded_share: float | None = None  # of the events from the start of test on: repeats that were dropped
    event_weights: dict[str, float] = {}  # by event name, if the ratings are such weights
    fallback_half_life: float | None = None  # of the popularity that new users get; None counts all time alike


@dataclass(frozen=True, eq=False)
class Stage:
    """What validation or test asks. Matrices are user numbers by item numbers."""

    name: StageName
    users: np.ndarray  # those who get a list
    targets: sparse.csr_matrix
    history: Histories  # what a model that takes a history is given
    had: sparse.csr_matrix  # each user's items before this stage
    seen: sparse.csr_matrix  # never listed: `had` unless the protocol allows repeats, and any excluded self
    candidates: sparse.csr_matrix | None  # if sampled, all that each user's list may hold
    pool: np.ndarray | None  # if not the whole catalogue, a mask of the items that may be listed

    @cached_property
    def evaluated(self) -> np.ndarray:
        """The users who have a target. Every metric is a mean over them."""
        return np.flatnonzero(self.targets.getnnz(axis=1))


@dataclass(frozen=True, eq=False)
class Split:
    """Rows hold `user` and `item` numbers, and `rating` and `timestamp` where known, by user, oldest first."""

    info: SplitInfo
    user_ids: Ids
    item_ids: Ids
    users: FeatureTable
    items: FeatureTable
    parts: dict[str, pd.DataFrame]
    negatives: dict[str, pd.DataFrame]  # by stage; empty under full ranking
    low_rated: pd.DataFrame  # pairs that `min_rating` dropped: no part of evaluation, but never recommended
    unsold: FeatureTable = field(default_factory=FeatureTable)  # items without any row: served, but not evaluated

    @property
    def protocol(self) -> Protocol:
        return self.info.protocol

    @property
    def valid_in_history(self) -> bool:
        """Whether a model that takes a history is given the validation items at test."""
        return self.protocol.splitter.valid_in_history or bool(self.protocol.refit)

    def rows(self, *parts: str) -> pd.DataFrame:
        """The rows of these parts together."""
        frames = [self.parts[part] for part in PARTS if part in parts and part in self.parts]
        if len(frames) == 1:
            return frames[0]
        rows = pd.concat(frames, ignore_index=True)
        keys = ["user", "timestamp"] if "timestamp" in rows and not self.info.ordered else ["user"]
        return rows.sort_values(keys, kind="stable", ignore_index=True)

    def histories(self, *parts: str) -> Histories:
        """The rows of these parts by user number, in the order of `rows`. All callers share them, read-only."""
        present = tuple(part for part in PARTS if part in parts and part in self.parts)
        if present not in self._histories:
            histories = self._joined([self._histories_of(part) for part in present])
            for array in (histories.items, histories.ratings, histories.times):
                if array is not None:
                    array.flags.writeable = False
            self._histories[present] = histories
        return self._histories[present]

    @cached_property
    def _histories(self) -> dict[tuple[str, ...], Histories]:
        return {}

    def _histories_of(self, part: str) -> Histories:
        rows = self.parts[part]
        if "timestamp" in rows:
            rows = rows.assign(timestamp=self.calendar(rows["timestamp"]))
        return Histories.of_users(rows, self.user_ids.size, self.protocol.ties == "file")

    def _joined(self, parts: list[Histories]) -> Histories:
        # From the last part back, so that the large training part is copied once.
        joined = reduce(lambda later, earlier: earlier.followed_by(later), reversed(parts))
        if len(parts) > 1 and joined.times is not None and not self.info.ordered:
            users = np.repeat(np.arange(len(joined), dtype=np.int32), joined.lengths)
            for group in user_groups(users):
                order = group[np.argsort(instant_keys(users[group], joined.times[group]), kind="stable")]
                for array in (joined.items, joined.ratings, joined.times):
                    if array.flags.writeable:  # ratings that are all missing are not
                        array[group] = array[order]
        return joined

    def calendar(self, times: pd.Series) -> pd.Series:
        """Times of this split as dates, or as they are if they are mere counters."""
        dates = as_dates(times) if self._dated and len(times) else None
        return times if dates is None else dates

    @cached_property
    def _dated(self) -> bool:
        # Decided for the whole split, so that no two parts read their numbers differently.
        ends = [rows["timestamp"].agg(end) for rows in self.parts.values() if len(rows) for end in ("min", "max")]
        return all(as_dates(pd.Series([end])) is not None for end in ends)

    @cached_property
    def task(self) -> Task:
        """What models are told about the evaluation."""
        return self.protocol.splitter.task(self.parts, self.calendar) if self.info.ordered else Task(grades="sample")

    @cached_property
    def tied_share(self) -> float | None:
        """The share of test rows that have the same time as a row in their user's history. None without times."""
        test = self.parts["test"]
        if "timestamp" not in test or test.empty:
            return None
        earlier = [self.parts[part] for part in ("train", "known", "valid") if part in self.parts]
        return float(share_an_instant(test, earlier).mean())

    def notes(self) -> list[str]:
        """What a reader must know about every figure on this split."""
        notes = []
        if self.info.ordered and self.tied_share:
            meaning = (
                "predicting the file's next row, which is the next event only if the file is in the order of events"
                if self.protocol.ties == "file"
                else "completing a basket or a sitting, not predicting a later one"
            )
            share = f"{self.tied_share:.1%} of the test targets have the same time as part of their user's history"
            notes.append(f"{share}. For them, the figures measure {meaning}.")
        if round(self.info.ungraded_share or 0, 3):
            notes.append(
                f"{self.info.ungraded_share:.1%} of the held-out events repeat an item that their user had before, "
                "and went ungraded. --set protocol.repeats=true grades them."
            )
        if half_life := self.info.fallback_half_life:
            unit = " days" if self._dated else ""
            notes.append(
                f"The popularity that personalised models fall back to has a half-life of {half_life:g}"
                f"{unit}, as in Trending. That did better on validation than all-time counts."
            )
        return notes

    def stage(self, name: StageName) -> Stage:
        return self._valid if name == "valid" else self._test

    @cached_property
    def _valid(self) -> Stage:
        history = self.histories("train", "known")
        return self._stage("valid", history, history)

    @cached_property
    def _test(self) -> Stage:
        seen = self.histories("train", "known", "valid")
        return self._stage("test", seen if self.valid_in_history else self._valid.history, seen)

    def _stage(self, name: StageName, history: Histories, earlier: Histories) -> Stage:
        targets = self._matrix(self.parts[name])
        candidates = targets + self._matrix(self.negatives[name]) if self.negatives else None
        only_evaluated = candidates is not None or self.protocol.splitter.tests_new_users
        users = np.unique(self.parts[name]["user"]) if only_evaluated else np.arange(1, self.user_ids.size)
        pool = targets.getnnz(axis=0) > 0 if self.protocol.splitter.tests_new_items else None
        had = earlier.matrix(self.item_ids.size)
        seen = sparse.csr_matrix(had.shape, dtype=had.dtype) if self.protocol.repeats else had
        seen = self.with_selves(seen)
        return Stage(name, users, targets, history, had, seen, candidates, pool)

    def with_selves(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        """A matrix of users by items, with each user's own id marked among the items under `protocol.exclude_self`."""
        if not self.protocol.exclude_self:
            return matrix
        selves = np.append(0, self.item_ids.numbers(self.user_ids.index.tolist()))
        return matrix + self._matrix(pd.DataFrame({"user": np.flatnonzero(selves), "item": selves[selves > 0]}))

    def rating_text(self, rating: float) -> str:
        """For people: "rated 3", or the event that has this weight, such as "purchase". Empty for NaN."""
        events = [name for name, weight in self.info.event_weights.items() if np.float32(weight) == np.float32(rating)]
        return " or ".join(events) or ("" if np.isnan(rating) else f"rated {rating:g}")

    def _matrix(self, rows: pd.DataFrame) -> sparse.csr_matrix:
        return Histories.of_users(rows, self.user_ids.size).matrix(self.item_ids.size)

    def describe(self) -> str:
        """One line that every table carries, so that no figure stands without its protocol."""
        protocol, splitter = self.protocol, self.protocol.splitter
        facts = ["given test set" if self.info.given else f"{protocol.split} split"]
        if protocol.hold_out == "highest-rated":
            facts.append("highest-rated item held out")
        elif splitter.holds_out_baskets:
            facts.append(f"last {'basket' if protocol.hold_out == 'last-basket' else 'instant'} held out")
        facts += [f"{key.replace('_', ' ')} {cut}" for key, cut in protocol.cuts.items()]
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
        return f"{self.info.dataset}, protocol {protocol.name} ({'; '.join(facts)}). {self.info.caveat}".strip()
