"""The check that ties a run's saved test lists to its `Recommender` and to its bundle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recsys_plugins.core.ranking import Found
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.stored_lists import StoredLists
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.export import export
from recsys_plugins.retrieval.recommender import Recommender
from recsys_plugins.settings import DEFAULT_K
from recsys_plugins.store.experiment import Run

_USERS_CHECKED = 12
_ROUNDING = 1e-4


def check_serving(run: Run, folder: Path) -> None:
    """Raise an AssertionError unless a model or hybrid is served as it was evaluated.

    Args:
        run: Saved under a protocol with full ranking whose test histories hold the validation rows, such as `loo`.
        folder: Where its bundle is written.
    """
    export(run, folder, refit=False)
    recommender, bundle = Recommender(run), Bundle(folder).pipeline
    split, saved = run.experiment.split, run.lists("test")
    stage = split.stage("test")
    pairs = zip(recommender.members, bundle.members, strict=True)
    serves_visitors = all(live.inputs == exported.inputs for live, exported in pairs)
    # A stored list was made without the user's held-out items, so it can be compared only with the live one.
    stored = any(isinstance(member.scorer, StoredLists) for member in bundle.members)
    for user in stage.users[:_USERS_CHECKED]:
        (user_id,), history = split.user_ids.text([user]), stage.history.take(np.array([user]))
        evaluated = saved.items[user, :DEFAULT_K], saved.scores[user, :DEFAULT_K]
        for pipeline in (recommender, bundle) if serves_visitors and not stored else (recommender,):
            answer = _asked_at_test(pipeline, run, user_id)
            assert _agree(evaluated, _found(answer, pipeline)), (
                f"The served list of {user_id} is not the evaluated one. `export` must give the scores of `score`."
            )
        events = list(zip(split.item_ids.text(history.items), history.ratings.tolist(), strict=True))
        requests: list[dict[str, Any]] = [{"user": user_id}]
        if serves_visitors:
            requests += [{"history": events}, {"history": events[:1]}, {"user": user_id, "history": events[:1]}]
        for request in requests:
            live, exported = recommender.recommend(**request), bundle.recommend(**request)
            same = live.source == exported.source and _agree(_found(live, recommender), _found(exported, bundle))
            assert same, f"The bundle and the model give different lists for {request}."


def _asked_at_test(pipeline: Pipeline, run: Run, user_id: str) -> Answer:
    """The user's list when the pipeline knows only what test did."""
    history = run.experiment.split.stage("test").history
    snapshot = replace(pipeline.snapshot, histories=history)
    earlier = Pipeline(pipeline.name, snapshot, pipeline.members, pipeline.mixer, pipeline.depth)
    # With an event that changes nothing, a vector is worked out anew and not read from the export.
    return earlier.recommend(user_id, history=[""])


def _found(answer: Answer, pipeline: Pipeline) -> Found:
    items = pipeline.snapshot.item_ids.numbers([item["item_id"] for item in answer.items])
    return items, np.array([item["score"] for item in answer.items])


def _agree(first: Found, second: Found) -> bool:
    """The same items with the same scores, but that items whose scores differ only by rounding may swap."""
    (items, scores), (other_items, other_scores) = (tuple(a[own[0] > 0] for a in own) for own in (first, second))
    tolerance = _ROUNDING * np.abs(scores).max(initial=0)
    if len(items) != len(other_items) or not np.allclose(scores, other_scores, 0, tolerance):
        return False
    others = dict(zip(other_items.tolist(), other_scores.tolist(), strict=True))
    # An item that the other list lacks must be as good as its last, so that it could have been cut off.
    return np.allclose(scores, [others.get(item, other_scores[-1]) for item in items.tolist()], 0, tolerance)
