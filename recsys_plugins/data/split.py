"""The one split that all models of an experiment share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.core.histories import Histories, elapsed
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.task import Task
from recsys_plugins.settings import Settings

# Only cold users have rows in `unused` (never shown to a model) and `known` (shown, never trained on).
PARTS = ("train", "unused", "known", "valid", "test")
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


@dataclass(frozen=True, eq=False)
class Stage:
    """What validation or test asks. Matrices are user numbers by item numbers."""

    name: StageName
    users: np.ndarray  # those who get a list
    targets: sparse.csr_matrix
    history: Histories  # what a model that takes a history is given
    seen: sparse.csr_matrix  # never listed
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

    @property
    def protocol(self) -> Protocol:
        return self.info.protocol

    @property
    def valid_in_history(self) -> bool:
        """Whether a model that takes a history is given the validation items at test."""
        return self.protocol.split in ("leave-one-out", "time") or self.protocol.refit

    def rows(self, *parts: str) -> pd.DataFrame:
        """The rows of these parts together."""
        frames = [self.parts[part] for part in PARTS if part in parts and part in self.parts]
        if len(frames) == 1:
            return frames[0]
        rows = pd.concat(frames, ignore_index=True)
        keys = ["user", "timestamp"] if "timestamp" in rows and not self.info.ordered else ["user"]
        return rows.sort_values(keys, kind="stable", ignore_index=True)

    def histories(self, *parts: str) -> Histories:
        return Histories.of_users(self.rows(*parts), self.user_ids.size, self.protocol.ties == "file")

    @cached_property
    def task(self) -> Task:
        """What models are told about the evaluation."""
        if not self.info.ordered or self.protocol.split in ("random", "cold-items"):
            return Task(grades="sample")
        if self.protocol.split != "time":
            return Task(grades="event")
        train, valid = (self.histories(part).times for part in ("train", "valid"))
        assert train is not None and valid is not None
        return Task(grades="period", period=float(elapsed(train.max(), valid.max())))

    @cached_property
    def tied_share(self) -> float | None:
        """The share of test rows that have the same time as a row in their user's history. None without times."""
        test = self.parts["test"]
        if "timestamp" not in test or test.empty:
            return None
        instants = pd.MultiIndex.from_frame(test[["user", "timestamp"]])
        tied = np.zeros(len(test), bool)
        earliest = np.full(self.user_ids.size, test["timestamp"].to_numpy().max())
        np.minimum.at(earliest, test["user"].to_numpy(), test["timestamp"].to_numpy())
        for part in self.parts.keys() & {"train", "known", "valid"}:
            rows = self.parts[part][["user", "timestamp"]]
            tied |= instants.isin(pd.MultiIndex.from_frame(rows[rows["timestamp"] >= earliest[rows["user"]]]))
        return float(tied.mean())

    def notes(self) -> list[str]:
        """What a reader must know about every figure on this split."""
        if not (self.tied_share and self.info.ordered):
            return []
        meaning = (
            "predicting the file's next row, which is the next event only if the file is in the order of events"
            if self.protocol.ties == "file"
            else "completing a basket or a sitting, not predicting a later one"
        )
        share = f"{self.tied_share:.1%} of the test targets have the same time as part of their user's history"
        return [f"{share}. For them, the figures measure {meaning}."]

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

    def _stage(self, name: StageName, history: Histories, seen: Histories) -> Stage:
        targets = self._matrix(self.parts[name])
        candidates = targets + self._matrix(self.negatives[name]) if self.negatives else None
        only_evaluated = candidates is not None or self.protocol.split == "cold-users"
        users = np.unique(self.parts[name]["user"]) if only_evaluated else np.arange(1, self.user_ids.size)
        pool = targets.getnnz(axis=0) > 0 if self.protocol.split == "cold-items" else None
        return Stage(name, users, targets, history, seen.matrix(self.item_ids.size), candidates, pool)

    def _matrix(self, rows: pd.DataFrame) -> sparse.csr_matrix:
        return Histories.of_users(rows, self.user_ids.size).matrix(self.item_ids.size)

    def describe(self) -> str:
        """One line that every table carries, so that no figure stands without its protocol."""
        protocol = self.protocol
        facts = ["given test set" if self.info.given else f"{protocol.split} split"]
        if protocol.hold_out != "last":
            facts.append(f"{protocol.hold_out} item held out")
        if "timestamp" not in self.parts["train"]:
            if protocol.split in ("leave-one-out", "cold-users"):
                facts.append("no times, so seeded random order")
        elif protocol.ties == "file":
            facts.append("ties in file order")
        if protocol.split == "cold-users":
            facts.append(f"{protocol.known_items} known items")
        if protocol.min_rating is not None and "rating" in self.parts["train"]:
            facts.append(f"ratings from {protocol.min_rating:g}")
        if self.negatives:
            most = self.negatives["test"]["user"].value_counts().max()
            facts.append(f"sampled ranking among up to {most} negatives")
        else:
            facts.append("ranking of new items only" if protocol.split == "cold-items" else "full ranking")
        if protocol.refit:
            facts.append("refitted on train + validation")
        return f"{self.info.dataset}, protocol {protocol.name} ({'; '.join(facts)}). {self.info.caveat}".strip()
