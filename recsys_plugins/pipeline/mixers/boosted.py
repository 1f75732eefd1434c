"""Rank the members' candidates by boosted trees, which also see the items and the user's history."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.core.ranking import rank
from recsys_plugins.data.protocols import Depth
from recsys_plugins.data.split import Split
from recsys_plugins.evaluation.metrics import find_hits
from recsys_plugins.pipeline.mixers import trees
from recsys_plugins.pipeline.mixers.base import Folds, TuningData
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.pipeline.mixers.features import AGREEMENT, RANK, Candidates
from recsys_plugins.settings import DEFAULT_SEED, Settings
from recsys_plugins.storage import fingerprint

ROWS_AT_ONCE = 1024
# How many items of each member's list are candidates.
DEPTH = 50
# These two limit the time and memory that training takes, whatever the size of the data.
MAX_USERS = 20_000
MISSES_PER_USER = 50
# When validation is one period of time, all its users share the same promotions and holidays. The trees learn those,
# and cross-fitting over users cannot detect it. Adding the strongest member's ranking with this weight gives up some
# gain, but makes the losses in later periods much smaller. docs/results.md has the figures.
PERIOD_ANCHOR = 1.0


class Ranker(Settings):
    """Gradient-boosted trees, whose output is added to a score for how well the members agree on a candidate."""

    importances: dict[str, float] = Field(description="Each feature's share of the gain, in column order.")
    repeats: bool = Field(description="Whether items from the user's history can be candidates.")
    by_period: bool = Field(description="Whether lists are for the end of the data, not each user's latest event.")
    sessions: bool = Field(False, description="Whether each history is one session, whose next click is predicted.")
    anchor: float = Field(0, ge=0, description="The weight with which the strongest member's ranking is added.")
    digest: str = Field(description="A checksum of features and trees, since damaged trees can crash LightGBM.")
    trees: str = Field(repr=False, description="The trees, in LightGBM's text format.")

    @model_validator(mode="after")
    def _require_matching_digest(self) -> Self:
        if self.digest != fingerprint(list(self.importances), self.trees):
            raise ValueError("the trees or their features were changed. Make them again with: recsys tune-hybrid")
        return self

    @classmethod
    def train(cls, split: Split, features: dict[str, np.ndarray], is_hit: np.ndarray, rows: np.ndarray) -> Self:
        """Grow the trees on examples that are sorted by `rows`, which says which user each belongs to."""
        names, by_period = list(features), split.task.grades == "period"
        table, group_sizes = as_table(features, names), np.unique(rows, return_counts=True)[1]
        text, gains = trees.grow(
            split.task.sessions, data=table, label=is_hit, group=group_sizes, init_score=prior(features[AGREEMENT])
        )
        shares = (np.array(gains) / (sum(gains) or 1)).round(4).tolist()
        return cls(
            importances=dict(zip(names, shares, strict=True)),
            repeats=split.task.repeats,
            by_period=by_period,
            sessions=split.task.sessions,
            anchor=PERIOD_ANCHOR if by_period else 0,
            digest=fingerprint(names, text),
            trees=text,
        )

    def scores(self, candidates: Candidates) -> np.ndarray:
        """Return the score of each candidate. Shape (candidates,)."""
        features = candidates.features(self.repeats, self.by_period, self.sessions)
        scores = prior(features[AGREEMENT]) + trees.predict(self.trees, as_table(features, list(self.importances)))
        if not self.anchor:
            return scores
        # The rank feature is 1 + log(depth / rank). It is 0 for an unlisted item, which counts as rank e * depth.
        strongest = features[RANK.format(next(iter(candidates.pool.lists)))]
        return scores + self.anchor * prior(candidates.vote(strongest - 1))


class Boosted(Settings):
    """Ranks the first `depth` items of all members' lists with `ranker`. Items from further down come after those."""

    method: Literal["boosted"] = "boosted"
    members: list[str] = Field(min_length=1, description="The members' names, the strongest first.")
    depth: Depth = Field(description="How many items of each member's list are candidates.")
    ranker: Ranker | None = Field(None, description="The trees. Without them, the mix is its first member alone.")

    @classmethod
    def tuning_depth(cls, split: Split) -> int:
        """Return `DEPTH`, or the largest cut-off if that is more, but no more than the saved lists hold."""
        return min(max(DEPTH, *split.protocol.topk), split.protocol.list_depth)

    @classmethod
    def proposals(cls, data: TuningData, folds: Folds) -> Iterator[list[Self]]:
        """Propose each member alone, and trees that are grown on the users outside the fold."""
        names, (features, is_hit, rows) = data.members, _training_examples(data)
        alone = [cls(members=[first, *(name for name in names if name != first)], depth=data.depth) for first in names]
        for left_out in folds:
            kept = data.row_folds[rows] != left_out
            columns = {name: values[kept] for name, values in features.items()}
            ranker = Ranker.train(data.split, columns, is_hit[kept], rows[kept]) if kept.any() else None
            yield [*alone, cls(members=names, depth=data.depth, ranker=ranker)] if ranker else alone

    def serving_depth(self, saved_depth: int) -> int:
        """Return how many items a pipeline asks of each member. The trees score no more than `depth` of them."""
        return self.depth

    def pruned(self) -> Self:
        """Return the same mixer, with only its first member if it has no trees."""
        return self if self.ranker else self.model_copy(update={"members": self.members[:1]})

    def describe(self) -> str:
        return f"boosted trees on {', '.join(self.members)}" if self.ranker else f"{self.members[0]} alone"

    def mix(self, lists: Mapping[str, Lists], k: int, context: Context) -> MixedLists:
        """Mix each row's lists into one of k items. Each slot is credited to the member that ranks it highest."""
        n_rows, active = len(context.query), self.pruned().members
        mixed = MixedLists.blank(n_rows, k, self.members)
        for start in range(0, n_rows, ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, n_rows))
            block = context if len(rows) == n_rows else context.take(rows)
            candidates = Candidates.of({model: lists[model].take(rows) for model in active}, self.depth, k, block)
            mixed.items[rows], mixed.scores[rows], mixed.sources[rows] = self._best(candidates, k)
        return mixed

    def _best(self, candidates: Candidates, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's best k items, their scores, and the members that they are credited to."""
        pool, scores = candidates.pool, -candidates.best_ranks.astype(np.float32)
        if self.ranker:
            tree_scores = np.zeros_like(scores)
            tree_scores.ravel()[candidates.cells] = self.ranker.scores(candidates)
            # Items that the trees do not score go below all those that they do, in the order of their best rank.
            scores += tree_scores.min(axis=1, keepdims=True)
            scores.ravel()[candidates.cells] = tree_scores.ravel()[candidates.cells]
        best = rank(scores, k, allowed=pool.items > 0).resized(k)
        return pool.items_at(best.items), best.scores, np.take_along_axis(candidates.best_members, best.items, axis=1)


def _training_examples(data: TuningData) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Return the features, the label and the user's row for every hit among the candidates and a sample of misses."""
    rng, task, blocks = np.random.default_rng(DEFAULT_SEED), data.split.task, []
    # Users are numbered by a hash of their id, so the first rows are a random sample.
    n_users = min(len(data.row_folds), MAX_USERS)
    for rows in np.array_split(np.arange(n_users), n_users // ROWS_AT_ONCE + 1):
        block_lists = {model: lists.take(rows) for model, lists in data.lists.items()}
        candidates = Candidates.of(block_lists, data.depth, data.depth, data.context.take(rows))
        items, owners = candidates.pool.items, candidates.rows
        is_hit = find_hits(items, data.targets[rows], items.shape[1])[0].take(candidates.cells)
        n_hits, n_candidates = np.bincount(owners, is_hit)[owners], np.bincount(owners)[owners]
        # A user without a hit teaches the trees nothing about order, so only the other users' misses are sampled.
        kept = is_hit | ((n_hits > 0) & (rng.random(len(is_hit)) * n_candidates < MISSES_PER_USER))
        sample = replace(candidates, cells=candidates.cells[kept])
        features = sample.features(task.repeats, task.grades == "period", task.sessions)
        blocks.append((as_table(features, list(features)), is_hit[kept], rows[owners[kept]]))
    table, is_hit, rows = map(np.concatenate, zip(*blocks, strict=True))
    return dict(zip(features, table.T, strict=True)), is_hit, rows


def prior(agreement: np.ndarray) -> np.ndarray:
    """Return the score that the trees start from. With little data, the mix then stays close to rank fusion."""
    return np.log(agreement)


def as_table(features: Mapping[str, np.ndarray], names: list[str]) -> np.ndarray:
    """Return the named features as a float32 table of shape (candidates, names).

    If newer data no longer has one of the features, its column is NaN, which LightGBM treats as missing.
    """
    table = np.full((len(names), len(features[AGREEMENT])), np.nan, np.float32)
    for column, name in zip(table, names, strict=True):
        if name in features:
            column[:] = features[name]
    return table.T
