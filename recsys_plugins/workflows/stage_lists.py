"""Make a saved run's test lists again under rules, through the pipeline that serves.

The pipeline has the evaluated weights, and knows only the events from before the test set.
"""

from dataclasses import replace

import numpy as np

from recsys_plugins.console import prints_to_stderr, track
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import NO_ITEMS, ItemSets, rows_at_once
from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import StageName
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.requests import RequestReader
from recsys_plugins.pipeline.rules import Rules
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.hybrid_settings import saved_members


def stage_snapshot(split: Split, stage: StageName) -> DataSnapshot:
    """Return a snapshot with only the events from before a stage. It hides no items, since `Stage.seen` has those."""
    earlier = split.stage(stage).history
    if split.grades_clicks:
        # The histories of clicks overlap and belong to held-out sessions, so statistics use the finished sessions.
        earlier = split.histories("train", "valid") if stage == "test" else split.histories("train")
    nothing = ItemSets(np.zeros(split.user_ids.size + 1, int), NO_ITEMS.indices)
    return replace(DataSnapshot.of(split), histories=earlier, low_rated=nothing)


def has_models(run: Run) -> bool:
    """Return whether a run can make new lists, which imported lists and a hybrid of them cannot."""
    return all(member.kind == "model" for member in saved_members(run)[1])


class RuledLists:
    """Makes the test lists that saved runs would have served under some rules.

    Args:
        split: The split of the runs.
        rules: The rules, as `recommend` takes them. A mistake in them raises a `UserError` at once.

    Attributes:
        notes: Sentences on the ids and feature values in the rules that the data lacks.
    """

    def __init__(self, split: Split, rules: Rules) -> None:
        self._split, self._stage, self._rules = split, split.stage("test"), rules
        self._reader = reader = RequestReader(stage_snapshot(split, "test"))
        self._filters, self._caps = reader.eligible(NO_ITEMS, rules, self._stage.pool), reader.caps(rules)
        self._request(self._stage.evaluated[:1])  # This checks the rule `only`.
        self.notes = reader.notes()

    @prints_to_stderr()
    def of(self, run: Run, k: int) -> Lists:
        """Return the top `k` of each evaluated user, for a run that `has_models`. The other users' rows are empty."""
        pipeline, stage = self._pipeline(run), self._stage
        # A pipeline takes one mask of allowed items for a whole query, so users whose masks differ are asked singly.
        singly = self._rules.get("only") == "known" or stage.candidates is not None
        lists, step = Lists.empty(len(stage.history), k), 1 if singly else rows_at_once(self._split.item_ids.size)
        for start in track(range(0, len(stage.evaluated), step), run.model):
            rows = stage.evaluated[start : start + step]
            query, eligible = self._request(rows)
            slots = pipeline.lists(query, pipeline.length(k), eligible, self._caps)
            listed = Lists(slots.items, slots.scores).resized(k)
            lists.items[rows], lists.scores[rows] = listed.items, listed.scores
        return lists

    def _pipeline(self, run: Run) -> Pipeline:
        from recsys_plugins.workflows.saved_models import reopen  # imports torch

        snapshot, (mixer, runs), members = self._reader.snapshot, saved_members(run), []
        for saved in runs:
            trained = reopen(saved)
            members.append(replace(trained.member(trained.dataset.histories), name=saved.model))
        return Pipeline(run.model, snapshot, members, mixer, self._split.protocol.list_depth)

    def _request(self, rows: np.ndarray) -> tuple[Query, Eligible]:
        """Return what is known about these rows of the stage, and the items that their lists may hold."""
        split, stage = self._split, self._stage
        query, seen = stage.query(split.users.codes, rows), stage.seen[rows]
        eligible = self._reader.for_users(self._filters, query, split.list_ids("test").text(rows), self._rules)
        allowed = eligible.allowed
        if stage.candidates is not None:
            sampled = stage.candidates[rows].toarray()[0] > 0
            allowed = sampled if allowed is None else sampled & allowed
        return query, replace(
            eligible, hidden=eligible.hidden.union(ItemSets(seen.indptr, seen.indices)), allowed=allowed
        )
